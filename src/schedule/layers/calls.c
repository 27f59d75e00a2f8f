/* Writes a plan as statements:
 *
 *     copies of the operands that cannot stay where they are; those of constants are evaluated when building
 *     for each site, loops over its tiles: moves into the device's memories, the call, and the move out
 *     results from their copies to their places
 *     what is left of the epilogue */
#include "schedule/layers/writer.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"

typedef struct CallNest {
    const Expr *tiles[MAX_GROUPS];
    const Scope *scope;
    StmtList starts[MAX_GROUPS + 1]; /* what comes first within so many loops */
    int depth;                       /* of the loops that give other results; those inside add to the same */
    StmtList ends;                   /* what comes last within those */
} CallNest;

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
    const Transfer *transfer = memory ? transfer_of(writer->mapper, instr->device, operand, stores) : NULL;
    length = transfer ? round_up(length, transfer->unit) : length;
    int64_t alignment = transfer ? transfer->alignment_bytes : operand->alignment_bytes;
    const Buffer *copy = is_copied ? writer_copy(writer, use, length, alignment > 1 ? alignment : 0) : NULL;
    if (!memory && copy)
        return rows_element(cx, copy, writer_row(writer, use, NULL, nest->tiles), expr_index(cx, 0));
    if (!memory) {
        Substitution start = writer_visit_tile(writer, &(Loops){0}, NULL, nest->tiles);
        const Expr *position = writer_at(writer, &start, expr_sub(cx, use->source_position, use->position));
        return expr_load_flat(cx, use->source->buffer, simplify_expr(cx, nest->scope, position));
    }
    Buffer *tile = writer_tile(writer, operand, length);
    int depth = stores ? nest->depth : way->groups.count;
    while (depth && !stores && !(use->varies >> plan_group_at(writer->plan, depth - 1) & 1))
        depth--;
    vec_push(cx, &nest->starts[depth], stmt_let(cx, tile));
    const Expr *old = NULL; /* what the instruction adds its results to */
    vec_each (other, way->uses)
        old = stores && other != use && other->access->buffer == operand ? other->value : old;
    const Stmt *start = old && old->kind == EXPR_CONST ? writer_clear(writer, tile, old) : NULL;
    if (!stores || old)
        vec_push(cx, &nest->starts[depth],
                 start ? start : writer_move(writer, nest->scope, nest->tiles, use, tile, copy, false));
    if (stores)
        vec_push(cx, &nest->ends, writer_move(writer, nest->scope, nest->tiles, use, tile, copy, true));
    return rows_element(cx, tile, expr_index(cx, 0), expr_index(cx, 0));
}

static const Stmt *fill_table(Writer *writer, const Buffer *table)
{
    Context *cx = writer->mapper->cx;
    const Match *match = writer->plan->way->match;
    const Expr *byte = match->data.items[0],
               *entry = expr_substitute(cx, match->pattern->formula.value, &match->values);
    Loops loops = {0};
    const Expr *each =
        expr_cast(cx, byte->type,
                  expr_with(cx, OP_ADD, writer_loop(writer, &loops, "byte", UINT8_MAX + 1), type_min(byte->type)));
    const Expr *position = numbers_substitute(cx, &writer->site->sizes, expr_flat_position(cx, entry));
    const Expr *value = match->result_offset
                            ? expr_with(cx, OP_ADD, expr_cast(cx, TYPE_I32, match->part), match->result_offset)
                            : match->part;
    const Stmt *store =
        stmt_store(cx, rows_element(cx, table, expr_index(cx, 0), position), expr_cast(cx, table->type, value));
    return writer_nest(writer, &loops, stmt_replace_expr(cx, store, byte, each));
}

/* An operand that the instruction does not use with these flags may be anything that is large enough; a table is made.
 */
static const Expr *idle_argument(Writer *writer, CallNest *nest, const Buffer *operand)
{
    Context *cx = writer->mapper->cx;
    const Match *match = writer->plan->way->match;
    bool is_table = match->is_table && match->pattern->formula.value->buffer == operand;
    Buffer *buffer = rows_new(writer, operand, is_table ? "made" : "unused", 1, site_span(writer->site, operand));
    bool is_on_device = buffer_is_on_device(match->pattern->instr->device, operand);
    buffer->memory = is_on_device ? operand->memory : NULL;
    vec_push(cx, is_on_device ? &nest->starts[0] : &writer->before, stmt_let(cx, buffer));
    if (!is_on_device)
        vec_push(cx, &writer->before, writer_fill(writer, buffer, expr_int(cx, buffer->type, 0)));
    if (is_table)
        vec_push(cx, &writer->before, fill_table(writer, buffer));
    writer->has_failed |= is_table && is_on_device &&
                          !REJECT(writer->mapper, NEAR_IN_SIZES, "the table %s is not in main memory", operand->name);
    return rows_element(cx, buffer, expr_index(cx, 0), expr_index(cx, 0));
}

static const Expr *argument(Writer *writer, CallNest *nest, const Buffer *operand)
{
    Context *cx = writer->mapper->cx;
    Substitution start = writer_visit_tile(writer, &(Loops){0}, NULL, nest->tiles);
    vec_each (use, writer->plan->way->uses)
        if (use->access->buffer == operand)
            return operand->rank || use->role == RESULTS ? tensor_argument(writer, nest, use)
                                                         : writer_at(writer, &start, use->value);
    return operand->rank ? idle_argument(writer, nest, operand)
                         : writer_at(writer, &start, expr_load(cx, operand, NULL));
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

static const Stmt *call_or_chain(Writer *writer, CallNest *nest, const Expr *const *args)
{
    Context *cx = writer->mapper->cx;
    const Pattern *pattern = writer->plan->way->match->pattern;
    const Chain *chain = pattern->chain;
    if (!chain)
        return call_with(writer, pattern->called, NULL, NULL, &args);
    Buffer *tile = writer_tile(writer, chain->sums, site_span(writer->site, chain->sums));
    const Expr *sums = rows_element(cx, tile, expr_index(cx, 0), expr_index(cx, 0));
    vec_push(cx, &nest->starts[nest->depth], stmt_let(cx, tile));
    const Stmt *start = chain->adds ? writer_clear(writer, tile, expr_int(cx, tile->type, 0)) : stmt_empty();
    writer->has_failed |=
        !start && !REJECT(writer->mapper, NEAR_IN_SIZES, "no instruction sets the sums in %s to 0", tile->memory);
    vec_push(cx, &nest->starts[nest->depth], start ? start : stmt_empty());
    const Stmt *first = call_with(writer, chain->first, chain->sums, sums, &args);
    const Stmt *end =
        stmt_then(cx, call_with(writer, chain->second, chain->read, sums, &args), stmt_seq(cx, nest->ends));
    nest->ends = (StmtList){0};
    vec_push(cx, &nest->ends, end);
    return first;
}

static const Stmt *site_calls(Writer *writer)
{
    Context *cx = writer->mapper->cx;
    const Way *way = writer->plan->way;
    const Instr *instr = way->match->pattern->instr;
    CallNest nest = {.depth = way->groups.count};
    for (int i = 0; i < way->groups.count; i++)
        nest.depth = way->groups.items[i].accumulates ? i : nest.depth;
    Loops loops = {0};
    for (int i = 0; i < way->groups.count; i++) {
        SubjectAxes axes = way->groups.items[i].axes;
        const char *name = cx_format(cx, "%s_tile", axes.count ? vec_last(axes).var->name : "");
        nest.tiles[i] = writer_loop(writer, &loops, name, writer->site->spans[i].count);
    }
    nest.scope = loops.scope;
    ExprList args = {0};
    vec_each (operand, instr->meaning->params)
        vec_push(cx, &args, simplify_expr(cx, nest.scope, argument(writer, &nest, *operand)));
    const Stmt *body = call_or_chain(writer, &nest, args.items);
    for (int depth = way->groups.count; depth >= 0; depth--) {
        body = stmt_then(cx, stmt_seq(cx, nest.starts[depth]), body);
        body = depth == nest.depth ? stmt_then(cx, body, stmt_seq(cx, nest.ends)) : body;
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
                             writer_loop(writer, &loops, axis->var->name, axis->extent->value.integer));
    return writer_nest(writer, &loops,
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
    if (plan_cuts_reduction(plan))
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
