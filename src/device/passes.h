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

/* The most that any call asks of this buffer's address; 0 if the device never reaches it in main memory. */
int device_alignment_needed(Context *cx, const Stmt *body, const Buffer *buffer);

/* What a kernel's own, placed buffers take of the memory with a `pointer`, which may be NULL. */
int64_t device_own_bytes(Context *cx, const Stmt *body, const Memory *staging);

/* A call of the device's control of this name, with up to two numbers; empty if it has none. */
const Stmt *control_call(Context *cx, const Device *device, const char *name, int64_t first, int64_t second);

#endif
