#include "schedule/reading/arithmetic.h"

#include "ir/linear.h"
#include "ir/simplify.h"

enum { MOST_CASES = 1 << 18, MOST_LOADS_TRIED = 2 };

typedef struct Normalizer {
    Context *cx;
    ExprList data;
    bool is_loose;
} Normalizer;

/* min(max(value, least), most); a bound may be NULL. */
typedef struct Clamped {
    const Expr *value, *least, *most;
} Clamped;

static Clamped form_of(const Normalizer *norm, const Expr *expr);

static bool is_data(const Normalizer *norm, const Expr *expr)
{
    return expr_contains_any(expr, norm->data);
}

/* With the operands of a commutative operation in one order: data first. */
static const Expr *combine(const Normalizer *norm, Op op, const Expr *a, const Expr *b)
{
    Context *cx = norm->cx;
    bool swaps = (op_facts[op].properties & COMMUTES) &&
                 (is_data(norm, a) != is_data(norm, b) ? is_data(norm, b) : a->serial > b->serial);
    const Expr *identity = op_facts[op].properties & REDUCES ? expr_const(cx, a->type, op_identity(op, a->type)) : NULL;
    if (a == identity || b == identity)
        return a == identity ? b : a;
    const Expr *result = expr_binary(cx, op, swaps ? b : a, swaps ? a : b);
    return result->type == TYPE_INDEX ? simplify_expr(cx, NULL, result) : result;
}

/* Under a clamp at 0 or above, ties may go either way. */
static const Expr *with_plain_ties(const Normalizer *norm, Clamped form)
{
    Context *cx = norm->cx;
    if (norm->is_loose || !form.least || form.value->type != TYPE_INDEX)
        return form.value;
    Linear sum = linear_of(cx, form.value);
    const Expr *atom = sum.terms.count == 1 && sum.terms.items[0].coefficient == 1 ? sum.terms.items[0].atom : NULL;
    if (!atom || atom->kind != EXPR_CAST || !expr_is_op(atom->args[0], OP_RESCALE) ||
        range_of(cx, NULL, form.least).min < sum.constant)
        return form.value;
    return expr_replace(cx, form.value, atom->args[0], expr_op(cx, OP_RESCALE_UP, atom->args[0]->args));
}

static const Expr *flatten(const Normalizer *norm, Clamped form)
{
    const Expr *value = with_plain_ties(norm, form);
    if (norm->is_loose && is_data(norm, value)) { /* its bounds must show even where they cannot be reached */
        value = form.least ? expr_binary(norm->cx, OP_MAX, value, form.least) : value;
        return form.most ? expr_binary(norm->cx, OP_MIN, value, form.most) : value;
    }
    value = form.least ? combine(norm, OP_MAX, value, form.least) : value;
    return form.most ? combine(norm, OP_MIN, value, form.most) : value;
}

static const Expr *flat_form(const Normalizer *norm, const Expr *expr)
{
    return flatten(norm, form_of(norm, expr));
}

static const Expr *typed_form(const Normalizer *norm, const Expr *expr, Type type)
{
    return expr_cast(norm->cx, type, flat_form(norm, expr));
}

static const Expr *as_atom(const Normalizer *norm, const Expr *expr)
{
    bool is_lifted = type_is_integer(expr->type) && expr->type != TYPE_U64;
    expr = is_lifted ? expr_cast(norm->cx, TYPE_INDEX, expr) : expr;
    return is_lifted && !norm->is_loose ? simplify_expr(norm->cx, NULL, expr) : expr;
}

/* The same operation on the forms of its operands. */
static Clamped opaque(const Normalizer *norm, const Expr *expr)
{
    const Expr *args[] = {expr, expr, expr};
    for (int i = 0; i < expr->count; i++)
        args[i] = typed_form(norm, expr->args[i], expr->args[i]->type);
    bool commutes = expr->kind == EXPR_OP && (op_facts[expr->op].properties & COMMUTES);
    return (Clamped){.value = as_atom(norm, commutes ? combine(norm, expr->op, args[0], args[1])
                                                     : expr_rebuild(norm->cx, expr, args))};
}

/* `form` is the value of `expr` before it wraps. Terms need not wrap by themselves to as many bits or more. */
static Clamped wrapped(const Normalizer *norm, Clamped form, const Expr *expr)
{
    Context *cx = norm->cx;
    const Expr *value = flatten(norm, form);
    if (norm->is_loose || expr->type == TYPE_INDEX || range_fits(range_of(cx, NULL, value), expr->type))
        return form;
    if (expr->type == TYPE_I64)
        return opaque(norm, expr);
    Linear given = linear_of(cx, value), sum = given;
    vec_each (term, given.terms) {
        const Expr *inner = term->atom->kind == EXPR_CAST ? term->atom->args[0] : term->atom;
        if (inner->kind == EXPR_CAST && inner->args[0]->type == TYPE_INDEX && type_is_integer(inner->type) &&
            type_bytes(inner->type) >= type_bytes(expr->type))
            sum = linear_add(cx, sum, linear_of(cx, expr_sub(cx, inner->args[0], term->atom)), term->coefficient);
    }
    return (Clamped){.value = as_atom(norm, expr_cast(cx, expr->type, linear_expr(cx, sum)))};
}

static Clamped clamp(const Normalizer *norm, Op op, Clamped a, Clamped b)
{
    if (is_data(norm, a.value) == is_data(norm, b.value))
        return (Clamped){.value = combine(norm, op, flatten(norm, a), flatten(norm, b))};
    Clamped form = is_data(norm, a.value) ? a : b;
    const Expr *bound = flatten(norm, is_data(norm, a.value) ? b : a);
    if (op == OP_MAX)
        form.least = form.least ? combine(norm, op, form.least, bound) : bound;
    if (form.most || op == OP_MIN)
        form.most = form.most ? combine(norm, op, form.most, bound) : bound;
    return form;
}

static Clamped add(const Normalizer *norm, Op op, Clamped a, Clamped b)
{
    if (op == OP_ADD && !is_data(norm, a.value) && is_data(norm, b.value))
        return add(norm, op, b, a);
    const Expr *other = flatten(norm, b);
    if (is_data(norm, other))
        return (Clamped){.value = combine(norm, op, flatten(norm, a), other)};
    return (Clamped){combine(norm, op, a.value, other), a.least ? combine(norm, op, a.least, other) : NULL,
                     a.most ? combine(norm, op, a.most, other) : NULL};
}

/* `if a < b then b else a` is a maximum, and the other side may clamp that value from above too. */
static Clamped choice(const Normalizer *norm, const Expr *expr)
{
    Context *cx = norm->cx;
    const Expr *test = expr->args[0];
    bool is_less = expr_is_op(test, OP_LT) || expr_is_op(test, OP_LE);
    if ((!is_less && !expr_is_op(test, OP_GT) && !expr_is_op(test, OP_GE)) || !type_is_integer(test->args[0]->type))
        return opaque(norm, expr);
    const Expr *ends[] = {flat_form(norm, test->args[!is_less]), flat_form(norm, test->args[is_less])};
    Clamped sides[] = {form_of(norm, expr->args[1]), form_of(norm, expr->args[2])};
    for (int side = 0; side < 2; side++)
        for (int end = 0; end < 2; end++) {
            Clamped rest = sides[!side];
            Op op = side != end ? OP_MAX : OP_MIN;
            const Expr *opposite = op == OP_MAX ? rest.most : rest.least;
            if (flatten(norm, sides[side]) != ends[end])
                continue;
            if (flatten(norm, rest) == ends[!end] ||
                (rest.value == ends[!end] && opposite && !(op == OP_MAX ? rest.least : rest.most) &&
                 (norm->is_loose ||
                  simplify_proves(cx, NULL, expr_binary(cx, op == OP_MAX ? OP_LE : OP_GE, ends[end], opposite)))))
                return clamp(norm, op, rest, sides[side]);
        }
    return opaque(norm, expr);
}

/* `rescale(a, m, n)` is `round_shift(qmul(a, m), n)` for any `n` from 1 to 31. */
static Clamped rescaling(const Normalizer *norm, Op op, const Expr *const *factors, const Expr *shift)
{
    Context *cx = norm->cx;
    shift = combine(norm, OP_MIN, combine(norm, OP_MAX, shift, expr_index(cx, 1)), expr_index(cx, 31));
    const Expr *a = typed_form(norm, factors[0], TYPE_I32), *b = typed_form(norm, factors[1], TYPE_I32);
    const Expr *product = combine(norm, OP_QMUL, a, b), *amount = expr_cast(cx, TYPE_I32, shift);
    const Expr *const *ordered = expr_is_op(product, OP_QMUL) ? product->args : (const Expr *[]){a, b};
    return (Clamped){.value = as_atom(norm, norm->is_loose
                                                ? expr_binary(cx, OP_ROUND_SHIFT, product, amount)
                                                : expr_op(cx, op, (const Expr *[]){ordered[0], ordered[1], amount}))};
}

static Clamped shifted(const Normalizer *norm, const Expr *expr)
{
    Context *cx = norm->cx;
    const Expr *amount = flat_form(norm, expr->args[1]);
    Range range = range_of(cx, NULL, amount);
    Clamped form = form_of(norm, expr->args[0]);
    if (range.min == 0 && range.max == 0)
        return form;
    if (expr->op == OP_SHL && (norm->is_loose || (range.min == range.max && range.min > 0 && range.min < 31))) {
        const Expr *places = range.min == range.max ? expr_index(cx, range.min) : amount;
        const Expr *factor = expr_binary(cx, OP_SHL, expr_int(cx, TYPE_I64, 1), expr_cast(cx, TYPE_I64, places));
        return wrapped(norm, (Clamped){.value = combine(norm, OP_MUL, flatten(norm, form), as_atom(norm, factor))},
                       expr);
    }
    if (expr->op == OP_SHR)
        return (Clamped){.value = as_atom(norm, expr_binary(cx, OP_SHR, expr_cast(cx, TYPE_I64, flatten(norm, form)),
                                                            expr_cast(cx, TYPE_I64, amount)))};
    const Expr *inner = form.value->kind == EXPR_CAST && !form.least && !form.most ? form.value->args[0] : form.value;
    if (expr->op == OP_ROUND_SHIFT && expr_is_op(inner, OP_QMUL) && range.min >= 1 && !norm->is_loose)
        return rescaling(norm, OP_RESCALE, inner->args, amount);
    return opaque(norm, expr);
}

/* A cast from a float saturates. A clamp on either side of 0 may come after it, since NaN gives 0. */
static Clamped from_float(const Normalizer *norm, const Expr *cast)
{
    Context *cx = norm->cx;
    const Expr *value = cast->args[0];
    Range range = {type_min(cast->type), type_max(cast->type)};
    for (; (expr_is_op(value, OP_MIN) || expr_is_op(value, OP_MAX)) && value->args[1]->kind == EXPR_CONST;
         value = value->args[0]) {
        int64_t bound = scalar_cast(TYPE_I32, value->type, value->args[1]->value).integer;
        if (!(value->op == OP_MIN ? value->args[1]->value.real >= 0 : value->args[1]->value.real <= 0))
            break;
        range = value->op == OP_MIN ? (Range){range.min, int64_min(range.max, bound)}
                                    : (Range){int64_max(range.min, bound), range.max};
    }
    Clamped form = opaque(norm, expr_cast(cx, TYPE_I32, value));
    form.least = range.min > INT32_MIN ? expr_index(cx, range.min) : NULL;
    form.most = range.max < INT32_MAX ? expr_index(cx, range.max) : NULL;
    return form;
}

static Clamped form_of(const Normalizer *norm, const Expr *expr)
{
    Context *cx = norm->cx;
    if (cx->failed || (expr->kind != EXPR_CAST && expr->kind != EXPR_OP))
        return (Clamped){.value = as_atom(norm, expr)};
    Type from = expr->args[expr->count - 1]->type;
    Op op = expr->op;
    if (expr->kind == EXPR_OP && (op == OP_MIN || op == OP_MAX))
        return clamp(norm, op, form_of(norm, expr->args[0]), form_of(norm, expr->args[1]));
    if (expr->kind == EXPR_CAST && type_is_float(from) && type_is_integer(expr->type) && type_bytes(expr->type) <= 4 &&
        expr->type != TYPE_U32)
        return from_float(norm, expr);
    if (!type_is_integer(expr->type) || !type_is_integer(from) || expr->type == TYPE_U64 || from == TYPE_U64)
        return opaque(norm, expr);
    if (expr->kind == EXPR_CAST)
        return wrapped(norm, form_of(norm, expr->args[0]), expr);
    if (op == OP_ADD || op == OP_SUB)
        return wrapped(norm, add(norm, op, form_of(norm, expr->args[0]), form_of(norm, expr->args[1])), expr);
    if (op == OP_MUL || op == OP_NEG) {
        const Expr *factor = op == OP_NEG ? expr_index(cx, -1) : flat_form(norm, expr->args[1]);
        return wrapped(norm, (Clamped){.value = combine(norm, OP_MUL, flat_form(norm, expr->args[0]), factor)}, expr);
    }
    if (op == OP_RESCALE || op == OP_RESCALE_UP)
        return rescaling(norm, op, expr->args, flat_form(norm, expr->args[2]));
    if (op == OP_SHL || op == OP_SHR || op == OP_ROUND_SHIFT)
        return shifted(norm, expr);
    return op == OP_SELECT ? choice(norm, expr) : opaque(norm, expr);
}

const Expr *arithmetic_form(Context *cx, const Expr *expr, ExprList data, bool is_loose)
{
    return flat_form(&(Normalizer){cx, data, is_loose}, expr);
}

static bool agrees_everywhere(Context *cx, const Expr *const sides[2], int64_t difference, ExprList loads,
                              Numbers *numbers)
{
    if (!loads.count) {
        int64_t a, b, found;
        return numbers_evaluate(numbers, sides[0], &a) && numbers_evaluate(numbers, sides[1], &b) &&
               !__builtin_sub_overflow(a, b, &found) && found == difference;
    }
    const Expr *load = loads.items[--loads.count];
    Range range = range_of(cx, NULL, load);
    for (int64_t value = range.min; value <= range.max; value++) {
        numbers_set(numbers, load, value);
        if (!agrees_everywhere(cx, sides, difference, loads, numbers))
            return false;
    }
    return true;
}

bool arithmetic_equal_over(Context *cx, const Expr *a, const Expr *b, int64_t difference, ExprList data)
{
    if (cx->failed)
        return false;
    bool are_integers = type_is_integer(a->type) && type_is_integer(b->type) && a->type != TYPE_U64;
    const Expr *moved = difference ? expr_with(cx, OP_ADD, expr_cast(cx, TYPE_INDEX, b), difference) : b;
    bool is_same = arithmetic_form(cx, a, data, false) == arithmetic_form(cx, moved, data, false);
    if (cx->failed) /* numbers too large for an index */
        is_same = !cx_take_refusal(cx);
    if (is_same || !are_integers)
        return is_same;
    ExprList loads = expr_find_all(cx, a, EXPR_LOAD);
    expr_collect(cx, b, EXPR_LOAD, &loads);
    double cases = 1;
    vec_each (load, loads) {
        Range range = range_of(cx, NULL, *load);
        cases *= (double)range.max - (double)range.min + 1;
    }
    return loads.count <= MOST_LOADS_TRIED && cases <= MOST_CASES &&
           agrees_everywhere(cx, (const Expr *[]){a, b}, difference, loads, &(Numbers){0});
}

bool arithmetic_equal(Context *cx, const Expr *a, const Expr *b, int64_t difference)
{
    return arithmetic_equal_over(cx, a, b, difference, (ExprList){0});
}

/* Numbers */

void numbers_set(Numbers *numbers, const Expr *name, int64_t value)
{
    int at = 0;
    while (at < numbers->count && numbers->names[at] != name)
        at++;
    if (at == MAX_NUMBERS)
        return; /* it stays without a value */
    numbers->count += at == numbers->count;
    numbers->names[at] = name;
    numbers->values[at] = value;
}

static bool evaluate(const Numbers *numbers, const Expr *expr, Scalar *value)
{
    Scalar operands[3] = {{0}};
    if (expr->kind == EXPR_CONST) {
        *value = expr->value;
        return true;
    }
    if (expr->kind != EXPR_OP && expr->kind != EXPR_CAST) {
        int at = numbers->count - 1;
        while (at >= 0 && numbers->names[at] != expr)
            at--;
        value->integer = at >= 0 ? numbers->values[at] : 0;
        return at >= 0;
    }
    for (int i = 0; i < expr->count; i++)
        if (!evaluate(numbers, expr->args[i], &operands[i]))
            return false;
    Type type = expr->args[expr->count - 1]->type;
    *value = expr->kind == EXPR_CAST ? scalar_cast(expr->type, type, operands[0]) : op_apply(expr->op, type, operands);
    return true;
}

bool numbers_evaluate(const Numbers *numbers, const Expr *expr, int64_t *value)
{
    Scalar scalar = {0};
    bool is_known = evaluate(numbers, expr, &scalar);
    *value = is_known ? scalar.integer : 0;
    return is_known;
}

int64_t numbers_value(const Numbers *numbers, const Expr *expr)
{
    int64_t value;
    numbers_evaluate(numbers, expr, &value);
    return value;
}

const Expr *numbers_substitute(Context *cx, const Numbers *numbers, const Expr *expr)
{
    Substitution values = {0};
    for (int i = 0; i < numbers->count; i++)
        substitution_add(cx, &values, numbers->names[i], expr_int(cx, numbers->names[i]->type, numbers->values[i]));
    return expr_substitute(cx, expr, &values);
}
