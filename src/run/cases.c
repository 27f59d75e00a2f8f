#include "run/cases.h"

#include "base/rng.h"
#include "import/npy.h"

#include <string.h>

enum { SMALL_INTEGER = 8 };

static bool has_shape_from(const Tensor *tensor, int first_axis, const Tensor *declared)
{
    return tensor->rank == first_axis + declared->rank &&
           memcmp(tensor->shape + first_axis, declared->shape, sizeof(int64_t) * (size_t)declared->rank) == 0;
}

static bool check_input(Context *cx, const Tensor *declared, const Tensor *given, const char *origin)
{
    bool right_shape = has_shape_from(given, 0, declared) || has_shape_from(given, 1, declared);
    if (given->type == declared->type && right_shape)
        return true;
    const char *types = given->type == declared->type
                            ? ""
                            : cx_format(cx, " (in NumPy's terms, %s and not %s)", npy_tensor_dtype(cx, declared),
                                        npy_tensor_dtype(cx, given));
    return cx_fail(cx, "wrong %s: the input `%s` is %s, but %s holds %s%s",
                   right_shape ? "type"
                   : *types    ? "type and shape"
                               : "shape",
                   declared->name, tensor_type_text(cx, declared), origin, tensor_type_text(cx, given), types);
}

/* Makes a stack of any input that is not one. */
static bool repeat_unstacked(Context *cx, TensorList declared, Cases *cases)
{
    for (int i = 0; i < declared.count; i++) {
        const Tensor *given = cases->tensors.items[i];
        Cases stack;
        if (given->rank > declared.items[i]->rank)
            continue;
        if (!cases_allocate(cx, (TensorList){.items = &declared.items[i], .count = 1}, cases->count, true, &stack))
            return false;
        for (int64_t c = 0; c < cases->count; c++)
            memcpy(cases_data(&stack, 0, c), given->data, (size_t)tensor_bytes(given));
        cases->tensors.items[i] = stack.tensors.items[0];
    }
    return true;
}

bool cases_of_inputs(Context *cx, const Graph *graph, TensorList given, NameList origins, Cases *cases)
{
    *cases = (Cases){.count = 1};
    if (given.count != graph->inputs.count)
        return cx_fail(cx, "the model has %d inputs, but got %d", graph->inputs.count, given.count);
    const char *first_stack = NULL;
    for (int i = 0; i < given.count; i++) {
        const char *origin = i < origins.count ? origins.items[i] : "the tensor given";
        Tensor *tensor = given.items[i];
        if (!check_input(cx, graph->inputs.items[i], tensor, origin))
            return false;
        vec_push(cx, &cases->tensors, tensor);
        if (tensor->rank == graph->inputs.items[i]->rank)
            continue;
        if (tensor->shape[0] == 0)
            return cx_fail(cx, "%s is a stack of no cases", origin);
        if (cases->stacked && tensor->shape[0] != cases->count)
            return cx_fail(cx, "the stacks differ: %s has %lld cases, but %s has %lld", first_stack,
                           (long long)cases->count, origin, (long long)tensor->shape[0]);
        first_stack = origin;
        cases->stacked = true;
        cases->count = tensor->shape[0];
    }
    return !cases->stacked || repeat_unstacked(cx, graph->inputs, cases);
}

bool cases_allocate(Context *cx, TensorList declared, int64_t count, bool stacked, Cases *cases)
{
    *cases = (Cases){.count = count, .stacked = stacked};
    vec_each (item, declared) {
        const Tensor *like = *item;
        if (like->rank + stacked > MAX_RANK || tensor_bytes(like) > MAX_BUFFER_BYTES / count)
            return cx_fail(cx, "a stack of %lld cases of `%s` is too large", (long long)count, like->name);
        Tensor *tensor =
            cx_make(cx, Tensor, .name = like->name, .type = like->type, .rank = like->rank + stacked, .shape = {count});
        memcpy(tensor->shape + stacked, like->shape, sizeof(int64_t) * (size_t)like->rank);
        tensor->data = cx_alloc_data(cx, (size_t)tensor_bytes(tensor));
        if (!tensor->data)
            return false;
        vec_push(cx, &cases->tensors, tensor);
    }
    return !cx->failed;
}

static Scalar random_scalar(Rng *rng, const Tensor *tensor, bool small)
{
    Type type = tensor->type;
    switch (type_class(type)) {
    case CLASS_FLOAT: return (Scalar){.real = (double)(rng_bits(rng) >> 40) / (1 << 23) - 1};
    case CLASS_BOOL: return (Scalar){.integer = rng_between(rng, 0, 1)};
    case CLASS_SIGNED:
    case CLASS_UNSIGNED: break;
    }
    int64_t least = type_class(type) == CLASS_SIGNED ? -SMALL_INTEGER : 0;
    int64_t value = small ? rng_between(rng, least, least + 2 * SMALL_INTEGER) : (int64_t)rng_bits(rng);
    return (Scalar){.integer = scalar_wrap(type, value)};
}

bool cases_random(Context *cx, TensorList declared, int64_t count, uint64_t seed, Cases *cases)
{
    if (!cases_allocate(cx, declared, count, count > 1, cases))
        return false;
    Rng rng = {seed};
    for (int64_t c = 0; c < count; c++) {
        for (int t = 0; t < declared.count; t++) {
            Type type = declared.items[t]->type;
            void *data = cases_data(cases, t, c);
            for (int64_t i = 0, elements = tensor_elements(declared.items[t]); i < elements; i++)
                scalar_store(type, data, i, random_scalar(&rng, declared.items[t], c % 2));
        }
    }
    return true;
}

Cases cases_part(Context *cx, const Cases *cases, int64_t first, int64_t count)
{
    if (!cases->stacked)
        return *cases;
    Cases part = {.count = count, .stacked = true};
    for (int t = 0; t < cases->tensors.count; t++) {
        Tensor *tensor = cx_copy(cx, cases->tensors.items[t], sizeof *tensor);
        tensor->shape[0] = count;
        tensor->data = cases_data(cases, t, first);
        vec_push(cx, &part.tensors, tensor);
    }
    return part;
}

Cases cases_last(Context *cx, const Cases *cases)
{
    return cases_part(cx, cases, cases->count - 1, 1);
}

void *cases_data(const Cases *cases, int tensor, int64_t which_case)
{
    const Tensor *stack = cases->tensors.items[tensor];
    return (char *)stack->data + tensor_bytes(stack) / cases->count * which_case;
}
