/* Jobs and outcomes as bytes, for another process or machine with the same version of Tenon. */
#ifndef TENON_TUNE_SERIALIZE_H
#define TENON_TUNE_SERIALIZE_H

#include "tune/job.h"

/* With all the files that it needs. The results of these are from `cx_alloc_data`. */
Bytes job_serialize(Context *cx, const Job *job);

/* Runs the job, through `runner` if that is not NULL. If that cannot be done, the outcome says why. */
Bytes job_run_serialized(Context *cx, Bytes bytes, const char *runner);

Outcome outcome_deserialize(Context *cx, Bytes bytes);

#endif
