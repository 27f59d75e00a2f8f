/* A TensorIntrin as an instruction. The description is its meaning. The implementation gives the operands' strides, and
 * its statements become the C template, in which a buffer is a pointer to its first element. */
#include "script/reader.h"

#include "base/text.h"
#include "ir/reduction.h"
#include "ir/verify.h"
#include "ir/walk.h"
#include "syntax/lexer.h"

#include <math.h>
#include <string.h>

static const char *c_expr(Reader *reader, const Expr *expr);

/* The description's operand that stands in the place of this buffer, or NULL for a local one. */
static const Buffer *operand_for(const Reader *reader, const Buffer *buffer)
{
    for (int i = 0; i < reader->params.count && i < reader->description->params.count; i++)
        if (reader->params.items[i]->buffer == buffer)
            return reader->description->params.items[i];
    return NULL;
}

static const char *c_buffer(Reader *reader, const Buffer *buffer)
{
    const Buffer *operand = operand_for(reader, buffer);
    return operand ? cx_format(reader->cx, "{%s}", operand->name) : cx_format(reader->cx, "instr_%s", buffer->name);
}

/* The description's size in the place of this variable of a shape; else the variable. */
static const Expr *described_size(const Reader *reader, const Expr *var)
{
    vec_each (storage, reader->params) {
        const Buffer *param = (*storage)->buffer, *operand = param ? operand_for(reader, param) : NULL;
        for (int i = 0; operand && i < param->rank && i < operand->rank; i++)
            if (param->shape[i] == var && var->kind == EXPR_VAR)
                return operand->shape[i];
    }
    return var;
}

static const char *c_variable(Reader *reader, const Expr *var)
{
    if (described_size(reader, var) != var)
        return c_expr(reader, described_size(reader, var));
    if (exprs_find(reader->sizes, var) >= 0 || exprs_find(reader->description->sizes, var) >= 0)
        return cx_format(reader->cx, "{%s}", var->name);
    return lexer_is_name_char(*var->name) ? cx_format(reader->cx, "instr_%s", var->name) : var->name;
}

static const char *c_operation(Reader *reader, const Expr *expr)
{
    Context *cx = reader->cx;
    Op op = expr->op;
    const char *a = c_expr(reader, expr->args[0]), *b = expr->count > 1 ? c_expr(reader, expr->args[1]) : "";
    const char *symbol = op == OP_AND         ? "&&"
                         : op == OP_OR        ? "||"
                         : op == OP_NOT       ? "!"
                         : op == OP_DIV_TRUNC ? "/"
                                              : op_facts[op].spelling;
    bool divides = op == OP_DIV || op == OP_MOD, is_float = type_is_float(expr->type);
    if (op == OP_SELECT)
        return cx_format(cx, "(%s ? %s : %s)", a, b, c_expr(reader, expr->args[2]));
    if (op == OP_MIN || op == OP_MAX)
        return cx_format(cx, "(%s %c %s ? %s : %s)", a, op == OP_MIN ? '<' : '>', b, a, b);
    if (op == OP_ABS && !is_float)
        return cx_format(cx, "(%s < 0 ? -%s : %s)", a, a, a);
    if (lexer_is_name_char(*symbol) && is_float) {
        reader->needs_math_h = true;
        return cx_format(cx, "%s%s(%s%s%s)", op == OP_ABS ? "fabs" : symbol, expr->type == TYPE_F32 ? "f" : "", a,
                         *b ? ", " : "", b);
    }
    if (lexer_is_name_char(*symbol) || (op == OP_MOD && is_float))
        cx_fail(cx, "`%s` cannot be used in an intrinsic's implementation; do it in the external function", symbol);
    if (divides && !is_float && (strpbrk(a, "-[~") || strpbrk(b, "-[~"))) { /* C rounds toward zero */
        const char *rest = cx_format(cx, "((%s %% %s + %s) %% %s)", a, b, b, b);
        return op == OP_MOD ? rest : cx_format(cx, "((%s - %s) / %s)", a, rest, b);
    }
    const char *text =
        expr->count == 1 ? cx_format(cx, "(%s%s)", symbol, a) : cx_format(cx, "(%s %s %s)", a, symbol, b);
    return type_is_integer(expr->type) && type_bytes(expr->type) < 4
               ? cx_format(cx, "(%s)%s", type_c_name(expr->type), text)
               : text;
}

static const char *c_constant(Context *cx, const Expr *expr)
{
    if (type_is_float(expr->type) && !isfinite(expr->value.real))
        return isnan(expr->value.real) ? "(0.0 / 0.0)" : expr->value.real < 0 ? "(-1.0 / 0.0)" : "(1.0 / 0.0)";
    if (expr->type == TYPE_BOOL)
        return expr->value.integer ? "1" : "0";
    const char *digits = scalar_text(cx, expr->type, expr->value);
    if (expr->type == TYPE_I32 || expr->type == TYPE_INDEX)
        return *digits == '-' ? cx_format(cx, "(%s)", digits) : digits;
    return cx_format(cx, "(%s)%s%s", type_c_name(expr->type), digits, expr->type == TYPE_U64 ? "u" : "");
}

static const char *c_element(Reader *reader, const Expr *load)
{
    const Buffer *operand = operand_for(reader, load->buffer);
    if (*load->buffer->name == '(') /* a call's result */
        return load->buffer->name;
    if (operand && !operand->rank && !stmt_writes(reader->description->body, operand))
        return c_buffer(reader, load->buffer);
    return cx_format(reader->cx, "%s[%s]", c_buffer(reader, load->buffer),
                     c_expr(reader, expr_flat_position(reader->cx, load)));
}

/* C holds a half as its bits, which it can only copy, and two nibbles in each byte. */
static void check_c_has_type(Context *cx, const Expr *expr)
{
    Type from = expr->kind == EXPR_CAST ? expr->args[0]->type : expr->type,
         type = type_is_half(from) ? from : expr->type;
    if (type_is_nibble(type) || (type_is_half(type) && (expr->kind == EXPR_CAST || expr->kind == EXPR_CONST)))
        cx_fail(cx, "an intrinsic's implementation cannot compute with %s; do it in the external function",
                type_long_name(cx, type));
}

static const char *c_expr(Reader *reader, const Expr *expr)
{
    enum { LONGEST_TEXT = 100000 };
    const char *text = "";
    check_c_has_type(reader->cx, expr);
    switch (reader->cx->failed ? EXPR_POISON : expr->kind) {
    case EXPR_CONST: text = c_constant(reader->cx, expr); break;
    case EXPR_VAR: text = c_variable(reader, expr); break;
    case EXPR_LOAD: text = c_element(reader, expr); break;
    case EXPR_CAST:
        text = cx_format(reader->cx, "(%s)%s", type_c_name(expr->type), c_expr(reader, expr->args[0]));
        break;
    case EXPR_OP: text = c_operation(reader, expr); break;
    case EXPR_REDUCE:
    case EXPR_POISON: break;
    }
    if (strlen(text) > LONGEST_TEXT)
        cx_fail(reader->cx, "this expression is too large for an intrinsic's implementation");
    return text;
}

static const char *c_pointer(Reader *reader, const Node *node, const Pointer *pointer)
{
    Context *cx = reader->cx;
    const Buffer *buffer = pointer->storage->buffer, *operand = operand_for(reader, buffer);
    const Expr *position = pointer_position(reader, pointer);
    if (operand && !operand->rank && !stmt_writes(reader->description->body, operand))
        reader_refuse(reader, node, "`%s` is a scalar that is only read, so it is passed by value: write `%s[()]`",
                      buffer->name, buffer->name);
    if (expr_is_int(position, 0))
        return c_buffer(reader, buffer);
    if (type_is_nibble(buffer->type))
        reader_refuse(reader, node, "`%s` has two elements in each byte; pass its start, and the offset beside it",
                      buffer->name);
    if (buffer->memory)
        reader_refuse(
            reader, node,
            "an address in `%s` counts that memory's rows, not elements; add to the address in place of giving an offset",
            buffer->memory);
    return cx_format(cx, "(%s + %s)", c_buffer(reader, buffer), c_expr(reader, position));
}

const Expr *read_intrinsic_address(Reader *reader, const Node *call)
{
    Pointer pointer;
    if (!read_pointer_argument(reader, call, &pointer) || pointer.as_type == TYPE_INDEX) {
        reader_refuse(reader, call,
                      "a pointer is not a number; ask for its address, as in `access_ptr(\"r\", \"uint32\")`");
        return expr_poison();
    }
    const char *text = cx_format(reader->cx, "(uintptr_t)%s", c_pointer(reader, call, &pointer));
    return expr_cast(reader->cx, pointer.as_type, expr_var(reader->cx, text));
}

/* Escapes keep braces from being taken for operands. */
static const char *c_string(Context *cx, const char *string)
{
    Text text = {.cx = cx};
    for (const char *c = string; *c; c++)
        text_printf(&text, lexer_is_name_char(*c) || strchr(" %:,.=-", *c) ? "%c" : "\\%03o", (unsigned char)*c);
    return cx_format(cx, "\"%s\"", text_string(&text));
}

static const Instr *read_call(Reader *reader, ExternalCall heading)
{
    Context *cx = reader->cx;
    NameList types = {0}, arguments = {0};
    vec_each (node, heading.arguments) {
        Pointer pointer;
        if (read_pointer_argument(reader, *node, &pointer) && pointer.as_type == TYPE_INDEX) {
            vec_push(cx, &types, cx_format(cx, "%s *", type_c_name(pointer.storage->buffer->type)));
            const char *address = c_pointer(reader, *node, &pointer);
            vec_push(cx, &arguments,
                     pointer.storage->buffer->memory ? address : cx_format(cx, "(%s)%s", vec_last(types), address));
        } else if ((*node)->kind == NODE_STRING) {
            vec_push(cx, &types, "const char *");
            vec_push(cx, &arguments, c_string(cx, (*node)->text));
        } else {
            const Expr *value = read_value(reader, *node);
            vec_push(cx, &types, type_c_name(value->type));
            vec_push(cx, &arguments, c_expr(reader, value));
        }
    }
    Instr *instr = cx_new(cx, Instr);
    *instr = (Instr){.meaning = cx_make(cx, Proc, .name = heading.name, .body = stmt_empty()),
                     .c_template = cx_format(cx, "%s(%s);", heading.name, text_join(cx, arguments, ", "))};
    vec_push(cx, &instr->declarations, external_prototype(cx, &heading, types));
    vec_push(cx, &reader->instrs, instr);
    return instr;
}

const Stmt *read_intrinsic_call(Reader *reader, const Node *call)
{
    return stmt_call(reader->cx, read_call(reader, read_external_heading(reader, call)), (ExprList){0});
}

const Expr *read_intrinsic_result(Reader *reader, const Node *call)
{
    Context *cx = reader->cx;
    ExternalCall heading = read_external_heading(reader, call);
    const char *statement = read_call(reader, heading)->c_template;
    const char *text = cx_format(cx, "(%.*s)", (int)strlen(statement) - 1, statement);
    for (Type type = 0; type < TYPE_INDEX; type++)
        if (!strcmp(type_c_name(type), heading.result_type))
            return expr_load(cx, buffer_new(cx, text, type, 0, NULL), NULL);
    reader_refuse(reader, call, "the result of `%s` is used, so its type must be that of a number", heading.name);
    return expr_poison();
}

static void write_c(Reader *reader, Text *text, const Stmt *stmt)
{
    Context *cx = reader->cx;
    cx->blame = stmt->location;
    switch (stmt->kind) {
    case STMT_SEQ:
        vec_each (part, stmt->seq)
            write_c(reader, text, *part);
        break;
    case STMT_FOR: {
        const char *var = c_expr(reader, stmt->loop.var), *begin = c_expr(reader, stmt->loop.begin);
        text_open(text, "for (int64_t %s = %s; %s < %s; %s++)", var, begin, var, c_expr(reader, stmt->loop.end), var);
        write_c(reader, text, stmt->loop.body);
        text_close(text);
        break;
    }
    case STMT_IF:
        for (int i = 0; i < 2 - stmt_is_empty(stmt->branch.otherwise); i++) {
            text_open(text, "%s", i ? "else" : cx_format(cx, "if (%s)", c_expr(reader, stmt->branch.condition)));
            write_c(reader, text, stmt_child(stmt, i));
            text_close(text);
        }
        break;
    case STMT_LET:
        if (buffer_elements(stmt->buffer) < 1)
            cx_fail(cx, "a buffer within an intrinsic needs a constant size");
        text_line(text, "%s %s[%lld];", type_c_name(stmt->buffer->type), c_buffer(reader, stmt->buffer),
                  (long long)buffer_elements(stmt->buffer));
        break;
    case STMT_STORE: {
        const Store *store = &stmt->store;
        const char *value = c_expr(reader, store_whole_value(cx, store));
        text_line(text, "%s = %s;", c_expr(reader, store->target), value);
        break;
    }
    case STMT_CALL: text_line(text, "%s", stmt->call.instr->c_template); break;
    }
}

/* The operand with the layout that the implementation expects. */
static const Buffer *fit_operand(Reader *reader, const Buffer *described, const Buffer *implemented, Proc *meaning)
{
    Context *cx = reader->cx;
    bool same = described->type == implemented->type && described->rank == implemented->rank;
    for (int i = 0; same && i < described->rank; i++)
        same = described->shape[i] == described_size(reader, implemented->shape[i]) ||
               described->shape[i] == implemented->shape[i];
    if (!same) {
        cx_fail(cx, "`%s` must have the type and shape of the description's `%s`", implemented->name, described->name);
        return described;
    }
    Buffer *operand = buffer_clone(cx, described);
    operand->memory = implemented->memory ? implemented->memory : described->memory;
    Substitution sizes = {0};
    vec_each (size, reader->sizes)
        substitution_add(cx, &sizes, *size, described_size(reader, *size));
    for (int i = 0; i < operand->rank; i++) {
        operand->strides[i] = implemented->strides[i] ? expr_substitute(cx, implemented->strides[i], &sizes) : NULL;
        expr_collect(cx, operand->shape[i], EXPR_VAR, &meaning->sizes);
    }
    for (int i = 0; i < operand->rank && operand->strides[i]; i++)
        expr_collect(cx, operand->strides[i], EXPR_VAR, &meaning->sizes);
    meaning->body = stmt_replace_buffer(cx, meaning->body, described, operand);
    return operand;
}

static const Proc *read_half(Reader *reader, const ScriptModule *module)
{
    const Node *function = module_function(reader->cx, module, NULL);
    reader->is_intrinsic = true;
    const Proc *proc = function ? read_function(reader, function) : NULL;
    if (proc && (reader->constants.count || proc->params.count != reader->params.count))
        reader_refuse(reader, function, "an intrinsic's parameters must be buffers, and it cannot hold constants");
    return reader->cx->failed ? NULL : proc;
}

static const Instr *make_instr(Reader *reader, const char *name, const Proc *implementation)
{
    Context *cx = reader->cx;
    const Proc *described = reader->description;
    Proc *meaning = cx_make(cx, Proc, .name = name, .body = described->body, .location = described->location);
    cx->blame = implementation->location;
    if (implementation->params.count != described->params.count)
        cx_fail(cx, "this has %d parameters, but the description has %d", implementation->params.count,
                described->params.count);
    for (int i = 0; i < described->params.count && !cx->failed; i++)
        vec_push(cx, &meaning->params,
                 fit_operand(reader, described->params.items[i], implementation->params.items[i], meaning));
    Text text = {.cx = cx};
    write_c(reader, &text, reduction_take_all_apart(cx, implementation, true)->body);
    Instr *instr = cx_new(cx, Instr);
    *instr = (Instr){.meaning = meaning,
                     .precondition = expr_bool(cx, true),
                     .declarations = reader->imported_c,
                     .c_template = cx_substring(cx, text_string(&text), text.length ? text.length - 1 : 0)};
    vec_each (call, reader->instrs)
        if (!reader->imported_c.count)
            names_add_all(cx, &instr->declarations, (*call)->declarations);
    if (reader->needs_math_h)
        vec_push(cx, &instr->declarations, "#include <math.h>");
    cx->blame = (Location){0};
    return verify_proc(cx, meaning) ? instr : NULL;
}

const Instr *script_read_instr(Context *cx, const char *name, const ScriptModule *description,
                               const ScriptModule *implementation)
{
    Reader first = reader_start(cx, description), second = reader_start(cx, implementation);
    second.description = read_half(&first, description);
    if (second.description && (first.instrs.count || !stmt_find(second.description->body, STMT_STORE)))
        cx_fail_at(cx, second.description->location,
                   "an intrinsic's description must say what it computes with loops and stores alone");
    second.buffer_names = first.buffer_names;
    const Proc *proc = cx->failed ? NULL : read_half(&second, implementation);
    return proc ? make_instr(&second, lexer_valid_name(cx, name), proc) : NULL;
}
