/* Several operations in one store, for a device whose instructions do one at a time. */
#ifndef TENON_DEVICE_STEPS_H
#define TENON_DEVICE_STEPS_H

#include "ir/device.h"
#include "schedule/matching/select.h"

/* Calls that do what `nest` does, or NULL. They may overwrite those of `spent` that it reads. */
const Stmt *select_in_steps(Context *cx, Selector *selector, const Device *device, const Scope *scope, const Stmt *nest,
                            BufferList spent);

#endif
