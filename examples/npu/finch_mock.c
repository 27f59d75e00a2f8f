/* Stands for Finch's driver and hardware: each command is carried out at once. */
#include "finch.h"

static int8_t *pixel(const FinchImage *image, int32_t row, int32_t column)
{
    return image->data + row * image->row_bytes + column * image->pixel_bytes;
}

static int32_t input_at(const FinchCommand *command, int32_t row, int32_t column, int32_t channel)
{
    const FinchImage *input = &command->input;
    int is_inside = row >= 0 && row < input->height && column >= 0 && column < input->width;
    return is_inside ? pixel(input, row, column)[channel] : command->pad;
}

static int8_t finish(const FinchCommand *command, int32_t total, int32_t channel)
{
    int64_t high = ((int64_t)total * command->scale[channel] + (1 << 30)) >> 31;
    int64_t half = (int64_t)1 << (command->shift[channel] - 1);
    int64_t value = ((high + half - (high < 0)) >> command->shift[channel]) + command->zero;
    return (int8_t)(value < command->least ? command->least : value > command->most ? command->most : value);
}

static int8_t result_at(const FinchCommand *command, int32_t h, int32_t v, int32_t o)
{
    int32_t channels = command->input.channels, total = command->operation == FINCH_MAX_POOL ? INT8_MIN : 0;
    for (int32_t tap = 0; tap < command->rows * command->columns; tap++) {
        int32_t row = h * command->stride_y + tap / command->columns - command->top;
        int32_t column = v * command->stride_x + tap % command->columns - command->left;
        if (command->operation == FINCH_MAX_POOL && input_at(command, row, column, o) > total)
            total = input_at(command, row, column, o);
        if (command->operation == FINCH_DEPTHWISE)
            total += input_at(command, row, column, o) * command->weights[tap * channels + o];
        for (int32_t c = 0; command->operation == FINCH_CONV && c < channels; c++)
            total += input_at(command, row, column, c) *
                     command->weights[(o * command->rows * command->columns + tap) * channels + c];
    }
    if (command->operation == FINCH_MAX_POOL)
        return (int8_t)total;
    return finish(command, total + command->bias[o], o);
}

void finch_submit(const FinchCommand *command)
{
    for (int32_t h = 0; h < command->output.height; h++)
        for (int32_t v = 0; v < command->output.width; v++)
            for (int32_t o = 0; o < command->output.channels; o++)
                pixel(&command->output, h, v)[o] = result_at(command, h, v, o);
}

void finch_wait(void)
{
}
