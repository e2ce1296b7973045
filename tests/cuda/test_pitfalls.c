/* Faults that other matmul libraries have had, each with the input that showed it. */
#include "support/gpu.h"

#include <math.h>

static const mf_context *const context = &gpu_context;

static void test_a_stride_on_an_axis_of_size_1_is_ignored(mf_dtype dtype) {
    static const int64_t strides[] = {0, 1, -1, 511, INT64_MAX, INT64_MIN};
    mf_tensor a = on_gpu(full(dtype, MF_SHAPE(1, 512), 1));
    mf_tensor b = on_gpu(full(dtype, MF_SHAPE(512, 512), 1));
    for (int i = 0; i < MF_COUNT(strides); i++) {
        mf_tensor out = on_gpu(full(type_of(dtype)->accumulator, MF_SHAPE(1, 512), -1));
        a.strides[0] = out.strides[0] = strides[i];
        assert_ok(mf_mm(context, &out, &a, &b));
        assert_gpu_all(&out, 512);
    }
}

static void test_a_vector_may_have_a_stride_of_zero(mf_dtype dtype) {
    mf_tensor a = on_gpu(full(dtype, MF_SHAPE(2, 4), 1));
    mf_tensor one = on_gpu(full(dtype, 0, NULL, 1));
    mf_tensor b = mf_expand(&one, MF_SHAPE(4, 1));
    mf_tensor out = on_gpu(full(dtype, MF_SHAPE(2, 1), NAN));
    assert_ok(mf_matmul(context, &out, &a, &b));
    assert_gpu_values(&out, VALUES(4, 4));
}

static void test_a_beta_of_zero_reads_neither_addend_nor_out(mf_dtype dtype) {
    for (int64_t size = 1; size <= 16; size *= 16) {
        mf_tensor ones = on_gpu(full(dtype, MF_SHAPE(1, size, size), 1));
        mf_tensor addend = on_gpu(full(dtype, MF_SHAPE(1, size, size), NAN));
        mf_tensor out = on_gpu(full(dtype, MF_SHAPE(1, size, size), NAN));
        const mf_addmm_options options = {.beta = mf_integer(0)};
        assert_ok(mf_baddbmm(context, &out, &addend, &ones, &ones, &options));
        assert_gpu_all(&out, (double)size);
        assert_ok(mf_baddbmm(context, &addend, &addend, &ones, &ones, &options));
        assert_gpu_all(&addend, (double)size);
    }
}

static void test_an_alpha_of_zero_does_not_read_the_factors(mf_dtype dtype) {
    mf_tensor a = on_gpu(full(dtype, MF_SHAPE(2, 2), NAN));
    mf_tensor addend = on_gpu(literal(dtype, MF_SHAPE(2, 2), VALUES(1, 2, 3, 4)));
    mf_tensor out = on_gpu(full(dtype, MF_SHAPE(2, 2), NAN));
    assert_ok(mf_addmm(context, &out, &addend, &a, &a,
                       &(mf_addmm_options){.alpha = mf_real(0), .beta = mf_real(2)}));
    assert_gpu_values(&out, VALUES(2, 4, 6, 8));
}

static void test_an_empty_sum_keeps_the_addend(mf_dtype dtype) {
    mf_tensor a = on_gpu(full(dtype, MF_SHAPE(2, 1, 0), 1));
    mf_tensor b = on_gpu(full(dtype, MF_SHAPE(2, 0, 1), 1));
    mf_tensor addend = on_gpu(full(dtype, MF_SHAPE(2, 1, 1), 1));
    mf_tensor out = on_gpu(full(dtype, MF_SHAPE(2, 1, 1), NAN));
    assert_ok(mf_baddbmm(context, &out, &addend, &a, &b, NULL));
    assert_gpu_all(&out, 1);
}

static void reverse_columns_in_place(mf_dtype dtype, int64_t size) {
    mf_tensor before = full(dtype, MF_SHAPE(size, size), 0);
    mf_tensor reversal = full(dtype, MF_SHAPE(size, size), 0);
    for (int64_t i = 0; i < size * size; i++) store(dtype, element_at(&before, i), (double)i);
    for (int64_t i = 1; i <= size; i++) store(dtype, element_at(&reversal, i * (size - 1)), 1);
    mf_tensor a = on_gpu(before), b = on_gpu(reversal);
    assert_ok(mf_mm(context, &a, &a, &b));
    mf_tensor after = on_host(&a), expected = mf_slice(&before, 1, size - 1, -1, -1);
    assert_same_bits(&after, &expected);
}

static void test_out_may_be_a_factor(mf_dtype dtype) {
    reverse_columns_in_place(dtype, 5);
    reverse_columns_in_place(dtype, ON_DOUBLE ? 100 : 500);
}

/* On a GPU the result has more than 2^31 elements, so only its last row and its sums are fetched.
 */
static void test_sizes_may_pass_32_bits(mf_dtype dtype) {
    const int64_t size = ON_DOUBLE ? 341 : 46341;
    mf_tensor ones = on_gpu(full(dtype, MF_SHAPE(size, 64), 1));
    mf_tensor out = {0};
    assert_ok(mf_linear(context, &out, &ones, &ones, NULL));
    mf_tensor column = on_gpu(full(dtype, MF_SHAPE(size), 1));
    mf_tensor sums = on_gpu(full(MF_F32, MF_SHAPE(size), NAN));
    assert_ok(mf_mv(context, &sums, &out, &column));
    mf_tensor last = mf_slice(&out, 0, size - 1, size, 1);
    assert_gpu_all(&last, 64);
    assert_gpu_all(&sums, 64 * (double)size);
    assert_ok(mf_sub(context, &out, &out, &column, NULL));
    assert_gpu_all(&last, 63);
    mf_free(&out);
}

/* Its elements count from 0 to 6, so that each row or matrix has results of its own. */
static mf_tensor counting(mf_dtype dtype, int rank, const int64_t *sizes) {
    mf_tensor tensor = full(dtype, rank, sizes, 0);
    for (int64_t i = element_count(&tensor) - 1; i >= 0; i--)
        store(dtype, element_at(&tensor, i), (double)(i % 7));
    return tensor;
}

/* Each row of out must be `added` more than the sum of x's, whose rows are as long. */
static void assert_row_sums(const mf_tensor *out, const mf_tensor *x, double added) {
    mf_tensor host = on_host(out);
    const double *results = values_of(&host), *inputs = values_of(x);
    int64_t width = x->sizes[x->rank - 1];
    for (int64_t start = element_count(x) - width; start >= 0; start -= width) {
        double sum = added;
        for (int64_t i = 0; i < width; i++) sum += inputs[start + i];
        for (int64_t i = 0; i < width; i++) assert_true(results[start + i] == sum);
    }
}

/* x @ ones plus 1, from a bias and then from out itself. */
static void check_long_product(const mf_tensor *x, const mf_tensor *ones) {
    mf_dtype dtype = x->dtype;
    mf_tensor a = on_gpu(*x), b = on_gpu(*ones);
    mf_tensor bias = on_gpu(full(dtype, MF_SHAPE(x->sizes[x->rank - 1]), 1));
    mf_tensor out = on_gpu(full(dtype, x->rank, x->sizes, NAN));
    assert_ok(mf_product(context, &out, &a, &b, &(mf_product_options){.bias = &bias}));
    assert_row_sums(&out, x, 1);
    assert_ok(mf_copy(context, &out, &bias));
    assert_ok(mf_product(context, &out, &a, &b, &(mf_product_options){.addend = &out}));
    assert_row_sums(&out, x, 1);
}

/* cuBLASLt has failed on the first, and PyTorch once kept the second from it. */
static void test_an_input_may_be_very_tall(mf_dtype dtype) {
    static const int64_t shapes[][2] = {{655360, 10}, {65535 * 32 + 1, 8}, {65536, 2}};
    for (int i = ON_DOUBLE ? 2 : 0; i < MF_COUNT(shapes); i++) {
        mf_tensor x = counting(dtype, 2, shapes[i]);
        mf_tensor ones = full(dtype, MF_SHAPE(shapes[i][1], shapes[i][1]), 1);
        check_long_product(&x, &ones);
    }
}

static void test_a_batch_may_pass_65535(mf_dtype dtype) {
    const int64_t count = ON_DOUBLE ? 65536 : 2 * 65535 + 3, side = ON_DOUBLE ? 1 : 8;
    mf_tensor x = counting(dtype, MF_SHAPE(count, side, side));
    mf_tensor ones = full(dtype, MF_SHAPE(count, side, side), 1);
    check_long_product(&x, &ones);
}

/* The longest of these sums passes 2^31, and wraps. */
static void test_bytes_do_not_saturate(mf_dtype dtype) {
    static const struct {
        int64_t size, k;
        double value, sum;
    } cases[] = {{32, 32, 127, 516128}, {32, 32, -128, 524288}, {2, 1 << 17, -128, INT32_MIN}};
    for (int i = 0; i < MF_COUNT(cases); i++) {
        mf_tensor a = on_gpu(full(dtype, MF_SHAPE(cases[i].size, cases[i].k), cases[i].value));
        mf_tensor b = mf_transpose(&a, 0, 1);
        mf_tensor out = on_gpu(full(MF_I32, MF_SHAPE(cases[i].size, cases[i].size), -1));
        assert_ok(mf_int_mm(context, &out, &a, &b));
        assert_gpu_all(&out, cases[i].sum);
    }
}

static void test_a_float_result_of_bytes_does_not_wrap(mf_dtype dtype) {
    mf_tensor a = on_gpu(full(dtype, MF_SHAPE(2, 140000), -128));
    mf_tensor b = mf_transpose(&a, 0, 1);
    mf_tensor out = on_gpu(full(MF_F32, MF_SHAPE(2, 2), NAN));
    assert_ok(mf_scaled_mm(context, &out, &a, &b, NULL));
    assert_gpu_all(&out, 140000.0 * 128 * 128);
}

/* The terms are 127 * 127 * k, which is odd and past 2^24, and 127 less than minus that. */
static void test_terms_of_bytes_are_added_before_they_are_rounded(mf_dtype dtype) {
    static const int64_t lengths[] = {1101, 140001};
    for (int i = 0; i < MF_COUNT(lengths); i++) {
        int64_t k = lengths[i];
        mf_tensor signs = full(dtype, MF_SHAPE(2, k, 1), 127);
        mf_tensor second = mf_slice(&signs, 0, 1, 2, 1);
        fill(&second, -127);
        store(dtype, element_at(&second, 0), -128);
        mf_tensor a = on_gpu(full(dtype, MF_SHAPE(1, 1, k), 127)), b = on_gpu(signs);
        mf_tensor out = on_gpu(full(MF_F32, MF_SHAPE(1, 1), NAN));
        assert_ok(mf_product(context, &out, &a, &b, &(mf_product_options){.sum_batch = true}));
        assert_gpu_all(&out, -127);
    }
}

static void test_no_partial_sum_is_narrow(mf_dtype dtype) {
    const int64_t size = ON_DOUBLE ? 32 : 1024;
    mf_tensor ones = on_gpu(full(dtype, MF_SHAPE(size, 1024), 1));
    mf_tensor out = on_gpu(full(dtype, MF_SHAPE(size, size), 0));
    assert_ok(mf_linear(context, &out, &ones, &ones, NULL));
    assert_gpu_all(&out, 1024);

    /* A narrow sum is wrong by over 1e-2. Tensor cores truncate f32, and so drift by up to 1e-3. */
    enum { K = 5000, N = 20 };
    const double error = ON_DOUBLE ? 2e-4 : 2e-3;
    mf_tensor x = random_dense(dtype, MF_SHAPE(N, K)), weight = random_dense(dtype, MF_SHAPE(N, K));
    mf_tensor a = on_gpu(x), b = on_gpu(weight);
    out = on_gpu(full(dtype, MF_SHAPE(N, N), NAN));
    assert_ok(mf_linear(context, &out, &a, &b, NULL));
    out = on_host(&out);
    const double *inputs = values_of(&x), *weights = values_of(&weight), *results = values_of(&out);
    for (int64_t i = 0; i < element_count(&out); i++) {
        double sum = 0;
        for (int64_t p = 0; p < K; p++) sum += inputs[i / N * K + p] * weights[i % N * K + p];
        assert_true(results[i] >= rounded_to(dtype, sum - error) &&
                    results[i] <= rounded_to(dtype, sum + error));
    }
}

/* In bf16, 256 + 1 + 1 is 258, and would be 256 if the product were rounded before the bias. */
static void test_the_result_is_rounded_once(mf_dtype dtype) {
    double large = 1 / roundoff_of(dtype);
    for (int64_t size = 1; size <= 16; size *= 16) {
        mf_tensor row = literal(dtype, MF_SHAPE(2), VALUES(large, 1));
        mf_tensor rows = broadcast(&row, MF_SHAPE(size, 2));
        mf_tensor x = on_gpu(snapshot(&rows));
        mf_tensor weight = on_gpu(full(dtype, MF_SHAPE(size, 2), 1));
        mf_tensor bias = on_gpu(full(dtype, MF_SHAPE(size), 1));
        mf_tensor out = on_gpu(full(dtype, MF_SHAPE(size, size), NAN));
        assert_ok(mf_linear(context, &out, &x, &weight, &(mf_linear_options){.bias = &bias}));
        assert_gpu_all(&out, large + 2);
    }
}

static void test_addcdiv_does_not_overflow_midway(mf_dtype dtype) {
    mf_tensor x = on_gpu(full(dtype, MF_SHAPE(1), 1e-10));
    mf_tensor huge = on_gpu(full(dtype, MF_SHAPE(1), -2.847e38));
    assert_ok(
        mf_addcdiv(context, &x, &x, &huge, &huge, &(mf_addcmul_options){.value = mf_real(2.75)}));
    assert_gpu_all(&x, 2.75);
}

/* A side of 16 suits cuBLASLt, and one of 1 leaves the cast to our kernel. */
static void test_an_fp8_result_saturates(mf_dtype dtype) {
    static const double products[] = {1000, 448, 464, 465, -1000};
    for (int64_t size = 1; size <= 16; size *= 16)
        for (int i = 0; i < MF_COUNT(products); i++) {
            mf_tensor ones = on_gpu(full(dtype, MF_SHAPE(size, size), 1));
            mf_tensor turned = mf_transpose(&ones, 0, 1);
            mf_tensor scale = on_gpu(full(MF_F32, 0, NULL, products[i] / (double)size));
            mf_tensor out = on_gpu(full(dtype, MF_SHAPE(size, size), 0));
            assert_ok(mf_scaled_mm(context, &out, &ones, &turned,
                                   &(mf_scaled_mm_options){.scale_a = &scale}));
            assert_gpu_all(&out, copysign(448, products[i]));
        }
}

static void test_scale_result_multiplies_after_amax(mf_dtype dtype) {
    static const mf_dtype results[] = {MF_F8_E4M3FN, MF_F8_E5M2, MF_BF16, MF_F32};
    mf_tensor ones = on_gpu(full(dtype, MF_SHAPE(16, 16), 1));
    mf_tensor half = on_gpu(full(MF_F32, 0, NULL, 0.5));
    for (int i = 0; i < MF_COUNT(results); i++) {
        mf_tensor amax = on_gpu(full(MF_F32, 0, NULL, 1000));
        mf_tensor out = on_gpu(full(results[i], MF_SHAPE(16, 16), 0));
        assert_ok(mf_scaled_mm(context, &out, &ones, &ones,
                               &(mf_scaled_mm_options){.scale_result = &half, .amax = &amax}));
        assert_gpu_all(&out, 8);
        assert_gpu_all(&amax, 16);
    }
}

/* activation(value), through a product of the given side. */
static double activated(mf_activation activation, double value, int64_t size) {
    mf_tensor x = on_gpu(full(MF_F32, MF_SHAPE(size, size), value));
    mf_tensor weight = on_gpu(full(MF_F32, MF_SHAPE(size, size), 1 / (double)size));
    mf_tensor out = on_gpu(full(MF_F32, MF_SHAPE(size, size), -1));
    assert_ok(
        mf_linear(context, &out, &x, &weight, &(mf_linear_options){.activation = activation}));
    out = on_host(&out);
    double first = values_of(&out)[0];
    assert_all(&out, first);
    return first;
}

static void test_the_two_gelus_differ(mf_dtype dtype) {
    (void)dtype;
    for (int64_t size = 1; size <= 16; size *= 16) {
        assert_true(fabs(activated(MF_GELU, 1, size) - 0.841345) < 1e-6);
        assert_true(fabs(activated(MF_GELU_TANH, 1, size) - 0.841192) < 1e-6);
    }
}

static void test_activations_at_the_ends(mf_dtype dtype) {
    (void)dtype;
    for (mf_activation activation = MF_RELU; activation <= MF_GELU_TANH; activation++)
        for (int64_t size = 1; size <= 16; size *= 16) {
            note("%s, side %d\n", mf_activation_name(activation), (int)size);
            assert_true(isnan(activated(activation, NAN, size)));
            assert_true(activated(activation, INFINITY, size) == INFINITY);
            assert_true(activated(activation, -INFINITY, size) == 0);
        }
}

static void test_a_slice_and_a_bias_need_no_alignment(mf_dtype dtype) {
    const int64_t rows = ON_DOUBLE ? 8 : 2048;
    mf_tensor whole = full(dtype, MF_SHAPE(rows, 25272), NAN);
    mf_tensor part = mf_slice(&whole, 1, 21940, 21940 + 2400, 1);
    fill(&part, 0.25);
    whole = on_gpu(whole);
    mf_tensor x = mf_slice(&whole, 1, 21940, 21940 + 2400, 1);
    mf_tensor weight = on_gpu(full(dtype, MF_SHAPE(128, 2400), 1));
    mf_tensor biases = on_gpu(full(dtype, MF_SHAPE(129), 3));
    for (int64_t first = 0; first < 2; first++) {
        mf_tensor bias = mf_slice(&biases, 0, first, first + 128, 1);
        mf_tensor out = on_gpu(full(dtype, MF_SHAPE(rows, 128), NAN));
        assert_ok(mf_linear(context, &out, &x, &weight, &(mf_linear_options){.bias = &bias}));
        assert_gpu_all(&out, 603);
    }
}

int main(void) {
    enum { LONG_TYPES = TYPE(MF_F32) | (ON_DOUBLE ? 0 : HALF_TYPES) };
    const struct CMUnitTest tests[] = {
        TYPED_GPU_TEST(test_a_stride_on_an_axis_of_size_1_is_ignored, GPU_TYPES),
        TYPED_GPU_TEST(test_a_vector_may_have_a_stride_of_zero, GPU_TYPES),
        TYPED_GPU_TEST(test_a_beta_of_zero_reads_neither_addend_nor_out, GPU_TYPES),
        TYPED_GPU_TEST(test_an_alpha_of_zero_does_not_read_the_factors, GPU_TYPES),
        TYPED_GPU_TEST(test_an_empty_sum_keeps_the_addend, GPU_TYPES),
        TYPED_GPU_TEST(test_out_may_be_a_factor, F32_AND_F64 | TYPE(MF_BF16) | TYPE(MF_I8)),
        TYPED_GPU_TEST(test_sizes_may_pass_32_bits, TYPE(MF_BF16)),
        TYPED_GPU_TEST(test_an_input_may_be_very_tall, LONG_TYPES),
        TYPED_GPU_TEST(test_a_batch_may_pass_65535, LONG_TYPES),
        TYPED_GPU_TEST(test_bytes_do_not_saturate, TYPE(MF_I8)),
        TYPED_GPU_TEST(test_a_float_result_of_bytes_does_not_wrap, TYPE(MF_I8)),
        TYPED_GPU_TEST(test_terms_of_bytes_are_added_before_they_are_rounded, TYPE(MF_I8)),
        TYPED_GPU_TEST(test_no_partial_sum_is_narrow, HALF_TYPES),
        TYPED_GPU_TEST(test_the_result_is_rounded_once, HALF_TYPES | FP8_TYPES),
        GPU_TEST(test_addcdiv_does_not_overflow_midway),
        TYPED_GPU_TEST(test_an_fp8_result_saturates, TYPE(MF_F8_E4M3FN)),
        TYPED_GPU_TEST(test_scale_result_multiplies_after_amax, FP8_TYPES | TYPE(MF_I8)),
        GPU_TEST(test_the_two_gelus_differ),
        GPU_TEST(test_activations_at_the_ends),
        TYPED_GPU_TEST(test_a_slice_and_a_bias_need_no_alignment, TYPE(MF_F16)),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
