#include "api/handles.h"

#include "base/text.h"
#include "run/publish.h"

#include <string.h>

/* Make has no dependable escape for some characters, and may run what follows `;` or `$(`. A wildcard stands in. */
static const char *path_for_make(Context *cx, const char *path)
{
    Text text = {.cx = cx};
    for (const char *c = path; *c; c++) {
        bool is_wild = (unsigned char)*c < ' ' || strchr(";=|\\%", *c) || (*c == '$' && (c[1] == '(' || c[1] == '{'));
        text_add(&text, *c == '$' && !is_wild ? "$" : strchr(" #:", *c) ? "\\" : "");
        text_append(&text, is_wild ? "?" : c, 1);
    }
    return text_string(&text);
}

TnStatus tn_model_write_dependencies(TnModel *model, const char *folder, const char *path)
{
    Context *cx = model->context->cx;
    NameList read = {0};
    for (int i = model->paths_read.count - 1; i >= 0; i--)
        vec_push(cx, &read, model->paths_read.items[i]);
    vec_append(cx, &read, model->build.link_paths);
    const char *own_header = path_resolve(cx, path_join(cx, folder, cx_format(cx, "%s.h", model->build.name)));
    vec_each (input, model->compiled_from) {
        const char *absolute = path_resolve(cx, *input);
        if (absolute && !(own_header && strcmp(absolute, own_header) == 0))
            names_add(cx, &read, absolute);
    }

    /* Each also gets an empty rule, so that make goes on when one is no longer there. */
    Text rule = {.cx = cx}, empty_rules = {.cx = cx};
    const char *target = path_for_make(cx, path_join(cx, folder, cx_format(cx, "%s.c", model->build.name)));
    text_printf(&rule, "%s:", target);
    vec_each (item, read) {
        const char *absolute = path_resolve(cx, *item), *written = path_for_make(cx, absolute ? absolute : *item);
        text_printf(&rule, " \\\n  %s", written);
        text_printf(&empty_rules, "%s :\n", written);
    }
    /* Ninja takes no comment in such a file, so it can have no checksum; and a Makefile may start alike. */
    const char *start = cx_format(cx, "%s: \\\n  /", target);
    bool is_ours = path_has_extension(path, ".d") || strcmp(file_peek(cx, path, 0, strlen(start)), start) == 0;
    if (file_check_may_replace(cx, path, is_ours))
        file_publish(cx, text_file(path, cx_format(cx, "%s\n\n%s", text_string(&rule), text_string(&empty_rules))));
    return api_finish(model->context);
}
