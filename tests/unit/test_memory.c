/* The leads against a simulation of every access, and the placement against a check of every pair. */
#include "random_kernel.h"

#include "compile/compile.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "memory/overlap.h"
#include "memory/place.h"
#include "schedule/primitive.h"
#include "syntax/print.h"

#include <string.h>

typedef struct Simulation {
    Context *cx;
    const Buffer *old, *fresh;
    Substitution values;
    int unordered;                    /* how many vector loops, parallel loops and calls it is inside */
    int64_t written_end, lowest_read; /* so far; and since the last moment ended */
    int64_t lead_bytes;
    bool is_mirrored; /* addresses count down from a ceiling, so that the lead is the trail */
} Simulation;

static void end_moment(Simulation *run)
{
    if (run->unordered)
        return;
    if (run->written_end && run->lowest_read != INT64_MAX && run->written_end - run->lowest_read > run->lead_bytes)
        run->lead_bytes = run->written_end - run->lowest_read;
    run->lowest_read = INT64_MAX;
}

static bool evaluate(Simulation *run, const Expr *expr, int64_t *value)
{
    return expr_get_int(simplify_expr(run->cx, NULL, expr_substitute(run->cx, expr, &run->values)), value);
}

/* A subscript that depends on data is left out: the analysis must then do better than the simulation, never worse. */
static void simulate_access(Simulation *run, const Expr *element, bool writes)
{
    int64_t position, bytes = type_bytes(element->type);
    if ((element->buffer != run->old && element->buffer != run->fresh) ||
        !evaluate(run, expr_flat_position(run->cx, element), &position))
        return;
    if (run->is_mirrored)
        position = 4096 / bytes * 4096 - 1 - position;
    if (element->buffer == run->old && position * bytes < run->lowest_read)
        run->lowest_read = position * bytes;
    if (element->buffer == run->fresh && writes && (position + 1) * bytes > run->written_end)
        run->written_end = (position + 1) * bytes;
}

static void simulate_reads(Simulation *run, const Expr *expr)
{
    int64_t holds = 0;
    bool is_decided = expr_is_op(expr, OP_SELECT) && evaluate(run, expr->args[0], &holds);
    if (expr->kind == EXPR_LOAD)
        simulate_access(run, expr, false);
    for (int i = 0; i < expr->count; i++)
        if (!is_decided || i == (holds ? 1 : 2))
            simulate_reads(run, expr->args[i]);
}

static void simulate(Simulation *run, const Stmt *stmt)
{
    bool is_unordered =
        stmt->kind == STMT_CALL ||
        (stmt->kind == STMT_FOR && (stmt->loop.kind == LOOP_VECTOR || stmt->loop.kind == LOOP_PARALLEL));
    int64_t begin = 0, end = 0, holds = 0;
    run->unordered += is_unordered;
    if (stmt->kind == STMT_CALL) {
        simulate(run, call_meaning(run->cx, stmt));
    } else if (stmt->kind == STMT_STORE) {
        simulate_reads(run, stmt->store.value);
        end_moment(run);
        simulate_access(run, stmt->store.target, true);
    } else if (stmt->kind == STMT_FOR && evaluate(run, stmt->loop.begin, &begin) &&
               evaluate(run, stmt->loop.end, &end)) {
        for (; begin < end; begin++) {
            substitution_add(run->cx, &run->values, stmt->loop.var, expr_index(run->cx, begin));
            simulate(run, stmt->loop.body);
            run->values.from.count = --run->values.to.count;
        }
    } else if (stmt->kind == STMT_IF && evaluate(run, stmt->branch.condition, &holds)) {
        simulate(run, stmt_child(stmt, !holds));
    } else if (stmt->kind != STMT_FOR) {
        for (int i = 0; i < stmt_child_count(stmt); i++)
            simulate(run, stmt_child(stmt, i));
    }
    run->unordered -= is_unordered;
    end_moment(run);
}

static int64_t simulated_lead(Context *cx, const Proc *proc, const Buffer *old, const Buffer *fresh, bool is_mirrored)
{
    Simulation run = {.is_mirrored = is_mirrored,
                      .cx = cx,
                      .old = old,
                      .fresh = fresh,
                      .lowest_read = INT64_MAX,
                      .lead_bytes = CLEARANCE_ANY};
    simulate(&run, proc->body);
    return run.lead_bytes;
}

static const Proc *random_lowered_kernel(Context *cx, Rng *rng, const LowerOptions *options)
{
    InstrList instrs;
    const Proc *kernel = try_parse(cx, random_kernel(cx, rng), &instrs);
    Schedule *schedule = schedule_begin(cx, kernel, instrs, false);
    PrimitiveList primitives = random_primitives(cx);
    for (int i = 0; i < 10; i++) {
        static const char *const favourites[] = {"split", "reorder", "fuse", "vectorize", "tensorize"};
        const char *any = primitives.items[rng_between(rng, 0, primitives.count - 1)]->name;
        schedule_applyf(schedule, "%s", random_step(schedule, rng, i % 2 ? any : rng_pick(rng, favourites)));
        cx_take_refusal(cx);
    }
    return lower_kernel(cx, random_with_sizes(cx, schedule->proc), options);
}

static void leads_are_never_less_than_simulated(void **state)
{
    Context *cx = *state;
    LowerOptions options = {.target = target_load(cx, "x86-64-v3"), .threads = 2};
    int pairs = 0, exact = 0;
    for (Rng seed = {0}; seed.state < 200; seed.state++) {
        Rng rng = seed;
        const Proc *proc = random_lowered_kernel(cx, &rng, &options);
        assert_no_error(cx);
        const Sweeps *sweeps = sweeps_of(cx, proc, proc->params);
        for (int i = 0; i < proc->input_count; i++) {
            const Buffer *old = proc->params.items[i], *fresh = vec_last(proc->params);
            Clearance clearance = sweeps_clearance(sweeps, old, fresh);
            assert_true(clearance.trail_bytes >= simulated_lead(cx, proc, old, fresh, true));
            int64_t needed = simulated_lead(cx, proc, old, fresh, false), found = clearance.lead_bytes;
            if (found < needed)
                fail_msg("%s must lead %s by %d bytes, not %d:\n%s", fresh->name, old->name, (int)needed, (int)found,
                         print_kernel_loops(cx, proc));
            pairs += needed != CLEARANCE_ANY;
            exact += needed != CLEARANCE_ANY && found == needed;
        }
    }
    assert_true(pairs >= 50 && exact > pairs / 2);
}

static void leads_follow_the_order_of_accesses(void **state)
{
    static const struct {
        const char *body;
        int64_t lead_bytes;
    } cases[] = {
        {"y[i, j] = x[i, j]", 0},
        {"for i < 8 { vector for j < 16 { y[i, j] = x[i, j] } }", 16},
        {"parallel for i < 8 { for j < 16 { y[i, j] = x[i, j] } }", 128},
        {"for j < 16 { for i < 8 { y[i, j] = x[i, j] } }", 112},
        {"y[i, j] = x[7 - i, j]", 112},
        {"y[i, j] = x[i + 8, j]", -128},
        {"y[i, j] = x[2 * i, j]", 0},
        {"y[i, j] = x[i / 2, j]", 64},
        {"y[i, j] = x[max(i - 1, 0), j]", 16},
        {"y[i, j] = x[x[i, j], j]", 112},
        {"for f < 128 { y[f / 16, f % 16] = x[f / 16, f % 16] }", 0},
        {"for t < 4 { for i in 2 * t..2 * t + 2 { for j < 16 { y[i, j] = x[i, j] } } }", 0},
        {"let t: i8[8, 16]; t[i, j] = x[i, j]; y[i, j] = t[7 - i, j]", CLEARANCE_ANY},
    };
    Context *cx = *state;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const Proc *proc =
            test_kernel(cx, cx_format(cx, "kernel k(x: i8[16, 16]) -> (y: i8[8, 16]) { %s }", cases[i].body));
        const Buffer *x = proc->params.items[0], *y = proc->params.items[1];
        int64_t found = sweeps_clearance(sweeps_of(cx, proc, proc->params), x, y).lead_bytes;
        if (found != cases[i].lead_bytes || found < simulated_lead(cx, proc, x, y, false))
            fail_msg("%s has a lead of %lld", cases[i].body, (long long)found);
    }
}

static void assert_placed_well(BlockList blocks, int64_t size_bytes, int64_t alignment_bytes)
{
    for (int i = 0; i < blocks.count; i++) {
        const Block *block = &blocks.items[i];
        assert_in_range(block->offset_bytes, 0, size_bytes - block->size_bytes);
        assert_int_equal(block->offset_bytes % alignment_bytes, 0);
        for (int j = i < 100 ? 0 : i - 100; j < i; j++) {
            const Block *other = &blocks.items[j];
            Overlap overlap = {j, -block->size_bytes, other->size_bytes};
            vec_each (given, block->overlaps)
                overlap = given->other == j ? *given : overlap;
            int64_t distance = block->offset_bytes - other->offset_bytes;
            assert_true(other->last_layer < block->first_layer || distance <= overlap.below_bytes ||
                        distance >= overlap.above_bytes);
        }
    }
}

static void placed_blocks_never_clash(void **state)
{
    Context *cx = *state;
    Rng rng = {5};
    for (int round = 0; round < 60; round++) {
        BlockList blocks = {0};
        int64_t total_bytes = 0;
        for (int i = 0, layer = 0; i<(round ? 30 : 5000); i++, layer += rng_between(&rng, 0, 2)> 0) {
            Block block = {rng_between(&rng, 1, 300), layer, layer + (int)rng_between(&rng, 0, 3), {0}, 0};
            if (i && rng_between(&rng, 0, 1))
                vec_push(cx, &block.overlaps,
                         (Overlap){i - 1, -rng_between(&rng, 0, block.size_bytes), vec_last(blocks).size_bytes});
            total_bytes += block.size_bytes;
            vec_push(cx, &blocks, block);
        }
        int64_t size_bytes = blocks_place(cx, blocks, 8);
        assert_true(size_bytes < total_bytes / 2);
        assert_placed_well(blocks, size_bytes, 8);
    }
}

/* Ten steps of 8 would take 1080 bytes; but at the small block the chain can go back to the top. */
static void a_chain_slides_down_and_jumps_back(void **state)
{
    Context *cx = *state;
    BlockList blocks = {0};
    for (int i = 0; i < 11; i++) {
        Block block = {.size_bytes = i == 5 ? 16 : 1000, .first_layer = i, .last_layer = i + 1};
        if (i)
            vec_push(cx, &block.overlaps, (Overlap){i - 1, -8, vec_last(blocks).size_bytes});
        vec_push(cx, &blocks, block);
    }
    assert_int_equal(blocks_place(cx, blocks, 8), 1032);
    assert_placed_well(blocks, 1032, 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(leads_are_never_less_than_simulated),
        TEST(leads_follow_the_order_of_accesses),
        TEST(placed_blocks_never_clash),
        TEST(a_chain_slides_down_and_jumps_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
