/* The Fortran entry points, as gfortran calls them. It also passes each string's length, after the
 * other arguments, and they ignore that. */
#pragma once

#include "matfuse/base.h"

/* The other dots are left to the BLAS behind, since a function cannot tell how its caller wants the
 * result. Intel's compiler and f2c pass the address of a complex one first, and f2c takes a REAL as
 * a double. */
MF_API double ddot_(const int *n, const double *x, const int *incx, const double *y,
                    const int *incy);

MF_API void sgemv_(const char *trans, const int *m, const int *n, const float *alpha,
                   const float *a, const int *lda, const float *x, const int *incx,
                   const float *beta, float *y, const int *incy);
MF_API void dgemv_(const char *trans, const int *m, const int *n, const double *alpha,
                   const double *a, const int *lda, const double *x, const int *incx,
                   const double *beta, double *y, const int *incy);
MF_API void cgemv_(const char *trans, const int *m, const int *n, const void *alpha, const void *a,
                   const int *lda, const void *x, const int *incx, const void *beta, void *y,
                   const int *incy);
MF_API void zgemv_(const char *trans, const int *m, const int *n, const void *alpha, const void *a,
                   const int *lda, const void *x, const int *incx, const void *beta, void *y,
                   const int *incy);

MF_API void sgemm_(const char *trans_a, const char *trans_b, const int *m, const int *n,
                   const int *k, const float *alpha, const float *a, const int *lda, const float *b,
                   const int *ldb, const float *beta, float *c, const int *ldc);
MF_API void dgemm_(const char *trans_a, const char *trans_b, const int *m, const int *n,
                   const int *k, const double *alpha, const double *a, const int *lda,
                   const double *b, const int *ldb, const double *beta, double *c, const int *ldc);
MF_API void cgemm_(const char *trans_a, const char *trans_b, const int *m, const int *n,
                   const int *k, const void *alpha, const void *a, const int *lda, const void *b,
                   const int *ldb, const void *beta, void *c, const int *ldc);
MF_API void zgemm_(const char *trans_a, const char *trans_b, const int *m, const int *n,
                   const int *k, const void *alpha, const void *a, const int *lda, const void *b,
                   const int *ldb, const void *beta, void *c, const int *ldc);
