/* Rearrange the statements of a sequence. Merge makes one loop of neighbours of the same length:
 *
 *     for i < n { a(i) }; for j < n { b(j) }   =>   for i < n { a(i); b(i) }
 *
 * which is legal if fission could undo it. Move takes a statement past others with which it has no conflict.
 * Blockize labels a loop, or a new one of one iteration around some neighbours. */
#include "schedule/loops/loops.h"

#include "analysis/dependence.h"
#include "ir/walk.h"
#include "syntax/lexer.h"
#include "syntax/print.h"

int sequence_position(const Stmt *sequence, const Stmt *part)
{
    for (int i = 0; i < stmt_count(sequence); i++)
        if (stmt_contains(stmt_at(sequence, i), part))
            return i;
    return -1;
}

const Stmt *span_stmt(Context *cx, Span span)
{
    StmtList parts = {0};
    for (int i = span.first; i <= span.last; i++)
        vec_push(cx, &parts, stmt_at(span.sequence, i));
    return stmt_seq(cx, parts);
}

const Stmt *span_replace(Context *cx, Span span, const Stmt *by)
{
    const Stmt *sequence = span.sequence;
    const Stmt *before = span_stmt(cx, (Span){sequence, 0, span.first - 1});
    const Stmt *after = span_stmt(cx, (Span){sequence, span.last + 1, stmt_count(sequence) - 1});
    const Stmt *whole = stmt_then(cx, before, stmt_then(cx, by, after));
    bool keeps_label = sequence->kind == STMT_SEQ && sequence->label && whole->kind == STMT_SEQ;
    return keeps_label ? stmt_labelled(cx, whole, sequence->label) : whole;
}

const Stmt *common_parent(Context *cx, const Stmt *root, const Stmt *a, const Stmt *b)
{
    StmtList path = stmt_path(cx, root, a);
    vec_each (stmt, path)
        if (stmt_contains(*stmt, b))
            root = *stmt;
    return root;
}

/* From the part that holds one to the part that holds the other. It has no sequence unless they are in different parts
 * of one. */
static Span span_between(Step *step, const Stmt *first, const Stmt *last)
{
    const Stmt *around = common_parent(step->cx, step->proc->body, first, last);
    if (around->kind != STMT_SEQ || around == first || around == last)
        return (Span){0};
    return (Span){around, sequence_position(around, first), sequence_position(around, last)};
}

static StmtList parts_of(Context *cx, const Stmt *sequence)
{
    StmtList parts = {0};
    for (int i = 0; i < stmt_count(sequence); i++)
        vec_push(cx, &parts, stmt_at(sequence, i));
    return parts;
}

static bool require_neighbours(Step *step, const Stmt *first, const Stmt *second, Span span)
{
    Context *cx = step->cx;
    const char *first_name = first->loop.var->name, *second_name = second->loop.var->name;
    if (!span.sequence || stmt_at(span.sequence, span.first) != first || stmt_at(span.sequence, span.last) != second ||
        span.first > span.last)
        return step_refuse(step, "%s does not follow %s in one block; list loops of one depth, in order", second_name,
                           first_name);
    for (int i = span.first + 1; i < span.last; i++)
        if (stmt_at(span.sequence, i)->kind != STMT_LET)
            return step_refuse(step, "other statements stand between %s and %s; move them away first", first_name,
                               second_name);
    if (loop_extent(cx, first) != loop_extent(cx, second))
        return step_refuse(step, "%s has %s iterations and %s has %s; partition the longer one first", first_name,
                           print_expr(cx, loop_extent(cx, first)), second_name,
                           print_expr(cx, loop_extent(cx, second)));
    return require_unmarked(step, first) && require_unmarked(step, second);
}

static const Proc *merge_pair(Step *step, const Stmt *first, const Stmt *second)
{
    Context *cx = step->cx;
    Span span = span_between(step, first, second);
    const Stmt *left = span.sequence ? stmt_at(span.sequence, span.first) : first;
    const Stmt *right = span.sequence ? stmt_at(span.sequence, span.last) : second;
    if (left != first && right != second && left->kind == STMT_FOR && right->kind == STMT_FOR) {
        Step outer = *step;
        outer.proc = merge_pair(step, left, right);
        const Stmt *first_now = outer.proc ? stmt_find_loop(outer.proc->body, first->loop.var) : NULL;
        const Stmt *second_now = outer.proc ? stmt_find_loop(outer.proc->body, second->loop.var) : NULL;
        return first_now && second_now ? merge_pair(&outer, first_now, second_now)
                                       : step_refuse(step, "a loop never runs");
    }
    if (!require_neighbours(step, first, second, span))
        return NULL;
    const Loop *loop = &first->loop;
    const Expr *value = expr_add(cx, loop->var, expr_sub(cx, second->loop.begin, loop->begin));
    const Stmt *added = substitute_loop(cx, second->loop.body, second->loop.var, value, exprs_of(cx, loop->var, NULL));
    const Stmt *merged = loop_with_body(cx, first, stmt_then(cx, loop->body, added));
    const Stmt *lets = span_stmt(cx, (Span){span.sequence, span.first + 1, span.last - 1});
    const Proc *proc = step_replace(step, span.sequence, span_replace(cx, span, stmt_then(cx, lets, merged)));
    if (!proc)
        return NULL;
    const char *obstacle =
        obstacle_to_separating_all(cx, proc, merged, parts_of(cx, loop->body), parts_of(cx, added), step->strict_fp);
    if (obstacle)
        return step_refuse(step, "in the merged loop, %s only afterwards; try compute_at", obstacle);
    return proc;
}

const Proc *apply_merge(Step *step)
{
    const Arg *listed = step->args[0].items.items;
    if (step->args[0].items.count < 2)
        return step_refuse(step, "give at least two loops");
    const Expr *var = listed[0].stmt->loop.var;
    step_bind_loop(step, 0, var);
    Step partial = *step;
    for (int i = 1; i < step->args[0].items.count && partial.proc; i++) {
        const Stmt *next = stmt_find_loop(partial.proc->body, listed[i].stmt->loop.var);
        if (!next || next->loop.var == var)
            return step_refuse(step, "%s is listed twice", listed[i].text);
        partial.proc = merge_pair(&partial, stmt_find_loop(partial.proc->body, var), next);
    }
    if (!partial.proc)
        return NULL;
    const Stmt *merged = stmt_find_loop(partial.proc->body, var);
    return step_replace_simplified(&partial, merged, merged);
}

/* Puts the part at `from` before the one at `to`. The `let`s that it needs come along. */
static const Proc *move_part(Step *step, const Stmt *seq, int from, int to)
{
    Context *cx = step->cx;
    const Stmt *moved = stmt_at(seq, from);
    int begin = to < from ? to : from + 1, end = to < from ? from : to;
    StmtList parts = {0}, passed = {0};

    for (int i = begin; i < end; i++) {
        const Stmt *other = stmt_at(seq, i), *earlier = i < from ? other : moved, *later = i < from ? moved : other;
        const char *obstacle = obstacle_to_exchange(cx, step->proc, earlier, later, step->strict_fp);
        if (obstacle)
            return step_refuse(step, "%s afterwards", obstacle);
        bool goes_first = i > from || (other->kind == STMT_LET && stmt_uses(moved, other->buffer));
        vec_push(cx, goes_first ? &parts : &passed, other);
    }
    vec_push(cx, &parts, moved);
    vec_append(cx, &parts, passed);
    Span changed = to <= from ? (Span){seq, to, from} : (Span){seq, from, to - 1};
    return step_replace(step, seq, span_replace(cx, changed, stmt_seq(cx, parts)));
}

const Proc *apply_move(Step *step)
{
    const Arg *place = &step->args[0], *before = &step->args[1], *after = &step->args[2];
    if (!before->value == !after->value)
        return step_refuse(step, "give either `before` or `after`");
    const Arg *anchor = before->value ? before : after;
    Span span = span_between(step, place->stmt, anchor->stmt);
    if (!span.sequence)
        return step_refuse(step, "`%s` and `%s` do not stand one after the other in any block", place->text,
                           anchor->text);
    return move_part(step, span.sequence, span.first, span.last + (anchor == after));
}

const Proc *apply_blockize(Step *step)
{
    Context *cx = step->cx;
    const Stmt *first = step->args[0].stmt, *last = step->args[1].stmt;
    const char *stem = first->kind == STMT_FOR && !last ? first->loop.var->name : step->args[0].text;
    const char *label = step_result_name(step, 0, cx_format(cx, "%s_block", lexer_valid_name(cx, stem)));
    if (!last && first->kind == STMT_FOR)
        return first->label ? step_refuse(step, "%s is already the stage `%s`", stem, first->label)
                            : step_replace(step, first, stmt_labelled(cx, first, label));
    Span span = last ? span_between(step, first, last) : (Span){first, 0, stmt_count(first) - 1};
    if (!span.sequence || span.first > span.last)
        return step_refuse(step, "`%s` does not follow `%s` in any block", step->args[1].text, step->args[0].text);
    StmtList parts = {0}, inside = {0};
    const Stmt *rest = span_stmt(cx, (Span){span.sequence, span.last + 1, stmt_count(span.sequence) - 1});
    for (int i = span.first; i <= span.last; i++) {
        const Stmt *part = stmt_at(span.sequence, i);
        vec_push(cx, part->kind == STMT_LET && stmt_uses(rest, part->buffer) ? &parts : &inside, part);
    }
    const Stmt *block =
        stmt_loop(cx, expr_var(cx, step_fresh_name(step, "unit")), expr_index(cx, 1), stmt_seq(cx, inside));
    vec_push(cx, &parts, stmt_labelled(cx, block, label));
    return step_replace(step, span.sequence, span_replace(cx, span, stmt_seq(cx, parts)));
}
