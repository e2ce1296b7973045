/* Faults that other matmul libraries have had, each with the input that showed it. */
#include "support/contexts.h"
#include "support/tensors.h"
#include "support/testing.h"

#include <math.h>

static void test_a_stride_on_an_axis_of_size_1_is_ignored(mf_dtype dtype, mf_context *context) {
    static const int64_t strides[] = {0, 1, -1, 511, INT64_MAX, INT64_MIN};
    mf_tensor a = full(dtype, MF_SHAPE(1, 512), 1);
    mf_tensor b = full(dtype, MF_SHAPE(512, 512), 1);
    for (int i = 0; i < MF_COUNT(strides); i++) {
        mf_tensor out = full(dtype, MF_SHAPE(1, 512), -1);
        a.strides[0] = out.strides[0] = strides[i];
        assert_ok(mf_mm(context, &out, &a, &b));
        assert_all(&out, 512);
    }
}

/* A row alone is summed in another order than one of 384, so the bits show whether they folded. */
static void test_such_a_stride_does_not_block_a_fold(mf_dtype dtype, mf_context *context) {
    mf_tensor rows = random_dense(dtype, MF_SHAPE(384, 4096));
    mf_tensor x =
        mf_wrap_strided(rows.data, dtype, MF_SHAPE(384, 1, 4096), (int64_t[]){4096, 1572864, 1});
    mf_tensor weight = random_dense(dtype, MF_SHAPE(24, 4096));
    mf_tensor expected = full(dtype, MF_SHAPE(384, 24), NAN);
    mf_tensor out = full(dtype, MF_SHAPE(384, 1, 24), NAN);
    assert_ok(mf_linear(context, &expected, &rows, &weight, NULL));
    assert_ok(mf_linear(context, &out, &x, &weight, NULL));
    mf_tensor folded = mf_wrap(out.data, dtype, MF_SHAPE(384, 24));
    assert_same_bits(&folded, &expected);
}

static void test_a_vector_may_have_a_stride_of_zero(mf_dtype dtype, mf_context *context) {
    mf_tensor a = full(dtype, MF_SHAPE(2, 4), 1);
    mf_tensor one = full(dtype, 0, NULL, 1);
    mf_tensor b = broadcast(&one, MF_SHAPE(4, 1));
    mf_tensor out = full(dtype, MF_SHAPE(2, 1), NAN);
    assert_ok(mf_matmul(context, &out, &a, &b));
    assert_values(&out, VALUES(4, 4));
}

static void test_a_beta_of_zero_reads_neither_addend_nor_out(mf_dtype dtype, mf_context *context) {
    mf_tensor ones = full(dtype, MF_SHAPE(1, 1, 1), 1);
    mf_tensor addend = full(dtype, MF_SHAPE(1, 1, 1), NAN);
    mf_tensor out = full(dtype, MF_SHAPE(1, 1, 1), NAN);
    const mf_addmm_options options = {.beta = mf_integer(0)};
    assert_ok(mf_baddbmm(context, &out, &addend, &ones, &ones, &options));
    assert_all(&out, 1);
    assert_ok(mf_baddbmm(context, &addend, &addend, &ones, &ones, &options));
    assert_all(&addend, 1);
}

static void test_an_alpha_of_zero_does_not_read_the_factors(mf_dtype dtype, mf_context *context) {
    mf_tensor a = full(dtype, MF_SHAPE(2, 2), NAN);
    mf_tensor unmapped = a;
    unmapped.data = guarded_allocate(0, sizeof(double), AT_END, NAN_BYTE);
    mf_tensor addend = literal(dtype, MF_SHAPE(2, 2), VALUES(1, 2, 3, 4));
    mf_tensor out = full(dtype, MF_SHAPE(2, 2), NAN);
    assert_ok(mf_addmm(context, &out, &addend, &a, &unmapped,
                       &(mf_addmm_options){.alpha = mf_real(0), .beta = mf_real(2)}));
    assert_values(&out, VALUES(2, 4, 6, 8));
}

static void test_an_empty_sum_keeps_the_addend(mf_dtype dtype, mf_context *context) {
    mf_tensor a = mf_wrap(NULL, dtype, MF_SHAPE(2, 1, 0));
    mf_tensor b = mf_wrap(NULL, dtype, MF_SHAPE(2, 0, 1));
    mf_tensor addend = full(dtype, MF_SHAPE(2, 1, 1), 1);
    mf_tensor out = full(dtype, MF_SHAPE(2, 1, 1), NAN);
    assert_ok(mf_baddbmm(context, &out, &addend, &a, &b, NULL));
    assert_all(&out, 1);
}

static void reverse_columns_in_place(mf_dtype dtype, const mf_context *context, int64_t size) {
    const element_type *type = type_of(dtype);
    mf_tensor a = full(dtype, MF_SHAPE(size, size), 0);
    mf_tensor reversal = full(dtype, MF_SHAPE(size, size), 0);
    for (int64_t i = 0; i < size * size; i++) store(type->dtype, element_at(&a, i), (double)i);
    for (int64_t i = 1; i <= size; i++)
        store(type->dtype, element_at(&reversal, i * (size - 1)), 1);
    mf_tensor before = snapshot(&a);
    mf_tensor expected = mf_slice(&before, 1, size - 1, -1, -1);
    assert_ok(mf_mm(context, &a, &a, &reversal));
    assert_same_bits(&a, &expected);
}

static void test_out_may_be_a_factor(mf_dtype dtype, mf_context *context) {
    reverse_columns_in_place(dtype, context, 5);
    reverse_columns_in_place(dtype, context, INSTRUMENTED ? 150 : 500);
}

static void check_row_alone(const mf_context *context, const mf_tensor *weight) {
    mf_tensor row = random_dense(weight->dtype, MF_SHAPE(1, 1000));
    mf_tensor rows = broadcast(&row, MF_SHAPE(2, 1000));
    mf_tensor x = snapshot(&rows);
    mf_tensor alone = full(weight->dtype, MF_SHAPE(1, 1000), NAN);
    mf_tensor together = full(weight->dtype, MF_SHAPE(2, 1000), NAN);
    assert_ok(mf_linear(context, &alone, &row, weight, NULL));
    assert_ok(mf_linear(context, &together, &x, weight, NULL));
    mf_tensor twice = broadcast(&alone, MF_SHAPE(2, 1000));
    assert_same_bits(&together, &twice);
}

static void test_a_row_does_not_depend_on_its_batch(mf_dtype dtype, mf_context *context) {
    mf_tensor weight = random_dense(dtype, MF_SHAPE(1000, 1000));
    mf_tensor packed = {0};
    assert_ok(mf_pack(context, &packed, &weight, NULL));
    check_row_alone(context, &packed);
    mf_free(&packed);
    context->reproducible = true;
    check_row_alone(context, &weight);
}

static void compare_one_thread_with_six(mf_dtype dtype, mf_context context, int64_t n, int64_t k) {
    mf_tensor x = random_dense(dtype, MF_SHAPE(k));
    mf_tensor weight = random_dense(dtype, MF_SHAPE(n, k));
    mf_tensor on_one = full(dtype, MF_SHAPE(n), 1);
    context.threads = 1;
    assert_ok(mf_linear(&context, &on_one, &x, &weight, NULL));
    context.threads = 6;
    const mf_executor executors[] = {{0}, threaded_executor};
    for (int i = 0; i < MF_COUNT(executors); i++) {
        mf_tensor on_six = full(dtype, MF_SHAPE(n), 6);
        context.executor = executors[i];
        assert_ok(mf_linear(&context, &on_six, &x, &weight, NULL));
        assert_same_bits(&on_six, &on_one);
    }
}

/* The input that showed the fault is too small for a second thread here, so a larger one follows.
 */
static void test_a_result_does_not_depend_on_threads(mf_dtype dtype, mf_context *context) {
    compare_one_thread_with_six(dtype, *context, 444, 56);
    if (INSTRUMENTED && !is_in(dtype, TYPE(MF_F32) | TYPE(MF_I8))) return;
    int64_t uses = executor_uses();
    compare_one_thread_with_six(dtype, *context, 444, 3000);
    assert_true(executor_uses() > uses);
}

static mf_tensor ones_at(mf_dtype dtype, int64_t rows, int64_t columns, bool transposed,
                         placement where) {
    mf_tensor tensor = dense_layout(dtype, MF_SHAPE(rows, columns));
    if (transposed) {
        tensor.strides[0] = 1;
        tensor.strides[1] = rows;
    }
    place(&tensor, where, NAN_BYTE);
    fill(&tensor, 1);
    return tensor;
}

static void test_no_edge_reads_past_an_operand(mf_dtype dtype, mf_context *context) {
    int64_t step = is_in(dtype, F32_AND_F64) ? 1 : INSTRUMENTED ? 9 : 4;
    for (int64_t n = 1; n <= 67; n++)
        for (int64_t m = 1 + n % step; m <= 9; m += step)
            for (int form = 0; form < 8; form++) {
                placement where = form & 1 ? AT_START : AT_END;
                int64_t k = 1 + (m + n) % 19;
                mf_tensor a = ones_at(dtype, m, k, form & 2, where);
                mf_tensor b = ones_at(dtype, k, n, form & 4, where);
                mf_tensor bias = ones_at(dtype, 1, n, false, where);
                mf_tensor out = ones_at(dtype, m, n, false, where);
                assert_ok(mf_addmm(context, &out, &bias, &a, &b, NULL));
                assert_all(&out, rounded_to(dtype, (double)k + 1));
                guarded_release_all();
            }
}

/* One chain of f32 additions would stop at 2^24. */
static void test_a_long_sum_is_added_in_blocks(void **state) {
    (void)state;
    const int64_t k = INT64_C(1) << 25;
    mf_tensor ones = full(MF_F32, MF_SHAPE(k), 1);
    const mf_context contexts[] = {{0}, {.reproducible = true}, {.isa = MF_ISA_PORTABLE}};
    for (int i = 0; i < (INSTRUMENTED ? 1 : MF_COUNT(contexts)); i++) {
        mf_tensor out = full(MF_F32, 0, NULL, NAN);
        assert_ok(mf_dot(&contexts[i], &out, &ones, &ones));
        assert_all(&out, (double)k);
    }
}

static void test_subnormals_are_kept_unless_flushed(mf_dtype dtype, mf_context *context) {
    static const int64_t shapes[][3] = {{2, 2, 2}, {1, 600, 256}, {70, 70, 64}, {1, 1, 1 << 18}};
    double subnormal = type_of(dtype)->smallest_normal / 4;
    for (int i = 0; i < MF_COUNT(shapes); i++) {
        mf_tensor x = full(dtype, MF_SHAPE(shapes[i][0], shapes[i][2]), 1);
        mf_tensor weight = full(dtype, MF_SHAPE(shapes[i][1], shapes[i][2]), subnormal);
        mf_tensor out = full(dtype, 2, shapes[i], NAN);
        for (int run = 0; run < 4; run++) {
            context->threads = 4;
            context->executor = run < 2 ? (mf_executor){0} : threaded_executor;
            context->flush_denormal = run % 2 == 0;
            assert_ok(mf_linear(context, &out, &x, &weight, NULL));
            assert_all(&out, context->flush_denormal ? 0 : subnormal * (double)shapes[i][2]);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TYPED_TEST(test_a_stride_on_an_axis_of_size_1_is_ignored, F32_AND_F64),
        TYPED_TEST(test_such_a_stride_does_not_block_a_fold, F32_AND_F64),
        TYPED_TEST(test_a_vector_may_have_a_stride_of_zero, EVERY_TYPE),
        TYPED_TEST(test_a_beta_of_zero_reads_neither_addend_nor_out, EVERY_TYPE),
        TYPED_TEST(test_an_alpha_of_zero_does_not_read_the_factors, EVERY_TYPE),
        TYPED_TEST(test_an_empty_sum_keeps_the_addend, EVERY_TYPE),
        TYPED_TEST(test_out_may_be_a_factor, F32_AND_F64 | TYPE(MF_BF16) | TYPE(MF_I8)),
        TYPED_TEST(test_a_row_does_not_depend_on_its_batch,
                   F32_AND_F64 | TYPE(MF_BF16) | TYPE(MF_C64)),
        TYPED_TEST(test_a_result_does_not_depend_on_threads, EVERY_TYPE),
        TYPED_TEST(test_no_edge_reads_past_an_operand, EVERY_TYPE),
        TEST(test_a_long_sum_is_added_in_blocks),
        TYPED_TEST(test_subnormals_are_kept_unless_flushed, F32_AND_F64),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
