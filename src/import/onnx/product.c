/* ONNX's matrix products. */
#include "import/onnx/onnx.h"

#include <string.h>

/* A matrix of weights makes a fully-connected layer. */
static const View *multiply_matrices(Builder *builder, const View *a, const View *b, const View *bias)
{
    Context *cx = builder->cx;
    if (b->rank == 2 && view_is_constant(b) && type_is_float(b->type))
        return BUILD(builder, "dense(a, b, c, keep_dims=true)", a, view_move_axis(cx, b, 0, 1), bias);
    return build_plus(builder, BUILD(builder, "matmul", a, b), bias);
}

const View *onnx_matmul(Builder *builder, const View *a, const View *b)
{
    Context *cx = builder->cx;
    const View *product = multiply_matrices(builder, a->rank == 1 ? view_new_axis(cx, a, 0) : a,
                                            b->rank == 1 ? view_new_axis(cx, b, 1) : b, NULL);
    if (a->rank == 1)
        product = view_index(cx, product, -2, 0);
    return b->rank == 1 ? view_index(cx, product, -1, 0) : product;
}

static void import_matmul(OnnxNode *node)
{
    node_give(node, onnx_matmul(node->builder, node->inputs.items[0], node->inputs.items[1]));
}

static void import_gemm(OnnxNode *node)
{
    Builder *builder = node->builder;
    const View *factors[] = {node->inputs.items[0], node->inputs.items[1]}, *addend = node_input(node, "c");
    for (int i = 0; i < 2; i++)
        if (view_require_rank(node->cx, factors[i], 2, 2) && node_integer(node, i ? "transB" : "transA"))
            factors[i] = view_move_axis(node->cx, factors[i], 0, 1);
    if (addend && node_real(node, "beta") != 1)
        addend = node_real(node, "beta") != 0 ? BUILD(builder, "mul(a, beta)", addend) : NULL;
    bool scales = node_real(node, "alpha") != 1;
    bool is_bias = addend && !scales && addend->rank == 1 && addend->shape[0] == factors[1]->shape[1];
    const View *y = multiply_matrices(builder, factors[0], factors[1], is_bias ? addend : NULL);
    if (scales)
        y = BUILD(builder, "mul(a, alpha)", y);
    node_give(node, build_plus(builder, y, is_bias ? NULL : addend));
}

/* An operand of an equation, with a letter for each axis. The axes under "..." have the bytes from 1 up. */
typedef struct Labelled {
    const View *view;
    const char *labels;
} Labelled;

static const char *without_ellipsis(Context *cx, const char *term, int rank, int *widest)
{
    const char *dots = strstr(term, "...");
    int hidden = rank - (int)strlen(term) + 3;
    Text labels = {.cx = cx};
    for (const char *at = term; *at; at++) {
        if (at == dots) {
            for (int i = hidden; i > 0; i--)
                text_append(&labels, &(char){(char)i}, 1);
            *widest = hidden > *widest ? hidden : *widest;
            at += 2;
        } else if ((*at | 0x20) >= 'a' && (*at | 0x20) <= 'z') {
            text_append(&labels, at, 1);
        } else {
            cx_fail(cx, "its equation may hold only letters, commas, one `...` in each term, and `->`");
        }
    }
    if ((int)labels.length != rank || rank > MAX_RANK)
        cx_fail(cx, "the term `%s` of its equation does not suit a tensor of %d axes", term, rank);
    return text_string(&labels);
}

static const char *without_label(Context *cx, const char *labels, int axis)
{
    return cx_format(cx, "%.*s%s", axis, labels, labels + axis + 1);
}

/* Takes the diagonal where a letter is repeated, and sums over the letters that are not `kept`. */
static Labelled simplify_operand(Builder *builder, Labelled operand, const char *kept)
{
    Context *cx = builder->cx;
    for (int axis = operand.view->rank - 1; axis >= 0 && !cx->failed; axis--) {
        int first = (int)(strchr(operand.labels, operand.labels[axis]) - operand.labels);
        if (first < axis) {
            View *diagonal = cx_copy(cx, operand.view, sizeof *diagonal);
            if (diagonal->shape[first] != diagonal->shape[axis])
                cx_fail(cx, "two axes that have one letter differ in size");
            diagonal->strides[first] = size_add(cx, diagonal->strides[first], diagonal->strides[axis]);
            operand.view = diagonal;
        } else if (strchr(kept, operand.labels[axis])) {
            continue;
        } else {
            operand.view = BUILD(builder, "reduce_sum(a, axes=[b], keep_dims=true)", operand.view, axis);
        }
        operand = (Labelled){view_index(cx, operand.view, axis, 0), without_label(cx, operand.labels, axis)};
    }
    return operand;
}

static const View *in_order(Context *cx, Labelled operand, const char *labels)
{
    int64_t order[MAX_RANK] = {0};
    for (int axis = 0; axis < operand.view->rank && !cx->failed; axis++) {
        const char *found = labels[axis] ? strchr(operand.labels, labels[axis]) : NULL;
        if (!found || strlen(labels) != strlen(operand.labels) || strchr(labels + axis + 1, labels[axis]))
            cx_fail(cx, "the result in its equation must have distinct letters, all of which its inputs have");
        order[axis] = found ? found - operand.labels : 0;
    }
    return view_transpose(cx, operand.view, order);
}

static const char *labels_where(Context *cx, const char *labels, const char *set, bool inside)
{
    Text chosen = {.cx = cx};
    for (const char *at = labels; *at; at++)
        if ((strchr(set, *at) != NULL) == inside)
            text_append(&chosen, at, 1);
    return text_string(&chosen);
}

/* The operand as a stack of matrices. */
static const View *as_matrices(Builder *builder, const View *view, int stacked, int rows)
{
    return view_merge(builder, view_merge(builder, view, stacked + rows, view->rank), stacked, stacked + rows);
}

static Labelled contract(Builder *builder, Labelled a, Labelled b, const char *kept)
{
    Context *cx = builder->cx;
    a = simplify_operand(builder, a, cx_format(cx, "%s%s", kept, b.labels));
    b = simplify_operand(builder, b, cx_format(cx, "%s%s", kept, a.labels));
    const char *shared = labels_where(cx, a.labels, b.labels, true);
    const char *stack = labels_where(cx, shared, kept, true), *summed = labels_where(cx, shared, kept, false);
    const char *rows = labels_where(cx, a.labels, shared, false), *columns = labels_where(cx, b.labels, shared, false);
    const View *left = in_order(cx, a, cx_format(cx, "%s%s%s", stack, rows, summed));
    const View *right = in_order(cx, b, cx_format(cx, "%s%s%s", stack, summed, columns));
    int stacked = (int)strlen(stack), row_count = (int)strlen(rows), summed_count = (int)strlen(summed);
    if (cx->failed)
        return a;
    const View *second = as_matrices(builder, right, stacked, summed_count);
    const View *product = multiply_matrices(builder, as_matrices(builder, left, stacked, row_count), second, NULL);
    Labelled result = {.labels = cx_format(cx, "%s%s%s", stack, rows, columns)};
    int64_t shape[2 * MAX_RANK];
    int rank = (int)strlen(result.labels);
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = axis < stacked               ? product->shape[axis]
                      : axis < stacked + row_count ? left->shape[axis]
                                                   : right->shape[axis - row_count + summed_count];
    result.view = view_reshape(builder, product, rank, shape);
    return result;
}

/* Without an arrow the result has the hidden axes, and then the letters that occur once, in order. */
static const char *result_labels(Context *cx, const char *inputs, const char *arrow, int hidden)
{
    Text term = {.cx = cx};
    text_add(&term, arrow ? arrow + 2 : "...");
    for (int letter = 'A'; !arrow && letter <= 'z'; letter++)
        if (strchr(inputs, letter) && strchr(inputs, letter) == strrchr(inputs, letter))
            text_printf(&term, "%c", letter);
    int rank = (int)term.length + (strstr(text_string(&term), "...") ? hidden - 3 : 0);
    return without_ellipsis(cx, text_string(&term), rank, &hidden);
}

static void import_einsum(OnnxNode *node)
{
    Context *cx = node->cx;
    const char *equation = text_join(cx, text_words(cx, node_text(node, "equation")), ""),
               *arrow = strstr(equation, "->");
    const char *inputs = arrow ? cx_substring(cx, equation, (size_t)(arrow - equation)) : equation, *term = inputs;
    Labelled *operands = cx_array(cx, Labelled, node->inputs.count);
    int hidden = 0;
    for (int i = 0; i < node->inputs.count && !cx->failed; i++) {
        size_t length = strcspn(term, ",");
        const View *view = node->inputs.items[i];
        if ((term[length] == ',') != (i < node->inputs.count - 1))
            cx_fail(cx, "its equation must have a term for each input");
        operands[i] = (Labelled){view, without_ellipsis(cx, cx_substring(cx, term, length), view->rank, &hidden)};
        term += length + 1;
    }
    const char *wanted = result_labels(cx, inputs, arrow, hidden);
    Labelled total = operands[0];
    for (int i = 1; i < node->inputs.count && !cx->failed; i++) {
        const char *kept = wanted;
        for (int later = i + 1; later < node->inputs.count; later++)
            kept = cx_format(cx, "%s%s", kept, labels_where(cx, operands[later].labels, kept, false));
        total = contract(node->builder, total, operands[i], kept);
    }
    if (!cx->failed)
        node_give(node, in_order(cx, simplify_operand(node->builder, total, wanted), wanted));
}

/* Gaussian elimination. Each step swaps the row with the largest first element to the top, and drops that row and the
 * first column. */
static void import_determinant(OnnxNode *node)
{
    enum { MOST_ROWS = 256 };
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *x = node->inputs.items[0], *product = view_number(cx, x->type, 1);
    if (!view_require_rank(node->cx, x, 2, MAX_RANK))
        return;
    int down = x->rank - 2, across = x->rank - 1;
    if (x->shape[down] != x->shape[across] || x->shape[down] > MOST_ROWS)
        cx_fail(cx, "its matrices must be square, with at most %d rows", MOST_ROWS);
    for (int64_t left = x->shape[down] - 1; left > 0 && !cx->failed; left--) {
        const View *chosen =
            BUILD(builder, "arg_max(abs(a), axis=b, keep_dims=true)", view_slice(cx, x, across, 0, 1, 1), down);
        const View *is_chosen = BUILD(builder, "equal", view_range(cx, left + 1, 1), chosen);
        const View *top = BUILD(builder, "reduce_sum(where(a, b, 0), axes=[c], keep_dims=true)", is_chosen, x, down);
        const View *pivot = view_slice(cx, top, across, 0, 1, 1);
        product = BUILD(builder, "mul(a, where(equal(c, 0), b, neg(b)))", product, pivot, chosen);
        const View *rest = BUILD(builder, "where", view_slice(cx, is_chosen, down, 1, left, 1),
                                 view_slice(cx, x, down, 0, 1, 1), view_slice(cx, x, down, 1, left, 1));
        x = BUILD(builder, "sub(a, mul(where(equal(c, 0), 0, div(b, c)), d))", view_slice(cx, rest, across, 1, left, 1),
                  view_slice(cx, rest, across, 0, 1, 1), pivot, view_slice(cx, top, across, 1, left, 1));
    }
    x = BUILD(builder, "mul", x, product);
    node_give(node, view_index(cx, view_index(cx, x, -1, 0), -1, 0));
}

const OnnxOperator onnx_product_operators[] = {
    {"Det", "x", "", import_determinant, NULL},
    {"Einsum", "operands*", "equation", import_einsum, NULL},
    {"Gemm", "a b c?", "alpha=1 beta=1 transA=0 transB=0", import_gemm, NULL},
    {"MatMul", "a b", "", import_matmul, NULL},
    {0},
};
