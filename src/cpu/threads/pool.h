/* The process's one pool of worker threads. */
#pragma once

#include <stdbool.h>

/* Offers work(argument, member) to one worker for each member from 1 to size - 1, runs it as member
 * 0, and returns when every worker that took the offer has finished. A worker may be too late or
 * may not exist, so member 0 must be able to do everything. Returns false, having run nothing, if
 * the pool is in use. */
bool mf_pool_run(int size, void (*work)(void *argument, int member), void *argument);
