/* Finds which operands of a site can be used where they lie, by trying a few of their elements. prove.c checks all. */
#include "schedule/layers/mapping.h"

#include "ir/linear.h"

enum { SHORTEST_RUN = 4 };

typedef struct Point {
    int64_t digits[MAX_LAYER_AXES]; /* without the taps' shifts */
    bool is_last_tile;
} Point;

/* False if it is not within the layer. */
static bool place_point(const Way *way, const CallSite *site, const Point *point, Numbers *numbers)
{
    const FormulaAxes axes = way->match->pattern->formula.axes;
    *numbers = site->sizes;
    for (int i = 0; i < axes.count; i++)
        numbers_set(numbers, axes.items[i].var, point->digits[i] + site->shifts[i]);
    for (int i = 0; i < way->groups.count; i++) {
        const Group *group = &way->groups.items[i];
        const TileSpan *span = &site->spans[i];
        int64_t index = 0;
        vec_each (digit, group->digits)
            index = index * site->lengths[*digit] + point->digits[*digit];
        if (index >= span->valid)
            return false;
        index += span->step * (span->first + (point->is_last_tile ? span->count - 1 : 0));
        for (int j = group->axes.count - 1; j >= 0; index /= group->axes.items[j--].extent)
            numbers_set(numbers, group->axes.items[j].var, index % group->axes.items[j].extent);
    }
    return true;
}

/* How far the source moves for a step along each of the operand's dimensions; 0 where there is no such step. */
static void find_source_strides(const Way *way, const CallSite *site, const OperandUse *use, int64_t strides[MAX_RANK])
{
    Numbers start, next;
    place_point(way, site, &(Point){0}, &start);
    for (int axis = 0; axis < way->match->pattern->formula.axes.count; axis++) {
        Point point = {0};
        point.digits[axis] = 1;
        if (site->lengths[axis] < 2 || !place_point(way, site, &point, &next))
            continue;
        int64_t moved = numbers_value(&next, use->source_position) - numbers_value(&start, use->source_position);
        for (int i = 0; i < use->access->count; i++) {
            int64_t step = numbers_value(&next, use->access->args[i]) - numbers_value(&start, use->access->args[i]);
            strides[i] = step ? moved / step : strides[i];
        }
    }
}

int64_t site_span(const CallSite *site, const Buffer *operand)
{
    int64_t span = 1;
    for (int i = 0; i < operand->rank; i++) {
        int64_t size = numbers_value(&site->sizes, operand->shape[i]);
        span = operand->strides[i] ? span + (size - 1) * numbers_value(&site->sizes, operand->strides[i]) : span * size;
    }
    return span;
}

bool site_pads(const Way *way, const CallSite *site, uint32_t groups)
{
    for (int i = 0; i < way->groups.count; i++) {
        int64_t length = 1;
        vec_each (digit, way->groups.items[i].digits)
            length *= site->lengths[*digit];
        if (groups >> i & 1 && length > site->spans[i].valid)
            return true;
    }
    return false;
}

/* Tries the first and last step of each axis, in the first and last tile. */
static bool lies_alike(const Way *way, const CallSite *site, const OperandUse *use)
{
    const Buffer *operand = use->access->buffer, *source = use->source->buffer;
    int axes = way->match->pattern->formula.axes.count, tiles = 1;
    int64_t alignment = int64_max(operand->alignment_bytes / type_bytes(operand->type), 1);
    Numbers at;
    for (int i = 0; i < way->groups.count; i++)
        tiles = use->varies >> i & 1 && site->spans[i].count > 1 ? 2 : tiles;
    if (alignment > 1 && source->alignment_bytes < operand->alignment_bytes)
        return false;
    for (int tile = 0; tile < tiles; tile++) {
        place_point(way, site, &(Point){.is_last_tile = tile}, &at);
        int64_t start = numbers_value(&at, use->source_position) - numbers_value(&at, use->position);
        if (start < 0 || start % alignment || start + site_span(site, operand) > site_span(site, source))
            return false;
        for (int i = 0; i < 2 * axes; i++) {
            Point point = {.is_last_tile = tile};
            point.digits[i / 2] = i % 2 ? site->lengths[i / 2] - 1 : 1;
            if (site->lengths[i / 2] > 1 + i % 2 && place_point(way, site, &point, &at) &&
                numbers_value(&at, use->source_position) - numbers_value(&at, use->position) != start)
                return false;
        }
    }
    return true;
}

static int64_t common_run(const CallSite *site, const Buffer *operand, const int64_t strides[MAX_RANK])
{
    int64_t run = 1;
    for (int i = operand->rank - 1; i >= 0; i--) {
        int64_t size = numbers_value(&site->sizes, operand->shape[i]);
        if (size > 1 && strides[i] != run)
            break;
        run *= size;
    }
    return run;
}

/* Terms beyond the layer's may read any integers, since their weights are 0. */
static bool may_stay(const Way *way, const CallSite *site, const OperandUse *use, bool is_moved)
{
    for (int i = 0; use->role == RESULTS && i < way->groups.count; i++)
        if (use->varies >> i & 1 && way->groups.items[i].reduces && site->spans[i].valid < way->groups.items[i].total)
            return false;
    return use->source &&
           (!site_pads(way, site, use->has) || (use->role == DATA && type_is_integer(use->source->type) && !is_moved));
}

static void place_operand(Mapper *mapper, const Way *way, CallSite *site, int index, bool copies_all)
{
    const OperandUse *use = &way->uses.items[index];
    const Pattern *pattern = way->match->pattern;
    const Buffer *operand = use->access->buffer;
    const Device *device = pattern->instr->device;
    bool is_moved = buffer_is_on_device(device, operand);
    int64_t strides[MAX_RANK] = {0}, none[MAX_RANK] = {0};
    int known = site->sizes.count;
    bool stays = !copies_all && may_stay(way, site, use, is_moved);
    if (stays && (is_moved || operand->strides[0]))
        find_source_strides(way, site, use, strides);
    sizes_solve_strides(pattern, &site->sizes, operand, is_moved ? none : strides);
    site->runs[index] = site_span(site, operand);
    if (stays && is_moved) {
        const Transfer *transfer = transfer_of(mapper, device, operand, use->role == RESULTS);
        int64_t run = common_run(site, operand, strides);
        stays =
            transfer && transfer->alignment_bytes <= type_bytes(operand->type) &&
            (run == site->runs[index] ? lies_alike(way, site, use) && (run % transfer->unit == 0 || transfer->moves_any)
                                      : !use->is_constant && run >= SHORTEST_RUN && run % transfer->unit == 0);
        site->runs[index] = stays ? run : site->runs[index];
    } else if (stays && (sizes_broken_condition(pattern, &site->sizes) || !lies_alike(way, site, use))) {
        stays = false;
        site->sizes.count = known;
        sizes_solve_strides(pattern, &site->sizes, operand, none);
    }
    site->is_copied[index] = !stays;
}

bool site_place(Mapper *mapper, const Way *way, CallSite *site, bool copies_all)
{
    for (int i = 0; i < way->uses.count; i++)
        if (way->uses.items[i].access->count || way->uses.items[i].role == RESULTS)
            place_operand(mapper, way, site, i, copies_all);
    return sizes_finish(mapper, way, &site->sizes, true);
}
