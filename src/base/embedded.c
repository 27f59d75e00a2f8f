#include "base/embedded.h"

#include "base/text.h"

#include <string.h>

const char *embedded_text(const char *path)
{
    for (const EmbeddedFile *file = embedded_files; file->path; file++)
        if (strcmp(file->path, path) == 0)
            return file->text;
    return NULL;
}

const char *embedded_suggest_targets(Context *cx, const char *phrase, const char *otherwise)
{
    static const char folder[] = "targets/";
    NameList options = {0};
    for (const EmbeddedFile *file = embedded_files; file->path; file++) {
        const char *name = file->path + strlen(folder);
        if (text_starts_with(file->path, folder) && strstr(file->text, phrase))
            vec_push(cx, &options, cx_format(cx, "--target %.*s", (int)(strlen(name) - strlen(".tn")), name));
    }
    return options.count ? cx_format(cx, "; use %s", text_join(cx, options, " or ")) : otherwise;
}
