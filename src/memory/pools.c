/* Pools are filled in order. One that can hold all the blocks that are left takes them. Otherwise it takes the
 * smallest first, each where it fits: small buffers are the ones that kernels go over again and again. */
#include "memory/pools.h"

#include "ir/linear.h"

#include <stdlib.h>

typedef Vec(Block *) BlockRefs;

/* `left` is in the order of `all`. Overlaps with blocks that are elsewhere no longer matter. */
static int64_t place_together(Context *cx, BlockList all, BlockRefs left, int64_t alignment_bytes)
{
    int *numbers = cx_array(cx, int, all.count); /* in `part`, counted from 1 */
    BlockList part = {0};
    vec_each (item, left) {
        Block block = {(*item)->size_bytes, (*item)->first_layer, .last_layer = (*item)->last_layer};
        vec_each (overlap, (*item)->overlaps)
            if (numbers[overlap->other])
                vec_push(cx, &block.overlaps,
                         (Overlap){numbers[overlap->other] - 1, overlap->below_bytes, overlap->above_bytes});
        vec_push(cx, &part, block);
        numbers[*item - all.items] = part.count;
    }
    int64_t size_bytes = cx->failed ? 0 : blocks_place(cx, part, alignment_bytes);
    for (int i = 0; i < part.count; i++)
        left.items[i]->offset_bytes = part.items[i].offset_bytes;
    return size_bytes;
}

static int smaller_first(const void *left, const void *right)
{
    const Block *a = *(Block *const *)left, *b = *(Block *const *)right;
    if (a->size_bytes != b->size_bytes)
        return a->size_bytes < b->size_bytes ? -1 : 1;
    return (a > b) - (a < b); /* their order in the one list */
}

static int64_t lowest_free_offset(BlockRefs placed, const Block *block, int64_t alignment_bytes)
{
    int64_t offset = 0;
    for (bool moved = true; moved;) {
        moved = false;
        vec_each (item, placed) {
            const Block *other = *item;
            if (other->first_layer <= block->last_layer && block->first_layer <= other->last_layer &&
                offset < other->offset_bytes + other->size_bytes && other->offset_bytes < offset + block->size_bytes) {
                offset = round_up(other->offset_bytes + other->size_bytes, alignment_bytes);
                moved = true;
            }
        }
    }
    return offset;
}

/* Those that do not fit get the offset -1. */
static int64_t place_smallest(Context *cx, BlockRefs left, int64_t limit_bytes, int64_t alignment_bytes)
{
    Block **sorted = cx_copy(cx, left.items, sizeof(Block *) * (size_t)left.count);
    qsort(sorted, (size_t)left.count, sizeof(Block *), smaller_first);
    BlockRefs placed = {0};
    int64_t size_bytes = 0;
    for (int i = 0; i < left.count; i++) {
        int64_t offset = lowest_free_offset(placed, sorted[i], alignment_bytes), end = offset + sorted[i]->size_bytes;
        sorted[i]->offset_bytes = end <= limit_bytes ? offset : -1;
        if (end <= limit_bytes) {
            vec_push(cx, &placed, sorted[i]);
            size_bytes = end > size_bytes ? end : size_bytes;
        }
    }
    return size_bytes;
}

int64_t pools_place(Context *cx, PoolList *pools, BlockList blocks, int64_t alignment_bytes)
{
    BlockRefs left = {0};
    vec_each (block, blocks)
        vec_push(cx, &left, block);
    int64_t end_bytes = 0;
    vec_unshare(cx, pools);
    vec_each (pool, *pools) {
        pool->start_bytes = round_up(end_bytes, alignment_bytes);
        pool->size_bytes = place_together(cx, blocks, left, alignment_bytes);
        if (pool->size_bytes > pool->limit_bytes && pool != &vec_last(*pools))
            pool->size_bytes = place_smallest(cx, left, pool->limit_bytes, alignment_bytes);
        end_bytes = pool->start_bytes + pool->size_bytes;

        BlockRefs rest = {0};
        vec_each (block, left) {
            if ((*block)->offset_bytes < 0)
                vec_push(cx, &rest, *block);
            else
                (*block)->offset_bytes += pool->start_bytes;
        }
        left = rest;
    }
    return end_bytes;
}
