/* A nest while it is being cut into register tiles. */
#ifndef TENON_PLAN_TILING_H
#define TENON_PLAN_TILING_H

#include "plan/tile.h"

enum {
    MOST_PRODUCTS_UNROLLED = 128,
    CROWDED_SETS = 4, /* of the first-level cache: rows that reach no more than so many evict one another */
};

typedef struct Tiling {
    Planner *planner;
    const Nest *nest;
    Tile tile;

    /* The loops, from the outside in; but see `tiling_order_loops` for `panel` and `row_tiles`. */
    AxisList batches, thread_parts, term_blocks, panel_blocks, row_tiles, updates, terms,
        rows; /* each of `updates` adds a finished sum to the target */
    Axis panel, vector;
    AxisList inner[BATCH]; /* of one vector or instruction. Its lanes count as COLUMNS, and have at least one loop */
    int window_term;       /* its place among the terms, until the loops are ordered; then it is the last */
    bool packs_weights, panels_outside, may_block;
    bool skips_terms;   /* the first term leaves out those beyond the data's edge, so the rows must agree on it */
    bool gathers_terms; /* the terms were fused although their data is not contiguous */
} Tiling;

/* tile_instruction.c */
void tiling_split_inner(Tiling *tiling, Axis axis, Direction direction);
AxisList tiling_inner_layout(const Tiling *tiling, Role role); /* the inner loops, as that operand lies */
void tiling_use_instr(Tiling *tiling, const bool ragged[BATCH], const Buffer *packed_weights);

/* tile_order.c */
bool tiling_can_stream_weights(const Tiling *tiling);
void tiling_block_terms(Tiling *tiling);
AxisList tiling_order_loops(Tiling *tiling); /* returns those around a tile */
void tiling_share_among_threads(Tiling *tiling, AxisList outer);

/* tile_operands.c */
bool tiling_has_constant_weights(const Tiling *tiling);
bool tiling_repacks_for_rows(const Tiling *tiling); /* it would, with the rows outermost and one panel packed */
int64_t tiling_cache_step(const Tiling *tiling, Axis axis, int access); /* in bytes, within a way */
int64_t tiling_bytes_of_vector(const Tiling *tiling);                   /* of the weights, through all of `terms` */
int64_t tiling_panel_bytes(const Tiling *tiling);
bool tiling_weights_crowd(const Tiling *tiling);
bool tiling_should_pack_weights(const Tiling *tiling);
const Buffer *tiling_pack_weights(Tiling *tiling);
void tiling_pack_scales(Tiling *tiling);
bool tiling_needs_data_copy(const Tiling *tiling, bool reads_past_end);
void tiling_copy_whole_data(Tiling *tiling);
void tiling_copy_data_of_tile(Tiling *tiling, AxisList outer);

/* tile_prefetch.c */
bool tiling_prefetches_in_steps(const Tiling *tiling); /* for the weights */
void tiling_prefetch_weights(Tiling *tiling, const Buffer *packed);
BufferList tiling_streamed_rows(const Tiling *tiling); /* the buffers whose rows come from beyond the core's caches */
void tiling_prefetch_rows(Tiling *tiling, BufferList streamed);

#endif
