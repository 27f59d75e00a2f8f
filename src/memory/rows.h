/* A kernel cut down to a few rows of its output. A buffer's rows lie along its first axis that is longer than 1. */
#ifndef TENON_MEMORY_ROWS_H
#define TENON_MEMORY_ROWS_H

#include "ir/stmt.h"

/* A kernel that upsamples computes a period of several rows from the same few; for most, a period is one row. Period h
 * of the output needs the rows from stride * h + least to stride * h + most. With a stride of 0 it needs all. */
typedef struct Reach {
    int64_t stride, least, most;
} Reach;

typedef struct RowUse RowUse;

/* NULL, without an error, unless this unscheduled kernel can be sliced. */
const RowUse *rows_of(Context *cx, const Proc *kernel);
int64_t rows_period(const RowUse *use);
Reach rows_reach(const RowUse *use, const Buffer *buffer);

/* Computes `rows` periods of the output, from number `first_row` on. Each buffer with a stride shrinks to the rows
 * within reach. Those may run over either end of the original, and no row that the original has depends on them there.
 * The variables of `first_row` become sizes. */
const Proc *rows_slice(Context *cx, const RowUse *use, int64_t rows, const Expr *first_row);
int64_t rows_own_bytes(const RowUse *use, int64_t rows); /* of that kernel's outermost local buffers */

int64_t reach_rows(Reach reach, int64_t output_rows);
int64_t buffer_rows(const Buffer *buffer);
int64_t buffer_row_bytes(const Buffer *buffer);
Buffer *buffer_with_rows(Context *cx, const Buffer *buffer, int64_t rows);

/* Some rows of `whole`, which start at `row` of `buffer`. Without a row they are all of `buffer`. */
typedef struct RowWindow {
    const Buffer *whole, *buffer;
    const Expr *row;
} RowWindow;

const Stmt *rows_relocate(Context *cx, const Stmt *root, const Buffer *from, RowWindow to);

#endif
