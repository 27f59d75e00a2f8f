/* The C that stands for a target's accelerator: Tenon's own for it, the description's, or a generated simulator's. */
#ifndef TENON_RUN_DEVICE_RUNTIME_H
#define TENON_RUN_DEVICE_RUNTIME_H

#include "run/files.h"
#include "target/target.h"

typedef struct DeviceRuntime {
    OutputFileList files; /* Tenon's own, to be written */
    NameList sources;     /* to be compiled, those and the user's */
    NameList flags;
    bool has_counters; /* it implements runtime/simulator.h */
} DeviceRuntime;

/* With Tenon's files under `folder`. Empty if the target has no accelerator, or nothing for it unless `simulates`.
 * If it `replays`, a folder replay/ takes the place of simulator/. */
DeviceRuntime device_runtime(Context *cx, const Target *target, bool simulates, bool replays, const char *folder);

#endif
