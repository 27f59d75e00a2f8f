/* The passes of the pipeline, in the order in which compile.c runs them. Each returns false after an error. */
#ifndef TENON_COMPILE_PASSES_H
#define TENON_COMPILE_PASSES_H

#include "compile/compile.h"
#include "memory/strips.h"

typedef bool Pass(Context *cx, Graph *graph, const CompileOptions *options);

Pass tabulate_byte_functions;
Pass prefer_unsigned_data;
Pass define_layers;
Pass replace_before_fusion, replace_after_fusion;
Pass schedule_layers;
Pass hoist_constants;
Pass fit_workspace;

bool lower_layer(Context *cx, Layer *layer, const LowerOptions *options);

/* A lowered layer that does the work of a run of the graph's. NULL after an error. */
Layer *strip_layer(Context *cx, const Graph *graph, const CompileOptions *options, const Strips *strips, Run run);
Pass bound_constants;

/* Adds "in layer NAME" to an error, where the graph has layers to tell apart. Returns false. */
bool blame_layer(Context *cx, const Graph *graph, const Layer *layer);
bool allows_fast_algorithms(const CompileOptions *options); /* which may round differently, or take more memory */

#endif
