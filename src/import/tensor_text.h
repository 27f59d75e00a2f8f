/* A tensor's type, quantisation and elements as they stand in a graph, read and written.
 *
 *     type = element_type ["[" (integer | size_name), ... "]"] ["quantized" "(" scales "," zero_points ["," "axis=" n]
 * ")"] elements = number | "[" elements, ... "]" | "load" "(" path ")" | "base64" "(" string ")" */
#ifndef TENON_IMPORT_TENSOR_TEXT_H
#define TENON_IMPORT_TENSOR_TEXT_H

#include "import/importer.h"
#include "syntax/lexer.h"

/* Both return NULL after an error. `declared` is NULL if the constant has no type of its own, which only `load` allows.
 */
Tensor *parse_tensor_type(Lexer *lexer, const char *name); /* the lexer must read sizes */
Tensor *parse_constant(Lexer *lexer, const char *name, Tensor *declared);

const char *print_tensor_type(Context *cx, const Tensor *tensor);
const char *print_constant(Context *cx, const Tensor *tensor);

#endif
