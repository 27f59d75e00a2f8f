/* Reading whole files. Each function returns NULL, with an error that names the path, on failure. */
#ifndef TENON_BASE_FILE_H
#define TENON_BASE_FILE_H

#include "base/vec.h"

typedef struct Bytes {
    const void *start;
    size_t count;
} Bytes;
typedef Vec(Bytes) BytesList;

/* The bytes are aligned to 64 and followed by a NUL. */
const uint8_t *file_read(Context *cx, const char *path, size_t *size_bytes);

/* So many bytes from an offset in a regular file, or as many as are there. */
const uint8_t *file_read_part(Context *cx, const char *path, int64_t offset_bytes, size_t *size_bytes);

/* For a look at a file that may not be there: so many bytes and a NUL, or "" if it is no regular file. Never NULL. */
const char *file_peek(Context *cx, const char *path, int64_t offset_bytes, size_t size_bytes);
const char *file_peek_all(Context *cx, const char *path);
int64_t file_size(const char *path); /* -1 if it is no regular file */

/* Fails, saying so, if the bytes are what a download leaves in place of a file: a Git LFS pointer or a web page. */
bool file_check_is_fetched(Context *cx, const char *path, const uint8_t *bytes, size_t size_bytes);

/* For dependency files, and so that no input is replaced: the paths read since `cx->paths_read` was `mark`, latest
 * first. */
NameList files_read_since(Context *cx, const struct PathRead *mark);
void file_note_read(Context *cx, const char *path); /* for one that is read in another way */

/* Text is UTF-8, or UTF-16 if its byte-order mark says so. It becomes UTF-8 with plain spaces and "\n". */
const Source *source_read(Context *cx, const char *path);
const Source *source_from_bytes(Context *cx, const char *path, const void *bytes, size_t size_bytes);

/* `path` as seen from the folder that holds `file`. */
const char *path_beside(Context *cx, const char *file, const char *path);
const char *path_name(const char *path);                          /* its last part */
bool path_has_extension(const char *path, const char *extension); /* such as ".npy", in either case */

#endif
