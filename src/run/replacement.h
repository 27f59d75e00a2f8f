/* Comparing the user's kernel with what it replaces, in the interpreter. */
#ifndef TENON_RUN_REPLACEMENT_H
#define TENON_RUN_REPLACEMENT_H

#include "compile/compile.h"
#include "run/program.h"

/* Fails if the kernel also does the work of a layer that still runs after it, as a copy of a fused kernel does. */
bool replacement_check_followers(Context *cx, const Replacement *replacement);

/* What the program's tensors hold on some cases, by their names. */
typedef struct Observed {
    Context *cx;
    int64_t case_count;
    Map tensors; /* with the data of all the cases */
} Observed;

bool program_observe(const Program *program, const Cases *inputs, Observed *observed);

/* Fails unless both give the same results. An input that was not observed is random. */
bool replacement_verify(const Replacement *replacement, const Observed *observed);

#endif
