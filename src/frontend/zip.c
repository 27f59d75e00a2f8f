/* An archive is its members, each after a local header; then a directory of them; then a record that says where the
 * directory is. A 32-bit field that is all ones stands for a 64-bit one in an extra ("zip64") record. */
#include "frontend/zip.h"

#include "base/text.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#define ZLIB_CONST
#include <zlib.h>

#define LOCAL_MARK "PK\3\4"
#define ENTRY_MARK "PK\1\2"
#define END_MARK "PK\5\6"
#define WIDE_END_MARK "PK\6\6"
#define LOCATOR_MARK "PK\6\7"

enum { LOCAL_BYTES = 30, ENTRY_BYTES = 46, END_BYTES = 22, WIDE_END_BYTES = 56, LOCATOR_BYTES = 20 };
enum { LONGEST_COMMENT_BYTES = 0xffff, WIDE_FIELDS = 1, WIDE_VERSION = 45, FIRST_DATE = 0x21 };
enum { STORED = 0, DEFLATED = 8, BEST_DEFLATE_RATIO = 1032, FLAG_ENCRYPTED = 1, FLAG_UTF8 = 0x800 };

typedef struct Archive {
    Context *cx;
    const char *path;
    uint64_t size_bytes;
} Archive;

bool zip_recognizes(const uint8_t *bytes, size_t size_bytes)
{
    return bytes_start_with(bytes, size_bytes, LOCAL_MARK) || bytes_start_with(bytes, size_bytes, END_MARK);
}

static uint64_t field(const uint8_t *record, size_t offset_bytes, size_t width_bytes)
{
    uint64_t value = 0;
    while (width_bytes--)
        value = value << 8 | record[offset_bytes + width_bytes];
    return value;
}

static Archive archive_at(Context *cx, const char *path)
{
    struct stat status;
    return (Archive){cx, path, stat(path, &status) == 0 ? (uint64_t)status.st_size : 0};
}

static bool fail_damaged(const Archive *archive, const char *reason)
{
    return cx_fail(archive->cx, "%s is damaged or cut off: %s", archive->path, reason);
}

/* NULL after an error, such as that the bytes do not start with `mark`. */
static const uint8_t *read_record(const Archive *archive, uint64_t offset_bytes, uint64_t size_bytes, const char *mark)
{
    bool fits = offset_bytes <= archive->size_bytes && size_bytes <= archive->size_bytes - offset_bytes;
    size_t read_bytes = size_bytes;
    const uint8_t *bytes = fits ? file_read_part(archive->cx, archive->path, (int64_t)offset_bytes, &read_bytes) : NULL;
    if (bytes && read_bytes == size_bytes && bytes_start_with(bytes, read_bytes, mark))
        return bytes;
    fail_damaged(archive, "its parts are not where its directory says");
    return NULL;
}

static const uint8_t *read_directory(const Archive *archive, uint64_t *size_bytes)
{
    uint64_t tail_bytes = LOCATOR_BYTES + END_BYTES + LONGEST_COMMENT_BYTES;
    tail_bytes = tail_bytes < archive->size_bytes ? tail_bytes : archive->size_bytes;
    const uint8_t *tail = read_record(archive, archive->size_bytes - tail_bytes, tail_bytes, "");
    int64_t at = (int64_t)tail_bytes - END_BYTES;
    while (tail && at >= 0 && !bytes_start_with(tail + at, END_BYTES, END_MARK))
        at--;
    if (!tail || at < 0) {
        fail_damaged(archive, "it lacks the directory that an archive ends with");
        return NULL;
    }
    uint64_t offset_bytes = field(tail + at, 16, 4);
    *size_bytes = field(tail + at, 12, 4);
    if (at >= LOCATOR_BYTES && bytes_start_with(tail + at - LOCATOR_BYTES, LOCATOR_BYTES, LOCATOR_MARK)) {
        const uint8_t *end =
            read_record(archive, field(tail + at - LOCATOR_BYTES, 8, 8), WIDE_END_BYTES, WIDE_END_MARK);
        if (!end)
            return NULL;
        *size_bytes = field(end, 40, 8);
        offset_bytes = field(end, 48, 8);
    }
    cx_release_data(archive->cx, tail);
    return read_record(archive, offset_bytes, *size_bytes, "");
}

static void read_wide_fields(ZipMember *member, const uint8_t *extras, size_t size_bytes)
{
    size_t at = 0;
    while (at + 4 <= size_bytes && field(extras, at, 2) != WIDE_FIELDS)
        at += 4 + field(extras, at + 2, 2);
    at += 4;
    uint64_t *const values[] = {&member->size_bytes, &member->packed_bytes, &member->offset_bytes};
    for (int i = 0; i < COUNT_OF(values); i++) {
        if (*values[i] == UINT32_MAX && at + 8 <= size_bytes) {
            *values[i] = field(extras, at, 8);
            at += 8;
        }
    }
}

/* Returns the entry's length, or 0 if there is no whole one. */
static size_t read_entry(Context *cx, const uint8_t *entry, size_t left_bytes, ZipMember *member)
{
    if (left_bytes < ENTRY_BYTES || !bytes_start_with(entry, left_bytes, ENTRY_MARK))
        return 0;
    size_t name_bytes = field(entry, 28, 2), extra_bytes = field(entry, 30, 2);
    size_t length = ENTRY_BYTES + name_bytes + extra_bytes + field(entry, 32, 2);
    if (length > left_bytes)
        return 0;
    *member = (ZipMember){.name = cx_substring(cx, (const char *)entry + ENTRY_BYTES, name_bytes),
                          .flags = (uint32_t)field(entry, 8, 2),
                          .method = (uint32_t)field(entry, 10, 2),
                          .checksum = (uint32_t)field(entry, 16, 4),
                          .packed_bytes = field(entry, 20, 4),
                          .size_bytes = field(entry, 24, 4),
                          .offset_bytes = field(entry, 42, 4)};
    read_wide_fields(member, entry + ENTRY_BYTES + name_bytes, extra_bytes);
    return length;
}

ZipMemberList zip_list(Context *cx, const char *path)
{
    Archive archive = archive_at(cx, path);
    ZipMemberList members = {0};
    uint64_t size_bytes = 0;
    file_note_read(cx, path);
    const uint8_t *directory = read_directory(&archive, &size_bytes);
    for (size_t at = 0, length; directory && at < size_bytes && !cx->failed; at += length) {
        ZipMember member;
        length = read_entry(cx, directory + at, size_bytes - at, &member);
        if (length)
            vec_push(cx, &members, member);
        else
            fail_damaged(&archive, "its directory is not a list of files");
    }
    return cx->failed ? (ZipMemberList){0} : members;
}

static uInt one_helping(uint64_t bytes)
{
    return bytes < INT_MAX ? (uInt)bytes : INT_MAX;
}

static const uint8_t *inflate_member(const Archive *archive, const ZipMember *member, const uint8_t *packed)
{
    uint8_t *bytes = cx_alloc_data(archive->cx, member->size_bytes + 1);
    z_stream stream = {.next_in = packed, .next_out = bytes};
    int status = bytes ? inflateInit2(&stream, -MAX_WBITS) : Z_MEM_ERROR;
    while (status == Z_OK) {
        stream.avail_in = one_helping(member->packed_bytes - (uint64_t)(stream.next_in - packed));
        stream.avail_out = one_helping(member->size_bytes + 1 - (uint64_t)(stream.next_out - bytes));
        status = inflate(&stream, Z_NO_FLUSH);
    }
    inflateEnd(&stream);
    cx_release_data(archive->cx, packed);
    if (status == Z_MEM_ERROR)
        cx_fail(archive->cx, "out of memory");
    else if (status != Z_STREAM_END || (uint64_t)(stream.next_out - bytes) != member->size_bytes)
        fail_damaged(archive, "its compressed data does not unpack");
    return archive->cx->failed ? NULL : bytes;
}

static bool check_member(const Archive *archive, const ZipMember *member)
{
    if (member->flags & FLAG_ENCRYPTED || (member->method != STORED && member->method != DEFLATED))
        return cx_fail(archive->cx, "%s is %s; save it again with numpy.savez or numpy.savez_compressed", archive->path,
                       member->flags & FLAG_ENCRYPTED ? "encrypted" : "compressed by another method than deflate");
    bool is_possible = member->method == STORED ? member->size_bytes == member->packed_bytes
                                                : member->size_bytes / BEST_DEFLATE_RATIO <= member->packed_bytes;
    return is_possible || fail_damaged(archive, "its directory gives a size that cannot be");
}

const uint8_t *zip_extract(Context *cx, const char *path, const ZipMember *member)
{
    Archive archive = archive_at(cx, path);
    const uint8_t *header =
        check_member(&archive, member) ? read_record(&archive, member->offset_bytes, LOCAL_BYTES, LOCAL_MARK) : NULL;
    if (!header)
        return NULL;
    uint64_t start = member->offset_bytes + LOCAL_BYTES + field(header, 26, 2) + field(header, 28, 2);
    const uint8_t *bytes = read_record(&archive, start, member->packed_bytes, "");
    if (bytes && member->method == DEFLATED)
        bytes = inflate_member(&archive, member, bytes);
    if (bytes && crc32_z(0, bytes, member->size_bytes) != member->checksum)
        fail_damaged(&archive, "its checksum does not match");
    return cx->failed ? NULL : bytes;
}

/* Writing. Every size takes its 64-bit form, so that archives of all sizes go one way. */

static void put(Text *record, uint64_t value, int width_bytes)
{
    for (int i = 0; i < width_bytes; i++, value >>= 8)
        text_append(record, &(char){(char)(value & 0xff)}, 1);
}

/* A local header is a directory's entry without some of the fields. */
static void put_header(Text *record, const ZipMember *member, bool in_directory)
{
    int wide_bytes = in_directory ? 24 : 16;
    text_add(record, in_directory ? ENTRY_MARK : LOCAL_MARK);
    put(record, WIDE_VERSION, in_directory ? 2 : 0);
    put(record, WIDE_VERSION, 2);
    put(record, FLAG_UTF8, 2);
    put(record, STORED, 2);
    put(record, FIRST_DATE << 16, 4); /* the same input gives the same bytes */
    put(record, member->checksum, 4);
    put(record, UINT64_MAX, 8);
    put(record, strlen(member->name), 2);
    put(record, 4 + (uint64_t)wide_bytes, 2);
    put(record, 0, in_directory ? 10 : 0); /* no comment, disk or attributes */
    put(record, UINT32_MAX, in_directory ? 4 : 0);
    text_add(record, member->name);
    put(record, WIDE_FIELDS, 2);
    put(record, (uint64_t)wide_bytes, 2);
    put(record, member->size_bytes, 8);
    put(record, member->size_bytes, 8);
    put(record, member->offset_bytes, in_directory ? 8 : 0);
}

static void put_end(Text *directory, uint64_t member_count, uint64_t offset_bytes)
{
    uint64_t size_bytes = directory->length;
    text_add(directory, WIDE_END_MARK);
    put(directory, WIDE_END_BYTES - 12, 8);
    put(directory, WIDE_VERSION << 16 | WIDE_VERSION, 4);
    put(directory, 0, 8);
    put(directory, member_count, 8);
    put(directory, member_count, 8);
    put(directory, size_bytes, 8);
    put(directory, offset_bytes, 8);

    text_add(directory, LOCATOR_MARK);
    put(directory, 0, 4);
    put(directory, offset_bytes + size_bytes, 8);
    put(directory, 1, 4);

    text_add(directory, END_MARK);
    put(directory, 0, 4);
    put(directory, UINT32_MAX, 4);
    put(directory, UINT64_MAX, 8);
    put(directory, 0, 2);
}

BytesList zip_encode(Context *cx, NameList names, BytesList contents)
{
    BytesList pieces = {0};
    Text directory = {.cx = cx};
    uint64_t offset_bytes = 0;
    for (int i = 0; i < names.count && !cx->failed; i++) {
        Bytes content = contents.items[i];
        ZipMember member = {names.items[i], content.count, .offset_bytes = offset_bytes,
                            .checksum = (uint32_t)crc32_z(0, content.start, content.count)};
        Text header = {.cx = cx};
        put_header(&header, &member, false);
        put_header(&directory, &member, true);
        vec_push(cx, &pieces, (Bytes){header.chars, header.length});
        vec_push(cx, &pieces, content);
        offset_bytes += header.length + content.count;
    }
    put_end(&directory, (uint64_t)names.count, offset_bytes);
    vec_push(cx, &pieces, (Bytes){directory.chars, directory.length});
    return pieces;
}
