/* prefetch: ask the cache for the part of a buffer that an iteration of a loop will touch.
 *
 *     for p < 8 {                          for p < 8 {
 *       for t < 4 { f(w[p, 0..64]) }  =>     for t < 4 { prefetch_f32(w[0, 0], 64 * (p + 1) + 16 * t); f(...) }
 *     }                                    }
 *
 * The instruction touches nothing, so this is always legal, and the place that it names may lie past the buffer's end.
 */
#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/size.h"
#include "ir/walk.h"
#include "schedule/call.h"
#include "schedule/staging/staging.h"
#include "syntax/print.h"

#include <stdlib.h>

enum { ARG_BUFFER, ARG_LOOP, ARG_AHEAD, ARG_SPREAD, ARG_LINE };
enum { MOST_UNROLLED = 32, MOST_MULTIPLE = 4 };

typedef struct Stretch {
    int64_t count, stride_elems;
} Stretch;

/* Runs of neighbouring elements, one at each sum of multiples of the strides. */
typedef struct Footprint {
    const Expr *first;
    int64_t run_elems;
    Vec(Stretch) repeats;
} Footprint;

static int64_t elements_in_line(const Step *step, Type type)
{
    return ceil_div(step->args[ARG_LINE].value ? step->args[ARG_LINE].integer : USUAL_LINE_BYTES, type_bytes(type))
           << type_is_nibble(type);
}

static const Instr *find_instr(Step *step, Type type)
{
    const char *name = cx_format(step->cx, "prefetch_%s", type_name(type));
    const Instr *instr = instrs_find(step->schedule->instrs, name);
    BufferList operands = instr ? instr->meaning->params : (BufferList){0};
    if (operands.count == 2 && operands.items[0]->type == type && buffer_elements(operands.items[0]) == 1 &&
        operands.items[0]->rank == 1 && operands.items[1]->type == TYPE_INDEX && operands.items[1]->rank == 0 &&
        instr->is_hint)
        return instr;
    step_refuse(step, "the target has no `instr %s(first: %s[1], offset: index)` that `does nothing`", name,
                type_name(type));
    return NULL;
}

static int compare_strides(const void *a, const void *b)
{
    int64_t first = ((const Stretch *)a)->stride_elems, second = ((const Stretch *)b)->stride_elems;
    return (first > second) - (first < second);
}

static bool read_footprint(Step *step, const Use *use, Footprint *footprint)
{
    Context *cx = step->cx;
    Vec(Stretch) stretches = {0};
    *footprint = (Footprint){.first = simplify_expr(cx, NULL, expr_flat_position(cx, use->load)), .run_elems = 1};
    for (int i = use->loops.count - 1; i >= 0; i--) {
        const Stmt *loop = use->loops.items[i];
        Stretch stretch = {.count = loop_largest_extent(cx, loop)};
        if (stretch.count < 0 || load_gathers(use->load) ||
            !linear_stride(cx, footprint->first, loop->loop.var, &stretch.stride_elems) || stretch.stride_elems < 0)
            return step_refuse(step, "%s does not move forward by a fixed number of fixed steps along %s",
                               print_expr(cx, use->load), loop->loop.var->name);
        footprint->first = expr_replace(cx, footprint->first, loop->loop.var, loop->loop.begin);
        if (stretch.count > 1 && stretch.stride_elems)
            vec_push(cx, &stretches, stretch);
    }
    if (stretches.count)
        qsort(stretches.items, (size_t)stretches.count, sizeof(Stretch), compare_strides);
    vec_each (stretch, stretches) {
        if (stretch->stride_elems < footprint->run_elems + elements_in_line(step, use->load->type))
            footprint->run_elems += (stretch->count - 1) * stretch->stride_elems;
        else
            vec_push(cx, &footprint->repeats, *stretch);
    }
    return !cx->failed;
}

/* The iterations of the loops inside a loop, down to the one that makes the requests. */
typedef struct Turns {
    int64_t count; /* 0 after a refusal */
    const Expr *number;
    const Expr *has_more; /* whether the first open loop runs often enough for the next multiple; or NULL */
} Turns;

/* An open loop is counted on for its fewest iterations, the first of them for `multiple` times that. Its later ones ask
 * again for the last share. */
static Turns count_turns(Step *step, int64_t multiple)
{
    Context *cx = step->cx;
    const Stmt *loop = step->args[ARG_LOOP].stmt, *last = step->args[ARG_SPREAD].stmt;
    StmtList path = stmt_path(cx, loop->loop.body, last);
    Turns turns = {path.count > 0, expr_index(cx, 0), NULL};
    vec_each (part, path) {
        if ((*part)->kind != STMT_FOR)
            continue;
        const Expr *extent = loop_extent(cx, *part), *place = expr_sub(cx, (*part)->loop.var, (*part)->loop.begin);
        int64_t count = loop_largest_extent(cx, *part);
        if (extent->is_open && count > 0) {
            count = int64_clamp(range_of(cx, size_scope(cx), extent).min, 1, count) * (turns.has_more ? 1 : multiple);
            place = expr_with(cx, OP_MIN, place, count - 1);
            turns.has_more = turns.has_more ? turns.has_more : expr_with(cx, OP_GE, extent, count + count / multiple);
        }
        turns.count = count > 0 && turns.count < INT32_MAX && count < INT32_MAX ? turns.count * count : 0;
        turns.number = expr_add(cx, expr_with(cx, OP_MUL, turns.number, count), place);
    }
    if (!turns.count)
        step_refuse(step, "%s is not reached from %s through loops of fixed extents", last->loop.var->name,
                    loop->loop.var->name);
    return turns;
}

static const Stmt *requests(Step *step, const Instr *instr, const Buffer *buffer, Footprint footprint)
{
    Context *cx = step->cx;
    int64_t line_elems = elements_in_line(step, buffer->type), copies = 1;
    Vec(Stretch) stretches = {0};
    vec_push(cx, &stretches, (Stretch){ceil_div(footprint.run_elems, line_elems), line_elems});
    vec_append(cx, &stretches, footprint.repeats);
    ExprList vars = {0}, args = {0};
    const Expr *position = footprint.first;
    vec_each (stretch, stretches) {
        vec_push(cx, &vars, expr_var(cx, step_fresh_name(step, cx_format(cx, "%s_line%d", buffer->name, vars.count))));
        position = expr_add(cx, position, expr_with(cx, OP_MUL, vec_last(vars), stretch->stride_elems));
    }
    vec_push(cx, &args, simplify_expr(cx, NULL, expr_load_flat(cx, buffer, expr_index(cx, 0))));
    vec_push(cx, &args, simplify_expr(cx, NULL, position));
    const Stmt *body = stmt_call(cx, instr, args);
    for (int i = 0; i < stretches.count && !cx->failed; i++) {
        copies = int64_min(copies * int64_min(stretches.items[i].count, INT32_MAX), INT32_MAX);
        body = stmt_for(cx, (Loop){vars.items[i], expr_index(cx, 0), expr_index(cx, stretches.items[i].count),
                                   copies <= MOST_UNROLLED ? LOOP_UNROLLED : LOOP_SERIAL, .body = body});
    }
    return body;
}

/* The part that falls to one of the turns. If the footprint has several runs, the turns go round the outermost ones. */
static void take_share(Context *cx, Footprint *footprint, const Expr *turn, int64_t turns)
{
    if (footprint->repeats.count) {
        Stretch *runs = &vec_last(footprint->repeats);
        int64_t runs_in_turn = ceil_div(runs->count, turns), round = ceil_div(runs->count, runs_in_turn);
        const Expr *place = expr_with(cx, OP_MOD, turn, round);
        footprint->first =
            expr_add(cx, footprint->first, expr_with(cx, OP_MUL, place, runs_in_turn * runs->stride_elems));
        runs->count = runs_in_turn;
        turn = expr_with(cx, OP_DIV, turn, round);
        turns /= round;
    }
    footprint->run_elems = ceil_div(footprint->run_elems, turns);
    footprint->first = expr_add(cx, footprint->first, expr_with(cx, OP_MUL, turn, footprint->run_elems));
}

/* A core fetches more from a few places at once than from one, as it waits at the start of each page. So each turn
 * takes a share of every quarter of a long run. Where the next iterations' runs follow on, each quarter comes from
 * another of them, so that every place moves on without a break for as long as a whole run. */
static bool take_share_of_quarters(Step *step, Footprint *footprint, Turns turns)
{
    enum { PLACES = 4, LEAST_LINES = 32, MOST_LINES_AHEAD = 512 };
    Context *cx = step->cx;
    int64_t line_elems = elements_in_line(step, step->args[ARG_BUFFER].buffer->type), stride;
    int64_t quarter = footprint->run_elems / PLACES, lines = quarter / line_elems;
    if (footprint->repeats.count || lines < int64_max(LEAST_LINES, turns.count))
        return false;
    bool looks_further = lines <= MOST_LINES_AHEAD &&
                         linear_stride(cx, footprint->first, step->args[ARG_LOOP].stmt->loop.var, &stride) &&
                         stride == footprint->run_elems;
    footprint->run_elems = quarter;
    take_share(cx, footprint, turns.number, turns.count);
    footprint->first = expr_with(cx, OP_ADD, footprint->first, looks_further ? (PLACES - 1) * quarter : 0);
    vec_push(cx, &footprint->repeats, (Stretch){PLACES, (looks_further ? PLACES - 1 : 1) * quarter});
    return true;
}

/* Requests in a burst stall the core. So where an open size brings more turns, each gets a smaller share. */
static const Stmt *spread_requests(Step *step, const Instr *instr, Footprint footprint, int64_t multiple)
{
    Context *cx = step->cx;
    const Stmt *spread = step->args[ARG_SPREAD].stmt;
    Turns turns = count_turns(step, multiple);
    if (!turns.count)
        return stmt_empty();
    Footprint share = {footprint.first, footprint.run_elems, {0}};
    vec_each (repeat, footprint.repeats)
        vec_push(cx, &share.repeats, *repeat);
    bool waits_for_memory = turns.count / MOST_MULTIPLE < loop_largest_extent(cx, spread); /* it has so few passes */
    if (!waits_for_memory || !take_share_of_quarters(step, &share, turns))
        take_share(cx, &share, turns.number, turns.count);
    share.first = simplify_expr(cx, scope_enter_loop(cx, scope_at(cx, step->proc, spread), spread), share.first);
    const Stmt *asking = requests(step, instr, step->args[ARG_BUFFER].buffer, share);
    if (!turns.has_more || multiple == MOST_MULTIPLE)
        return asking;
    return stmt_if(cx, turns.has_more, spread_requests(step, instr, footprint, multiple + 1), asking);
}

const Proc *apply_prefetch(Step *step)
{
    Context *cx = step->cx;
    const Buffer *buffer = step->args[ARG_BUFFER].buffer;
    const Stmt *loop = step->args[ARG_LOOP].stmt, *spread = step->args[ARG_SPREAD].stmt;
    const Stmt *home = home_of(cx, step->proc, buffer), *place = spread ? spread : loop;
    UseList uses = uses_of(cx, loop->loop.body, buffer);
    if (!uses.count || (home && stmt_contains(loop, home)))
        return step_refuse(step, "%s must be declared outside %s, and used inside it", buffer->name,
                           loop->loop.var->name);
    const Instr *instr = find_instr(step, buffer->type);
    Footprint footprint;
    if (!instr || !read_footprint(step, &uses.items[0], &footprint))
        return NULL;
    int64_t ahead = step->args[ARG_AHEAD].value ? step->args[ARG_AHEAD].integer : 1;
    footprint.first = expr_replace(cx, footprint.first, loop->loop.var, expr_with(cx, OP_ADD, loop->loop.var, ahead));
    const Stmt *asking = spread ? spread_requests(step, instr, footprint, 1) : requests(step, instr, buffer, footprint);
    if (cx->failed)
        return NULL;
    const Stmt *body = stmt_then(cx, asking, place->loop.body);
    return step_replace(step, place, loop_with_body(cx, place, body));
}
