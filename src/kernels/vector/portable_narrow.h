/* The portable operations on elements narrower than a lane. */
#pragma once

#include "rounding.h"

#include <string.h>

typedef int16_t signed_halves __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef int8_t signed_bytes __attribute__((vector_size(VECTOR_BYTES / 4)));

MF_INLINE vector_halves vector_widen_8_to_halves(const void *from) {
    signed_bytes bytes;
    memcpy(&bytes, from, sizeof bytes);
    return (vector_halves) __builtin_convertvector(bytes, signed_halves);
}

MF_INLINE vector_bits vector_widen_16(const void *from, bool is_signed) {
    vector_halves halves;
    memcpy(&halves, from, sizeof halves);
    return is_signed ? (vector_bits) __builtin_convertvector((signed_halves)halves, vector_integers)
                     : __builtin_convertvector(halves, vector_bits);
}

MF_INLINE vector_bits vector_widen_8(const void *from, bool is_signed) {
    vector_halves halves = vector_widen_8_to_halves(from);
    return vector_widen_16(&halves, true) & (is_signed ? ~0U : 0xff);
}

MF_INLINE vector_bits vector_widen_8_to_pairs(const void *from, bool is_signed) {
    vector_halves halves[2] = {vector_widen_8_to_halves(from),
                               vector_widen_8_to_halves((const char *)from + LANES)};
    return (vector_bits)vector_load(halves) & (is_signed ? ~0U : 0xff00ff);
}

LANE_BY_LANE vector_bits vector_interleave_16(const vector rows[2]) {
    return vector_widen_16(&rows[0], false) | vector_widen_16(&rows[1], false) << 16;
}

LANE_BY_LANE vector_bits vector_interleave_8(const vector rows[4]) {
    vector_bits words = {0};
    for (int i = 0; i < 4; i++) words |= vector_widen_8(&rows[i], false) << 8 * i;
    return words;
}

MF_INLINE vector_bits vector_to_bf16(vector first, vector second) {
    vector_halves halves[2] = {
        __builtin_convertvector(round_number_to_bf16(first), vector_halves),
        __builtin_convertvector(round_number_to_bf16(second), vector_halves)};
    return (vector_bits)vector_load(halves);
}

LANE_BY_LANE vector_bits vector_sums_to_bf16(vector first, vector second) {
    vector_halves halves[2] = {__builtin_convertvector(round_to_bf16(first), vector_halves),
                               __builtin_convertvector(round_to_bf16(second), vector_halves)};
    return (vector_bits)vector_load(halves);
}

MF_INLINE void vector_store_halves(void *to, vector_halves halves, int count) {
    memcpy(to, &halves, 2 * (size_t)count);
}

MF_INLINE vector_halves vector_half(vector_bits both, int half) {
    vector_halves halves[2];
    memcpy(halves, &both, sizeof halves);
    return halves[half];
}

MF_INLINE bool vector_has_nan(vector first, vector second) {
    // NOLINTNEXTLINE(misc-redundant-expression)
    vector_integers unordered = (first != first) | (second != second);
    int32_t any = 0;
    for (int i = 0; i < LANES; i++) any |= unordered[i];
    return any;
}

LANE_BY_LANE vector vector_from_f16(vector_halves halves) {
    vector_bits code = __builtin_convertvector(halves, vector_bits);
    vector_integers magnitude = (vector_integers)code & 0x7fff;
    vector_bits shifted = (vector_bits)magnitude << 13;
    vector subnormal = __builtin_convertvector(magnitude, vector) * 0x1p-24F;
    vector_bits bits =
        select_bits(magnitude < 0x400, (vector_bits)subnormal, shifted + ((127 - 15) << 23));
    bits = select_bits(magnitude >= 0x7c00, shifted | 0x7f800000, bits);
    return (vector)(bits | ((code >> 15) << 31));
}

LANE_BY_LANE vector_halves vector_to_f16(vector value) {
    return __builtin_convertvector(
        round_to_format(value, (float_format){16, 10, 0x7bff, 0x7e00}, false), vector_halves);
}

/* The `bits` that start at bit `first` of each lane, extended with their sign. */
MF_INLINE vector_bits signed_field(vector_bits lanes, int first, int bits) {
    return (vector_bits)((vector_integers)(lanes << (32 - first - bits)) >> (32 - bits));
}

#if VECTOR_BYTES == 16
MF_INLINE
#else
LANE_BY_LANE
#endif
vector_bits vector_dot_pairs(vector_bits a, vector_bits b, vector_bits sums) {
    return sums + signed_field(a, 0, 16) * signed_field(b, 0, 16) +
           signed_field(a, 16, 16) * signed_field(b, 16, 16);
}

LANE_BY_LANE vector_bits vector_look_up(const uint8_t table[16], vector_bits bytes) {
    uint8_t *each = (uint8_t *)&bytes;
    for (int i = 0; i < VECTOR_BYTES; i++) each[i] = table[each[i]];
    return bytes;
}

MF_INLINE void vector_narrow_8(void *to, vector_bits lanes) {
    vector_bytes bytes = __builtin_convertvector(lanes, vector_bytes);
    memcpy(to, &bytes, sizeof bytes);
}
