/* Teams and the pool, and then products that run on them. */
#include "core/compiler.h"
#include "cpu/platform/float_mode.h"
#include "cpu/threads/team.h"
#include "support/contexts.h"
#include "support/flags.h"
#include "support/random.h"
#include "support/topologies.h"

#include <fenv.h>
#include <float.h>
#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

/* ThreadSanitizer and QEMU 7 end the child of a threaded process when it starts a thread. */
#if defined(__SANITIZE_THREAD__) || EMULATED
#define NO_THREADS_AFTER_FORK
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define NO_THREADS_AFTER_FORK
#endif
#endif

/* No other test has a team larger than MOST_MEMBERS before the one in which threads cannot start.
 */
enum { MOST_MEMBERS = 8, MOST_TASKS = 300, CALLERS = 16, HANG_SECONDS = 200 };

static pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, body, argument), 0);
    return thread;
}

static void wait_until(atomic_int *counter, int value) {
    while (atomic_load(counter) < value) usleep(50);
}

/* Executors. */

typedef struct errand {
    void (*task)(void *argument, int index);
    void *argument;
    atomic_bool mode_changed;
} errand;

static void run_errand(void *argument, int index) {
    errand *e = argument;
    fesetenv(FE_DFL_ENV);
    fesetround(FE_TOWARDZERO);
    raise_flags(FE_DIVBYZERO);
    mf_float_mode before = mf_float_mode_get();
    e->task(e->argument, index);
    if (mf_float_mode_get() != before) e->mode_changed = true;
}

/* On threads with a floating-point mode and flags of their own, which a task must neither use nor
 * change. */
static void run_in_foreign_mode(void *user, int count, void (*task)(void *, int), void *argument) {
    errand e = {.task = task, .argument = argument};
    threaded_executor.run(user, count, run_errand, &e);
    assert_false(e.mode_changed);
}

static void run_in_order(void *user, int count, void (*task)(void *, int), void *argument) {
    (void)user;
    for (int index = 0; index < count; index++) task(argument, index);
}

static const mf_executor pool = {0};
static const mf_executor in_order = {.run = run_in_order};
static const mf_executor foreign = {.run = run_in_foreign_mode};
static const mf_executor *const executors[] = {&pool, &in_order, &serial_executor, &foreign};

/* Teams. */

/* The counts are plain, so that ThreadSanitizer sees any that two threads touch without order. */
typedef struct tally {
    int size;
    int runs[MOST_TASKS];
    int by_member[MF_MAX_THREADS];
    atomic_bool busy[MF_MAX_THREADS];
    atomic_bool bad_member;
} tally;

static void count_task(void *argument, int64_t index, int member) {
    tally *t = argument;
    if (member < 0 || member >= t->size ||
        atomic_exchange_explicit(&t->busy[member], true, memory_order_relaxed)) {
        t->bad_member = true;
        return;
    }
    for (volatile int i = 0; i < index % 7 * 100; i++) continue;
    t->runs[index]++;
    t->by_member[member]++;
    atomic_store_explicit(&t->busy[member], false, memory_order_relaxed);
}

/* Whether every task ran once, with a member that was in range and not in use. */
static bool team_is_exact(const mf_executor *executor, int size, int count) {
    tally t = {.size = size < MF_MAX_THREADS ? size : MF_MAX_THREADS};
    mf_team_run(executor, size, count, count_task, &t);
    for (int i = 0; i < MOST_TASKS; i++)
        if (t.runs[i] != (i < count)) return false;
    return !t.bad_member;
}

static void any_team_is_exact(const void *executor) {
    int size = (int)random_between(1, MOST_MEMBERS);
    int count = random_index(random_one_in(2) ? 2 * size : MOST_TASKS);
    /* Calls must meet workers that spin, that are falling asleep, and that sleep. */
    if (random_one_in(20)) usleep((unsigned)random_index(2000));
    if (!team_is_exact(executor, size, count))
        fail_msg("seed %llu: %d tasks, %d members", (unsigned long long)current_seed(), count,
                 size);
}

static void test_every_task_runs_once(void **state) {
    (void)state;
    for_each_case(3000, any_team_is_exact, NULL);
    for (int i = 0; i < MF_COUNT(executors); i++)
        for_each_case(100, any_team_is_exact, executors[i]);
    assert_true(team_is_exact(&serial_executor, MF_MAX_THREADS + 9, MOST_TASKS));
}

/* A team with a task for each member, in which none ends before all have begun. It cannot finish
 * without that many threads. */
typedef struct meeting {
    int size;
    int guests;                  /* threads outside the team that must arrive too */
    int flags[2 * MOST_MEMBERS]; /* for each member to raise */
    atomic_int arrived;
    struct attendee {
        pthread_t thread;
        sigset_t blocked;
        float sum, subnormal; /* these show the floating-point mode */
    } members[2 * MOST_MEMBERS];
} meeting;

static void attend(void *argument, int64_t index, int member) {
    (void)index;
    meeting *m = argument;
    struct attendee *self = &m->members[member];
    volatile float tiny = FLT_MIN;
    *self = (struct attendee){.thread = pthread_self(), .sum = 1 + tiny, .subnormal = tiny / 2};
    raise_flags(m->flags[member]);
    pthread_sigmask(SIG_BLOCK, NULL, &self->blocked);
    m->arrived++;
    wait_until(&m->arrived, m->size + m->guests);
    if (member > 0) usleep(2000); /* so long that the caller must sleep, and be woken */
}

static void meet(const mf_executor *executor, meeting *m) {
    mf_team_run(executor, m->size, m->size, attend, m);
}

static int callers_seat(const meeting *m) {
    int seat = 0;
    while (seat < m->size && !pthread_equal(m->members[seat].thread, pthread_self())) seat++;
    return seat;
}

static void test_members_are_distinct_threads(void **state) {
    (void)state;
    meeting m = {.size = MOST_MEMBERS};
    meet(NULL, &m);
    assert_true(callers_seat(&m) < m.size);
    for (int i = 1; i < m.size; i++)
        for (int j = 0; j < i; j++)
            assert_false(pthread_equal(m.members[i].thread, m.members[j].thread));
}

static void test_workers_block_signals_but_not_faults(void **state) {
    (void)state;
    meeting m = {.size = 2};
    meet(NULL, &m);
    int own = callers_seat(&m);
    assert_false(sigismember(&m.members[own].blocked, SIGINT));
    assert_true(sigismember(&m.members[!own].blocked, SIGINT));
    assert_false(sigismember(&m.members[!own].blocked, SIGSEGV));
    assert_false(sigismember(&m.members[!own].blocked, SIGBUS));
}

static void expect_mode(const mf_executor *executor, int rounding, bool flush) {
    meeting m = {.size = 3};
    mf_float_mode usual = mf_float_mode_get();
    if (flush) mf_float_mode_set(usual | MF_FLOAT_FLUSHING);
    fesetround(rounding);
    meet(executor, &m);
    fesetround(FE_TONEAREST);
    mf_float_mode_set(usual);
    for (int i = 0; i < m.size; i++) {
        assert_true(m.members[i].sum == (rounding == FE_UPWARD ? 1 + FLT_EPSILON : 1));
        assert_true(m.members[i].subnormal == (flush ? 0 : FLT_MIN / 2));
    }
}

static void test_members_follow_the_callers_float_mode(void **state) {
    (void)state;
    for (int round = 0; round < 8; round++)
        expect_mode(round < 4 ? &pool : &foreign, round & 1 ? FE_TONEAREST : FE_UPWARD, round & 2);
}

/* The pool's workers come from the last case, in which they raised other flags. */
static void team_gathers_flags(const void *executor) {
    meeting m = {.size = 3};
    int before = draw_flags();
    int expected = before | FE_INEXACT; /* from each member's sum */
    for (int i = 0; i < m.size; i++) expected |= m.flags[i] = draw_flags();
    set_flags(before);
    meet(executor, &m);
    assert_flags(fetestexcept(FE_ALL_EXCEPT), expected);
}

static void test_members_give_their_flags_to_the_caller(void **state) {
    (void)state;
    for_each_case(50, team_gathers_flags, &pool);
    for_each_case(50, team_gathers_flags, &foreign);
}

static void *meet_in_pool(void *argument) {
    meet(NULL, argument);
    return NULL;
}

/* Runs `body` while another thread and a worker are in the middle of a job. */
static bool while_pool_is_busy(bool (*body)(void)) {
    meeting m = {.size = 2, .guests = 1};
    pthread_t owner = start_thread(meet_in_pool, &m);
    wait_until(&m.arrived, m.size);
    bool passed = body();
    m.arrived++;
    pthread_join(owner, NULL);
    return passed;
}

static bool large_team_is_exact(void) { return team_is_exact(NULL, 2 * MOST_MEMBERS, MOST_TASKS); }

static void test_a_caller_does_not_wait_for_a_busy_pool(void **state) {
    (void)state;
    assert_true(while_pool_is_busy(large_team_is_exact));
}

static void *do_nothing(void *argument) { return argument; }

/* No address space has room for this stack, and that holds for root too, unlike RLIMIT_NPROC. */
static void test_a_team_does_without_threads_that_cannot_start(void **state) {
    (void)state;
    pthread_attr_t usual;
    pthread_attr_t impossible;
    assert_int_equal(pthread_getattr_default_np(&usual), 0);
    assert_int_equal(pthread_attr_init(&impossible), 0);
    assert_int_equal(pthread_attr_setstacksize(&impossible, (size_t)1 << 60), 0);
    assert_int_equal(pthread_setattr_default_np(&impossible), 0);
    pthread_t thread;
    bool refused = pthread_create(&thread, NULL, do_nothing, NULL) != 0;
    bool exact = large_team_is_exact();
    assert_int_equal(pthread_setattr_default_np(&usual), 0);
    pthread_attr_destroy(&impossible);
    pthread_attr_destroy(&usual);
    assert_true(refused);
    assert_true(exact);

    /* The next job starts them. */
    meeting m = {.size = 2 * MOST_MEMBERS};
    meet(NULL, &m);
    assert_int_equal(m.arrived, m.size);
}

/* Products. */

enum { SIDE = 192, ELEMENTS = SIDE * SIDE };
static float left[ELEMENTS], right[ELEMENTS], expected[ELEMENTS];

static bool multiply(const mf_context *context, float *result, const float *b_data, int side) {
    for (int i = 0; i < side * side; i++) result[i] = NAN;
    mf_tensor a = mf_wrap_const(left, MF_F32, MF_SHAPE(side, side));
    mf_tensor b = mf_wrap_const(b_data, MF_F32, MF_SHAPE(side, side));
    mf_tensor out = mf_wrap(result, MF_F32, MF_SHAPE(side, side));
    return mf_mm(context, &out, &a, &b) == MF_OK;
}

static int set_up(void **state) {
    (void)state;
    alarm(HANG_SECONDS);
    /* Where cores differ in speed, the slow ones would have no task at a meeting. */
    static mf_machine machine;
    made_up_machine(TOPOLOGY_GRAVITON, &machine);
    mf_machine_known = &machine;
    random_seed(first_seed());
    for (int i = 0; i < ELEMENTS; i++) {
        left[i] = (float)random_real();
        right[i] = (float)random_real();
    }
    return multiply(&(mf_context){.threads = 1}, expected, right, SIDE) ? 0 : -1;
}

/* Whether a product on three threads equals the one on a single thread. */
static bool product_is_right(const mf_executor *executor) {
    float result[ELEMENTS];
    if (!multiply(&(mf_context){.threads = 3, .executor = *executor}, result, right, SIDE))
        return false;
    for (int i = 0; i < ELEMENTS; i++)
        if (result[i] != expected[i]) return false;
    return true;
}

static void test_a_product_runs_on_any_executor(void **state) {
    (void)state;
    int64_t uses = executor_uses();
    for (int i = 0; i < MF_COUNT(executors); i++) assert_true(product_is_right(executors[i]));
    assert_true(executor_uses() >= uses + 2);
}

static void test_a_small_product_stays_on_the_caller(void **state) {
    (void)state;
    float result[12 * 12];
    int64_t uses = executor_uses();
    assert_true(multiply(&(mf_context){.threads = 8, .executor = foreign}, result, right, 12));
    assert_int_equal(executor_uses(), uses);
}

static void test_the_default_thread_count_can_be_set_and_restored(void **state) {
    (void)state;
    static float result[ELEMENTS];
    int first = mf_get_num_threads();
    for (int threads = 1; threads <= 2; threads++) {
        int64_t uses = executor_uses();
        assert_int_equal(mf_set_num_threads(threads), MF_OK);
        assert_true(multiply(&(mf_context){.executor = serial_executor}, result, right, SIDE));
        assert_int_equal(executor_uses() > uses, threads > 1);
    }
    assert_int_equal(mf_set_num_threads(MF_MAX_THREADS), MF_OK);
    assert_int_equal(mf_set_num_threads(MF_MAX_THREADS + 1), MF_ERROR_LIMIT);
    assert_int_equal(mf_get_num_threads(), MF_MAX_THREADS);
    assert_int_equal(mf_set_num_threads(0), MF_OK);
    assert_int_equal(mf_get_num_threads(), first);
}

static void test_flush_denormal_holds_on_every_thread_and_for_one_call(void **state) {
    (void)state;
    static float weights[ELEMENTS];
    static float result[ELEMENTS];
    for (int i = 0; i < SIDE; i++) weights[i * SIDE + i] = FLT_MIN / 2;
    for (int round = 0; round < 2 * MF_COUNT(executors); round++) {
        bool flush = round % 2 == 0;
        mf_context context = {
            .threads = 3, .flush_denormal = flush, .executor = *executors[round / 2]};
        assert_true(multiply(&context, result, weights, SIDE));
        volatile float tiny = FLT_MIN;
        assert_true(tiny / 2 > 0);
        for (int i = 0; i < ELEMENTS; i++)
            assert_true(result[i] == (flush ? 0 : left[i] * (FLT_MIN / 2)));
    }
}

static void *call_repeatedly(void *failures) {
    for (int i = 0; i < 160; i++) {
        bool passed = i % 80 ? team_is_exact(NULL, 2 + i % 3, i % 50) : product_is_right(&pool);
        if (!passed) ++*(atomic_int *)failures;
    }
    return NULL;
}

static void test_many_callers_at_once(void **state) {
    (void)state;
    atomic_int failures = 0;
    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++) callers[i] = start_thread(call_repeatedly, &failures);
    for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
    assert_int_equal(failures, 0);
}

#ifndef NO_THREADS_AFTER_FORK

/* Whether a child gets the right product, has workers of its own, and can then exit. */
static bool child_succeeds(void) {
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        alarm(HANG_SECONDS / 4);
        bool passed = product_is_right(&pool);
        meet(NULL, &(meeting){.size = 3});
#ifdef __SANITIZE_ADDRESS__
        _exit(!passed); /* the check for leaks would look for the parent's threads */
#else
        exit(!passed);
#endif
    }
    int status = -1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static void test_fork_after_a_threaded_product(void **state) {
    (void)state;
    assert_true(product_is_right(&pool));
    assert_true(child_succeeds());
    assert_true(product_is_right(&pool));
}

static void test_fork_while_the_pool_is_busy(void **state) {
    (void)state;
    assert_true(while_pool_is_busy(child_succeeds));
}

/* Not malloc: AddressSanitizer's can be left locked by a fork. */
static void *lend_memory(void *user, size_t bytes, size_t alignment) {
    static _Alignas(4096) char memory[16 << 20];
    (void)user;
    return bytes <= sizeof memory && alignment <= 4096 ? memory : NULL;
}

static void take_memory_back(void *user, void *memory) { (void)user, (void)memory; }

typedef struct neighbour {
    atomic_int products;
    atomic_bool stop;
} neighbour;

static void *multiply_until_stopped(void *argument) {
    static float result[ELEMENTS];
    const mf_context context = {.threads = 3, .allocator = {lend_memory, take_memory_back, NULL}};
    neighbour *self = argument;
    while (!self->stop) self->products += multiply(&context, result, right, SIDE);
    return NULL;
}

static void test_fork_while_another_thread_runs_products(void **state) {
    (void)state;
    neighbour other = {0};
    pthread_t thread = start_thread(multiply_until_stopped, &other);
    wait_until(&other.products, 1);
    bool passed = true;
    for (int i = 0; passed && i < 10; i++) passed = child_succeeds();
    other.stop = true;
    pthread_join(thread, NULL);
    assert_true(passed);
}

#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_task_runs_once),
        cmocka_unit_test(test_members_are_distinct_threads),
        cmocka_unit_test(test_workers_block_signals_but_not_faults),
        cmocka_unit_test(test_members_follow_the_callers_float_mode),
        cmocka_unit_test(test_members_give_their_flags_to_the_caller),
        cmocka_unit_test(test_a_team_does_without_threads_that_cannot_start),
        cmocka_unit_test(test_a_caller_does_not_wait_for_a_busy_pool),
        cmocka_unit_test(test_a_product_runs_on_any_executor),
        cmocka_unit_test(test_a_small_product_stays_on_the_caller),
        cmocka_unit_test(test_the_default_thread_count_can_be_set_and_restored),
        cmocka_unit_test(test_flush_denormal_holds_on_every_thread_and_for_one_call),
        cmocka_unit_test(test_many_callers_at_once),
#ifndef NO_THREADS_AFTER_FORK
        cmocka_unit_test(test_fork_after_a_threaded_product),
        cmocka_unit_test(test_fork_while_the_pool_is_busy),
        cmocka_unit_test(test_fork_while_another_thread_runs_products),
#endif
    };
#ifdef NO_THREADS_AFTER_FORK
    print_message("The tests of fork are left out: ThreadSanitizer and QEMU cannot run them.\n");
#endif
    return cmocka_run_group_tests(tests, set_up, NULL);
}
