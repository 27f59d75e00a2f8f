/* The harness for a target: runtime/harness.c, with the code from runtime/port/ for the system that it will run on. */
#ifndef TENON_RUN_PORT_H
#define TENON_RUN_PORT_H

#include "run/toolchain.h"

void port_describe(const Toolchain *toolchain, const Graph *graph, Digest *key); /* for the cache */

/* Writes its files to `folder`, and returns what the linker needs besides the model. */
NameList port_prepare(const Toolchain *toolchain, const Graph *graph, const char *folder);

#endif
