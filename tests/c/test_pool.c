/* What the pool costs its callers, how they share it, and where its threads sit. */
#include "cpu/platform/linux.h"
#include "cpu/threads/seating.h"
#include "cpu/threads/team.h"
#include "support/testing.h"
#include "support/topologies.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { WORKERS = 63, HANG_SECONDS = 200 };

static _Thread_local int system_calls;
static _Thread_local int made_up_cpu = -1;
static atomic_int sleepers, wakes;
static atomic_bool delays_next_sleeper, is_delayed;
static _Atomic int64_t made_up_time;

/* These are all the system calls that a pool makes once its workers have started. */
// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
long __real_syscall(long number, ...);
long __wrap_syscall(long number, ...);
__typeof__(sched_yield) __real_sched_yield, __wrap_sched_yield;
__typeof__(pthread_getaffinity_np) __real_pthread_getaffinity_np, __wrap_pthread_getaffinity_np;
__typeof__(pthread_setaffinity_np) __real_pthread_setaffinity_np, __wrap_pthread_setaffinity_np;
__typeof__(mf_current_cpu) __real_mf_current_cpu, __wrap_mf_current_cpu;
__typeof__(mf_nanoseconds) __real_mf_nanoseconds, __wrap_mf_nanoseconds;

long __wrap_syscall(long number, ...) {
    if (number != SYS_futex) abort();
    va_list list;
    va_start(list, number);
    void *word = va_arg(list, void *);
    int operation = va_arg(list, int);
    unsigned value = va_arg(list, unsigned);
    va_end(list);
    int waits = operation % 128 == 0;
    system_calls++;
    wakes += !waits;
    sleepers += waits;
    long result = __real_syscall(number, word, operation, value, NULL, NULL, 0);
    sleepers -= waits;
    if (waits && atomic_exchange(&delays_next_sleeper, false))
        while (is_delayed) usleep(100);
    return result;
}

int __wrap_sched_yield(void) {
    system_calls++;
    return __real_sched_yield();
}

int __wrap_pthread_getaffinity_np(pthread_t thread, size_t bytes, cpu_set_t *mask) {
    system_calls++;
    return __real_pthread_getaffinity_np(thread, bytes, mask);
}

int __wrap_pthread_setaffinity_np(pthread_t thread, size_t bytes, const cpu_set_t *mask) {
    system_calls++;
    return __real_pthread_setaffinity_np(thread, bytes, mask);
}

int __wrap_mf_current_cpu(void) { return made_up_cpu < 0 ? __real_mf_current_cpu() : made_up_cpu; }
int64_t __wrap_mf_nanoseconds(void) {
    return made_up_time ? made_up_time : __real_mf_nanoseconds();
}
// NOLINTEND(bugprone-reserved-identifier)

static void wait_until(atomic_int *counter, int value) {
    while (atomic_load(counter) < value) usleep(100);
}

static void move_to(int topology) {
    static mf_machine machines[TOPOLOGY_COUNT];
    if (!machines[topology].threads) made_up_machine(topology, &machines[topology]);
    mf_machine_known = &machines[topology];
}

/* A team with a task for each member, in which none ends before `awaited` have begun. */
typedef struct meeting {
    int size, awaited;
    atomic_int arrived;
    pthread_t caller;
} meeting;

static void attend(void *argument, int64_t index, int member) {
    (void)index, (void)member;
    meeting *m = argument;
    m->arrived++;
    wait_until(&m->arrived, m->awaited);
    if (!pthread_equal(pthread_self(), m->caller)) usleep(3000); /* so the caller must sleep */
}

static void *meet(void *argument) {
    meeting *m = argument;
    m->caller = pthread_self();
    mf_team_run(NULL, m->size, m->size, attend, m);
    return NULL;
}

static pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, body, argument), 0);
    return thread;
}

/* Sharing. These come first, while the pool is small. */

typedef struct long_job {
    atomic_int members[4]; /* whether each has had a task */
    atomic_bool is_over;
    atomic_int done;
} long_job;

enum { LONG_JOB_TASKS = 1 << 21 };

static void dawdle(void *argument, int64_t index, int member) {
    (void)index;
    long_job *job = argument;
    job->members[member] = 1;
    if (!job->is_over) usleep(500);
    job->done++;
}

static void *run_long_job(void *job) {
    mf_team_run(NULL, 4, LONG_JOB_TASKS, dawdle, job);
    return NULL;
}

/* The meeting cannot end without one of the three, and the long job outlasts the alarm. */
static void test_a_long_job_gives_up_workers_to_another_caller(void **state) {
    (void)state;
    assert_ok(mf_set_num_threads(4));
    long_job job = {0};
    pthread_t other = start_thread(run_long_job, &job);
    for (int i = 0; i < MF_COUNT(job.members); i++) wait_until(&job.members[i], 1);
    for (int round = 0; round < 5; round++) meet(&(meeting){.size = 2, .awaited = 2});
    assert_true(job.done < LONG_JOB_TASKS);
    job.is_over = true;
    pthread_join(other, NULL);
    assert_int_equal(job.done, LONG_JOB_TASKS);
    wait_until(&sleepers, 3);
    assert_int_equal(sleepers, 3);
}

static void test_callers_have_workers_at_the_same_time(void **state) {
    (void)state;
    enum { CALLERS = 4, SIZE = 3 };
    assert_ok(mf_set_num_threads(16));
    meeting meetings[CALLERS];
    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        meetings[i] = (meeting){.size = SIZE, .awaited = SIZE + 1};
        callers[i] = start_thread(meet, &meetings[i]);
        wait_until(&meetings[i].arrived, SIZE);
    }
    for (int i = 0; i < CALLERS; i++) meetings[i].arrived++;
    for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
    wait_until(&sleepers, CALLERS * (SIZE - 1));
    assert_int_equal(sleepers, CALLERS * (SIZE - 1));
}

/* Waking */

static void put_all_to_sleep(void) {
    meet(&(meeting){.size = WORKERS + 1, .awaited = WORKERS + 1});
    wait_until(&sleepers, WORKERS);
    system_calls = 0;
    wakes = 0;
}

static void test_the_caller_makes_few_system_calls_to_wake_all(void **state) {
    (void)state;
    for (int round = 0; round < 3; round++) {
        put_all_to_sleep();
        meet(&(meeting){.size = WORKERS + 1, .awaited = WORKERS + 1});
        assert_in_range(system_calls, 2, 8); /* since a product may have two phases */
        assert_true(wakes >= WORKERS);
    }
}

/* The caller may do the last task, but seven cannot be at theirs without six workers. */
static void test_one_late_worker_does_not_keep_the_rest_away(void **state) {
    (void)state;
    put_all_to_sleep();
    is_delayed = true;
    delays_next_sleeper = true;
    meeting m = {.size = 8, .awaited = 7};
    meet(&m);
    assert_false(delays_next_sleeper);
    assert_int_equal(m.arrived, 8);
    is_delayed = false;
}

static void multiply(int side) {
    mf_tensor a = mf_wrap(temporary((int64_t)side * side, 4), MF_F32, MF_SHAPE(side, side));
    mf_tensor out = mf_wrap(temporary((int64_t)side * side, 4), MF_F32, MF_SHAPE(side, side));
    assert_ok(mf_mm(&(mf_context){.threads = WORKERS + 1}, &out, &a, &a));
}

static void test_a_product_makes_few_system_calls(void **state) {
    (void)state;
    put_all_to_sleep();
    multiply(384);
    assert_in_range(system_calls, 2, 16);
}

static void do_nothing(void *argument, int64_t index, int member) {
    (void)argument, (void)index, (void)member;
}

static void test_a_brief_job_wakes_nobody_unless_it_follows_another(void **state) {
    (void)state;
    put_all_to_sleep();
    made_up_time = INT64_C(1) << 60;
    for (int round = 0; round < 3; round++) {
        made_up_time += 5000000;
        mf_team_run_job(NULL, 4, 4, do_nothing, NULL, true);
    }
    assert_int_equal(system_calls, 0);
    made_up_time += 50000;
    mf_team_run_job(NULL, 4, 4, do_nothing, NULL, true);
    assert_true(wakes > 0);
    made_up_time = 0;
}

static void test_each_further_thread_needs_more_work(void **state) {
    (void)state;
    const mf_context all = {.threads = MF_MAX_THREADS};
    double share = (double)mf_tuning_get()->thread_cycles;
    assert_int_equal(mf_team_size(&all, 1.9 * share), 1);
    assert_int_equal(mf_team_size(&all, 8 * share), 8);
    assert_in_range(mf_team_size(&all, 256 * share), 48, 128);
    assert_int_equal(mf_team_size(&all, 1e9), MF_MAX_THREADS);
}

/* Seats */

enum { MOST_TASKS = 256 };

typedef struct visit {
    int cpu; /* on which an executor runs all its calls, one after another */
    int count, indices[MOST_TASKS], members[MOST_TASKS];
} visit;

static void record(void *argument, int64_t index, int member) {
    visit *v = argument;
    v->indices[v->count] = (int)index;
    v->members[v->count++] = member;
}

static void run_on_one_cpu(void *user, int count, void (*task)(void *, int), void *argument) {
    made_up_cpu = ((const visit *)user)->cpu;
    for (int i = 0; i < count; i++) task(argument, i);
    made_up_cpu = -1;
}

/* CPU 93 is a hyperthread of core 29, which is under the fourth L3. */
static void test_a_thread_sits_and_helps_first_among_those_that_share_its_cache(void **state) {
    (void)state;
    move_to(TOPOLOGY_EPYC);
    visit v = {.cpu = 93};
    mf_team_run(&(mf_executor){run_on_one_cpu, &v}, 32, 64, record, &v);
    assert_int_equal(v.count, 64);
    assert_in_range(v.members[0], 12, 15);
    for (int i = 0; i < 8; i++) assert_in_range(v.indices[i], 24, 31);
}

static void test_slow_cores_come_last_and_start_with_fewer_tasks(void **state) {
    (void)state;
    move_to(TOPOLOGY_HYBRID);
    const mf_topology *topology = &mf_machine_get()->topology;
    assert_int_equal(mf_seat_team(topology, 6).seats[1], 0);
    mf_seating seating = mf_seat_team(topology, 24);
    mf_deal deal = mf_deal_tasks(&seating, 112);
    assert_int_equal(deal.each[0], 8);
    assert_int_equal(deal.each[1], 3);
    assert_int_equal(mf_fewest_members(&seating, 16), 8);

    /* CPU 20 is an E core. */
    visit v = {.cpu = 20};
    mf_team_run(&(mf_executor){run_on_one_cpu, &v}, 24, 112, record, &v);
    assert_int_equal(v.count, 112);
    assert_int_equal(v.members[0], 8);
    for (int i = 0; i < 3; i++) assert_int_equal(v.indices[i], 64 + i);
}

/* A P core starts its first task, and an E core comes meanwhile and does all that it will. */
typedef struct overlap {
    void (*task)(void *, int);
    void *team;
    int done[2]; /* by the P core and the E core */
} overlap;

static void let_slow_core_in(void *argument, int64_t index, int member) {
    (void)member;
    overlap *o = argument;
    o->done[made_up_cpu != 0]++;
    if (index != 0) return;
    made_up_cpu = 20;
    o->task(o->team, 8);
    made_up_cpu = 0;
}

static void run_fast_core(void *user, int count, void (*task)(void *, int), void *argument) {
    (void)count;
    *(overlap *)user = (overlap){task, argument, {0}};
    made_up_cpu = 0;
    task(argument, 0);
    made_up_cpu = -1;
}

static void test_a_slow_core_leaves_a_fast_one_its_last_tasks(void **state) {
    (void)state;
    move_to(TOPOLOGY_HYBRID);
    overlap o;
    mf_team_run(&(mf_executor){run_fast_core, &o}, 24, 112, let_slow_core_in, &o);
    assert_int_equal(o.done[0], 3);
    assert_int_equal(o.done[1], 109);
}

int main(void) {
    prepare_tests();
    alarm(HANG_SECONDS);
    move_to(TOPOLOGY_GRAVITON);
    const struct CMUnitTest tests[] = {
        TEST(test_a_long_job_gives_up_workers_to_another_caller),
        TEST(test_callers_have_workers_at_the_same_time),
        TEST(test_the_caller_makes_few_system_calls_to_wake_all),
        TEST(test_one_late_worker_does_not_keep_the_rest_away),
        TEST(test_a_product_makes_few_system_calls),
        TEST(test_a_brief_job_wakes_nobody_unless_it_follows_another),
        TEST(test_each_further_thread_needs_more_work),
        TEST(test_a_thread_sits_and_helps_first_among_those_that_share_its_cache),
        TEST(test_slow_cores_come_last_and_start_with_fewer_tasks),
        TEST(test_a_slow_core_leaves_a_fast_one_its_last_tasks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
