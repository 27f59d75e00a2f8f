/* Zip archives, as far as NumPy's `.npz` needs them: members that are stored or deflated, of any size. */
#ifndef TENON_FRONTEND_ZIP_H
#define TENON_FRONTEND_ZIP_H

#include "base/file.h"

typedef struct ZipMember {
    const char *name;
    uint64_t size_bytes, packed_bytes, offset_bytes;
    uint32_t checksum, method, flags;
} ZipMember;
typedef Vec(ZipMember) ZipMemberList;

bool zip_recognizes(const uint8_t *bytes, size_t size_bytes);

/* These read only the parts of the file that they need. */
ZipMemberList zip_list(Context *cx, const char *path);
const uint8_t *zip_extract(Context *cx, const char *path, const ZipMember *member); /* NULL after an error */

/* A whole archive, in pieces that share the bytes of `contents`, which has one entry for each name. */
BytesList zip_encode(Context *cx, NameList names, BytesList contents);

#endif
