/* One model on many designs of one description. */
#ifndef TENON_REPORT_SWEEP_H
#define TENON_REPORT_SWEEP_H

#include "run/program.h"

/* What a design's cost is put down to. Each layer's goes to the busiest part, or to waiting if none is busy for half
 * of it. Without a simulated accelerator, each layer is a cause of its own. */
typedef struct Cause {
    const char *name;
    double cost;
} Cause;
typedef Vec(Cause) CauseList;

/* Fills in the figures of `design`, with strings of `cx`'s. Returns the causes, the largest first. */
CauseList design_describe(Context *cx, const Program *program, const Timing *timing, TnDesign *design);

/* `causes` has a list for each design. */
const char *sweep_page(Context *cx, const char *title, const TnDesign *designs, const CauseList *causes, int count);

#endif
