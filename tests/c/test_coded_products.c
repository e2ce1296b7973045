/* Products with imported weights, of every format. The packed weights and the working memory lie
 * between guard pages. test_unpack.c checks the values that these tests take from mf_unpack. */
#include "cpu/platform/machine.h"
#include "support/coded.h"
#include "support/contexts.h"
#include "support/random.h"
#include "support/reference.h"
#include "support/testing.h"

#include <math.h>

typedef struct trial {
    coded_weight weight;
    mf_tensor x;
    mf_context context;
    uint32_t hidden_features;
} trial;

static int case_count(int count) { return INSTRUMENTED || is_model_build() ? count / 5 : count; }

static double ones(void) { return 1; }
static double minus_ones(void) { return -1; }
static double uneven(void) {
    double value = random_real();
    return random_one_in(40) ? 100 * value : value;
}

/* Inputs that are all alike round to 127 or -127, which is where a sum would saturate. */
static trial random_trial(void) {
    trial t = {0};
    set_list sets = byte_sets_under_test();
    t.context.isa = sets.isas[random_index(sets.count)];
    randomize_threads(&t.context);
    static const uint32_t hidden[] = {0, MF_FEATURE_I8MM, BYTE_FEATURES};
    t.hidden_features = hidden[random_index(MF_COUNT(hidden))];
    bool is_long = random_one_in(25);
    int64_t n = random_between(1, is_long ? 3 : random_one_in(3) ? 140 : 24);
    int64_t k = is_long ? random_between(16000, 34000) : random_between(1, n < 25 ? 1300 : 200);
    int64_t m = random_between(1, !is_long && random_one_in(3) ? 80 : 12);
    t.weight = random_coded_weight(n, k);
    t.x = full(random_type(F32_OR_NARROWER & ~FP8_TYPES), MF_SHAPE(m, t.weight.k), 0);
    int style = random_index(6);
    fill_with(&t.x, style == 0 ? ones : style == 1 ? minus_ones : uneven);
    note("isa %d without features %#x, %d threads of %s\n", (int)t.context.isa, t.hidden_features,
         t.context.threads, executor_name(&t.context));
    note_tensor("x", &t.x);
    return t;
}

/* A small L2 also cuts the rows into short strips, and those into several rounds. */
static mf_tensor multiply(const trial *t, const mf_tensor *x, mf_quantization quantize_input) {
    static mf_machine other;
    const mf_machine *own = mf_machine_get();
    other = *own;
    other.features &= ~t->hidden_features;
    if (random_one_in(2)) other.l2_bytes = other.tuning.rounded_bytes = 1024 << random_index(6);
    ledger record = {0};
    mf_context context = t->context;
    context.allocator = ledger_allocator(&record);
    mf_tensor packed = {0};
    mf_tensor out = full(MF_F32, MF_SHAPE(x->sizes[0], t->weight.n), NAN);
    assert_ok(pack_coded(&context, &packed, &t->weight, quantize_input));
    atomic_store(&mf_machine_known, &other);
    mf_status status = mf_linear(&context, &out, x, &packed, NULL);
    atomic_store(&mf_machine_known, own);
    assert_ok(status);
    mf_free(&packed);
    return out;
}

static mf_tensor values_of_weight(const coded_weight *weight) {
    mf_tensor packed = {0};
    mf_tensor values = full(MF_F32, MF_SHAPE(weight->n, weight->k), NAN);
    assert_ok(pack_coded(NULL, &packed, weight, MF_QUANTIZE_NONE));
    assert_ok(mf_unpack(NULL, &values, &packed, NULL));
    mf_free(&packed);
    return values;
}

static void has_the_bits_of_f32(const void *argument) {
    (void)argument;
    trial t = random_trial();
    t.context.reproducible = true; /* so that the plain weight takes chains */
    mf_tensor weight = values_of_weight(&t.weight);
    mf_tensor x = full(MF_F32, 2, t.x.sizes, NAN);
    mf_tensor expected = full(MF_F32, MF_SHAPE(x.sizes[0], t.weight.n), NAN);
    assert_ok(mf_copy(NULL, &x, &t.x));
    assert_ok(mf_linear(&t.context, &expected, &x, &weight, NULL));
    mf_tensor out = multiply(&t, &t.x, MF_QUANTIZE_NONE);
    assert_same_bits(&out, &expected);
}

static void test_exact_inputs_give_the_bits_of_the_unpacked_weight(void **state) {
    (void)state;
    check_property(case_count(250), has_the_bits_of_f32, NULL);
}

/* The bound is that of docs/quantization.md. */
static void is_within_the_bound(const void *argument) {
    (void)argument;
    trial t = random_trial();
    int64_t m = t.x.sizes[0], n = t.weight.n, k = t.weight.k;
    mf_tensor weight = values_of_weight(&t.weight);
    mf_tensor rounded = rounded_inputs(&t.x);
    mf_tensor out = multiply(&t, &t.x, MF_QUANTIZE_INT8);
    const double *w = values_of(&weight), *x = rounded.data, *seen = values_of(&out);
    int64_t blocks = (k + 31) / 32;
    double roundings = 2 * fmin((double)blocks, 512) + ceil((double)blocks / 512) + 6;
    for (int64_t i = 0; i < m * n; i++) {
        double sum = 0, size = 0;
        for (int64_t p = 0; p < k; p++) {
            sum += x[i / n * k + p] * w[i % n * k + p];
            size += fabs(x[i / n * k + p]) * t.weight.reach[i % n];
        }
        if (!(fabs(seen[i] - sum) <= roundings * 0x1p-24 * size))
            fail_msg("element %d is %.9g, and not %.9g", (int)i, seen[i], sum);
    }
}

static void test_int8_inputs_give_the_product_of_the_rounded_inputs(void **state) {
    (void)state;
    check_property(case_count(500), is_within_the_bound, NULL);
}

static mf_tensor some_rows(const mf_tensor *tensor, int64_t first, int64_t count) {
    return mf_wrap(element_at(tensor, first * tensor->sizes[1]), tensor->dtype,
                   MF_SHAPE(count, tensor->sizes[1]));
}

static void ignores_threads_and_batch(const void *argument) {
    (void)argument;
    trial t = random_trial();
    mf_quantization input = random_one_in(3) ? MF_QUANTIZE_NONE : MF_QUANTIZE_INT8;
    mf_tensor all = multiply(&t, &t.x, input);
    int64_t first = random_between(0, t.x.sizes[0] - 1);
    int64_t count = random_one_in(2) ? 1 : random_between(1, t.x.sizes[0] - first);
    randomize_threads(&t.context);
    mf_tensor x = some_rows(&t.x, first, count);
    mf_tensor out = multiply(&t, &x, input);
    mf_tensor expected = some_rows(&all, first, count);
    assert_same_bits(&out, &expected);
}

static void test_bits_do_not_depend_on_threads_or_batch(void **state) {
    (void)state;
    check_property(case_count(250), ignores_threads_and_batch, NULL);
}

static void ignores_the_set(const void *argument) {
    (void)argument;
    trial t = random_trial();
    t.context.reproducible = true;
    mf_tensor out = multiply(&t, &t.x, MF_QUANTIZE_INT8);
    t.context.isa = MF_ISA_PORTABLE;
    mf_tensor expected = multiply(&t, &t.x, MF_QUANTIZE_INT8);
    assert_same_bits(&out, &expected);
}

static void test_reproducible_bits_do_not_depend_on_the_instruction_set(void **state) {
    (void)state;
    check_property(case_count(250), ignores_the_set, NULL);
}

static void spoils_one_row(const void *argument) {
    (void)argument;
    static const double faults[] = {NAN, INFINITY, -INFINITY};
    trial t = random_trial();
    mf_tensor expected = multiply(&t, &t.x, MF_QUANTIZE_INT8);
    int64_t index = random_between(0, element_count(&t.x) - 1);
    store(t.x.dtype, element_at(&t.x, index), faults[random_index(3)]);
    mf_tensor spoilt = some_rows(&expected, index / t.weight.k, 1);
    fill(&spoilt, NAN);
    mf_tensor out = multiply(&t, &t.x, MF_QUANTIZE_INT8);
    assert_values(&out, (int)element_count(&out), values_of(&expected));
}

static void test_a_nan_or_an_infinity_spoils_its_own_row_alone(void **state) {
    (void)state;
    check_property(case_count(150), spoils_one_row, NULL);
}

/* Neither scale is narrowed, and the two are multiplied before they meet a sum. */
static void test_weights_and_inputs_keep_the_range_of_f32(mf_dtype dtype, mf_context *context) {
    static const double pairs[][2] = {
        {0x1p127, 0x1p-100}, {0x1p-100, 0x1p126}, {0x1p-110, 0x1p20}, {0x1p60, 0x1p60}};
    for (int i = 0; i < 4 * MF_COUNT(pairs); i++) {
        const double *pair = pairs[i / 4];
        mf_pack_options options = {.quantize = i & 1 ? MF_QUANTIZE_INT4 : MF_QUANTIZE_INT8,
                                   .quantize_input = i & 2 ? MF_QUANTIZE_INT8 : MF_QUANTIZE_NONE};
        mf_tensor weight = full(dtype, MF_SHAPE(1, 64), pair[0]);
        mf_tensor x = full(dtype, MF_SHAPE(64), pair[1]);
        mf_tensor out = full(dtype, MF_SHAPE(1), NAN);
        mf_tensor packed = {0};
        assert_ok(mf_pack(context, &packed, &weight, &options));
        assert_ok(mf_linear(context, &out, &x, &packed, NULL));
        mf_free(&packed);
        assert_true(fabs(values_of(&out)[0] / (64 * pair[0] * pair[1]) - 1) < 1e-5);
    }
}

static void test_huge_inputs_meet_small_offsets(mf_dtype dtype, mf_context *context) {
    mf_tensor codes = full(MF_U8, MF_SHAPE(1, 32), 3);
    mf_tensor scales = full(dtype, MF_SHAPE(1, 1), 0x1p-20);
    mf_tensor zero_points = full(dtype, MF_SHAPE(1, 1), 2);
    mf_tensor x = full(dtype, MF_SHAPE(32), 127 * 0x1p120);
    mf_tensor out = full(dtype, MF_SHAPE(1), NAN);
    mf_tensor packed = {0};
    assert_ok(mf_pack_codes(context, &packed, &codes, &scales, &zero_points, 4,
                            &(mf_pack_codes_options){.quantize_input = MF_QUANTIZE_INT8}));
    assert_ok(mf_linear(context, &out, &x, &packed, NULL));
    mf_free(&packed);
    assert_all(&out, 127 * 0x1p105);
}

static void test_a_quantised_weight_takes_any_narrow_input(mf_dtype dtype, mf_context *context) {
    static const mf_dtype inputs[] = {MF_F32, MF_BF16, MF_F16, MF_F64, MF_I8};
    mf_tensor weight = full(dtype, MF_SHAPE(3, 40), 2);
    mf_linear_options options = {.bias = (mf_tensor[]){full(dtype, MF_SHAPE(3), 1)}};
    for (int i = 0; i < 3 * MF_COUNT(inputs); i++) {
        mf_tensor x = full(inputs[i / 3], MF_SHAPE(40), 1);
        mf_tensor packed = {0}, out = {0};
        assert_ok(mf_pack(context, &packed, &weight, &(mf_pack_options){.quantize = 1 + i % 3}));
        mf_status status = mf_linear(context, &out, &x, &packed, &options);
        if (x.dtype == MF_I8 || (x.dtype == MF_F64 && dtype != MF_F64)) {
            assert_refused(status, MF_ERROR_TYPE, "linear", mf_dtype_name(x.dtype), "quantised");
        } else {
            assert_ok(status);
            assert_int_equal(out.dtype, x.dtype);
            assert_true(fabs(values_of(&out)[2] - 81) < 1e-4);
        }
        mf_free(&out);
        mf_free(&packed);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_exact_inputs_give_the_bits_of_the_unpacked_weight),
        TEST(test_int8_inputs_give_the_product_of_the_rounded_inputs),
        TEST(test_bits_do_not_depend_on_threads_or_batch),
        TEST(test_reproducible_bits_do_not_depend_on_the_instruction_set),
        TEST(test_a_nan_or_an_infinity_spoils_its_own_row_alone),
        TYPED_TEST(test_weights_and_inputs_keep_the_range_of_f32, TYPE(MF_F32)),
        TYPED_TEST(test_huge_inputs_meet_small_offsets, TYPE(MF_F32)),
        TYPED_TEST(test_a_quantised_weight_takes_any_narrow_input, QUANTIZABLE_TYPES),
    };
    prepare_tests();
    print_sets();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
