/* A host that loads the libraries, uses their threads, and unloads them. BLAS_FILE and LIBRARY_FILE
 * are their paths. */
#include "matfuse/cblas.h"

#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

enum { SIDE = 192, ROUNDS = 5 };

static int count_threads(void) {
    DIR *folder = opendir("/proc/self/task");
    assert_non_null(folder);
    int count = 0;
    for (struct dirent *entry; (entry = readdir(folder));) count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

/* A thread that has been joined may stay listed for a moment. */
static int settled_threads(int most) {
    for (int i = 0; i < 5000 && count_threads() > most; i++) usleep(1000);
    return count_threads();
}

/* Returns how many threads there were meanwhile. */
static int load_use_and_unload(void) {
    static float ones[SIDE * SIDE];
    static float result[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++) ones[i] = result[i] = 1;
    void *library = dlopen(BLAS_FILE, RTLD_NOW);
    assert_non_null(library);
    __typeof__(cblas_sgemm) *sgemm = (__typeof__(cblas_sgemm) *)dlsym(library, "cblas_sgemm");
    sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, SIDE, SIDE, SIDE, 1, ones, SIDE, ones, SIDE, 1,
          result, SIDE);
    for (int i = 0; i < SIDE * SIDE; i++) assert_true(result[i] == SIDE + 1);
    int threads = count_threads();
    assert_int_equal(dlclose(library), 0);
    assert_null(dlopen(LIBRARY_FILE, RTLD_NOW | RTLD_NOLOAD));
    return threads;
}

static size_t bytes_in_use(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static void test_unloading_leaves_no_thread_and_no_memory(void **state) {
    (void)state;
    assert_int_equal(setenv("MATFUSE_NUM_THREADS", "3", true), 0);
    /* A sanitizer may start a thread of its own along with the first. */
    int threads = load_use_and_unload() - 2;
    size_t bytes = bytes_in_use();
    for (int round = 0; round < ROUNDS; round++) {
        assert_int_equal(settled_threads(threads), threads);
        assert_int_equal(load_use_and_unload(), threads + 2);
    }
    assert_true(bytes_in_use() < bytes + (64 << 10));
}

static void test_no_fork_handler_outlives_the_library(void **state) {
    (void)state;
    load_use_and_unload();
    pid_t child = fork();
    if (child == 0) _exit(0);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

typedef struct caller {
    __typeof__(cblas_sgemm) *sgemm;
    pthread_barrier_t barrier;
    float result;
} caller;

static void *call_and_outlive(void *argument) {
    caller *self = argument;
    for (int i = 0; i < ROUNDS; i++)
        self->sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, 1, 1, 1, 1, &(float){2}, 1,
                    &(float){3}, 1, 1, &self->result, 1);
    for (int i = 0; i < 2; i++) pthread_barrier_wait(&self->barrier);
    return NULL;
}

/* Its exit would give its plan cache back to the library. */
static void test_a_calling_thread_may_outlive_the_library(void **state) {
    (void)state;
    void *library = dlopen(BLAS_FILE, RTLD_NOW);
    assert_non_null(library);
    caller self = {.sgemm = (__typeof__(cblas_sgemm) *)dlsym(library, "cblas_sgemm")};
    pthread_t thread;
    assert_int_equal(pthread_barrier_init(&self.barrier, NULL, 2), 0);
    assert_int_equal(pthread_create(&thread, NULL, call_and_outlive, &self), 0);
    pthread_barrier_wait(&self.barrier);
    assert_int_equal(dlclose(library), 0);
    assert_null(dlopen(LIBRARY_FILE, RTLD_NOW | RTLD_NOLOAD));
    pthread_barrier_wait(&self.barrier);
    assert_int_equal(pthread_join(thread, NULL), 0);
    pthread_barrier_destroy(&self.barrier);
    assert_true(self.result == 6 * ROUNDS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_unloading_leaves_no_thread_and_no_memory),
        cmocka_unit_test(test_no_fork_handler_outlives_the_library),
        cmocka_unit_test(test_a_calling_thread_may_outlive_the_library),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
