/* ONNX's count of runs of tokens, as scikit-learn's text models have it. */
#include "import/onnx/onnx.h"

/* How often each row of `grams` occurs in each row of `x`, with up to `most_skipped` tokens between neighbours. */
static const View *count_grams(Builder *builder, const View *x, const View *grams, int64_t most_skipped)
{
    Context *cx = builder->cx;
    int64_t length = grams->shape[1];
    const View *total = view_full(cx, TYPE_F32, 0, 2, (int64_t[]){grams->shape[0], x->shape[0]});
    grams = view_new_axis(cx, view_new_axis(cx, grams, 1), 1);
    for (int64_t step = 1; step - 1 <= (length > 1 ? most_skipped : 0) && !cx_should_stop(cx); step++) {
        int64_t span = (length - 1) * step + 1;
        if (span > x->shape[1])
            break;
        const View *runs = view_slice(cx, view_frames(cx, x, 1, span, 1), 2, 0, length, step);
        total = BUILD(builder, "add(a, reduce_sum(reduce_min(cast(equal(b, c), to=f32), axes=[3]), axes=[2]))", total,
                      runs, grams);
    }
    return total;
}

/* `first` is the position in the pool of the run that the first row counts. */
static const View *weighted(OnnxNode *node, const View *counts, int64_t first)
{
    Context *cx = node->cx;
    if (node_text_is(node, "mode", "IDF"))
        counts = BUILD(node->builder, "minimum(a, 1)", counts);
    if (!node_has(node, "weights") || node_text_is(node, "mode", "TF"))
        return counts;
    const View *weights =
        view_slice(cx, view_with_rank(cx, node_numbers(node, "weights"), 1), 0, first, counts->shape[0], 1);
    return BUILD(node->builder, "mul", counts, view_new_axis(cx, weights, 1));
}

static void import_vectorizer(OnnxNode *node)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *given = node->inputs.items[0], *pool = node_numbers(node, "pool_int64s");
    Integers starts = node_integers(node, "ngram_counts"), columns = node_integers(node, "ngram_indexes");
    int64_t shortest = node_integer(node, "min_gram_length"), longest = node_integer(node, "max_gram_length");
    int64_t width = 0, seen = 0;
    vec_each (column, columns)
        width = *column >= width && *column < INT32_MAX ? *column + 1 : width;
    if (!pool || pool->rank != 1 || !width)
        cx_fail(cx, "it needs `pool_int64s` and `ngram_indexes`");
    if (!view_require_rank(node->cx, given, 1, 2) || !pool)
        return;
    const View *x = build_cast(builder, view_with_rank(cx, given, 2), TYPE_I64);
    const View *y = view_full(cx, TYPE_F32, 0, 2, (int64_t[]){width, x->shape[0]});
    for (int length = 1; length <= starts.count && !cx->failed; length++) {
        int64_t start = starts.items[length - 1], end = length < starts.count ? starts.items[length] : pool->shape[0];
        if (start < 0 || end < start || (end - start) % length || (end - start) / length > columns.count - seen) {
            cx_fail(cx, "`ngram_counts` must divide its pool into whole runs, each of which has an index");
            return;
        }
        int64_t count = (end - start) / length;
        if (count && length >= shortest && length <= longest) {
            const View *grams =
                view_reshape(builder, view_slice(cx, pool, 0, start, end - start, 1), 2, (int64_t[]){count, length});
            y = BUILD(builder, "scatter(a, b, c, combine=add)", y, view_integers(cx, columns.items + seen, (int)count),
                      weighted(node, count_grams(builder, x, grams, node_integer(node, "max_skip_count")), seen));
        }
        seen += count;
    }
    node_give(node, given->rank == 1 ? view_index(cx, y, 1, 0) : view_move_axis(cx, y, 0, 1));
}

const OnnxOperator onnx_ngram_operators[] = {
    {"TfIdfVectorizer", "x",
     "max_gram_length max_skip_count min_gram_length mode=TF|IDF|TFIDF ngram_counts ngram_indexes pool_int64s weights",
     import_vectorizer, NULL},
    {0},
};
