#include "run/port.h"

#include "base/embedded.h"
#include "base/text.h"
#include "run/files.h"
#include "run/process.h"

#include <string.h>

/* For each of the harness's blocks: guards, skew and alignment. Its own tables take three more blocks. */
enum { BLOCK_EXTRA_BYTES = 256, TABLE_BLOCKS = 3 };

/* The stack has room for the harness, and for a model that exceeds its bound, so that this can be measured. */
enum { HARNESS_STACK_BYTES = 4096, STACK_FACTOR = 2 };

static const char *const port_files[][2] = {
    [PLATFORM_POSIX] = {"posix.c"},
    [PLATFORM_CORTEX_M] = {"bare_metal.c", "cortex_m.c"},
    [PLATFORM_RISCV] = {"bare_metal.c", "riscv.c"},
    [PLATFORM_CORTEX_A] = {"bare_metal.c", "cortex_a.c"},
};

/* As one file, since starting the compiler costs more than compiling these. */
static const char *harness_source(const Toolchain *toolchain)
{
    Context *cx = toolchain->cx;
    const Target *target = toolchain->cpu;
    Text source = {.cx = cx};
    for (int i = 0; i < COUNT_OF(*port_files) && port_files[target->platform][i]; i++)
        text_add(&source, embedded_text(cx_format(cx, "runtime/port/%s", port_files[target->platform][i])));
    text_add(&source, embedded_text("runtime/harness.c"));
    if (toolchain->has_counters)
        text_add(&source, embedded_text(toolchain->replays ? "runtime/clock/replay.c" : "runtime/clock/simulate.c"));
    return text_string(&source);
}

static int64_t arena_bytes(const Graph *graph)
{
    int64_t bytes = graph->workspace_bytes + (graph->layers.count + 1) * (int64_t)sizeof(uint64_t[4]) +
                    (int64_t)(1 + TABLE_BLOCKS) * BLOCK_EXTRA_BYTES;
    vec_each (tensor, graph->inputs)
        bytes += tensor_bytes(*tensor) + BLOCK_EXTRA_BYTES;
    vec_each (tensor, graph->outputs)
        bytes += tensor_bytes(*tensor) + BLOCK_EXTRA_BYTES;
    return bytes;
}

static const char *linker_script(const Toolchain *toolchain, const Graph *graph)
{
    const char *map = toolchain->cpu->memory_map ? toolchain->cpu->memory_map : "";
    Text script = {.cx = toolchain->cx};
    text_printf(&script, "MEMORY {\n%s\n}\n", map);
    if (!strstr(map, "CONSTANTS"))
        text_line(&script, "REGION_ALIAS(\"CONSTANTS\", CODE);");
    /* QEMU's user mode, unlike a flash programmer, loads initialised data straight to where it is used. */
    bool loads_in_place = toolchain->cpu->platform == PLATFORM_RISCV;
    text_line(&script, "REGION_ALIAS(\"DATA_SOURCE\", %s);", loads_in_place ? "RAM" : "CODE");
    text_line(&script, "image_stack_bytes = %lld;",
              (long long)toolchain->files.stack_bytes * STACK_FACTOR + HARNESS_STACK_BYTES);
    text_line(&script, "image_arena_bytes = %lld;", (long long)arena_bytes(graph));
    /* A simulator allocates as it goes, and QEMU's user mode maps only what the image holds. */
    text_line(&script, "image_arena_takes_all = %d;", toolchain->has_counters && !toolchain->replays);
    text_add(&script, embedded_text("runtime/port/image.ld"));
    return text_string(&script);
}

void port_describe(const Toolchain *toolchain, const Graph *graph, Digest *key)
{
    digest_add_text(key, harness_source(toolchain));
    digest_add_text(key, embedded_text("runtime/port/port.h"));
    digest_add_text(key, embedded_text("runtime/clock/clock.h"));
    digest_add_text(key, linker_script(toolchain, graph));
}

static const char *write_into(Context *cx, const char *folder, const char *name, const char *text)
{
    const char *path = path_join(cx, folder, name);
    file_write(cx, text_file(path, text));
    return path;
}

NameList port_prepare(const Toolchain *toolchain, const Graph *graph, const char *folder)
{
    Context *cx = toolchain->cx;
    const Target *target = toolchain->cpu;
    folder = path_join(cx, folder, "tenon-harness"); /* apart from the model, which may be called `port` */
    folder_make(cx, folder);
    write_into(cx, folder, "port.h", embedded_text("runtime/port/port.h"));
    folder_make(cx, path_join(cx, folder, "clock"));
    write_into(cx, folder, "clock/clock.h", embedded_text("runtime/clock/clock.h"));
    NameList words = {0};
    if (target->platform != PLATFORM_POSIX) {
        if (!target->memory_map)
            cx_fail(cx, "the target `%s` needs a `memory_map` for its code to be run", target->name);
        words = process_split_words(cx, "-nostartfiles -Wl,--gc-sections -T");
        vec_push(cx, &words, write_into(cx, folder, "image.ld", linker_script(toolchain, graph)));
    } else if (target_is_cross(target)) {
        vec_push(cx, &words, "-static");
    }
    if (toolchain->has_counters && !toolchain->replays)
        vec_push(cx, &words, "-DTENON_SIMULATOR");
    vec_push(cx, &words, write_into(cx, folder, "harness.c", harness_source(toolchain)));
    return words;
}
