/* What graphs and operators keep between calls, with a host's allocator and with the system's. The
 * linker sends the library's calls of that, and of its clock, through the wrappers here. */
#include "support/contexts.h"
#include "support/encoder.h"
#include "support/testing.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

/* A block of LARGE elements is past the 4 MiB up to which blocks stay. */
enum { SMALL = 16, LARGE = 5 << 18, LARGER = 5 * LARGE, MANY_CALLS = 50, MOST_LIVE = 256 };

static const int64_t large_bytes = LARGE * sizeof(float);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    int64_t requests, bytes, peak; /* the last two count only large blocks */
    bool refusing;
    struct {
        void *memory;
        int64_t bytes;
    } live[MOST_LIVE];
} heap;

static int64_t clock_seconds;

static void replace_live(const void *old, void *memory, int64_t bytes) {
    pthread_mutex_lock(&lock);
    heap.requests += memory != NULL;
    for (int i = 0; (old || bytes > 4 << 20) && i < MOST_LIVE; i++) {
        if (heap.live[i].memory != old) continue;
        heap.bytes += bytes - heap.live[i].bytes;
        heap.live[i].memory = memory;
        heap.live[i].bytes = bytes;
        break;
    }
    if (heap.bytes > heap.peak) heap.peak = heap.bytes;
    pthread_mutex_unlock(&lock);
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
__typeof__(posix_memalign) __real_posix_memalign, __wrap_posix_memalign;
__typeof__(free) __real_free, __wrap_free;
int64_t __wrap_mf_nanoseconds(void);

int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes) {
    if (heap.refusing || __real_posix_memalign(memory, alignment, bytes)) return ENOMEM;
    replace_live(NULL, *memory, (int64_t)bytes);
    return 0;
}

void __wrap_free(void *memory) {
    if (memory) replace_live(memory, NULL, 0);
    __real_free(memory);
}

int64_t __wrap_mf_nanoseconds(void) { return clock_seconds * 1000000000; }
// NOLINTEND(bugprone-reserved-identifier)

/* `user` counts the blocks that are out. */
static void *host_allocate(void *user, size_t bytes, size_t alignment) {
    void *memory = NULL;
    if (posix_memalign(&memory, alignment, bytes)) return NULL;
    ++*(atomic_int *)user;
    return memory;
}

static void host_release(void *user, void *memory) {
    --*(atomic_int *)user;
    free(memory);
}

static atomic_int hosts_blocks;
static mf_context systems = {.threads = 1};
static mf_context hosts = {.threads = 1, .allocator = {host_allocate, host_release, &hosts_blocks}};

static int set_up(void **state) {
    (void)state;
    mf_trim_memory();
    heap.peak = heap.bytes;
    return (int)heap.bytes + hosts_blocks;
}

/* The last element of x + x, which is the one buffer. */
static mf_graph *new_graph(const mf_context *context) {
    mf_graph *graph = NULL;
    mf_size length = 0, last = 0;
    assert_ok(mf_graph_create(context, &graph));
    assert_ok(mf_graph_size(graph, &length, "length"));
    assert_ok(mf_graph_combine_sizes(graph, &last, MF_SIZE_SUB, length, 1));
    mf_value x = mf_graph_input(graph, "x", MF_F32, MF_SHAPE(length));
    mf_value end = mf_graph_node(graph, MF_OP_SLICE, MF_VALUES(add_op(graph, MF_OP_ADD, x, x)),
                                 &(mf_attributes){.start = last, .stop = length});
    assert_ok(mf_graph_output(graph, end));
    return graph;
}

static bool doubles(const mf_context *context, const mf_graph *graph, int64_t length, float value) {
    float result = 0;
    mf_tensor x = mf_wrap_strided(&value, MF_F32, MF_SHAPE(length), (const int64_t[]){0});
    mf_tensor y = mf_wrap(&result, MF_F32, MF_SHAPE(1));
    return mf_graph_run(context, graph, 1, &y, 1, &x, NULL) == MF_OK && result == 2 * value;
}

static void run(const mf_context *context, const mf_graph *graph, int64_t length, int times) {
    for (int i = 0; i < times; i++) assert_true(doubles(context, graph, length, (float)i + 1));
}

static void test_graphs_need_the_largest_ones_buffers_and_not_the_sum(void **state) {
    mf_graph *graphs[6];
    for (int i = 0; i < MF_COUNT(graphs); i++) graphs[i] = new_graph(*state);
    for (int i = 0; i < MF_COUNT(graphs); i++) run(*state, graphs[i], LARGE, 1);
    assert_in_range(heap.peak, large_bytes, 3 * large_bytes / 2);
    mf_graph_free(graphs[0]);
    assert_int_equal(heap.bytes, 0);
    run(*state, graphs[1], LARGE, 1);
    for (int i = 1; i < MF_COUNT(graphs); i++) mf_graph_free(graphs[i]);
    assert_int_equal(heap.bytes, 0);
    assert_int_equal(hosts_blocks, 0);
}

static void test_buffers_go_back_once_calls_are_smaller(void **state) {
    mf_graph *graph = new_graph(*state), *other = new_graph(*state);
    run(*state, graph, LARGER, 1);
    run(*state, other, LARGE, MANY_CALLS);
    assert_in_range(heap.bytes, large_bytes, 3 * large_bytes / 2);
    run(*state, graph, SMALL, MANY_CALLS);
    assert_int_equal(heap.bytes, 0);
    mf_graph_free(graph);
    mf_graph_free(other);
}

static void test_a_pass_of_large_and_small_graphs_settles(void **state) {
    mf_graph *graph = new_graph(*state);
    for (int pass = 0; pass < 4; pass++) {
        int64_t requests = heap.requests;
        run(*state, graph, LARGER, 1);
        run(*state, graph, SMALL, 4 * MANY_CALLS);
        run(*state, graph, LARGE, 1);
        run(*state, graph, SMALL, 4 * MANY_CALLS);
        if (pass >= 2) assert_int_equal(heap.requests, requests);
        /* The end of a graph that needed little takes nothing from the others. */
        mf_graph *passing = new_graph(*state);
        run(*state, passing, SMALL, 1);
        mf_graph_free(passing);
        clock_seconds += 1;
    }
    clock_seconds += 2;
    run(*state, graph, SMALL, MANY_CALLS);
    assert_int_equal(heap.bytes, 0);
    mf_graph_free(graph);
}

static void test_rare_large_calls_hold_nothing_between_them(void **state) {
    mf_graph *graph = new_graph(*state);
    for (int i = 0; i < 3; i++) {
        run(*state, graph, LARGE, 1);
        run(*state, graph, SMALL, MANY_CALLS);
        assert_int_equal(heap.bytes, 0);
        clock_seconds += 60;
    }
    mf_graph_free(graph);
}

static void test_a_block_that_cannot_grow_fails_one_run(void **state) {
    mf_graph *graph = new_graph(*state);
    run(*state, graph, LARGE, 1);
    heap.refusing = true;
    bool ran = doubles(*state, graph, 2 * (int64_t)LARGE, 1);
    heap.refusing = false;
    assert_false(ran);
    run(*state, graph, 2 * (int64_t)LARGE, 1);
    assert_in_range(heap.peak, 2 * large_bytes, 3 * large_bytes - 1);
    mf_graph_free(graph);
}

enum { CALLERS = 4 };

static struct {
    const mf_context *context;
    mf_graph *graphs[2];
    atomic_int started, failures;
} crowd;

static void *run_in_turns(void *unused) {
    int caller = ++crowd.started;
    for (int i = 0; i < 3 * MANY_CALLS; i++) {
        crowd.failures += !doubles(crowd.context, crowd.graphs[caller % 2],
                                   i % MANY_CALLS ? SMALL : LARGE, (float)caller);
        if (i == MANY_CALLS) mf_trim_memory();
    }
    return unused;
}

static void test_callers_at_once_have_buffers_of_their_own(void **state) {
    crowd.context = *state;
    for (int i = 0; i < MF_COUNT(crowd.graphs); i++) crowd.graphs[i] = new_graph(*state);
    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++) threads[i] = start_on_small_stack(run_in_turns, NULL);
    for (int i = 0; i < CALLERS; i++) pthread_join(threads[i], NULL);
    assert_int_equal(crowd.failures, 0);
    for (int i = 0; i < MF_COUNT(crowd.graphs); i++) mf_graph_free(crowd.graphs[i]);
    assert_int_equal(heap.bytes, 0);
}

static void test_allocators_do_not_share(void **state) {
    (void)state;
    atomic_int blocks = 0;
    mf_context second = {.threads = 1, .allocator = {host_allocate, host_release, &blocks}};
    const mf_context *contexts[] = {&second, &hosts, &systems};
    mf_graph *graphs[MF_COUNT(contexts)];
    for (int i = 0; i < MF_COUNT(contexts); i++) {
        graphs[i] = new_graph(contexts[i]);
        run(contexts[i], graphs[i], LARGE, 1);
    }
    run(&systems, graphs[2], SMALL, MANY_CALLS);
    assert_in_range(heap.bytes, 2 * large_bytes, 3 * large_bytes - 1);
    mf_graph_free(graphs[0]);
    assert_int_equal(blocks, 0);
    assert_in_range(heap.bytes, large_bytes, 2 * large_bytes - 1);
    mf_graph_free(graphs[1]);
    mf_graph_free(graphs[2]);
}

/* A row in bf16 is converted whole. */
static void run_softmax(int64_t length) {
    static uint16_t row[LARGE];
    mf_tensor x = mf_wrap(row, MF_BF16, MF_SHAPE(length));
    assert_ok(mf_softmax(&systems, &x, &x, 0));
}

static void test_an_operators_memory_goes_back_too(void **state) {
    (void)state;
    run_softmax(LARGE);
    int64_t requests = heap.requests;
    run_softmax(LARGE);
    assert_int_equal(heap.requests, requests);
    assert_true(heap.bytes >= large_bytes);
    mf_trim_memory();
    assert_int_equal(heap.bytes, 0);

    run_softmax(LARGE);
    float one = 1, product = 0;
    mf_tensor x = mf_wrap(&one, MF_F32, MF_SHAPE(1, 1)),
              y = mf_wrap(&product, MF_F32, MF_SHAPE(1, 1));
    for (int i = 0; i < MANY_CALLS; i++) assert_ok(mf_mm(&systems, &y, &x, &x));
    assert_int_equal(heap.bytes, 0);
}

#define WITH_BOTH_ALLOCATORS(test)                                  \
    {#test, test, set_up, NULL, &systems}, {                        \
#test "_with_a_hosts_allocator", test, set_up, NULL, &hosts \
    }

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_BOTH_ALLOCATORS(test_graphs_need_the_largest_ones_buffers_and_not_the_sum),
        WITH_BOTH_ALLOCATORS(test_buffers_go_back_once_calls_are_smaller),
        WITH_BOTH_ALLOCATORS(test_a_pass_of_large_and_small_graphs_settles),
        WITH_BOTH_ALLOCATORS(test_rare_large_calls_hold_nothing_between_them),
        WITH_BOTH_ALLOCATORS(test_a_block_that_cannot_grow_fails_one_run),
        WITH_BOTH_ALLOCATORS(test_callers_at_once_have_buffers_of_their_own),
        cmocka_unit_test_setup(test_allocators_do_not_share, set_up),
        cmocka_unit_test_setup(test_an_operators_memory_goes_back_too, set_up),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
