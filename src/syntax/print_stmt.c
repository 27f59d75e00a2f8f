/* Statements, kernels and instructions as text. */
#include "syntax/printer.h"

#include "ir/reduction.h"
#include "ir/size.h"
#include "syntax/lexer.h"

#include <inttypes.h>
#include <string.h>

static void print_statement(Printer *printer, const Stmt *stmt);

static Printer printer_start(Context *cx, bool index_notation)
{
    return (Printer){.cx = cx, .text = {.cx = cx, .indent_width = 2}, .index_notation = index_notation};
}

static void print_shape(Printer *printer, const Buffer *buffer)
{
    text_printf(&printer->text, "%s%s", type_name(buffer->type), buffer->rank ? "[" : "");
    printer_list(printer, buffer->shape, buffer->rank);
    text_add(&printer->text, buffer->rank ? "]" : "");
}

static void print_declaration(Printer *printer, const Buffer *buffer)
{
    Text *text = &printer->text;
    text_printf(text, "%s: ", printer_bind(printer, buffer, buffer->name));
    print_shape(printer, buffer);
    if (buffer->strides[0]) {
        text_add(text, " stride [");
        printer_list(printer, buffer->strides, buffer->rank);
        text_add(text, "]");
    }
    if (buffer->memory) {
        bool is_name = strcmp(lexer_valid_name(printer->cx, buffer->memory), buffer->memory) == 0;
        text_printf(text, " in %s", is_name ? buffer->memory : print_string(printer->cx, buffer->memory));
    }
    if (buffer->offset_bytes >= 0)
        text_printf(text, " at %" PRId64, buffer->offset_bytes);
    if (buffer->alignment_bytes)
        text_printf(text, " align %d", buffer->alignment_bytes);
    if (buffer->within)
        text_printf(text, " within %d", buffer->within);
}

static void print_block(Printer *printer, const Stmt *body)
{
    int in_scope = printer->in_scope.count;
    text_add(&printer->text, " {\n");
    printer->text.depth++;
    print_statement(printer, body);
    printer->text.depth--;
    text_indent(&printer->text);
    text_add(&printer->text, "}");
    printer->in_scope.count = in_scope;
}

static void print_label(Printer *printer, const Stmt *stmt)
{
    const Buffer *target = stmt->kind == STMT_STORE ? stmt->store.target->buffer : NULL;
    if (stmt->label && !(target && strcmp(stmt->label, target->name) == 0))
        text_printf(&printer->text, "%s: ", lexer_valid_name(printer->cx, stmt->label));
}

static void print_store(Printer *printer, const Stmt *stmt)
{
    printer_expr(printer, stmt->store.target, PREC_CHOICE, true);
    text_printf(&printer->text, " %s= ", stmt->store.updates ? op_facts[stmt->store.op].spelling : "");
    printer_expr(printer, stmt->store.value, PREC_CHOICE, true);
}

static bool is_plain_loop(const Stmt *stmt)
{
    return stmt_is_unmarked_loop(stmt) && !stmt->label;
}

/* How many of the outermost loops the store's target would imply, or -1 if it would need others. */
static int count_implied_loops(StmtList loops, const Expr *target)
{
    int implied = 0;
    for (int i = 0; i < target->count; i++) {
        const Loop *next = implied < loops.count ? &loops.items[implied]->loop : NULL;
        if (next && target->args[i] == next->var && expr_is_int(next->begin, 0) &&
            next->end == target->buffer->shape[i]) {
            implied++;
            continue;
        }
        for (int j = implied; j < loops.count; j++)
            if (expr_contains(target->args[i], loops.items[j]->loop.var))
                return -1;
    }
    return implied;
}

static int count_occurrences(const Expr *expr, const Expr *part)
{
    int count = expr == part;
    for (int i = 0; i < expr->count && expr != part; i++)
        count += count_occurrences(expr->args[i], part);
    return count;
}

/* Prints a nest as one definition, if that says the same. */
static bool print_definition(Printer *printer, const Stmt *nest)
{
    StmtList loops = {0};
    for (; is_plain_loop(nest); nest = nest->loop.body)
        vec_push(printer->cx, &loops, nest);
    if (nest->kind != STMT_STORE || !loops.items)
        return false;
    const Expr *reduce = reduction_of(nest);
    int implied = count_implied_loops(loops, nest->store.target);
    if (implied < 0 || loops.count - implied != (reduce ? reduce->count - 1 : 0))
        return false;
    for (int i = implied; reduce && i < loops.count; i++)
        if (reduce->args[1 + i - implied] != loops.items[i]->loop.var)
            return false;
    if (reduce && count_occurrences(nest->store.value, reduce) > 1) /* each would parse with loops of its own */
        return false;

    for (int i = 0; i < implied; i++)
        printer_bind(printer, loops.items[i]->loop.var, loops.items[i]->loop.var->name);
    printer->inline_loops = (StmtList){loops.items + implied, loops.count - implied, 0};
    print_label(printer, nest);
    print_store(printer, nest);
    printer->inline_loops = (StmtList){0};
    return true;
}

static void print_loop(Printer *printer, const Stmt *stmt)
{
    int in_scope = printer->in_scope.count;
    if (!printer->index_notation || !print_definition(printer, stmt)) {
        text_printf(&printer->text, "%s%sfor ", loop_kind_name(stmt->loop.kind),
                    stmt->loop.kind == LOOP_SERIAL ? "" : " ");
        printer_loop_range(printer, stmt);
        if (stmt->loop.thread)
            text_printf(&printer->text, " on %s", print_string(printer->cx, stmt->loop.thread));
        if (stmt->loop.instr)
            text_printf(&printer->text, " as %s", stmt->loop.instr->meaning->name);
        print_block(printer, stmt->loop.body);
    }
    printer->in_scope.count = in_scope;
}

static void print_statement(Printer *printer, const Stmt *stmt)
{
    Text *text = &printer->text;
    if (stmt->kind != STMT_SEQ) {
        text_indent(text);
        print_label(printer, stmt);
    }
    switch (stmt->kind) {
    case STMT_SEQ:
        vec_each (part, stmt->seq)
            print_statement(printer, *part);
        return;
    case STMT_FOR: print_loop(printer, stmt); break;
    case STMT_IF:
        text_add(text, "if ");
        printer_expr(printer, stmt->branch.condition, PREC_OR, true);
        print_block(printer, stmt->branch.then);
        if (!stmt_is_empty(stmt->branch.otherwise)) {
            text_add(text, " else");
            print_block(printer, stmt->branch.otherwise);
        }
        break;
    case STMT_LET:
        text_add(text, "let ");
        print_declaration(printer, stmt->buffer);
        break;
    case STMT_STORE: print_store(printer, stmt); break;
    case STMT_CALL:
        text_printf(text, "%s(", stmt->call.instr->meaning->name);
        printer_list(printer, stmt->call.args.items, stmt->call.args.count);
        text_add(text, ")");
        break;
    }
    text_add(text, "\n");
}

const char *print_stmt(Context *cx, const Stmt *stmt)
{
    Printer printer = printer_start(cx, false);
    print_statement(&printer, stmt);
    return text_string(&printer.text);
}

const char *print_buffer_type(Context *cx, const Buffer *buffer)
{
    Printer printer = printer_start(cx, false);
    print_shape(&printer, buffer);
    return text_string(&printer.text);
}

static void print_parameters(Printer *printer, const Proc *proc, int begin, int end)
{
    text_add(&printer->text, "(");
    for (int i = begin; i < end; i++) {
        text_add(&printer->text, i > begin ? ", " : "");
        print_declaration(printer, proc->params.items[i]);
    }
    text_add(&printer->text, ")");
}

static void print_heading(Printer *printer, const char *keyword, const Proc *proc, int param_count)
{
    vec_each (size, proc->sizes)
        printer_bind(printer, *size, (*size)->name);
    NameList in_body = {0};
    ExprList open = proc_open_sizes(printer->cx, proc),
             in_shapes = proc_open_sizes(printer->cx, proc_with_body(printer->cx, proc, stmt_empty()));
    vec_each (size, open) {
        const char *name = printer_bind(printer, *size, (*size)->name);
        if (exprs_find(in_shapes, *size) < 0)
            vec_push(printer->cx, &in_body, name);
    }
    text_printf(&printer->text, "%s %s", keyword, proc->name);
    if (in_body.count)
        text_printf(&printer->text, "[%s]", text_join(printer->cx, in_body, ", "));
    print_parameters(printer, proc, 0, param_count);
}

static const char *print_proc(Context *cx, const Proc *proc, bool index_notation)
{
    Printer printer = printer_start(cx, index_notation);
    print_heading(&printer, "kernel", proc, proc->input_count);
    text_add(&printer.text, " -> ");
    print_parameters(&printer, proc, proc->input_count, proc->params.count);
    text_add(&printer.text, proc->is_whole ? " whole" : "");
    text_add(&printer.text, proc->is_check ? " check" : "");
    text_add(&printer.text, proc->is_speculative ? " speculative" : "");
    print_block(&printer, proc->body);
    text_add(&printer.text, "\n");
    return text_string(&printer.text);
}

const char *print_kernel(Context *cx, const Proc *proc)
{
    return print_proc(cx, proc, true);
}

const char *print_kernel_loops(Context *cx, const Proc *proc)
{
    return print_proc(cx, proc, false);
}

const char *print_instr(Context *cx, const Instr *instr)
{
    Printer printer = printer_start(cx, true);
    Text *text = &printer.text;
    print_heading(&printer, "instr", instr->meaning, instr->meaning->params.count);
    text_add(text, " {\n");
    text->depth++;
    if (!expr_is_int(instr->precondition, 1))
        text_line(text, "where %s", print_expr(cx, instr->precondition));
    text_indent(text);
    if (instr->is_hint) {
        text_add(text, "does nothing");
    } else {
        text_add(text, instr->is_opaque ? "does opaque" : "does");
        print_block(&printer, instr->meaning->body);
    }
    text_add(text, "\n");
    for (int i = 0; i < instr->values.count; i++)
        text_line(text, "let %s = %s", instr->value_names.items[i], print_expr(cx, instr->values.items[i]));
    if (instr->queue)
        text_line(text, "queue %s", instr->queue);
    if (instr->cost_cycles)
        text_line(text, "cost %s", print_expr(cx, instr->cost_cycles));
    vec_each (need, instr->needs)
        text_lines(text, cx_format(cx, "needs %s", print_stmt(cx, *need)));
    if (instr->micro_op)
        text_line(text, "micro_op %s", print_string(cx, instr->micro_op));
    vec_each (declaration, instr->declarations)
        text_line(text, "declare %s", print_string(cx, *declaration));
    text_line(text, "emit %s", print_string(cx, instr->c_template));
    text_close(text);
    return text_string(text);
}
