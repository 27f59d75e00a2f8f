/* Decides an instruction's sizes and operands. An access matches if its flat position is the operand's plus an offset
 * that the nest's loops do not change; that offset is where the operand starts. */
#include "schedule/matching/match_search.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "syntax/print.h"

#include <stdlib.h>

enum { MAX_EXPANDED_SIZE = 200 };

static int compare_serials(const void *a, const void *b)
{
    uint32_t first = (*(const Expr *const *)a)->serial, second = (*(const Expr *const *)b)->serial;
    return (first > second) - (first < second);
}

static const Expr *monomial(Context *cx, const Expr *a, const Expr *b)
{
    ExprList factors = {0};
    collect_terms(cx, a, OP_MUL, &factors);
    collect_terms(cx, b, OP_MUL, &factors);
    qsort((void *)factors.items, (size_t)factors.count, sizeof *factors.items, compare_serials);
    const Expr *product = factors.items[0];
    for (int i = 1; i < factors.count; i++)
        product = expr_mul(cx, product, factors.items[i]);
    return product;
}

/* Multiplies out (4 * io + ii) * K, which arises while a size is symbolic. */
static const Expr *expand_product(Context *cx, const Expr *expr, void *state)
{
    (void)state;
    if (expr->type != TYPE_INDEX || !expr_is_op(expr, OP_MUL) || expr->size > MAX_EXPANDED_SIZE ||
        expr->args[0]->kind == EXPR_CONST || expr->args[1]->kind == EXPR_CONST)
        return expr;
    Linear a = linear_of(cx, expr->args[0]), b = linear_of(cx, expr->args[1]);
    const Expr *sum = expr_with(cx, OP_MUL, expr->args[1], a.constant);
    vec_each (left, a.terms) {
        const Expr *row = expr_with(cx, OP_MUL, left->atom, b.constant);
        vec_each (right, b.terms)
            row = expr_add(cx, row, expr_with(cx, OP_MUL, monomial(cx, left->atom, right->atom), right->coefficient));
        sum = expr_add(cx, sum, expr_with(cx, OP_MUL, row, left->coefficient));
    }
    return sum;
}

const Expr *canonical_index(Context *cx, const Scope *scope, const Expr *index)
{
    return simplify_expr(cx, scope, expr_rewrite(cx, index, expand_product, NULL));
}

static bool reads_what_is_written(const Stmt *nest, const Expr *expr)
{
    if (expr->kind == EXPR_LOAD && stmt_writes(nest, expr->buffer))
        return true;
    for (int i = 0; i < expr->count; i++) {
        if (reads_what_is_written(nest, expr->args[i]))
            return true;
    }
    return false;
}

bool search_is_invariant(const Search *search, const Expr *subject)
{
    return !expr_contains_any(subject, search->inner) && !reads_what_is_written(search->subject, subject);
}

static const Expr *first_open_size(const Search *search, const Expr *pattern)
{
    vec_each (size, search->instr->meaning->sizes) {
        if (expr_contains(pattern, *size))
            return *size;
    }
    return NULL;
}

bool unify_indices(Search *search, Decided *decided, const Expr *pattern, const Expr *subject)
{
    Context *cx = search->cx;
    pattern = expr_substitute(cx, pattern, &decided->sizes);
    const Expr *size = first_open_size(search, pattern), *guess = subject;
    if (size) {
        int64_t stride;
        if (linear_stride(cx, pattern, size, &stride) && stride)
            guess = expr_with(cx, OP_DIV, expr_sub(cx, subject, expr_replace(cx, pattern, size, expr_index(cx, 0))),
                              stride);
        guess = canonical_index(cx, decided->scope, guess);
        if (first_open_size(search, guess) || !search_is_invariant(search, guess))
            return false;
        pattern = expr_replace(cx, pattern, size, guess);
    }
    if (pattern != subject && !expr_is_int(canonical_index(cx, decided->scope, expr_sub(cx, pattern, subject)), 0))
        return false;
    if (size)
        substitution_add(cx, &decided->sizes, size, guess);
    return true;
}

const Binding *find_binding(const Decided *decided, const Buffer *operand)
{
    vec_each (binding, decided->bindings) {
        if (binding->operand == operand)
            return binding;
    }
    return NULL;
}

bool unify_value(Search *search, Decided *decided, const Goal *goal)
{
    Context *cx = search->cx;
    const Buffer *operand = goal->pattern->buffer;
    const char *instr = search->instr->meaning->name;
    const Expr *value = simplify_expr(cx, decided->scope, goal->subject);
    const Binding *earlier = find_binding(decided, operand);
    if (earlier)
        return earlier->argument == value ||
               DIFFER(search, decided, "the value differs: %s of %s would be both %s and %s", operand->name, instr,
                      print_expr(cx, earlier->argument), print_expr(cx, value));
    if (!search_is_invariant(search, value))
        return DIFFER(search, decided, "the value differs: %s changes within the nest, but %s of %s is one value",
                      print_expr(cx, value), operand->name, instr);
    if (goal->conditional && expr_reads_tensor(value))
        return DIFFER(search, decided, "the value differs: %s is read under a condition, but %s of %s is always read",
                      print_expr(cx, value), operand->name, instr);
    vec_push(cx, &decided->bindings, (Binding){operand, value, NULL});
    return true;
}

bool unify_locals(Search *search, Decided *decided, const Buffer *pattern, const Buffer *subject)
{
    Context *cx = search->cx;
    if (pattern->type != subject->type || buffer_elements(pattern) != buffer_elements(subject))
        return DIFFER(search, decided, "the type differs: %s is %s, but %s of %s is %s", subject->name,
                      print_buffer_type(cx, subject), pattern->name, search->instr->meaning->name,
                      print_buffer_type(cx, pattern));
    const Expr *zero = expr_index(cx, 0);
    vec_push(cx, &decided->bindings,
             (Binding){pattern, simplify_expr(cx, NULL, expr_load_flat(cx, subject, zero)), zero});
    return true;
}

static const Expr *position_of(Context *cx, const Decided *decided, const Expr *access)
{
    const Expr *position = expr_flat_position(cx, access);
    return canonical_index(cx, decided->scope, expr_substitute(cx, position, &decided->sizes));
}

/* In the first iteration; or, given `var`, in the second iteration of that loop alone. */
static const Expr *at_start(const Search *search, const Decided *decided, const Expr *expr, const Expr *var)
{
    Context *cx = search->cx;
    Substitution start = {0};
    vec_each (inner, search->inner)
        substitution_add(cx, &start, *inner, expr_index(cx, *inner == var));
    return canonical_index(cx, decided->scope, expr_substitute(cx, expr, &start));
}

static const Expr *first_step(const Search *search, const Decided *decided, const Expr *position, const Expr *var)
{
    const Expr *step =
        expr_sub(search->cx, at_start(search, decided, position, var), at_start(search, decided, position, NULL));
    return canonical_index(search->cx, decided->scope, step);
}

/* Decides the sizes in strides by comparing first steps, and so finds most differences too. */
static bool unify_strides(Search *search, Decided *decided, const Goal *goal, const Expr *wanted, const Expr *found)
{
    Context *cx = search->cx;
    for (int i = search->inner.count - 1; i >= 0; i--) {
        const Expr *var = search->inner.items[i];
        if (!expr_contains(wanted, var) && !expr_contains(found, var))
            continue;
        const Expr *wanted_step = first_step(search, decided, wanted, var);
        const Expr *found_step = first_step(search, decided, found, var);
        if (!unify_indices(search, decided, wanted_step, found_step))
            return DIFFER(search, decided, "the stride differs: along %s, %s has stride %s, but %s of %s has stride %s",
                          var->name, print_expr(cx, goal->subject), print_expr(cx, found_step),
                          goal->pattern->buffer->name, search->instr->meaning->name,
                          print_expr(cx, expr_substitute(cx, wanted_step, &decided->sizes)));
    }
    return true;
}

static bool bind_operand(Search *search, Decided *decided, const Goal *goal, const Expr *wanted, const Expr *start)
{
    Context *cx = search->cx;
    const Buffer *operand = goal->pattern->buffer, *buffer = goal->subject->buffer;
    const char *instr = search->instr->meaning->name;
    if (first_open_size(search, start) || !search_is_invariant(search, start))
        return DIFFER(search, decided, "the stride differs: %s does not step as %s of %s does",
                      print_expr(cx, goal->subject), print_expr(cx, goal->pattern), instr);
    bool reads_start = expr_is_int(at_start(search, decided, wanted, NULL), 0);
    if ((goal->conditional || !reads_start) && !simplify_proves(cx, decided->scope, expr_with(cx, OP_GE, start, 0)))
        return DIFFER(search, decided, "the position differs: %s of %s may start before %s does", operand->name, instr,
                      buffer->name);
    const Expr *first = reads_start ? at_start(search, decided, goal->subject, NULL)
                                    : simplify_expr(cx, decided->scope, expr_load_flat(cx, buffer, start));
    vec_push(cx, &decided->bindings, (Binding){operand, first, start});
    return true;
}

bool unify_access(Search *search, Decided *decided, const Goal *goal)
{
    Context *cx = search->cx;
    const Expr *wanted = position_of(cx, decided, goal->pattern), *found = position_of(cx, decided, goal->subject);
    const Expr *start = canonical_index(cx, decided->scope, expr_sub(cx, found, wanted));
    if (expr_contains_any(start, search->inner)) {
        if (!unify_strides(search, decided, goal, wanted, found))
            return false;
        wanted = position_of(cx, decided, goal->pattern);
        start = canonical_index(cx, decided->scope, expr_sub(cx, found, wanted));
    }
    const Binding *earlier = find_binding(decided, goal->pattern->buffer);
    if (!earlier)
        return bind_operand(search, decided, goal, wanted, start);
    if (earlier->argument->buffer == goal->subject->buffer &&
        unify_indices(search, decided, expr_add(cx, earlier->position, wanted), found))
        return true;
    return DIFFER(search, decided, "the operand differs: %s of %s starts at %s, so %s is not %s",
                  goal->pattern->buffer->name, search->instr->meaning->name, print_expr(cx, earlier->argument),
                  print_expr(cx, goal->pattern), print_expr(cx, goal->subject));
}
