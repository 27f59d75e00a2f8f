/* The user's files that a job needs: a target's description, what is linked, and the headers that those mention. */
#ifndef TENON_TUNE_LUGGAGE_H
#define TENON_TUNE_LUGGAGE_H

#include "tune/job.h"

typedef struct PackedFile {
    const char *path; /* absolute, as it was where the job was made */
    Bytes contents;
} PackedFile;

typedef struct Luggage {
    const char *target;        /* a built-in one, so never "host", or the path of a file */
    const char *configuration; /* the path of a file, or NULL */
    NameList links;
    Vec(PackedFile) files;
} Luggage;

/* `text` is the `.tn` that the job compiles. */
Luggage luggage_pack(Context *cx, const Job *job, const char *text);

/* Writes the files under `folder`, as they lay, and sets the job's target and links. */
bool luggage_unpack(Context *cx, const Luggage *luggage, const char *folder, Job *job);

#endif
