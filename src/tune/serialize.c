/* A message is a heading, then fields, then the hash of all that. Each field is a little-endian word, or a word of
 * length and so many bytes. One function describes each structure, for writing and for reading alike. */
#include "tune/serialize.h"

#include "base/text.h"
#include "run/files.h"
#include "tune/job_files.h"

#include <string.h>
#include <sys/utsname.h>

#define JOB_HEADING "Tenon " TENON_VERSION " job 2\n"
#define OUTCOME_HEADING "Tenon " TENON_VERSION " outcome 1\n"

enum { WORD_BYTES = 8 };

typedef struct Wire {
    Context *cx;
    bool reads;
    BytesList pieces; /* that have been written */
    Bytes left;       /* to read */
} Wire;

static const uint8_t *take(Wire *wire, uint64_t count)
{
    if (count > wire->left.count)
        cx_fail(wire->cx, "it is cut short");
    if (wire->cx->failed)
        return NULL;
    const uint8_t *start = wire->left.start;
    wire->left = (Bytes){start + count, wire->left.count - count};
    return start;
}

/* Like the functions that follow, it writes `value` and returns it, or else returns what it reads. */
static int64_t wire_word(Wire *wire, int64_t value)
{
    if (wire->reads) {
        const uint8_t *bytes = take(wire, WORD_BYTES);
        uint64_t word = 0;
        for (int i = 0; bytes && i < WORD_BYTES; i++)
            word |= (uint64_t)bytes[i] << 8 * i;
        return (int64_t)word;
    }
    uint8_t *bytes = cx_alloc(wire->cx, WORD_BYTES);
    for (int i = 0; i < WORD_BYTES; i++)
        bytes[i] = (uint8_t)((uint64_t)value >> 8 * i);
    vec_push(wire->cx, &wire->pieces, (Bytes){bytes, WORD_BYTES});
    return value;
}

static int wire_below(Wire *wire, int value, int64_t end)
{
    int64_t word = wire_word(wire, value);
    return word >= 0 && word < end ? (int)word : cx_fail(wire->cx, "it has a number that is out of range");
}

static double wire_real(Wire *wire, double value)
{
    int64_t word;
    memcpy(&word, &value, sizeof word);
    word = wire_word(wire, word);
    memcpy(&value, &word, sizeof word);
    return value;
}

/* What is read is aligned, and followed by a NUL. */
static Bytes wire_bytes(Wire *wire, Bytes value)
{
    enum { SMALL_BYTES = 4096 };
    size_t count = (size_t)wire_word(wire, (int64_t)value.count);
    if (!wire->reads) {
        vec_push(wire->cx, &wire->pieces, value);
        return value;
    }
    const uint8_t *bytes = take(wire, count);
    void *copy = !bytes                ? NULL
                 : count < SMALL_BYTES ? cx_alloc(wire->cx, count + 1)
                                       : cx_alloc_data(wire->cx, count + 1);
    return copy ? (Bytes){memcpy(copy, bytes, count), count} : (Bytes){"", 0};
}

static const char *wire_text(Wire *wire, const char *text)
{
    return wire_bytes(wire, (Bytes){text, text ? strlen(text) : 0}).start;
}

static const char *wire_maybe_text(Wire *wire, const char *text)
{
    return wire_word(wire, text != NULL) ? wire_text(wire, text) : NULL;
}

/* No item of a list is shorter than a word. */
static void *wire_items(Wire *wire, void *items, int *count, size_t item_bytes)
{
    *count = wire_below(wire, *count, wire->reads ? (int64_t)(wire->left.count / WORD_BYTES) + 1 : INT32_MAX);
    return wire->reads ? cx_alloc(wire->cx, item_bytes * (size_t)*count) : items;
}

/* Passes the length of a list, and makes room for the items that follow. */
#define wire_length(wire, list) \
    ((list).items = wire_items(wire, (void *)(list).items, &(list).count, sizeof *(list).items))

static void wire_names(Wire *wire, NameList *names)
{
    wire_length(wire, *names);
    vec_each (name, *names)
        *name = wire_text(wire, *name);
}

static void wire_batch(Wire *wire, Batch *batch)
{
    batch->workload.text = wire_text(wire, batch->workload.text);
    batch->workload.macs = wire_word(wire, batch->workload.macs);
    wire_length(wire, batch->workload.operands);
    vec_each (operand, batch->workload.operands) {
        operand->filling = (Filling)wire_below(wire, operand->filling, FILLING_RANDOM + 1);
        operand->given = wire_bytes(wire, operand->given);
    }
    wire_names(wire, &batch->scripts);
    batch->interprets = wire_word(wire, batch->interprets);
    batch->flush_bytes = wire_word(wire, batch->flush_bytes);
    batch->layer_seconds = wire_real(wire, batch->layer_seconds);
    batch->run_seconds = wire_real(wire, batch->run_seconds);
}

/* The options that are missing here have had their effect on the model's text. */
static void wire_check(Wire *wire, Check *check, CompileOptions *options)
{
    const char *text = wire_text(wire, check->source ? check->source->text : NULL);
    check->source = cx_make(wire->cx, Source, "<model>", text);
    wire_length(wire, check->winners);
    vec_each (winner, check->winners) {
        winner->key = wire_text(wire, winner->key);
        winner->script = wire_text(wire, winner->script);
    }
    check->seconds = wire_real(wire, check->seconds);
    options->requantizes_natively = wire_word(wire, options->requantizes_natively);
    options->weight_bits = wire_below(wire, options->weight_bits, 16 + 1);
    options->io_in_workspace = wire_word(wire, options->io_in_workspace);
    options->has_workspace_limit = wire_word(wire, options->has_workspace_limit);
    options->workspace_limit_bytes = wire_word(wire, options->workspace_limit_bytes);
    wire_length(wire, options->pools);
    vec_each (pool, options->pools) {
        pool->name = wire_text(wire, pool->name);
        pool->limit_bytes = wire_word(wire, pool->limit_bytes);
    }
}

/* What a job says of its target, which TVM's options may have changed from what its description says. */
typedef struct TargetChanges {
    NameList compiler_flags;
    int64_t alignment_bytes;
    bool is_host; /* so a machine that would have to emulate it is no use */
} TargetChanges;

static void wire_job(Wire *wire, Job *job, JobFiles *needed, TargetChanges *changes)
{
    needed->target = wire_text(wire, needed->target);
    needed->configuration = wire_maybe_text(wire, needed->configuration);
    wire_names(wire, &needed->links);
    wire_length(wire, needed->files);
    vec_each (file, needed->files) {
        file->path = wire_text(wire, file->path);
        file->contents = wire_bytes(wire, file->contents);
    }
    wire_names(wire, &changes->compiler_flags);
    changes->alignment_bytes = wire_word(wire, changes->alignment_bytes);
    changes->is_host = wire_word(wire, changes->is_host);
    job->compile.lower.threads = wire_below(wire, job->compile.lower.threads, INT16_MAX);
    job->compile.lower.strict_fp = wire_word(wire, job->compile.lower.strict_fp);
    job->build.runner = wire_maybe_text(wire, job->build.runner);
    job->is_batch = wire_word(wire, job->is_batch);
    if (job->is_batch)
        wire_batch(wire, &job->batch);
    else
        wire_check(wire, &job->check, &job->compile);
}

static void wire_score(Wire *wire, Score *score)
{
    score->problem = wire_maybe_text(wire, score->problem);
    score->cost = wire_real(wire, score->cost);
    score->doubt = wire_real(wire, score->doubt);
}

static void wire_model_score(Wire *wire, ModelScore *score)
{
    wire_score(wire, &score->total);
    wire_length(wire, score->layers);
    vec_each (layer, score->layers) {
        layer->name = wire_text(wire, layer->name);
        wire_score(wire, &layer->score);
    }
}

static void wire_outcome(Wire *wire, Outcome *outcome)
{
    outcome->problem = wire_maybe_text(wire, outcome->problem);
    outcome->unit = (CostUnit)wire_below(wire, outcome->unit, COST_CYCLES + 1);
    outcome->is_emulated = wire_word(wire, outcome->is_emulated);
    wire_length(wire, outcome->scripts);
    vec_each (score, outcome->scripts)
        wire_score(wire, score);
    wire_model_score(wire, &outcome->untuned);
    wire_model_score(wire, &outcome->tuned);
    outcome->model_bytes = wire_word(wire, outcome->model_bytes);
    outcome->run_seconds = wire_real(wire, outcome->run_seconds);
}

static Wire start_writing(Context *cx, const char *heading)
{
    Wire wire = {.cx = cx};
    vec_push(cx, &wire.pieces, (Bytes){heading, strlen(heading)});
    return wire;
}

/* The result is in the memory of `owner`. */
static Bytes seal(Wire *wire, Context *owner)
{
    uint64_t hash = HASH_START;
    size_t count = WORD_BYTES, at = 0;
    vec_each (piece, wire->pieces) {
        hash = hash_bytes(hash, piece->start, piece->count);
        count += piece->count;
    }
    wire_word(wire, (int64_t)hash);
    uint8_t *bytes = wire->cx->failed ? NULL : cx_alloc_data(owner, count);
    for (int i = 0; bytes && i < wire->pieces.count; at += wire->pieces.items[i++].count)
        if (wire->pieces.items[i].count)
            memcpy(bytes + at, wire->pieces.items[i].start, wire->pieces.items[i].count);
    return (Bytes){bytes, at};
}

static Wire start_reading(Context *cx, Bytes bytes, const char *heading, const char *what)
{
    Wire wire = {cx, .reads = true};
    size_t length = strlen(heading);
    if (bytes.count < length + WORD_BYTES || !bytes_start_with(bytes.start, bytes.count, heading)) {
        cx_fail(cx, "this is no %s of Tenon " TENON_VERSION "; all the machines need the same version", what);
        return wire;
    }
    const uint8_t *start = bytes.start;
    size_t count = bytes.count - WORD_BYTES;
    wire.left = (Bytes){start + count, WORD_BYTES};
    if ((uint64_t)wire_word(&wire, 0) != hash_bytes(HASH_START, start, count))
        cx_fail(cx, "the %s was damaged on its way", what);
    wire.left = (Bytes){start + length, count - length};
    return wire;
}

static Bytes write_job(Context *child, Job job, Context *owner)
{
    if (!job.is_batch) {
        CompileOptions options;
        const Graph *graph = check_compile(child, &job, STAGE_GRAPH, false, &options);
        const char *text = graph ? compile_print(child, graph, &options, STAGE_GRAPH) : "";
        job.check.source = cx_make(child, Source, "<model>", text);
    }
    const Target *target = job.compile.lower.target;
    JobFiles needed = job_files_pack(child, &job, job.is_batch ? job.batch.workload.text : job.check.source->text);
    TargetChanges changes = {target->compiler_flags, target->alignment_bytes, strcmp(target->origin, "host") == 0};
    Wire wire = start_writing(child, JOB_HEADING);
    if (!child->failed)
        wire_job(&wire, &job, &needed, &changes);
    return seal(&wire, owner);
}

Bytes job_serialize(Context *cx, const Job *job)
{
    Context *child = cx_create_child(cx);
    Bytes bytes = child ? write_job(child, *job, cx) : (Bytes){0};
    const char *error = child_finish(cx, child);
    if (error)
        cx_fail(cx, "%s", error);
    return bytes;
}

static bool read_job(Context *cx, Bytes bytes, const char *folder, const char *runner, Job *job)
{
    JobFiles needed = {0};
    TargetChanges changes = {0};
    Wire wire = start_reading(cx, bytes, JOB_HEADING, "job");
    wire_job(&wire, job, &needed, &changes);
    if (cx->failed || !job_files_unpack(cx, &needed, folder, job))
        return false;
    Target *target = cx_copy(cx, job->compile.lower.target, sizeof *target);
    target->compiler_flags = changes.compiler_flags;
    target->alignment_bytes = changes.alignment_bytes;
    job->compile.lower.target = target;
    job->build.runner = runner ? runner : job->build.runner;
    const char *missing = changes.is_host && !job->build.runner ? target_missing_on_host(target) : NULL;
    if (missing)
        cx_fail(cx, "`host` is %s where the search runs, but this machine lacks %s; name a target that all of them run",
                target->name, missing);
    return !cx->failed;
}

Bytes job_run_serialized(Context *cx, Bytes bytes, const char *runner)
{
    Job job = {0};
    TemporaryFolder folder = temporary_folder_make(cx, NULL);
    Outcome outcome = folder.path && read_job(cx, bytes, folder.path, runner, &job) ? job_run(cx, &job) : (Outcome){0};
    temporary_folder_remove(folder);
    if (cx->failed && !cx->interrupted)
        outcome = (Outcome){.problem = cx_take_error(cx)};
    struct utsname machine;
    if (outcome.problem && uname(&machine) >= 0)
        outcome.problem = cx_format(cx, "on %s: %s", machine.nodename, outcome.problem);
    Wire wire = start_writing(cx, OUTCOME_HEADING);
    wire_outcome(&wire, &outcome);
    return seal(&wire, cx);
}

Outcome outcome_deserialize(Context *cx, Bytes bytes)
{
    Outcome outcome = {0};
    Wire wire = start_reading(cx, bytes, OUTCOME_HEADING, "result");
    wire_outcome(&wire, &outcome);
    return cx->failed && !cx->interrupted ? (Outcome){.problem = cx_take_error(cx)} : outcome;
}
