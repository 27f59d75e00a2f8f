/* Writes a plan as statements:
 *
 *     copies of the operands that cannot stay where they are; those of constants are evaluated when building
 *     for each site, loops over its tiles: moves into the device's memories, the call, and the move out
 *     results from their copies to their places
 *     what is left of the epilogue
 *
 * A copy has a row for each tile, which is the operand as the instruction declares it. */
#include "schedule/layers/mapping.h"

#include "base/text.h"
#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/matching/select.h"
#include "syntax/print.h"

typedef struct Writer {
    Mapper *mapper;
    const Plan *plan;
    const Site *site;
    Map *names;
    Map copies; /* by what they hold */
    StmtList before, after;
    bool has_failed;
} Writer;

typedef struct Counter {
    const Expr *var;
    int64_t extent;
} Counter;

/* Loops, and a condition inside them. */
typedef struct Loops {
    Vec(Counter) counters;
    const Scope *scope;
    const Expr *guard;
} Loops;

static const Expr *add_loop(Writer *writer, Loops *loops, const char *name, int64_t extent)
{
    Context *cx = writer->mapper->cx;
    if (extent == 1)
        return expr_index(cx, 0);
    const Expr *var = expr_var(cx, map_claim_name(cx, writer->names, name));
    vec_push(cx, &loops->counters, (Counter){var, extent});
    loops->scope = scope_bound(cx, loops->scope, var, (Range){0, extent - 1});
    return var;
}

static const Stmt *nest_of(Writer *writer, const Loops *loops, const Stmt *store)
{
    Context *cx = writer->mapper->cx;
    const Stmt *nest =
        stmt_labelled(cx, store, map_claim_name(cx, writer->names, cx_format(cx, "%s_fill", store->label)));
    nest = simplify_stmt(cx, loops->scope, loops->guard ? stmt_guard(cx, loops->guard, nest) : nest);
    for (int i = loops->counters.count - 1; i >= 0; i--)
        nest = stmt_loop(cx, loops->counters.items[i].var, expr_index(cx, loops->counters.items[i].extent), nest);
    return nest;
}

/* The loops that take the longest steps through `position` go outermost. */
static void sort_loops(Context *cx, Loops *loops, const Expr *position)
{
    Counter *counters = loops->counters.items;
    position = simplify_expr(cx, loops->scope, position);
    for (int i = 1; i < loops->counters.count; i++)
        for (int j = i; j > 0; j--) {
            int64_t outer, inner;
            if (!linear_stride(cx, position, counters[j - 1].var, &outer) ||
                !linear_stride(cx, position, counters[j].var, &inner) || !outer || (inner && outer >= inner))
                break;
            Counter moved = counters[j];
            counters[j] = counters[j - 1];
            counters[j - 1] = moved;
        }
}

/* One digit's loop is split along the subject's axes where it can be, so that the copy needs no division. */
static const Expr *loops_for_digit(Writer *writer, Loops *loops, const Group *group, const Span *span)
{
    Context *cx = writer->mapper->cx;
    int first = group->axes.count;
    int64_t inner = 1;
    for (; first > 0; inner *= group->axes.items[--first].extent) {
        int64_t row = inner * group->axes.items[first - 1].extent;
        if (span->valid % row || (span->step % row && span->valid < group->total))
            break;
    }
    const Expr *index =
        add_loop(writer, loops, first ? group->axes.items[first - 1].var->name : "i", span->valid / inner);
    for (int i = first; i < group->axes.count; i++)
        index = expr_add(cx, expr_with(cx, OP_MUL, index, group->axes.items[i].extent),
                         add_loop(writer, loops, group->axes.items[i].var->name, group->axes.items[i].extent));
    return index;
}

static void visit_group(Writer *writer, Loops *loops, const OperandUse *use, int at, const Expr *tile,
                        Substitution *point)
{
    Context *cx = writer->mapper->cx;
    const Way *way = writer->plan->way;
    const Site *site = writer->site;
    const Group *group = &way->groups.items[at];
    const FormulaAxis *axes = way->match->pattern->formula.axes.items;
    bool is_sliding = use && use->role == DATA && group->slide >= 0;
    int moving = 0, long_digits = 0;
    vec_each (digit, group->digits) {
        long_digits += site->lengths[*digit] > 1;
        moving += use && !is_sliding && site->lengths[*digit] > 1 && expr_contains(use->access, axes[*digit].var);
    }
    vec_each (digit, group->digits) {
        const Expr *var = axes[*digit].var, *index = expr_index(cx, 0);
        if (moving && site->lengths[*digit] > 1 && expr_contains(use->access, var))
            index = long_digits == 1 ? loops_for_digit(writer, loops, group, &site->spans[at])
                                     : add_loop(writer, loops, var->name, site->lengths[*digit]);
        substitution_add(cx, point, var, expr_with(cx, OP_ADD, index, site->shifts[*digit]));
    }
    const Expr *index = expr_substitute(cx, group_index(cx, way, site, group), point);
    const Expr *is_valid = expr_with(cx, OP_LT, index, site->spans[at].valid);
    loops->guard = loops->guard ? expr_and(cx, loops->guard, is_valid) : is_valid;
    group_place(cx, group, &site->spans[at], tile, index, point);
}

/* Adds loops over the elements of one tile of the operand that are within the layer; without a use, takes the tile's
 * first point. */
static Substitution visit_tile(Writer *writer, Loops *loops, const OperandUse *use, const Expr *const *tiles)
{
    Substitution point = {0};
    for (int i = 0; i < writer->plan->way->groups.count; i++)
        visit_group(writer, loops, use, i, tiles[i], &point);
    return point;
}

static const Expr *at_point(const Writer *writer, const Substitution *point, const Expr *expr)
{
    Context *cx = writer->mapper->cx;
    return numbers_substitute(cx, &writer->site->sizes, expr_substitute(cx, expr, point));
}

/* The value of each of those elements, and its position in the operand. Data on a slide goes row by row. */
static const Expr *visit_elements(Writer *writer, Loops *loops, const OperandUse *use, const Expr *const *tiles,
                                  const Expr **position)
{
    Context *cx = writer->mapper->cx;
    const Way *way = writer->plan->way;
    const Match *match = way->match;
    Substitution point = visit_tile(writer, loops, use, tiles);
    *position = at_point(writer, &point, use->position);
    if (use->role != DATA)
        return at_point(writer, &point, use->value);
    const Expr *subscripts[MAX_RANK], *rows[MAX_RANK];
    for (int i = 0; i < way->element->count; i++)
        subscripts[i] = at_point(writer, &point, way->element->args[i]);
    for (int i = 0; i < use->access->count; i++)
        rows[i] = use->access->args[i];
    for (int i = 0; i < match->pattern->windows.count; i++) {
        const Slide *slide = &way->slides[i];
        if (slide->dimension < 0)
            continue;
        const Span *span = &writer->site->spans[slide->positions];
        const Expr *row = rows[match->pattern->windows.items[i].dimension] = add_loop(writer, loops, "row", span->rows);
        subscripts[slide->dimension] =
            expr_add(cx, subscripts[slide->dimension], expr_with(cx, OP_ADD, row, span->before));
    }
    *position = at_point(writer, &point, expr_flat_position(cx, expr_load(cx, use->access->buffer, rows)));
    const Expr *element = expr_load(cx, way->element->buffer, subscripts),
               *value = match_element(cx, match, DATA, element);
    return match->padding ? expr_select(cx, load_inside(cx, element), value, at_point(writer, &point, match->padding))
                          : value;
}

static Buffer *new_buffer(Writer *writer, const Buffer *operand, const char *suffix, int64_t rows, int64_t length)
{
    Context *cx = writer->mapper->cx;
    const char *name = map_claim_name(cx, writer->names, cx_format(cx, "%s_%s", operand->name, suffix));
    Buffer *buffer =
        buffer_new(cx, name, operand->type, 2, (const Expr *[]){expr_index(cx, rows), expr_index(cx, length)});
    buffer->alignment_bytes = operand->alignment_bytes;
    return buffer;
}

static const Expr *element_of(Context *cx, const Buffer *buffer, const Expr *row, const Expr *position)
{
    return expr_load(cx, buffer, (const Expr *[]){row, position});
}

/* Which row of its copy a tile has. With `loops`, the tiles are new loops. */
static const Expr *row_of_tile(Writer *writer, const OperandUse *use, Loops *loops, const Expr **tiles)
{
    Context *cx = writer->mapper->cx;
    const Expr *row = expr_index(cx, 0);
    for (int i = 0; i < writer->plan->way->groups.count; i++) {
        int64_t count = use->varies >> i & 1 ? writer->site->spans[i].count : 1;
        tiles[i] = loops ? add_loop(writer, loops, "tile", count) : tiles[i];
        row = count > 1 ? expr_add(cx, expr_with(cx, OP_MUL, row, count), tiles[i]) : row;
    }
    return row;
}

static const Stmt *fill(Writer *writer, const Buffer *buffer, const Expr *value)
{
    Context *cx = writer->mapper->cx;
    Loops loops = {0};
    const Expr *subscripts[MAX_RANK];
    for (int i = 0; i < buffer->rank; i++)
        subscripts[i] = add_loop(writer, &loops, "i", buffer->shape[i]->value.integer);
    return nest_of(writer, &loops, stmt_store(cx, expr_load(cx, buffer, subscripts), value));
}

static bool cuts_reduction(const Plan *plan)
{
    for (int i = 0; i < plan->way->groups.count; i++)
        if (plan->way->groups.items[i].reduces &&
            plan->sites.items[0].spans[i].valid < plan->way->groups.items[i].total)
            return true;
    return false;
}

static void fill_copy(Writer *writer, const Buffer *operand, const Buffer *copy)
{
    Context *cx = writer->mapper->cx;
    const Way *way = writer->plan->way;
    StmtList stages = {0};
    const Expr *blank = expr_int(cx, operand->type, 0);
    double left = (double)buffer_elements(copy);
    vec_each (use, way->uses) {
        if (use->access->buffer != operand)
            continue;
        Loops loops = {0};
        const Expr *tiles[MAX_GROUPS], *position, *row = row_of_tile(writer, use, &loops, tiles);
        const Expr *value = visit_elements(writer, &loops, use, tiles, &position),
                   *element = element_of(cx, copy, row, position);
        sort_loops(cx, &loops, expr_flat_position(cx, use->role == RESULTS ? value : element));
        if (use->role == RESULTS) {
            const Stmt *store = cuts_reduction(writer->plan)
                                    ? stmt_update(cx, value, way->match->pattern->formula.reduce->op, element)
                                    : stmt_store(cx, value, element);
            vec_push(cx, &writer->after, nest_of(writer, &loops, store));
            continue;
        }
        vec_push(cx, &stages, nest_of(writer, &loops, stmt_store(cx, element, value)));
        double written = !stmt_find(vec_last(stages), STMT_IF);
        vec_each (counter, loops.counters)
            written *= (double)counter->extent;
        left -= written;
        blank = use->role == WEIGHTS && way->match->zero_weight ? way->match->zero_weight : blank;
    }
    vec_push(cx, &writer->before, stmt_let(cx, copy));
    if (stages.count && left > 0)
        vec_push(cx, &writer->before, fill(writer, copy, blank));
    vec_each (stage, stages)
        vec_push(cx, &writer->before, *stage);
}

/* Sites share a copy if they would make the same. */
static const Buffer *copy_of(Writer *writer, const OperandUse *use, int64_t length, int64_t alignment_bytes)
{
    Context *cx = writer->mapper->cx;
    const Way *way = writer->plan->way;
    const Site *site = writer->site;
    const Buffer *operand = use->access->buffer;
    Text key = {.cx = cx};
    int64_t rows = 1;
    text_printf(&key, "%s %lld %s", operand->name, (long long)length,
                print_expr(cx, numbers_substitute(cx, &site->sizes, use->position)));
    for (int i = 0; i < way->groups.count; i++) {
        rows *= use->varies >> i & 1 ? site->spans[i].count : 1;
        if ((use->varies | use->has) >> i & 1)
            text_printf(&key, " %lld", (long long)site->spans[i].first);
        vec_each (digit, way->groups.items[i].digits)
            text_printf(&key, " +%lld", (long long)(use->has >> i & 1 ? site->shifts[*digit] : 0));
    }
    Buffer *copy = use->role == RESULTS ? NULL : map_get_name(&writer->copies, text_string(&key));
    if (copy)
        return copy;
    int64_t unit = int64_max(alignment_bytes / type_bytes(operand->type), 1);
    copy = new_buffer(writer, operand, "copy", rows, round_up(length, unit));
    copy->alignment_bytes = (int)alignment_bytes;
    map_put_name(cx, &writer->copies, text_string(&key), copy);
    fill_copy(writer, operand, copy);
    return copy;
}

/* Moves */

static const Stmt *select_move(Mapper *mapper, const Scope *scope, const Stmt *nest)
{
    Selector selector = {.instrs = mapper->schedule->instrs, .strict_fp = true};
    return select_instrs(mapper->cx, &selector, scope, nest);
}

static const Stmt *flat_move(Context *cx, const Buffer *tile, const Buffer *copy, const Expr *row, bool stores)
{
    const Expr *var = expr_var(cx, "moved");
    const Expr *ends[] = {element_of(cx, tile, expr_index(cx, 0), var), element_of(cx, copy, row, var)};
    return stmt_loop(cx, var, tile->shape[1], stmt_store(cx, ends[stores], ends[!stores]));
}

static double cycles_of(Context *cx, const Stmt *stmt)
{
    const Expr *cost = stmt->kind == STMT_CALL ? stmt->call.instr->cost_cycles : NULL;
    double cycles =
        cost ? (double)numbers_value(&(Numbers){0}, call_evaluate(cx, stmt, cost)) : stmt->kind == STMT_CALL;
    for (int i = 0; i < stmt_child_count(stmt); i++)
        cycles += cycles_of(cx, stmt_child(stmt, i));
    return stmt->kind == STMT_FOR ? cycles * (double)loop_constant_extent(cx, stmt) : cycles;
}

/* It is timed on a short copy and a long one. */
const Mover *mover_of(Mapper *mapper, const Buffer *operand, bool stores)
{
    static const int64_t lengths[] = {64, 1024};
    Context *cx = mapper->cx;
    const void *key = stores ? (const void *)&operand->shape : operand;
    Mover *mover = map_get(&mapper->movers, key);
    if (mover)
        return mover->alignment_bytes ? mover : NULL;
    map_put(cx, &mapper->movers, key, mover = cx_new(cx, Mover));
    double cycles[COUNT_OF(lengths)];
    const Stmt *calls = NULL;
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        Writer writer = {mapper, .names = &(Map){0}};
        Buffer *tile = new_buffer(&writer, operand, "tile", 1, lengths[i]), *copy = buffer_clone(cx, tile);
        tile->memory = operand->memory;
        calls = select_move(mapper, NULL, flat_move(cx, tile, copy, expr_index(cx, 0), stores));
        if (!calls)
            return NULL;
        cycles[i] = cycles_of(cx, calls);
    }
    mover->cycles_per_element = (cycles[1] - cycles[0]) / (double)(lengths[1] - lengths[0]);
    mover->cycles_per_call = cycles[0] - mover->cycles_per_element * (double)lengths[0];
    mover->alignment_bytes = 1;
    vec_each (param, stmt_find(calls, STMT_CALL)->call.instr->meaning->params)
        if (!(*param)->memory)
            mover->alignment_bytes = int64_max(mover->alignment_bytes, (*param)->alignment_bytes);
    return mover;
}

/* Calls */

typedef struct CallNest {
    const Expr *tiles[MAX_GROUPS];
    const Scope *scope;
    StmtList starts[MAX_GROUPS + 1]; /* what comes first within so many loops */
    StmtList ends;                   /* what follows the call */
} CallNest;

static const Stmt *move(Writer *writer, CallNest *nest, const OperandUse *use, const Buffer *tile, const Buffer *copy,
                        bool stores)
{
    Context *cx = writer->mapper->cx;
    const Stmt *loops = NULL;
    if (copy) {
        loops = flat_move(cx, tile, copy, row_of_tile(writer, use, NULL, nest->tiles), stores);
    } else {
        Loops own = {.scope = nest->scope};
        const Expr *position, *value = visit_elements(writer, &own, use, nest->tiles, &position);
        const Expr *element = element_of(cx, tile, expr_index(cx, 0), position);
        sort_loops(cx, &own, position);
        loops = nest_of(writer, &own, stores ? stmt_store(cx, value, element) : stmt_store(cx, element, value));
    }
    const Stmt *calls = select_move(writer->mapper, nest->scope, loops);
    writer->has_failed |=
        !calls &&
        !REJECT(writer->mapper, NEAR_IN_SIZES, "no instruction moves the %lld elements of %s %s %s",
                (long long)buffer_elements(tile), use->access->buffer->name, stores ? "from" : "to", tile->memory);
    return calls ? calls : stmt_empty();
}

/* Of whole rows. */
static Buffer *new_tile(Writer *writer, const Buffer *operand, int64_t length)
{
    const Memory *memory = device_memory(writer->plan->way->match->pattern->instr->device, operand->memory);
    Buffer *tile = new_buffer(writer, operand, "tile", 1,
                              round_up(length, int64_max(memory->row_bytes / type_bytes(operand->type), 1)));
    tile->memory = operand->memory;
    return tile;
}

/* Calls that set all of the tile; NULL if there are none. */
static const Stmt *clearing(Writer *writer, const Buffer *tile, const Expr *value)
{
    return select_move(writer->mapper, NULL, fill(writer, tile, value));
}

/* An operand in the device's memory is loaded in the innermost loop that changes it. */
static const Expr *tensor_argument(Writer *writer, CallNest *nest, const OperandUse *use)
{
    Context *cx = writer->mapper->cx;
    const Way *way = writer->plan->way;
    const Instr *instr = way->match->pattern->instr;
    const Buffer *operand = use->access->buffer;
    const Memory *memory =
        buffer_is_on_device(instr->device, operand) ? device_memory(instr->device, operand->memory) : NULL;
    bool is_copied = writer->site->is_copied[use - way->uses.items], stores = use->role == RESULTS;
    int64_t length = site_span(writer->site, operand);
    if (memory && is_copied)
        length = round_up(length, int64_max(memory->row_bytes / type_bytes(operand->type), 1));
    int64_t alignment = memory ? mover_of(writer->mapper, operand, stores)->alignment_bytes : operand->alignment_bytes;
    const Buffer *copy = is_copied ? copy_of(writer, use, length, alignment > 1 ? alignment : 0) : NULL;
    if (!memory && copy)
        return element_of(cx, copy, row_of_tile(writer, use, NULL, nest->tiles), expr_index(cx, 0));
    if (!memory) {
        Substitution start = visit_tile(writer, &(Loops){0}, NULL, nest->tiles);
        const Expr *position = at_point(writer, &start, expr_sub(cx, use->source_position, use->position));
        return expr_load_flat(cx, use->source->buffer, simplify_expr(cx, nest->scope, position));
    }
    Buffer *tile = new_tile(writer, operand, length);
    int depth = way->groups.count;
    while (depth && !stores && !(use->varies >> plan_group_at(writer->plan, depth - 1) & 1))
        depth--;
    vec_push(cx, &nest->starts[depth], stmt_let(cx, tile));
    const Expr *old = NULL; /* what the instruction adds its results to */
    vec_each (other, way->uses)
        old = stores && other != use && other->access->buffer == operand ? other->value : old;
    const Stmt *start = old && old->kind == EXPR_CONST ? clearing(writer, tile, old) : NULL;
    if (!stores || old)
        vec_push(cx, &nest->starts[depth], start ? start : move(writer, nest, use, tile, copy, false));
    if (stores)
        vec_push(cx, &nest->ends, move(writer, nest, use, tile, copy, true));
    return element_of(cx, tile, expr_index(cx, 0), expr_index(cx, 0));
}

/* An operand that the instruction does not use with these flags may be anything that is large enough. */
static const Expr *idle_argument(Writer *writer, CallNest *nest, const Buffer *operand)
{
    Context *cx = writer->mapper->cx;
    Buffer *buffer = new_buffer(writer, operand, "unused", 1, site_span(writer->site, operand));
    bool is_on_device = buffer_is_on_device(writer->plan->way->match->pattern->instr->device, operand);
    buffer->memory = is_on_device ? operand->memory : NULL;
    vec_push(cx, is_on_device ? &nest->starts[0] : &writer->before, stmt_let(cx, buffer));
    if (!is_on_device)
        vec_push(cx, &writer->before, fill(writer, buffer, expr_int(cx, buffer->type, 0)));
    return element_of(cx, buffer, expr_index(cx, 0), expr_index(cx, 0));
}

static const Expr *argument(Writer *writer, CallNest *nest, const Buffer *operand)
{
    Context *cx = writer->mapper->cx;
    Substitution start = visit_tile(writer, &(Loops){0}, NULL, nest->tiles);
    vec_each (use, writer->plan->way->uses)
        if (use->access->buffer == operand)
            return operand->rank || use->role == RESULTS ? tensor_argument(writer, nest, use)
                                                         : at_point(writer, &start, use->value);
    return operand->rank ? idle_argument(writer, nest, operand)
                         : at_point(writer, &start, expr_load(cx, operand, NULL));
}

static const Stmt *call_with(Writer *writer, const Instr *instr, const Buffer *own, const Expr *sums,
                             const Expr *const **args)
{
    Context *cx = writer->mapper->cx;
    const Chain *chain = writer->plan->way->match->pattern->chain;
    ExprList given = {0};
    vec_each (operand, instr->meaning->params)
        vec_push(cx, &given, *operand == own ? sums : *(*args)++);
    vec_each (size, instr->meaning->sizes)
        vec_push(
            cx, &given,
            numbers_substitute(cx, &writer->site->sizes, chain ? expr_substitute(cx, *size, &chain->sizes) : *size));
    return stmt_call(cx, instr, given);
}

static const Stmt *call_or_chain(Writer *writer, const Expr *const *args)
{
    Context *cx = writer->mapper->cx;
    const Pattern *pattern = writer->plan->way->match->pattern;
    const Chain *chain = pattern->chain;
    if (!chain)
        return call_with(writer, pattern->called, NULL, NULL, &args);
    Buffer *tile = new_tile(writer, chain->sums, site_span(writer->site, chain->sums));
    const Expr *sums = element_of(cx, tile, expr_index(cx, 0), expr_index(cx, 0));
    const Stmt *calls = stmt_let(cx, tile);
    if (chain->adds) {
        const Stmt *start = clearing(writer, tile, expr_int(cx, tile->type, 0));
        writer->has_failed |=
            !start && !REJECT(writer->mapper, NEAR_IN_SIZES, "no instruction sets the sums in %s to 0", tile->memory);
        calls = start ? stmt_then(cx, calls, start) : calls;
    }
    calls = stmt_then(cx, calls, call_with(writer, chain->first, chain->sums, sums, &args));
    return stmt_then(cx, calls, call_with(writer, chain->second, chain->read, sums, &args));
}

static const Stmt *site_calls(Writer *writer)
{
    Context *cx = writer->mapper->cx;
    const Way *way = writer->plan->way;
    const Instr *instr = way->match->pattern->instr;
    CallNest nest = {0};
    Loops loops = {0};
    for (int i = 0; i < way->groups.count; i++) {
        SubjectAxes axes = way->groups.items[i].axes;
        const char *name = cx_format(cx, "%s_tile", axes.count ? vec_last(axes).var->name : "");
        nest.tiles[i] = add_loop(writer, &loops, name, writer->site->spans[i].count);
    }
    nest.scope = loops.scope;
    ExprList args = {0};
    vec_each (operand, instr->meaning->params)
        vec_push(cx, &args, simplify_expr(cx, nest.scope, argument(writer, &nest, *operand)));
    const Stmt *body = stmt_then(cx, call_or_chain(writer, args.items), stmt_seq(cx, nest.ends));
    for (int depth = way->groups.count; depth >= 0; depth--) {
        body = stmt_then(cx, stmt_seq(cx, nest.starts[depth]), body);
        int group = depth ? plan_group_at(writer->plan, depth - 1) : 0;
        if (depth && nest.tiles[group]->kind == EXPR_VAR)
            body = stmt_loop(cx, nest.tiles[group], expr_index(cx, writer->site->spans[group].count), body);
    }
    return body;
}

/* `target = value` in loops over the subject's axes that they use. */
static const Stmt *subject_stage(Writer *writer, const Expr *target, const Expr *value)
{
    Context *cx = writer->mapper->cx;
    Loops loops = {0};
    Substitution axes = {0};
    vec_each (axis, writer->mapper->subject->formula.axes)
        if (expr_contains(target, axis->var) || expr_contains(value, axis->var))
            substitution_add(cx, &axes, axis->var,
                             add_loop(writer, &loops, axis->var->name, axis->extent->value.integer));
    return nest_of(writer, &loops,
                   stmt_store(cx, expr_substitute(cx, target, &axes), expr_substitute(cx, value, &axes)));
}

static void add_correction(Writer *writer, const Match *match)
{
    Context *cx = writer->mapper->cx;
    const Subject *subject = writer->mapper->subject;
    ExprList over = {0};
    vec_each (axis, subject->formula.axes)
        if (axis->reduces)
            vec_push(cx, &over, axis->var);
    const Expr *weights = expr_cast(cx, match->correction->type, subject->factors[WEIGHTS].value);
    const Expr *value =
        expr_with(cx, OP_MUL, expr_reduce(cx, OP_ADD, weights, over.items, over.count), -match->difference);
    vec_push(cx, &writer->before, stmt_let(cx, match->correction->buffer));
    vec_push(cx, &writer->before, subject_stage(writer, match->correction, value));
}

static const Stmt *with_free_name(Writer *writer, const Stmt *stmt, const Buffer *buffer)
{
    Context *cx = writer->mapper->cx;
    Buffer *named = buffer_clone(cx, buffer);
    named->name = map_claim_name(cx, writer->names, buffer->name);
    return stmt_replace_buffer(cx, stmt, buffer, named);
}

const Stmt *plan_statements(Mapper *mapper, const Plan *plan, Map *names)
{
    Context *cx = mapper->cx;
    const Match *match = plan->way->match;
    const Expr *result = plan->way->result, *target = mapper->subject->formula.target;
    Writer writer = {mapper, plan, .names = names};
    if (match->correction)
        add_correction(&writer, match);
    if (result != target)
        vec_push(cx, &writer.before, stmt_let(cx, result->buffer));
    if (cuts_reduction(plan))
        vec_push(
            cx, &writer.after,
            subject_stage(&writer, result,
                          expr_const(cx, result->type, op_identity(match->pattern->formula.reduce->op, result->type))));
    StmtList calls = {0};
    vec_each (site, plan->sites) {
        writer.site = site;
        vec_push(cx, &calls, site_calls(&writer));
    }
    if (result != target) {
        const Expr *part = match->result_offset
                               ? expr_with(cx, OP_SUB, expr_cast(cx, TYPE_I32, result), match->result_offset)
                               : result;
        part = expr_cast(cx, match->part->type, part);
        vec_push(cx, &writer.after,
                 subject_stage(&writer, target, expr_replace(cx, match->epilogue, match->part, part)));
    }
    const Stmt *all =
        stmt_then(cx, stmt_then(cx, stmt_seq(cx, writer.before), stmt_seq(cx, calls)), stmt_seq(cx, writer.after));
    all = result != target ? with_free_name(&writer, all, result->buffer) : all;
    all = match->correction ? with_free_name(&writer, all, match->correction->buffer) : all;
    return writer.has_failed || cx->failed ? NULL : all;
}
