/* What calls.c, copies.c and moves.c share. */
#ifndef TENON_SCHEDULE_LAYERS_WRITER_H
#define TENON_SCHEDULE_LAYERS_WRITER_H

#include "schedule/layers/mapping.h"
#include "schedule/tiling/loops.h"

typedef struct Writer {
    Mapper *mapper;
    const Plan *plan;
    const CallSite *site;
    Map *names;
    Map copies; /* by what they hold */
    StmtList before, after;
    bool has_failed;
} Writer;

const Expr *writer_loop(Writer *writer, Loops *loops, const char *name, int64_t extent);
const Stmt *writer_nest(Writer *writer, const Loops *loops, const Stmt *store);

/* Adds loops over the elements of one tile of the operand that are within the layer; without a use, takes the tile's
 * first point. */
Substitution writer_visit_tile(Writer *writer, Loops *loops, const OperandUse *use, const Expr *const *tiles);
const Expr *writer_at(const Writer *writer, const Substitution *point, const Expr *expr);

/* The value of each of those elements, and its position in the operand. Data on a slide goes row by row. */
const Expr *writer_visit(Writer *writer, Loops *loops, const OperandUse *use, const Expr *const *tiles,
                         const Expr **position);
Buffer *rows_new(Writer *writer, const Buffer *operand, const char *suffix, int64_t rows, int64_t length);
const Expr *rows_element(Context *cx, const Buffer *buffer, const Expr *row, const Expr *position);

/* Which row of its copy a tile has. With `loops`, the tiles are new loops. */
const Expr *writer_row(Writer *writer, const OperandUse *use, Loops *loops, const Expr **tiles);
const Stmt *writer_fill(Writer *writer, const Buffer *buffer, const Expr *value);
bool plan_cuts_reduction(const Plan *plan);

/* CallSites share a copy if they would make the same. */
const Buffer *writer_copy(Writer *writer, const OperandUse *use, int64_t length, int64_t alignment_bytes);

/* moves.c */
Buffer *writer_tile(Writer *writer, const Buffer *operand, int64_t length);      /* in the device, of whole rows */
const Stmt *writer_clear(Writer *writer, const Buffer *tile, const Expr *value); /* NULL if no instruction can */

/* Without a copy, straight from or to the operand's source. */
const Stmt *writer_move(Writer *writer, const Scope *scope, const Expr **tiles, const OperandUse *use,
                        const Buffer *tile, const Buffer *copy, bool stores);

#endif
