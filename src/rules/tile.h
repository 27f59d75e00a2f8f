/* The decisions behind a register tile. A tile is `vectors` vectors along the lane axis, by `rows[0] * rows[1]`
 * iterations of the row axes, and stays in registers for the whole reduction.
 *
 * Of two factors, the weights vary along the lanes and are the same for every row; the data varies along the rows. */
#ifndef TENON_RULES_TILE_H
#define TENON_RULES_TILE_H

#include "rules/planner.h"
#include "target/product.h"

typedef struct Tile {
    int lane_axis;
    int data, weights; /* accesses; `weights` is 0 if the term has no such factor */
    bool data_per_lane;
    const ProductInstr *product; /* or NULL */
    int64_t lanes, group;
    int group_axis;       /* the term that an instruction takes `group` of; -1 for those along which the data runs */
    int64_t window;       /* if above 1, the length of a term along which neighbouring rows read the same data */
    int64_t pace;         /* how far the window moves from one row to the next */
    bool holds_window;    /* its weights and its data stay in registers while it moves */
    bool rows_collide;    /* the data of all rows falls in one set of the first-level cache */
    bool rows_crowd;      /* or in a few, so that a line is gone before the next panel comes to it */
    int64_t near_vectors; /* the most whose weights stay in that cache from one tile to the next */

    /* Filled in by `tile_choose_shape`. */
    bool in_order; /* the core does one thing at a time */
    int64_t vectors;
    int64_t rows[2]; /* of the innermost row axis, and of the next */
} Tile;

/* False if no axis is worth putting in the lanes. */
bool tile_choose_lanes(const Planner *planner, const Nest *nest, Tile *tile);
bool tile_choose_product(const Planner *planner, const Nest *nest, Tile *tile);
void tile_choose_shape(const Planner *planner, int64_t vector_count, const int64_t row_extents[2], Tile *tile);

/* How many times each element of this access is used, for different elements of the target. */
int64_t nest_reuse(const Nest *nest, int access);
bool nest_reduces_along_memory(const Planner *planner, const Nest *nest);

#endif
