/* The most multiply-adds that a target does for each unit of cost. */
#ifndef TENON_REPORT_PEAK_H
#define TENON_REPORT_PEAK_H

#include "graph/flow.h"
#include "run/program.h"

typedef struct Peak {
    double macs_per_unit; /* 0 if it is not known */
    const char *source;   /* where the figure comes from, for the page */
} Peak;

/* Beside an accelerator the peak is that one's, so only its multiply-adds count towards it. */
static inline int64_t layer_costed_macs(const Layer *layer, const Timing *timing)
{
    return layer_in_all(layer, timing->system ? layer->lowered.offloaded_macs : layer->macs);
}

Peak described_peak(Context *cx, const Target *target); /* of its accelerator */

/* One for each layer; NULL where the layer has no multiply-adds or no cost. It may measure, for about so long. */
const Peak *const *peaks_of_layers(const Program *program, const Timing *timing, double seconds);

#endif
