/* Tests an instruction's C against its meaning: a harness that calls it is both compiled and interpreted. */
#include "run/verify.h"

#include "base/rng.h"
#include "compile/compile.h"
#include "interp/interp.h"
#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/walk.h"
#include "run/compare.h"
#include "run/instr_harness.h"
#include "run/stand_in.h"
#include "syntax/print.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { RANDOM_CASES = 8, MIXED_CASES = 12, UNIFORM_CASES = 24, MAX_SHOWN = 64 };

typedef struct Tester {
    Context *cx;
    const InstrHarness *harness;
    Cases inputs, actual, expected;
    bool may_round_otherwise; /* its floating-point operations may be fused or reordered */
    bool is_stood_in;         /* the emulator lacks its opcode */
} Tester;

/* Inputs */

static int count_float_operations(const Expr *expr, Op op)
{
    int count = (expr->kind == EXPR_OP || expr->kind == EXPR_REDUCE) && expr->op == op && type_is_float(expr->type);
    for (int i = 0; i < expr->count; i++)
        count += count_float_operations(expr->args[i], op);
    return count;
}

static void study_meaning(Tester *tester)
{
    StmtList stores = stmt_find_all(tester->cx, tester->harness->instr->meaning->body, STMT_STORE);
    int roundings = 0;
    vec_each (stmt, stores) {
        const Store *store = &(*stmt)->store;
        const Expr *value = store_whole_value(tester->cx, store);
        int own = count_float_operations(value, OP_ADD) + count_float_operations(value, OP_SUB) +
                  count_float_operations(value, OP_MUL) + count_float_operations(value, OP_DIV);
        roundings += store->updates || reduction_of(*stmt) ? 2 * own : own;
    }
    tester->may_round_otherwise = roundings > 1;
}

static Scalar extreme_value(const Tester *tester, Rng *rng, Type type)
{
    if (!type_is_float(type)) {
        int64_t most = type == TYPE_U64 ? -1 : type_max(type);
        int64_t values[] = {type_min(type), type_min(type), most, most, 0, 1, type == TYPE_BOOL ? 1 : -1};
        return (Scalar){.integer = scalar_wrap(type, rng_pick(rng, values))};
    }
    /* Sums of products of the first kind are exact, so they come out the same in any order. */
    static const double tame[] = {0.0, 1, 0.5, 1.5, 2.5, 64};
    double wild[] = {0.0, 0.5, 2.5, 3e9, FLT_MIN, FLT_MAX, INFINITY, NAN};
    double size = tester->may_round_otherwise ? rng_pick(rng, tame) : rng_pick(rng, wild);
    return scalar_cast(type, TYPE_F64, (Scalar){.real = rng_between(rng, 0, 1) ? size : -size});
}

static void keep_within(int8_t *elements, int64_t count, int size)
{
    for (int64_t i = 0; size && i < count; i++)
        elements[i] = (int8_t)int64_clamp(elements[i], -size, size);
}

/* Some cases mix extremes; in others each operand is one extreme throughout, which is what saturates a sum. */
static bool make_inputs(Tester *tester, TensorList declared)
{
    if (!cases_random(tester->cx, declared, RANDOM_CASES + MIXED_CASES + UNIFORM_CASES, 1, &tester->inputs))
        return false;
    Rng rng = {2};
    for (int which = RANDOM_CASES; which < tester->inputs.count; which++) {
        for (int i = 0; i < declared.count; i++) {
            Type type = declared.items[i]->type;
            void *elements = cases_data(&tester->inputs, i, which);
            Scalar value = {0};
            for (int64_t position = 0, count = tensor_elements(declared.items[i]); position < count; position++) {
                if (position == 0 || which < RANDOM_CASES + MIXED_CASES)
                    value = extreme_value(tester, &rng, type);
                scalar_store(type, elements, position, value);
            }
        }
    }
    for (int which = 0; which < tester->inputs.count; which++)
        for (int i = 0; i < declared.count; i++)
            keep_within(cases_data(&tester->inputs, i, which), tensor_elements(declared.items[i]),
                        tester->harness->kernel->params.items[i]->within);
    return true;
}

/* As the C takes them, with nibbles two to a byte. */
static bool pack_inputs(const Tester *tester, TensorList declared, Cases *packed)
{
    if (!cases_allocate(tester->cx, declared, tester->inputs.count, tester->inputs.stacked, packed))
        return false;
    for (int64_t which = 0; which < packed->count; which++)
        for (int i = 0; i < declared.count; i++) {
            const uint8_t *from = cases_data(&tester->inputs, i, which);
            uint8_t *to = cases_data(packed, i, which);
            int is_nibble = type_is_nibble(declared.items[i]->type);
            for (int64_t at = 0, bytes = tensor_bytes(declared.items[i]); at < bytes; at++)
                to[at >> is_nibble] |= (uint8_t)(is_nibble ? (from[at] & 15) << at % 2 * 4 : from[at]);
        }
    return true;
}

/* Comparing */

static void *elements_of(const Tester *tester, const Cases *outputs, const Buffer *param, int64_t which)
{
    const Proc *kernel = tester->harness->kernel;
    int position = buffers_find(kernel->params, param);
    return position < kernel->input_count ? cases_data(&tester->inputs, position, which)
                                          : cases_data(outputs, position - kernel->input_count, which);
}

static const char *values_text(Context *cx, const StagedOperand *staged, const void *elements)
{
    Type type = staged->operand->type;
    NameList values = {0};
    for (int64_t i = 0; i < staged->span && i < MAX_SHOWN; i++)
        vec_push(cx, &values, scalar_text(cx, type, scalar_load(type, elements, staged->margin + i)));
    if (staged->span > MAX_SHOWN)
        vec_push(cx, &values, "...");
    return text_join(cx, values, ", ");
}

/* NULL if the C left this operand, and what surrounds it, as the meaning does. */
static const char *operand_difference(const Tester *tester, const StagedOperand *staged, int64_t which)
{
    Context *cx = tester->cx;
    const char *actual = elements_of(tester, &tester->actual, staged->output, which);
    const char *expected = elements_of(tester, &tester->expected, staged->output, which);
    const Buffer *operand = staged->operand;
    Tensor *like = operand->strides[0] ? tensor_new(cx, operand->name, operand->type, 1, &staged->span)
                                       : tensor_for_buffer(cx, operand->name, operand);
    int64_t start = staged->margin * type_bytes(operand->type), end = start + tensor_bytes(like);
    if (memcmp(actual, expected, (size_t)start) != 0 || memcmp(actual + end, expected + end, (size_t)start) != 0)
        return cx_format(cx, "it writes outside %s", operand->name);
    double tolerance = compare_tolerance(operand->type, staged->span);
    return compare_tensors(cx, like, actual + start, expected + start, tolerance, tester->may_round_otherwise);
}

static bool report_mismatch(const Tester *tester, const Trial *trial, const StagedOperand *wrong, int64_t which,
                            const char *difference)
{
    Context *cx = tester->cx;
    const Proc *meaning = tester->harness->instr->meaning;
    Text text = {.cx = cx};
    for (int i = 0; i < trial->sizes.from.count; i++)
        text_printf(&text, "\n  given %s = %s", trial->sizes.from.items[i]->name,
                    print_expr(cx, trial->sizes.to.items[i]));
    for (int i = 0; i < meaning->params.count; i++) {
        const StagedOperand *staged = &trial->operands[i];
        if (stmt_reads(meaning->body, meaning->params.items[i]))
            text_printf(&text, "\n  given %s = %s", staged->operand->name,
                        values_text(cx, staged, elements_of(tester, &tester->actual, staged->input, which)));
    }
    const char *name = wrong->operand->name;
    return cx_fail_at(
        cx, meaning->location,
        "the instruction `%s` does not do what it says: %s%s\n  `emit` gives %s = %s\n  `does` gives %s = %s",
        meaning->name, difference, text_string(&text), name,
        values_text(cx, wrong, elements_of(tester, &tester->actual, wrong->output, which)), name,
        values_text(cx, wrong, elements_of(tester, &tester->expected, wrong->output, which)));
}

static bool check_case(const Tester *tester, int64_t which)
{
    Context *cx = tester->cx;
    const InstrHarness *harness = tester->harness;
    Vec(void *) arguments = {0};
    vec_each (param, harness->kernel->params)
        vec_push(cx, &arguments, elements_of(tester, &tester->expected, *param, which));
    if (!interp_run(cx, harness->kernel, arguments.items))
        return false;
    vec_each (trial, harness->trials) {
        for (int i = 0; i < harness->instr->meaning->params.count; i++) {
            const StagedOperand *staged = &trial->operands[i];
            const char *difference = staged->output ? operand_difference(tester, staged, which) : NULL;
            if (difference)
                return report_mismatch(tester, trial, staged, which, difference);
        }
    }
    return true;
}

/* Running */

static bool run_harness(Tester *tester, const BuildOptions *options)
{
    Context *cx = tester->cx;
    const InstrHarness *harness = tester->harness;
    const char *text = cx_format(cx, "%s\n%s\nschedule %s {}\n", print_instr(cx, harness->instr),
                                 print_kernel_loops(cx, harness->kernel), harness->kernel->name);
    const Source *source = cx_make(cx, Source, "(harness)", text);
    const Graph *graph = compile_source(
        cx, source, &(CompileOptions){.lower = options->lower, .tests_instruction = true}, STAGE_LOWERED);
    const Program *program = graph ? program_build(cx, graph, options) : NULL;
    study_meaning(tester);
    void (*warn)(void *, const char *) = cx->warn;
    cx->warn = NULL; /* of a stand-in: the model's own run will say so */
    Cases packed;
    bool has_run = program && make_inputs(tester, graph->inputs) && pack_inputs(tester, graph->inputs, &packed) &&
                   program_run(program, &packed, &tester->actual);
    cx->warn = warn;
    tester->is_stood_in = has_run && program->stand_in && program->stand_in->is_needed;
    return has_run && cases_allocate(cx, graph->outputs, tester->inputs.count, true, &tester->expected);
}

static bool verify_instr(Context *cx, const Instr *instr, StmtList calls, const BuildOptions *options, int *untested)
{
    if (instr->is_opaque)
        return instr_refuse_opaque(cx, instr, "test it");
    Tester tester = {.cx = cx, .harness = instr_harness(cx, instr, calls)};
    if (!tester.harness || !run_harness(&tester, options)) {
        const char *reason = cx_take_error(cx);
        return cx_fail(cx, "the test of the instruction `%s` failed: %s", instr->meaning->name, reason);
    }
    *untested += tester.is_stood_in;
    for (int64_t which = 0; which < tester.inputs.count && !tester.is_stood_in; which++) {
        if (!check_case(&tester, which))
            return false;
    }
    return true;
}

static StmtList calls_of(Context *cx, const Graph *graph)
{
    StmtList calls = {0};
    vec_each (layer, graph->layers)
        if ((*layer)->lowered.proc)
            stmt_collect(cx, (*layer)->lowered.proc->body, STMT_CALL, &calls);
    return calls;
}

/* An accelerator's cannot, nor those with state in a unit. They are tested by the kernels that call them. */
static bool can_run_alone(const Instr *instr)
{
    return !instr_device_operand(instr) && !instr->queue && !instr->is_control && !instr->is_hint;
}

InstrList instrs_to_verify(Context *cx, const Graph *graph)
{
    InstrList instrs = {0};
    StmtList calls = calls_of(cx, graph);
    vec_each (instr, graph->instrs)
        if (can_run_alone(*instr))
            vec_push(cx, &instrs, *instr);
    vec_each (call, calls) {
        if (can_run_alone((*call)->call.instr) && !instrs_find(instrs, (*call)->call.instr->meaning->name))
            vec_push(cx, &instrs, (*call)->call.instr);
    }
    return instrs;
}

bool verify_instrs(Context *cx, const Graph *graph, const BuildOptions *options, int *untested)
{
    *untested = 0;
    InstrList instrs = instrs_to_verify(cx, graph);
    StmtList calls = calls_of(cx, graph);
    vec_each (instr, instrs) {
        if (!verify_instr(cx, *instr, calls, options, untested))
            return false;
    }
    return true;
}
