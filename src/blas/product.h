/* The one product that every routine is a case of. */
#pragma once

#include "core/compiler.h"
#include "matfuse.h"

#include <complex.h>
#include <string.h>

/* Strides are in elements. `next` leads to the following product's matrix. */
typedef struct mf_blas_matrix {
    char *data;
    int64_t row, column, next;
    bool conjugate;
} mf_blas_matrix;

/* c = alpha * a @ b + beta * c, `count` times. */
typedef struct mf_blas_product {
    mf_dtype dtype;
    int64_t count, m, n, k;
    mf_blas_matrix a, b, c;
    double complex alpha, beta;
} mf_blas_product;

static inline bool mf_blas_is_complex(mf_dtype dtype) {
    return dtype == MF_C64 || dtype == MF_C128;
}

static inline bool mf_blas_is_single(mf_dtype dtype) { return dtype == MF_F32 || dtype == MF_C64; }

static inline int64_t mf_blas_size(mf_dtype dtype) {
    return (int64_t)(mf_blas_is_single(dtype) ? 4 : 8) << mf_blas_is_complex(dtype);
}

/* `from` needs no alignment. */
MF_INLINE double complex mf_blas_load(mf_dtype dtype, const void *from) {
    float complex narrow = 0;
    double complex wide = 0;
    if (dtype == MF_F32) memcpy(&narrow, from, sizeof(float));
    if (dtype == MF_C64) memcpy(&narrow, from, sizeof narrow);
    if (dtype == MF_F64) memcpy(&wide, from, sizeof(double));
    if (dtype == MF_C128) memcpy(&wide, from, sizeof wide);
    return mf_blas_is_single(dtype) ? narrow : wide;
}

static inline void mf_blas_place(mf_blas_product *product, const void *a, const void *b, void *c) {
    product->a.data = (char *)a;
    product->b.data = (char *)b;
    product->c.data = c;
}

/* Plain loops, for when libmatfuse cannot run: a BLAS routine has no way to fail. */
MF_COLD void mf_blas_multiply_slowly(const mf_blas_product *product);
