#include "cli.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { GRACE_SECONDS = 3 };

typedef struct Allocation {
    struct Allocation *earlier;
    max_align_t items[];
} Allocation;

/* What a signal handler and `finish` need. */
static TnContext *context;
static Allocation *allocations;
static volatile sig_atomic_t caught_signal;

void fail(Exit status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("tenon: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    finish(status);
}

/* A message that starts with "file:line:" stays so, for editors to follow. */
static bool has_location(const char *message)
{
    const char *colon = message + strcspn(message, ":\n");
    size_t digits = *colon == ':' ? strspn(colon + 1, "0123456789") : 0;
    return digits && colon[1 + digits] == ':';
}

void check(TnStatus status)
{
    if (status == TN_OK)
        return;
    print_line(has_location(tn_error(context)) ? "" : "tenon: ", tn_error(context));
    finish(status == TN_BAD_ARGUMENT ? EXIT_USAGE : EXIT_REFUSED);
}

void *allocate(int count, size_t item_bytes)
{
    Allocation *allocation = calloc(1, sizeof(Allocation) + ((size_t)count + 1) * item_bytes);
    if (!allocation)
        fail(EXIT_REFUSED, "out of memory");
    allocation->earlier = allocations;
    allocations = allocation;
    return allocation->items;
}

char *copy_start(const char *word, size_t length)
{
    return memcpy(allocate((int)length, 1), word, length);
}

static void interrupt(int number)
{
    caught_signal = number;
    tn_interrupt(context);
    alarm(GRACE_SECONDS);
}

/* The first signal gives the library a little time to clean up; a second one ends the program at once. */
static void handle_signals(void (*handler)(int))
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (int i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESETHAND}, before;
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
    }
}

void finish(Exit status)
{
    handle_signals(SIG_DFL);
    tn_context_destroy(context);
    for (Allocation *earlier; allocations; allocations = earlier) {
        earlier = allocations->earlier;
        free(allocations);
    }
    if (caught_signal)
        raise(caught_signal);
    if (fflush(stdout) == 0 && !ferror(stdout))
        exit((int)status);
    fprintf(stderr, "tenon: cannot write to standard output: %s\n", strerror(errno));
    exit(EXIT_REFUSED);
}

static bool is_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static void perform_command(const char *name, int count, char **words, bool wants_help)
{
    Invocation invocation = {context, .command = parse_command_name(context, name)};
    for (int i = 0; i < count && strcmp(words[i], "--") != 0; i++)
        wants_help = wants_help || is_help(words[i]);
    if (wants_help) {
        print_command_help(invocation.command);
        return;
    }
    parse_arguments(&invocation, count, words);
    commands[invocation.command].perform(&invocation);
}

static void perform(int count, char **words)
{
    static const char *const lone_options[] = {"--help", "--version"};
    if (count == 0)
        fail(EXIT_USAGE, "no command was given; `tenon --help` lists them");
    bool wants_help = is_help(words[0]) || strcmp(words[0], "help") == 0;
    if (wants_help && count > 1)
        perform_command(words[1], 0, NULL, true);
    else if (wants_help)
        print_help();
    else if (words[0][0] != '-')
        perform_command(words[0], count - 1, words + 1, false);
    else if (count > 1)
        fail(EXIT_USAGE, "expected a command before `%s`; `tenon --help` lists them", words[0]);
    else if (strcmp(words[0], "--version") == 0)
        printf("tenon %s\n", tn_version());
    else
        fail(EXIT_USAGE, "unknown option `%s`%s", words[0],
             tn_suggest(context, words[0], lone_options, COUNT_OF(lone_options)));
}

int main(int count, char **words)
{
    context = tn_context_create();
    if (!context)
        fail(EXIT_REFUSED, "out of memory");
    signal(SIGXFSZ, SIG_IGN); /* a write past the limit on file sizes then fails like any other */
    handle_signals(interrupt);
    perform(count - 1, words + 1);
    finish(EXIT_OK);
}
