#include "compiled_batch.h"

#include "base/file.h"
#include "base/text.h"
#include "emit/kernel.h"
#include "run/files.h"
#include "run/process.h"

#include <stdlib.h>
#include <string.h>

/* Each argument is an allocation of its exact size, so that a sanitizer sees any access beyond it. */
static const char *const driver =
    "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n"
    "static FILE *input_file, *output_file;\n"
    "static void *take(size_t bytes) { void *p = malloc(bytes); if (fread(p, 1, bytes, input_file) != bytes) exit(2); return p; }\n"
    "static void give(void *p, size_t bytes) { fwrite(p, 1, bytes, output_file); free(p); }\n"
    "int main(int argc, char **argv) {\n"
    "    input_file = fopen(argv[argc - 2], \"rb\");\n"
    "    output_file = fopen(argv[argc - 1], \"wb\");\n";

static void add_call(const CompiledBatch *batch, CFile *file, const CompiledCall *call, Text *calls, Text *data)
{
    Context *cx = batch->cx;
    BufferList params = call->lowered->params;
    NameList arguments = {0};
    text_open(calls, "%s", "");
    for (int i = 0; i < params.count; i++) {
        text_line(calls, "void *a%d = take(%d);", i, (int)buffer_bytes(params.items[i]));
        text_append(data, call->arguments[i], (size_t)buffer_bytes(params.items[i]));
        vec_push(cx, &arguments, cx_format(cx, "a%d", i));
    }
    BufferList planned = lower_planned_buffers(cx, call->lowered);
    for (int i = 0; i < planned.count; i++) {
        text_line(calls, "static uint8_t own%d[%d] __attribute__((aligned(64)));", i,
                  (int)buffer_bytes(planned.items[i]));
        vec_push(cx, &arguments, cx_format(cx, "memset(own%d, 0x55, sizeof own%d)", i, i));
    }
    int scratch_bytes = (int)lower_scratch_bytes(call->lowered, batch->options);
    if (scratch_bytes) {
        text_line(calls, "static uint8_t scratch[%d] __attribute__((aligned(64)));", scratch_bytes);
        text_line(calls, "memset(scratch, 0x55, sizeof scratch);");
        vec_push(cx, &arguments, "scratch");
    }
    const char *name = emit_kernel(file, call->lowered, "");
    text_line(calls, "__typeof__(%s) *volatile not_inlined = %s;", name, name);
    text_line(calls, "not_inlined(%s);", text_join(cx, arguments, ", "));
    for (int i = 0; i < params.count; i++)
        text_line(calls, "give(a%d, %d);", i, (int)buffer_bytes(params.items[i]));
    text_close(calls);
}

static bool run(Context *cx, const char *folder, NameList words)
{
    const char *log = path_join(cx, folder, "log"), *ending = process_run(cx, words, log, NULL).failure;
    size_t size = 0;
    if (ending)
        cx_fail(cx, "%s %s, in %s:\n%.3000s", words.items[0], ending, folder, (const char *)file_read(cx, log, &size));
    return !cx->failed;
}

static NameList compiler_command(const CompiledBatch *batch)
{
    Context *cx = batch->cx;
    const char *compiler = getenv("CC"), *flags = getenv("CFLAGS");
    return process_split_words(
        cx, cx_format(cx, "%s -O1 -ffp-contract=off -Wall -Wextra -Werror -pthread %s %s", compiler ? compiler : "cc",
                      text_join(cx, batch->options->target->compiler_flags, " "), flags ? flags : ""));
}

bool compiled_batch_run(CompiledBatch *batch)
{
    Context *cx = batch->cx;
    CFile *file = cfile_begin(cx, batch->options);
    Text calls = {.cx = cx, .depth = 1}, data = {.cx = cx};
    vec_each (call, batch->calls)
        add_call(batch, file, call, &calls, &data);
    const char *text =
        cx_format(cx, "%s%s%s    return fclose(output_file);\n}\n", cfile_text(file), driver, text_string(&calls));
    const char *folder = cx->failed ? NULL : folder_for_context(cx);
    if (!folder)
        return false;
    const char *source = path_join(cx, folder, "batch.c"), *program = path_join(cx, folder, "batch");
    const char *input = path_join(cx, folder, "input"), *output = path_join(cx, folder, "output");
    NameList command = compiler_command(batch);
    const char *const rest[] = {source, "-lm", "-o", program};
    for (int i = 0; i < COUNT_OF(rest); i++)
        vec_push(cx, &command, rest[i]);
    if (!file_write(cx, text_file(source, text)) ||
        !file_write(cx, (OutputFile){.path = input, .bytes = data.chars, .size_bytes = data.length}) ||
        !run(cx, folder, command) || !run(cx, folder, (NameList){(const char *[]){program, input, output}, 3, 0}))
        return false;
    size_t size = 0;
    const uint8_t *results = file_read(cx, output, &size);
    if (size != data.length)
        return cx_fail(cx, "%s has the wrong size", output);
    vec_each (call, batch->calls)
        for (int i = 0; i < call->lowered->params.count; i++) {
            size_t bytes = (size_t)buffer_bytes(call->lowered->params.items[i]);
            memcpy(call->arguments[i], results, bytes);
            results += bytes;
        }
    return true;
}
