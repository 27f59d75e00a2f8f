/* What the files that give a function its meaning share. After an error, expressions are poison and pointers NULL.
 *
 * An expression has the type that TVM gives it, so a loop variable appears as `i32(i)` or `i64(i)`. Where an index is
 * needed, `reader_as_index` takes those casts off again, and the two widths become one. A vector is an expression in
 * `lane`. */
#ifndef TENON_SCRIPT_READER_H
#define TENON_SCRIPT_READER_H

#include "ir/range.h"
#include "script/tree.h"

/* What a handle points at. That of a parameter has no buffer until the function describes it. */
typedef struct Storage {
    const char *name;
    const Buffer *buffer;
} Storage;

typedef struct DataType {
    Type type;
    int lanes;
} DataType;

/* One of TVM's buffers: a way to address some storage. */
typedef struct View {
    const char *name;
    DataType element;
    int rank;
    const Expr *shape[MAX_RANK], *strides[MAX_RANK], *offset; /* indices, counted in whole elements */
    Storage *storage;
    const struct View *parent; /* of a matched region, which starts at `origin`; else NULL */
    const Expr *origin[MAX_RANK];
} View;

typedef enum MeaningKind { MEANS_VALUE, MEANS_UNBOUND, MEANS_VIEW, MEANS_POINTER, MEANS_NODE } MeaningKind;

typedef struct Meaning {
    MeaningKind kind;
    const char *name;
    const Expr *value;
    int lanes; /* of a value; 0 for a scalar */
    Type type; /* of a variable that is not bound yet */
    const View *view;
    Storage *storage; /* of a pointer, or of a scalar parameter */
    const Node *node; /* a tuple or a string */
} Meaning;

/* A block with `T.init`, both ways. */
typedef struct Candidate {
    const Stmt *reduction, *spelt_out;
    const Expr *starts_once; /* must hold for the two to be the same */
} Candidate;

typedef struct Block {
    const char *name;
    NodeList reads, writes;
    NodeList loads; /* in the order of the text */
    bool has_children;
} Block;

typedef struct Reader {
    Context *cx;
    const ScriptModule *module;
    Vec(Meaning *) names; /* innermost last */
    int function_names;   /* how many of them are the parameters and their sizes */
    Vec(Loop) loops;      /* around this point */
    const Scope *scope;
    Block *block; /* the innermost, or NULL */
    const Expr *lane;
    int lanes; /* of the vectors in this statement; 0 until one is met */
    bool in_signature, is_intrinsic, is_speculative, needs_math_h;
    const Proc *description; /* while reading an intrinsic's implementation */
    int depth, steps;
    ExprList sizes;
    Vec(Storage *) params;
    Map buffer_names; /* of the parameters and constants */
    ScriptConstantList constants;
    Vec(Candidate) candidates;
    BufferList unplaced; /* of `T.alloc_buffer` */
    Vec(Instr *) instrs;
    NameList imported_c;
    ScriptBlockList blocks;
    const char *symbol;
    bool has_noalias;
} Reader;

/* names.c */
bool reader_refuse(Reader *reader, const Node *node, const char *format, ...) PRINTF_LIKE(3);
bool refuse_construct(Reader *reader, const Node *node); /* by its name, as outside the subset */
bool reader_descend(Reader *reader, const Node *node);   /* pair each call with `reader->depth--` */
Meaning *reader_find(const Reader *reader, const Node *name);
Meaning *reader_bind(Reader *reader, const Node *name, Meaning meaning);
const Node *reader_resolve(Reader *reader, const Node *node); /* looks through names of constants */
const char *reader_builtin(Reader *reader, const Node *node);
bool reader_calls(Reader *reader, const Node *node, const char *builtins); /* one of these, which spaces separate */
bool calls_method(const Node *node, const char *method);

/* Fills `given` in the order of `signature`, "shape dtype? scope?", with NULL for what is absent or None. */
bool read_arguments(Reader *reader, const Node *call, const char *signature, const Node **given);
NodeList read_list(Reader *reader, const Node *node); /* anything else is a list of one */
const char *read_string(Reader *reader, const Node *node);
bool data_type_named(Context *cx, const char *name, DataType *type);
DataType read_data_type(Reader *reader, const Node *maybe_node); /* float32 by default */
void read_annotation(Reader *reader, const Node *key, const Node *value);
void read_annotations(Reader *reader, const Node *maybe_dict);

/* values.c, functions.c */
const Expr *read_value(Reader *reader, const Node *node);
const Expr *read_index(Reader *reader, const Node *node); /* a scalar */
int64_t read_integer(Reader *reader, const Node *node);
const Expr *read_literal(Reader *reader, const Node *node, Type type); /* NULL unless it is one */
const Expr *read_function_call(Reader *reader, const Node *call);
const Expr *reader_as_index(Reader *reader, const Expr *value);
const Expr *reader_convert(Reader *reader, Type type, const Expr *value);
const Expr *apply_binary(Reader *reader, Op op, const Expr *a, const Expr *b);
const Expr *apply_symbol(Reader *reader, const Node *at, const char *symbol, const Expr *a, const Expr *b);
const Expr *apply_select(Reader *reader, const Expr *condition, const Expr *a, const Expr *b);
const Expr *reader_use_lanes(Reader *reader, const Node *node, int64_t lanes); /* gives `lane` */

/* views.c */
const View *read_view(Reader *reader, const Node *node);
const Expr *read_element(Reader *reader, const Node *indexed); /* a load from the storage */
const Expr *reader_storage_element(Reader *reader, const Storage *storage, const Expr *position);
void view_make_dense(Context *cx, View *view);

/* buffers.c. If `call` declares a buffer or allocates, binds `name` to it and adds any `let` to `out`. */
bool read_declaration(Reader *reader, const Node *name, const Node *call, StmtList *out);
void read_buffer_parameter(Reader *reader, const Node *name, const Node *annotation, Storage *storage);
Storage *read_pointer(Reader *reader, const Node *node);

/* statements.c, blocks.c, external.c */
void read_statement(Reader *reader, const Node *node, StmtList *out);
/* Computes the value now, into a new buffer. Returns its element. */
const Expr *reader_keep_value(Reader *reader, const char *name, const Expr *value, StmtList *out);
const Stmt *read_body(Reader *reader, const Node *body);
const Storage *region_storage(const Reader *reader, const Node *region); /* of `A[i, 0:4]` or `A`; else NULL */
void block_note_load(Reader *reader, const Node *indexed);
const Stmt *block_of(Context *cx, const Stmt *body, const char *name); /* a loop, as a sequence keeps no label */
const Stmt *read_block(Reader *reader, const Node *with);
const Proc *settle_reductions(Reader *reader, const Proc *proc);
const Stmt *read_external_call(Reader *reader, const Node *call);

typedef struct ExternalCall {
    const char *name, *result_type;
    NodeList arguments;
} ExternalCall;
ExternalCall read_external_heading(Reader *reader, const Node *call);
const char *external_prototype(Context *cx, const ExternalCall *call, NameList c_types);

typedef struct Pointer {
    const View *view; /* NULL if only the storage was named */
    Storage *storage;
    const Node *offset, *extent, *element; /* any may be NULL; `element` is of `T.address_of` */
    bool counts_from_view;                 /* else from the start of the storage */
    int mask;                              /* 1 reads, 2 writes, 0 does not say */
    Type as_type; /* the integer type that the address is wanted as; TYPE_INDEX for a pointer */
} Pointer;
bool read_pointer_argument(Reader *reader, const Node *node, Pointer *pointer); /* false if it is none */
const Expr *pointer_position(Reader *reader, const Pointer *pointer);           /* within its storage */

/* intrinsic.c, for an implementation. An address is a variable whose name is its C. */
const Stmt *read_intrinsic_call(Reader *reader, const Node *call);
const Expr *read_intrinsic_result(Reader *reader, const Node *call);
const Expr *read_intrinsic_address(Reader *reader, const Node *call);

/* placement.c, function.c */
const Proc *place_buffers(Reader *reader, const Proc *proc);
Reader reader_start(Context *cx, const ScriptModule *module);
Proc *read_function(Reader *reader, const Node *function); /* with the script's parameters, in their order */

#endif
