#include "base/file.h"

#include "base/limits.h"
#include "base/map.h"
#include "base/text.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

enum { PIPE_BLOCK_BYTES = 1 << 16 };

static const uint8_t *read_stream(Context *cx, const char *path, FILE *stream, size_t *size_bytes)
{
    struct stat status;
    bool known = fstat(fileno(stream), &status) == 0 && S_ISREG(status.st_mode);
    uint8_t *bytes = NULL;
    size_t size = 0;
    for (size_t capacity = known ? (size_t)status.st_size + 1 : PIPE_BLOCK_BYTES;; capacity *= 2) {
        if (size > MAX_STREAM_BYTES)
            cx_fail(cx, "%s gives more than 2 GB, which only an ordinary file may have", path);
        uint8_t *grown = size > MAX_STREAM_BYTES ? NULL : cx_alloc_data(cx, capacity);
        if (grown && size)
            memcpy(grown, bytes, size);
        if (bytes)
            cx_release_data(cx, bytes);
        if (!(bytes = grown))
            return NULL;
        size += fread(bytes + size, 1, capacity - size, stream);
        if (size < capacity)
            break;
    }
    *size_bytes = size;
    return ferror(stream) ? NULL : bytes;
}

typedef struct PathRead {
    const char *path;
    struct PathRead *earlier;
} PathRead;

NameList files_read_since(Context *cx, const PathRead *mark)
{
    NameList paths = {0};
    Map seen = {0};
    for (const PathRead *read = cx->paths_read; read != mark; read = read->earlier) {
        if (!map_get_name(&seen, read->path))
            vec_push(cx, &paths, read->path);
        map_put_name(cx, &seen, read->path, read);
    }
    return paths;
}

void file_note_read(Context *cx, const char *path)
{
    cx->paths_read = cx_make(cx, PathRead, cx_format(cx, "%s", path), cx->paths_read);
}

const uint8_t *file_read(Context *cx, const char *path, size_t *size_bytes)
{
    file_note_read(cx, path);
    FILE *stream = fopen(path, "rb");
    const uint8_t *bytes = stream ? read_stream(cx, path, stream, size_bytes) : NULL;
    if (!bytes)
        cx_fail(cx, "cannot read %s: %s", path, strerror(errno));
    if (stream)
        (void)fclose(stream);
    return bytes;
}

const uint8_t *file_read_part(Context *cx, const char *path, int64_t offset_bytes, size_t *size_bytes)
{
    uint8_t *bytes = cx_alloc_data(cx, *size_bytes + 1);
    FILE *stream = bytes ? fopen(path, "rb") : NULL;
    bool is_placed = stream && fseeko(stream, offset_bytes, SEEK_SET) == 0;
    if (is_placed)
        *size_bytes = fread(bytes, 1, *size_bytes, stream);
    if (!is_placed || ferror(stream))
        cx_fail(cx, "cannot read %s: %s", path, strerror(errno));
    if (stream)
        (void)fclose(stream);
    return cx->failed ? NULL : bytes;
}

int64_t file_size(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : -1;
}

const char *file_peek(Context *cx, const char *path, int64_t offset_bytes, size_t size_bytes)
{
    const uint8_t *bytes = file_size(path) > 0 ? file_read_part(cx, path, offset_bytes, &size_bytes) : NULL;
    return bytes ? (const char *)bytes : "";
}

const char *file_peek_all(Context *cx, const char *path)
{
    return file_peek(cx, path, 0, (size_t)file_size(path));
}

bool file_check_is_fetched(Context *cx, const char *path, const uint8_t *bytes, size_t size_bytes)
{
    static const char *const page_starts[] = {"<!doctype", "<html", "<head>", "<?xml", "<error>", "<!-- "};
    size_t start = bytes_start_with(bytes, size_bytes, "\xef\xbb\xbf") ? 3 : 0;
    while (start < size_bytes && bytes[start] && strchr(" \t\r\n", bytes[start]))
        start++;
    if (bytes_start_with(bytes + start, size_bytes - start, "version https://git-lfs"))
        return cx_fail(cx, "%s is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`", path);
    for (int i = 0; i < COUNT_OF(page_starts); i++) {
        size_t length = strlen(page_starts[i]);
        if (length <= size_bytes - start && !strncasecmp((const char *)bytes + start, page_starts[i], length))
            return cx_fail(cx, "%s is a web page or XML, as a failed download leaves; download the raw file", path);
    }
    return true;
}

/* NULL after an error. */
static const uint8_t *from_utf16(Context *cx, const char *path, const uint8_t *bytes, size_t *size_bytes)
{
    size_t room = 2 * *size_bytes, left = *size_bytes;
    char *in = (char *)bytes, *start = cx_alloc_data(cx, room), *out = start;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    bool is_open = (intptr_t)converter != -1;
    if (!is_open || !start || iconv(converter, &in, &left, &out, &room) == (size_t)-1)
        cx_fail(cx, "cannot read %s as UTF-16: %s", path, strerror(errno));
    if (is_open)
        iconv_close(converter);
    *size_bytes = (size_t)(out - start);
    return cx->failed ? NULL : (const uint8_t *)start;
}

/* Line ends and Unicode's spaces become the plain ones, and what has no width goes. */
static void copy_plain(char *out, const uint8_t *bytes, size_t size)
{
    static const char *const forms[][2] = {{"\r\n", "\n"},  {"\r", "\n"},   {"\u00a0", " "}, {"\u202f", " "},
                                           {"\u2007", " "}, {"\ufeff", ""}, {"\u200b", ""}};
    for (size_t i = 0; i < size;) {
        int form = bytes[i] == '\r' || bytes[i] >= 0x80 ? 0 : COUNT_OF(forms);
        while (form < COUNT_OF(forms) && !bytes_start_with(bytes + i, size - i, forms[form][0]))
            form++;
        if (form == COUNT_OF(forms)) {
            *out++ = (char)bytes[i++];
        } else {
            out = stpcpy(out, forms[form][1]);
            i += strlen(forms[form][0]);
        }
    }
}

const Source *source_from_bytes(Context *cx, const char *path, const void *bytes, size_t size_bytes)
{
    if (bytes_start_with(bytes, size_bytes, "\xff\xfe") || bytes_start_with(bytes, size_bytes, "\xfe\xff"))
        bytes = from_utf16(cx, path, bytes, &size_bytes);
    if (!bytes)
        return NULL;
    if (size_bytes >= MAX_STREAM_BYTES || memchr(bytes, 0, size_bytes)) {
        cx_fail(cx, "%s is %s", path,
                size_bytes >= MAX_STREAM_BYTES ? "too long: text may have 2 GB" : "not a text file in UTF-8");
        return NULL;
    }
    char *text = file_check_is_fetched(cx, path, bytes, size_bytes) ? cx_alloc_data(cx, size_bytes + 1) : NULL;
    if (!text)
        return NULL;
    copy_plain(text, bytes, size_bytes);
    return cx_make(cx, Source, cx_format(cx, "%s", path), text);
}

const Source *source_read(Context *cx, const char *path)
{
    size_t size_bytes = 0;
    const uint8_t *bytes = file_read(cx, path, &size_bytes);
    return bytes ? source_from_bytes(cx, path, bytes, size_bytes) : NULL;
}

const char *path_beside(Context *cx, const char *file, const char *path)
{
    const char *slash = strrchr(file, '/');
    return path[0] == '/' || !slash ? path : cx_format(cx, "%.*s/%s", (int)(slash - file), file, path);
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}
