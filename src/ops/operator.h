/* The built-in operators. Each is a row of a table: how its result's shape follows from its inputs, and its
 * definition in index notation. None is a kernel: its speed comes from a schedule, like that of a user's own. */
#ifndef TENON_OPS_OPERATOR_H
#define TENON_OPS_OPERATOR_H

#include "graph/graph.h"

typedef struct Definition Definition;

/* Flags in `Operator.properties`. */
enum {
    OPERATOR_IS_VIEW = 1 << 0,     /* its result is its first input's bytes */
    OPERATOR_DOT_PRODUCT = 1 << 1, /* it sums over channels, with weights for its second input */
    OPERATOR_ELEMENTWISE = 1 << 2, /* its inputs broadcast as in NumPy, and no axis is special */
    OPERATOR_ANY_LAYOUT = 1 << 3,  /* only the axes in `axis` or `axes` are special; they stay, with `keep_dims` */
    OPERATOR_CONVOLUTION = 1 << 5, /* schedules and replacements are written for its sum as rewrite/ leaves it */
    OPERATOR_IS_FORMULA = 1 << 4,  /* `meaning` is its definition: see arithmetic.c */
};

typedef struct Operator {
    const char *name;
    int least_inputs, most_inputs;
    const char *attributes; /* the keywords that it takes, separated by spaces */

    /* Checks the layer's inputs and attributes, and sets the shape of `result`. That comes with the declared type and
     * quantisation, or else with those of the first input. */
    bool (*infer)(Context *cx, const Layer *layer, Tensor *result);

    /* For a layer that `infer` accepted. Any 8-bit activation may since have been moved from i8 to u8. */
    void (*define)(Definition *definition);
    unsigned properties;
    const char *meaning; /* for the list in the docs */
} Operator;

const Operator *operator_find(const char *name); /* NULL if absent */
NameList operator_names(Context *cx);

/* Checks a call of `layer->op`, and returns its result, or NULL after an error. `declared` gives the result's name,
 * type and quantisation; its shape is ignored. */
Tensor *operator_infer(Context *cx, const Layer *layer, const Tensor *declared);

/* Sets the layer's kernel. Its inputs become those of the kernel, with any constants derived from the model's. */
bool operator_define(Context *cx, Layer *layer);
bool operator_define_with_rescales(Context *cx, Layer *layer, bool keeps_rescales); /* for a device that has them */

bool layer_calls(const Layer *layer, const char *operators); /* one of these, which spaces separate; false for NULL */
bool layer_is_built_in(const Layer *layer); /* an operator that the user has neither scheduled nor replaced */

#endif
