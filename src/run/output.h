/* Puts a build's files in its folder, over only those that an earlier build wrote and nobody has edited. */
#ifndef TENON_RUN_OUTPUT_H
#define TENON_RUN_OUTPUT_H

#include "run/project.h"

/* `product` is a library or an archive, by its name; its path is NULL if there is none. */
void output_write(Context *cx, const char *folder, const BuildOptions *options, TnProject project,
                  const ModelFiles *model, OutputFile product);

#endif
