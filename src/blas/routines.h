/* The routines, for any type and for both interfaces. This is where their arguments are checked.
 * Each struct lists them in CBLAS's order. `name` is the entry point's, as its xerbla takes it. */
#pragma once

#include "core/compiler.h"
#include "matfuse.h"
#include "matfuse/cblas.h"
#include "ops/lone_dot.h"

typedef struct mf_gemm {
    int layout, trans_a, trans_b, m, n, k;
    const void *alpha, *a;
    int lda;
    const void *b;
    int ldb;
    const void *beta;
    void *c;
    int ldc;
} mf_gemm;

typedef struct mf_strided {
    int a, b, c, count;
} mf_strided;

typedef struct mf_groups {
    int layout;
    const CBLAS_TRANSPOSE *trans_a, *trans_b;
    const int *m, *n, *k;
    const void *alpha, **a;
    const int *lda;
    const void **b;
    const int *ldb;
    const void *beta;
    void **c;
    const int *ldc;
    int count;
    const int *sizes;
} mf_groups;

typedef struct mf_gemv {
    int layout, trans, m, n;
    const void *alpha, *a;
    int lda;
    const void *x;
    int incx;
    const void *beta;
    void *y;
    int incy;
} mf_gemv;

typedef struct mf_syrk {
    int layout, uplo, trans, n, k;
    const void *alpha, *a;
    int lda;
    const void *beta;
    void *c;
    int ldc;
} mf_syrk;

void mf_blas_gemm(const char *name, mf_dtype dtype, const mf_gemm *given);
void mf_blas_gemm_strided(const char *name, mf_dtype dtype, const mf_gemm *given, mf_strided batch);
void mf_blas_gemm_groups(const char *name, mf_dtype dtype, const mf_groups *given);
void mf_blas_gemv(const char *name, mf_dtype dtype, const mf_gemv *given);
void mf_blas_syrk(const char *name, mf_dtype dtype, const mf_syrk *given);
void mf_blas_any_dot(const char *name, mf_dtype dtype, int n, const void *x, int incx,
                     const void *y, int incy, bool conjugate, void *result);

/* A vector with a negative step starts at its other end, which the general way sees to. */
MF_INLINE void mf_blas_dot(const char *name, mf_dtype dtype, int n, const void *x, int incx,
                           const void *y, int incy, bool conjugate, void *result) {
    if ((incx | incy) < 0 || !mf_private_lone_dot(dtype, n, x, incx, y, incy, conjugate, result))
        mf_blas_any_dot(name, dtype, n, x, incx, y, incy, conjugate, result);
}

/* Fortran's names are in upper case. */
static inline bool mf_is_cblas(const char *name) { return name[0] == 'c'; }

/* Reports a bad argument. `position` counts as CBLAS does, one more than Fortran. `mirrored` is
 * where it would be if a row-major call were restated as a column-major one. */
MF_COLD void mf_blas_refuse(const char *name, int position, int mirrored);
