/* An instruction's call: its template, with the arguments filled in. */
#include "emit/emitter.h"

#include "ir/walk.h"
#include "syntax/parse.h"
#include "target/custom.h"

#include <stdlib.h>
#include <string.h>

typedef struct Arguments {
    NameList names, texts;
    Text before, after; /* moves to and from operands that must be variables */
} Arguments;

/* An operand in a register is a C variable: the buffer's own if that has the right type, else a copy. */
static const char *variable_argument(Emitter *emitter, const Stmt *call, const Buffer *operand, const Expr *arg,
                                     Arguments *arguments)
{
    Context *cx = emitter->cx;
    int64_t lanes = buffer_elements(operand);
    if (lanes < 1 || lanes > 256 || (lanes & (lanes - 1)) || (lanes > 1 && operand->type == TYPE_BOOL))
        cx_fail_at(cx, call->call.instr->meaning->location,
                   "%s is in a register, so it needs a constant number of elements that is a power of two",
                   operand->name);
    if (lanes == 1 && lower_variable_lanes(emitter->target, arg->buffer) <= 1)
        return emit_scalar(emitter, arg).text;
    if (lower_variable_lanes(emitter->target, arg->buffer) == lanes && expr_is_int(emit_position(emitter, arg), 0))
        return emitter_name(emitter, arg->buffer);

    const char *address = emit_address(emitter, arg);
    if (lower_variable_lanes(emitter->target, arg->buffer) > 1)
        address = cx_format(cx, "(%s *)&%s + %s", type_c_name(arg->type), emitter_name(emitter, arg->buffer),
                            emit_scalar(emitter, emit_position(emitter, arg)).text);
    emitter->file->uses_string_h = true;
    const char *copy = emitter_bind(emitter, NULL, operand->name);
    text_line(&arguments->before, "%s %s;", cfile_use_type(emitter->file, operand->type, lanes), copy);
    text_line(&arguments->before, "TENON_COPY(&%s, %s, sizeof %s);", copy, address, copy);
    if (stmt_writes(call->call.instr->meaning->body, operand))
        text_line(&arguments->after, "TENON_COPY(%s, &%s, sizeof %s);", address, copy, copy);
    return copy;
}

static const char *value_argument(Emitter *emitter, const Expr *arg)
{
    Code value = emit_scalar(emitter, arg);
    return value.precedence == PREC_CALL ? value.text : cx_format(emitter->cx, "(%s)", value.text);
}

/* A user's template may call intrinsics of which the C compiler misjudges the reach. The built-in ones do not. */
static void keep_in_order(Emitter *emitter, const Instr *instr, const char *address, Arguments *arguments)
{
    if (!emitter->target->hides_addresses || instr->is_hint || instr_is_built_in(instr))
        return;
    const char *barrier = cx_format(emitter->cx, "__asm__ volatile(\"\" : : \"r\"(%s) : \"memory\");", address);
    text_line(&arguments->before, "%s", barrier);
    text_line(&arguments->after, "%s", barrier);
}

static void add_argument(Emitter *emitter, const Stmt *call, int position, Arguments *arguments)
{
    Context *cx = emitter->cx;
    const Proc *meaning = call->call.instr->meaning;
    const Expr *arg = call->call.args.items[position];
    const Buffer *operand = position < meaning->params.count ? meaning->params.items[position] : NULL;
    const char *text;
    Code near;
    if (!operand || instr_takes_value(call->call.instr, position)) {
        text = value_argument(emitter, arg);
    } else if ((call->call.instr->queue || emitter->target->unit) && emit_device_address(emitter, arg)) {
        text = value_argument(emitter, emit_device_address(emitter, arg));
    } else if (buffer_in(operand, MEMORY_REGISTER)) {
        text = variable_argument(emitter, call, operand, arg, arguments);
    } else if (emit_near_address(emitter, arg->buffer, emit_position(emitter, arg), &near)) {
        text = near.text;
        keep_in_order(emitter, call->call.instr, text, arguments);
    } else if (map_get(&emitter->read_names, arg->buffer) && !stmt_writes(meaning->body, operand)) {
        text = emit_element_address(emitter, emitter_pointer(emitter, arg->buffer, false), arg->type,
                                    emit_position(emitter, arg))
                   .text;
        keep_in_order(emitter, call->call.instr, text, arguments);
    } else {
        text = emit_address(emitter, arg);
        keep_in_order(emitter, call->call.instr, text, arguments);
    }
    vec_push(cx, &arguments->names,
             operand ? operand->name : meaning->sizes.items[position - meaning->params.count]->name);
    vec_push(cx, &arguments->texts, text);
}

static bool read_subscript(const char *text, long *value)
{
    size_t digits = *text == '[' ? strspn(text + 1, "0123456789") : 0;
    *value = digits ? strtol(text + 1, NULL, 0) : 0;
    return digits > 0 && digits < 10 && text[1 + digits] == ']';
}

static const char *fill_template(Context *cx, const char *template, const Arguments *arguments)
{
    Text text = {.cx = cx};
    for (const char *c = template; *c; c++) {
        const char *name = instr_placeholder(cx, c);
        int position = name ? names_find(arguments->names, name) : -1;
        if (position < 0 || !arguments->texts.items) {
            text_append(&text, c, 1);
            continue;
        }
        c += strlen(name) + 1;
        const char *argument = arguments->texts.items[position];
        bool is_subscripted = *argument == '&' && c[1 + strspn(c + 1, " ")] == '[';
        const char *start = is_subscripted ? strchr(argument, '[') : NULL;
        long first, more;
        if (start && read_subscript(start, &first) && read_subscript(c + 1, &more)) { /* (&a[4])[1] is a[5] */
            text_printf(&text, "%.*s[%ld]", (int)(start - argument - 1), argument + 1, first + more);
            c = strchr(c, ']');
        } else {
            text_printf(&text, is_subscripted ? "(%s)" : "%s", argument);
        }
    }
    return text_string(&text);
}

/* A template that declares something needs a block of its own. Calls and stores to operands do not, but a
 * user's macro may. */
static bool may_declare(const Instr *instr)
{
    bool has_macros = !instr->queue && !instr->is_control && !instr_is_built_in(instr);
    for (const char *statement = instr->c_template; statement; statement = strchr(statement, ';')) {
        statement += strspn(statement, "; \n");
        const char *end = statement;
        while (lexer_is_name_char(*end))
            end++;
        if (end > statement && (*end != '(' || (has_macros && *statement >= 'A' && *statement <= 'Z')))
            return true;
    }
    return false;
}

void emit_call(Emitter *emitter, const Stmt *call)
{
    Context *cx = emitter->cx;
    int in_scope = emitter->in_scope.count;
    Arguments arguments = {.before = {.cx = cx}, .after = {.cx = cx}};
    for (int i = 0; i < call->call.args.count; i++)
        add_argument(emitter, call, i, &arguments);
    const Instr *instr = call->call.instr;
    for (int i = 0; i < instr->values.count; i++) {
        vec_push(cx, &arguments.names, instr->value_names.items[i]);
        vec_push(cx, &arguments.texts, value_argument(emitter, call_evaluate(cx, call, instr->values.items[i])));
    }
    const char *template = instr->c_template;
    bool needs_block = arguments.before.length || may_declare(instr);
    if (needs_block)
        text_open(emitter->text, "%s", "");
    text_lines(emitter->text, text_string(&arguments.before));
    text_lines(emitter->text, fill_template(cx, template, &arguments));
    text_lines(emitter->text, text_string(&arguments.after));
    if (needs_block)
        text_close(emitter->text);
    emitter->in_scope.count = in_scope;
}
