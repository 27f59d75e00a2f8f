/* Offsets for blocks of memory, so that the last byte in use is as low as can be found. */
#ifndef TENON_MEMORY_PLACE_H
#define TENON_MEMORY_PLACE_H

#include "base/vec.h"

/* Two blocks that are live together clash if this one's offset less the other's is strictly between the two ends.
 * Without such an allowance, that is whenever they share a byte. */
typedef struct Overlap {
    int other; /* the number of an earlier block */
    int64_t below_bytes, above_bytes;
} Overlap;

typedef struct Block {
    int64_t size_bytes;
    int first_layer, last_layer;
    Vec(Overlap) overlaps;
    int64_t offset_bytes;
} Block;
typedef Vec(Block) BlockList; /* in order of `first_layer` */

/* Sets the offsets, and returns the size of the whole. */
int64_t blocks_place(Context *cx, BlockList blocks, int64_t alignment_bytes);

#endif
