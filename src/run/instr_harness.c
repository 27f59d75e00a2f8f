#include "run/instr_harness.h"

#include "base/rng.h"
#include "ir/linear.h"
#include "ir/walk.h"
#include "schedule/matching/operand.h"

#include <string.h>

enum { MAX_TRIALS = 6, MAX_GUESSES = 3000, LARGEST_GUESS = 4096, MAX_SPAN = 1 << 18, MARGIN_BYTES = 64 };

/* Sizes */

static int64_t constant_of(Context *cx, const Expr *expr, const Substitution *sizes)
{
    int64_t value;
    return expr_get_int(expr_substitute(cx, expr, sizes), &value) ? value : 0;
}

static bool sizes_suit(Context *cx, const Instr *instr, const Substitution *sizes)
{
    if (!constant_of(cx, instr->precondition, sizes))
        return false;
    vec_each (item, instr->meaning->params) {
        const Buffer *operand = *item;
        double elements = 1;
        for (int i = 0; i < operand->rank; i++)
            elements *= (double)constant_of(cx, operand->shape[i], sizes);
        if (elements < 1 || elements > MAX_SPAN || constant_of(cx, operand_span(cx, operand), sizes) > MAX_SPAN)
            return false;
        if (stmt_writes(instr->meaning->body, operand) && !constant_of(cx, operand_is_spread_out(cx, operand), sizes))
            return false;
    }
    return true;
}

static void add_trial(Context *cx, InstrHarness *harness, Substitution sizes)
{
    vec_each (trial, harness->trials) {
        if (!sizes.to.count || !memcmp(trial->sizes.to.items, sizes.to.items, sizeof(Expr *) * (size_t)sizes.to.count))
            return;
    }
    vec_push(cx, &harness->trials, (Trial){.sizes = sizes});
}

static void add_trials_of_calls(Context *cx, InstrHarness *harness, StmtList calls)
{
    const Proc *meaning = harness->instr->meaning;
    vec_each (call, calls) {
        if ((*call)->call.instr != harness->instr || harness->trials.count >= MAX_TRIALS / 3)
            continue;
        Substitution sizes = {0};
        for (int i = 0; i < meaning->sizes.count; i++) {
            const Expr *size = (*call)->call.args.items[meaning->params.count + i];
            if (size->kind == EXPR_CONST)
                substitution_add(cx, &sizes, meaning->sizes.items[i], size);
        }
        if (sizes.to.count == meaning->sizes.count && sizes_suit(cx, harness->instr, &sizes))
            add_trial(cx, harness, sizes);
    }
}

/* The least sizes first, then the greatest, then any. */
static int64_t guess_size(Rng *rng, Range allowed, int guess)
{
    if (guess < 2)
        return guess == 1 && allowed.max <= LARGEST_GUESS ? allowed.max : allowed.min;
    int64_t size = allowed.min + rng_between(rng, 0, INT64_C(1) << rng_between(rng, 2, 7));
    if (rng_between(rng, 0, 2) == 0)
        size = round_up(size, INT64_C(1) << rng_between(rng, 1, 8));
    return size > allowed.max ? allowed.max : size;
}

static void add_guessed_trials(Context *cx, InstrHarness *harness)
{
    const Instr *instr = harness->instr;
    const Scope *scope = instr_scope(cx, instr);
    Rng rng = {1};
    int guesses = instr->meaning->sizes.count ? MAX_GUESSES : 1;
    for (int guess = 0; guess < guesses && harness->trials.count < MAX_TRIALS && !cx->failed; guess++) {
        Substitution sizes = {0};
        vec_each (size, instr->meaning->sizes)
            substitution_add(cx, &sizes, *size, expr_index(cx, guess_size(&rng, range_of(cx, scope, *size), guess)));
        if (sizes_suit(cx, instr, &sizes))
            add_trial(cx, harness, sizes);
    }
}

/* The kernel */

typedef struct TrialCode {
    StmtList before, after;
    ExprList args;
} TrialCode;

static const Stmt *copy_all(Context *cx, const Buffer *to, const Buffer *from, LoopKind kind)
{
    const Expr *var = expr_var(cx, "e");
    const Stmt *store = stmt_store(cx, expr_load(cx, to, &var), expr_load(cx, from, &var));
    return stmt_for(cx, (Loop){var, expr_index(cx, 0), to->shape[0], kind, .body = store});
}

/* It leaves the operand with no more alignment than it asks for, which shows C that needs more. */
static int64_t margin_of(const Buffer *operand)
{
    int element_bytes = type_bytes(operand->type), per_byte = 1 + type_is_nibble(operand->type);
    int alignment_bytes = operand->alignment_bytes > element_bytes ? operand->alignment_bytes : element_bytes;
    return (round_up(MARGIN_BYTES, INT64_C(2) * alignment_bytes) + alignment_bytes) / element_bytes * per_byte;
}

static StagedOperand stage_tensor(Context *cx, const Buffer *operand, const char *name, TrialCode *code)
{
    bool in_register = buffer_in(operand, MEMORY_REGISTER);
    StagedOperand staged = {operand, .margin = in_register ? 0 : margin_of(operand),
                            .span = constant_of(cx, operand_span(cx, operand), &(Substitution){.from = {0}})};
    const Expr *length = expr_index(cx, staged.span + 2 * staged.margin), *first = expr_index(cx, staged.margin);
    Buffer *input = buffer_new(cx, cx_format(cx, "%s_in", name), operand->type, 1, &length);
    input->within = operand->within;
    staged.input = input;
    if (type_is_nibble(operand->type) || operand->within) { /* which are only ever read */
        vec_push(cx, &code->args, expr_load(cx, staged.input, &first));
        return staged;
    }
    staged.output = buffer_new(cx, cx_format(cx, "%s_out", name), operand->type, 1, &length);
    Buffer *local = buffer_new(cx, name, operand->type, 1, &length);
    local->memory = operand->memory ? operand->memory : MEMORY_WORKSPACE;
    local->alignment_bytes = operand->alignment_bytes;
    LoopKind kind = in_register ? LOOP_VECTOR : LOOP_SERIAL;
    vec_push(cx, &code->before, stmt_let(cx, local));
    vec_push(cx, &code->before, copy_all(cx, local, staged.input, kind));
    vec_push(cx, &code->args, expr_load(cx, local, &first));
    vec_push(cx, &code->after, copy_all(cx, staged.output, local, kind));
    return staged;
}

static const Stmt *build_trial(Context *cx, const Instr *instr, Trial *trial, int number)
{
    BufferList operands = proc_bind_sizes(cx, instr->meaning, &trial->sizes)->params;
    trial->operands = cx_array(cx, StagedOperand, operands.count);
    TrialCode code = {.args = {0}};
    for (int i = 0; i < operands.count; i++) {
        const Buffer *operand = operands.items[i];
        const char *name = cx_format(cx, "%s_%d", operand->name, number);
        if (instr_takes_value(instr, i)) {
            trial->operands[i] = (StagedOperand){operand, buffer_new(cx, name, operand->type, 0, NULL), .span = 1};
            vec_push(cx, &code.args, expr_load(cx, trial->operands[i].input, NULL));
        } else {
            trial->operands[i] = stage_tensor(cx, operand, name, &code);
        }
    }
    vec_append(cx, &code.args, trial->sizes.to);
    vec_push(cx, &code.before, stmt_call(cx, instr, code.args));
    return stmt_then(cx, stmt_seq(cx, code.before), stmt_seq(cx, code.after));
}

const InstrHarness *instr_harness(Context *cx, const Instr *instr, StmtList calls)
{
    InstrHarness *harness = cx_make(cx, InstrHarness, .instr = instr);
    add_trials_of_calls(cx, harness, calls);
    add_guessed_trials(cx, harness);
    if (!harness->trials.count)
        cx_fail(cx, "found no sizes that its `where` allows and that keep each operand within %d elements", MAX_SPAN);
    Proc *kernel = cx_make(cx, Proc, .name = cx_format(cx, "try_%s", instr->meaning->name), .body = stmt_empty());
    BufferList outputs = {0};
    for (int number = 0; number < harness->trials.count && !cx->failed; number++) {
        Trial *trial = &harness->trials.items[number];
        kernel->body = stmt_then(cx, kernel->body, build_trial(cx, instr, trial, number));
        for (int i = 0; i < instr->meaning->params.count; i++) {
            vec_push(cx, &kernel->params, trial->operands[i].input);
            if (trial->operands[i].output)
                vec_push(cx, &outputs, trial->operands[i].output);
        }
    }
    kernel->input_count = kernel->params.count;
    vec_append(cx, &kernel->params, outputs);
    harness->kernel = kernel;
    return cx->failed ? NULL : harness;
}
