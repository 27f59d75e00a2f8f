/* Two searches, of which the better wins.
 *
 * The first places larger blocks first, each as low as it fits. That is hard to beat while blocks must stay apart.
 *
 * But an output that overlaps its input has to start below it, so a chain of layers creeps down the workspace, and must
 * now and then jump back to the top. The second search finds such paths: for a given size it goes through the blocks in
 * order of time, tries each at both ends of every gap, and keeps the least fragmented layouts. The size is bisected. */
#include "memory/place.h"

#include "base/map.h"
#include "ir/linear.h"

#include <stdlib.h>
#include <string.h>

enum { WIDEST_BEAM = 64, MOST_CHOICES = 8, BEAM_WORK = 1 << 18 };

typedef struct Span {
    int64_t from, to;
} Span;

typedef struct Choice {
    int parent; /* the layout that it extends */
    int64_t offset_bytes;
} Choice;

typedef struct Candidate {
    Choice choice;
    int64_t widest_gap_bytes;
    uint64_t hash; /* of the offsets that still matter */
} Candidate;

typedef struct Placer {
    BlockList blocks;
    int64_t alignment_bytes;
    Span *spans; /* room for one for each block */

    int beam, most_live;
    int *live, live_count;      /* the blocks that the next may clash with */
    int64_t *layouts, *updated; /* [beam][most_live]: their offsets */
    Choice *trail;              /* [blocks][beam] */
    Candidate candidates[WIDEST_BEAM * MOST_CHOICES];
} Placer;

/* The offsets, strictly between the ends, that `block` cannot have while `other` is at `other_offset`. */
static Span clash(BlockList blocks, int block, int other, int64_t other_offset)
{
    const Block *later = &blocks.items[block > other ? block : other];
    vec_each (overlap, later->overlaps) {
        if (overlap->other == other)
            return (Span){other_offset + overlap->below_bytes, other_offset + overlap->above_bytes};
        if (overlap->other == block)
            return (Span){other_offset - overlap->above_bytes, other_offset - overlap->below_bytes};
    }
    return (Span){other_offset - blocks.items[block].size_bytes, other_offset + blocks.items[other].size_bytes};
}

static int lower_first(const void *left, const void *right)
{
    int64_t a = ((const Span *)left)->from, b = ((const Span *)right)->from;
    return (a > b) - (a < b);
}

/* Fills `offsets` with the ends of the runs of offsets, up to `highest`, that none of the spans forbids. */
static int free_ends(const Placer *placer, int span_count, int64_t highest, int64_t *offsets, int most)
{
    qsort(placer->spans, (size_t)span_count, sizeof *placer->spans, lower_first);
    int count = 0;
    int64_t low = 0;
    for (int i = 0; i <= span_count && count < most; i++) {
        Span span = i < span_count ? placer->spans[i] : (Span){highest, highest};
        if (i < span_count && span.from + 1 >= span.to)
            continue;
        int64_t high = span.from < highest ? span.from : highest;
        high -= floor_mod(high, placer->alignment_bytes);
        if (low <= high)
            offsets[count++] = low;
        if (low < high && count < most)
            offsets[count++] = high;
        if (span.from >= highest)
            break;
        low = int64_max(low, round_up(span.to, placer->alignment_bytes));
    }
    return count;
}

static int64_t end_of_all(BlockList blocks)
{
    int64_t end = 0;
    vec_each (block, blocks)
        end = int64_max(end, block->offset_bytes + block->size_bytes);
    return end;
}

static void place_by_size(Context *cx, const Placer *placer)
{
    BlockList blocks = placer->blocks;
    Span *order = cx_array(cx, Span, blocks.count);
    int *oldest_live = cx_array(cx, int, blocks.count);
    for (int i = 0, oldest = 0; i < blocks.count && !cx->failed; i++) {
        while (blocks.items[oldest].last_layer < blocks.items[i].first_layer)
            oldest++;
        oldest_live[i] = oldest;
        order[i] = (Span){i - blocks.items[i].size_bytes * blocks.count, i};
        blocks.items[i].offset_bytes = -1;
    }
    qsort(order, (size_t)blocks.count, sizeof *order, lower_first);
    for (int i = 0; i < blocks.count && !cx_should_stop(cx); i++) {
        int number = (int)order[i].to, span_count = 0;
        Block *block = &blocks.items[number];
        for (int j = oldest_live[number]; j < blocks.count && blocks.items[j].first_layer <= block->last_layer; j++)
            if (blocks.items[j].offset_bytes >= 0 && blocks.items[j].last_layer >= block->first_layer)
                placer->spans[span_count++] = clash(blocks, number, j, blocks.items[j].offset_bytes);
        free_ends(placer, span_count, INT64_MAX / 2, &block->offset_bytes, 1);
    }
}

static bool still_matters(const Placer *placer, int block, int next)
{
    const Block *blocks = placer->blocks.items;
    return next < placer->blocks.count && blocks[block].last_layer >= blocks[next].first_layer;
}

static int64_t *layout_of(const Placer *placer, int64_t *layouts, int number)
{
    return layouts + (size_t)number * (size_t)placer->most_live;
}

/* `block` is the last of the live ones. */
static Candidate judge(const Placer *placer, int block, Choice choice, int64_t size_bytes)
{
    Candidate candidate = {.choice = choice, .hash = HASH_START};
    int64_t *layout = layout_of(placer, placer->layouts, choice.parent), end = 0;
    layout[placer->live_count - 1] = choice.offset_bytes;
    int count = 0;
    for (int i = 0; i < placer->live_count; i++)
        if (still_matters(placer, placer->live[i], block + 1)) {
            placer->spans[count++] = (Span){layout[i], layout[i] + placer->blocks.items[placer->live[i]].size_bytes};
            candidate.hash = (candidate.hash ^ (uint64_t)layout[i]) * UINT64_C(0x9e3779b97f4a7c15);
            candidate.hash ^= candidate.hash >> 32;
        }
    qsort(placer->spans, (size_t)count, sizeof *placer->spans, lower_first);
    for (int i = 0; i <= count; i++) {
        Span span = i < count ? placer->spans[i] : (Span){size_bytes, size_bytes};
        candidate.widest_gap_bytes = int64_max(candidate.widest_gap_bytes, span.from - end);
        end = int64_max(end, span.to);
    }
    return candidate;
}

/* A total order, so that the result does not depend on the C library's sort. */
static int better_first(const void *left, const void *right)
{
    const Candidate *a = left, *b = right;
    if (a->widest_gap_bytes != b->widest_gap_bytes)
        return a->widest_gap_bytes > b->widest_gap_bytes ? -1 : 1;
    if (a->hash != b->hash)
        return a->hash < b->hash ? -1 : 1;
    if (a->choice.parent != b->choice.parent)
        return a->choice.parent - b->choice.parent;
    return (a->choice.offset_bytes > b->choice.offset_bytes) - (a->choice.offset_bytes < b->choice.offset_bytes);
}

static int propose(Placer *placer, int block, int layout_count, int64_t size_bytes)
{
    int others = placer->live_count, count = 0;
    placer->live[placer->live_count++] = block;
    for (int parent = 0; parent < layout_count; parent++) {
        const int64_t *layout = layout_of(placer, placer->layouts, parent);
        for (int i = 0; i < others; i++)
            placer->spans[i] = clash(placer->blocks, block, placer->live[i], layout[i]);
        int64_t offsets[MOST_CHOICES], highest = size_bytes - placer->blocks.items[block].size_bytes;
        int choices = free_ends(placer, others, highest, offsets, MOST_CHOICES);
        for (int i = 0; i < choices; i++)
            placer->candidates[count++] = judge(placer, block, (Choice){parent, offsets[i]}, size_bytes);
    }
    qsort(placer->candidates, (size_t)count, sizeof *placer->candidates, better_first);
    return count;
}

static Choice *choices_for(const Placer *placer, int block)
{
    return placer->trail + (size_t)block * (size_t)placer->beam;
}

/* Makes layouts of the best distinct candidates, and forgets the blocks that have died. */
static int keep_best(Placer *placer, int block, int candidate_count)
{
    int kept = 0, survivors = 0;
    for (int c = 0; c < candidate_count && kept < placer->beam; c++) {
        if (c && placer->candidates[c].hash == placer->candidates[c - 1].hash)
            continue;
        Choice choice = choices_for(placer, block)[kept] = placer->candidates[c].choice;
        int64_t *from = layout_of(placer, placer->layouts, choice.parent);
        int64_t *to = layout_of(placer, placer->updated, kept++);
        from[placer->live_count - 1] = choice.offset_bytes;
        for (int i = 0; i < placer->live_count; i++)
            if (still_matters(placer, placer->live[i], block + 1))
                *to++ = from[i];
    }
    memcpy(placer->layouts, placer->updated, sizeof(int64_t) * (size_t)kept * (size_t)placer->most_live);
    for (int i = 0; i < placer->live_count; i++)
        if (still_matters(placer, placer->live[i], block + 1))
            placer->live[survivors++] = placer->live[i];
    placer->live_count = survivors;
    return kept;
}

/* Changes no offset unless all fit. */
static bool place_in_time(Placer *placer, int64_t size_bytes)
{
    placer->live_count = 0;
    for (int block = 0, layouts = 1; block < placer->blocks.count; block++)
        if (!(layouts = keep_best(placer, block, propose(placer, block, layouts, size_bytes))))
            return false;
    for (int block = placer->blocks.count - 1, layout = 0; block >= 0; block--) {
        Choice choice = choices_for(placer, block)[layout];
        placer->blocks.items[block].offset_bytes = choice.offset_bytes;
        layout = choice.parent;
    }
    return true;
}

/* The beam narrows as the graph grows, down to nothing, which bounds the time. */
static void prepare_beam(Context *cx, Placer *placer)
{
    BlockList blocks = placer->blocks;
    int *deaths = cx_array(cx, int, vec_last(blocks).first_layer + 2);
    int64_t work = 0;
    for (int i = 0, live = 0, layer = 0; i < blocks.count && !cx->failed; i++) {
        while (layer < blocks.items[i].first_layer)
            live -= deaths[layer++];
        if (blocks.items[i].last_layer <= vec_last(blocks).first_layer)
            deaths[blocks.items[i].last_layer]++;
        work += ++live;
        placer->most_live = (int)int64_max(placer->most_live, live);
    }
    placer->beam = work * WIDEST_BEAM <= BEAM_WORK ? WIDEST_BEAM : (int)(BEAM_WORK / work);
    placer->live = cx_array(cx, int, placer->most_live);
    placer->layouts = cx_array(cx, int64_t, placer->beam * placer->most_live);
    placer->updated = cx_array(cx, int64_t, placer->beam * placer->most_live);
    placer->trail = cx_array(cx, Choice, placer->beam * blocks.count);
}

int64_t blocks_place(Context *cx, BlockList blocks, int64_t alignment_bytes)
{
    if (!blocks.count)
        return 0;
    Placer placer = {.blocks = blocks, .alignment_bytes = alignment_bytes, .spans = cx_array(cx, Span, blocks.count)};
    place_by_size(cx, &placer);
    prepare_beam(cx, &placer);
    int64_t best = end_of_all(blocks), too_small = 0;
    vec_each (block, blocks)
        too_small = int64_max(too_small, block->size_bytes - 1);
    /* The first try is the likeliest to end the search: often the first placement cannot be bettered. */
    for (int64_t size = best - 1; placer.beam && size > too_small && !cx_should_stop(cx);
         size = (too_small + best) / 2) {
        if (place_in_time(&placer, size))
            best = end_of_all(blocks);
        else
            too_small = size;
    }
    return best;
}
