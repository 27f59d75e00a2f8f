#include "support.h"

#include "import/frontend.h"
#include "import/npy.h"
#include "import/tensor_text.h"

#include <string.h>

#define COPY "kernel copy(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] }\n"
#define GRAPH(body) COPY "graph g(x: f32[4], image: f32[1, 4, 4, 2]) -> (y: f32[4]) { " body " }"

static Graph *read_text(Context *cx, const char *text, ReadOptions options)
{
    return frontend_read_source(cx, cx_copy(cx, &(Source){"test.tn", text}, sizeof(Source)), &options);
}

static void mistakes_are_explained(void **state)
{
    static const char *const cases[][2] = {
        {"", "no kernel and no graph"},
        {COPY, "--dim N=64"},
        {COPY COPY, "already has a kernel named `copy`"},
        {COPY "kernel k(x: i8) -> (y: i8) { y = x }", "choose one with --entry: copy, k"},
        {"kernel blur(x: i8) -> (y: i8) { y = x } schedule blurr { }", "did you mean `blur`"},
        {COPY "schedule copy { } schedule copy { }", "already has a schedule"},
        {"kernal k", "expected `kernel`"},
        {COPY "graph g(x: f32[B]) -> (y: f32[B]) { y = copy(x) }", "--dim B=64"},
        {COPY "graph g(x: f32[4], x: f32[4]) -> (y: f32[4]) { }", "already has a parameter"},
        {COPY "graph g(x: f32[0]) -> (y: f32[4]) { y = relu(x) }", "at least 1"},
        {COPY "graph g(x: f32[4000000000, 4000000000]) -> (y: f32[4]) { }", "too large"},
        {COPY "graph g(x: i8[2] quantized(-1, 0)) -> (y: f32[4]) { }", "must be positive"},
        {COPY "graph g(x: i8[2] quantized(1, 200)) -> (y: f32[4]) { }", "does not fit in i8"},
        {COPY "graph g(x: i8[2] quantized([1, 2, 3], 0, axis=0)) -> (y: f32[4]) { }", "3 scales"},
        {GRAPH(""), "no call gives the output `y`"},
        {GRAPH("y = x"), "expected a call"},
        {GRAPH("y = cpoy(x)"), "did you mean `copy`"},
        {GRAPH("y = copy(y)"), "`y` has no value here"},
        {GRAPH("y = copy(x); y = copy(x)"), "already has a value"},
        {GRAPH("t = copy(x) as a; y = copy(t) as a"), "already has a layer named `a`"},
        {GRAPH("y = copy(x, x)"), "it has 1 input, not 2"},
        {GRAPH("y = copy(image)"), "but `image` is f32[1, 4, 4, 2]"},
        {GRAPH("y = copy(x, N=5)"), "with N = 5"},
        {GRAPH("y = copy(x, M=4)"), "no size `M`"},
        {GRAPH("const c = [1]"), "needs a type"},
        {GRAPH("const c: i8[2] = [1, 128]"), "not a value of type i8"},
        {GRAPH("const c: i8[2] = [1, 2, 3]"), "there are 3 values"},
        {GRAPH("const c: i8[2] = base64(\"AAAA\")"), "holds 3 bytes"},
        {GRAPH("const c: i8[2] = base64(\"A!A\")"), "not base64"},
        {GRAPH("const c = load(\"absent.npy\")"), "cannot read absent.npy"},
        {GRAPH("y = add(x)"), "takes 2 inputs, not 1"},
        {GRAPH("y = add(x, image)"), "cannot be broadcast"},
        {GRAPH("y = add(x, x, activaton=relu)"), "did you mean `activation`"},
        {GRAPH("y = add(x, x, activation=relu7)"), "cannot be relu7"},
        {GRAPH("y = mean(image, axes=[1, 2])"), "but mean gives f32[1, 2]"},
        {GRAPH("y = mean(x, axes=1)"), "no axis 1"},
        {GRAPH("y = reshape(x, shape=[3, -1])"), "cannot take the shape [3, -1]"},
        {GRAPH("t = max_pool(image, window=2, stride=0)"), "integers from 1"},
        {GRAPH("t = max_pool(image, window=2, padding=[2, 0, 0, 0])"), "smaller than the window"},
        {GRAPH("t = conv(image, x)"), "[outputs, height, width, channels]"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_null(read_text(*state, cases[i][0], (ReadOptions){0}));
        assert_error(*state, cases[i][1]);
    }
}

static void dimensions_bind_sizes(void **state)
{
    Context *cx = *state;
    Dimension given[] = {{.name = "N", .size = 7}, {.name = "M", .size = 2}};
    assert_int_equal(read_text(cx, COPY, (ReadOptions){.dimensions = {given, 1, 1}})->outputs.items[0]->shape[0], 7);
    assert_null(read_text(cx, COPY, (ReadOptions){.dimensions = {given, 2, 2}}));
    assert_error(cx, "no size `M`");
    assert_null(read_text(cx, GRAPH("y = copy(x)"), (ReadOptions){.dimensions = {given, 1, 1}}));
    assert_error(cx, "no size `N`");
    Graph *graph = read_text(cx, GRAPH("y = copy(x)"), (ReadOptions){.entry = "copy", .may_stay_symbolic = true});
    assert_int_equal(graph->layers.items[0]->kernel->sizes.count, 1);
}

static void constants_print_and_parse_back(void **state)
{
    Context *cx = *state;
    Rng rng = {1};
    for (Type type = TYPE_I8; type < TYPE_INDEX; type++) {
        for (int64_t count = 30; count < 36; count++) {
            Tensor *tensor = tensor_new(cx, "c", type, 1, &count);
            uint8_t *bytes = cx_alloc_data(cx, (size_t)tensor_bytes(tensor));
            for (int64_t i = 0; i < tensor_bytes(tensor); i++)
                bytes[i] = (uint8_t)scalar_wrap(type_is_nibble(type) ? type : TYPE_U8, (int64_t)rng_bits(&rng));
            tensor->data = bytes;
            Source source = {"test.tn", print_constant(cx, tensor)};
            Lexer lexer = lexer_start(cx, &source);
            const Tensor *again = parse_constant(&lexer, "c", tensor_new(cx, "c", type, 1, &count));
            assert_no_error(cx);
            assert_memory_equal(again->data, bytes, (size_t)tensor_bytes(tensor));
        }
    }
}

static Tensor *decode(Context *cx, int version, const char *header, const char *data, size_t data_bytes)
{
    uint8_t bytes[256] = {0x93, 'N', 'U', 'M', 'P', 'Y', (uint8_t)version, 0, (uint8_t)strlen(header)};
    size_t start = version == 1 ? 10 : 12;
    memcpy(bytes + start, header, strlen(header) + 1);
    memcpy(bytes + start + strlen(header), data, data_bytes);
    return npy_decode(cx, "a.npy", bytes, start + strlen(header) + data_bytes);
}

static void npy_files_are_read_in_any_layout(void **state)
{
    Context *cx = *state;
    for (int version = 1; version <= 3; version++) {
        const char *header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }";
        const Tensor *tensor = decode(cx, version, header, "\0\1\0\4\0\2\0\5\0\3\1\0", 12);
        assert_string_equal(tensor_type_text(cx, tensor), "i16[2, 3]");
        assert_memory_equal(tensor->data, ((int16_t[]){1, 2, 3, 4, 5, 256}), 12);
        size_t size_bytes;
        const uint8_t *bytes = npy_encode(cx, tensor, &size_bytes);
        assert_int_equal(size_bytes % 64, 12);
        assert_memory_equal(npy_decode(cx, "b.npy", bytes, size_bytes)->data, tensor->data, 12);
        for (size_t length = 0; length < size_bytes; length++) {
            assert_null(npy_decode(cx, "b.npy", bytes, length));
            assert_error(cx, length < 8 ? "not a .npy file" : "cut off");
        }
    }
    static const char *const refused[][2] = {
        {"{'descr': '<c8', 'shape': ()}", "astype"},
        {"{'descr': [('a', '<f4')], 'shape': ()}", "records"},
        {"{'descr': '<f4', 'shape': (2, -1)}", "not a list of sizes"},
        {"{'descr': '<f4', 'shape': (2", "not a list of sizes"},
        {"{'descr': '<f4', 'shape': (99999999999999999999, 2)}", "too large"},
    };
    for (int i = 0; i < COUNT_OF(refused); i++) {
        assert_null(decode(cx, 1, refused[i][0], "", 0));
        assert_error(cx, refused[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(mistakes_are_explained), TEST(dimensions_bind_sizes),
                                       TEST(constants_print_and_parse_back), TEST(npy_files_are_read_in_any_layout)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
