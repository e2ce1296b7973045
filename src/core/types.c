#include "core/types.h"

#include "core/error.h"

const mf_type mf_types[MF_TYPE_COUNT] = {
    [MF_DTYPE_NONE] = {"none", 0, 1, MF_FLOAT, MF_DTYPE_NONE},
    [MF_F32] = {"f32", 4, 4, MF_FLOAT, MF_F32},
    [MF_F64] = {"f64", 8, 8, MF_FLOAT, MF_F64},
    [MF_F16] = {"f16", 2, 2, MF_FLOAT, MF_F32},
    [MF_BF16] = {"bf16", 2, 2, MF_FLOAT, MF_F32},
    [MF_F8_E4M3FN] = {"f8_e4m3fn", 1, 1, MF_FLOAT, MF_F32},
    [MF_F8_E5M2] = {"f8_e5m2", 1, 1, MF_FLOAT, MF_F32},
    [MF_C64] = {"c64", 8, 4, MF_COMPLEX, MF_C64},
    [MF_C128] = {"c128", 16, 8, MF_COMPLEX, MF_C128},
    [MF_I8] = {"i8", 1, 1, MF_SIGNED, MF_I32},
    [MF_I16] = {"i16", 2, 2, MF_SIGNED, MF_I32},
    [MF_I32] = {"i32", 4, 4, MF_SIGNED, MF_I32},
    [MF_I64] = {"i64", 8, 8, MF_SIGNED, MF_I64},
    [MF_U8] = {"u8", 1, 1, MF_UNSIGNED, MF_I32},
    [MF_U16] = {"u16", 2, 2, MF_UNSIGNED, MF_I32},
    [MF_U32] = {"u32", 4, 4, MF_UNSIGNED, MF_I32},
    [MF_U64] = {"u64", 8, 8, MF_UNSIGNED, MF_I64},
};

size_t mf_dtype_size(mf_dtype dtype) {
    return mf_is_type(dtype) ? (size_t)mf_types[dtype].size : 0;
}

const char *mf_dtype_name(mf_dtype dtype) {
    return mf_is_type(dtype) || dtype == MF_DTYPE_NONE ? mf_types[dtype].name : "invalid";
}

mf_scalar mf_integer(int64_t value) {
    return (mf_scalar){.kind = MF_SCALAR_INTEGER, .integer = value};
}

mf_scalar mf_real(double value) { return (mf_scalar){.kind = MF_SCALAR_REAL, .real = value}; }

mf_scalar mf_complex(double real, double imaginary) {
    return (mf_scalar){.kind = MF_SCALAR_COMPLEX, .real = real, .imaginary = imaginary};
}

mf_status mf_read_real(const char *function, const char *name, const mf_scalar *scalar,
                       double *value) {
    switch (scalar->kind) {
    case MF_SCALAR_NONE: return MF_OK;
    case MF_SCALAR_INTEGER: *value = (double)scalar->integer; return MF_OK;
    case MF_SCALAR_REAL: *value = scalar->real; return MF_OK;
    case MF_SCALAR_COMPLEX:
        if (scalar->imaginary != 0)
            return MF_FAIL(MF_ERROR_TYPE, function,
                           "%s is the complex number %g%+gi, but must be real", name, scalar->real,
                           scalar->imaginary);
        *value = scalar->real;
        return MF_OK;
    }
    return MF_FAIL(MF_ERROR_VALUE, function, "%s has the unknown scalar kind %d", name,
                   (int)scalar->kind);
}

mf_status mf_read_number(const char *function, const char *name, const mf_scalar *scalar,
                         mf_dtype dtype, mf_number *number) {
    if (scalar->kind == MF_SCALAR_NONE) return MF_OK;
    if (scalar->kind == MF_SCALAR_COMPLEX && mf_is_complex(dtype)) {
        *number = (mf_number){scalar->real, scalar->imaginary, 0};
        return MF_OK;
    }
    double real = 0;
    MF_TRY(mf_read_real(function, name, scalar, &real));
    *number = (mf_number){real, 0, 0};
    if (!mf_is_integer(dtype)) return MF_OK;
    if (scalar->kind != MF_SCALAR_INTEGER && !(real >= -0x1p63 && real < 0x1p63))
        return MF_FAIL(MF_ERROR_VALUE, function, "%s is %g, which is out of range for integers",
                       name, real);
    number->integer = scalar->kind == MF_SCALAR_INTEGER ? scalar->integer : (int64_t)real;
    number->real = (double)number->integer;
    return MF_OK;
}
