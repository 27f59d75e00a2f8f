/* Kernels printed as TVMScript read back to the same results.
 *
 *     test_script [KERNELS] */
#include "random_kernel.h"

#include "analysis/check.h"
#include "schedule/primitive.h"
#include "script/script.h"
#include "syntax/print.h"
#include "tenon.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_STEPS = 8 };

static int kernel_count = 150;

static const char *print_script(Context *cx, const Proc *proc)
{
    return script_print(cx, proc, proc->params, (ScriptConstantList){0});
}

static const Proc *read_script(Context *cx, const char *text)
{
    const Source *source = cx_copy(cx, &(Source){"printed.py", text}, sizeof(Source));
    const ScriptModule *module = script_parse(cx, source);
    const ScriptKernel *kernel = module ? script_read_kernel(cx, module, NULL) : NULL;
    return kernel ? kernel->proc : NULL;
}

static void assert_reads_back(Context *cx, const Proc *original, const Proc *scheduled)
{
    const char *text = print_script(cx, scheduled);
    const Proc *read = read_script(cx, text);
    if (read)
        check_proc(cx, random_with_sizes(cx, read));
    const char *fault = cx_take_error(cx);
    if (!fault && read && read->params.count != original->params.count)
        fault = "the parameters differ";
    if (!fault)
        fault = results_difference(cx, random_with_sizes(cx, original), random_with_sizes(cx, read), false, 1);
    if (fault) {
        fprintf(stderr, "%s\n%s\n%s", fault, print_kernel_loops(cx, scheduled), text);
        fail();
    }
}

static void random_kernels_read_back(void **state)
{
    (void)state;
    for (int seed = 0; seed < kernel_count; seed++) {
        Context *cx = cx_create();
        Rng rng = {(uint64_t)seed};
        Schedule *schedule = test_begin(cx, random_kernel(cx, &rng));
        const Proc *original = schedule->proc;
        PrimitiveList primitives = primitives_all(cx);
        for (int i = 0; i < seed % (MOST_STEPS + 1); i++) {
            const char *name = i % 3 ? primitives.items[rng_between(&rng, 0, primitives.count - 1)]->name : "split";
            const char *step = random_step(schedule, &rng, name);
            schedule_applyf(schedule, "%s", step ? step : "");
            cx_take_error(cx);
        }
        assert_reads_back(cx, original, schedule->proc);
        cx_destroy(cx);
    }
}

static void every_operation_reads_back(void **state)
{
    Context *cx = *state;
    for (int op = 0; op < OP_COUNT; op++)
        for (int type = 0; type <= TYPE_BF16; type++) { /* nibbles take no operation */
            if (!op_accepts((Op)op, (Type)type))
                continue;
            const Expr *size = expr_index(cx, 64), *i = expr_var(cx, "lambda"), *operands[3];
            Proc proc = {.name = "class", .input_count = 3};
            for (int k = 0; k < 3; k++) {
                vec_push(cx, &proc.params,
                         buffer_new(cx, "T", op == OP_SELECT && !k ? TYPE_BOOL : (Type)type, 1, &size));
                operands[k] = expr_load(cx, vec_last(proc.params), &i);
            }
            int last = op_facts[op].arity - 1;
            if (op == OP_SHL || op == OP_SHR || op == OP_ROUND_SHIFT || op == OP_RESCALE || op == OP_RESCALE_UP)
                operands[last] = expr_with(cx, OP_MOD, operands[last], 34);
            const Expr *value = expr_op(cx, (Op)op, operands);
            vec_push(cx, &proc.params, buffer_new(cx, "range", value->type, 1, &size));
            proc.body = stmt_loop(cx, i, size, stmt_store(cx, expr_load(cx, vec_last(proc.params), &i), value));
            assert_reads_back(cx, &proc, &proc);
        }
}

static void wrapping_and_wide_indices_read_back(void **state)
{
    const Proc *proc = test_kernel(*state, "kernel k(a: i8[9]) -> (b: i64[9], c: f32[9], d: u64[9]) {\n"
                                           "b[i] = i64(i * 1000000000 / 7) + i64(i32(i) * 1000000000 / 7)\n"
                                           "c[i] = if i32(i) * 1000000000 < 0 then -inf else f32(a[a[i]])\n"
                                           "d[i] = 18446744073709551615 - u64(i) }");
    assert_reads_back(*state, proc, proc);
}

static void nibbles_read_back(void **state)
{
    const Proc *proc = test_kernel(*state, "kernel k(x: i8[8], w: i4[8], u: u4[8]) -> (y: i32[8]) {\n"
                                           "y[i] = i32(x[i]) * i32(w[i]) + i32(u[i]) + i32(i4(x[i])) }");
    assert_reads_back(*state, proc, proc);
}

static void the_extremes_of_halves_are_finite(void **state)
{
    const char *text = "@T.prim_func\ndef main(y: T.Buffer((2,), \"float32\")):\n"
                       "  y[0] = T.min_value(\"float16\")\n  y[1] = T.max_value(\"bfloat16\")\n";
    const char *kernel = print_kernel(*state, read_script(*state, text));
    assert_contains(kernel, "y[0] = -65504");
    assert_contains(kernel, "y[1] = 3.3895314e");
}

static void an_intrinsic_does_not_compute_with_types_that_c_lacks(void **state)
{
    static const char *const types[] = {"float16", "bfloat16", "int4"};
    TnContext *context = tn_context_create();
    for (int i = 0; i < COUNT_OF(types); i++) {
        const char *instr,
            *text = cx_format(*state,
                              "@T.prim_func\ndef f(x: T.Buffer((4,), \"%s\"), y: T.Buffer((4,), \"float32\")):\n"
                              "  for i in range(4):\n    y[i] = x[i]\n",
                              types[i]);
        assert_int_equal(tn_script_instr(context, "widen", "d.py", text, "i.py", text, &instr), TN_FAILED);
        assert_contains(tn_error(context), cx_format(*state, "cannot compute with %s", types[i]));
    }
    tn_context_destroy(context);
}

static void a_scheduled_reduction_stays_one_statement(void **state)
{
    Context *cx = *state;
    Schedule *schedule =
        test_begin(cx, "kernel k(a: i32[7, 9], b: i32[7]) -> (y: i32[7]) { y[i] = b[i] + sum[r < 9](a[i, r]) }");
    assert_accepted(schedule, "ro, ri = split(r, 4) reorder(ro, i, ri)");
    const char *text = print_script(cx, schedule->proc);
    assert_contains(text, "T.axis.remap(\"RSR\", [ro, i, ri])");
    assert_contains(text, "T.where(");
    assert_contains(print_kernel_loops(cx, read_script(cx, text)), "y[i] = b[i] + sum[ro, ri](");
}

#define OPERANDS "(A: T.Buffer((4, 4), \"int8\"), C: T.Buffer((4,), \"int32\")):\n"
static const char description[] = "  @T.prim_func\n  def meaning" OPERANDS "    for i, k in T.grid(4, 4):\n"
                                  "      C[i] += A[i, k]\n";
static const char implementation[] =
    "@T.prim_func\ndef call(a: T.handle, c: T.handle):\n"
    "  step = T.int32()\n"
    "  rows = T.match_buffer(a, (4, 4), \"int8\", strides=[step, 1], offset_factor=1)\n"
    "  sums = T.match_buffer(c, (4,), \"int32\", offset_factor=1)\n"
    "  with T.block(\"root\"):\n"
    "    T.block_attr({\"pragma_import_c\": \"static void add3(int32_t *s, int8_t *r) { *s += r[0] + r[1] + r[2]; }\"})\n"
    "    for i in range(4):\n"
    "      T.evaluate(T.call_extern(\"\", \"add3\", T.address_of(sums[i]), rows.access_ptr(\"r\", offset=i * step)))\n"
    "      sums[i] += rows[i, (i - i - 1) % 4]\n";

static void assert_ok(const TnContext *context, TnStatus status)
{
    if (status)
        fail_msg("%s", tn_error(context));
}

static void an_intrinsic_serves_a_kernel_with_constants(void **state)
{
    (void)state;
    TnContext *context = tn_context_create();
    const TnScriptKernel *kernel;
    const char *instr, *text = "@T.prim_func\ndef main(y: T.Buffer((4,), \"int32\"), x: T.Buffer((4, 8), \"int8\")):\n"
                               "  w = T.decl_buffer(2, \"int32\", data=p)\n";
    assert_int_equal(tn_script_kernel(context, "k.py", text, NULL, &kernel), TN_FAILED);
    assert_contains(tn_error(context), "k.py:3:38: expected a handle");
    text = "@T.prim_func\ndef main(y: T.Buffer((4,), \"int32\"), x: T.Buffer((4, 8), \"int8\")):\n"
           "  p = T.allocate_const([5, -6], \"int32\", [2])\n  w = T.decl_buffer(2, \"int32\", data=p)\n"
           "  for j in range(4):\n    y[j] *= w[j % 2]\n  for i, k in T.grid(4, 8):\n    y[i] += x[i, k]\n";
    assert_ok(context, tn_script_kernel(context, "k.py", text, NULL, &kernel));
    assert_int_equal(kernel->parameter_count, 4);
    assert_memory_equal(kernel->positions, ((int[]){0, 1, -1, 0}), 4 * sizeof(int));
    assert_true(tn_tensor_element(kernel->constants[0], 1) == -6);

    TnSchedule *schedule;
    TnModel *model;
    const TnTensor *const *inputs;
    assert_ok(context, tn_script_instr(context, "add_rows", "d.py", description, "i.py", implementation, &instr));
    assert_contains(instr, "A: i8[4, 4] stride [step, 1]");
    assert_ok(context, tn_schedule_begin(tn_options_create(context), "k.tn", kernel->text, &schedule));
    assert_ok(context, tn_declare_instrs(schedule, "i.tn", instr));
    assert_ok(context, tn_apply_steps(schedule, "tensorize(i, add_rows)"));
    assert_ok(context, tn_compile_schedule(schedule, TN_STAGE_LOWERED, &model));
    assert_ok(context, tn_model_random_inputs(model, 1, 0, &inputs));
    assert_ok(context, tn_model_verify(model, inputs, 3));

    assert_ok(context, tn_print_script(schedule, (const char *[]){"y", "x", NULL}, (const char *[]){"p"},
                                       kernel->constants, 1, &text));
    assert_contains(text, "def main(y: T.Buffer((4,), \"int32\"), x: T.Buffer((4, 8), \"int8\"), y_in: ");
    assert_contains(text, "T.allocate_const([5, -6], \"int32\", [2])");
    assert_contains(text, "T.call_extern(\"int32\", \"add_rows\", ");
    tn_context_destroy(context);
}

int main(int argc, char **argv)
{
    kernel_count = argc > 1 ? (int)strtol(argv[1], NULL, 10) : kernel_count;
    const struct CMUnitTest tests[] = {TEST(random_kernels_read_back),
                                       TEST(every_operation_reads_back),
                                       TEST(an_intrinsic_serves_a_kernel_with_constants),
                                       TEST(wrapping_and_wide_indices_read_back),
                                       TEST(nibbles_read_back),
                                       TEST(the_extremes_of_halves_are_finite),
                                       TEST(an_intrinsic_does_not_compute_with_types_that_c_lacks),
                                       TEST(a_scheduled_reduction_stays_one_statement)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
