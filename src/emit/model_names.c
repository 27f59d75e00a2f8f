/* Names and comments that are valid C, whatever the model calls things. */
#include "emit/model_parts.h"

#include "emit/wrap.h"

#include <string.h>

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

const char *model_plain_name(Context *cx, const char *wanted, const char *kind)
{
    Text name = {.cx = cx};
    bool gap = false;
    for (const char *c = wanted; *c; c++) {
        bool kept = is_letter(*c) || (*c >= '0' && *c <= '9');
        if (kept && !name.length && !is_letter(*c))
            text_printf(&name, "%s_", kind);
        else if (kept && gap && name.length)
            text_add(&name, "_");
        if (kept)
            text_append(&name, c, 1);
        gap = !kept;
    }
    return name.length ? text_string(&name) : kind;
}

const char *emit_model_name(Context *cx, const char *wanted)
{
    static const char characters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    bool valid = is_letter(*wanted) && !wanted[strspn(wanted, characters)];
    return valid ? wanted : model_plain_name(cx, wanted, "model");
}

const char *model_name_in_case(Context *cx, const char *name, bool upper)
{
    char *copy = cx_format(cx, "%s", name);
    for (char *c = copy; *c; c++)
        if (is_letter(*c))
            *c = (char)(upper ? *c & ~0x20 : *c | 0x20);
    return copy;
}

const char *model_call_text(Context *cx, const char *head, NameList arguments, size_t indent)
{
    const char *call =
        c_wrap_lines(cx, cx_format(cx, "%*s%s(%s)", (int)indent, "", head, text_join(cx, arguments, ", ")));
    return call + strspn(call, " ");
}

const char *model_comment_text(Context *cx, const char *text)
{
    Text safe = {.cx = cx};
    for (const char *c = text; *c; c++) {
        bool pairs_up =
            c > text && ((*c == '/' && c[-1] == '*') || (*c == '*' && c[-1] == '/') || (*c == '?' && c[-1] == '?'));
        if (pairs_up || *c < ' ' || *c > '~' || *c == '\\')
            text_printf(&safe, "\\x%02x", (unsigned char)*c);
        else
            text_append(&safe, c, 1);
    }
    return text_string(&safe);
}

const char *model_describe_tensor(Context *cx, const Tensor *tensor)
{
    return cx_format(cx, "\"%s\": %s", model_comment_text(cx, tensor->name), tensor_type_text(cx, tensor));
}

const char *model_banner(Context *cx, const ModelOptions *options)
{
    return cx_format(cx, "/* " GENERATED_MARK " " TENON_VERSION " for the target \"%s\". */\n",
                     model_comment_text(cx, options->lower.target->name));
}
