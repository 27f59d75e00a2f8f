/* A sum reads its data in place, and skips the terms that fall on the padding, or else it reads a padded copy:
 *
 *     y[i] = sum[r](if i + r >= 1 then x[i + r - 1] * w[r] else 0)
 *
 *     padded[i] = if i >= 1 then x[i - 1] else 0
 *     y[i] = sum[r](padded[i + r] * w[r])
 *
 * The padding holds the zero point. The copy also makes the data unsigned, where the target's dot product wants that.
 */
#include "ir/reduction.h"
#include "ir/walk.h"
#include "rewrite/kernel.h"
#include "rewrite/rewrite.h"
#include "schedule/staging/make_unsigned.h"

enum { PRODUCTS_TO_REPAY_COPY = 400, LEAST_WIDTH = 6 };

static const SlidingAxis *sliding_axis(const ProductSum *sum, int axis)
{
    vec_each (sliding, sum->window)
        if (sliding->axis == axis)
            return sliding;
    return NULL;
}

/* Edges need code of their own, which pays where an element is used too seldom to repay its copy, or where much of the
 * work would be on zeros. A tile is then kept to one row of the image, and needs outputs for its lanes. */
static const char *reason_to_copy(const Rewriting *rewriting, const ProductSum *sum, const Buffer *padded)
{
    Context *cx = rewriting->cx;
    const Buffer *data = sum->data->buffer;
    if (!type_is_float(sum->reduce->type))
        return "integer dot products need whole windows";
    if (sum_is_per_channel(sum))
        return NULL;
    if (rewriting->why_plain)
        return rewriting->why_plain;
    double uses = 1, outputs = 1;
    for (const Stmt *loop = sum->nest; loop != sum->store; loop = loop->loop.body) {
        double extent = expr_contains(sum->weights, loop->loop.var) ? (double)loop_largest_extent(cx, loop) : 1;
        uses *= extent;
        outputs *= reduction_runs_over(sum->reduce, loop->loop.var) ? 1 : extent;
    }
    vec_each (axis, sum->window)
        uses /= (double)axis->stride;
    if (sliding_axis(sum, data->rank - 1) || outputs == 1)
        return "the lanes of a vector would lie along the image";
    if (sum_extent(cx, sum, vec_last(sum->window).position) < LEAST_WIDTH)
        return "the image is too narrow";
    uses /= (double)range_of(cx, NULL, data->shape[data->rank - 1]).max;
    bool grows = (double)buffer_largest_elements(cx, padded) > 1.5 * (double)buffer_largest_elements(cx, data);
    return uses < PRODUCTS_TO_REPAY_COPY || grows ? NULL : "each element is used often enough to repay a padded copy";
}

/* The copy's loops are named after those that run along the same axes in the sum. */
static const char *axis_name(const ProductSum *sum, int axis)
{
    const Expr *along = sliding_axis(sum, axis) ? sliding_axis(sum, axis)->position : sum->data->args[axis];
    return along->kind == EXPR_VAR && !expr_contains(sum->weights, along) ? along->name : "c";
}

static const Stmt *copy_stage(Context *cx, const ProductSum *sum, const Overhang *overhang, const Buffer *padded)
{
    const Expr *vars[MAX_RANK], *subscripts[MAX_RANK];
    const Scope *scope = NULL;
    for (int axis = 0; axis < padded->rank; axis++) {
        vars[axis] = expr_var(cx, axis_name(sum, axis));
        subscripts[axis] = expr_plus(cx, vars[axis], -overhang->before[axis]);
        scope = scope_bound(cx, scope, vars[axis], (Range){0, range_of(cx, NULL, padded->shape[axis]).max - 1});
    }
    const Expr *element = expr_load(cx, sum->data->buffer, subscripts);
    const Expr *inside = sum_overhang(cx, sum, scope, element).inside;
    int64_t added = padded->type != sum->data->type ? UNSIGNED_OFFSET : 0;
    const Expr *value = expr_select(cx, inside, added ? expr_as_unsigned(cx, element) : element,
                                    expr_int(cx, padded->type, sum->zero_point + added));
    const Stmt *store = stmt_store(cx, expr_load(cx, padded, vars), value);
    return stmt_then(cx, stmt_let(cx, padded), stmt_nest(cx, padded->rank, vars, padded->shape, store));
}

static const Stmt *with_term(Context *cx, const ProductSum *sum, const Expr *term)
{
    return stmt_replace_expr(cx, sum->nest, sum->reduce,
                             expr_reduce(cx, OP_ADD, term, sum->reduce->args + 1, sum->reduce->count - 1));
}

static const Proc *with_copy(Context *cx, const ProductSum *sum, const Overhang *overhang, const Buffer *padded)
{
    const Expr *subscripts[MAX_RANK];
    for (int axis = 0; axis < padded->rank; axis++)
        subscripts[axis] = expr_plus(cx, sum->data->args[axis], overhang->before[axis]);
    int64_t zero_point = sum->zero_point + (padded->type != sum->data->type ? UNSIGNED_OFFSET : 0);
    const Stmt *nest = with_term(cx, sum, sum_term(cx, sum, expr_load(cx, padded, subscripts), zero_point));
    return sum_replace(cx, sum, stmt_then(cx, copy_stage(cx, sum, overhang, padded), nest));
}

bool rewrite_padding(const Rewriting *rewriting, const ProductSum *sum)
{
    Context *cx = rewriting->cx;
    Layer *layer = rewriting->layer;
    const Buffer *data = sum->data->buffer;
    bool converts = sum_wants_unsigned_data(rewriting, sum);
    if (!sum->is_padded && !converts)
        return false;
    Overhang overhang = sum_overhang(cx, sum, scope_at(cx, sum->kernel, sum->store), sum->data);
    int64_t shape[MAX_RANK];
    for (int axis = 0; axis < data->rank; axis++)
        shape[axis] = size_add(cx, size_of_expr(cx, data->shape[axis]), overhang.before[axis] + overhang.after[axis]);
    Map names = kernel_names(cx, sum_replace(cx, sum, sum->nest));
    const char *name =
        sum->copy ? stmt_find(sum->copy, STMT_STORE)->store.target->buffer->name : map_claim_name(cx, &names, "padded");
    const Buffer *padded = buffer_of_shape(cx, name, converts ? TYPE_U8 : data->type, data->rank, shape);
    if (cx->failed || (!layer->op && buffer_largest_elements(cx, padded) > sum_iterations(cx, sum)))
        return false; /* most of it would never be read */
    const char *why_copy = reason_to_copy(rewriting, sum, padded);
    if (type_is_float(sum->reduce->type))
        remarks_add(cx, &layer->remarks, (Remark){REMARK_FORM, "skipping the padding", why_copy, NULL});
    if (why_copy && sum->copy && !converts && (sum->read->type == data->type || !sum->zero_point))
        return false;
    const Expr *guarded = expr_select(cx, overhang.inside, sum_term(cx, sum, sum->data, sum->zero_point),
                                      expr_int(cx, sum->reduce->type, 0));
    if (!why_copy && guarded == sum->reduce->args[0])
        return false;
    layer->kernel =
        why_copy ? with_copy(cx, sum, &overhang, padded) : sum_replace(cx, sum, with_term(cx, sum, guarded));
    return true;
}
