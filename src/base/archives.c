#include "base/archives.h"

#include "base/arena.h"
#include "base/text.h"

#include <archive.h>
#include <archive_entry.h>
#include <string.h>

enum { BLOCK_BYTES = 1 << 16, BEST_DEFLATE_RATIO = 1032 };

/* libarchive takes names to be in the locale's encoding, and ours are UTF-8. */
#define NAMES_LOCALE "C.UTF-8"

static const char *complaint(Context *cx, struct archive *archive)
{
    const char *text = archive ? archive_error_string(archive) : NULL;
    return text ? cx_substring(cx, text, strcspn(text, "\n")) : "its parts do not fit together";
}

bool zip_recognizes(const uint8_t *bytes, size_t size_bytes)
{
    return bytes_start_with(bytes, size_bytes, "PK\3\4") || bytes_start_with(bytes, size_bytes, "PK\5\6");
}

/* Reading on past its end is what tests the checksum. */
static bool read_member(Context *cx, struct archive *archive, int64_t size_bytes, Bytes *content)
{
    char *bytes = cx_alloc_data(cx, (size_t)size_bytes + 1);
    *content = (Bytes){bytes, (size_t)size_bytes};
    return bytes && archive_read_data(archive, bytes, (size_t)size_bytes + 1) == size_bytes;
}

/* Lists the members, up to the `wanted` one if that is not NULL, which it reads. */
static NameList read_zip(Context *cx, const char *path, const char *wanted, Bytes *content)
{
    NameList names = {0};
    locale_t earlier = locale_enter(NAMES_LOCALE);
    struct archive *archive = archive_read_new();
    struct archive_entry *entry;
    int status = archive ? archive_read_support_format_zip_seekable(archive) : ARCHIVE_FATAL;
    if (status == ARCHIVE_OK)
        status = archive_read_open_filename(archive, path, BLOCK_BYTES);
    while (status == ARCHIVE_OK && !cx->failed && (status = archive_read_next_header(archive, &entry)) == ARCHIVE_OK) {
        const char *name = archive_entry_pathname(entry);
        vec_push(cx, &names, cx_format(cx, "%s", name ? name : ""));
        if (!wanted || strcmp(vec_last(names), wanted) != 0)
            continue;
        int64_t size_bytes = archive_entry_size(entry);
        bool is_possible = size_bytes / BEST_DEFLATE_RATIO <= file_size(path);
        status = is_possible && read_member(cx, archive, size_bytes, content) ? ARCHIVE_EOF : ARCHIVE_FATAL;
    }
    if (status != ARCHIVE_EOF || (wanted && !content->start))
        cx_fail(cx, "%s is damaged or cut off: %s", path, complaint(cx, archive));
    archive_read_free(archive);
    locale_leave(earlier);
    return names;
}

NameList zip_list(Context *cx, const char *path)
{
    enum { EMPTY_ARCHIVE_BYTES = 22 }; /* which libarchive does not recognise */
    file_note_read(cx, path);
    bool is_empty = file_size(path) == EMPTY_ARCHIVE_BYTES && strcmp(file_peek(cx, path, 0, 4), "PK\5\6") == 0;
    return is_empty ? (NameList){0} : read_zip(cx, path, NULL, NULL);
}

Bytes zip_extract(Context *cx, const char *path, const char *name)
{
    Bytes content = {0};
    read_zip(cx, path, name, &content);
    return cx->failed ? (Bytes){0} : content;
}

typedef struct Sink {
    Context *cx;
    BytesList pieces;
} Sink;

static la_ssize_t keep_piece(struct archive *archive, void *user, const void *bytes, size_t size_bytes)
{
    (void)archive;
    Sink *sink = user;
    void *copy = cx_try_alloc(sink->cx, size_bytes);
    if (copy)
        vec_push(sink->cx, &sink->pieces, (Bytes){memcpy(copy, bytes, size_bytes), size_bytes});
    return (la_ssize_t)size_bytes;
}

static bool write_member(struct archive *archive, const Member *member)
{
    struct archive_entry *entry = archive_entry_new();
    if (!entry)
        return false;
    archive_entry_set_pathname(entry, member->name);
    archive_entry_set_uname(entry, "root");
    archive_entry_set_gname(entry, "root");
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_size(entry, (la_int64_t)member->content.count);
    bool is_written = archive_write_header(archive, entry) >= ARCHIVE_WARN;
    archive_entry_free(entry);
    for (size_t done = 0; is_written && done < member->content.count; done += BLOCK_BYTES) {
        size_t count = member->content.count - done < BLOCK_BYTES ? member->content.count - done : BLOCK_BYTES;
        is_written = archive_write_data(archive, (const char *)member->content.start + done, count) >= 0;
    }
    return is_written;
}

BytesList members_encode(Context *cx, ArchiveFormat format, MemberList members)
{
    Sink sink = {.cx = cx};
    struct archive *archive = cx->failed ? NULL : archive_write_new();
    if (!archive) {
        cx_fail_for_memory(cx);
        return sink.pieces;
    }
    locale_t earlier = locale_enter(NAMES_LOCALE);
    if (format == FORMAT_TAR)
        archive_write_set_format_pax_restricted(archive);
    else if (archive_write_set_format_zip(archive) == ARCHIVE_OK)
        archive_write_zip_set_compression_store(archive);
    archive_write_set_bytes_in_last_block(archive, 1);
    bool is_written = archive_write_open(archive, &sink, NULL, keep_piece, NULL) == ARCHIVE_OK;
    vec_each (member, members)
        is_written = is_written && write_member(archive, member);
    if (!is_written || archive_write_close(archive) != ARCHIVE_OK)
        cx_fail(cx, "cannot make an archive: %s", complaint(cx, archive));
    archive_write_free(archive);
    locale_leave(earlier);
    return sink.pieces;
}
