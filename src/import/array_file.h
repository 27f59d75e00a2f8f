/* The files that hold a tensor's values: `.npy`, a `.npz` archive of those, or the raw elements.
 * NumPy's two are known by their content; raw bytes only by the extension, `.bin` or `.raw`. */
#ifndef TENON_IMPORT_ARRAY_FILE_H
#define TENON_IMPORT_ARRAY_FILE_H

#include "base/file.h"
#include "graph/graph.h"

/* Of an archive, it takes the array called `maybe_name`, or else the only one. Raw bytes need `maybe_declared` for
 * their type and shape. The result is named after where it came from. NULL after an error. */
Tensor *array_file_read(Context *cx, const char *path, const char *maybe_name, const Tensor *maybe_declared);

/* One array for each of the `declared`, from the path in the same position. An archive that is given for several has
 * them by name, or in order if it has no names. Raw bytes are one case, or a stack of `raw_cases`. */
TensorList array_files_read_inputs(Context *cx, NameList paths, TensorList declared, int64_t raw_cases);

bool array_file_is_at(Context *cx, const char *path); /* by its extension or its content */

bool array_file_is_archive(const char *path); /* as one to be written */

/* A file's bytes, in the format that its extension asks for. Only an archive takes more than one tensor. */
BytesList array_file_encode(Context *cx, const char *path, TensorList tensors);

#endif
