/* From an item's number to the addresses of its elements. All of it is in 64 bits. */
#pragma once

#include "cuda/kernel/device.h"

#ifndef __CUDACC__
/* Granlund and Montgomery's multiplier, less its top bit, for a value from 1 to 2^63. */
static inline mf_divisor make_divisor(uint64_t value) {
    if (value == 0) __builtin_unreachable();
    int shift = value == 1 ? 0 : 64 - __builtin_clzll(value - 1);
    unsigned __int128 excess = (UINT64_C(1) << shift) - value;
    return (mf_divisor){value, (uint64_t)((excess << 64) / value) + 1, shift};
}
#endif

/* Divides a number below 2^63 in place, and returns the remainder. */
DEVICE int64_t divide(uint64_t *number, const mf_divisor *divisor) {
    uint64_t whole = *number;
    *number = (high_product(whole, divisor->multiplier) + whole) >> divisor->shift;
    return (int64_t)(whole - *number * divisor->value);
}

/* The offset of an item that is numbered over the axes from `axis` outwards. There is at least one.
 * Each operand divides afresh, since coordinates of any rank could not stay in registers. */
DEVICE int64_t outer_offset(const mf_launch *launch, const mf_launch_operand *operand, int axis,
                            uint64_t item) {
    int64_t offset = 0;
    DEVICE_NO_UNROLL
    for (; axis < launch->rank - 1; axis++)
        offset += divide(&item, &launch->counts[axis]) * operand->strides[axis];
    return offset + (int64_t)item * operand->strides[axis];
}

typedef struct position {
    uint64_t row; /* numbered over all the outer axes */
    int64_t column;
} position;

DEVICE position position_of(const mf_launch *launch, uint64_t item) {
    position at = {item, 0};
    at.column = divide(&at.row, &launch->counts[0]);
    return at;
}

DEVICE int64_t offset_of(const mf_launch *launch, const mf_launch_operand *operand, position at) {
    return at.column * operand->strides[0] + outer_offset(launch, operand, 1, at.row);
}
