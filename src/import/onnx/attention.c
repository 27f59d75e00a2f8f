/* Attention and rotary positions: ONNX's operators, and ONNX Runtime's own forms of them. */
#include "import/onnx/onnx.h"
#include "ir/linear.h"

#include <math.h>

/* Each of the first three is [batch, heads, length, width]. */
typedef struct Attending {
    const View *query, *memory[2]; /* keys, and values */
    ViewList masks;                /* each is added to the scores, or else says which are shown */
    bool is_causal, may_hide_all;
    int64_t past;
    const View *stages[4]; /* the scores: scaled, capped, masked, and after the softmax */
} Attending;

/* From that shape, or from [batch, length, heads * width]. */
static const View *by_heads(OnnxNode *node, const View *x, int64_t heads)
{
    Context *cx = node->cx;
    if (x->rank >= 3 && (size_is_open(x->shape[x->rank - 1]) || (x->rank == 4 && size_is_open(x->shape[1]))))
        cx_fail(cx, "`%s` is %s, but its heads and their width must be fixed", x->base->name, view_type_text(cx, x));
    if (!view_require_rank(node->cx, x, 3, 4) || x->rank == 4)
        return x;
    int64_t shape[] = {x->shape[0], x->shape[1], heads, x->shape[2] / heads};
    return view_move_axis(cx, view_reshape(node->builder, x, 4, shape), 2, 1);
}

static const View *like_input(OnnxNode *node, const View *y)
{
    return node->inputs.items[0]->rank == 4 ? y : view_merge(node->builder, view_move_axis(node->cx, y, 1, 2), 2, 4);
}

/* The product for each head of `a`, where each head of `b` serves a group of those. Rows of an open number stay
 * on an axis of their own, since no subscript could find one of them again among a group's. */
static const View *multiply_heads(Builder *builder, const View *a, const View *b)
{
    const int64_t *size = a->shape;
    int64_t group = size[1] / b->shape[1];
    bool keeps_rows = size_is_open(size[2]) && group > 1;
    const View *groups =
        keeps_rows ? view_reshape(builder, a, 5, (int64_t[]){size[0], b->shape[1], group, size[2], size[3]})
                   : view_reshape(builder, a, 4,
                                  (int64_t[]){size[0], b->shape[1], size_mul(builder->cx, group, size[2]), size[3]});
    return view_reshape(builder, onnx_matmul(builder, groups, keeps_rows ? view_new_axis(builder->cx, b, 2) : b), 4,
                        (int64_t[]){size[0], size[1], size[2], b->shape[3]});
}

static void join_past(OnnxNode *node, Attending *attending, const View *keys, const View *values)
{
    if (!keys != !values)
        cx_fail(node->cx, "it has past keys or past values, but not both");
    for (int i = 0; i < 2 && keys && values && view_require_rank(node->cx, keys, 4, 4); i++) {
        attending->memory[i] = build_concat(node->builder, OPERANDS(i ? values : keys, attending->memory[i]), 2);
        attending->past = keys->shape[2];
    }
}

/* Gives the node its first result. With `may_hide_all`, a row whose every key is hidden gives zeros. */
static void attend(OnnxNode *node, Attending *attending)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *query = attending->query, **stages = attending->stages;
    if (!cx->failed && query->shape[1] % attending->memory[0]->shape[1])
        cx_fail(cx, "its heads of queries do not make equal groups for those of keys");
    if (cx->failed)
        return;
    double scale = node_has(node, "scale") && node_real(node, "scale") != 0 ? node_real(node, "scale")
                                                                            : 1 / sqrt((double)query->shape[3]);
    stages[0] = BUILD(builder, "mul", multiply_heads(builder, query, view_move_axis(cx, attending->memory[0], 2, 3)),
                      view_number(cx, query->type, scale));
    stages[2] = stages[1] = node_has(node, "softcap") && node_real(node, "softcap") > 0
                                ? BUILD(builder, "mul(tanh(div(a, softcap)), softcap)", stages[0])
                                : stages[0];
    vec_each (mask, attending->masks)
        if (*mask)
            stages[2] =
                BUILD(builder, (*mask)->type == TYPE_BOOL ? "where(b, a, -inf)" : "add(a, b)", stages[2], *mask);
    if (attending->is_causal)
        stages[2] = BUILD(builder, "causal", stages[2], with_int("past", attending->past));
    stages[3] = BUILD(builder, "softmax", stages[2]);
    if (attending->may_hide_all)
        stages[3] =
            BUILD(builder, "where(equal(reduce_max(b, axes=[3], keep_dims=true), -inf), 0, a)", stages[3], stages[2]);
    node_give(node, like_input(node, multiply_heads(builder, stages[3], attending->memory[1])));
}

static void attend_with_cache(OnnxNode *node, Attending *attending)
{
    attend(node, attending);
    node_give(node, attending->memory[0]);
    node_give(node, attending->memory[1]);
}

/* From opset 24, a mask that is too short hides the keys that it lacks. */
static void import_attention(OnnxNode *node)
{
    Attending attending = {by_heads(node, node->inputs.items[0], node_size(node, "q_num_heads", 1)),
                           .is_causal = node_flag(node, "is_causal")};
    for (int i = 0; i < 2; i++)
        attending.memory[i] = by_heads(node, node->inputs.items[1 + i], node_size(node, "kv_num_heads", 1));
    join_past(node, &attending, node_input(node, "past_key"), node_input(node, "past_value"));
    const View *mask = node_input(node, "mask");
    int64_t lacking =
        mask && mask->rank ? size_sub(node->cx, attending.memory[0]->shape[2], mask->shape[mask->rank - 1]) : 0;
    if (lacking > 0 && !size_is_open(lacking) && node->scope->opset >= 24)
        mask = BUILD(node->builder, "pad(a, b, axes=[-1], after=[c])", mask, mask->type == TYPE_BOOL ? 0 : -INFINITY,
                     lacking);
    attending.masks = OPERANDS(mask);
    attending.may_hide_all = mask;
    attend_with_cache(node, &attending);
    if (!node->cx->failed)
        node_give(node, attending.stages[node_integer(node, "qk_matmul_output_mode")]);
}

/* Turns the first `width` elements of each head. Without positions, the tables have a row for each token. */
static const View *rotated(OnnxNode *node, const View *x, const View *positions, int64_t width, bool interleaves)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *turns[2] = {node_input(node, "cos"), node_input(node, "sin")}, *pairs[2];
    if (!turns[0] || !turns[1] || width < 2 || width % 2 || width > x->shape[3]) {
        cx_fail(cx, "it needs tables `cos` and `sin` to turn an even number of a head's elements");
        return view_poison(cx);
    }
    for (int i = 0; i < 2; i++) {
        turns[i] =
            view_new_axis(cx, positions ? BUILD(builder, "gather(a, b, axis=0)", turns[i], positions) : turns[i], 1);
        pairs[i] = view_slice(cx, x, 3, interleaves ? i : i * (width / 2), width / 2, 1 + interleaves);
    }
    ViewList turned = {0};
    for (int i = 0; i < 2; i++) {
        const char *recipe = i ? "add(mul(a, c), mul(b, d))" : "sub(mul(a, c), mul(b, d))";
        const View *part = BUILD(builder, recipe, pairs[i], pairs[!i], turns[0], turns[1]);
        vec_push(cx, &turned, view_new_axis(cx, part, 3 + interleaves));
    }
    const View *y = view_merge(builder, build_concat(builder, turned, 3 + interleaves), 3, 5);
    return build_concat(builder, OPERANDS(y, view_slice(cx, x, 3, width, x->shape[3] - width, 1)), 3);
}

static void import_rotary(OnnxNode *node)
{
    const View *x = by_heads(node, node->inputs.items[0], node_size(node, "num_heads", 1));
    int64_t width = node_integer(node, "rotary_embedding_dim");
    x = rotated(node, x, node_input(node, "position_ids"), width > 0 ? width : x->shape[3],
                node_flag(node, "interleaved"));
    node_give(node, like_input(node, x));
}

static int64_t turned_width(const OnnxNode *node)
{
    const View *cos = node_input(node, "cos");
    return cos && cos->rank == 2 && !size_is_open(cos->shape[1]) ? 2 * cos->shape[1] : 0;
}

/* [batch, length], from the position of the first token. */
static const View *positions_from(OnnxNode *node, const View *first, int64_t length)
{
    const View *column = view_new_axis(node->cx, view_flat(node->builder, first), 1);
    return BUILD(node->builder, "add", build_cast(node->builder, column, TYPE_I64),
                 build_range(node->builder, length, 0));
}

/* One position stands for all that follow it. A head is as wide as the tables, unless their number is given. */
static void import_runtime_rotary(OnnxNode *node)
{
    const View *x = node->inputs.items[0], *positions = node_input(node, "position_ids");
    int64_t width = turned_width(node);
    x = by_heads(node, x,
                 node_flag(node, "num_heads") ? node_size(node, "num_heads", 1)
                                              : int64_max(x->shape[2] / int64_max(width, 1), 1));
    positions = positions->rank < 2 ? positions_from(node, positions, x->shape[2]) : positions;
    node_give(node, like_input(node, rotated(node, x, positions, width, node_flag(node, "interleaved"))));
}

/* One of the queries, keys and values, where they lie side by side along the last axis. */
static const View *packed_part(OnnxNode *node, const View *x, const int64_t *widths, int part)
{
    if (!x->rank || x->shape[x->rank - 1] != widths[0] + widths[1] + widths[2])
        cx_fail(node->cx, "`%s` is %s, which does not hold its queries, keys and values", x->base->name,
                view_type_text(node->cx, x));
    return view_slice(node->cx, x, x->rank - 1, (part > 0) * widths[0] + (part > 1) * widths[1], widths[part], 1);
}

/* The mask has the number of keys that each of the batch has, or else a 0 or a 1 for each key. */
static void attend_with_padding(OnnxNode *node, Attending *attending)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *mask = node_input(node, "mask");
    if (mask && view_require_rank(node->cx, mask, 1, 3)) {
        mask = view_new_axis(cx, build_cast(builder, mask, TYPE_I64), 1);
        if (mask->rank == 2)
            mask = BUILD(builder, "sub", mask, build_range(builder, attending->memory[0]->shape[2], 0));
        while (mask->rank < 4 && !cx->failed)
            mask = view_new_axis(cx, mask, 1);
        mask = BUILD(builder, "where(less(0, a), 0, b)", mask,
                     view_number(cx, attending->query->type, node_real(node, "mask_filter_value")));
    }
    attending->masks = OPERANDS(mask, node_input(node, "attention_bias"));
    attending->is_causal = node_flag(node, "unidirectional");
    attend(node, attending);
}

/* It has its own dense layer, and one tensor for the past keys and values. */
static void import_runtime_attention(OnnxNode *node)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *weights = node_input(node, "weights"), *bias = node_input(node, "bias"),
               *past = node_input(node, "past");
    const View *parts[3];
    int64_t widths[3];
    node_sizes(node, "qkv_hidden_sizes", 3, 1, size_largest(weights->shape[1]) / 3, widths);
    for (int i = 0; i < 3; i++) {
        const View *part = onnx_matmul(builder, node->inputs.items[0], packed_part(node, weights, widths, i));
        part = build_plus(builder, part, bias ? packed_part(node, bias, widths, i) : NULL);
        parts[i] = by_heads(node, part, node_size(node, "num_heads", 1));
    }
    Attending attending = {parts[0], .memory = {parts[1], parts[2]}};
    if (past && (past->rank != 5 || past->shape[0] != 2))
        cx_fail(cx, "`past` is %s, but it must be keys and values, one after the other", view_type_text(cx, past));
    if (past)
        join_past(node, &attending, view_index(cx, past, 0, 0), view_index(cx, past, 0, 1));
    attend_with_padding(node, &attending);
    if (node->result_count > 1)
        node_give(node, build_concat(builder,
                                     OPERANDS(view_new_axis(cx, attending.memory[0], 0),
                                              view_new_axis(cx, attending.memory[1], 0)),
                                     0));
}

/* Keys and values that come by heads have had their bias. */
static void import_multi_head(OnnxNode *node)
{
    const View *bias = node_input(node, "bias"), *parts[3];
    int64_t width = size_largest(node->inputs.items[0]->shape[2]);
    int64_t widths[] = {width, width, bias ? view_elements(bias) - 2 * width : 0};
    for (int i = 0; i < 3; i++) {
        const View *part = node->inputs.items[i];
        if (bias && part->rank == 3)
            part = BUILD(node->builder, "add", part, packed_part(node, bias, widths, i));
        parts[i] = by_heads(node, part, node_size(node, "num_heads", 1));
    }
    Attending attending = {parts[0], .memory = {parts[1], parts[2]}};
    join_past(node, &attending, node_input(node, "past_key"), node_input(node, "past_value"));
    attend_with_padding(node, &attending);
    node_give(node, attending.memory[0]);
    node_give(node, attending.memory[1]);
}

/* Zeros of [batch, 1, 1, 1], and an error at run time unless the cache has no padding: the operator would write into
 * that, where Tenon appends. */
static const View *check_no_padding(OnnxNode *node, int64_t total)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const int64_t *stated = view_size_values(builder, node_input(node, "total_length"));
    if (stated && !size_match(cx, *stated, total))
        cx_fail(cx, "its total length must be that of the past and the new tokens");
    const View *last = build_cast(builder, view_flat(builder, node_input(node, "last_positions")), TYPE_I64);
    const View *zeros = BUILD(builder, "checked(sub(add(a, 1), b), 1)", last, build_size(builder, total, TYPE_I64));
    return view_reshape(builder, zeros, 4, (int64_t[]){zeros->shape[0], 1, 1, 1});
}

static void import_group_query(OnnxNode *node)
{
    Builder *builder = node->builder;
    const View *packed = node->inputs.items[0], *past = node_input(node, "past_key"), *parts[3];
    int64_t heads[] = {node_size(node, "num_heads", 1), node_size(node, "kv_num_heads", 1),
                       node_size(node, "kv_num_heads", 1)};
    int64_t depth = size_largest(packed->shape[2]) / (heads[0] + 2 * heads[1]);
    int64_t widths[] = {heads[0] * depth, heads[1] * depth, heads[2] * depth};
    for (int i = 0; i < 3; i++)
        parts[i] = by_heads(node,
                            node_input(node, "key") && node_input(node, "value") ? node->inputs.items[i]
                                                                                 : packed_part(node, packed, widths, i),
                            heads[i]);
    if (!view_require_rank(node->cx, packed, 3, 3) || (past && !view_require_rank(node->cx, past, 4, 4)))
        return;
    int64_t length = packed->shape[1], before = past ? past->shape[2] : 0, total = size_add(node->cx, before, length);
    const View *zeros = check_no_padding(node, total), *positions = node_input(node, "position_ids");
    const View *places = positions_from(node, build_size(builder, before, TYPE_I64), length);
    for (int i = 0; i < 2 && node_flag(node, "do_rotary"); i++)
        parts[i] = rotated(node, parts[i], positions ? positions : places, turned_width(node),
                           node_flag(node, "rotary_interleaved"));
    Attending attending = {BUILD(builder, "add", parts[0], build_cast(builder, zeros, parts[0]->type)),
                           .memory = {parts[1], parts[2]}, .is_causal = true};
    join_past(node, &attending, past, node_input(node, "past_value"));
    int64_t window = node_integer(node, "local_window_size");
    attending.masks = OPERANDS(node_input(node, "attention_bias"), NULL);
    if (window > 0 && !size_at_most(node->cx, total, window))
        attending.masks.items[1] = BUILD(builder, "less(sub(a, c), b)", view_move_axis(node->cx, places, 0, 1),
                                         build_range(builder, total, 0), window);
    attend_with_cache(node, &attending);
}

#define PADDED "mask_filter_value=-10000 num_heads scale unidirectional "

const OnnxOperator onnx_attention_operators[] = {
    {"Attention", "query key value mask? past_key?% past_value?%",
     "is_causal=0 kv_num_heads q_num_heads qk_matmul_output_mode=0|1|2|3 scale softcap=0 softmax_precision",
     import_attention, NULL},
    {"RotaryEmbedding", "x cos sin position_ids?", "interleaved=0 num_heads rotary_embedding_dim=0", import_rotary,
     NULL},
    {"com.microsoft.Attention", "x weights bias? mask? past?% attention_bias?", PADDED "qkv_hidden_sizes",
     import_runtime_attention, NULL},
    {"com.microsoft.GroupQueryAttention",
     "query key? value? past_key?% past_value?% last_positions total_length cos? sin? position_ids? attention_bias?",
     "do_rotary kv_num_heads local_window_size=-1 num_heads rotary_interleaved scale softcap=0", import_group_query,
     NULL},
    {"com.microsoft.MultiHeadAttention", "query key value bias? mask? attention_bias? past_key?% past_value?%", PADDED,
     import_multi_head, NULL},
    {"com.microsoft.RotaryEmbedding", "x position_ids cos sin", "interleaved num_heads rotary_embedding_dim",
     import_runtime_rotary, NULL},
    {0},
};
