/* The passes of the pipeline, in the order in which pipeline.c runs them. Each returns false after an error. */
#ifndef TENON_COMPILE_PASSES_H
#define TENON_COMPILE_PASSES_H

#include "base/text.h"
#include "compile/compile.h"
#include "memory/strips.h"
#include "rewrite/kernel.h"

typedef bool Pass(Context *cx, Graph *graph, const CompileOptions *options);

Pass lay_over, check_user_kernels;
Pass choose_upsampling, separate_pools, tabulate_byte_functions;
Pass prefer_unsigned_data;
Pass define_layers;
Pass narrow_weights, widen_in_place, round_data, bound_weights;
Pass check_positions;
Pass join_reductions, merge_rows, use_winograd, choose_padding, fold_zero_points;
Pass join_input_copies, round_on_device;
Pass replace_before_fusion, fuse_layers, join_attention, join_moves, place_caches, choose_layouts, replace_after_fusion;
Pass shift_before_fusion, shift_after_fusion;
Pass settle_definitions;
Pass numbers_to_operands, place_copies;
Pass align_tensors; /* the end of `place_copies` */
Pass schedule_layers;
Pass hoist_constants, bound_constants;
Pass check_lowered_layers;
Pass fit_workspace;

/* Part of `place_copies`. Returns the layers whose first stages are now needless. */
LayerList reuse_memory(Context *cx, Graph *graph, const CompileOptions *options);

/* The layer's kernel, in which the parameters for counters and integer constants have their bounds. */
const Proc *layer_bounded_kernel(Context *cx, const Layer *layer);

int stage_last_pass(Stage stage);
Graph *run_passes(Context *cx, Graph *graph, const CompileOptions *options, int first,
                  int last); /* NULL after an error */

int tensor_alignment_bytes(const Graph *graph, const CompileOptions *options, Tensor *tensor); /* that it will have */

bool lower_layer(Context *cx, Layer *layer, const LowerOptions *options);

/* A lowered layer that does the work of a run of the graph's. NULL after an error. */
Layer *strip_layer(Context *cx, const Graph *graph, const CompileOptions *options, const Strips *strips, Run run);

/* The limits are --workspace-limit and those of the pools. */
bool has_limit(const CompileOptions *options);
int64_t limit_in_bytes(const CompileOptions *options); /* that no workspace above could meet */
bool meets_limits(const Graph *graph, const CompileOptions *options);
/* Lowers a copy of a graph that has just been read, and leaves in `options` what had to be given up. */
Graph *compile_within_limits(Context *cx, const Graph *source, CompileOptions *options);

bool schedule_asks_for_rewrites(CommandList steps);         /* its first step is `rewrite()` */
bool allows_fast_algorithms(const CompileOptions *options); /* which may round differently, or take more memory */

bool pass_chooses_vectors(int pass);
void print_as_comment(Text *text, const char *lines);

#endif
