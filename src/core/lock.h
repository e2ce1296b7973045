/* The library's one lock, for lists that the whole process shares. It is held only while their
 * links change, so never round an allocator's call. It is safe across fork. */
#pragma once

#include <stdbool.h>

void mf_lock(void);
bool mf_try_lock(void);
void mf_unlock(void);
