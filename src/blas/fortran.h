/* The Fortran entry points, as gfortran calls them. It also passes each string's length, after the
 * other arguments, and they ignore that. */
#pragma once

#include "matfuse/base.h"

/* The other dots are left to the BLAS behind, since a function cannot tell how its caller wants the
 * result. Intel's compiler and f2c pass the address of a complex one first, and f2c takes a REAL as
 * a double. */
MF_API double ddot_(const int *n, const double *x, const int *incx, const double *y,
                    const int *incy);

typedef void mf_fortran_gemv(const char *trans, const int *m, const int *n, const void *alpha,
                             const void *a, const int *lda, const void *x, const int *incx,
                             const void *beta, void *y, const int *incy);
MF_API mf_fortran_gemv sgemv_, dgemv_, cgemv_, zgemv_;

typedef void mf_fortran_gemm(const char *trans_a, const char *trans_b, const int *m, const int *n,
                             const int *k, const void *alpha, const void *a, const int *lda,
                             const void *b, const int *ldb, const void *beta, void *c,
                             const int *ldc);
MF_API mf_fortran_gemm sgemm_, dgemm_, cgemm_, zgemm_;

typedef void mf_fortran_syrk(const char *uplo, const char *trans, const int *n, const int *k,
                             const void *alpha, const void *a, const int *lda, const void *beta,
                             void *c, const int *ldc);
MF_API mf_fortran_syrk ssyrk_, dsyrk_, csyrk_, zsyrk_;
