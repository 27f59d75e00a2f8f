/* Brings a nest into a form in which different ways to say the same look alike:
 *
 *     for u < 1 { for i in 2..130 {                    if row < 9 {
 *       if row < 9 and 128 * io + i < 1000 {     =>      for i < min(128, 998 - 128 * io) {
 *         c[u, i] = a[i] } } }                             c[0, i + 2] = a[i + 2] } }
 *
 * Loops start at 0 and those that run once are gone. A guard on indices has become a bound, or has moved out as far as
 * it can. A scalar that only the next statement uses is gone too. */
#include "schedule/matching/match_search.h"

#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"

typedef struct Normalizer {
    MatchOptions options;
    const Scope *scope;
} Normalizer;

void collect_terms(Context *cx, const Expr *expr, Op op, ExprList *terms)
{
    if (!expr_is_op(expr, op)) {
        vec_push(cx, terms, expr);
        return;
    }
    collect_terms(cx, expr->args[0], op, terms);
    collect_terms(cx, expr->args[1], op, terms);
}

static const Stmt *guard_by_all(Context *cx, ExprList conditions, const Stmt *stmt)
{
    return conditions.count ? stmt_guard(cx, conjunction_of(cx, conditions), stmt) : stmt;
}

/* Returns what is left of `stmt` without the conditions at its top that read no data. */
static const Stmt *take_guards(Context *cx, const Stmt *stmt, ExprList *taken)
{
    if (!stmt_is_guard(stmt))
        return stmt;
    ExprList left = {0};
    vec_each (part, conjuncts_of(cx, stmt->branch.condition)) {
        if (expr_find(*part, EXPR_LOAD))
            vec_push(cx, &left, *part);
        else if (exprs_find(*taken, *part) < 0)
            vec_push(cx, taken, *part);
    }
    return guard_by_all(cx, left, take_guards(cx, stmt->branch.then, taken));
}

static ExprList filter_by(Context *cx, ExprList exprs, ExprList others, bool keep_those_among)
{
    ExprList kept = {0};
    vec_each (expr, exprs) {
        if ((exprs_find(others, *expr) >= 0) == keep_those_among)
            vec_push(cx, &kept, *expr);
    }
    return kept;
}

/* What `let t; definition; use` does, without t, or NULL. A sum that `use` adds is added term by term. */
static const Stmt *without_scalar(Context *cx, const Normalizer *normalizer, const Stmt *const parts[3])
{
    const Stmt *definition = stmt_inside_loops(parts[1]), *use = parts[2];
    if (parts[0]->kind != STMT_LET || parts[0]->buffer->rank || definition->kind != STMT_STORE ||
        use->kind != STMT_STORE || reduction_of(use))
        return NULL;
    const Expr *scalar = definition->store.target, *value = definition->store.value;
    const Buffer *written = use->store.target->buffer;
    if (scalar->buffer != parts[0]->buffer || definition->store.updates || written == scalar->buffer)
        return NULL;
    if (definition == parts[1])
        return expr_find(value, EXPR_REDUCE) ? NULL : stmt_replace_expr(cx, use, scalar, value);
    if (value->kind != EXPR_REDUCE || !use->store.updates || use->store.op != value->op || use->store.value != scalar ||
        expr_reads(value, written) || expr_reads(use->store.target, scalar->buffer) ||
        (normalizer->options.strict_fp && type_is_float(value->type)))
        return NULL;
    for (const Stmt *loop = parts[1]; loop != definition; loop = loop->loop.body) {
        if (!reduction_runs_over(value, loop->loop.var))
            return NULL;
    }
    return stmt_replace(cx, parts[1], definition, stmt_update(cx, use->store.target, value->op, value->args[0]));
}

const Stmt *match_added_sum(Context *cx, const Stmt *nest, bool strict_fp)
{
    const Stmt *body = stmt_inside_loops(nest);
    if (stmt_count(body) != 3)
        return nest;
    const Stmt *parts[] = {stmt_at(body, 0), stmt_at(body, 1), match_plain_update(cx, stmt_at(body, 2))};
    const Stmt *updates = without_scalar(cx, &(Normalizer){.options.strict_fp = strict_fp}, parts);
    return updates ? stmt_replace(cx, nest, body, updates) : nest;
}

static const Stmt *form_sequence(Context *cx, const Normalizer *normalizer, const Stmt *seq)
{
    ExprList common = {0};
    bool first = true;
    for (int i = 0; i < stmt_count(seq); i++) {
        if (stmt_at(seq, i)->kind == STMT_LET)
            continue;
        ExprList guards = {0};
        take_guards(cx, stmt_at(seq, i), &guards);
        common = first ? guards : filter_by(cx, common, guards, true);
        first = false;
    }
    StmtList parts = {0};
    for (int i = 0; i < stmt_count(seq); i++) {
        ExprList guards = {0};
        const Stmt *rest = take_guards(cx, stmt_at(seq, i), &guards);
        vec_push(cx, &parts, guard_by_all(cx, filter_by(cx, guards, common, false), rest));
    }
    for (const Stmt *one; parts.count >= 3 && (one = without_scalar(cx, normalizer, &vec_last(parts) - 2));) {
        parts.count -= 2;
        vec_last(parts) = one;
    }
    return guard_by_all(cx, common, stmt_seq(cx, parts));
}

/* How fast a comparison's margin grows along the loop, or 0 if not steadily. */
static int64_t margin_stride(Context *cx, const Expr *guard, const Loop *loop, Linear *margin)
{
    int64_t stride;
    bool is_steady =
        linear_of_comparison(cx, guard, margin) && linear_stride(cx, linear_expr(cx, *margin), loop->var, &stride);
    return is_steady ? stride : 0;
}

static const Expr *at_worst(Context *cx, const Expr *guard, const Loop *loop, int64_t stride)
{
    return expr_replace(cx, guard, loop->var, stride > 0 ? loop->begin : expr_with(cx, OP_SUB, loop->end, 1));
}

/* Makes a guard into a bound of the loop, or into a condition outside it. False if it has to stay where it is. */
static bool absorb_guard(Context *cx, const Normalizer *normalizer, const Expr *guard, Loop *loop, ExprList *outside)
{
    if (!expr_contains(guard, loop->var)) {
        vec_push(cx, outside, guard);
        return true;
    }
    Linear sum;
    int64_t stride = margin_stride(cx, guard, loop, &sum);
    if (stride == 0)
        return false;
    if (normalizer->options.full_tiles) {
        const Expr *throughout = simplify_expr(cx, normalizer->scope, at_worst(cx, guard, loop, stride));
        if (!expr_is_int(throughout, 0)) {
            vec_push(cx, outside, throughout);
            return true;
        }
    }
    /* stride * var + rest >= 0 */
    const Expr *rest = expr_replace(cx, linear_expr(cx, sum), loop->var, expr_index(cx, 0));
    const Expr *quotient = expr_with(cx, OP_DIV, rest, stride > 0 ? stride : -stride);
    if (stride > 0)
        loop->begin = expr_binary(cx, OP_MAX, loop->begin, expr_unary(cx, OP_NEG, quotient));
    else
        loop->end = expr_binary(cx, OP_MIN, loop->end, expr_with(cx, OP_ADD, quotient, 1));
    return true;
}

static bool is_widened_element(const Expr *factor)
{
    return factor->kind == EXPR_CAST && factor->args[0]->kind == EXPR_LOAD && factor->args[0]->count &&
           type_is_integer(factor->args[0]->type) && 2 * type_bytes(factor->args[0]->type) <= type_bytes(factor->type);
}

const Expr *match_plain_product(Context *cx, const Expr *term)
{
    const Expr *product = term->kind == EXPR_CAST ? term->args[0] : term;
    if (product == term || !expr_is_op(product, OP_MUL) || !type_is_integer(term->type) ||
        !type_is_integer(product->type) || !is_widened_element(product->args[0]) ||
        !is_widened_element(product->args[1]))
        return term;
    const Expr *a = product->args[0]->args[0], *b = product->args[1]->args[0];
    bool is_signed = type_min(a->type) < 0 || type_min(b->type) < 0;
    if (is_signed != (type_min(product->type) < 0))
        return term;
    return expr_mul(cx, expr_cast(cx, term->type, a), expr_cast(cx, term->type, b));
}

static const Expr *plain_product(Context *cx, const Expr *expr, void *unused)
{
    (void)unused;
    return match_plain_product(cx, expr);
}

const Stmt *match_plain_update(Context *cx, const Stmt *stmt)
{
    const Store *store = &stmt->store;
    if (stmt->kind != STMT_STORE || store->updates || store->value->kind != EXPR_OP ||
        !(op_facts[store->value->op].properties & REDUCES))
        return stmt;
    int own = store->value->args[1] == store->target;
    if (store->value->args[own] != store->target || expr_reads(store->value->args[!own], store->target->buffer))
        return stmt;
    Stmt *update = stmt_clone(cx, stmt);
    update->store = (Store){store->target, store->value->args[!own], true, store->value->op};
    return update;
}

static const Stmt *form_stmt(Context *cx, const Stmt *stmt, void *state);

static const Stmt *form_loop(Context *cx, const Normalizer *normalizer, const Stmt *stmt)
{
    Loop loop = {.var = stmt->loop.var, .begin = stmt->loop.begin, .end = stmt->loop.end};
    ExprList guards = {0}, inside = {0}, outside = {0};
    if (normalizer->options.full_tiles && expr_is_op(loop.end, OP_MIN) && expr_is_int(loop.begin, 0)) {
        int64_t most = range_of(cx, normalizer->scope, loop.end).max;
        if (most != INT64_MAX) {
            vec_push(cx, &outside, expr_with(cx, OP_GE, loop.end, most));
            loop.end = expr_index(cx, most);
        }
    }
    Normalizer inner = {normalizer->options, scope_enter_loop(cx, normalizer->scope, stmt)};
    const Stmt *body = take_guards(cx, form_stmt(cx, stmt->loop.body, &inner), &guards);
    vec_each (guard, guards) {
        if (!absorb_guard(cx, normalizer, *guard, &loop, &outside))
            vec_push(cx, &inside, *guard);
    }
    body = guard_by_all(cx, inside, body);

    const Expr *begin = simplify_expr(cx, normalizer->scope, loop.begin);
    const Expr *extent = simplify_expr(cx, normalizer->scope, expr_sub(cx, loop.end, begin));
    if (expr_is_int(extent, 1))
        return guard_by_all(cx, outside, stmt_replace_expr(cx, body, loop.var, begin));
    if (!expr_is_int(begin, 0))
        body = stmt_replace_expr(cx, body, loop.var, expr_add(cx, begin, loop.var));
    return guard_by_all(cx, outside, stmt_loop(cx, loop.var, extent, body));
}

static const Stmt *form_stmt(Context *cx, const Stmt *stmt, void *state)
{
    if (cx->failed)
        return stmt;
    switch (stmt->kind) {
    case STMT_SEQ: return form_sequence(cx, state, stmt_map_children(cx, stmt, form_stmt, state));
    case STMT_FOR: return form_loop(cx, state, stmt);
    case STMT_IF: return stmt_map_children(cx, stmt, form_stmt, state);
    case STMT_CALL:
        if (stmt->call.instr->is_opaque)
            instr_refuse_opaque(cx, stmt->call.instr, "match it");
        return form_stmt(cx, call_meaning(cx, stmt), state);
    case STMT_STORE: return match_plain_update(cx, stmt_rewrite_exprs(cx, stmt, plain_product, NULL));
    case STMT_LET: break;
    }
    return stmt;
}

const Stmt *match_form(Context *cx, const Scope *scope, const Stmt *nest, MatchOptions options)
{
    nest = form_stmt(cx, simplify_stmt(cx, scope, nest), &(Normalizer){options, scope});
    return simplify_stmt(cx, scope, nest);
}

const Stmt *match_without_padding(Context *cx, const Scope *scope, const Stmt *nest)
{
    StmtList loops = {0};
    const Stmt *store = nest;
    for (; store->kind == STMT_FOR; store = store->loop.body)
        vec_push(cx, &loops, store);
    const Expr *choice = store->kind == STMT_STORE ? store->store.value : NULL;
    if (!choice || !expr_is_op(choice, OP_SELECT) || expr_find(choice->args[0], EXPR_LOAD))
        return nest;
    ExprList conditions = conjuncts_of(cx, choice->args[0]);
    vec_each (condition, conditions) {
        for (int i = loops.count - 1; i >= 0; i--) {
            const Loop *loop = &loops.items[i]->loop;
            Linear margin;
            int64_t stride = margin_stride(cx, *condition, loop, &margin);
            if (stride == 0 && expr_contains(*condition, loop->var))
                return nest;
            *condition = at_worst(cx, *condition, loop, stride);
        }
        if (expr_is_int(simplify_expr(cx, scope, *condition), 0))
            return nest;
    }
    return guard_by_all(cx, conditions, stmt_replace_expr(cx, nest, choice, choice->args[1]));
}

const Stmt *match_meaning(Context *cx, const Instr *instr, bool strict_fp)
{
    return match_form(cx, instr_scope(cx, instr), instr->meaning->body, (MatchOptions){.strict_fp = strict_fp});
}

StmtList match_outer_loops(Context *cx, const Stmt *nest)
{
    StmtList loops = {0};
    for (;;) {
        if (nest->kind == STMT_FOR) {
            if (loop_constant_extent(cx, nest) != 1)
                vec_push(cx, &loops, nest);
            nest = nest->loop.body;
        } else if (stmt_is_guard(nest)) {
            nest = nest->branch.then;
        } else {
            return loops;
        }
    }
}
