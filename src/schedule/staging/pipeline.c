/* pipeline: let the statements of a loop work on different iterations. One in phase p runs p iterations late.
 *
 *     for k < 9 {                                     let t: f32[2, 8]
 *       let t: f32[8]          phases [0, 1]          for k < 10 {
 *       t[d] = f(k, d)              =>                  if k < 9 { t[k % 2, d] = f(k, d) }
 *       g(t[d])                                         if k >= 1 { g(t[(k - 1) % 2, d]) }
 *
 * A private buffer gets a slot for each iteration that is under way. Lowering cuts the loop where the guards turn,
 * which gives the prologue and the epilogue. It is legal if no two accesses that conflict change places. */
#include "analysis/dependence.h"
#include "ir/linear.h"
#include "ir/walk.h"
#include "schedule/staging/staging.h"

enum { MAX_PHASE = 64 };

typedef struct Part {
    const Stmt *stmt;
    int64_t phase, turn;
} Part;
typedef Vec(Part) PartList;

static bool read_parts(Step *step, const Stmt *body, PartList *parts)
{
    const Arg *phases = &step->args[1], *order = &step->args[2];
    for (int i = 0; i < stmt_count(body); i++)
        if (stmt_at(body, i)->kind != STMT_LET)
            vec_push(step->cx, parts, (Part){stmt_at(body, i), 0, parts->count});
    if (phases->items.count != parts->count || (order->value && order->items.count != parts->count))
        return step_refuse(step, "%s holds %d statements, and each needs one number", step->args[0].text, parts->count);
    for (int i = 0; i < parts->count; i++) {
        Part *part = &parts->items[i];
        part->phase = phases->items.items[i].integer;
        part->turn = order->value ? order->items.items[i].integer : i;
        bool is_valid = part->turn >= 0 && part->turn < parts->count;
        for (int j = 0; j < i; j++)
            is_valid &= parts->items[j].turn != part->turn;
        if (!is_valid)
            return step_refuse(step, "`order` must hold each of 0 to %d once", parts->count - 1);
        if (part->phase < 0 || part->phase > MAX_PHASE)
            return step_refuse(step, "a phase is from 0 to %d", MAX_PHASE);
    }
    return true;
}

static bool require_order_kept(Step *step, const Stmt *loop, PartList parts)
{
    Context *cx = step->cx;
    const Expr *var = loop->loop.var, *twin = var_twin(cx, var);
    vec_each (first, parts)
        vec_each (second, parts) {
            const Expr *came_first = expr_binary(cx, first < second ? OP_LE : OP_LT, var, twin);
            const Expr *comes_last = expr_binary(cx, first->turn > second->turn ? OP_GE : OP_GT,
                                                 expr_with(cx, OP_ADD, var, first->phase - second->phase), twin);
            Conflict conflict = {first->stmt,
                                 second->stmt,
                                 innermost_loop(cx, step->proc, loop),
                                 expr_and(cx, came_first, comes_last),
                                 .updates_commute = true,
                                 .strict_fp = step->strict_fp};
            const char *obstacle = first == second ? NULL : conflict_find(cx, step->proc, conflict);
            if (obstacle)
                return step_refuse(step, "%s, and the pipeline would not keep them in turn", obstacle);
        }
    return true;
}

/* The `let` of a buffer with enough slots, which the parts now use. */
static const Stmt *give_slots(Step *step, const Stmt *let, const Expr *var, PartList parts)
{
    Context *cx = step->cx;
    int64_t first = MAX_PHASE, last = 0;
    vec_each (part, parts)
        if (stmt_uses(part->stmt, let->buffer)) {
            first = int64_min(first, part->phase);
            last = int64_max(last, part->phase);
        }
    Relocation relocation;
    if (last <= first || !require_slots(step, let->buffer, var, last - first + 1, &relocation))
        return let;
    vec_each (part, parts)
        part->stmt = relocate_all(cx, part->stmt, relocation);
    return stmt_let(cx, relocation.to->buffer);
}

const Proc *apply_pipeline(Step *step)
{
    Context *cx = step->cx;
    const Stmt *loop = step->args[0].stmt;
    const Loop *header = &loop->loop;
    PartList parts = {0};
    if (!require_unmarked(step, loop) || !read_parts(step, header->body, &parts) ||
        !require_order_kept(step, loop, parts))
        return NULL;
    StmtList lets = {0}, body = {cx_array(cx, const Stmt *, parts.count), parts.count, parts.count};
    for (int i = 0; i < stmt_count(header->body); i++)
        if (stmt_at(header->body, i)->kind == STMT_LET)
            vec_push(cx, &lets, give_slots(step, stmt_at(header->body, i), header->var, parts));
    int64_t depth = 0;
    vec_each (part, parts) {
        const Expr *late = expr_with(cx, OP_SUB, header->var, part->phase);
        const Expr *runs =
            expr_and(cx, expr_binary(cx, OP_GE, late, header->begin), expr_binary(cx, OP_LT, late, header->end));
        body.items[part->turn] = stmt_guard(cx, runs, stmt_replace_expr(cx, part->stmt, header->var, late));
        depth = int64_max(depth, part->phase);
    }
    vec_push(cx, &lets,
             loop_rebuilt(cx, loop, header->var, header->begin, expr_with(cx, OP_ADD, header->end, depth),
                          stmt_seq(cx, body)));
    return step_replace_simplified(step, loop, stmt_seq(cx, lets));
}
