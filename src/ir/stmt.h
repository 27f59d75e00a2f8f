/* Statements, procedures and instructions. All are immutable: a rewrite returns a new tree that shares the rest.
 *
 *     stmt = stmt... | for var in begin..end stmt | if expr stmt else stmt | let buffer
 *          | buffer[expr, ...] = expr | buffer[expr, ...] op= expr | instr(expr, ...)
 *
 * Within a procedure no two loops share a variable, so a loop's variable is its handle, and no two `let`s share a
 * buffer. A `let` holds to the end of the sequence that it stands in, and its contents start undefined. */
#ifndef TENON_IR_STMT_H
#define TENON_IR_STMT_H

#include "base/map.h"
#include "ir/expr.h"

typedef struct Stmt Stmt;
typedef Vec(const Stmt *) StmtList;

/* A kernel. Its inputs are only read, and no two parameters overlap. */
typedef struct Proc {
    const char *name;
    BufferList params; /* inputs, then outputs */
    int input_count;
    ExprList sizes; /* symbolic sizes and strides, each at least 1, in order of first use; but no open ones */
    const Stmt *body;
    bool is_speculative; /* it may read elements that nothing has written, on which no result depends */
    bool is_whole;       /* it is a finished layer, with its epilogue and all that was fused into it */
    bool is_check;       /* unless its one output, an i32, is 0, a position is outside its tensor and the run ends */
    Location location;
    const Map *vector_loops; /* once it is lowered: loop -> VectorLoop, as in lower/vector_code.h */
} Proc;

/* Something that the hardware, or the user's C, can do. */
typedef struct Instr {
    /* Its operands are the parameters, in any order (`input_count` is 0); the body is what it does to them.
     * An operand of rank 0 that is only read is passed by value. */
    const Proc *meaning;
    const Expr *precondition; /* over the sizes; `true` if there is none */
    NameList declarations;    /* C at file scope, written once if the instruction is used */
    const char *c_template;   /* C statements, with {operand} and {size} to fill in */
    NameList value_names;     /* more to fill in: `let name = value` */
    ExprList values;          /* over the sizes and value operands, as the cost and the needs are */
    bool is_opaque;           /* its meaning says only which elements it reads and writes, not what it computes */
    bool is_hint;             /* it `does nothing`, as a prefetch */

    /* For an accelerator: see ir/device.h. */
    const char *queue;           /* NULL if the CPU carries it out */
    const struct Device *device; /* set on a target's own instructions */
    const Expr *cost_cycles;     /* NULL if not given */
    StmtList needs;              /* calls of controls: the configuration in which it must run */
    const char *micro_op;        /* the C function that issues a loop of these; NULL if it is issued alone */
    bool is_control;             /* it touches no data, and lowering alone places its calls */
} Instr;
typedef Vec(const Instr *) InstrList;

typedef enum StmtKind { STMT_SEQ, STMT_FOR, STMT_IF, STMT_LET, STMT_STORE, STMT_CALL } StmtKind;

/* clang-format off */
#define LOOP_KINDS(X) \
    X(LOOP_SERIAL,   "") \
    X(LOOP_UNROLLED, "unrolled") \
    X(LOOP_ROLLED,   "rolled") \
    X(LOOP_VECTOR,   "vector") \
    X(LOOP_PARALLEL, "parallel")
/* clang-format on */
typedef enum LoopKind { LOOP_KINDS(AS_ENUMERATOR) } LoopKind;

typedef struct Loop {
    const Expr *var, *begin, *end;
    LoopKind kind;
    /* Set by tensorize. The nest stays as it is, so analyses see through it; lowering turns it into a call. */
    const Instr *instr;
    const char
        *thread; /* set by bind, to a GPU's axis such as "threadIdx.x"; on any other machine it changes nothing */
    const Stmt *body;
} Loop;

typedef struct Branch {
    const Expr *condition;
    const Stmt *then, *otherwise; /* never NULL: an absent side is an empty sequence */
} Branch;

typedef struct Store {
    const Expr *target; /* an EXPR_LOAD */
    const Expr *value;
    bool updates; /* target = op(target, value), where `value` does not read the target's buffer */
    Op op;
} Store;

typedef struct Call {
    const Instr *instr;
    /* One per operand (the load of its first element, or a value), then one per size. */
    ExprList args;
} Call;

struct Stmt {
    StmtKind kind;
    const char *label; /* the name of a stage. A store always has one: by default its buffer's name */
    Location location;
    union {
        StmtList seq; /* flat, and never of one statement */
        Loop loop;
        Branch branch;
        const Buffer *buffer;
        Store store;
        Call call;
    };
};

/* New statements take `cx->blame` as their location. After an error they are empty sequences, or empty loops. */
const Stmt *stmt_empty(void);
const Stmt *stmt_seq(Context *cx, StmtList parts);
const Stmt *stmt_then(Context *cx, const Stmt *first, const Stmt *second);
const Stmt *stmt_for(Context *cx, Loop loop);
const Stmt *stmt_loop(Context *cx, const Expr *var, const Expr *extent, const Stmt *body); /* serial, from 0 */
const Stmt *stmt_nest(Context *cx, int count, const Expr *const *vars, const Expr *const *extents, const Stmt *body);
const Stmt *stmt_if(Context *cx, const Expr *condition, const Stmt *then, const Stmt *otherwise);
const Stmt *stmt_guard(Context *cx, const Expr *condition, const Stmt *then);
const Stmt *stmt_let(Context *cx, const Buffer *buffer);
const Stmt *stmt_store(Context *cx, const Expr *target, const Expr *value);
const Stmt *stmt_update(Context *cx, const Expr *target, Op op, const Expr *value);
const Stmt *stmt_call(Context *cx, const Instr *instr, ExprList args);

const Expr *branch_condition_for(Context *cx, const Stmt *branch, const Stmt *side); /* negated for `else` */
const Expr *store_whole_value(Context *cx, const Store *store);                      /* with an update spelt out */

/* Copies that keep the label and location. */
Stmt *stmt_clone(Context *cx, const Stmt *stmt); /* to change before it is first used */
const Stmt *stmt_labelled(Context *cx, const Stmt *stmt, const char *label);
const Stmt *loop_with_body(Context *cx, const Stmt *loop, const Stmt *body);

/* Any statement, seen as a sequence. */
int stmt_count(const Stmt *stmt);
const Stmt *stmt_at(const Stmt *stmt, int position);
bool stmt_is_empty(const Stmt *stmt);
bool stmt_is_guard(const Stmt *stmt); /* a branch without `else` */

const char *loop_kind_name(LoopKind kind);
bool stmt_is_unmarked_loop(const Stmt *stmt);
bool stmt_is_counted_loop(Context *cx, const Stmt *stmt);    /* unmarked, from 0 to a positive constant */
const Expr *loop_extent(Context *cx, const Stmt *loop);      /* simplified */
int64_t loop_constant_extent(Context *cx, const Stmt *loop); /* -1 if it is not constant */

const Proc *proc_with_body(Context *cx, const Proc *proc, const Stmt *body);
const Proc *proc_named(Context *cx, const Proc *proc, const char *name);

/* Substitutes values for some or all of the sizes, in shapes too. */
const Proc *proc_bind_sizes(Context *cx, const Proc *proc, const Substitution *values);

const Instr *instrs_find(InstrList instrs, const char *name); /* NULL if absent */
bool instr_takes_value(const Instr *instr, int operand);
bool instr_refuse_opaque(Context *cx, const Instr *instr, const char *action); /* "test it" */

/* What a call does, as loops over the caller's buffers. */
const Stmt *call_meaning(Context *cx, const Stmt *call);

#endif
