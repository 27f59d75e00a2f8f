/* Maps a whole layer onto an instruction that is one: a convolution, a product of matrices, a pool or an elementwise
 * operation, with its strides, padding, clamps and zero points as operands. */
#ifndef TENON_SCHEDULE_LAYERS_H
#define TENON_SCHEDULE_LAYERS_H

#include "schedule/reading/layer.h"
#include "schedule/schedule.h"

/* How far a layer came with an instruction. The further, the nearer the two are. */
typedef enum Nearness {
    NEAR_NOT,
    NEAR_IN_KIND,
    NEAR_IN_TYPES,
    NEAR_IN_TERMS,
    NEAR_IN_VALUES,
    NEAR_IN_SIZES,
    NEAR_IN_ALL
} Nearness;

/* The CPU's work is counted in scalar operations. */
typedef struct LayerCost {
    double device_cycles;
    double cpu_work;       /* that is left: issuing calls, copies and the rest of the epilogue */
    double cpu_work_alone; /* without the instruction */
    double added_bytes;    /* of constants */
} LayerCost;

typedef struct LayerMapping {
    const Proc *proc; /* NULL if there is no way */
    LayerCost cost;
    const char *difference; /* otherwise: the one that stopped the way that came furthest */
    Nearness nearness;
} LayerMapping;

/* False for what other steps use: copies, and instructions that only add to sums or work in place. */
bool instr_is_layer(Context *cx, const Instr *instr, bool may_be_elementwise);

const char *instr_why_no_formula(Context *cx, const Instr *instr); /* NULL if its `does` can be read as one */
bool instr_adds_rescaled(Context *cx, const Instr *instr);         /* two tensors, each with a scale of its own */

/* True if it leaves sums in the device's memory that one of the others can finish from there. */
bool instr_has_finisher(Context *cx, const Instr *instr, InstrList others);

/* `place` is a statement of the layer. If it is a loop, those around it stay outside the calls. The way that is
 * estimated to be fastest is proved call by call. It does not fail the context. */
LayerMapping layer_map(const Schedule *schedule, const Stmt *place, const Instr *instr);

double layer_cycles(LayerCost cost, double cpu_work_per_cycle);

#endif
