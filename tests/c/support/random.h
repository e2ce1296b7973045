/* Seeded random numbers, and the loop that runs a property on many cases. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Restarts the stream. There is one, for the main thread. */
void random_seed(uint64_t seed);

uint64_t random_bits(void);

/* A whole number from `low` to `high`, both included. */
int64_t random_between(int64_t low, int64_t high);

/* An index below `count`. */
int random_index(int count);

/* True once in `count` times. */
bool random_one_in(int count);

/* Uniform from -1 to 1, with a full significand. */
double random_real(void);

/* Calls `property` `count` times, each time on a stream of its own.
 *
 * MATFUSE_TEST_SEED is the seed of the first case, and each later case adds 1, so the seed that a
 * failure prints makes that case the first. MATFUSE_TEST_SCALE multiplies every count. */
void for_each_case(int count, void (*property)(const void *argument), const void *argument);

/* The seed that the stream started from. */
uint64_t current_seed(void);

/* The seed of each property's first case. */
uint64_t first_seed(void);
