#include "run/process.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

extern char **environ;

enum { FIRST_PAUSE_NS = 100000, LONGEST_PAUSE_NS = 10000000, TAP_DESCRIPTOR = 3, TAP_BYTES = 1 << 14 };

typedef struct Pipe {
    const ProcessTap *tap; /* NULL if there is no pipe */
    int ends[2];
    char text[TAP_BYTES + 1];
    size_t length;
} Pipe;

NameList process_split_words(Context *cx, const char *text)
{
    static const char spaces[] = " \t\n";
    NameList words = {0};
    for (text += strspn(text, spaces); *text && !cx->failed; text += strspn(text, spaces)) {
        Text word = {.cx = cx};
        for (char quote = 0; *text && (quote || !strchr(spaces, *text)); text++) {
            if (*text == quote) {
                quote = 0;
            } else if (!quote && (*text == '"' || *text == '\'')) {
                quote = *text;
            } else {
                if (*text == '\\' && quote != '\'' && text[1])
                    text++;
                text_append(&word, text, 1);
            }
        }
        vec_push(cx, &words, text_string(&word));
    }
    return words;
}

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

const char *process_find(Context *cx, const char *name)
{
    if (strchr(name, '/'))
        return is_program(name) ? name : NULL;
    const char *folders = getenv("PATH");
    for (const char *start = folders ? folders : "/usr/bin:/bin";; start++) {
        int length = (int)strcspn(start, ":");
        const char *path = cx_format(cx, "%.*s%s%s", length, start, length ? "/" : "./", name);
        if (is_program(path))
            return path;
        start += length;
        if (!*start)
            return NULL;
    }
}

static int start(Context *cx, NameList words, const char *log_path, const Pipe *tapped, pid_t *child)
{
    char **arguments = cx_array(cx, char *, words.count + 1);
    memcpy(arguments, words.items, sizeof *arguments * (size_t)words.count);
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    if (log_path)
        error = posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log_path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    if (!error)
        error = posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    if (!error && tapped->tap)
        error = posix_spawn_file_actions_adddup2(&actions, tapped->ends[1], TAP_DESCRIPTOR);
    if (!error)
        error = posix_spawnp(child, arguments[0], &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

double process_clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int open_pipe(Pipe *tapped)
{
    if (pipe(tapped->ends) != 0)
        return errno;
    fcntl(tapped->ends[0], F_SETFL, O_NONBLOCK);
    fcntl(tapped->ends[0], F_SETFD, FD_CLOEXEC);
    fcntl(tapped->ends[1], F_SETFD, FD_CLOEXEC);
    return 0;
}

/* Returns whether there was anything to read. A line that outgrows the buffer loses its start. */
static bool drain(Pipe *tapped)
{
    bool has_read = false;
    while (tapped->tap) {
        size_t room = TAP_BYTES - tapped->length;
        ssize_t bytes = read(tapped->ends[0], tapped->text + tapped->length, room);
        if (bytes <= 0)
            break;
        has_read = true;
        char *line = tapped->text, *end = line + tapped->length + bytes;
        for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line))); line = newline + 1) {
            *newline = '\0';
            tapped->tap->read_line(tapped->tap->state, line);
        }
        tapped->length = (size_t)(end - line) % TAP_BYTES;
        memmove(tapped->text, line, tapped->length);
        if ((size_t)bytes < room)
            break;
    }
    return has_read;
}

/* Polls, because an interrupt may come from another thread, with no signal to end a wait. */
static bool await(Context *cx, pid_t child, Pipe *tapped, int *status)
{
    double started = process_clock_seconds();
    for (long pause_ns = FIRST_PAUSE_NS;; pause_ns += pause_ns < LONGEST_PAUSE_NS ? pause_ns / 8 : 0) {
        pid_t ended = waitpid(child, status, WNOHANG);
        if (ended < 0 && errno != EINTR)
            return cx_fail(cx, "cannot wait for a program: %s", strerror(errno));
        if (drain(tapped))
            pause_ns = 4 * FIRST_PAUSE_NS; /* in which a busy writer half fills the pipe */
        if (ended == child)
            return !cx_should_stop(cx);
        bool is_late = cx->process_limit_seconds > 0 && process_clock_seconds() - started > cx->process_limit_seconds;
        if (is_late)
            cx_fail(cx, "it was still running after %.0f seconds", cx->process_limit_seconds);
        if (cx_should_stop(cx))
            kill(child, is_late ? SIGKILL : SIGTERM);
        nanosleep(&(struct timespec){.tv_nsec = pause_ns}, NULL);
    }
}

ProcessEnd process_run(Context *cx, NameList words, const char *log_path, const ProcessTap *tap)
{
    if (cx_should_stop(cx))
        return (ProcessEnd){"was not started", 0};
    pid_t child = 0;
    Pipe tapped = {tap, .ends = {-1, -1}};
    int status = 0, error = tap ? open_pipe(&tapped) : 0;
    error = error ? error : start(cx, words, log_path, &tapped, &child);
    bool has_ended = !error && await(cx, child, &tapped, &status);
    for (int i = 0; i < COUNT_OF(tapped.ends) && tapped.ends[i] >= 0; i++)
        close(tapped.ends[i]);
    if (error) {
        cx_fail(cx, "cannot run %s: %s", words.items[0], strerror(error));
        return (ProcessEnd){"was not started", 0};
    }
    if (!has_ended)
        return (ProcessEnd){"was stopped", 0};
    int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    if (signal)
        return (ProcessEnd){cx_format(cx, "was ended by signal %d (%s)", signal, strsignal(signal)), signal};
    return (ProcessEnd){WEXITSTATUS(status) ? cx_format(cx, "exited with status %d", WEXITSTATUS(status)) : NULL, 0};
}
