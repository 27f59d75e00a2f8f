#include "schedule/tiling/search.h"

#include <math.h>
#include <string.h>

enum { MOST_ROUNDS = 3 };

TileSizes tile_of_option(const Option *option)
{
    TileSizes tile;
    memcpy(tile.of, option->traits, sizeof tile.of);
    return tile;
}

double tiles_try(TileSearch *search, TileSizes tile, double limit)
{
    Option option = {.estimate = search->estimate(search->state, tile, limit)};
    memcpy(option.traits, tile.of, sizeof tile.of);
    if (!isinf(option.estimate))
        shortlist_add(&search->best, option);
    return option.estimate;
}

/* The lists are used again, since the arena frees nothing. */
static TileList variants_of(TileSearch *search, TileSizes tile, int which)
{
    search->variants[which].count = 0;
    if (!cx_should_stop(search->cx))
        search->vary(search->state, tile, which, &search->variants[which]);
    return search->variants[which];
}

void tiles_try_all(TileSearch *search, TileSizes tile, const int *which, int count)
{
    if (!count) {
        tiles_try(search, tile, INFINITY);
        return;
    }
    vec_each (variant, variants_of(search, tile, *which))
        tiles_try_all(search, *variant, which + 1, count - 1);
}

void tiles_descend(TileSearch *search, TileSizes tile, const int *which, int count)
{
    double cycles = tiles_try(search, tile, INFINITY), before = -1;
    for (int round = 0; round < MOST_ROUNDS && cycles != before; round++) {
        before = cycles;
        for (int i = 0; i < count; i++)
            vec_each (variant, variants_of(search, tile, which[i])) {
                double other =
                    variant->of[which[i]] == tile.of[which[i]] ? cycles : tiles_try(search, *variant, cycles);
                tile = other < cycles ? *variant : tile;
                cycles = fmin(cycles, other);
            }
    }
}
