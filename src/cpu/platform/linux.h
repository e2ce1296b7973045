/* The calls that only Linux has. None fails: if the system refuses, each has a safe result. */
#pragma once

#include "cpu/platform/places.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* The CPUs that the process may run on, at least 1. Each thread has an affinity mask of its own,
 * so this joins the caller's with the main thread's: one pinned thread does not speak for all.
 * Where OpenMP has pinned the main thread to one of its places, the others count too. */
void mf_allowed_cpus(mf_cpu_mask mask);

#if defined(__aarch64__)
/* Whether every core has the dot product of bytes, and the product of their matrices. */
bool mf_has_dot_product(void);
bool mf_has_i8mm(void);
#endif

/* The CPU that the caller is on, or -1. */
int mf_current_cpu(void);

/* Names a new thread, in at most 15 characters, and lets it use all the process's CPUs. */
void mf_thread_prepare(pthread_t thread, const char *name);

/* Sleeps until woken, unless `word` differs from `value`. It may return early. */
void mf_futex_wait(atomic_uint *word, unsigned value);

/* Wakes one thread that sleeps on `word`. */
void mf_futex_wake(atomic_uint *word);

/* Wakes `thread`, which sleeps on `word`, on a CPU other than the caller's if it may use one. */
void mf_futex_wake_elsewhere(atomic_uint *word, pthread_t thread);

enum { MF_HUGE_PAGE = 2 << 20 };

/* Asks for huge pages under the part of this memory that they fit in. */
void mf_advise_huge_pages(void *memory, size_t bytes);

/* Gives the system the whole pages within this memory, whose contents are lost. */
void mf_discard_pages(void *memory, size_t bytes);
