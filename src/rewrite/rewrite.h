/* The graph optimiser. Each rewrite keeps the model's answer, within the licences for floats, and has a file of its
 * own. Those that change a kernel match on its definition, so a user's kernel gets them as an operator does. */
#ifndef TENON_REWRITE_REWRITE_H
#define TENON_REWRITE_REWRITE_H

#include "rewrite/sum.h"
#include "target/target.h"

/* Of the whole graph; false after an error. Those before `graph_fuse` come before operators have their kernels. */
bool graph_find_repeats(Context *cx, Graph *graph);
bool graph_split_subpixels(Context *cx, Graph *graph);
bool graph_separate_pools(Context *cx, Graph *graph);
bool graph_tabulate(Context *cx, Graph *graph, const Target *target);
bool graph_make_unsigned(Context *cx, Graph *graph, const Target *target);
bool graph_make_signed(Context *cx, Graph *graph);
bool graph_bound_weights(Context *cx, Graph *graph, int size); /* declares those `within` it that are */
bool graph_fuse(Context *cx, Graph *graph);
bool graph_join_moves(Context *cx, Graph *graph);
bool graph_place_caches(Context *cx, Graph *graph, const Target *target, bool strict_fp);
bool graph_choose_layouts(Context *cx, Graph *graph, LayerList free); /* only those layers change */
bool graph_join_input_copies(Context *cx, Graph *graph, bool into_products);

typedef struct AttentionOptions {
    const Target *target;
    bool strict_fp;
    bool (*expects_joining)(Context *cx, const Layer *layer); /* its schedule or replacement is for the joined kernel */
} AttentionOptions;
bool graph_join_attention(Context *cx, Graph *graph, const AttentionOptions *options);

typedef struct Rewriting {
    Context *cx;
    Layer *layer;
    const Target *target;
    bool strict_fp;
    const char *why_plain;   /* NULL if it may use algorithms that round differently, or need more memory or code */
    bool keeps_small;        /* the workspace would otherwise exceed its limit */
    bool has_plain_schedule; /* one that does not begin with `rewrite()` */
} Rewriting;

/* Of one layer's kernel, or one sum in it; true if they changed it. */
typedef bool KernelRewrite(const Rewriting *rewriting);
KernelRewrite rewrite_reductions, rewrite_rows, rewrite_integer_products;
typedef bool SumRewrite(const Rewriting *rewriting, const ProductSum *sum);
SumRewrite rewrite_by_winograd, rewrite_padding, rewrite_zero_point;

/* For a device that scales its sums. It adds to `followers` the layers that must run next. */
bool rewrite_requantization(const Rewriting *rewriting, bool may_change_results, LayerList *followers);

/* How many more products may get weights of two bytes, and the device's cycles that are left for that. */
typedef struct WideAllowance {
    int64_t products, cycles;
} WideAllowance;
WideAllowance graph_wide_allowance(Context *cx, const Graph *graph, const Target *target);

/* For a device that shifts its sums. `native` is NULL if results must be exact. An exact addition is best
 * rewritten once it has joined the layer before it. */
bool rewrite_into_shifts(const Rewriting *rewriting, WideAllowance *native);
bool layer_is_exact_addition(Context *cx, const Layer *layer, bool is_native); /* of bytes */

/* Its replacement is `whole`, and was not written for the layer as it stands, so it must be for what it will become. */
bool layer_awaits_rewritten_kernel(Context *cx, const Layer *layer);

bool tensor_is_within(const Tensor *constant, int size); /* of i8 */

bool sum_wants_unsigned_data(const Rewriting *rewriting, const ProductSum *sum);

#endif
