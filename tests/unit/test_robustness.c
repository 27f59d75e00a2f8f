/* The fuzzer's inputs, as they are and with memory running out.
 *
 *     test_robustness [TRIES]
 *
 * The inputs named fault_* once showed a fault. Each of the others must build, and is then built again with memory
 * running out at TRIES of its allocations, spread evenly: at every one, if TRIES is large enough. */
#include "readers.h"
#include "support.h"

#include "api/handles.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

static int64_t tries = 150;

static const char *output_folder(Context *cx)
{
    const char *cache = getenv("TENON_CACHE_DIR");
    return cx_format(cx, "%s/robustness", cache ? cache : "build");
}

/* Returns the number of allocations. */
static int64_t build_until(const char *path, const char *folder, int64_t first_denied)
{
    TnContext *context = tn_context_create();
    context->cx->allocations = 0;
    context->cx->first_denied = first_denied;
    TnStatus status = read_and_build(context, path, 0, folder);
    int64_t allocations = context->cx->allocations;
    bool ran_out = first_denied && allocations >= first_denied;
    if (ran_out ? status != TN_FAILED || !strstr(tn_error(context), "out of memory")
                : status && !strstr(path, "fault_"))
        fail_msg("%s, denied from allocation %lld, gave: %s", path, (long long)first_denied, tn_error(context));
    tn_context_destroy(context);
    return allocations;
}

static void inputs_survive_a_lack_of_memory(void **state)
{
    const char *folder = output_folder(*state);
    glob_t inputs;
    assert_int_equal(glob("tests/fuzz/inputs/*", 0, NULL, &inputs), 0);
    for (size_t i = 0; i < inputs.gl_pathc; i++) {
        const char *path = inputs.gl_pathv[i];
        int64_t count = build_until(path, folder, 0);
        for (int64_t denied = 1; denied <= count && !strstr(path, "fault_"); denied += 1 + count / tries)
            build_until(path, folder, denied);
        print_message("%s: %lld allocations\n", path, (long long)count);
    }
    globfree(&inputs);
}

static void a_list_longer_than_the_reserve_stops_growing(void **state)
{
    Context *cx = *state;
    Vec(int64_t) list = {0};
    for (int64_t i = 0; i < 3000000; i++) {
        cx->first_denied = i > 1000000;
        vec_push(cx, &list, i);
    }
    cx->first_denied = 0;
    assert_int_equal(list.count, 1 << 20);
    assert_error(cx, "out of memory");
}

int main(int argc, char **argv)
{
    tries = argc > 1 ? strtoll(argv[1], NULL, 10) : tries;
    const struct CMUnitTest tests[] = {TEST(inputs_survive_a_lack_of_memory),
                                       TEST(a_list_longer_than_the_reserve_stops_growing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
