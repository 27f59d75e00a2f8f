#include "run/compare.h"

#include "base/text.h"
#include "ir/walk.h"

#include <float.h>
#include <math.h>

/* Rounding errors add up like a random walk. The factors leave room for bad luck and for the rest of the formula. */
double compare_tolerance(Type type, int64_t terms)
{
    if (type_is_half(type)) /* they are mostly rounded once, at the end */
        return (type == TYPE_F16 ? 0x1p-10 : 0x1p-7) * (2 + sqrt((double)terms) / 4);
    return (type == TYPE_F32 ? FLT_EPSILON : DBL_EPSILON) * 16 * (4 + sqrt((double)terms));
}

double compare_largest_float(const Tensor *like, const void *data)
{
    double largest = 0;
    for (int64_t i = 0, count = type_is_float(like->type) ? tensor_elements(like) : 0; i < count; i++) {
        double size = fabs(scalar_load(like->type, data, i).real);
        if (isfinite(size) && size > largest)
            largest = size;
    }
    return largest;
}

static bool agree(Type type, Scalar a, Scalar b, double slack)
{
    if (!type_is_float(type))
        return a.integer == b.integer;
    return a.real == b.real || (isnan(a.real) && isnan(b.real)) || fabs(a.real - b.real) <= slack;
}

static const char *element_text(Context *cx, const Tensor *tensor, int64_t position)
{
    const char *subscripts = "";
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        subscripts = cx_format(cx, "%s%lld%s%s", axis ? ", " : "[", (long long)(position % tensor->shape[axis]),
                               subscripts, *subscripts ? "" : "]");
        position /= tensor->shape[axis];
    }
    return cx_format(cx, "%s%s", tensor->name, subscripts);
}

const char *compare_tensors(Context *cx, const Tensor *like, const void *actual, const void *expected, double tolerance,
                            double least_scale)
{
    Type type = like->type;
    double slack = tolerance * fmax(least_scale, compare_largest_float(like, expected));
    int64_t count = tensor_elements(like), differing = 0, first = 0;
    for (int64_t i = count - 1; i >= 0; i--) {
        if (!agree(type, scalar_load(type, actual, i), scalar_load(type, expected, i), slack)) {
            differing++;
            first = i;
        }
    }
    if (!differing)
        return NULL;
    return cx_format(cx, "%s is %s, but should be %s (%lld of %lld elements differ%s)", element_text(cx, like, first),
                     scalar_text(cx, type, scalar_load(type, actual, first)),
                     scalar_text(cx, type, scalar_load(type, expected, first)), (long long)differing, (long long)count,
                     differing == 1 ? "s" : "");
}

typedef struct Nudge {
    const Proc *kernel;
    double share;
} Nudge;

static bool is_rounding(const Expr *expr)
{
    return expr_is_op(expr, OP_FLOOR) || expr_is_op(expr, OP_CEIL) || expr_is_op(expr, OP_ROUND) ||
           expr_is_op(expr, OP_RINT);
}

/* Sums may be reassociated or fused, and some functions approximated. */
static bool may_be_inexact(const Proc *kernel, const Expr *expr)
{
    if (!type_is_float(expr->type) || is_rounding(expr))
        return false;
    if (expr->kind == EXPR_LOAD)
        return stmt_writes(kernel->body, expr->buffer);
    bool found = expr->kind == EXPR_REDUCE ? expr->op == OP_ADD || expr->op == OP_MUL
                                           : expr->kind == EXPR_OP && op_facts[expr->op].properties & APPROXIMATED;
    for (int i = 0; i < expr->count; i++)
        found |=
            may_be_inexact(kernel, expr->args[i]) || (expr_is_op(expr, OP_ADD) && expr_is_op(expr->args[i], OP_MUL));
    return found;
}

/* A value near 0 may be what is left of larger terms, which for a byte's steps reach 128. */
static const Expr *nudge_step(Context *cx, const Expr *expr, void *state)
{
    const Nudge *nudge = state;
    bool compares = expr->kind == EXPR_OP && op_facts[expr->op].properties & COMPARES;
    if (!compares && !is_rounding(expr) && (expr->kind != EXPR_CAST || type_is_float(expr->type)))
        return expr;
    const Expr *args[] = {expr->args[0], expr->args[compares]}, *x = args[0];
    if (!may_be_inexact(nudge->kernel, x) && !may_be_inexact(nudge->kernel, args[1]))
        return expr;
    const Expr *size =
        expr_with(cx, OP_MIN, expr_with(cx, OP_ADD, expr_unary(cx, OP_ABS, x), compares ? 1 : 128), INT32_MAX);
    args[0] = expr_add(cx, x, expr_mul(cx, size, expr_const(cx, x->type, (Scalar){.real = nudge->share})));
    return expr_rebuild(cx, expr, args);
}

const Proc *compare_nudge_steps(Context *cx, const Proc *kernel, double share)
{
    const Stmt *body = stmt_rewrite_exprs(cx, kernel->body, nudge_step, &(Nudge){kernel, share});
    return body == kernel->body || share == 0 ? kernel : proc_with_body(cx, kernel, body);
}

void compare_accept_between(const Tensor *like, const void *actual, const void *one, const void *other, void *expected)
{
    Type type = like->type;
    for (int64_t i = 0, count = tensor_elements(like); i < count; i++) {
        Scalar ends[] = {scalar_load(type, one, i), scalar_load(type, other, i)}, value = scalar_load(type, actual, i);
        if (op_apply(OP_GE, type, (Scalar[]){value, op_apply(OP_MIN, type, ends)}).integer &&
            op_apply(OP_LE, type, (Scalar[]){value, op_apply(OP_MAX, type, ends)}).integer)
            scalar_store(type, expected, i, value);
    }
}
