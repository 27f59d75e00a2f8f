/* --weights: store the float constants of products in fewer bits, behind a `widen` layer. This changes the model's
 * answer, which is why it must be asked for.
 *
 * Bytes get a scale for each run of weights that one sum reads, and nibbles one for each block of such a run. A table
 * that is looked up keeps 8 bits at least: a lookup has no sum in which its errors could cancel. */
#include "base/text.h"
#include "graph/interpret.h"
#include "ir/reduction.h"
#include "ir/walk.h"
#include "ops/call.h"
#include "rewrite/kernel.h"
#include "rewrite/rounding.h"
#include "rewrite/widening.h"

#include <inttypes.h>
#include <string.h>

enum { USUAL_BLOCK = 32, LEAST_VOCABULARY_ELEMENTS = 1 << 20 };

typedef struct Use {
    Layer *layer;
    int position;
    Tensor *weights;
    unsigned summed_axes; /* a bit for each; of a table, those that its positions do not pick */
    bool is_lookup;
    Tensor *widened;
} Use;
typedef Vec(Use) UseList;

static void add_use(Context *cx, UseList *uses, Use use, const Expr *load)
{
    use.position = buffers_find(use.layer->kernel->params, load->buffer);
    use.weights = layer_constant(use.layer, load->buffer);
    bool is_new = use.weights && use.weights->type == TYPE_F32 && use.summed_axes;
    vec_each (earlier, *uses)
        is_new &= earlier->layer != use.layer || earlier->position != use.position;
    if (is_new)
        vec_push(cx, uses, use);
}

static void find_products(Context *cx, Layer *layer, const Expr *reduce, UseList *uses)
{
    const Expr *term = expr_is_op(reduce->args[0], OP_SELECT) ? reduce->args[0]->args[1] : reduce->args[0];
    for (int side = 0; side < 2 && reduce->op == OP_ADD && expr_is_op(term, OP_MUL); side++) {
        const Expr *load = term->args[side];
        if (load->kind != EXPR_LOAD || layer_reads_only_constants(cx, layer, term->args[!side]))
            continue;
        Use use = {.layer = layer};
        for (int axis = 0; axis < load->count; axis++)
            for (int i = 1; i < reduce->count; i++)
                use.summed_axes |= (unsigned)expr_contains(load->args[axis], reduce->args[i]) << axis;
        add_use(cx, uses, use, load);
    }
}

/* Other operators multiply by numbers of their own, such as the weights of a filter, which must stay exact. */
static bool has_learnt_weights(const Layer *layer)
{
    return !layer->op || layer->op->properties & OPERATOR_CONVOLUTION ||
           text_has_word("matmul gather rnn gru lstm", layer->op->name);
}

static UseList find_uses(Context *cx, const Graph *graph)
{
    UseList uses = {0};
    vec_each (layer, graph->layers) {
        StmtList stores = {0};
        if (has_learnt_weights(*layer))
            stmt_collect(cx, (*layer)->kernel->body, STMT_STORE, &stores);
        vec_each (store, stores) {
            const Expr *value = (*store)->store.value;
            if (reduction_of(*store))
                find_products(cx, *layer, reduction_of(*store), &uses);
            else if (value->kind == EXPR_LOAD && value->count == 2 && expr_find(value->args[0], EXPR_LOAD))
                add_use(cx, &uses, (Use){.layer = *layer, .summed_axes = 2, .is_lookup = true}, value);
        }
    }
    return uses;
}

static bool are_alike(const Use *a, const Use *b)
{
    return a->summed_axes == b->summed_axes && tensor_same_shape(a->weights, b->weights) &&
           (a->weights->data == b->weights->data ||
            !memcmp(a->weights->data, b->weights->data, (size_t)tensor_bytes(a->weights)));
}

/* Whole blocks are faster, so a length near the usual one is taken if it divides the run. 0 if that is too short. */
static int64_t block_length(int64_t run)
{
    static const int64_t lengths[] = {USUAL_BLOCK, 24, 40, 16, 48};
    for (int i = 0; i < COUNT_OF(lengths); i++)
        if (run % lengths[i] == 0)
            return lengths[i];
    return run > 16 ? USUAL_BLOCK : 0;
}

static void remark(Context *cx, const Use *use, int bits, const char *why_not)
{
    const char *subject = bits == 16 ? "--weights f16" : cx_format(cx, "--weights int%d", bits);
    remarks_add(cx, &use->layer->remarks, (Remark){REMARK_FORM, subject, why_not, NULL});
}

static Tensor *add_widening(Context *cx, Graph *graph, TensorList parts, int axis, int64_t block)
{
    Layer *layer = layer_new(cx, "widen", parts,
                             ATTRIBUTES(only_if(block, with_int("axis", axis)),
                                        only_if(block, with_int("block", block)), with_flag("rounds_data", true)));
    layer->name = "widen";
    bool is_sound = graph_add_call(cx, graph, layer, &(Tensor){.name = parts.items[0]->name});
    return is_sound && operator_define(cx, layer) ? layer->outputs.items[0] : NULL;
}

static Tensor *narrow(Context *cx, Graph *graph, const Use *use, int bits, bool is_table)
{
    int axis = use->weights->rank - 1;
    while (!(use->summed_axes >> axis & 1))
        axis--;
    int64_t block = bits == 4 && !is_table ? block_length(use->weights->shape[axis]) : 0;
    TensorList parts = bits == 16 ? round_to_halves(cx, use->weights)
                       : block    ? round_to_nibbles(cx, use->weights, axis, block)
                                  : round_to_bytes(cx, use->weights, use->summed_axes);
    if (!parts.count) {
        remark(cx, use, bits, bits == 16 ? "some weights are too large for f16" : "some weights are not finite");
        return NULL;
    }
    if (bits == 4 && !block)
        remark(cx, use, bits,
               is_table ? "a table that is looked up keeps 8 bits"
                        : "its runs of weights are too short for blocks, so they keep 8 bits");
    return add_widening(cx, graph, parts, axis, block);
}

bool graph_narrow_weights(Context *cx, Graph *graph, int bits)
{
    UseList uses = find_uses(cx, graph);
    LayerList layers = graph->layers;
    graph->layers = (LayerList){0};
    vec_each (use, uses) {
        bool is_table = false, is_weights = tensor_elements(use->weights) >= LEAST_VOCABULARY_ELEMENTS;
        vec_each (other, uses)
            if (!cx_should_stop(cx) && are_alike(use, other)) {
                is_table |= other->is_lookup;
                is_weights |= !other->is_lookup;
                use->widened = use->widened ? use->widened : other->widened;
            }
        if (!is_weights || cx->failed)
            continue;
        if (!layer_may_widen(cx, use->layer)) {
            remark(cx, use, bits, "its kernel is written for f32");
            continue;
        }
        use->widened = use->widened ? use->widened : narrow(cx, graph, use, bits, is_table);
        if (use->widened)
            use->layer->inputs.items[use->position] = use->widened;
    }
    bool has_stored = graph->layers.count;
    Map names = layers_by_name(cx, layers);
    vec_each (added, graph->layers)
        (*added)->name = map_claim_name(cx, &names, (*added)->name);
    vec_each (layer, layers) {
        has_stored |= layer_is_widening(*layer);
        vec_push(cx, &graph->layers, *layer);
    }
    vec_each (use, uses)
        constants_release_unread(cx, graph, (TensorList){&use->weights, 1, 0});
    if (!has_stored)
        cx_warn(cx, "--weights changes nothing: `%s` has no product whose float constants it can store", graph->name);
    return !cx->failed;
}
