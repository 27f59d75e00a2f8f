/* Reads stages of a kernel as one layer, however they are spelt, for the steps that give all of it to an accelerator.
 */
#ifndef TENON_SCHEDULE_READING_LAYER_H
#define TENON_SCHEDULE_READING_LAYER_H

#include "schedule/reading/formula.h"

/* It writes each result once, and all its tensors are in main memory. */
typedef struct LayerReading {
    int first, end;   /* the statements of the kernel's body that it stands for */
    StmtList skipped; /* but for these, which come after a stage that pads its data */
    const Buffer *result;
    bool has_earlier_stages;
    Formula formula;     /* with one reduction at most. Loops that run once are no axes of it */
    const Scope *scope;  /* of the axes */
    const char *why_not; /* NULL, or why those statements are no such layer */
} LayerReading;
typedef Vec(LayerReading) LayerReadings;

/* The stage that holds `place`, with and then without its neighbours that pad its data, start its sums or finish its
 * results. There is at least one. */
LayerReadings layer_readings(Context *cx, const Proc *proc, const Stmt *place);

/* Simplifies a factor of its terms. False if that has a condition which is more than the padding of its tensor. */
bool layer_settle_factor(Context *cx, const LayerReading *layer, Factor *factor);

/* A load in `expr`, other than `except`, that only a condition may keep within its tensor; or NULL. */
const Expr *layer_load_outside(Context *cx, const LayerReading *layer, const Expr *expr, const Expr *except);

bool stage_only_copies(Context *cx, const Stmt *stage); /* or pads */

const Proc *layer_replace(Context *cx, const Proc *proc, const LayerReading *layer, const Stmt *statements);

#endif
