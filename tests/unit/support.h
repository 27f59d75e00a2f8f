/* What the unit tests share. It includes cmocka. The `test_` and `assert_` functions fail the running test.
 *
 *     static void splits(void **state)
 *     {
 *         Schedule *schedule = test_begin(*state, "kernel k(a: f32[9]) -> (b: f32[9]) { b[i] = a[i] }");
 *         assert_accepted(schedule, "io, ii = split(i, 4)");
 *         assert_refused(schedule, "split(ii, 0)", "at least 1");
 *     }
 *     const struct CMUnitTest tests[] = {TEST(splits)}; */
#ifndef TENON_TESTS_SUPPORT_H
#define TENON_TESTS_SUPPORT_H

#include "base/rng.h"
#include "compile/compile.h"
#include "schedule/schedule.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* A test whose `*state` is a new context. It must leave no error there. */
#define TEST(function) cmocka_unit_test_setup_teardown(function, test_create_context, test_destroy_context)
int test_create_context(void **state);
int test_destroy_context(void **state);

void assert_no_error(Context *cx);
void assert_error(Context *cx, const char *phrase); /* takes the error */
void assert_contains(const char *text, const char *phrase);
void assert_lacks(const char *text, const char *phrase);

/* Any number of instructions, then one kernel. `instrs` may be NULL. */
const Proc *try_parse(Context *cx, const char *text, InstrList *instrs); /* NULL after an error */
const Proc *test_kernel(Context *cx, const char *text);

/* Elements for every parameter, outputs too: integers over their whole range, and floats within (-2, 2). */
void **test_arguments(Context *cx, const Proc *proc, uint64_t seed);

/* Interprets both on the same random inputs. NULL if the outputs agree, else the first difference or error.
 * Floats must be the same with `strict_fp`, and close without it. */
const char *results_difference(Context *cx, const Proc *before, const Proc *after, bool strict_fp, uint64_t seed);
const char *arguments_difference(Context *cx, const Proc *proc, void *const *expected, void *const *found,
                                 bool strict_fp);
void assert_same_results(Context *cx, const Proc *before, const Proc *after, bool strict_fp);

/* `text` is as for `test_kernel`. The caller may set `strict_fp` on the result. */
Schedule *test_begin(Context *cx, const char *text);

/* The steps are accepted, and the results stay the same. */
void assert_accepted(Schedule *schedule, const char *steps);

/* The kernel, with its loops written out, holds `phrase`. */
void assert_shows(const Schedule *schedule, const char *phrase);

/* The step is refused with a message that holds `phrase`, and nothing changes. */
void assert_refused(Schedule *schedule, const char *step, const char *phrase);

NameList test_fuzz_inputs(Context *cx, bool are_faults); /* the paths in tests/fuzz/inputs that are fault_*, or not */
const char *test_output_folder(Context *cx, const char *name);

#endif
