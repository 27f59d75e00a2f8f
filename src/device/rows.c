/* Follows each row of the device's memories, for two faults that tokens and interlocks leave.
 *
 * A call on an `unordered` queue gets a fence if an earlier call of that queue may yet write the rows that it uses:
 *
 *     mvin_zeros(t[0, 0], 16, 16)         mvin_zeros(t[0, 0], 16, 16)
 *     mvin_sums(t[0, 0], x[0, 0], ..) =>  fence()
 *                                         mvin_sums(t[0, 0], x[0, 0], ..)
 *
 * A write has landed once another queue has used its row, since the two queues are ordered. So only a program that
 * overwrites what nothing has read gets a fence, and it gets it at every run of that call.
 *
 * A device with micro-ops stores from a copy of its sums that only products and ALU operations write. So a store of a
 * row that was last loaded or cleared is refused. */
#include "device/passes.h"

#include "device/trace.h"
#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/matching/operand.h"

typedef struct Write {
    int queue;
    int stretch; /* between fences, from 1; 0 if the write has landed */
    bool is_computed;
} Write;
typedef Vec(Write) Rows;

typedef struct Region {
    const Memory *memory;
    const Expr *first;       /* in bytes, as are the steps and the run */
    ExprList extents, steps; /* of the dimensions around the run */
    const Expr *run;         /* of neighbouring elements */
    bool is_written;
} Region;

typedef struct Use {
    int queue; /* -1 for a fence */
    bool computes, stores;
    Vec(Region) regions;
} Use;

typedef struct Follower {
    const Device *device;
    Rows *memories;
    int stretch;
} Follower;

static Region region_of(Context *cx, const Stmt *call, const Buffer *operand, const Expr *arg, const Memory *memory)
{
    int64_t bytes = type_bytes(arg->type);
    const Expr *first = expr_with(cx, OP_MUL, expr_flat_position(cx, arg), bytes);
    Region region = {memory, simplify_expr(cx, NULL, expr_with(cx, OP_ADD, first, arg->buffer->offset_bytes)),
                     .run = expr_index(cx, bytes), .is_written = stmt_writes(call->call.instr->meaning->body, operand)};
    for (int i = operand->rank - 1; i >= 0; i--) {
        const Expr *extent = call_evaluate(cx, call, operand->shape[i]);
        const Expr *step = expr_with(cx, OP_MUL, call_evaluate(cx, call, operand_stride(cx, operand, i)), bytes);
        if (step == region.run) {
            region.run = expr_mul(cx, extent, step);
        } else {
            vec_push(cx, &region.extents, extent);
            vec_push(cx, &region.steps, step);
        }
    }
    return region;
}

static Use *study_call(Context *cx, const Device *device, const Stmt *call)
{
    const Instr *instr = call->call.instr;
    Use *use = cx_new(cx, Use);
    use->queue = instr->queue ? device_queue(device, instr->queue) : -1;
    for (int i = 0; i < instr->meaning->params.count; i++) {
        const Buffer *operand = instr->meaning->params.items[i];
        const Expr *arg = call->call.args.items[i];
        const Memory *memory = instr_takes_value(instr, i) ? NULL : device_memory(device, arg->buffer->memory);
        bool is_written = stmt_writes(instr->meaning->body, operand), is_local = memory && !memory->pointer;
        use->computes |= instr->micro_op && is_local && stmt_reads(instr->meaning->body, operand);
        use->stores |= device->micro_ops && is_written && !is_local;
        if (is_local && (is_written || !instr->micro_op))
            vec_push(cx, &use->regions, region_of(cx, call, operand, arg, memory));
    }
    return use;
}

/* True for a nest around one micro-op whose rows do not move with `var`, as they do not along a sum. */
static bool repeats_rows(const Node *node, const Expr *var)
{
    const Stmt *stmt = node->stmt;
    if (stmt->kind == STMT_FOR)
        return !expr_contains(stmt->loop.begin, var) && !expr_contains(stmt->loop.end, var) &&
               repeats_rows(node->children, var);
    const Use *use = node->facts;
    return use && stmt->call.instr->micro_op && use->regions.count == 1 &&
           !expr_contains(use->regions.items[0].first, var) && !stmt->call.instr->meaning->sizes.count;
}

static void find_calls(Context *cx, const Device *device, Node *node)
{
    const Stmt *stmt = node->stmt;
    for (int i = 0; i < node->child_count; i++)
        find_calls(cx, device, &node->children[i]);
    node->is_followed_once = stmt->kind == STMT_FOR && repeats_rows(node->children, stmt->loop.var);
    if (stmt->kind == STMT_CALL &&
        (stmt->call.instr->queue || stmt->call.instr == device_control(device, CONTROL_FENCE))) {
        node->facts = study_call(cx, device, stmt);
        node_make_site(node);
    }
}

/* True if the call's own queue may yet write the row. If `records`, it notes the call's use of it. */
static bool use_row(Tracer *tracer, const Node *site, Write *row, bool is_written, bool records)
{
    const Follower *follower = tracer->state;
    const Use *use = site->facts;
    bool is_late = row->stretch == follower->stretch && row->queue == use->queue;
    bool lingers = is_written && follower->device->queues.items[use->queue].is_unordered;
    if (use->stores && !row->is_computed)
        cx_fail_at(tracer->cx, site->stmt->location,
                   "the device stores only what a product or an ALU operation has written, and this was just loaded or "
                   "cleared; compute something on it first, such as a clip");
    if (records)
        *row = (Write){use->queue, lingers ? follower->stretch : 0, is_written ? use->computes : row->is_computed};
    return is_late;
}

static bool use_rows(Tracer *tracer, const Node *site, const Region *region, int dimension, int64_t first, bool records)
{
    bool is_late = false;
    if (dimension < region->extents.count) {
        int64_t step = trace_value(tracer, site->stmt, region->steps.items[dimension]);
        for (int64_t i = trace_value(tracer, site->stmt, region->extents.items[dimension]) - 1; i >= 0; i--)
            is_late |= use_rows(tracer, site, region, dimension + 1, first + i * step, records);
        return is_late;
    }
    const Follower *follower = tracer->state;
    const Memory *memory = region->memory;
    Rows *rows = &follower->memories[memory - follower->device->memories.items];
    int64_t end = int64_min(first + trace_value(tracer, site->stmt, region->run), memory->bytes);
    end = ceil_div(end, memory->row_bytes);
    while (rows->count < end && !tracer->cx->failed) /* what nothing wrote is padding, which no result depends on */
        vec_push(tracer->cx, rows, (Write){.is_computed = true});
    for (int64_t row = int64_max(first / memory->row_bytes, 0); row < end && !tracer->cx->failed; row++)
        is_late |= use_row(tracer, site, &rows->items[row], region->is_written, records);
    return is_late;
}

static bool use_regions(Tracer *tracer, const Node *site, bool records)
{
    bool is_late = false;
    vec_each (region, ((const Use *)site->facts)->regions)
        is_late |= use_rows(tracer, site, region, 0, trace_value(tracer, site->stmt, region->first), records);
    return is_late;
}

static void visit(Tracer *tracer, Node *site)
{
    Follower *follower = tracer->state;
    int queue = ((const Use *)site->facts)->queue;
    if (queue >= 0 && follower->device->queues.items[queue].is_unordered && !site->before.count &&
        use_regions(tracer, site, false))
        vec_push(tracer->cx, &site->before, control_call(tracer->cx, follower->device, CONTROL_FENCE, 0, 0));
    follower->stretch += queue < 0 || site->before.count;
    use_regions(tracer, site, true);
}

const Proc *device_follow_rows(Context *cx, const Proc *proc, const Target *target)
{
    const Device *device = target->device;
    if (!device_has_unordered_queue(device) && !device->micro_ops)
        return proc;
    Node *root = node_tree(cx, proc->body);
    find_calls(cx, device, root);
    Follower follower = {device, cx_array(cx, Rows, device->memories.count), 1};
    trace(&(Tracer){cx, .visit = visit, .state = &follower, .keeps_no_visits = true}, root);
    return proc_with_body(cx, proc, node_rebuild(cx, root));
}
