/* Expressions: immutable and hash-consed, so two are structurally equal exactly when they are the same pointer.
 *
 *     expr = constant | variable | buffer[expr, ...] | type(expr) | op(expr, ...) | op[variable, ...](expr)
 *
 * Constructors check types and fold constants. After an error they return a poison node. */
#ifndef TENON_IR_EXPR_H
#define TENON_IR_EXPR_H

#include "base/limits.h"
#include "base/vec.h"
#include "ir/op.h"

#define MEMORY_REGISTER "register"
#define MEMORY_STACK "stack"
#define MEMORY_WORKSPACE "workspace"

typedef struct Expr Expr;
typedef Vec(const Expr *) ExprList;

/* A dense, row-major array; rank 0 is a scalar. Its address is its identity, and it never changes once it is in use. */
typedef struct Buffer {
    const char *name;
    uint32_t serial;
    Type type;
    int rank;
    const Expr *shape[MAX_RANK];
    const char *memory;            /* NULL leaves the choice to lowering */
    int alignment_bytes;           /* 0: that of an element. On an instruction's operand, what it requires */
    const Expr *strides[MAX_RANK]; /* of a parameter: all NULL, or constants and (an instruction's) sizes */
    int64_t offset_bytes;          /* within its memory, once lowering has placed it; else -1 */
    int within;                    /* if not 0, no element is greater in size. On an operand, what it requires */
    const struct Range *values;    /* bounds on a constant's elements, given just before lowering; else NULL */
} Buffer;
typedef Vec(const Buffer *) BufferList;

typedef enum ExprKind { EXPR_POISON, EXPR_CONST, EXPR_VAR, EXPR_LOAD, EXPR_CAST, EXPR_OP, EXPR_REDUCE } ExprKind;

/* An EXPR_VAR is a loop variable or a symbolic size, of type index. Each is distinct; its name is only for printing.
 * An EXPR_REDUCE has its term in args[0], and in the other args the variables of the enclosing loops that it runs over:
 * see ir/reduction.h. */
struct Expr {
    ExprKind kind;
    Type type;
    Op op; /* of EXPR_OP and EXPR_REDUCE */
    uint32_t serial;
    int size;   /* in nodes, counted as a tree */
    int height; /* 1 for a leaf */
    int count;
    bool is_open;            /* it mentions a size that is known only at run time: see ir/size.h */
    const Expr *const *args; /* subscripts or operands */
    union {
        Scalar value;
        const char *name;
        const Buffer *buffer;
    };
};

/* `shape` holds `rank` index expressions. The caller may set the other fields before the buffer is first used. */
Buffer *buffer_new(Context *cx, const char *name, Type type, int rank, const Expr *const *shape);
Buffer *buffer_clone(Context *cx, const Buffer *buffer); /* the same, with a new identity */
Buffer *buffer_reshaped(Context *cx, const Buffer *buffer, int rank, const Expr *const *shape); /* likewise */
int64_t buffer_elements(const Buffer *buffer); /* -1 while a size is symbolic */
int64_t buffer_bytes(const Buffer *buffer);    /* likewise */
bool buffer_same_shape(const Buffer *a, const Buffer *b);
bool buffer_in(const Buffer *buffer, const char *memory);
int buffers_find(BufferList buffers, const Buffer *buffer); /* -1 if absent */

const Expr *expr_poison(void);
const Expr *expr_const(Context *cx, Type type, Scalar value);
const Expr *expr_int(Context *cx, Type type, int64_t value); /* converted, if `type` is a float */
const Expr *expr_index(Context *cx, int64_t value);
const Expr *expr_bool(Context *cx, bool value);
const Expr *expr_var(Context *cx, const char *name); /* a new variable on each call */

/* A subscript of an integer data type (a gather) is converted to an index and clamped into its dimension. */
const Expr *expr_load(Context *cx, const Buffer *buffer, const Expr *const *subscripts);
const Expr *expr_checked_subscript(Context *cx, const Expr *data, const Expr *extent); /* see ir/positions.h */
const Expr *expr_cast(Context *cx, Type type, const Expr *operand);
const Expr *expr_op(Context *cx, Op op, const Expr *const *operands);
const Expr *expr_unary(Context *cx, Op op, const Expr *a);
const Expr *expr_binary(Context *cx, Op op, const Expr *a, const Expr *b);
const Expr *expr_select(Context *cx, const Expr *condition, const Expr *a, const Expr *b);

/* Runs over every variable that occurs in `over`, so substituting for a loop's variable keeps a reduction right. */
const Expr *expr_reduce(Context *cx, Op op, const Expr *term, const Expr *const *over, int over_count);

const Expr *expr_add(Context *cx, const Expr *a, const Expr *b);
const Expr *expr_sub(Context *cx, const Expr *a, const Expr *b);
const Expr *expr_mul(Context *cx, const Expr *a, const Expr *b);
/* For an f32 `a / c`, where 1 / c is a normal number: `a * (1 / c)`, which rounds once more. Else `expr`. */
const Expr *expr_times_reciprocal(Context *cx, const Expr *expr);
const Expr *expr_and(Context *cx, const Expr *a, const Expr *b);
const Expr *expr_with(Context *cx, Op op, const Expr *a, int64_t b); /* `b` takes the type of `a` */
const Expr *clamp_between(Context *cx, const Expr *value, int64_t least, int64_t most);

/* The same node over other arguments. */
const Expr *expr_rebuild(Context *cx, const Expr *expr, const Expr *const *args);

ExprList expr_args(const Expr *expr);
bool expr_is_op(const Expr *expr, Op op);
bool expr_is_division(const Expr *expr);             /* a quotient or a remainder */
bool expr_is_choice(const Expr *expr);               /* its first operand decides which others are evaluated */
bool expr_is_int(const Expr *expr, int64_t value);   /* an integer, index or bool constant of this value */
bool expr_get_int(const Expr *expr, int64_t *value); /* false unless it is such a constant */
bool expr_divides_by_constant(const Expr *expr, Op op, int64_t *divisor); /* `op` is / or %, by a positive one */
bool expr_contains(const Expr *expr, const Expr *part);
bool expr_contains_any(const Expr *expr, ExprList parts);
bool expr_any(const Expr *expr, bool (*test)(const Expr *node)); /* it, or any node within it */
bool expr_reads(const Expr *expr, const Buffer *buffer);
const Expr *expr_find(const Expr *expr, ExprKind kind);      /* the first, outermost node of this kind, or NULL */
const Expr *expr_parent(const Expr *expr, const Expr *part); /* of its first occurrence, or NULL */
int exprs_find(ExprList exprs, const Expr *expr);            /* -1 if absent */

ExprList expr_find_all(Context *cx, const Expr *expr, ExprKind kind);             /* each once, in order of first use */
void expr_collect(Context *cx, const Expr *expr, ExprKind kind, ExprList *found); /* adds those that a list lacks */
ExprList conjuncts_of(Context *cx, const Expr *condition);                /* `a and b` gives a, b; `true` nothing */
const Expr *conjunction_of(Context *cx, ExprList parts);                  /* its inverse */
void expr_conjuncts(Context *cx, const Expr *condition, ExprList *parts); /* adds those to a list */

/* Rebuilds from the leaves up; `rewrite` gets each node with its arguments already rewritten. */
typedef const Expr *ExprRewrite(Context *cx, const Expr *expr, void *state);
const Expr *expr_rewrite(Context *cx, const Expr *expr, ExprRewrite *rewrite, void *state);
const Expr *expr_map_args(Context *cx, const Expr *expr, ExprRewrite *map, void *state); /* one level only */

/* Replaces every `from` (any expression, usually a variable) by its `to`, all at once. */
typedef struct Substitution {
    ExprList from, to;
} Substitution;
void substitution_add(Context *cx, Substitution *substitution, const Expr *from, const Expr *to);
const Expr *expr_substitute(Context *cx, const Expr *expr, const Substitution *substitution);
const Expr *expr_replace(Context *cx, const Expr *expr, const Expr *from, const Expr *to);

/* `expr`, which is written in the variables that subscript the load `element`, at the subscripts of `other`. */
const Expr *expr_at_element(Context *cx, const Expr *expr, const Expr *element, const Expr *other);

/* The position of a load's element from the start of its buffer, in elements, not yet simplified. */
const Expr *expr_flat_position(Context *cx, const Expr *load);
const Expr *expr_load_flat(Context *cx, const Buffer *buffer, const Expr *position); /* its inverse */

#endif
