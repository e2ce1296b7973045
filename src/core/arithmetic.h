/* Arithmetic on sizes. */
#pragma once

#include <stdint.h>

static inline int64_t mf_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t mf_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t mf_abs(int64_t a) { return a < 0 ? -a : a; }

static inline void mf_swap(int64_t *a, int64_t *b) {
    int64_t kept = *a;
    *a = *b;
    *b = kept;
}

static inline int64_t mf_clamp(int64_t value, int64_t low, int64_t high) {
    return mf_max(low, mf_min(value, high));
}

/* For a >= 0 and b > 0. Small products are the common case, and they skip the division. */
static inline int64_t mf_divide_up(int64_t a, int64_t b) {
    if (b <= 0) __builtin_unreachable();
    return a <= b ? a > 0 : (a - 1) / b + 1;
}

static inline int64_t mf_round_up(int64_t a, int64_t b) { return mf_divide_up(a, b) * b; }

/* Where part `index` starts, when `total` is cut into `parts` that differ by at most 1. */
static inline int64_t mf_part_start(int64_t total, int64_t parts, int64_t index) {
    if (parts == 1) return index * total;
    return index * (total / parts) + mf_min(index, total % parts);
}

/* The same with the longer parts spread out, so that any run of parts is near its fair share. */
static inline int64_t mf_spread_start(int64_t total, int64_t parts, int64_t index) {
    if (total == parts) return index;
    return index * (total / parts) + index * (total % parts) / parts;
}

/* Adds a word to a hash, all of whose bits are then of use. */
static inline uint64_t mf_mix(uint64_t hash, uint64_t word) {
    hash = (hash + word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}
