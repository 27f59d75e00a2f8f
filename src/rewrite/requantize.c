/* Lets a device that scales its sums finish a quantised layer:
 *
 *     y[p, o] = i8(min(max(rescale(bias[o] + sum[c](...), multiplier[o], shift[o]), 0), 255) - 128)
 *
 *     y[p, o] = i8(rint(f32(bias'[o] + sum[c](...)) * scale[o]))
 *
 * The zero point goes into the bias, and the weights stay as they are. That is all, if no result changes, or under
 * `--requantize native` if none changes by more than a step. Otherwise the device rounds twice, with one bias that is
 * never too large and one that is never too small, and a second layer repairs the few results that those leave open:
 *
 *     bounds[side, p, o] = i8(rint(f32(bias'[side, o] + sum[c](...)) * scale[o]))
 *
 *     if bounds[0, p, o] == bounds[1, p, o] { y[p, o] = bounds[0, p, o] } else { y[p, o] = as at first } */
#include "ir/reduction.h"
#include "ir/walk.h"
#include "ops/definition.h"
#include "rewrite/epilogue.h"
#include "rewrite/kernel.h"
#include "rewrite/rewrite.h"
#include "schedule/offload/offload.h"

#include <math.h>
#include <string.h>

enum { SIDES = 2 };

/* What a step of error in an addition is worth, in terms for the device: an error costs accuracy, or else repairs. */
enum { NATIVE_TERMS_PER_STEP = 20, EXACT_TERMS_PER_STEP = 1500 };

/* The CPU's instructions, as counted on RV64GC. */
enum { EPILOGUE_COST = 20, COMPARING_COST = 1, REPAIR_COST = 120, TERM_COST = 5, CLAMP_COST = 6, LAYER_COST = 300 };

/* The new inputs that a rewritten kernel needs, until it is ready for them. */
typedef struct Operands {
    Vec(Buffer *) params;
    TensorList tensors;
} Operands;

static const Buffer *add_operand(Context *cx, Operands *operands, Tensor *tensor)
{
    Buffer *param = tensor_as_buffer(cx, "", tensor);
    vec_push(cx, &operands->params, param);
    vec_push(cx, &operands->tensors, tensor);
    return param;
}

/* The member of each channel's scaling at `offset`, or with a `side` that or the next: a number if all are equal, and
 * else an element. */
static const Expr *per_channel(Context *cx, const Epilogue *epilogue, const char *name, Type type, size_t offset,
                               const Expr *side, Operands *operands)
{
    int64_t channels = epilogue->channels, shape[] = {SIDES, channels};
    const Expr *subscripts[] = {side, epilogue->channel};
    Tensor *tensor = tensor_new(cx, name, type, (side != NULL) + (epilogue->channel != NULL), shape + !side);
    uint32_t *values = cx_alloc_data(cx, (size_t)tensor_bytes(tensor));
    bool varies = false;
    for (int64_t i = 0; values && i < tensor_elements(tensor); i++) {
        const char *members = (const char *)&epilogue->scalings[i % channels] + offset;
        memcpy(&values[i], members + (size_t)(i / channels) * sizeof *values, sizeof *values);
        varies |= values[i] != values[0];
    }
    if (!varies)
        return values ? expr_const(cx, type, scalar_load(type, values, 0)) : expr_poison();
    tensor->data = values;
    return expr_load(cx, add_operand(cx, operands, tensor), subscripts + !side);
}

static const Expr *add_first(Context *cx, const Expr *first, const Expr *terms)
{
    return expr_is_op(terms, OP_ADD) ? expr_add(cx, add_first(cx, first, terms->args[0]), terms->args[1])
                                     : expr_add(cx, first, terms);
}

static const Expr *scaled_total(Context *cx, const Epilogue *epilogue, const Expr *bias, Operands *operands)
{
    const Expr *scale = per_channel(cx, epilogue, "scale", TYPE_F32, offsetof(Scaling, scale), NULL, operands);
    const char *formula = epilogue->limits.min ? "i8(rint(f32(a) * b))" : "i8(rint(f32(max(a, 0)) * b))";
    return FORMULA(cx, formula, add_first(cx, bias, epilogue->total), scale);
}

/* The new inputs take the places, and so the names, of the constants that are no longer read. */
static void set_body(Context *cx, Layer *layer, const Stmt *body, const Operands *operands, const Buffer *output)
{
    const Proc *old = layer->kernel;
    Proc *kernel = cx_copy(cx, old, sizeof *old);
    TensorList inputs = {0};
    kernel->params = (BufferList){0};
    kernel->body = body;
    for (int i = 0; i < old->input_count; i++) {
        if (layer->inputs.items[i]->data && !stmt_uses(body, old->params.items[i]))
            continue;
        vec_push(cx, &kernel->params, old->params.items[i]);
        vec_push(cx, &inputs, layer->inputs.items[i]);
    }
    Map names = kernel_names(cx, kernel);
    for (int i = 0; i < operands->params.count; i++) {
        Tensor *tensor = operands->tensors.items[i];
        operands->params.items[i]->name = map_claim_name(cx, &names, tensor->name);
        tensor->name = cx_format(cx, "%s_%s", layer->name, tensor->name);
        vec_push(cx, &kernel->params, operands->params.items[i]);
        vec_push(cx, &inputs, tensor);
    }
    kernel->input_count = inputs.count;
    vec_push(cx, &kernel->params, output);
    layer->kernel = kernel;
    layer->inputs = inputs;
}

static void round_once(Context *cx, Layer *layer, const Epilogue *epilogue)
{
    Operands operands = {0};
    const Expr *bias = per_channel(cx, epilogue, "bias", TYPE_I32, offsetof(Scaling, nearest), NULL, &operands);
    Stmt *store = stmt_clone(cx, epilogue->store);
    store->store.value = scaled_total(cx, epilogue, bias, &operands);
    set_body(cx, layer, stmt_replace(cx, layer->kernel->body, epilogue->store, store), &operands,
             store->store.target->buffer);
}

static const Expr *at_side(Context *cx, const Buffer *bounds, const Expr *side, const Expr *target)
{
    const Expr *subscripts[MAX_RANK] = {side};
    for (int axis = 0; axis < target->count; axis++)
        subscripts[axis + 1] = target->args[axis];
    return expr_load(cx, bounds, subscripts);
}

static TensorList list_of(Context *cx, Tensor *tensor)
{
    return (TensorList){cx_copy(cx, &tensor, sizeof(Tensor *)), 1, 0};
}

static void round_twice(Context *cx, Layer *layer, const Epilogue *epilogue, Tensor *bounds)
{
    Operands operands = {0};
    const Expr *side = expr_var(cx, "side"), *target = epilogue->store->store.target;
    const Expr *bias = per_channel(cx, epilogue, "bias", TYPE_I32, offsetof(Scaling, low), side, &operands);
    const Buffer *output = tensor_as_buffer(cx, target->buffer->name, bounds);
    Stmt *store = stmt_clone(cx, epilogue->store);
    store->store.target = at_side(cx, output, side, target);
    store->store.value = scaled_total(cx, epilogue, bias, &operands);
    const Stmt *nest = stmt_loop(cx, side, output->shape[0], stmt_replace(cx, epilogue->nest, epilogue->store, store));
    set_body(cx, layer, stmt_replace(cx, layer->kernel->body, epilogue->nest, nest), &operands, output);
    layer->outputs = list_of(cx, bounds);
}

/* The store, reading through the stages before it, such as a padded copy. NULL unless those are elementwise. */
static const Stmt *store_alone(Context *cx, const Stmt *body, const Stmt *store)
{
    for (int i = stmt_count(body) - 2; i >= 0; i--) {
        if (stmt_at(body, i)->kind == STMT_LET)
            continue;
        const Stmt *stage = stage_elementwise_store(stmt_at(body, i));
        if (!stage || stage_only_writer(body, stage->store.target->buffer) != i)
            return NULL;
        vec_each (load, expr_find_all(cx, store->store.value, EXPR_LOAD)) {
            if ((*load)->buffer != stage->store.target->buffer)
                continue;
            Substitution at_load = {0};
            for (int axis = 0; axis < (*load)->count; axis++)
                substitution_add(cx, &at_load, stage->store.target->args[axis], (*load)->args[axis]);
            store = stmt_replace_expr(cx, store, *load, expr_substitute(cx, stage->store.value, &at_load));
        }
    }
    for (int i = 0; i < stmt_count(body); i++)
        if (stmt_at(body, i)->kind == STMT_LET && stmt_reads(store, stmt_at(body, i)->buffer))
            return NULL;
    return store;
}

/* The sum then skips its padding, a whole tap at a time, and starts from what all padding would give. */
static const Stmt *skip_padding(Context *cx, const Stmt *store, const Epilogue *epilogue, Operands *operands)
{
    const Expr *sum = reduction_of(store);
    int64_t padding;
    for (int side = 0; sum && side < 2 && expr_is_op(sum->args[0], OP_MUL); side++) {
        const Expr *factor = sum->args[0]->args[side], *choice = factor->args[0];
        if (!expr_is_op(choice, OP_SELECT) || !expr_get_int(choice->args[2], &padding))
            continue;
        const Expr *term =
            FORMULA(cx, "if a then b * c else 0", choice->args[0],
                    expr_plus(cx, expr_cast(cx, TYPE_I32, choice->args[1]), -padding), sum->args[0]->args[!side]);
        const Expr *total = expr_reduce(cx, OP_ADD, term, sum->args + 1, sum->count - 1);
        Tensor *weights = tensor_new(cx, "weight_sums", TYPE_I32, epilogue->channel != NULL, &epilogue->channels);
        weights->data = epilogue->weights;
        if (padding)
            total = FORMULA(cx, "a * b + c", i32_number(cx, padding),
                            AT(cx, add_operand(cx, operands, weights), epilogue->channel), total);
        return stmt_replace_expr(cx, store, sum, total);
    }
    return store;
}

static Layer *repair_of(Context *cx, const Layer *layer, const Epilogue *epilogue, const Stmt *store, Tensor *bounds)
{
    Operands operands = {0};
    store = skip_padding(cx, store, epilogue, &operands);
    if (cx->failed)
        return NULL;
    const Buffer *param = add_operand(cx, &operands, bounds);
    const Expr *target = store->store.target, *low = at_side(cx, param, expr_index(cx, 0), target);
    const Expr *agree = expr_binary(cx, OP_EQ, low, at_side(cx, param, expr_index(cx, 1), target));
    const Expr *sum = reduction_of(store);
    StmtList loops = stmt_enclosing_loops(cx, epilogue->nest, epilogue->store);
    const Stmt *body = store;
    for (int is_outside = 0; is_outside < 2; is_outside++) {
        if (is_outside)
            body = stmt_if(cx, agree, stmt_labelled(cx, stmt_store(cx, target, low), "settled"), body);
        for (int i = loops.count - 1; i >= 0; i--)
            if ((sum && reduction_runs_over(sum, loops.items[i]->loop.var)) != is_outside)
                body = loop_with_body(cx, loops.items[i], body);
    }
    Layer *repair = cx_new(cx, Layer);
    *repair = (Layer){cx_format(cx, "%s_repair", layer->name),
                      layer->inputs,
                      layer->outputs,
                      layer->location,
                      .kernel = layer->kernel,
                      .rounding = REQUANTIZE_SCALE};
    set_body(cx, repair, stmt_refresh(cx, body), &operands, target->buffer);
    const char *work =
        cx_format(cx, "repairs where the bounds differ (at worst %" PRId64 " results of %" PRId64 " terms)",
                  buffer_elements(target->buffer), epilogue->terms);
    remarks_add(cx, &repair->remarks, (Remark){REMARK_FORM, work, NULL, NULL});
    remarks_add(cx, &repair->remarks, remark_on_accelerator("it makes the accelerator's results exact"));
    return repair;
}

/* NULL if the device can do the kernel's last stage: all of it, or at least its sum. */
static const char *why_not_on_device(const Rewriting *rewriting, const Proc *kernel, bool all_of_it)
{
    Context *cx = rewriting->cx;
    Schedule *schedule = schedule_begin(cx, kernel, rewriting->target->instrs, rewriting->strict_fp);
    if (cx->failed)
        return cx->error;
    const Stmt *body = schedule->proc->body;
    Offload offload;
    if (offload_read(cx, schedule, stage_store(cx, stmt_at(body, stmt_count(body) - 1)), &offload))
        return !all_of_it || offload.exit == EXIT_FINISHED ? NULL : "no instruction stores the scaled results";
    const char *refusal = cx_format(cx, "%s", cx->error);
    cx_take_refusal(cx);
    return refusal;
}

/* A layer that takes over the result from `layer`, and makes it by a formula from what that gives. */
static Layer *append_layer(Context *cx, Layer *layer, const char *formula, Type type, int64_t b, int64_t c)
{
    const Tensor *result = layer->outputs.items[0];
    Tensor *loose = tensor_new(cx, cx_format(cx, "%s_unclamped", layer->name), TYPE_I8, result->rank, result->shape);
    const Buffer *x = tensor_as_buffer(cx, "x", loose), *y = tensor_as_buffer(cx, "y", result);
    const Expr *vars[MAX_RANK];
    for (int axis = 0; axis < y->rank; axis++)
        vars[axis] = expr_var(cx, cx_substring(cx, &AXIS_NAMES[axis], 1));
    const Expr *value = FORMULA(cx, formula, expr_load(cx, x, vars), expr_int(cx, type, b), expr_int(cx, type, c));
    Proc kernel = {layer->name, .input_count = 1, .location = layer->kernel->location};
    kernel.body = stmt_nest(cx, y->rank, vars, y->shape, stmt_store(cx, expr_load(cx, y, vars), value));
    vec_push(cx, &kernel.params, x);
    vec_push(cx, &kernel.params, y);
    Layer clamp = {
        cx_format(cx, "%s_clamp", layer->name),        list_of(cx, loose),          layer->outputs, layer->location,
        .kernel = cx_copy(cx, &kernel, sizeof kernel), .rounding = REQUANTIZE_SCALE};
    layer->outputs = clamp.inputs;
    return cx_copy(cx, &clamp, sizeof clamp);
}

/* The layers that clamp the result, last first. The device moves each limit to the end of an i8, and then back. */
static LayerList clamp_after(const Rewriting *rewriting, Layer *layer, Range limits)
{
    Context *cx = rewriting->cx;
    int64_t places[] = {0, INT8_MAX - limits.max, limits.min ? INT8_MIN - limits.min : 0, 0};
    Layer moved = *layer;
    LayerList clamps = {0};
    for (int i = 1, place = 0; i < COUNT_OF(places); i++) {
        if (places[i] == place || (!places[i] && i + 1 < COUNT_OF(places)))
            continue;
        vec_push(cx, &clamps,
                 append_layer(cx, &moved, "i8(rint(f32(b + i32(a) * c) * 0.5))", TYPE_I32, 2 * (place - places[i]), 2));
        place = (int)places[i];
    }
    if (!clamps.count || (tensor_elements(layer->outputs.items[0]) * CLAMP_COST > clamps.count * LAYER_COST &&
                          !why_not_on_device(rewriting, clamps.items[0]->kernel, true))) {
        *layer = moved;
        return clamps;
    }
    clamps.count = 0;
    vec_push(cx, &clamps, append_layer(cx, layer, "min(max(a, b), c)", TYPE_I8, limits.min, limits.max));
    return clamps;
}

/* The share of the totals for which the two roundings differ, were none clamped. */
static double share_to_repair(const Epilogue *epilogue)
{
    double share = 0;
    for (const Scaling *scaling = epilogue->scalings; scaling < epilogue->scalings + epilogue->channels; scaling++)
        share += fmin(1, ((double)scaling->high - scaling->low) * scaling->scale) / (double)epilogue->channels;
    return share;
}

static bool bounds_repay(const Rewriting *rewriting, const Epilogue *epilogue, double share)
{
    double terms = epilogue->data ? (double)epilogue->terms : 0;
    double elements = (double)buffer_elements(epilogue->store->store.target->buffer);
    double with = COMPARING_COST + share * (REPAIR_COST + TERM_COST * terms) + LAYER_COST / elements;
    return with < EPILOGUE_COST ||
           (with < EPILOGUE_COST + TERM_COST * terms && why_not_on_device(rewriting, rewriting->layer->kernel, false));
}

/* Returns the layer that repairs them, or else gives the reason. */
static Layer *give_bounds(const Rewriting *rewriting, Layer *layer, const Epilogue *epilogue, const char **why_not)
{
    Context *cx = rewriting->cx;
    const Buffer *result = epilogue->store->store.target->buffer;
    const Stmt *alone = store_alone(cx, layer->kernel->body, epilogue->store);
    double share = share_to_repair(epilogue);
    if (!alone || result->rank == MAX_RANK)
        *why_not = "it is not exact, and a result cannot be worked out by itself";
    else if (rewriting->keeps_small)
        *why_not = "it is not exact, and bounds would take the workspace over its limit";
    else if (!bounds_repay(rewriting, epilogue, share))
        *why_not = cx_format(cx, "it is not exact, and repairing %.3g%% of the results would take longer", 100 * share);
    if (*why_not)
        return NULL;
    Tensor *bounds = tensor_new(cx, "bounds", TYPE_I8, 1, &(int64_t){SIDES});
    for (int axis = 0; axis < result->rank; axis++)
        bounds->shape[bounds->rank++] = result->shape[axis]->value.integer;
    Layer *repair = repair_of(cx, layer, epilogue, alone, bounds);
    if (repair)
        round_twice(cx, layer, epilogue, bounds);
    return repair;
}

static const Expr *note_float(Context *cx, const Expr *expr, void *found)
{
    (void)cx;
    *(bool *)found |= type_is_float(expr->type);
    return expr;
}

static bool uses_floats(Context *cx, const Proc *kernel)
{
    bool found = false;
    stmt_rewrite_exprs(cx, kernel->body, note_float, &found);
    return found;
}

/* Fusion only adds inputs. With one scale the signature stays, but the bias is another. */
bool layer_awaits_rewritten_kernel(Context *cx, const Layer *layer)
{
    const Proc *given = layer->replacement, *own = layer->kernel;
    if (!given || !given->is_whole || given->sizes.count)
        return false;
    const Buffer *output = vec_last(given->params);
    bool differs = given->input_count < own->input_count || output->rank != vec_last(own->params)->rank ||
                   (output->type == TYPE_I8 && uses_floats(cx, given) && !uses_floats(cx, own));
    for (int i = 0; i < own->input_count && !differs; i++)
        differs = given->params.items[i]->type != own->params.items[i]->type ||
                  !tensor_same_shape(tensor_for_buffer(cx, "", given->params.items[i]), layer->inputs.items[i]);
    return differs;
}

static bool once_will_do(const Epilogue *epilogue, bool may_change_results)
{
    for (const Scaling *scaling = epilogue->scalings; scaling < epilogue->scalings + epilogue->channels; scaling++)
        if (may_change_results ? !scaling->is_near : scaling->low != scaling->high)
            return false;
    return true;
}

bool rewrite_requantization(const Rewriting *rewriting, bool may_change_results, LayerList *followers)
{
    Context *cx = rewriting->cx;
    Layer rounded = *rewriting->layer, *repair = NULL;
    Epilogue epilogue;
    if (!epilogue_read(cx, &rounded, &epilogue))
        return false;
    const char *why_not =
        epilogue_fit(cx, &rounded, &epilogue, may_change_results ? NATIVE_TERMS_PER_STEP : EXACT_TERMS_PER_STEP);
    LayerList clamps = why_not ? (LayerList){0} : clamp_after(rewriting, &rounded, epilogue.limits);
    if (!why_not && once_will_do(&epilogue, may_change_results))
        round_once(cx, &rounded, &epilogue);
    else if (!why_not)
        repair = give_bounds(rewriting, &rounded, &epilogue, &why_not);
    if (!why_not && !cx->failed) /* on the CPU the new form would only be slower, or less exact */
        why_not = why_not_on_device(rewriting, rounded.kernel, true);
    if (!why_not) {
        *rewriting->layer = rounded;
        rewriting->layer->rounding = REQUANTIZE_SCALE;
    }
    if (!why_not && repair)
        vec_push(cx, followers, repair);
    for (int i = clamps.count - 1; !why_not && i >= 0; i--)
        vec_push(cx, followers, clamps.items[i]);
    const char *subject =
        repair && !why_not ? "the accelerator's rounding, as two bounds" : "the accelerator's rounding";
    remarks_add(cx, &rewriting->layer->remarks, (Remark){REMARK_FORM, subject, why_not, NULL});
    return !why_not;
}
