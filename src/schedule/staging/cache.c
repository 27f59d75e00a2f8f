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

enum { ARG_BUFFER, ARG_STAGE, ARG_AT, ARG_MEMORY, ARG_TYPE, ARG_READERS, ARG_READERS_OF_WRITE = ARG_TYPE };

/* The sequence in which the copy will stand. */
static const Stmt *cache_home(Step *step, const Buffer *buffer, const Stmt *at)
{
    const Stmt *sequence = at ? at->loop.body : step->proc->body;
    if (at && sequence->kind == STMT_FOR && sequence->label && sequence->loop.body->kind == STMT_SEQ &&
        stmt_is_unmarked_loop(sequence) && loop_constant_extent(step->cx, sequence) == 1)
        sequence = sequence->loop.body; /* a block of several statements */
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

static UseList reads_in(Step *step, UseList uses, const Arg *stages)
{
    UseList reads = uses_that_only_read(step->cx, uses), found = {0};
    vec_each (read, reads)
        vec_each (stage, stages->items)
            if (uses_in_stage(step, (UseList){read, 1, 1}, stage->text).count) {
                vec_push(step->cx, &found, *read);
                break;
            }
    return stages->items.count ? found : reads;
}

/* The reads that can share one copy: those after the last write, unless that leaves none. */
static UseList reads_to_cache(Step *step, const Stmt *sequence, const Buffer *buffer)
{
    Context *cx = step->cx;
    UseList all = uses_of(cx, sequence, buffer);
    UseList reads = uses_in_stage(step, reads_in(step, all, &step->args[ARG_READERS]), step->args[ARG_STAGE].text);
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
    return late.count && !step->args[ARG_READERS].items.count ? late : inside;
}

/* For reads in the loops that write the buffer: a copy of its whole shape, which follows each run of the writes. */
static const Proc *cache_behind_writes(Step *step, const Stmt *home, UseList reads, Type type)
{
    Context *cx = step->cx;
    const Buffer *buffer = step->args[ARG_BUFFER].buffer;
    const Stmt *sequence = home;
    UseList writes;
    Span span;
    for (bool is_apart = false; !is_apart;) {
        writes = uses_that_write(cx, uses_of(cx, sequence, buffer));
        span = span_of_uses(sequence, writes);
        const Stmt *writers = span_stmt(cx, span);
        is_apart = true;
        vec_each (read, reads)
            is_apart &= !stmt_contains(writers, read->stmt);
        bool escapes = false;
        vec_each (write, writes)
            escapes |= write->escapes;
        if (escapes || step->args[ARG_AT].stmt || (!is_apart && writers->kind != STMT_FOR && !stmt_is_guard(writers)))
            return step_refuse(step, "%s is written while it is being read, so a copy would go stale; use cache_write",
                               buffer->name);
        sequence = is_apart ? sequence : stmt_child(writers, 0);
    }
    Site site = site_at(cx, step->proc, sequence);
    Region whole = region_whole(cx, buffer), written = region_of(site, writes);
    const Buffer *cache = new_cache(step, &whole, type);
    if (!cache)
        return NULL;
    const Buffer *tile = region_buffer(cx, &written, cache->name, type);
    Relocation back = {.from = tile, .positions = written.positions};
    const Expr *subscripts[MAX_RANK] = {0};
    for (int d = 0; d < buffer->rank; d++)
        subscripts[d] = expr_add(cx, written.start[d], written.positions.items[d]);
    back.to = expr_load(cx, cache, subscripts);
    const Stmt *copy = relocate_all(cx, region_copy(site, &written, tile, COPY_IN, cache->name), back);
    const Stmt *all =
        stmt_replace(cx, home, sequence, span_replace(cx, span, stmt_then(cx, span_stmt(cx, span), copy)));
    all = relocate_uses(cx, all, reads, region_relocation(cx, &whole, cache));
    return proc_speculating(cx, step_replace(step, home, stmt_then(cx, stmt_let(cx, cache), all)));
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
        return cache_behind_writes(step, sequence, reads, type);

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

/* `later`, with the stages that the step names as `readers` reading the copy. */
static const Stmt *read_from_cache(Step *step, Site site, const Stmt *later, const Stmt *writers, const Region *region,
                                   const Buffer *cache)
{
    Context *cx = step->cx;
    const Arg *readers = &step->args[ARG_READERS_OF_WRITE];
    if (!readers->items.count)
        return later;
    UseList reads = reads_in(step, uses_of(cx, later, region->buffer), readers);
    bool is_current = !stmt_writes(later, region->buffer);
    vec_each (read, reads)
        is_current &= !read->escapes && region_holds(cx, use_scope(cx, site.scope, read), region, read->load);
    vec_each (reader, readers->items) {
        Arg alone = {.items = {reader, 1, 1}};
        if (!is_current || !reads_in(step, uses_of(cx, stmt_then(cx, writers, later), region->buffer), &alone).count)
            step_refuse(step, "the copy is not known to hold what %s reads of %s", reader->text, region->buffer->name);
    }
    return require_no_calls(step, reads) && !cx->failed
               ? relocate_uses(cx, later, reads, region_relocation(cx, region, cache))
               : NULL;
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
    Span rest = {sequence, span.last + 1, stmt_count(sequence) - 1};
    const Stmt *later = read_from_cache(step, site, span_stmt(cx, rest), writers, &region, cache);
    span.last = rest.last;
    return later ? step_replace(step, sequence, span_replace(cx, span, stmt_then(cx, staged, later))) : NULL;
}

/* The buffer of that name, if it is written there; else what the stage of that name writes. */
static const Buffer *buffer_or_stage(Step *step, const Stmt *root, const char *name)
{
    vec_each (buffer, stmt_buffers(step->cx, root))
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
