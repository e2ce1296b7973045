#include "random.h"

#include <math.h>
#include <stdlib.h>

static uint64_t seed_in_use;
static uint64_t state;

/* SplitMix64, for which neighbouring seeds give unrelated streams. */
uint64_t random_bits(void) {
    state += 0x9e3779b97f4a7c15;
    uint64_t bits = (state ^ state >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

void random_seed(uint64_t seed) { seed_in_use = state = seed; }

int64_t random_between(int64_t low, int64_t high) {
    return low + (int64_t)(random_bits() % (uint64_t)(high - low + 1));
}

int random_index(int count) { return (int)random_between(0, count - 1); }

bool random_one_in(int count) { return random_index(count) == 0; }

double random_real(void) { return (double)(int64_t)random_bits() * 0x1p-63; }

uint64_t current_seed(void) { return seed_in_use; }

uint64_t first_seed(void) {
    const char *text = getenv("MATFUSE_TEST_SEED");
    return text ? strtoull(text, NULL, 10) : 1;
}

void for_each_case(int count, void (*property)(const void *argument), const void *argument) {
    const char *text = getenv("MATFUSE_TEST_SCALE");
    double scale = text ? strtod(text, NULL) : 1;
    uint64_t total = (uint64_t)fmax(1, ceil(count * scale));
    for (uint64_t i = 0; i < total; i++) {
        random_seed(first_seed() + i);
        property(argument);
    }
}
