/* A request to the harness and its response, which docs/firmware.md describes. */
#ifndef TENON_RUN_EXCHANGE_H
#define TENON_RUN_EXCHANGE_H

#include "base/text.h"
#include "run/program.h"

typedef enum Watch { WATCH_NOTHING, WATCH_TENSORS, WATCH_RECORD, WATCH_REPLAY, WATCH_COMBINE, WATCH_STRETCHES } Watch;

typedef struct Response {
    Context *cx;
    const uint8_t *next;
    size_t left_bytes;
} Response;

void request_add_word(Text *request, int64_t word);
void request_add_case(Text *request, const Program *program, const Cases *inputs, int64_t which_case);
Text request_begin(const Program *program, int64_t cases, Watch watch, int64_t timing_ns);

/* Fails if a position was outside its tensor. */
bool request_send(const Program *program, Text request, bool is_stacked, Response *response);

const void *response_take(Response *response, int64_t bytes); /* NULL after an error */
int64_t response_word(Response *response);
const char *response_text(Response *response);

#endif
