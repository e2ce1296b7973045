/* The CBLAS entry points. Each only names its type, and hands on its arguments. */
#include "blas/routines.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */

#define REAL_DOT(name, dtype, T)                                        \
    T name(int n, const T *x, int incx, const T *y, int incy) {         \
        T result = 0;                                                   \
        mf_blas_dot(#name, dtype, n, x, incx, y, incy, false, &result); \
        return result;                                                  \
    }
REAL_DOT(cblas_sdot, MF_F32, float)
REAL_DOT(cblas_ddot, MF_F64, double)

#define COMPLEX_DOT(name, dtype, conjugate)                                            \
    void name(int n, const void *x, int incx, const void *y, int incy, void *result) { \
        mf_blas_dot(#name, dtype, n, x, incx, y, incy, conjugate, result);             \
    }
COMPLEX_DOT(cblas_cdotu_sub, MF_C64, false)
COMPLEX_DOT(cblas_cdotc_sub, MF_C64, true)
COMPLEX_DOT(cblas_zdotu_sub, MF_C128, false)
COMPLEX_DOT(cblas_zdotc_sub, MF_C128, true)

/* Elements have type T, and scalars S. A real one comes by value, and a complex by address. */
#define ADDRESS(scalar) _Generic(scalar, const void * : (scalar), default : &(scalar))

#define GEMV(name, dtype, T, S)                                                              \
    void name(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n, S alpha, const T *a, \
              int lda, const T *x, int incx, S beta, T *y, int incy) {                       \
        mf_blas_gemv(#name, dtype,                                                           \
                     &(mf_gemv){layout, trans, m, n, ADDRESS(alpha), a, lda, x, incx,        \
                                ADDRESS(beta), y, incy});                                    \
    }
GEMV(cblas_sgemv, MF_F32, float, float)
GEMV(cblas_dgemv, MF_F64, double, double)
GEMV(cblas_cgemv, MF_C64, void, const void *)
GEMV(cblas_zgemv, MF_C128, void, const void *)

#define GEMM(name, dtype, T, S)                                                                    \
    void name(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a, CBLAS_TRANSPOSE trans_b, int m, int n, \
              int k, S alpha, const T *a, int lda, const T *b, int ldb, S beta, T *c, int ldc) {   \
        mf_blas_gemm(#name, dtype,                                                                 \
                     &(mf_gemm){layout, trans_a, trans_b, m, n, k, ADDRESS(alpha), a, lda, b, ldb, \
                                ADDRESS(beta), c, ldc});                                           \
    }
GEMM(cblas_sgemm, MF_F32, float, float)
GEMM(cblas_dgemm, MF_F64, double, double)
GEMM(cblas_cgemm, MF_C64, void, const void *)
GEMM(cblas_zgemm, MF_C128, void, const void *)

#define SYRK(name, dtype, T, S)                                                                    \
    void name(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n, int k, S alpha,  \
              const T *a, int lda, S beta, T *c, int ldc) {                                        \
        mf_blas_syrk(                                                                              \
            #name, dtype,                                                                          \
            &(mf_syrk){layout, uplo, trans, n, k, ADDRESS(alpha), a, lda, ADDRESS(beta), c, ldc}); \
    }
SYRK(cblas_ssyrk, MF_F32, float, float)
SYRK(cblas_dsyrk, MF_F64, double, double)
SYRK(cblas_csyrk, MF_C64, void, const void *)
SYRK(cblas_zsyrk, MF_C128, void, const void *)

#define STRIDED(name, dtype, T, S)                                                                 \
    void name(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a, CBLAS_TRANSPOSE trans_b, int m, int n, \
              int k, S alpha, const T *a, int lda, int stride_a, const T *b, int ldb,              \
              int stride_b, S beta, T *c, int ldc, int stride_c, int batch_size) {                 \
        mf_blas_gemm_strided(#name, dtype,                                                         \
                             &(mf_gemm){layout, trans_a, trans_b, m, n, k, ADDRESS(alpha), a, lda, \
                                        b, ldb, ADDRESS(beta), c, ldc},                            \
                             (mf_strided){stride_a, stride_b, stride_c, batch_size});              \
    }
STRIDED(cblas_sgemm_batch_strided, MF_F32, float, float)
STRIDED(cblas_dgemm_batch_strided, MF_F64, double, double)
STRIDED(cblas_cgemm_batch_strided, MF_C64, void, const void *)
STRIDED(cblas_zgemm_batch_strided, MF_C128, void, const void *)

#define GROUPS(name, dtype, T)                                                                     \
    void name(CBLAS_LAYOUT layout, const CBLAS_TRANSPOSE *trans_a, const CBLAS_TRANSPOSE *trans_b, \
              const int *m, const int *n, const int *k, const T *alpha, const T **a,               \
              const int *lda, const T **b, const int *ldb, const T *beta, T **c, const int *ldc,   \
              int group_count, const int *group_size) {                                            \
        mf_blas_gemm_groups(#name, dtype,                                                          \
                            &(mf_groups){layout, trans_a, trans_b, m, n, k, alpha,                 \
                                         (const void **)a, lda, (const void **)b, ldb, beta,       \
                                         (void **)c, ldc, group_count, group_size});               \
    }
GROUPS(cblas_sgemm_batch, MF_F32, float)
GROUPS(cblas_dgemm_batch, MF_F64, double)
GROUPS(cblas_cgemm_batch, MF_C64, void)
GROUPS(cblas_zgemm_batch, MF_C128, void)

/* NOLINTEND(bugprone-macro-parentheses) */
