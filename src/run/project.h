/* The files that make a model's folder a library of some build system. */
#ifndef TENON_RUN_PROJECT_H
#define TENON_RUN_PROJECT_H

#include "run/toolchain.h"
#include "tenon.h"

/* Their paths are within the folder. */
OutputFileList project_files(Context *cx, TnProject project, const BuildOptions *options, const ModelFiles *files);

#endif
