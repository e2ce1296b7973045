#include "core/types.h"

#include "core/error.h"

const mf_type mf_types[MF_TYPE_COUNT] = {
    [MF_DTYPE_NONE] = {"none", 0},
    [MF_F32] = {"f32", 4},
    [MF_F64] = {"f64", 8},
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
