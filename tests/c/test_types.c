/* What narrow, complex and integer products give, with the faults that other libraries have had. */
#include "core/arithmetic.h"
#include "support/contexts.h"
#include "support/tensors.h"
#include "support/testing.h"

#include <math.h>

/* m, n and k for a dot, a small product, few rows, and tiles with edges. */
static const int64_t shapes[][3] = {
    {1, 1, 2}, {2, 3, 32}, {1, 70, 600}, {32, 32, 32}, {45, 70, 515}};

/* Multiplies factors of one value each, in every shape above, with b in both layouts and packed. */
static void check_constant_bytes(const mf_context *context, mf_dtype dtype, double a_value,
                                 double b_value) {
    for (int i = 0; i < MF_COUNT(shapes); i++) {
        int64_t m = shapes[i][0], n = shapes[i][1], k = shapes[i][2];
        mf_tensor a = full(dtype, MF_SHAPE(m, k), a_value);
        mf_tensor weight = full(MF_I8, MF_SHAPE(n, k), b_value);
        mf_tensor packed = {0};
        assert_ok(mf_pack(context, &packed, &weight, NULL));
        const mf_tensor forms[] = {full(MF_I8, MF_SHAPE(k, n), b_value),
                                   mf_transpose(&weight, 0, 1), mf_transpose(&packed, 0, 1)};
        for (int form = 0; form < MF_COUNT(forms); form++) {
            mf_tensor out = full(MF_I32, MF_SHAPE(m, n), -1);
            assert_ok(mf_int_mm(context, &out, &a, &forms[form]));
            assert_all(&out, a_value * b_value * (double)k);
        }
        mf_free(&packed);
    }
}

/* Among these are 255 * 127 * 2 = 64770, 127 * 127 * 32 = 516128 and 128 * 128 * 32 = 524288. */
static void test_bytes_do_not_saturate_at_16_bits(mf_dtype dtype, mf_context *context) {
    check_constant_bytes(context, dtype, dtype == MF_U8 ? 255 : 127, 127);
    check_constant_bytes(context, dtype, dtype == MF_U8 ? 255 : -128, -128);
}

/* Row r is `value`, but 1 in its first r + 1 places, so that each row's sums are its own. */
static mf_tensor long_rows(mf_dtype dtype, int64_t rows, int64_t k, double value) {
    mf_tensor tensor = full(dtype, MF_SHAPE(rows, k), value);
    for (int64_t r = 0; r < rows; r++)
        for (int64_t p = 0; p <= r; p++) store(dtype, element_at(&tensor, r * k + p), 1);
    return tensor;
}

/* The result of scaled_mm, in place on a bias, for such rows of `value` by such columns of -128. */
static void check_long_sums(const mf_context *context, const mf_tensor *a, double value,
                            const mf_tensor *b) {
    int64_t m = a->sizes[0], n = b->sizes[1], k = a->sizes[1];
    mf_tensor half = full(MF_F32, 0, NULL, 0.5);
    mf_tensor out = full(MF_F32, MF_SHAPE(m, n), 1024);
    assert_ok(
        mf_scaled_mm(context, &out, a, b, &(mf_scaled_mm_options){.scale_a = &half, .bias = &out}));
    const double *results = values_of(&out);
    for (int64_t i = 0; i < m * n; i++) {
        int64_t few = mf_min(i / n, i % n) + 1, many = mf_max(i / n, i % n) + 1;
        double sum = (double)few + (double)(many - few) * (i / n > i % n ? -128 : value) +
                     (double)(k - many) * value * -128;
        assert_true(results[i] == (float)sum / 2 + 1024);
    }
}

/* The shapes take dots, both ways round, and tiles, and a packed weight is in columns or panels. */
static void test_a_float_result_of_bytes_does_not_wrap(mf_dtype dtype, mf_context *context) {
    static const int64_t sides[][2] = {{1, 1}, {5, 1}, {2, 16}};
    const int64_t k = dtype == MF_U8 ? 65999 : 140000;
    const double value = dtype == MF_U8 ? 255 : -128;
    for (int i = 0; i < MF_COUNT(sides); i++) {
        mf_tensor a = long_rows(dtype, sides[i][0], k, value);
        mf_tensor weight = long_rows(MF_I8, sides[i][1], k, -128);
        mf_tensor packed = {0};
        assert_ok(mf_pack(context, &packed, &weight, NULL));
        mf_tensor by_columns = mf_transpose(&weight, 0, 1);
        const mf_tensor forms[] = {by_columns, snapshot(&by_columns), mf_transpose(&packed, 0, 1)};
        for (int form = 0; form < MF_COUNT(forms); form++) {
            context->threads = 1 + (i + form) % 3;
            check_long_sums(context, &a, value, &forms[form]);
        }
        mf_free(&packed);
    }
}

/* Two unsigned factors have the largest terms, so their sums pass i32 first. */
static void test_a_float_result_of_unsigned_bytes_does_not_wrap(mf_dtype dtype,
                                                                mf_context *context) {
    static const int64_t lengths[] = {33025, 33026, 70000};
    for (int i = 0; i < MF_COUNT(lengths); i++) {
        mf_tensor a = full(dtype, MF_SHAPE(2, lengths[i]), 255);
        mf_tensor b = mf_transpose(&a, 0, 1);
        mf_tensor out = full(MF_F32, MF_SHAPE(2, 2), NAN);
        assert_ok(mf_mm(context, &out, &a, &b));
        assert_all(&out, (float)(255.0 * 255 * (double)lengths[i]));
    }
}

/* Each term is short, but not their sum. An i32 result wraps, and an f32 one does not. */
static void test_a_summed_batch_of_bytes_wraps_only_in_i32(mf_dtype dtype, mf_context *context) {
    mf_tensor values = literal(dtype, MF_SHAPE(2, 1, 1), VALUES(127, 126));
    mf_tensor a = broadcast(&values, MF_SHAPE(150, 2, 1, 1000));
    mf_tensor b = full(MF_I8, MF_SHAPE(150, 2, 1000, 1), -128);
    const mf_product_options options = {.sum_batch = true};
    mf_tensor out = full(MF_F32, MF_SHAPE(2, 1, 1), NAN);
    assert_ok(mf_product(context, &out, &a, &b, &options));
    assert_values(&out, VALUES(-2438400000, -2419200000));
    out = full(MF_I32, MF_SHAPE(2, 1, 1), 0);
    assert_ok(mf_product(context, &out, &a, &b, &options));
    assert_values(&out, VALUES(0x1p32 - 2438400000, 0x1p32 - 2419200000));
}

static void test_int_mm_ignores_a_stride_on_an_axis_of_size_1(mf_dtype dtype, mf_context *context) {
    mf_tensor a = full(dtype, MF_SHAPE(1, 512), 1);
    mf_tensor b = full(MF_I8, MF_SHAPE(512, 512), 1);
    mf_tensor out = full(MF_I32, MF_SHAPE(1, 512), -1);
    a.strides[0] = 0;
    assert_ok(mf_int_mm(context, &out, &a, &b));
    assert_all(&out, 512);
}

/* The one pair of 16-bit products whose sum is past 31 bits. */
static void test_the_sums_of_16_bit_integers_wrap(mf_dtype dtype, mf_context *context) {
    for (int64_t m = 1; m < 30; m += 20) {
        mf_tensor a = full(dtype, MF_SHAPE(m, 66), -32768);
        mf_tensor out = full(MF_I32, MF_SHAPE(m, m), 0);
        assert_ok(mf_linear(context, &out, &a, &a, NULL));
        assert_all(&out, INT32_MIN);
    }
}

static void test_integers_drop_the_fraction_of_a_scalar(mf_dtype dtype, mf_context *context) {
    mf_tensor x = full(dtype, MF_SHAPE(1, 1), 5);
    assert_ok(mf_addmm(context, &x, &x, &x, &x,
                       &(mf_addmm_options){.alpha = mf_real(2.9), .beta = mf_real(-1.9)}));
    assert_all(&x, 45);
}

static void test_no_partial_sum_is_narrow(mf_dtype dtype, mf_context *context) {
    int64_t size = INSTRUMENTED || is_model_build() ? 64 : 1024;
    mf_tensor ones = full(dtype, MF_SHAPE(size, 1024), 1);
    mf_tensor out = full(dtype, MF_SHAPE(size, size), 0);
    assert_ok(mf_linear(context, &out, &ones, &ones, NULL));
    assert_all(&out, 1024);

    /* With terms of both signs, f32's own error is about 1e-5, and a narrow sum's is over 1e-2. */
    enum { K = 5000, N = 20 };
    mf_tensor weight = random_dense(dtype, MF_SHAPE(N, K));
    for (int64_t m = 1; m <= N; m += N - 1) {
        mf_tensor x = random_dense(dtype, MF_SHAPE(m, K));
        out = full(dtype, MF_SHAPE(m, N), NAN);
        assert_ok(mf_linear(context, &out, &x, &weight, NULL));
        const double *inputs = values_of(&x), *weights = values_of(&weight),
                     *results = values_of(&out);
        for (int64_t i = 0; i < m * N; i++) {
            double sum = 0;
            for (int64_t p = 0; p < K; p++) sum += inputs[i / N * K + p] * weights[i % N * K + p];
            assert_true(results[i] >= rounded_to(dtype, sum - 2e-4) &&
                        results[i] <= rounded_to(dtype, sum + 2e-4));
        }
    }
}

/* In bf16, 256 + 1 + 1 is 258, and would be 256 if the product were rounded before the bias. */
static void test_the_result_is_rounded_once(mf_dtype dtype, mf_context *context) {
    double large = 1 / roundoff_of(dtype);
    mf_tensor x = literal(dtype, MF_SHAPE(2), VALUES(large, 1));
    mf_tensor weight = full(dtype, MF_SHAPE(1, 2), 1);
    mf_tensor bias = full(dtype, MF_SHAPE(1), 1);
    mf_tensor out = full(dtype, MF_SHAPE(1), NAN);
    assert_ok(mf_linear(context, &out, &x, &weight, &(mf_linear_options){.bias = &bias}));
    assert_all(&out, large + 2);
}

static void test_narrow_subnormals_are_kept(mf_dtype dtype, mf_context *context) {
    double least = type_of(dtype)->smallest_normal * 2 * roundoff_of(dtype);
    for (int i = 0; i < MF_COUNT(shapes); i++) {
        mf_tensor x = full(dtype, MF_SHAPE(shapes[i][0], shapes[i][2]), least);
        mf_tensor weight = full(dtype, MF_SHAPE(shapes[i][1], shapes[i][2]), 1);
        mf_tensor out = full(dtype, 2, shapes[i], NAN);
        assert_ok(mf_linear(context, &out, &x, &weight, NULL));
        assert_all(&out, rounded_to(dtype, least * (double)shapes[i][2]));
    }
}

static void test_an_fp8_result_saturates(mf_dtype dtype, mf_context *context) {
    mf_tensor a = full(dtype, MF_SHAPE(1, 1), 1);
    mf_tensor b = full(dtype, MF_SHAPE(1, 9), 1);
    mf_tensor scales = literal(MF_F32, MF_SHAPE(1, 9),
                               VALUES(1000, 448, 464, 465, -1000, 61440, INFINITY, -INFINITY, NAN));
    mf_tensor out = full(dtype, MF_SHAPE(1, 9), 0);
    assert_ok(mf_scaled_mm(context, &out, &a, &b, &(mf_scaled_mm_options){.scale_b = &scales}));
    if (dtype == MF_F8_E4M3FN)
        assert_values(&out, VALUES(448, 448, 448, 448, -448, 448, 448, -448, NAN));
    else
        assert_values(&out, VALUES(1024, 448, 448, 448, -1024, 57344, 57344, -57344, NAN));

    out = full(MF_F16, MF_SHAPE(1, 9), 0);
    assert_ok(mf_scaled_mm(context, &out, &a, &b, &(mf_scaled_mm_options){.scale_b = &scales}));
    assert_values(&out, VALUES(1000, 448, 464, 465, -1000, 61440, INFINITY, -INFINITY, NAN));
}

static void test_scale_result_multiplies_after_amax(mf_dtype dtype, mf_context *context) {
    mf_tensor ones = full(dtype, MF_SHAPE(16, 16), 1);
    mf_tensor half = full(MF_F32, 0, NULL, 0.5);
    mf_tensor amax = full(MF_F32, 0, NULL, 1000);
    mf_tensor out = full(MF_F8_E4M3FN, MF_SHAPE(16, 16), 0);
    assert_ok(mf_scaled_mm(context, &out, &ones, &ones,
                           &(mf_scaled_mm_options){.scale_result = &half, .amax = &amax}));
    assert_all(&out, 8);
    assert_all(&amax, 16);
}

static void test_scaled_mm_scales_rows_and_columns_but_not_the_bias(mf_dtype dtype,
                                                                    mf_context *context) {
    mf_tensor a = literal(dtype, MF_SHAPE(2, 1), VALUES(1, 2));
    mf_tensor b =
        literal(is_in(dtype, BYTE_TYPES) ? MF_I8 : MF_F8_E5M2, MF_SHAPE(1, 2), VALUES(3, -4));
    mf_tensor rows = literal(MF_F32, MF_SHAPE(2, 1), VALUES(10, 0.5));
    mf_tensor columns = literal(MF_F32, MF_SHAPE(1, 2), VALUES(2, 3));
    mf_tensor bias = literal(MF_BF16, MF_SHAPE(2), VALUES(1, -1));
    mf_tensor amax = full(MF_F32, MF_SHAPE(1), NAN);
    for (int fast = 0; fast < 2; fast++) {
        mf_tensor out = full(MF_F16, MF_SHAPE(2, 2), NAN);
        assert_ok(mf_scaled_mm(context, &out, &a, &b,
                               &(mf_scaled_mm_options){.scale_a = &rows,
                                                       .scale_b = &columns,
                                                       .bias = &bias,
                                                       .amax = &amax,
                                                       .use_fast_accum = fast}));
        assert_values(&out, VALUES(61, -121, 7, -13));
        assert_all(&amax, 121);
    }
}

static void test_amax_sees_every_threads_part(mf_dtype dtype, mf_context *context) {
    enum { SIZE = 150 };
    static const double values[] = {-1000, NAN, INFINITY, 1000};
    mf_tensor ones = full(dtype, MF_SHAPE(SIZE, SIZE), 1);
    mf_tensor out = full(MF_F32, MF_SHAPE(SIZE, SIZE), 0);
    mf_tensor amax = full(MF_F32, 0, NULL, 0);
    context->threads = 4;
    context->executor = threaded_executor;
    int64_t uses = executor_uses();
    for (int64_t i = 0; i < MF_COUNT(values); i++) {
        mf_tensor bias = full(MF_F32, MF_SHAPE(SIZE, SIZE), 0);
        store(MF_F32, element_at(&bias, i * (SIZE * SIZE - 1) / 3), values[i]);
        assert_ok(mf_scaled_mm(context, &out, &ones, &ones,
                               &(mf_scaled_mm_options){.bias = &bias, .amax = &amax}));
        assert_all(&amax, fabs(values[i] + SIZE));
    }
    assert_true(executor_uses() > uses);
}

static void test_amax_of_nothing_is_zero(mf_dtype dtype, mf_context *context) {
    for (int64_t m = 0; m < 2; m++) {
        mf_tensor a = full(dtype, MF_SHAPE(m, 1 - m), 1);
        mf_tensor b = full(dtype, MF_SHAPE(1 - m, 3), 1);
        mf_tensor out = full(MF_F32, MF_SHAPE(m, 3), NAN);
        mf_tensor amax = full(MF_F32, 0, NULL, NAN);
        assert_ok(mf_scaled_mm(context, &out, &a, &b, &(mf_scaled_mm_options){.amax = &amax}));
        assert_all(&out, 0);
        assert_all(&amax, 0);
    }
}

/* A vector of the given real and imaginary parts. */
static mf_tensor complex_vector(mf_dtype dtype, int count, const double *parts) {
    mf_tensor memory = literal(type_of(dtype)->part, MF_SHAPE(count), count, parts);
    return mf_wrap(memory.data, dtype, MF_SHAPE(count / 2));
}

/* The parts in memory, whatever the flags say. */
static void assert_parts(const mf_tensor *number, double real, double imaginary) {
    mf_tensor parts = mf_wrap(number->data, type_of(number->dtype)->part, MF_SHAPE(2));
    assert_values(&parts, VALUES(real, imaginary));
}

static void test_conjugates_and_negatives(mf_dtype dtype, mf_context *context) {
    mf_tensor x = complex_vector(dtype, VALUES(1, 2, 3, -1));
    mf_tensor y = complex_vector(dtype, VALUES(2, 1, 0, 4));
    mf_tensor conjugate = mf_conjugate(&x), negative = mf_negate(&y);
    mf_tensor out = full(dtype, 0, NULL, NAN);
    assert_ok(mf_dot(context, &out, &x, &y));
    assert_parts(&out, 4, 17);
    assert_ok(mf_vdot(context, &out, &x, &y));
    assert_parts(&out, 0, 9);
    assert_ok(mf_vdot(context, &out, &conjugate, &negative));
    assert_parts(&out, -4, -17);
    out = mf_conjugate(&out);
    assert_ok(mf_dot(context, &out, &x, &y));
    assert_parts(&out, 4, -17);
    out = mf_negate(&out);
    assert_ok(mf_dot(context, &out, &x, &y));
    assert_parts(&out, -4, 17);
    assert_int_equal(mf_negate(&negative).flags, 0);
}

static void test_complex_alpha_and_beta(mf_dtype dtype, mf_context *context) {
    mf_tensor x = complex_vector(dtype, VALUES(1, 2));
    mf_tensor matrix = broadcast(&x, MF_SHAPE(1, 1));
    mf_tensor out = complex_vector(dtype, VALUES(3, 4));
    assert_ok(mf_addmv(context, &out, &out, &matrix, &x,
                       &(mf_addmm_options){.alpha = mf_complex(0, 1), .beta = mf_complex(1, -2)}));
    assert_parts(&out, 7, -5);

    out = complex_vector(dtype, VALUES(INFINITY, 4));
    assert_ok(mf_addmv(context, &out, &out, &matrix, &x, &(mf_addmm_options){.beta = mf_real(2)}));
    assert_parts(&out, INFINITY, 12);
}

/* The last columns of a row are past the last whole vector, and must round as the others do. */
static void test_a_complex_scalar_rounds_alike_in_every_column(mf_dtype dtype,
                                                               mf_context *context) {
    mf_tensor column = random_dense(dtype, MF_SHAPE(20, 1));
    mf_tensor ones = full(dtype, MF_SHAPE(1, 31), 1);
    mf_tensor out = full(dtype, MF_SHAPE(20, 31), NAN);
    assert_ok(mf_product(context, &out, &column, &ones,
                         &(mf_product_options){.alpha = mf_complex(0.3, 0.7)}));
    mf_tensor first = out;
    first.strides[1] = 0;
    assert_same_bits(&out, &first);
}

/* A column-major factor tempts the library to swap the factors, which would reorder the sums. */
static void test_a_reproducible_complex_row_stands_alone(mf_dtype dtype, mf_context *context) {
    mf_tensor memory = random_dense(dtype, MF_SHAPE(40, 64));
    mf_tensor a = mf_transpose(&memory, 0, 1);
    mf_tensor b = random_dense(dtype, MF_SHAPE(40, 1));
    mf_tensor together = full(dtype, MF_SHAPE(64, 1), NAN),
              alone = full(dtype, MF_SHAPE(64, 1), NAN);
    context->reproducible = true;
    assert_ok(mf_mm(context, &together, &a, &b));
    for (int64_t i = 0; i < 64; i++) {
        mf_tensor row = mf_slice(&a, 0, i, i + 1, 1), out = mf_slice(&alone, 0, i, i + 1, 1);
        assert_ok(mf_mm(context, &out, &row, &b));
    }
    assert_same_bits(&together, &alone);
}

/* Large enough to be cut into parts, with factors that are not there to be copied. */
static void test_a_large_product_of_nothing_is_its_addend(mf_dtype dtype, mf_context *context) {
    mf_tensor addend = full(dtype, MF_SHAPE(1), 3);
    mf_tensor out = full(dtype, MF_SHAPE(600, 530), 1);
    for (int64_t k = 0; k <= 4; k += 4) {
        mf_tensor a = full(dtype, MF_SHAPE(600, k), 1);
        mf_tensor b = full(dtype, MF_SHAPE(k, 530), 1);
        assert_ok(mf_addmm(context, &out, &addend, &a, &b,
                           &(mf_addmm_options){.alpha = mf_integer(k == 0)}));
        assert_all(&out, 3);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TYPED_TEST(test_bytes_do_not_saturate_at_16_bits, BYTE_TYPES),
        TYPED_TEST(test_a_float_result_of_bytes_does_not_wrap, BYTE_TYPES),
        TYPED_TEST(test_a_float_result_of_unsigned_bytes_does_not_wrap, TYPE(MF_U8)),
        TYPED_TEST(test_a_summed_batch_of_bytes_wraps_only_in_i32, BYTE_TYPES),
        TYPED_TEST(test_int_mm_ignores_a_stride_on_an_axis_of_size_1, BYTE_TYPES),
        TYPED_TEST(test_the_sums_of_16_bit_integers_wrap, TYPE(MF_I16) | TYPE(MF_U16)),
        TYPED_TEST(test_integers_drop_the_fraction_of_a_scalar, INTEGER_TYPES),
        TYPED_TEST(test_no_partial_sum_is_narrow, HALF_TYPES),
        TYPED_TEST(test_the_result_is_rounded_once, HALF_TYPES | FP8_TYPES),
        TYPED_TEST(test_narrow_subnormals_are_kept, HALF_TYPES | FP8_TYPES),
        TYPED_TEST(test_an_fp8_result_saturates, FP8_TYPES),
        TYPED_TEST(test_scale_result_multiplies_after_amax, FP8_TYPES | TYPE(MF_I8)),
        TYPED_TEST(test_scaled_mm_scales_rows_and_columns_but_not_the_bias, FP8_TYPES | BYTE_TYPES),
        TYPED_TEST(test_amax_sees_every_threads_part, TYPE(MF_F8_E4M3FN) | TYPE(MF_I8)),
        TYPED_TEST(test_amax_of_nothing_is_zero, FP8_TYPES | TYPE(MF_I8)),
        TYPED_TEST(test_conjugates_and_negatives, COMPLEX_TYPES),
        TYPED_TEST(test_complex_alpha_and_beta, COMPLEX_TYPES),
        TYPED_TEST(test_a_large_product_of_nothing_is_its_addend,
                   COMPLEX_TYPES | TYPE(MF_BF16) | TYPE(MF_I8)),
        TYPED_TEST(test_a_complex_scalar_rounds_alike_in_every_column, COMPLEX_TYPES),
        TYPED_TEST(test_a_reproducible_complex_row_stands_alone, COMPLEX_TYPES),
    };
    prepare_tests();
    print_sets();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
