/* Where tensors lie in the part of main memory that an accelerator reaches, if the model keeps that from run to run.
 *
 *     | one layer's own buffers, then its staged tensors | tensors between layers | constants |
 *
 * A *resident* tensor lies only there, or is a constant that is copied there once. Any other that the device must reach
 * is *staged*: copied in before its layer or out after it: the caller's tensors, and what does not fit. */
#ifndef TENON_MEMORY_DEVICE_H
#define TENON_MEMORY_DEVICE_H

#include "graph/graph.h"

typedef struct DevicePlan {
    const Memory *memory;
    int64_t bytes;
    TensorList constants; /* that are resident */
    Map residents;        /* a tensor's home -> int64_t, its offset */
    Map operands;         /* layer -> a DeviceOperand for each parameter of its lowered kernel */
} DevicePlan;

typedef struct DeviceOperand {
    Tensor *tensor;
    bool is_reached, is_staged; /* by the device */
    int64_t offset_bytes;       /* if it is reached */
} DeviceOperand;

/* NULL if no layer uses such a device, and after an error. */
const DevicePlan *memory_plan_device(Context *cx, const Graph *graph, const Device *device);

/* Of a resident tensor, or of a part of one; else -1. `plan` may be NULL. */
int64_t device_plan_offset(const DevicePlan *plan, Tensor *tensor);

#endif
