#include "cpu/platform/linux.h"

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool read_process_mask(mf_cpu_mask mask) {
    mf_cpu_mask main_thread;
    if (sched_getaffinity(0, sizeof(mf_cpu_mask), mask) != 0) return false;
    if (sched_getaffinity(getpid(), sizeof main_thread, main_thread) != 0) return true;
    CPU_OR_S(sizeof(mf_cpu_mask), mask, mask, main_thread);
    mf_add_openmp_places(main_thread, mask);
    return true;
}

void mf_allowed_cpus(mf_cpu_mask mask) {
    if (read_process_mask(mask) && CPU_COUNT_S(sizeof(mf_cpu_mask), mask) > 0) return;
    CPU_ZERO_S(sizeof(mf_cpu_mask), mask);
    CPU_SET_S(0, sizeof(mf_cpu_mask), mask);
    for (long cpu = sysconf(_SC_NPROCESSORS_ONLN) - 1; cpu > 0; cpu--)
        CPU_SET_S(cpu, sizeof(mf_cpu_mask), mask);
}

#if defined(__aarch64__)
bool mf_has_dot_product(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
bool mf_has_i8mm(void) { return getauxval(AT_HWCAP2) & HWCAP2_I8MM; }
#endif

int mf_current_cpu(void) { return sched_getcpu(); }

void mf_thread_prepare(pthread_t thread, const char *name) {
    mf_cpu_mask mask;
    if (read_process_mask(mask)) pthread_setaffinity_np(thread, sizeof mask, mask);
    pthread_setname_np(thread, name);
}

/* From <linux/futex.h>, which is not installed with every C library. */
enum { WAIT_PRIVATE = 128, WAKE_PRIVATE = 129 };

void mf_futex_wait(atomic_uint *word, unsigned value) {
    syscall(SYS_futex, word, WAIT_PRIVATE, value, NULL, NULL, 0);
}

void mf_futex_wake(atomic_uint *word) { syscall(SYS_futex, word, WAKE_PRIVATE, 1, NULL, NULL, 0); }

/* The scheduler tends to put a woken thread on the waker's CPU, where it waits for a whole time
 * slice. The choice is made inside the wake call, so the mask need be narrow only during that. */
void mf_futex_wake_elsewhere(atomic_uint *word, pthread_t thread) {
    mf_cpu_mask mask;
    int cpu = sched_getcpu();
    bool narrowed = cpu >= 0 && pthread_getaffinity_np(thread, sizeof mask, mask) == 0 &&
                    CPU_ISSET_S(cpu, sizeof mask, mask);
    if (narrowed) {
        CPU_CLR_S(cpu, sizeof mask, mask);
        narrowed = pthread_setaffinity_np(thread, sizeof mask, mask) == 0; /* not if it is empty */
    }
    mf_futex_wake(word);
    if (narrowed) {
        CPU_SET_S(cpu, sizeof mask, mask);
        pthread_setaffinity_np(thread, sizeof mask, mask);
    }
}

static void advise_whole_pages(void *memory, size_t bytes, size_t page, int advice) {
    size_t skipped = -(uintptr_t)memory % page;
    if (bytes < skipped + page) return;
    madvise((char *)memory + skipped, (bytes - skipped) / page * page, advice);
}

void mf_advise_huge_pages(void *memory, size_t bytes) {
    advise_whole_pages(memory, bytes, MF_HUGE_PAGE, MADV_HUGEPAGE);
}

void mf_discard_pages(void *memory, size_t bytes) {
    advise_whole_pages(memory, bytes, (size_t)sysconf(_SC_PAGESIZE), MADV_DONTNEED);
}
