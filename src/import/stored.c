#include "import/stored.h"

#include "base/text.h"
#include "ops/operator.h"

const View *build_widened(Builder *builder, ArgumentList arguments)
{
    Context *cx = builder->cx;
    Layer *layer = layer_on_views(builder, "widen", arguments);
    const char *name = cx->failed ? "" : cx_format(cx, "%s_wide", layer->inputs.items[0]->name);
    return view_of(cx, graph_add_call(cx, builder->graph, layer, &(Tensor){.name = name}));
}

const View *build_dequantized(Builder *builder, const View *quantized, bool rounds_data)
{
    Context *cx = builder->cx;
    Tensor *whole = view_tensor(builder, quantized);
    Quantization own = whole ? whole->quantization : (Quantization){0};
    void *zero_points = own.count ? cx_alloc_data(cx, (size_t)own.count * (size_t)type_bytes(whole->type)) : NULL;
    if (!zero_points)
        return cx->failed ? view_poison(cx) : quantized;
    bool has_zero_points = false;
    for (int i = 0; i < own.count; i++) {
        scalar_store(whole->type, zero_points, i, (Scalar){.integer = own.zero_points[i]});
        has_zero_points |= own.zero_points[i] != 0;
    }
    int64_t shape[MAX_RANK];
    for (int axis = 0; axis < whole->rank; axis++)
        shape[axis] = axis == own.axis ? own.count : 1;
    int rank = own.count > 1 ? whole->rank : 0;
    const View *scales = view_constant(cx, TYPE_F32, rank, shape, own.scales);
    scales->base->name = cx_format(cx, "%s_scale", whole->name);
    const View *zeros = has_zero_points ? view_constant(cx, whole->type, rank, shape, zero_points) : NULL;
    const View *plain = build_relabelled(builder, view_of(cx, whole), (Quantization){0});
    return build_widened(builder, ARGUMENTS(plain, scales, zeros, with_flag("rounds_data", rounds_data)));
}

uint8_t *unpack_bits(Context *cx, const uint8_t *bytes, int64_t count, int bits)
{
    uint8_t *elements = bytes ? cx_alloc_data(cx, (size_t)count + 1) : NULL;
    for (int64_t i = 0; elements && i < count; i++)
        elements[i] = (uint8_t)(bytes[i * bits / 8] >> i * bits % 8 & ((1 << bits) - 1));
    return elements;
}

const float *widen_halves(Context *cx, Type type, const void *halves, int64_t count)
{
    float *values = halves ? cx_alloc_data(cx, sizeof *values * (size_t)count) : NULL;
    for (int64_t i = 0; values && i < count; i++)
        values[i] = (float)scalar_load(type, halves, i).real;
    return values;
}

/* Others may need to see the numbers, in order to check or define themselves. */
static bool takes_any_tensor(const Layer *layer)
{
    return layer->op && (layer->op->properties & (OPERATOR_CONVOLUTION | OPERATOR_ELEMENTWISE) ||
                         text_has_word("matmul row_dot gather rnn gru lstm widen", layer->op->name));
}

void build_stored_forms(Builder *builder, StoredFinder *find, void *state)
{
    Context *cx = builder->cx;
    LayerList layers = builder->graph->layers;
    builder->graph->layers = (LayerList){0};
    Map found = {0};
    vec_each (layer, layers)
        vec_each (input, (*layer)->inputs) {
            if (!(*input)->data || (*input)->type != TYPE_F32 || tensor_elements(*input) < LEAST_STORED_ELEMENTS ||
                !takes_any_tensor(*layer) || cx_should_stop(cx))
                continue;
            const View *stored = map_get(&found, *input);
            if (!stored && (stored = find(builder, *layer, *input, state)))
                map_put(cx, &found, *input, stored);
            *input = stored && !cx->failed ? stored->base : *input;
        }
    vec_append(cx, &builder->graph->layers, layers);
}

static const View *find_halves(Builder *builder, const Layer *reader, Tensor *constant, void *wanted)
{
    (void)reader;
    Context *cx = builder->cx;
    Type type = *(const Type *)wanted;
    const float *values = constant->data;
    int64_t count = tensor_elements(constant), exact = 0;
    uint16_t *halves = cx_alloc_data(cx, sizeof *halves * (size_t)count);
    for (; halves && exact < count; exact++) {
        halves[exact] = half_bits(type, values[exact]);
        if (scalar_load(type, halves, exact).real != values[exact] && values[exact] == values[exact])
            break;
    }
    if (exact < count) {
        cx_release_data(cx, halves);
        return NULL;
    }
    const View *stored = view_constant(cx, type, constant->rank, constant->shape, halves);
    stored->base->name = constant->name;
    stored->base->owns_data = true;
    return build_widened(builder, ARGUMENTS(stored));
}

void build_stored_halves(Builder *builder)
{
    for (Type type = TYPE_F16; type <= TYPE_BF16 && !builder->cx->failed; type++)
        if (builder->half_types >> type & 1)
            build_stored_forms(builder, find_halves, &type);
}
