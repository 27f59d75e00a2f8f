/* Maps a nest onto an instruction, by marking its loop. The nest stays as it is, so the answer cannot change here;
 * lowering asks the unifier again for each copy that it makes of the loop, and a remainder stays plain loops.
 *
 *     for i < 1000 { c[i] = a[i] + b[i] }   =>   for io < 8 { for ii < 128 as add128 { if 128 * io + ii < 1000 { ...
 *
 * If the nest does not match as it stands, loops that are too long are tiled, and a reduction is taken apart so that
 * the instruction can take its update. Both are done by the usual, checked rewrites.
 * Failing that, an instruction that is a whole layer is fitted by schedule/layers/, which leaves calls. */
#include "schedule/call.h"
#include "schedule/layers/layers.h"
#include "schedule/lines/lines.h"
#include "schedule/matching/match.h"
#include "schedule/matching/operand.h"
#include "schedule/offload/offload.h"
#include "schedule/primitive.h"

#include "base/embedded.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "syntax/print.h"

#include <string.h>

enum { MAX_TILED_LOOPS = 5 };

/* A loop of some version of the kernel. Without `proc`, it is a failure to find one. */
typedef struct Candidate {
    const Proc *proc;
    const Expr *var;
    const char *obstacle;
} Candidate;

typedef struct Request {
    Step *step;
    const Instr *instr;
    const Stmt *meaning; /* as the unifier sees it */
    Accumulator tile;    /* which kind of new accumulator a reduction gets */
} Request;

static const Stmt *candidate_loop(Candidate candidate)
{
    return stmt_find_loop(candidate.proc->body, candidate.var);
}

static const Proc *proc_replace(Context *cx, const Proc *proc, const Stmt *from, const Stmt *to)
{
    return proc_with_body(cx, proc, stmt_replace(cx, proc->body, from, to));
}

/* Checking a mark */

static const char *obstacle_in_marks(Context *cx, const Proc *proc, const Stmt *loop)
{
    StmtList around = stmt_enclosing_loops(cx, proc->body, loop), inside = {0};
    vec_each (outer, around) {
        const Loop *header = &(*outer)->loop;
        if (header->instr || header->kind == LOOP_VECTOR)
            return cx_format(cx, "it is inside loop %s, which is %s", header->var->name,
                             header->instr ? "tensorized" : "vectorized");
    }
    stmt_collect(cx, loop, STMT_FOR, &inside);
    vec_each (inner, inside) {
        const Loop *header = &(*inner)->loop;
        if ((header->instr && *inner != loop) || header->kind == LOOP_PARALLEL)
            return cx_format(cx, "it holds loop %s, which is %s", header->var->name,
                             header->kind == LOOP_PARALLEL ? "parallel" : "tensorized");
    }
    return NULL;
}

/* The call for a full tile, or NULL with both nests and what differs. */
static const Stmt *match_marked(Context *cx, const Proc *proc, const Stmt *loop, MatchOptions options,
                                const char **obstacle)
{
    *obstacle = obstacle_in_marks(cx, proc, loop);
    if (*obstacle)
        return NULL;
    const Instr *instr = loop->loop.instr;
    const Scope *scope = scope_at(cx, proc, loop);
    const char *difference;
    options.params = proc->params;
    const Stmt *call = match_instr_with(cx, scope, loop, instr, options, &difference);
    options.full_tiles = true;
    if (!call)
        call = match_instr_with(cx, scope, loop, instr, options, &difference);
    if (call)
        return stmt_find(call, STMT_CALL);
    Stmt *plain = stmt_clone(cx, loop);
    plain->loop.instr = NULL;
    const char *meaning = print_stmt(cx, instr->meaning->body);
    *obstacle = cx_format(cx, "%s\nThe kernel has:\n%s%s does:\n%.*s", difference, print_stmt(cx, plain),
                          instr->meaning->name, (int)strlen(meaning) - 1, meaning);
    return NULL;
}

const char *tensorize_obstacle(Context *cx, const Proc *proc, const Stmt *loop, bool strict_fp)
{
    const char *obstacle;
    match_marked(cx, proc, loop, (MatchOptions){.strict_fp = strict_fp}, &obstacle);
    return obstacle;
}

static const Proc *align_locals(Context *cx, const Proc *proc, const Stmt *call)
{
    BufferList operands = call->call.instr->meaning->params;
    Map aligned = {0};
    for (int i = 0; i < operands.count; i++) {
        if (instr_takes_value(call->call.instr, i) || call->call.instr->queue)
            continue;
        const Buffer *original = call->call.args.items[i]->buffer, *current = map_get(&aligned, original);
        current = current ? current : original;
        int needed = operands.items[i]->alignment_bytes;
        if (needed <= type_bytes(current->type) || needed <= current->alignment_bytes)
            continue;
        Buffer *buffer = buffer_clone(cx, current);
        buffer->alignment_bytes = needed;
        map_put(cx, &aligned, original, buffer);
        proc = proc_with_body(cx, proc, stmt_replace_buffer(cx, proc->body, current, buffer));
    }
    return proc;
}

static Candidate mark(const Request *request, Candidate candidate)
{
    Context *cx = request->step->cx;
    const Stmt *loop = candidate_loop(candidate);
    Stmt *marked = stmt_clone(cx, loop);
    marked->loop.instr = request->instr;
    const Proc *proc = proc_replace(cx, candidate.proc, loop, marked);
    MatchOptions options = {.strict_fp = request->step->strict_fp, .aligns_local = true};
    const Stmt *call = cx->failed ? NULL : match_marked(cx, proc, marked, options, &candidate.obstacle);
    candidate.proc = call ? align_locals(cx, proc, call) : NULL;
    return candidate;
}

/* Reductions */

static const Stmt *find_store(Context *cx, const Stmt *root, bool reducing)
{
    vec_each (store, stmt_find_all(cx, root, STMT_STORE)) {
        if (reducing ? reduction_of(*store) != NULL : (*store)->store.updates)
            return *store;
    }
    return NULL;
}

static Candidate take_apart(const Request *request, Candidate candidate, const Stmt *store, Accumulator accumulator)
{
    Context *cx = request->step->cx;
    const Stmt *loop = candidate_loop(candidate), *at = reduction_outermost_loop(cx, candidate.proc->body, store);
    candidate.proc = reduction_take_apart(cx, candidate.proc, store, stmt_contains(loop, at) ? loop : at, accumulator,
                                          request->step->strict_fp);
    return cx->failed ? (Candidate){.obstacle = cx_take_error(cx)} : candidate;
}

/* Puts a new accumulator into the memory that the instruction updates. Registers are lowering's to give out. */
static Candidate place_tile(const Request *request, Candidate candidate, const char *label)
{
    Context *cx = request->step->cx;
    const Stmt *wanted = find_store(cx, request->meaning, false);
    const Stmt *update = find_store(cx, candidate_loop(candidate), false);
    if (!wanted || !update || strcmp(update->label, label) != 0)
        return candidate;
    const Buffer *operand = wanted->store.target->buffer, *tile = update->store.target->buffer;
    if (!operand->memory || buffer_in(operand, MEMORY_REGISTER))
        return candidate;
    Buffer *placed = buffer_clone(cx, tile);
    placed->memory = operand->memory;
    candidate.proc = proc_with_body(cx, candidate.proc, stmt_replace_buffer(cx, candidate.proc->body, tile, placed));
    return candidate;
}

static Candidate mark_whole_or_update(const Request *request, Candidate candidate)
{
    Context *cx = request->step->cx;
    const Stmt *store = find_store(cx, candidate_loop(candidate), true);
    /* A sum into a scalar of the nest's own is an update already, as in `y[i] += sum[k](e)`. */
    bool into_own_scalar =
        store && stmt_find_let(candidate_loop(candidate), store->store.target->buffer) && !store->store.target->count;
    if (!store || into_own_scalar || find_store(cx, request->meaning, true))
        return mark(request, candidate);
    if (store->store.value == reduction_of(store)) { /* without an epilogue, the target may serve, and save a copy */
        Candidate in_target = take_apart(request, candidate, store, ACCUMULATE_IN_TARGET);
        in_target = in_target.proc ? mark(request, in_target) : in_target;
        if (in_target.proc)
            return in_target;
    }
    candidate = take_apart(request, candidate, store, request->tile);
    return candidate.proc ? mark(request, place_tile(request, candidate, store->label)) : candidate;
}

/* Splitting */

typedef struct Splitting {
    const Request *request;
    Candidate candidate;
    StmtList loops, instr_loops;
    int64_t factors[MAX_TILED_LOOPS]; /* of each loop; 0 if it is short enough */
    bool fits_uncut;                  /* there is a pairing in which no loop is too long */
    Candidate best;
} Splitting;

static Candidate tile(const Splitting *splitting)
{
    Step *step = splitting->request->step;
    Context *cx = step->cx;
    Schedule *fork = schedule_fork(step->schedule);
    fork->proc = splitting->candidate.proc;
    ExprList order = {0}, inner = {0};
    for (int i = 0; i < splitting->loops.count && !cx->failed; i++) {
        const Expr *var = splitting->loops.items[i]->loop.var;
        const char *stem = cx_format(cx, "%s_%s", var->name, splitting->request->instr->meaning->name);
        Results halves = {.wanted = {cx_format(cx, "%s_tile", stem), stem}};
        if (splitting->factors[i] &&
            schedule_call(fork, &halves, "split", argument_loop(fork, var), argument_int(splitting->factors[i])))
            vec_push(cx, &order, halves.loops[0]);
        vec_push(cx, &inner, splitting->factors[i] ? halves.loops[1] : var);
    }
    ValueList loops = {0};
    for (int i = 0; i < order.count + inner.count; i++)
        vec_push(cx, &loops, argument_loop(fork, i < order.count ? order.items[i] : inner.items[i - order.count]));
    if (inner.count > 1)
        schedule_call_with(fork, NULL, "reorder", loops);
    if (!cx->failed && inner.count && stmt_find_loop(fork->proc->body, inner.items[0]))
        return (Candidate){fork->proc, inner.items[0], NULL};
    return (Candidate){.obstacle = cx_format(cx, "the nest is larger than %s, and tiling it failed: %s",
                                             splitting->request->instr->meaning->name, cx_take_error(cx))};
}

static void try_factors(Splitting *splitting)
{
    bool cuts = false;
    for (int i = 0; i < splitting->loops.count; i++)
        cuts = cuts || splitting->factors[i];
    splitting->fits_uncut = splitting->fits_uncut || !cuts;
    if (!cuts)
        return;
    Candidate candidate = tile(splitting);
    if (candidate.proc)
        candidate = mark_whole_or_update(splitting->request, candidate);
    if (candidate.proc || !splitting->best.obstacle)
        splitting->best = candidate;
}

/* Gives the loop at `position` the length of each unused loop of the instruction in turn. */
static void try_tilings(Splitting *splitting, int position, unsigned used)
{
    Context *cx = splitting->request->step->cx;
    if (position == splitting->loops.count) {
        try_factors(splitting);
        return;
    }
    const Stmt *loop = splitting->loops.items[position];
    int64_t longest = range_of(cx, scope_at(cx, splitting->candidate.proc, loop), loop_extent(cx, loop)).max;
    for (int i = 0; i < splitting->instr_loops.count && !splitting->best.proc && !cx->failed; i++) {
        Range capacity =
            range_of(cx, instr_scope(cx, splitting->request->instr), splitting->instr_loops.items[i]->loop.end);
        if (used >> i & 1 || longest < capacity.min)
            continue;
        splitting->factors[position] = longest > capacity.max ? capacity.max : 0;
        try_tilings(splitting, position + 1, used | 1U << i);
    }
}

static Candidate fit(const Request *request, Candidate candidate)
{
    Context *cx = request->step->cx;
    if (cx->failed)
        return (Candidate){.obstacle = ""};
    Candidate uncut = mark_whole_or_update(request, candidate);
    Splitting splitting = {request, candidate, match_outer_loops(cx, candidate_loop(candidate)),
                           match_outer_loops(cx, request->meaning), .fits_uncut = false};
    if (uncut.proc || cx->failed || splitting.loops.count > splitting.instr_loops.count ||
        splitting.instr_loops.count > MAX_TILED_LOOPS)
        return uncut;
    try_tilings(&splitting, 0, 0);
    return splitting.best.proc || (splitting.best.obstacle && !splitting.fits_uncut) ? splitting.best : uncut;
}

/* The primitive */

/* A statement that is no loop gets one that runs once, to carry the mark. */
static Candidate candidate_at(Step *step, const Proc *proc, const Stmt *stmt)
{
    if (stmt->kind == STMT_FOR)
        return (Candidate){proc, stmt->loop.var, NULL};
    Context *cx = step->cx;
    const Expr *var = expr_var(cx, step_fresh_name(step, "once"));
    return (Candidate){proc_replace(cx, proc, stmt, stmt_loop(cx, var, expr_index(cx, 1), stmt)), var, NULL};
}

/* The last plain store to the accumulator before its update. */
static const Stmt *find_initialisation(Context *cx, const Proc *proc, const Stmt *update)
{
    StmtList stores = stmt_find_all(cx, proc->body, STMT_STORE);
    const Stmt *found = NULL;
    for (int i = 0; update && stores.items[i] != update; i++) {
        if (!stores.items[i]->store.updates && stores.items[i]->store.target->buffer == update->store.target->buffer)
            found = stores.items[i];
    }
    return found;
}

/* Tries the loops that hold nothing but the initialisation, from the outermost in, and then the store alone. */
static Candidate fit_reset(const Request *request, Candidate updated)
{
    Context *cx = request->step->cx;
    const Stmt *update = find_store(cx, candidate_loop(updated), false);
    const Stmt *init = find_initialisation(cx, updated.proc, update);
    if (!init)
        return (Candidate){.obstacle = "there is no initial value for `reset` to store; leave it out"};
    StmtList path = stmt_path(cx, updated.proc->body, init);
    int wanted_depth = match_outer_loops(cx, request->meaning).count;
    const char *obstacle = NULL;
    vec_each (stmt, path) {
        if (((*stmt)->kind != STMT_FOR && *stmt != init) || stmt_contains(*stmt, update) || cx->failed)
            continue;
        Candidate candidate = fit(request, candidate_at(request->step, updated.proc, *stmt));
        if (candidate.proc)
            return candidate;
        if (!obstacle || match_outer_loops(cx, *stmt).count == wanted_depth)
            obstacle = candidate.obstacle;
    }
    return (Candidate){.obstacle = cx_format(cx, "for the reset, %s", obstacle ? obstacle : "")};
}

static const Instr *find_instr(Step *step, const char *name)
{
    const Instr *instr = instrs_find(step->schedule->instrs, name);
    if (instr && instr->is_hint) {
        step_refuse(step, "%s does nothing, so no loop can match it", name);
        return NULL;
    }
    if (instr)
        return !instr->is_opaque || instr_refuse_opaque(step->schedule->cx, instr, "match it") ? instr : NULL;
    NameList names = {0};
    vec_each (known, step->schedule->instrs)
        vec_push(step->cx, &names, (*known)->meaning->name);
    step_refuse(step, "there is no instruction %s%s", name,
                embedded_name_owners(step->cx, cx_format(step->cx, "\ninstr %s(", name),
                                     names.count ? text_suggest(step->cx, name, names) : "; declare it with `instr`"));
    return NULL;
}

static Request request_for(Step *step, const Instr *instr, Accumulator tile_kind)
{
    return (Request){step, instr, match_meaning(step->cx, instr, step->strict_fp), tile_kind};
}

static Candidate fit_both(Step *step, const Instr *instr, const Instr *reset, Accumulator tile_kind)
{
    Request request = request_for(step, instr, tile_kind);
    Candidate candidate = fit(&request, candidate_at(step, step->proc, step->args[0].stmt));
    if (!candidate.proc || !reset)
        return candidate;
    request = request_for(step, reset, tile_kind);
    return fit_reset(&request, candidate);
}

static const Proc *call_as_layer(Step *step, const Instr *instr)
{
    LayerMapping mapping = layer_map(step->schedule, step->args[0].stmt, instr);
    vec_each (store,
              stmt_find_all(step->cx, step->proc->body, STMT_STORE)) /* it may be the stage that finishes a sum */
        if (!mapping.proc && mapping.nearness == NEAR_NOT && reduction_of(*store) &&
            !stmt_contains(step->args[0].stmt, *store) &&
            stmt_reads(step->args[0].stmt, (*store)->store.target->buffer))
            mapping = layer_map(step->schedule, *store, instr);
    return mapping.proc ? mapping.proc : step_refuse(step, "%s", mapping.difference);
}

static const Proc *apply_tensorize(Step *step)
{
    const Stmt *place = step->args[0].stmt;
    const Instr *instr = find_instr(step, step->args[1].text);
    const Instr *reset = step->args[2].value ? find_instr(step, step->args[2].text) : NULL;
    if (!instr || step->cx->failed)
        return NULL;
    if (place->kind == STMT_FOR && place->loop.instr)
        return step_refuse(step, "it is already mapped onto %s", place->loop.instr->meaning->name);
    if (step->args[3].value)
        return reset ? step_refuse(step, "a whole layer has no sums to reset") : call_as_layer(step, instr);
    Candidate candidate = fit_both(step, instr, reset, ACCUMULATE_IN_TILE);
    if (!candidate.proc && !reset && !step->cx->failed && instr_is_layer(step->cx, instr, instr->queue != NULL))
        return call_as_layer(step, instr);
    if (!candidate.proc && reset && !step->cx->failed) /* it may store zeros, while the sum would start from a bias */
        candidate.proc = fit_both(step, instr, reset, ACCUMULATE_FROM_IDENTITY).proc;
    if (step->cx->failed)
        return NULL;
    return candidate.proc ? candidate.proc : step_refuse(step, "%s", candidate.obstacle);
}

const Primitive instr_primitives[] = {
    {"tensorize", apply_tensorize,
     .params = {REQUIRED("loop", PARAM_PLACE),
                REQUIRED("instr", PARAM_WORD),
                OPTIONAL("reset", PARAM_WORD),
                {"form", PARAM_WORD, OCCURS_OPTIONAL, "layer"}}},
    {"offload", apply_offload,
     .params = {REQUIRED("stage", PARAM_STAGE),
                {"tile", PARAM_POSITIVE, OCCURS_REPEATED, NULL},
                OPTIONAL("panel", PARAM_POSITIVE),
                {"weights", PARAM_WORD, OCCURS_OPTIONAL, "stream keep"},
                OPTIONAL("copies", PARAM_POSITIVE),
                {"data", PARAM_WORD, OCCURS_OPTIONAL, "pack gather"}}},
    {"offload_lines", apply_offload_lines,
     .params = {REQUIRED("stage", PARAM_STAGE), {"tile", PARAM_POSITIVE, OCCURS_REPEATED, NULL}}},
    {0},
};
