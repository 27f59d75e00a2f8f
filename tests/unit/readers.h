/* Each kind of file that Tenon reads, taken as far as it goes without a C compiler, through the public API.
 * The fuzzer and the tests that replay its inputs or deny memory share this. */
#ifndef TENON_TESTS_READERS_H
#define TENON_TESTS_READERS_H

#include "tenon.h"

enum { SETUP_COUNT = 8 }; /* of a target and options, for models; the first is plain C */

/* The path's ending gives the kind: an array, ".target", or a model. `folder` takes the files that are built. */
TnStatus read_and_build(TnContext *context, const char *path, int setup, const char *folder);

#endif
