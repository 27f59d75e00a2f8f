/* The user's files that a job needs: a target's description, what is linked, and the headers that those mention. */
#ifndef TENON_TUNE_JOB_FILES_H
#define TENON_TUNE_JOB_FILES_H

#include "tune/job.h"

typedef struct PackedFile {
    const char *path; /* absolute, as it was where the job was made */
    Bytes contents;
} PackedFile;

typedef struct JobFiles {
    const char *target;        /* a built-in one, so never "host", or the path of a file */
    const char *configuration; /* the path of a file, or NULL */
    NameList links;
    Vec(PackedFile) files;
} JobFiles;

/* `text` is the `.tn` that the job compiles. */
JobFiles job_files_pack(Context *cx, const Job *job, const char *text);

/* Writes the files under `folder`, as they lay, and sets the job's target and links. */
bool job_files_unpack(Context *cx, const JobFiles *needed, const char *folder, Job *job);

#endif
