/* Lets a device that scales its sums finish a quantised layer:
 *
 *     y[p, o] = i8(min(max(rescale(bias[o] + sum[c](...), multiplier[o], shift[o]), 0), 255) - 128)
 *
 *     y[p, o] = i8(rint(f32(bias'[o] + sum[c](...)) * scale[o]))
 *
 * The zero point goes into the bias, and the weights stay as they are. Where that changes no result it is always done.
 * Otherwise it takes `--requantize native`, and a proof that no result changes by more than a step. */
#include "ir/linear.h"
#include "ir/walk.h"
#include "ops/definition.h"
#include "rewrite/epilogue.h"
#include "rewrite/kernel.h"
#include "rewrite/rewrite.h"

#include <string.h>

enum { NATIVE_TERMS_PER_STEP = 20 };

/* The constants that a rewritten kernel needs, until it is ready for them. */
typedef struct Constants {
    Vec(Buffer *) params;
    TensorList tensors;
} Constants;

/* The member of each channel's scaling at `offset`: a number if all are equal, and else an element. */
static const Expr *per_channel(Context *cx, const Epilogue *epilogue, const char *name, Type type, size_t offset,
                               Constants *constants)
{
    Tensor *tensor = tensor_new(cx, name, type, 1, &epilogue->channels);
    uint32_t *values = cx_alloc_data(cx, (size_t)tensor_bytes(tensor));
    bool varies = false;
    for (int64_t o = 0; values && o < epilogue->channels; o++) {
        memcpy(&values[o], (const char *)&epilogue->scalings[o] + offset, sizeof *values);
        varies |= values[o] != values[0];
    }
    if (!varies)
        return values ? expr_const(cx, type, scalar_load(type, values, 0)) : expr_poison();
    tensor->data = values;
    vec_push(cx, &constants->params, tensor_as_buffer(cx, "", tensor));
    vec_push(cx, &constants->tensors, tensor);
    return AT(cx, vec_last(constants->params), epilogue->channel);
}

static const Expr *add_first(Context *cx, const Expr *first, const Expr *terms)
{
    return expr_is_op(terms, OP_ADD) ? expr_add(cx, add_first(cx, first, terms->args[0]), terms->args[1])
                                     : expr_add(cx, first, terms);
}

static const Expr *scaled_total(Context *cx, const Epilogue *epilogue, const Expr *bias, Constants *constants)
{
    const Expr *scale = per_channel(cx, epilogue, "scale", TYPE_F32, offsetof(Scaling, scale), constants);
    const Expr *value = FORMULA(cx, "i8(rint(f32(a) * b))", add_first(cx, bias, epilogue->total), scale);
    if (epilogue->limits.min > INT8_MIN)
        value = expr_with(cx, OP_MAX, value, epilogue->limits.min);
    return epilogue->limits.max < INT8_MAX ? expr_with(cx, OP_MIN, value, epilogue->limits.max) : value;
}

/* The new constants take the places, and so the names, of those that are no longer read. */
static void set_body(Context *cx, Layer *layer, const Stmt *body, const Constants *constants)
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
    for (int i = 0; i < constants->params.count; i++) {
        Tensor *tensor = constants->tensors.items[i];
        constants->params.items[i]->name = map_claim_name(cx, &names, tensor->name);
        tensor->name = cx_format(cx, "%s_%s", layer->name, tensor->name);
        vec_push(cx, &kernel->params, constants->params.items[i]);
        vec_push(cx, &inputs, tensor);
    }
    kernel->input_count = inputs.count;
    vec_push(cx, &kernel->params, vec_last(old->params));
    layer->kernel = kernel;
    layer->inputs = inputs;
}

static void round_once(Context *cx, Layer *layer, const Epilogue *epilogue)
{
    Constants constants = {0};
    const Expr *bias = per_channel(cx, epilogue, "bias", TYPE_I32, offsetof(Scaling, nearest), &constants);
    Stmt *store = stmt_clone(cx, epilogue->store);
    store->store.value = scaled_total(cx, epilogue, bias, &constants);
    set_body(cx, layer, stmt_replace(cx, layer->kernel->body, epilogue->store, store), &constants);
}

bool rewrite_requantization(const Rewriting *rewriting, bool may_change_results)
{
    Context *cx = rewriting->cx;
    Layer *layer = rewriting->layer;
    Epilogue epilogue;
    if (!may_change_results || !epilogue_read(cx, layer, &epilogue))
        return false;
    const char *why_not = epilogue_fit(cx, layer, &epilogue, NATIVE_TERMS_PER_STEP);
    for (int64_t o = 0; !why_not && o < epilogue.channels; o++)
        if (!epilogue.scalings[o].is_near)
            why_not = "a result could be off by more than a step";
    remarks_add(cx, &layer->remarks, (Remark){REMARK_FORM, "the accelerator's rounding", why_not, NULL});
    if (why_not || cx->failed)
        return false;
    round_once(cx, layer, &epilogue);
    layer->rounding = REQUANTIZE_SCALE;
    return true;
}
