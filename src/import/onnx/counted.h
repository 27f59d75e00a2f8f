/* Results whose size depends on the data, as those of NonZero do. Such a tensor is kept at its bound, and its elements
 * come first along the axis; what follows them is padding, and holds anything. The graph therefore has fixed shapes.
 *
 * Its true shape, `OnnxValue.extents`, has a size for the count, which exists only while the model is read: it shows
 * which counts are equal, and stands for a tensor that holds the number. */
#ifndef TENON_IMPORT_ONNX_COUNTED_H
#define TENON_IMPORT_ONNX_COUNTED_H

#include "import/onnx/onnx.h"

/* counts.c */
int64_t count_new(OnnxImporter *importer, const View *number, int64_t bound);
bool size_is_count(const OnnxImporter *importer, int64_t size); /* or is made of one */
const View *count_view(OnnxImporter *importer, int64_t size);   /* i64, without axes; any other size will do too */
const View *counts_view(OnnxImporter *importer, const int64_t *sizes, int count);
Map *counts_in_reach(OnnxImporter *importer); /* by name, to make none twice; a branch or a loop has its own */

const int64_t *value_shape(const OnnxValue *value);
const View *value_validity(OnnxImporter *importer, const OnnxValue *value); /* bools that broadcast with it */
const View *value_filled(OnnxImporter *importer, const OnnxValue *value, double padding);
void node_give_counted(OnnxNode *node, const View *padded, const int64_t *extents);

/* The positions of a vector's true elements, padded with zeros, and how many there are. */
const View *true_positions(Builder *builder, const View *mask, const View **number);

/* counted.c. False if no count matters to the node, which is then still to be imported. */
bool node_import_counted(OnnxNode *node);

/* counted_edges.c */
bool values_are_counted(OnnxValueList values);
void onnx_counted_if(OnnxNode *node, const View *condition, const OnnxValueList *sides); /* as a trial gave them */
void onnx_add_count_outputs(OnnxImporter *importer, Map *names);

#endif
