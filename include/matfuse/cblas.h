/* The CBLAS routines of libmatfuse_blas, for a program that has no other cblas.h. docs/blas.md
 * describes them. A complex number is a real and an imaginary part, and is passed by address. */
#ifndef MATFUSE_CBLAS_H
#define MATFUSE_CBLAS_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum CBLAS_LAYOUT { CblasRowMajor = 101, CblasColMajor = 102 } CBLAS_LAYOUT;
#define CBLAS_ORDER CBLAS_LAYOUT /* its older name */

/* The form in which a matrix is used. */
typedef enum CBLAS_TRANSPOSE {
    CblasNoTrans = 111,
    CblasTrans = 112,
    CblasConjTrans = 113,
    CblasConjNoTrans = 114,
} CBLAS_TRANSPOSE;

/* The triangle of a result that is written. */
typedef enum CBLAS_UPLO { CblasUpper = 121, CblasLower = 122 } CBLAS_UPLO;

/* A program may define this, to hear of bad arguments. `position` counts from 1. */
MF_API void cblas_xerbla(int position, const char *routine, const char *format, ...);

/* The sum of x[i] * y[i]. The `dotc` forms conjugate x. */
MF_API float cblas_sdot(int n, const float *x, int incx, const float *y, int incy);
MF_API double cblas_ddot(int n, const double *x, int incx, const double *y, int incy);
MF_API void cblas_cdotu_sub(int n, const void *x, int incx, const void *y, int incy, void *result);
MF_API void cblas_cdotc_sub(int n, const void *x, int incx, const void *y, int incy, void *result);
MF_API void cblas_zdotu_sub(int n, const void *x, int incx, const void *y, int incy, void *result);
MF_API void cblas_zdotc_sub(int n, const void *x, int incx, const void *y, int incy, void *result);

/* y = alpha * trans(a) @ x + beta * y, for an `a` of m x n. */
MF_API void cblas_sgemv(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n, float alpha,
                        const float *a, int lda, const float *x, int incx, float beta, float *y,
                        int incy);
MF_API void cblas_dgemv(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n, double alpha,
                        const double *a, int lda, const double *x, int incx, double beta, double *y,
                        int incy);
MF_API void cblas_cgemv(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n, const void *alpha,
                        const void *a, int lda, const void *x, int incx, const void *beta, void *y,
                        int incy);
MF_API void cblas_zgemv(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n, const void *alpha,
                        const void *a, int lda, const void *x, int incx, const void *beta, void *y,
                        int incy);

/* One triangle of c = alpha * trans(a) @ trans(a).T + beta * c, for a `c` of n x n. A complex `a`
 * cannot be conjugated. */
MF_API void cblas_ssyrk(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n, int k,
                        float alpha, const float *a, int lda, float beta, float *c, int ldc);
MF_API void cblas_dsyrk(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n, int k,
                        double alpha, const double *a, int lda, double beta, double *c, int ldc);
MF_API void cblas_csyrk(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n, int k,
                        const void *alpha, const void *a, int lda, const void *beta, void *c,
                        int ldc);
MF_API void cblas_zsyrk(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n, int k,
                        const void *alpha, const void *a, int lda, const void *beta, void *c,
                        int ldc);

/* c = alpha * trans_a(a) @ trans_b(b) + beta * c, for a `c` of m x n. */
MF_API void cblas_sgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a, CBLAS_TRANSPOSE trans_b,
                        int m, int n, int k, float alpha, const float *a, int lda, const float *b,
                        int ldb, float beta, float *c, int ldc);
MF_API void cblas_dgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a, CBLAS_TRANSPOSE trans_b,
                        int m, int n, int k, double alpha, const double *a, int lda,
                        const double *b, int ldb, double beta, double *c, int ldc);
MF_API void cblas_cgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a, CBLAS_TRANSPOSE trans_b,
                        int m, int n, int k, const void *alpha, const void *a, int lda,
                        const void *b, int ldb, const void *beta, void *c, int ldc);
MF_API void cblas_zgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a, CBLAS_TRANSPOSE trans_b,
                        int m, int n, int k, const void *alpha, const void *a, int lda,
                        const void *b, int ldb, const void *beta, void *c, int ldc);

/* The same for `batch_size` products, whose matrices follow each other at strides in elements. */
MF_API void cblas_sgemm_batch_strided(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a,
                                      CBLAS_TRANSPOSE trans_b, int m, int n, int k, float alpha,
                                      const float *a, int lda, int stride_a, const float *b,
                                      int ldb, int stride_b, float beta, float *c, int ldc,
                                      int stride_c, int batch_size);
MF_API void cblas_dgemm_batch_strided(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a,
                                      CBLAS_TRANSPOSE trans_b, int m, int n, int k, double alpha,
                                      const double *a, int lda, int stride_a, const double *b,
                                      int ldb, int stride_b, double beta, double *c, int ldc,
                                      int stride_c, int batch_size);
MF_API void cblas_cgemm_batch_strided(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a,
                                      CBLAS_TRANSPOSE trans_b, int m, int n, int k,
                                      const void *alpha, const void *a, int lda, int stride_a,
                                      const void *b, int ldb, int stride_b, const void *beta,
                                      void *c, int ldc, int stride_c, int batch_size);
MF_API void cblas_zgemm_batch_strided(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a,
                                      CBLAS_TRANSPOSE trans_b, int m, int n, int k,
                                      const void *alpha, const void *a, int lda, int stride_a,
                                      const void *b, int ldb, int stride_b, const void *beta,
                                      void *c, int ldc, int stride_c, int batch_size);

/* The same for groups of products. `a`, `b` and `c` have an entry for each product, and the other
 * arrays one for each group. */
MF_API void cblas_sgemm_batch(CBLAS_LAYOUT layout, const CBLAS_TRANSPOSE *trans_a,
                              const CBLAS_TRANSPOSE *trans_b, const int *m, const int *n,
                              const int *k, const float *alpha, const float **a, const int *lda,
                              const float **b, const int *ldb, const float *beta, float **c,
                              const int *ldc, int group_count, const int *group_size);
MF_API void cblas_dgemm_batch(CBLAS_LAYOUT layout, const CBLAS_TRANSPOSE *trans_a,
                              const CBLAS_TRANSPOSE *trans_b, const int *m, const int *n,
                              const int *k, const double *alpha, const double **a, const int *lda,
                              const double **b, const int *ldb, const double *beta, double **c,
                              const int *ldc, int group_count, const int *group_size);
MF_API void cblas_cgemm_batch(CBLAS_LAYOUT layout, const CBLAS_TRANSPOSE *trans_a,
                              const CBLAS_TRANSPOSE *trans_b, const int *m, const int *n,
                              const int *k, const void *alpha, const void **a, const int *lda,
                              const void **b, const int *ldb, const void *beta, void **c,
                              const int *ldc, int group_count, const int *group_size);
MF_API void cblas_zgemm_batch(CBLAS_LAYOUT layout, const CBLAS_TRANSPOSE *trans_a,
                              const CBLAS_TRANSPOSE *trans_b, const int *m, const int *n,
                              const int *k, const void *alpha, const void **a, const int *lda,
                              const void **b, const int *ldb, const void *beta, void **c,
                              const int *ldc, int group_count, const int *group_size);

#ifdef __cplusplus
}
#endif
#endif
