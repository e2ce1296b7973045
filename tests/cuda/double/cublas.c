/* The classic cuBLAS calls. */
#include "internal.h"

#include <stdlib.h>

struct cublasContext {
    int device;
    cudaStream_t stream;
    void *workspace;
    size_t workspace_bytes;
    bool has_workspace; /* or else it uses one of its own */
    cublasPointerMode_t pointer_mode;
    unsigned math_mode;
};

const char *cublasGetStatusName(cublasStatus_t status) {
    switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "CUBLAS_STATUS_SUCCESS";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "CUBLAS_STATUS_NOT_INITIALIZED";
    case CUBLAS_STATUS_ALLOC_FAILED: return "CUBLAS_STATUS_ALLOC_FAILED";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "CUBLAS_STATUS_NOT_SUPPORTED";
    case CUBLAS_STATUS_EXECUTION_FAILED: return "CUBLAS_STATUS_EXECUTION_FAILED";
    default: return double_first_refusal();
    }
}

static cublasStatus_t status_of(bool accepted) {
    return accepted ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    if (!check_may_start(__func__)) return CUBLAS_STATUS_NOT_INITIALIZED;
    *handle = setting(DOUBLE_NO_START) ? NULL : calloc(1, sizeof **handle);
    if (!*handle) return CUBLAS_STATUS_ALLOC_FAILED;
    (*handle)->device = current_device();
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t streamId) {
    handle->stream = streamId;
    handle->has_workspace = false;
    handle->workspace_bytes = 0;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void *workspace,
                                     size_t workspaceSizeInBytes) {
    if (!require(is_aligned(workspace, 256), __func__, "an alignment of 256 bytes"))
        return CUBLAS_STATUS_INVALID_VALUE;
    handle->workspace = workspace;
    handle->workspace_bytes = workspaceSizeInBytes;
    handle->has_workspace = true;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetPointerMode_v2(cublasHandle_t handle, cublasPointerMode_t mode) {
    handle->pointer_mode = mode;
    return CUBLAS_STATUS_SUCCESS;
}

static unsigned base_mode(unsigned mode) {
    return mode & ~(unsigned)CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    handle->math_mode = mode;
    return status_of(require(base_mode(mode) == CUBLAS_DEFAULT_MATH ||
                                 base_mode(mode) == CUBLAS_TF32_TENSOR_OP_MATH,
                             __func__, "the default mode or TF32"));
}

static cublasStatus_t run(cublasHandle_t handle, product *p, double_kind kind) {
    bool is_dot = kind == DOUBLE_DOT || kind == DOUBLE_DOTC;
    p->tf32 |= base_mode(handle->math_mode) == CUBLAS_TF32_TENSOR_OP_MATH && !is_dot &&
               (p->a.type == CUDA_R_32F || p->a.type == CUDA_C_32F);
    p->c = p->d;
    /* The manual says that some routines fail with less, and not which. */
    if (is_dot && handle->has_workspace && handle->workspace_bytes < 16 << 10)
        return CUBLAS_STATUS_ALLOC_FAILED;
    /* In a graph, its own is a memory node. */
    if (!handle->has_workspace && is_capturing(handle->stream))
        log_call((double_call){.kind = DOUBLE_ALLOCATE, .stream = handle->stream});
    return status_of(
        require(handle->device == current_device(), p->function,
                "a handle of the current device") &&
        require((handle->pointer_mode == CUBLAS_POINTER_MODE_DEVICE) == is_dot, p->function,
                is_dot ? "the device pointer mode, or it waits" : "the host pointer mode") &&
        check_shapes(p) &&
        use_workspace(p->function, handle->workspace, handle->workspace_bytes, handle->stream) &&
        run_product(p,
                    (double_call){.kind = kind,
                                  .stream = handle->stream,
                                  .narrow_sums = base_mode(handle->math_mode) == handle->math_mode,
                                  .bytes = handle->workspace_bytes}));
}

/* The matrix whose op() has the given rows and columns. */
static matrix stored(cublasOperation_t operation, matrix x) {
    if (operation == CUBLAS_OP_N) return x;
    return (matrix){x.data, x.type, x.columns, x.rows, 1, x.ld, x.batch_step};
}

static bool has_words(const matrix *x) {
    return is_aligned(x->data, 4) && x->ld % 4 == 0 && x->batch_step % 4 == 0;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int64_t m, int64_t n,
    int64_t k, const void *alpha, const void *A, cudaDataType Atype, int64_t lda, long long strideA,
    const void *B, cudaDataType Btype, int64_t ldb, long long strideB, const void *beta, void *C,
    cudaDataType Ctype, int64_t ldc, long long strideC, int64_t batchCount,
    cublasComputeType_t computeType, cublasGemmAlgo_t algo) {
    bool batched = batchCount > 1;
    product p = {.function = "gemmEx",
                 .a = stored(transa, (matrix){A, Atype, m, k, 1, lda, batched ? strideA : 0}),
                 .b = stored(transb, (matrix){B, Btype, k, n, 1, ldb, batched ? strideB : 0}),
                 .d = {C, Ctype, m, n, 1, ldc, batched ? strideC : 0},
                 .a_operation = transa,
                 .b_operation = transb,
                 .batch = batchCount,
                 .alpha = alpha,
                 .beta = beta,
                 .tf32 = computeType == CUBLAS_COMPUTE_32F_FAST_TF32};
    int scale_type = scale_type_for(&p, computeType);
    p.scale_type = (cudaDataType)scale_type;
    if (!require(scale_type >= 0, p.function, "types that go together") ||
        !require(algo == CUBLAS_GEMM_DEFAULT, p.function, "the default algorithm") ||
        !require(Atype != CUDA_R_8I || (has_words(&p.a) && has_words(&p.b)), p.function,
                 "int8 columns that start on multiples of 4 bytes"))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (Atype == CUDA_R_8I && setting(DOUBLE_NO_INT8)) return CUBLAS_STATUS_NOT_SUPPORTED;
    return run(handle, &p, DOUBLE_GEMM);
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t transa,
                               cublasOperation_t transb, int64_t m, int64_t n, int64_t k,
                               const void *alpha, const void *A, cudaDataType Atype, int64_t lda,
                               const void *B, cudaDataType Btype, int64_t ldb, const void *beta,
                               void *C, cudaDataType Ctype, int64_t ldc,
                               cublasComputeType_t computeType, cublasGemmAlgo_t algo) {
    return cublasGemmStridedBatchedEx_64(handle, transa, transb, m, n, k, alpha, A, Atype, lda, 0,
                                         B, Btype, ldb, 0, beta, C, Ctype, ldc, 0, 1, computeType,
                                         algo);
}

/* A negative increment walks the same memory backwards. */
static matrix column(const void *data, cudaDataType type, int64_t count, int64_t increment) {
    const char *first = data;
    if (increment < 0 && count > 0) first -= (count - 1) * increment * size_of(type);
    return (matrix){first, type, count, 1, increment, count > 1 ? count : 1, 0};
}

static cublasStatus_t gemv(cublasHandle_t handle, cublasOperation_t trans, const void *alpha,
                           matrix a, const void *x, int64_t incx, const void *beta, void *y,
                           int64_t incy) {
    bool plain = trans == CUBLAS_OP_N;
    product p = {.function = "gemv",
                 .a = a,
                 .b = column(x, a.type, plain ? a.columns : a.rows, incx),
                 .d = column(y, a.type, plain ? a.rows : a.columns, incy),
                 .a_operation = trans,
                 .batch = 1,
                 .scale_type = a.type,
                 .alpha = alpha,
                 .beta = beta};
    if (!require(incx && incy, p.function, "increments other than 0") ||
        !require(a.rows && a.columns, p.function, "a matrix that is not empty, to apply beta") ||
        !require(plain || a.columns * llabs(incy) <= INT32_MAX, p.function,
                 "n * incy to fit in 32 bits when it transposes"))
        return CUBLAS_STATUS_INVALID_VALUE;
    return run(handle, &p, DOUBLE_GEMV);
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define GEMV(name, T, type)                                                                     \
    cublasStatus_t name(cublasHandle_t handle, cublasOperation_t trans, int64_t m, int64_t n,   \
                        const T *alpha, const T *A, int64_t lda, const T *x, int64_t incx,      \
                        const T *beta, T *y, int64_t incy) {                                    \
        return gemv(handle, trans, alpha, (matrix){A, type, m, n, 1, lda, 0}, x, incx, beta, y, \
                    incy);                                                                      \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

GEMV(cublasSgemv_v2_64, float, CUDA_R_32F)
GEMV(cublasDgemv_v2_64, double, CUDA_R_64F)
GEMV(cublasCgemv_v2_64, cuComplex, CUDA_C_32F)
GEMV(cublasZgemv_v2_64, cuDoubleComplex, CUDA_C_64F)

static cublasStatus_t dot(cublasHandle_t handle, double_kind kind, matrix x, matrix y,
                          matrix result, cudaDataType execution) {
    static const float single_one[2] = {1, 0};
    static const double double_one[2] = {1, 0}, zero[2] = {0, 0};
    bool wide = execution == CUDA_R_64F || execution == CUDA_C_64F;
    product p = {.function = "dotEx",
                 .a = x,
                 .b = y,
                 .d = result,
                 .a_operation = kind == DOUBLE_DOTC ? CUBLAS_OP_C : CUBLAS_OP_T,
                 .batch = 1,
                 .scale_type = execution,
                 .alpha = wide ? (const void *)double_one : single_one,
                 .beta = zero};
    if (!require(result.type == x.type &&
                     scale_type_for(&p, wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F) ==
                         (int)execution,
                 p.function, "types that go together"))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    return run(handle, &p, kind);
}

cublasStatus_t cublasDotEx_64(cublasHandle_t handle, int64_t n, const void *x, cudaDataType xType,
                              int64_t incx, const void *y, cudaDataType yType, int64_t incy,
                              void *result, cudaDataType resultType, cudaDataType executionType) {
    return dot(handle, DOUBLE_DOT, column(x, xType, n, incx), column(y, yType, n, incy),
               column(result, resultType, 1, 1), executionType);
}

cublasStatus_t cublasDotcEx_64(cublasHandle_t handle, int64_t n, const void *x, cudaDataType xType,
                               int64_t incx, const void *y, cudaDataType yType, int64_t incy,
                               void *result, cudaDataType resultType, cudaDataType executionType) {
    return dot(handle, DOUBLE_DOTC, column(x, xType, n, incx), column(y, yType, n, incy),
               column(result, resultType, 1, 1), executionType);
}
