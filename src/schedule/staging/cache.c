/* cache_read and cache_write: work on a copy of the box that one iteration of a loop touches.
 *
 *     for io < 17 {                          for io < 17 {
 *                                              let t: f32[6]
 *                                              for d0 < 6 { if 6*io + d0 < 100 { t: t[d0] = c[6*io + d0] } }
 *       for ii < 6 { c[6*io + ii] += x }  =>   for ii < 6 { t[ii] += x }
 *                                              for d0 < 6 { if 6*io + d0 < 100 { t_store: c[6*io + d0] = t[d0] } }
 *     }                                      }
 *
 * A copy for reading is right while nothing writes the original. A copy for writing takes over every use between its
 * load and its store; the load is left out only if every element that is read or stored has been written first. */
#include "ir/reduction.h"
#include "ir/walk.h"
#include "schedule/staging/staging.h"

#include <string.h>

enum { ARG_BUFFER, ARG_STAGE, ARG_AT, ARG_MEMORY, ARG_TYPE };

/* The sequence in which the copy will stand. */
static const Stmt *cache_home(Step *step, const Buffer *buffer, const Stmt *at)
{
    const Stmt *sequence = at ? at->loop.body : step->proc->body;
    const Stmt *home = home_of(step->cx, step->proc, buffer);
    if (!home || !stmt_contains(sequence, home))
        return sequence;
    StmtList loops = stmt_enclosing_loops(step->cx, sequence, home);
    if (at && loops.count) {
        step_refuse(step, "%s is declared further in, inside %s", buffer->name, vec_last(loops)->loop.var->name);
        return NULL;
    }
    return home;
}

static const Proc *refuse_unused(Step *step, const Buffer *buffer, const char *verb)
{
    const char *stage = step->args[ARG_STAGE].text;
    const char *at = step->args[ARG_AT].text;
    return step_refuse(step, "%s does not %s %s%s%s", stage ? stage : "the kernel", verb, buffer->name,
                       at ? " inside " : "", at ? at : "");
}

static const Buffer *new_cache(Step *step, const Region *region, Type type)
{
    const char *name = step_result_name(step, 0, cx_format(step->cx, "%s_cache", region->buffer->name));
    Buffer *cache = region_buffer(step->cx, region, name, type);
    if (step->cx->failed)
        return NULL;
    cache->memory = step->args[ARG_MEMORY].text;
    return cache;
}

/* A box may hold elements that the stage leaves alone, and that nothing has written yet. */
static const Stmt *load_cache(Step *step, Site site, const Region *region, const Buffer *cache, const Use *first)
{
    if (!is_input(step->proc, region->buffer) && !(first->reads && region_is_filled_by(site, region, first, NULL)))
        step->proc = proc_speculating(step->cx, step->proc);
    return region_copy(site, region, cache, COPY_IN, cache->name);
}

/* The reads that can share one copy: those after the last write, unless that leaves none. */
static UseList reads_to_cache(Step *step, const Stmt *sequence, const Buffer *buffer)
{
    Context *cx = step->cx;
    UseList all = uses_of(cx, sequence, buffer);
    UseList reads = uses_in_stage(step, uses_that_only_read(cx, all), step->args[ARG_STAGE].text);
    int last_write = span_of_uses(sequence, uses_that_write(cx, all)).last;
    UseList inside = {0};
    UseList late = {0};
    vec_each (read, reads) {
        if (read->escapes)
            continue;
        vec_push(cx, &inside, *read);
        if (sequence_position(sequence, read->stmt) > last_write)
            vec_push(cx, &late, *read);
    }
    if (reads.count && !inside.count)
        step_refuse(step, "%s is read only after the reduction of %s has ended; choose a loop outside the reduction",
                    buffer->name, reads.items[0].stmt->label);
    return late.count ? late : inside;
}

const Proc *apply_cache_read(Step *step)
{
    Context *cx = step->cx;
    const Buffer *buffer = step->args[ARG_BUFFER].buffer;
    const Stmt *sequence = cache_home(step, buffer, step->args[ARG_AT].stmt);
    Type type;
    if (!sequence || !require_wider_type(step, &step->args[ARG_TYPE], buffer, &type))
        return NULL;
    UseList reads = reads_to_cache(step, sequence, buffer);
    if (!reads.count)
        return refuse_unused(step, buffer, "read");
    if (!require_no_calls(step, reads))
        return NULL;
    Span span = span_of_uses(sequence, reads);
    const Stmt *readers = span_stmt(cx, span);
    if (stmt_writes(readers, buffer))
        return step_refuse(step, "%s is written while it is being read, so a copy would go stale; use cache_write",
                           buffer->name);

    Site site = site_at(cx, step->proc, sequence);
    Region region = region_of(site, reads);
    const Buffer *cache = new_cache(step, &region, type);
    if (!cache)
        return NULL;
    Step progress = *step;
    const Stmt *fill = stmt_then(cx, stmt_let(cx, cache), load_cache(&progress, site, &region, cache, reads.items));
    readers = relocate_uses(cx, readers, reads, region_relocation(cx, &region, cache));
    return step_replace(&progress, sequence, span_replace(cx, span, stmt_then(cx, fill, readers)));
}

static bool is_prefix(StmtList start, StmtList whole)
{
    for (int i = 0; i < start.count; i++)
        if (i >= whole.count || start.items[i] != whole.items[i])
            return false;
    return true;
}

/* Given that `write` comes first in the text and fills the region. */
static bool runs_before(const Use *write, const Use *read)
{
    if (!write->loops.count || !read->loops.count || write->loops.items[0] != read->loops.items[0])
        return true;
    vec_each (guard, write->guards)
        if (exprs_find(read->guards, *guard) < 0)
            return false;
    return write->load == read->load && is_prefix(write->loops, read->loops);
}

static bool needs_old_contents(Site site, const Region *region, UseList uses)
{
    const Use *first = &uses.items[0];
    if (first->reads || !region_is_filled_by(site, region, first, NULL))
        return true;
    vec_each (use, uses)
        if (use->reads && !runs_before(first, use))
            return true;
    return false;
}

static const Proc *cache_written(Step *step, const Buffer *buffer, const Expr *at_var)
{
    Context *cx = step->cx;
    const Stmt *sequence = cache_home(step, buffer, at_var ? stmt_find_loop(step->proc->body, at_var) : NULL);
    if (!sequence)
        return NULL;
    UseList writes = uses_that_write(cx, uses_of(cx, sequence, buffer));
    writes = uses_in_stage(step, writes, step->args[ARG_STAGE].text);
    if (!writes.count)
        return refuse_unused(step, buffer, "write");
    Span span = span_of_uses(sequence, writes);
    const Stmt *writers = span_stmt(cx, span);
    UseList uses = uses_of(cx, writers, buffer);
    if (!require_no_calls(step, uses))
        return NULL;
    vec_each (use, uses) {
        if (!use->escapes)
            continue;
        /* The reduction is unfinished when this iteration ends, so its running value is what there is to cache. */
        const Stmt *outermost = reduction_outermost_loop(cx, step->proc->body, use->stmt);
        step->proc = reduction_take_apart(cx, step->proc, use->stmt, outermost, ACCUMULATE_IN_TARGET, step->strict_fp);
        return cx->failed ? NULL : cache_written(step, buffer, at_var);
    }

    Site site = site_at(cx, step->proc, sequence);
    Region region = region_of(site, uses);
    const Buffer *cache = new_cache(step, &region, buffer->type);
    if (!cache)
        return NULL;
    const Stmt *staged = stmt_let(cx, cache);
    if (needs_old_contents(site, &region, uses))
        staged = stmt_then(cx, staged, load_cache(step, site, &region, cache, uses.items));
    staged = stmt_then(cx, staged, relocate_all(cx, writers, region_relocation(cx, &region, cache)));
    const char *label = step_fresh_name(step, cx_format(cx, "%s_store", cache->name));
    staged = stmt_then(cx, staged, region_copy(site, &region, cache, COPY_OUT, label));
    return step_replace(step, sequence, span_replace(cx, span, staged));
}

/* The buffer of that name, if it is written there; else what the stage of that name writes. */
static const Buffer *buffer_or_stage(Step *step, const Stmt *root, const char *name)
{
    BufferList used = {0};
    stmt_collect_buffers(step->cx, root, &used);
    vec_each (buffer, used)
        if (strcmp((*buffer)->name, name) == 0 && stmt_writes(root, *buffer))
            return *buffer;
    Arg stage = {.text = name, .stmt = schedule_find_stage(step->schedule, name)};
    if (!stage.stmt) {
        cx_take_error(step->cx);
        return schedule_find_buffer(step->schedule, name);
    }
    if (!step->args[ARG_STAGE].text)
        step->args[ARG_STAGE] = stage;
    return require_stage_output(step, &stage);
}

const Proc *apply_cache_write(Step *step)
{
    const Stmt *at = step->args[ARG_AT].stmt;
    const Buffer *buffer = buffer_or_stage(step, at ? at : step->proc->body, step->args[ARG_BUFFER].text);
    if (!buffer)
        return NULL;
    Step progress = *step;
    return cache_written(&progress, buffer, at ? at->loop.var : NULL);
}
