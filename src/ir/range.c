/* Interval arithmetic, sharpened by facts: a scope is a chain of "this sum lies in this range". */
#include "ir/range.h"

#include "ir/linear.h"
#include "ir/size.h"
#include "ir/walk.h"

struct Scope {
    const Scope *outer;
    Linear sum; /* without a constant */
    Range range;
};

static const Range everything = {INT64_MIN, INT64_MAX};

static bool is_bound(int64_t end)
{
    return end != INT64_MIN && end != INT64_MAX;
}

static Range intersect(Range a, Range b)
{
    return (Range){int64_max(a.min, b.min), int64_min(a.max, b.max)};
}

static Range unite(Range a, Range b)
{
    return (Range){int64_min(a.min, b.min), int64_max(a.max, b.max)};
}

static int64_t add_ends(int64_t a, int64_t b, int64_t no_bound)
{
    int64_t sum;
    return !is_bound(a) || !is_bound(b) || __builtin_add_overflow(a, b, &sum) ? no_bound : sum;
}

static Range add(Range a, Range b)
{
    return (Range){add_ends(a.min, b.min, INT64_MIN), add_ends(a.max, b.max, INT64_MAX)};
}

static int64_t multiply_ends(int64_t a, int64_t b)
{
    int64_t product;
    if (a == 0 || b == 0)
        return 0;
    if (!is_bound(a) || !is_bound(b) || __builtin_mul_overflow(a, b, &product))
        return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
    return product;
}

static Range multiply(Range a, Range b)
{
    int64_t corners[] = {multiply_ends(a.min, b.min), multiply_ends(a.min, b.max), multiply_ends(a.max, b.min),
                         multiply_ends(a.max, b.max)};
    Range result = {corners[0], corners[0]};
    for (int i = 1; i < COUNT_OF(corners); i++)
        result = unite(result, (Range){corners[i], corners[i]});
    return (Range){result.min == INT64_MAX ? INT64_MIN : result.min, result.max == INT64_MIN ? INT64_MAX : result.max};
}

static Range scale(Range range, int64_t factor)
{
    return factor == 1 ? range : multiply(range, (Range){factor, factor});
}

static Range divide(Range range, int64_t divisor)
{
    return (Range){is_bound(range.min) ? floor_div(range.min, divisor) : INT64_MIN,
                   is_bound(range.max) ? floor_div(range.max, divisor) : INT64_MAX};
}

static Range whole_type(Type type)
{
    return type_is_float(type) ? everything : (Range){type_min(type), type_max(type)};
}

bool range_fits(Range range, Type type)
{
    return is_bound(range.min) && is_bound(range.max) && range.min >= type_min(type) && range.max <= type_max(type);
}

static Range range_of_quotient(Range a, Range b)
{
    if (b.min < 1 || b.max < b.min || !is_bound(b.min)) /* the range is empty where the facts contradict */
        return everything;
    Range by_least = divide(a, b.min);
    return b.min == b.max ? by_least : unite(by_least, is_bound(b.max) ? divide(a, b.max) : (Range){-(a.min < 0), 0});
}

static Range range_of_remainder(Range a, Range b)
{
    if (b.min < 1 || !is_bound(b.min))
        return everything;
    if (b.min == b.max && is_bound(a.min) && is_bound(a.max) && floor_div(a.min, b.min) == floor_div(a.max, b.min))
        return (Range){floor_mod(a.min, b.min), floor_mod(a.max, b.min)};
    return (Range){0, int64_min(is_bound(b.max) ? b.max - 1 : INT64_MAX, a.min >= 0 ? a.max : INT64_MAX)};
}

/* The range of the mathematical result, before any wrapping. */
static Range range_of_operation(Context *cx, const Scope *scope, const Expr *expr)
{
    Op op = expr->op;
    if (op == OP_SELECT)
        return unite(range_of(cx, scope_assume(cx, scope, expr->args[0], true), expr->args[1]),
                     range_of(cx, scope_assume(cx, scope, expr->args[0], false), expr->args[2]));
    if (op == OP_CLZ)
        return (Range){0, 32};
    if (op == OP_RESCALE || op == OP_RESCALE_UP)
        return (Range){-(INT64_C(1) << 30), INT64_C(1) << 30};
    if (expr->type == TYPE_BOOL)
        return (Range){0, 1};
    Range a = range_of(cx, scope, expr->args[0]);
    Range b = expr->count > 1 ? range_of(cx, scope, expr->args[1]) : a;
    bool small_shift = b.min == b.max && b.min >= 0 && b.min < int64_min(62, INT64_C(8) * type_bytes(expr->type));
    if (op == OP_ADD || op == OP_SUB)
        return add(a, scale(b, op == OP_ADD ? 1 : -1));
    if (op == OP_NEG || op == OP_MUL)
        return op == OP_NEG ? scale(a, -1) : multiply(a, b);
    if (op == OP_DIV || op == OP_MOD)
        return op == OP_DIV ? range_of_quotient(a, b) : range_of_remainder(a, b);
    if (op == OP_MIN)
        return (Range){int64_min(a.min, b.min), int64_min(a.max, b.max)};
    if (op == OP_MAX)
        return (Range){int64_max(a.min, b.min), int64_max(a.max, b.max)};
    if ((op == OP_SHL || op == OP_SHR) && small_shift)
        return op == OP_SHL ? scale(a, INT64_C(1) << b.min) : divide(a, INT64_C(1) << b.min);
    if (op == OP_BIT_AND && (a.min >= 0 || b.min >= 0))
        return (Range){0, int64_min(a.min >= 0 ? a.max : INT64_MAX, b.min >= 0 ? b.max : INT64_MAX)};
    if (op == OP_ABS)
        return (Range){0, unite(a, scale(a, -1)).max};
    return everything;
}

static Range range_of_node(Context *cx, const Scope *scope, const Expr *expr)
{
    Range exact = everything;
    if (expr->kind == EXPR_CONST)
        exact = (Range){expr->value.integer, expr->value.integer};
    else if (open_size_of(expr))
        exact = open_size_of(expr)->range;
    else if (expr->kind == EXPR_LOAD && expr->buffer->values)
        exact = *expr->buffer->values;
    else if (expr->kind == EXPR_CAST && !type_is_float(expr->args[0]->type))
        exact = range_of(cx, scope, expr->args[0]);
    else if (expr->kind == EXPR_OP)
        exact = range_of_operation(cx, scope, expr);
    bool is_exact = (expr->kind == EXPR_OP && expr->type == TYPE_INDEX) || range_fits(exact, expr->type);
    return is_exact ? exact : whole_type(expr->type);
}

static Range range_of_atom(Context *cx, const Scope *scope, const Expr *atom)
{
    Range range = range_of_node(cx, scope, atom);
    for (; scope; scope = scope->outer)
        if (scope->sum.terms.count == 1 && scope->sum.terms.items[0].atom == atom)
            range = intersect(range, scope->range);
    return range;
}

/* k, if every term of the fact is in the sum k times; else 0. */
static int64_t times_within(Linear fact, Linear sum)
{
    int64_t times = linear_coefficient(sum, fact.terms.items[0].atom) / fact.terms.items[0].coefficient;
    vec_each (term, fact.terms)
        if (linear_coefficient(sum, term->atom) != multiply_ends(term->coefficient, times))
            return 0;
    return times;
}

static Range range_of_sum(Context *cx, const Scope *scope, Linear sum)
{
    Range few[8], total = {sum.constant, sum.constant};
    Range *parts = sum.terms.count <= COUNT_OF(few) ? few : cx_array(cx, Range, sum.terms.count);
    for (int i = 0; i < sum.terms.count; i++) {
        parts[i] = scale(range_of_atom(cx, scope, sum.terms.items[i].atom), sum.terms.items[i].coefficient);
        total = add(total, parts[i]);
    }
    for (const Scope *fact = scope; fact && sum.terms.count > 1; fact = fact->outer) {
        int64_t times = fact->sum.terms.count > 1 ? times_within(fact->sum, sum) : 0;
        if (!times)
            continue;
        Range known = add(scale(fact->range, times), (Range){sum.constant, sum.constant});
        for (int i = 0; i < sum.terms.count; i++)
            if (!linear_coefficient(fact->sum, sum.terms.items[i].atom))
                known = add(known, parts[i]);
        total = intersect(total, known);
    }
    return total;
}

Range range_of(Context *cx, const Scope *scope, const Expr *expr)
{
    if (cx->failed || type_is_float(expr->type))
        return everything;
    if (expr->type != TYPE_INDEX)
        return range_of_node(cx, scope, expr);
    return expr->count == 0 ? range_of_atom(cx, scope, expr) : range_of_sum(cx, scope, linear_of(cx, expr));
}

bool range_proves_no_wrap(Context *cx, const Scope *scope, const Expr *operation)
{
    return range_fits(range_of_operation(cx, scope, operation), operation->type);
}

const Scope *scope_bound(Context *cx, const Scope *outer, const Expr *var, Range range)
{
    return var->kind == EXPR_VAR ? cx_make(cx, Scope, outer, linear_of(cx, var), range) : outer;
}

static const Scope *assume_not_negative(Context *cx, const Scope *scope, Linear sum)
{
    Linear multiplied = sum;
    if (linear_multiply_out(cx, &multiplied))
        scope = assume_not_negative(cx, scope, multiplied);
    int64_t least_value = -sum.constant;
    sum.constant = 0;
    if (sum.terms.count != 1)
        return sum.terms.count ? cx_make(cx, Scope, scope, sum, (Range){least_value, INT64_MAX}) : scope;
    Term term = sum.terms.items[0];
    Range range = term.coefficient > 0 ? (Range){ceil_div(least_value, term.coefficient), INT64_MAX}
                                       : (Range){INT64_MIN, floor_div(-least_value, -term.coefficient)};
    return cx_make(cx, Scope, scope, linear_of(cx, term.atom), range);
}

const Scope *scope_assume(Context *cx, const Scope *outer, const Expr *condition, bool holds)
{
    if (expr_is_op(condition, OP_NOT))
        return scope_assume(cx, outer, condition->args[0], !holds);
    if (expr_is_op(condition, holds ? OP_AND : OP_OR))
        return scope_assume(cx, scope_assume(cx, outer, condition->args[0], holds), condition->args[1], holds);
    if (expr_find(condition, EXPR_LOAD)) /* a later store could make it false */
        return outer;
    if (expr_is_op(condition, holds ? OP_EQ : OP_NE) && condition->args[0]->type == TYPE_INDEX) {
        outer = scope_assume(cx, outer, expr_op(cx, OP_LE, condition->args), true);
        return scope_assume(cx, outer, expr_op(cx, OP_GE, condition->args), true);
    }
    Linear sum;
    if (!linear_of_comparison(cx, condition, &sum))
        return outer;
    return assume_not_negative(cx, outer, holds ? sum : linear_add(cx, (Linear){.constant = -1}, sum, -1));
}

static const Scope *assume_loop_bound(Context *cx, const Scope *scope, const Expr *var, Op op, const Expr *bound)
{
    if (!expr_is_op(bound, op == OP_LT ? OP_MIN : OP_MAX))
        return bound->kind == EXPR_CONST ? scope : scope_assume(cx, scope, expr_binary(cx, op, var, bound), true);
    return assume_loop_bound(cx, assume_loop_bound(cx, scope, var, op, bound->args[0]), var, op, bound->args[1]);
}

const Scope *scope_enter_loop(Context *cx, const Scope *outer, const Stmt *loop)
{
    const Loop *header = &loop->loop;
    Range range = {range_of(cx, outer, header->begin).min,
                   add_ends(range_of(cx, outer, header->end).max, -1, INT64_MAX)};
    const Scope *scope = scope_bound(cx, outer, header->var, range);
    scope = assume_loop_bound(cx, scope, header->var, OP_GE, header->begin);
    return assume_loop_bound(cx, scope, header->var, OP_LT, header->end);
}

const Scope *scope_enter_child(Context *cx, const Scope *outer, const Stmt *parent, int child)
{
    if (parent->kind == STMT_FOR)
        return scope_enter_loop(cx, outer, parent);
    return parent->kind == STMT_IF ? scope_assume(cx, outer, parent->branch.condition, child == 0) : outer;
}

const Scope *scope_of_proc(Context *cx, const Proc *proc)
{
    const Scope *scope = NULL;
    vec_each (size, proc->sizes)
        scope = scope_bound(cx, scope, *size, (Range){1, INT64_MAX});
    return scope;
}

const Scope *scope_at(Context *cx, const Proc *proc, const Stmt *stmt)
{
    const Scope *scope = scope_of_proc(cx, proc);
    StmtList path = stmt_path(cx, proc->body, stmt);
    for (int i = 0; i + 1 < path.count; i++)
        scope = scope_enter_child(cx, scope, path.items[i], stmt_child(path.items[i], 0) != path.items[i + 1]);
    return scope;
}

typedef struct ScopedMap {
    const Scope *scope;
    const Stmt *parent;
    int next_child;
    ScopedRewrite *map;
    void *state;
} ScopedMap;

static const Stmt *map_child(Context *cx, const Stmt *child, void *state)
{
    ScopedMap *scoped = state;
    int position = scoped->next_child++;
    if (stmt_is_empty(child))
        return child;
    return scoped->map(cx, scope_enter_child(cx, scoped->scope, scoped->parent, position), child, scoped->state);
}

const Stmt *scope_map_children(Context *cx, const Scope *scope, const Stmt *stmt, ScopedRewrite *map, void *state)
{
    return stmt_map_children(cx, stmt, map_child, &(ScopedMap){scope, stmt, 0, map, state});
}
