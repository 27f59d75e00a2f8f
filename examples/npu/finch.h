/* Finch's driver. */
#ifndef FINCH_H
#define FINCH_H

#include <stdint.h>

typedef enum FinchOperation { FINCH_CONV, FINCH_DEPTHWISE, FINCH_MAX_POOL } FinchOperation;

typedef struct FinchImage {
    int8_t *data;
    int32_t height, width, channels, row_bytes, pixel_bytes;
} FinchImage;

typedef struct FinchCommand {
    FinchOperation operation;
    FinchImage output, input;
    const int8_t *weights;
    const int32_t *bias, *scale;
    const int8_t *shift;
    int32_t rows, columns, stride_y, stride_x, top, left; /* of the window */
    int32_t pad, zero, least, most;
} FinchCommand;

void finch_submit(const FinchCommand *command); /* copies it into the queue */
void finch_wait(void);

#endif
