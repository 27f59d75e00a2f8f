/* Writing files and folders. Each function that can fail returns false or NULL, with an error that names the path. */
#ifndef TENON_RUN_FILES_H
#define TENON_RUN_FILES_H

#include "base/file.h"

typedef struct OutputFile {
    const char *path;
    const void *bytes;
    size_t size_bytes;
    bool executable;
    BytesList more;   /* follow `bytes`, so that a large file need not be held in one piece */
    const char *copy; /* if set, a file whose contents follow those */
} OutputFile;
typedef Vec(OutputFile) OutputFileList;

OutputFile text_file(const char *path, const char *text);
const char *path_join(Context *cx, const char *folder, const char *name);
const char *path_resolve(Context *cx, const char *path); /* absolute, without links; NULL, and no error, if absent */

bool file_write(Context *cx, OutputFile file);

/* No file is replaced until all are written in full, so a failure or an interrupt leaves the old ones as they were. */
bool files_publish(Context *cx, OutputFileList files);
bool file_publish_text(Context *cx, const char *path, const char *text);

bool folder_make(Context *cx, const char *path);                    /* with its parents; it may exist already */
const char *folder_make_temporary(Context *cx, const char *parent); /* NULL for the system's place */
NameList folder_list(Context *cx, const char *path);                /* in no order; empty if it cannot be read */
void folder_remove(const char *path);                               /* with all that it holds; or a file */

#endif
