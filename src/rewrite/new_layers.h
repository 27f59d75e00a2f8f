/* For the rewrites that put other operators in a layer's place. */
#ifndef TENON_REWRITE_NEW_LAYERS_H
#define TENON_REWRITE_NEW_LAYERS_H

#include "base/map.h"
#include "ops/call.h"

/* A graph's layers, as they are listed again. */
typedef struct Relisting {
    Context *cx;
    LayerList layers;
    Map names;
} Relisting;

Relisting relisting_begin(Context *cx, const Graph *graph);
bool layer_is_free_call(const Layer *layer, const char *op); /* with no schedule or replacement of the user's */
Tensor *tensor_encoded_like(Context *cx, const Tensor *like, int rank, const int64_t *shape);

/* Lists a call on one input, named after `origin` and the operator. */
Layer *relisting_add(Relisting *relisting, const Layer *origin, const char *op, Tensor *input, Tensor *result);
void relisting_add_reshape(Relisting *relisting, const Layer *origin, Tensor *input, Tensor *result);

#endif
