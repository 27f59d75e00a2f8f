/* The helpers and headers that a file needs. The emitter records each helper where it calls it. C that a description or
 * the user wrote just mentions them, so it is searched, once. */
#include "emit/emitter.h"

#include "syntax/lexer.h"

static void define(CFile *file, Helper helper, const char *name)
{
    Text *text = &file->helpers;
    HelperCode code = helper_code(file->cx, file->options.target, helper);
    if (helper.action == ACTION_TYPE && code.body) {
        text_line(text, "typedef %s %s;\n", code.body, name);
    } else if (helper.action == ACTION_TYPE) {
        text_line(text, "typedef %s %s __attribute__((vector_size(%d)));\n", type_c_name(helper.type), name,
                  (int)helper.lanes * type_bytes(helper.type));
    } else {
        cfile_use_c(file, code.signature);
        cfile_use_c(file, code.body);
        text_line(text, "TENON_INLINE %s", code.signature);
        text_open(text, "%s", "");
        text_lines(text, code.body);
        text_close(text);
        text_add(text, "\n");
    }
}

const char *cfile_use_helper(CFile *file, Helper helper)
{
    const char *name = helper_name(file->cx, helper);
    if (!map_get_name(&file->defined_helpers, name)) {
        map_put_name(file->cx, &file->defined_helpers, name, name);
        file->uses_floats |= type_is_float(helper.type);
        define(file, helper, name);
    }
    return name;
}

const char *cfile_use_type(CFile *file, Type type, int64_t lanes)
{
    return lanes > 1 ? cfile_use_helper(file, (Helper){ACTION_TYPE, type, .lanes = lanes}) : type_c_name(type);
}

NameList c_identifiers(Context *cx, const char *code)
{
    NameList names = {0};
    for (const char *start = code, *end; *start; start = end + (*end != '\0')) {
        for (end = start; lexer_is_name_char(*end);)
            end++;
        if (end > start && *end != '}') /* not a placeholder */
            vec_push(cx, &names, cx_substring(cx, start, (size_t)(end - start)));
    }
    return names;
}

void cfile_use_c(CFile *file, const char *code)
{
    vec_each (name, c_identifiers(file->cx, code)) {
        Helper helper;
        if (helper_read_name(file->cx, *name, &helper))
            cfile_use_helper(file, helper);
        file->uses_floats |= text_has_word("float double INFINITY NAN", *name);
        file->uses_string_h |= text_has_word("TENON_COPY memcpy memmove memset", *name);
    }
}
