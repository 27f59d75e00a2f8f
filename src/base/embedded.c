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

/* A part is no target, so those that extend it stand for it. */
static void find_targets(Context *cx, const char *phrase, NameList *options)
{
    static const char folder[] = "targets/";
    for (const EmbeddedFile *file = embedded_files; file->path; file++) {
        if (!text_starts_with(file->path, folder) || !strstr(file->text, phrase))
            continue;
        const char *path = file->path + strlen(folder);
        const char *name = cx_format(cx, "%.*s", (int)(strlen(path) - strlen(".tn")), path);
        if (text_starts_with(name, "parts/"))
            find_targets(cx, cx_format(cx, "extends \"%s\"", name), options);
        else
            vec_push(cx, options, name);
    }
}

const char *embedded_name_owners(Context *cx, const char *phrase, const char *otherwise)
{
    NameList options = {0};
    find_targets(cx, phrase, &options);
    return options.count ? cx_format(cx, "; that name belongs to the target %s", text_join(cx, options, " or "))
                         : otherwise;
}
