#include "api/handles.h"

#include "base/text.h"
#include "run/files.h"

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
    vec_each (link_path, model->build.link_paths)
        vec_push(cx, &read, *link_path);

    /* Each also gets an empty rule, so that make goes on when one is no longer there. */
    Text rule = {.cx = cx}, empty_rules = {.cx = cx};
    text_printf(&rule, "%s:", path_for_make(cx, path_join(cx, folder, cx_format(cx, "%s.c", model->build.name))));
    vec_each (item, read) {
        const char *absolute = path_resolve(cx, *item), *written = path_for_make(cx, absolute ? absolute : *item);
        text_printf(&rule, " \\\n  %s", written);
        text_printf(&empty_rules, "%s :\n", written);
    }
    file_publish_text(cx, path, cx_format(cx, "%s\n\n%s", text_string(&rule), text_string(&empty_rules)));
    return api_finish(model->context);
}
