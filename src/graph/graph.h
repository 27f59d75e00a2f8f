/* A model: calls to kernels over tensors, in an order that they can run in. A lone kernel is a graph of one call.
 * Unlike the loop IR, a graph is changed in place. */
#ifndef TENON_GRAPH_GRAPH_H
#define TENON_GRAPH_GRAPH_H

#include "ir/command.h"
#include "ir/device.h"
#include "ir/remark.h"
#include "ir/size.h"

/* A value q stands for scale * (q - zero point). */
typedef struct Quantization {
    int count; /* 0: not quantised; 1: per tensor; else one entry for each position along `axis` */
    int axis;
    const float *scales;
    const int64_t *zero_points;
    int64_t added; /* what a pass added to the model's own values and zero points: 128 for i8 kept as u8 */
} Quantization;

typedef struct Tensor {
    const char *name; /* any text, as the model spells it */
    Type type;
    int rank;
    int64_t shape[MAX_RANK]; /* numbers, or the codes of open sizes */
    Quantization quantization;
    const void *data;       /* of a constant; else NULL */
    int64_t steps;          /* of a loop's counter, which stays below this; else 0 */
    bool owns_data;         /* it was computed when building, into a block of its own */
    bool may_round_data;    /* of stored weights: what they multiply may be rounded to integers */
    const char *count_name; /* of an output: another that says how much of `counted_axis` is no padding; or NULL */
    int counted_axis;
    struct Tensor *view_of;  /* if set, this tensor is that one's bytes in another shape */
    const struct Part *part; /* if set, it lies within another tensor */
    int64_t offset_bytes; /* in the workspace, once planned; -1 for constants, views, parts and the caller's tensors */
} Tensor;
typedef Vec(Tensor *) TensorList;

/* What each stage decides about a layer. Only its own passes write it. */

typedef struct ScheduledLayer {
    const Proc
        *placed;      /* the kernel with its tensors' strides, and without needless copies; NULL if that is the same */
    bool is_in_place; /* it has such copies */
    bool is_only_aligned; /* `placed` differs in nothing but the alignments of its parameters */
    CommandList steps;
    const Proc *proc;    /* what they give, shared by layers that are alike */
    int64_t strip_count; /* if not 0, it stands for a run of layers, and has `lowered` kernels but no steps */
    Vec(const struct Layer *) slices; /* then: what each of those computes in a strip, whose number is its one size */
    bool is_in_database;              /* it has been tuned, or one of its slices has */
} ScheduledLayer;

typedef struct LoweredLayer {
    TensorList inputs;        /* with packed constants in the place of the layer's own */
    const Proc *hoisted;      /* takes those, then the outputs */
    const Proc *proc;         /* the same, lowered */
    const struct Layer *twin; /* an earlier layer that has the same two, or NULL */
    int64_t offloaded_macs;   /* those of the layer's `macs` that an accelerator does */
} LoweredLayer;

typedef struct LayerMemory {
    TensorList locals;  /* in the workspace: one for each of `lower_planned_buffers` */
    Tensor *scratch;    /* likewise, for its other buffers; or NULL */
    int64_t live_bytes; /* under a limit: the workspace that would do if no other layer mattered */
} LayerMemory;

/* A layer that marks a loop or a branch: see graph/flow.h. */
typedef enum Flow { FLOW_NONE, FLOW_LOOP, FLOW_WHILE, FLOW_REPEAT, FLOW_IF, FLOW_ELSE, FLOW_END_IF } Flow;

typedef struct Layer {
    const char *name; /* a distinct `.tn` name */
    TensorList inputs, outputs;
    Location location;
    RemarkList remarks; /* any pass may add to them */
    Flow flow;
    int64_t repeats; /* once memory is planned: the product of the steps of the counted loops around it */

    /* What the model and the user ask for. */
    const struct Operator *op; /* a built-in operator, with its `attributes`; NULL for the user's kernel */
    ValueList attributes;
    const Proc *replacement; /* the user's kernel for this layer, until it has been fitted in */
    bool has_schedule;       /* given by the user, so the rules leave it alone */
    CommandList schedule;

    /* Its definition, which is settled by the end of the stage `loops`. */
    const Proc *kernel;             /* takes `inputs`, then `outputs` */
    int64_t macs;                   /* its multiply-accumulates */
    const struct Layer *as_written; /* if the user's kernel has been rewritten: the layer before that */
    bool has_fused;                 /* other layers have become part of `kernel` */
    bool needs_rewrite_step;        /* it would have kept its plain form for a schedule without `rewrite()` */
    Requantizer rounding;           /* unless exact, its epilogue has been rewritten for a device that rounds so */

    ScheduledLayer scheduled;
    LoweredLayer lowered;
    LayerMemory memory;
} Layer;
typedef Vec(Layer *) LayerList;

/* A piece of memory that the caller provides, such as fast RAM. */
typedef struct Pool {
    const char *name;
    int64_t limit_bytes;             /* INT64_MAX if it has none */
    int64_t start_bytes, size_bytes; /* once planned: the part of the workspace that it stands for */
} Pool;
typedef Vec(Pool) PoolList;

/* What a model keeps from one run to the next, in the workspace. Layers read `value` like an input and write `next`
 * like an output. Each run ends by copying the second to the first, unless it lies there already. */
typedef struct State {
    Tensor *value, *next;
    const void *initial; /* NULL for real zeros */
} State;
typedef Vec(State) StateList;

/* A size that the caller gives for each run. */
typedef struct GraphSize {
    const char *name; /* any text, as --dim spells it */
    Range range;
    const Expr *var;
    int64_t size; /* in shapes: that variable, unless it is tied to others, and must equal a sum of them */
} GraphSize;
typedef Vec(GraphSize) GraphSizeList;

/* A size that the workspace holds from one run to the next, as the length of a state. */
typedef struct KeptSize {
    int position;  /* among the graph's sizes */
    int64_t next;  /* what a run leaves */
    bool grows;    /* from 0. Otherwise it must stay what the first run was given */
    Tensor *place; /* an i32 */
} KeptSize;
typedef Vec(KeptSize) KeptSizeList;

typedef struct Graph {
    const char *name;
    TensorList inputs, outputs;
    GraphSizeList sizes;
    const int64_t *size_values; /* NULL but in the result of `graph_at_sizes` */
    StateList states;
    KeptSizeList kept_sizes;
    LayerList layers;
    InstrList instrs;     /* the user's own */
    bool is_lone_kernel;  /* the file had no graph. If its kernel still has `sizes`, the tensors' shapes mean nothing */
    bool io_in_workspace; /* the inputs and outputs have offsets like any other tensor */
    int64_t workspace_bytes, workspace_alignment_bytes;
    int64_t least_limit_bytes;            /* the lowest limit under which this plan is taken */
    PoolList pools;                       /* fastest first; empty if the workspace is in one piece */
    const struct DevicePlan *device_plan; /* NULL unless the model keeps memory for an accelerator */
} Graph;

Tensor *tensor_new(Context *cx, const char *name, Type type, int rank, const int64_t *shape);
Tensor *tensor_for_buffer(Context *cx, const char *name, const Buffer *buffer); /* a symbolic size becomes -1 */
Buffer *tensor_as_buffer(Context *cx, const char *name, const Tensor *tensor);

/* The same elements in another shape. That of a constant is a constant, and no view. */
Tensor *tensor_reshaped(Context *cx, Tensor *tensor, int rank, const int64_t *shape);

/* Refuses a shape that is empty or too large, and a quantisation that does not suit the tensor. */
bool tensor_check(Context *cx, const Tensor *tensor);
bool tensor_check_maybe_empty(Context *cx, const Tensor *tensor);

bool tensor_is_open(const Tensor *tensor);              /* one of its sizes is */
int64_t tensor_size(Context *cx, const Tensor *tensor); /* its number of elements, which may be open */
int64_t tensor_elements(const Tensor *tensor);          /* at most; -1 if there are too many to count */
int64_t tensor_bytes(const Tensor *tensor);
Tensor *tensor_storage(Tensor *tensor); /* the end of its chain of views */
bool tensor_same_shape(const Tensor *a, const Tensor *b);
bool tensor_same_encoding(const Tensor *a, const Tensor *b);              /* their types, scales and zero points */
const char *tensor_type_text(Context *cx, const Tensor *tensor);          /* f32[3, 4] */
const char *integers_text(Context *cx, const int64_t *values, int count); /* [3, 4] */
Tensor *tensor_like(Context *cx, const char *name, const Tensor *like);   /* its type, shape and encoding */
int tensors_find(TensorList tensors, const Tensor *tensor);               /* -1 if absent */

/* Of a graph that has no parts or schedules yet. The copy has layers and tensors of its own, and shares the constants'
 * data. */
Graph *graph_clone(Context *cx, const Graph *graph);

bool graph_size_is_tied(Context *cx, const GraphSize *size);
const KeptSize *graph_kept_size(const Graph *graph, int position);        /* NULL if it is not kept */
bool graph_size_is_hidden(Context *cx, const Graph *graph, int position); /* only state has it, so callers give none */
const char *graph_size_text(Context *cx, const Graph *graph, int64_t size); /* with the names that callers know */

/* Adds "in layer NAME" to an error, where the graph has layers to tell apart. Returns false. */
bool blame_layer(Context *cx, const Graph *graph, const Layer *layer);

bool graph_is_edge(const Graph *graph, Tensor *tensor);           /* its bytes are an input, an output or a state */
TensorList graph_sources(Context *cx, const Graph *graph);        /* the inputs, then the states' values */
TensorList graph_sinks(Context *cx, const Graph *graph);          /* the outputs, then the states' next values */
const void *state_initial_bytes(Context *cx, const State *state); /* NULL after an error */
void graph_drop_unused_layers(Context *cx, Graph *graph);         /* those that no output depends on */
NameList tensor_names(Context *cx, TensorList tensors);
NameList graph_layer_names(Context *cx, const Graph *graph);
Map layers_by_name(Context *cx, LayerList layers); /* for `map_claim_name`, too */

/* Positions count the inputs, and then the outputs. */
Tensor *tensor_among(TensorList inputs, TensorList outputs, int position);
Tensor *layer_operand(const Layer *layer, int position);
void layer_set_operand(Context *cx, Layer *layer, int position, Tensor *tensor); /* copies of the layer keep theirs */

TensorList layer_latest_inputs(const Layer *layer); /* the lowered ones, once it has them */

/* Those of a procedure over the layer's `inputs` whose tensors are constants. */
BufferList layer_constant_params(Context *cx, const Layer *layer, const Proc *proc);

/* True if `kernel` takes these tensors, once its sizes are bound as this adds to `sizes`. If not, `*mismatch` says why.
 * An output that is NULL fits anything. Sizes that no shape settles are left out of `sizes`. */
bool kernel_fits(Context *cx, const Proc *kernel, TensorList inputs, TensorList outputs, Substitution *sizes,
                 const char **mismatch);

/* The signature of a kernel for these tensors, for messages: "(i8[1, 4], i8[2, 4]) -> (i32[1, 2])". */
const char *signature_text(Context *cx, TensorList inputs, TensorList outputs);

#endif
