/* The CBLAS entry points. */
#include "blas/routines.h"

float cblas_sdot(int n, const float *x, int incx, const float *y, int incy) {
    float result = 0;
    mf_blas_dot(__func__, MF_F32, n, x, incx, y, incy, false, &result);
    return result;
}

double cblas_ddot(int n, const double *x, int incx, const double *y, int incy) {
    double result = 0;
    mf_blas_dot(__func__, MF_F64, n, x, incx, y, incy, false, &result);
    return result;
}

void cblas_cdotu_sub(int n, const void *x, int incx, const void *y, int incy, void *result) {
    mf_blas_dot(__func__, MF_C64, n, x, incx, y, incy, false, result);
}

void cblas_cdotc_sub(int n, const void *x, int incx, const void *y, int incy, void *result) {
    mf_blas_dot(__func__, MF_C64, n, x, incx, y, incy, true, result);
}

void cblas_zdotu_sub(int n, const void *x, int incx, const void *y, int incy, void *result) {
    mf_blas_dot(__func__, MF_C128, n, x, incx, y, incy, false, result);
}

void cblas_zdotc_sub(int n, const void *x, int incx, const void *y, int incy, void *result) {
    mf_blas_dot(__func__, MF_C128, n, x, incx, y, incy, true, result);
}

void cblas_sgemv(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n, float alpha,
                 const float *a, int lda, const float *x, int incx, float beta, float *y,
                 int incy) {
    mf_blas_gemv(__func__, MF_F32,
                 &(mf_gemv){layout, trans, m, n, &alpha, a, lda, x, incx, &beta, y, incy});
}

void cblas_dgemv(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n, double alpha,
                 const double *a, int lda, const double *x, int incx, double beta, double *y,
                 int incy) {
    mf_blas_gemv(__func__, MF_F64,
                 &(mf_gemv){layout, trans, m, n, &alpha, a, lda, x, incx, &beta, y, incy});
}

void cblas_cgemv(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n, const void *alpha,
                 const void *a, int lda, const void *x, int incx, const void *beta, void *y,
                 int incy) {
    mf_blas_gemv(__func__, MF_C64,
                 &(mf_gemv){layout, trans, m, n, alpha, a, lda, x, incx, beta, y, incy});
}

void cblas_zgemv(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n, const void *alpha,
                 const void *a, int lda, const void *x, int incx, const void *beta, void *y,
                 int incy) {
    mf_blas_gemv(__func__, MF_C128,
                 &(mf_gemv){layout, trans, m, n, alpha, a, lda, x, incx, beta, y, incy});
}

void cblas_sgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a, CBLAS_TRANSPOSE trans_b, int m,
                 int n, int k, float alpha, const float *a, int lda, const float *b, int ldb,
                 float beta, float *c, int ldc) {
    mf_blas_gemm(
        __func__, MF_F32,
        &(mf_gemm){layout, trans_a, trans_b, m, n, k, &alpha, a, lda, b, ldb, &beta, c, ldc});
}

void cblas_dgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a, CBLAS_TRANSPOSE trans_b, int m,
                 int n, int k, double alpha, const double *a, int lda, const double *b, int ldb,
                 double beta, double *c, int ldc) {
    mf_blas_gemm(
        __func__, MF_F64,
        &(mf_gemm){layout, trans_a, trans_b, m, n, k, &alpha, a, lda, b, ldb, &beta, c, ldc});
}

void cblas_cgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a, CBLAS_TRANSPOSE trans_b, int m,
                 int n, int k, const void *alpha, const void *a, int lda, const void *b, int ldb,
                 const void *beta, void *c, int ldc) {
    mf_blas_gemm(
        __func__, MF_C64,
        &(mf_gemm){layout, trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc});
}

void cblas_zgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a, CBLAS_TRANSPOSE trans_b, int m,
                 int n, int k, const void *alpha, const void *a, int lda, const void *b, int ldb,
                 const void *beta, void *c, int ldc) {
    mf_blas_gemm(
        __func__, MF_C128,
        &(mf_gemm){layout, trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc});
}

void cblas_sgemm_batch_strided(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a,
                               CBLAS_TRANSPOSE trans_b, int m, int n, int k, float alpha,
                               const float *a, int lda, int stride_a, const float *b, int ldb,
                               int stride_b, float beta, float *c, int ldc, int stride_c,
                               int batch_size) {
    mf_blas_gemm_strided(
        __func__, MF_F32,
        &(mf_gemm){layout, trans_a, trans_b, m, n, k, &alpha, a, lda, b, ldb, &beta, c, ldc},
        (mf_strided){stride_a, stride_b, stride_c, batch_size});
}

void cblas_dgemm_batch_strided(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a,
                               CBLAS_TRANSPOSE trans_b, int m, int n, int k, double alpha,
                               const double *a, int lda, int stride_a, const double *b, int ldb,
                               int stride_b, double beta, double *c, int ldc, int stride_c,
                               int batch_size) {
    mf_blas_gemm_strided(
        __func__, MF_F64,
        &(mf_gemm){layout, trans_a, trans_b, m, n, k, &alpha, a, lda, b, ldb, &beta, c, ldc},
        (mf_strided){stride_a, stride_b, stride_c, batch_size});
}

void cblas_cgemm_batch_strided(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a,
                               CBLAS_TRANSPOSE trans_b, int m, int n, int k, const void *alpha,
                               const void *a, int lda, int stride_a, const void *b, int ldb,
                               int stride_b, const void *beta, void *c, int ldc, int stride_c,
                               int batch_size) {
    mf_blas_gemm_strided(
        __func__, MF_C64,
        &(mf_gemm){layout, trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc},
        (mf_strided){stride_a, stride_b, stride_c, batch_size});
}

void cblas_zgemm_batch_strided(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a,
                               CBLAS_TRANSPOSE trans_b, int m, int n, int k, const void *alpha,
                               const void *a, int lda, int stride_a, const void *b, int ldb,
                               int stride_b, const void *beta, void *c, int ldc, int stride_c,
                               int batch_size) {
    mf_blas_gemm_strided(
        __func__, MF_C128,
        &(mf_gemm){layout, trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc},
        (mf_strided){stride_a, stride_b, stride_c, batch_size});
}

void cblas_sgemm_batch(CBLAS_LAYOUT layout, const CBLAS_TRANSPOSE *trans_a,
                       const CBLAS_TRANSPOSE *trans_b, const int *m, const int *n, const int *k,
                       const float *alpha, const float **a, const int *lda, const float **b,
                       const int *ldb, const float *beta, float **c, const int *ldc,
                       int group_count, const int *group_size) {
    mf_blas_gemm_groups(__func__, MF_F32,
                        &(mf_groups){layout, trans_a, trans_b, m, n, k, alpha, (const void **)a,
                                     lda, (const void **)b, ldb, beta, (void **)c, ldc, group_count,
                                     group_size});
}

void cblas_dgemm_batch(CBLAS_LAYOUT layout, const CBLAS_TRANSPOSE *trans_a,
                       const CBLAS_TRANSPOSE *trans_b, const int *m, const int *n, const int *k,
                       const double *alpha, const double **a, const int *lda, const double **b,
                       const int *ldb, const double *beta, double **c, const int *ldc,
                       int group_count, const int *group_size) {
    mf_blas_gemm_groups(__func__, MF_F64,
                        &(mf_groups){layout, trans_a, trans_b, m, n, k, alpha, (const void **)a,
                                     lda, (const void **)b, ldb, beta, (void **)c, ldc, group_count,
                                     group_size});
}

void cblas_cgemm_batch(CBLAS_LAYOUT layout, const CBLAS_TRANSPOSE *trans_a,
                       const CBLAS_TRANSPOSE *trans_b, const int *m, const int *n, const int *k,
                       const void *alpha, const void **a, const int *lda, const void **b,
                       const int *ldb, const void *beta, void **c, const int *ldc, int group_count,
                       const int *group_size) {
    mf_blas_gemm_groups(__func__, MF_C64,
                        &(mf_groups){layout, trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta,
                                     c, ldc, group_count, group_size});
}

void cblas_zgemm_batch(CBLAS_LAYOUT layout, const CBLAS_TRANSPOSE *trans_a,
                       const CBLAS_TRANSPOSE *trans_b, const int *m, const int *n, const int *k,
                       const void *alpha, const void **a, const int *lda, const void **b,
                       const int *ldb, const void *beta, void **c, const int *ldc, int group_count,
                       const int *group_size) {
    mf_blas_gemm_groups(__func__, MF_C128,
                        &(mf_groups){layout, trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta,
                                     c, ldc, group_count, group_size});
}
