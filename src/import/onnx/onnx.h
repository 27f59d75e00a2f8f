/* What the parts of the ONNX importer share. onnx.c reads a model's edges, graph.c runs through its nodes, and
 * each family of operators is a table in a file of its own. */
#ifndef TENON_IMPORT_ONNX_H
#define TENON_IMPORT_ONNX_H

#include "base/text.h"
#include "import/importer.h"
#include "import/size_values.h"
#include "import/stored.h"
#include "import/windows.h"

#include <inttypes.h>
#include <onnx.pb-c.h>

enum { ONNX_OLDEST_OPSET = 7, ONNX_NEWEST_OPSET = 29 };

typedef Vec(int64_t) Integers;
typedef Vec(const Onnx__Attribute *) AttributeList;

/* ONNX_UNKNOWN is the result of a node that had a problem. ONNX_NOTHING is an omitted input, or an empty optional. */
typedef enum OnnxKind { ONNX_UNKNOWN, ONNX_NOTHING, ONNX_TENSOR, ONNX_SEQUENCE } OnnxKind;

enum { ONNX_MOST_PARTS = 1 << 16 }; /* of a sequence */

typedef struct OnnxValue {
    OnnxKind kind;
    const View *view;
    const int64_t *extents; /* its true shape, if that depends on the data: see counted.h */
    ViewList items;
    const View *stack;   /* the tensors that `earlier` stands for, if their number is an open size */
    const void *earlier; /* of a sequence that a loop carries: stands for what earlier steps put before `items` */
    Type half;           /* f16 or bf16 if the model has that here, where Tenon has f32; else 0 */
    const char *source;  /* an input of the model that its elements depend on, or NULL */
} OnnxValue;
typedef Vec(OnnxValue) OnnxValueList;

typedef struct OnnxScope {
    const struct OnnxScope *outer;
    Map values;               /* by name */
    AttributeList attributes; /* of the function's call, and then its defaults */
    int64_t opset;
} OnnxScope;

/* What `source` is for a value that changes between the steps of a loop, though it depends on no input. */
extern const char onnx_loop_source[];

/* A loop that cannot stay one may work unrolled. So the import is repeated, with more of them unrolled each time. */
typedef struct Unrolling {
    Map reasons;                  /* by the body's bytes */
    bool unrolls_all;             /* whose lengths are constants */
    bool has_choice;              /* the last attempt kept such a loop */
    bool is_in_vain;              /* a loop could not be unrolled after all */
    bool has_doubts, takes_risks; /* a slice might reach outside: it was refused for that; it is checked at run time */
} Unrolling;

typedef struct OnnxImporter {
    Context *cx;
    const char *path;
    const Onnx__Model *model;
    const ReadOptions *options;
    Dimensions *dimensions;
    Builder builder;
    ProblemList problems;
    ScalesList constant_scales;
    Map functions;
    Map subgraphs; /* by their bytes, once decoded */
    Unrolling *unrolling;
    const char *loop_setting;   /* an input that keeps a loop around this node from being unrolled, or NULL */
    Map counts, output_extents; /* see counted.h: a count's variable -> its view; an output -> its true shape */
    bool must_restart;          /* a size has been tied to others */
    int depth;                  /* of subgraphs and functions */
    int64_t expanded_nodes;     /* within those */
} OnnxImporter;

typedef struct OnnxNode {
    Context *cx;
    Builder *builder;
    OnnxImporter *importer;
    const OnnxScope *scope;
    const struct OnnxOperator *op;
    AttributeList attributes;
    OnnxValueList values;
    ViewList inputs;                /* the same as views, NULL where one is no tensor */
    int output_count, result_count; /* all that it lists; up to the last that has a name */
    OnnxValueList results;
} OnnxNode;

/* `inputs` names them, with marks: `?` may be omitted, `!` must be a constant, `!$` or open sizes, `~!` or data, `*`
 * repeats, `#` only its shape and type matter, `@` need not be a tensor, `%` may be empty. `attributes` names them too,
 * as `name`, `name=default` or `name=default|other`. */
typedef struct OnnxOperator {
    const char *name, *inputs, *attributes;
    void (*import)(OnnxNode *node); /* NULL: the recipe says it all, and may name the numeric attributes */
    const char *recipe;
} OnnxOperator;

#define WINDOW "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations kernel_shape pads strides "

/* Each ends with a row that has no name. */
extern const OnnxOperator onnx_math_operators[], onnx_shape_operators[], onnx_convolution_operators[],
    onnx_pool_operators[], onnx_product_operators[], onnx_block_operators[], onnx_quantized_operators[],
    onnx_norm_operators[], onnx_indexing_operators[], onnx_resize_operators[], onnx_control_operators[],
    onnx_flow_operators[], onnx_recurrent_operators[], onnx_attention_operators[];
extern const OnnxOperator onnx_selection_operators[], onnx_fourier_operators[], onnx_ngram_operators[],
    onnx_optimizer_operators[];

typedef Vec(const OnnxOperator *) OnnxOperatorList;
OnnxOperatorList onnx_operators(Context *cx);
const OnnxOperator *onnx_operator_in(const OnnxOperator *family, const char *name); /* NULL if absent */

/* tensor.c. The first two return NULL after an error. */
const void *onnx_decode(Context *cx, const ProtobufCMessageDescriptor *kind, const uint8_t *bytes, size_t size_bytes);
Tensor *onnx_read_tensor(OnnxImporter *importer, const Onnx__Tensor *stored);
Type onnx_type(Context *cx, int64_t code);        /* f32 for halves */
Type onnx_half(int64_t code);                     /* f16, bf16, or else 0 */
void onnx_release_unread(OnnxImporter *importer); /* at the end: weights that the graph has in another order */

/* graph.c */
int64_t onnx_opset(Context *cx, Onnx__Opset *const *opsets, size_t count, int64_t fallback);
void onnx_bind(Context *cx, OnnxScope *scope, const char *name, OnnxValue value);
OnnxValue onnx_find(Context *cx, const OnnxScope *scope, const char *name);
void node_import(OnnxNode *node); /* one whose inputs have been checked */
void onnx_run_graph(OnnxImporter *importer, OnnxScope *scope, const Onnx__Graph *graph);
OnnxValueList onnx_run_subgraph(OnnxNode *node, const Onnx__Graph *graph, OnnxValueList arguments);

/* node.c. A name is that of an input or else of an attribute, since many have moved from the one to the other. */
void node_check(OnnxNode *node);
bool onnx_is_setting(const OnnxImporter *importer, const char *source);
const char *node_cause(const OnnxNode *node, const char *source); /* why a value is no constant, and what to do */
const char *onnx_firmer_source(const OnnxImporter *importer, const char *a, const char *b); /* either may be NULL */
void node_bind_numbers(OnnxNode *node);
bool node_has(const OnnxNode *node, const char *name);
const View *node_input(const OnnxNode *node, const char *name); /* NULL if it is absent */
const Onnx__Attribute *node_attribute(const OnnxNode *node, const char *name);
const View *node_numbers(const OnnxNode *node, const char *name); /* either, or the default; NULL if there is none */
int64_t node_integer(const OnnxNode *node, const char *name);
bool node_flag(const OnnxNode *node, const char *name); /* false if it is absent, whatever its default */
double node_real(const OnnxNode *node, const char *name);
Integers node_integers(const OnnxNode *node, const char *name);   /* none if it is absent */
Integers node_open_sizes(const OnnxNode *node, const char *name); /* likewise, for an input that is marked `$` */
const char *node_text(const OnnxNode *node, const char *name);
bool node_text_is(const OnnxNode *node, const char *name, const char *text);
int node_axis(const OnnxNode *node); /* `axis`, of the first input */

/* `count` integers from `least` to 2^31 - 1, which are all `fallback` if absent and after an error. */
void node_sizes(const OnnxNode *node, const char *name, int count, int64_t least, int64_t fallback, int64_t *values);
int64_t node_size(const OnnxNode *node, const char *name, int64_t fallback); /* one, from 1 */

/* Distinct axes of a tensor of this rank, from 0: all of them if the list is absent. */
Integers node_axes(const OnnxNode *node, const char *name, int rank);
void node_give(OnnxNode *node, const View *result); /* the next result */
void node_give_half(OnnxNode *node, const View *result, Type half);

void node_refuse_open_inputs(OnnxNode *node); /* open_sizes.c */

/* window.c. There is a reach for each axis after the channels. `w` is NULL for a pool. */
bool reaches_read(OnnxNode *node, const View *x, const View *w, Reach *reaches);
bool reaches_slide(OnnxNode *node, Reach *reaches, int count, bool rounds_up);
void reach_share_padding(const OnnxNode *node, Reach *reach, int64_t total);
bool node_pads_to_same(const OnnxNode *node);

/* Loops are cut at their padding only where it has a fixed place, so beside an open size it becomes data. */
const View *reaches_pad_open_sizes(Builder *builder, const View *x, Reach *reaches, double value);

/* control.c */
const Onnx__Graph *node_subgraph(OnnxNode *node, const char *name); /* NULL after an error */

/* False if the subgraph had a problem, which has been noted, or gave fewer results than `least`. */
bool node_run_body(OnnxNode *node, const Onnx__Graph *graph, OnnxValueList arguments, int least,
                   OnnxValueList *results);
const View *onnx_tensor_of(Context *cx, OnnxValue value);
const View *node_scanned_input(OnnxNode *node, int first, int position); /* that axis first, and running forwards */
int64_t node_entry_or_zero(OnnxNode *node, const char *name, int position);
ViewList onnx_items_of(Context *cx, OnnxValue value); /* of a sequence, which must have no `earlier` */
void onnx_refuse_carried(Context *cx);                /* a sequence that has `earlier` */
void onnx_unroll_loop(OnnxNode *node, int carried);
void onnx_unroll_scan(OnnxNode *node, int carried);

/* flow.c: one axis of a Slice whose `starts` or `ends` are data; or NULL, with the two in `bounds`, if this entry's are
 * not. */
const View *onnx_slice_by_data(OnnxNode *node, const View *x, int axis, int entry, int64_t step, int64_t *bounds);

/* For operators that are made of these. */
const View *onnx_matmul(Builder *builder, const View *a, const View *b);
const View *onnx_log_softmax(Builder *builder, const View *x, int axis);
const View *onnx_log_sum_exp(Builder *builder, const View *below, Value axes); /* of values up to 0 */

Value with_axes_from(Context *cx, int first, const View *x); /* `axes`, up to its last */

#endif
