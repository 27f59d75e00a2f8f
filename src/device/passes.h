/* The passes of lowering that concern an accelerator, in order. They know a device only from its description, and leave
 * a kernel that does not use one as it is. */
#ifndef TENON_DEVICE_PASSES_H
#define TENON_DEVICE_PASSES_H

#include "ir/range.h"
#include "target/target.h"

typedef const Proc *DevicePass(Context *cx, const Proc *proc, const Target *target);

DevicePass device_forget_controls; /* so that a lowered kernel can be read back and lowered again */
DevicePass device_select;          /* after loops are cut */
DevicePass device_stage;
DevicePass device_order;       /* after buffers are placed */
DevicePass device_follow_rows; /* the last part of that */
DevicePass device_configure;
DevicePass device_bracket;

/* While loops are cut: calls for a nest that copies to the device and pads with zeros, or NULL. */
const Stmt *device_select_padding(Context *cx, const Target *target, const Scope *scope, const Stmt *nest);

/* A call of the device's control of this name, with up to two numbers; empty if it has none. */
const Stmt *control_call(Context *cx, const Device *device, const char *name, int64_t first, int64_t second);

#endif
