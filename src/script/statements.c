/* Loops, branches, stores and bindings. */
#include "script/reader.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/schedule.h"
#include "script/spelling.h"
#include "syntax/lexer.h"
#include "syntax/print.h"

#include <string.h>

static const Expr *read_scalar(Reader *reader, const Node *node)
{
    const Expr *value = read_value(reader, node);
    if (expr_contains(value, reader->lane))
        reader_refuse(reader, node, "expected a scalar, not a vector");
    return value;
}

/* The store, once for each lane if the statement has vectors. */
static const Stmt *store_lanes(Reader *reader, const Expr *target, const Expr *value, const char *maybe_label)
{
    Context *cx = reader->cx;
    const Stmt *store = stmt_store(cx, target, value);
    if (cx->failed)
        return store;
    store = maybe_label ? stmt_labelled(cx, store, maybe_label) : store;
    if (!stmt_mentions(store, reader->lane))
        return store;
    int64_t stride = 0;
    bool is_distinct = linear_stride(cx, expr_flat_position(cx, target), reader->lane, &stride) && stride;
    Loop loop = {.var = expr_var(cx, "lane"),
                 .begin = expr_index(cx, 0),
                 .end = expr_index(cx, reader->lanes),
                 .kind = is_distinct ? LOOP_VECTOR : LOOP_SERIAL};
    loop.body = stmt_replace_expr(cx, store, reader->lane, loop.var);
    return stmt_for(cx, loop);
}

const Expr *reader_keep_value(Reader *reader, const char *name, const Expr *value, StmtList *out)
{
    Context *cx = reader->cx;
    const Expr *lanes = expr_index(cx, reader->lanes);
    const Buffer *buffer =
        buffer_new(cx, lexer_valid_name(cx, name), value->type, expr_contains(value, reader->lane), &lanes);
    const Expr *element = expr_load(cx, buffer, &reader->lane);
    vec_push(cx, out, stmt_let(cx, buffer));
    vec_push(cx, out, store_lanes(reader, element, value, NULL));
    return element;
}

static bool reads_other_lanes(Reader *reader, const Expr *target, const Expr *value)
{
    ExprList loads = expr_find_all(reader->cx, value, EXPR_LOAD);
    int64_t stride = 0;
    bool is_distinct =
        linear_stride(reader->cx, expr_flat_position(reader->cx, target), reader->lane, &stride) && stride;
    vec_each (load, loads)
        if ((*load)->buffer == target->buffer && (*load != target || !is_distinct))
            return true;
    return false;
}

static void read_store(Reader *reader, const Node *node, StmtList *out)
{
    Context *cx = reader->cx;
    const Node *place = node->parts.items[0];
    const View *view = read_view(reader, place->parts.items[0]);
    const Expr *target = read_element(reader, place), *value = read_value(reader, node->parts.items[2]);
    if (!view || cx->failed)
        return;
    if (strcmp(node->text, "=") != 0)
        value = apply_symbol(reader, node, cx_substring(cx, node->text, strlen(node->text) - 1),
                             expr_cast(cx, view->element.type, target), value);
    if (expr_contains(value, reader->lane) && !expr_contains(target, reader->lane) && reader->lanes > 1)
        reader_refuse(reader, node, "this stores %d lanes in one element", reader->lanes);
    vec_each (constant, reader->constants)
        if (constant->buffer == target->buffer)
            reader_refuse(reader, node, "`%s` is a constant, so it cannot be written", view->name);
    value = expr_cast(cx, target->type, reader_convert(reader, view->element.type, value));
    if (reader->lanes && !cx->failed && reads_other_lanes(reader, target, value))
        value = reader_keep_value(reader, "lanes", value, out); /* a vector is read whole before any of it is stored */
    vec_push(cx, out, store_lanes(reader, target, value, reader->block ? reader->block->name : NULL));
}

/* `T.int32`, or `T.let[T.int32]` */
static bool read_type_annotation(Reader *reader, const Node *maybe_annotation, DataType *type)
{
    if (maybe_annotation && !strcmp(reader_builtin(reader, maybe_annotation), "let"))
        maybe_annotation = maybe_annotation->kind == NODE_INDEX ? vec_last(maybe_annotation->parts) : NULL;
    if (maybe_annotation)
        *type = read_data_type(reader, maybe_annotation);
    return maybe_annotation;
}

/* A value that reads no data is put in the place of its name, so that subscripts stay affine. */
static void bind_value(Reader *reader, const Node *name, const Node *maybe_annotation, const Node *node, StmtList *out)
{
    const Expr *value = read_value(reader, node);
    DataType type;
    if (read_type_annotation(reader, maybe_annotation, &type))
        value = reader_convert(reader, type.type, value);
    if (expr_find(value, EXPR_LOAD))
        value = reader_keep_value(reader, name->text, value, out);
    int lanes = expr_contains(value, reader->lane) ? reader->lanes : 0;
    reader_bind(reader, name, (Meaning){.kind = MEANS_VALUE, .value = value, .lanes = lanes});
}

/* `n = T.int32()`, which may repeat a size that the signature has named. */
static bool declare_variable(Reader *reader, const Node *name, const Node *call)
{
    DataType type = {TYPE_I32, 1};
    if (reader_calls(reader, call, "var Var SizeVar") && call->parts.count > 1)
        type = read_data_type(reader, vec_last(call->parts));
    else if (call->kind != NODE_CALL || (call->parts.count > 1 && !call->parts.items[1]->keyword) ||
             !data_type_named(reader->cx, reader_builtin(reader, call), &type))
        return false;
    const Meaning *earlier = reader_find(reader, name);
    bool is_size = false;
    for (int i = 0; i < reader->function_names; i++)
        is_size |= reader->names.items[i] == earlier && earlier->kind == MEANS_VALUE;
    if (is_size)
        reader_bind(reader, name,
                    (Meaning){.kind = MEANS_VALUE, .value = reader_convert(reader, type.type, earlier->value)});
    else
        reader_bind(reader, name, (Meaning){.kind = MEANS_UNBOUND, .type = type.type});
    return true;
}

static void bind_name(Reader *reader, const Node *name, const Node *maybe_annotation, const Node *value, StmtList *out)
{
    const Node *given[3], *resolved = reader_resolve(reader, value);
    const Meaning *same = reader_find(reader, value);
    if (read_declaration(reader, name, value, out) || declare_variable(reader, name, value))
        return;
    if (reader_calls(reader, value, "LetStmt Bind bind meta_var")) {
        if (read_arguments(reader, value, "value type_annotation? var?", given))
            bind_value(reader, given[2] ? given[2] : name, given[1], given[0], out);
    } else if (resolved->kind == NODE_LIST || resolved->kind == NODE_STRING) {
        reader_bind(reader, name, (Meaning){.kind = MEANS_NODE, .node = resolved});
    } else if (same && (same->kind == MEANS_VIEW || same->kind == MEANS_POINTER)) {
        reader_bind(reader, name, *same);
    } else {
        bind_value(reader, name, maybe_annotation, value, out);
    }
}

static void bind_names(Reader *reader, const Node *target, const Node *maybe_annotation, const Node *value,
                       StmtList *out)
{
    const Meaning *earlier = reader_find(reader, target);
    if (target->kind == NODE_NAME && earlier && earlier->kind == MEANS_VALUE && !maybe_annotation &&
        value->kind != NODE_CALL)
        reader_refuse(reader, target,
                      "`%s` already has a value, and a variable cannot change; use a buffer of shape ()", target->text);
    if (target->kind != NODE_LIST) {
        bind_name(reader, target, maybe_annotation, value, out);
        return;
    }
    NodeList values = read_list(reader, value);
    if (values.count != target->parts.count && value->kind == NODE_CALL)
        refuse_construct(reader, value);
    if (values.count != target->parts.count)
        reader_refuse(reader, target, "%d names are given %d values", target->parts.count, values.count);
    for (int i = 0; i < values.count && !reader->cx->failed; i++)
        bind_names(reader, target->parts.items[i], NULL, values.items[i], out);
}

static void read_assignment(Reader *reader, const Node *node, StmtList *out)
{
    const Node *target = node->parts.items[0], *value = node->parts.items[2];
    if (!value)
        reader_refuse(reader, node, "this needs a value");
    else if (target->kind == NODE_INDEX)
        read_store(reader, node, out);
    else if (strcmp(node->text, "=") != 0)
        reader_refuse(reader, node, "a variable cannot change; use a buffer of shape ()");
    else
        bind_names(reader, target, node->parts.items[1], value, out);
}

typedef struct LoopRange {
    const Node *name;
    const Expr *begin, *end; /* in TVM's types */
    int64_t step;
    const char *thread;
} LoopRange;
typedef Vec(LoopRange) LoopRangeList;

static void enter_loop(Reader *reader, const LoopRange *range, LoopKind kind)
{
    Context *cx = reader->cx;
    const Expr *var = expr_var(cx, lexer_valid_name(cx, range->name->text)), *value = var;
    Loop loop = {.var = var, .begin = reader_as_index(reader, range->begin), .kind = kind, .body = stmt_empty()};
    loop.thread = range->thread;
    loop.end = reader_as_index(reader, range->end);
    if (range->step != 1) {
        value = expr_add(cx, loop.begin, expr_with(cx, OP_MUL, var, range->step));
        loop.end = expr_with(cx, OP_DIV, expr_with(cx, OP_ADD, expr_sub(cx, loop.end, loop.begin), range->step - 1),
                             range->step);
        loop.begin = expr_index(cx, 0);
    }
    const Stmt *empty = stmt_for(cx, loop);
    if (reader->loops.count >= MAX_SCRIPT_LOOP_DEPTH)
        reader_refuse(reader, range->name, "loops may be nested at most %d deep", MAX_SCRIPT_LOOP_DEPTH);
    if (cx->failed)
        return;
    vec_push(cx, &reader->loops, loop);
    reader->scope = scope_enter_loop(cx, reader->scope, empty);
    bool is_wide = type_bytes(range->begin->type) == 8 || type_bytes(range->end->type) == 8;
    reader_bind(reader, range->name,
                (Meaning){.kind = MEANS_VALUE, .value = expr_cast(cx, is_wide ? TYPE_I64 : TYPE_I32, value)});
}

static LoopRange read_loop_range(Reader *reader, const Node *name, const Node *call, LoopKind *kind)
{
    LoopRange range = {name, expr_int(reader->cx, TYPE_I32, 0), expr_poison(), 1, NULL};
    bool is_bound = reader_calls(reader, call, "thread_binding");
    bool is_known = is_bound || (call->kind == NODE_CALL && node_is_name(call->parts.items[0], "range"));
    for (int i = LOOP_SERIAL; i <= LOOP_PARALLEL && !is_known; i++) {
        is_known = reader_calls(reader, call, script_loop_name((LoopKind)i));
        *kind = (LoopKind)i;
    }
    const Node *given[4];
    if (!(is_known || refuse_construct(reader, call)) ||
        !read_arguments(reader, call, is_bound ? "start stop? thread? annotations?" : "start stop? step? annotations?",
                        given))
        return range;
    if (is_bound) { /* the axis may stand in the place of `stop` */
        int axis = given[2] ? 2 : given[1] != NULL;
        range.thread = read_string(reader, given[axis]);
        given[axis ? axis : 1] = NULL;
    }
    range.begin = given[1] ? read_scalar(reader, given[0]) : range.begin;
    range.end = read_scalar(reader, given[given[1] != NULL]);
    range.step = given[2] ? read_integer(reader, given[2]) : 1;
    if (range.step < 1)
        reader_refuse(reader, given[2], "a loop's step must be positive");
    read_annotations(reader, given[3]);
    return range;
}

static const Stmt *read_for(Reader *reader, const Node *node)
{
    Context *cx = reader->cx;
    const Node *target = node->parts.items[0], *call = node->parts.items[1];
    NodeList names = target->kind == NODE_LIST ? target->parts : (NodeList){node->parts.items, 1, 0};
    LoopRangeList ranges = {0};
    LoopKind kind = LOOP_SERIAL;
    if (!reader_calls(reader, call, "grid"))
        vec_push(cx, &ranges, read_loop_range(reader, target, call, &kind));
    else if (names.count != call->parts.count - 1)
        reader_refuse(reader, call, "this grid has %d extents, but %d variables", call->parts.count - 1, names.count);
    else
        for (int i = 0; i < names.count; i++)
            vec_push(cx, &ranges,
                     (LoopRange){names.items[i], expr_int(cx, TYPE_I32, 0),
                                 read_scalar(reader, call->parts.items[1 + i]), 1, NULL});
    int depth = reader->loops.count, name_count = reader->names.count;
    const Scope *scope = reader->scope;
    vec_each (range, ranges)
        if (!cx->failed)
            enter_loop(reader, range, kind);
    const Stmt *body = read_body(reader, node->parts.items[2]);
    while (reader->loops.count > depth) {
        Loop loop = reader->loops.items[--reader->loops.count];
        loop.body = body;
        body = stmt_for(cx, loop);
    }
    reader->names.count = name_count;
    reader->scope = scope;
    return body;
}

static const Stmt *read_if(Reader *reader, const Node *node)
{
    Context *cx = reader->cx;
    const Expr *condition = reader_convert(reader, TYPE_BOOL, read_scalar(reader, node->parts.items[0]));
    const Scope *scope = reader->scope;
    const Stmt *sides[2];
    for (int i = 0; i < 2; i++) {
        const Node *body = node->parts.items[1 + i];
        reader->scope = scope_assume(cx, scope, condition, i == 0);
        sides[i] = body ? read_body(reader, body) : stmt_empty();
    }
    reader->scope = scope;
    return stmt_if(cx, condition, sides[0], sides[1]);
}

static void read_attribute(Reader *reader, const Node *call)
{
    const Node *given[3];
    if (!read_arguments(reader, call, "node? attr_key value", given))
        return;
    const char *key = read_string(reader, given[1]);
    if (!strcmp(key, "thread_extent") || !strcmp(key, "virtual_thread") || !strcmp(key, "buffer_bind_scope"))
        reader_refuse(reader, given[1], "the attribute `%s` is outside the subset of TVMScript that Tenon reads", key);
    read_annotation(reader, given[1], given[2]);
}

static void read_with(Reader *reader, const Node *node, StmtList *out)
{
    const Node *manager = node->parts.items[0], *name = node->parts.items[1];
    if (reader_calls(reader, manager, "block sblock")) {
        if (name)
            reader_refuse(reader, name, "`as` after `T.block` is a spelling from before TVM 0.8; use `T.axis`");
        vec_push(reader->cx, out, read_block(reader, node));
        return;
    }
    int name_count = reader->names.count;
    if (reader_calls(reader, manager, "attr"))
        read_attribute(reader, manager);
    else if (reader_calls(reader, manager, "let") && manager->parts.count == 3)
        bind_value(reader, manager->parts.items[1], NULL, manager->parts.items[2], out);
    else if (name || reader_calls(reader, manager, "LetStmt"))
        bind_name(reader, name ? name : manager, NULL, manager, out);
    else if (!reader_calls(reader, manager, "Assert"))
        refuse_construct(reader, manager);
    vec_push(reader->cx, out, read_body(reader, node->parts.items[2]));
    reader->names.count = name_count;
}

static void read_effect(Reader *reader, const Node *node, StmtList *out)
{
    const Node *given[1];
    if (reader_calls(reader, node, "evaluate") && node->parts.count == 2)
        node = node->parts.items[1];
    if (reader_calls(reader, node, "call_extern call_pure_extern")) {
        vec_push(reader->cx, out,
                 reader->description ? read_intrinsic_call(reader, node) : read_external_call(reader, node));
    } else if (reader_calls(reader, node, "func_attr block_attr sblock_attr")) {
        if (read_arguments(reader, node, "attrs", given))
            read_annotations(reader, given[0]);
    } else if (reader_calls(reader, node, "attr")) {
        read_attribute(reader, node);
    } else if (reader_calls(reader, node, "Bind bind")) {
        bind_name(reader, node, NULL, node, out);
    } else if (node->kind != NODE_STRING && !reader_calls(reader, node, "assume reads writes preflattened_buffer")) {
        read_value(reader, node); /* it has no effect, if it is known at all */
    }
}

/* A claim that is not settled yet is tested as a position is: once its sizes are known, or else in each run. */
static void read_assertion(Reader *reader, const Node *node, StmtList *out)
{
    Context *cx = reader->cx;
    const Node *claim = node->parts.items[0];
    claim = claim->kind == NODE_LIST && claim->parts.count ? claim->parts.items[0] : claim;
    const Expr *holds = reader_convert(reader, TYPE_BOOL, read_scalar(reader, claim));
    const Expr *fails = expr_cast(cx, TYPE_U8, expr_unary(cx, OP_NOT, holds));
    if (expr_is_int(holds, 0))
        reader_refuse(reader, claim, "this assertion is false");
    else if (!simplify_proves(cx, reader->scope, holds))
        reader_keep_value(reader, "assertion", expr_with(cx, OP_CHECKED, fails, 1), out);
}

void read_statement(Reader *reader, const Node *node, StmtList *out)
{
    Context *cx = reader->cx;
    Location blame = cx->blame;
    cx->blame = node->location;
    reader->lanes = 0;
    if (!reader_descend(reader, node) || node->kind == NODE_DEF || node->kind == NODE_CLASS)
        refuse_construct(reader, node);
    else if (node->kind == NODE_ASSIGN)
        read_assignment(reader, node, out);
    else if (node->kind == NODE_FOR)
        vec_push(cx, out, read_for(reader, node));
    else if (node->kind == NODE_IF)
        vec_push(cx, out, read_if(reader, node));
    else if (node->kind == NODE_WITH)
        read_with(reader, node, out);
    else if (node->kind != NODE_KEYWORD)
        read_effect(reader, node, out);
    else if (!strcmp(node->text, "assert"))
        read_assertion(reader, node, out);
    reader->depth--;
    cx->blame = blame;
}

const Stmt *read_body(Reader *reader, const Node *body)
{
    int name_count = reader->names.count;
    StmtList parts = {0};
    for (int i = 0; i < body->parts.count && !reader->cx->failed; i++)
        read_statement(reader, body->parts.items[i], &parts);
    reader->names.count = name_count;
    for (int i = 0; parts.count > 1 && i < parts.count;
         i++) /* among others, a block of several stores loses its name */
        if (parts.items[i]->kind == STMT_SEQ && stage_label(reader->cx, parts.items[i]) &&
            !stage_label(reader->cx, stmt_seq(reader->cx, parts)))
            parts.items[i] = block_of(reader->cx, parts.items[i], stage_label(reader->cx, parts.items[i]));
    return stmt_seq(reader->cx, parts);
}
