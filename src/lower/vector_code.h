/* What a vector loop is made of: the result of `lower_vectors`, which the emitter spells.
 *
 * All values of one loop have lanes of one width. A narrower integer is carried sign- or zero-extended, and a bool as a
 * mask. Whatever has no vector form, such as a gather or a guarded read, is done lane by lane on its own, so a vector
 * loop is never refused and is only as slow as its slowest part. */
#ifndef TENON_LOWER_VECTOR_CODE_H
#define TENON_LOWER_VECTOR_CODE_H

#include "ir/range.h"
#include "lower/lower.h"
#include "target/helper.h"

typedef enum VectorKind {
    VECTOR_SCALAR,      /* `expr`, as an operand that is no vector */
    VECTOR_SOURCE,      /* the address of the element `expr` of `buffer`, to read from; likewise */
    VECTOR_DESTINATION, /* the same, to store to */
    VECTOR_VARIABLE,    /* `buffer` */
    VECTOR_NUMBERS,
    VECTOR_BY_LANES, /* `expr`, computed beforehand for one lane after another */
    VECTOR_CAST,     /* the same bits */
    VECTOR_OPERATOR, /* `helper.op`, where C's own operator is right. A choice has a scalar condition, and is lazy */
    VECTOR_CALL,     /* of `helper` */
} VectorKind;

typedef struct Vector {
    VectorKind kind;
    Type type; /* of a lane */
    Helper helper;
    int count;
    const struct Vector *args[3];
    const Expr *expr;
    const Buffer *buffer;
    const int *numbers; /* one for each lane in use */
    int height;         /* of its tree, down to the values that are named */
    bool is_named;      /* it is computed beforehand, as it is used again or would nest too deep */
} Vector;

typedef enum VectorStepKind {
    STEP_BY_LANES, /* the whole statement, for one lane after another */
    STEP_DECLARE,  /* a local scalar, as a vector */
    STEP_ASSIGN,   /* `value`, to the variable that the statement stores to */
    STEP_STORE,    /* `value` is the call that does it */
    STEP_SCATTER,  /* `value`, to each lane's own place */
} VectorStepKind;

typedef struct VectorStep {
    VectorStepKind kind;
    const Stmt *stmt;
    const Vector *value;
} VectorStep;

typedef struct VectorLoop {
    const Stmt *loop;
    int64_t count, width;   /* lanes in use, and in a vector */
    const Expr *open_count; /* NULL, or how many are in use; then `count` is the most */
    int lane_bytes;
    BufferList locals;     /* scalars that are declared inside it, and so held as vectors */
    Vec(VectorStep) steps; /* in order; none if it stays scalar. Loops and branches that all lanes share have no step */
} VectorLoop;

Type vector_carrier(const VectorLoop *loop, Type type); /* the type of the lanes that hold `type` */
const char *vector_code_print(Context *cx, const Proc *lowered);
bool vector_code_verify(Context *cx, const VectorLoop *loop);

/* The rest is shared by the files of the pass. */

typedef struct Vectorizer {
    Context *cx;
    const LowerOptions *options;
    StmtList calls; /* all of the kernel's */
    const Scope *scope;
    VectorLoop *loop;
    Map values;              /* of this statement: expression -> Vector */
    bool has_many_constants; /* more than the vector registers could hold */
    bool is_guarded;         /* in a side of a choice that must not be evaluated otherwise */
} Vectorizer;

Vector *vector_new(Vectorizer *vectorizer, Vector vector);
Vector *vector_call(Vectorizer *vectorizer, Helper helper, const Vector *a, const Vector *b, const Vector *c);
Vector *vector_cast(Vectorizer *vectorizer, Type type, Vector *value);
Vector *vector_count(Vectorizer *vectorizer, int64_t count);
Helper vector_helper(const Vectorizer *vectorizer, Type type, Action action);
bool vector_has_own(const Vectorizer *vectorizer, Helper helper); /* the target has a body for it */
bool vector_varies(const VectorLoop *loop, const Expr *expr);
bool vector_has_carrier(const VectorLoop *loop, Type type);

/* NULL if it has a vector form. `whole` asks that of every part; else parts may be computed lane by lane. */
const char *vector_obstacle(Vectorizer *vectorizer, const Expr *expr, bool whole);
Vector *vector_value(Vectorizer *vectorizer, const Expr *expr);
void vector_remark(Vectorizer *vectorizer, const Expr *expr, const char *why_not);

bool vector_is_run(Vectorizer *vectorizer, const Expr *load); /* in memory, with each lane after the last */
const Expr *vector_stored_value(Vectorizer *vectorizer, const Stmt *store); /* before a store of halves rounds it */
const char *vector_load_obstacle(Vectorizer *vectorizer, const Expr *load);
Vector *vector_load(Vectorizer *vectorizer, const Expr *load);
VectorStep vector_store(Vectorizer *vectorizer, const Stmt *store);

#endif
