/* The fixed-point arithmetic of TFLite's reference kernels. */
#ifndef TENON_OPS_QUANTIZED_H
#define TENON_OPS_QUANTIZED_H

#include "ops/definition.h"

/* The real number mantissa * 2^(exponent - 31). */
typedef struct Multiplier {
    int32_t mantissa;
    int exponent;
} Multiplier;

Multiplier multiplier_of(double real);
int64_t fixed_apply(Op op, int64_t a, int64_t b);               /* on i32, when building */
int64_t multiplier_apply(Multiplier multiplier, int64_t value); /* likewise, as `define_rescale` does */

/* Of a tensor with one scale. */
double scale_of(const Tensor *tensor);
int64_t zero_point_of(const Tensor *tensor);
double largest_element(const Tensor *tensor); /* the magnitude, of raw integers; INFINITY unless it is a constant */

/* Of the channels of these weights, on their first or last axis: the most that their steps from 0 add up to. */
double largest_weight_sum(const Tensor *w, bool has_channels_first);

/* Twice the total of this many values of `x` must still fit in an i32. */
bool check_term_count(Context *cx, const Tensor *x, int64_t count);
bool require_bytes(Context *cx, const Layer *layer); /* its first input is quantised to 8 bits */

/* `i32(element) - zero point` */
const Expr *centred(Context *cx, const Tensor *tensor, const Expr *element);
const Expr *define_centred(Definition *definition, const char *name, int position); /* of an operand */

/* An i32 value times the multiplier of its `channel`, which is unused if `count` is 1, rounded twice. A result far
 * beyond 16 bits is cut, to no more than 2^30. */
const Expr *define_rescale(Definition *definition, const Expr *value, const Multiplier *multipliers, int64_t count,
                           const Expr *channel);

/* An i32 value plus `offset`, within the limits of the result's type and of the activation, in the result's type. */
const Expr *narrow_result(Definition *definition, const Expr *value, int64_t offset);
const Expr *narrow_within(Definition *definition, const Expr *value, int64_t offset, Activation limits);
void define_narrowed(Definition *definition, const Expr *value); /* as the result, with its zero point as the offset */

/* Likewise for the totals of 16-bit data, in i64 or i32. The multipliers are cut to 16 bits, and the result is rounded
 * once. */
const Expr *define_wide_rescale(Definition *definition, const Expr *value, const Multiplier *multipliers, int64_t count,
                                const Expr *channel);
int64_t short_mantissa(Multiplier multiplier); /* with 15 fraction bits */

/* The value times one real number. */
const Expr *define_bounded_rescale(Definition *definition, const Expr *value, double largest, /* of its magnitude */
                                   const Multiplier *multipliers, int64_t count, const Expr *channel);
const Expr *define_scaled(Definition *definition, const Expr *value, double factor);

/* What checks and defines the layer. An operator on plain numbers may have another form for quantised ones. */
typedef struct OperatorForm {
    const char *name;
    bool (*infer)(Context *cx, const Layer *layer, Tensor *result);
    void (*define)(Definition *definition);
} OperatorForm;
OperatorForm operator_form(const Layer *layer);

/* The parts of such forms that other families hold. */
void define_add(Definition *definition); /* and `sub` and `squared_difference` */
bool infer_tabulated(Context *cx, const Layer *layer, Tensor *result);
void define_tabulated(Definition *definition);
bool infer_sigmoid(Context *cx, const Layer *layer, Tensor *result); /* and `tanh` */
void define_sigmoid(Definition *definition);
bool require_fraction(Context *cx, const Tensor *x, const Tensor *result); /* as these and `softmax` give for i16 */
const Buffer *define_sigmoid_table(Definition *definition);
/* As i16. `at` has 12 fraction bits, and is tripled. */
const Expr *define_sigmoid_at(Definition *definition, const Buffer *table, const Expr *at, bool is_tanh);
void define_wide_softmax_row(Definition *definition, const Buffer *x, const Expr *top, double step);
void define_interpolated(Definition *definition);                         /* a formula of one i16 input */
const Buffer *define_softmax_powers(Definition *definition, double step); /* for each distance below the top */
const Expr *define_softmax_total(Definition *definition, const Buffer *x, const Expr *top, const Buffer *powers);
bool infer_matmul_shape(Context *cx, const Layer *layer, Tensor *result);
const Expr *define_matmul_total(Definition *definition);
const Expr *define_byte_matmul_total(Definition *definition); /* the same number, in a form for dot products */
bool infer_mean(Context *cx, const Layer *layer, Tensor *result);
void define_mean(Definition *definition); /* and `reduce_sum` */
bool infer_quantized_norm(Context *cx, const Layer *layer, Tensor *result);
void define_quantized_norm(Definition *definition);

enum { TABLE_ENTRIES = 256 };
Tensor *real_values_of(Context *cx, const Tensor *tensor); /* of an 8-bit one, from the least, as f32[256] */

/* The layer's formula of `count` real values, which take the place of its first input. NULL after an error. */
const float *formula_results(Context *cx, const Layer *layer, const float *values, int64_t count);

int64_t quantized_limit(const Tensor *tensor, float real); /* the nearest value that the tensor can hold */

enum { SOFTMAX_MOST_EXTRA_BITS = 7 }; /* by which an 8-bit result's scale may be finer than 1/256 */

#endif
