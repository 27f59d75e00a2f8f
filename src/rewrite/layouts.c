/* Gives each tensor the layout that an accelerator's layers want, so that one's result is what the next one loads.
 *
 *     t[h, v, o] = f(...) * scale[o]                         t[o, h, v] = f(...) * scale[o]
 *     p[h, v, c] = if inside then t[h - 1, v - 1, c]    =>    p[borders] = 7; p[h + 1, v + 1, c] = t[c, h, v]
 *                  else 7
 *
 * A device has one scale for each row that it stores, so a layer with a scale for each channel writes *planes*: its
 * channels come first. A layer that reads each pixel once can take those as they are. One that slides a window wants
 * channels last, and *borders*, which its producer leaves room for if it can. A layer that finds another layout than it
 * wants first makes a copy, which the device can do too. Every element keeps its value. */
#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "plan/rules.h"
#include "rewrite/kernel.h"
#include "rewrite/rewrite.h"

#include <string.h>

typedef struct Layout {
    bool in_planes;
    int leading_axes; /* that stay before the channels */
    bool adds_axis;   /* a last one, of one element */
    int64_t before[MAX_RANK], after[MAX_RANK];
    const Expr *border; /* what the borders hold; NULL if there are none */
} Layout;

typedef struct Laid {
    Layout layout;
    Tensor *tensor;
} Laid;

typedef enum Preference {
    PLAIN_ONLY,
    CHANNELS_LAST, /* with or without borders */
    BORDERED,
    ANY_LAYOUT,  /* so long as the layer's other tensors lie the same way */
    BOUNDS,      /* the same, for the two bounds that a repair compares */
    INDIFFERENT, /* the CPU reads a few elements */
} Preference;

typedef struct Reading {
    Preference preference;
    Layout layout;       /* if BORDERED */
    const Stmt *padding; /* the stage that makes a padded copy, or NULL */
} Reading;
typedef Vec(Reading) ReadingList;

typedef struct Chooser {
    Context *cx;
    Map free;     /* the layers that may change */
    Map readings; /* tensor -> ReadingList */
    Map laid;     /* tensor -> Laid, unless it stays plain */
} Chooser;

static const Layout plain;

static bool same_layout(const Layout *a, const Layout *b)
{
    return a->in_planes == b->in_planes && a->border == b->border && !memcmp(a->before, b->before, sizeof a->before) &&
           !memcmp(a->after, b->after, sizeof a->after);
}

static int axis_in(const Layout *layout, int rank, int axis)
{
    return !layout->in_planes || axis < layout->leading_axes ? axis
           : axis == rank - 1                                ? layout->leading_axes
                                                             : axis + 1;
}

/* The element of `laid` that stands for the tensor's at these subscripts. */
static const Expr *element_in(Context *cx, const Buffer *laid, const Layout *layout, const Expr *const *subscripts)
{
    const Expr *moved[MAX_RANK];
    moved[laid->rank - 1] = expr_index(cx, 0);
    for (int axis = 0, rank = laid->rank - layout->adds_axis; axis < rank; axis++)
        moved[axis_in(layout, rank, axis)] = expr_plus(cx, subscripts[axis], layout->before[axis]);
    return expr_load(cx, laid, moved);
}

static Tensor *tensor_in(Context *cx, Tensor *tensor, const Layout *layout)
{
    if (same_layout(layout, &plain))
        return tensor;
    int64_t shape[MAX_RANK];
    int rank = tensor->rank + layout->adds_axis;
    shape[rank - 1] = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        shape[axis_in(layout, tensor->rank, axis)] = layout->before[axis] + tensor->shape[axis] + layout->after[axis];
    const char *name = cx_format(cx, "%s_%s", tensor->name, layout->in_planes ? "planes" : "padded");
    Tensor *laid = tensor_new(cx, name, tensor->type, rank, shape);
    laid->quantization = tensor->quantization.count == 1 ? tensor->quantization : laid->quantization;
    return laid;
}

/* Reading kernels */

static ExprList loads_of(Context *cx, const Stmt *body, const Buffer *buffer)
{
    ExprList loads = {0}, own = {0};
    vec_each (store, stmt_find_all(cx, body, STMT_STORE))
        expr_collect(cx, (*store)->store.value, EXPR_LOAD, &loads);
    vec_each (load, loads)
        if ((*load)->buffer == buffer)
            vec_push(cx, &own, *load);
    return own;
}

/* `value` is `if inside then x[...] else border`, where `inside` says just that the subscripts are in range. Gives how
 * far they go past each edge. */
static bool read_borders(Context *cx, const Scope *scope, const Expr *value, const Buffer *param, Layout *layout)
{
    if (!expr_is_op(value, OP_SELECT) || value->args[1]->kind != EXPR_LOAD || value->args[1]->buffer != param ||
        value->args[2]->kind != EXPR_CONST)
        return false;
    ExprList wanted = {0};
    *layout = (Layout){.border = value->args[2]};
    for (int axis = 0; axis < param->rank; axis++) {
        const Expr *subscript = value->args[1]->args[axis], *extent = param->shape[axis];
        Range range = range_of(cx, scope, subscript);
        if (expr_find(subscript, EXPR_LOAD) || range.min < -extent->value.integer ||
            range.max > 2 * extent->value.integer + 8)
            return false;
        layout->before[axis] = int64_max(-range.min, 0);
        layout->after[axis] = int64_max(range.max + 1 - extent->value.integer, 0);
        expr_conjuncts(cx, simplify_expr(cx, scope, expr_with(cx, OP_GE, subscript, 0)), &wanted);
        expr_conjuncts(cx, simplify_expr(cx, scope, expr_binary(cx, OP_LT, subscript, extent)), &wanted);
    }
    ExprList found = conjuncts_of(cx, simplify_expr(cx, scope, value->args[0]));
    bool is_same = found.count == wanted.count;
    vec_each (part, wanted)
        is_same &= exprs_find(found, *part) >= 0;
    return is_same;
}

/* True if the stage's target is the parameter with just these borders. */
static bool copies_all(Context *cx, const Stmt *copy, const Layout *layout)
{
    const Expr *source = copy->store.value->args[1], *target = copy->store.target;
    bool does = source->count == target->count;
    for (int axis = 0; axis < source->count && does; axis++)
        does = expr_is_int(simplify_expr(cx, NULL, expr_sub(cx, target->args[axis], source->args[axis])),
                           layout->before[axis]) &&
               expr_is_int(target->buffer->shape[axis],
                           layout->before[axis] + source->buffer->shape[axis]->value.integer + layout->after[axis]);
    return does;
}

/* NULL unless the layer copies where two bounds agree, and works the other results out. */
static const Buffer *bounds_of(Context *cx, const Layer *layer)
{
    const Stmt *branch = layer->kernel->body;
    while (stmt_is_counted_loop(cx, branch))
        branch = branch->loop.body;
    return stmt_copies_if_equal(branch) ? branch->branch.condition->args[0]->buffer : NULL;
}

static bool has_preference(const Chooser *chooser, const Tensor *tensor, Preference preference)
{
    const ReadingList *readings = map_get(&chooser->readings, tensor);
    for (int i = 0; readings && i < readings->count; i++)
        if (readings->items[i].preference == preference)
            return true;
    return false;
}

static Reading read_input(const Chooser *chooser, const Layer *layer, int input)
{
    Context *cx = chooser->cx;
    Reading reading = {.preference = PLAIN_ONLY};
    const Tensor *tensor = layer->inputs.items[input];
    if (!map_get(&chooser->free, layer) || tensor->data || tensor->type != TYPE_I8 || tensor->rank < 2)
        return reading;
    const Proc *kernel = layer->kernel;
    const Buffer *param = kernel->params.items[input];
    const Buffer *bounds = bounds_of(cx, layer);
    if (bounds)
        return (Reading){.preference = param != bounds                                                ? INDIFFERENT
                                       : has_preference(chooser, layer->outputs.items[0], PLAIN_ONLY) ? PLAIN_ONLY
                                                                                                      : BOUNDS};
    ExprList loads = loads_of(cx, kernel->body, param);
    for (int i = 0; i < stmt_count(kernel->body) && loads.count == 1; i++) {
        const Stmt *stage = stmt_at(kernel->body, i), *store = stage_store(cx, stage);
        if (!store || !stmt_reads(stage, param))
            continue;
        const Expr *reduce = reduction_of(store),
                   *value = reduce && reduce->op == OP_MAX ? reduce->args[0] : store->store.value;
        bool is_copy = stage_elementwise_store(stage) &&
                       buffers_find(kernel->params, store->store.target->buffer) < 0 &&
                       stage_only_writer(kernel->body, store->store.target->buffer) == i;
        if ((is_copy || reduce) && read_borders(cx, scope_at(cx, kernel, store), value, param, &reading.layout) &&
            (reduce || copies_all(cx, store, &reading.layout)) &&
            !stmt_uses(stmt_replace(cx, kernel->body, stage, stmt_empty()), param))
            return (Reading){BORDERED, reading.layout, is_copy ? stage : NULL};
    }
    if (layer->rounding == REQUANTIZE_EXACT)
        return reading;
    StmtList loops = stmt_find_all(cx, kernel->body, STMT_FOR);
    reading.preference = loads.count == 1 ? ANY_LAYOUT : CHANNELS_LAST;
    for (int axis = 0; axis < param->rank && loads.count == 1; axis++) {
        const Expr *subscript = loads.items[0]->args[axis];
        vec_each (idle, loops)
            if (expr_is_int((*idle)->loop.end, 1))
                subscript =
                    simplify_expr(cx, NULL, expr_replace(cx, subscript, (*idle)->loop.var, (*idle)->loop.begin));
        const Stmt *loop = subscript->kind == EXPR_VAR ? stmt_find_loop(kernel->body, subscript) : NULL;
        if (!expr_is_int(param->shape[axis], 1) && !(loop && loop->loop.end == param->shape[axis]))
            reading.preference = CHANNELS_LAST;
    }
    return reading;
}

static bool scales_each_channel(Context *cx, const Layer *layer, const Stmt *store)
{
    const Expr *target = store->store.target;
    vec_each (load, expr_find_all(cx, store->store.value, EXPR_LOAD))
        if (layer->rounding == REQUANTIZE_SCALE && (*load)->type == TYPE_F32 && target->count > 1 &&
            expr_contains(*load, target->args[target->count - 1]) && target->args[target->count - 1]->kind == EXPR_VAR)
            return true;
    return false;
}

/* Changing kernels */

typedef struct Relaying {
    const Buffer *from, *to;
    const Layout *layout;
    bool keeps_conditions; /* else they only tell the borders from the rest */
} Relaying;

static const Expr *relay_element(Context *cx, const Expr *expr, void *state)
{
    const Relaying *relaying = state;
    if (expr->kind == EXPR_LOAD && expr->buffer == relaying->from)
        return element_in(cx, relaying->to, relaying->layout, expr->args);
    bool is_padding =
        expr_is_op(expr, OP_SELECT) && expr->args[1]->kind == EXPR_LOAD && expr->args[1]->buffer == relaying->to;
    return is_padding && relaying->layout->border && !relaying->keeps_conditions ? expr->args[1] : expr;
}

static void set_body(Context *cx, Layer *layer, const Stmt *body)
{
    layer->kernel = proc_with_body(cx, layer->kernel, body);
}

/* The layer's operand at this position becomes `tensor`. Returns the new parameter, which the body has yet to use. */
static const Buffer *set_operand(Context *cx, Layer *layer, int position, Tensor *tensor)
{
    Proc *kernel = cx_copy(cx, layer->kernel, sizeof *kernel);
    const Buffer *param = tensor_as_buffer(cx, kernel->params.items[position]->name, tensor);
    vec_unshare(cx, &kernel->params);
    kernel->params.items[position] = param;
    layer->kernel = kernel;
    layer_set_operand(cx, layer, position, tensor);
    return param;
}

/* A nest for each side of each axis, within the axes before it. */
static const Stmt *fill_borders(Context *cx, const Buffer *laid, const Layout *layout)
{
    StmtList nests = {0};
    for (int side = 0; side < 2 * laid->rank && layout->border; side++) {
        int own = side / 2;
        int64_t width = side % 2 ? layout->after[own] : layout->before[own];
        const Expr *vars[MAX_RANK], *extents[MAX_RANK], *subscripts[MAX_RANK];
        for (int axis = 0; axis < laid->rank; axis++) {
            int64_t extent = laid->shape[axis]->value.integer,
                    inside = extent - layout->before[axis] - layout->after[axis];
            vars[axis] = expr_var(cx, cx_format(cx, "%c", 'i' + axis));
            extents[axis] = expr_index(cx, axis < own ? inside : axis == own ? width : extent);
            subscripts[axis] = expr_plus(cx, vars[axis],
                                         axis < own                ? layout->before[axis]
                                         : axis == own && side % 2 ? extent - width
                                                                   : 0);
        }
        const Stmt *store = stmt_store(cx, expr_load(cx, laid, subscripts), layout->border);
        if (width)
            vec_push(cx, &nests,
                     stmt_nest(cx, laid->rank, vars, extents,
                               stmt_labelled(cx, store, cx_format(cx, "%s_border%d", laid->name, nests.count))));
    }
    return stmt_seq(cx, nests);
}

/* A stage that copies the tensor from one layout to another. */
static const Stmt *copy_stage(Context *cx, const Buffer *shape, const Relaying *from, const Relaying *to)
{
    const Expr *vars[MAX_RANK] = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        vars[axis] = expr_var(cx, cx_format(cx, "%s_%c", to->to->name, 'i' + axis));
    const Stmt *store =
        stmt_store(cx, element_in(cx, to->to, to->layout, vars), element_in(cx, from->to, from->layout, vars));
    return stmt_then(cx, stmt_then(cx, stmt_let(cx, to->to), fill_borders(cx, to->to, to->layout)),
                     stmt_nest(cx, shape->rank, vars, shape->shape, store));
}

/* Choosing */

static Laid laid_out(const Chooser *chooser, Tensor *tensor)
{
    const Laid *laid = map_get(&chooser->laid, tensor);
    return laid ? *laid : (Laid){plain, tensor};
}

static void lay_input(const Chooser *chooser, Layer *layer, int input, bool in_planes)
{
    Context *cx = chooser->cx;
    Reading reading = read_input(chooser, layer, input);
    Tensor *tensor = layer->inputs.items[input];
    Laid given = laid_out(chooser, tensor);
    const Buffer *param = layer->kernel->params.items[input];
    const Layout *wanted = reading.preference == BORDERED                                        ? &reading.layout
                           : reading.preference >= BOUNDS || given.layout.in_planes == in_planes ? &given.layout
                                                                                                 : &plain;
    bool copies = !same_layout(wanted, &given.layout);
    if (reading.preference == PLAIN_ONLY || (given.tensor == tensor && !copies))
        return;
    Relaying source = {param, set_operand(cx, layer, input, given.tensor), &given.layout,
                       reading.preference != BORDERED},
             own = source;
    const Buffer *padded = reading.padding ? stmt_find(reading.padding, STMT_STORE)->store.target->buffer : NULL;
    const Stmt *body = layer->kernel->body;
    if (padded) {
        body = stmt_replace(cx, body, reading.padding, stmt_empty());
        body = stmt_replace(cx, body, stmt_find_let(body, padded), stmt_empty());
    }
    if (copies) {
        Map names = kernel_names(cx, layer->kernel);
        const char *name = padded ? padded->name : map_claim_name(cx, &names, wanted->border ? "padded" : "transposed");
        own.to = tensor_as_buffer(cx, name, tensor_in(cx, tensor, wanted));
        own.layout = wanted;
    }
    body = padded ? stmt_replace_buffer(cx, body, padded, own.to) : stmt_rewrite_exprs(cx, body, relay_element, &own);
    set_body(cx, layer, copies ? stmt_then(cx, copy_stage(cx, param, &source, &own), body) : body);
}

/* Returns true if it reads planes, as it does if all its tensors are and it can. */
static bool lay_inputs(const Chooser *chooser, Layer *layer)
{
    bool in_planes = true;
    for (int i = 0; i < layer->inputs.count; i++) {
        Preference preference = read_input(chooser, layer, i).preference;
        in_planes &= layer->inputs.items[i]->data || preference == INDIFFERENT ||
                     (laid_out(chooser, layer->inputs.items[i]).layout.in_planes && preference >= ANY_LAYOUT);
    }
    for (int i = 0; i < layer->inputs.count; i++)
        lay_input(chooser, layer, i, in_planes);
    return in_planes;
}

/* Their shape must differ from the tensor's: only that tells which layout a replacement was written for. */
static Layout planes_of(const Tensor *tensor, int leading_axes)
{
    Layout layout = {true, leading_axes, .adds_axis = true};
    for (int axis = leading_axes; axis < tensor->rank; axis++)
        layout.adds_axis &= tensor->shape[axis] == tensor->shape[leading_axes];
    return tensor->rank + layout.adds_axis <= MAX_RANK ? layout : plain;
}

static Layout choose_layout(const Chooser *chooser, const Layer *layer, bool reads_planes)
{
    Context *cx = chooser->cx;
    const Tensor *tensor = layer->outputs.items[0];
    const ReadingList *readings = map_get(&chooser->readings, tensor);
    if (!map_get(&chooser->free, layer) || !readings || has_preference(chooser, tensor, PLAIN_ONLY))
        return plain;
    if (bounds_of(cx, layer))
        return reads_planes ? planes_of(tensor, 0) : plain;
    const Stmt *store = kernel_sole_store(cx, layer->kernel);
    vec_each (reading, *readings)
        if (store && reading->preference == BORDERED)
            return reading->layout;
    int leading = has_preference(chooser, tensor, BOUNDS);
    bool has_pixels = tensor_elements(tensor) > tensor->shape[tensor->rank - 1] * (leading ? tensor->shape[0] : 1);
    bool gives_planes = store && (scales_each_channel(cx, layer, store) || (reads_planes && !reduction_of(store)));
    return gives_planes && has_pixels && (leading || has_preference(chooser, tensor, ANY_LAYOUT))
               ? planes_of(tensor, leading)
               : plain;
}

static void lay_output(Chooser *chooser, Layer *layer, bool reads_planes)
{
    Context *cx = chooser->cx;
    Tensor *tensor = layer->outputs.items[0];
    Layout layout = choose_layout(chooser, layer, reads_planes);
    if (same_layout(&layout, &plain))
        return;
    Laid *laid = cx_make(cx, Laid, layout, tensor_in(cx, tensor, &layout));
    map_put(cx, &chooser->laid, tensor, laid);
    const Buffer *old = vec_last(layer->kernel->params),
                 *param = set_operand(cx, layer, layer->inputs.count, laid->tensor);
    const Stmt *body =
        stmt_rewrite_exprs(cx, layer->kernel->body, relay_element, &(Relaying){old, param, &layout, true});
    set_body(cx, layer, stmt_then(cx, fill_borders(cx, param, &layout), body));
}

static void note_reading(Chooser *chooser, Tensor *tensor, Reading reading)
{
    Tensor *storage = tensor_storage(tensor);
    ReadingList *readings = map_entry(chooser->cx, &chooser->readings, storage, ReadingList);
    vec_push(chooser->cx, readings, storage == tensor ? reading : (Reading){.preference = PLAIN_ONLY});
}

bool graph_choose_layouts(Context *cx, Graph *graph, LayerList free)
{
    Chooser chooser = {.cx = cx};
    vec_each (layer, free)
        map_put(cx, &chooser.free, *layer, *layer);
    vec_each (sink, graph_sinks(cx, graph))
        note_reading(&chooser, *sink, (Reading){.preference = PLAIN_ONLY});
    for (int position = graph->layers.count - 1; position >= 0; position--) {
        const Layer *layer = graph->layers.items[position];
        for (int i = 0; i < layer->inputs.count; i++)
            note_reading(&chooser, layer->inputs.items[i], read_input(&chooser, layer, i));
    }
    vec_each (layer, graph->layers) {
        if (!(*layer)->flow)
            lay_output(&chooser, *layer, lay_inputs(&chooser, *layer));
        if (cx_should_stop(cx))
            return blame_layer(cx, graph, *layer);
    }
    return true;
}
