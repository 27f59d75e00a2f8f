/* What the parts of the kernel emitter share. */
#ifndef TENON_EMIT_EMITTER_H
#define TENON_EMIT_EMITTER_H

#include "base/text.h"
#include "emit/kernel.h"
#include "ir/range.h"
#include "ir/size.h"
#include "lower/passes.h"
#include "lower/vector_code.h"

struct CFile {
    Context *cx;
    LowerOptions options;
    Map names;                 /* at file scope */
    Map overlapped, constants; /* buffers */
    Map defined_helpers;       /* by name */
    InstrList instrs;
    Text helpers, functions;
    bool uses_threads, uses_floats, uses_string_h, moves_words, copies_equal_bytes;
    bool simulates;         /* the target's accelerator */
    bool replays;           /* its calls */
    Map simulated_memories; /* -> their C names */
};

typedef struct Base Base;
typedef Vec(Base) BaseList;

typedef struct Emitter {
    Context *cx;
    CFile *file;
    const Target *target;
    const char *function_name;
    Text *text;
    Text *tasks;                 /* the functions of its parallel loops */
    Map names;                   /* variable or buffer -> its C name */
    Map read_names, store_names; /* buffer -> a pointer of its own for vectors and instructions: see hints.c */
    BaseList bases;              /* of the loop being written: see bases.c */
    NameList in_scope;           /* innermost last */
    const Scope *scope;
    Type index_type;     /* i32 or i64 */
    bool index_too_wide; /* something did not fit in it */
    ScratchLayout scratch;
    bool in_parallel;
    const Map *vector_loops;
    const VectorLoop *vectors;     /* the loop being written */
    const VectorStep *vector_step; /* its next */
    const Stmt *body;
    ExprList sizes;     /* the open ones, which are its last parameters */
    bool speculates;    /* it may read elements that nothing has written */
    int64_t micro_ops;  /* that the function defines */
    bool is_replayed;   /* what it writes runs only until the device's runtime can replay it */
    Map device_offsets; /* parameter -> a variable: where it is in the device's part of main memory */
    bool is_recording;  /* it writes the list of a micro-op kernel */
} Emitter;

/* C text, and how tightly it binds. */
typedef struct Code {
    const char *text;
    Precedence precedence;
} Code;

const char *emitter_bind(Emitter *emitter, const void *identity, const char *wanted);
const char *emitter_name(const Emitter *emitter, const void *identity);
const char *emitter_restrict(const Emitter *emitter, const Buffer *buffer); /* "restrict ", if it may be */
void cfile_use_instr(CFile *file, const Instr *instr);

/* These see that what they name is defined. */
const char *cfile_use_helper(CFile *file, Helper helper);
const char *cfile_use_type(CFile *file, Type type, int64_t lanes);
void cfile_use_c(CFile *file, const char *code); /* that a description or the user wrote */
NameList c_identifiers(Context *cx, const char *code);

const char *emit_initializer(Emitter *emitter, const Buffer *array); /* " = {0}" or "" */
void emit_hints(Emitter *emitter, const Buffer *buffer);
const char *emitter_pointer(const Emitter *emitter, const Buffer *buffer, bool to_store); /* for whole vectors */

Code code_operator(Context *cx, Op op, const Code *args);
Code code_cast(Context *cx, const char *type, Code operand);

Code emit_scalar(Emitter *emitter, const Expr *expr);
Code emit_helper_call(Emitter *emitter, Helper helper, const Code *args, int count);
Code emit_element_address(Emitter *emitter, const char *pointer, Type type, const Expr *position);
const char *emit_address(Emitter *emitter, const Expr *load);
const Expr *emit_position(Emitter *emitter, const Expr *load);

void emit_stmt(Emitter *emitter, const Stmt *stmt);
void emit_scalar_stmt(Emitter *emitter, const Stmt *stmt);
void emit_block(Emitter *emitter, const Stmt *parent, int child);
void emit_plain_loop(Emitter *emitter, const Stmt *loop);
bool emit_copy(Emitter *emitter, const Stmt *loop); /* false, with nothing written, unless it is one */
bool emit_skip(Emitter *emitter, const Stmt *loop, const char *var, Code end); /* likewise, for the loop's body */
bool emit_with_bases(Emitter *emitter, const Stmt *loop);                      /* likewise */
bool emit_near_address(Emitter *emitter, const Buffer *buffer, const Expr *position, Code *code); /* from one of them */
bool emit_has_tile_attributes(const Emitter *emitter, const Stmt *body);
void emit_call(Emitter *emitter, const Stmt *call);
void emit_vector_loop(Emitter *emitter, const Stmt *loop);
bool emit_vector_stmt(Emitter *emitter, const Stmt *stmt); /* false unless it is the next step of a vector loop */
void emit_parallel_loop(Emitter *emitter, const Stmt *loop);

/* These do nothing, and return false or NULL, for what is not an accelerator's. */
void emit_device_params(Emitter *emitter, BufferList params);
bool emit_device_let(Emitter *emitter, const Buffer *buffer);
bool emit_device_stmt(Emitter *emitter, const Stmt *stmt);
const Expr *emit_device_address(Emitter *emitter, const Expr *load); /* in its memory's rows */

#endif
