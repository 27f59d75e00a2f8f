/* TFLite's operators, as calls of Tenon's own. Each family is a table in a file of its own, where the numbers of
 * fields are those of the options' tables in TFLite's schema. */
#ifndef TENON_IMPORT_TFLITE_OPERATORS_H
#define TENON_IMPORT_TFLITE_OPERATORS_H

#include "base/text.h"
#include "import/compound.h"
#include "import/size_values.h"
#include "import/stored.h"
#include "import/tflite/flatbuffer.h"

#include <inttypes.h>

typedef struct Variable {
    const char *name;      /* NULL for a tensor that is marked as a variable, and so has no handle */
    const Tensor *initial; /* a constant, or NULL */
    Tensor *current;       /* NULL until it is read or assigned */
    int state;             /* its position among the graph's, from 1; or 0 */
} Variable;
typedef Vec(Variable *) VariableList;

typedef struct TfliteNode {
    Context *cx;
    Builder *builder;
    const struct TfliteOperator *op;
    FlatTable options;
    FlatVector custom_options;
    VariableList *variables;
    struct Importer *importer;
    Map *cuts;           /* see moving.c */
    bool has_problems;   /* one of its subgraphs has, which are noted already, so it gives no results */
    ViewList inputs;     /* only an LSTM or an SVDF has omitted ones, as NULL */
    TensorList declared; /* its results as the file has them: at least one, except for an assignment */
    TensorList results;
    const Tensor *intermediate; /* the last that it lists, or NULL */
    bool follows_micro;         /* where TFLite Micro's arithmetic is not LiteRT's */
    FlatVector tensors, input_numbers, result_numbers;
} TfliteNode;

typedef struct TfliteOperator {
    const char *name;
    int options_type; /* its member of the schema's union BuiltinOptions; 0 if none is read */
    int least_inputs, most_inputs;
    void (*import)(TfliteNode *node); /* NULL for the call of the subgraph that initialises variables */
    const char *text;                 /* for `import`: mostly the name of Tenon's operator */
} TfliteOperator;

/* Each ends with a row that has no name. */
extern const TfliteOperator tflite_layer_operators[], tflite_math_operators[], tflite_shape_operators[],
    tflite_state_operators[], tflite_complex_operators[], tflite_signal_operators[], tflite_indexing_operators[],
    tflite_integer_operators[], tflite_volume_operators[], tflite_stream_operators[], tflite_control_operators[],
    tflite_moving_operators[], tflite_detection_operators[], tflite_decode_operators[];

bool tflite_import_complex(TfliteNode *node); /* false if it has no complex tensor, and so is still to be imported */
void tflite_import_quantized_product(TfliteNode *node);

const TfliteOperator *tflite_operator(const char *name); /* NULL if it is unsupported */
const char *tflite_operator_name(Context *cx, int64_t code);
NameList tflite_supported_names(Context *cx);

int64_t tflite_option(const TfliteNode *node, int field, Type type); /* 0 if it is absent */
bool tflite_flag(const TfliteNode *node, int field);
int64_t tflite_custom_option(const TfliteNode *node, const char *key, int64_t least, int64_t most); /* or `least` */
const View *tflite_input(const TfliteNode *node, int position); /* NULL if it is omitted */

/* Their entries in the file. That of an omitted input is absent. */
FlatTable tflite_stored_input(const TfliteNode *node, int position);
FlatTable tflite_stored_result(const TfliteNode *node, int position);

/* The integers of a constant input, cut to 31 bits and a sign. The unused items are 0, as all are after an error. */
typedef struct ShortList {
    int64_t items[2 * MAX_RANK];
    int count;
} ShortList;
ShortList tflite_list(const TfliteNode *node, int position, const char *what);
ShortList tflite_sizes(const TfliteNode *node, int position, const char *what); /* which may be open ones */
ShortList tflite_list_of(const TfliteNode *node, int position, const char *what, int count);
ShortList tflite_sizes_of(const TfliteNode *node, int position, const char *what, int count);
int64_t tflite_number(const TfliteNode *node, int position, const char *what); /* a list of one */

/* One call, whose result has the type and the quantisation that the node's first is declared with. */
#define TFLITE_CALL(node, op, ...) tflite_call(node, op, ARGUMENTS(__VA_ARGS__))
const View *tflite_call(TfliteNode *node, const char *op, ArgumentList arguments);

const View *tflite_plain(TfliteNode *node, const View *x); /* its bytes, without a quantisation */
const View *tflite_reals(TfliteNode *node, const View *x); /* dequantised, unless it is plain */

/* Quantised weights that meet float data are widened as they are read. Any other view is returned as it is. */
const View *tflite_weights(TfliteNode *node, const View *weights);

/* The next result. Its bytes are read as the file declares them. */
void tflite_give(TfliteNode *node, const View *result);

/* The fused activation in this field: as an attribute, or as a further call. */
Value tflite_activation(const TfliteNode *node, int field);
const View *tflite_activate(TfliteNode *node, const View *x, int field);
const View *tflite_clip(TfliteNode *node, const View *x, double least, double most);

bool tflite_is_complex(FlatTable tensor);                         /* then it is read as f32, with a last axis of 2 */
const char *tflite_text(Context *cx, FlatTable table, int field); /* cut and cleaned, as a name is */
Tensor *tflite_read_tensor(Context *cx, FlatTable table, FlatVector buffers, int64_t number); /* NULL after an error */
bool tflite_densify(Context *cx, FlatTable sparsity, FlatBuffer values, Tensor *tensor);      /* gives it its data */
Quantization tflite_read_scales(Context *cx, FlatTable table); /* of any tensor: one of 32 bits is otherwise plain */
Quantization tflite_read_scale(Context *cx, FlatTable table);  /* which must be one */

/* open_sizes.c */
bool tflite_takes_open_inputs(const TfliteNode *node); /* if it has any; fails if not */
bool tflite_require_fixed(const TfliteNode *node, const View *x, int axis);

/* Imports a subgraph in place. False after an error, and if it had problems. */
bool tflite_run_subgraph(TfliteNode *node, int64_t number, ViewList arguments, ViewList *results);
bool tflite_passes_on(const TfliteNode *node, int64_t number, int position); /* that result is that input */
bool tflite_assigns(const TfliteNode *node, int64_t number);                 /* to a variable, at any depth */

/* moving.c: SLICE, and STRIDED_SLICE with lists that are data. */
void tflite_import_slice(TfliteNode *node);
typedef struct Striding {
    int64_t step;
    bool has_start, has_end, is_index, end_is_offset;
} Striding;

/* What this entry of the lists takes; or NULL, with its start and its end in `bounds`, if those are constants. */
const View *tflite_stride_by_data(TfliteNode *node, const View *x, int axis, int entry, Striding striding,
                                  ShortList *bounds);
bool tflite_join_cuts(TfliteNode *node); /* false if the concatenation has none */
bool tflite_refuse_cut(Context *cx, const Tensor *cut);

/* `declared` gives the name of a new state, and its type and shape unless it has an initial value. NULL after an error.
 */
Tensor *tflite_read_variable(Builder *builder, Variable *variable, const Tensor *declared);
void tflite_assign_input(TfliteNode *node, int position, const View *value); /* which must be a variable */
void tflite_keep_variable(Builder *builder, const Variable *variable);       /* at the end of the graph */

#endif
