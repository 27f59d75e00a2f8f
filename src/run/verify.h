#ifndef TENON_RUN_VERIFY_H
#define TENON_RUN_VERIFY_H

#include "run/program.h"

/* Fails, naming the first kernel and element that differ, unless the program does what the definitions say. */
bool verify_program(const Program *program, const Cases *inputs);

/* Those that the user declared, and those of the target that the lowered graph calls. */
InstrList instrs_to_verify(Context *cx, const Graph *graph);

/* Fails, with the inputs and both results, unless each one's C does what its meaning says.
 * The sizes in the calls of `graph` are among those tried. It counts those whose opcodes the emulator lacks. */
bool verify_instrs(Context *cx, const Graph *graph, const BuildOptions *options, int *untested);

#endif
