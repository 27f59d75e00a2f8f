/* State in a unit of the CPU: sums, weights or parameters, in a memory that only instructions reach. The rules put a
 * buffer there, and find the instructions that fill it and read it. */
#include "plan/unit.h"

#include "ir/linear.h"
#include "ir/walk.h"
#include "schedule/call.h"
#include "schedule/staging/extract.h"

#include <string.h>

const Stmt *plan_store_named(const Planner *planner, const char *stage)
{
    StmtList stores = {0};
    if (stage && !planner->cx->failed)
        stmt_collect(planner->cx, planner->schedule->proc->body, STMT_STORE, &stores);
    vec_each (store, stores)
        if (strcmp(schedule_stage_name(planner->schedule, *store), stage) == 0)
            return *store;
    return NULL;
}

StmtList plan_loops_around(const Planner *planner, const char *stage, bool of_nest)
{
    const Stmt *store = plan_store_named(planner, stage);
    StmtList path = store ? stmt_path(planner->cx, planner->schedule->proc->body, store) : (StmtList){0}, loops = {0};
    vec_each (stmt, path)
        if ((*stmt)->kind == STMT_FOR)
            vec_push(planner->cx, &loops, *stmt);
        else if ((*stmt)->kind == STMT_SEQ && of_nest)
            loops.count = 0;
    return loops;
}

static Axis axis_of(const Planner *planner, const Stmt *loop)
{
    return (Axis){.var = loop->loop.var, .extent = loop_constant_extent(planner->cx, loop)};
}

AxisList plan_axes_of_nest(const Planner *planner, const char *stage)
{
    StmtList loops = plan_loops_around(planner, stage, true);
    AxisList axes = {0};
    vec_each (loop, loops)
        vec_push(planner->cx, &axes, axis_of(planner, *loop));
    return axes;
}

const char *plan_extract(Planner *planner, Extraction extraction)
{
    Context *cx = planner->cx;
    const Expr *part = plan_part_of(planner, extraction);
    if (!part)
        return NULL;
    ValueList loops = {0};
    vec_each (axis, extraction.loops)
        vec_push(cx, &loops, argument_loop(planner->schedule, axis->var));
    const char *stem = part->kind == EXPR_LOAD ? part->buffer->name : extraction.stage;
    Results result = {.wanted = {cx_format(cx, "%s_%s", stem, extraction.memory ? "held" : "part")}};
    schedule_call(planner->schedule, &result, "extract", argument_word(extraction.stage), argument_int(extraction.part),
                  argument_list(loops), argument_named("memory", argument_word(extraction.memory)),
                  argument_named("type", argument_word(extraction.type)));
    return result.buffer ? result.buffer->name : NULL;
}

static bool is_guarded(Context *cx, const Stmt *loop, const Expr *var)
{
    vec_each (branch, stmt_find_all(cx, loop, STMT_IF))
        if (expr_contains((*branch)->branch.condition, var))
            return true;
    return false;
}

const Expr *plan_part_of(const Planner *planner, Extraction extraction)
{
    const Stmt *store = plan_store_named(planner, extraction.stage);
    ExprList parts = store ? expr_parts(planner->cx, store->store.value) : (ExprList){0};
    return extraction.part < parts.count ? parts.items[extraction.part] : NULL;
}

void plan_pad_stage(Planner *planner, const char *stage, int inner_loops)
{
    AxisList axes = plan_axes_of_nest(planner, stage);
    for (; axes.count && inner_loops && !planner->cx->failed; axes.count--) {
        const Stmt *loop = stmt_find_loop(planner->schedule->proc->body, vec_last(axes).var);
        if (loop && is_guarded(planner->cx, loop, vec_last(axes).var))
            plan_mark(planner, "pad", vec_last(axes));
        inner_loops -= vec_last(axes).extent > 1;
    }
}

static bool is_in_memory_of(const Buffer *buffer, const Buffer *operand)
{
    return memory_is_cpus(operand->memory) ? memory_is_cpus(buffer->memory) : buffer_in(buffer, operand->memory);
}

/* It writes a constant or a copy, between the memories that the store uses. */
static bool may_move(Context *cx, const Instr *instr, const Store *wanted)
{
    StmtList stores = stmt_find_all(cx, instr->meaning->body, STMT_STORE);
    const Store *own = stores.count == 1 ? &stores.items[0]->store : NULL;
    if (!own || own->updates || instr->is_opaque || !is_in_memory_of(wanted->target->buffer, own->target->buffer))
        return false;
    if (own->value->kind == EXPR_LOAD && own->value->buffer->rank)
        return wanted->value->kind == EXPR_LOAD && is_in_memory_of(wanted->value->buffer, own->value->buffer);
    return own->value->kind == EXPR_LOAD || own->value == wanted->value;
}

bool plan_can_copy_into(const Planner *planner, const char *memory)
{
    Context *cx = planner->cx;
    Buffer *from = buffer_new(cx, "from", TYPE_I32, 0, NULL), *to = buffer_clone(cx, from);
    to->memory = memory;
    const Store copy = {expr_load(cx, to, NULL), expr_load(cx, from, NULL), .updates = false};
    vec_each (instr, planner->target->instrs)
        if (!cx->failed && may_move(cx, *instr, &copy))
            return true;
    return false;
}

void plan_move_in_unit(Planner *planner, const char *stage)
{
    Context *cx = planner->cx;
    const Stmt *store = plan_store_named(planner, stage);
    StmtList loops = plan_loops_around(planner, stage, true);
    const char *refusal = NULL;
    for (int i = 0; store && i <= loops.count && !cx->failed; i++)
        vec_each (instr, planner->target->instrs) {
            if (cx->failed || !may_move(cx, *instr, &store->store))
                continue;
            Planner trial = plan_trial(planner);
            Value place =
                i < loops.count ? argument_loop(trial.schedule, loops.items[i]->loop.var) : argument_word(stage);
            if (schedule_call(trial.schedule, NULL, "tensorize", place, argument_word((*instr)->meaning->name))) {
                *planner->schedule = *trial.schedule;
                return;
            }
            refusal = refusal && i == loops.count ? refusal : cx->error;
            cx_take_refusal(cx);
        }
    if (!store)
        return;
    const Buffer *target = store->store.target->buffer;
    bool fills = !memory_is_cpus(target->memory);
    cx_fail(cx, "no instruction %s %s%s%s", fills ? "fills" : "reads",
            fills ? target->memory : store->store.value->buffer->memory, refusal ? ": " : "", refusal ? refusal : "");
}

int64_t plan_room_for(const Planner *planner, const Instr *instr, const char *memory)
{
    int sharers = 0;
    vec_each (other, instr->meaning->params)
        sharers += buffer_in(*other, memory);
    return device_memory(target_memories(planner->target), memory)->bytes / int64_max(sharers, 1);
}

void plan_hold_operand(Planner *planner, Extraction extraction, const Instr *instr, const Buffer *operand)
{
    Context *cx = planner->cx;
    const Expr *part = plan_part_of(planner, extraction);
    if (!part)
        return;
    StmtList around = plan_loops_around(planner, extraction.stage, false);
    AxisList inner = extraction.loops, outer = {0};
    int64_t bytes = axes_iterations(inner) * type_bytes(part->type),
            room = plan_room_for(planner, instr, operand->memory);
    ExprList loads = expr_find_all(cx, part, EXPR_LOAD);
    for (int i = around.count - 1; i >= 0 && outer.count + inner.count < MAX_RANK; i--) {
        Axis axis = axis_of(planner, around.items[i]);
        bool is_wanted = expr_contains(part, axis.var), is_fixed = axis.extent > 0;
        vec_each (listed, inner)
            is_wanted &= listed->var != axis.var;
        vec_each (load, loads)
            is_fixed &= !stmt_writes(around.items[i], (*load)->buffer);
        if (!is_fixed || (is_wanted && (bytes *= axis.extent) > room))
            break;
        if (is_wanted)
            vec_push(cx, &outer, axis);
    }
    extraction.loops = (AxisList){0};
    while (outer.count)
        vec_push(cx, &extraction.loops, outer.items[--outer.count]);
    axes_append(cx, &extraction.loops, inner);
    if (part->kind != EXPR_LOAD || (inner.count && !expr_contains(part, vec_last(inner).var)))
        plan_extract(planner, extraction); /* to have something to copy */
    extraction.memory = operand->memory;
    const char *fill = plan_extract(planner, extraction);
    plan_pad_stage(planner, fill, inner.count);
    plan_move_in_unit(planner, fill);
}

static void collect_plain_loops(Context *cx, const Stmt *stmt, StmtList *loops)
{
    if (stmt->kind == STMT_FOR && stmt->loop.instr)
        return;
    if (stmt_is_unmarked_loop(stmt))
        vec_push(cx, loops, stmt);
    for (int i = 0; i < stmt_child_count(stmt); i++)
        collect_plain_loops(cx, stmt_child(stmt, i), loops);
}

void plan_unroll_stage(Planner *planner, const char *stage, int64_t budget)
{
    StmtList nest = plan_loops_around(planner, stage, true), loops = {0};
    if (nest.count)
        collect_plain_loops(planner->cx, nest.items[0], &loops);
    AxisList axes = {0};
    vec_each (loop, loops)
        if (loop_constant_extent(planner->cx, *loop) > 0)
            vec_push(planner->cx, &axes, axis_of(planner, *loop));
    plan_unroll_inner(planner, axes, budget, false);
}
