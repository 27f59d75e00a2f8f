/* The libFuzzer harness for every reader; tests/fuzz/run starts it. It works in the current folder.
 *
 *     fuzz --kind=tflite --seconds=900 CORPUS
 *
 * Time is CPU time, so a busy machine changes nothing. An input that takes long is interrupted, as a user would
 * interrupt it, and is a fault only if it then fails to stop. */
#include "../unit/readers.h"
#include "mutate.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>

enum { PATIENCE_SECONDS = 1, SECONDS_TO_STOP = 10 };

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size_bytes, size_t capacity, unsigned seed);

static char path[64] = "input.tn";
static double budget_seconds = 60;
static long long accepted_count;
static TnContext *volatile context;
static volatile sig_atomic_t was_interrupted;

static void lose_patience(int signal_number)
{
    (void)signal_number;
    if (was_interrupted)
        abort();
    was_interrupted = 1;
    tn_interrupt(context);
}

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    for (int i = 1; i < *argc; i++) {
        const char *argument = (*argv)[i], *value = strchr(argument, '=');
        if (!strncmp(argument, "--kind=", strlen("--kind=")))
            snprintf(path, sizeof path, "input.%s", value + 1);
        if (!strncmp(argument, "--seconds=", strlen("--seconds=")))
            budget_seconds = strtod(value + 1, NULL);
    }
    return sigaction(SIGPROF, &(struct sigaction){.sa_handler = lose_patience, .sa_flags = SA_RESTART}, NULL);
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size_bytes, size_t capacity, unsigned seed)
{
    return mutate(strchr(path, '.') + 1, bytes, size_bytes, capacity, seed);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    (void)remove(path); /* some file systems wait for the disk when a file is written over */
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(bytes, 1, size_bytes, file) != size_bytes || fclose(file))
        abort();
    context = tn_context_create();
    was_interrupted = 0;
    setitimer(ITIMER_PROF, &(struct itimerval){{SECONDS_TO_STOP, 0}, {PATIENCE_SECONDS, 0}}, NULL);
    TnStatus status = read_and_build(context, path, (int)(size_bytes % SETUP_COUNT), "built");
    setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
    if (status && !*tn_error(context))
        abort();
    tn_context_destroy(context);
    accepted_count += !status;
    if ((double)clock() / CLOCKS_PER_SEC > budget_seconds) {
        (void)fprintf(stderr, "inputs accepted: %lld\n", accepted_count);
        (void)raise(SIGUSR1); /* libFuzzer's signal to finish */
    }
    return 0;
}
