#include "support.h"

#include "base/file.h"
#include "base/rng.h"
#include "compile/compile.h"
#include "graph/interpret.h"
#include "interp/interp.h"
#include "ops/operator.h"
#include "syntax/print.h"

#include <string.h>

#define KERNELS                                                                                      \
    "kernel sums(x: i32[N, K]) -> (y: i32[N]) { y[i] = sum[k < K](x[i, k] * x[i, k]) }\n"            \
    "kernel twice(x: i32[N]) -> (y: i32[N]) { y[i] = 2 * x[i] }\n"                                   \
    "kernel plus(x: i32[N], k: i32[N]) -> (y: i32[N]) { y[i] = x[i] + k[i] }\n"                      \
    "kernel square(x: i32[N]) -> (y: i32[N]) { y[i] = x[i] * x[i] }\n"                               \
    "kernel positive(x: i32[N], k: i32[N]) -> (y: i32[N]) { y[i] = if k[i] > 0 then x[i] else 0 }\n" \
    "kernel flip(x: i32[N]) -> (y: i32[N]) { y[i] = x[N - 1 - i] }\n"
#define GRAPH(body) KERNELS "graph g(x: i32[3, 2], v: i32[3]) -> (y: i32[3]) { " body " }\n"

static Graph *compile(Context *cx, const char *text, Stage stage)
{
    CompileOptions options = {.lower = {.target = target_load(cx, "c"), .threads = 1}};
    Graph *graph = compile_source(cx, cx_copy(cx, &(Source){"test.tn", text}, sizeof(Source)), &options, stage);
    assert_no_error(cx);
    return graph;
}

static void assert_graph(Context *cx, const char *text, const char *layers, const int32_t *expected)
{
    Graph *graph = compile(cx, text, STAGE_LOOPS);
    assert_string_equal(text_join(cx, graph_layer_names(cx, graph), " "), layers);
    TensorValues values = {0};
    int32_t x[] = {1, 2, 3, 4, 5, 6}, v[] = {10, -20, 30};
    values_set(cx, &values, graph->inputs.items[0], x);
    values_set(cx, &values, graph->inputs.items[1], v);
    assert_true(graph_interpret(cx, graph, &values));
    assert_memory_equal(values_get(cx, &values, graph->outputs.items[0]), expected, sizeof v);
}

static void elementwise_layers_fuse(void **state)
{
    assert_graph(*state, GRAPH("s = sums(x); t = twice(s); y = plus(t, v)"), "sums", (int32_t[]){20, 30, 152});
    assert_graph(*state, GRAPH("s = sums(x); f = flip(v); y = plus(s, f)"), "sums", (int32_t[]){35, 5, 71});
    assert_graph(*state, GRAPH("s = sums(x); y = square(s)"), "sums", (int32_t[]){25, 625, 3721});
    assert_graph(*state, GRAPH("s = sums(x); y = plus(s, s)"), "sums", (int32_t[]){10, 50, 122});
    assert_graph(*state, GRAPH("s = sums(x); t = twice(s); y = plus(s, t)"), "sums", (int32_t[]){15, 75, 183});
    assert_graph(*state, GRAPH("s = sums(x); t = reshape(s, shape=[1, 3]); u = sub(t, v); y = reshape(u, shape=[3])"),
                 "sums", (int32_t[]){-5, 45, 31});
    assert_graph(*state, GRAPH("f = flip(v); y = plus(f, v)"), "flip", (int32_t[]){40, -40, 40});
    assert_graph(*state, GRAPH("s = sums(x); f = flip(v); g = flip(f); t = plus(s, f); y = plus(g, t)"),
                 "flip_0 flip_1 sums", (int32_t[]){45, -15, 101});
}

static void other_layers_stay_apart(void **state)
{
    assert_graph(*state, GRAPH("s = sums(x); y = flip(s)"), "sums flip", (int32_t[]){61, 25, 5});
    assert_graph(*state, GRAPH("s = sums(x); y = positive(s, v)"), "sums positive", (int32_t[]){5, 0, 61});
    assert_graph(*state, GRAPH("y = sums(x); t = twice(y)"), "sums twice", (int32_t[]){5, 25, 61});
    assert_graph(*state, GRAPH("s = sums(x); y = twice(s)") "schedule sums {}", "sums twice", (int32_t[]){10, 50, 122});
}

static void constant_layers_fold(void **state)
{
    assert_graph(
        *state,
        GRAPH("const c: i32[6] = [1, 0, 0, 2, 3, 0]; m = reshape(c, shape=[3, 2]); s = sums(m); y = plus(v, s)"),
        "plus", (int32_t[]){11, -16, 39});
    assert_graph(*state, GRAPH("const c: i32[3] = [1, 2, 3]; f = flip(c); y = twice(f)"), "twice",
                 (int32_t[]){6, 4, 2});
}

static void constant_stages_are_hoisted_for_each_twin(void **state)
{
    Context *cx = *state;
    Graph *graph = compile(cx,
                           "kernel k(x: i32[3], w: i32[3]) -> (y: i32[3]) {"
                           "  let flipped: i32[3]; let packed: i32[3]; let total: i32[3]\n"
                           "  flipped[i] = w[2 - i]; packed[i] = flipped[i] + 1\n"
                           "  total[i] = 7; total[i] += x[i] * packed[i]; y[i] = total[2 - i] }"
                           "schedule k {}"
                           "graph g(x: i32[3]) -> (y: i32[3]) {"
                           "  const a: i32[3] = [1, 2, 3]; const b: i32[3] = [4, 5, 6]; t = k(x, a); y = k(t, b) }",
                           STAGE_LOWERED);
    const Layer *first = graph->layers.items[0], *second = graph->layers.items[1];
    assert_ptr_equal(first->lowered.proc, second->lowered.proc);
    assert_int_equal(second->lowered.inputs.count, 2);
    assert_memory_equal(first->lowered.inputs.items[1]->data, ((int32_t[]){4, 3, 2}), 12);
    assert_memory_equal(second->lowered.inputs.items[1]->data, ((int32_t[]){7, 6, 5}), 12);
    assert_memory_equal(second->inputs.items[1]->data, ((int32_t[]){4, 5, 6}), 12);
    int32_t x[] = {1, 10, 100}, y[3];
    assert_true(interp_run(cx, first->lowered.hoisted, (void *[]){x, (void *)first->lowered.inputs.items[1]->data, y}));
    assert_memory_equal(y, ((int32_t[]){207, 37, 11}), sizeof y);
}

static void macs_are_counted(void **state)
{
    Graph *graph = compile(*state, GRAPH("s = sums(x); t = flip(s); y = square(t)"), STAGE_LOOPS);
    assert_int_equal(graph->layers.items[0]->macs, 6);
    assert_int_equal(graph->layers.items[1]->macs, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(elementwise_layers_fuse), TEST(other_layers_stay_apart),
        TEST(constant_layers_fold),    TEST(constant_stages_are_hoisted_for_each_twin),
        TEST(macs_are_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
