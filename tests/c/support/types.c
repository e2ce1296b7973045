#include "types.h"

#include "random.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* In the order of mf_dtype. */
const element_type element_types[TYPE_COUNT] = {
    {MF_F32, KIND_FLOAT, 4, MF_F32, MF_F32, 24, FLT_MIN, FLT_MAX},
    {MF_F64, KIND_FLOAT, 8, MF_F64, MF_F64, 53, DBL_MIN, DBL_MAX},
    {MF_F16, KIND_FLOAT, 2, MF_F16, MF_F32, 11, 0x1p-14, 65504},
    {MF_BF16, KIND_FLOAT, 2, MF_BF16, MF_F32, 8, FLT_MIN, 0x1.fep127},
    {MF_C64, KIND_COMPLEX, 8, MF_F32, MF_C64, 24, FLT_MIN, FLT_MAX},
    {MF_C128, KIND_COMPLEX, 16, MF_F64, MF_C128, 53, DBL_MIN, DBL_MAX},
    {MF_I8, KIND_SIGNED, 1, MF_I8, .accumulator = MF_I32},
    {MF_U8, KIND_UNSIGNED, 1, MF_U8, .accumulator = MF_I32},
    {MF_I16, KIND_SIGNED, 2, MF_I16, .accumulator = MF_I32},
    {MF_I32, KIND_SIGNED, 4, MF_I32, .accumulator = MF_I32},
    {MF_I64, KIND_SIGNED, 8, MF_I64, .accumulator = MF_I64},
    {MF_F8_E4M3FN, KIND_FLOAT, 1, MF_F8_E4M3FN, MF_F32, 4, 0x1p-6, 448},
    {MF_F8_E5M2, KIND_FLOAT, 1, MF_F8_E5M2, MF_F32, 3, 0x1p-14, 57344},
    {MF_U16, KIND_UNSIGNED, 2, MF_U16, .accumulator = MF_I32},
    {MF_U32, KIND_UNSIGNED, 4, MF_U32, .accumulator = MF_U32},
    {MF_U64, KIND_UNSIGNED, 8, MF_U64, .accumulator = MF_U64},
};

const element_type *type_of(mf_dtype dtype) {
    if (dtype < MF_F32 || (int)dtype > TYPE_COUNT) abort();
    return &element_types[dtype - MF_F32];
}

mf_dtype random_type(unsigned types) {
    for (int skipped = random_index(__builtin_popcount(types)); skipped; skipped--)
        types &= types - 1;
    return (mf_dtype)__builtin_ctz(types);
}

double roundoff_of(mf_dtype dtype) { return ldexp(1, -type_of(dtype)->digits); }

uint64_t load_integer(mf_dtype dtype, const void *element) {
    bool is_signed = type_of(dtype)->kind == KIND_SIGNED;
    switch (type_of(dtype)->size) {
    case 1: return is_signed ? (uint64_t)(*(const int8_t *)element) : *(const uint8_t *)element;
    case 2: return is_signed ? (uint64_t)(*(const int16_t *)element) : *(const uint16_t *)element;
    case 4: return is_signed ? (uint64_t)(*(const int32_t *)element) : *(const uint32_t *)element;
    default: return *(const uint64_t *)element;
    }
}

void store_bits(mf_dtype dtype, void *element, uint64_t bits) {
    switch (type_of(dtype)->size) {
    case 1: *(uint8_t *)element = (uint8_t)bits; break;
    case 2: *(uint16_t *)element = (uint16_t)bits; break;
    case 4: memcpy(element, &(uint32_t){(uint32_t)bits}, 4); break;
    default: memcpy(element, &bits, 8);
    }
}

static uint64_t bits_of(double value) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* ilogb and ldexp for normal numbers, which fill a large tensor many times sooner than libm's. */
static int exponent_of(double value) { return (int)(bits_of(value) >> 52) - 1023; }

static double power_of_two(int exponent) {
    double value = 0;
    memcpy(&value, &(uint64_t){(uint64_t)(exponent + 1023) << 52}, sizeof value);
    return value;
}

/* A narrow float's codes count its magnitudes in order, with as many for each power of two as
 * there are subnormal ones. The first code past the largest is infinity, or e4m3fn's NaN. */
static uint64_t code_of_magnitude(const element_type *type, double magnitude) {
    int lowest = exponent_of(type->smallest_normal);
    int exponent = magnitude < type->smallest_normal ? lowest : exponent_of(magnitude);
    double units = magnitude * power_of_two(type->digits - 1 - exponent);
    double nearest = (units + 0x1p52) - 0x1p52;
    return ((uint64_t)(exponent - lowest) << (type->digits - 1)) + (uint64_t)(int64_t)nearest;
}

static uint64_t sign_bit(const element_type *type) { return UINT64_C(1) << (8 * type->size - 1); }

static uint64_t encode(const element_type *type, double value) {
    uint64_t overflow = code_of_magnitude(type, type->largest) + 1;
    uint64_t code =
        fabs(value) < 2 * type->largest ? code_of_magnitude(type, fabs(value)) : overflow;
    if (code > overflow) code = overflow;
    if (isnan(value)) code = sign_bit(type) - 1;
    return code | (bits_of(value) >> 63) * sign_bit(type);
}

static double decode(const element_type *type, uint64_t code) {
    int64_t count = INT64_C(1) << (type->digits - 1);
    int64_t place = (int64_t)(code & (sign_bit(type) - 1));
    int binade = place < count ? 0 : (int)(place >> (type->digits - 1)) - 1;
    double magnitude = (double)(place - binade * count) * type->smallest_normal *
                       power_of_two(binade + 1 - type->digits);
    if (magnitude > type->largest) magnitude = place % count ? NAN : INFINITY;
    return copysign(magnitude, 0.5 - (double)(code >= sign_bit(type)));
}

double load(mf_dtype dtype, const void *element) {
    const element_type *type = type_of(dtype);
    if (type->part == MF_F32) return *(const float *)element;
    if (type->part == MF_F64) return *(const double *)element;
    uint64_t bits = load_integer(dtype, element);
    if (type->kind == KIND_FLOAT) return decode(type, bits);
    return type->kind == KIND_SIGNED ? (double)(int64_t)bits : (double)bits;
}

void store(mf_dtype dtype, void *element, double value) {
    const element_type *type = type_of(dtype);
    if (type->kind == KIND_COMPLEX) memset(element, 0, (size_t)type->size);
    if (type->part == MF_F32)
        *(float *)element = (float)value;
    else if (type->part == MF_F64)
        *(double *)element = value;
    else if (type->kind == KIND_FLOAT)
        store_bits(dtype, element, encode(type, value));
    else
        store_bits(dtype, element, isfinite(value) ? (uint64_t)(int64_t)value : UINT64_MAX);
}

double rounded_to(mf_dtype dtype, double value) {
    union {
        float f32;
        double parts[2];
        uint16_t half;
    } element;
    store(dtype, &element, value);
    return load(dtype, &element);
}
