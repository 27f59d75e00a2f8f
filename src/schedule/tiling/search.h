/* The search for an accelerator's tile. A *tile* here is a few numbers, such as its sides; the caller says which values
 * each may take, and what a tile costs. */
#ifndef TENON_SCHEDULE_TILING_SEARCH_H
#define TENON_SCHEDULE_TILING_SEARCH_H

#include "schedule/decision.h"

typedef struct TileSizes {
    int64_t of[MOST_TRAITS];
} TileSizes;
typedef Vec(TileSizes) TileList;

typedef struct TileSearch {
    Context *cx;
    void *state;
    /* Adds the tiles that differ from this one in the size `which`. */
    void (*vary)(void *state, TileSizes tile, int which, TileList *tiles);
    /* Cycles; INFINITY if it does not fit the memories. That will also do for a tile that cannot beat the limit. */
    double (*estimate)(void *state, TileSizes tile, double limit);
    Shortlist best;
    TileList variants[MOST_TRAITS];
} TileSearch;

double tiles_try(TileSearch *search, TileSizes tile, double limit); /* returns its estimate */

/* Tries every combination of these sizes. The values of one may depend on those before it. */
void tiles_try_all(TileSearch *search, TileSizes tile, const int *which, int count);

/* For when those are too many: gives each size in turn its best value, until that gains nothing. */
void tiles_descend(TileSearch *search, TileSizes tile, const int *which, int count);

TileSizes tile_of_option(const Option *option);

#endif
