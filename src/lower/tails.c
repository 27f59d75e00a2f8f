/* A split's guard on an open size is decided by branching on what is left, outside the loops that use the tile.
 *
 *     for io < (N + 2) / 3 {                         for io < N / 3 { for k { f(3*io); f(3*io + 1); f(3*io + 2) } }
 *       for k { unrolled for ii < 3 {          =>    for io in N / 3..(N + 2) / 3 {
 *         if 3*io + ii < N { f(3*io + ii) }            if N - 3*io >= 2 { for k { f(3*io); f(3*io + 1) } }
 *     } } }                                            else { for k { f(3*io) } } }
 *
 * Each branch is the same statement, so only the scope differs. It gets the code that a fixed size would have got. */
#include "lower/tails.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"

enum { MOST_STEPS = 16 };

/* A guard holds at the offsets within a tile that are at most `room`. */
typedef struct Tail {
    const Expr *room;
    int64_t last;  /* the largest offset */
    int64_t pitch; /* between the offsets at which unrolled copies start; 0 if there is one copy */
    int64_t last_copy;
    bool is_vector; /* its last copy can take any number of lanes, even all */
} Tail;

typedef struct Search {
    Context *cx;
    StmtList loops; /* within the statement, around the guard */
    Vec(Tail) tails;
} Search;

/* Adds the term to the tile's offsets. False if a loop that is no part of the tile changes it. */
static bool add_term(const Search *search, Term term, Tail *tail, Linear *room)
{
    Context *cx = search->cx;
    bool is_instr = false;
    vec_each (item, search->loops) {
        const Loop *loop = &(*item)->loop;
        is_instr |= loop->instr != NULL;
        if (!expr_contains(term.atom, loop->var))
            continue;
        int64_t extent = loop_constant_extent(cx, *item), reach;
        bool is_lane = is_instr || loop->kind == LOOP_VECTOR;
        if (term.atom != loop->var || !expr_is_int(loop->begin, 0) || extent < 1 || term.coefficient > 0 ||
            (!is_lane && loop->kind != LOOP_UNROLLED && extent > 1) ||
            __builtin_mul_overflow(-term.coefficient, extent - 1, &reach) || reach > INT32_MAX)
            return false;
        tail->last += reach;
        tail->is_vector |= loop->kind == LOOP_VECTOR && !is_instr;
        tail->last_copy += is_lane ? 0 : reach;
        tail->pitch = is_lane || !reach ? tail->pitch : int64_gcd(tail->pitch, term.coefficient);
        return true;
    }
    *room = linear_add(cx, *room, linear_of(cx, term.atom), term.coefficient);
    return true;
}

static void search_expr(Search *search, const Expr *expr)
{
    Context *cx = search->cx;
    Linear sum;
    if (!expr->is_open || expr->kind == EXPR_LOAD)
        return;
    if (!linear_of_comparison(cx, expr, &sum) || expr_find(expr, EXPR_LOAD)) {
        for (int i = 0; i < expr->count; i++)
            search_expr(search, expr->args[i]);
        return;
    }
    for (int side = 0; side < 2; side++, sum = linear_add(cx, (Linear){.constant = -1}, sum, -1)) {
        Tail tail = {0};
        Linear room = {.constant = sum.constant};
        bool is_tail = true;
        vec_each (term, sum.terms)
            is_tail = is_tail && add_term(search, *term, &tail, &room);
        tail.room = linear_expr(cx, room);
        if (is_tail && tail.last)
            vec_push(cx, &search->tails, tail);
    }
}

static void search_stmt(Search *search, const Stmt *stmt)
{
    for (int i = 0; i < stmt_expr_count(stmt); i++)
        search_expr(search, stmt_expr(stmt, i));
    int count = search->loops.count;
    if (stmt->kind == STMT_FOR)
        vec_push(search->cx, &search->loops, stmt);
    for (int i = 0; i < stmt_child_count(stmt); i++)
        search_stmt(search, stmt_child(stmt, i));
    search->loops.count = count;
}

static bool is_undecided(Range room, int64_t offset)
{
    return room.min < offset && offset <= room.max;
}

static const Stmt *piece_of(Context *cx, const Stmt *loop, const Expr *begin, const Expr *end)
{
    Stmt *piece = stmt_clone(cx, loop);
    piece->loop.begin = begin;
    piece->loop.end = end;
    return stmt_refresh(cx, piece);
}

const Stmt *tail_cut_off(Context *cx, const Scope *scope, const Stmt *loop)
{
    const Expr *var = loop->loop.var, *begin = loop->loop.begin, *end = loop->loop.end;
    Search search = {.cx = cx};
    if (loop->loop.kind == LOOP_SERIAL && !expr_find(expr_add(cx, begin, end), EXPR_LOAD))
        search_stmt(&search, loop->loop.body);
    vec_each (tail, search.tails) {
        int64_t stride;
        if (!linear_stride(cx, tail->room, var, &stride) || stride >= 0 ||
            !is_undecided(range_of(cx, scope_enter_loop(cx, scope, loop), tail->room), tail->last))
            continue;
        const Expr *spare = expr_with(cx, OP_SUB, expr_replace(cx, tail->room, var, expr_index(cx, 0)), tail->last);
        const Expr *whole = expr_with(cx, OP_ADD, expr_with(cx, OP_DIV, spare, -stride), 1);
        return stmt_then(cx, piece_of(cx, loop, begin, simplify_expr(cx, scope, expr_binary(cx, OP_MIN, end, whole))),
                         piece_of(cx, loop, simplify_expr(cx, scope, expr_binary(cx, OP_MAX, begin, whole)), end));
    }
    return NULL;
}

const Stmt *tail_branches(Context *cx, const Scope *scope, const Stmt *stmt, int *copies)
{
    Search search = {.cx = cx};
    search_stmt(&search, stmt);
    vec_each (tail, search.tails) {
        Range room = range_of(cx, scope, tail->room);
        Vec(int64_t) offsets = {0};
        int64_t steps = tail->pitch ? tail->last_copy / tail->pitch + 1 : 0;
        for (int64_t i = 0; steps <= MOST_STEPS && steps < *copies - 1 && i < steps; i++)
            if (is_undecided(room, i * tail->pitch) && i * tail->pitch < tail->last)
                vec_push(cx, &offsets, i * tail->pitch);
        if (is_undecided(room, tail->last) && (room.max > tail->last || !tail->is_vector))
            vec_push(cx, &offsets, tail->last);
        if (!offsets.count || offsets.count >= *copies)
            continue;
        const Stmt *branches = stmt;
        vec_each (offset, offsets)
            branches = stmt_if(cx, expr_with(cx, OP_GE, tail->room, *offset), stmt_refresh(cx, stmt), branches);
        *copies = offsets.count + 1;
        return branches;
    }
    return NULL;
}
