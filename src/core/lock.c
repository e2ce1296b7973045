#include "core/lock.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void mf_lock(void) { pthread_mutex_lock(&lock); }
bool mf_try_lock(void) { return pthread_mutex_trylock(&lock) == 0; }
void mf_unlock(void) { pthread_mutex_unlock(&lock); }

/* A child of fork must not find the lock held by a thread that it lacks. */
__attribute__((constructor)) static void prepare_for_fork(void) {
    (void)pthread_atfork(mf_lock, mf_unlock, mf_unlock);
}
