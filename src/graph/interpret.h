/* Running the layers' definitions in the reference interpreter. The graph must have reached the `loops` stage. */
#ifndef TENON_GRAPH_INTERPRET_H
#define TENON_GRAPH_INTERPRET_H

#include "base/map.h"
#include "graph/graph.h"

/* The elements of each tensor, in memory of its own. The zero value is empty. */
typedef struct TensorValues {
    Map elements; /* by storage */
} TensorValues;

void values_set(Context *cx, TensorValues *values, Tensor *tensor, void *elements);

/* A constant's data, which must not be written, or what was set, or else new zeros. NULL if there is no memory. */
void *values_get(Context *cx, TensorValues *values, Tensor *tensor);

/* Reads the layer's `inputs` from `values`, and writes its outputs there. */
bool layer_interpret(Context *cx, const Layer *layer, TensorValues *values);

/* Set the graph's inputs first. Afterwards `values` has what every layer wrote. */
bool graph_interpret(Context *cx, const Graph *graph, TensorValues *values);

/* The same, but `run_layer` stands for each layer that is no marker of a loop or a branch. */
typedef bool LayerRun(Context *cx, const Layer *layer, TensorValues *values, void *user);
bool graph_follow(Context *cx, const Graph *graph, TensorValues *values, LayerRun *run_layer, void *user);

/* Runs a procedure on constant inputs, and makes its outputs constants. */
bool constants_evaluate(Context *cx, const Proc *proc, TensorList inputs, TensorList outputs);

/* Frees the data of those that own it, if no layer has it among its latest inputs. */
void constants_release_unread(Context *cx, const Graph *graph, TensorList tensors);

#endif
