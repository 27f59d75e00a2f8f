/* Carries out the marks on loops, from the outside in, simplifying as it goes.
 *
 *     for io < 17 {                              for io < 16 { f(6*io) ... f(6*io + 5) }
 *       unrolled for ii < 6 {              =>    f(96) ... f(99)
 *         if 6*io + ii < 100 { f(6*io + ii) } } }
 *
 * A loop is cut into pieces in which its guards and padding conditions are decided; a loop of one iteration is replaced
 * by its body; a vector loop is chopped into whole vectors and a remainder; a tensorized nest becomes a call wherever
 * it matches. Iterations keep their order, but for a vector loop's, which its mark has shown to be independent. */
#include "lower/passes.h"

#include "device/passes.h"
#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/size.h"
#include "ir/walk.h"
#include "lower/branches.h"
#include "lower/cuts.h"
#include "lower/tails.h"
#include "schedule/matching/match.h"

enum {
    MOST_COPIES = 64, /* of one statement, made by cutting the loops around it */
    MOST_VECTORS_UNROLLED = 8,
};

typedef struct Lowering {
    const LowerOptions *options;
    int copies;
    bool in_parallel, in_vector;
    bool is_open;      /* the kernel has open sizes */
    const Stmt *whole; /* its body, whose buffers must stay outermost */
    int *statements;
} Lowering;

static const Stmt *lower_stmt(Context *cx, const Scope *scope, const Stmt *stmt, void *state);

static bool moves_with(const Expr *subscript, const Expr *lane)
{
    for (int i = 0; i < subscript->count && subscript->kind != EXPR_LOAD; i++)
        if (moves_with(subscript->args[i], lane))
            return true;
    return subscript == lane;
}

/* Where each lane has a table of its own, the lanes hold positions. */
static bool has_table_in_each_lane(const Expr *load, const Expr *lane)
{
    bool moves = false, is_picked = false;
    for (int i = 0; i < load->count; i++) {
        moves |= moves_with(load->args[i], lane);
        is_picked |= expr_find(load->args[i], EXPR_LOAD) && !moves_with(load->args[i], lane) &&
                     expr_contains(load->args[i], lane);
    }
    return moves && is_picked;
}

static bool multiplies_data(const Expr *expr)
{
    return expr_is_op(expr, OP_MUL) && expr->type != TYPE_INDEX;
}

bool lower_position_is_computed(const Expr *load)
{
    return expr_any(load, multiplies_data);
}

static int widest_data(const Expr *expr, const Expr *lane)
{
    int bytes = expr->type == TYPE_INDEX ? 1 : type_bytes(expr->type);
    if (expr->kind == EXPR_LOAD &&
        (has_table_in_each_lane(expr, lane) || (lane && expr_contains(expr, lane) && lower_position_is_computed(expr))))
        return bytes > type_bytes(TYPE_I32) ? bytes : type_bytes(TYPE_I32);
    for (int i = 0; i < expr->count && expr->kind != EXPR_LOAD; i++)
        bytes = (int)int64_max(bytes, widest_data(expr->args[i], lane));
    return bytes;
}

static int widest_in(const Stmt *stmt, const Expr *lane)
{
    int bytes = 1, exprs = stmt_expr_count(stmt);
    for (int i = 0; i < exprs + stmt_child_count(stmt); i++) {
        int part_bytes =
            i < exprs ? widest_data(stmt_expr(stmt, i), lane) : widest_in(stmt_child(stmt, i - exprs), lane);
        bytes = part_bytes > bytes ? part_bytes : bytes;
    }
    return bytes;
}

int lower_lane_bytes(const Stmt *loop)
{
    return widest_in(loop, loop->kind == STMT_FOR ? loop->loop.var : NULL);
}

int64_t lower_most_lanes(Context *cx, const Stmt *loop)
{
    return loop->loop.end->is_open ? range_of(cx, NULL, loop_extent(cx, loop)).max : loop_constant_extent(cx, loop);
}

static const Stmt *with_header(Context *cx, const Stmt *loop, LoopKind kind, const Expr *begin, const Expr *end)
{
    Stmt *changed = stmt_clone(cx, loop);
    changed->loop = (Loop){.var = loop->loop.var, .begin = begin, .end = end, .kind = kind, .body = loop->loop.body};
    return changed;
}

static const Stmt *body_at(Context *cx, const Stmt *loop, const Expr *value)
{
    return stmt_refresh(cx, stmt_replace_expr(cx, loop->loop.body, loop->loop.var, value));
}

/* Lowers what is inside a loop whose own header is final. */
static const Stmt *lower_inside(Context *cx, const Scope *scope, const Stmt *loop, Lowering lowering)
{
    if (loop->kind != STMT_FOR)
        return loop;
    lowering.in_vector |= loop->loop.kind == LOOP_VECTOR;
    lowering.in_parallel |= loop->loop.kind == LOOP_PARALLEL;
    loop = scope_map_children(cx, scope, loop, lower_stmt, &lowering);
    return loop->kind == STMT_FOR && stmt_is_empty(loop->loop.body) ? stmt_empty() : loop;
}

static const Stmt *lower_vector(Context *cx, const Scope *scope, const Stmt *loop, const Expr *first, int64_t lanes,
                                Lowering lowering)
{
    if (lanes == 1)
        return lower_stmt(cx, scope, body_at(cx, loop, first), &lowering);
    const Expr *lane = expr_var(cx, loop->loop.var->name);
    Loop vector = {lane,
                   expr_index(cx, 0),
                   expr_index(cx, lanes),
                   LOOP_VECTOR,
                   NULL,
                   .body = body_at(cx, loop, expr_add(cx, first, lane))};
    return lower_inside(cx, scope, stmt_for(cx, vector), lowering);
}

/* Fewer lanes than a vector has, or as many. The bound shows that to the passes that follow. */
static const Stmt *lower_open_vector(Context *cx, const Scope *scope, const Stmt *loop, const Expr *first,
                                     const Expr *count, Lowering lowering)
{
    int64_t most = range_of(cx, scope, count).max;
    const Expr *lane = expr_var(cx, loop->loop.var->name),
               *has_lanes = simplify_expr(cx, scope, expr_with(cx, OP_GT, count, 0));
    if (most < 1)
        return stmt_empty();
    scope = scope_assume(cx, scope, has_lanes, true);
    Loop vector = {lane, expr_index(cx, 0),
                   range_of(cx, NULL, count).max > most ? expr_with(cx, OP_MIN, count, most) : count, LOOP_VECTOR,
                   .body = body_at(cx, loop, expr_add(cx, first, lane))};
    const Stmt *lowered = range_of(cx, scope, count).min == most
                              ? lower_vector(cx, scope, loop, first, most, lowering)
                              : lower_inside(cx, scope, stmt_for(cx, vector), lowering);
    return expr_is_int(has_lanes, 1) || stmt_is_empty(lowered) ? lowered : stmt_guard(cx, has_lanes, lowered);
}

static const Stmt *chop_vector_loop(Context *cx, const Scope *scope, const Stmt *loop, Lowering lowering)
{
    int64_t lanes = lowering.options->target->vector_bytes / lower_lane_bytes(loop);
    int64_t extent = loop_constant_extent(cx, loop);
    const Expr *begin = loop->loop.begin, *length = loop_extent(cx, loop);
    if (length->is_open && !expr_find(length, EXPR_LOAD) && range_of(cx, scope, length).max <= lanes)
        return lower_open_vector(cx, scope, loop, begin, length, lowering);
    const Expr *vectors =
        simplify_expr(cx, scope, expr_with(cx, OP_DIV, expr_with(cx, OP_MAX, loop_extent(cx, loop), 0), lanes));
    StmtList parts = {0};
    bool is_short =
        extent / lanes <= (stmt_count(loop->loop.body) <= MOST_VECTORS_UNROLLED ? MOST_VECTORS_UNROLLED : 1);
    if (extent >= 0 && is_short) {
        for (int64_t done = 0; done + lanes <= extent; done += lanes)
            vec_push(cx, &parts, lower_vector(cx, scope, loop, expr_with(cx, OP_ADD, begin, done), lanes, lowering));
    } else {
        const Expr *var = expr_var(cx, cx_format(cx, "%s_vector", loop->loop.var->name));
        const Stmt *outer = stmt_loop(cx, var, vectors, stmt_empty());
        const Expr *first = expr_add(cx, begin, expr_with(cx, OP_MUL, var, lanes));
        if (!cx->failed)
            vec_push(
                cx, &parts,
                loop_with_body(cx, outer,
                               lower_vector(cx, scope_enter_loop(cx, scope, outer), loop, first, lanes, lowering)));
    }
    const Expr *rest = simplify_expr(cx, scope, expr_add(cx, begin, expr_with(cx, OP_MUL, vectors, lanes)));
    if (length->is_open && !expr_find(length, EXPR_LOAD))
        vec_push(
            cx, &parts,
            lower_open_vector(cx, scope, loop, rest,
                              simplify_expr(cx, scope, expr_with(cx, OP_MOD, expr_with(cx, OP_MAX, length, 0), lanes)),
                              lowering));
    else if (extent < 0)
        vec_push(cx, &parts,
                 lower_inside(cx, scope, stmt_refresh(cx, with_header(cx, loop, LOOP_SERIAL, rest, loop->loop.end)),
                              lowering));
    else if (extent % lanes)
        vec_push(cx, &parts, lower_vector(cx, scope, loop, rest, extent % lanes, lowering));
    return stmt_seq(cx, parts);
}

static const Stmt *lower_piece(Context *cx, const Scope *scope, const Stmt *loop, Lowering lowering)
{
    int64_t extent = loop->kind == STMT_FOR ? loop_constant_extent(cx, loop) : 0;
    if (extent == 0)
        return stmt_empty();
    if (extent == 1 || (extent > 1 && loop->loop.kind == LOOP_UNROLLED)) {
        StmtList parts = {0};
        for (int64_t i = 0; i < extent && !cx->failed; i++)
            vec_push(cx, &parts,
                     lower_stmt(cx, scope, body_at(cx, loop, expr_with(cx, OP_ADD, loop->loop.begin, i)), &lowering));
        return stmt_seq(cx, parts);
    }
    return loop->loop.kind == LOOP_VECTOR ? chop_vector_loop(cx, scope, loop, lowering)
                                          : lower_inside(cx, scope, loop, lowering);
}

static const Stmt *lower_parallel(Context *cx, const Scope *scope, const Stmt *loop, Lowering lowering)
{
    Branches branches = branches_make(cx, scope, loop, MOST_COPIES / lowering.copies);
    lowering.copies *= branches.copies;
    lowering.in_parallel = true;
    const Stmt *body = lower_stmt(cx, branches.scope, branches.body, &lowering);
    return stmt_is_empty(body) ? body : loop_with_body(cx, loop, stmt_substitute(cx, body, &branches.to_fused));
}

static const Stmt *lower_in_pieces(Context *cx, const Scope *scope, const Stmt *loop, Lowering lowering)
{
    int64_t begin, end;
    bool can_cut = expr_get_int(loop->loop.begin, &begin) && expr_get_int(loop->loop.end, &end) && end > begin &&
                   end - 1 > begin && loop->loop.kind != LOOP_UNROLLED && loop->loop.kind != LOOP_ROLLED;
    if (can_cut && loop->loop.kind == LOOP_PARALLEL)
        return lower_parallel(cx, scope, loop, lowering);
    CutList cuts = can_cut ? cuts_find(cx, scope, loop, begin, end) : (CutList){0};
    if (cuts.count <= 2 || lowering.copies * (cuts.count - 1) > MOST_COPIES)
        return lower_piece(cx, scope, loop, lowering);
    lowering.copies *= cuts.count - 1;
    const Target *target = lowering.options->target;
    bool may_branch = target->l2_bytes && !target->device && loop->loop.kind == LOOP_SERIAL;
    const Stmt *stages = may_branch ? branches_in_stages(cx, scope, loop, begin, end) : NULL;
    if (stages)
        return lower_piece(cx, scope, loop_with_body(cx, loop, stages), lowering);
    StmtList parts = {0};
    for (int i = 0; i + 1 < cuts.count; i++) {
        const Stmt *piece =
            with_header(cx, loop, loop->loop.kind, expr_index(cx, cuts.items[i]), expr_index(cx, cuts.items[i + 1]));
        vec_push(cx, &parts, lower_piece(cx, scope, stmt_refresh(cx, piece), lowering));
    }
    return stmt_seq(cx, parts);
}

/* A nest that does not match is a remainder, and stays as loops. */
static const Stmt *lower_tensorized(Context *cx, const Scope *scope, const Stmt *loop, Lowering lowering)
{
    const char *difference = NULL;
    const Stmt *nest = simplify_stmt(cx, scope, loop);
    if (nest->kind != STMT_FOR || stmt_is_empty(nest->loop.body))
        return stmt_empty();
    const Stmt *call = match_instr(cx, scope, nest, loop->loop.instr, lowering.options->strict_fp, &difference);
    if (call)
        return simplify_stmt(cx, scope, call);
    Proc plain = {.body = with_header(cx, nest, nest->loop.kind, nest->loop.begin, nest->loop.end)};
    const Stmt *loops = lower_reductions(cx, &plain, lowering.options)->body;

    /* Where no cut has told full tiles from the others, as under a fused loop, a branch does. */
    MatchOptions full_tiles = {.strict_fp = lowering.options->strict_fp, .full_tiles = true};
    call = match_instr_with(cx, scope, nest, loop->loop.instr, full_tiles, &difference);
    if (call && call->kind == STMT_IF)
        loops = stmt_if(cx, call->branch.condition, call->branch.then, loops);
    return lower_stmt(cx, scope, loops, &lowering);
}

static bool is_float(const Expr *expr)
{
    return type_is_float(expr->type);
}

static bool computes_with_floats(const Stmt *stmt)
{
    for (int i = 0; i < stmt_child_count(stmt); i++)
        if (computes_with_floats(stmt_child(stmt, i)))
            return true;
    if (stmt->kind == STMT_STORE && stmt->store.value->kind == EXPR_LOAD && !stmt->store.updates)
        return false; /* a copy */
    for (int i = 0; i < stmt_expr_count(stmt); i++)
        if (expr_any(stmt_expr(stmt, i), is_float))
            return true;
    return false;
}

static bool stays_vector(Context *cx, const Stmt *loop, const Lowering *lowering)
{
    const LowerOptions *options = lowering->options;
    if (!options->target->vector_bytes)
        return false;
    bool is_helium = options->target->platform == PLATFORM_CORTEX_M;
    const char *why_not = NULL;
    if (lowering->in_vector)
        why_not = "it is inside another vector loop";
    else if (is_helium && lower_lane_bytes(loop) == 8)
        why_not = "the target has no arithmetic on 64-bit lanes";
    else if (is_helium && options->strict_fp && computes_with_floats(loop))
        why_not = "the target's vectors take subnormal floats for 0, which --strict-fp forbids";
    if (why_not)
        lower_remark_on_loop(cx, options, loop, why_not);
    return !why_not;
}

static LoopKind kind_on_target(Context *cx, const Stmt *loop, const Lowering *lowering)
{
    switch (loop->loop.kind) {
    case LOOP_UNROLLED: return loop_constant_extent(cx, loop) < 0 ? LOOP_SERIAL : LOOP_UNROLLED;
    case LOOP_VECTOR: return stays_vector(cx, loop, lowering) ? LOOP_VECTOR : LOOP_SERIAL;
    case LOOP_PARALLEL:
        return lowering->in_vector || lowering->in_parallel || lowering->options->threads < 2 ? LOOP_SERIAL
                                                                                              : LOOP_PARALLEL;
    case LOOP_ROLLED: return LOOP_ROLLED;
    case LOOP_SERIAL: break;
    }
    return LOOP_SERIAL;
}

/* Guards around the whole body of a loop that bound its variable become its bounds. */
static const Stmt *tighten_bounds(Context *cx, const Scope *scope, const Stmt *loop)
{
    const Stmt *guard = loop->loop.body;
    const Expr *var = loop->loop.var, *begin = loop->loop.begin, *end = loop->loop.end, *kept = expr_bool(cx, true);
    if (!stmt_is_guard(guard) || loop->loop.kind == LOOP_UNROLLED)
        return loop;
    const Expr *condition = guard->branch.condition;
    while (stmt_is_guard(guard->branch.then) && guard->branch.then->branch.condition->is_open) {
        guard = guard->branch.then;
        condition = expr_and(cx, condition, guard->branch.condition);
    }
    vec_each (part, conjuncts_of(cx, simplify_expr(cx, scope_enter_loop(cx, scope, loop), condition))) {
        Linear sum = {0};
        int64_t sign =
            !expr_find(*part, EXPR_LOAD) && linear_of_comparison(cx, *part, &sum) ? linear_coefficient(sum, var) : 0;
        const Expr *rest = linear_expr(cx, linear_add(cx, sum, linear_of(cx, var), -sign));
        if ((sign != 1 && sign != -1) || expr_contains(rest, var))
            kept = expr_and(cx, kept, *part);
        else if (sign > 0)
            begin = expr_binary(cx, OP_MAX, begin, expr_unary(cx, OP_NEG, rest));
        else
            end = expr_binary(cx, OP_MIN, end, expr_with(cx, OP_ADD, rest, 1));
    }
    loop = with_header(cx, loop, loop->loop.kind, simplify_expr(cx, scope, begin), simplify_expr(cx, scope, end));
    return loop_with_body(cx, loop, stmt_guard(cx, kept, guard->branch.then));
}

static const Stmt *lower_loop(Context *cx, const Scope *scope, const Stmt *loop, Lowering lowering)
{
    if (loop->loop.instr)
        return lower_tensorized(cx, scope, loop, lowering);
    loop = with_header(cx, loop, loop->loop.kind, simplify_expr(cx, scope, loop->loop.begin),
                       simplify_expr(cx, scope, loop->loop.end));
    loop = with_header(cx, loop, kind_on_target(cx, loop, &lowering), loop->loop.begin, loop->loop.end);
    const Stmt *calls = device_select_padding(cx, lowering.options->target, scope, loop);
    if (calls)
        return lower_stmt(cx, scope, calls, &lowering);
    loop = tighten_bounds(cx, scope, loop);
    const Stmt *pieces =
        lowering.is_open && 2 * lowering.copies <= MOST_COPIES && !cx->failed ? tail_cut_off(cx, scope, loop) : NULL;
    if (!pieces)
        return lower_in_pieces(cx, scope, loop, lowering);
    StmtList parts = {0};
    for (int i = 0; i < stmt_count(pieces); i++)
        vec_push(cx, &parts, lower_piece(cx, scope, stmt_at(pieces, i), lowering));
    return stmt_seq(cx, parts);
}

static const Stmt *lower_stmt(Context *cx, const Scope *scope, const Stmt *stmt, void *state)
{
    const Lowering *lowering = state;
    if (++*lowering->statements > MAX_LOWERED_STATEMENTS)
        cx_fail(cx, "unrolling would give this kernel more than %d statements; unroll fewer loops, or split them first",
                MAX_LOWERED_STATEMENTS);
    if (cx->failed)
        return stmt_empty();
    Lowering branched = *lowering;
    int copies = MOST_COPIES / lowering->copies;
    bool may_branch = lowering->is_open && !lowering->in_vector &&
                      (stmt->kind == STMT_FOR || (stmt->kind == STMT_SEQ && stmt != lowering->whole));
    const Stmt *branches = may_branch ? tail_branches(cx, scope, stmt, &copies) : NULL;
    if (branches) {
        branched.copies *= copies;
        return lower_stmt(cx, scope, branches, &branched);
    }
    switch (stmt->kind) {
    case STMT_FOR: return lower_loop(cx, scope, stmt, *lowering);
    case STMT_IF: {
        Stmt *branch = stmt_clone(cx, stmt);
        const Expr *condition = branch->branch.condition = simplify_expr(cx, scope, stmt->branch.condition);
        if (condition->kind == EXPR_CONST)
            return lower_stmt(cx, scope, stmt_child(stmt, !condition->value.integer), state);
        return scope_map_children(cx, scope, branch, lower_stmt, state);
    }
    case STMT_SEQ: return scope_map_children(cx, scope, stmt, lower_stmt, state);
    case STMT_LET:
    case STMT_STORE:
    case STMT_CALL: break;
    }
    return simplify_stmt(cx, scope, stmt);
}

const Proc *lower_loops(Context *cx, const Proc *proc, const LowerOptions *options)
{
    int statements = 0;
    Lowering lowering = {
        .options = options, .copies = 1, .is_open = proc_is_open(proc), .whole = proc->body, .statements = &statements};
    return proc_with_body(cx, proc, lower_stmt(cx, NULL, proc->body, &lowering));
}
