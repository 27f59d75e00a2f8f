/* Counted tensors that leave a branch or the model. Their counts go with them, as further results. */
#include "import/flow.h"
#include "import/onnx/counted.h"
#include "ir/linear.h"

bool values_are_counted(OnnxValueList values)
{
    vec_each (value, values)
        if (value->extents)
            return true;
    return false;
}

static const View *padded_to(Builder *builder, const View *x, const int64_t *bounds)
{
    Context *cx = builder->cx;
    int64_t after[MAX_RANK] = {0};
    bool grows = false;
    for (int axis = 0; axis < x->rank; axis++) {
        after[axis] = size_sub(cx, bounds[axis], x->shape[axis]);
        grows |= after[axis] != 0;
    }
    if (!view_elements(x))
        return view_full(cx, x->type, 0, x->rank, bounds);
    return grows ? BUILD(builder, "pad", x, with_list(cx, "after", after, x->rank)) : x;
}

/* Each result at the greater of the two sides' bounds, and after it the sizes in which they differ. */
static ViewList run_padded_side(OnnxNode *node, const char *name, const OnnxValueList *sides, OnnxValueList *own)
{
    Context *cx = node->cx;
    ViewList views = {0};
    bool is_sound = node_run_body(node, node_subgraph(node, name), (OnnxValueList){0}, node->output_count, own);
    for (int i = 0; is_sound && i < node->output_count; i++) {
        const OnnxValue *a = &sides[0].items[i], *b = &sides[1].items[i];
        int64_t bounds[MAX_RANK] = {0};
        for (int axis = 0; axis < a->view->rank; axis++)
            bounds[axis] = int64_max(a->view->shape[axis], b->view->shape[axis]);
        vec_push(cx, &views, padded_to(node->builder, own->items[i].view, bounds));
        for (int axis = 0; axis < a->view->rank; axis++)
            if (value_shape(a)[axis] != value_shape(b)[axis])
                vec_push(cx, &views, count_view(node->importer, value_shape(&own->items[i])[axis]));
    }
    return views;
}

void onnx_counted_if(OnnxNode *node, const View *condition, const OnnxValueList *sides)
{
    Context *cx = node->cx;
    for (int i = 0; i < node->output_count; i++) {
        const View *a = sides[0].items[i].view, *b = sides[1].items[i].view;
        if (!a || !b || a->rank != b->rank || a->type != b->type)
            cx_fail(cx, "its branches must give tensors of one type and rank");
    }
    if (cx->failed)
        return;
    OpenRegion branch = {0};
    OnnxValueList own;
    build_if(node->builder, &branch, condition);
    build_else(node->builder, &branch, run_padded_side(node, "then_branch", sides, &own));
    ViewList results = build_end_if(node->builder, &branch, run_padded_side(node, "else_branch", sides, &own));
    for (int i = 0, next = 0; next < results.count && !cx->failed; i++) {
        const OnnxValue *a = &sides[0].items[i], *b = &sides[1].items[i];
        const View *padded = results.items[next++];
        int64_t shape[MAX_RANK];
        for (int axis = 0; axis < padded->rank; axis++)
            shape[axis] = value_shape(a)[axis] == value_shape(b)[axis]
                              ? value_shape(a)[axis]
                              : count_new(node->importer, results.items[next++], size_largest(padded->shape[axis]));
        node_give_counted(node, padded, shape);
        vec_last(node->results).half = a->half;
        vec_last(node->results).source = onnx_firmer_source(node->importer, a->source, b->source);
    }
}

void onnx_add_count_outputs(OnnxImporter *importer, Map *names)
{
    Context *cx = importer->cx;
    Builder *builder = &importer->builder;
    Map added = {0}; /* by the count's expression */
    for (int i = 0; i < builder->graph->outputs.count && !cx->failed; i++) {
        Tensor *output = builder->graph->outputs.items[i];
        const int64_t *extents = map_get(&importer->output_extents, output);
        for (int axis = 0; extents && axis < output->rank; axis++) {
            const Expr *count = size_expr(cx, extents[axis]);
            if (extents[axis] == output->shape[axis])
                continue;
            if (output->count_name)
                cx_fail(cx, "the size of the output `%s` depends on the data along more than one axis", output->name);
            if (!map_get(&added, count)) {
                const char *name = map_claim_name(cx, names, cx_format(cx, "%s_count", output->name));
                build_output(builder, build_cast(builder, count_view(importer, extents[axis]), TYPE_I32), name);
                map_put(cx, &added, count, name);
            }
            output->count_name = map_get(&added, count);
            output->counted_axis = axis;
        }
    }
}
