/* `tenon build`: a model's files, in the user's folder. */
#ifndef TENON_RUN_BUILD_H
#define TENON_RUN_BUILD_H

#include "run/project.h"

/* Writes NAME.c, NAME.h and NAME.json, the project's files, and for the other products libNAME.a, libNAME.so or
 * NAME.tar. On failure, writes nothing. `compiled_from` gets the sources and headers that went into a library. */
bool build_into(Context *cx, const Graph *graph, const BuildOptions *options, TnEmit kind, TnProject project,
                const char *folder, NameList *compiled_from);

#endif
