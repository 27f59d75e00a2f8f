/* Non-maximum suppression, with which a detector keeps one box of each group that overlaps. */
#include "ops/definition.h"

#include <math.h>

enum { BOXES, SCORES };

static bool infer_suppress(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *boxes = layer->inputs.items[BOXES], *scores = layer->inputs.items[SCORES];
    if (!require_float(cx, layer, result) || !require_rank(cx, scores, 2, "[classes, boxes]") ||
        !require_like(cx, boxes, tensor_new(cx, "", boxes->type, 2, (int64_t[]){scores->shape[1], 4})))
        return false;
    (void)attribute_real(cx, layer, "least", 0);
    (void)attribute_real(cx, layer, "overlap", 0);
    int64_t shape[] = {scores->shape[0], attribute_integer(cx, layer, "count", 1, 1)};
    *result = *tensor_new(cx, result->name, TYPE_I32, 2, shape);
    return scores->shape[1] <= INT32_MAX || cx_fail(cx, "`%s` has 2^31 boxes or more", boxes->name);
}

static const Expr *side(Context *cx, const Buffer *boxes, const Expr *box, int which)
{
    return AT(cx, boxes, box, expr_index(cx, which));
}

static const Expr *area_of(Context *cx, const Buffer *boxes, const Expr *box)
{
    return FORMULA(cx, "(c - a) * (d - b)", side(cx, boxes, box, 0), side(cx, boxes, box, 1), side(cx, boxes, box, 2),
                   side(cx, boxes, box, 3));
}

/* Whether the two share more than `overlap` of what they cover. */
static const Expr *overlaps(Definition *definition, const Buffer *boxes, const Expr *first, const Expr *second)
{
    Context *cx = definition->cx;
    const Expr *lengths[2];
    for (int axis = 0; axis < 2; axis++)
        lengths[axis] =
            FORMULA(cx, "max(min(c, d) - max(a, b), 0)", side(cx, boxes, first, axis), side(cx, boxes, second, axis),
                    side(cx, boxes, first, axis + 2), side(cx, boxes, second, axis + 2));
    const Expr *limit = real_number(cx, boxes->type, attribute_real(cx, definition->layer, "overlap", 0.5));
    return FORMULA(cx, "(if a > 0 and b > 0 then c / (a + b - c) else 0) > d", area_of(cx, boxes, first),
                   area_of(cx, boxes, second), expr_mul(cx, lengths[0], lengths[1]), limit);
}

/* Each round takes the best box that is left, and strikes out those that it overlaps. After a round that finds none,
 * the rest do nothing. */
static void define_suppress(Definition *definition)
{
    Context *cx = definition->cx;
    Tensor *const *inputs = definition->layer->inputs.items;
    const Buffer *boxes = define_input(definition, "boxes", inputs[BOXES]);
    const Buffer *scores = define_input(definition, "scores", inputs[SCORES]);
    int64_t count = inputs[BOXES]->shape[0];
    const Expr *c = define_loop(definition, "c", inputs[SCORES]->shape[0]);
    const Buffer *left = define_local(definition, "left", TYPE_BOOL, 1, &count);
    const Expr *j = define_index(definition, "j", count);
    const Expr *least = real_number(cx, scores->type, attribute_real(cx, definition->layer, "least", -INFINITY));
    define_store(definition, NULL, AT(cx, left, j), expr_binary(cx, OP_GE, AT(cx, scores, c, j), least));
    const Expr *at = define_let(definition, "at", i32_number(cx, 0));

    const Expr *round = define_loop(definition, "r", definition->result->shape[1]);
    const Expr *best = define_let(definition, "best", least);
    const Expr *goes_on = LET(definition, "goes_on", "a >= 0", at);
    define_store(definition, "none", at, i32_number(cx, -1));
    j = expr_var(cx, "j");
    const Expr *score = AT(cx, scores, c, j);
    const Stmt *take = stmt_then(cx, stmt_store(cx, best, score), stmt_store(cx, at, expr_cast(cx, TYPE_I32, j)));
    take = stmt_guard(cx, FORMULA(cx, "a and (b < 0 or c > d)", AT(cx, left, j), at, score, best), take);
    define_statement(definition, stmt_guard(cx, goes_on, stmt_loop(cx, j, expr_index(cx, count), take)));
    define_store(definition, NULL, AT(cx, definition->y, c, round), at);

    j = expr_var(cx, "j");
    const Expr *is_struck = FORMULA(cx, "a and (i32(b) == c or d)", AT(cx, left, j), j, at,
                                    overlaps(definition, boxes, clamp_between(cx, at, 0, count - 1), j));
    const Stmt *strike = stmt_labelled(cx, stmt_store(cx, AT(cx, left, j), expr_bool(cx, false)), "strike");
    strike = stmt_loop(cx, j, expr_index(cx, count), stmt_guard(cx, is_struck, strike));
    define_statement(definition, stmt_guard(cx, expr_with(cx, OP_GE, at, 0), strike));
}

const Operator suppression_operators[] = {
    {"suppress", 2, 2, "count least overlap", infer_suppress, define_suppress, 0,
     "For `boxes[N, 4]` (top, left, bottom, right) and `scores[classes, N]`, the `i32` positions of each class's best "
     "`count`, then -1. A box is dropped if it scores under `least`, or shares more than `overlap` (0.5) of the union "
     "with a better one that is kept"},
    {0},
};
