#ifndef TENON_RUN_OBJECT_FILE_H
#define TENON_RUN_OBJECT_FILE_H

#include <stdint.h>

typedef struct ObjectSizes {
    int64_t code_bytes;
    int64_t static_data_bytes; /* writable */
} ObjectSizes;

/* Those of an ELF object; zeros for any other kind of file. */
ObjectSizes object_file_sizes(const char *path);

#endif
