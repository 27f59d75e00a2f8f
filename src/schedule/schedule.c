/* One step: look the primitive up, bind its arguments, apply it, check what it returns, and only then keep it. */
#include "schedule/schedule.h"

#include "analysis/dependence.h"
#include "ir/positions.h"
#include "ir/verify.h"
#include "ir/walk.h"
#include "schedule/primitive.h"
#include "schedule/sample.h"
#include "syntax/parse.h"
#include "syntax/print.h"

#include <string.h>

Schedule *schedule_begin(Context *cx, const Proc *proc, InstrList instrs, bool strict_fp)
{
    proc = proc_without_checks(cx, proc);
    Schedule *schedule = cx_new(cx, Schedule);
    *schedule = (Schedule){.cx = cx, .proc = proc, .instrs = instrs, .strict_fp = strict_fp};
    StmtList loops = stmt_find_all(cx, proc->body, STMT_FOR);
    Map shared = {0}, seen = {0};
    vec_each (loop, loops)
        map_put_name(cx, map_get_name(&seen, (*loop)->loop.var->name) ? &shared : &seen, (*loop)->loop.var->name,
                     *loop);
    vec_each (loop, loops)
        if (!map_get_name(&shared, (*loop)->loop.var->name))
            vec_push(cx, &schedule->loop_names, (LoopName){.name = (*loop)->loop.var->name, .var = (*loop)->loop.var});
    return schedule;
}

Schedule *schedule_fork(const Schedule *schedule)
{
    Context *cx = schedule->cx;
    Schedule *fork = cx_copy(cx, schedule, sizeof *schedule);
    fork->trace = (CommandList){0};
    fork->loop_names = (LoopNameList){0};
    fork->numbers.capacity = fork->numbers.count; /* so that it grows into a copy */
    vec_append(cx, &fork->trace, schedule->trace);
    vec_append(cx, &fork->loop_names, schedule->loop_names);
    return fork;
}

static const Primitive *find_primitive(Context *cx, const char *name)
{
    PrimitiveList primitives = primitives_all(cx);
    NameList names = sample_step_names();
    vec_each (primitive, primitives) {
        if (strcmp((*primitive)->name, name) == 0)
            return *primitive;
        vec_push(cx, &names, (*primitive)->name);
    }
    cx_fail(cx, "`%s` is not a schedule primitive%s", name, text_suggest(cx, name, names));
    return NULL;
}

typedef struct Bulk {
    int depth, statements;
    double iterations;
} Bulk;

static Bulk bulk_of(const Stmt *stmt)
{
    Bulk bulk = {.iterations = 1};
    for (int i = 0; i < stmt_child_count(stmt); i++) {
        Bulk child = bulk_of(stmt_child(stmt, i));
        bulk.depth = child.depth > bulk.depth ? child.depth : bulk.depth;
        bulk.iterations = child.iterations > bulk.iterations ? child.iterations : bulk.iterations;
        bulk.statements += child.statements;
    }
    int64_t end = 0;
    if (stmt->kind == STMT_FOR && expr_get_int(stmt->loop.end, &end) && end > 1)
        bulk.iterations *= (double)end;
    bulk.depth++;
    bulk.statements++;
    return bulk;
}

static bool check_bulk(Step *step, const Proc *proc)
{
    Bulk before = bulk_of(step->proc->body), after = bulk_of(proc->body);
    if (after.depth > MAX_SCHEDULED_DEPTH && after.depth > before.depth)
        return step_refuse(step, "statements would be nested more than %d deep", MAX_SCHEDULED_DEPTH);
    if (after.statements > MAX_SCHEDULED_STATEMENTS && after.statements > before.statements)
        return step_refuse(step, "the kernel would have more than %d statements", MAX_SCHEDULED_STATEMENTS);
    if (after.iterations > MAX_ITERATIONS && after.iterations > before.iterations)
        return step_refuse(step, "a nest would have more iterations than an index can count");
    return true;
}

/* The verifier points into the kernel, but the fault is the step's. */
static bool check_structure(Step *step, const Proc *proc)
{
    Context *cx = step->cx;
    if (verify_proc(cx, proc))
        return true;
    cx_take_error(cx);
    return step_refuse(step, "in the result, %s", cx->error_reason);
}

static bool check_marks(Step *step, const Proc *proc)
{
    Context *cx = step->cx;
    const Stmt *racing = NULL;
    const char *race = obstacle_to_marks(cx, proc, step->proc, &racing);
    if (race)
        return step_refuse(step, "%s could no longer be a %s loop: %s; leave it unmarked", racing->loop.var->name,
                           loop_kind_name(racing->loop.kind), race);
    vec_each (stmt, stmt_find_all(cx, proc->body, STMT_FOR)) {
        const Loop *loop = &(*stmt)->loop;
        const char *mismatch = loop->instr ? tensorize_obstacle(cx, proc, *stmt, step->strict_fp) : NULL;
        if (mismatch)
            return step_refuse(step, "the loop %s would no longer be `%s`; tensorize after this step. %s",
                               loop->var->name, loop->instr->meaning->name, mismatch);
    }
    return !cx->failed;
}

/* Remembers what became of a loop, so that its name does not pass to a namesake. */
static void retire_if_gone(Step *step, const Proc *proc, const Arg *arg)
{
    if (!arg->stmt || arg->stmt->kind != STMT_FOR || stmt_find_loop(proc->body, arg->stmt->loop.var))
        return;
    vec_each (name, step->schedule->loop_names)
        if (name->var == arg->stmt->loop.var)
            name->replaced_by = print_command(step->cx, step->command);
}

static void commit(Step *step, const Proc *proc)
{
    Schedule *schedule = step->schedule;
    for (int i = 0; i < MAX_PARAMS; i++) {
        retire_if_gone(step, proc, &step->args[i]);
        vec_each (item, step->args[i].items)
            retire_if_gone(step, proc, item);
    }
    vec_append(step->cx, &schedule->loop_names, step->loop_names);
    vec_push(step->cx, &schedule->trace, *step->command);
    schedule->proc = proc;
}

bool schedule_apply(Schedule *schedule, const Command *command)
{
    Context *cx = schedule->cx;
    if (cx->failed)
        return false;
    Location blame = cx->blame;
    cx->blame = command->location;
    if (names_find(sample_step_names(), command->name) >= 0) {
        sample_apply(schedule, command);
        cx->blame = blame;
        return !cx->failed;
    }
    command = sample_fill_in(schedule, command);
    Step step = {
        .cx = cx, .schedule = schedule, .proc = schedule->proc, .strict_fp = schedule->strict_fp, .command = command};
    const Primitive *primitive = find_primitive(cx, command->name);
    const Proc *proc = primitive && step_bind_arguments(&step, primitive) ? primitive->apply(&step) : NULL;
    if (proc && !cx->failed && check_bulk(&step, proc) && check_structure(&step, proc) && check_marks(&step, proc))
        commit(&step, proc);
    cx->blame = blame;
    return !cx->failed;
}

bool schedule_apply_all(Schedule *schedule, CommandList steps)
{
    vec_each (step, steps)
        if (!schedule_apply(schedule, step))
            return false;
    return !schedule->cx->failed;
}

bool schedule_applyf(Schedule *schedule, const char *format, ...)
{
    if (schedule->cx->failed)
        return false;
    Text text = {.cx = schedule->cx};
    text_add_arguments(&text, format);
    return schedule_apply_all(schedule, parse_commands_text(schedule->cx, text_string(&text)));
}
