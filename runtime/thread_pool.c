/* A pool of TENON_THREADS - 1 workers that help the calling thread through one loop at a time.
 *
 * Each thread starts on its own share of the iterations, which in one layer after another keeps the data in its own
 * cache, and then helps with the others' shares. The caller waits only for workers that have joined its loop, so the
 * loop finishes however many could be started. A caller that finds the pool taken runs its loop alone. */
#include <pthread.h>
#include <sched.h>
#include <stdint.h>

#define POOL_LOAD(field) __atomic_load_n(&thread_pool.field, __ATOMIC_SEQ_CST)
#define POOL_STORE(field, value) __atomic_store_n(&thread_pool.field, value, __ATOMIC_SEQ_CST)
#define POOL_ADD(field, amount) __atomic_fetch_add(&thread_pool.field, amount, __ATOMIC_SEQ_CST)

enum { POOL_SPINS = 16384, POOL_CHUNKS_PER_THREAD = 32, POOL_STACK_BYTES = 8 << 20 };

static struct {
    int taken, started, stopping, worker_count;
    int open;     /* the loop below may be joined */
    int working;  /* workers inside it */
    int sleeping; /* workers that need waking */
    unsigned generation;
    void (*task)(void *closure, int64_t begin, int64_t end, int thread);
    void *closure;
    int64_t count, chunk;
    struct {
        int64_t next __attribute__((aligned(128))); /* counted from the share's start, in a cache line of its own */
    } shares[TENON_THREADS];
    pthread_t workers[TENON_THREADS];
    pthread_mutex_t mutex;
    pthread_cond_t wake;
} thread_pool;

static void pool_pause(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void pool_take_chunks(int thread)
{
    const int64_t count = thread_pool.count, chunk = thread_pool.chunk, length = (count - 1) / TENON_THREADS + 1;
    for (int turn = 0; turn < TENON_THREADS; turn++) {
        const int owner = (thread + turn) % TENON_THREADS;
        const int64_t start = owner * length, end = count - start < length ? count : start + length;
        for (int64_t begin; (begin = start + POOL_ADD(shares[owner].next, chunk)) < end;)
            thread_pool.task(thread_pool.closure, begin, end - begin < chunk ? end : begin + chunk, thread);
    }
}

/* The next loop usually follows within microseconds, so spin before sleeping. */
static unsigned pool_await_change(unsigned seen)
{
    for (int spin = 0; spin < POOL_SPINS && POOL_LOAD(generation) == seen; spin++)
        pool_pause();
    if (POOL_LOAD(generation) == seen) {
        pthread_mutex_lock(&thread_pool.mutex);
        POOL_ADD(sleeping, 1);
        while (POOL_LOAD(generation) == seen)
            pthread_cond_wait(&thread_pool.wake, &thread_pool.mutex);
        POOL_ADD(sleeping, -1);
        pthread_mutex_unlock(&thread_pool.mutex);
    }
    return POOL_LOAD(generation);
}

static void pool_announce_change(void)
{
    POOL_ADD(generation, 1);
    if (POOL_LOAD(sleeping)) {
        pthread_mutex_lock(&thread_pool.mutex);
        pthread_cond_broadcast(&thread_pool.wake);
        pthread_mutex_unlock(&thread_pool.mutex);
    }
}

static void *pool_work(void *thread)
{
    for (unsigned seen = POOL_LOAD(generation); !POOL_LOAD(stopping); seen = pool_await_change(seen)) {
        POOL_ADD(working, 1);
        if (POOL_LOAD(open))
            pool_take_chunks((int)(intptr_t)thread);
        POOL_ADD(working, -1);
    }
    return 0;
}

/* The child of a fork has no workers: it starts its own when it needs them. */
static void pool_forget_workers(void)
{
    thread_pool.taken = thread_pool.started = thread_pool.worker_count = 0;
    thread_pool.open = thread_pool.working = thread_pool.sleeping = 0;
}

static void pool_start(void)
{
    pthread_attr_t attributes;
    thread_pool.started = 1;
    if (pthread_mutex_init(&thread_pool.mutex, 0) || pthread_cond_init(&thread_pool.wake, 0) ||
        pthread_atfork(0, 0, pool_forget_workers) || pthread_attr_init(&attributes))
        return;
    pthread_attr_setstacksize(&attributes, POOL_STACK_BYTES);
    for (intptr_t thread = 1; thread < TENON_THREADS; thread++) {
        if (pthread_create(&thread_pool.workers[thread - 1], &attributes, pool_work, (void *)thread))
            break;
        thread_pool.worker_count++;
    }
    pthread_attr_destroy(&attributes);
}

/* Runs at exit and at dlclose, after which the workers' code would be gone. */
__attribute__((destructor)) static void pool_stop(void)
{
    POOL_STORE(stopping, 1);
    pool_announce_change();
    for (int worker = 0; worker < thread_pool.worker_count; worker++)
        pthread_join(thread_pool.workers[worker], 0);
}

/* Calls `task` on ranges that together cover 0..count. No two of those that run at once share a `thread`. */
static void pool_share(void (*task)(void *closure, int64_t begin, int64_t end, int thread), void *closure,
                       int64_t count)
{
    if (count <= 1 || __atomic_exchange_n(&thread_pool.taken, 1, __ATOMIC_SEQ_CST)) {
        if (count > 0)
            task(closure, 0, count, 0);
        return;
    }
    if (!thread_pool.started)
        pool_start();
    thread_pool.task = task;
    thread_pool.closure = closure;
    thread_pool.count = count;
    thread_pool.chunk = (count - 1) / (TENON_THREADS * POOL_CHUNKS_PER_THREAD) + 1;
    for (int owner = 0; owner < TENON_THREADS; owner++)
        thread_pool.shares[owner].next = 0;
    POOL_STORE(open, 1);
    pool_announce_change();

    pool_take_chunks(0);
    POOL_STORE(open, 0);
    for (int spins = 0; POOL_LOAD(working);) {
        if (spins < POOL_SPINS) {
            spins++;
            pool_pause();
        } else {
            sched_yield();
        }
    }
    POOL_STORE(taken, 0);
}
