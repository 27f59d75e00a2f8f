/* The cycles that a tiling takes, the CPU's included. The estimate knows only the description: its instructions' costs,
 * its queues' depths and latencies, and its memories' banks. */
#ifndef TENON_PLAN_OFFLOAD_COST_H
#define TENON_PLAN_OFFLOAD_COST_H

#include "schedule/offload/offload.h"

enum { WIDTH_SAMPLES = 3 };

/* What moving a tile takes. */
typedef struct MoveCosts {
    Work rows[WIDTH_SAMPLES]; /* for one row of blocks, at several widths */
    Work fixed;               /* however many rows it has: one burst may move them all */
} MoveCosts;

typedef struct OffloadCosts {
    const Device *device;
    /* To load a factor, or to begin and finish the results; the second if tiles are as wide as the matrix. */
    MoveCosts factors[RESULTS][2], results[LAYOUT_ROWS + 1][2];
    Work vectors[WIDTH_SAMPLES]; /* for the epilogue of one tile */
    double block_cycles;         /* to multiply one */
    double side_cycles[DEPTH];   /* more for each block of a tile's rows, or columns, in each block of depth */
    double instruction_cycles;   /* of the CPU */
    int queue;                   /* that multiplies */

} OffloadCosts;

bool offload_sample_costs(const Offload *offload, double instruction_cycles, OffloadCosts *costs);

/* INFINITY if the tiles do not fit. It leaves out the CPU's packing and unpacking. */
double offload_estimate(const OffloadCosts *costs, const Offload *offload, const Tiling *tiling, const Cut *cuts);

#endif
