/* What the parts of the kernel emitter share. */
#ifndef TENON_EMIT_EMITTER_H
#define TENON_EMIT_EMITTER_H

#include "emit/helpers.h"
#include "emit/kernel.h"
#include "ir/range.h"
#include "lower/passes.h"

struct CFile {
    Context *cx;
    LowerOptions options;
    Map names;      /* at file scope */
    Map overlapped; /* buffers */
    InstrList instrs;
    Text functions;
    bool uses_threads;
    bool simulates;         /* the target's accelerator */
    Map simulated_memories; /* -> their C names */
    bool speculates;        /* a kernel may read elements that nothing has written */
};

/* The vector loop being written. */
typedef struct Lanes {
    const Expr *var;
    int64_t count, width; /* lanes in use, and in a vector */
    int lane_bytes;
    BufferList scalars; /* declared inside it, and so held as vectors */
    bool one_by_one;    /* inside a scalar loop over the lanes */
} Lanes;

enum { MOST_LANES = 64, MOST_SCATTERED_RUNS = 4 };

typedef struct ScatteredRun {
    int64_t offset, length; /* in elements */
} ScatteredRun;

/* Where the lanes of a read lie: each at a place in one of a few runs, none longer than a vector. */
typedef struct Scattering {
    const Expr *origin;
    int run_count;
    ScatteredRun runs[MOST_SCATTERED_RUNS];
    int run_of_lane[MOST_LANES], place_of_lane[MOST_LANES];
} Scattering;

typedef struct Emitter {
    Context *cx;
    CFile *file;
    const Target *target;
    const char *function_name;
    Text *text;
    Text *tasks;       /* the functions of its parallel loops */
    Map names;         /* variable or buffer -> its C name */
    NameList in_scope; /* innermost last */
    const Scope *scope;
    Type index_type;     /* i32 or i64 */
    bool index_too_wide; /* something did not fit in it */
    ScratchLayout scratch;
    bool in_parallel;
    Lanes *lanes;
    const Stmt *body;
    int64_t micro_ops; /* that the function defines */
    bool is_recording; /* it writes the list of a micro-op kernel */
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

/* Lanes of the C variable that holds this buffer: 1 for a scalar variable, 0 for an array. */
int64_t emitter_variable_lanes(const Emitter *emitter, const Buffer *buffer);

Code code_call(Context *cx, const char *function, const Code *args, int count);
Code code_operator(Context *cx, Op op, const Code *args);
Code code_cast(Context *cx, const char *type, Code operand);

Code emit_scalar(Emitter *emitter, const Expr *expr);
const char *emit_address(Emitter *emitter, const Expr *load);
const Expr *emit_position(Emitter *emitter, const Expr *load);

/* The helpers of a rescale leave the clamping of its shift to the emitter, which can usually prove it needless. */
const Expr *emit_with_shift_in_range(const Emitter *emitter, const Expr *expr);

/* If this sum may and can be one fused multiply-add, gives the two factors and the addend. */
bool emit_fuses(const Emitter *emitter, const Expr *sum, int64_t lanes, const Expr *operands[3]);

void emit_stmt(Emitter *emitter, const Stmt *stmt);
void emit_block(Emitter *emitter, const Stmt *parent, int child);
void emit_plain_loop(Emitter *emitter, const Stmt *loop);
void emit_call(Emitter *emitter, const Stmt *call);
void emit_vector_loop(Emitter *emitter, const Stmt *loop);
void emit_vector_stmt(Emitter *emitter, const Stmt *stmt);
bool emit_find_scattering(Emitter *emitter, const Expr *load, Scattering *scattering);
void emit_parallel_loop(Emitter *emitter, const Stmt *loop);

/* These do nothing, and return false or NULL, for what is not an accelerator's. */
bool emit_device_let(Emitter *emitter, const Buffer *buffer);
bool emit_device_stmt(Emitter *emitter, const Stmt *stmt);
const Expr *emit_device_address(Emitter *emitter, const Expr *load); /* in its memory's rows */

#endif
