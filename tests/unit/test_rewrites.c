/* The rewrites keep the answers of random kernels, to the bit under --strict-fp. */
#include "random_kernel.h"

#include "base/file.h"
#include "syntax/print.h"

enum { KERNELS = 600 };

static void random_kernels_keep_their_answers(void **state)
{
    int rewritten = 0;
    for (int seed = 0; seed < KERNELS; seed++) {
        Context *cx = cx_create_child(*state);
        Rng rng = {(uint64_t)seed};
        const char *text = random_kernel(cx, &rng);
        const Proc *written = test_kernel(cx, text);
        CompileOptions options = {.lower = {.target = target_load(cx, "c"), .threads = 1, .strict_fp = seed % 2}};
        const Graph *graph = compile_source(cx, &(Source){"<random>", text}, &options, STAGE_LOOPS);
        assert_no_error(cx);
        const Layer *layer = vec_last(graph->layers); /* a check of positions may come first */
        if (layer->as_written) {
            const char *difference =
                results_difference(cx, written, layer->kernel, options.lower.strict_fp, (uint64_t)seed);
            if (difference)
                fail_msg("seed %d: %s\n%s\n%s", seed, difference, text, print_kernel_loops(cx, layer->kernel));
            rewritten++;
        }
        cx_destroy(cx);
    }
    assert_true(rewritten >= 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(random_kernels_keep_their_answers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
