/* The cycle model. It steps Gemmini's queues, ports and buses a cycle at a time, without their data:
 *
 *     CPU -> commands -> loops -> reservation stations -> load:    requests -> memory -> rows -> a bank
 *                                                      -> execute: passes of rows through the array -> a bank
 *                                                      -> store:   a bank -> scaling -> requests -> memory
 *
 * timing.c is the way to the stations, timing_array.c is execute, and timing_moves.c is load and store. */
#ifndef TENON_GEMMINI_TIMING_H
#define TENON_GEMMINI_TIMING_H

#include "machine.h"

/* Banks are numbered through the scratchpad and then the accumulator. */
enum { NO_BANK = -1, ACCUMULATOR_BANKS = 2 };

static inline int bank_of(Span span, int row)
{
    if (!span.rows)
        return NO_BANK;
    row += span.first;
    return span.in_accumulator ? BANK_NUM + row * ACCUMULATOR_BANKS / ACC_ROWS : row / BANK_ROWS;
}

/* Who has which bank in this cycle. A scratchpad bank has one port: the array's results come first, then loads, then
 * the array's operands, then stores. An accumulator bank has one to write and one to read, and adding takes both. */
typedef struct Ports {
    int result, loaded, operands[2];
    bool result_adds, loaded_adds;
} Ports;

/* Something on its way through a unit. */
typedef struct Item {
    uint64_t ready, address;
    int entry;         /* of the reservation station */
    int bank;          /* that it is written to, or read from */
    int cycles, count; /* what they count is the queue's own matter */
    bool add, slow, last;
} Item;

enum { QUEUE_ITEMS = DIM <= 64 ? 256 : 1024 };

typedef struct Queue {
    Item items[QUEUE_ITEMS];
    unsigned head, tail;
} Queue;

extern uint64_t gemmini_cycle;

static inline int queue_length(const Queue *queue)
{
    return (int)(queue->tail - queue->head);
}

static inline void queue_push(Queue *queue, Item item)
{
    queue->items[queue->tail++ % QUEUE_ITEMS] = item;
}

/* The first item, if its time has come. */
static inline Item *queue_ready(Queue *queue)
{
    Item *item = &queue->items[queue->head % QUEUE_ITEMS];
    return queue->head != queue->tail && item->ready <= gemmini_cycle ? item : NULL;
}

/* timing.c */
const Work *gemmini_issued_work(Unit unit, unsigned ahead); /* NULL if the unit has not been given that many */
void gemmini_take_work(Unit unit);
void gemmini_complete(int entry);

/* timing_array.c and timing_moves.c, in the order of a cycle. */
void gemmini_step_results(Ports *ports);
void gemmini_step_loaded_rows(Ports *ports);
void gemmini_step_array(Ports *ports);
void gemmini_step_moves(const Ports *ports);
bool gemmini_moves_are_idle(void);

#endif
