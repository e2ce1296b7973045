/* Which calls a product makes, by the double's log. Other tests check the values. */
#include "support/gpu.h"

#include <stdlib.h>

enum { REAL_TYPES = F32_AND_F64 | HALF_TYPES, WIDE_TYPES = F32_AND_F64 | COMPLEX_TYPES };

static const mf_context *const context = &gpu_context;

static bool has_lt(void) { return !getenv("MATFUSE_DISABLE_CUBLASLT"); }

/* The log is empty after this. */
static mf_tensor ones(mf_dtype dtype, int rank, const int64_t *sizes) {
    mf_tensor tensor = on_gpu(full(dtype, rank, sizes, 1));
    double_forget_calls();
    return tensor;
}

static mf_tensor matrix(mf_dtype dtype, int64_t rows, int64_t columns, bool column_major) {
    if (!column_major) return ones(dtype, MF_SHAPE(rows, columns));
    mf_tensor memory = ones(dtype, MF_SHAPE(columns, rows));
    return mf_transpose(&memory, 0, 1);
}

/* The work since the log was emptied must be one call of this kind, and so many kernels. */
static double_call sole_call(double_kind kind, int kernels) {
    for (double_kind other = DOUBLE_GEMM; other <= DOUBLE_LT_MATMUL; other++)
        assert_int_equal(double_count(other), other == kind);
    assert_int_equal(double_count(DOUBLE_KERNEL), kernels);
    assert_int_equal(double_count(DOUBLE_WAIT), 0);
    double_call call = double_latest(kind);
    if (!call.amax) assert_int_equal(double_count(DOUBLE_MEMCPY) + double_count(DOUBLE_MEMSET), 0);
    assert_ptr_equal(call.stream, context->stream);
    double_forget_calls();
    return call;
}

static double_kind matrix_call(mf_dtype dtype) {
    return has_lt() && !is_in(dtype, COMPLEX_TYPES) ? DOUBLE_LT_MATMUL : DOUBLE_GEMM;
}

static void assert_factors(const double_call *call, const mf_tensor *a, const mf_tensor *b) {
    assert_true((call->a == a->data && call->b == b->data) ||
                (call->a == b->data && call->b == a->data));
}

static void test_a_linear_layer_is_one_call(mf_dtype dtype) {
    mf_tensor x = ones(dtype, MF_SHAPE(4, 6, 40)), weight = ones(dtype, MF_SHAPE(32, 40));
    mf_tensor bias = ones(dtype, MF_SHAPE(32)), out = ones(dtype, MF_SHAPE(4, 6, 32));
    assert_ok(mf_linear(context, &out, &x, &weight,
                        &(mf_linear_options){.bias = &bias, .activation = MF_RELU}));
    double_call call = sole_call(matrix_call(dtype), !has_lt());
    assert_factors(&call, &x, &weight);
    assert_true(call.m == 32 && call.n == 24 && call.k == 40 && call.batch == 1);
    if (has_lt()) {
        assert_ptr_equal(call.d, out.data);
        assert_int_equal(call.epilogue, CUBLASLT_EPILOGUE_RELU_BIAS);
    } else {
        assert_int_equal(call.d_type, dtype == MF_F64 ? CUDA_R_64F : CUDA_R_32F);
    }
    assert_gpu_all(&out, 41);
}

static void test_an_epilogue_that_cublaslt_lacks_is_one_kernel(mf_dtype dtype) {
    mf_tensor x = ones(dtype, MF_SHAPE(8, 16)), weight = ones(dtype, MF_SHAPE(32, 16));
    mf_tensor bias = ones(dtype, MF_SHAPE(32)), gate = ones(dtype, MF_SHAPE(8, 32));
    mf_tensor out = ones(dtype, MF_SHAPE(8, 32));
    const mf_linear_options options = {
        .bias = &bias, .activation = MF_GELU, .gate = &gate, .residual = &gate};
    assert_ok(mf_linear(context, &out, &x, &weight, &options));
    assert_int_equal(sole_call(matrix_call(dtype), 1).d_type, CUDA_R_32F);
}

static void test_a_stride_on_an_axis_of_size_1_does_not_block_a_fold(mf_dtype dtype) {
    mf_tensor x = ones(dtype, MF_SHAPE(384, 1, 64)), weight = ones(dtype, MF_SHAPE(24, 64));
    mf_tensor out = ones(dtype, MF_SHAPE(384, 1, 24));
    x.strides[1] = 1572864;
    assert_ok(mf_linear(context, &out, &x, &weight, NULL));
    double_call call = sole_call(matrix_call(dtype), 0);
    assert_true(call.n == 384 && call.batch == 1);
}

static void test_neither_order_is_copied(mf_dtype dtype) {
    for (int orders = 0; orders < 8; orders++) {
        mf_tensor a = matrix(dtype, 5, 7, orders & 1), b = matrix(dtype, 7, 9, orders & 2);
        mf_tensor out = matrix(dtype, 5, 9, orders & 4);
        assert_ok(mf_mm(context, &out, &a, &b));
        double_call call = sole_call(matrix_call(dtype), 0);
        assert_factors(&call, &a, &b);
        assert_ptr_equal(call.d, out.data);
    }
}

static void test_only_what_cublas_cannot_express_is_copied(mf_dtype dtype) {
    mf_tensor wide = matrix(dtype, 5, 14, false), b = matrix(dtype, 7, 9, false);
    mf_tensor out = matrix(dtype, 5, 9, false);
    mf_tensor part = mf_slice(&wide, 1, 3, 10, 1), spaced = mf_slice(&wide, 1, 0, 14, 2);
    assert_ok(mf_mm(context, &out, &part, &b));
    assert_ptr_equal(sole_call(matrix_call(dtype), 0).b, part.data);
    assert_ok(mf_mm(context, &out, &spaced, &b));
    assert_ptr_equal(sole_call(matrix_call(dtype), 1).a, b.data);
}

static void test_a_conjugate_transpose_is_a_flag(mf_dtype dtype) {
    for (int turned = 0; turned < 2; turned++) {
        mf_tensor a = matrix(dtype, 5, 7, !turned), b = matrix(dtype, 7, 9, !turned);
        mf_tensor out = matrix(dtype, 5, 9, turned);
        a.flags = b.flags = MF_CONJUGATE;
        assert_ok(mf_mm(context, &out, &a, &b));
        double_call call = sole_call(DOUBLE_GEMM, 0);
        assert_true(call.a_operation == CUBLAS_OP_C && call.b_operation == CUBLAS_OP_C);
    }
}

static void test_addmm_reads_its_addend_as_c(mf_dtype dtype) {
    mf_tensor a = ones(dtype, MF_SHAPE(8, 8)), addend = ones(dtype, MF_SHAPE(8, 8));
    mf_tensor out = ones(dtype, MF_SHAPE(8, 8));
    const mf_addmm_options options = {.alpha = mf_real(2), .beta = mf_real(3)};
    assert_ok(mf_addmm(context, &out, &out, &a, &a, &options));
    assert_ptr_equal(sole_call(matrix_call(dtype), 0).c, out.data);
    assert_ok(mf_addmm(context, &out, &addend, &a, &a, &options));
    assert_ptr_equal(sole_call(matrix_call(dtype), !has_lt()).c, has_lt() ? addend.data : NULL);
}

static void test_mv_and_addmv_are_gemv(mf_dtype dtype) {
    for (int column_major = 0; column_major < 2; column_major++) {
        mf_tensor a = matrix(dtype, 5, 7, column_major), long_x = ones(dtype, MF_SHAPE(14));
        mf_tensor x = mf_slice(&long_x, 0, 0, 14, 2), out = ones(dtype, MF_SHAPE(5));
        assert_ok(mf_mv(context, &out, &a, &x));
        double_call call = sole_call(DOUBLE_GEMV, 0);
        assert_factors(&call, &a, &x);
        assert_ok(mf_addmv(context, &out, &out, &a, &x, &(mf_addmm_options){.beta = mf_real(2)}));
        assert_ptr_equal(sole_call(DOUBLE_GEMV, 0).c, out.data);
    }
}

/* The double refuses a dot product that is not in the device pointer mode. */
static void test_dot_and_vdot_leave_their_result_on_the_gpu(mf_dtype dtype) {
    mf_tensor x = ones(dtype, MF_SHAPE(9)), y = ones(dtype, MF_SHAPE(9));
    mf_tensor out = ones(dtype, 0, NULL);
    assert_ok(mf_dot(context, &out, &x, &y));
    assert_ptr_equal(sole_call(DOUBLE_DOT, 0).d, out.data);
    assert_ok(mf_vdot(context, &out, &x, &y));
    assert_ptr_equal(sole_call(is_in(dtype, COMPLEX_TYPES) ? DOUBLE_DOTC : DOUBLE_DOT, 0).d,
                     out.data);
}

static void test_a_batch_is_one_strided_call(mf_dtype dtype) {
    mf_tensor a = ones(dtype, MF_SHAPE(6, 3, 4)), b = ones(dtype, MF_SHAPE(6, 4, 5));
    mf_tensor out = ones(dtype, MF_SHAPE(6, 3, 5)), sum = ones(dtype, MF_SHAPE(3, 5));
    assert_ok(mf_bmm(context, &out, &a, &b));
    assert_int_equal(sole_call(matrix_call(dtype), 0).batch, 6);
    assert_ok(mf_baddbmm(context, &out, &out, &a, &b, NULL));
    assert_int_equal(sole_call(matrix_call(dtype), 0).batch, 6);
    assert_ok(mf_addbmm(context, &sum, &sum, &a, &b, NULL));
    assert_int_equal(sole_call(DOUBLE_GEMM, 1).batch, 6);
}

static void test_a_broadcast_is_not_copied(mf_dtype dtype) {
    mf_tensor a = ones(dtype, MF_SHAPE(40, 6, 1, 10)), b = ones(dtype, MF_SHAPE(6, 10, 10));
    mf_tensor out = ones(dtype, MF_SHAPE(40, 6, 1, 10));
    assert_ok(mf_matmul(context, &out, &a, &b));
    assert_int_equal(double_count(DOUBLE_KERNEL) + double_count(DOUBLE_MEMCPY), 0);
    assert_in_range(double_count(matrix_call(dtype)), 1, 6);
    assert_int_equal(double_latest(DOUBLE_ALLOCATE).bytes, double_latest(matrix_call(dtype)).bytes);
}

static void test_int_mm_is_one_call(mf_dtype dtype) {
    mf_tensor a = matrix(dtype, 3, 32, false), b = matrix(dtype, 32, 8, true);
    mf_tensor out = matrix(MF_I32, 3, 8, false);
    assert_ok(mf_int_mm(context, &out, &a, &b));
    double_call call = sole_call(matrix_call(dtype), 0);
    assert_factors(&call, &a, &b);
    assert_ptr_equal(call.d, out.data);
}

static void test_scaled_mm_is_one_call_where_the_gpu_has_fp8(mf_dtype dtype) {
    mf_tensor a = matrix(dtype, 3, 32, false), b = matrix(MF_F8_E4M3FN, 32, 16, true);
    mf_tensor one = ones(MF_F32, 0, NULL), amax = ones(MF_F32, 0, NULL);
    mf_tensor rows = ones(MF_F32, MF_SHAPE(3, 1)), columns = ones(MF_F32, MF_SHAPE(1, 16));
    mf_tensor bias = ones(MF_BF16, MF_SHAPE(16)), wide = ones(MF_BF16, MF_SHAPE(3, 16));
    mf_tensor out = ones(dtype, MF_SHAPE(3, 16));
    assert_ok(mf_scaled_mm(context, &wide, &a, &b,
                           &(mf_scaled_mm_options){&rows, &columns, .bias = &bias}));
    if (!has_lt() || gpu_index != 0) {
        assert_int_equal(sole_call(DOUBLE_GEMM, 3).a_type, CUDA_R_16F);
        return;
    }
    double_call call = sole_call(DOUBLE_LT_MATMUL, 0);
    assert_true(call.vector_scales && call.epilogue == CUBLASLT_EPILOGUE_BIAS && !call.fast_sums);
    assert_ok(mf_scaled_mm(
        context, &out, &a, &b,
        &(mf_scaled_mm_options){&one, &one, &bias, &amax, &one, .use_fast_accum = true}));
    call = sole_call(DOUBLE_LT_MATMUL, 0);
    assert_factors(&call, &a, &b);
    assert_true(call.scalar_scales && call.d_scale && call.amax && call.fast_sums);
}

static void test_a_search_is_made_once_and_offers_a_workspace(mf_dtype dtype) {
    for (int run = 0; run < 3; run++) {
        mf_tensor a = ones(dtype, MF_SHAPE(11, 47)), b = ones(dtype, MF_SHAPE(47, 13));
        mf_tensor out = ones(dtype, MF_SHAPE(11, 13));
        assert_ok(mf_mm(context, &out, &a, &b));
        assert_int_equal(double_count(DOUBLE_HEURISTIC), run == 0 && has_lt());
        if (run == 0 && has_lt()) assert_int_equal(double_latest(DOUBLE_HEURISTIC).bytes, 32 << 20);
        assert_int_equal(sole_call(matrix_call(dtype), 0).bytes > 0, has_lt());
    }
}

/* Each way has its own shape, since the answer is remembered. */
static void test_cublas_takes_over_where_there_is_no_algorithm(mf_dtype dtype) {
    for (int way = DOUBLE_BY_STATUS; way <= DOUBLE_BY_MATMUL; way++) {
        mf_tensor x = ones(dtype, MF_SHAPE(50 + way, 16)), weight = ones(dtype, MF_SHAPE(8, 16));
        mf_tensor bias = ones(dtype, MF_SHAPE(8)), out = ones(dtype, MF_SHAPE(50 + way, 8));
        double_set(DOUBLE_NO_ALGORITHM, way);
        for (int run = 0; run < 2; run++) {
            assert_ok(mf_linear(context, &out, &x, &weight, &(mf_linear_options){.bias = &bias}));
            assert_int_equal(double_count(DOUBLE_HEURISTIC) > 0, run == 0 && has_lt());
            sole_call(DOUBLE_GEMM, 1);
        }
        assert_gpu_all(&out, 17);
    }
}

static void test_cublas_takes_over_after_any_failure(mf_dtype dtype) {
    static const cublasStatus_t statuses[] = {
        CUBLAS_STATUS_NOT_INITIALIZED, CUBLAS_STATUS_ALLOC_FAILED,    CUBLAS_STATUS_INVALID_VALUE,
        CUBLAS_STATUS_ARCH_MISMATCH,   CUBLAS_STATUS_MAPPING_ERROR,   CUBLAS_STATUS_INTERNAL_ERROR,
        CUBLAS_STATUS_NOT_SUPPORTED,   CUBLAS_STATUS_EXECUTION_FAILED};
    for (int i = 0; i < MF_COUNT(statuses); i++) {
        mf_tensor a = ones(dtype, MF_SHAPE(60, 16)), b = ones(dtype, MF_SHAPE(16, 8));
        mf_tensor out = ones(dtype, MF_SHAPE(60, 8));
        double_set(DOUBLE_LT_STATUS, statuses[i]);
        assert_ok(mf_addmm(context, &out, &out, &a, &b, NULL));
        sole_call(DOUBLE_GEMM, 0);
        assert_gpu_all(&out, 17);
    }
}

/* A failed launch could spoil a capture, so the run before that must be the last to try it. */
static void test_a_launch_that_failed_is_not_made_again(mf_dtype dtype) {
    mf_tensor a = ones(dtype, MF_SHAPE(65537, 2)), b = ones(dtype, MF_SHAPE(2, 2));
    mf_tensor out = ones(dtype, MF_SHAPE(65537, 2));
    for (int run = 0; run < 2; run++) {
        assert_ok(mf_mm(context, &out, &a, &b));
        assert_int_equal(double_count(DOUBLE_FAILURE) > 0, run == 0 && has_lt());
        sole_call(DOUBLE_GEMM, 0);
    }
}

/* The double counts the memory node that cuBLAS would add for a workspace of its own. */
static void test_a_classic_product_allocates_nothing_even_in_a_graph(mf_dtype dtype) {
    mf_tensor a = ones(dtype, MF_SHAPE(8, 8)), out = ones(dtype, MF_SHAPE(8, 8));
    mf_tensor x = ones(dtype, MF_SHAPE(8)), y = ones(dtype, MF_SHAPE(8));
    for (int captured = 0; captured < 2; captured++) {
        if (captured)
            assert_cuda(cudaStreamBeginCapture(context->stream, cudaStreamCaptureModeGlobal));
        mf_status status = mf_mm(context, &out, &a, &a);
        if (!status) status = mf_mv(context, &y, &out, &x);
        if (captured) assert_cuda(cudaStreamEndCapture(context->stream, &(cudaGraph_t){NULL}));
        assert_ok(status);
    }
    assert_true(double_count(DOUBLE_GEMM) == 2 && double_count(DOUBLE_GEMV) == 2);
    assert_int_equal(double_count(DOUBLE_ALLOCATE), 0);
    assert_gpu_all(&y, 64);
}

static void test_scratch_memory_outlasts_a_wait_beside_large_tensors(mf_dtype dtype) {
    mf_tensor weights = {0}, a = ones(dtype, MF_SHAPE(8, 8)), out = ones(dtype, MF_SHAPE(8, 8));
    assert_ok(
        mf_empty_on(context, &weights, MF_DEVICE_CUDA, gpu_index, MF_I8, MF_SHAPE(300 << 20)));
    for (int run = 0; run < 2; run++) {
        double_forget_calls();
        assert_ok(mf_linear(context, &out, &a, &a, &(mf_linear_options){.activation = MF_SILU}));
        assert_cuda(cudaStreamSynchronize(context->stream));
    }
    mf_free(&weights);
    assert_int_equal(double_count(DOUBLE_ALLOCATE), 1);
    assert_int_equal(double_count(DOUBLE_GROW), 0);
}

static void test_precision_is_lost_only_when_allowed(mf_dtype dtype) {
    mf_tensor a = ones(dtype, MF_SHAPE(8, 8)), out = ones(dtype, MF_SHAPE(8, 8));
    for (int allowed = 3; allowed >= 0; allowed--) {
        mf_context own = gpu_context;
        own.allow_tf32 = allowed & 1;
        own.allow_narrow_sums = allowed & 2;
        assert_ok(mf_mm(&own, &out, &a, &a));
        double_call call = sole_call(matrix_call(dtype), 0);
        assert_int_equal(call.tf32, own.allow_tf32 && type_of(dtype)->part == MF_F32);
        assert_int_equal(call.narrow_sums, own.allow_narrow_sums);
    }
}

static void test_a_pointwise_operator_is_one_kernel(mf_dtype dtype) {
    mf_tensor x = ones(dtype, MF_SHAPE(4, 8)), row = ones(dtype, MF_SHAPE(8));
    assert_ok(mf_addcmul(context, &x, &x, &x, &row, NULL));
    for (double_kind kind = 0; kind < DOUBLE_KIND_COUNT; kind++)
        assert_int_equal(double_count(kind), kind == DOUBLE_KERNEL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TYPED_GPU_TEST(test_a_linear_layer_is_one_call, REAL_TYPES),
        TYPED_GPU_TEST(test_an_epilogue_that_cublaslt_lacks_is_one_kernel, HALF_TYPES),
        GPU_TEST(test_a_stride_on_an_axis_of_size_1_does_not_block_a_fold),
        TYPED_GPU_TEST(test_neither_order_is_copied, REAL_TYPES | COMPLEX_TYPES),
        TYPED_GPU_TEST(test_only_what_cublas_cannot_express_is_copied, REAL_TYPES | COMPLEX_TYPES),
        TYPED_GPU_TEST(test_a_conjugate_transpose_is_a_flag, COMPLEX_TYPES),
        TYPED_GPU_TEST(test_addmm_reads_its_addend_as_c, REAL_TYPES),
        TYPED_GPU_TEST(test_mv_and_addmv_are_gemv, WIDE_TYPES),
        TYPED_GPU_TEST(test_dot_and_vdot_leave_their_result_on_the_gpu, WIDE_TYPES | HALF_TYPES),
        TYPED_GPU_TEST(test_a_batch_is_one_strided_call, REAL_TYPES | COMPLEX_TYPES),
        GPU_TEST(test_a_broadcast_is_not_copied),
        TYPED_GPU_TEST(test_int_mm_is_one_call, TYPE(MF_I8)),
        TYPED_GPU_TEST(test_scaled_mm_is_one_call_where_the_gpu_has_fp8, FP8_TYPES),
        GPU_TEST(test_a_search_is_made_once_and_offers_a_workspace),
        TYPED_GPU_TEST(test_cublas_takes_over_where_there_is_no_algorithm, REAL_TYPES),
        TYPED_GPU_TEST(test_cublas_takes_over_after_any_failure, REAL_TYPES),
        GPU_TEST(test_a_launch_that_failed_is_not_made_again),
        TYPED_GPU_TEST(test_a_classic_product_allocates_nothing_even_in_a_graph, COMPLEX_TYPES),
        TYPED_GPU_TEST(test_scratch_memory_outlasts_a_wait_beside_large_tensors, HALF_TYPES),
        TYPED_GPU_TEST(test_precision_is_lost_only_when_allowed, REAL_TYPES | COMPLEX_TYPES),
        TYPED_GPU_TEST(test_a_pointwise_operator_is_one_kernel, REAL_TYPES | TYPE(MF_I32)),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
