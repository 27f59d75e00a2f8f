/* What an operator is written against: reading its attributes, checking its inputs, and writing its definition as
 * `.tn` text whose result is `y`. */
#ifndef TENON_OPS_DEFINITION_H
#define TENON_OPS_DEFINITION_H

#include "base/text.h"
#include "ops/operator.h"

#include <inttypes.h>

/* Each family ends with a row that has no name. */
extern const Operator convolution_operators[], pooling_operators[], elementwise_operators[], softmax_operators[],
    shape_operators[], arithmetic_operators[], reduction_operators[], matmul_operators[], indexing_operators[],
    resize_operators[], lookup_operators[], bilinear_operators[], recurrent_operators[], quantized_lstm_operators[];

/* These give the fallback if the attribute is absent, and after an error. */
const Value *attribute_find(const Layer *layer, const char *keyword);
int attribute_choice(Context *cx, const Layer *layer, const char *keyword, const char *choices); /* fallback: 0 */
bool attribute_flag(Context *cx, const Layer *layer, const char *keyword);
double attribute_real(Context *cx, const Layer *layer, const char *keyword, double fallback);

/* A list of at most MAX_RANK integers, or a single one. Returns how many, or -1 if it is absent or wrong. */
int attribute_integers(Context *cx, const Layer *layer, const char *keyword, int64_t least, int64_t *values);
int attribute_axis(Context *cx, const Layer *layer);      /* of the first input; its last if absent; 0 after an error */
unsigned attribute_axes(Context *cx, const Layer *layer); /* a bit for each of `axes`: for all, if it is absent */

/* One integer for each axis of the first input, as far as `axes` names them; the others stay as they are. */
bool attribute_per_axis(Context *cx, const Layer *layer, const char *keyword, int64_t least, int64_t *values);
bool attribute_fail(Context *cx, const Value *attribute, const char *format, ...) PRINTF_LIKE(3);

bool require_rank(Context *cx, const Tensor *tensor, int rank, const char *axes);
bool require_quantized(Context *cx, const Tensor *tensor); /* i8, u8 or i16, with one scale */

/* Either all of the first `input_count` inputs and the result have one float type, or all are quantised. */
bool require_float_or_quantized(Context *cx, const Layer *layer, int input_count, const Tensor *result);

/* The inputs from `first` on have one type, which the result takes, and none is quantised. */
bool require_plain(Context *cx, const Layer *layer, int first, Tensor *result);
bool require_float(Context *cx, const Layer *layer, Tensor *result); /* likewise, for all inputs */

/* For an operator that only moves elements of `input`: the result has their type and their one scale, if any. */
bool require_same_encoding(Context *cx, const Tensor *input, const Tensor *result);

void take_shape(Tensor *result, const Tensor *from);
bool infer_broadcast(Context *cx, const Layer *layer, Tensor *result);

/* Widens the first `rank` axes of `result` to hold those of `input`, as NumPy does. */
bool broadcast_with(Context *cx, Tensor *result, const Tensor *input, int rank);

struct Definition {
    Context *cx;
    const Layer *layer;
    Tensor *result; /* an operator may put a view of it here */
    TensorList inputs;
    NameList params;
    Text body;
    const char *prefix; /* for the names of per-channel constants, in a definition with two sets of them */
    int64_t macs;       /* of the operator as it is usually counted, if the definition does fewer; else 0 */
};

void define_input(Definition *definition, const char *name, Tensor *tensor);
void define_constant(Definition *definition, const char *name, Type type, int64_t count, const void *data);

/* Defines an input, and returns its element for the result's current one. A plain constant of one element becomes a
 * literal. */
const char *define_operand(Definition *definition, const char *name, int position);
void define_result(Definition *definition, const char *value); /* y[i, j] = value */

/* Defines an input, and returns one of its elements in the result's type: one of the two may have gone from i8 to u8.
 */
const char *define_moved(Definition *definition, const char *name, Tensor *tensor, NameList subscripts);

/* One value for each channel: a literal if all are equal, else `name[channel]` of a new constant. */
const char *define_per_channel(Definition *definition, const char *name, Type type, int64_t count, const void *data,
                               const char *channel);

const char *axis_index(Context *cx, int axis); /* i, j, k, ... */
NameList axis_indices(Context *cx, int rank);
NameList broadcast_indices(Context *cx, const Tensor *input, int rank, const Tensor *result, int result_rank);
const char *element_text(Context *cx, const char *name, NameList subscripts);  /* x[i, j], or x */
const char *whole_element(Context *cx, const char *name, int rank);            /* x[i, j] */
const char *plus_constant(Context *cx, const char *sum, int64_t constant);     /* a + 3, a - 3 or a */
const char *times_constant(Context *cx, const char *factor, int64_t constant); /* 3 * a or a */

/* The `activation` attribute: limits on a real result, which may be infinite. */
typedef struct Activation {
    float least, most;
} Activation;
Activation activation_of(Context *cx, const Layer *layer);
const char *activate_float(Definition *definition, const char *value);

#endif
