/* What the readers of the different formats share. */
#ifndef TENON_IMPORT_IMPORTER_H
#define TENON_IMPORT_IMPORTER_H

#include "import/dimensions.h"
#include "script/script.h"

bool refuse_fixed_input(Context *cx, const FixedInput *fixed, const char *path, NameList inputs); /* as unknown */

const FixedInput *fixed_input_named(const ReadOptions *options, const char *name); /* NULL if there is none */
bool fix_input(Context *cx, const FixedInput *fixed, Tensor *input);               /* gives it its data */

bool graph_check_size(Context *cx, const Graph *graph); /* as it grows */

/* Names the layers that have no name after what they call: conv_0, conv_1, or just `blur` for a kernel called once. */
void name_layers(Context *cx, Graph *graph);

/* Text from a file goes into messages, JSON and comments, so it must be short UTF-8 without control characters. */
enum { MOST_NAME_BYTES = 1024 };
const char *printable_name(Context *cx, const char *text);

/* One obstacle, and the parts of the model that have it. */
typedef struct Problem {
    const char *subject, *noun, *reason;
    NameList places;
    bool is_last_listed; /* others were left out */
} Problem;
typedef Vec(Problem) ProblemList;

/* Moves the context's error, if it has one, to the list. It prints as "SUBJECT (NOUNs PLACE, PLACE): error". */
void problems_note(Context *cx, ProblemList *problems, const char *subject, const char *noun, const char *place);
const char *problems_text(Context *cx, ProblemList problems);

/* advice.c. `full_name` has an ONNX operator's domain. */
bool refuse_operator(Context *cx, const char *full_name, const char *name);
const char *advice_without_kernel(Context *cx, const char *full_name); /* NULL if a kernel can stand for it */
bool input_is_setting(const Tensor *input, bool has_others);           /* so that --const is advice worth giving */

/* The last kernel of this name in the files given to --with, which stands for an operator; or NULL. */
const Proc *supplied_kernel(Context *cx, const ReadOptions *options, const char *name);

/* Makes the layer a call of the kernel, whose sizes are bound from the layer's attributes, from the shapes of its
 * tensors and last from --dim. An output that is NULL gets a new tensor, named from `results`. */
bool layer_call_kernel(Context *cx, Layer *layer, const Proc *kernel, NameList results, Dimensions *dimensions);

bool onnx_recognizes(const uint8_t *bytes, size_t size_bytes);

/* It releases `bytes`, which come from `file_read`, once they are decoded. */
Graph *onnx_import(Context *cx, const char *path, const uint8_t *bytes, size_t size_bytes, const ReadOptions *options,
                   Dimensions *dimensions);

bool tflite_recognizes(const uint8_t *bytes, size_t size_bytes);
Graph *tflite_import(Context *cx, const char *path, const uint8_t *bytes, size_t size_bytes, const ReadOptions *options,
                     Dimensions *dimensions);

Graph *tvmscript_import(Context *cx, const Source *source, const ReadOptions *options, Dimensions *dimensions);
Tensor *script_constant_tensor(Context *cx, const ScriptConstant *constant);

#endif
