#include "import/flow.h"

#include "import/importer.h"
#include "import/size_values.h"

static void add_marker(Builder *builder, Flow flow, TensorList inputs, TensorList outputs)
{
    Context *cx = builder->cx;
    if (!cx->failed)
        vec_push(cx, &builder->graph->layers, flow_marker(cx, flow, inputs, outputs));
    graph_check_size(cx, builder->graph);
}

/* The copies of views that a region makes are gone when it ends. */
static void enter(Builder *builder, OpenRegion *region)
{
    region->first = builder->graph->layers.count;
    region->outer_copies = builder->copies;
    builder->copies = (Map){0};
}

const View *build_carry(Builder *builder, OpenRegion *loop, const View *initial)
{
    Context *cx = builder->cx;
    Tensor *tensor = view_tensor(builder, initial);
    if (!tensor)
        return view_poison(cx);
    vec_push(cx, &loop->initial, tensor);
    vec_push(cx, &loop->carried, tensor_like(cx, builder->name, tensor));
    return view_of(cx, vec_last(loop->carried));
}

void build_loop(Builder *builder, OpenRegion *loop, int64_t steps)
{
    Context *cx = builder->cx;
    const View *length = size_is_open(steps) ? build_size(builder, steps, TYPE_I32) : NULL;
    loop->counter = steps ? flow_new_counter(cx, "step", size_largest(steps)) : NULL;
    enter(builder, loop);
    if (!length || cx->failed)
        return;
    build_while(builder, BUILD(builder, "less", view_of(cx, loop->counter), length));
    loop->length = steps;
    loop->length_test = cx->failed ? NULL : vec_last(builder->graph->layers);
}

static void add_test(Builder *builder, Flow flow, const View *condition)
{
    Context *cx = builder->cx;
    TensorList inputs = {0};
    if (condition->type != TYPE_BOOL || view_elements(condition) != 1)
        cx_fail(cx, "its condition must be one bool, but it is %s", view_type_text(cx, condition));
    vec_push(cx, &inputs, view_tensor(builder, condition));
    add_marker(builder, flow, inputs, (TensorList){0});
}

void build_while(Builder *builder, const View *condition)
{
    add_test(builder, FLOW_WHILE, condition);
}

/* The values' bytes, as tensors like the `wanted` ones. */
static TensorList tensors_like(Builder *builder, ViewList values, TensorList wanted, const char *mismatch)
{
    Context *cx = builder->cx;
    TensorList tensors = {0};
    if (values.count != wanted.count)
        cx_fail(cx, "one of its subgraphs has %d results, but it must have %d", values.count, wanted.count);
    for (int i = 0; i < values.count && !cx->failed; i++) {
        const Tensor *like = wanted.items[i];
        Tensor *tensor = view_tensor(builder, build_relabelled(builder, values.items[i], like->quantization));
        if (tensor && (tensor->type != like->type || !tensor_same_shape(tensor, like)))
            cx_fail(cx, "%s, from %s to %s, but memory is planned when building; pad it to one shape", mismatch,
                    tensor_type_text(cx, like), tensor_type_text(cx, tensor));
        vec_push(cx, &tensors, tensor);
    }
    return tensors;
}

static ViewList views_like(Builder *builder, TensorList like, TensorList *tensors)
{
    Context *cx = builder->cx;
    ViewList views = {0};
    for (int i = 0; i < like.count && !cx->failed; i++) {
        vec_push(cx, tensors, tensor_like(cx, builder->name, like.items[i]));
        vec_push(cx, &views, view_of(cx, vec_last(*tensors)));
    }
    return views;
}

ViewList build_repeat(Builder *builder, OpenRegion *loop, ViewList next)
{
    Context *cx = builder->cx;
    LayerList *layers = &builder->graph->layers;
    TensorList yielded = tensors_like(builder, next, loop->carried, "a value changes between its steps"), results = {0};
    ViewList views = views_like(builder, loop->carried, &results);
    builder->copies = loop->outer_copies;
    LayerList followers = cx->failed ? (LayerList){0} : loop_simplify(builder, loop, &yielded, &results);
    TensorList inside = loop->carried;
    if (loop->counter)
        vec_push(cx, &inside, loop->counter);
    add_marker(builder, FLOW_LOOP, loop->initial, inside);
    if (cx->failed)
        return (ViewList){0};
    Layer *marker = vec_last(*layers);
    for (int i = layers->count - 1; i > loop->first; i--)
        layers->items[i] = layers->items[i - 1];
    layers->items[loop->first] = marker;
    add_marker(builder, FLOW_REPEAT, yielded, results);
    vec_append(cx, layers, followers);
    return cx->failed ? (ViewList){0} : views;
}

void build_if(Builder *builder, OpenRegion *branch, const View *condition)
{
    add_test(builder, FLOW_IF, condition);
    enter(builder, branch);
}

void build_else(Builder *builder, OpenRegion *branch, ViewList values)
{
    vec_each (value, values)
        vec_push(builder->cx, &branch->first_side, view_tensor(builder, *value));
    add_marker(builder, FLOW_ELSE, branch->first_side, (TensorList){0});
    builder->copies = (Map){0};
}

ViewList build_end_if(Builder *builder, OpenRegion *branch, ViewList values)
{
    TensorList yielded = tensors_like(builder, values, branch->first_side, "a result changes between its branches");
    TensorList results = {0};
    ViewList views = views_like(builder, branch->first_side, &results);
    add_marker(builder, FLOW_END_IF, yielded, results);
    builder->copies = branch->outer_copies;
    return builder->cx->failed ? (ViewList){0} : views;
}

const View *build_update(Builder *builder, const View *x, const View *part, int axis, const View *start)
{
    return BUILD(builder, "update(a, b, c, axes=[d])", x, part, start, axis);
}
