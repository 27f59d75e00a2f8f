#include "ir/size.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"

#include <stdlib.h>

enum { MOST_CODES = 1 << (SIZE_TAG_SHIFT - SIZE_NUMBER_SHIFT), MOST_FACTORS = 8, MOST_TERMS = 64 };

typedef struct Entry {
    const Expr *expr;
    int64_t code;
} Entry;

typedef struct SizeTable {
    Vec(Entry) entries;
    Map codes;   /* by expression */
    Map derived; /* definition -> its variable */
    const Scope *scope;
    ExprList assumed;
    const Expr *mismatch;
} SizeTable;

static SizeTable *table_of(Context *cx)
{
    if (!cx->sizes)
        cx->sizes = cx_new(cx, SizeTable);
    return cx->sizes;
}

static OpenSize *new_variable(Context *cx, const char *name, Range range, Map *names)
{
    OpenSize *size = cx_make(cx, OpenSize, *expr_var(cx, map_claim_name(cx, names, name)), range, .names = names);
    size->var.is_open = true;
    return size;
}

const Expr *size_variable(Context *cx, const char *name, Range range, Map *names)
{
    return &new_variable(cx, name, range, names)->var;
}

static const Expr *derived_variable(Context *cx, const Expr *definition, ExprList factors)
{
    SizeTable *table = table_of(cx);
    const Expr *known = map_get(&table->derived, definition);
    const OpenSize *first = cx->failed ? NULL : open_size_of(expr_find(definition, EXPR_VAR));
    if (known || !first)
        return known ? known : expr_poison();
    const char *name = NULL;
    vec_each (factor, factors) {
        const char *own = expr_find(*factor, EXPR_VAR)->name;
        name = name ? cx_format(cx, "%s_%s", name, own) : own;
    }
    OpenSize *size = new_variable(cx, name ? name : cx_format(cx, "%s_part", first->var.name),
                                  range_of(cx, table->scope, definition), first->names);
    size->definition = definition;
    size->factors = factors;
    map_put(cx, &table->derived, definition, size);
    return &size->var;
}

/* Polynomials */

typedef struct Monomial {
    int64_t coefficient;
    ExprList factors;
} Monomial;
typedef Vec(Monomial) Polynomial;

static Polynomial polynomial_of(Context *cx, const Expr *expr)
{
    Linear sum = linear_of(cx, expr);
    Polynomial terms = {0};
    if (sum.terms.count > MOST_TERMS)
        cx_fail(cx, "a size may have at most %d terms", MOST_TERMS);
    for (int i = 0; i < sum.terms.count && !cx->failed; i++) {
        const Term *term = &sum.terms.items[i];
        const OpenSize *size = open_size_of(term->atom);
        Monomial monomial = {term->coefficient, size ? size->factors : (ExprList){0}};
        if (!monomial.factors.count)
            vec_push(cx, &monomial.factors, term->atom);
        vec_push(cx, &terms, monomial);
    }
    if (sum.constant)
        vec_push(cx, &terms, (Monomial){.coefficient = sum.constant});
    return terms;
}

static const Expr *product_of(Context *cx, ExprList a, ExprList b)
{
    ExprList factors = {0};
    const Expr *product = expr_index(cx, 1);
    for (int i = 0, j = 0; i + j < a.count + b.count;) {
        bool takes_a = j == b.count || (i < a.count && a.items[i]->serial < b.items[j]->serial);
        vec_push(cx, &factors, takes_a ? a.items[i++] : b.items[j++]);
        product = expr_mul(cx, product, vec_last(factors));
    }
    if (factors.count > MOST_FACTORS)
        cx_fail(cx, "a size may be a product of at most %d others", MOST_FACTORS);
    return factors.count > 1 ? derived_variable(cx, product, factors) : product;
}

static const Expr *multiply(Context *cx, const Expr *a, const Expr *b)
{
    Polynomial left = polynomial_of(cx, a), right = polynomial_of(cx, b);
    Linear sum = {0};
    vec_each (x, left)
        vec_each (y, right) {
            const Expr *term = expr_with(cx, OP_MUL, product_of(cx, x->factors, y->factors), x->coefficient);
            sum = cx->failed ? sum : linear_add(cx, sum, linear_of(cx, term), y->coefficient);
        }
    return linear_expr(cx, sum);
}

/* By degree, and then by age. */
static bool comes_after(ExprList a, ExprList b)
{
    for (int i = 0; i < a.count && a.count == b.count; i++)
        if (a.items[i] != b.items[i])
            return a.items[i]->serial < b.items[i]->serial;
    return a.count > b.count;
}

/* NULL unless `by` goes into `term` at least once. */
static const Expr *monomial_quotient(Context *cx, Monomial term, Monomial by)
{
    ExprList left = {0};
    int found = 0;
    vec_each (factor, term.factors) {
        if (found < by.factors.count && by.factors.items[found] == *factor)
            found++;
        else
            vec_push(cx, &left, *factor);
    }
    int64_t times = term.coefficient / by.coefficient;
    return found == by.factors.count && times ? expr_with(cx, OP_MUL, product_of(cx, left, (ExprList){0}), times)
                                              : NULL;
}

static const Expr *divide(Context *cx, const Expr *divisor, const Expr **rest)
{
    Polynomial terms = polynomial_of(cx, divisor);
    const Monomial *leading = terms.items;
    vec_each (term, terms)
        leading = comes_after(term->factors, leading->factors) ? term : leading;
    const Expr *quotient = expr_index(cx, 0);
    for (int step = 0; terms.count && step < MOST_TERMS && !cx->failed; step++) {
        Polynomial left = polynomial_of(cx, *rest);
        const Expr *next = NULL;
        ExprList largest = {0};
        vec_each (term, left) {
            const Expr *own =
                next && !comes_after(term->factors, largest) ? NULL : monomial_quotient(cx, *term, *leading);
            next = own ? own : next;
            largest = own ? term->factors : largest;
        }
        if (!next)
            break;
        quotient = expr_add(cx, quotient, next);
        *rest = linear_expr(cx, linear_of(cx, expr_sub(cx, *rest, multiply(cx, next, divisor))));
    }
    return quotient;
}

static const Expr *canonical_node(Context *cx, const Expr *expr, void *state)
{
    (void)state;
    if (expr_is_op(expr, OP_MUL))
        return multiply(cx, expr->args[0], expr->args[1]);
    if (expr_is_division(expr) && expr->args[1]->is_open) {
        const Expr *rest = expr->args[0], *quotient = divide(cx, expr->args[1], &rest);
        bool is_exact = expr_is_int(rest, 0) && range_of(cx, size_scope(cx), expr->args[1]).min > 0;
        return !is_exact ? derived_variable(cx, expr, (ExprList){0}) : expr->op == OP_DIV ? quotient : rest;
    }
    return simplify_expr(cx, size_scope(cx), expr);
}

/* Codes */

int64_t size_of_expr(Context *cx, const Expr *expr)
{
    SizeTable *table = table_of(cx);
    expr = simplify_expr(cx, table->scope, expr_rewrite(cx, expr, canonical_node, NULL));
    const int64_t *known = map_get(&table->codes, expr);
    Range range = range_of(cx, table->scope, expr);
    if (known || cx->failed || range.min == range.max)
        return known ? *known : cx->failed ? 1 : range.min;
    if (range.min < -MAX_BUFFER_BYTES || range.max > MAX_BUFFER_BYTES)
        cx_fail(cx, "a size would be above 2^40; give --dim narrower ranges");
    if (table->entries.count == MOST_CODES)
        cx_fail(cx, "there may be at most %d different open sizes", MOST_CODES);
    if (cx->failed)
        return 1;
    int64_t code = (int64_t)SIZE_TAG << SIZE_TAG_SHIFT | (int64_t)table->entries.count << SIZE_NUMBER_SHIFT |
                   int64_max(range.max, -range.min);
    vec_push(cx, &table->entries, (Entry){expr, code});
    map_put(cx, &table->codes, expr, cx_copy(cx, &code, sizeof code));
    return cx->failed ? 1 : code;
}

static const Entry *entry_of(Context *cx, int64_t size)
{
    int64_t number = size_is_open(size) ? (size >> SIZE_NUMBER_SHIFT) % MOST_CODES : -1;
    bool is_there = number >= 0 && cx->sizes && number < cx->sizes->entries.count;
    return is_there && cx->sizes->entries.items[number].code == size ? &cx->sizes->entries.items[number] : NULL;
}

bool size_is_valid(Context *cx, int64_t size)
{
    return !size_is_open(size) || entry_of(cx, size);
}

const Expr *size_expr(Context *cx, int64_t size)
{
    const Entry *entry = entry_of(cx, size);
    return entry ? entry->expr : expr_index(cx, size);
}

Range size_range(Context *cx, int64_t size)
{
    return entry_of(cx, size) ? range_of(cx, size_scope(cx), size_expr(cx, size)) : (Range){size, size};
}

bool sizes_are_open(const int64_t *sizes, int count)
{
    return count > 0 && (size_is_open(sizes[0]) || sizes_are_open(sizes + 1, count - 1));
}

int64_t size_apply(Context *cx, Op op, int64_t a, int64_t b)
{
    if (entry_of(cx, a) || entry_of(cx, b))
        return size_of_expr(cx, expr_binary(cx, op, size_expr(cx, a), size_expr(cx, b)));
    int64_t result;
    bool overflows = (op == OP_ADD && __builtin_add_overflow(a, b, &result)) ||
                     (op == OP_SUB && __builtin_sub_overflow(a, b, &result)) ||
                     (op == OP_MUL && __builtin_mul_overflow(a, b, &result));
    result = op_apply(op, TYPE_I64, (Scalar[]){{.integer = a}, {.integer = b}}).integer;
    return overflows || size_is_open(result) ? INT64_MAX : result;
}

int64_t size_add(Context *cx, int64_t a, int64_t b)
{
    return size_apply(cx, OP_ADD, a, b);
}

int64_t size_sub(Context *cx, int64_t a, int64_t b)
{
    return size_apply(cx, OP_SUB, a, b);
}

int64_t size_mul(Context *cx, int64_t a, int64_t b)
{
    return size_apply(cx, OP_MUL, a, b);
}

int64_t size_product(Context *cx, const int64_t *sizes, int count)
{
    return count > 0 ? size_mul(cx, sizes[0], size_product(cx, sizes + 1, count - 1)) : 1;
}

bool size_at_most(Context *cx, int64_t a, int64_t b)
{
    if (a == b || size_range(cx, a).max <= size_range(cx, b).min)
        return true;
    const Expr *left = size_expr(cx, a);
    for (int i = 0; expr_is_op(left, OP_MIN) && i < 2; i++)
        if (size_at_most(cx, size_of_expr(cx, left->args[i]), b))
            return true;
    return size_is_open(a) && size_is_open(b) &&
           simplify_proves(cx, size_scope(cx), expr_binary(cx, OP_LE, size_expr(cx, a), size_expr(cx, b)));
}

int64_t size_divide(Context *cx, int64_t a, int64_t b, int64_t *rest)
{
    int64_t quotient = 0;
    if (entry_of(cx, a) || entry_of(cx, b)) {
        const Expr *left = size_expr(cx, a);
        quotient = size_of_expr(cx, divide(cx, size_expr(cx, b), &left));
        a = size_of_expr(cx, left);
    } else if (b && (b != -1 || a != INT64_MIN)) {
        quotient = a / b;
        a %= b;
    }
    if (rest)
        *rest = a;
    return quotient;
}

bool size_divides(Context *cx, int64_t b, int64_t a)
{
    size_divide(cx, a, b, &a);
    return a == 0;
}

int64_t size_common_factor(Context *cx, int64_t size)
{
    int64_t factor = 0;
    vec_each (term, polynomial_of(cx, size_expr(cx, size)))
        factor = int64_gcd(factor, term->coefficient);
    return factor;
}

/* What is known */

bool size_match(Context *cx, int64_t a, int64_t b)
{
    if (a != b && entry_of(cx, a) && entry_of(cx, b) && !cx->sizes->mismatch && !cx->failed)
        cx->sizes->mismatch = expr_sub(cx, size_expr(cx, a), size_expr(cx, b));
    return a == b;
}

const Expr *size_take_mismatch(Context *cx)
{
    const Expr *mismatch = table_of(cx)->mismatch;
    table_of(cx)->mismatch = NULL;
    return mismatch;
}

void size_assume(Context *cx, const Expr *expr, Range range)
{
    SizeTable *table = table_of(cx);
    const Expr *fact = expr_and(cx, expr_with(cx, OP_GE, expr, range.min), expr_with(cx, OP_LE, expr, range.max));
    table->scope = scope_assume(cx, table->scope, fact, true);
    vec_push(cx, &table->assumed, fact);
    ExprList vars = expr_find_all(cx, expr, EXPR_VAR);
    vec_each (entry, table->entries) /* their largest values may have changed */
        if (expr_contains_any(entry->expr, vars))
            map_put(cx, &table->codes, entry->expr, NULL);
}

const Scope *size_scope(Context *cx)
{
    return table_of(cx)->scope;
}

static void collect_open(Context *cx, const Expr *expr, ExprList *vars)
{
    if (open_size_of(expr) && exprs_find(*vars, expr) < 0)
        vec_push(cx, vars, expr);
    for (int i = 0; expr->is_open && i < expr->count; i++)
        collect_open(cx, expr->args[i], vars);
}

const Expr *size_facts(Context *cx, const Expr *condition)
{
    const Expr *facts = expr_bool(cx, true);
    ExprList vars = {0};
    collect_open(cx, condition, &vars);
    for (int i = 0; vars.count && i < table_of(cx)->assumed.count; i++)
        if (expr_contains_any(cx->sizes->assumed.items[i], vars))
            facts = expr_and(cx, facts, cx->sizes->assumed.items[i]);
    collect_open(cx, facts, &vars);
    vec_each (var, vars) {
        Range range = open_size_of(*var)->range;
        facts = expr_and(cx, facts,
                         expr_and(cx, expr_with(cx, OP_GE, *var, range.min), expr_with(cx, OP_LE, *var, range.max)));
    }
    return facts;
}

/* Values */

static const Expr *expand_node(Context *cx, const Expr *expr, void *state)
{
    (void)state;
    const OpenSize *size = open_size_of(expr);
    return size && size->definition ? size_expanded(cx, size->definition) : expr;
}

const Expr *size_expanded(Context *cx, const Expr *expr)
{
    return expr_rewrite(cx, expr, expand_node, NULL);
}

int64_t size_at(Context *cx, int64_t size, const Substitution *values)
{
    if (!entry_of(cx, size))
        return size;
    return size_of_expr(cx, expr_substitute(cx, size_expanded(cx, size_expr(cx, size)), values));
}

static const Expr *largest_node(Context *cx, const Expr *expr, void *state)
{
    (void)state;
    return open_size_of(expr) ? expr_index(cx, open_size_of(expr)->range.max) : expr;
}

const Expr *expr_at_largest(Context *cx, const Expr *expr)
{
    return expr->is_open ? expr_rewrite(cx, expr, largest_node, NULL) : expr;
}

/* In kernels */

bool expr_is_size(const Expr *expr, ExprList sizes)
{
    if (expr->kind == EXPR_VAR)
        return expr->is_open || exprs_find(sizes, expr) >= 0;
    for (int i = 0; i < expr->count; i++)
        if (!expr_is_size(expr->args[i], sizes))
            return false;
    return expr->kind != EXPR_LOAD;
}

int64_t loop_largest_extent(Context *cx, const Stmt *loop)
{
    const Expr *extent = loop_extent(cx, loop);
    if (!extent->is_open)
        return loop_constant_extent(cx, loop);
    return expr_is_size(extent, (ExprList){0}) ? int64_max(range_of(cx, size_scope(cx), extent).max, 0) : -1;
}

bool stmt_is_sized_loop(Context *cx, const Stmt *stmt)
{
    return stmt_is_unmarked_loop(stmt) && expr_is_int(stmt->loop.begin, 0) && loop_largest_extent(cx, stmt) > 0;
}

Buffer *buffer_of_shape(Context *cx, const char *name, Type type, int rank, const int64_t *shape)
{
    const Expr *sizes[MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        sizes[axis] = size_expr(cx, shape[axis]);
    return buffer_new(cx, name, type, rank, sizes);
}

bool buffer_is_open(const Buffer *buffer)
{
    for (int axis = 0; axis < buffer->rank; axis++)
        if (buffer->shape[axis]->is_open)
            return true;
    return false;
}

int64_t buffer_largest_elements(Context *cx, const Buffer *buffer)
{
    if (!buffer_is_open(buffer))
        return buffer_elements(buffer);
    int64_t elements = 1;
    for (int axis = 0; axis < buffer->rank; axis++)
        elements = size_mul(cx, elements, range_of(cx, size_scope(cx), buffer->shape[axis]).max);
    return int64_min(elements, MAX_BUFFER_BYTES);
}

static bool stmt_is_open(const Stmt *stmt)
{
    bool is_open = stmt->kind == STMT_LET && buffer_is_open(stmt->buffer);
    for (int i = 0; !is_open && i < stmt_expr_count(stmt); i++)
        is_open = stmt_expr(stmt, i)->is_open;
    for (int i = 0; !is_open && i < stmt_child_count(stmt); i++)
        is_open = stmt_is_open(stmt_child(stmt, i));
    return is_open;
}

bool proc_is_open(const Proc *proc)
{
    vec_each (param, proc->params)
        if (buffer_is_open(*param))
            return true;
    return stmt_is_open(proc->body);
}

static void collect_in_shape(Context *cx, const Buffer *buffer, ExprList *vars)
{
    for (int axis = 0; axis < buffer->rank; axis++)
        collect_open(cx, buffer->shape[axis], vars);
}

static void collect_in_stmt(Context *cx, const Stmt *stmt, ExprList *vars)
{
    if (stmt->kind == STMT_LET)
        collect_in_shape(cx, stmt->buffer, vars);
    for (int i = 0; i < stmt_expr_count(stmt); i++)
        collect_open(cx, stmt_expr(stmt, i), vars);
    for (int i = 0; i < stmt_child_count(stmt); i++)
        collect_in_stmt(cx, stmt_child(stmt, i), vars);
}

ExprList proc_open_sizes(Context *cx, const Proc *proc)
{
    ExprList vars = {0};
    vec_each (param, proc->params)
        collect_in_shape(cx, *param, &vars);
    collect_in_stmt(cx, proc->body, &vars);
    return vars;
}
