/* The fuzzer's inputs. Those named fault_* once showed a fault; the others must build, from several threads at once. */
#include "readers.h"
#include "support.h"

#include "base/file.h"
#include "base/map.h"

#include <pthread.h>

static void old_faults_are_built_or_refused(void **state)
{
    NameList paths = test_fuzz_inputs(*state, true);
    vec_each (path, paths)
        for (int setup = 0; setup < SETUP_COUNT; setup++) {
            TnContext *context = tn_context_create();
            TnStatus status = read_and_build(context, *path, setup, test_output_folder(*state, "faults"));
            assert_int_equal(status, *tn_error(context) ? TN_FAILED : TN_OK);
            tn_context_destroy(context);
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
        jobs[i] =
            (Job){test_fuzz_inputs(cx, false), .folder = cx_format(cx, "%s-%d", test_output_folder(cx, "threads"), i)};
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

static void namesakes_are_numbered_in_order(void **state)
{
    Context *cx = *state;
    Map taken = {0};
    map_claim_name(cx, &taken, "x");
    for (int number = 2; number < 300; number++)
        assert_string_equal(map_claim_name(cx, &taken, "x"), cx_format(cx, "x_%d", number));
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(old_faults_are_built_or_refused), TEST(threads_build_what_one_does),
                                       TEST(namesakes_are_numbered_in_order)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
