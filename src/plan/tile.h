/* The decisions behind a register tile. A tile is `vectors` vectors along the lane axis, by `rows[0] * rows[1]`
 * iterations of the row axes, and stays in registers for the whole reduction.
 *
 * Of two factors, the weights vary along the lanes and are the same for every row; the data varies along the rows. */
#ifndef TENON_PLAN_TILE_H
#define TENON_PLAN_TILE_H

#include "plan/planner.h"
#include "schedule/matching/product.h"

typedef struct Tile {
    int lane_axis;
    int data, weights; /* accesses; `weights` is 0 if the term has no such factor */
    bool data_per_lane;
    int64_t lanes, registers;
    int widening; /* the operations that make a vector of weights out of stored ones, beside their load */

    /* An instruction takes the place of a vector's multiply-add. It takes `height` rows and `group` terms at once. */
    const ProductInstr *product; /* or NULL */
    int64_t height, group;
    int group_axis;       /* the term that it takes `group` of; -1 for those along which the data runs */
    bool packs_data;      /* it cannot read the data where that lies, or would waste too much of itself there */
    bool has_short_calls; /* it takes fewer rows too, so the last ones need no padding */
    double cost;          /* in issue slots, for each product of the definition */

    int64_t products;  /* of the whole nest */
    bool copies_rows;  /* each with code of its own */
    int64_t window;    /* if above 1, the length of a term along which neighbouring rows read the same data */
    int64_t pace;      /* how far the window moves from one row to the next */
    bool holds_window; /* its weights and its data stay in registers while it moves */
    bool rows_collide; /* the data of all rows falls in one set of the first-level cache */
    bool rows_crowd;   /* or in a few, so that a line is gone before the next panel comes to it */
    bool has_open_rows;
    int64_t near_vectors; /* the most whose weights stay in that cache from one tile to the next */

    /* Filled in by `tile_choose_shape`. */
    int64_t vectors;
    int64_t rows[2]; /* of the innermost row axis, and of the next */
} Tile;

/* False if no axis is worth putting in the lanes. */
bool tile_choose_lanes(const Planner *planner, const Nest *nest, Tile *tile);
const Axis *tile_innermost_row_axis(const Nest *nest, const Tile *tile); /* it runs once only if all do; or NULL */
bool tile_can_pack(const Planner *planner, const Nest *nest, int access);
void tile_choose_shape(const Planner *planner, int64_t vector_count, const int64_t row_extents[2], Tile *tile);

bool tile_takes_plain_words(const Planner *planner, const Tile *tile); /* as a small CPU's custom dot product does */
const char *tile_memory_of_sums(const Tile *tile);                     /* NULL unless they stay in a unit of the CPU */
bool tile_sums_in_vector(const Tile *tile);                            /* those of its instruction */
bool tile_has_scalar_sums(const Tile *tile);
bool tile_sums_in_registers(
    const Tile *tile); /* as vectors or scalars, or in a unit; else the instruction keeps them in memory */

void tile_apply(Planner *planner, const Nest *nest, Tile tile, bool may_block);

const char *obstacle_to_partial_results(const Planner *planner, const Nest *nest); /* NULL if there is none */

#endif
