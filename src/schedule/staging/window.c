/* rolling_buffer and double_buffer: let a buffer that is filled in each iteration of a loop outlive the iteration.
 *
 * Both need the elements that it is computed from to stay as they are from one iteration to the next. Then it may be
 * computed an iteration early, or kept from the iteration before. */
#include "analysis/dependence.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/staging/staging.h"

/* A buffer that is declared at the top of a loop's body, and filled there before it is read. */
typedef struct Refill {
    const Buffer *buffer;
    const Stmt *loop;
    const Stmt *home;
    const Stmt *body; /* the same, without the buffer's `let` */
    Span span;        /* of `body`: what fills the buffer */
    const Stmt *fill;
} Refill;

static bool require_refill(Step *step, const Buffer *buffer, Refill *refill)
{
    Context *cx = step->cx;
    const Stmt *home = require_local(step, buffer, "make a copy with cache_read at a loop, and use that");
    if (!home)
        return false;
    StmtList loops = stmt_enclosing_loops(cx, step->proc->body, home);
    if (!loops.count || vec_last(loops)->loop.body != home)
        return step_refuse(step, "%s is not declared directly inside a loop; move it there with compute_at",
                           buffer->name);
    *refill = (Refill){.buffer = buffer, .loop = vec_last(loops), .home = home};
    refill->body = stmt_remove(cx, home, stmt_find_let(home, buffer));
    const Loop *loop = &refill->loop->loop;
    if (loop_is_concurrent(refill->loop))
        return step_refuse(step, "%s is a %s loop, whose iterations have no order", loop->var->name,
                           loop_kind_name(loop->kind));
    if (!require_index_bounds(step, refill->loop))
        return false;
    UseList uses = uses_of(cx, refill->body, buffer);
    refill->span = span_of_uses(refill->body, uses_that_write(cx, uses));
    refill->fill = span_stmt(cx, refill->span);
    if (refill->span.last < 0 || outputs_of(cx, refill->fill).count != 1)
        return step_refuse(step, "%s is not filled by statements that do nothing else", buffer->name);
    return require_no_calls(step, uses);
}

static Refill *find_refill(Step *step, const Buffer *buffer)
{
    Refill *refill = cx_new(step->cx, Refill);
    return require_refill(step, buffer, refill) ? refill : NULL;
}

bool require_slots(Step *step, const Buffer *buffer, const Expr *index, int64_t count, Relocation *relocation)
{
    Context *cx = step->cx;
    if (buffer->rank == MAX_RANK)
        return step_refuse(step, "a buffer has at most %d dimensions", MAX_RANK);
    *relocation = relocation_to_slot(cx, buffer, expr_with(cx, OP_MOD, index, count), count);
    return !cx->failed;
}

static const Proc *replace_loop(Step *step, const Refill *refill, const Stmt *before, const Stmt *body)
{
    const Stmt *both = stmt_then(step->cx, before, stmt_replace(step->cx, refill->loop, refill->home, body));
    return step_replace_simplified(step, refill->loop, both);
}

/* Does the next iteration store at `var` what this one stores at `var + shift`? */
static bool slides_by(Context *cx, const Scope *scope, const Expr *outer, const Use *write, const Expr *var,
                      int64_t shift)
{
    const Expr *next = expr_with(cx, OP_ADD, outer, 1);
    const Expr *further = expr_with(cx, OP_ADD, var, shift);
    const Expr *value = write->stmt->store.value;
    if (simplify_expr(cx, NULL, expr_replace(cx, value, outer, next)) !=
        simplify_expr(cx, NULL, expr_replace(cx, value, var, further)))
        return false;
    /* A reduction's guards choose its terms, so they must agree. The others only have to be no stricter now. */
    vec_each (guard, write->guards) {
        const Expr *later = simplify_expr(cx, NULL, expr_replace(cx, *guard, outer, next));
        const Expr *now = simplify_expr(cx, NULL, expr_replace(cx, *guard, var, further));
        if (later != now && (expr_contains(*guard, var) || expr_find(*guard, EXPR_LOAD) ||
                             !simplify_proves(cx, scope_assume(cx, scope, later, true), now)))
            return false;
    }
    return true;
}

static bool only_subscript_follows(const Use *write, int dimension, const Expr *var, const Expr *outer)
{
    for (int d = 0; d < write->load->count; d++)
        if (d != dimension && (expr_contains(write->load->args[d], var) || expr_contains(write->load->args[d], outer)))
            return false;
    return true;
}

static bool bounds_mention(Context *cx, const Stmt *root, const Expr *var)
{
    vec_each (loop, stmt_find_all(cx, root, STMT_FOR))
        if (expr_contains((*loop)->loop.begin, var) || expr_contains((*loop)->loop.end, var))
            return true;
    return false;
}

/* How far the window moves along this dimension in each iteration; 0 if it does not, or leaves no overlap. */
static int64_t find_shift(Step *step, const Refill *refill, const Use *write, int dimension)
{
    enum { MAX_SHIFT = 4096 };
    Context *cx = step->cx;
    const Expr *outer = refill->loop->loop.var;
    const Expr *var = write->load->args[dimension];
    const Stmt *rows = var->kind == EXPR_VAR ? stmt_find_loop(refill->fill, var) : NULL;
    int64_t window = 0;
    if (!rows || !expr_get_int(refill->buffer->shape[dimension], &window) || !expr_is_int(rows->loop.begin, 0) ||
        !expr_is_int(rows->loop.end, window) || !only_subscript_follows(write, dimension, var, outer) ||
        bounds_mention(cx, refill->fill, var) || bounds_mention(cx, refill->fill, outer))
        return 0;
    const Scope *scope = scope_at(cx, step->proc, refill->loop);
    bool moves = loop_constant_extent(cx, refill->loop) != 1;
    for (int64_t shift = 1; moves && shift < window && shift <= MAX_SHIFT && !cx->failed; shift++)
        if (slides_by(cx, scope, outer, write, var, shift))
            return shift;
    return 0;
}

static const Proc *refuse_changing_input(Step *step, const Refill *refill, const Buffer *input)
{
    return step_refuse(step,
                       "%s is computed from %s, which changes in its loops; if that is a window too, roll it first",
                       refill->buffer->name, input->name);
}

/* What the old rows are computed from may be a window too, if that has rolled: it then keeps those elements. */
static bool require_same_inputs(Step *step, const Refill *refill, const Expr *is_new)
{
    Context *cx = step->cx;
    const Expr *var = refill->loop->loop.var;
    ExprList inner = loop_variables(cx, stmt_enclosing_loops(cx, refill->loop->loop.body, refill->home));
    const Expr *other_tile = twins_differ(cx, inner, inner);
    const Expr *just_before = expr_binary(cx, OP_EQ, var_twin(cx, var), expr_with(cx, OP_SUB, var, 1));
    const Expr *meanwhile =
        expr_binary(cx, OP_OR, expr_binary(cx, OP_EQ, var_twin(cx, var), var), expr_and(cx, just_before, other_tile));
    const Stmt *after = span_stmt(cx, (Span){refill->body, refill->span.first, stmt_count(refill->body) - 1});
    const Stmt *elsewhere = stmt_replace(cx, refill->loop, refill->home, after);
    BufferList inputs = inputs_of(cx, refill->fill);
    vec_each (input, inputs) {
        bool changes = stmt_writes(elsewhere, *input) || stmt_find_let(refill->loop, *input);
        for (int i = 0; i < stmt_count(refill->fill) && !changes; i++)
            changes = conflict_find(
                cx, step->proc,
                (Conflict){stmt_at(refill->fill, i), refill->loop, innermost_loop(cx, step->proc, refill->loop),
                           expr_and(cx, expr_unary(cx, OP_NOT, is_new), meanwhile), .buffer = *input});
        if (changes)
            return refuse_changing_input(step, refill, *input);
    }
    return true;
}

/*     for h < 30 {                              let t: f32[3]
 *       let t: f32[3]                           for h < 30 {
 *       for p < 3 { t[p] = f(h + p) }     =>      for p < 3 { if h == 0 or p >= 2 { t[(h + p) % 3] = f(h + p) } }
 *       y[h] = t[0] + t[1] + t[2]                 y[h] = t[h % 3] + t[(h + 1) % 3] + t[(h + 2) % 3]       */
static const Proc *roll(Step *step, const Refill *refill, const Use *write, int dimension, int64_t shift)
{
    Context *cx = step->cx;
    const Buffer *buffer = refill->buffer;
    const Loop *loop = &refill->loop->loop;
    const Expr *window = buffer->shape[dimension];
    const Expr *is_new = expr_binary(cx, OP_GE, write->load->args[dimension], expr_with(cx, OP_SUB, window, shift));
    is_new = expr_binary(cx, OP_OR, expr_binary(cx, OP_EQ, loop->var, loop->begin), is_new);
    if (!require_same_inputs(step, refill, is_new))
        return NULL;
    const Stmt *body = span_replace(cx, refill->span, guard_innermost(cx, is_new, refill->fill));

    StmtList inner = stmt_enclosing_loops(cx, loop->body, refill->home);
    const Expr *tile = expr_index(cx, 0);
    int64_t tiles = 1;
    vec_each (stmt, inner) {
        tile = expr_add(cx, expr_mul(cx, tile, (*stmt)->loop.end), (*stmt)->loop.var);
        tiles *= (*stmt)->loop.end->value.integer;
    }
    Relocation relocation = {.from = buffer, .positions = positions_new(cx, buffer->rank)};
    relocation.to = expr_load(cx, buffer_clone(cx, buffer), relocation.positions.items);
    if (tiles > 1 && !require_slots(step, buffer, tile, tiles, &relocation))
        return NULL;
    const Expr *row = relocation.positions.items[dimension];
    const Expr *slot = expr_binary(cx, OP_MOD, expr_add(cx, expr_with(cx, OP_MUL, loop->var, shift), row), window);
    relocation.to = expr_replace(cx, relocation.to, row, slot);
    return replace_loop(step, refill, stmt_let(cx, relocation.to->buffer), relocate_all(cx, body, relocation));
}

/* Moves `loop` one further out, if the windows of the loops inside it can each be kept for its next iteration. */
static bool look_outward(Step *step, Refill *refill)
{
    Context *cx = step->cx;
    const Stmt *outer = innermost_loop(cx, step->proc, refill->loop);
    if (!outer || !stmt_is_counted_loop(cx, refill->loop) || !stmt_is_unmarked_loop(outer) ||
        !lets_guard_through(outer) || guards_around(cx, outer, refill->loop).count)
        return false;
    refill->loop = outer;
    return true;
}

const Proc *apply_rolling_buffer(Step *step)
{
    Context *cx = step->cx;
    Step progress = *step;
    const Buffer *buffer = step->args[0].buffer;
    if (step->args[1].stmt)
        progress.proc = compute_buffer_at(step, &buffer, step->args[1].stmt);
    Refill *refill = cx->failed ? NULL : find_refill(&progress, buffer);
    if (!refill)
        return NULL;
    UseList uses = uses_of(cx, refill->fill, buffer);
    StmtList stores = stmt_find_all(cx, refill->fill, STMT_STORE);
    if (stores.count != 1 || uses.count != 1 || uses.items[0].reads)
        return step_refuse(step, "%s is not filled by a single definition", buffer->name);
    Use write = uses.items[0];
    ExprList term_guards = guards_around(cx, refill->fill, write.stmt);
    const char *innermost = refill->loop->loop.var->name;
    do {
        for (int d = 0; d < buffer->rank; d++) {
            bool terms_are_fixed = true;
            vec_each (guard, term_guards)
                if (exprs_find(write.guards, *guard) < 0)
                    terms_are_fixed &=
                        !expr_contains(*guard, write.load->args[d]) && !expr_contains(*guard, refill->loop->loop.var);
            int64_t shift = terms_are_fixed ? find_shift(&progress, refill, &write, d) : 0;
            if (shift)
                return roll(&progress, refill, &write, d, shift);
        }
    } while (look_outward(&progress, refill));
    const Buffer *changed = first_written(refill->home, inputs_of(cx, refill->fill), NULL);
    if (changed)
        return refuse_changing_input(step, refill, changed);
    return step_refuse(
        step, "successive iterations of %s, and of the loops around it, do not compute overlapping windows of %s",
        innermost, buffer->name);
}

static const Stmt *relabel_store(Context *cx, const Stmt *stmt, void *state)
{
    Step *step = state;
    return stmt->label ? stmt_labelled(cx, stmt, step_fresh_name(step, cx_format(cx, "%s_first", stmt->label))) : stmt;
}

/*                                     let t: f32[2, 8]
 *     for k < 9 {                     t_first: t[0, d] = f(0, d)
 *       let t: f32[8]           =>    for k < 9 {
 *       t[d] = f(k, d)                  if k + 1 < 9 { t[(k + 1) % 2, d] = f(k + 1, d) }
 *       ... t[d] ...                    ... t[k % 2, d] ...                                          */
const Proc *apply_double_buffer(Step *step)
{
    Context *cx = step->cx;
    const Buffer *buffer = step->args[0].buffer;
    const Refill *refill = find_refill(step, buffer);
    if (!refill)
        return NULL;
    const Loop *loop = &refill->loop->loop;
    const Buffer *changed = first_written(refill->body, inputs_of(cx, refill->fill), buffer);
    if (changed)
        return step_refuse(step, "%s is computed from %s, which changes inside %s", buffer->name, changed->name,
                           loop->var->name);
    Relocation relocation = {0};
    if (!require_slots(step, buffer, loop->var, 2, &relocation))
        return NULL;

    const Stmt *fill = relocate_all(cx, refill->fill, relocation);
    const Stmt *first = stmt_refresh(cx, stmt_replace_expr(cx, fill, loop->var, loop->begin));
    first =
        stmt_guard(cx, expr_binary(cx, OP_LT, loop->begin, loop->end), stmt_rewrite(cx, first, relabel_store, step));
    const Expr *next = expr_with(cx, OP_ADD, loop->var, 1);
    const Stmt *ahead =
        stmt_guard(cx, expr_binary(cx, OP_LT, next, loop->end), stmt_replace_expr(cx, fill, loop->var, next));
    const Stmt *body = relocate_all(cx, span_replace(cx, refill->span, ahead), relocation);
    return replace_loop(step, refill, stmt_then(cx, stmt_let(cx, relocation.to->buffer), first), body);
}
