/* Every scenario, with each of the system's allocations and each new thread refused in turn. The
 * linker sends the library's calls through the wrappers here. Each attempt is a process of its own,
 * which starts with no pool and no kept memory, and ends by running the library's destructors. */
#include "support/contexts.h"
#include "support/random.h"
#include "support/scenarios.h"
#include "support/tensors.h"
#include "support/testing.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4, CALLERS = 6, MOST_LIVE = 4096 };

typedef enum resource { MEMORY, THREAD, RESOURCE_COUNT } resource;

/* The parent fills in the first half, and the child the second. */
typedef struct attempt {
    const scenario *scenario;
    mf_tensor x;
    bool in_place;
    resource scarce;
    int64_t refused; /* counted from 1; 0 refuses none */
    bool lasting;    /* all later requests are refused too */

    int64_t requests[RESOURCE_COUNT];
    mf_status status;
    bool names_memory, changed_nothing;
    uint64_t digest;
    int leaks;
} attempt;

static attempt *current; /* in a child */
static bool refusing;
static void *live[MOST_LIVE];

static bool is_refused(resource wanted) {
    if (!refusing) return false;
    int64_t request = ++current->requests[wanted];
    return wanted == current->scarce && current->refused &&
           (request == current->refused || (current->lasting && request > current->refused));
}

static void replace_live(void *old, void *with) {
    for (int i = 0; current && i < MOST_LIVE; i++) {
        if (live[i] != old) continue;
        live[i] = with;
        return;
    }
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
__typeof__(posix_memalign) __real_posix_memalign, __wrap_posix_memalign;
__typeof__(free) __real_free, __wrap_free;
__typeof__(pthread_create) __real_pthread_create, __wrap_pthread_create;

int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes) {
    int error = is_refused(MEMORY) ? ENOMEM : __real_posix_memalign(memory, alignment, bytes);
    if (!error) replace_live(NULL, *memory);
    return error;
}

void __wrap_free(void *memory) {
    if (memory) replace_live(memory, NULL);
    __real_free(memory);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*function)(void *), void *argument) {
    return is_refused(THREAD) ? EAGAIN
                              : __real_pthread_create(thread, attributes, function, argument);
}
// NOLINTEND(bugprone-reserved-identifier)

/* With this priority it follows the library's. */
__attribute__((destructor(101))) static void count_leaks(void) {
    if (!current) return;
    current->leaks = 0;
    for (int i = 0; i < MOST_LIVE; i++) current->leaks += live[i] != NULL;
}

/* For a tensor with no gaps. */
static uint64_t digest_of(const mf_tensor *tensor) {
    uint64_t digest = 0;
    for (int64_t i = 0, bytes = span_bytes(tensor); i < bytes; i++)
        digest = (digest ^ ((const uint8_t *)tensor->data)[i]) * 0x100000001b3;
    return digest;
}

/* After a failure it tries again, which must work. */
static void *run_attempt(void *argument) {
    attempt *own = argument;
    const mf_context context = {.threads = THREADS};
    const mf_tensor start = own->in_place ? mf_transpose(&own->x, 0, 1) : (mf_tensor){0};
    mf_tensor out = start;
    uint64_t before = digest_of(&own->x);
    refusing = true;
    own->status = own->scenario->run(&context, &out, &own->x);
    refusing = false;
    own->names_memory = strstr(mf_error_message(), "out of memory") != NULL;
    own->changed_nothing = out.data == start.data && digest_of(&own->x) == before;
    if (own->status == MF_OK || own->scenario->run(&context, &out, &own->x) == MF_OK)
        own->digest = digest_of(&out);
    mf_free(&out);
    return NULL;
}

static attempt make_attempt(attempt wanted) {
    attempt *shared =
        mmap(NULL, sizeof wanted, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(shared != MAP_FAILED);
    *shared = wanted;
    shared->leaks = -1;
    clear_notes();
    note("%s%s, with %s %d refused%s\n", wanted.scenario->name, wanted.in_place ? " in place" : "",
         wanted.scarce == MEMORY ? "allocation" : "thread", (int)wanted.refused,
         wanted.lasting ? " and all later ones" : "");
    (void)fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        current = shared;
        pthread_join(start_on_small_stack(run_attempt, shared), NULL);
        exit(0);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    attempt made = *shared;
    assert_int_equal(munmap(shared, sizeof wanted), 0);
    assert_int_equal(made.leaks, 0);
    return made;
}

/* Returns how many requests the scenario makes. */
static int64_t refuse_each(attempt wanted) {
    attempt sound = make_attempt(wanted);
    assert_int_equal(sound.status, MF_OK);
    int64_t count = sound.requests[wanted.scarce];
    int64_t step = INSTRUMENTED && count > 50 ? 7 : 1;
    for (wanted.refused = 1; wanted.refused <= count; wanted.refused += step) {
        attempt made = make_attempt(wanted);
        assert_int_equal(made.digest, sound.digest);
        assert_int_equal(made.status, wanted.scarce == MEMORY ? MF_ERROR_MEMORY : MF_OK);
        assert_true(made.status == MF_OK || (made.names_memory && made.changed_nothing));
    }
    return count;
}

static mf_tensor new_input(void) {
    random_seed(first_seed());
    return random_dense(MF_BF16, MF_SHAPE(SCENARIO_SIDE, SCENARIO_SIDE));
}

static void test_each_allocation_may_fail(void **state) {
    (void)state;
    mf_tensor x = new_input();
    for (const scenario *each = scenarios; each->name; each++) {
        assert_true(refuse_each((attempt){.scenario = each, .x = x, .scarce = MEMORY}) > 0);
        if (each->keeps_shape)
            refuse_each((attempt){.scenario = each, .x = x, .in_place = true, .scarce = MEMORY});
    }
    finish_case();
}

static void test_each_thread_may_fail_to_start(void **state) {
    (void)state;
    mf_tensor x = new_input();
    int threaded = 0;
    for (const scenario *each = scenarios; each->name; each++)
        threaded +=
            refuse_each((attempt){.scenario = each, .x = x, .scarce = THREAD, .lasting = true}) > 0;
    print_message("%d scenarios start threads.\n", threaded);
    assert_true(threaded >= 10);
    finish_case();
}

typedef struct caller {
    const mf_tensor *x;
    uint64_t digest;
} caller;

static void *run_all(void *argument) {
    caller *own = argument;
    for (const scenario *each = scenarios; each->name; each++) {
        mf_tensor out = {0};
        if (each->draws) continue;
        if (each->run(&(mf_context){.threads = THREADS}, &out, own->x) != MF_OK) abort();
        own->digest = own->digest * 31 + digest_of(&out);
        mf_free(&out);
    }
    return NULL;
}

/* The last test, since it leaves this process with a pool. */
static void test_many_callers_on_small_stacks(void **state) {
    (void)state;
    mf_tensor x = new_input();
    caller callers[CALLERS];
    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        callers[i] = (caller){&x, 0};
        threads[i] = start_on_small_stack(run_all, &callers[i]);
    }
    for (int i = 0; i < CALLERS; i++) pthread_join(threads[i], NULL);
    caller alone = {&x, 0};
    run_all(&alone);
    for (int i = 0; i < CALLERS; i++) assert_int_equal(callers[i].digest, alone.digest);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_each_allocation_may_fail),
        TEST(test_each_thread_may_fail_to_start),
        TEST(test_many_callers_on_small_stacks),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
