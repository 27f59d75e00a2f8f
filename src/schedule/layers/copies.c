/* Loops over the elements of an operand, and its copy in the instruction's layout. That has a row for each tile. */
#include "schedule/layers/writer.h"

#include "base/text.h"
#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "syntax/print.h"

const Expr *writer_loop(Writer *writer, Loops *loops, const char *name, int64_t extent)
{
    Context *cx = writer->mapper->cx;
    return loops_add(cx, loops, extent == 1 ? name : map_claim_name(cx, writer->names, name), extent);
}

const Stmt *writer_nest(Writer *writer, const Loops *loops, const Stmt *store)
{
    Context *cx = writer->mapper->cx;
    const Stmt *nest =
        stmt_labelled(cx, store, map_claim_name(cx, writer->names, cx_format(cx, "%s_fill", store->label)));
    return simplify_stmt(cx, loops->scope, loops_around(cx, loops, nest));
}

/* One digit's loop is split along the subject's axes where it can be, so that the copy needs no division. */
static const Expr *loops_for_digit(Writer *writer, Loops *loops, const Group *group, const TileSpan *span)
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
        writer_loop(writer, loops, first ? group->axes.items[first - 1].var->name : "i", span->valid / inner);
    for (int i = first; i < group->axes.count; i++)
        index = expr_add(cx, expr_with(cx, OP_MUL, index, group->axes.items[i].extent),
                         writer_loop(writer, loops, group->axes.items[i].var->name, group->axes.items[i].extent));
    return index;
}

static void visit_group(Writer *writer, Loops *loops, const OperandUse *use, int at, const Expr *tile,
                        Substitution *point)
{
    Context *cx = writer->mapper->cx;
    const Way *way = writer->plan->way;
    const CallSite *site = writer->site;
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
                                     : writer_loop(writer, loops, var->name, site->lengths[*digit]);
        substitution_add(cx, point, var, expr_with(cx, OP_ADD, index, site->shifts[*digit]));
    }
    const Expr *index = expr_substitute(cx, group_index(cx, way, site, group), point);
    const Expr *is_valid = expr_with(cx, OP_LT, index, site->spans[at].valid);
    loops->guard = loops->guard ? expr_and(cx, loops->guard, is_valid) : is_valid;
    group_place(cx, group, &site->spans[at], tile, index, point);
}

Substitution writer_visit_tile(Writer *writer, Loops *loops, const OperandUse *use, const Expr *const *tiles)
{
    Substitution point = {0};
    for (int i = 0; i < writer->plan->way->groups.count; i++)
        visit_group(writer, loops, use, i, tiles[i], &point);
    return point;
}

const Expr *writer_at(const Writer *writer, const Substitution *point, const Expr *expr)
{
    Context *cx = writer->mapper->cx;
    return numbers_substitute(cx, &writer->site->sizes, expr_substitute(cx, expr, point));
}

const Expr *writer_visit(Writer *writer, Loops *loops, const OperandUse *use, const Expr *const *tiles,
                         const Expr **position)
{
    Context *cx = writer->mapper->cx;
    const Way *way = writer->plan->way;
    const Match *match = way->match;
    Substitution point = writer_visit_tile(writer, loops, use, tiles);
    *position = writer_at(writer, &point, use->position);
    if (use->role != DATA)
        return writer_at(writer, &point, use->value);
    const Expr *subscripts[MAX_RANK], *rows[MAX_RANK];
    for (int i = 0; i < way->element->count; i++)
        subscripts[i] = writer_at(writer, &point, way->element->args[i]);
    for (int i = 0; i < use->access->count; i++)
        rows[i] = use->access->args[i];
    for (int i = 0; i < match->pattern->windows.count; i++) {
        const Slide *slide = &way->slides[i];
        if (slide->dimension < 0)
            continue;
        const TileSpan *span = &writer->site->spans[slide->positions];
        const Expr *row = rows[match->pattern->windows.items[i].dimension] =
            writer_loop(writer, loops, "row", span->rows);
        subscripts[slide->dimension] =
            expr_add(cx, subscripts[slide->dimension], expr_with(cx, OP_ADD, row, span->before));
    }
    *position = writer_at(writer, &point, expr_flat_position(cx, expr_load(cx, use->access->buffer, rows)));
    const Expr *element = expr_load(cx, way->element->buffer, subscripts),
               *value = match_element(cx, match, DATA, element);
    return match->padding ? expr_select(cx, load_inside(cx, element), value, writer_at(writer, &point, match->padding))
                          : value;
}

Buffer *rows_new(Writer *writer, const Buffer *operand, const char *suffix, int64_t rows, int64_t length)
{
    Context *cx = writer->mapper->cx;
    const char *name = map_claim_name(cx, writer->names, cx_format(cx, "%s_%s", operand->name, suffix));
    Buffer *buffer = buffer_sized(cx, name, operand->type, 2, (int64_t[]){rows, length}, NULL);
    buffer->alignment_bytes = operand->alignment_bytes;
    return buffer;
}

const Expr *rows_element(Context *cx, const Buffer *buffer, const Expr *row, const Expr *position)
{
    return expr_load(cx, buffer, (const Expr *[]){row, position});
}

const Expr *writer_row(Writer *writer, const OperandUse *use, Loops *loops, const Expr **tiles)
{
    Context *cx = writer->mapper->cx;
    const Expr *row = expr_index(cx, 0);
    for (int i = 0; i < writer->plan->way->groups.count; i++) {
        int64_t count = use->varies >> i & 1 ? writer->site->spans[i].count : 1;
        tiles[i] = loops ? writer_loop(writer, loops, "tile", count) : tiles[i];
        row = count > 1 ? expr_add(cx, expr_with(cx, OP_MUL, row, count), tiles[i]) : row;
    }
    return row;
}

const Stmt *writer_fill(Writer *writer, const Buffer *buffer, const Expr *value)
{
    Context *cx = writer->mapper->cx;
    Loops loops = {0};
    const Expr *subscripts[MAX_RANK];
    for (int i = 0; i < buffer->rank; i++)
        subscripts[i] = writer_loop(writer, &loops, "i", buffer->shape[i]->value.integer);
    return writer_nest(writer, &loops, stmt_store(cx, expr_load(cx, buffer, subscripts), value));
}

bool plan_cuts_reduction(const Plan *plan)
{
    for (int i = 0; i < plan->way->groups.count; i++)
        if (plan->way->groups.items[i].reduces && !plan->way->groups.items[i].accumulates &&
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
        const Expr *tiles[MAX_GROUPS] = {0}, *position, *row = writer_row(writer, use, &loops, tiles);
        const Expr *value = writer_visit(writer, &loops, use, tiles, &position),
                   *element = rows_element(cx, copy, row, position);
        loops_sort(cx, &loops, expr_flat_position(cx, use->role == RESULTS ? value : element));
        if (use->role == RESULTS) {
            const Stmt *store = plan_cuts_reduction(writer->plan)
                                    ? stmt_update(cx, value, way->match->pattern->formula.reduce->op, element)
                                    : stmt_store(cx, value, element);
            vec_push(cx, &writer->after, writer_nest(writer, &loops, store));
            continue;
        }
        vec_push(cx, &stages, writer_nest(writer, &loops, stmt_store(cx, element, value)));
        double written = !stmt_find(vec_last(stages), STMT_IF);
        vec_each (loop, loops.loops)
            written *= (double)loop->end->value.integer;
        left -= written;
        blank = use->role == WEIGHTS && way->match->zero_weight ? way->match->zero_weight : blank;
    }
    vec_push(cx, &writer->before, stmt_let(cx, copy));
    if (stages.count && left > 0)
        vec_push(cx, &writer->before, writer_fill(writer, copy, blank));
    vec_append(cx, &writer->before, stages);
}

const Buffer *writer_copy(Writer *writer, const OperandUse *use, int64_t length, int64_t alignment_bytes)
{
    Context *cx = writer->mapper->cx;
    const Way *way = writer->plan->way;
    const CallSite *site = writer->site;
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
    copy = rows_new(writer, operand, "copy", rows, round_up(length, unit));
    copy->alignment_bytes = (int)alignment_bytes;
    map_put_name(cx, &writer->copies, text_string(&key), copy);
    fill_copy(writer, operand, copy);
    return copy;
}
