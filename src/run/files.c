#include "run/files.h"

#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_OPEN_FOLDERS = 8 };

#define TEMPORARY_PREFIX ".tenon-temporary-"
#define LOCK_NAME ".in-use"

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

bool file_write_at(Context *cx, const char *path, OutputFile file)
{
    int descriptor =
        cx->failed ? -1 : open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, file.executable ? 0777 : 0666);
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
    return file_write_at(cx, file.path, file);
}

bool files_write(Context *cx, OutputFileList files)
{
    vec_each (file, files)
        if (folder_make(cx, path_beside(cx, file->path, ".")))
            file_write(cx, *file);
    return !cx->failed;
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

NameList folder_list(Context *cx, const char *path)
{
    NameList names = {0};
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        if (!cx->failed && strcmp(entries[i]->d_name, ".") != 0 && strcmp(entries[i]->d_name, "..") != 0)
            vec_push(cx, &names, cx_format(cx, "%s", entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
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

/* A lock's file is empty until it is first held. */
static void remove_abandoned(Context *cx, const char *parent)
{
    DIR *listing = opendir(parent);
    if (!listing)
        return;
    for (struct dirent *entry; !cx->failed && (entry = readdir(listing));) {
        if (!text_starts_with(entry->d_name, TEMPORARY_PREFIX))
            continue;
        const char *path = path_join(cx, parent, entry->d_name);
        struct stat status;
        bool is_own = lstat(path, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid();
        int lock = is_own ? open(path_join(cx, path, LOCK_NAME), O_RDWR | O_CLOEXEC) : -1;
        if (lock < 0)
            continue;
        bool is_abandoned = lseek(lock, 0, SEEK_END) > 0 && flock(lock, LOCK_EX | LOCK_NB) == 0;
        close(lock);
        if (is_abandoned && !cx->failed)
            folder_remove(path);
    }
    closedir(listing);
}

TemporaryFolder temporary_folder_make(Context *cx, const char *parent)
{
    if (!parent)
        parent = getenv("TMPDIR");
    if (!parent || !*parent)
        parent = "/tmp";
    remove_abandoned(cx, parent);
    char *path = cx_format(cx, "%s/" TEMPORARY_PREFIX "XXXXXX", parent);
    if (cx->failed || !mkdtemp(path)) {
        cx_fail(cx, "cannot make a temporary folder in %s: %s", parent, strerror(errno));
        return (TemporaryFolder){0};
    }
    const char *lock_path = path_join(cx, path, LOCK_NAME);
    int lock = cx->failed ? -1 : open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (lock >= 0 && flock(lock, LOCK_EX) == 0)
        write_bytes(cx, lock, (Bytes){"\n", 1}, lock_path);
    return (TemporaryFolder){path, lock};
}

void temporary_folder_remove(TemporaryFolder folder)
{
    if (!folder.path)
        return;
    if (folder.lock >= 0)
        close(folder.lock);
    folder_remove(folder.path);
}

static void release_folder(void *folder)
{
    temporary_folder_remove(*(TemporaryFolder *)folder);
}

const char *folder_for_context(Context *cx)
{
    TemporaryFolder folder = temporary_folder_make(cx, NULL);
    cx_on_destroy(cx, release_folder, cx_copy(cx, &folder, sizeof folder));
    return folder.path;
}

const char *path_resolve(Context *cx, const char *path)
{
    char *resolved = realpath(path, NULL);
    const char *copy = resolved ? cx_format(cx, "%s", resolved) : NULL;
    free(resolved);
    return copy;
}
