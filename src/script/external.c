/* An external call becomes a call of an opaque instruction, made for it. The instruction's meaning says only which
 * elements the function reads and writes, which is all that schedules and memory planning need. */
#include "script/reader.h"

#include "base/text.h"
#include "ir/simplify.h"
#include "syntax/lexer.h"

#include <string.h>

enum { READS = 1, WRITES = 2 };

typedef struct Opaque {
    Proc *meaning;
    ExprList operands, sizes; /* the call's arguments */
    StmtList reads, writes;
    const Expr *mixed; /* a scalar that everything read goes into, and everything written comes from */
    NameList c_arguments, c_types;
} Opaque;

ExternalCall read_external_heading(Reader *reader, const Node *call)
{
    Context *cx = reader->cx;
    ExternalCall heading = {.name = "", .result_type = "void"};
    const Node *type = NULL, *name = NULL;
    for (int i = 1; i < call->parts.count; i++)
        if (call->parts.items[i]->keyword && !strcmp(call->parts.items[i]->keyword, "dtype"))
            type = call->parts.items[i];
    for (int i = 1; i < call->parts.count; i++) {
        const Node *argument = call->parts.items[i];
        if (!type)
            type = argument;
        else if (argument != type && !name)
            name = argument;
        else if (argument != type)
            vec_push(cx, &heading.arguments, argument);
    }
    if (!name) {
        reader_refuse(reader, call, "an external call needs a type and a function's name");
        return heading;
    }
    heading.name = read_string(reader, name);
    bool is_name = *heading.name > '9';
    for (const char *c = heading.name; *c; c++)
        is_name &= lexer_is_name_char(*c);
    if (!is_name)
        reader_refuse(reader, name, "\"%s\" cannot name a C function", heading.name);
    const char *result = reader_resolve(reader, type)->text;
    if (!strcmp(result, "handle"))
        heading.result_type = "void *";
    else if (*result && strcmp(result, "void") != 0)
        heading.result_type = type_c_name(read_data_type(reader, type).type);
    return heading;
}

const char *external_prototype(Context *cx, const ExternalCall *call, NameList c_types)
{
    return cx_format(cx, "#ifndef %s\n%s %s(%s);\n#endif", call->name, call->result_type, call->name,
                     c_types.count ? text_join(cx, c_types, ", ") : "void");
}

static int read_mask(Reader *reader, const Node *node)
{
    const Node *mask = reader_resolve(reader, node);
    int64_t bits = mask->kind != NODE_STRING ? read_integer(reader, mask)
                   : mask->text[strspn(mask->text, "rw")]
                       ? 0
                       : READS * !!strchr(mask->text, 'r') + WRITES * !!strchr(mask->text, 'w');
    if (bits < READS || bits > READS + WRITES)
        reader_refuse(reader, node, "an access mask is \"r\", \"w\" or \"rw\", or 1, 2 or 3");
    return (int)(bits & (READS + WRITES));
}

static void read_base(Reader *reader, const Node *node, Pointer *pointer)
{
    pointer->storage = read_pointer(reader, node);
    if (pointer->storage && !pointer->storage->buffer)
        reader_refuse(reader, node, "the handle `%s` has no shape; give it one with `T.match_buffer`",
                      pointer->storage->name);
    if (node->kind == NODE_ATTRIBUTE)
        pointer->view = read_view(reader, node->parts.items[0]);
}

static void read_access_method(Reader *reader, const Node *call, Pointer *pointer)
{
    const Node *given[5];
    if (!read_arguments(reader, call, "access_mask ptr_type? content_lanes? offset? extent?", given))
        return;
    *pointer = (Pointer){.view = read_view(reader, call->parts.items[0]->parts.items[0]),
                         .offset = given[3],
                         .extent = given[4],
                         .counts_from_view = true,
                         .as_type = TYPE_INDEX,
                         .mask = read_mask(reader, given[0])};
    if (given[1] && strcmp(read_string(reader, given[1]), "handle") != 0)
        pointer->as_type = read_data_type(reader, given[1]).type;
    if (given[2] && read_integer(reader, given[2]) != 1)
        reader_refuse(reader, given[2], "`content_lanes` is outside the subset of TVMScript that Tenon reads");
}

bool read_pointer_argument(Reader *reader, const Node *node, Pointer *pointer)
{
    const Node *given[5];
    const Meaning *meaning = reader_find(reader, node);
    *pointer = (Pointer){.as_type = TYPE_INDEX};
    if (calls_method(node, "access_ptr")) {
        read_access_method(reader, node, pointer);
    } else if (reader_calls(reader, node, "tvm_access_ptr") &&
               read_arguments(reader, node, "ptype data offset extent rw_mask", given)) {
        *pointer = (Pointer){
            .offset = given[2], .extent = given[3], .as_type = TYPE_INDEX, .mask = read_mask(reader, given[4])};
        read_base(reader, given[1], pointer);
    } else if (reader_calls(reader, node, "address_of") && read_arguments(reader, node, "buffer_load", given)) {
        pointer->element = given[0]->kind == NODE_INDEX ? given[0] : NULL;
        pointer->view = read_view(reader, pointer->element ? given[0]->parts.items[0] : given[0]);
        pointer->counts_from_view = true;
    } else if ((meaning && meaning->kind == MEANS_POINTER) ||
               (node->kind == NODE_ATTRIBUTE && !strcmp(node->text, "data"))) {
        read_base(reader, node, pointer);
    } else {
        return false;
    }
    if (pointer->view)
        pointer->storage = pointer->view->storage;
    if (pointer->view && pointer->view->element.lanes > 1)
        reader_refuse(reader, node,
                      "a pointer into a buffer of vectors is outside the subset of TVMScript that Tenon reads");
    return !reader->cx->failed;
}

static bool lists_storage(Reader *reader, NodeList regions, const Storage *storage)
{
    vec_each (region, regions)
        if (region_storage(reader, *region) == storage)
            return true;
    return false;
}

static int declared_mask(Reader *reader, const Node *node, const Storage *storage)
{
    const Block *block = reader->block;
    int mask = block ? READS * lists_storage(reader, block->reads, storage) +
                           WRITES * lists_storage(reader, block->writes, storage)
                     : 0;
    if (!mask)
        reader_refuse(
            reader, node,
            "nothing says whether the call reads or writes `%s`; pass `%s.access_ptr(\"r\")` or `\"w\"`, or list it in the block's `T.reads` or `T.writes`",
            storage->name, storage->name);
    return mask;
}

/* A size or a stride of an operand. */
static const Expr *own_size(Reader *reader, Opaque *opaque, const Expr *actual)
{
    Context *cx = reader->cx;
    actual = simplify_expr(cx, reader->scope, actual);
    if (actual->kind == EXPR_CONST)
        return actual;
    vec_push(cx, &opaque->sizes, actual);
    vec_push(cx, &opaque->meaning->sizes, expr_var(cx, cx_format(cx, "n%d", opaque->sizes.count)));
    return vec_last(opaque->meaning->sizes);
}

static void add_operand(Reader *reader, Opaque *opaque, const Buffer *operand, const Expr *argument, int mask)
{
    Context *cx = reader->cx;
    vec_push(cx, &opaque->meaning->params, operand);
    vec_push(cx, &opaque->operands, argument);
    for (int use = READS; use <= WRITES; use++) {
        const Expr *subscripts[MAX_RANK];
        for (int i = 0; i < operand->rank; i++)
            subscripts[i] = expr_var(cx, "e");
        const Expr *element = expr_load(cx, operand, subscripts);
        const Stmt *nest = use == READS
                               ? stmt_update(cx, opaque->mixed, OP_ADD, expr_cast(cx, opaque->mixed->type, element))
                               : stmt_store(cx, element, expr_cast(cx, operand->type, opaque->mixed));
        nest = stmt_nest(cx, operand->rank, subscripts, operand->shape, nest);
        if (mask & use)
            vec_push(cx, use == READS ? &opaque->reads : &opaque->writes, nest);
    }
}

const Expr *pointer_position(Reader *reader, const Pointer *pointer)
{
    Context *cx = reader->cx;
    const Expr *element = pointer->element ? read_element(reader, pointer->element) : NULL;
    if (element)
        return cx->failed ? element : expr_flat_position(cx, element);
    const Expr *offset = pointer->offset ? read_index(reader, pointer->offset) : expr_index(cx, 0);
    return pointer->counts_from_view ? expr_add(cx, pointer->view->offset, offset) : offset;
}

/* A pointer to the start of a matched region reaches that region. Any other reaches its extent, or all that follows. */
static Buffer *reach_of(Reader *reader, Opaque *opaque, const Pointer *pointer, const Expr *position, const char *name)
{
    Context *cx = reader->cx;
    const View *view = pointer->view;
    const Buffer *whole = pointer->storage->buffer;
    const Expr *shape[MAX_RANK];
    if (view && view->parent && view->rank &&
        simplify_proves(cx, reader->scope, expr_binary(cx, OP_EQ, position, view->offset))) {
        for (int i = 0; i < view->rank; i++)
            shape[i] = own_size(reader, opaque, view->shape[i]);
        Buffer *region = buffer_new(cx, name, whole->type, view->rank, shape);
        for (int i = 0; i < view->rank; i++)
            region->strides[i] = own_size(reader, opaque, view->strides[i]);
        return region;
    }
    const Expr *length = expr_index(cx, 1);
    for (int i = 0; i < whole->rank; i++)
        length = expr_mul(cx, length, whole->shape[i]);
    length = expr_sub(cx, length, position);
    if (pointer->extent)
        length = expr_binary(cx, OP_MIN, length, read_index(reader, pointer->extent));
    shape[0] = own_size(reader, opaque, length);
    return buffer_new(cx, name, whole->type, 1, shape);
}

static void add_argument(Reader *reader, Opaque *opaque, const Node *node)
{
    Context *cx = reader->cx;
    const char *name = cx_format(cx, "argument%d", opaque->c_arguments.count + 1), *c_type, *text;
    Pointer pointer;
    if (read_pointer_argument(reader, node, &pointer)) {
        const Expr *position = pointer_position(reader, &pointer);
        Buffer *operand = reach_of(reader, opaque, &pointer, position, name);
        operand->memory = pointer.storage->buffer->memory;
        int mask = pointer.mask ? pointer.mask : declared_mask(reader, node, pointer.storage);
        if (!cx->failed)
            add_operand(reader, opaque, operand, reader_storage_element(reader, pointer.storage, position), mask);
        if (pointer.as_type != TYPE_INDEX)
            reader_refuse(reader, node, "only an intrinsic's implementation can take an address as a number");
        c_type = cx_format(cx, "%s *", type_c_name(operand->type));
        text = cx_format(cx, "(%s){%s}", c_type, name);
    } else if (reader_resolve(reader, node)->kind == NODE_STRING) {
        reader_refuse(reader, node, "a string cannot be passed to an external function");
        return;
    } else {
        const Expr *value = read_value(reader, node);
        if (expr_contains(value, reader->lane))
            reader_refuse(reader, node, "a vector cannot be passed to an external function");
        add_operand(reader, opaque, buffer_new(cx, name, value->type, 0, NULL), value, READS);
        c_type = type_c_name(value->type);
        text = cx_format(cx, "{%s}", name);
    }
    vec_push(cx, &opaque->c_types, c_type);
    vec_push(cx, &opaque->c_arguments, text);
}

static const char *unused_name(Reader *reader, const char *function)
{
    Map taken = {0};
    vec_each (instr, reader->instrs)
        map_put_name(reader->cx, &taken, (*instr)->meaning->name, *instr);
    return map_claim_name(reader->cx, &taken, lexer_valid_name(reader->cx, function));
}

const Stmt *read_external_call(Reader *reader, const Node *call)
{
    Context *cx = reader->cx;
    ExternalCall heading = read_external_heading(reader, call);
    const Buffer *mixed = buffer_new(cx, "unknown", TYPE_F64, 0, NULL);
    Opaque opaque = {.meaning = cx_new(cx, Proc), .mixed = expr_load(cx, mixed, NULL)};
    *opaque.meaning = (Proc){.name = unused_name(reader, heading.name), .location = call->location};
    vec_push(cx, &opaque.reads, stmt_let(cx, mixed));
    vec_push(cx, &opaque.reads, stmt_store(cx, opaque.mixed, expr_int(cx, mixed->type, 0)));
    vec_each (argument, heading.arguments)
        if (!cx->failed)
            add_argument(reader, &opaque, *argument);
    if (!opaque.writes.count)
        reader_refuse(
            reader, call,
            "`%s` is given no buffer to write, so Tenon cannot know what it does; describe it as an instruction",
            heading.name);
    opaque.meaning->body = stmt_then(cx, stmt_seq(cx, opaque.reads), stmt_seq(cx, opaque.writes));
    Instr *instr = cx_new(cx, Instr);
    *instr = (Instr){.meaning = opaque.meaning,
                     .precondition = expr_bool(cx, true),
                     .is_opaque = true,
                     .c_template = cx_format(cx, "%s(%s);", heading.name, text_join(cx, opaque.c_arguments, ", "))};
    vec_push(cx, &instr->declarations, external_prototype(cx, &heading, opaque.c_types));
    vec_push(cx, &reader->instrs, instr);
    vec_append(cx, &opaque.operands, opaque.sizes);
    const Stmt *stmt = stmt_call(cx, instr, opaque.operands);
    return reader->block && reader->block->name && !cx->failed ? stmt_labelled(cx, stmt, reader->block->name) : stmt;
}
