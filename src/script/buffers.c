/* Declarations of buffers: parameters, allocations, constants, aliases and matched regions. */
#include "script/reader.h"

#include "ir/simplify.h"
#include "syntax/lexer.h"
#include "syntax/print.h"

#include <inttypes.h>
#include <string.h>

/* The alignment, the offset factor and the rest say how TVM lays a buffer out, and cannot change a result. */
#define LAYOUT_ARGUMENTS \
    "dtype? data? strides? elem_offset? scope? align? offset_factor? buffer_type? axis_separators? annotations?"
enum { SOURCE, SHAPE, DTYPE, DATA, STRIDES, OFFSET, SCOPE, ARGUMENT_COUNT = SCOPE + 6 };

static const char *read_memory(Reader *reader, const Node *maybe_scope)
{
    const char *scope = maybe_scope ? read_string(reader, maybe_scope) : "";
    bool is_ordinary = !*scope || !strcmp(scope, "global") || !strcmp(scope, "local") || !strcmp(scope, "shared");
    return is_ordinary ? NULL : scope;
}

static View *start_view(Reader *reader, const Node *name, const Node *shape, const Node *maybe_type)
{
    View *view = cx_make(reader->cx, View, .name = name->text, .element = read_data_type(reader, maybe_type),
                         .rank = read_list(reader, shape).count);
    if (view->rank + (view->element.lanes > 1) > MAX_RANK)
        reader_refuse(reader, shape, "a buffer may have at most %d dimensions", MAX_RANK);
    return reader->cx->failed ? NULL : view;
}

static View *dense_view(Reader *reader, const Node *name, const Node *shape, const Node *maybe_type)
{
    View *view = start_view(reader, name, shape, maybe_type);
    NodeList sizes = read_list(reader, shape);
    for (int i = 0; view && i < view->rank && i < sizes.count; i++) {
        view->shape[i] = read_index(reader, sizes.items[i]);
        if (expr_find(view->shape[i], EXPR_LOAD))
            reader_refuse(reader, sizes.items[i],
                          "the size of `%s` cannot depend on data: memory is planned when building", view->name);
    }
    if (!view || reader->cx->failed)
        return NULL;
    view_make_dense(reader->cx, view);
    return view;
}

static Buffer *new_buffer(Reader *reader, const char *name, const View *view)
{
    const Expr *shape[MAX_RANK];
    memcpy(shape, view->shape, sizeof shape);
    bool has_lanes = view->element.lanes > 1;
    if (has_lanes)
        shape[view->rank] = expr_index(reader->cx, view->element.lanes);
    return buffer_new(reader->cx, name, view->element.type, view->rank + has_lanes, shape);
}

/* A variable without a value takes that of `actual`. Anything else must equal it. */
static void match_index(Reader *reader, const Node *node, const Expr *actual, const char *what)
{
    Context *cx = reader->cx;
    node = reader_resolve(reader, node);
    const Node *name = node->kind == NODE_STRING ? tree_parse_size(cx, node) : node;
    const Meaning *meaning = reader_find(reader, name);
    if (name->kind == NODE_NAME && (node->kind == NODE_STRING || (meaning && meaning->kind == MEANS_UNBOUND))) {
        Type type = meaning && meaning->kind == MEANS_UNBOUND ? meaning->type : TYPE_I32;
        reader_bind(reader, name, (Meaning){.kind = MEANS_VALUE, .value = expr_cast(cx, type, actual)});
        return;
    }
    const Expr *stated = read_index(reader, name);
    if (!simplify_proves(cx, reader->scope, expr_binary(cx, OP_EQ, stated, actual)))
        reader_refuse(reader, node, "this is %s, but %s is %s", print_expr(cx, stated), what, print_expr(cx, actual));
}

static NodeList read_strides(Reader *reader, const View *view, const Node *maybe_strides)
{
    NodeList strides = maybe_strides ? read_list(reader, maybe_strides) : (NodeList){0};
    if (strides.count && strides.count != view->rank)
        reader_refuse(reader, maybe_strides, "`%s` has %d dimensions, but %d strides", view->name, view->rank,
                      strides.count);
    return reader->cx->failed ? (NodeList){0} : strides;
}

static void match_layout(Reader *reader, const View *view, const Node *const *given, bool has_own_strides)
{
    NodeList strides = has_own_strides ? (NodeList){0} : read_strides(reader, view, given[STRIDES]);
    for (int i = 0; i < strides.count; i++)
        match_index(reader, strides.items[i], view->strides[i],
                    view->parent ? "the region's stride" : "a parameter is dense, so its stride");
    if (given[OFFSET])
        match_index(reader, given[OFFSET], view->offset, "the offset");
}

static void describe_parameter(Reader *reader, const Node *name, const Node *const *given, Storage *storage)
{
    Context *cx = reader->cx;
    if (storage->buffer)
        reader_refuse(reader, name, "the parameter `%s` already has a buffer", storage->name);
    reader->in_signature = true;
    View *view = dense_view(reader, name, given[SHAPE], given[DTYPE]);
    if (!view)
        return;
    storage->name = map_claim_name(cx, &reader->buffer_names, lexer_valid_name(cx, name->text));
    Buffer *buffer = cx->failed ? NULL : new_buffer(reader, storage->name, view);
    NodeList strides = reader->is_intrinsic ? read_strides(reader, view, given[STRIDES]) : (NodeList){0};
    if (strides.count && view->element.lanes > 1)
        reader_refuse(reader, name, "a buffer of vectors cannot have strides");
    for (int i = 0; buffer && i < strides.count; i++)
        buffer->strides[i] = view->strides[i] = read_index(reader, strides.items[i]);
    reader->in_signature = false;
    if (!buffer)
        return;
    buffer->memory = read_memory(reader, given[SCOPE]);
    if (buffer->memory && !reader->is_intrinsic)
        reader_refuse(reader, given[SCOPE], "a kernel's parameters are in main memory, not in `%s`", buffer->memory);
    storage->buffer = buffer;
    view->storage = storage;
    match_layout(reader, view, given, reader->is_intrinsic);
    reader_bind(reader, name, (Meaning){.kind = MEANS_VIEW, .view = view});
}

void read_buffer_parameter(Reader *reader, const Node *name, const Node *annotation, Storage *storage)
{
    const Node *given[ARGUMENT_COUNT] = {0};
    if (read_arguments(reader, annotation, "shape " LAYOUT_ARGUMENTS, given + SHAPE))
        describe_parameter(reader, name, given, storage);
}

/* Sets the region's start and size in one dimension of the parent. */
static void read_range(Reader *reader, const Node *maybe_range, const Expr *whole, const Expr **begin,
                       const Expr **size)
{
    Context *cx = reader->cx;
    *begin = expr_index(cx, 0);
    *size = whole;
    if (maybe_range && maybe_range->kind != NODE_SLICE) {
        *begin = read_index(reader, maybe_range);
        *size = expr_index(cx, 1);
    } else if (maybe_range) {
        const Node *const *parts = maybe_range->parts.items;
        if (parts[2])
            reader_refuse(reader, parts[2], "a region cannot have a step");
        *begin = parts[0] ? read_index(reader, parts[0]) : *begin;
        *size = simplify_expr(cx, NULL, expr_sub(cx, parts[1] ? read_index(reader, parts[1]) : whole, *begin));
    }
}

static void match_region(Reader *reader, const Node *name, const Node *const *given)
{
    Context *cx = reader->cx;
    const Node *source = given[SOURCE];
    bool is_part = source->kind == NODE_INDEX;
    const View *parent = read_view(reader, is_part ? source->parts.items[0] : source);
    View *view = parent ? start_view(reader, name, given[SHAPE], given[DTYPE]) : NULL;
    if (!view)
        return;
    view->element = given[DTYPE] ? view->element : parent->element;
    view->parent = parent;
    view->storage = parent->storage;
    view->offset = parent->offset;
    int extra = parent->rank - view->rank;
    if (extra < 0 || (is_part && parent->rank && source->parts.count - 1 != parent->rank))
        reader_refuse(reader, source, "`%s` has %d dimensions, which this region or `%s` does not fit", parent->name,
                      parent->rank, view->name);
    if (view->element.type != parent->element.type || view->element.lanes != parent->element.lanes)
        reader_refuse(reader, name, "`%s` must have the type of `%s`", view->name, parent->name);
    NodeList sizes = read_list(reader, given[SHAPE]);
    for (int i = 0; i < parent->rank && !cx->failed; i++) {
        const Expr *size;
        read_range(reader, is_part ? source->parts.items[1 + i] : NULL, parent->shape[i], &view->origin[i], &size);
        view->offset = expr_add(cx, view->offset, expr_mul(cx, view->origin[i], parent->strides[i]));
        if (i < extra && !expr_is_int(size, 1))
            reader_refuse(reader, source, "`%s` lacks dimension %d of this region, so that must have size 1",
                          view->name, i);
        if (i < extra)
            continue;
        view->shape[i - extra] = size;
        view->strides[i - extra] = parent->strides[i];
        match_index(reader, sizes.items[i - extra], size, "the region's size");
    }
    if (cx->failed)
        return;
    match_layout(reader, view, given, false);
    reader_bind(reader, name, (Meaning){.kind = MEANS_VIEW, .view = view});
}

Storage *read_pointer(Reader *reader, const Node *node)
{
    const Meaning *meaning = reader_find(reader, node);
    if (meaning && meaning->kind == MEANS_POINTER)
        return meaning->storage;
    if (node->kind != NODE_ATTRIBUTE || strcmp(node->text, "data") != 0)
        reader_refuse(reader, node, "expected a handle, an allocation or a buffer's `.data`");
    const View *view = reader->cx->failed ? NULL : read_view(reader, node->parts.items[0]);
    return view ? view->storage : NULL;
}

static Storage *allocate(Reader *reader, const View *view, const char *memory, StmtList *out)
{
    Context *cx = reader->cx;
    Buffer *buffer = new_buffer(reader, lexer_valid_name(cx, view->name), view);
    buffer->memory = memory;
    vec_push(cx, out, stmt_let(cx, buffer));
    return cx_make(cx, Storage, buffer->name, buffer);
}

static void check_alias(Reader *reader, const Node *name, const View *view)
{
    Type own = view->element.type, stored = view->storage->buffer->type;
    if (own != stored && (type_is_float(own) || type_is_float(stored) || type_bits(own) != type_bits(stored)))
        reader_refuse(reader, name,
                      "`%s` holds %s, but lies in `%s`, which holds %s; Tenon does not reinterpret memory", view->name,
                      type_name(own), view->storage->name, type_name(stored));
}

/* With `storage`, an alias; else an allocation. */
static void declare_buffer(Reader *reader, const Node *name, const Node *const *given, Storage *storage, StmtList *out)
{
    Context *cx = reader->cx;
    View *view = dense_view(reader, name, given[SHAPE], given[DTYPE]);
    if (!view)
        return;
    View extent = *view;
    NodeList strides = read_strides(reader, view, given[STRIDES]);
    for (int i = 0; i < strides.count; i++)
        view->strides[i] = read_index(reader, strides.items[i]);
    if (given[OFFSET])
        view->offset = read_index(reader, given[OFFSET]);
    if (memcmp(view->strides, extent.strides, sizeof view->strides) != 0 || view->offset != extent.offset) {
        const Expr *end = expr_with(cx, OP_ADD, view->offset, 1);
        for (int i = 0; i < view->rank; i++)
            end = expr_add(cx, end, expr_mul(cx, expr_with(cx, OP_SUB, view->shape[i], 1), view->strides[i]));
        extent.rank = 1;
        extent.shape[0] = end;
    }
    if (cx->failed)
        return;
    view->storage = storage ? storage : allocate(reader, &extent, read_memory(reader, given[SCOPE]), out);
    check_alias(reader, name, view);
    reader_bind(reader, name, (Meaning){.kind = MEANS_VIEW, .view = view});
}

static void read_allocation(Reader *reader, const Node *name, const Node *call, StmtList *out)
{
    const Node *given[5];
    if (!read_arguments(reader, call, "extents dtype scope? condition? annotations?", given))
        return;
    View *view = dense_view(reader, name, given[0], given[1]);
    if (view)
        reader_bind(
            reader, name,
            (Meaning){.kind = MEANS_POINTER, .storage = allocate(reader, view, read_memory(reader, given[2]), out)});
}

static const void *read_constant_values(Reader *reader, const Node *list, const Buffer *buffer)
{
    Context *cx = reader->cx;
    NodeList values = read_list(reader, list);
    if (values.count == 1 && values.items[0]->kind == NODE_INDEX)
        read_value(reader, values.items[0]); /* it may be the metadata */
    int count = 0;
    vec_each (value, values)
        count += !node_is_name(*value, "...");
    if (count != buffer_elements(buffer) || count != values.count)
        reader_refuse(reader, list, "`%s` needs %" PRId64 " values, but this list has %d%s", buffer->name,
                      buffer_elements(buffer), count,
                      count <= buffer_elements(buffer) ? "; it seems to have been cut short" : "");
    void *data = cx->failed ? NULL : cx_alloc_data(cx, (size_t)buffer_bytes(buffer));
    for (int i = 0; data && i < count && !cx->failed; i++) {
        const Expr *value = read_literal(reader, values.items[i], buffer->type);
        value = value ? value : reader_convert(reader, buffer->type, read_value(reader, values.items[i]));
        if (value->kind != EXPR_CONST)
            reader_refuse(reader, values.items[i], "expected a number");
        scalar_store(buffer->type, data, i, value->value);
    }
    return data;
}

static void read_constant(Reader *reader, const Node *name, const Node *call)
{
    Context *cx = reader->cx;
    const Node *given[4];
    View *view = read_arguments(reader, call, "data dtype extents annotations?", given)
                     ? dense_view(reader, name, given[2], given[1])
                     : NULL;
    if (!view)
        return;
    const Buffer *buffer =
        new_buffer(reader, map_claim_name(cx, &reader->buffer_names, lexer_valid_name(cx, name->text)), view);
    if (buffer_elements(buffer) < 0)
        reader_refuse(reader, given[2], "a constant needs constant sizes");
    if (!cx->failed)
        vec_push(cx, &reader->constants, (ScriptConstant){buffer, read_constant_values(reader, given[0], buffer)});
    reader_bind(reader, name, (Meaning){.kind = MEANS_POINTER, .storage = cx_make(cx, Storage, buffer->name, buffer)});
}

static void read_match(Reader *reader, const Node *name, const Node *call)
{
    const Node *given[ARGUMENT_COUNT];
    if (!read_arguments(reader, call, "param shape " LAYOUT_ARGUMENTS, given))
        return;
    const Meaning *handle = reader_find(reader, given[SOURCE]);
    if (handle && handle->kind == MEANS_POINTER)
        describe_parameter(reader, name, given, handle->storage);
    else
        match_region(reader, name, given);
}

/* `A.view(m, n)` */
static void read_reshaped(Reader *reader, const Node *name, const Node *call)
{
    const View *whole = read_view(reader, call->parts.items[0]->parts.items[0]);
    Node shape = {
        .kind = NODE_LIST, .location = call->location, .parts = {call->parts.items + 1, call->parts.count - 1, 0}};
    View *view = whole ? dense_view(reader, name, &shape, NULL) : NULL;
    if (!view)
        return;
    view->element = whole->element;
    view->storage = whole->storage;
    view->offset = whole->offset;
    reader_bind(reader, name, (Meaning){.kind = MEANS_VIEW, .view = view});
}

static void read_buffer(Reader *reader, const Node *name, const Node *call, StmtList *out)
{
    const Node *given[ARGUMENT_COUNT] = {0};
    if (!read_arguments(reader, call, "shape " LAYOUT_ARGUMENTS, given + SHAPE))
        return;
    if (!given[DATA] && reader_calls(reader, call, "Buffer buffer_decl"))
        reader_refuse(reader, call, "`%s` has no memory; give it `data=`, or use `T.alloc_buffer`", name->text);
    Storage *storage = given[DATA] ? read_pointer(reader, given[DATA]) : NULL;
    if (storage && !storage->buffer)
        describe_parameter(reader, name, given, storage);
    else
        declare_buffer(reader, name, given, storage, out);
    if (!storage && !reader->cx->failed && !reader_calls(reader, call, "decl_buffer"))
        vec_push(reader->cx, &reader->unplaced, vec_last(*out)->buffer);
}

bool read_declaration(Reader *reader, const Node *name, const Node *call, StmtList *out)
{
    if (reader_calls(reader, call,
                     "Buffer buffer_decl decl_buffer alloc_buffer sblock_alloc_buffer alloc_local alloc_shared"))
        read_buffer(reader, name, call, out);
    else if (reader_calls(reader, call, "match_buffer"))
        read_match(reader, name, call);
    else if (reader_calls(reader, call, "allocate"))
        read_allocation(reader, name, call, out);
    else if (reader_calls(reader, call, "allocate_const"))
        read_constant(reader, name, call);
    else if (calls_method(call, "view"))
        read_reshaped(reader, name, call);
    else
        return false;
    return true;
}
