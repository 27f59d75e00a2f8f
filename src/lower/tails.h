/* The last tile of a loop whose length is an open size. */
#ifndef TENON_LOWER_TAILS_H
#define TENON_LOWER_TAILS_H

#include "ir/range.h"

/* The loop as two, of which the first has only whole tiles; NULL if that decides no guard. */
const Stmt *tail_cut_off(Context *cx, const Scope *scope, const Stmt *loop);

/* A branch for each number of rows or vectors that a tile in the statement may have, or NULL. `*copies` is how many
 * branches there may be, and then how many there are. */
const Stmt *tail_branches(Context *cx, const Scope *scope, const Stmt *stmt, int *copies);

#endif
