/* Non-maximum suppression, with which a detector keeps one box of each group that overlaps. */
#include "ops/tournament.h"

#include "ir/linear.h"

#include <math.h>

enum { BOXES, SCORES };
enum { AREA = 4, LONGEST_BLOCK = 128 };

static bool infer_suppress(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *boxes = layer->inputs.items[BOXES], *scores = layer->inputs.items[SCORES];
    if (!require_float(cx, layer, result) || !require_rank(cx, scores, 2, "[classes, boxes]") ||
        !require_like(cx, boxes, tensor_new(cx, "", boxes->type, 2, (int64_t[]){scores->shape[1], 4})))
        return false;
    int64_t shape[] = {scores->shape[0], attribute_integer(cx, layer, "count", 1, 1)};
    *result = *tensor_new(cx, result->name, TYPE_I32, 2, shape);
    return scores->shape[1] <= INT32_MAX || cx_fail(cx, "`%s` has 2^31 boxes or more", boxes->name);
}

/* Whether the two share more than `overlap` of what they cover. Each is four sides and an area. */
static const Expr *overlaps(Definition *definition, const Expr *const *box, const Buffer *kept, const Expr *other)
{
    Context *cx = definition->cx;
    const Expr *lengths[2];
    for (int axis = 0; axis < 2; axis++)
        lengths[axis] = FORMULA(cx, "max(min(c, d) - max(a, b), 0)", AT(cx, kept, expr_index(cx, axis), other),
                                box[axis], AT(cx, kept, expr_index(cx, axis + 2), other), box[axis + 2]);
    const Expr *limit = real_number(cx, kept->type, attribute_real(cx, definition->layer, "overlap", 0.5));
    return FORMULA(cx, "(if a > 0 and b > 0 then c / (a + b - c) else 0) > d",
                   AT(cx, kept, expr_index(cx, AREA), other), box[AREA], expr_mul(cx, lengths[0], lengths[1]), limit);
}

/* Ends a loop of one iteration, whose body runs only on a condition. */
static void end_if(Definition *definition, const Expr *condition)
{
    Context *cx = definition->cx;
    const Block *block = definition->block;
    definition->block = block->outer;
    define_statement(definition, stmt_guard(cx, condition, stmt_seq(cx, block->body)));
}

/* The boxes come up best first. Each is compared with those already kept, a block at a time, until one overlaps it.
 * Places that are not yet taken have no area. */
static void define_suppress(Definition *definition)
{
    Context *cx = definition->cx;
    Tensor *const *inputs = definition->layer->inputs.items;
    const Buffer *boxes = define_input(definition, "boxes", inputs[BOXES]);
    const Buffer *scores = define_input(definition, "scores", inputs[SCORES]);
    int64_t count = inputs[BOXES]->shape[0], most = int64_clamp(count, 1, definition->result->shape[1]);
    int64_t length = int64_clamp(most, 1, LONGEST_BLOCK), blocks = (most + length - 1) / length;
    const Expr *c = define_loop(definition, "c", inputs[SCORES]->shape[0]), *zero = i32_number(cx, 0);
    const Expr *least = real_number(cx, scores->type, attribute_real(cx, definition->layer, "least", -INFINITY));
    Tournament tournament = {scores, c, NULL, count, .least = least};
    const Expr *winner = define_tournament(definition, &tournament);
    const Expr *r = define_index(definition, "r", definition->result->shape[1]);
    define_store(definition, "none", AT(cx, definition->y, c, r), i32_number(cx, -1));
    const Buffer *kept = define_local(definition, "kept", boxes->type, 2, (int64_t[]){AREA + 1, blocks * length});
    const Expr *side = define_index(definition, "side", AREA + 1), *j = define_index(definition, "j", blocks * length);
    define_store(definition, NULL, AT(cx, kept, side, j), real_number(cx, kept->type, 0));
    const Expr *found = define_let(definition, "found", zero);

    define_loop(definition, "r", count);
    define_loop(definition, "if", 1);
    const Expr *at = LET(definition, "at", "i32(a)", winner), *box[AREA + 1];
    define_drop_winner(definition, &tournament);
    static const char *const names[] = {"top", "left_side", "bottom", "right_side"};
    for (int i = 0; i < AREA; i++)
        box[i] =
            define_let(definition, names[i], AT(cx, boxes, clamp_between(cx, at, 0, count - 1), expr_index(cx, i)));
    box[AREA] = LET(definition, "area", "(c - a) * (d - b)", box[0], box[1], box[2], box[3]);
    const Expr *is_struck = define_let(definition, "is_struck", zero);

    const Expr *first = times_constant(cx, define_loop(definition, "block", blocks), length);
    define_loop(definition, "if", 1);
    j = define_index(definition, "j", length);
    const Expr *term = FORMULA(cx, "i32(a)", overlaps(definition, box, kept, expr_add(cx, first, j)));
    define_store(definition, "compare", is_struck, expr_reduce(cx, OP_MAX, term, &j, 1));
    end_if(definition, FORMULA(cx, "a == 0 and i32(b) < c", is_struck, first, found));
    define_end(definition);

    define_loop(definition, "if", 1);
    const Expr *place = clamp_between(cx, found, 0, most - 1);
    for (int i = 0; i <= AREA; i++)
        define_store(definition, "keep", AT(cx, kept, expr_index(cx, i), place), box[i]);
    define_store(definition, NULL, AT(cx, definition->y, c, place), at);
    define_store(definition, "count", found, plus_constant(cx, found, 1));
    end_if(definition, expr_with(cx, OP_EQ, is_struck, 0));
    end_if(definition, FORMULA(cx, "a >= 0 and b < c", winner, found, i32_number(cx, most)));
}

const Operator suppression_operators[] = {
    {"suppress", 2, 2, "count least overlap", infer_suppress, define_suppress, 0,
     "For `boxes[N, 4]` (top, left, bottom, right) and `scores[classes, N]`, the `i32` positions of each class's best "
     "`count`, then -1. A box is dropped if it scores under `least`, or shares more than `overlap` (0.5) of the union "
     "with a better one that is kept"},
    {0},
};
