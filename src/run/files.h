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
bool files_write(Context *cx, OutputFileList files);                /* and makes their folders */
bool file_write_at(Context *cx, const char *path, OutputFile file); /* its own path is only for messages */

bool folder_make(Context *cx, const char *path);     /* with its parents; it may exist already */
NameList folder_list(Context *cx, const char *path); /* sorted; empty if it cannot be read */
void folder_remove(const char *path);                /* with all that it holds; or a file */

/* It is locked while it is in use, so that the next one made beside it can remove it if its process was killed. */
typedef struct TemporaryFolder {
    const char *path; /* NULL after an error */
    int lock;
} TemporaryFolder;

TemporaryFolder temporary_folder_make(Context *cx, const char *parent); /* NULL for the system's place */
void temporary_folder_remove(TemporaryFolder folder);
const char *folder_for_context(Context *cx); /* a temporary one that goes when the context does */

#endif
