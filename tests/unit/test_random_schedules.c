/* Random steps of every primitive on random kernels. Each is refused and changes nothing, or keeps the answer.
 *
 *     test_random_schedules [SEQUENCES [FIRST_SEED [COMPILED]]]
 *
 * Every result is replayed, printed and parsed, and lowered for two targets; the first COMPILED also run as C.
 * A failure prints its seed, its kernel and the steps that led to it. */
#include "compiled_batch.h"
#include "random_kernel.h"

#include "analysis/check.h"
#include "interp/interp.h"
#include "ir/positions.h"
#include "ir/range.h"
#include "ir/walk.h"
#include "schedule/primitive.h"
#include "syntax/parse.h"
#include "syntax/print.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_WORK = 1000000, BATCH_SIZE = 50, DEFAULT_COMPILED = 50 };
enum { DEFAULT_SEQUENCES = 400, MOST_STEPS = 12, MOST_PRIMITIVES = 64, MOST_FAILURES = 10, MOST_TIMES = 4096 };

typedef struct Record {
    int tried, accepted;
    double milliseconds[MOST_TIMES]; /* of the latest tries */
} Record;

typedef struct Campaign {
    int sequences, first_seed, compiled, failures;
    Record records[MOST_PRIMITIVES];
} Campaign;

static const struct {
    const char *name;
    int threads;
} targets[] = {{"c", 1}, {"host", 2}};

typedef struct Trial {
    Context *cx;
    int seed;
    Rng rng;
    const char *text;
    const Proc *original;
    Schedule *schedule;
    const Proc *lowered[COUNT_OF(targets)];
} Trial;

static double now_milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

/* The functions that check return NULL, or what went wrong. */
static const char *blame(Trial *trial, const char *what)
{
    const char *error = cx_take_error(trial->cx);
    return error ? cx_format(trial->cx, "%s: %s", what, error) : NULL;
}

static const char *check_answer(Trial *trial, const Proc *proc, const char *what)
{
    const char *difference =
        results_difference(trial->cx, random_with_sizes(trial->cx, trial->original), random_with_sizes(trial->cx, proc),
                           trial->schedule->strict_fp, (uint64_t)trial->seed);
    return difference ? cx_format(trial->cx, "%s: %s\n%s", what, difference, print_kernel_loops(trial->cx, proc))
                      : NULL;
}

/* At most how many statements run, guarded or not. */
static double work_of(Context *cx, const Scope *scope, const Stmt *stmt)
{
    double work = 1;
    for (int i = 0; i < stmt_child_count(stmt); i++)
        work += work_of(cx, scope_enter_child(cx, scope, stmt, i), stmt_child(stmt, i));
    int64_t extent = stmt->kind == STMT_FOR ? range_of(cx, scope, loop_extent(cx, stmt)).max : 1;
    return extent > 1 ? work * (double)extent : work;
}

/* Splits of splits and copies of copies multiply the iterations. A step that makes too many to interpret is undone. */
static const char *check_step(Trial *trial, const char *step, Record *record)
{
    Schedule *schedule = trial->schedule, before = *schedule_fork(schedule);
    CommandList commands = parse_commands_text(trial->cx, step);
    if (trial->cx->failed)
        return blame(trial, step);
    double start = now_milliseconds();
    bool accepted = schedule_apply_all(schedule, commands);
    double milliseconds = now_milliseconds() - start;
    if (accepted && work_of(trial->cx, NULL, random_with_sizes(trial->cx, schedule->proc)->body) > MOST_WORK) {
        *schedule = before;
        return NULL;
    }
    record->milliseconds[record->tried++ % MOST_TIMES] = milliseconds;
    record->accepted += accepted;
    if (accepted)
        return check_answer(trial, schedule->proc, "the answer changed");
    const char *error = cx_take_error(trial->cx);
    if (schedule->proc != before.proc || schedule->trace.count != before.trace.count)
        return cx_format(trial->cx, "%s was refused, but changed the schedule", step);
    return strstr(error, "has no loop") ? cx_format(trial->cx, "%s: %s", step, error) : NULL;
}

static const char *check_steps(Trial *trial, Campaign *campaign)
{
    PrimitiveList primitives = random_primitives(trial->cx);
    for (int64_t left = rng_between(&trial->rng, 3, MOST_STEPS); left > 0;) {
        /* Most other primitives have more to do after these. */
        static const char *const enabling[] = {"split", "split", "reorder", "compute_at"};
        const char *favourite = rng_between(&trial->rng, 0, 3) ? "" : rng_pick(&trial->rng, enabling);
        int row = (int)rng_between(&trial->rng, 0, primitives.count - 1);
        for (int i = 0; i < primitives.count; i++)
            row = strcmp(primitives.items[i]->name, favourite) == 0 ? i : row;
        const char *step = random_step(trial->schedule, &trial->rng, primitives.items[row]->name);
        if (!step)
            return cx_format(trial->cx, "random_step.c has no generator for %s", primitives.items[row]->name);
        const char *fault = *step ? check_step(trial, step, &campaign->records[row]) : NULL;
        if (fault)
            return fault;
        left--;
    }
    return NULL;
}

/* Without the expressions, whose sums may list their terms in another order the second time. */
static const char *outline(Context *cx, const Stmt *stmt)
{
    Text text = {.cx = cx};
    text_printf(&text, "(%d %s", (int)stmt->kind, stmt->label ? stmt->label : "");
    if (stmt->kind == STMT_FOR)
        text_printf(&text, " %s %s", loop_kind_name(stmt->loop.kind), stmt->loop.var->name);
    for (int i = 0; i < stmt_child_count(stmt); i++)
        text_add(&text, outline(cx, stmt_child(stmt, i)));
    text_add(&text, ")");
    return text_string(&text);
}

static const char *check_replay(Trial *trial)
{
    Context *cx = trial->cx;
    const Schedule *schedule = trial->schedule;
    Schedule *replay = schedule_begin(cx, trial->original, schedule->instrs, schedule->strict_fp);
    vec_each (step, schedule->trace)
        schedule_applyf(replay, "%s", print_command(cx, step));
    if (cx->failed)
        return blame(trial, "the trace does not replay");
    if (strcmp(outline(cx, replay->proc->body), outline(cx, schedule->proc->body)) != 0)
        return "the trace replays to another kernel";
    return check_answer(trial, replay->proc, "the trace replays to another answer");
}

static const char *check_printing(Trial *trial, const Proc *proc)
{
    Context *cx = trial->cx;
    const char *text = print_kernel(cx, proc);
    Lexer lexer = lexer_start(cx, cx_copy(cx, &(Source){"printed.tn", text}, sizeof(Source)));
    const Proc *parsed = parse_kernel(&lexer, trial->schedule->instrs);
    if (cx->failed || !check_proc(cx, random_with_sizes(trial->cx, parsed))) {
        const char *fault = blame(trial, "the printed kernel is refused");
        return cx_format(cx, "%s\n%s", fault, text);
    }
    return check_answer(trial, parsed, "the printed kernel has another answer");
}

static const char *check_lowering(Trial *trial, const LowerOptions *options)
{
    for (int i = 0; i < COUNT_OF(targets); i++) {
        const char *what = cx_format(trial->cx, "lowered for %s", targets[i].name);
        const Proc *lowered = lower_kernel(trial->cx, random_with_sizes(trial->cx, trial->schedule->proc), &options[i]);
        const char *fault = trial->cx->failed ? blame(trial, what) : check_answer(trial, lowered, what);
        fault = fault ? fault : check_printing(trial, lowered);
        if (fault)
            return fault;
        trial->lowered[i] = lowered;
    }
    return NULL;
}

static const char *run_trial(Trial *trial, Campaign *campaign, const LowerOptions *options)
{
    Context *cx = trial->cx;
    InstrList instrs;
    trial->text = random_kernel(cx, &trial->rng);
    trial->original = try_parse(cx, trial->text, &instrs);
    if (!trial->original || !check_proc(cx, trial->original))
        return blame(trial, "the random kernel is refused");
    trial->schedule = schedule_begin(cx, trial->original, instrs, options->strict_fp);
    const char *fault = check_steps(trial, campaign);
    fault = fault ? fault : check_replay(trial);
    fault = fault ? fault : check_printing(trial, trial->schedule->proc);
    return fault ? fault : check_lowering(trial, options);
}

static void report_failure(Campaign *campaign, const Trial *trial, const char *fault)
{
    if (!fault || campaign->failures++ >= MOST_FAILURES)
        return;
    const Schedule *schedule = trial->schedule;
    fprintf(stderr, "\nSeed %d%s: %s\n%s%s", trial->seed, schedule && schedule->strict_fp ? ", strict" : "", fault,
            strstr(trial->text, "kernel"), schedule ? print_schedule(trial->cx, "random", schedule->trace) : "");
}

static void check_compiled(Context *cx, Campaign *campaign, Trial *trials, int count, int target,
                           const LowerOptions *options)
{
    CompiledBatch batch = {.cx = cx, .options = options};
    Trial *members[BATCH_SIZE] = {0};
    for (Trial *trial = trials; trial < trials + count; trial++) {
        if (!trial->lowered[target] || trial->seed - campaign->first_seed >= campaign->compiled)
            continue;
        members[batch.calls.count] = trial;
        void **arguments = test_arguments(cx, random_with_sizes(trial->cx, trial->original), (uint64_t)trial->seed);
        vec_push(cx, &batch.calls, (CompiledCall){trial->lowered[target], arguments});
    }
    if (batch.calls.count && !compiled_batch_run(&batch)) {
        print_error("\nSeeds from %d, for %s: %s\n", trials->seed, targets[target].name, cx_take_error(cx));
        campaign->failures++;
        return;
    }
    for (int i = 0; i < batch.calls.count; i++) {
        const Proc *original = random_with_sizes(members[i]->cx, members[i]->original);
        void **expected = test_arguments(cx, original, (uint64_t)members[i]->seed);
        assert_true(interp_run(cx, proc_without_checks(cx, original), expected));
        const char *difference =
            arguments_difference(cx, original, expected, batch.calls.items[i].arguments, options->strict_fp);
        if (difference)
            report_failure(campaign, members[i], cx_format(cx, "in C for %s, %s", targets[target].name, difference));
    }
}

/* The seeds of one batch share a context and a C file, so whether they are strict follows from the seed alone. */
static void run_batch(Campaign *campaign, int first_seed, int count)
{
    Context *cx = cx_create();
    LowerOptions options[COUNT_OF(targets)];
    for (int i = 0; i < COUNT_OF(targets); i++)
        options[i] = (LowerOptions){.target = target_load(cx, targets[i].name),
                                    .threads = targets[i].threads,
                                    .strict_fp = first_seed / BATCH_SIZE % 2};
    assert_no_error(cx);
    Trial trials[BATCH_SIZE] = {0};
    for (int i = 0; i < count; i++) {
        trials[i] = (Trial){.cx = cx, .seed = first_seed + i, .rng = {(uint64_t)first_seed + (uint64_t)i}};
        report_failure(campaign, &trials[i], run_trial(&trials[i], campaign, options));
    }
    for (int i = 0; i < COUNT_OF(targets); i++)
        check_compiled(cx, campaign, trials, count, i, &options[i]);
    cx_destroy(cx);
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report_records(Context *cx, Campaign *campaign)
{
    PrimitiveList primitives = random_primitives(cx);
    printf("| Primitive | Tried | Accepted | Median ms |\n|---|---|---|---|\n");
    for (int i = 0; i < primitives.count; i++) {
        Record *record = &campaign->records[i];
        int count = record->tried < MOST_TIMES ? record->tried : MOST_TIMES;
        qsort(record->milliseconds, (size_t)count, sizeof(double), compare_times);
        printf("| `%s` | %d | %d%% | %.2f |\n", primitives.items[i]->name, record->tried,
               record->tried ? 100 * record->accepted / record->tried : 0, record->milliseconds[count / 2]);
    }
}

static void schedules_keep_the_answer(void **state)
{
    Campaign *campaign = *state;
    int end = campaign->first_seed + campaign->sequences;
    for (int seed = campaign->first_seed, next; seed < end && campaign->failures < MOST_FAILURES; seed = next) {
        next = (seed / BATCH_SIZE + 1) * BATCH_SIZE;
        run_batch(campaign, seed, (next < end ? next : end) - seed);
    }
    Context *cx = cx_create();
    PrimitiveList primitives = random_primitives(cx);
    assert_true(primitives.count <= MOST_PRIMITIVES);
    for (int i = 0; i < primitives.count && campaign->sequences >= DEFAULT_SEQUENCES; i++) /* some are seldom legal */
        for (int extra = 0; !campaign->records[i].accepted && extra < DEFAULT_SEQUENCES * 4; extra += BATCH_SIZE)
            run_batch(campaign, end + extra, BATCH_SIZE);
    report_records(cx, campaign);
    assert_int_equal(campaign->failures, 0);
    for (int i = 0; i < primitives.count && campaign->sequences >= DEFAULT_SEQUENCES; i++)
        if (!campaign->records[i].accepted)
            fail_msg("%s was never accepted", primitives.items[i]->name);
    cx_destroy(cx);
}

int main(int argc, char **argv)
{
    static Campaign campaign;
    campaign.sequences = argc > 1 ? (int)strtol(argv[1], NULL, 10) : DEFAULT_SEQUENCES;
    campaign.first_seed = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 0;
    campaign.compiled = argc > 3 ? (int)strtol(argv[3], NULL, 10) : DEFAULT_COMPILED;
    const struct CMUnitTest tests[] = {cmocka_unit_test_prestate(schedules_keep_the_answer, &campaign)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
