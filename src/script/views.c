/* From an element of one of TVM's buffers to the element of the storage behind it. A flattened access gets the
 * storage's own dimensions back, so that analyses and schedules see the loops that it came from. */
#include "script/reader.h"

#include "ir/linear.h"
#include "ir/simplify.h"

void view_make_dense(Context *cx, View *view)
{
    const Expr *stride = expr_index(cx, 1);
    for (int i = view->rank - 1; i >= 0; i--) {
        view->strides[i] = stride;
        stride = expr_mul(cx, stride, view->shape[i]);
    }
    view->offset = expr_index(cx, 0);
}

const View *read_view(Reader *reader, const Node *node)
{
    const Meaning *meaning = reader_find(reader, node);
    if (meaning && meaning->kind == MEANS_VIEW)
        return reader->cx->failed ? NULL : meaning->view;
    if (node_is_name(node, "metadata"))
        reader_refuse(reader, node,
                      "this constant was left out when the script was printed; give its values in `T.allocate_const`");
    if (node->kind == NODE_NAME && !meaning)
        read_value(reader, node);
    if (node->kind == NODE_NAME)
        reader_refuse(reader, node, "`%s` is not a buffer", node->text);
    refuse_construct(reader, node);
    return NULL;
}

/* `product` without one factor `size`, or NULL if it has none. */
static const Expr *without_factor(Context *cx, const Expr *product, const Expr *size)
{
    if (product == size)
        return expr_index(cx, 1);
    for (int i = 0; expr_is_op(product, OP_MUL) && i < 2; i++) {
        const Expr *rest = without_factor(cx, product->args[i], size);
        if (rest)
            return expr_mul(cx, rest, product->args[1 - i]);
    }
    return NULL;
}

/* Returns `*position` modulo `size`, and leaves the quotient. The simplifier alone cannot divide by a symbol. */
static const Expr *take_digit(Reader *reader, const Expr **position, const Expr *size)
{
    Context *cx = reader->cx;
    const Expr *whole = expr_index(cx, 0), *rest = *position;
    if (size->kind == EXPR_VAR) {
        Linear sum = linear_of(cx, rest);
        rest = expr_index(cx, sum.constant);
        vec_each (term, sum.terms) {
            const Expr *multiple = without_factor(cx, term->atom, size), **side = multiple ? &whole : &rest;
            *side = expr_add(cx, *side, expr_with(cx, OP_MUL, multiple ? multiple : term->atom, term->coefficient));
        }
    }
    vec_each (loop, reader->loops)
        if (rest == loop->var && expr_is_int(loop->begin, 0) && loop->end == size) {
            *position = whole;
            return rest;
        }
    *position = simplify_expr(cx, reader->scope, expr_add(cx, whole, expr_binary(cx, OP_DIV, rest, size)));
    return simplify_expr(cx, reader->scope, expr_binary(cx, OP_MOD, rest, size));
}

const Expr *reader_storage_element(Reader *reader, const Storage *storage, const Expr *position)
{
    const Buffer *buffer = storage->buffer;
    const Expr *subscripts[MAX_RANK] = {0};
    for (int i = buffer->rank - 1; i >= 0; i--)
        subscripts[i] =
            i ? take_digit(reader, &position, buffer->shape[i]) : simplify_expr(reader->cx, reader->scope, position);
    if (!buffer->rank && !simplify_proves(reader->cx, reader->scope, expr_with(reader->cx, OP_EQ, position, 0)))
        cx_fail(reader->cx, "this goes out of bounds: `%s` has one element", buffer->name);
    return expr_load(reader->cx, buffer, subscripts);
}

static bool is_whole_storage(Context *cx, const View *view)
{
    const Buffer *buffer = view->storage->buffer;
    View dense = *view;
    view_make_dense(cx, &dense);
    bool same = view->rank == buffer->rank && view->element.lanes == 1 && view->offset == dense.offset;
    for (int i = 0; i < view->rank && same; i++)
        same = view->shape[i] == buffer->shape[i] &&
               view->strides[i] == (buffer->strides[i] ? buffer->strides[i] : dense.strides[i]);
    return same;
}

static const Expr *reader_view_element(Reader *reader, const View *view, const Expr *const *subscripts)
{
    Context *cx = reader->cx;
    const Expr *outer[2][MAX_RANK] = {{0}};
    for (int turn = 0; view->parent; view = view->parent, turn = !turn) {
        int extra = view->parent->rank - view->rank;
        for (int i = 0; i < view->parent->rank; i++)
            outer[turn][i] = i < extra ? view->origin[i] : expr_add(cx, view->origin[i], subscripts[i - extra]);
        subscripts = outer[turn];
    }
    if (is_whole_storage(cx, view))
        return expr_load(cx, view->storage->buffer, subscripts);
    const Expr *position = view->offset;
    for (int i = 0; i < view->rank; i++)
        position = expr_add(cx, position, expr_mul(cx, subscripts[i], view->strides[i]));
    if (view->element.lanes > 1)
        position = expr_add(cx, expr_with(cx, OP_MUL, position, view->element.lanes), reader->lane);
    return reader_storage_element(reader, view->storage, position);
}

/* `begin:end:step` as a vector. */
static const Expr *read_slice(Reader *reader, const Node *slice, const Expr *size)
{
    Context *cx = reader->cx;
    const Node *const *parts = slice->parts.items;
    const Expr *begin = parts[0] ? read_index(reader, parts[0]) : expr_index(cx, 0);
    const Expr *end = parts[1] ? read_index(reader, parts[1]) : size;
    int64_t step = parts[2] ? read_integer(reader, parts[2]) : 1, length = 0;
    if (!expr_get_int(simplify_expr(cx, NULL, expr_sub(cx, end, begin)), &length) || length < 1 || length > INT32_MAX ||
        step < 1 || step > INT32_MAX) {
        reader_refuse(reader, slice, "a slice is a vector, so it needs a constant, positive length and step");
        return expr_poison();
    }
    if (length <= step)
        return begin;
    return expr_add(cx, begin, expr_with(cx, OP_MUL, reader_use_lanes(reader, slice, ceil_div(length, step)), step));
}

static const Expr *read_subscript(Reader *reader, const Node *node, const Expr *size)
{
    Context *cx = reader->cx;
    const Expr *index =
        node->kind == NODE_SLICE ? read_slice(reader, node, size) : reader_as_index(reader, read_value(reader, node));
    if (!expr_find(index, EXPR_CAST) && !expr_find(index, EXPR_LOAD))
        return index;
    if (!reader->description)
        return expr_checked_subscript(cx, index, size);
    const Expr *from_zero = expr_with(cx, OP_MAX, index, 0);
    return expr_binary(cx, OP_MIN, from_zero, expr_with(cx, OP_SUB, size, 1));
}

const Expr *read_element(Reader *reader, const Node *indexed)
{
    const View *view = read_view(reader, indexed->parts.items[0]);
    if (!view)
        return expr_poison();
    NodeList nodes = indexed->parts.count == 2 ? read_list(reader, indexed->parts.items[1])
                                               : (NodeList){indexed->parts.items + 1, indexed->parts.count - 1, 0};
    if (nodes.count != view->rank) {
        reader_refuse(reader, indexed, "`%s` has %d dimensions, but %d subscripts", view->name, view->rank,
                      nodes.count);
        return expr_poison();
    }
    const Expr *subscripts[MAX_RANK] = {0};
    for (int i = 0; i < nodes.count; i++) {
        subscripts[i] = read_subscript(reader, nodes.items[i], view->shape[i]);
        if (view->element.lanes > 1 && expr_contains(subscripts[i], reader->lane))
            reader_refuse(reader, nodes.items[i],
                          "a vector of vectors is outside the subset of TVMScript that Tenon reads");
    }
    if (view->element.lanes > 1)
        reader_use_lanes(reader, indexed, view->element.lanes);
    return reader_view_element(reader, view, subscripts);
}
