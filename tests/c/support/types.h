/* The element types, in plain scalar code. Tests reach elements only through this table. */
#pragma once

#include "matfuse.h"

typedef enum type_kind { KIND_FLOAT, KIND_COMPLEX, KIND_SIGNED, KIND_UNSIGNED } type_kind;

typedef struct element_type {
    mf_dtype dtype;
    type_kind kind;
    int size;
    mf_dtype part;        /* the type itself, unless it is complex */
    mf_dtype accumulator; /* the type of the sums of its products */
    int digits;           /* in a floating-point significand, with the hidden one */
    double smallest_normal, largest;
} element_type;

enum { TYPE_COUNT = 16 };

extern const element_type element_types[TYPE_COUNT];

const element_type *type_of(mf_dtype dtype);

/* Sets of types. */
#define TYPE(dtype) (1U << (dtype))
enum {
    F32_AND_F64 = TYPE(MF_F32) | TYPE(MF_F64),
    HALF_TYPES = TYPE(MF_F16) | TYPE(MF_BF16),
    FP8_TYPES = TYPE(MF_F8_E4M3FN) | TYPE(MF_F8_E5M2),
    COMPLEX_TYPES = TYPE(MF_C64) | TYPE(MF_C128),
    BYTE_TYPES = TYPE(MF_I8) | TYPE(MF_U8),
    LONG_INTEGER_TYPES = TYPE(MF_I32) | TYPE(MF_U32) | TYPE(MF_I64) | TYPE(MF_U64),
    INTEGER_TYPES = BYTE_TYPES | TYPE(MF_I16) | TYPE(MF_U16) | LONG_INTEGER_TYPES,
    F32_OR_NARROWER = TYPE(MF_F32) | HALF_TYPES | FP8_TYPES,
    QUANTIZABLE_TYPES = F32_AND_F64 | HALF_TYPES,
    FLOATING_TYPES = F32_AND_F64 | HALF_TYPES | FP8_TYPES | COMPLEX_TYPES,
    EVERY_TYPE = FLOATING_TYPES | INTEGER_TYPES,
};

static inline bool is_in(mf_dtype dtype, unsigned types) { return TYPE(dtype) & types; }

mf_dtype random_type(unsigned types);

static inline int alignment_of(mf_dtype dtype) { return type_of(type_of(dtype)->part)->size; }

/* The relative error of one rounding to a floating-point type. */
double roundoff_of(mf_dtype dtype);

/* An element's value, or its real part. */
double load(mf_dtype dtype, const void *element);

/* Rounds to nearest even, and overflows to infinity, or to NaN where there is none. An integer
 * drops the fraction and wraps, and has every bit set in the place of a NaN or an infinity. */
void store(mf_dtype dtype, void *element, double value);

/* What load gives after store. */
double rounded_to(mf_dtype dtype, double value);

/* An integer element, extended to 64 bits with its sign or with zeros. */
uint64_t load_integer(mf_dtype dtype, const void *element);

/* Keeps the low bits. It stores the code of any type of up to 64 bits. */
void store_bits(mf_dtype dtype, void *element, uint64_t bits);
