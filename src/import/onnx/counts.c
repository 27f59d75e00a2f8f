/* Counts, and the padding that they leave. */
#include "import/onnx/counted.h"

int64_t count_new(OnnxImporter *importer, const View *number, int64_t bound)
{
    Context *cx = importer->cx;
    const char *name = cx_format(cx, "count_%zu", importer->counts.count + 1);
    const Expr *var = size_variable(cx, name, (Range){0, bound}, cx_new(cx, Map));
    map_put(cx, &importer->counts, var, view_reshape(&importer->builder, number, 0, NULL));
    return size_of_expr(cx, var);
}

bool size_is_count(const OnnxImporter *importer, int64_t size)
{
    Context *cx = importer->cx;
    ExprList vars = {0};
    if (size_is_open(size))
        expr_collect(cx, size_expanded(cx, size_expr(cx, size)), EXPR_VAR, &vars);
    vec_each (var, vars)
        if (map_get(&importer->counts, *var))
            return true;
    return false;
}

static const View *compute(OnnxImporter *importer, const Expr *size)
{
    static const char *const recipes[OP_COUNT] = {
        [OP_ADD] = "add", [OP_SUB] = "sub",     [OP_MUL] = "mul",     [OP_DIV] = "div",
        [OP_MOD] = "mod", [OP_MIN] = "minimum", [OP_MAX] = "maximum", [OP_NEG] = "neg"};
    Builder *builder = &importer->builder;
    if (map_get(&importer->counts, size))
        return map_get(&importer->counts, size);
    if (size->kind != EXPR_OP || !recipes[size->op])
        return build_size(builder, size_of_expr(importer->cx, size), TYPE_I64);
    const View *first = compute(importer, size->args[0]);
    return BUILD(builder, recipes[size->op], first, size->count > 1 ? compute(importer, size->args[1]) : NULL);
}

const View *count_view(OnnxImporter *importer, int64_t size)
{
    return compute(importer, size_expanded(importer->cx, size_expr(importer->cx, size)));
}

const View *counts_view(OnnxImporter *importer, const int64_t *sizes, int count)
{
    Context *cx = importer->cx;
    Builder *builder = &importer->builder;
    ViewList parts = {0};
    bool has_count = false;
    for (int i = 0; i < count; i++)
        has_count |= size_is_count(importer, sizes[i]);
    if (!has_count)
        return build_sizes(builder, sizes, count);
    for (int i = 0; i < count; i++)
        vec_push(cx, &parts, view_new_axis(cx, count_view(importer, sizes[i]), 0));
    Tensor *vector = view_tensor(builder, build_concat(builder, parts, 0));
    if (vector)
        map_put(cx, &builder->size_values, vector, cx_copy(cx, sizes, sizeof *sizes * (size_t)count));
    return view_of(cx, vector);
}

Map *counts_in_reach(OnnxImporter *importer)
{
    return map_entry(importer->cx, &importer->builder.copies, importer->model, Map);
}

const int64_t *value_shape(const OnnxValue *value)
{
    return value->extents ? value->extents : value->view->shape;
}

const View *value_validity(OnnxImporter *importer, const OnnxValue *value)
{
    Context *cx = importer->cx;
    const View *x = value->view, *all = NULL;
    for (int axis = 0; value->extents && axis < x->rank; axis++) {
        if (value->extents[axis] == x->shape[axis])
            continue;
        const View *places = view_range(cx, x->shape[axis], x->rank - 1 - axis);
        const View *own = BUILD(&importer->builder, "less", places, count_view(importer, value->extents[axis]));
        all = all ? BUILD(&importer->builder, "logical_and", all, own) : own;
    }
    return all ? all : view_number(cx, TYPE_BOOL, 1);
}

const View *value_filled(OnnxImporter *importer, const OnnxValue *value, double padding)
{
    if (!value->extents)
        return value->view;
    Type type = value->view->type;
    const View *filler = view_number(importer->cx, type, type == TYPE_BOOL ? padding > 0 : padding);
    return BUILD(&importer->builder, "where", value_validity(importer, value), value->view, filler);
}

void node_give_counted(OnnxNode *node, const View *padded, const int64_t *extents)
{
    Context *cx = node->cx;
    bool is_counted = false;
    for (int axis = 0; axis < padded->rank && !cx->failed; axis++) {
        if (!size_is_count(node->importer, extents[axis]))
            continue;
        if (size_is_open(padded->shape[axis]))
            cx_fail(cx, "a size that depends on the data needs a fixed bound; give --dim one value");
        padded = view_slice(cx, padded, axis, 0, size_largest(extents[axis]), 1);
        is_counted = true;
    }
    node_give(node, padded);
    if (is_counted && !cx->failed)
        vec_last(node->results).extents = cx_copy(cx, extents, sizeof *extents * (size_t)padded->rank);
}

/* Each true element goes to the place that the sum before it gives, and the others to a spare one. */
const View *true_positions(Builder *builder, const View *mask, const View **number)
{
    Context *cx = builder->cx;
    int64_t length = mask->shape[0];
    if (size_is_open(length) || length >= INT32_MAX)
        cx_fail(cx, "a size that depends on the data needs a fixed bound below 2^31; give --dim one value");
    const View *sums = BUILD(builder, "running_sum(cast(a, to=i32), axis=0)", mask);
    const View *places = BUILD(builder, "where(a, sub(b, 1), c)", mask, sums, length);
    const View *zeros = view_full(cx, TYPE_I32, 0, 2, (int64_t[]){length + 1, 1});
    const View *own = build_cast(builder, view_range(cx, length, 1), TYPE_I32);
    const View *positions = BUILD(builder, "scatter", zeros, places, own);
    *number = build_cast(builder, view_index(cx, sums, 0, length - 1), TYPE_I64);
    return view_slice(cx, view_index(cx, positions, 1, 0), 0, 0, length, 1);
}
