/* The table of element types, and scalars. */
#pragma once

#include "core/compiler.h"
#include "matfuse.h"

typedef enum mf_kind { MF_FLOAT, MF_COMPLEX, MF_SIGNED, MF_UNSIGNED } mf_kind;

typedef struct mf_type {
    const char *name;
    int size, alignment;
    mf_kind kind;
    mf_dtype accumulator; /* the type that its sums and other arithmetic are done in */
} mf_type;

enum { MF_TYPE_COUNT = MF_U64 + 1 };

extern MF_HIDDEN const mf_type mf_types[MF_TYPE_COUNT];

static inline bool mf_is_type(mf_dtype dtype) { return dtype > 0 && (int)dtype < MF_TYPE_COUNT; }
static inline bool mf_is_integer(mf_dtype dtype) { return mf_types[dtype].kind >= MF_SIGNED; }
MF_SHARED bool mf_is_complex(mf_dtype dtype) { return dtype == MF_C64 || dtype == MF_C128; }
MF_SHARED bool mf_is_fp8(mf_dtype dtype) { return dtype == MF_F8_E4M3FN || dtype == MF_F8_E5M2; }

/* A floating-point type that C has no arithmetic for. */
MF_SHARED bool mf_is_narrow_float(mf_dtype dtype) {
    return dtype == MF_F16 || dtype == MF_BF16 || mf_is_fp8(dtype);
}

/* f64, f32, bf16 or f16. In the others, wrapping or coarse rounding is part of the meaning. */
static inline bool mf_is_plain_float(mf_dtype dtype) {
    return mf_types[dtype].kind == MF_FLOAT && !mf_is_fp8(dtype);
}

/* The type of a complex number's parts. Any other type is its own. */
MF_SHARED mf_dtype mf_part_type(mf_dtype dtype) {
    return dtype == MF_C64 ? MF_F32 : dtype == MF_C128 ? MF_F64 : dtype;
}

/* As an integer: towards zero, and held to the range of 64 bits. NaN gives 0. */
MF_SHARED uint64_t mf_truncated(double value, bool is_unsigned) {
    if (value >= 0x1p63)
        return !is_unsigned ? INT64_MAX : value < 0x1p64 ? (uint64_t)value : UINT64_MAX;
    if (value >= -0x1p63) return (uint64_t)(int64_t)value;
    return value < 0 ? (uint64_t)INT64_MIN : 0;
}

/* A scalar, as arithmetic in some accumulator's type needs it. */
typedef struct mf_number {
    double real, imaginary;
    int64_t integer; /* for integer arithmetic, in which `real` is only close */
} mf_number;

static inline mf_number mf_whole_number(int value) { return (mf_number){(double)value, 0, value}; }

static inline mf_number mf_negated(mf_number number) {
    return (mf_number){-number.real, -number.imaginary, (int64_t)(0 - (uint64_t)number.integer)};
}

static inline bool mf_number_is(mf_number number, int value) {
    return number.real == value && number.imaginary == 0;
}

/* Reads a real scalar into `value`, which keeps its default if the scalar is not given. */
mf_status mf_read_real(const char *function, const char *name, const mf_scalar *scalar,
                       double *value);

/* The same for arithmetic in `dtype`. For integers a fraction is dropped. */
mf_status mf_read_number(const char *function, const char *name, const mf_scalar *scalar,
                         mf_dtype dtype, mf_number *number);
