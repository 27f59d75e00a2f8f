/* Chooses the lengths of the instruction's axes for one way: those that fit `where` and the memories, and with which
 * the whole system is estimated to take least. The search changes one length at a time, from a few starts. Each
 * operand has one copy in the device, so nothing overlaps, and the cycles of the moves and the calls add up. */
#include "schedule/layers/mapping.h"

#include "ir/linear.h"

#include <math.h>
#include <string.h>

enum { MOST_SPANS = 8, MOST_SITES = 64, MOST_PARTS = 128 };

/* In scalar operations. */
enum { WORK_OF_LOOP = 2, WORK_OF_RESCALE = 8, WORK_OF_DIVISION = 6, WORK_OF_CALL = 8 };

typedef struct TileSpans {
    TileSpan items[MOST_SPANS];
    int count;
} TileSpans;

typedef struct Search {
    Mapper *mapper;
    const Way *way;
    bool copies_all, is_moved;
    LayerCost fixed;                     /* what no length changes */
    const Group *groups[MAX_LAYER_AXES]; /* of each axis */
    bool shortens, reverses;             /* what the best plan so far does */
    double least_cycles;
} Search;

double expr_work(const Expr *expr)
{
    double work = expr->kind == EXPR_LOAD && expr->count;
    if (expr->kind == EXPR_OP && expr->type != TYPE_BOOL)
        work = expr->op == OP_RESCALE || expr->op == OP_QMUL || expr->op == OP_ROUND_SHIFT ? WORK_OF_RESCALE
               : expr->op == OP_DIV || expr->op == OP_DIV_TRUNC                            ? WORK_OF_DIVISION
                                                                                           : 1;
    for (int i = 0; i < expr->count && (expr->kind == EXPR_OP || expr->kind == EXPR_CAST) && expr->type != TYPE_BOOL;
         i++)
        work += expr_work(expr->args[i]);
    return work;
}

/* A byte more of constants must be stored and fetched, which no `cost` counts. */
double layer_cycles(LayerCost cost, double cpu_work_per_cycle)
{
    return cost.device_cycles + cost.cpu_work / cpu_work_per_cycle + cost.added_bytes / 4;
}

int plan_group_at(const Plan *plan, int depth)
{
    return plan->reverses ? plan->way->groups.count - 1 - depth : depth;
}

static int64_t other_digits(const Group *group, const TileSizes *lengths, int digit)
{
    int64_t product = 1;
    vec_each (other, group->digits)
        product = *other == digit ? product : int64_min(product * lengths->of[*other], INT32_MAX);
    return product;
}

/* Axes that have one size have one length. */
static void set_length(const Way *way, TileSizes *lengths, int axis, int64_t length)
{
    FormulaAxes axes = way->match->pattern->formula.axes;
    for (int i = 0; i < axes.count; i++)
        if (i == axis || axes.items[i].extent == axes.items[axis].extent)
            lengths->of[i] = length;
}

static bool reject_length(Mapper *mapper, const Way *way, const Group *group, const TileSizes *lengths)
{
    const Pattern *pattern = way->match->pattern;
    int digit = group->main_digit;
    const char *name = group->axes.count ? vec_last(group->axes).var->name : "a tap";
    if (digit >= 0 && !lengths->of[digit] && way->longest[digit] >= group->total &&
        pattern->formula.axes.items[digit].extent->kind != EXPR_CONST)
        return REJECT(mapper, NEAR_IN_VALUES, "a result has %lld terms along %s, which the `where` of %s rules out",
                      (long long)group->total, name, pattern->name);
    int64_t length = other_digits(group, lengths, digit) * (digit < 0            ? 1
                                                            : lengths->of[digit] ? lengths->of[digit]
                                                                                 : way->longest[digit]);
    return REJECT(mapper, NEAR_IN_VALUES, "a result has %lld terms along %s, but %s takes %s%lld there%s",
                  (long long)group->total, name, pattern->name, length < group->total ? "at most " : "",
                  (long long)length, length < group->total ? ", and finishes its results" : "");
}

/* A reduction that cannot be cut gets the length that it needs. */
static bool cover_reductions(Mapper *mapper, const Way *way, TileSizes *lengths)
{
    vec_each (group, way->groups)
        if (!group->may_cut && group->main_digit >= 0)
            lengths->of[group->main_digit] = 1;
    vec_each (group, way->groups) {
        int digit = group->main_digit;
        if (group->may_cut || (digit < 0 && group->total == 1))
            continue;
        int64_t wanted = digit < 0 ? 0 : ceil_div(group->total, other_digits(group, lengths, digit));
        if (digit >= 0)
            set_length(way, lengths, digit, axis_least_length(way, digit, int64_max(wanted, lengths->of[digit])));
        if (digit < 0 || !lengths->of[digit])
            return reject_length(mapper, way, group, lengths);
    }
    return true;
}

static void add_rows(const Way *way, const Slide *slide, TileSpan *span)
{
    int64_t first = span->first * span->step * slide->stride + slide->begin;
    int64_t end =
        first + (span->valid - 1) * slide->stride + (way->groups.items[slide->taps].total - 1) * slide->dilation + 1;
    span->before = slide->is_padded ? int64_max(-first, 0) : 0;
    span->is_clipped = slide->is_padded && end > slide->extent;
    span->rows = (span->is_clipped ? slide->extent : end) - first - span->before;
}

static bool find_spans(Mapper *mapper, const Way *way, const Group *group, const TileSizes *lengths, bool shortens,
                       TileSpans *spans)
{
    int digit = group->main_digit;
    int64_t others = other_digits(group, lengths, digit), length = digit < 0 ? 1 : lengths->of[digit];
    int64_t step = group->is_single ? 1 : others * length, tiles = ceil_div(group->total, step);
    const Slide *slide = group->slide >= 0 && !group->reduces ? &way->slides[group->slide] : NULL;
    spans->count = 0;
    for (int64_t tile = 0; tile < tiles;) {
        TileSpan span = {tile, 1, step, int64_min(step, group->total - tile * step), .main_length = length};
        if (span.valid < step && shortens && tiles > 1)
            span.main_length = axis_least_length(way, digit, ceil_div(span.valid, others));
        if (slide)
            add_rows(way, slide, &span);
        if (span.valid == step && !span.before && !span.is_clipped) {
            int64_t last = group->total / step - 1;
            if (slide && slide->is_padded)
                last = int64_min(last, floor_div(slide->extent - span.rows - slide->begin, step * slide->stride));
            span.count = last + 1 - tile;
        }
        if ((!group->may_pad && span.main_length * others != span.valid) || (!group->may_cut && tiles > 1))
            return reject_length(mapper, way, group, lengths);
        if (spans->count == (group->accumulates ? 1 : MOST_SPANS) || !span.main_length || (slide && span.rows < 1))
            return false;
        spans->items[spans->count++] = span;
        tile += span.count;
    }
    return true;
}

static bool fits_memories(Mapper *mapper, const Way *way, const CallSite *site)
{
    const Pattern *pattern = way->match->pattern;
    const Device *device = pattern->instr->device;
    for (int i = 0; device && i < device->memories.count; i++) {
        const Memory *memory = &device->memories.items[i];
        int64_t bytes = 0;
        vec_each (operand, pattern->instr->meaning->params) {
            int64_t unit =
                int64_max(int64_max(memory->alignment_bytes, memory->row_bytes), (*operand)->alignment_bytes);
            const Transfer *transfer =
                buffer_in(*operand, memory->name) && !memory->pointer
                    ? transfer_of(mapper, device, *operand, *operand == pattern->formula.target->buffer)
                    : NULL;
            unit = transfer ? int64_max(unit, transfer->unit * type_bytes((*operand)->type)) : unit;
            if (buffer_in(*operand, memory->name))
                bytes += round_up(site_span(site, *operand) * type_bytes((*operand)->type), int64_max(unit, 8));
        }
        if (pattern->chain && buffer_in(pattern->chain->sums, memory->name))
            bytes += round_up(site_span(site, pattern->chain->sums) * type_bytes(pattern->chain->sums->type),
                              int64_max(memory->alignment_bytes, memory->row_bytes));
        if (bytes > memory->bytes)
            return REJECT(mapper, NEAR_IN_SIZES, "even the smallest call needs %lld bytes of %s, which has %lld",
                          (long long)bytes, memory->name, (long long)memory->bytes);
    }
    return true;
}

/* Copies that other sites share are counted at the first. */
static void add_operand_cost(Search *search, const Plan *plan, const CallSite *site, int index, LayerCost *cost)
{
    const Way *way = search->way;
    const OperandUse *use = &way->uses.items[index];
    const Buffer *operand = use->access->buffer;
    double elements = (double)site_span(site, operand), copies = site->is_copied[index], loads = 1, tiles = 1;
    double work = expr_work(use->value) + 1 + WORK_OF_LOOP + (site_pads(way, site, use->has) ? 1 + WORK_OF_LOOP : 0);
    for (int depth = 0; depth < way->groups.count; depth++) {
        int i = plan_group_at(plan, depth);
        const TileSpan *span = &site->spans[i];
        SubjectAxes axes = way->groups.items[i].axes;
        tiles *= (double)span->count;
        loads = use->varies >> i & 1 || operand == way->uses.items[0].access->buffer ? tiles : loads;
        copies *= use->varies >> i & 1 ? (double)span->count : !span->first;
        if (use->varies >> i & 1 && axes.count > 1 && span->valid > 1 && span->valid % vec_last(axes).extent)
            work += WORK_OF_DIVISION;
    }
    if (use->is_constant)
        cost->added_bytes += (double)type_bytes(operand->type) * elements * copies;
    else
        cost->cpu_work += elements * copies * work;
    const Transfer *transfer =
        buffer_is_on_device(way->match->pattern->instr->device, operand)
            ? transfer_of(search->mapper, way->match->pattern->instr->device, operand, use->role == RESULTS)
            : NULL;
    if (transfer) {
        double calls = loads * elements / (double)site->runs[index];
        cost->device_cycles += transfer_cycles(transfer, calls, calls, loads * elements);
        cost->cpu_work += calls * WORK_OF_CALL;
    }
}

static double call_cycles(const Instr *instr, const CallSite *site)
{
    double cycles = instr->cost_cycles ? (double)numbers_value(&site->sizes, instr->cost_cycles) : 1;
    return fmax(cycles, 1);
}

/* An unrolled call's loads and stores overlap its neighbours' work, which the first and the last lack. */
static double unhidden_calls(const Way *way, const CallSite *site)
{
    const Instr *instr = way->match->pattern->instr;
    for (int i = 0; i < way->groups.count; i++)
        if (site->spans[i].first)
            return 0;
    return instr->queue && instr->device->queues.items[device_queue(instr->device, instr->queue)].is_unrolled ? 0.5 : 0;
}

static bool add_site(Search *search, Plan *plan, CallSite *site, double limit)
{
    const Way *way = search->way;
    const Instr *instr = way->match->pattern->instr;
    double calls = 1;
    for (int i = 0; i < way->groups.count; i++)
        calls *= (double)site->spans[i].count;
    if (!site_solve(search->mapper, way, site))
        return false;
    double timed_calls = calls + unhidden_calls(way, site), cycles = call_cycles(instr, site);
    plan->cost.device_cycles += timed_calls * cycles;
    plan->cost.cpu_work += calls * (WORK_OF_CALL + instr->meaning->params.count + instr->meaning->sizes.count);
    if (layer_cycles(plan->cost, 1) >= limit || !site_place(search->mapper, way, site, search->copies_all) ||
        !fits_memories(search->mapper, way, site))
        return false;
    plan->cost.device_cycles += timed_calls * (call_cycles(instr, site) - cycles); /* a cost may need the strides */

    for (int i = 0; i < way->uses.count; i++) {
        const OperandUse *use = &way->uses.items[i];
        if (use->access->count || use->role == RESULTS)
            add_operand_cost(search, plan, site, i, &plan->cost);
    }

    return true;
}

/* The estimate, or infinity if the lengths do not fit or cannot beat the limit. */
static double plan_cycles(Search *search, TileSizes lengths, bool shortens, double limit, Plan *plan, bool keeps_sites)
{
    const Way *way = search->way;
    TileSpans spans[MAX_GROUPS];
    int sites = 1;
    plan->cost = search->fixed;
    if (!cover_reductions(search->mapper, way, &lengths))
        return INFINITY;
    for (int i = 0; i < way->groups.count; i++)
        if (!find_spans(search->mapper, way, &way->groups.items[i], &lengths, shortens, &spans[i]) ||
            (sites *= spans[i].count) > MOST_SITES)
            return INFINITY;
    for (int number = 0; number < sites; number++) {
        CallSite site;
        memcpy(site.lengths, lengths.of, sizeof site.lengths);
        memset(site.shifts, 0, sizeof site.shifts);
        for (int i = way->groups.count - 1, rest = number; i >= 0; rest /= spans[i--].count) {
            site.spans[i] = spans[i].items[rest % spans[i].count];
            if (way->groups.items[i].main_digit >= 0)
                site.lengths[way->groups.items[i].main_digit] = site.spans[i].main_length;
        }
        if (!add_site(search, plan, &site, limit))
            return INFINITY;
        if (keeps_sites)
            vec_push(search->mapper->cx, &plan->sites, site);
    }
    /* A constant that is copied takes its source's place. */
    vec_each (use, way->uses) {
        const Expr *load = use->is_constant ? expr_find(use->value, EXPR_LOAD) : NULL;
        plan->cost.added_bytes = fmax(plan->cost.added_bytes - (load ? (double)buffer_bytes(load->buffer) : 0), 0);
    }
    return layer_cycles(plan->cost, 1);
}

static double estimate(void *state, TileSizes lengths, double limit)
{
    Search *search = state;
    double least = INFINITY;
    for (int shortens = 1; shortens >= 0 && isinf(least); shortens--)
        for (int reverses = 0; reverses <= (search->is_moved && !search->way->match->pattern->chain); reverses++) {
            double cycles =
                plan_cycles(search, lengths, shortens, limit, &(Plan){search->way, .reverses = reverses}, false);
            least = fmin(least, cycles);
            if (cycles >= search->least_cycles)
                continue;
            search->least_cycles = cycles;
            search->shortens = shortens;
            search->reverses = reverses;
        }
    return least;
}

static void add_length(const Search *search, TileSizes lengths, int axis, int64_t wanted, TileList *tiles)
{
    int64_t length = axis_least_length(search->way, axis, int64_clamp(wanted, 1, search->way->longest[axis]));
    vec_each (tile, *tiles)
        length = tile->of[axis] == length ? 0 : length;
    set_length(search->way, &lengths, axis, length);
    if (length)
        vec_push(search->mapper->cx, tiles, lengths);
}

/* Even shares of the group, whole rows of its axes, divisors, powers of two, and finer steps near the present length.
 */
static void vary(void *state, TileSizes now, int axis, TileList *tiles)
{
    const Search *search = state;
    const Way *way = search->way;
    const Group *group = search->groups[axis];
    int64_t needed = group->is_single ? 1 : ceil_div(group->total, other_digits(group, &now, axis));
    for (int64_t parts = 1; parts <= needed; parts += parts < 4 ? 1 : parts / 2)
        add_length(search, now, axis, ceil_div(needed, parts), tiles);
    for (int64_t i = group->axes.count - 1, row = 1; i >= 0; i--)
        add_length(search, now, axis, row *= group->axes.items[i].extent, tiles);
    /* `where` cannot round up a length that is made of several sizes. */
    for (int64_t unit = 2; way->match->pattern->formula.axes.items[axis].extent->count && unit <= 64; unit *= 2)
        add_length(search, now, axis, round_up(needed, unit), tiles);
    for (int64_t parts = 5; group->accumulates && parts <= int64_min(needed, MOST_PARTS); parts++)
        if (needed % parts == 0)
            add_length(search, now, axis, needed / parts, tiles);
    for (int64_t length = 1; length <= needed; length = length < 8 ? length + 1 : length * 2)
        if (length >= 8 || length == 1 || group->total % length == 0)
            add_length(search, now, axis, length, tiles);
    for (int64_t length = 32; length <= needed && now.of[axis] > length / 2; length *= 2)
        for (int64_t quarters = 5; quarters < 8 && now.of[axis] <= 2 * length; quarters++)
            add_length(search, now, axis, length * quarters / 4, tiles);
}

/* Varies the lengths that are free, a group at a time. */
static void descend(TileSearch *tiles, TileSizes lengths, bool backwards)
{
    Search *search = tiles->state;
    const Way *way = search->way;
    int order[MAX_LAYER_AXES], count = 0;
    for (int i = 0; i < way->groups.count; i++) {
        const Group *group = &way->groups.items[backwards ? way->groups.count - 1 - i : i];
        for (int j = group->digits.count - 1; j >= 0; j--)
            if (group->may_cut || group->digits.items[j] != group->main_digit)
                search->groups[order[count++] = group->digits.items[j]] = group;
    }
    tiles_descend(tiles, lengths, order, count);
}

/* Each group in one tile if `where` allows, or else in tiles of at most `most`. */
static TileSizes start_lengths(const Way *way, int64_t most)
{
    TileSizes lengths;
    for (int i = 0; i < way->match->pattern->formula.axes.count; i++)
        lengths.of[i] = int64_max(axis_least_length(way, i, 1), 1);
    vec_each (group, way->groups) {
        int digit = group->main_digit;
        int64_t wanted = digit < 0 ? 0
                                   : int64_min(ceil_div(group->is_single ? 1 : int64_min(group->total, most),
                                                        other_digits(group, &lengths, digit)),
                                               way->longest[digit]);
        while (wanted > 1 && !axis_least_length(way, digit, wanted))
            wanted /= 2;
        if (wanted > 1)
            set_length(way, &lengths, digit, axis_least_length(way, digit, wanted));
    }
    return lengths;
}

static LayerCost fixed_cost(Mapper *mapper, const Way *way)
{
    const Subject *subject = mapper->subject;
    const Match *match = way->match;
    const Instr *instr = match->pattern->instr;
    double results = 1, terms = 1;
    vec_each (axis, subject->formula.axes)
        *(axis->reduces ? &terms : &results) *= (double)axis->extent->value.integer;
    double each = expr_work(match->epilogue) + 1 + WORK_OF_LOOP;
    double term = subject->factor_count ? subject->factor_count + 1 : 0; /* a tile keeps one factor in a register */
    LayerCost cost = {.cpu_work_alone = results * (each + terms * term + (subject->factors[DATA].padding ? 2 : 0))};
    if (way->result != subject->formula.target)
        cost.cpu_work = results * (each + 1 - expr_work(match->part));
    if (match->correction && buffers_find(mapper->schedule->constants, subject->factors[WEIGHTS].element->buffer) < 0)
        cost.cpu_work += (double)buffer_elements(match->correction->buffer) * terms * 2;
    int queue = device_queue(instr->device, instr->queue);
    cost.device_cycles = queue < 0 ? 0 : (double)instr->device->queues.items[queue].latency_cycles;
    return cost;
}

/* What the CPU must do at any lengths: each element of the data that cannot stay is copied at least once. */
static double least_copying(const Way *way)
{
    double work = 0;
    vec_each (use, way->uses) {
        double elements = use->role == DATA && !use->source && !use->is_constant;
        for (int i = 0; i < way->groups.count; i++) {
            const Group *group = &way->groups.items[i];
            elements *= use->varies >> i & 1 && !(group->reduces && group->slide >= 0) ? (double)group->total : 1;
        }
        work += elements * (2 + WORK_OF_LOOP);
    }
    return work;
}

bool plan_find(Mapper *mapper, const Way *way, double cycles_to_beat, bool copies_all, Plan *plan)
{
    Search search = {mapper, way, copies_all, .fixed = fixed_cost(mapper, way), .least_cycles = cycles_to_beat};
    TileSearch tiles = {mapper->cx, &search, vary, estimate, .best.most = 1};
    const Pattern *pattern = way->match->pattern;
    vec_each (use, way->uses) {
        const Buffer *operand = use->access->buffer;
        bool is_moved = buffer_is_on_device(pattern->instr->device, operand);
        search.is_moved |= is_moved;
        if (is_moved && (use->role == RESULTS || operand != pattern->formula.target->buffer) &&
            !transfer_of(mapper, pattern->instr->device, operand, use->role == RESULTS))
            return REJECT(mapper, NEAR_IN_SIZES, "%s of %s is in %s, and no instruction copies %s %s main memory",
                          operand->name, pattern->name, operand->memory, type_name(operand->type),
                          use->role == RESULTS ? "from there to" : "there from");
    }
    if (layer_cycles(search.fixed, 1) + least_copying(way) >= cycles_to_beat)
        return false;
    TileSizes smallest = start_lengths(way, 1);
    if (!mapper->difference || mapper->nearness < NEAR_IN_SIZES)
        tiles_try(&tiles, smallest, INFINITY); /* what stops even this is the difference to report */
    int64_t most = INT32_MAX;
    for (; most > 1 && isinf(tiles_try(&tiles, start_lengths(way, most), INFINITY)); most = int64_min(most / 2, 1024))
        continue;
    descend(&tiles, start_lengths(way, most), false);
    for (int backwards = 0; backwards < 2 && most < INT32_MAX; backwards++)
        descend(&tiles, smallest, backwards);
    *plan = (Plan){way, .reverses = search.reverses};
    return search.least_cycles < cycles_to_beat &&
           !isinf(plan_cycles(&search, tile_of_option(tiles.best.options), search.shortens, INFINITY, plan, true));
}
