/* The time that an accelerator takes. The estimate knows only the description: its instructions' costs, and its queues.
 */
#ifndef TENON_SCHEDULE_TILING_WORK_H
#define TENON_SCHEDULE_TILING_WORK_H

#include "ir/device.h"

/* What each queue has to do. */
typedef struct Work {
    double cycles[MAX_QUEUES], calls[MAX_QUEUES];
} Work;

Work work_of(Context *cx, const Stmt *calls); /* a branch counts as its second side */
void work_add(Work *total, const Work *work, double times);
void work_add_cycles(Work *total, int queue, double cycles); /* of one call */
double work_cycles(const Work *work);                        /* of all the queues together */
double calls_cycles(Context *cx, const Stmt *calls);         /* likewise */

/* If each queue waits for the results of the one before. */
double work_in_turn(const Device *device, const Work *work);

/* One tile of results. */
typedef struct TileWork {
    int queue; /* that computes */
    double steps;
    double early_steps; /* after the first, whose loads also fall within the tile before */
    bool is_mixed;      /* loads go between the products, and do not wait until the last of those has ended */
    Work step;          /* the loads and products for one tile in depth */
    Work finish;        /* what the last step does beside those */
    Work store;         /* what may go on while the next tile is made */
} TileWork;

/* Among many like it. With more than one copy of each operand, the queues overlap, if the device can order them. */
double tile_cycles(const Device *device, const TileWork *tile, int64_t copies);
bool queue_overlaps(const Device *device, int queue); /* without tokens or interlocks, it waits for others by a fence */

#endif
