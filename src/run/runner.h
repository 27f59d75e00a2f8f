/* How a compiled model is started: by itself, or by the command that the user or its target gives. */
#ifndef TENON_RUN_RUNNER_H
#define TENON_RUN_RUNNER_H

#include "run/process.h"
#include "run/toolchain.h"

/* Leaves `*runner` empty if the image runs by itself. Fails if this machine has no way to run it. */
bool runner_choose(Context *cx, const BuildOptions *options, NameList *runner);

/* The target's counting runner, if that is installed and the user named none; else `usual`. */
NameList runner_for_measuring(Context *cx, const BuildOptions *options, NameList usual);

/* What this machine lacks in order to compile and run code for the target, or NULL. */
const char *runner_missing_on_host(Context *cx, const Target *target);

typedef struct RunnerLog {
    const char *text; /* that it printed */
    int signal;       /* that ended it, or 0 */
} RunnerLog;

/* Returns the response, or NULL after an error. If `log` is given, what the runner prints goes there. */
const uint8_t *runner_exchange(Context *cx, NameList runner, const char *image, const void *request,
                               size_t request_bytes, size_t *response_bytes, RunnerLog *log, const ProcessTap *tap);

#endif
