/* A kernel that copies where two tensors of bytes agree, and else works the element out, is taken to copy nearly all.
 * Its loops become one, in the order of memory, which the C goes through a word at a time. */
#include "plan/planner.h"

#include "ir/linear.h"
#include "ir/reduction.h"

enum { TERMS_UNROLLED = 9 }; /* with more, GCC spills registers */

bool stmt_copies_if_equal(const Stmt *stmt)
{
    if (stmt->kind != STMT_IF || !expr_is_op(stmt->branch.condition, OP_EQ) || stmt->branch.then->kind != STMT_STORE)
        return false;
    const Expr *a = stmt->branch.condition->args[0], *b = stmt->branch.condition->args[1];
    const Store *copy = &stmt->branch.then->store;
    return a->kind == EXPR_LOAD && b->kind == EXPR_LOAD && (a->type == TYPE_I8 || a->type == TYPE_U8) &&
           !copy->updates && copy->value == a && !expr_reads(stmt->branch.condition, copy->target->buffer);
}

static Axis axis_of(Context *cx, const Stmt *loop)
{
    return (Axis){.var = loop->loop.var, .extent = loop_constant_extent(cx, loop)};
}

static void join_loops(Planner *planner, const Stmt *nest, const Stmt *branch)
{
    Context *cx = planner->cx;
    const Expr *accesses[] = {branch->branch.then->store.target, branch->branch.condition->args[0],
                              branch->branch.condition->args[1]};
    AxisList order = {0}; /* the longest stride first, and single iterations before those */
    for (; nest != branch; nest = nest->loop.body) {
        Axis axis = axis_of(cx, nest);
        axis.strides = cx_array(cx, int64_t, COUNT_OF(accesses));
        for (int i = 0; i < COUNT_OF(accesses); i++)
            if (axis.extent == 1 || !linear_stride(cx, expr_flat_position(cx, accesses[i]), axis.var, &axis.strides[i]))
                axis.strides[i] = INT64_MAX;
        vec_push(cx, &order, axis);
        for (int i = order.count - 1; i > 0 && order.items[i - 1].strides[0] < axis.strides[0]; i--) {
            order.items[i] = order.items[i - 1];
            order.items[i - 1] = axis;
        }
    }
    plan_reorder(planner, order);
    for (bool joins = true; joins && order.count > 1 && !cx->failed;) {
        for (int i = 0; i < COUNT_OF(accesses); i++)
            joins &=
                vec_last(order).strides[i] == 1 && order.items[order.count - 2].strides[i] == vec_last(order).extent;
        if (joins)
            plan_fuse_last_two(planner, &order);
    }
}

bool rule_repair(Planner *planner)
{
    Context *cx = planner->cx;
    const Stmt *nest = planner->schedule->proc->body, *branch = nest;
    while (stmt_is_counted_loop(cx, branch))
        branch = branch->loop.body;
    if (!stmt_copies_if_equal(branch))
        return false;
    AxisList terms = {0};
    const Stmt *rest = branch->branch.otherwise;
    for (; stmt_is_counted_loop(cx, rest); rest = rest->loop.body)
        vec_push(cx, &terms, axis_of(cx, rest));
    Planner trial = plan_trial(planner);
    join_loops(&trial, nest, branch);
    if (reduction_of(rest))
        plan_unroll_inner(&trial, terms, TERMS_UNROLLED, true);
    return plan_keep(planner, &trial, REMARK_FORM, "comparing a word at a time");
}
