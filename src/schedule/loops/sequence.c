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

typedef struct Siblings {
    const Stmt *seq;   /* the innermost statement around both; NULL unless it is a sequence */
    int first, second; /* the positions in it of the parts that hold them */
} Siblings;

static Siblings siblings_of(Step *step, const Stmt *first, const Stmt *second)
{
    StmtList path = stmt_path(step->cx, step->proc->body, first);
    while (path.count > 1 && !stmt_contains(vec_last(path), second))
        path.count--;
    const Stmt *around = vec_last(path);
    if (around->kind != STMT_SEQ || around == first || around == second)
        return (Siblings){0};
    Siblings siblings = {.seq = around};
    while (!stmt_contains(stmt_at(around, siblings.first), first))
        siblings.first++;
    while (!stmt_contains(stmt_at(around, siblings.second), second))
        siblings.second++;
    return siblings;
}

static void add_parts(Context *cx, const Stmt *seq, int begin, int end, StmtList *parts)
{
    for (int i = begin; i < end; i++)
        vec_push(cx, parts, stmt_at(seq, i));
}

static bool require_neighbours(Step *step, const Stmt *first, const Stmt *second, Siblings siblings)
{
    Context *cx = step->cx;
    const char *first_name = first->loop.var->name, *second_name = second->loop.var->name;
    if (!siblings.seq || stmt_at(siblings.seq, siblings.first) != first ||
        stmt_at(siblings.seq, siblings.second) != second || siblings.first > siblings.second)
        return step_refuse(step, "%s does not follow %s in one block; list loops of one depth, in order", second_name,
                           first_name);
    for (int i = siblings.first + 1; i < siblings.second; i++)
        if (stmt_at(siblings.seq, i)->kind != STMT_LET)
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
    Siblings siblings = siblings_of(step, first, second);
    const Stmt *left = siblings.seq ? stmt_at(siblings.seq, siblings.first) : first;
    const Stmt *right = siblings.seq ? stmt_at(siblings.seq, siblings.second) : second;
    if (left != first && right != second && left->kind == STMT_FOR && right->kind == STMT_FOR) {
        Step outer = *step;
        outer.proc = merge_pair(step, left, right);
        const Stmt *first_now = outer.proc ? stmt_find_loop(outer.proc->body, first->loop.var) : NULL;
        const Stmt *second_now = outer.proc ? stmt_find_loop(outer.proc->body, second->loop.var) : NULL;
        return first_now && second_now ? merge_pair(&outer, first_now, second_now)
                                       : step_refuse(step, "a loop never runs");
    }
    if (!require_neighbours(step, first, second, siblings))
        return NULL;
    const Loop *loop = &first->loop;
    const Expr *value = expr_add(cx, loop->var, expr_sub(cx, second->loop.begin, loop->begin));
    const Stmt *added = substitute_loop(cx, second->loop.body, second->loop.var, value, exprs_of(cx, loop->var, NULL));
    const Stmt *merged = loop_with_body(cx, first, stmt_then(cx, loop->body, added));
    StmtList parts = {0}, firsts = {0}, seconds = {0};
    add_parts(cx, siblings.seq, 0, siblings.first, &parts);
    add_parts(cx, siblings.seq, siblings.first + 1, siblings.second, &parts);
    vec_push(cx, &parts, merged);
    add_parts(cx, siblings.seq, siblings.second + 1, stmt_count(siblings.seq), &parts);
    const Proc *proc = step_replace(step, siblings.seq, stmt_seq(cx, parts));
    if (!proc)
        return NULL;
    add_parts(cx, loop->body, 0, stmt_count(loop->body), &firsts);
    add_parts(cx, added, 0, stmt_count(added), &seconds);
    const char *obstacle = obstacle_to_separating_all(cx, proc, merged, firsts, seconds, step->strict_fp);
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
    add_parts(cx, seq, 0, to < from ? to : from, &parts);
    for (int i = begin; i < end; i++) {
        const Stmt *other = stmt_at(seq, i), *earlier = i < from ? other : moved, *later = i < from ? moved : other;
        const char *obstacle = obstacle_to_exchange(cx, step->proc, earlier, later, step->strict_fp);
        if (obstacle)
            return step_refuse(step, "%s afterwards", obstacle);
        bool goes_first = i > from || (other->kind == STMT_LET && stmt_uses(moved, other->buffer));
        vec_push(cx, goes_first ? &parts : &passed, other);
    }
    vec_push(cx, &parts, moved);
    vec_push(cx, &parts, stmt_seq(cx, passed));
    add_parts(cx, seq, to <= from ? from + 1 : to, stmt_count(seq), &parts);
    return step_replace(step, seq, stmt_seq(cx, parts));
}

const Proc *apply_move(Step *step)
{
    const Arg *place = &step->args[0], *before = &step->args[1], *after = &step->args[2];
    if (!before->value == !after->value)
        return step_refuse(step, "give either `before` or `after`");
    const Arg *anchor = before->value ? before : after;
    Siblings siblings = siblings_of(step, place->stmt, anchor->stmt);
    if (!siblings.seq)
        return step_refuse(step, "`%s` and `%s` do not stand one after the other in any block", place->text,
                           anchor->text);
    return move_part(step, siblings.seq, siblings.first, siblings.second + (anchor == after));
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
    Siblings siblings = last ? siblings_of(step, first, last) : (Siblings){first, 0, stmt_count(first) - 1};
    if (!siblings.seq || siblings.first > siblings.second)
        return step_refuse(step, "`%s` does not follow `%s` in any block", step->args[1].text, step->args[0].text);
    StmtList parts = {0}, inside = {0}, after = {0};
    add_parts(cx, siblings.seq, 0, siblings.first, &parts);
    add_parts(cx, siblings.seq, siblings.second + 1, stmt_count(siblings.seq), &after);
    const Stmt *rest = stmt_seq(cx, after);
    for (int i = siblings.first; i <= siblings.second; i++) {
        const Stmt *part = stmt_at(siblings.seq, i);
        vec_push(cx, part->kind == STMT_LET && stmt_uses(rest, part->buffer) ? &parts : &inside, part);
    }
    const Stmt *block =
        stmt_loop(cx, expr_var(cx, step_fresh_name(step, "unit")), expr_index(cx, 1), stmt_seq(cx, inside));
    vec_push(cx, &parts, stmt_labelled(cx, block, label));
    return step_replace(step, siblings.seq, stmt_then(cx, stmt_seq(cx, parts), rest));
}
