/* Runs an image for RV32IM, with a clock that follows the description's `core`. */
#ifndef TENON_RUN_CORE_MODEL_H
#define TENON_RUN_CORE_MODEL_H

#include "base/text.h"
#include "target/custom.h"

/* As `runner_exchange`. A custom opcode gives 0, and the image's clock leaves out its own cycle: the caller adds the
 * instructions' costs. */
const uint8_t *core_model_exchange(Context *cx, const Core *core, const char *image, Text request,
                                   size_t *response_bytes);

#endif
