/* Declare an operator's weights `within` a size, if they are, for a dot product that would overflow with larger ones.
 * Quantisers keep weights to seven bits for just that reason. */
#include "ir/reduction.h"
#include "ir/walk.h"
#include "ops/operator.h"
#include "rewrite/kernel.h"
#include "rewrite/rewrite.h"

enum { LEAST_WEIGHTS = 1024 }; /* fewer would not repay making the data unsigned */

bool tensor_is_within(const Tensor *constant, int size)
{
    const int8_t *elements = constant->data;
    for (int64_t i = 0, count = tensor_elements(constant); i < count; i++)
        if (elements[i] > size || elements[i] < -size)
            return false;
    return true;
}

/* The parameter of constant bytes that are a factor in this store's sum, whose other factor is bytes too; or NULL. */
static const Buffer *weights_of(const Layer *layer, const Stmt *store)
{
    const Expr *reduce = reduction_of(store), *term = reduce ? reduce->args[0] : NULL;
    const Buffer *weights = NULL;
    for (int side = 0; term && expr_is_op(term, OP_MUL) && side < 2; side++) {
        const Expr *factor = term->args[side];
        if (factor->kind != EXPR_CAST || factor->args[0]->kind != EXPR_LOAD || type_bits(factor->args[0]->type) != 8)
            return NULL;
        if (factor->args[0]->type == TYPE_I8 && layer_constant(layer, factor->args[0]->buffer))
            weights = factor->args[0]->buffer;
    }
    return weights;
}

static void declare_within(Context *cx, Layer *layer, const Buffer *weights, int size)
{
    Buffer *bounded = buffer_clone(cx, weights);
    bounded->within = size;
    layer->kernel = proc_replace_param(cx, layer->kernel, weights, bounded);
}

bool graph_bound_weights(Context *cx, Graph *graph, int size)
{
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        if (!layer_is_built_in(layer))
            continue;
        vec_each (store, stmt_find_all(cx, layer->kernel->body, STMT_STORE)) {
            const Buffer *weights = cx->failed ? NULL : weights_of(layer, *store);
            if (weights && buffer_elements(weights) >= LEAST_WEIGHTS &&
                tensor_is_within(layer_constant(layer, weights), size))
                declare_within(cx, layer, weights, size);
        }
    }
    return !cx->failed;
}
