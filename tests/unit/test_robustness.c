/* The fuzzer's inputs, as they are and with memory running out.
 *
 *     test_robustness [TRIES]
 *
 * The inputs named fault_* once showed a fault, and are tried with every setup. Each of the others must build, and is
 * then built again with memory running out at TRIES of its allocations, spread evenly: at every one, if TRIES is large
 * enough. They are also built from several threads at once. */
#include "readers.h"
#include "support.h"

#include "api/handles.h"
#include "base/file.h"

#include <glob.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static int64_t tries = 150;

static const char *output_folder(Context *cx)
{
    const char *cache = getenv("TENON_CACHE_DIR");
    return cx_format(cx, "%s/robustness", cache ? cache : "build");
}

static NameList inputs_matching(Context *cx, bool are_faults)
{
    glob_t found;
    NameList paths = {0};
    assert_int_equal(glob("tests/fuzz/inputs/*", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        if ((strstr(found.gl_pathv[i], "/fault_") != NULL) == are_faults)
            vec_push(cx, &paths, cx_format(cx, "%s", found.gl_pathv[i]));
    globfree(&found);
    return paths;
}

static void old_faults_are_built_or_refused(void **state)
{
    NameList paths = inputs_matching(*state, true);
    vec_each (path, paths)
        for (int setup = 0; setup < SETUP_COUNT; setup++) {
            TnContext *context = tn_context_create();
            TnStatus status = read_and_build(context, *path, setup, output_folder(*state));
            assert_int_equal(status, *tn_error(context) ? TN_FAILED : TN_OK);
            tn_context_destroy(context);
        }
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
    if (ran_out ? status != TN_FAILED || !strstr(tn_error(context), "out of memory") : status != TN_OK)
        fail_msg("%s, denied from allocation %lld, gave: %s", path, (long long)first_denied, tn_error(context));
    tn_context_destroy(context);
    return allocations;
}

static void inputs_survive_a_lack_of_memory(void **state)
{
    const char *folder = output_folder(*state);
    NameList paths = inputs_matching(*state, false);
    vec_each (path, paths) {
        int64_t count = build_until(*path, folder, 0);
        for (int64_t denied = 1; denied <= count; denied += 1 + count / tries)
            build_until(*path, folder, denied);
        print_message("%s: %lld allocations\n", *path, (long long)count);
    }
}

typedef struct Job {
    NameList paths;
    const char *folder;
    int failures;
} Job;

static void *build_all(void *argument)
{
    Job *job = argument;
    vec_each (path, job->paths) {
        TnContext *context = tn_context_create();
        job->failures += read_and_build(context, *path, 0, job->folder) != TN_OK;
        tn_context_destroy(context);
    }
    return NULL;
}

static void threads_build_what_one_does(void **state)
{
    Context *cx = *state;
    Job jobs[5];
    pthread_t threads[COUNT_OF(jobs)];
    for (int i = 0; i < COUNT_OF(jobs); i++)
        jobs[i] = (Job){inputs_matching(cx, false), .folder = cx_format(cx, "%s-%d", output_folder(cx), i)};
    for (int i = 1; i < COUNT_OF(jobs); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, build_all, &jobs[i]), 0);
    for (int i = 1; i < COUNT_OF(jobs); i++)
        pthread_join(threads[i], NULL);
    build_all(&jobs[0]);
    static const char *const built[] = {"blocks.c", "conv.c", "dense.c", "dense.json", "k.c", "stages.c"};
    for (int i = 0; i < COUNT_OF(jobs); i++) {
        assert_int_equal(jobs[i].failures, 0);
        for (int file = 0; file < COUNT_OF(built); file++)
            assert_string_equal(source_read(cx, cx_format(cx, "%s/%s", jobs[i].folder, built[file]))->text,
                                source_read(cx, cx_format(cx, "%s/%s", jobs[0].folder, built[file]))->text);
    }
}

static void a_map_larger_than_the_reserve_stops_growing(void **state)
{
    Context *cx = *state;
    Map map = {0};
    const char *keys = cx_alloc_data(cx, 1 << 19);
    for (int i = 0; i < 1 << 19; i++) {
        cx->first_denied = i >= 1 << 18;
        map_put(cx, &map, keys + i, keys);
        if (cx->failed)
            break;
    }
    cx->first_denied = 0;
    assert_ptr_equal(map_get(&map, keys + (1 << 18)), keys);
    assert_error(cx, "out of memory");
}

static void the_reserve_grows_with_the_nodes_and_is_renewed(void **state)
{
    enum { MEGABYTE = 1 << 20 };
    Context *cx = *state;
    for (int i = 0; i < 64; i++)
        cx_alloc(cx, MEGABYTE);
    for (int round = 0; round < 4; round++) {
        cx_alloc(cx, MEGABYTE);
        cx->first_denied = 1;
        char *table = cx_array(cx, char, 20 * MEGABYTE);
        cx->first_denied = 0;
        assert_int_equal(table[20 * MEGABYTE - 1], 0);
        assert_error(cx, "out of memory");
    }
}

static void namesakes_are_numbered_in_order(void **state)
{
    Context *cx = *state;
    Map taken = {0};
    map_claim_name(cx, &taken, "x");
    for (int number = 2; number < 300; number++)
        assert_string_equal(map_claim_name(cx, &taken, "x"), cx_format(cx, "x_%d", number));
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
    const struct CMUnitTest tests[] = {
        TEST(old_faults_are_built_or_refused),
        TEST(inputs_survive_a_lack_of_memory),
        TEST(threads_build_what_one_does),
        TEST(a_map_larger_than_the_reserve_stops_growing),
        TEST(the_reserve_grows_with_the_nodes_and_is_renewed),
        TEST(namesakes_are_numbered_in_order),
        TEST(a_list_longer_than_the_reserve_stops_growing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
