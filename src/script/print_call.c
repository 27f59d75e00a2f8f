/* A call of an instruction, as `T.call_extern`. Where its C is plain calls, those are what is printed:
 *
 *     emit "my_add((float *){c}, {a}, 1024);"     =>     T.call_extern("int32", "my_add", c's address, a's, 1024)
 *
 * Any other C prints as a call of the instruction's own name, with its operands and then its sizes. */
#include "script/writer.h"

#include "ir/device.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "syntax/lexer.h"

#include <stdlib.h>
#include <string.h>

static const char *pointer_text(ScriptWriter *writer, const Stmt *call, int position)
{
    Context *cx = writer->cx;
    const Proc *meaning = call->call.instr->meaning;
    const Buffer *operand = meaning->params.items[position];
    const Expr *first = call->call.args.items[position], *last[MAX_RANK];
    for (int i = 0; i < operand->rank; i++)
        last[i] = expr_with(cx, OP_SUB, operand->shape[i], 1);
    const Expr *extent = expr_with(cx, OP_ADD, expr_flat_position(cx, expr_load(cx, operand, last)), 1);
    const Expr *numbers[] = {expr_flat_position(cx, first),
                             simplify_expr(cx, writer->scope, call_evaluate(cx, call, extent))};
    return cx_format(cx, "T.tvm_access_ptr(T.type_annotation(\"%s\"), %s.data, %s, %d)",
                     type_long_name(cx, first->type), printer_name(&writer->printer, first->buffer, ""),
                     script_exprs_text(writer, numbers, 2),
                     stmt_reads(meaning->body, operand) + 2 * stmt_writes(meaning->body, operand));
}

/* What may stand between braces in the C, and its text. The operands and sizes come first. */
static void list_placeholders(ScriptWriter *writer, const Stmt *call, NameList *names, NameList *texts)
{
    Context *cx = writer->cx;
    const Instr *instr = call->call.instr;
    int operands = instr->meaning->params.count;
    for (int i = 0; i < call->call.args.count; i++) {
        vec_push(cx, names,
                 i < operands ? instr->meaning->params.items[i]->name
                              : instr->meaning->sizes.items[i - operands]->name);
        vec_push(cx, texts,
                 i < operands && !instr_takes_value(instr, i) ? pointer_text(writer, call, i)
                                                              : script_expr_text(writer, call->call.args.items[i]));
    }
    for (int i = 0; i < instr->values.count; i++) {
        vec_push(cx, names, instr->value_names.items[i]);
        vec_push(cx, texts, script_expr_text(writer, call_evaluate(cx, call, instr->values.items[i])));
    }
}

static const char *take_name(Context *cx, const char **c)
{
    const char *start = *c;
    while (lexer_is_name_char(**c))
        ++*c;
    return cx_substring(cx, start, (size_t)(*c - start));
}

/* argument = "(" type "*" ")" argument | "(" argument ")" | "{" name "}" | integer. NULL for anything else. */
static const char *take_argument(Context *cx, const char **c, NameList names, NameList texts)
{
    int open = 0;
    for (*c += strspn(*c, " "); **c == '('; *c += strspn(*c, " ")) {
        size_t type = strspn(*c + 1, "abcdefghijklmnopqrstuvwxyz0123456789_ ");
        bool is_cast = type && strncmp(*c + 1 + type, "*)", 2) == 0;
        *c += is_cast ? type + 3 : 1;
        open += !is_cast;
    }
    char *end;
    long long number = strtoll(*c, &end, 0);
    const char *text = end > *c ? cx_format(cx, "%lld", number) : NULL;
    *c = end;
    if (!text && **c == '{') {
        ++*c;
        int position = names_find(names, take_name(cx, c));
        text = position >= 0 && *(*c)++ == '}' ? texts.items[position] : NULL;
    }
    while (text && open-- > 0)
        text = *(*c)++ == ')' ? text : NULL;
    return text;
}

/* The arguments of each `T.call_extern`; none unless the C is plain calls. */
static NameList plain_calls(Context *cx, const char *c, NameList names, NameList texts)
{
    NameList calls = {0};
    while (*(c += strspn(c, " \n;"))) {
        NameList arguments = {0};
        const char *function = take_name(cx, &c);
        vec_push(cx, &arguments, print_string(cx, function));
        if (!*function || *c++ != '(')
            return (NameList){0};
        while (*c != ')') {
            vec_push(cx, &arguments, take_argument(cx, &c, names, texts));
            if (!vec_last(arguments) || (*c != ',' && *c != ')'))
                return (NameList){0};
            c += *c == ',';
        }
        if (*++c != ';')
            return (NameList){0};
        vec_push(cx, &calls, text_join(cx, arguments, ", "));
    }
    return calls;
}

void script_write_call(ScriptWriter *writer, const Stmt *call)
{
    Context *cx = writer->cx;
    const Instr *instr = call->call.instr;
    NameList names = {0}, texts = {0};
    list_placeholders(writer, call, &names, &texts);
    NameList calls = plain_calls(cx, instr->c_template, names, texts);
    if (!calls.count) {
        const char *template = instr->c_template;
        texts.count = instr->is_opaque ? instr->meaning->params.count : call->call.args.count;
        const char *name = instr->is_opaque ? take_name(cx, &template) : instr->meaning->name;
        vec_push(cx, &calls,
                 cx_format(cx, "%s%s%s", print_string(cx, name), texts.count ? ", " : "", text_join(cx, texts, ", ")));
    }
    vec_each (declaration, instr->declarations)
        text_line(&writer->printer.text, "T.attr(0, \"pragma_import_c\", %s)", print_string(cx, *declaration));
    vec_each (arguments, calls)
        text_line(&writer->printer.text, "T.call_extern(\"int32\", %s)", *arguments);
}
