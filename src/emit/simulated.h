/* The model's side of the simulator that Tenon makes from a description: see runtime/described/device.h. */
#ifndef TENON_EMIT_SIMULATED_H
#define TENON_EMIT_SIMULATED_H

#include "emit/emitter.h"

/* False, with nothing done, unless the file simulates the device and this calls it. */
bool emit_simulated_stmt(Emitter *emitter, const Stmt *stmt);

#endif
