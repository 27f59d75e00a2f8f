/* Finding things in statements, and rebuilding statements with something changed. */
#ifndef TENON_IR_WALK_H
#define TENON_IR_WALK_H

#include "base/map.h"
#include "ir/stmt.h"

/* The parts of a sequence, a loop's body, or a branch's two sides. */
int stmt_child_count(const Stmt *stmt);
const Stmt *stmt_child(const Stmt *stmt, int position);

/* The expressions of this statement alone: bounds, condition, target and value, or arguments. */
int stmt_expr_count(const Stmt *stmt);
const Expr *stmt_expr(const Stmt *stmt, int position);

StmtList stmt_find_all(Context *cx, const Stmt *root, StmtKind kind);             /* outermost first, in order */
void stmt_collect(Context *cx, const Stmt *root, StmtKind kind, StmtList *found); /* adds those to a list */
const Stmt *stmt_find(const Stmt *root, StmtKind kind);                           /* the first, or NULL */
const Stmt *stmt_find_loop(const Stmt *root, const Expr *var);                    /* NULL if absent */
const Stmt *stmt_find_let(const Stmt *root, const Buffer *buffer);                /* likewise */
typedef bool StmtTest(const Stmt *stmt, const void *subject);
const Stmt *stmt_search(const Stmt *root, StmtTest *test, const void *subject); /* the first that passes, or NULL */
const Stmt *stmt_inside_loops(const Stmt *stmt);        /* the first statement on the way in that is no loop */
bool expr_moves_with(const Expr *expr, StmtList loops); /* it mentions the variable of one */
bool stmts_have(StmtList stmts, const Stmt *stmt);
bool stmt_contains(const Stmt *root, const Stmt *part);
bool stmt_mentions(const Stmt *root, const Expr *part);

/* The statements from `root` down to `part`, both included; empty if it is not there. */
StmtList stmt_path(Context *cx, const Stmt *root, const Stmt *part);
StmtList stmt_enclosing_loops(Context *cx, const Stmt *root, const Stmt *part); /* outermost first, without `part` */

/* An update both reads and writes its target. A call reads and writes what its meaning does. */
bool stmt_reads(const Stmt *root, const Buffer *buffer);
bool stmt_writes(const Stmt *root, const Buffer *buffer);
bool stmt_uses(const Stmt *root, const Buffer *buffer);
void stmt_collect_exprs(Context *cx, const Stmt *root, ExprKind kind, ExprList *found); /* as `expr_collect` */
BufferList stmt_buffers(Context *cx, const Stmt *root);                                 /* in order of first use */
void stmt_collect_buffers(Context *cx, const Stmt *root, BufferList *used); /* adds those that a list lacks */

/* One level: the same statement with each child, or each of its own expressions, mapped. */
typedef const Stmt *StmtRewrite(Context *cx, const Stmt *stmt, void *state);
const Stmt *stmt_map_children(Context *cx, const Stmt *stmt, StmtRewrite *map, void *state);
const Stmt *stmt_map_exprs(Context *cx, const Stmt *stmt, ExprRewrite *map, void *state);

/* Whole trees, from the leaves up. `stmt_rewrite_exprs` visits every node of every expression, store targets too. */
const Stmt *stmt_rewrite(Context *cx, const Stmt *root, StmtRewrite *rewrite, void *state);
const Stmt *stmt_rewrite_exprs(Context *cx, const Stmt *root, ExprRewrite *rewrite, void *state);
const Stmt *stmt_replace(Context *cx, const Stmt *root, const Stmt *from, const Stmt *to);
const Stmt *stmt_substitute(Context *cx, const Stmt *root, const Substitution *substitution);
const Stmt *stmt_replace_expr(Context *cx, const Stmt *root, const Expr *from, const Expr *to);
const Stmt *stmt_replace_buffer(Context *cx, const Stmt *root, const Buffer *from, const Buffer *to); /* of one rank */
const Stmt *stmt_replace_buffers(Context *cx, const Stmt *root, Map replacements);

/* In its body too, where that still uses the old one. */
const Proc *proc_replace_param(Context *cx, const Proc *proc, const Buffer *from, const Buffer *to);

/* A copy with new variables for its loops and new buffers for its `let`s, fit to stand beside the original. */
const Stmt *stmt_refresh(Context *cx, const Stmt *root);

#endif
