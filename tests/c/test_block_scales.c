/* FP8 with block scales, in mf_scaled_mm and packed, against sums in f64. The tensors and the
 * working memory lie between guard pages. */
#include "core/arithmetic.h"
#include "support/contexts.h"
#include "support/random.h"
#include "support/tensors.h"
#include "support/testing.h"

#include <math.h>

/* A factor of shape (outputs, inputs), and its scales in the same order. */
typedef struct factor {
    mf_tensor codes, scales;
    int64_t outputs_each, inputs_each; /* that share a scale */
} factor;

typedef struct trial {
    mf_context context;
    int64_t m, n, k;
} trial;

static int case_count(int count) { return INSTRUMENTED || is_model_build() ? count / 4 : count; }

static double spread(void) {
    double value = random_real();
    return ldexp(value, (int)random_between(-9, 8));
}

static double near_one_in_e8m0(void) { return (double)random_between(120, 134); }

static mf_tensor drawn(mf_dtype dtype, int64_t rows, int64_t columns, double (*draw)(void)) {
    mf_tensor tensor = random_one_in(2) ? dense_layout(dtype, MF_SHAPE(rows, columns))
                                        : random_layout(dtype, MF_SHAPE(rows, columns), false);
    place(&tensor, (placement)random_index(PLACEMENT_COUNT), NAN_BYTE);
    fill_with(&tensor, draw);
    return tensor;
}

static factor random_factor(int64_t outputs, int64_t inputs, bool is_weight) {
    static const int64_t shares[][2] = {
        {INT32_MAX, INT32_MAX}, {1, INT32_MAX}, {1, 128}, {1, 32}, {128, 128}};
    const int64_t *each = shares[random_index(MF_COUNT(shares) - !is_weight)];
    factor f = {drawn(random_type(FP8_TYPES), outputs, inputs, spread), {0}, each[0], each[1]};
    bool e8m0 = random_one_in(2);
    f.scales = drawn(e8m0 ? MF_U8 : MF_F32, mf_divide_up(outputs, each[0]),
                     mf_divide_up(inputs, each[1]), e8m0 ? near_one_in_e8m0 : random_real);
    if (!e8m0 && random_one_in(4)) f.scales.flags |= MF_NEGATE;
    if (random_one_in(4)) f.codes.flags |= MF_NEGATE;
    note_tensor("codes", &f.codes);
    note_tensor("scales", &f.scales);
    return f;
}

static double *values_of_factor(const factor *f) {
    double *values = values_of(&f->codes);
    const double *scales = values_of(&f->scales);
    int64_t k = f->codes.sizes[1];
    for (int64_t i = 0; i < element_count(&f->codes); i++) {
        double scale =
            scales[i / k / f->outputs_each * f->scales.sizes[1] + i % k / f->inputs_each];
        values[i] *= f->scales.dtype == MF_U8 ? ldexp(1, (int)scale - 127) : scale;
    }
    return values;
}

static trial random_trial(ledger *record) {
    set_list sets = sets_under_test();
    trial t = {.context = {.isa = sets.isas[random_index(sets.count)],
                           .allocator = ledger_allocator(record)}};
    randomize_threads(&t.context);
    t.context.flush_denormal = random_one_in(2);
    bool is_long = random_one_in(20);
    bool is_tall = !is_long && random_one_in(20);
    t.m = is_tall ? random_between(1000, 1100) : random_between(1, random_one_in(2) ? 8 : 60);
    t.n = random_between(1, is_long || is_tall ? 3 : random_one_in(4) ? 600 : 140);
    t.k = is_long ? random_between(8000, 9000) : random_between(1, t.n > 140 ? 140 : 400);
    note("isa %d, %d threads of %s\n", (int)t.context.isa, t.context.threads,
         executor_name(&t.context));
    return t;
}

/* Within the bound of docs/numerics.md, with a rounding for each scale. */
static void assert_product(const trial *t, const mf_tensor *out, const double *a, const double *b) {
    const double *results = values_of(out);
    int64_t roundings = mf_min(t->k, 128) + t->k / 32 + 3;
    for (int64_t i = 0; i < t->m * t->n; i++) {
        double sum = 0;
        double magnitude = 0;
        for (int64_t j = 0; j < t->k; j++) {
            double term = a[i / t->n * t->k + j] * b[i % t->n * t->k + j];
            sum += term;
            magnitude += fabs(term);
        }
        assert_true(fabs(results[i] - sum) <= (double)roundings * 0x1p-24 * magnitude);
    }
}

static mf_tensor scaled_product(const mf_context *context, const factor *a, const factor *b) {
    mf_tensor out = full(MF_F32, MF_SHAPE(a->codes.sizes[0], b->codes.sizes[0]), NAN);
    mf_tensor mat2 = mf_transpose(&b->codes, 0, 1);
    mf_tensor scale_b = mf_transpose(&b->scales, 0, 1);
    assert_ok(mf_scaled_mm(context, &out, &a->codes, &mat2,
                           &(mf_scaled_mm_options){.scale_a = &a->scales, .scale_b = &scale_b}));
    return out;
}

static void scaled_mm_is_right(const void *argument) {
    (void)argument;
    ledger record = {0};
    trial t = random_trial(&record);
    factor a = random_factor(t.m, t.k, false);
    factor b = random_factor(t.n, t.k, true);
    mf_tensor out = scaled_product(&t.context, &a, &b);
    assert_product(&t, &out, values_of_factor(&a), values_of_factor(&b));
    t.context.threads = 1;
    mf_tensor alone = scaled_product(&t.context, &a, &b);
    assert_same_bits(&out, &alone);
}

static void test_scaled_mm_agrees_with_f64_on_any_threads(void **state) {
    (void)state;
    check_property(case_count(240), scaled_mm_is_right, NULL);
}

/* Each block of a takes a power of two from the same block of b, as far as E8M0 allows. */
static void extreme_scales_cancel(const void *argument) {
    (void)argument;
    ledger record = {0};
    trial t = random_trial(&record);
    int64_t blocks = mf_divide_up(t.k, random_one_in(2) ? 32 : 128);
    factor a = {drawn(MF_F8_E5M2, t.m, t.k, spread), full(MF_U8, MF_SHAPE(t.m, blocks), 127), 0, 0};
    factor b = {drawn(MF_F8_E4M3FN, t.n, t.k, spread), full(MF_U8, MF_SHAPE(t.n, blocks), 127), 0,
                0};
    mf_tensor expected = scaled_product(&t.context, &a, &b);
    for (int64_t block = 0; block < blocks; block++) {
        int64_t code = random_one_in(2) ? random_between(0, 254) : 254L * random_index(2);
        mf_tensor of_a = mf_slice(&a.scales, 1, block, block + 1, 1);
        mf_tensor of_b = mf_slice(&b.scales, 1, block, block + 1, 1);
        fill(&of_a, (double)code);
        fill(&of_b, (double)(254 - code));
    }
    mf_tensor out = scaled_product(&t.context, &a, &b);
    assert_same_bits(&out, &expected);
}

static void test_extreme_scales_that_cancel_change_no_bit(void **state) {
    (void)state;
    check_property(case_count(80), extreme_scales_cancel, NULL);
}

static mf_tensor packed_product(const mf_context *context, const mf_tensor *x, const factor *w) {
    mf_tensor packed = {0};
    mf_tensor out = full(MF_F32, MF_SHAPE(x->sizes[0], w->codes.sizes[0]), NAN);
    assert_ok(mf_pack_scaled(context, &packed, &w->codes, &w->scales, NULL));
    assert_ok(mf_linear(context, &out, x, &packed, NULL));
    mf_free(&packed);
    return out;
}

static void packed_weight_is_right(const void *argument) {
    (void)argument;
    ledger record = {0};
    trial t = random_trial(&record);
    factor w = random_factor(t.n, t.k, true);
    mf_tensor x = drawn(random_type(TYPE(MF_F32) | HALF_TYPES), t.m, t.k, spread);
    note_tensor("x", &x);
    mf_tensor out = packed_product(&t.context, &x, &w);
    assert_product(&t, &out, values_of(&x), values_of_factor(&w));

    int64_t first = mf_max(t.m - random_between(1, 7), 0);
    mf_tensor few = mf_slice(&x, 0, first, t.m, 1);
    mf_tensor expected = mf_slice(&out, 0, first, t.m, 1);
    randomize_threads(&t.context);
    mf_tensor alone = packed_product(&t.context, &few, &w);
    assert_same_bits(&alone, &expected);

    t.context.reproducible = true;
    expected =
        packed_product(&(mf_context){.isa = MF_ISA_PORTABLE, .reproducible = true}, &few, &w);
    alone = packed_product(&t.context, &few, &w);
    assert_same_bits(&alone, &expected);
}

static void test_a_packed_weight_agrees_with_f64_in_any_batch(void **state) {
    (void)state;
    check_property(case_count(200), packed_weight_is_right, NULL);
}

static void test_a_plan_takes_new_block_scales(void **state) {
    (void)state;
    mf_tensor a = full(MF_F8_E4M3FN, MF_SHAPE(2, 40), 1);
    mf_tensor b = full(MF_F8_E5M2, MF_SHAPE(40, 1), 1);
    mf_tensor scales = literal(MF_U8, MF_SHAPE(2, 2), VALUES(127, 128, 126, 127));
    mf_tensor bias = full(MF_F32, MF_SHAPE(1), 1);
    mf_tensor out = full(MF_F32, MF_SHAPE(2, 1), NAN);
    mf_product_options options = {.alpha = mf_real(2), .scale_a = &scales, .bias = &bias};
    mf_plan *plan = NULL;
    assert_ok(mf_plan_create(NULL, &plan, &out, &a, &b, &options));
    assert_ok(mf_plan_run(plan, out.data, a.data, b.data, NULL));
    assert_values(&out, VALUES(97, 49));
    mf_tensor others = full(MF_U8, MF_SHAPE(2, 2), 129);
    assert_ok(
        mf_plan_run(plan, out.data, a.data, b.data, (const void *[]){others.data, bias.data}));
    assert_all(&out, 321);
    mf_plan_free(plan);

    fill(&scales, 255);
    options.alpha = mf_real(0);
    assert_ok(mf_product(NULL, &out, &a, &b, &options));
    assert_all(&out, 1);
}

static void test_a_plan_sees_a_nan_in_a_new_packed_weight(void **state) {
    (void)state;
    mf_tensor codes = full(MF_F8_E4M3FN, MF_SHAPE(1, 3), 2);
    mf_tensor scale = full(MF_F32, MF_SHAPE(1), 0.5);
    mf_tensor packed[2] = {{0}};
    assert_ok(mf_pack_scaled(NULL, &packed[0], &codes, &scale, NULL));
    fill(&codes, NAN);
    assert_ok(mf_pack_scaled(NULL, &packed[1], &codes, &scale, NULL));
    mf_tensor x = full(MF_F32, MF_SHAPE(2, 1, 3), 1);
    mf_tensor b = mf_transpose(&packed[0], 0, 1);
    mf_tensor out = full(MF_F32, MF_SHAPE(1, 1), 0);
    mf_plan *plan = NULL;
    assert_ok(mf_plan_create(NULL, &plan, &out, &x, &b, &(mf_product_options){.sum_batch = true}));
    assert_ok(mf_plan_run(plan, out.data, x.data, packed[0].data, NULL));
    assert_all(&out, 6);
    assert_ok(mf_plan_run(plan, out.data, x.data, packed[1].data, NULL));
    assert_true(isnan(values_of(&out)[0]));
    mf_plan_free(plan);
    mf_free(&packed[0]);
    mf_free(&packed[1]);
}

static void test_products_refuse(void **state) {
    (void)state;
    mf_tensor a = full(MF_F8_E4M3FN, MF_SHAPE(3, 64), 1);
    mf_tensor b = full(MF_F8_E4M3FN, MF_SHAPE(64, 5), 1);
    mf_tensor out = full(MF_F32, MF_SHAPE(3, 5), 7);
    mf_tensor scales = full(MF_U8, MF_SHAPE(3, 2), 127);
    assert_refused(mf_scaled_mm(NULL, &out, &a, &b, &(mf_scaled_mm_options){.scale_b = &scales}),
                   MF_ERROR_SHAPE, "scaled_mm", "scale_b", "(3, 2)", "(1, 5)", "(2, 5)");
    mf_tensor other = mf_negate(&scales);
    mf_scaled_mm_options options = {.scale_a = &other};
    assert_refused(mf_scaled_mm(NULL, &out, &a, &b, &options), MF_ERROR_VALUE, "scaled_mm",
                   "scale_a", "no sign");
    other.dtype = MF_I8;
    assert_refused(mf_scaled_mm(NULL, &out, &a, &b, &options), MF_ERROR_TYPE, "scaled_mm", "i8",
                   "E8M0");
    assert_all(&out, 7);

    mf_tensor batch = mf_expand(&a, MF_SHAPE(2, 3, 64));
    mf_tensor made = {.dtype = MF_F32};
    other = full(MF_F32, MF_SHAPE(3, 2), 1);
    assert_refused(mf_product(NULL, &made, &batch, &b, &(mf_product_options){.scale_a = &other}),
                   MF_ERROR_SHAPE, "product", "scale_a", "only matrices of FP8");

    mf_tensor *on_gpu[] = {&a, &b, &out, &other};
    for (int i = 0; i < MF_COUNT(on_gpu); i++)
        *on_gpu[i] = mf_on_device(on_gpu[i], MF_DEVICE_CUDA, 0);
    assert_refused(mf_scaled_mm(NULL, &out, &a, &b, &options), MF_ERROR_DEVICE, "scaled_mm",
                   "scale_a", "block scales", "CUDA");
}

static void test_pack_scaled_refuses(void **state) {
    (void)state;
    mf_tensor packed = {0};
    mf_tensor w = full(MF_F8_E5M2, MF_SHAPE(3, 64), 1);
    mf_tensor scales = full(MF_U8, MF_SHAPE(3, 2), 127);
    mf_tensor negated = mf_negate(&scales);
    mf_tensor on_gpu = mf_on_device(&w, MF_DEVICE_CUDA, 0);
    mf_pack_scaled_options later = {.reserved = {1}};
#define REFUSED(to, weight, given, options, status, ...)                                    \
    assert_refused(mf_pack_scaled(NULL, to, weight, given, options), status, "pack_scaled", \
                   __VA_ARGS__)
    REFUSED(NULL, &w, &scales, NULL, MF_ERROR_VALUE, "packed", "NULL");
    REFUSED(&packed, NULL, &scales, NULL, MF_ERROR_VALUE, "weight", "NULL");
    REFUSED(&packed, &w, NULL, NULL, MF_ERROR_VALUE, "scales", "NULL");
    REFUSED(&packed, &w, &scales, &later, MF_ERROR_VALUE, "reserved");
    REFUSED(&packed, &w, &negated, NULL, MF_ERROR_VALUE, "scales", "no sign");
    REFUSED(&packed, &on_gpu, &scales, NULL, MF_ERROR_DEVICE, "weight", "CPU alone");
    assert_null(packed.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_scaled_mm_agrees_with_f64_on_any_threads),
        TEST(test_extreme_scales_that_cancel_change_no_bit),
        TEST(test_a_packed_weight_agrees_with_f64_in_any_batch),
        TEST(test_a_plan_takes_new_block_scales),
        TEST(test_a_plan_sees_a_nan_in_a_new_packed_weight),
        TEST(test_products_refuse),
        TEST(test_pack_scaled_refuses),
    };
    prepare_tests();
    print_sets();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
