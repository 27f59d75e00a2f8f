#include "cli.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { GRACE_SECONDS = 3 };

/* A signal handler can reach nothing else. */
static TnContext *running_context;
static volatile sig_atomic_t caught_signal;

Exit fail(Exit status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("tenon: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    return status;
}

/* A message that starts with "file:line:" stays so, for editors to follow. */
static bool has_location(const char *message)
{
    const char *colon = message + strcspn(message, ":\n");
    size_t digits = *colon == ':' ? strspn(colon + 1, "0123456789") : 0;
    return digits && colon[1 + digits] == ':';
}

Exit check(const Invocation *invocation, TnStatus status)
{
    if (status == TN_OK)
        return EXIT_OK;
    const char *message = tn_error(invocation->context);
    fprintf(stderr, "%s%s\n", has_location(message) ? "" : "tenon: ", message);
    return status == TN_BAD_ARGUMENT ? EXIT_USAGE : EXIT_REFUSED;
}

void *allocate(int count, size_t item_bytes)
{
    void *items = calloc((size_t)count + 1, item_bytes);
    if (!items)
        exit(fail(EXIT_REFUSED, "out of memory"));
    return items;
}

char *copy_start(const char *word, size_t length)
{
    return memcpy(allocate((int)length, 1), word, length);
}

static void interrupt(int number)
{
    caught_signal = number;
    tn_interrupt(running_context);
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

static bool is_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static Exit perform_command(TnContext *context, const char *name, int count, char **words, bool wants_help)
{
    Invocation invocation = {.context = context};
    Exit status = parse_command_name(context, name, &invocation.command);
    if (status)
        return status;
    for (int i = 0; i < count && strcmp(words[i], "--") != 0; i++)
        wants_help = wants_help || is_help(words[i]);
    if (wants_help) {
        print_command_help(invocation.command);
        return EXIT_OK;
    }
    status = parse_arguments(&invocation, count, words);
    if (!status)
        status = commands[invocation.command].perform(&invocation);
    free_arguments(&invocation);
    return status;
}

static Exit perform(TnContext *context, int count, char **words)
{
    static const char *const lone_options[] = {"--help", "--version"};
    if (count == 0)
        return fail(EXIT_USAGE, "no command was given; `tenon --help` lists them");
    bool wants_help = is_help(words[0]) || strcmp(words[0], "help") == 0;
    if (wants_help && count > 1)
        return perform_command(context, words[1], 0, NULL, true);
    if (wants_help) {
        print_help();
        return EXIT_OK;
    }
    if (words[0][0] != '-')
        return perform_command(context, words[0], count - 1, words + 1, false);
    if (count > 1)
        return fail(EXIT_USAGE, "expected a command before `%s`; `tenon --help` lists them", words[0]);
    if (strcmp(words[0], "--version") != 0)
        return fail(EXIT_USAGE, "unknown option `%s`%s", words[0],
                    tn_suggest(context, words[0], lone_options, COUNT_OF(lone_options)));
    printf("tenon %s\n", tn_version());
    return EXIT_OK;
}

int main(int count, char **words)
{
    running_context = tn_context_create();
    if (!running_context)
        return fail(EXIT_REFUSED, "out of memory");
    signal(SIGXFSZ, SIG_IGN); /* a write past the limit on file sizes then fails like any other */
    handle_signals(interrupt);
    Exit status = perform(running_context, count - 1, words + 1);
    handle_signals(SIG_DFL);
    tn_context_destroy(running_context);
    if (caught_signal)
        raise(caught_signal);
    if (fflush(stdout) != 0 || ferror(stdout))
        return fail(EXIT_REFUSED, "cannot write to standard output: %s", strerror(errno));
    return status;
}
