#include "run/publish.h"

#include "base/digest.h"
#include "base/text.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A checksum is of all that comes before its opening. */
static const struct {
    const char *opening, *closing;
} forms[] = {
    [CHECKSUM_C] = {"/* Tenon's checksum: ", " */\n"},
    [CHECKSUM_HASH] = {"# Tenon's checksum: ", "\n"},
    [CHECKSUM_HTML] = {"<!-- Tenon's checksum: ", " -->\n"},
};

const char *output_file_digest(Context *cx, OutputFile file)
{
    Digest digest = digest_start();
    digest_add_bytes(&digest, file.bytes, file.size_bytes);
    vec_each (piece, file.more)
        digest_add_bytes(&digest, piece->start, piece->count);
    if (file.copy)
        digest_add_file(&digest, file.copy, INT64_MAX);
    return digest_text(cx, digest);
}

const char *file_digest(Context *cx, const char *path)
{
    return output_file_digest(cx, (OutputFile){.copy = path});
}

static const char *checksum_text(Context *cx, ChecksumForm form, const char *digits)
{
    return cx_format(cx, "%s%s%s", forms[form].opening, digits, forms[form].closing);
}

OutputFile checksummed_file(Context *cx, const char *path, const char *text, ChecksumForm form)
{
    OutputFile file = text_file(path, text);
    const char *checksum = checksum_text(cx, form, output_file_digest(cx, file));
    vec_push(cx, &file.more, (Bytes){checksum, strlen(checksum)});
    return file;
}

bool file_is_unedited(Context *cx, const char *path)
{
    for (int form = 0; form < COUNT_OF(forms); form++) {
        size_t length = strlen(forms[form].opening) + DIGEST_DIGITS + strlen(forms[form].closing);
        int64_t start = file_size(path) - (int64_t)length;
        const char *ending = start < 0 ? "" : file_peek(cx, path, start, length);
        if (!text_starts_with(ending, forms[form].opening))
            continue;
        Digest digest = digest_start();
        digest_add_file(&digest, path, start);
        return strcmp(ending, checksum_text(cx, (ChecksumForm)form, digest_text(cx, digest))) == 0;
    }
    return false;
}

bool file_began_as(Context *cx, OutputFile file)
{
    enum { MOST_BYTES = 1 << 20 };
    int64_t size_bytes = file_size(file.path);
    return size_bytes > 0 && size_bytes < MOST_BYTES &&
           strstr(file_peek(cx, file.path, 0, (size_t)size_bytes), vec_last(file.more).start);
}

bool file_check_may_replace(Context *cx, const char *path, bool is_ours)
{
    struct stat output, input;
    if (stat(path, &output) != 0 || !S_ISREG(output.st_mode))
        return !cx->failed;
    vec_each (read, files_read_since(cx, NULL))
        if (stat(*read, &input) == 0 && input.st_dev == output.st_dev && input.st_ino == output.st_ino)
            return cx_fail_as(cx, ERROR_BAD_ARGUMENT, "writing %s would overwrite the input %s; choose another name",
                              path, *read);
    if (!is_ours && output.st_size)
        return cx_fail(cx,
                       "will not replace %s: Tenon did not write it, or it has been edited since; "
                       "choose another name, or move or delete that file",
                       path);
    if (access(path, W_OK) != 0)
        return cx_fail(cx, "cannot write %s: %s", path, strerror(errno));
    return !cx->failed;
}

/* Files are written in a temporary folder beside their destination, where a rename cannot fail for lack of space. */
typedef struct Staging {
    Context *cx;
    Vec(TemporaryFolder) folders;
    NameList parents; /* of the folders */
    NameList temporaries, destinations;
} Staging;

static const char *staging_folder(Staging *staging, const char *parent)
{
    int position = names_find(staging->parents, parent);
    if (position >= 0)
        return staging->folders.items[position].path;
    vec_push(staging->cx, &staging->parents, parent);
    vec_push(staging->cx, &staging->folders, temporary_folder_make(staging->cx, parent));
    return vec_last(staging->folders).path;
}

/* A link is written through. */
static void stage(Staging *staging, OutputFile file)
{
    Context *cx = staging->cx;
    const char *linked = path_resolve(cx, file.path), *destination = linked ? linked : file.path;
    const char *parent = path_resolve(cx, path_beside(cx, destination, "."));
    if (!parent || access(parent, W_OK) != 0)
        cx_fail(cx, "cannot write %s: %s", file.path, strerror(errno));
    const char *folder = parent && !cx->failed ? staging_folder(staging, parent) : NULL;
    if (!folder)
        return;
    destination = path_join(cx, parent, path_name(destination));
    if (names_find(staging->destinations, destination) >= 0)
        cx_fail(cx, "two outputs would both be written to %s", destination);
    const char *temporary = cx_format(cx, "%s/%d", folder, staging->temporaries.count);
    struct stat old;
    if (file_write_at(cx, temporary, file) && stat(destination, &old) == 0) {
        /* Where the group cannot be kept, its rights must not pass to another. */
        bool keeps_group = chown(temporary, old.st_uid, old.st_gid) == 0 || chown(temporary, -1, old.st_gid) == 0;
        chmod(temporary, old.st_mode & (keeps_group ? 0777 : 0707));
    }
    vec_push(cx, &staging->temporaries, temporary);
    vec_push(cx, &staging->destinations, destination);
}

bool files_publish(Context *cx, OutputFileList files)
{
    Staging staging = {.cx = cx};
    for (int i = 0; i < files.count && !cx->failed; i++) {
        struct stat status;
        if (stat(files.items[i].path, &status) == 0 && !S_ISREG(status.st_mode))
            file_write(cx, files.items[i]); /* a device or a pipe cannot be replaced, and a folder gets its error */
        else
            stage(&staging, files.items[i]);
    }
    cx_should_stop(cx);
    for (int i = 0; i < staging.destinations.count && !cx->failed; i++)
        if (rename(staging.temporaries.items[i], staging.destinations.items[i]) != 0)
            cx_fail(cx, "cannot write %s: %s", staging.destinations.items[i], strerror(errno));
    vec_each (folder, staging.folders)
        temporary_folder_remove(*folder);
    return !cx->failed;
}

bool file_publish(Context *cx, OutputFile file)
{
    return files_publish(cx, (OutputFileList){.items = &file, .count = 1});
}

bool text_publish(Context *cx, const char *path, const char *text, ChecksumForm form)
{
    return file_check_may_replace(cx, path, file_is_unedited(cx, path)) &&
           file_publish(cx, checksummed_file(cx, path, text, form));
}

bool text_check_may_publish(Context *cx, const char *path)
{
    if (access(path_beside(cx, path, "."), F_OK) != 0)
        return cx_fail(cx, "cannot write %s: there is no such folder", path);
    return file_check_may_replace(cx, path, file_is_unedited(cx, path));
}
