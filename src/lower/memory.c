/* Gives every local array a constant size and a place: the stack while that stays small, else the workspace.
 * There, those declared outside all loops are left to the model's plan, and the others make up the kernel's scratch.
 * Those in an accelerator's memories get addresses there, and must fit.
 *
 * An array lives from the first statement of its block that uses it to the last. Arrays share bytes when their lives
 * do not meet and C's aliasing rules allow it. */
#include "lower/passes.h"

#include "base/text.h"
#include "ir/linear.h"
#include "ir/range.h"
#include "ir/walk.h"
#include "target/custom.h"

enum {
    LARGEST_STACK_BYTES = 1 << 20,
    TINY_BYTES = 64, /* on the stack, the C compiler can keep these in registers */
};

typedef struct Life {
    const Buffer *buffer;
    Buffer *placed;
    int first, last; /* statement numbers */
    bool in_parallel;
    bool is_outermost;
} Life;

typedef struct Placement {
    Context *cx;
    const Target *target;
    const Stmt *body;
    Vec(Life) lives;
    bool shares_nothing;
} Placement;

static int count_statements(const Stmt *stmt)
{
    int count = 1;
    for (int i = 0; i < stmt_child_count(stmt); i++)
        count += count_statements(stmt_child(stmt, i));
    return count;
}

static Buffer *with_constant_size(Context *cx, const Scope *scope, const Stmt *let)
{
    const Buffer *buffer = let->buffer;
    const Expr *shape[MAX_RANK];
    for (int i = 0; i < buffer->rank; i++) {
        int64_t most = range_of(cx, scope, buffer->shape[i]).max;
        if (most == INT64_MAX)
            cx_fail_at(cx, let->location, "the size of %s has no known bound, and memory is planned when building",
                       buffer->name);
        shape[i] = expr_index(cx, most < 0 ? 0 : most);
    }
    return buffer_reshaped(cx, buffer, buffer->rank, shape);
}

static void choose_memory(const Placement *placement, const Stmt *let, Buffer *buffer, int64_t *stack_bytes)
{
    Context *cx = placement->cx;
    if (!buffer->memory)
        buffer->memory = *stack_bytes + buffer_bytes(buffer) <= placement->target->stack_buffer_bytes ||
                                 buffer_bytes(buffer) <= TINY_BYTES
                             ? MEMORY_STACK
                             : MEMORY_WORKSPACE;
    if (!memory_is_cpus(buffer->memory) && !device_memory(target_memories(placement->target), buffer->memory))
        cx_fail_at(cx, let->location, "%s is in %s", buffer->name,
                   target_lacks_memory(cx, placement->target, buffer->memory));
    *stack_bytes += buffer_in(buffer, MEMORY_STACK) ? buffer_bytes(buffer) : 0;
    if (*stack_bytes > LARGEST_STACK_BYTES)
        cx_fail_at(cx, let->location, "with %s, the stack would hold more than %d bytes; put it in the workspace",
                   buffer->name, LARGEST_STACK_BYTES);
    buffer->offset_bytes = -1;
}

static void survey(Placement *placement, const Scope *scope, const Stmt *block, int number, int64_t stack_bytes,
                   bool in_parallel)
{
    Context *cx = placement->cx;
    for (int i = 0; i < stmt_count(block) && !cx->failed; number += count_statements(stmt_at(block, i++))) {
        const Stmt *stmt = stmt_at(block, i);
        bool inside_parallel = in_parallel || (stmt->kind == STMT_FOR && stmt->loop.kind == LOOP_PARALLEL);
        for (int child = 0, first = number + 1; child < stmt_child_count(stmt);
             first += count_statements(stmt_child(stmt, child++)))
            survey(placement, scope_enter_child(cx, scope, stmt, child), stmt_child(stmt, child), first, stack_bytes,
                   inside_parallel);
        if (stmt->kind != STMT_LET || buffer_in(stmt->buffer, MEMORY_REGISTER))
            continue;
        Life life = {stmt->buffer, with_constant_size(cx, scope, stmt), -1, -1, in_parallel, block == placement->body};
        choose_memory(placement, stmt, life.placed, &stack_bytes);
        for (int j = i, at = number; j < stmt_count(block); at += count_statements(stmt_at(block, j++)))
            if (stmt_uses(stmt_at(block, j), life.buffer)) {
                life.first = life.first < 0 ? at : life.first;
                life.last = at + count_statements(stmt_at(block, j)) - 1;
            }
        vec_push(cx, &placement->lives, life);
    }
}

static int64_t end_bytes(const Buffer *buffer)
{
    return buffer->offset_bytes + buffer_bytes(buffer);
}

int64_t lower_alignment_bytes(const Target *target, const Buffer *buffer)
{
    int64_t own =
        buffer->alignment_bytes > type_bytes(buffer->type) ? buffer->alignment_bytes : type_bytes(buffer->type);
    return own > target->alignment_bytes ? own : target->alignment_bytes;
}

static bool must_stay_apart(const Placement *placement, const Life *a, const Life *b)
{
    const Device *device = target_memories(placement->target);
    if (!buffer_in(a->placed, b->placed->memory))
        return false;
    bool may_alias = buffer_is_on_device(device, a->placed) || types_may_alias(a->buffer->type, b->buffer->type);
    return a->in_parallel == b->in_parallel &&
           (placement->shares_nothing || !may_alias || (a->first <= b->last && b->first <= a->last));
}

static void place_at_first_fit(const Placement *placement, const Life *life, int64_t alignment_bytes)
{
    Buffer *buffer = life->placed;
    buffer->offset_bytes = 0;
    for (bool moved = true; moved;) {
        moved = false;
        for (const Life *other = placement->lives.items; other < life; other++)
            if (other->placed->offset_bytes >= 0 && must_stay_apart(placement, life, other) &&
                buffer->offset_bytes < end_bytes(other->placed) && other->placed->offset_bytes < end_bytes(buffer)) {
                buffer->offset_bytes = round_up(end_bytes(other->placed), alignment_bytes);
                moved = true;
            }
    }
}

/* Returns the bytes that it took. */
static int64_t place_all_in(const Placement *placement, const Memory *memory, int64_t alignment_bytes)
{
    int64_t needed = 0;
    vec_each (life, placement->lives) {
        if (!buffer_in(life->placed, memory->name))
            continue;
        place_at_first_fit(placement, life, alignment_bytes);
        needed = int64_max(end_bytes(life->placed), needed);
    }
    return needed;
}

/* Buffers get banks of their own if there is room, as two that share one cannot be read together. Where
 * tokens order the queues they get bytes of their own, as a load would wait for the last use of those that it takes. */
static void place_on_device(const Placement *placement, const Memory *memory)
{
    Context *cx = placement->cx;
    if (memory->banks > 1 && place_all_in(placement, memory, memory->bytes / memory->banks) <= memory->bytes)
        return;
    const Device *device = target_memories(placement->target);
    Placement apart = *placement;
    apart.shares_nothing = true;
    if (device->queues.count > 1 && !device->is_interlocked &&
        place_all_in(&apart, memory, memory->alignment_bytes) <= memory->bytes)
        return;
    int64_t needed = place_all_in(placement, memory, memory->alignment_bytes);
    NameList sizes = {0};
    vec_each (life, placement->lives)
        if (buffer_in(life->placed, memory->name))
            vec_push(cx, &sizes,
                     cx_format(cx, "%s takes %lld", life->placed->name, (long long)buffer_bytes(life->placed)));
    if (needed > memory->bytes)
        cx_fail(cx, "the tiles in %s need %lld bytes, but %s has %lld there: %s; use smaller tiles", memory->name,
                (long long)needed, placement->target->name, (long long)memory->bytes, text_join(cx, sizes, ", "));
}

const Proc *lower_memory(Context *cx, const Proc *proc, const LowerOptions *options)
{
    Placement placement = {.cx = cx, .target = options->target, .body = proc->body};
    survey(&placement, NULL, proc->body, 0, 0, false);
    const Device *device = target_memories(options->target);
    for (int i = 0; device && i < device->memories.count && !cx->failed; i++)
        place_on_device(&placement, &device->memories.items[i]);
    Map placed = {0};
    vec_each (life, placement.lives) {
        if (!cx->failed && buffer_in(life->placed, MEMORY_WORKSPACE) && !life->is_outermost)
            place_at_first_fit(&placement, life, lower_alignment_bytes(options->target, life->placed));
        map_put(cx, &placed, life->buffer, life->placed);
    }
    return proc_with_body(cx, proc, stmt_replace_buffers(cx, proc->body, placed));
}

BufferList lower_planned_buffers(Context *cx, const Proc *lowered)
{
    BufferList planned = {0};
    for (int i = 0; i < stmt_count(lowered->body); i++) {
        const Stmt *stmt = stmt_at(lowered->body, i);
        if (stmt->kind == STMT_LET && buffer_in(stmt->buffer, MEMORY_WORKSPACE))
            vec_push(cx, &planned, stmt->buffer);
    }
    return planned;
}

static void measure(const Target *target, const Stmt *stmt, int64_t *bytes, ScratchLayout *layout)
{
    if (stmt->kind == STMT_LET && buffer_in(stmt->buffer, MEMORY_WORKSPACE) && stmt->buffer->offset_bytes >= 0) {
        if (end_bytes(stmt->buffer) > *bytes)
            *bytes = end_bytes(stmt->buffer);
        if (lower_alignment_bytes(target, stmt->buffer) > layout->alignment_bytes)
            layout->alignment_bytes = lower_alignment_bytes(target, stmt->buffer);
    }
    for (int i = 0; i < stmt_child_count(stmt); i++)
        measure(target, stmt_child(stmt, i),
                stmt->kind == STMT_FOR && stmt->loop.kind == LOOP_PARALLEL ? &layout->thread_bytes : bytes, layout);
}

ScratchLayout lower_scratch_layout(const Proc *lowered, const Target *target)
{
    ScratchLayout layout = {.alignment_bytes = target->alignment_bytes};
    measure(target, lowered->body, &layout.shared_bytes, &layout);
    layout.shared_bytes = round_up(layout.shared_bytes, layout.alignment_bytes);
    layout.thread_bytes = round_up(layout.thread_bytes, layout.alignment_bytes);
    return layout;
}

int64_t lower_scratch_bytes(const Proc *lowered, const LowerOptions *options)
{
    ScratchLayout layout = lower_scratch_layout(lowered, options->target);
    return layout.shared_bytes + options->threads * layout.thread_bytes;
}
