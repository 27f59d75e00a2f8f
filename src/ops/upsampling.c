#include "ops/upsampling.h"

#include "ir/linear.h"

static int64_t position_of(const Upsampling *upsampling, int64_t at, int64_t tap)
{
    return floor_div(at + upsampling->offsets[tap], upsampling->factor);
}

static bool is_inside(const Upsampling *upsampling, int64_t position)
{
    return position >= 0 && position < upsampling->input;
}

static bool fits(const Upsampling *upsampling, const int32_t *positions, int64_t taps)
{
    for (int64_t at = 0; at < upsampling->input * upsampling->factor; at++)
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t position = position_of(upsampling, at, tap), wanted = positions[at * taps + tap];
            position = is_inside(upsampling, position) ? position : position_of(upsampling, at, !tap);
            if (!is_inside(upsampling, position) || (wanted >= 0 && wanted != position))
                return false;
        }
    return true;
}

Upsampling upsampling_fit(const int32_t *positions, int64_t taps, int64_t input, int64_t output)
{
    int64_t factor = output / input;
    /* The first tap lags where pixels count from their centres. A second that is rounded up follows it more closely. */
    for (int form = 0; taps <= 2 && factor > 1 && output % input == 0 && form < (taps > 1 ? 4 : 1); form++) {
        int64_t first = form / 2 ? -(factor / 2) : 0, second = taps > 1 ? first + factor - form % 2 : first;
        Upsampling upsampling = {input, factor, {first, second}};
        if (fits(&upsampling, positions, taps))
            return upsampling;
    }
    return (Upsampling){0};
}

const Expr *upsampling_read(Context *cx, const Upsampling *upsampling, int tap, const Buffer *x, Subscripts source,
                            int axis)
{
    const Expr *at = source.at[axis], *elements[2];
    for (int i = 0; i < 2; i++) {
        source.at[axis] = expr_with(cx, OP_DIV, plus_constant(cx, at, upsampling->offsets[i]), upsampling->factor);
        elements[i] = expr_load(cx, x, source.at);
    }
    int64_t offset = upsampling->offsets[tap];
    if (!offset)
        return elements[tap];
    const Expr *inside = offset < 0 ? expr_with(cx, OP_GE, at, -offset)
                                    : expr_with(cx, OP_LT, at, upsampling->input * upsampling->factor - offset);
    return expr_select(cx, inside, elements[tap], elements[!tap]);
}
