/*     parallel for f < 24 {                         parallel for f < 24 {
 *       if f % 8 * 4 + i < 30 { ... } }      =>       if f % 8 < 7 { ... } else { if i < 2 { ... } } }
 */
#include "lower/branches.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "lower/cuts.h"

/* The least divisor of the loop's extent by which its body takes a remainder of its variable; else the extent. */
static int64_t least_modulus(Context *cx, const Stmt *loop, int64_t extent)
{
    int64_t least = extent, by;
    ExprList operations = {0};
    stmt_collect_exprs(cx, loop->loop.body, EXPR_OP, &operations);
    vec_each (expr, operations)
        if (expr_divides_by_constant(*expr, OP_MOD, &by) && (*expr)->args[0] == loop->loop.var && by > 1 &&
            extent % by == 0)
            least = int64_min(least, by);
    return least;
}

/* Returns a perfect nest of `*depth` loops. `value` is that of the loop's variable, in terms of the fused one. */
static const Stmt *unfuse(Context *cx, const Scope *scope, const Stmt *loop, const Expr *value, Substitution *to_fused,
                          int *depth)
{
    int64_t extent = loop_constant_extent(cx, loop);
    int64_t modulus = expr_is_int(loop->loop.begin, 0) && !cx->failed ? least_modulus(cx, loop, extent) : extent;
    ++*depth;
    if (modulus == extent) {
        substitution_add(cx, to_fused, loop->loop.var, value);
        return loop;
    }
    const Expr *outer = expr_var(cx, loop->loop.var->name), *inner = expr_var(cx, loop->loop.var->name);
    substitution_add(cx, to_fused, inner, expr_with(cx, OP_MOD, value, modulus));
    const Expr *joined = expr_add(cx, expr_with(cx, OP_MUL, outer, modulus), inner);
    const Stmt *inner_loop = stmt_loop(cx, inner, expr_index(cx, modulus), stmt_empty());
    const Stmt *outer_loop = stmt_loop(cx, outer, expr_index(cx, extent / modulus), stmt_empty());
    if (cx->failed)
        return loop;
    const Stmt *body = simplify_stmt(cx, scope_enter_loop(cx, scope_enter_loop(cx, scope, outer_loop), inner_loop),
                                     stmt_replace_expr(cx, loop->loop.body, loop->loop.var, joined));
    return unfuse(cx, scope, loop_with_body(cx, outer_loop, loop_with_body(cx, inner_loop, body)),
                  expr_with(cx, OP_DIV, value, modulus), to_fused, depth);
}

static const Stmt *branch_at_cuts(Context *cx, const Stmt *body, const Expr *var, CutList cuts)
{
    const Stmt *branches = NULL;
    for (int i = cuts.count - 2; i >= 0; i--) {
        const Expr *value = cuts.items[i + 1] - cuts.items[i] == 1 ? expr_index(cx, cuts.items[i]) : var;
        const Stmt *piece = stmt_refresh(cx, stmt_replace_expr(cx, body, var, value));
        branches = branches ? stmt_if(cx, expr_with(cx, OP_LT, var, cuts.items[i + 1]), piece, branches) : piece;
    }
    return branches;
}

static const Stmt *branch_nest(Context *cx, const Stmt *nest, int depth, int most_copies, Branches *branches)
{
    int64_t begin, end;
    if (!depth || cx->failed || !expr_get_int(nest->loop.begin, &begin) || !expr_get_int(nest->loop.end, &end))
        return nest;
    CutList cuts = cuts_find(cx, branches->scope, nest, begin, end);
    bool is_cut = cuts.count > 2 && branches->copies * (cuts.count - 1) <= most_copies;
    branches->copies *= is_cut ? cuts.count - 1 : 1;
    branches->scope = scope_enter_loop(cx, branches->scope, nest);
    const Stmt *body = branch_nest(cx, nest->loop.body, depth - 1, most_copies, branches);
    return is_cut ? branch_at_cuts(cx, body, nest->loop.var, cuts) : body;
}

Branches branches_make(Context *cx, const Scope *scope, const Stmt *loop, int most_copies)
{
    Branches branches = {.scope = scope, .copies = 1};
    int depth = 0;
    const Stmt *nest = unfuse(cx, scope, loop, loop->loop.var, &branches.to_fused, &depth);
    branches.body = branch_nest(cx, nest, depth, most_copies, &branches);
    return branches;
}

const Stmt *branches_in_stages(Context *cx, const Scope *scope, const Stmt *loop, int64_t begin, int64_t end)
{
    enum { LEAST_STAGES_SPARED = 3 };
    StmtList stages = {0};
    int spared = 0;
    for (int i = 0; i < stmt_count(loop->loop.body) && !cx->failed; i++) {
        const Stmt *stage = stmt_at(loop->loop.body, i), *alone = loop_with_body(cx, loop, stage);
        CutList cuts = cx->failed ? (CutList){0} : cuts_find(cx, scope, alone, begin, end);
        spared += cuts.count == 2 && stage->kind == STMT_FOR && stage->loop.kind == LOOP_SERIAL &&
                  stmt_find(stage->loop.body, STMT_FOR);
        vec_push(cx, &stages, cuts.count > 2 ? branch_at_cuts(cx, stage, loop->loop.var, cuts) : stage);
    }
    return spared >= LEAST_STAGES_SPARED ? stmt_seq(cx, stages) : NULL;
}
