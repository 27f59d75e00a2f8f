/* Putting files where the user asked for them, without losing one of theirs. */
#ifndef TENON_RUN_PUBLISH_H
#define TENON_RUN_PUBLISH_H

#include "run/files.h"

/* How a text's format can end with a checksum, by which Tenon knows a file that it wrote and nobody has edited. */
typedef enum ChecksumForm { CHECKSUM_C, CHECKSUM_HASH, CHECKSUM_HTML } ChecksumForm;

OutputFile checksummed_file(Context *cx, const char *path, const char *text, ChecksumForm form);
const char *output_file_digest(Context *cx, OutputFile file);
const char *file_digest(Context *cx, const char *path);

bool file_is_unedited(Context *cx, const char *path); /* it ends with a checksum, which is right */

/* Whether what is now at the path of a `checksummed_file` has the same checksum, right or not. */
bool file_began_as(Context *cx, OutputFile file);

/* Fails if the context has read the file, or if it holds something and `is_ours` is false. */
bool file_check_may_replace(Context *cx, const char *path, bool is_ours);

/* No file is replaced until all are written in full, so a failure or an interrupt leaves the old ones as they were.
 * Each keeps the mode of the one that it replaces. The caller has checked that they may be replaced. */
bool files_publish(Context *cx, OutputFileList files);
bool file_publish(Context *cx, OutputFile file);

bool text_check_may_publish(Context *cx, const char *path); /* before long work: its folder is there, and so on */

/* With a checksum, and only over a file that has one. */
bool text_publish(Context *cx, const char *path, const char *text, ChecksumForm form);

#endif
