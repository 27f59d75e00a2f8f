/* Running other programs, without a shell. */
#ifndef TENON_RUN_PROCESS_H
#define TENON_RUN_PROCESS_H

#include "base/vec.h"

/* Splits at white space outside quotes. Nothing is expanded. */
NameList process_split_words(Context *cx, const char *text);

/* Where the program of this name is, along PATH; NULL, and no error, if nowhere. */
const char *process_find(Context *cx, const char *name);

/* Takes, as they come, the lines that a command writes to PROCESS_TAP_PATH. */
typedef struct ProcessTap {
    void (*read_line)(void *state, const char *line);
    void *state;
} ProcessTap;
#define PROCESS_TAP_PATH "/dev/fd/3"

typedef struct ProcessEnd {
    const char *failure; /* such as "exited with status 1"; NULL if it succeeded */
    int signal;          /* that ended it, or 0 */
} ProcessEnd;

/* Runs a command to its end. What it prints goes to the file `log_path`, or if that is NULL to our standard error. The
 * context fails only if the command could not be started, or on an interrupt, which stops it. `tap` may be NULL. */
ProcessEnd process_run(Context *cx, NameList words, const char *log_path, const ProcessTap *tap);

double process_clock_seconds(void); /* since some fixed moment */

#endif
