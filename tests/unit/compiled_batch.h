/* Runs many lowered kernels as C, in one program, since starting the compiler costs more than a small kernel does. */
#ifndef TENON_TESTS_COMPILED_BATCH_H
#define TENON_TESTS_COMPILED_BATCH_H

#include "compile/compile.h"

typedef struct CompiledCall {
    const Proc *lowered;
    void **arguments; /* they hold the results afterwards */
} CompiledCall;

typedef struct CompiledBatch {
    Context *cx;
    const LowerOptions *options;
    Vec(CompiledCall) calls;
} CompiledBatch;

/* Honours CC and CFLAGS. A warning is an error. After an error the program's folder stays, and the message names it. */
bool compiled_batch_run(CompiledBatch *batch);

#endif
