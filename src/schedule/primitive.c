#include "schedule/primitive.h"

#include "base/text.h"
#include "ir/walk.h"
#include "syntax/print.h"

#include <string.h>

PrimitiveList primitives_all(Context *cx)
{
    static const Primitive *const families[] = {loop_primitives, staging_primitives, instr_primitives};
    PrimitiveList all = {0};
    for (int i = 0; i < COUNT_OF(families); i++)
        for (const Primitive *row = families[i]; row->name; row++)
            vec_push(cx, &all, row);
    return all;
}

const Proc *step_refuse(Step *step, const char *format, ...)
{
    Context *cx = step->cx;
    if (cx->failed)
        return NULL;
    Command request = *step->command;
    request.results = (NameList){0};
    Text reason = {.cx = cx};
    text_add_arguments(&reason, format);
    cx_fail_at(cx, request.location, "cannot %s: %s", print_command(cx, &request), text_string(&reason));
    return NULL;
}

static void claim_names(Context *cx, const Stmt *stmt, bool of_loops, Map *taken)
{
    if (stmt->label)
        map_put_name(cx, taken, stmt->label, stmt);
    if (stmt->kind == STMT_LET)
        map_put_name(cx, taken, stmt->buffer->name, stmt);
    if (stmt->kind == STMT_FOR && of_loops)
        map_put_name(cx, taken, stmt->loop.var->name, stmt);
    for (int i = 0; i < stmt_child_count(stmt); i++)
        claim_names(cx, stmt_child(stmt, i), of_loops, taken);
}

Map step_names_in_use(Step *step, bool of_loops)
{
    Map taken = {0};
    claim_names(step->cx, step->proc->body, of_loops, &taken);
    vec_each (param, step->proc->params)
        map_put_name(step->cx, &taken, (*param)->name, *param);
    vec_each (size, step->proc->sizes)
        map_put_name(step->cx, &taken, (*size)->name, *size);
    if (of_loops)
        vec_each (bound, step->schedule->loop_names)
            map_put_name(step->cx, &taken, bound->name, bound->var);
    vec_each (bound, step->loop_names)
        map_put_name(step->cx, &taken, bound->name, bound->var);
    return taken;
}

const char *step_fresh_name(Step *step, const char *wanted)
{
    Map taken = step_names_in_use(step, true);
    return map_claim_name(step->cx, &taken, wanted);
}

/* NULL if the step leaves this result without a name. */
static const char *given_name(const Step *step, int position)
{
    NameList results = step->command->results;
    return position < results.count && strcmp(results.items[position], "_") != 0 ? results.items[position] : NULL;
}

const char *step_result_name(Step *step, int position, const char *fallback)
{
    const char *name = given_name(step, position);
    if (!name)
        return step_fresh_name(step, fallback);
    Map taken = step_names_in_use(step, false);
    if (map_get_name(&taken, name))
        step_refuse(step, "the kernel already has something called `%s`; give the result another name", name);
    return name;
}

const Expr *step_result_loop(Step *step, int position, const char *fallback)
{
    const char *name = given_name(step, position);
    const Expr *var = expr_var(step->cx, name ? name : step_fresh_name(step, fallback));
    if (!step->cx->failed)
        vec_push(step->cx, &step->loop_names, (LoopName){.name = var->name, .var = var});
    return var;
}

void step_bind_loop(Step *step, int position, const Expr *var)
{
    const char *name = given_name(step, position);
    if (name)
        vec_push(step->cx, &step->loop_names, (LoopName){.name = name, .var = var});
}

const Proc *step_replace(Step *step, const Stmt *from, const Stmt *to)
{
    const Stmt *body = stmt_replace(step->cx, step->proc->body, from, to);
    return step->cx->failed ? NULL : proc_with_body(step->cx, step->proc, body);
}
