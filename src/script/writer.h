/* What the printers of expressions and statements share. */
#ifndef TENON_SCRIPT_WRITER_H
#define TENON_SCRIPT_WRITER_H

#include "ir/range.h"
#include "syntax/printer.h"

typedef struct ScriptWriter {
    Context *cx;
    Printer printer; /* the text, and the names in scope */
    const Proc *proc;
    const Scope *scope;
    StmtList loops;  /* around this point */
    int block_depth; /* how many of them are outside the innermost block */
} ScriptWriter;

const char *script_expr_text(ScriptWriter *writer, const Expr *expr);
const char *script_exprs_text(ScriptWriter *writer, const Expr *const *exprs, int count); /* with commas */
const char *script_number_text(Context *cx, Type type, Scalar value);                     /* without its type */
void script_write_call(ScriptWriter *writer, const Stmt *call);

#endif
