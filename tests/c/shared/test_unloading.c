/* A host that loads the libraries, uses their threads, and unloads them. BLAS_FILE and LIBRARY_FILE
 * are their paths. */
#include "matfuse/cblas.h"

#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_unloading_leaves_no_thread_and_no_memory),
        cmocka_unit_test(test_no_fork_handler_outlives_the_library),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
