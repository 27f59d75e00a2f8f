/* The steps that the rules take. After a refusal they return axes that still have true extents, as the rules divide by
 * those. */
#include "plan/unit.h"

#include "ir/walk.h"
#include "schedule/call.h"

#include <string.h>

static const Stmt *find_loop(const Planner *planner, const Expr *var)
{
    return planner->cx->failed ? NULL : stmt_find_loop(planner->schedule->proc->body, var);
}

static Axis axis_like(Planner *planner, const Expr *var, Axis like)
{
    const Stmt *loop = find_loop(planner, var);
    Axis own = loop ? axis_of_loop(planner->cx, loop) : (Axis){0};
    if (own.extent > 0) {
        like.var = var;
        like.extent = own.extent;
        like.is_open = own.is_open;
    }
    return like;
}

static Value loop_of(Planner *planner, Axis axis)
{
    return argument_loop(planner->schedule, axis.var);
}

static ValueList loops_of(Planner *planner, AxisList axes)
{
    ValueList loops = {0};
    vec_each (axis, axes)
        vec_push(planner->cx, &loops, loop_of(planner, *axis));
    return loops;
}

const Stmt *plan_store_inside(const Planner *planner, Axis axis)
{
    const Stmt *loop = find_loop(planner, axis.var);
    return loop ? stmt_find(loop, STMT_STORE) : NULL;
}

static Value stage_inside(Planner *planner, Axis axis)
{
    const Stmt *store = plan_store_inside(planner, axis);
    return argument_word(store ? schedule_stage_name(planner->schedule, store) : NULL);
}

Axis plan_split(Planner *planner, Axis *axis, int64_t factor, const char *outer_suffix, const char *inner_suffix)
{
    Context *cx = planner->cx;
    if (cx->failed)
        return *axis;
    const char *stem = cx_substring(cx, axis->var->name, strcspn(axis->var->name + 1, "_") + 1);
    Results halves = {
        .wanted = {cx_format(cx, "%s_%s", stem, outer_suffix), cx_format(cx, "%s_%s", stem, inner_suffix)}};
    schedule_call(planner->schedule, &halves, "split", loop_of(planner, *axis), argument_int(factor));
    *axis = axis_like(planner, halves.loops[0], *axis);
    return axis_like(planner, halves.loops[1], *axis);
}

Axis plan_fuse(Planner *planner, Axis outer, Axis inner)
{
    if (planner->cx->failed)
        return inner;
    Results fused = {.wanted = {cx_format(planner->cx, "%s%s", outer.var->name, inner.var->name)}};
    schedule_call(planner->schedule, &fused, "fuse", loop_of(planner, outer), loop_of(planner, inner));
    inner.used_as_value |= outer.used_as_value;
    return axis_like(planner, fused.loops[0], inner);
}

void plan_fuse_last_two(Planner *planner, AxisList *axes)
{
    axes->count--;
    vec_last(*axes) = plan_fuse(planner, vec_last(*axes), axes->items[axes->count]);
}

void plan_reorder(Planner *planner, AxisList order)
{
    const Stmt *rest = planner->schedule->proc->body;
    vec_each (axis, order)
        rest = rest ? stmt_find_loop(rest, axis->var) : NULL;
    if (!rest)
        schedule_call_with(planner->schedule, NULL, "reorder", loops_of(planner, order));
}

void plan_mark(Planner *planner, const char *primitive, Axis axis)
{
    if (axis.extent > 1 && !(axis.is_open && !strcmp(primitive, "unroll")))
        schedule_call(planner->schedule, NULL, primitive, loop_of(planner, axis));
}

void plan_tensorize(Planner *planner, Axis axis, const Instr *instr)
{
    schedule_call(planner->schedule, NULL, "tensorize", loop_of(planner, axis), argument_word(instr->meaning->name));
}

static Value type_argument(Copy copy)
{
    return argument_named("type", argument_word(copy.type == copy.of->type ? NULL : type_name(copy.type)));
}

static Results named_for(Planner *planner, Copy copy)
{
    return (Results){.wanted = {cx_format(planner->cx, "%s_%s", copy.of->name, copy.suffix)}};
}

const Buffer *plan_pack(Planner *planner, Copy copy, AxisList layout)
{
    Results packed = named_for(planner, copy);
    schedule_call(planner->schedule, &packed, "pack", argument_word(copy.of->name),
                  argument_list(loops_of(planner, layout)), argument_named("stage", stage_inside(planner, copy.user)),
                  argument_named("at", argument_loop(planner->schedule, copy.at)), type_argument(copy));
    return packed.buffer;
}

const Buffer *plan_cache(Planner *planner, const char *primitive, Copy copy)
{
    Results cached = named_for(planner, copy);
    schedule_call(planner->schedule, &cached, primitive, argument_word(copy.of->name),
                  argument_named("stage", stage_inside(planner, copy.user)),
                  argument_named("at", argument_loop(planner->schedule, copy.at)), type_argument(copy));
    return cached.buffer;
}

/* Sums start from the bias, unless an instruction will add that, or none can put it into their memory. */
static bool starts_from_zero(const Planner *planner, const Stmt *store, const char *memory)
{
    return plan_epilogue_adds_bias(planner, store, memory) || (memory && !plan_can_copy_into(planner, memory));
}

const Buffer *plan_decompose(Planner *planner, const Stmt *store, const char *memory)
{
    if (!store || planner->cx->failed)
        return NULL;
    const char *stage = schedule_stage_name(planner->schedule, store);
    schedule_call(planner->schedule, NULL, "decompose_reduction", argument_word(stage),
                  argument_named("into", argument_word(starts_from_zero(planner, store, memory) ? "zeros" : "tile")));
    const Stmt *update = plan_store_named(planner, stage);
    if (update && memory)
        schedule_call(planner->schedule, NULL, "set_scope", argument_word(update->store.target->buffer->name),
                      argument_word(memory));
    update = plan_store_named(planner, stage);
    return update ? update->store.target->buffer : NULL;
}

static CopyNest copy_nest(Planner *planner, const Buffer *buffer, int count, bool fills)
{
    Context *cx = planner->cx;
    const Stmt *body = planner->schedule->proc->body;
    StmtList stores = stmt_find_all(cx, body, STMT_STORE);
    CopyNest nest = {0};
    vec_each (store, stores)
        if (!cx->failed && (fills ? !nest.store && (*store)->store.target->buffer == buffer
                                  : expr_reads((*store)->store.value, buffer)))
            nest.store = *store;
    StmtList loops = nest.store ? stmt_enclosing_loops(cx, body, nest.store) : (StmtList){0};
    for (int i = loops.count - count; i < loops.count; i++)
        vec_push(cx, &nest.loops, axis_like(planner, i >= 0 ? loops.items[i]->loop.var : NULL, (Axis){.extent = 1}));
    return nest;
}

CopyNest plan_nest_filling(Planner *planner, const Buffer *buffer, int count)
{
    return copy_nest(planner, buffer, count, true);
}

CopyNest plan_nest_emptying(Planner *planner, const Buffer *buffer, int count)
{
    return copy_nest(planner, buffer, count, false);
}
