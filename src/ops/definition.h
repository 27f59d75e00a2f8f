/* What an operator is written against: reading its attributes, checking its inputs, and building its definition. */
#ifndef TENON_OPS_DEFINITION_H
#define TENON_OPS_DEFINITION_H

#include "base/text.h"
#include "ops/operator.h"

#include <inttypes.h>

/* Each family ends with a row that has no name. */
extern const Operator convolution_operators[], pooling_operators[], elementwise_operators[], softmax_operators[],
    shape_operators[], arithmetic_operators[], reduction_operators[], matmul_operators[], indexing_operators[],
    resize_operators[], lookup_operators[], bilinear_operators[], recurrent_operators[], size_operators[],
    quantized_lstm_operators[], fourier_operators[], audio_operators[], normalization_operators[],
    suppression_operators[], widen_operators[], strided_operators[];

/* These give the fallback if the attribute is absent, and after an error. */
const Value *attribute_find(const Layer *layer, const char *keyword);
int attribute_choice(Context *cx, const Layer *layer, const char *keyword, const char *choices); /* fallback: 0 */
bool attribute_flag(Context *cx, const Layer *layer, const char *keyword);
double attribute_real(Context *cx, const Layer *layer, const char *keyword, double fallback);
int64_t attribute_integer(Context *cx, const Layer *layer, const char *keyword, int64_t least, int64_t fallback);

/* A list of at most MAX_RANK integers, or a single one. Returns how many, or -1 if it is absent or wrong. */
int attribute_integers(Context *cx, const Layer *layer, const char *keyword, int64_t least, int64_t *values);
int attribute_sizes(Context *cx, const Layer *layer, const char *keyword, int64_t least,
                    int64_t *values);                     /* or open ones */
int attribute_axis(Context *cx, const Layer *layer);      /* of the first input; its last if absent; 0 after an error */
unsigned attribute_axes(Context *cx, const Layer *layer); /* a bit for each of `axes`: for all, if it is absent */

/* One integer for each axis of the first input, as far as `axes` names them; the others stay as they are. */
bool attribute_per_axis(Context *cx, const Layer *layer, const char *keyword, int64_t least, int64_t *values);
bool attribute_fail(Context *cx, const Value *attribute, const char *format, ...) PRINTF_LIKE(3);

bool attributes_are_open(ValueList attributes); /* one has an open size */

/* Refuses an operator whose definition would take an open size for a number. */
bool require_fixed_where_needed(Context *cx, const Layer *layer);

bool require_axis(Context *cx, const Layer *layer); /* its first input is no scalar */
bool require_rank(Context *cx, const Tensor *tensor, int rank, const char *axes);
bool require_like(Context *cx, const Tensor *tensor, const Tensor *expected); /* in type and shape */
bool require_quantized(Context *cx, const Tensor *tensor);                    /* i8, u8 or i16, with one scale */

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

/* Fixed `.tn` text over the operands `a`, `b`, ... A context parses it once for each choice of their types. */
const Expr *formula_apply(Context *cx, const char *text, ExprList operands);
#define EXPRS(...) ((ExprList){(const Expr *[]){__VA_ARGS__}, COUNT_OF(((const Expr *[]){__VA_ARGS__})), 0})
#define FORMULA(cx, text, ...) formula_apply(cx, text, EXPRS(__VA_ARGS__))
#define AT(cx, buffer, ...) expr_load(cx, buffer, (const Expr *[]){__VA_ARGS__})

bool formula_maps_reals(const Operator *op); /* its meaning is one, from floats to floats */

const Expr *i32_number(Context *cx, int64_t value);
const Expr *real_number(Context *cx, Type type, double value);
const Expr *plus_constant(Context *cx, const Expr *sum, int64_t constant);     /* a + 3, a - 3 or a */
const Expr *times_constant(Context *cx, const Expr *factor, int64_t constant); /* 3 * a or a */

typedef struct Subscripts {
    const Expr *at[MAX_RANK];
} Subscripts;

/* A loop whose body is being built. The outermost block is the kernel's body. */
typedef struct Block {
    struct Block *outer;
    const Expr *var;
    int64_t extent;
    StmtList body;
    bool lasts; /* beyond one statement */
} Block;

struct Definition {
    Context *cx;
    const Layer *layer;
    Tensor *result;
    const Buffer *y;    /* its parameter */
    Subscripts current; /* the element that `define_result` stores */
    TensorList inputs;
    BufferList params;
    Block *block;
    bool keeps_rescales; /* an add is spelt as TFLite has it, and not in a cheaper form */
    int64_t most_macs;   /* if not 0: any more that its loops count fall on padding, and are not usually counted */
    const char *prefix;  /* for the names of per-channel constants, in a definition with two sets of them */
};

const Buffer *define_input(Definition *definition, const char *name, Tensor *tensor);
const Buffer *define_constant(Definition *definition, const char *name, Type type, int64_t count, const void *data);
const Buffer *define_local(Definition *definition, const char *name, Type type, int rank, const int64_t *shape);

/* Sees the first input, which it defines as `x`, and the result in other shapes. */
const Buffer *define_reshaped(Definition *definition, int rank, const int64_t *x_shape, const int64_t *y_shape);

/* An index is a loop around the next statement alone, which a reduction may run over. A loop lasts until its end. */
const Expr *define_index(Definition *definition, const char *name, int64_t extent);
const Expr *define_loop(Definition *definition, const char *name, int64_t extent);
void define_end(Definition *definition);
#define AXIS_NAMES "ijklmnopqrst"
Subscripts define_axes(Definition *definition, const char *names, const Tensor *tensor); /* an index for each axis */

void define_statement(Definition *definition, const Stmt *stmt);
void define_store(Definition *definition, const char *label, const Expr *target, const Expr *value); /* or no label */
const Expr *define_let(Definition *definition, const char *name, const Expr *value);
#define LET(definition, name, ...) define_let(definition, name, FORMULA((definition)->cx, __VA_ARGS__))

/* For a definition that ends in y[i, j, ...] = value. The indices are defined on first use, unless `current` is set. */
Subscripts result_axes(Definition *definition);
void define_result_loops(Definition *definition); /* as loops that last, so that each element can have scalars */
Subscripts broadcast_axes(Definition *definition, const Tensor *input);
void define_result(Definition *definition, const Expr *value);

/* For a definition that takes `x` and the result a row at a time. The second function begins a statement over the row,
 * and returns the current element of `x` or of a local row. */
const Buffer *define_rows(Definition *definition);
const Expr *define_in_row(Definition *definition, const Buffer *buffer);
const Expr *reduce_row(const Definition *definition, Op op, const Expr *term);

/* Defines an input, and returns its element for the result's current one. A plain constant of one element becomes a
 * number. */
const Expr *define_operand(Definition *definition, const char *name, int position);

/* An element in the result's type: one of the two may have gone from i8 to u8. */
const Expr *read_moved(const Definition *definition, const Buffer *input, const Expr *const *subscripts);
const Expr *as_moved(const Definition *definition, const Expr *element);

/* One value for each channel: a number if all are equal, else `name[channel]` of a new constant. */
const Expr *define_per_channel(Definition *definition, const char *name, Type type, int64_t count, const void *data,
                               const Expr *channel);

typedef enum Filter { FILTER_NEAREST, FILTER_LINEAR, FILTER_CUBIC } Filter;
Filter resize_filter(Context *cx, const Layer *layer); /* FILTER_NEAREST for any other operator */

/* The `activation` attribute: limits on a real result, which may be infinite. */
typedef struct Activation {
    float least, most;
} Activation;
Activation activation_of(Context *cx, const Layer *layer);
const Expr *activate_float(Definition *definition, const Expr *value);

#endif
