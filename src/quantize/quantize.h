/* Making a float graph an integer one, from cases to calibrate on. docs/quantize.md has the method. */
#ifndef TENON_QUANTIZE_QUANTIZE_H
#define TENON_QUANTIZE_QUANTIZE_H

#include "compile/compile.h"
#include "run/program.h"

typedef struct QuantizeOptions {
    const TnKeep *kept;
    int kept_count;
    bool has_int8_io;
    CompileOptions compile; /* for the programs that show the graphs' tensors */
    BuildOptions build;
    const int64_t *sizes; /* the values that the open sizes have in the cases */
} QuantizeOptions;

typedef Vec(TnLayerError) LayerErrorList;

/* `graph` is at STAGE_GRAPH, and so is the result. NULL after an error. */
Graph *quantize_graph(Context *cx, const Graph *graph, const Cases *cases, const QuantizeOptions *options,
                      LayerErrorList *errors);

#endif
