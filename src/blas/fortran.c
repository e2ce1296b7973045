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

static int triangle_of(const char *letter) {
    int lower_case = *letter | 0x20;
    return lower_case == 'u' ? CblasUpper : lower_case == 'l' ? CblasLower : 0;
}

double ddot_(const int *n, const double *x, const int *incx, const double *y, const int *incy) {
    double result = 0;
    mf_blas_dot("DDOT  ", MF_F64, *n, x, *incx, y, *incy, false, &result);
    return result;
}

#define GEMV(name, label, dtype)                                                                 \
    void name(const char *trans, const int *m, const int *n, const void *alpha, const void *a,   \
              const int *lda, const void *x, const int *incx, const void *beta, void *y,         \
              const int *incy) {                                                                 \
        mf_blas_gemv(label, dtype,                                                               \
                     &(mf_gemv){CblasColMajor, form_of(trans), *m, *n, alpha, a, *lda, x, *incx, \
                                beta, y, *incy});                                                \
    }
GEMV(sgemv_, "SGEMV ", MF_F32)
GEMV(dgemv_, "DGEMV ", MF_F64)
GEMV(cgemv_, "CGEMV ", MF_C64)
GEMV(zgemv_, "ZGEMV ", MF_C128)

#define GEMM(name, label, dtype)                                                                  \
    void name(const char *trans_a, const char *trans_b, const int *m, const int *n, const int *k, \
              const void *alpha, const void *a, const int *lda, const void *b, const int *ldb,    \
              const void *beta, void *c, const int *ldc) {                                        \
        mf_blas_gemm(label, dtype,                                                                \
                     &(mf_gemm){CblasColMajor, form_of(trans_a), form_of(trans_b), *m, *n, *k,    \
                                alpha, a, *lda, b, *ldb, beta, c, *ldc});                         \
    }
GEMM(sgemm_, "SGEMM ", MF_F32)
GEMM(dgemm_, "DGEMM ", MF_F64)
GEMM(cgemm_, "CGEMM ", MF_C64)
GEMM(zgemm_, "ZGEMM ", MF_C128)

#define SYRK(name, label, dtype)                                                                  \
    void name(const char *uplo, const char *trans, const int *n, const int *k, const void *alpha, \
              const void *a, const int *lda, const void *beta, void *c, const int *ldc) {         \
        mf_blas_syrk(label, dtype,                                                                \
                     &(mf_syrk){CblasColMajor, triangle_of(uplo), form_of(trans), *n, *k, alpha,  \
                                a, *lda, beta, c, *ldc});                                         \
    }
SYRK(ssyrk_, "SSYRK ", MF_F32)
SYRK(dsyrk_, "DSYRK ", MF_F64)
SYRK(csyrk_, "CSYRK ", MF_C64)
SYRK(zsyrk_, "ZSYRK ", MF_C128)
