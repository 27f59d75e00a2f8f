/* Widen stored weights where they are read, so that they stay small in memory.
 *
 *     w[o, c] = f32(q[o, c]) * s[o]
 *     y[n, o] = sum[c](x[n, c] * w[o, c])    =>    y[n, o] = s[o] * sum[c](x[n, c] * f32(q[o, c]))
 *
 * A layer that only moves such weights becomes a widening itself. Putting the formula in place keeps every bit; taking
 * a scale out of a sum is a reassociation, which --strict-fp rules out. For a reader that must stay as it is, the
 * weights are evaluated after all. */
#include "rewrite/widening.h"

#include "graph/interpret.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/size.h"
#include "ir/walk.h"
#include "ops/definition.h"
#include "plan/rules.h"
#include "rewrite/kernel.h"

#include <string.h>

bool layer_is_widening(const Layer *layer)
{
    return layer->op && !strcmp(layer->op->name, "widen");
}

bool layer_may_widen(Context *cx, const Layer *layer)
{
    if (layer->op || layer->replacement)
        return !layer->replacement;
    return !layer->has_schedule && !layer->kernel->is_whole && !kernel_is_scheduled(cx, layer->kernel);
}

typedef struct Inlining {
    const Buffer *param;
    const Stmt *store; /* of the widening, over the reader's new parameters */
} Inlining;

static const Expr *inline_load(Context *cx, const Expr *expr, void *state)
{
    const Inlining *inlining = state;
    const Expr *target = inlining->store->store.target;
    if (expr->kind != EXPR_LOAD || expr->buffer != inlining->param)
        return expr;
    if (!buffer_same_shape(expr->buffer, target->buffer))
        expr = expr_load_flat(cx, target->buffer, expr_flat_position(cx, expr));
    return expr_at_element(cx, inlining->store->store.value, target, expr);
}

/* The stored elements take the place and the name of the input, and their scales follow the other inputs. */
static void inline_input(Context *cx, Layer *layer, int position, const Layer *widening)
{
    const Proc *old = layer->kernel;
    Inlining inlining = {old->params.items[position], kernel_elementwise_store(cx, widening->kernel)};
    Map names = kernel_names(cx, old);
    Proc *kernel = cx_copy(cx, old, sizeof *old);
    TensorList inputs = layer->inputs;
    kernel->params.count = old->input_count;
    vec_unshare(cx, &kernel->params);
    vec_unshare(cx, &inputs);
    for (int i = 0; i < widening->inputs.count && !cx->failed; i++) {
        Buffer *param = buffer_clone(cx, widening->kernel->params.items[i]);
        param->name = i ? map_claim_name(cx, &names, cx_format(cx, "%s_%s", inlining.param->name, param->name))
                        : inlining.param->name;
        inlining.store = stmt_replace_buffer(cx, inlining.store, widening->kernel->params.items[i], param);
        if (i) {
            vec_push(cx, &kernel->params, param);
            vec_push(cx, &inputs, widening->inputs.items[i]);
        } else {
            kernel->params.items[position] = param;
            inputs.items[position] = widening->inputs.items[0];
        }
    }
    kernel->input_count = inputs.count;
    for (int i = old->input_count; i < old->params.count; i++)
        vec_push(cx, &kernel->params, old->params.items[i]);
    if (cx->failed)
        return;
    kernel->body = stmt_rewrite_exprs(cx, old->body, inline_load, &inlining);
    layer->kernel = simplify_proc(cx, kernel);
    layer->inputs = inputs;
}

bool widened_term_read(Context *cx, const Layer *layer, const Expr *reduce, WidenedTerm *term)
{
    const Expr *product = reduce->args[0];
    *term = (WidenedTerm){0};
    if (expr_is_op(product, OP_SELECT) && product->args[2] == expr_int(cx, product->type, 0)) {
        term->inside = product->args[0];
        product = product->args[1];
    }
    if (reduce->op != OP_ADD || reduce->type != TYPE_F32 || !expr_is_op(product, OP_MUL))
        return false;
    int side = layer_reads_only_constants(cx, layer, product->args[1]);
    const Expr *weights = product->args[side];
    term->data = product->args[!side];
    if (!layer_reads_only_constants(cx, layer, weights))
        return false;
    term->scale = expr_is_op(weights, OP_MUL) ? weights->args[1] : NULL;
    const Expr *steps = term->steps = term->scale ? weights->args[0] : weights;
    if (expr_is_op(steps, OP_SUB)) {
        term->zero_point = steps->args[1];
        steps = steps->args[0];
    }
    term->element = steps->kind == EXPR_CAST ? steps->args[0] : steps;
    return term->element->kind == EXPR_LOAD && type_is_integer(term->element->type);
}

static const Expr *take_scale_out(Context *cx, const Expr *expr, void *layer)
{
    WidenedTerm term;
    if (expr->kind != EXPR_REDUCE || !widened_term_read(cx, layer, expr, &term) || !term.scale)
        return expr;
    vec_each (var, expr_find_all(cx, term.scale, EXPR_VAR))
        if (reduction_runs_over(expr, *var) || (term.inside && expr_contains(term.inside, *var)))
            return expr;
    const Expr *product = expr_mul(cx, term.data, term.steps);
    product = term.inside ? expr_select(cx, term.inside, product, expr_int(cx, TYPE_F32, 0)) : product;
    return expr_mul(cx, term.scale, expr_reduce(cx, OP_ADD, product, expr->args + 1, expr->count - 1));
}

/* Makes `axis` the last of the constant that `load` reads. */
static void move_axis_last(Context *cx, Layer *layer, const Expr *load, int axis)
{
    const Buffer *old = load->buffer;
    const Expr *vars[MAX_RANK] = {0}, *moved[MAX_RANK], *shape[MAX_RANK], *subscripts[MAX_RANK];
    for (int i = 0; i < old->rank; i++)
        vars[i] = expr_var(cx, "i");
    for (int i = 0; i < old->rank; i++) {
        int from = i == old->rank - 1 ? axis : i + (i >= axis);
        moved[i] = vars[from];
        shape[i] = old->shape[from];
        subscripts[i] = load->args[from];
    }
    Buffer *turned = buffer_reshaped(cx, old, old->rank, shape);
    const Stmt *copy = stmt_store(cx, expr_load(cx, turned, moved), expr_load(cx, old, vars));
    Proc transpose = {"transpose",
                      {(const Buffer *[]){old, turned}, 2, 0},
                      1,
                      .body = stmt_nest(cx, old->rank, vars, old->shape, copy)};
    Tensor *source = layer_constant(layer, old), *result = tensor_for_buffer(cx, source->name, turned);
    if (cx->failed || !constants_evaluate(cx, &transpose, (TensorList){&source, 1, 0}, (TensorList){&result, 1, 0}))
        return;
    layer->kernel = proc_with_body(cx, layer->kernel,
                                   stmt_replace_expr(cx, layer->kernel->body, load, expr_load(cx, turned, subscripts)));
    layer_add_input(cx, layer, turned, result, old);
}

/* A tile packs only the elements, so scales that stay in a sum must lie side by side for neighbouring results. */
static void lay_out_scales(Context *cx, Layer *layer)
{
    vec_each (store, stmt_find_all(cx, layer->kernel->body, STMT_STORE)) {
        const Expr *reduce = reduction_of(*store), *target = (*store)->store.target;
        WidenedTerm term;
        if (!reduce || !target->count || cx->failed || !widened_term_read(cx, layer, reduce, &term) || !term.scale)
            continue;
        ExprList loads = expr_find_all(cx, term.steps, EXPR_LOAD);
        expr_collect(cx, term.scale, EXPR_LOAD, &loads);
        vec_each (load, loads)
            for (int axis = 0; *load != term.element && axis < (*load)->count - 1 && !cx->failed; axis++)
                if (expr_contains((*load)->args[axis], target->args[target->count - 1]) &&
                    layer_constant(layer, (*load)->buffer))
                    move_axis_last(cx, layer, *load, axis);
    }
}

static bool reads_only_constants(const Graph *graph, const Layer *layer)
{
    bool is_constant = layer->outputs.count && !layer->flow && !proc_is_open(layer->kernel) &&
                       !layer->kernel->is_check && !layer->has_schedule && !layer->replacement;
    vec_each (input, layer->inputs)
        is_constant &= (*input)->data != NULL;
    vec_each (output, layer->outputs)
        is_constant &= !graph_is_edge(graph, *output);
    return is_constant;
}

/* Returns the widening of the largest input that is now widened in place, or NULL. */
static const Layer *inline_inputs(Context *cx, Layer *layer, const Map *widenings)
{
    const Layer *largest = NULL;
    for (int i = 0, count = layer->inputs.count; i < count && !cx->failed; i++) {
        Tensor *input = layer->inputs.items[i], *storage = tensor_storage(input);
        const Layer *widening = map_get(widenings, storage);
        if (widening && layer_may_widen(cx, layer) && stmt_reads(layer->kernel->body, layer->kernel->params.items[i])) {
            inline_input(cx, layer, i, widening);
            if (!largest || tensor_elements(storage) > tensor_elements(largest->outputs.items[0]))
                largest = widening;
            continue;
        }
        if (widening)
            remarks_add(cx, &layer->remarks,
                        (Remark){REMARK_FORM, REMARK_STORED_WEIGHTS, "its kernel is written for f32", NULL});
        if (widening && !storage->data)
            constants_evaluate(cx, widening->kernel, widening->inputs, widening->outputs);
        input->data = storage->data; /* of a view of what has been evaluated here */
    }
    return largest;
}

bool graph_inline_widenings(Context *cx, Graph *graph, bool strict_fp)
{
    Map widenings = {0};
    LayerList kept = {0};
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        cx->blame = layer->location;
        const Stmt *store = widenings.count ? kernel_elementwise_store(cx, layer->kernel) : NULL;
        bool moves = store && store->store.value->kind == EXPR_LOAD && layer->inputs.count == 1;
        const Layer *source = widenings.count ? inline_inputs(cx, layer, &widenings) : NULL;
        if (cx_should_stop(cx))
            return blame_layer(cx, graph, layer);
        bool is_constant = (widenings.count || layer_is_widening(layer)) && reads_only_constants(graph, layer);
        if (is_constant && (layer_is_widening(layer) || (moves && source))) {
            map_put(cx, &widenings, tensor_storage(layer->outputs.items[0]), layer);
            if (layer_is_widening(layer))
                layer->inputs.items[0]->may_round_data = attribute_flag(cx, layer, "rounds_data");
            continue;
        }
        if (is_constant) {
            constants_evaluate(cx, layer->kernel, layer->inputs, layer->outputs);
            continue;
        }
        vec_push(cx, &kept, layer);
        if (!source)
            continue;
        const char *subject = cx_format(cx, REMARK_STORED_WEIGHTS " of %s", type_name(source->inputs.items[0]->type));
        remarks_add(cx, &layer->remarks, (Remark){REMARK_FORM, subject, NULL, NULL});
        if (!strict_fp)
            layer->kernel =
                proc_with_body(cx, layer->kernel, stmt_rewrite_exprs(cx, layer->kernel->body, take_scale_out, layer));
        lay_out_scales(cx, layer);
    }
    graph->layers = kept;
    return !cx->failed;
}
