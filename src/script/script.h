/* TVMScript: reading its dense subset into kernels and instructions, and printing kernels in it.
 * The text is parsed, never executed. docs/tvmscript.md lists the subset. */
#ifndef TENON_SCRIPT_SCRIPT_H
#define TENON_SCRIPT_SCRIPT_H

#include "ir/stmt.h"

typedef struct ScriptModule ScriptModule;

typedef struct ScriptConstant {
    const Buffer *buffer;
    const void *data;
} ScriptConstant;
typedef Vec(ScriptConstant) ScriptConstantList;

/* A block's buffers in TVM's order: that of `T.reads` and `T.writes`, or else that of the text. */
typedef struct ScriptBlock {
    const char *name;
    NameList reads, writes;
} ScriptBlock;
typedef Vec(ScriptBlock) ScriptBlockList;

typedef struct ScriptKernel {
    const Proc *proc;
    ScriptConstantList constants; /* its last inputs */
    InstrList instrs;             /* one for each external call */
    NameList arguments;           /* the function's own parameters */
    Vec(int) positions;           /* of each of the kernel's parameters among them; -1 for a constant */
    ScriptBlockList blocks;
    const char *symbol; /* its `global_symbol`, or NULL */
    bool has_noalias;
} ScriptKernel;

bool script_recognizes(const Source *source);

/* These return NULL after an error. */
const ScriptModule *script_parse(Context *cx, const Source *source);
NameList script_function_names(Context *cx, const ScriptModule *module);

/* Without a name: the only function, or else `main`. */
const ScriptKernel *script_read_kernel(Context *cx, const ScriptModule *module, const char *maybe_name);

/* The kernel as it runs when the input and the output are one array: the first is copied to the second, and then read
 * from there. */
const Proc *script_in_place(Context *cx, const Proc *kernel, const Buffer *input, const Buffer *output);

/* The kernel with a local copy of a parameter, which transform_layout has made, as that parameter. */
const Proc *script_replace_parameter(Context *cx, const Proc *kernel, const Buffer *parameter, const Buffer *copy);

/* The two halves of a TensorIntrin. */
const Instr *script_read_instr(Context *cx, const char *name, const ScriptModule *description,
                               const ScriptModule *implementation);

/* `params` are the kernel's parameters other than `constants`, in the order wanted. */
const char *script_print(Context *cx, const Proc *kernel, BufferList params, ScriptConstantList constants);

#endif
