/* What the steps of `quantize_graph` share. */
#ifndef TENON_QUANTIZE_QUANTIZER_H
#define TENON_QUANTIZE_QUANTIZER_H

#include "graph/flow.h"
#include "ops/quantized.h"
#include "quantize/histogram.h"
#include "quantize/quantize.h"

enum { LARGE_TABLE = 1 << 18 }; /* elements; a smaller table of embeddings may have 16 bits */

typedef enum Precision { PRECISION_INT8, PRECISION_INT16, PRECISION_FLOAT, PRECISION_COUNT } Precision;

/* How a layer's integer form relates to its float one. */
typedef enum Role {
    ROLE_NONE,     /* it has no integer form */
    ROLE_WEIGHTED, /* a sum of products with weights */
    ROLE_MOVE,     /* the result has the encoding of the first input */
    ROLE_JOIN,     /* the inputs have the encoding of the result */
    ROLE_RESCALE,  /* each tensor has its own */
    ROLE_POSITION, /* the result says where elements are */
} Role;

/* A float tensor, and the integer ones that stand for it. */
typedef struct Real {
    Tensor *tensor;
    struct Choice *producer; /* NULL for inputs and constants */
    int readers;
    bool is_in_region; /* of a loop or a branch, where calibration cannot see it */
    Histogram histogram;
    double least_row_top; /* under a softmax: the least of its rows' largest values */
    bool feeds_softmax;

    Interval useful;       /* beyond this, its readers' results no longer change */
    bool keeps_extremes;   /* its range is not narrowed for the sake of finer steps */
    struct Real *joins;    /* if set, it is best made in the encoding of this one */
    struct Real *argument; /* if set, it is an elementwise function of this one alone */
    Precision wanted;      /* the widest in which it is read */

    Tensor *forms[PRECISION_COUNT];
    Tensor *original; /* the form from which the others are converted */
} Real;

typedef struct Choice {
    const Layer *layer;
    const Region *region; /* the outermost that it lies in or marks, or NULL */
    Role role;
    Precision precision;
    bool is_kept;          /* the user has set `precision` */
    const char *why_float; /* NULL if it is not, or if it computes nothing on floats */
    double *data_means;    /* with weights: for each channel of its first input */
    double weight_error;
} Choice;

typedef struct Quantizer {
    Context *cx;
    const QuantizeOptions *options;
    Graph *floats, *integers;
    Vec(Choice *) choices; /* one for each layer of `floats` */
    Vec(Real *) reals;
    Map real_of_tensor, weights_made;
} Quantizer;

/* quantize.c */
Real *real_of(const Quantizer *quantizer, const Tensor *tensor); /* NULL unless it is f32 */
Real *result_of(const Quantizer *quantizer, const Layer *layer);
bool number_of(const Tensor *tensor, double *number); /* true if it is a constant of one f32 */

/* prepare.c: a copy of the graph with constants folded and activations in their layers, and a choice for each layer. */
bool prepare_choices(Quantizer *quantizer, const Graph *graph);
const char *bilinear_grid(const Layer *resize); /* what `bilinear` calls its grid; NULL if that has no such one */

/* observe.c */
typedef struct Observed {
    const Graph *graph;
    TensorList tensors;
    Cases values; /* of those, in the current batch */
} Observed;
typedef void BatchVisitor(Quantizer *quantizer, const Observed *observed, void *user);

/* Runs the graphs, which take the same inputs, on the cases in batches of a modest size. */
bool observe(Quantizer *quantizer, Observed *observed, int count, const Cases *cases, BatchVisitor *visit, void *user);
bool calibrate(Quantizer *quantizer, const Cases *cases);

/* ranges.c */
void find_useful_ranges(Quantizer *quantizer);
bool span_is_finite(const Real *real);
bool needs_more_bits(const Real *real); /* than 8, as a few of its values are far larger than the rest */
Interval clamp_of(const Layer *layer);  /* everything, unless it is a relu, or a clip between numbers */
double gain_of(const Layer *layer);     /* 0, unless it multiplies its first input by a positive number */
Tensor *encoded(Context *cx, const Real *real, Precision precision); /* its shape, with an encoding that suits it */
Tensor *encoded_as(Context *cx, const Tensor *shaped, Type type, double scale, int64_t zero_point);
Tensor *constant_in(Context *cx, const Tensor *constant, const Tensor *encoding);

/* precision.c */
void choose_precisions(Quantizer *quantizer);

/* weights.c */
int64_t data_channels(const Layer *layer);

/* Appends the weights and a bias to `inputs`, which hold the integer data. */
bool add_integer_weights(Quantizer *quantizer, Choice *choice, const Tensor *result, TensorList *inputs);

/* convert.c */
bool convert_layers(Quantizer *quantizer); /* into `integers`, whose inputs are still floats */
void convert_interface(Quantizer *quantizer);

/* errors.c */
LayerErrorList measure_errors(Quantizer *quantizer, const Cases *cases);

#endif
