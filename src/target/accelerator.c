/* The settings that describe an accelerator, each under its grammar rule, and the checks that tie them to the
 * instructions. */
#include "target/accelerator.h"

#include "base/embedded.h"
#include "base/file.h"
#include "base/text.h"
#include "syntax/parse.h"
#include "target/custom.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define CONFIGURATION_PLACEHOLDER "{CONFIGURATION}"

typedef struct Reader {
    Context *cx;
    Lexer *lexer;
    Device *device;
    const Configuration *configuration;
} Reader;

/* memory = "memory" name "bytes" n { "row" n | "align" n | "banks" n | "pointer" string } */
static void read_memory(const Reader *reader)
{
    Lexer *lexer = reader->lexer;
    Location location = lexer->token.location;
    Memory memory = {.name = lexer_expect_name(lexer, "the memory's name"), .row_bytes = 1, .banks = 1};
    lexer_expect(lexer, "bytes");
    memory.bytes = parse_bounded(lexer, "a memory's size", 1, INT32_MAX);
    for (;;) {
        if (lexer_accept(lexer, "row"))
            memory.row_bytes = parse_bounded(lexer, "row", 1, memory.bytes);
        else if (lexer_accept(lexer, "align"))
            memory.alignment_bytes = parse_bounded(lexer, "align", 1, memory.bytes);
        else if (lexer_accept(lexer, "banks"))
            memory.banks = parse_bounded(lexer, "banks", 1, memory.bytes);
        else if (lexer_accept(lexer, "pointer"))
            memory.pointer = lexer_expect_string(lexer, "a C pointer, in quotes");
        else
            break;
    }
    memory.alignment_bytes = memory.alignment_bytes ? memory.alignment_bytes : memory.row_bytes;
    if (reader->cx->failed)
        return;
    if (memory_is_cpus(memory.name) || device_memory(reader->device, memory.name))
        cx_fail_at(reader->cx, location, "there is already a memory called %s", memory.name);
    if (memory.bytes % (memory.row_bytes * memory.banks) || memory.alignment_bytes % memory.row_bytes)
        cx_fail_at(reader->cx, location, "the size of %s, of its banks and its alignment must be whole rows",
                   memory.name);
    if (memory.pointer && device_staging_memory(reader->device))
        cx_fail_at(reader->cx, location, "only one memory can have a `pointer`");
    vec_push(reader->cx, &reader->device->memories, memory);
    if (!embedded_text(lexer->source->path))
        vec_push(reader->cx, &reader->device->design.facts,
                 cx_format(reader->cx, "%s=%lldx%lld", memory.name, (long long)(memory.bytes / memory.row_bytes),
                           (long long)memory.row_bytes));
}

/* queue = "queue" name { "depth" n | "latency" n | "unordered" | "unrolled" } */
static void read_queue(const Reader *reader)
{
    Lexer *lexer = reader->lexer;
    Location location = lexer->token.location;
    Queue queue = {.name = lexer_expect_name(lexer, "the queue's name")};
    for (;;) {
        if (lexer_accept(lexer, "depth"))
            queue.depth = parse_bounded(lexer, "depth", 1, INT32_MAX);
        else if (lexer_accept(lexer, "latency"))
            queue.latency_cycles = parse_bounded(lexer, "latency", 0, INT32_MAX);
        else if (lexer_accept(lexer, "unordered"))
            queue.is_unordered = true;
        else if (lexer_accept(lexer, "unrolled"))
            queue.is_unrolled = true;
        else
            break;
    }
    if (device_queue(reader->device, queue.name) >= 0)
        cx_fail_at(reader->cx, location, "there is already a queue called %s", queue.name);
    else if (reader->device->queues.count == MAX_QUEUES)
        cx_fail_at(reader->cx, location, "a device has at most %d queues", MAX_QUEUES);
    else
        vec_push(reader->cx, &reader->device->queues, queue);
}

static int require_queue(Context *cx, const Device *device, const char *name, Location location)
{
    NameList known = {0};
    for (int i = 0; device && i < device->queues.count; i++)
        vec_push(cx, &known, device->queues.items[i].name);
    if (names_find(known, name) < 0)
        cx_fail_at(
            cx, location, "unknown queue `%s`%s", name,
            device ? text_suggest(cx, name, known)
                   : embedded_name_owners(cx, cx_format(cx, "queue %s\n", name), "; this target has no accelerator"));
    return names_find(known, name);
}

/* tokens = "tokens" queue queue */
static void read_tokens(const Reader *reader)
{
    int ends[2];
    for (int i = 0; i < 2; i++) {
        Location location = reader->lexer->token.location;
        ends[i] = require_queue(reader->cx, reader->device, lexer_expect_name(reader->lexer, "a queue"), location);
    }
    for (int i = 0; i < 2 && !reader->cx->failed; i++)
        reader->device->queues.items[ends[i]].has_tokens_with[ends[1 - i]] = true;
}

static void read_interlocked(const Reader *reader)
{
    reader->device->is_interlocked = true;
}

/* requantize = "requantize" ( "shift" | "scale" ) */
static void read_requantize(const Reader *reader)
{
    if (lexer_accept(reader->lexer, "shift"))
        reader->device->rounding = REQUANTIZE_SHIFT;
    else if (lexer_accept(reader->lexer, "scale"))
        reader->device->rounding = REQUANTIZE_SCALE;
    else
        lexer_fail_expected(reader->lexer, "`shift` or `scale`");
}

static void read_most_tokens(const Reader *reader)
{
    reader->device->most_tokens = parse_bounded(reader->lexer, "most_tokens", 1, INT32_MAX);
}

static void read_micro_ops(const Reader *reader)
{
    reader->device->micro_ops = parse_bounded(reader->lexer, "micro_ops", 1, 1 << 20);
}

static void read_pin(const Reader *reader)
{
    reader->device->pin = lexer_expect_string(reader->lexer, "a C function's name, in quotes");
}

static void read_replaying(const Reader *reader)
{
    reader->device->replaying = lexer_expect_string(reader->lexer, "a C condition, in quotes");
}

static bool is_embedded_folder(const char *path)
{
    for (const EmbeddedFile *file = embedded_files; file->path; file++)
        if (text_ends_with(path, "/") && text_starts_with(file->path, path))
            return true;
    return false;
}

/* runtime = "runtime" string...; each is a file beside the description, or a folder of Tenon's own that ends in "/" */
static void read_runtime(const Reader *reader)
{
    reader->device->runtime = (NameList){0};
    reader->device->design.header = reader->configuration->design.header;
    do {
        const char *path = lexer_expect_string(reader->lexer, "a C file, in quotes");
        vec_push(reader->cx, &reader->device->runtime,
                 is_embedded_folder(path) ? path : path_beside(reader->cx, reader->lexer->source->path, path));
    } while (reader->lexer->token.kind == TOKEN_STRING);
}

/* A flag that names the configuration file is left out if there is none. */
static void read_runtime_flags(const Reader *reader)
{
    do {
        const char *flag = lexer_expect_string(reader->lexer, "a flag, in quotes"), *path = NULL;
        char absolute[PATH_MAX];
        if (reader->configuration->path)
            path = realpath(reader->configuration->path, absolute);
        const char *at = strstr(flag, CONFIGURATION_PLACEHOLDER);
        if (at && path)
            flag =
                cx_format(reader->cx, "%.*s%s%s", (int)(at - flag), flag, path, at + strlen(CONFIGURATION_PLACEHOLDER));
        if (!at || path)
            vec_push(reader->cx, &reader->device->runtime_flags, flag);
    } while (reader->lexer->token.kind == TOKEN_STRING);
}

bool parse_device_setting(Lexer *lexer, const char *key, Target *target, const Configuration *configuration,
                          NameList *known)
{
    static const struct {
        const char *key;
        void (*read)(const Reader *reader);
    } settings[] = {
        {"memory", read_memory},
        {"queue", read_queue},
        {"tokens", read_tokens},
        {"interlocked", read_interlocked},
        {"most_tokens", read_most_tokens},
        {"micro_ops", read_micro_ops},
        {"pin", read_pin},
        {"replaying", read_replaying},
        {"requantize", read_requantize},
        {"runtime", read_runtime},
        {"runtime_flags", read_runtime_flags},
    };
    for (int i = 0; i < COUNT_OF(settings); i++) {
        vec_push(lexer->cx, known, settings[i].key);
        if (strcmp(key, settings[i].key) != 0)
            continue;
        if (!target->device) {
            target->device = cx_new(lexer->cx, Device);
            target->device->design = configuration->design;
        }
        settings[i].read(&(Reader){lexer->cx, lexer, target->device, configuration});
        return true;
    }
    return false;
}

bool device_check_instr(Context *cx, const Target *target, const Instr *instr)
{
    const Proc *meaning = instr->meaning;
    if (instr->queue && require_queue(cx, target->device, instr->queue, meaning->location) < 0)
        return false;
    if (instr->micro_op && !(target->device && target->device->micro_ops))
        return cx_fail_at(cx, meaning->location, "%s is a micro-op, so the target needs `micro_ops`", meaning->name);
    vec_each (item, meaning->params) {
        const Buffer *operand = *item;
        if (memory_is_cpus(operand->memory))
            continue;
        if (!buffer_is_on_device(target_memories(target), operand))
            return cx_fail_at(cx, meaning->location, "%s of %s is in %s", operand->name, meaning->name,
                              target_lacks_memory(cx, target, operand->memory));
        if (!instr->queue && target_memories(target)->queues.count)
            return cx_fail_at(cx, meaning->location, "%s uses the memory %s, so it needs `queue NAME`", meaning->name,
                              operand->memory);
    }
    return true;
}

static const Instr *with_guards(Context *cx, const Instr *instr, NameList guards)
{
    Instr *guarded = cx_copy(cx, instr, sizeof *instr);
    vec_append(cx, &guarded->declarations, guards);
    return guarded;
}

static const Instr *adopt_control(Context *cx, Target *target, const Instr *control)
{
    static const struct {
        const char *name, *parameters;
        int count;
    } signatures[] = {
        {CONTROL_START, "bytes: index", 1},
        {CONTROL_FINISH, "", 0},
        {CONTROL_OPEN, "bytes: index", 1},
        {CONTROL_CLOSE, "", 0},
        {CONTROL_FLUSH, "first: index, bytes: index", 2},
        {CONTROL_INVALIDATE, "first: index, bytes: index", 2},
        {CONTROL_REWIND, "", 0},
        {CONTROL_FENCE, "", 0},
        {CONTROL_PUBLISH, "", 0},
        {CONTROL_SIGNAL, "from: index, to: index", 2},
        {CONTROL_WAIT, "from: index, to: index", 2},
    };
    const Proc *meaning = control->meaning;
    for (int i = 0; i < COUNT_OF(signatures); i++) {
        bool fits = meaning->params.count == signatures[i].count;
        vec_each (param, meaning->params)
            fits &= (*param)->type == TYPE_INDEX;
        if (strcmp(meaning->name, signatures[i].name) == 0 && !fits)
            cx_fail_at(cx, meaning->location, "this must be `control %s(%s)`", meaning->name, signatures[i].parameters);
    }
    if (!target->device)
        cx_fail_at(cx, meaning->location, "a control belongs to an accelerator; give the target a `queue` first");
    if (cx->failed)
        return NULL;
    if (strcmp(meaning->name, CONTROL_FENCE) == 0) /* every kernel's last call, so its C follows their headers */
        control = with_guards(cx, control, target->device->design.guards);
    vec_each (inherited, target->device->controls)
        if (strcmp((*inherited)->meaning->name, meaning->name) == 0)
            return *inherited = control;
    vec_push(cx, &target->device->controls, control);
    return control;
}

const Instr *device_adopt(Context *cx, Target *target, const Instr *instr)
{
    if (instr->is_control)
        return adopt_control(cx, target, instr);
    if (!device_check_instr(cx, target, instr))
        return NULL;
    Instr *adopted = cx_copy(cx, instr, sizeof *instr);
    adopted->device = instr->queue ? target->device : NULL;
    vec_each (operand, instr->meaning->params)
        adopted->device = memory_is_cpus((*operand)->memory) ? adopted->device : target->device;
    return adopted;
}

bool device_check_complete(Context *cx, const Target *target, Location location)
{
    const Device *device = target->device;
    if (!device)
        return true;
    if (!device->queues.count) { /* its memories are the state of a unit in the CPU */
        if (device->controls.count || device->runtime.count || device->rounding || device_staging_memory(device))
            cx_fail_at(cx, location, "an accelerator needs a `queue`");
        return !cx->failed;
    }
    if (!device_control(device, CONTROL_FENCE))
        cx_fail_at(cx, location,
                   "an accelerator needs `control fence() { emit \"...\" }`, which waits until it is idle");
    if (device_staging_memory(device) && !device_control(device, CONTROL_START) && !device_keeps_memory(device))
        cx_fail_at(cx, location,
                   "a memory with a `pointer` needs `control start(bytes: index)` or `open`, which provides it");
    if (device_control(device, CONTROL_OPEN) &&
        !(device_staging_memory(device) && device_control(device, CONTROL_CLOSE)))
        cx_fail_at(cx, location, "`control open` needs a memory with a `pointer`, and `control close()`");
    if (device->replaying && !(device_keeps_memory(device) && device_control(device, CONTROL_REWIND)))
        cx_fail_at(cx, location, "`replaying` needs the controls `open` and `rewind`");
    vec_each (queue, device->queues)
        for (int other = 0; other < MAX_QUEUES; other++)
            if (queue->has_tokens_with[other] &&
                !(device_control(device, CONTROL_SIGNAL) && device_control(device, CONTROL_WAIT)))
                cx_fail_at(cx, location, "`tokens` need the controls `signal` and `wait`");
            else if (queue->has_tokens_with[other] && device_has_unordered_queue(device))
                cx_fail_at(cx, location, "a device cannot have both `tokens` and an `unordered` queue");
    return !cx->failed;
}

const char *target_lacks_memory(Context *cx, const Target *target, const char *name)
{
    NameList known = text_words(cx, MEMORY_REGISTER " " MEMORY_STACK " " MEMORY_WORKSPACE);
    const Device *device = target_memories(target);
    for (int i = 0; device && i < device->memories.count; i++)
        if (!device->memories.items[i].pointer)
            vec_push(cx, &known, device->memories.items[i].name);
    const char *advice = text_suggest(cx, name, known);
    if (!device_memory(device, name))
        advice = embedded_name_owners(cx, cx_format(cx, " memory %s ", name), advice);
    return cx_format(cx, "`%s`, which target %s does not have%s", name, target->name, advice);
}
