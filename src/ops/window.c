#include "ops/window.h"

#include "ir/linear.h"
#include "syntax/print.h"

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

int64_t window_same_padding(Context *cx, int64_t input, int64_t span, int64_t stride)
{
    if (size_is_open(input) && !size_divides(cx, stride, input))
        cx_fail(cx, "with a stride, `same` padding would vary with the size %s; give the padding, or --dim one value",
                print_size(cx, input));
    return int64_max(span - 1 - (size_is_open(input) ? stride - 1 : floor_mod(input - 1, stride)), 0);
}

/* A window of two is padded only at the end, where more does no harm. */
static void pad_to_same_size(Context *cx, WindowAxis *axis)
{
    int64_t span = window_span(axis);
    int64_t total =
        window_same_padding(cx, axis->input, span, span <= 2 && size_is_open(axis->input) ? 1 : axis->stride);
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
        pad_to_same_size(cx, &window->axes[0]);
        pad_to_same_size(cx, &window->axes[1]);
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
        int64_t room = size_add(cx, axis->input, axis->before + axis->after - window_span(axis));
        if (size_range(cx, room).min < 0)
            return cx_fail(cx, "the window's %s is %" PRId64 ", which does not fit in `%s`: that is %s",
                           axis == window->axes ? "height" : "width", window_span(axis), x->name,
                           tensor_type_text(cx, x));
        axis->output = size_add(cx, size_apply(cx, OP_DIV, room, axis->stride), 1);
        axis->after = size_is_open(room) ? axis->after : int64_max(axis->after - room % axis->stride, 0);
    }
    return true;
}

void window_set_shape(const Window *window, int64_t batch, int64_t channels, Tensor *result)
{
    take_shape(result,
               &(Tensor){.rank = 4, .shape = {batch, window->axes[0].output, window->axes[1].output, channels}});
}

Tap define_tap(Definition *definition, const char *names, const Window *window)
{
    Context *cx = definition->cx;
    Tap tap = {.inside = expr_bool(cx, true)};
    definition->current = define_axes(definition, names, definition->result);
    for (int i = 0; i < 2; i++) {
        const WindowAxis *axis = &window->axes[i];
        const Expr *start = times_constant(cx, definition->current.at[1 + i], axis->stride);
        tap.over[i] = define_index(definition, i ? "s" : "r", axis->taps);
        const Expr *padded = expr_add(cx, start, times_constant(cx, tap.over[i], axis->dilation));
        tap.source[i] = plus_constant(cx, padded, -axis->before);
        if (axis->before)
            tap.inside = expr_and(cx, tap.inside, expr_with(cx, OP_GE, padded, axis->before));
        if (axis->after)
            tap.inside = expr_and(
                cx, tap.inside, expr_binary(cx, OP_LT, padded, size_expr(cx, size_add(cx, axis->before, axis->input))));
    }
    return tap;
}
