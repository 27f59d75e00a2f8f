#include "schedule/tiling/work.h"

#include "ir/walk.h"

#include <math.h>

static void add_calls(Context *cx, const Stmt *stmt, double times, Work *work)
{
    if (stmt->kind == STMT_CALL) {
        const Instr *instr = stmt->call.instr;
        int64_t cycles = 1;
        int queue = instr->queue && instr->device ? device_queue(instr->device, instr->queue) : 0;
        if (instr->cost_cycles)
            expr_get_int(call_evaluate(cx, stmt, instr->cost_cycles), &cycles);
        bool is_configured = false; /* a setting that is read from data is written for each call */
        vec_each (need, instr->needs)
            vec_each (arg, (*need)->call.args)
                is_configured |= !!expr_find(call_evaluate(cx, stmt, *arg), EXPR_LOAD);
        work->cycles[queue] += times * (double)cycles;
        work->calls[queue] += times * (1 + is_configured);
    }
    times *= stmt->kind == STMT_FOR ? (double)loop_constant_extent(cx, stmt) : 1;
    for (int i = stmt->kind == STMT_IF && !stmt_is_guard(stmt); i < stmt_child_count(stmt); i++)
        add_calls(cx, stmt_child(stmt, i), times, work);
}

Work work_of(Context *cx, const Stmt *calls)
{
    Work work = {0};
    add_calls(cx, calls, 1, &work);
    return work;
}

void work_add(Work *total, const Work *work, double times)
{
    for (int queue = 0; queue < MAX_QUEUES; queue++) {
        total->cycles[queue] += times * work->cycles[queue];
        total->calls[queue] += times * work->calls[queue];
    }
}

void work_add_cycles(Work *total, int queue, double cycles)
{
    total->cycles[queue] += cycles;
    total->calls[queue] += cycles > 0;
}

double work_cycles(const Work *work)
{
    double total = 0;
    for (int queue = 0; queue < MAX_QUEUES; queue++)
        total += work->cycles[queue];
    return total;
}

double calls_cycles(Context *cx, const Stmt *calls)
{
    Work work = work_of(cx, calls);
    return work_cycles(&work);
}

double work_in_turn(const Device *device, const Work *work)
{
    double cycles = work_cycles(work);
    for (int queue = 0; queue < device->queues.count; queue++)
        cycles += work->calls[queue] > 0 ? (double)device->queues.items[queue].latency_cycles : 0;
    return cycles;
}

bool queue_overlaps(const Device *device, int queue)
{
    bool overlaps = device->is_interlocked;
    for (int other = 0; other < MAX_QUEUES; other++)
        overlaps |= device->queues.items[queue].has_tokens_with[other];
    return overlaps;
}

/* The busiest queue sets the pace, and products wait for loads that are slower than they. But a copy is used again only
 * when it has been through all the queues. */
double tile_cycles(const Device *device, const TileWork *tile, int64_t copies)
{
    double steps = tile->steps, computing = tile->step.cycles[tile->queue];
    double in_turn = steps * work_in_turn(device, &tile->step), storing = work_in_turn(device, &tile->store);
    if (copies == 1 || !queue_overlaps(device, tile->queue))
        return in_turn + work_cycles(&tile->finish) + storing;
    in_turn -= tile->is_mixed ? steps * computing : 0;
    double cycles = fmax(in_turn / (double)copies, storing / (double)(copies - 1)), waiting = 0;
    for (int queue = 0; queue < device->queues.count; queue++) {
        waiting = fmax(waiting, tile->step.cycles[queue] - computing);
        cycles =
            fmax(cycles, steps * tile->step.cycles[queue] + tile->finish.cycles[queue] + tile->store.cycles[queue]);
    }
    waiting *= fmax(steps - 1 - tile->early_steps, 0);
    return fmax(cycles, steps * computing + waiting + tile->finish.cycles[tile->queue]);
}
