/* Memory runs out while the fuzzer's inputs are built: at evenly spread allocations, where the sanitizers see any leak,
 * and wherever an allocation is reached by a new chain of calls.
 *
 *     test_out_of_memory [FILE...]
 *
 * Files that are named take the place of those inputs in the second test. */
#include "readers.h"
#include "support.h"

#include "api/handles.h"
#include "base/arena.h"
#include "base/text.h"

#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TRIES = 100, CHAIN_LENGTH = 8, PATIENCE_SECONDS = 120 };

static NameList named_files;

static struct {
    uint8_t is_seen[1 << 22]; /* by the chain's hash */
    bool is_child;
    int deaths;
} chains;

static bool ran_out(const TnContext *context, TnStatus status)
{
    return status == TN_FAILED && strstr(tn_error(context), OUT_OF_MEMORY);
}

/* Returns the number of allocations. */
static int64_t build_until(const char *path, const char *folder, int64_t first_denied)
{
    TnContext *context = tn_context_create();
    context->cx->allocations = 0;
    context->cx->first_denied = first_denied;
    TnStatus status = read_and_build(context, path, 0, folder);
    int64_t allocations = context->cx->allocations;
    if (first_denied && allocations >= first_denied ? !ran_out(context, status) : status != TN_OK)
        fail_msg("%s, denied from allocation %lld, gave: %s", path, (long long)first_denied, tn_error(context));
    tn_context_destroy(context);
    return allocations;
}

static void at_evenly_spread_allocations(void **state)
{
    const char *folder = test_output_folder(*state, "spread");
    NameList paths = test_fuzz_inputs(*state, false);
    vec_each (path, paths)
        for (int64_t count = build_until(*path, folder, 0), denied = 1; denied <= count; denied += 1 + count / TRIES)
            build_until(*path, folder, denied);
}

/* A child goes on without memory, so that the work up to here is done once. */
static void fork_at_new_chain(Context *cx)
{
    if (chains.is_child || cx->failed)
        return;
    void *chain[CHAIN_LENGTH] = {0};
    int length = backtrace(chain, CHAIN_LENGTH), status = 0;
    uint8_t *is_seen = &chains.is_seen[(hash_bytes(HASH_START, chain, sizeof chain) >> 20) % sizeof chains.is_seen];
    if (*is_seen)
        return;
    *is_seen = true;
    pid_t child = fork();
    if (child == 0) {
        chains.is_child = true;
        cx->first_denied = 1;
        (void)signal(SIGSEGV, SIG_DFL); /* cmocka would catch these, and go on to the next test */
        (void)signal(SIGFPE, SIG_DFL);
        (void)signal(SIGBUS, SIG_DFL);
        alarm(PATIENCE_SECONDS);
    } else if (waitpid(child, &status, 0) != child || status) {
        chains.deaths++;
        (void)fprintf(stderr, "status %d after a lack of memory at:\n", status);
        backtrace_symbols_fd(chain, length, STDERR_FILENO);
    }
}

static void at_each_chain_of_calls(void **state)
{
#ifdef TENON_SANITIZE
    skip(); /* a fork takes too long */
#endif
    NameList paths = named_files.count ? named_files : test_fuzz_inputs(*state, false);
    const char *folder = test_output_folder(*state, "chains");
    vec_each (path, paths)
        for (int setup = 0; setup < SETUP_COUNT; setup++) {
            TnContext *context = tn_context_create();
            cx_watch_allocations(context->cx, fork_at_new_chain);
            TnStatus status = read_and_build(context, *path, setup, folder);
            if (chains.is_child)
                _exit(!ran_out(context, status));
            tn_context_destroy(context);
        }
    assert_int_equal(chains.deaths, 0);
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

static void a_text_that_cannot_grow_asks_only_once(void **state)
{
    Context *cx = *state;
    Text text = {.cx = cx};
    while (text.length < 4000000)
        text_add(&text, "abcd");
    cx->first_denied = 1;
    int64_t before = cx->allocations;
    for (int i = 0; i < 2000000; i++)
        text_add(&text, "abcd");
    cx->first_denied = 0;
    assert_in_range(cx->allocations - before, 1, 10);
    assert_error(cx, "out of memory");
}

int main(int argc, char **argv)
{
    named_files = (NameList){(const char **)argv + 1, argc - 1, 0};
    const struct CMUnitTest tests[] = {
        TEST(at_evenly_spread_allocations),
        TEST(at_each_chain_of_calls),
        TEST(a_map_larger_than_the_reserve_stops_growing),
        TEST(the_reserve_grows_with_the_nodes_and_is_renewed),
        TEST(a_list_longer_than_the_reserve_stops_growing),
        TEST(a_text_that_cannot_grow_asks_only_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
