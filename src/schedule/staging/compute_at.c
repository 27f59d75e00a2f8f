/* compute_at and reverse_compute_at: move a stage into a loop of its consumer, or of its producer.
 *
 *     let t: f32[34]                               for io < 4 {
 *     for p < 34 { t[p] = f(p) }             =>      let t: f32[10]
 *     for io < 4 { for ii < 8 {                      for p < 10 { t[p] = f(8*io + p) }
 *       y[8*io + ii] = t[8*io + ii] + ...            for ii < 8 { y[8*io + ii] = t[ii] + ... }
 *
 * The moved stage keeps its loops, which are narrowed to the box of one iteration. */
#include "analysis/coverage.h"
#include "ir/simplify.h"
#include "ir/verify.h"
#include "ir/walk.h"
#include "schedule/regions/inverse.h"
#include "schedule/staging/narrow.h"
#include "schedule/staging/staging.h"
#include "syntax/print.h"

#include <string.h>

/* `body` with a new buffer, of the region's shape and declared in it, in place of the region's. */
static const Stmt *shrink_into(Context *cx, const Region *region, const Stmt *body, const Buffer **tile)
{
    *tile = buffer_reshaped(cx, region->buffer, region->buffer->rank, region->extent);
    if (cx->failed)
        return stmt_empty();
    return stmt_then(cx, stmt_let(cx, *tile), relocate_all(cx, body, region_relocation(cx, region, *tile)));
}

const Proc *privatise(Context *cx, const Proc *proc, const Buffer *buffer, const Stmt *loop)
{
    const Stmt *let = stmt_find_let(proc->body, buffer), *body = loop->loop.body;
    UseList uses = uses_of(cx, body, buffer);
    if (!let || loop->loop.kind == LOOP_VECTOR || uses.count != uses_of(cx, proc->body, buffer).count ||
        obstacle_to_reading(cx, proc, buffer, loop, loop, loop))
        return NULL;
    Region region = region_of(site_at(cx, proc, body), uses);
    const Buffer *shrunk;
    body = stmt_find(body, STMT_CALL) ? stmt_then(cx, stmt_let(cx, buffer), body)
                                      : shrink_into(cx, &region, body, &shrunk);
    const Stmt *whole = stmt_replace(cx, proc->body, loop, loop_with_body(cx, loop, body));
    proc = proc_with_body(cx, proc, stmt_replace(cx, whole, let, stmt_empty()));
    verify_proc(cx, proc); /* a reduction's epilogue may need the buffer after the loop */
    return cx_take_refusal(cx) ? NULL : proc;
}

typedef struct Producers {
    const Stmt *stages;
    const Stmt *others; /* the rest of the home, without the buffer's `let` */
    int first;          /* the position of the first producer */
} Producers;

static Producers find_producers(Context *cx, const Stmt *home, BufferList buffers)
{
    Producers found = {stmt_empty(), home, -1};
    for (int i = stmt_count(home) - 1; i >= 0; i--) {
        const Stmt *part = stmt_at(home, i);
        bool produces = first_written(part, buffers, NULL);
        if (produces) {
            found.stages = stmt_then(cx, part, found.stages);
            found.first = i;
        }
        if (produces || (part->kind == STMT_LET && buffers_find(buffers, part->buffer) >= 0))
            found.others = stmt_replace(cx, found.others, part, stmt_empty());
    }
    return found;
}

/* The buffer, and those of its shape and life that its producers write beside it, as an argmax does. */
static BufferList with_companions(Context *cx, const Stmt *home, const Buffer *buffer)
{
    BufferList buffers = {0};
    vec_push(cx, &buffers, buffer);
    BufferList outputs = outputs_of(cx, find_producers(cx, home, buffers).stages);
    vec_each (other, outputs)
        if (*other != buffer && stmt_find_let(home, *other) && (*other)->rank == buffer->rank &&
            memcmp((*other)->shape, buffer->shape, sizeof *buffer->shape * (size_t)buffer->rank) == 0)
            vec_push(cx, &buffers, *other);
    return buffers;
}

/* Of them all, as if they were of the first. */
static UseList uses_of_all(Context *cx, const Stmt *root, BufferList buffers)
{
    UseList all = {0};
    vec_each (buffer, buffers) {
        UseList uses = uses_of(cx, root, *buffer);
        vec_each (use, uses) {
            use->load = expr_load(cx, buffers.items[0], use->load->args);
            vec_push(cx, &all, *use);
        }
    }
    return all;
}

static bool require_movable_producers(Step *step, BufferList buffers, const Buffer *buffer, const Stmt *home,
                                      const Stmt *loop)
{
    Context *cx = step->cx;
    const char *name = loop->loop.var->name;
    int consumer = sequence_position(home, loop);
    if (consumer < 0)
        return step_refuse(step, "%s is not a loop within the life of %s", name, buffer->name);
    if (stmt_writes(span_stmt(cx, (Span){home, consumer, stmt_count(home) - 1}), buffer))
        return step_refuse(step, "%s is written in or after the nest of %s; name a loop of its consumer", buffer->name,
                           name);
    Producers found = find_producers(cx, home, buffers);
    UseList reads = uses_of(cx, found.others, buffer);
    if (found.first < 0 || !uses_of_all(cx, found.others, buffers).count)
        return step_refuse(step, "%s is not both written and then read", buffer->name);
    vec_each (read, reads)
        if (!stmt_contains(loop->loop.body, read->stmt))
            return step_refuse(step, "%s is read outside %s, as %s", buffer->name, name, print_expr(cx, read->load));
    reads = uses_of(cx, loop->loop.body, buffer);
    vec_each (read, reads)
        if (read->escapes)
            return step_refuse(step, "%s reads %s after its reduction has ended; choose a loop outside the reduction",
                               read->stmt->label, buffer->name);
    BufferList outputs = outputs_of(cx, found.stages), inputs = inputs_of(cx, found.stages);
    vec_each (other, outputs)
        if (buffers_find(buffers, *other) < 0)
            return step_refuse(step, "the nest that writes %s also writes %s; fission it first", buffer->name,
                               (*other)->name);
    vec_each (other, inputs)
        if (buffers_find(buffers, *other) < 0 &&
            stmt_writes(span_stmt(cx, (Span){home, found.first, consumer}), *other))
            return step_refuse(step, "%s is computed from %s, which is overwritten meanwhile", buffer->name,
                               (*other)->name);
    return require_no_calls(step, uses_of(cx, home, buffer));
}

/* An iteration that keeps to one element can be left out if that element is not wanted. */
static const Stmt *narrow_each(Step *step, const Stmt *at, const Stmt *producers, BufferList buffers,
                               const Region *region)
{
    Context *cx = step->cx;
    StmtList parts = {0};
    for (int i = 0; i < stmt_count(producers); i++) {
        const Stmt *part = stmt_at(producers, i);
        UseList uses = uses_of_all(cx, part, buffers);
        const Expr *element = uses.items[0].load;
        StmtList inner = stmt_find_all(cx, narrowable_loops(cx, part).stmt, STMT_FOR);
        vec_each (use, uses)
            if (use->load != element)
                step_refuse(step, "the iterations may pass values on through %s, so none can be left out",
                            region->buffer->name);
        vec_each (loop, inner)
            if (expr_contains(element, (*loop)->loop.var))
                step_refuse(step, "other statements stand around %s, which runs over %s; fission them first",
                            (*loop)->loop.var->name, print_expr(cx, element));
        if (load_gathers(element))
            step_refuse(step, "data decides which elements of %s are written", region->buffer->name);
        if (cx->failed)
            return NULL;
        vec_push(cx, &parts,
                 narrow_to_box(step, at, part, expr_args(element), region, region_membership(cx, region, element)));
    }
    return stmt_seq(cx, parts);
}

const Proc *compute_buffer_at(Step *step, const Buffer **buffer, const Stmt *loop)
{
    Context *cx = step->cx;
    const Stmt *home = require_local(step, *buffer, "to move a consumer, use reverse_compute_at");
    if (!home)
        return NULL;
    BufferList buffers = with_companions(cx, home, *buffer);
    vec_each (each, buffers)
        if (!require_movable_producers(step, buffers, *each, home, loop) || cx->failed)
            return NULL;
    Producers found = find_producers(cx, home, buffers);
    const Stmt *body = loop->loop.body;
    UseList reads = uses_of_all(cx, body, buffers);
    if (cx->failed)
        return NULL;
    Site site = site_at(cx, step->proc, body);
    Narrowing narrowing = {.site = site, .region = region_of(site, reads)};
    Region *region = &narrowing.region;
    bool is_plain = buffers.count == 1;
    for (int d = 0; d < (*buffer)->rank; d++) {
        const Expr *whole = (*buffer)->shape[d];
        if (expr_is_int(region->start[d], 0) &&
            simplify_proves(cx, site.scope, expr_binary(cx, OP_GE, region->extent[d], whole)))
            region->extent[d] = whole;
        else
            is_plain = is_plain && narrowing_choose_loops(&narrowing, step->proc, found.stages, d);
    }
    const Stmt *producers =
        is_plain ? narrowing_apply(&narrowing, found.stages) : narrow_each(step, loop, found.stages, buffers, region);
    if (!producers)
        return NULL;
    Span span = span_of_uses(body, reads);
    const Stmt *staged = stmt_then(cx, producers, span_stmt(cx, span));
    for (int i = buffers.count - 1; i >= 0; i--) {
        region->buffer = buffers.items[i];
        staged = shrink_into(cx, region, staged, buffer);
    }
    staged = span_replace(cx, span, staged);
    return step_replace(step, home, stmt_replace(cx, found.others, loop, loop_with_body(cx, loop, staged)));
}

const Proc *apply_compute_at(Step *step)
{
    BufferList outputs = outputs_of(step->cx, step->args[0].stmt);
    const Buffer *buffer = outputs.count ? outputs.items[0] : require_stage_output(step, &step->args[0]);
    return buffer ? compute_buffer_at(step, &buffer, step->args[1].stmt) : NULL;
}

/* Checks that the iterations of `loop` finish disjoint tiles of the buffer, and finds one tile and all of them. */
static bool find_tiling(Step *step, const Stmt *producer, const Stmt *loop, Narrowing *tile, Region *whole)
{
    Context *cx = step->cx;
    const Buffer *buffer = tile->region.buffer;
    UseList writes = uses_that_write(cx, uses_of(cx, loop->loop.body, buffer));
    UseList all_writes = uses_that_write(cx, uses_of(cx, producer, buffer));
    Site outside = site_at(cx, step->proc, producer);
    tile->region = region_of(tile->site, writes);
    for (int i = 0; i < writes.count; i++) {
        ExprList repeats = {0};
        *whole = region_of(outside, (UseList){&all_writes.items[i], 1, 1});
        if (!region_is_filled_by(tile->site, &tile->region, &writes.items[i], NULL) ||
            !region_is_filled_by(outside, whole, &all_writes.items[i], &repeats))
            continue;
        bool is_final = true;
        vec_each (write, writes)
            is_final = is_final && !write->escapes;
        vec_each (var, repeats)
            is_final = is_final && stmt_find_loop(loop->loop.body, *var);
        return is_final;
    }
    return false;
}

static bool has_separable_conditions(Context *cx, const Narrowing *tile, const Region *whole)
{
    const Region *region = &tile->region;
    int count = region_conditions_on(cx, region, -1).count;
    for (int d = 0; d < region->buffer->rank; d++) {
        ExprList conditions = region_conditions_on(cx, region, d);
        vec_each (condition, conditions) {
            const Expr *overall = positions_fill(cx, *condition, region->positions, whole->positions.items);
            count += tile->cuts[d].count || exprs_find(whole->conditions, overall) >= 0;
        }
    }
    return count == region->conditions.count;
}

/* Each iteration of the consumer must belong to exactly one tile, or it would be left out. */
static bool covers_consumer(Step *step, const Stmt *consumer, const Narrowing *tile, const Region *whole)
{
    Context *cx = step->cx;
    const Buffer *buffer = whole->buffer;
    UseList uses = {0};
    BufferList outputs = outputs_of(cx, consumer);
    vec_each (output, outputs) {
        UseList more = uses_that_write(cx, uses_of(cx, consumer, *output));
        vec_append(cx, &uses, more);
    }
    for (int d = 0; d < buffer->rank; d++)
        vec_each (cut, tile->cuts[d])
            vec_each (write, uses)
                if (exprs_find(loop_variables(cx, write->loops), cut->innermost) < 0)
                    return false;
    UseList reads = uses_of(cx, consumer, buffer);
    vec_each (read, reads) {
        vec_push(cx, &uses, *read);
        Use always = {.loops = read->loops, .guards = uses_common_guards(cx, uses)};
        uses.count--;
        ExprList claims = region_membership(cx, whole, read->load);
        if (!expr_is_int(use_conditions_needed(site_at(cx, step->proc, consumer), &always, claims), 1))
            return false;
    }
    return true;
}

/* With its consumer moved in, a buffer that nothing else reads needs room for only one tile. */
static bool fits_in_tile(Context *cx, const Proc *proc, const Buffer *buffer, const Stmt *loop, const Stmt *consumer)
{
    UseList uses = uses_of(cx, proc->body, buffer);
    vec_each (use, uses)
        if (use->stmt->kind == STMT_CALL || !stmt_contains(use->writes ? loop : consumer, use->stmt))
            return false;
    return stmt_find_let(proc->body, buffer) != NULL;
}

static bool reads_tile_by_tile(Step *step, const Stmt *producer, const Stmt *consumer, const Stmt *loop,
                               Narrowing *tile)
{
    Region whole = region_whole(step->cx, tile->region.buffer);
    if (!find_tiling(step, producer, loop, tile, &whole))
        return false;
    for (int d = 0; d < whole.buffer->rank; d++) {
        bool is_whole = tile->region.start[d] == whole.start[d] && tile->region.extent[d] == whole.extent[d];
        if (!is_whole && !narrowing_choose_loops(tile, step->proc, consumer, d))
            return false;
    }
    return has_separable_conditions(step->cx, tile, &whole) && covers_consumer(step, consumer, tile, &whole);
}

const Proc *apply_reverse_compute_at(Step *step)
{
    Context *cx = step->cx;
    const Stmt *loop = step->args[1].stmt;
    const char *stage = step->args[0].text;
    const Stmt *home = common_parent(cx, step->proc->body, step->args[0].stmt, loop);
    int from = sequence_position(home, step->args[0].stmt);
    int to = sequence_position(home, loop);
    if (home->kind != STMT_SEQ || to >= from)
        return step_refuse(step, "%s is not a loop of a stage that comes before %s", step->args[1].text, stage);
    const Stmt *producer = stmt_at(home, to);
    const Stmt *consumer = stmt_at(home, from);
    const Buffer *buffer = first_written(loop, inputs_of(cx, consumer), NULL);
    if (!buffer)
        return step_refuse(step, "%s reads nothing that is written inside %s", stage, step->args[1].text);
    if (!require_free_passage(step, home, to, from, loop))
        return NULL;

    Narrowing tile = {.site = site_at(cx, step->proc, loop->loop.body), .region = {.buffer = buffer}};
    if (first_written(loop, inputs_of(cx, consumer), buffer) ||
        !reads_tile_by_tile(step, producer, consumer, loop, &tile))
        return follow_producer(step, home, consumer, loop, buffer);
    const Stmt *body = stmt_then(cx, loop->loop.body, narrowing_apply(&tile, consumer));
    bool shrinks = fits_in_tile(cx, step->proc, buffer, loop, consumer);
    const Buffer *shrunk = NULL;
    if (shrinks)
        body = shrink_into(cx, &tile.region, body, &shrunk);
    producer = stmt_replace(cx, producer, loop, loop_with_body(cx, loop, body));
    const Stmt *whole_body =
        stmt_replace(cx, step->proc->body, home, merge_into_producer(cx, home, to, from, producer));
    if (shrinks && !cx->failed)
        whole_body = stmt_remove(cx, whole_body, stmt_find_let(whole_body, buffer));
    return proc_with_body(cx, step->proc, whole_body);
}
