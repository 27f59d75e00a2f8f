/* Expressions and commands as text. */
#include "syntax/printer.h"

#include "ir/size.h"
#include "syntax/lexer.h"

#include <inttypes.h>

static bool is_in_scope(const void *printer, const char *name)
{
    return names_find(((const Printer *)printer)->in_scope, name) >= 0;
}

const char *printer_bind(Printer *printer, const void *identity, const char *wanted)
{
    const char *name = text_free_name(printer->cx, lexer_valid_name(printer->cx, wanted), is_in_scope, printer);
    vec_push(printer->cx, &printer->in_scope, name);
    map_put(printer->cx, &printer->names, identity, name);
    return name;
}

const char *printer_name(const Printer *printer, const void *identity, const char *otherwise)
{
    const char *name = map_get(&printer->names, identity);
    return name ? name : otherwise;
}

/* True if the parser would see nothing but literals, and so learn no type. */
static bool is_literal(const Expr *expr)
{
    if (expr->type == TYPE_BOOL || (expr->kind != EXPR_CONST && expr->kind != EXPR_OP))
        return false;
    for (int i = expr_is_op(expr, OP_SELECT); i < expr->count; i++)
        if (!is_literal(expr->args[i]))
            return false;
    return true;
}

void printer_list(Printer *printer, const Expr *const *exprs, int count)
{
    for (int i = 0; i < count; i++) {
        text_add(&printer->text, i ? ", " : "");
        printer_expr(printer, exprs[i], PREC_CHOICE, true);
    }
}

void printer_loop_range(Printer *printer, const Stmt *loop)
{
    bool from_zero = expr_is_int(loop->loop.begin, 0);
    text_printf(&printer->text, "%s %s ", printer_bind(printer, loop->loop.var, loop->loop.var->name),
                from_zero ? "<" : "in");
    if (!from_zero) {
        printer_expr(printer, loop->loop.begin, PREC_BIT_OR, true);
        text_add(&printer->text, "..");
    }
    printer_expr(printer, loop->loop.end, PREC_BIT_OR, true);
}

static void print_operation(Printer *printer, const Expr *expr, bool type_is_known)
{
    Text *text = &printer->text;
    const OpFacts *facts = &op_facts[expr->op];
    int first = expr->op == OP_SELECT;
    bool known = type_is_known && !(facts->properties & (COMPARES | ON_I32));
    for (int i = first; i < expr->count; i++)
        known |= !is_literal(expr->args[i]);

    if (expr->op == OP_SELECT) {
        text_add(text, "if ");
        printer_expr(printer, expr->args[0], PREC_OR, true);
        text_add(text, " then ");
        printer_expr(printer, expr->args[1], PREC_OR, known);
        text_add(text, " else ");
        printer_expr(printer, expr->args[2], PREC_CHOICE, true);
    } else if (facts->precedence == PREC_CALL) {
        text_printf(text, "%s(", facts->spelling);
        printer_expr(printer, expr->args[0], PREC_CHOICE, known);
        text_add(text, expr->count > 1 ? ", " : "");
        printer_list(printer, expr->args + 1, expr->count - 1);
        text_add(text, ")");
    } else if (expr->count == 1) {
        text_add(text, expr->op == OP_NOT ? "not " : facts->spelling);
        printer_expr(printer, expr->args[0], facts->precedence, known);
    } else {
        Precedence tighter = (Precedence)(facts->precedence + 1);
        printer_expr(printer, expr->args[0], facts->precedence == PREC_COMPARE ? tighter : facts->precedence, known);
        text_printf(text, " %s ", facts->spelling);
        printer_expr(printer, expr->args[1], tighter, true);
    }
}

static void print_reduction(Printer *printer, const Expr *reduce)
{
    int in_scope = printer->in_scope.count;
    text_printf(&printer->text, "%s[", op_reduction_name(reduce->op));
    for (int i = 1; i < reduce->count; i++) {
        text_add(&printer->text, i > 1 ? ", " : "");
        if (printer->inline_loops.count)
            printer_loop_range(printer, printer->inline_loops.items[i - 1]);
        else
            printer_expr(printer, reduce->args[i], PREC_CHOICE, true);
    }
    text_add(&printer->text, "](");
    printer_expr(printer, reduce->args[0], PREC_CHOICE, false);
    text_add(&printer->text, ")");
    printer->in_scope.count = in_scope;
}

void printer_expr(Printer *printer, const Expr *expr, Precedence loosest, bool type_is_known)
{
    Text *text = &printer->text;
    switch (expr->kind) {
    case EXPR_POISON: text_add(text, "?"); break;
    case EXPR_CONST: {
        const char *digits = scalar_text(printer->cx, expr->type, expr->value);
        if (type_is_known || expr->type == TYPE_BOOL)
            text_add(text, digits);
        else
            text_printf(text, "%s(%s)", type_name(expr->type), digits);
        break;
    }
    case EXPR_VAR: text_add(text, printer_name(printer, expr, expr->name)); break;
    case EXPR_LOAD:
        text_printf(text, "%s%s", printer_name(printer, expr->buffer, expr->buffer->name), expr->count ? "[" : "");
        printer_list(printer, expr->args, expr->count);
        text_add(text, expr->count ? "]" : "");
        break;
    case EXPR_CAST:
        text_printf(text, "%s(", type_name(expr->type));
        printer_expr(printer, expr->args[0], PREC_CHOICE, false);
        text_add(text, ")");
        break;
    case EXPR_OP: {
        bool parenthesised = op_facts[expr->op].precedence < loosest;
        text_add(text, parenthesised ? "(" : "");
        print_operation(printer, expr, type_is_known);
        text_add(text, parenthesised ? ")" : "");
        break;
    }
    case EXPR_REDUCE: print_reduction(printer, expr); break;
    }
}

const char *print_expr(Context *cx, const Expr *expr)
{
    Printer printer = {.cx = cx, .text = {.cx = cx}};
    printer_expr(&printer, expr, PREC_CHOICE, true);
    return text_string(&printer.text);
}

const char *print_size(Context *cx, int64_t size)
{
    return size_is_open(size) ? print_expr(cx, size_expanded(cx, size_expr(cx, size)))
                              : cx_format(cx, "%" PRId64, size);
}

const char *print_string(Context *cx, const char *string)
{
    Text text = {.cx = cx};
    text_add(&text, "\"");
    for (const char *c = string; *c; c++) {
        if (*c == '"' || *c == '\\' || *c == '\n')
            text_printf(&text, "\\%c", *c == '\n' ? 'n' : *c);
        else if ((unsigned char)*c < ' ' || (unsigned char)*c > '~') /* reading a file would tidy some of these */
            text_printf(&text, "\\x%02x", (unsigned char)*c);
        else
            text_append(&text, c, 1);
    }
    text_add(&text, "\"");
    return text_string(&text);
}

static const char *print_values(Context *cx, ValueList values)
{
    NameList parts = {0};
    vec_each (value, values) {
        const char *text = print_value(cx, value);
        vec_push(cx, &parts, value->keyword ? cx_format(cx, "%s=%s", value->keyword, text) : text);
    }
    return text_join(cx, parts, ", ");
}

static const char *print_map(Context *cx, const Value *map)
{
    Printer printer = {.cx = cx, .text = {.cx = cx}};
    vec_each (var, map->from)
        printer_bind(&printer, *var, (*var)->name);
    text_printf(&printer.text, "[%s] -> [", text_join(cx, printer.in_scope, ", "));
    printer_list(&printer, map->to.items, map->to.count);
    text_add(&printer.text, "]");
    return text_string(&printer.text);
}

const char *print_value(Context *cx, const Value *value)
{
    switch (value->kind) {
    case VALUE_NAME: return value->text;
    case VALUE_INT: return print_size(cx, value->integer);
    case VALUE_REAL: return text_of_real(cx, value->real, false);
    case VALUE_STRING: return print_string(cx, value->text);
    case VALUE_LIST: return cx_format(cx, "[%s]", print_values(cx, value->list));
    case VALUE_MAP: break;
    }
    return print_map(cx, value);
}

const char *print_command(Context *cx, const Command *command)
{
    return cx_format(cx, "%s%s%s(%s)", text_join(cx, command->results, ", "), command->results.count ? " = " : "",
                     command->name, print_values(cx, command->args));
}

const char *print_schedule(Context *cx, const char *kernel_name, CommandList steps)
{
    Text text = {.cx = cx, .indent_width = 2};
    text_open(&text, "schedule %s", kernel_name);
    vec_each (step, steps)
        text_line(&text, "%s", print_command(cx, step));
    text_close(&text);
    return text_string(&text);
}
