/* Each primitive's function writes its step as `.tn` text, so it is checked and recorded just as a step in a file is.
 * An error while the text is being put together sticks to the context, and `apply` reports it. */
#include "api/handles.h"

#include "base/text.h"
#include "schedule/primitive.h"
#include "syntax/parse.h"
#include "syntax/print.h"

#include <inttypes.h>
#include <string.h>

/* What a step calls one of its results, and where the caller wants the handle of that loop. */
typedef struct Result {
    const char *name;
    const TnLoop **loop;
} Result;

static Context *cx_of(const TnSchedule *schedule)
{
    return schedule->schedule->cx;
}

static bool is_name(Context *cx, const char *text)
{
    return strcmp(text, lexer_valid_name(cx, text)) == 0;
}

/* Any text, as one argument. These two pass NULL through. */
static const char *word(const TnSchedule *schedule, const char *text)
{
    return !text || is_name(cx_of(schedule), text) ? text : print_string(cx_of(schedule), text);
}

static const char *maybe_loop_name(const TnSchedule *schedule, const TnLoop *loop)
{
    if (!loop)
        return NULL;
    const char *name = tn_loop_name(loop);
    if (loop->owner != schedule)
        cx_fail(cx_of(schedule), "the loop `%s` belongs to another schedule", loop->var->name);
    else if (!*name)
        cx_fail(cx_of(schedule), "the loop `%s` is gone: an earlier step replaced it", loop->var->name);
    return name;
}

static const char *loop_name(const TnSchedule *schedule, const TnLoop *loop)
{
    if (!loop)
        cx_fail(cx_of(schedule), "a loop that the step needs is NULL");
    return loop ? maybe_loop_name(schedule, loop) : "";
}

static const char *loop_names(const TnSchedule *schedule, const TnLoop *const *loops, int count)
{
    NameList names = {0};
    for (int i = 0; i < count; i++)
        vec_push(cx_of(schedule), &names, loop_name(schedule, loops[i]));
    return text_join(cx_of(schedule), names, ", ");
}

static const char *keyword(const TnSchedule *schedule, const char *name, const char *value)
{
    return value ? cx_format(cx_of(schedule), ", %s=%s", name, value) : "";
}

static Result new_loop(const TnSchedule *schedule, const TnLoop *like, const char *suffix, const TnLoop **loop)
{
    Step step = {.cx = cx_of(schedule), .schedule = schedule->schedule, .proc = schedule->schedule->proc};
    return (Result){step_fresh_name(&step, cx_format(step.cx, "%s_%s", like ? like->var->name : "loop", suffix)), loop};
}

PRINTF_LIKE(4)
static TnStatus apply(TnSchedule *schedule, const Result *results, int count, const char *format, ...)
{
    Context *cx = cx_of(schedule);
    Text text = {.cx = cx};
    text_add_arguments(&text, format);
    CommandList steps = cx->failed ? (CommandList){0} : parse_commands_text(cx, text_string(&text));
    if (steps.count != 1) {
        cx_fail(cx, "`%s` is not one step", text_string(&text));
        return api_finish(schedule->options.context);
    }
    for (int i = 0; i < count && results[i].name; i++) {
        if (!is_name(cx, results[i].name))
            return api_bad_argument(schedule->options.context, "`%s` cannot be a name in .tn", results[i].name);
        vec_push(cx, &steps.items[0].results, api_copy(cx, results[i].name));
    }

    Schedule *fork = schedule_fork(schedule->schedule);
    schedule_apply(fork, &steps.items[0]);
    for (int i = 0; i < count && !cx->failed; i++)
        if (results[i].loop)
            *results[i].loop = api_loop(schedule, schedule_find_loop(fork, results[i].name));
    return api_finish_steps(schedule, fork);
}

static TnStatus apply_to_loop(TnSchedule *schedule, const char *primitive, const TnLoop *loop, const char *name)
{
    return apply(schedule, &(Result){.name = name}, 1, "%s(%s)", primitive, loop_name(schedule, loop));
}

static TnStatus split(TnSchedule *schedule, const TnLoop *loop, const char *by, int64_t amount, const TnLoop **outer,
                      const TnLoop **inner)
{
    const Result results[] = {new_loop(schedule, loop, "outer", outer), new_loop(schedule, loop, "inner", inner)};
    return apply(schedule, results, 2, "split(%s, %s%" PRId64 ")", loop_name(schedule, loop), by, amount);
}

TnStatus tn_split_loop(TnSchedule *schedule, const TnLoop *loop, int64_t factor, const TnLoop **outer,
                       const TnLoop **inner)
{
    return split(schedule, loop, "", factor, outer, inner);
}

TnStatus tn_split_loop_into(TnSchedule *schedule, const TnLoop *loop, int64_t parts, const TnLoop **outer,
                            const TnLoop **inner)
{
    return split(schedule, loop, "parts=", parts, outer, inner);
}

TnStatus tn_tile_loops(TnSchedule *schedule, const TnLoop *x, const TnLoop *y, int64_t x_factor, int64_t y_factor,
                       const TnLoop *results[4])
{
    Result named[4];
    for (int i = 0; i < COUNT_OF(named); i++)
        named[i] = new_loop(schedule, i % 2 ? y : x, i < 2 ? "outer" : "inner", results ? &results[i] : NULL);
    return apply(schedule, named, COUNT_OF(named), "tile(%s, %s, %" PRId64 ", %" PRId64 ")", loop_name(schedule, x),
                 loop_name(schedule, y), x_factor, y_factor);
}

TnStatus tn_fuse_loops(TnSchedule *schedule, const TnLoop *const *loops, int count, const TnLoop **fused)
{
    Result result = new_loop(schedule, count > 0 ? loops[0] : NULL, "fused", fused);
    return apply(schedule, &result, 1, "fuse(%s)", loop_names(schedule, loops, count));
}

TnStatus tn_merge_loops(TnSchedule *schedule, const TnLoop *const *loops, int count, const TnLoop **merged)
{
    Result result = new_loop(schedule, count > 0 ? loops[0] : NULL, "merged", merged);
    return apply(schedule, &result, 1, "merge(%s)", loop_names(schedule, loops, count));
}

TnStatus tn_reorder_loops(TnSchedule *schedule, const TnLoop *const *loops, int count)
{
    return apply(schedule, NULL, 0, "reorder(%s)", loop_names(schedule, loops, count));
}

TnStatus tn_unroll_loop(TnSchedule *schedule, const TnLoop *loop)
{
    return apply_to_loop(schedule, "unroll", loop, NULL);
}

TnStatus tn_vectorize_loop(TnSchedule *schedule, const TnLoop *loop)
{
    return apply_to_loop(schedule, "vectorize", loop, NULL);
}

TnStatus tn_parallelize_loop(TnSchedule *schedule, const TnLoop *loop)
{
    return apply_to_loop(schedule, "parallel", loop, NULL);
}

TnStatus tn_roll_loop(TnSchedule *schedule, const TnLoop *loop)
{
    return apply_to_loop(schedule, "roll", loop, NULL);
}

TnStatus tn_interleave_loop(TnSchedule *schedule, const TnLoop *loop)
{
    return apply_to_loop(schedule, "interleave", loop, NULL);
}

TnStatus tn_pad_loop(TnSchedule *schedule, const TnLoop *loop)
{
    return apply_to_loop(schedule, "pad", loop, NULL);
}

TnStatus tn_partition_loop(TnSchedule *schedule, const TnLoop *loop, const int64_t *lengths, int count,
                           const TnLoop **pieces)
{
    Context *cx = cx_of(schedule);
    Vec(Result) results = {0};
    Text rest = {.cx = cx};
    for (int i = 0; i <= count && !cx->failed; i++) {
        vec_push(cx, &results, new_loop(schedule, loop, cx_format(cx, "part%d", i + 1), pieces ? &pieces[i] : NULL));
        if (i < count)
            text_printf(&rest, ", %" PRId64, lengths[i]);
    }
    return apply(schedule, results.items, results.count, "partition(%s%s)", loop_name(schedule, loop),
                 text_string(&rest));
}

TnStatus tn_peel_first(TnSchedule *schedule, const TnLoop *loop, int64_t iterations, const TnLoop **head)
{
    Result result = new_loop(schedule, loop, "head", head);
    return apply(schedule, &result, 1, "peel(%s, first=%" PRId64 ")", loop_name(schedule, loop), iterations);
}

TnStatus tn_peel_last(TnSchedule *schedule, const TnLoop *loop, int64_t iterations, const TnLoop **tail)
{
    Result result = new_loop(schedule, loop, "tail", tail);
    return apply(schedule, &result, 1, "peel(%s, last=%" PRId64 ")", loop_name(schedule, loop), iterations);
}

TnStatus tn_fission_loop(TnSchedule *schedule, const TnLoop *loop, const char *after_place, const TnLoop **second)
{
    Result result = new_loop(schedule, loop, "second", second);
    return apply(schedule, &result, 1, "fission(%s, %s)", loop_name(schedule, loop), word(schedule, after_place));
}

TnStatus tn_add_unit_loop(TnSchedule *schedule, const char *place, const TnLoop **loop)
{
    Result result = new_loop(schedule, NULL, "unit", loop);
    return apply(schedule, &result, 1, "add_unit_loop(%s)", word(schedule, place));
}

TnStatus tn_blockize_loop(TnSchedule *schedule, const TnLoop *loop, const char *name)
{
    return apply_to_loop(schedule, "blockize", loop, name);
}

TnStatus tn_bind_loop(TnSchedule *schedule, const TnLoop *loop, const char *thread)
{
    return apply(schedule, NULL, 0, "bind(%s, %s)", loop_name(schedule, loop), word(schedule, thread));
}

TnStatus tn_pipeline_loop(TnSchedule *schedule, const TnLoop *loop, const int64_t *phases, const int64_t *maybe_order,
                          int count)
{
    return apply(schedule, NULL, 0, "pipeline(%s, %s%s)", loop_name(schedule, loop),
                 integers_text(cx_of(schedule), phases, count),
                 keyword(schedule, "order", maybe_order ? integers_text(cx_of(schedule), maybe_order, count) : NULL));
}

TnStatus tn_pad_einsum(TnSchedule *schedule, const char *stage, const int64_t *multiples, int count)
{
    return apply(schedule, NULL, 0, "pad_einsum(%s, %s)", word(schedule, stage),
                 integers_text(cx_of(schedule), multiples, count));
}

TnStatus tn_decompose_padding(TnSchedule *schedule, const char *stage, const TnLoop *loop, const char *name)
{
    return apply(schedule, &(Result){.name = name}, 1, "decompose_padding(%s, %s)", word(schedule, stage),
                 loop_name(schedule, loop));
}

TnStatus tn_remap(TnSchedule *schedule, const char *stage, const char *map)
{
    return apply(schedule, NULL, 0, "remap(%s, %s)", word(schedule, stage), map);
}

TnStatus tn_move_before(TnSchedule *schedule, const char *place, const char *other_place)
{
    return apply(schedule, NULL, 0, "move(%s, before=%s)", word(schedule, place), word(schedule, other_place));
}

TnStatus tn_move_after(TnSchedule *schedule, const char *place, const char *other_place)
{
    return apply(schedule, NULL, 0, "move(%s, after=%s)", word(schedule, place), word(schedule, other_place));
}

TnStatus tn_decompose_reduction(TnSchedule *schedule, const char *stage, const TnLoop *maybe_loop,
                                const char *maybe_into)
{
    return apply(schedule, NULL, 0, "decompose_reduction(%s%s%s)", word(schedule, stage),
                 keyword(schedule, "loop", maybe_loop_name(schedule, maybe_loop)),
                 keyword(schedule, "into", word(schedule, maybe_into)));
}

TnStatus tn_rfactor(TnSchedule *schedule, const TnLoop *loop, const char *name)
{
    return apply_to_loop(schedule, "rfactor", loop, name);
}

TnStatus tn_make_unsigned(TnSchedule *schedule, const char *buffer, const char *stage)
{
    return apply(schedule, NULL, 0, "make_unsigned(%s, %s)", word(schedule, buffer), word(schedule, stage));
}

TnStatus tn_compute_at(TnSchedule *schedule, const char *stage, const TnLoop *loop)
{
    return apply(schedule, NULL, 0, "compute_at(%s, %s)", word(schedule, stage), loop_name(schedule, loop));
}

TnStatus tn_reverse_compute_at(TnSchedule *schedule, const char *stage, const TnLoop *loop)
{
    return apply(schedule, NULL, 0, "reverse_compute_at(%s, %s)", word(schedule, stage), loop_name(schedule, loop));
}

TnStatus tn_inline(TnSchedule *schedule, const char *stage)
{
    return apply(schedule, NULL, 0, "inline(%s)", word(schedule, stage));
}

TnStatus tn_reverse_inline(TnSchedule *schedule, const char *stage)
{
    return apply(schedule, NULL, 0, "reverse_inline(%s)", word(schedule, stage));
}

static TnStatus stage_copy(TnSchedule *schedule, const char *primitive, const char *leading, const TnStaging *given)
{
    const TnStaging staging = given ? *given : (TnStaging){0};
    return apply(schedule, &(Result){.name = staging.name}, 1, "%s(%s%s%s%s%s)", primitive, leading,
                 keyword(schedule, "stage", word(schedule, staging.stage)),
                 keyword(schedule, "at", maybe_loop_name(schedule, staging.at)),
                 keyword(schedule, "memory", word(schedule, staging.memory)),
                 keyword(schedule, "type", word(schedule, staging.type)));
}

TnStatus tn_cache_read(TnSchedule *schedule, const char *buffer, const TnStaging *maybe_staging)
{
    return stage_copy(schedule, "cache_read", word(schedule, buffer), maybe_staging);
}

TnStatus tn_cache_write(TnSchedule *schedule, const char *buffer, const TnStaging *maybe_staging)
{
    return stage_copy(schedule, "cache_write", word(schedule, buffer), maybe_staging);
}

TnStatus tn_pack(TnSchedule *schedule, const char *buffer, const TnLoop *const *loops, int count,
                 const TnStaging *maybe_staging)
{
    const char *leading =
        cx_format(cx_of(schedule), "%s, [%s]", word(schedule, buffer), loop_names(schedule, loops, count));
    return stage_copy(schedule, "pack", leading, maybe_staging);
}

TnStatus tn_extract(TnSchedule *schedule, const char *stage, int part, const TnLoop *const *loops, int count,
                    const char *maybe_memory, const char *name)
{
    return apply(schedule, &(Result){.name = name}, 1, "extract(%s, %d, [%s]%s)", word(schedule, stage), part,
                 loop_names(schedule, loops, count), keyword(schedule, "memory", word(schedule, maybe_memory)));
}

TnStatus tn_reindex(TnSchedule *schedule, const char *buffer, const char *stage, const char *name)
{
    return apply(schedule, &(Result){.name = name}, 1, "reindex(%s, %s)", word(schedule, buffer),
                 word(schedule, stage));
}

TnStatus tn_set_scope(TnSchedule *schedule, const char *buffer, const char *memory)
{
    return apply(schedule, NULL, 0, "set_scope(%s, %s)", word(schedule, buffer), word(schedule, memory));
}

TnStatus tn_storage_align(TnSchedule *schedule, const char *buffer, int dimension, int64_t factor, int64_t offset)
{
    return apply(schedule, NULL, 0, "storage_align(%s, %d, %" PRId64 ", %" PRId64 ")", word(schedule, buffer),
                 dimension, factor, offset);
}

TnStatus tn_transform_layout(TnSchedule *schedule, const char *buffer, const char *map, const char *name)
{
    return apply(schedule, &(Result){.name = name}, 1, "transform_layout(%s, %s)", word(schedule, buffer), map);
}

TnStatus tn_rolling_buffer(TnSchedule *schedule, const char *buffer, const TnLoop *maybe_at)
{
    return apply(schedule, NULL, 0, "rolling_buffer(%s%s)", word(schedule, buffer),
                 keyword(schedule, "at", maybe_loop_name(schedule, maybe_at)));
}

TnStatus tn_double_buffer(TnSchedule *schedule, const char *buffer)
{
    return apply(schedule, NULL, 0, "double_buffer(%s)", word(schedule, buffer));
}

TnStatus tn_prefetch(TnSchedule *schedule, const char *buffer, const TnLoop *loop, int64_t ahead,
                     const TnLoop *maybe_spread)
{
    return apply(schedule, NULL, 0, "prefetch(%s, %s, ahead=%" PRId64 "%s)", word(schedule, buffer),
                 loop_name(schedule, loop), ahead,
                 keyword(schedule, "spread", maybe_loop_name(schedule, maybe_spread)));
}

TnStatus tn_tensorize(TnSchedule *schedule, const TnLoop *loop, const char *instr, const char *maybe_reset_instr)
{
    return apply(schedule, NULL, 0, "tensorize(%s, %s%s)", loop_name(schedule, loop), word(schedule, instr),
                 keyword(schedule, "reset", word(schedule, maybe_reset_instr)));
}

TnStatus tn_offload(TnSchedule *schedule, const char *stage, const int64_t tile[3], int64_t panel, bool keep_weights,
                    int64_t copies, bool gather_data)
{
    return apply(schedule, NULL, 0, "offload(%s, %s, panel=%lld, weights=%s, copies=%lld, data=%s)",
                 word(schedule, stage), integers_text(cx_of(schedule), tile, 3), (long long)panel,
                 keep_weights ? "keep" : "stream", (long long)copies, gather_data ? "gather" : "pack");
}

TnStatus tn_offload_lines(TnSchedule *schedule, const char *stage, const int64_t tile[4])
{
    return apply(schedule, NULL, 0, "offload_lines(%s, %s)", word(schedule, stage),
                 integers_text(cx_of(schedule), tile, 4));
}
