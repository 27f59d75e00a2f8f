/* Jobs and outcomes as bytes, for another process or machine with the same version of Tenon. */
#ifndef TENON_TUNE_PARCEL_H
#define TENON_TUNE_PARCEL_H

#include "tune/job.h"

/* With all the files that it needs. The results of these are from `cx_alloc_data`. */
Bytes parcel_of_job(Context *cx, const Job *job);

/* Runs the job, through `runner` if that is not NULL. If that cannot be done, the outcome says why. */
Bytes parcel_run(Context *cx, Bytes bytes, const char *runner);

Outcome parcel_outcome(Context *cx, Bytes bytes);

#endif
