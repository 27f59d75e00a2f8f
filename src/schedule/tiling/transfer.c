#include "schedule/tiling/transfer.h"

#include "ir/linear.h"
#include "ir/walk.h"
#include "schedule/matching/select.h"
#include "schedule/tiling/loops.h"
#include "schedule/tiling/work.h"

#include <math.h>

enum { SHORT_RUN = 64, LONG_RUN = 1024 };

typedef struct Trial {
    Context *cx;
    InstrList instrs;
    const Buffer *operand;
    Type type;
    bool stores;
} Trial;

/* The calls for runs that are their own length apart in main memory, or NULL. */
static const Stmt *try_moving(const Trial *trial, int64_t runs, int64_t length)
{
    Context *cx = trial->cx;
    const Buffer *operand = trial->operand;
    Buffer *tile = buffer_sized(cx, "tile", operand->type, 2, (int64_t[]){runs, length}, operand->memory);
    Buffer *home = buffer_sized(cx, "home", trial->type, 2, (int64_t[]){runs, 2 * length}, NULL);
    tile->alignment_bytes = home->alignment_bytes = operand->alignment_bytes;
    Loops loops = {0};
    const Expr *run = loops_add(cx, &loops, "run", runs), *at[] = {run, loops_add(cx, &loops, "element", length)};
    const Expr *to = expr_load(cx, trial->stores ? home : tile, at),
               *from = expr_load(cx, trial->stores ? tile : home, at);
    return select_instrs(cx, &(Selector){.instrs = trial->instrs, .strict_fp = true}, NULL,
                         loops_around(cx, &loops, stmt_store(cx, to, expr_cast(cx, to->type, from))));
}

const Transfer *transfer_find(Context *cx, InstrList instrs, const Device *device, const Buffer *operand, Type type,
                              bool stores)
{
    Trial trial = {cx, instrs, operand, type, stores};
    int64_t unit = int64_max(device_memory(device, operand->memory)->row_bytes / type_bytes(operand->type), 1);
    while (unit < LONG_RUN && !try_moving(&trial, 1, unit))
        unit *= 2;
    int64_t few = round_up(SHORT_RUN, unit), many = round_up(LONG_RUN + few, unit);
    const Stmt *one = try_moving(&trial, 1, few), *longer = try_moving(&trial, 1, many),
               *two = try_moving(&trial, 2, few);
    if (!one || !longer)
        return NULL;
    const Instr *instr = stmt_find(one, STMT_CALL)->call.instr;
    Transfer transfer = {(int)int64_max(device_queue(device, instr->queue), 0), .alignment_bytes = 1, .unit = unit,
                         .moves_any = try_moving(&trial, 1, 1)};
    double cycles = calls_cycles(cx, one);
    transfer.element_cycles = (calls_cycles(cx, longer) - cycles) / (double)(many - few);
    double fixed = fmax(cycles - transfer.element_cycles * (double)few, 0);
    transfer.call_cycles = two ? fmin(fmax(2 * cycles - calls_cycles(cx, two), 0), fixed) : 0;
    transfer.run_cycles = fixed - transfer.call_cycles;
    vec_each (param, instr->meaning->params)
        if (!(*param)->memory)
            transfer.alignment_bytes = int64_max(transfer.alignment_bytes, (*param)->alignment_bytes);
    return cx_copy(cx, &transfer, sizeof transfer);
}

double transfer_cycles(const Transfer *transfer, double calls, double runs, double elements)
{
    return calls * transfer->call_cycles + runs * transfer->run_cycles + elements * transfer->element_cycles;
}
