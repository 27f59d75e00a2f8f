/* A nest while it is being cut into register tiles. */
#ifndef TENON_RULES_TILING_H
#define TENON_RULES_TILING_H

#include "rules/tile.h"

enum {
    MOST_PRODUCTS_UNROLLED = 128,
    CACHE_WAY_BYTES = 4096,
    CROWDING_BYTES = CACHE_WAY_BYTES / 4, /* steps of a multiple of this reach only a few sets of the cache */
};

typedef struct Tiling {
    Planner *planner;
    const Nest *nest;
    Tile tile;
    const char *stage; /* valid until the stage is taken apart */

    /* The loops, from the outside in; but see `tiling_order_loops` for `panel` and `row_tiles`. */
    AxisList batches, shares, blocks, sheaves, row_tiles, terms, rows;
    Axis panel, vector, lane, member;
    int window_term; /* its place among the terms, until the loops are ordered; then it is the last */
    bool packs_weights, panels_outside;
    bool
        skips_terms; /* the first term leaves out those that lie beyond the data's edge, so the rows must agree on it */
    bool may_block;
    bool gathers_terms; /* the terms were fused although their data is not contiguous */
} Tiling;

/* tile_order.c */
bool tiling_can_stream_weights(const Tiling *tiling);
void tiling_block_terms(Tiling *tiling);
AxisList tiling_order_loops(Tiling *tiling); /* returns those around a tile */
void tiling_share_among_threads(Tiling *tiling, AxisList outer);

/* tile_operands.c */
const Buffer *tiling_buffer(const Tiling *tiling, int access);
bool tiling_has_constant_weights(const Tiling *tiling);
int64_t tiling_cache_step(const Tiling *tiling, Axis axis, int access); /* in bytes, within a way */
int64_t tiling_bytes_of_vector(const Tiling *tiling);                   /* of the weights, through all of `terms` */
int64_t tiling_panel_bytes(const Tiling *tiling);
bool tiling_weights_crowd(const Tiling *tiling);
bool tiling_should_pack_weights(const Tiling *tiling);
const char *tiling_pack_weights(Tiling *tiling);
bool tiling_needs_data_copy(const Tiling *tiling, bool reads_past_end);
void tiling_copy_whole_data(Tiling *tiling);
void tiling_copy_data_of_tile(Tiling *tiling, AxisList outer);

/* tile_prefetch.c */
void tiling_prefetch_weights(Tiling *tiling, const char *packed);
BufferList tiling_streamed_rows(const Tiling *tiling); /* the buffers whose rows come from beyond the core's caches */
void tiling_prefetch_rows(Tiling *tiling, BufferList streamed);

#endif
