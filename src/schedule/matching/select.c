/* Tries each instruction between the right memories on the largest boxes of the nest that it could hold.
 *
 *     for i < 40 { for j < 16 { tile[i, j] = x[i, j] } }   =>   for i < 2 { load(tile[16 * i, 0], x[16 * i, 0], 16) }
 *                                                               load(tile[32, 0], x[32, 0], 8)
 *
 * Boxes change the order of iterations, so they are cut only from a nest whose iterations touch distinct elements of
 * the target, or accumulate integers. Any other keeps its order: the call takes its innermost loops whole. */
#include "schedule/matching/select.h"

#include "ir/device.h"
#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/matching/match.h"
#include "schedule/matching/operand.h"
#include "schedule/matching/screen.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_LOOPS_TAKEN = 6, MOST_BOXES = 4096, TRIES_FOR_EACH_LOOP = 24 };

/* Loops with constant extents around a store. */
typedef struct Grid {
    int count;
    const Expr *vars[MAX_SIDES], *begins[MAX_SIDES];
    int64_t extents[MAX_SIDES];
    const Stmt *store;
    bool in_any_order;
} Grid;

typedef struct Box {
    int64_t sides[MAX_SIDES];
    double volume;
    int loops_seen; /* that run more than once */
    int rank;       /* breaks ties: lower if it takes inner loops */
} Box;

typedef struct Boxes {
    Vec(Box) found;
    Vec(int64_t) lengths; /* at which a loop is worth cutting */
    double least_volume, most_volume;
} Boxes;

static const char *memory_of(const Buffer *buffer)
{
    return memory_is_cpus(buffer->memory) ? "" : buffer->memory;
}

static bool has_like(BufferList buffers, const Buffer *buffer)
{
    vec_each (other, buffers)
        if ((*other)->type == buffer->type && strcmp(memory_of(*other), memory_of(buffer)) == 0)
            return true;
    return false;
}

/* A quick test: it writes the same kind of buffer, and each of its operands has a counterpart. */
static bool is_near(Context *cx, const Instr *instr, const Stmt *store)
{
    BufferList target = {0};
    BufferList used = stmt_buffers(cx, store);
    vec_push(cx, &target, store->store.target->buffer);
    bool reaches_device = instr->queue || instr->device;
    for (int i = 0; reaches_device && i < instr->meaning->params.count; i++) {
        const Buffer *operand = instr->meaning->params.items[i];
        if (!instr_takes_value(instr, i) &&
            !has_like(stmt_writes(instr->meaning->body, operand) ? target : used, operand))
            return false;
    }
    return reaches_device;
}

static bool visits_once(Context *cx, const Grid *grid, const Expr *element)
{
    int64_t strides[MAX_SIDES];
    const Expr *position = simplify_expr(cx, NULL, expr_flat_position(cx, element));
    for (int i = 0; i < grid->count; i++)
        if (!linear_stride(cx, position, grid->vars[i], &strides[i]))
            return false;
    for (int i = 0; i < grid->count; i++) {
        int64_t reach = 0; /* of the loops that take no longer steps */
        for (int j = 0; j < grid->count; j++)
            reach += j != i && llabs(strides[j]) <= llabs(strides[i]) ? llabs(strides[j]) * (grid->extents[j] - 1) : 0;
        if (grid->extents[i] > 1 && llabs(strides[i]) <= reach)
            return false;
    }
    return true;
}

static bool may_run_in_any_order(Context *cx, const Grid *grid)
{
    const Store *store = &grid->store->store;
    vec_each (load, expr_find_all(cx, store->value, EXPR_LOAD))
        if ((*load)->buffer == store->target->buffer && *load != store->target)
            return false;
    return (store->updates && type_is_integer(store->target->type)) || visits_once(cx, grid, store->target);
}

static bool read_grid(Context *cx, const Stmt *nest, Grid *grid)
{
    for (*grid = (Grid){0}; nest->kind == STMT_FOR; nest = nest->loop.body) {
        int64_t extent = loop_constant_extent(cx, nest);
        for (int i = 0; i < grid->count; i++)
            extent = expr_contains(nest->loop.begin, grid->vars[i]) ? -1 : extent;
        if (extent < 1 || grid->count == MAX_SIDES)
            return false;
        grid->vars[grid->count] = nest->loop.var;
        grid->begins[grid->count] = nest->loop.begin;
        grid->extents[grid->count++] = extent;
    }
    grid->store = nest;
    if (nest->kind != STMT_STORE || reduction_of(nest))
        return false;
    grid->in_any_order = may_run_in_any_order(cx, grid);
    return true;
}

bool nest_visits_once(Context *cx, const Stmt *nest, const Expr *element)
{
    Grid grid;
    return read_grid(cx, nest, &grid) && visits_once(cx, &grid, element);
}

static void add_boxes(Context *cx, const Grid *grid, Box box, int side, bool inner_is_cut, Boxes *boxes)
{
    /* Outer loops beyond these are left alone, which bounds the number of boxes. */
    for (; side >= 0 && box.loops_seen >= MOST_LOOPS_TAKEN; side--)
        box.sides[side] = 1;
    if (box.volume > boxes->most_volume || boxes->found.count >= MOST_BOXES)
        return;
    if (side < 0) {
        box.rank = boxes->found.count;
        if (box.volume >= boxes->least_volume)
            vec_push(cx, &boxes->found, box);
        return;
    }
    int64_t extent = grid->extents[side];
    for (int i = -1; i < boxes->lengths.count; i++) {
        Box larger = box;
        int64_t length = larger.sides[side] = i < 0 ? extent : boxes->lengths.items[i];
        bool keeps_order = length == 1 || (length == extent && !inner_is_cut);
        larger.volume *= (double)length;
        larger.loops_seen += extent > 1;
        if ((i < 0 || length < extent) && (grid->in_any_order || keeps_order))
            add_boxes(cx, grid, larger, side - 1, inner_is_cut || length < extent, boxes);
    }
}

static void add_length(Context *cx, Boxes *boxes, double length)
{
    vec_each (known, boxes->lengths)
        if ((double)*known == length)
            return;
    if (length >= 1 && length < INT32_MAX)
        vec_push(cx, &boxes->lengths, (int64_t)length);
}

static int compare_boxes(const void *first, const void *second)
{
    const Box *a = first, *b = second;
    return a->volume != b->volume ? (a->volume < b->volume ? 1 : -1) : a->rank - b->rank;
}

/* The elements of which each call must take a multiple, for the next to start at a row of the device's memory. */
static int64_t row_elements(const Instr *instr)
{
    int64_t elements = 1;
    vec_each (operand, instr->meaning->params) {
        const Memory *memory = device_memory(instr->device, (*operand)->memory);
        if (memory && (*operand)->rank == 1)
            elements = int64_max(elements, memory->row_bytes / type_bytes((*operand)->type));
    }
    return elements;
}

/* Largest first. */
static Boxes boxes_for(Context *cx, const Grid *grid, const Instr *instr)
{
    Boxes boxes = {.least_volume = 1, .most_volume = 1};
    StmtList loops = match_outer_loops(cx, instr->meaning->body);
    const Scope *scope = instr_scope(cx, instr);
    double inner = 1;
    vec_each (loop, loops) {
        Range extent = range_of(cx, scope, loop_extent(cx, *loop));
        if (loops.count == 1 && extent.min < extent.max && extent.max > row_elements(instr))
            extent.max -= extent.max % row_elements(instr);
        add_length(cx, &boxes, (double)extent.max);
        add_length(cx, &boxes, (double)extent.max * inner);
        inner = (double)extent.max;
        boxes.least_volume *= extent.min > 1 ? (double)extent.min : 1;
        boxes.most_volume *= (double)extent.max;
    }
    add_length(cx, &boxes, 1);
    add_boxes(cx, grid, (Box){.volume = 1}, grid->count - 1, false, &boxes);
    if (boxes.found.count)
        qsort(boxes.found.items, (size_t)boxes.found.count, sizeof(Box), compare_boxes);
    return boxes;
}

static const Stmt *match(Context *cx, Selector *selector, const Scope *scope, const Stmt *nest, const Instr *instr)
{
    const char *difference = NULL;
    const Stmt *call = match_instr(cx, scope, nest, instr, selector->strict_fp, &difference);
    if (!call && !selector->difference)
        selector->difference = cx_format(cx, "%s does not fit: %s", instr->meaning->name, difference);
    call = call ? simplify_stmt(cx, scope, call) : NULL;
    return cx->failed ? NULL : call;
}

/* True if the calls of successive iterations would start within a row of the device's memory. */
static bool steps_within_rows(Context *cx, const Stmt *call, const Expr *var)
{
    vec_each (arg, call->call.args) {
        const Memory *memory =
            (*arg)->kind == EXPR_LOAD ? device_memory(call->call.instr->device, (*arg)->buffer->memory) : NULL;
        int64_t stride;
        if (memory && linear_stride(cx, simplify_expr(cx, NULL, expr_flat_position(cx, *arg)), var, &stride) &&
            stride * type_bytes((*arg)->type) % memory->row_bytes)
            return true;
    }
    return false;
}

/* A call for each whole box of the grid. */
static const Stmt *cover(Context *cx, Selector *selector, const Scope *scope, const Grid *grid, const Box *box,
                         const Instr *instr)
{
    const Expr *outer[MAX_SIDES] = {0}, *inner[MAX_SIDES] = {0};
    Substitution positions = {0};
    for (int i = 0; i < grid->count; i++) {
        int64_t boxes = grid->extents[i] / box->sides[i];
        outer[i] = boxes > 1 ? expr_var(cx, grid->vars[i]->name) : expr_index(cx, 0);
        inner[i] = box->sides[i] > 1 ? expr_var(cx, grid->vars[i]->name) : expr_index(cx, 0);
        scope = boxes > 1 ? scope_bound(cx, scope, outer[i], (Range){0, boxes - 1}) : scope;
        const Expr *start = expr_add(cx, grid->begins[i], expr_with(cx, OP_MUL, outer[i], box->sides[i]));
        substitution_add(cx, &positions, grid->vars[i], expr_add(cx, start, inner[i]));
    }
    const Stmt *nest = stmt_substitute(cx, grid->store, &positions);
    for (int i = grid->count - 1; i >= 0; i--)
        nest = box->sides[i] > 1 ? stmt_loop(cx, inner[i], expr_index(cx, box->sides[i]), nest) : nest;
    nest = match(cx, selector, scope, nest, instr);
    for (int i = 0; i < grid->count && nest && nest->kind == STMT_CALL; i++)
        if (outer[i]->kind == EXPR_VAR && steps_within_rows(cx, nest, outer[i]))
            return NULL;
    for (int i = grid->count - 1; i >= 0 && nest; i--)
        if (outer[i]->kind == EXPR_VAR)
            nest = stmt_loop(cx, outer[i], expr_index(cx, grid->extents[i] / box->sides[i]), nest);
    return nest;
}

static const Buffer *main_buffer_of(Context *cx, const Stmt *store)
{
    vec_each (buffer, stmt_buffers(cx, store))
        if (memory_is_cpus((*buffer)->memory))
            return *buffer;
    return NULL;
}

static const void *configuration_of(const Instr *instr)
{
    return instr->needs.count ? instr->needs.items[0]->call.instr : instr;
}

/* Equal instructions are apt to have separate configurations, so each buffer keeps to one of its own if it can. */
static InstrList near_instrs(Context *cx, const Selector *selector, const Stmt *store)
{
    InstrList near = {0};
    const Buffer *buffer = main_buffer_of(cx, store);
    for (int round = 0; round < 3; round++)
        vec_each (instr, selector->instrs) {
            const Buffer *served = map_get(&selector->served, configuration_of(*instr));
            int turn = served == buffer ? 0 : served ? 2 : 1;
            if (turn == round && is_near(cx, *instr, store))
                vec_push(cx, &near, *instr);
        }
    return near;
}

static int first_side_taken(const Grid *grid, const Box *box)
{
    int side = 0;
    while (side < grid->count && box->sides[side] == 1)
        side++;
    return side;
}

static const Stmt *select_for_grid(Context *cx, Selector *selector, const Scope *scope, Grid grid)
{
    const Stmt *calls = NULL;
    Box best = {.volume = 0};
    InstrList instrs = near_instrs(cx, selector, grid.store);
    Strides own = strides_of(cx, grid.store, grid.vars, grid.count);
    vec_each (instr, instrs) {
        Boxes boxes = boxes_for(cx, &grid, *instr);
        Strides wanted = strides_of_instr(cx, *instr);
        bool is_other = instr_has_other_operations(cx, *instr, grid.store);
        int tried = 0; /* the more have failed, the more of the outer loops are left alone */
        for (int i = 0; i < boxes.found.count && boxes.found.items[i].volume > best.volume && !cx->failed; i++) {
            const Box *box = &boxes.found.items[i];
            bool is_hopeless =
                is_other || !strides_may_fit(&own, &wanted, box->sides); /* tried only to learn what differs */
            if (first_side_taken(&grid, box) < tried / TRIES_FOR_EACH_LOOP || (is_hopeless && selector->difference))
                continue;
            const Stmt *found = cover(cx, selector, scope, &grid, box, *instr);
            calls = found ? found : calls;
            best = found ? *box : best;
            tried++;
        }
    }
    const Stmt *call = calls ? stmt_find(calls, STMT_CALL) : NULL;
    if (call)
        map_put(cx, &selector->served, configuration_of(call->call.instr), main_buffer_of(cx, grid.store));
    for (int i = 0; i < grid.count && calls; i++) {
        Grid rest = grid;
        rest.extents[i] = grid.extents[i] % best.sides[i];
        grid.extents[i] -= rest.extents[i];
        rest.begins[i] = expr_with(cx, OP_ADD, grid.begins[i], grid.extents[i]);
        const Stmt *more = rest.extents[i] ? select_for_grid(cx, selector, scope, rest) : stmt_empty();
        calls = more ? stmt_then(cx, calls, more) : NULL;
    }
    return calls;
}

const Stmt *select_instrs(Context *cx, Selector *selector, const Scope *scope, const Stmt *nest)
{
    Grid grid;
    selector->difference = NULL;
    const Stmt *store = stmt_find(nest, STMT_STORE), *call = NULL;
    if (cx->failed || !store)
        return NULL;
    if (read_grid(cx, nest, &grid))
        return select_for_grid(cx, selector, scope, grid);
    InstrList instrs = near_instrs(cx, selector, store);
    for (int i = 0; i < instrs.count && !call; i++)
        call = match(cx, selector, scope, nest, instrs.items[i]);
    return call;
}
