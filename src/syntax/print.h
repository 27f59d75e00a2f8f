/* The IR as `.tn` text that parses back to the same program. */
#ifndef TENON_SYNTAX_PRINT_H
#define TENON_SYNTAX_PRINT_H

#include "base/text.h"
#include "ir/command.h"
#include "ir/stmt.h"

const char *print_expr(Context *cx, const Expr *expr);
const char *print_size(Context *cx, int64_t size);                /* see ir/size.h */
const char *print_stmt(Context *cx, const Stmt *stmt);            /* whole lines */
const char *print_buffer_type(Context *cx, const Buffer *buffer); /* f32[3, 4] */
const char *print_kernel(Context *cx, const Proc *proc);          /* in index notation where that says the same */
const char *print_kernel_loops(Context *cx, const Proc *proc);    /* with every loop written out */
const char *print_instr(Context *cx, const Instr *instr);

const char *print_string(Context *cx, const char *string); /* quoted */
const char *print_value(Context *cx, const Value *value);
const char *print_command(Context *cx, const Command *command);
const char *print_schedule(Context *cx, const char *kernel_name, CommandList steps);

#endif
