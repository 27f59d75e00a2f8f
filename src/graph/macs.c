/* A multiply-accumulate is a product of two values from memory that is added to a sum. Guards are not looked at, so
 * taps on padding count. A loop whose extent varies counts with the middle of that extent's range. Of a
 * branch on data, the first side counts. */
#include "graph/macs.h"
#include "ir/range.h"
#include "ir/reduction.h"
#include "ir/walk.h"

#include <math.h>

static bool multiplies_data(const Expr *term)
{
    if (expr_is_op(term, OP_MUL) && expr_find(term->args[0], EXPR_LOAD) && expr_find(term->args[1], EXPR_LOAD))
        return true;
    for (int i = 0; term->kind != EXPR_LOAD && i < term->count; i++)
        if (multiplies_data(term->args[i]))
            return true;
    return false;
}

static bool is_mac(const Stmt *store)
{
    const Expr *reduce = reduction_of(store);
    if (reduce)
        return reduce->op == OP_ADD && multiplies_data(reduce->args[0]);
    return store->store.updates && store->store.op == OP_ADD && multiplies_data(store->store.value);
}

static double count_macs(Context *cx, const Scope *scope, const Stmt *stmt)
{
    if (stmt->kind == STMT_STORE)
        return is_mac(stmt);
    if (stmt->kind == STMT_CALL)
        return count_macs(cx, scope, call_meaning(cx, stmt));
    if (stmt->kind == STMT_IF && expr_find(stmt->branch.condition, EXPR_LOAD))
        return count_macs(cx, scope, stmt->branch.then);
    double count = 0;
    for (int i = 0; i < stmt_child_count(stmt); i++)
        count += count_macs(cx, scope_enter_child(cx, scope, stmt, i), stmt_child(stmt, i));
    if (stmt->kind != STMT_FOR)
        return count;
    Range extent = range_of(cx, scope, loop_extent(cx, stmt));
    return count * (fmax((double)extent.min, 0) + fmax((double)extent.max, 0)) / 2;
}

static const Stmt *without_device_call(Context *cx, const Stmt *stmt, void *state)
{
    (void)cx, (void)state;
    return stmt->kind == STMT_CALL && stmt->call.instr->queue ? stmt_empty() : stmt;
}

int64_t kernel_count_offloaded_macs(Context *cx, const Proc *lowered, int64_t macs)
{
    double on_cpu = count_macs(cx, NULL, stmt_rewrite(cx, lowered->body, without_device_call, NULL));
    return (int64_t)fmax(0, fmin((double)macs - on_cpu, count_macs(cx, NULL, lowered->body) - on_cpu));
}

int64_t kernel_count_macs(Context *cx, const Proc *kernel)
{
    return kernel->sizes.count ? 0 : (int64_t)fmin(count_macs(cx, NULL, kernel->body), 0x1p62);
}
