/* Quantised weights: their rounding, weight by weight, and sums in which no term can hide. */
#include "support/contexts.h"
#include "support/random.h"
#include "support/reference.h"
#include "support/testing.h"

#include <math.h>

static const mf_pack_options forms[] = {
    {.quantize = MF_QUANTIZE_BF16},
    {.quantize = MF_QUANTIZE_INT8},
    {.quantize = MF_QUANTIZE_INT4},
    {.quantize = MF_QUANTIZE_INT4, .group_size = 32},
    {.quantize = MF_QUANTIZE_INT4, .group_size = 64},
    {.quantize = MF_QUANTIZE_INT4, .group_size = 128},
    {.quantize = MF_QUANTIZE_INT4, .group_size = 256},
    {.quantize = MF_QUANTIZE_INT4, .group_size = 512},
};

/* The f32 weights as a product sees them, in the shape (in, out). */
static mf_tensor read_back(const mf_context *context, const mf_tensor *weight,
                           mf_pack_options options) {
    int64_t k = weight->sizes[1];
    mf_tensor line = full(MF_F32, MF_SHAPE(2 * k - 1), 0);
    store(MF_F32, element_at(&line, k - 1), 1);
    mf_tensor identity =
        mf_wrap_strided(element_at(&line, k - 1), MF_F32, MF_SHAPE(k, k), (int64_t[]){-1, 1});
    mf_tensor out = full(MF_F32, MF_SHAPE(k, weight->sizes[0]), NAN);
    mf_tensor packed = {0};
    assert_ok(mf_pack(context, &packed, weight, &options));
    assert_ok(mf_linear(context, &out, &identity, &packed, NULL));
    mf_free(&packed);
    return out;
}

static void test_the_documented_rounding(mf_dtype dtype, mf_context *context) {
    mf_tensor weight = literal(dtype, MF_SHAPE(1, 4), VALUES(257, 259, -1, 0x1.0101p0));
    mf_tensor seen = read_back(context, &weight, forms[0]);
    assert_values(&seen, VALUES(256, 260, -1, 0x1.02p0));

    weight = literal(dtype, MF_SHAPE(2, 6), VALUES(1, 3, -5, 5.5, -254, 254, 0, 0, 0, 0, 0, 0));
    seen = read_back(context, &weight, forms[1]);
    assert_values(&seen, VALUES(0, 0, 4, 0, -4, 0, 6, 0, -254, 0, 254, 0));

    /* The first weight of the largest magnitude becomes -8, and its negative is clipped to 7. That
     * is all that the bound allows, so the scale cannot shrink. */
    weight = literal(dtype, MF_SHAPE(1, 7), VALUES(1, 3, -5, 5.5, 16, -16, -15));
    seen = read_back(context, &weight, forms[2]);
    assert_values(&seen, VALUES(0, 4, -4, 6, 16, -14, -14));
}

static void test_a_nan_or_an_infinity_spoils_only_its_own_output(mf_dtype dtype,
                                                                 mf_context *context) {
    mf_tensor weight = full(dtype, MF_SHAPE(4, 600), 0);
    store(dtype, element_at(&weight, 0), NAN);
    store(dtype, element_at(&weight, 2 * 600 + 599), -INFINITY);
    mf_tensor x = full(dtype, MF_SHAPE(600), 1);
    for (int i = 1; i < MF_COUNT(forms); i++) {
        mf_tensor packed = {0};
        mf_tensor out = full(dtype, MF_SHAPE(4), 1);
        assert_ok(mf_pack(context, &packed, &weight, &forms[i]));
        assert_ok(mf_linear(context, &out, &x, &packed, NULL));
        mf_free(&packed);
        assert_values(&out, VALUES(NAN, 0, NAN, 0));
    }
}

/* Each draw is a statement of its own, so that a seed means the same under every compiler. */
typedef struct setting {
    mf_pack_options options;
    mf_context context;
    int64_t n, k;
} setting;

static setting random_setting(int64_t most_k) {
    setting s = {.options = forms[random_one_in(4) ? 1 : random_index(MF_COUNT(forms))]};
    set_list sets = sets_under_test();
    s.context.isa = sets.isas[random_index(sets.count)];
    randomize_threads(&s.context);
    s.n = random_between(1, random_one_in(4) ? 140 : 20);
    s.k = random_between(1, random_one_in(2) ? most_k : 140);
    if (random_one_in(3) && s.k > 64) s.k = s.k / 64 * 64 + random_between(-1, 1);
    note("quantize %d, group_size %d, isa %d, %d threads of %s\n", (int)s.options.quantize,
         s.options.group_size, (int)s.context.isa, s.context.threads, executor_name(&s.context));
    return s;
}

static void reads_back_as_documented(const void *argument) {
    (void)argument;
    setting s = random_setting(random_one_in(4) ? 1100 : 300);
    mf_tensor weight = random_layout(MF_F32, MF_SHAPE(s.n, s.k), false);
    place(&weight, (placement)random_index(PLACEMENT_COUNT), NAN_BYTE);
    int exponent = random_one_in(2) ? 0 : (int)random_between(-80, 100);
    for (int64_t i = 0; i < s.n * s.k; i++)
        store(MF_F32, element_at(&weight, i), ldexp(random_real(), exponent + (int)(i / 32 % 5)));
    note_tensor("weight", &weight);
    mf_tensor expected = dequantized(&weight, s.options);
    double *values = expected.data;
    for (int64_t i = 0; i < s.n * s.k; i++) values[i] = (float)values[i];
    mf_tensor seen = read_back(&s.context, &weight, s.options);
    seen = mf_transpose(&seen, 0, 1);
    assert_values(&seen, (int)(s.n * s.k), values);
}

static void test_each_weight_is_its_code_times_its_scale(void **state) {
    (void)state;
    check_property(INSTRUMENTED || is_model_build() ? 30 : 200, reads_back_as_documented, NULL);
}

/* Checks one group against the plain scale's bound, and adds up its squared errors: with the scale
 * that was chosen, and with the plain one. */
static void check_group(const double *given, const double *seen, int64_t count, double sums[2]) {
    double extreme = 0;
    for (int64_t i = 0; i < count; i++)
        if (fabs(given[i]) > fabs(extreme)) extreme = given[i];
    for (int64_t i = 0; i < count; i++) {
        double steps = given[i] / (extreme / -8);
        double error = fabs((seen[i] - given[i]) / (extreme / 8));
        if (!(error <= (steps > 7.5 ? 1 : 0.5) + 0x1p-19))
            fail_msg("%.9g became %.9g beside %.9g", given[i], seen[i], extreme);
        sums[0] += error * error;
        sums[1] += pow(steps - fmin(rint(steps), 7), 2);
    }
}

static double bell_shaped(void) {
    double sum = 0;
    for (int i = 0; i < 4; i++) sum += random_real();
    return sum;
}

static void test_int4_keeps_the_plain_bound_with_less_error(void **state) {
    (void)state;
    enum { N = 64, K = 1024 };
    for (int group = 32; group <= 512; group *= 2) {
        random_seed((uint64_t)group);
        mf_tensor weight = full(MF_F32, MF_SHAPE(N, K), 0);
        for (int i = 0; i < N * K; i++)
            store(MF_F32, element_at(&weight, i), ldexp(bell_shaped(), 125 - i / K * 240 / N));
        mf_tensor seen = dequantized(
            &weight, (mf_pack_options){.quantize = MF_QUANTIZE_INT4, .group_size = group});
        const double *given = values_of(&weight);
        double sums[2] = {0};
        for (int first = 0; first < N * K; first += group)
            check_group(given + first, (double *)seen.data + first, group, sums);
        assert_true(sums[0] < 0.97 * sums[1]);
    }
}

/* Codes times a power of two, with the extreme code in every group, lose nothing to rounding. */
static mf_tensor lossless_weight(mf_dtype dtype, const setting *s) {
    bool int4 = s->options.quantize == MF_QUANTIZE_INT4;
    int64_t group = !int4 ? s->k : s->options.group_size ? s->options.group_size : 32;
    int64_t largest = int4 ? 7 : 127;
    mf_tensor weight = full(dtype, MF_SHAPE(s->n, s->k), 0);
    for (int64_t row = 0; row < s->n; row++)
        for (int64_t first = 0; first < s->k; first += group) {
            int64_t count = s->k - first < group ? s->k - first : group;
            int64_t extreme = random_between(0, count - 1);
            double scale = ldexp(random_one_in(2) ? 1 : -1, -4);
            scale *= 1 << random_index(4);
            for (int64_t i = 0; i < count; i++) {
                int64_t code = i == extreme ? -largest - int4 : random_between(-largest, largest);
                store(dtype, element_at(&weight, row * s->k + first + i), scale * (double)code);
            }
        }
    return weight;
}

static double small_integer(void) { return (double)random_between(-3, 3); }

static void sums_exactly(const void *argument) {
    (void)argument;
    setting s = random_setting(random_one_in(4) ? 9000 : 1200);
    mf_dtype dtype = random_type(QUANTIZABLE_TYPES);
    int64_t m = random_between(1, random_one_in(4) && s.k < 1200 ? 90 : 8);
    mf_tensor weight = lossless_weight(dtype, &s);
    mf_tensor x = full(dtype, MF_SHAPE(m, s.k), 0);
    fill_with(&x, small_integer);
    note_tensor("x", &x);
    note_tensor("weight", &weight);
    const double *inputs = values_of(&x), *weights = values_of(&weight);
    double *sums = temporary(m * s.n, sizeof *sums);
    for (int64_t i = 0; i < m * s.n; i++) {
        const double *row = inputs + i / s.n * s.k, *column = weights + i % s.n * s.k;
        for (int64_t p = 0; p < s.k; p++) sums[i] += row[p] * column[p];
    }
    mf_tensor packed = {0};
    mf_tensor out = full(type_of(dtype)->accumulator, MF_SHAPE(m, s.n), NAN);
    assert_ok(mf_pack(&s.context, &packed, &weight, &s.options));
    assert_ok(mf_linear(&s.context, &out, &x, &packed, NULL));
    mf_free(&packed);
    assert_values(&out, (int)(m * s.n), sums);
}

static void test_lossless_weights_give_exact_sums(void **state) {
    (void)state;
    check_property(INSTRUMENTED || is_model_build() ? 60 : 400, sums_exactly, NULL);
}

static void test_a_quantised_weight_is_small(mf_dtype dtype, mf_context *context) {
    static const double bits[MF_COUNT(forms)] = {16, 8.03125, 5, 5, 4.5, 4.25, 4.125, 4.0625};
    mf_tensor weight = full(dtype, MF_SHAPE(64, 1024), 1);
    for (int i = 0; i < MF_COUNT(forms); i++) {
        ledger record = {0};
        mf_tensor packed = {0};
        context->allocator = ledger_allocator(&record);
        assert_ok(mf_pack(context, &packed, &weight, &forms[i]));
        int64_t bytes = (int64_t)(bits[i] * 64 * 1024 / 8);
        assert_in_range(record.live_bytes, bytes, bytes + 256);
        mf_free(&packed);
    }
}

static void test_refusals(void **state) {
    (void)state;
    mf_tensor x = full(MF_F32, MF_SHAPE(4, 4), 1);
    mf_tensor packed = {0};
    assert_refused(mf_pack(NULL, &packed, &x, &(mf_pack_options){.quantize = (mf_quantization)4}),
                   MF_ERROR_VALUE, "pack", "quantize", "4");
    assert_refused(mf_pack(NULL, &packed, &x,
                           &(mf_pack_options){.quantize = MF_QUANTIZE_INT8, .group_size = 32}),
                   MF_ERROR_VALUE, "pack", "group_size", "32", "int4");
    assert_refused(
        mf_pack(NULL, &packed, &x, &(mf_pack_options){.quantize_input = MF_QUANTIZE_INT8}),
        MF_ERROR_VALUE, "pack", "quantize_input", "int4");
    static const int groups[] = {-32, 1, 16, 96, 1024};
    for (int i = 0; i < MF_COUNT(groups); i++)
        assert_refused(
            mf_pack(NULL, &packed, &x,
                    &(mf_pack_options){.quantize = MF_QUANTIZE_INT4, .group_size = groups[i]}),
            MF_ERROR_VALUE, "pack", "group_size", "512");
    for (const element_type *type = element_types; type < element_types + TYPE_COUNT; type++) {
        mf_tensor weight = full(type->dtype, MF_SHAPE(4, 4), 1);
        if (!is_in(type->dtype, QUANTIZABLE_TYPES))
            assert_refused(mf_pack(NULL, &packed, &weight, &forms[1]), MF_ERROR_TYPE, "pack",
                           "weight", mf_dtype_name(type->dtype), "cast");
    }
    assert_int_equal(packed.dtype, MF_DTYPE_NONE);
}

static void test_a_plan_takes_only_weights_of_its_own_form(void **state) {
    (void)state;
    mf_tensor x = full(MF_F32, MF_SHAPE(4, 4), 1);
    mf_tensor out = full(MF_F32, MF_SHAPE(4, 4), -1);
    mf_tensor packed = {0};
    mf_plan *plan = NULL;
    assert_ok(mf_pack(NULL, &packed, &x, &forms[2]));
    mf_tensor b = mf_transpose(&packed, 0, 1);
    assert_ok(mf_plan_create(NULL, &plan, &out, &x, &b, NULL));
    mf_free(&packed);
    for (int i = 0; i < MF_COUNT(forms); i++) {
        assert_ok(mf_pack(NULL, &packed, &x, &forms[i]));
        mf_status status = mf_plan_run(plan, out.data, x.data, packed.data, NULL);
        mf_free(&packed);
        if (forms[i].quantize == MF_QUANTIZE_INT4 &&
            (!forms[i].group_size || forms[i].group_size == 32))
            assert_ok(status);
        else
            assert_refused(status, MF_ERROR_VALUE, "plan_run", "b", "packed");
    }
    mf_plan_free(plan);
    assert_all(&out, 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TYPED_TEST(test_the_documented_rounding, TYPE(MF_F32)),
        TYPED_TEST(test_a_nan_or_an_infinity_spoils_only_its_own_output, QUANTIZABLE_TYPES),
        TEST(test_each_weight_is_its_code_times_its_scale),
        TEST(test_int4_keeps_the_plain_bound_with_less_error),
        TEST(test_lossless_weights_give_exact_sums),
        TYPED_TEST(test_a_quantised_weight_is_small, QUANTIZABLE_TYPES),
        TEST(test_refusals),
        TEST(test_a_plan_takes_only_weights_of_its_own_form),
    };
    prepare_tests();
    print_sets();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
