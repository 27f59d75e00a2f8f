#include "base/file.h"

#include "base/limits.h"
#include "base/map.h"
#include "base/text.h"

#include <errno.h>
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
    cx->paths_read = cx_copy(cx, &(PathRead){cx_format(cx, "%s", path), cx->paths_read}, sizeof(PathRead));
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

static void append_utf8(Text *text, uint32_t code)
{
    static const uint8_t lead[] = {0x00, 0xc0, 0xe0, 0xf0};
    int extra = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    char bytes[4] = {(char)(lead[extra] | code >> (6 * extra))};
    for (int i = 1; i <= extra; i++)
        bytes[i] = (char)(0x80 | ((code >> (6 * (extra - i))) & 0x3f));
    text_append(text, bytes, (size_t)extra + 1);
}

static Text decode_utf16(Context *cx, const uint8_t *bytes, size_t size, bool big_endian)
{
    Text text = {.cx = cx};
    uint32_t high = 0;
    for (size_t i = 0; i + 1 < size; i += 2) {
        uint32_t unit = (uint32_t)bytes[i + !big_endian] << 8 | bytes[i + big_endian];
        if ((unit & 0xfc00) == 0xd800)
            high = unit & 0x3ff;
        else
            append_utf8(&text, (unit & 0xfc00) == 0xdc00 ? 0x10000 + (high << 10 | (unit & 0x3ff)) : unit);
    }
    return text;
}

static size_t plain_text(char *out, const uint8_t *bytes, size_t size)
{
    static const struct {
        const char *saved, *plain;
    } forms[] = {{"\r\n", "\n"},        {"\r", "\n"},         {"\xc2\xa0", " "},   {"\xe2\x80\xaf", " "},
                 {"\xe2\x80\x87", " "}, {"\xef\xbb\xbf", ""}, {"\xe2\x80\x8b", ""}};
    size_t length = 0;
    for (size_t i = 0; i < size;) {
        int form = bytes[i] == '\r' || bytes[i] >= 0x80 ? 0 : COUNT_OF(forms);
        while (form < COUNT_OF(forms) && !bytes_start_with(bytes + i, size - i, forms[form].saved))
            form++;
        if (form == COUNT_OF(forms)) {
            /* After ASCII, this byte is no UTF-8: it is the non-breaking space of Latin-1 and Windows. */
            bool is_space = bytes[i] == 0xa0 && (!length || (uint8_t)out[length - 1] < 0x80);
            out[length++] = (char)(is_space ? ' ' : bytes[i]);
            i++;
            continue;
        }
        if (*forms[form].plain)
            out[length++] = *forms[form].plain;
        i += strlen(forms[form].saved);
    }
    return length;
}

const Source *source_from_bytes(Context *cx, const char *path, const void *bytes, size_t size_bytes)
{
    const uint8_t *saved = bytes;
    bool long_enough = size_bytes >= 2;
    bool big_endian = long_enough && (bytes_start_with(saved, size_bytes, "\xfe\xff") || (!saved[0] && saved[1]));
    if (big_endian || (long_enough && (bytes_start_with(saved, size_bytes, "\xff\xfe") || (saved[0] && !saved[1])))) {
        Text decoded = decode_utf16(cx, saved, size_bytes, big_endian);
        saved = (const uint8_t *)text_string(&decoded);
        size_bytes = decoded.length;
    }
    if (size_bytes >= MAX_STREAM_BYTES || memchr(saved, 0, size_bytes)) {
        cx_fail(cx, "%s is %s", path,
                size_bytes >= MAX_STREAM_BYTES ? "too long: text may have 2 GB" : "not a text file");
        return NULL;
    }
    char *text = file_check_is_fetched(cx, path, saved, size_bytes) ? cx_alloc_data(cx, size_bytes + 1) : NULL;
    if (!text)
        return NULL;
    text[plain_text(text, saved, size_bytes)] = '\0';
    Source *source = cx_new(cx, Source);
    *source = (Source){cx_format(cx, "%s", path), text};
    return source;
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

bool path_has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}
