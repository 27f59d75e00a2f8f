/* rfactor of a choice among terms, such as an argmax: loops that either keep some elements or replace them all.
 *
 *     for ko < 4 { for ki < 8 {
 *       if x[8*ko + ki] > best { best = x[8*ko + ki]; at = i32(8*ko + ki) }
 *
 * Each iteration of the factored loop starts from the old values and makes its own choice. It also notes which term it
 * chose, so that of two equal ones the same wins as before. That is exact if the choice is associative. It may only
 * compare each element with its own term, so trying three values for each is a proof. */
#include "analysis/coverage.h"
#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/regions/inverse.h"
#include "schedule/staging/staging.h"

enum { MOST_ELEMENTS = 3, MOST_CASES = 27, LARGEST_VALUE_NODES = 2000 };

typedef struct Choice {
    Context *cx;
    const Stmt *body;
    const char *label;
    ExprList elements, next;          /* and their values after an iteration */
    const Expr *terms[MOST_ELEMENTS]; /* what may replace each */
    const Expr *replaces;             /* the condition on which they do */
} Choice;

/* Follows the statements, keeping in `values` what each element then holds. */
static bool execute(Choice *choice, const Stmt *stmt, const Expr *condition, Substitution *values)
{
    Context *cx = choice->cx;
    if (stmt->kind == STMT_STORE && !reduction_of(stmt)) {
        const Expr *target = stmt->store.target;
        const Expr *value = expr_substitute(cx, store_whole_value(cx, &stmt->store), values);
        if (exprs_find(values->from, target) < 0)
            substitution_add(cx, values, target, target);
        const Expr **held = &values->to.items[exprs_find(values->from, target)];
        bool is_private = stmt_find_let(choice->body, target->buffer);
        *held = is_private && *held == target ? value : expr_select(cx, condition, value, *held);
        choice->label = is_private ? choice->label : stmt->label;
        return !load_gathers(target) && !(is_private && target->count) && (*held)->size <= LARGEST_VALUE_NODES;
    }
    const Expr *test = stmt->kind == STMT_IF ? expr_substitute(cx, stmt->branch.condition, values) : NULL;
    for (int i = 0; i < stmt_child_count(stmt); i++) {
        const Expr *inside = test ? expr_and(cx, condition, i ? expr_unary(cx, OP_NOT, test) : test) : condition;
        if (!execute(choice, stmt_child(stmt, i), inside, values))
            return false;
    }
    return stmt->kind == STMT_SEQ || stmt->kind == STMT_IF || stmt->kind == STMT_LET;
}

static bool reads_elements(const Choice *choice, const Expr *expr)
{
    vec_each (element, choice->elements)
        if (expr_reads(expr, (*element)->buffer))
            return true;
    return false;
}

/* The element that this value may be, or -1. */
static int element_of(const Choice *choice, const Expr *value)
{
    if (!expr_is_op(value, OP_SELECT) && !expr_is_op(value, OP_MIN) && !expr_is_op(value, OP_MAX))
        return exprs_find(choice->elements, value);
    int last = element_of(choice, value->args[value->count - 1]);
    return last >= 0 ? last : element_of(choice, value->args[value->count - 2]);
}

/* A value for the element `which`, or with -1 a condition, over other elements and terms. NULL for any other form. */
static const Expr *with_operands(Choice *choice, const Expr *expr, int which, const Expr *const *old,
                                 const Expr *const *new)
{
    if (which >= 0 && expr == choice->elements.items[which])
        return old[which];
    if (which >= 0 && !reads_elements(choice, expr)) {
        choice->terms[which] = choice->terms[which] ? choice->terms[which] : expr;
        return expr == choice->terms[which] ? new[which] : NULL;
    }
    if (expr->kind != EXPR_OP)
        return NULL;
    Op op = expr->op;
    if (which < 0 && op_facts[op].properties & COMPARES) {
        which = (int)int64_max(element_of(choice, expr->args[0]), element_of(choice, expr->args[1]));
        if (which < 0)
            return NULL;
    } else if (which < 0 ? op != OP_AND && op != OP_OR && op != OP_NOT
                         : op != OP_SELECT && op != OP_MIN && op != OP_MAX) {
        return NULL;
    }
    const Expr *args[3] = {0};
    for (int i = 0; i < expr->count; i++)
        if (!(args[i] = with_operands(choice, expr->args[i], op == OP_SELECT && !i ? -1 : which, old, new)))
            return NULL;
    return expr_op(choice->cx, op, args);
}

static bool is_associative(bool replaces[MOST_CASES][MOST_CASES], int count)
{
    for (int a = 0; a < count; a++)
        for (int b = 0; b < count; b++)
            for (int c = 0; c < count; c++)
                if (replaces[a][b] == replaces[b][c] && replaces[a][c] != replaces[a][b])
                    return false;
    return true;
}

static bool decides_all(Choice *choice, const Expr *condition)
{
    int count = 1;
    const Expr *cases[MOST_CASES][MOST_ELEMENTS] = {0};
    for (int j = 0; j < choice->elements.count; j++, count *= 3)
        for (int i = 0; i < MOST_CASES; i++)
            cases[i][j] = expr_cast(choice->cx, choice->elements.items[j]->type, expr_index(choice->cx, i / count % 3));
    bool replaces[MOST_CASES][MOST_CASES];
    for (int a = 0; a < count; a++)
        for (int b = 0; b < count; b++) {
            const Expr *outcome = with_operands(choice, condition, -1, cases[a], cases[b]);
            replaces[a][b] = outcome && expr_is_int(outcome, 1);
            for (int j = 0; j < choice->elements.count; j++)
                if (!outcome || with_operands(choice, choice->next.items[j], j, cases[a], cases[b]) !=
                                    cases[replaces[a][b] ? b : a][j])
                    return false;
        }
    return is_associative(replaces, count);
}

static bool recognise(Choice *choice)
{
    Context *cx = choice->cx;
    Substitution values = {0};
    if (!execute(choice, choice->body, expr_bool(cx, true), &values))
        return false;
    ExprList parts = {0};
    for (int i = 0; i < values.from.count; i++) {
        if (stmt_find_let(choice->body, values.from.items[i]->buffer))
            continue;
        if (reads_elements(choice, values.from.items[i]))
            return false;
        vec_push(cx, &choice->elements, values.from.items[i]);
        vec_push(cx, &choice->next, values.to.items[i]);
        expr_collect(cx, values.to.items[i], EXPR_OP, &parts);
    }
    for (int i = 0; i < 2 * parts.count && choice->elements.count <= MOST_ELEMENTS && !choice->replaces; i++) {
        const Expr *part = parts.items[i / 2], *test = part->args[0];
        test = expr_is_op(part, OP_SELECT) && i % 2 ? expr_unary(cx, OP_NOT, test) : test;
        choice->replaces = expr_is_op(part, OP_SELECT) && decides_all(choice, test) ? test : NULL;
    }
    for (int j = 0; choice->replaces && j < choice->elements.count; j++)
        if (!choice->terms[j] || expr_contains_any(choice->terms[j], values.from))
            return false;
    return choice->replaces && !cx->failed;
}

/* Lists have the elements, and then the number of the chosen term. */
static const Stmt *replace_if(Step *step, const Expr *condition, const char *label, ExprList old,
                              const Expr *const *new)
{
    Context *cx = step->cx;
    const Buffer *flag = buffer_new(cx, step_fresh_name(step, cx_format(cx, "%s_wins", label)), TYPE_BOOL, 0, NULL);
    const Expr *wins = expr_load(cx, flag, NULL);
    const Stmt *all = stmt_then(cx, stmt_let(cx, flag), stmt_store(cx, wins, condition));
    for (int j = 0; j < old.count; j++)
        all = stmt_then(
            cx, all,
            stmt_labelled(cx, stmt_store(cx, old.items[j], expr_select(cx, wins, new[j], old.items[j])), label));
    return all;
}

typedef struct Loops {
    Use results;      /* the loops and guards that the elements depend on */
    ExprList terms;   /* the variables of the others */
    const Expr *turn; /* counts their iterations */
} Loops;

static bool sort_loops(Step *step, const Choice *choice, const Stmt *nest, Loops *loops)
{
    Context *cx = step->cx;
    StmtList all = stmt_enclosing_loops(cx, nest, choice->body);
    loops->turn = expr_index(cx, 0);
    vec_each (loop, all) {
        const Loop *header = &(*loop)->loop;
        if (!has_fixed_length(step, *loop) || !expr_is_int(header->begin, 0))
            return step_refuse(step, "%s does not run from 0 to a fixed end", header->var->name);
        if (expr_contains(choice->elements.items[0], header->var)) {
            vec_push(cx, &loops->results.loops, stmt_loop(cx, header->var, header->end, stmt_empty()));
            continue;
        }
        vec_push(cx, &loops->terms, header->var);
        loops->turn = expr_add(cx, expr_mul(cx, loops->turn, header->end), header->var);
    }
    ExprList guards = guards_around(cx, nest, choice->body);
    vec_each (guard, guards)
        if (!expr_contains_any(*guard, loops->terms) && !expr_find(*guard, EXPR_LOAD))
            vec_push(cx, &loops->results.guards, *guard);
    Site site = site_at(cx, step->proc, nest);
    vec_each (element, choice->elements) {
        Substitution inverse =
            use_invert(site, &loops->results, expr_args(*element), positions_new(cx, (*element)->count));
        if (expr_contains_any(*element, loops->terms) || inverse.from.count != loops->results.loops.count ||
            !expr_is_int(use_conditions_needed(site, &loops->results, load_bounds(cx, *element)), 1))
            return step_refuse(step, "its loops do not come to each element of %s once", (*element)->buffer->name);
    }
    return exprs_find(loops->terms, step->args[0].stmt->loop.var) >= 0 ||
           step_refuse(step, "%s runs over results, not over terms", step->args[0].text);
}

static const Stmt *for_each_result(Context *cx, const Loops *loops, const Stmt *body)
{
    body = stmt_guard(cx, conditions_needed(cx, NULL, loops->results.guards), body);
    return stmt_refresh(cx, loops_holding(cx, loops->results.loops, body));
}

static const Stmt *factored(Step *step, Choice *choice, const Loops *loops, const Stmt *nest, const Loop *lanes)
{
    Context *cx = step->cx;
    const char *name = step_result_name(step, 0, cx_format(cx, "%s_partial", choice->label));
    Type counter =
        range_fits(range_of(cx, scope_at(cx, step->proc, choice->body), loops->turn), TYPE_I32) ? TYPE_I32 : TYPE_I64;
    const Buffer *chosen =
        buffer_new(cx, step_fresh_name(step, cx_format(cx, "%s_turn", choice->label)), counter, 0, NULL);
    ExprList totals = choice->elements, partials = {0}, shape = {0}, subscripts = {0};
    totals.capacity = totals.count;
    vec_push(cx, &totals, expr_load(cx, chosen, NULL));
    int count = loops->results.loops.count, last = totals.count - 1, place = rfactor_dimension(step, count, count);
    for (int d = 0; d <= count; d++) {
        const Loop *loop = d == place ? lanes : &loops->results.loops.items[d - (d > place)]->loop;
        vec_push(cx, &shape, loop->end);
        vec_push(cx, &subscripts, loop->var);
    }
    const Expr *none = expr_int(cx, counter, -1), *terms[MOST_ELEMENTS + 1] = {0};
    const Stmt *lets = stmt_empty(), *start = stmt_empty();
    for (int j = 0; j <= last && !cx->failed; j++) {
        const char *own =
            step_fresh_name(step, cx_format(cx, "%s_%s", name, j < last ? totals.items[j]->buffer->name : "turn"));
        const Buffer *buffer = buffer_new(cx, own, totals.items[j]->type, shape.count, shape.items);
        vec_push(cx, &partials, expr_load(cx, buffer, subscripts.items));
        terms[j] = j < last ? choice->terms[j] : expr_cast(cx, counter, loops->turn);
        lets = stmt_then(cx, lets, stmt_let(cx, buffer));
        start = stmt_then(cx, start,
                          stmt_labelled(cx, stmt_store(cx, vec_last(partials), j < last ? totals.items[j] : none),
                                        step_fresh_name(step, cx_format(cx, "%s_init", name))));
    }
    if (cx->failed)
        return stmt_empty();
    const Stmt *update =
        replace_if(step, with_operands(choice, choice->replaces, -1, partials.items, terms), name, partials, terms);
    const Expr *is_later = expr_binary(cx, OP_GT, vec_last(partials), vec_last(totals));
    const Expr *stands =
        expr_unary(cx, OP_NOT, with_operands(choice, choice->replaces, -1, partials.items, totals.items));
    const Expr *wins =
        expr_select(cx, is_later, with_operands(choice, choice->replaces, -1, totals.items, partials.items),
                    expr_and(cx, expr_binary(cx, OP_GT, vec_last(partials), none), stands));
    const Stmt *combine =
        stmt_loop(cx, lanes->var, lanes->end, replace_if(step, wins, choice->label, totals, partials.items));
    combine = stmt_then(cx, stmt_then(cx, stmt_let(cx, chosen), stmt_store(cx, vec_last(totals), none)), combine);
    const Stmt *parts[] = {lets, for_each_result(cx, loops, stmt_loop(cx, lanes->var, lanes->end, start)),
                           stmt_replace(cx, nest, choice->body, update), for_each_result(cx, loops, combine)};
    return stmt_seq(cx, (StmtList){parts, COUNT_OF(parts), 0});
}

const Proc *rfactor_choice(Step *step)
{
    Context *cx = step->cx;
    const Stmt *loop = step->args[0].stmt, *nest = loop;
    Choice choice = {cx, .body = loop};
    for (BufferList outputs = outputs_of(cx, loop); choice.body->kind == STMT_FOR || stmt_is_guard(choice.body);) {
        if (choice.body->kind == STMT_IF && first_read(choice.body->branch.condition, outputs))
            break;
        choice.body = stmt_child(choice.body, 0);
    }
    if (!recognise(&choice))
        return step_refuse(step,
                           "no reduction runs over %s, and neither an update nor a choice among terms stands "
                           "alone in it",
                           step->args[0].text);
    vec_each (element, choice.elements)
        if (step->strict_fp && type_is_float((*element)->type))
            return step_refuse(step, "a NaN could change which term is chosen, which --strict-fp forbids");
    StmtList path = stmt_path(cx, step->proc->body, loop);
    for (int i = path.count - 2; i >= 0 && lets_guard_through(path.items[i]); i--)
        nest = path.items[i]->kind == STMT_FOR ? path.items[i] : nest;
    Loops loops = {0};
    if (!sort_loops(step, &choice, nest, &loops))
        return NULL;
    const Proc *proc = step_replace(step, nest, factored(step, &choice, &loops, nest, &loop->loop));
    vec_each (element, choice.elements)
        if (proc && obstacle_to_reading(cx, proc, (*element)->buffer, proc->body, proc->body, NULL))
            return proc_speculating(cx, proc);
    return proc;
}
