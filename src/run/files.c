#include "run/files.h"

#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_OPEN_FOLDERS = 8 };

/* A file on its way to its place. */
typedef struct Staged {
    const char *temporary, *destination;
} Staged;

OutputFile text_file(const char *path, const char *text)
{
    return (OutputFile){.path = path, .bytes = text, .size_bytes = strlen(text)};
}

const char *path_join(Context *cx, const char *folder, const char *name)
{
    bool separated = !*folder || folder[strlen(folder) - 1] == '/';
    return cx_format(cx, "%s%s%s", folder, separated ? "" : "/", name);
}

static bool fail_to_write(Context *cx, const char *path)
{
    return cx_fail(cx, "cannot write %s: %s", path, strerror(errno));
}

static int open_to_write(const char *path, OutputFile file, int flags)
{
    return open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, file.executable ? 0777 : 0666);
}

static void write_bytes(Context *cx, int descriptor, Bytes bytes, const char *path)
{
    for (size_t done = 0; done < bytes.count && !cx_should_stop(cx);) {
        ssize_t written = write(descriptor, (const char *)bytes.start + done, bytes.count - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            fail_to_write(cx, path);
    }
}

static void write_copy(Context *cx, int descriptor, OutputFile file)
{
    char block[1 << 15];
    FILE *source = fopen(file.copy, "rb");
    for (size_t count; source && !cx->failed && (count = fread(block, 1, sizeof block, source));)
        write_bytes(cx, descriptor, (Bytes){block, count}, file.path);
    if (!source || ferror(source))
        cx_fail(cx, "cannot read %s: %s", file.copy, strerror(errno));
    if (source)
        fclose(source);
}

static bool write_and_close(Context *cx, int descriptor, OutputFile file)
{
    if (descriptor < 0)
        return fail_to_write(cx, file.path);
    write_bytes(cx, descriptor, (Bytes){file.bytes, file.size_bytes}, file.path);
    vec_each (piece, file.more)
        write_bytes(cx, descriptor, *piece, file.path);
    if (file.copy)
        write_copy(cx, descriptor, file);
    if (close(descriptor) != 0)
        fail_to_write(cx, file.path);
    return !cx->failed;
}

bool file_write(Context *cx, OutputFile file)
{
    return !cx->failed && write_and_close(cx, open_to_write(file.path, file, O_TRUNC), file);
}

/* Writes beside the destination, where a rename cannot fail for lack of space. A link is written through. */
static Staged stage(Context *cx, OutputFile file)
{
    const char *resolved = path_resolve(cx, file.path);
    Staged staged = {.destination = resolved ? resolved : file.path};
    int descriptor;
    int attempt = 0;
    do {
        const char *name = cx_format(cx, ".tenon-%ld-%d", (long)getpid(), attempt++);
        staged.temporary = path_beside(cx, staged.destination, name);
        descriptor = open_to_write(staged.temporary, file, O_EXCL);
    } while (descriptor < 0 && errno == EEXIST && !cx->failed);
    if (descriptor < 0)
        staged.temporary = NULL;
    write_and_close(cx, descriptor, file);
    return staged;
}

bool files_publish(Context *cx, OutputFileList files)
{
    Vec(Staged) staged = {0};
    for (int i = 0; i < files.count && !cx->failed; i++) {
        struct stat status;
        if (stat(files.items[i].path, &status) == 0 && !S_ISREG(status.st_mode))
            file_write(cx, files.items[i]); /* a device or a pipe cannot be replaced, and a folder gets its error */
        else
            vec_push(cx, &staged, stage(cx, files.items[i]));
    }
    cx_should_stop(cx);
    vec_each (file, staged) {
        if (!cx->failed && rename(file->temporary, file->destination) != 0)
            fail_to_write(cx, file->destination);
        if (cx->failed && file->temporary)
            unlink(file->temporary);
    }
    return !cx->failed;
}

bool file_publish_text(Context *cx, const char *path, const char *text)
{
    OutputFile file = text_file(path, text);
    return files_publish(cx, (OutputFileList){.items = &file, .count = 1});
}

bool folder_make(Context *cx, const char *path)
{
    char *partial = cx_format(cx, "%s/", path);
    for (char *slash = strchr(partial + 1, '/'); slash && !cx->failed; slash = strchr(slash + 1, '/')) {
        struct stat status;
        *slash = '\0';
        int error = mkdir(partial, 0777) == 0 ? 0 : errno;
        if (stat(partial, &status) != 0 || !S_ISDIR(status.st_mode))
            cx_fail(cx, "cannot make the folder %s: %s", partial, strerror(error));
        *slash = '/';
    }
    return !cx->failed;
}

const char *folder_make_temporary(Context *cx, const char *parent)
{
    if (!parent)
        parent = getenv("TMPDIR");
    if (!parent || !*parent)
        parent = "/tmp";
    char *path = cx_format(cx, "%s/tenon-XXXXXX", parent);
    if (!cx->failed && !mkdtemp(path))
        cx_fail(cx, "cannot make a temporary folder in %s: %s", parent, strerror(errno));
    return cx->failed ? NULL : path;
}

NameList folder_list(Context *cx, const char *path)
{
    NameList names = {0};
    DIR *folder = opendir(path);
    if (!folder)
        return names;
    for (struct dirent *entry; !cx->failed && (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            vec_push(cx, &names, cx_format(cx, "%s", entry->d_name));
    closedir(folder);
    return names;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *position)
{
    (void)status, (void)kind, (void)position;
    remove(path);
    return 0;
}

void folder_remove(const char *path)
{
    nftw(path, remove_entry, MOST_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

const char *path_resolve(Context *cx, const char *path)
{
    char *resolved = realpath(path, NULL);
    const char *copy = resolved ? cx_format(cx, "%s", resolved) : NULL;
    free(resolved);
    return copy;
}
