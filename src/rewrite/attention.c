/* Attention that never stores its matrix of scores. Wherever a product of two computed tensors leads to another,
 * through layers that work on each row by itself, they become one layer that takes a block of rows from end to end.
 *
 *     scores = matmul(q, k)             for each head, and each block of queries:
 *     weights = softmax(scores)   =>      the block's scores, their softmax, and its product with v
 *     y = matmul(weights, v)
 *
 * The layer has the name of the first, and runs where the last did. */
#include "rewrite/attention.h"

#include "graph/macs.h"
#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/size.h"
#include "ir/walk.h"
#include "plan/rules.h"
#include "rewrite/rewrite.h"

enum { MOST_LAYERS = 16, FARTHEST_LAYER = 256, FEW_ROWS = 4 };

typedef struct Attention {
    Context *cx;
    const Graph *graph;
    const AttentionOptions *options;
    Map producers, reads; /* storage -> its layer; -> how many inputs it is */

    LayerList layers;
    TensorList between; /* the storage of their results, but for the last */
    RowChain chain;
    BufferList params;
    TensorList inputs;
} Attention;

typedef enum Factors { NO_PRODUCT, WITH_CONSTANT, BOTH_COMPUTED } Factors;

static Factors factors_of(Context *cx, const Layer *layer)
{
    Factors found = NO_PRODUCT;
    vec_each (store, stmt_find_all(cx, layer->kernel->body, STMT_STORE)) {
        const Expr *reduce = reduction_of(*store);
        const Expr *term = reduce && reduce->op == OP_ADD ? reduce->args[0] : expr_poison();
        const Expr *a = expr_is_op(term, OP_MUL) ? expr_find(term->args[0], EXPR_LOAD) : NULL;
        const Expr *b = a ? expr_find(term->args[1], EXPR_LOAD) : NULL;
        if (b && (layer_constant(layer, a->buffer) || layer_constant(layer, b->buffer)))
            return WITH_CONSTANT;
        found = b && a->buffer != b->buffer ? BOTH_COMPUTED : found;
    }
    return found;
}

static int *read_count(Attention *attention, Tensor *tensor)
{
    if (!map_get(&attention->reads, tensor_storage(tensor)))
        map_put(attention->cx, &attention->reads, tensor_storage(tensor), cx_new(attention->cx, int));
    return map_get(&attention->reads, tensor_storage(tensor));
}

/* The layers that depend on this one, up to the next product. */
static bool find_layers(Attention *attention, int first)
{
    Context *cx = attention->cx;
    LayerList all = attention->graph->layers;
    attention->layers = (LayerList){0};
    attention->between = (TensorList){0};
    for (int i = first; i < all.count && i < first + FARTHEST_LAYER && !cx->failed; i++) {
        Layer *layer = all.items[i];
        bool depends = i == first;
        vec_each (input, layer->inputs)
            depends |= tensors_find(attention->between, tensor_storage(*input)) >= 0;
        if (layer->flow || (depends && (layer->outputs.count != 1 || attention->layers.count == MOST_LAYERS)))
            return false;
        if (!depends)
            continue;
        vec_push(cx, &attention->layers, layer);
        Factors factors = factors_of(cx, layer);
        if (factors != (i == first ? BOTH_COMPUTED : NO_PRODUCT))
            return factors == BOTH_COMPUTED && attention->layers.count > 2;
        vec_push(cx, &attention->between, tensor_storage(layer->outputs.items[0]));
    }
    return false;
}

static bool is_free(Context *cx, const Layer *layer)
{
    const Proc *kernel = layer->kernel;
    return !kernel->is_whole && !kernel->is_speculative && !kernel->is_check && !kernel->sizes.count &&
           !kernel_is_scheduled(cx, kernel);
}

static const char *obstacle_to_joining(Attention *attention)
{
    Context *cx = attention->cx;
    const Layer *first = attention->layers.items[0];
    if (attention->options->target->device)
        return "the target has an accelerator";
    vec_each (item, attention->layers) {
        const Layer *layer = *item;
        bool is_asked = layer == first && attention->options->expects_joining(cx, layer);
        if (!is_free(cx, layer) || ((layer->has_schedule || layer->replacement) && !is_asked))
            return cx_format(cx, "%s has a schedule or a kernel of its own", layer->name);
    }
    vec_each (tensor, attention->between) {
        int reads = 0;
        vec_each (layer, attention->layers)
            vec_each (input, (*layer)->inputs)
                reads += tensor_storage(*input) == *tensor;
        if (reads != *read_count(attention, *tensor) || graph_is_edge(attention->graph, *tensor))
            return cx_format(cx, "the result of %s is needed elsewhere too",
                             attention->layers.items[tensor - attention->between.items]->name);
    }
    return kernel_sole_store(cx, vec_last(attention->layers)->kernel) ? NULL : "the second product is written in steps";
}

/* A score has so few terms that a division would add a quarter to its time. */
static const Expr *times_reciprocal(Context *cx, const Expr *expr, void *state)
{
    (void)state;
    return expr_is_op(expr, OP_DIV) && expr->args[0]->kind == EXPR_REDUCE ? expr_times_reciprocal(cx, expr) : expr;
}

/* One body, in which each layer has buffers and loops of its own. */
static void gather_stages(Attention *attention)
{
    Context *cx = attention->cx;
    RowChain *chain = &attention->chain;
    *chain = (RowChain){.body = stmt_empty(), .strict_fp = attention->options->strict_fp};
    attention->params = (BufferList){0};
    attention->inputs = (TensorList){0};
    Map names = {0}, first_views = {0};
    vec_each (item, attention->layers) {
        const Layer *layer = *item;
        Map own = {0};
        for (int i = 0; i < layer->kernel->params.count; i++) {
            bool is_input = i < layer->inputs.count;
            Tensor *tensor = is_input ? layer->inputs.items[i] : layer->outputs.items[0];
            Buffer *buffer = buffer_clone(cx, layer->kernel->params.items[i]);
            map_put(cx, &own, layer->kernel->params.items[i], buffer);
            if (tensors_find(attention->between, tensor_storage(tensor)) >= 0) {
                buffer->name = layer == attention->layers.items[0] ? "scores" : "weights";
                chain->scores = chain->scores ? chain->scores : buffer;
                if (!is_input)
                    map_put(cx, &first_views, tensor_storage(tensor), buffer);
                map_put(cx, &chain->homes, buffer, map_get(&first_views, tensor_storage(tensor)));
                continue;
            }
            buffer->name = map_claim_name(cx, &names, buffer->name);
            chain->result = buffer;
            vec_push(cx, &attention->params, buffer);
            if (is_input)
                vec_push(cx, &attention->inputs, tensor);
        }
        chain->body = stmt_then(cx, chain->body, stmt_replace_buffers(cx, stmt_refresh(cx, layer->kernel->body), own));
        if (item == attention->layers.items && !attention->options->strict_fp)
            chain->body = stmt_rewrite_exprs(cx, chain->body, times_reciprocal, NULL);
    }
}

static const Stmt *label_by_target(Context *cx, const Stmt *stmt, void *labels)
{
    if (stmt->kind != STMT_STORE)
        return stmt;
    return stmt_labelled(cx, stmt, map_claim_name(cx, labels, stmt->store.target->buffer->name));
}

/* So that a schedule can name every buffer and stage. */
static const Stmt *with_distinct_names(Context *cx, const Stmt *body, BufferList params)
{
    Map names = {0}, renamed = {0};
    vec_each (param, params)
        map_put_name(cx, &names, (*param)->name, *param);
    vec_each (let, stmt_find_all(cx, body, STMT_LET)) {
        Buffer *buffer = buffer_clone(cx, (*let)->buffer);
        buffer->name = map_claim_name(cx, &names, buffer->name);
        map_put(cx, &renamed, (*let)->buffer, buffer);
    }
    return stmt_rewrite(cx, stmt_replace_buffers(cx, body, renamed), label_by_target, &(Map){0});
}

/* Enough for a few tiles to share each panel of keys, while the scores and their softmax stay in the cache. */
static int64_t rows_in_block(const Attention *attention)
{
    enum { MOST_ROWS = 96, LEAST_ROWS = 24, ROWS_WITHOUT_CACHE = 8, SHARE_OF_CACHE = 8 };
    Context *cx = attention->cx;
    const Buffer *scores = attention->chain.scores;
    int64_t rows = size_of_expr(cx, scores->shape[scores->rank - 2]);
    int64_t row_bytes = size_largest(size_of_expr(cx, scores->shape[scores->rank - 1])) * type_bytes(scores->type);
    int64_t cache_bytes = attention->options->target->l2_bytes;
    int64_t most = cache_bytes ? int64_clamp(cache_bytes / SHARE_OF_CACHE / row_bytes / LEAST_ROWS * LEAST_ROWS,
                                             LEAST_ROWS, MOST_ROWS)
                               : ROWS_WITHOUT_CACHE;
    return size_is_open(rows) ? int64_min(most, size_largest(rows)) : ceil_div(rows, ceil_div(rows, most));
}

static bool is_factor(Context *cx, const Stmt *body, const Buffer *param)
{
    vec_each (store, stmt_find_all(cx, body, STMT_STORE))
        if (reduction_of(*store) && expr_reads(reduction_of(*store), param))
            return true;
    return false;
}

static MovedFactor trace_factor(Attention *attention, int input)
{
    Context *cx = attention->cx;
    MovedFactor factor = factor_of(cx, attention->params.items[input], attention->inputs.items[input]);
    for (Layer *move; (move = map_get(&attention->producers, tensor_storage(factor.source)));) {
        bool is_ours = move->op && is_free(cx, move) && !move->has_schedule && !move->replacement &&
                       *read_count(attention, factor.source) == 1 && !graph_is_edge(attention->graph, factor.source);
        if (!is_ours || !factor_see_through(cx, &factor, move, !attention->options->strict_fp))
            break;
    }
    return factor;
}

/* A few rows read their factors where those lie. Blocks copy those that are transposed. Where an open size
 * says how many rows there are, both forms are written. */
static const Stmt *joined_body(Attention *attention, LayerList *needless, const char **why_not)
{
    Context *cx = attention->cx;
    const Buffer *scores = attention->chain.scores;
    const Expr *rows = scores->shape[scores->rank - 2];
    Range range = size_range(cx, size_of_expr(cx, rows));
    RowChain few = attention->chain, many = few;
    for (int i = 0; range.min <= FEW_ROWS && i < attention->inputs.count && !cx->failed; i++) {
        MovedFactor factor = trace_factor(attention, i);
        const Stmt *direct = factor.moves.count && is_factor(cx, few.body, factor.param)
                                 ? factor_read_directly(cx, few.body, &factor)
                                 : NULL;
        if (!direct)
            continue;
        few.body = direct;
        direct = factor_keeps_rows(&factor) ? factor_read_directly(cx, many.body, &factor) : NULL;
        many.body = direct ? direct : factor_copied_first(cx, many.body, &factor);
        attention->params.items[i] = factor.element->buffer;
        attention->inputs.items[i] = factor.source;
        vec_append(cx, needless, factor.moves);
    }
    if (!needless->count && (range.min > FEW_ROWS || range.min == range.max))
        return chain_in_blocks(cx, &many, rows_in_block(attention), why_not);
    const Stmt *by_rows = chain_in_blocks(cx, &few, 1, why_not);
    if (!by_rows || range.max <= FEW_ROWS)
        return by_rows;
    const Stmt *by_blocks = chain_in_blocks(cx, &many, rows_in_block(attention), why_not);
    return by_blocks ? stmt_if(cx, expr_with(cx, OP_LE, rows, FEW_ROWS), by_rows, stmt_refresh(cx, by_blocks)) : NULL;
}

static void join(Attention *attention, Map *replaced)
{
    Context *cx = attention->cx;
    Layer *first = attention->layers.items[0], *last = vec_last(attention->layers);
    const Tensor *scores = first->outputs.items[0];
    if (scores->rank < 2 || size_product(cx, scores->shape, scores->rank - 1) == 1)
        return;
    const char *why_not = obstacle_to_joining(attention);
    LayerList needless = {0};
    if (!why_not)
        gather_stages(attention);
    const Stmt *body = why_not || cx->failed ? NULL : joined_body(attention, &needless, &why_not);
    remarks_add(cx, &first->remarks, (Remark){REMARK_FORM, "attention in blocks of rows", why_not, NULL});
    if (!body || cx->failed)
        return;
    Proc kernel = {first->kernel->name, attention->params, attention->inputs.count,
                   .body = with_distinct_names(cx, body, attention->params), .location = first->kernel->location};
    int64_t macs = 0;
    vec_each (layer, attention->layers) {
        macs += (*layer)->macs ? (*layer)->macs : kernel_count_macs(cx, (*layer)->kernel);
        vec_push(cx, &needless, *layer);
    }
    vec_each (layer, needless)
        map_put(cx, replaced, *layer, replaced);
    Layer *joined = cx_copy(cx, first, sizeof *first);
    joined->kernel = cx_copy(cx, &kernel, sizeof kernel);
    joined->inputs = attention->inputs;
    joined->outputs = last->outputs;
    joined->macs = macs;
    joined->has_fused = joined->needs_rewrite_step = true;
    map_put(cx, replaced, last, joined);
}

bool graph_join_attention(Context *cx, Graph *graph, const AttentionOptions *options)
{
    Attention attention = {cx, graph, .options = options};
    Map replaced = {0}; /* layer -> the one that runs in its place, or this map itself for none */
    vec_each (layer, graph->layers) {
        vec_each (input, (*layer)->inputs)
            ++*read_count(&attention, *input);
        vec_each (output, (*layer)->outputs)
            map_put(cx, &attention.producers, tensor_storage(*output), *layer);
    }
    for (int i = 0; i < graph->layers.count && !cx_should_stop(cx); i++) {
        bool is_taken = !find_layers(&attention, i);
        vec_each (layer, attention.layers)
            is_taken |= map_get(&replaced, *layer) != NULL;
        if (!is_taken)
            join(&attention, &replaced);
    }
    LayerList kept = {0};
    vec_each (layer, graph->layers) {
        Layer *other = map_get(&replaced, *layer);
        if ((void *)other != &replaced)
            vec_push(cx, &kept, other ? other : *layer);
    }
    graph->layers = kept;
    return !cx->failed;
}
