/* Making calls of the built-in operators. */
#ifndef TENON_OPS_CALL_H
#define TENON_OPS_CALL_H

#include "ops/operator.h"

#define LIST_OF(Item, ...)                                          \
    {                                                               \
        (Item[]){__VA_ARGS__}, COUNT_OF(((Item[]){__VA_ARGS__})), 0 \
    }
#define TENSORS(...) ((TensorList)LIST_OF(Tensor *, __VA_ARGS__))
#define ATTRIBUTES(...) ((ValueList)LIST_OF(Value, __VA_ARGS__))
#define NO_ATTRIBUTES ((ValueList){0})

/* Attributes. An integer may be an open size. A word that is NULL, and a flag that is false, are left out of a call. */
Value with_int(const char *keyword, int64_t number);
Value with_real(const char *keyword, double number);
Value with_f32(const char *keyword, double number); /* rounded so that it prints as briefly as an f32 does */
Value with_word(const char *keyword, const char *word);
Value with_flag(const char *keyword, bool is_set);
Value with_list(Context *cx, const char *keyword, const int64_t *numbers, int count);
Value with_pair(Context *cx, const char *keyword, int64_t first, int64_t second);
Value with_values(Context *cx, const char *keyword, ValueList items);
Value only_if(bool condition, Value attribute);
void attributes_add(Context *cx, ValueList *attributes, ValueList more);

/* These copy their lists. The layer has no result yet. */
Layer *layer_new(Context *cx, const char *op, TensorList inputs, ValueList attributes);
Layer *layer_like(Context *cx, const Layer *call, TensorList inputs); /* with its name, operator and attributes */
Layer *layer_reshaping(Context *cx, Tensor *x, int rank, const int64_t *shape);

/* Gives the layer its result, as `operator_infer` does, and lists it last. NULL after an error. */
Tensor *graph_add_call(Context *cx, Graph *graph, Layer *layer, const Tensor *declared);

bool layer_is_constant(const Layer *layer); /* all that the call reads is known when building */
bool layer_evaluate(Context *cx, const Layer *layer, Tensor *result); /* of such a call: gives `result` its data */

#endif
