/* Zip archives, for NumPy's `.npz`, and tar files. */
#ifndef TENON_BASE_ARCHIVES_H
#define TENON_BASE_ARCHIVES_H

#include "base/file.h"

typedef struct Member {
    const char *name;
    Bytes content;
} Member;
typedef Vec(Member) MemberList;

typedef enum ArchiveFormat { FORMAT_ZIP, FORMAT_TAR } ArchiveFormat;

/* A whole archive, uncompressed, in pieces. The same members give the same bytes. */
BytesList members_encode(Context *cx, ArchiveFormat format, MemberList members);

bool zip_recognizes(const uint8_t *bytes, size_t size_bytes);
NameList zip_list(Context *cx, const char *path);
Bytes zip_extract(Context *cx, const char *path, const char *name); /* its start is NULL after an error */

#endif
