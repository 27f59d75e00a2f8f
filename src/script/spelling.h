/* TVM's words for Tenon's types, operations and loops, which the reader and the printer share. */
#ifndef TENON_SCRIPT_SPELLING_H
#define TENON_SCRIPT_SPELLING_H

#include "ir/range.h"

#define SPECULATIVE_ATTRIBUTE "tenon.speculative"

const char *script_loop_name(LoopKind kind); /* "vectorized" */

/* May this index be computed in `type`? One that depends on a symbolic size is trusted to fit, as TVM trusts it. */
bool script_index_fits(Context *cx, const Scope *scope, const Expr *index, Type type);

/* Of `T.name(...)`. */
const char *script_op_name(Op op); /* NULL if there is none */
bool script_op_named(const char *name, Op *op);

#endif
