#include "blas/fortran.h"

#include "blas/routines.h"

static int form_of(const char *letter) {
    switch (*letter | 0x20) { /* in lower case */
    case 'n': return CblasNoTrans;
    case 't': return CblasTrans;
    case 'c': return CblasConjTrans;
    case 'r': return CblasConjNoTrans;
    default: return 0;
    }
}

double ddot_(const int *n, const double *x, const int *incx, const double *y, const int *incy) {
    double result = 0;
    mf_blas_dot("DDOT  ", MF_F64, *n, x, *incx, y, *incy, false, &result);
    return result;
}

void sgemv_(const char *trans, const int *m, const int *n, const void *alpha, const void *a,
            const int *lda, const void *x, const int *incx, const void *beta, void *y,
            const int *incy) {
    mf_blas_gemv("SGEMV ", MF_F32,
                 &(mf_gemv){CblasColMajor, form_of(trans), *m, *n, alpha, a, *lda, x, *incx, beta,
                            y, *incy});
}

void dgemv_(const char *trans, const int *m, const int *n, const void *alpha, const void *a,
            const int *lda, const void *x, const int *incx, const void *beta, void *y,
            const int *incy) {
    mf_blas_gemv("DGEMV ", MF_F64,
                 &(mf_gemv){CblasColMajor, form_of(trans), *m, *n, alpha, a, *lda, x, *incx, beta,
                            y, *incy});
}

void cgemv_(const char *trans, const int *m, const int *n, const void *alpha, const void *a,
            const int *lda, const void *x, const int *incx, const void *beta, void *y,
            const int *incy) {
    mf_blas_gemv("CGEMV ", MF_C64,
                 &(mf_gemv){CblasColMajor, form_of(trans), *m, *n, alpha, a, *lda, x, *incx, beta,
                            y, *incy});
}

void zgemv_(const char *trans, const int *m, const int *n, const void *alpha, const void *a,
            const int *lda, const void *x, const int *incx, const void *beta, void *y,
            const int *incy) {
    mf_blas_gemv("ZGEMV ", MF_C128,
                 &(mf_gemv){CblasColMajor, form_of(trans), *m, *n, alpha, a, *lda, x, *incx, beta,
                            y, *incy});
}

void sgemm_(const char *trans_a, const char *trans_b, const int *m, const int *n, const int *k,
            const void *alpha, const void *a, const int *lda, const void *b, const int *ldb,
            const void *beta, void *c, const int *ldc) {
    mf_blas_gemm("SGEMM ", MF_F32,
                 &(mf_gemm){CblasColMajor, form_of(trans_a), form_of(trans_b), *m, *n, *k, alpha, a,
                            *lda, b, *ldb, beta, c, *ldc});
}

void dgemm_(const char *trans_a, const char *trans_b, const int *m, const int *n, const int *k,
            const void *alpha, const void *a, const int *lda, const void *b, const int *ldb,
            const void *beta, void *c, const int *ldc) {
    mf_blas_gemm("DGEMM ", MF_F64,
                 &(mf_gemm){CblasColMajor, form_of(trans_a), form_of(trans_b), *m, *n, *k, alpha, a,
                            *lda, b, *ldb, beta, c, *ldc});
}

void cgemm_(const char *trans_a, const char *trans_b, const int *m, const int *n, const int *k,
            const void *alpha, const void *a, const int *lda, const void *b, const int *ldb,
            const void *beta, void *c, const int *ldc) {
    mf_blas_gemm("CGEMM ", MF_C64,
                 &(mf_gemm){CblasColMajor, form_of(trans_a), form_of(trans_b), *m, *n, *k, alpha, a,
                            *lda, b, *ldb, beta, c, *ldc});
}

void zgemm_(const char *trans_a, const char *trans_b, const int *m, const int *n, const int *k,
            const void *alpha, const void *a, const int *lda, const void *b, const int *ldb,
            const void *beta, void *c, const int *ldc) {
    mf_blas_gemm("ZGEMM ", MF_C128,
                 &(mf_gemm){CblasColMajor, form_of(trans_a), form_of(trans_b), *m, *n, *k, alpha, a,
                            *lda, b, *ldb, beta, c, *ldc});
}
