#include "run/runner.h"

#include "base/file.h"
#include "base/text.h"
#include "run/files.h"
#include "run/process.h"

#include <string.h>

enum { IMAGE, REQUEST, RESPONSE, FILE_COUNT };
static const char *const file_names[FILE_COUNT] = {"image.elf", "request", "response"};

static const char *missing_program(Context *cx, NameList command)
{
    return command.count && !process_find(cx, command.items[0]) ? command.items[0] : NULL;
}

/* Without these there would be only the device's cycles to give. */
static bool choose_counting_runner(Context *cx, const LowerOptions *options, NameList *runner)
{
    const Target *target = options->target, *cpu = target->cpu;
    if (target->architecture && (!cpu->architecture || strcmp(target->architecture, cpu->architecture) != 0))
        return cx_fail(
            cx,
            "the cycles of the target `%s` include its CPU's, but code for %s cannot be counted on %s; to measure, let the description extend \"c\" or a microcontroller",
            target->name, target->architecture, cpu->summary);
    if (options->threads > 1)
        return cx_fail(cx, "the cycles of the target `%s` are modelled for one core; leave out --threads",
                       target->name);
    *runner = process_split_words(cx, cpu->counting_runner ? cpu->counting_runner : cpu->runner);
    const char *missing = missing_program(cx, toolchain_compiler(cx, cpu));
    missing = missing ? missing : missing_program(cx, *runner);
    if (!missing)
        return !cx->failed;
    const char *packages = !cpu->compiler_packages || !cpu->runner_packages ? NULL
                           : cpu->platform == PLATFORM_RISCV                ? "qemu-system-misc"
                                                                            : cpu->runner_packages;
    return cx_fail(cx,
                   "cannot find `%s`. The cycles of the target `%s` include its CPU's, which are counted on %s with a "
                   "cross compiler and QEMU%s",
                   missing, target->name, cpu->summary,
                   packages ? cx_format(cx, " (on Debian: apt install %s %s)", cpu->compiler_packages, packages) : "");
}

bool runner_choose(Context *cx, const BuildOptions *options, NameList *runner)
{
    if (options->replays)
        return choose_counting_runner(cx, &options->lower, runner);
    const Target *target = options->lower.target;
    const char *missing = target_missing_on_host(target);
    const char *command = options->runner ? options->runner : missing ? target->runner : NULL;
    *runner = process_split_words(cx, command ? command : "");
    if (missing && !runner->count)
        return cx_fail(cx,
                       "this machine cannot run code for the target `%s`: it lacks %s; use --target host, --runner, or "
                       "`tenon build`",
                       target->name, missing);
    if (!runner->count || process_find(cx, runner->items[0]))
        return !cx->failed;
    if (options->runner || !target->runner_packages)
        return cx_fail(cx, "cannot find the runner `%s`", runner->items[0]);
    bool lacks_compiler = target->compiler_packages && missing_program(cx, toolchain_compiler(cx, target));
    return cx_fail(cx,
                   "cannot find `%s`, which runs code for the target `%s`; install it%s (on Debian: apt install %s%s)",
                   runner->items[0], target->name, lacks_compiler ? " and the compiler" : "", target->runner_packages,
                   lacks_compiler ? cx_format(cx, " %s", target->compiler_packages) : "");
}

NameList runner_for_measuring(Context *cx, const BuildOptions *options, NameList usual)
{
    const char *command = options->lower.target->counting_runner;
    NameList counting = process_split_words(cx, command && usual.count && !options->runner ? command : "");
    return counting.count && !missing_program(cx, counting) ? counting : usual;
}

const char *runner_missing_on_host(Context *cx, const Target *target)
{
    const char *missing = target_missing_on_host(target);
    if (!missing || !target->runner)
        return missing;
    missing = missing_program(cx, toolchain_compiler(cx, target));
    return missing ? missing : missing_program(cx, process_split_words(cx, target->runner));
}

/* Without placeholders, the three paths go at the end. */
static NameList command_for(Context *cx, NameList runner, const char *const *paths)
{
    NameList words = {0};
    bool filled = false;
    const char *const pairs[][2] = {
        {"{image}", paths[IMAGE]}, {"{request}", paths[REQUEST]}, {"{response}", paths[RESPONSE]}};
    vec_each (word, runner) {
        vec_push(cx, &words, text_replace(cx, *word, pairs, COUNT_OF(pairs)));
        filled |= strcmp(*word, vec_last(words)) != 0;
    }
    for (int file = 0; file < FILE_COUNT && !filled; file++)
        vec_push(cx, &words, paths[file]);
    return words;
}

const uint8_t *runner_exchange(Context *cx, NameList runner, const char *image, const void *request,
                               size_t request_bytes, size_t *response_bytes, RunnerLog *log, const ProcessTap *tap)
{
    TemporaryFolder folder = temporary_folder_make(cx, NULL);
    if (!folder.path)
        return NULL;
    const char *paths[FILE_COUNT], *absolute = path_resolve(cx, folder.path); /* a runner may change its folder */
    for (int file = 0; file < FILE_COUNT; file++)
        paths[file] = path_join(cx, absolute ? absolute : folder.path, file_names[file]);
    file_write(cx, (OutputFile){.path = paths[REQUEST], .bytes = request, .size_bytes = request_bytes});
    if (runner.count)
        file_write(cx, (OutputFile){paths[IMAGE], .executable = true, .copy = image});
    else
        paths[IMAGE] = image;

    const char *log_path = log ? path_join(cx, folder.path, "log") : NULL;
    ProcessEnd end = process_run(cx, command_for(cx, runner, paths), log_path, tap);
    const char *ending = end.failure;
    if (log)
        *log = (RunnerLog){file_peek_all(cx, log_path), end.signal};
    if (ending && runner.count)
        cx_fail(cx, "the compiled model failed: its runner `%s` %s", runner.items[0], ending);
    else if (ending)
        cx_fail(cx, "the compiled model %s; to find the fault, run it with CFLAGS='-g -fsanitize=address,undefined'",
                ending);
    else if (runner.count && !path_resolve(cx, paths[RESPONSE]))
        cx_fail(cx, "the runner `%s` wrote no response; docs/firmware.md says what it must do", runner.items[0]);
    const uint8_t *response = cx->failed ? NULL : file_read(cx, paths[RESPONSE], response_bytes);
    temporary_folder_remove(folder);
    return response;
}
