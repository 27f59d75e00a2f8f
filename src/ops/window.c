#include "ops/window.h"

bool attribute_pair(Context *cx, const Layer *layer, const char *keyword, int64_t *pair)
{
    int64_t values[MAX_RANK];
    int count = attribute_integers(cx, layer, keyword, 1, values);
    if (count < 0)
        return !cx->failed;
    if (count != 1 && count != 2)
        return attribute_fail(cx, attribute_find(layer, keyword), "`%s` must be [height, width], or one number",
                              keyword);
    pair[0] = values[0];
    pair[1] = values[count - 1];
    return true;
}

int64_t window_span(const WindowAxis *axis)
{
    return (axis->taps - 1) * axis->dilation + 1;
}

static int64_t at_least_zero(int64_t value)
{
    return value > 0 ? value : 0;
}

static void pad_to_same_size(WindowAxis *axis)
{
    int64_t positions = (axis->input + axis->stride - 1) / axis->stride;
    int64_t total = at_least_zero((positions - 1) * axis->stride + window_span(axis) - axis->input);
    axis->before = total / 2;
    axis->after = total - axis->before;
}

static bool read_padding(Context *cx, const Layer *layer, Window *window)
{
    const Value *padding = attribute_find(layer, "padding");
    if (padding && padding->kind == VALUE_LIST) {
        int64_t sides[MAX_RANK];
        if (attribute_integers(cx, layer, "padding", 0, sides) != 4)
            return attribute_fail(cx, padding, "`padding` must be valid, same or [top, left, bottom, right]");
        for (int i = 0; i < 2; i++) {
            window->axes[i].before = sides[i];
            window->axes[i].after = sides[2 + i];
        }
    } else if (attribute_choice(cx, layer, "padding", "valid same") == 1) {
        pad_to_same_size(&window->axes[0]);
        pad_to_same_size(&window->axes[1]);
    }
    return !cx->failed;
}

bool window_of(Context *cx, const Layer *layer, const int64_t *taps, Window *window)
{
    const Tensor *x = layer->inputs.items[0];
    int64_t stride[2] = {1, 1}, dilation[2] = {1, 1};
    if (!attribute_pair(cx, layer, "stride", stride) || !attribute_pair(cx, layer, "dilation", dilation))
        return false;
    for (int i = 0; i < 2; i++) {
        if (taps[i] > INT32_MAX / dilation[i])
            return cx_fail(cx, "the window is too large: it spans more than 2^31 elements");
        window->axes[i] = (WindowAxis){x->shape[1 + i], taps[i], stride[i], dilation[i], 0, 0, 0};
    }
    if (!read_padding(cx, layer, window))
        return false;
    for (WindowAxis *axis = window->axes; axis < window->axes + 2; axis++) {
        int64_t room = axis->before + axis->input + axis->after - window_span(axis);
        if (room < 0)
            return cx_fail(cx, "the window's %s is %" PRId64 ", which does not fit in `%s`: that is %s",
                           axis == window->axes ? "height" : "width", window_span(axis), x->name,
                           tensor_type_text(cx, x));
        axis->output = room / axis->stride + 1;
        axis->after = at_least_zero(axis->after - room % axis->stride);
    }
    return true;
}

bool window_pads(const Window *window)
{
    return window->axes[0].before || window->axes[0].after || window->axes[1].before || window->axes[1].after;
}

void window_set_shape(const Window *window, int64_t batch, int64_t channels, Tensor *result)
{
    result->rank = 4;
    result->shape[0] = batch;
    result->shape[1] = window->axes[0].output;
    result->shape[2] = window->axes[1].output;
    result->shape[3] = channels;
}

const char *window_taps(Context *cx, const Window *window)
{
    return cx_format(cx, "r < %" PRId64 ", s < %" PRId64, window->axes[0].taps, window->axes[1].taps);
}

void window_position(Context *cx, const Window *window, const char **position)
{
    for (int i = 0; i < 2; i++)
        position[i] = cx_format(cx, "%s + %s", times_constant(cx, i ? "v" : "h", window->axes[i].stride),
                                times_constant(cx, i ? "s" : "r", window->axes[i].dilation));
}

const char *window_inside(Context *cx, const Window *window, const char *const *position)
{
    NameList inside = {0};
    for (int i = 0; i < 2; i++) {
        const WindowAxis *axis = &window->axes[i];
        if (axis->before)
            vec_push(cx, &inside, cx_format(cx, "%s >= %" PRId64, position[i], axis->before));
        if (axis->after)
            vec_push(cx, &inside, cx_format(cx, "%s < %" PRId64, position[i], axis->before + axis->input));
    }
    return inside.count ? text_join(cx, inside, " and ") : NULL;
}

const char *window_element(Context *cx, const Window *window, const char *const *position, const char *channel)
{
    return cx_format(cx, "x[n, %s, %s, %s]", plus_constant(cx, position[0], -window->axes[0].before),
                     plus_constant(cx, position[1], -window->axes[1].before), channel);
}

const char *window_read(Context *cx, const Window *window, const char *const *position, const char *before_element,
                        const char *after_element, const char *padding)
{
    const char *inside = window_inside(cx, window, position);
    const char *element =
        cx_format(cx, "%s%s%s", before_element, window_element(cx, window, position, "c"), after_element);
    return inside ? cx_format(cx, "if %s then %s else %s", inside, element, padding) : element;
}
