/* Other forms of an instruction, which are read as layers in its place. Each is an instruction that nothing calls. */
#include "schedule/layers/mapping.h"

#include "ir/reduction.h"
#include "ir/walk.h"
#include "schedule/matching/match_search.h"

/* Flat operands
 *
 *     x: i8[H * W]    x[h * W + v]    =>    x: i8[H, W]    x[h, v]
 *
 * The positions are the same, and prove.c checks that the new subscripts are in bounds. */

typedef struct Unfolding {
    const Buffer *from, *to;
    int dimension;
    const Expr *factor;
    bool has_failed;
} Unfolding;

/* `product / factor`, if that is one of its factors; else NULL. */
static const Expr *without_factor(Context *cx, const Expr *product, const Expr *factor)
{
    ExprList factors = {0};
    collect_terms(cx, product, OP_MUL, &factors);
    int at = exprs_find(factors, factor);
    const Expr *rest = expr_index(cx, 1);
    for (int i = 0; i < factors.count; i++)
        rest = i == at ? rest : expr_mul(cx, rest, factors.items[i]);
    return at < 0 ? NULL : rest;
}

static const Expr *unfold_load(Context *cx, const Expr *expr, void *state)
{
    Unfolding *unfolding = state;
    if (expr->kind != EXPR_LOAD || expr->buffer != unfolding->from)
        return expr;
    const Expr *subscripts[MAX_RANK], *halves[] = {expr_index(cx, 0), expr_index(cx, 0)};
    ExprList terms = {0};
    collect_terms(cx, expr->args[unfolding->dimension], OP_ADD, &terms);
    vec_each (term, terms) {
        const Expr *outer = without_factor(cx, *term, unfolding->factor);
        halves[!outer] = expr_add(cx, halves[!outer], outer ? outer : *term);
    }
    unfolding->has_failed |= expr_is_int(halves[0], 0) || expr_is_int(halves[1], 0);
    for (int i = 0; i <= expr->count; i++) {
        int half = i - unfolding->dimension;
        subscripts[i] = half == 0 || half == 1 ? halves[half] : expr->args[half < 0 ? i : i - 1];
    }
    return expr_load(cx, unfolding->to, subscripts);
}

/* NULL unless a factor of this dimension is the length of a row in every access. */
static const Proc *unfold_dimension(Context *cx, const Proc *meaning, int operand, int dimension)
{
    const Buffer *from = meaning->params.items[operand];
    ExprList factors = {0};
    collect_terms(cx, from->shape[dimension], OP_MUL, &factors);
    for (int i = factors.count - 1; i >= 0 && factors.count > 1 && from->rank < MAX_RANK && !from->strides[0]; i--) {
        const Expr *shape[MAX_RANK];
        for (int j = 0; j <= from->rank; j++)
            shape[j] = j == dimension       ? without_factor(cx, from->shape[dimension], factors.items[i])
                       : j == dimension + 1 ? factors.items[i]
                                            : from->shape[j < dimension ? j : j - 1];
        Unfolding unfolding = {from, buffer_reshaped(cx, from, from->rank + 1, shape), dimension, factors.items[i],
                               false};
        Proc *unfolded = cx_copy(cx, meaning, sizeof *meaning);
        unfolded->body = stmt_rewrite_exprs(cx, meaning->body, unfold_load, &unfolding);
        unfolded->params = (BufferList){0};
        vec_each (param, meaning->params)
            vec_push(cx, &unfolded->params, *param == from ? unfolding.to : *param);
        if (!unfolding.has_failed && !cx->failed)
            return unfolded;
    }
    return NULL;
}

/* A subscript that a `let` holds would be data to the solver. */
static const Stmt *inline_indices(Context *cx, const Stmt *stmt, void *unused)
{
    (void)unused;
    for (int i = 0; stmt->kind == STMT_SEQ && i + 1 < stmt->seq.count; i++) {
        const Stmt *let = stmt_at(stmt, i), *store = stmt_at(stmt, i + 1);
        if (let->kind != STMT_LET || let->buffer->rank || store->kind != STMT_STORE || store->store.updates ||
            (let->buffer->type != TYPE_INDEX && let->buffer->type != TYPE_BOOL) ||
            store->store.target->buffer != let->buffer)
            continue;
        const Stmt *rest = stmt_replace(cx, stmt_replace(cx, stmt, store, stmt_empty()), let, stmt_empty());
        ExprList loads = expr_find_all(cx, store->store.value, EXPR_LOAD);
        bool is_steady = !stmt_writes(rest, let->buffer) && !reduction_of(store);
        vec_each (load, loads)
            is_steady &= !stmt_writes(rest, (*load)->buffer);
        if (is_steady)
            return inline_indices(cx, stmt_replace_expr(cx, rest, store->store.target, store->store.value), NULL);
    }
    return stmt;
}

static const Instr *with_meaning(Context *cx, const Instr *instr, const Proc *meaning)
{
    Instr *other = cx_copy(cx, instr, sizeof *instr);
    other->meaning = meaning;
    return other;
}

const Instr *instr_unfolded(Context *cx, const Instr *instr)
{
    const Proc *meaning =
        proc_with_body(cx, instr->meaning, stmt_rewrite(cx, instr->meaning->body, inline_indices, NULL));
    for (int operand = 0; operand < meaning->params.count; operand++)
        for (int i = 0; i < meaning->params.items[operand]->rank; i++)
            for (const Proc *unfolded; (unfolded = unfold_dimension(cx, meaning, operand, i));)
                meaning = unfolded;
    return with_meaning(cx, instr, meaning);
}

/* Chains
 *
 * Sums that stay in the device's memory, and an elementwise instruction that finishes them from there, are one layer.
 * The second's dimensions are runs of the first's, so its sizes are products of the first's. */

/* The second's axes and sizes at an element of the sums. Its first dimension takes the dimensions that are left. */
static bool join_axes(Context *cx, const Formula *second, const Expr *read, const Expr *element, Substitution *axes,
                      Chain *chain)
{
    int extra = element->count - read->count;
    for (int i = 0; i < read->count; i++) {
        const Expr *index = expr_index(cx, 0), *size = expr_index(cx, 1), *own = read->buffer->shape[i];
        for (int j = i ? i + extra : 0; j <= i + extra; j++) {
            index = expr_add(cx, expr_mul(cx, index, element->buffer->shape[j]), element->args[j]);
            size = expr_mul(cx, size, element->buffer->shape[j]);
        }
        bool is_axis = false;
        vec_each (axis, second->axes)
            is_axis |= axis->var == read->args[i] && axis->extent == own && exprs_find(axes->from, axis->var) < 0;
        if (!is_axis || (own->kind == EXPR_VAR ? exprs_find(chain->sizes.from, own) >= 0 : own != size))
            return false;
        substitution_add(cx, axes, read->args[i], index);
        if (own->kind == EXPR_VAR)
            substitution_add(cx, &chain->sizes, own, size);
    }
    return second->axes.count == read->count;
}

static const Stmt *over_elements(Context *cx, const Expr *element, const Stmt *body)
{
    return stmt_refresh(cx, stmt_nest(cx, element->count, element->args, element->buffer->shape, body));
}

static const Expr *cost_of(Context *cx, const Instr *instr)
{
    return instr->cost_cycles ? instr->cost_cycles : expr_index(cx, 1);
}

const Chain *chain_of(Context *cx, const Instr *first, const Instr *second)
{
    const Buffer *sums = instr_result(cx, first), *result = instr_result(cx, second);
    Formula formula;
    if (first == second || !sums || !result || !second->queue || second->is_opaque || second->micro_op ||
        !buffer_is_on_device(first->device, sums) || sums->strides[0] ||
        formula_read(cx, instr_scope(cx, second), second->meaning->body, result, &formula) || formula.reduce ||
        formula.value->kind == EXPR_LOAD || expr_reads(formula.value, result))
        return NULL;
    const Expr *read = NULL, *vars[MAX_RANK];
    vec_each (load, expr_find_all(cx, formula.value, EXPR_LOAD))
        if (!read && load_spans_result(&formula, *load) && (*load)->type == sums->type &&
            buffer_in((*load)->buffer, sums->memory) && (*load)->count <= sums->rank && !(*load)->buffer->strides[0])
            read = *load;
    for (int i = 0; i < sums->rank; i++)
        vars[i] = expr_var(cx, "element");
    Chain chain = {first, second, sums, .read = read ? read->buffer : NULL};
    Substitution axes = {0};
    const Expr *element = expr_load(cx, sums, vars);
    if (!read || !join_axes(cx, &formula, read, element, &axes, &chain) ||
        expr_reads(expr_replace(cx, formula.value, read, element), read->buffer))
        return NULL;
    const Stmt *finish = stmt_store(cx, formula.target, expr_replace(cx, formula.value, read, element));
    const Proc *rest =
        proc_bind_sizes(cx, proc_with_body(cx, second->meaning, stmt_substitute(cx, finish, &axes)), &chain.sizes);
    const Stmt *body = stmt_let(cx, sums);
    Formula own;
    if (formula_read(cx, instr_scope(cx, first), first->meaning->body, sums, &own) || !own.reduce)
        return NULL;
    chain.adds = expr_reads(own.value, sums);
    chain.only_adds = own.reduce->op == OP_ADD && own.value == expr_add(cx, own.target, own.reduce);
    if (chain.adds)
        body = stmt_then(cx, body, over_elements(cx, element, stmt_store(cx, element, expr_int(cx, sums->type, 0))));
    Proc *meaning = cx_new(cx, Proc);
    *meaning = (Proc){
        cx_format(cx, "%s with %s", first->meaning->name, second->meaning->name),
        .body = stmt_then(cx, stmt_then(cx, body, first->meaning->body), over_elements(cx, element, rest->body))};
    vec_each (param, first->meaning->params)
        if (*param != sums)
            vec_push(cx, &meaning->params, *param);
    for (int i = 0; i < rest->params.count; i++)
        if (second->meaning->params.items[i] != chain.read)
            vec_push(cx, &meaning->params, rest->params.items[i]);
    vec_append(cx, &meaning->sizes, first->meaning->sizes);
    vec_each (size, rest->sizes)
        expr_collect(cx, *size, EXPR_VAR, &meaning->sizes);
    Instr *both = cx_copy(cx, with_meaning(cx, first, meaning), sizeof *first);
    both->precondition = expr_and(cx, first->precondition, expr_substitute(cx, second->precondition, &chain.sizes));
    both->cost_cycles = expr_add(cx, cost_of(cx, first), expr_substitute(cx, cost_of(cx, second), &chain.sizes));
    chain.both = both;
    return cx->failed ? NULL : cx_copy(cx, &chain, sizeof chain);
}

bool instr_has_finisher(Context *cx, const Instr *instr, InstrList others)
{
    vec_each (other, others)
        if (instr_multiplies(cx, instr) && chain_of(cx, instr, *other))
            return true;
    return false;
}
