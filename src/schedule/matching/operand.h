/* How an instruction's operand lies in memory, in terms of the instruction's sizes. */
#ifndef TENON_SCHEDULE_OPERAND_H
#define TENON_SCHEDULE_OPERAND_H

#include "ir/range.h"

const Scope *instr_scope(Context *cx, const Instr *instr); /* what is known of those sizes */

const Expr *operand_stride(Context *cx, const Buffer *operand, int dimension);
const Expr *operand_span(Context *cx, const Buffer *operand); /* from its first element to just after its last */

/* A condition under which no two of its elements lie in one place. */
const Expr *operand_is_spread_out(Context *cx, const Buffer *operand);

bool expr_reads_tensor(const Expr *expr); /* and not only scalars, which may be values */
bool load_looks_up(const Expr *load);     /* at a position that a tensor gives */
bool expr_reads_only(Context *cx, const Expr *value, BufferList buffers);

#endif
