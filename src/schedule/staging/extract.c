/* extract: compute a part of a stage's value beforehand, into a buffer with a dimension for each listed loop.
 *
 *                                                     for j < 4 { t[j] = rescale(acc[i, j], m[j], 7) }
 *     for j < 4 {                                =>   for j < 4 { y[i, j] = t[j] + b[i, j] }
 *       y[i, j] = rescale(acc[i, j], m[j], 7) + b[i, j] }
 *
 * It takes the place of every part that is the same, unless that is a number.
 * The new stage stands as far out as it can without passing a write to what it reads, so it gives the same values.
 * Every operation is total, so where it runs more often than the part did, only its reads need a guard. */
#include "schedule/staging/extract.h"

#include "ir/walk.h"
#include "schedule/matching/match.h"
#include "schedule/staging/staging.h"
#include "syntax/print.h"

enum { ARG_STAGE, ARG_PART, ARG_LOOPS, ARG_MEMORY, ARG_TYPE };

static int operand_count(const Expr *expr)
{
    return expr->kind == EXPR_LOAD || expr->kind == EXPR_REDUCE ? 0 : expr->count;
}

ExprList expr_parts(Context *cx, const Expr *value)
{
    ExprList parts = {0};
    vec_push(cx, &parts, value);
    for (int i = 0; i < operand_count(value); i++) {
        ExprList inner = expr_parts(cx, value->args[i]);
        vec_append(cx, &parts, inner);
    }
    return parts;
}

bool expr_fits_type(Context *cx, const Scope *scope, const Expr *expr, Type type)
{
    if (type == expr->type || !type_is_integer(expr->type) || !type_is_integer(type) ||
        type_bytes(type) >= type_bytes(expr->type))
        return type != TYPE_INDEX && type_holds_all_of(type, expr->type);
    return range_fits(range_of(cx, scope, expr), type);
}

typedef struct Replacement {
    int64_t parts_before;
    const Expr *by;
} Replacement;

static const Expr *replace_part(Context *cx, const Expr *expr, void *state)
{
    Replacement *replacement = state;
    if (replacement->parts_before-- == 0)
        return replacement->by;
    return operand_count(expr) ? expr_map_args(cx, expr, replace_part, state) : expr;
}

static const Expr *require_part(Step *step, const Stmt *store)
{
    Context *cx = step->cx;
    /* Apart from its clamp, the cheaper rounding could no longer be told to be the usual one. */
    ExprList parts = expr_parts(cx, match_rounding_away(cx, store->store.value));
    int64_t number = step->args[ARG_PART].integer;
    const Expr *part = number >= 0 && number < parts.count ? parts.items[number] : NULL;
    NameList choices = {0};
    for (int i = 0; !part && i < parts.count; i++)
        vec_push(cx, &choices, cx_format(cx, "  %d: %s", i, print_expr(cx, parts.items[i])));
    if (!part)
        step_refuse(step, "the parts of %s are:\n%s", store->label, text_join(cx, choices, "\n"));
    else if (expr_find(store->store.value, EXPR_REDUCE))
        step_refuse(step, "%s is a reduction; take it apart first, with decompose_reduction", store->label);
    else if (part->type == TYPE_INDEX || part->type == TYPE_BOOL) /* bounds are proved from these */
        step_refuse(step, "%s is an index or a condition, which must stay where it is", print_expr(cx, part));
    return cx->failed ? NULL : part;
}

static bool runs_once(Context *cx, const Stmt *loop)
{
    return expr_is_int(loop->loop.begin, 0) && expr_is_int(loop_extent(cx, loop), 1);
}

/* The loops inside `place` that run once, and that the new stage lacks, as 0. */
static Substitution unit_loops(Context *cx, const Stmt *place, const Stmt *store, StmtList listed)
{
    StmtList loops = stmt_enclosing_loops(cx, place, store);
    Substitution zeros = {0};
    vec_each (loop, loops)
        if (!stmts_have(listed, *loop) && runs_once(cx, *loop))
            substitution_add(cx, &zeros, (*loop)->loop.var, expr_index(cx, 0));
    return zeros;
}

static bool changes_within(Context *cx, const Stmt *stmt, const Expr *part, StmtList listed)
{
    vec_each (load, expr_find_all(cx, part, EXPR_LOAD))
        if (stmt_writes(stmt, (*load)->buffer) || stmt_find_let(stmt, (*load)->buffer))
            return true;
    return stmt->kind == STMT_FOR && !stmts_have(listed, stmt) && expr_contains(part, stmt->loop.var) &&
           !runs_once(cx, stmt);
}

/* The guards inside `place` that the new stage can test, and then the bounds of what the part reads. */
static ExprList conditions_for(Context *cx, const Stmt *place, const Stmt *store, const Expr *part, StmtList listed)
{
    StmtList loops = stmt_enclosing_loops(cx, place, store);
    ExprList guards = guards_around(cx, place, store), unlisted = {0}, conditions = {0};
    vec_each (loop, loops)
        if (!stmts_have(listed, *loop) && !runs_once(cx, *loop))
            vec_push(cx, &unlisted, (*loop)->loop.var);
    vec_each (guard, guards)
        if (!expr_contains_any(*guard, unlisted) && !expr_find(*guard, EXPR_LOAD))
            vec_push(cx, &conditions, *guard);
    vec_each (load, expr_find_all(cx, part, EXPR_LOAD)) {
        ExprList bounds = load_bounds(cx, *load);
        vec_append(cx, &conditions, bounds);
    }
    Substitution zeros = unit_loops(cx, place, store, listed);
    vec_each (condition, conditions)
        *condition = expr_substitute(cx, *condition, &zeros);
    return conditions;
}

/* A guard on the whole part would skip it where a read that it does not make is out of bounds. */
static bool require_plain_reads(Step *step, const Expr *part, bool is_conditional)
{
    if (part->kind == EXPR_LOAD && load_gathers(part))
        return step_refuse(step, "a subscript of %s depends on data", part->buffer->name);
    if (part->kind == EXPR_LOAD && is_conditional && part->count)
        return step_refuse(step, "%s is read under a condition", print_expr(step->cx, part));
    for (int i = 0; i < operand_count(part); i++)
        if (!require_plain_reads(step, part->args[i], is_conditional || (i && expr_is_choice(part))))
            return false;
    return true;
}

static Type require_type(Step *step, const Stmt *store, const Expr *part)
{
    const char *name = step->args[ARG_TYPE].text;
    Type type = part->type;
    if (name &&
        (!type_from_name(name, &type) || !expr_fits_type(step->cx, scope_at(step->cx, step->proc, store), part, type)))
        step_refuse(step, "%s is no type that holds every value of %s", name, print_expr(step->cx, part));
    return type;
}

const Proc *apply_extract(Step *step)
{
    Context *cx = step->cx;
    const Stmt *store = step->args[ARG_STAGE].stmt;
    if (store->kind != STMT_STORE)
        return step_refuse(step, "%s is more than one assignment", step->args[ARG_STAGE].text);
    const Expr *part = require_part(step, store);
    if (!part || !require_plain_reads(step, part, false))
        return NULL;
    StmtList listed = {0}, path = stmt_path(cx, step->proc->body, store);
    vec_each (item, step->args[ARG_LOOPS].items) {
        if (stmts_have(listed, item->stmt) || listed.count == MAX_RANK || !expr_is_int(item->stmt->loop.begin, 0) ||
            loop_constant_extent(cx, item->stmt) < 1)
            return step_refuse(step, "it takes up to %d different loops, each from 0 to a positive number", MAX_RANK);
        vec_push(cx, &listed, item->stmt);
    }
    int depth = path.count - 1;
    while (depth > 0 && !changes_within(cx, path.items[depth - 1], part, listed))
        depth--;
    const Stmt *place = path.items[depth];

    const Expr *shape[MAX_RANK] = {0}, *subscripts[MAX_RANK] = {0};
    const Scope *scope = scope_at(cx, step->proc, place);
    for (int d = 0; d < listed.count; d++) {
        const Stmt *loop = listed.items[d];
        if (!stmt_contains(place, loop) || !stmt_contains(loop, store))
            return step_refuse(step, "%s cannot be computed ahead of the loop %s", print_expr(cx, part),
                               loop->loop.var->name);
        shape[d] = loop_extent(cx, loop);
        subscripts[d] = loop->loop.var;
        scope = scope_enter_loop(cx, scope, loop);
    }
    const char *name = step_result_name(step, 0, cx_format(cx, "%s_part", store->label));
    Buffer *buffer = buffer_new(cx, name, require_type(step, store, part), listed.count, shape);
    if (cx->failed)
        return NULL;
    buffer->memory = step->args[ARG_MEMORY].text;
    const Expr *element = expr_load(cx, buffer, subscripts);
    const Stmt *fill = stmt_guard(cx, conditions_needed(cx, scope, conditions_for(cx, place, store, part, listed)),
                                  stmt_store(cx, element, expr_cast(cx, buffer->type, part)));
    Substitution zeros = unit_loops(cx, place, store, listed);
    fill = stmt_nest(cx, listed.count, subscripts, shape, stmt_substitute(cx, fill, &zeros));

    Stmt *rest = stmt_clone(cx, store);
    const Expr *value = match_rounding_away(cx, store->store.value), *by = expr_cast(cx, part->type, element);
    rest->store.value = expr_find(part, EXPR_LOAD)
                            ? expr_replace(cx, value, part, by)
                            : replace_part(cx, value, &(Replacement){step->args[ARG_PART].integer, by});
    const Stmt *staged = stmt_then(cx, stmt_let(cx, buffer), stmt_refresh(cx, fill));
    return proc_speculating(cx, step_replace(step, place, stmt_then(cx, staged, stmt_replace(cx, place, store, rest))));
}
