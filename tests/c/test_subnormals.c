/* bf16 products keep subnormal factors and sums, though the bf16 dot-product instruction drops
 * both. */
#include "core/arithmetic.h"
#include "support/contexts.h"
#include "support/random.h"
#include "support/tensors.h"
#include "support/testing.h"

#include <math.h>

/* The most for m, n and k: tiny products, a few rows, a few columns, tiles, and long sums. */
static const int64_t limits[][3] = {{3, 3, 40},    {12, 300, 200}, {32, 70, 1200},
                                    {70, 5, 1200}, {110, 150, 70}, {3, 70, 9000}};

typedef struct factors {
    mf_context context;
    int64_t m, n, k;
    mf_tensor a, b;
    bool packs;
} factors;

/* A matrix of ones, stored by rows or by columns. */
static mf_tensor ones(int64_t rows, int64_t columns) {
    if (random_one_in(2)) return full(MF_BF16, MF_SHAPE(rows, columns), 1);
    mf_tensor stored = full(MF_BF16, MF_SHAPE(columns, rows), 1);
    return mf_transpose(&stored, 0, 1);
}

static factors draw_factors(void) {
    const int64_t *most = limits[random_index(MF_COUNT(limits))];
    set_list sets = sets_under_test();
    factors f = {.context.isa = sets.isas[random_index(sets.count)]};
    randomize_threads(&f.context);
    f.m = random_between(1, most[0]);
    f.n = random_between(1, most[1]);
    f.k = random_between(2, most[2]);
    f.a = ones(f.m, f.k);
    f.b = ones(f.k, f.n);
    f.packs = random_one_in(3);
    note_tensor("a", &f.a);
    note_tensor(f.packs ? "b, to be packed" : "b", &f.b);
    return f;
}

static mf_tensor multiply(const factors *f) {
    mf_tensor b = f->b;
    mf_tensor packed = {0};
    if (f->packs) {
        mf_tensor weight = mf_transpose(&b, 0, 1);
        assert_ok(mf_pack(&f->context, &packed, &weight, NULL));
        b = mf_transpose(&packed, 0, 1);
    }
    mf_tensor out = full(MF_F32, MF_SHAPE(f->m, f->n), NAN);
    assert_ok(mf_mm(&f->context, &out, &f->a, &b));
    mf_free(&packed);
    return out;
}

/* Makes a row or a column zero, but for two values. Those come back as they were rounded. */
static void set_line(const mf_tensor *matrix, int axis, int64_t index, const int64_t places[2],
                     double values[2]) {
    mf_tensor line = mf_slice(matrix, axis, index, index + 1, 1);
    fill(&line, 0);
    for (int i = 0; i < 2; i++) {
        values[i] = rounded_to(MF_BF16, values[i]);
        store(MF_BF16, element_at(&line, places[i]), values[i]);
    }
}

/* One row and one column meet in two terms, which cancel but for their last bit. Either factor may
 * be subnormal, or both be normal and the sum just above or below the least normal number. */
static void tiny_terms_count(const void *argument) {
    (void)argument;
    factors f = draw_factors();
    bool subnormal = random_one_in(3);
    int64_t p = subnormal ? random_between(-133, -127) : random_between(-110, -10);
    int64_t q = subnormal ? 100 : random_between(-115, -111) - p;
    if (random_one_in(2)) mf_swap(&p, &q);
    double x[2] = {scalbln(1 + 0x1p-7, p), scalbln(1 + 0x1p-6, p)};
    double y[2] = {scalbln(1 + 0x1p-7, q), scalbln(-1, q)};
    int64_t row = random_between(0, f.m - 1);
    int64_t column = random_between(0, f.n - 1);
    int64_t places[2] = {random_between(0, f.k - 1)};
    places[1] = (places[0] + random_between(1, f.k - 1)) % f.k;
    set_line(&f.a, 0, row, places, x);
    set_line(&f.b, 1, column, places, y);

    mf_tensor out = multiply(&f);
    const double expected[2][2] = {{(double)f.k, y[0] + y[1]},
                                   {x[0] + x[1], x[0] * y[0] + x[1] * y[1]}};
    const double *actual = values_of(&out);
    for (int64_t i = 0; i < f.m * f.n; i++) {
        double right = expected[i / f.n == row][i % f.n == column];
        if (actual[i] != right) fail_msg("element %d is %a, not %a", (int)i, actual[i], right);
    }
}

static void test_subnormal_factors_and_sums_are_kept(void **state) {
    (void)state;
    check_property(400, tiny_terms_count, NULL);
}

static void a_tiny_row_changes_no_other(const void *argument) {
    (void)argument;
    factors f = draw_factors();
    fill_with(&f.a, random_real);
    fill_with(&f.b, random_real);
    mf_tensor before = multiply(&f);
    mf_tensor first = mf_slice(&f.a, 0, 0, 1, 1);
    fill(&first, 0x1p-130);
    mf_tensor after = multiply(&f);
    before = mf_slice(&before, 0, 1, f.m, 1);
    after = mf_slice(&after, 0, 1, f.m, 1);
    assert_same_bits(&after, &before);
}

static void test_a_subnormal_row_leaves_the_bits_of_the_others(void **state) {
    (void)state;
    check_property(60, a_tiny_row_changes_no_other, NULL);
}

static void test_a_plan_keeps_the_subnormals_of_a_later_weight(mf_dtype dtype,
                                                               mf_context *context) {
    enum { N = 128, K = 2048 };
    static const double values[] = {1, 0x1p-130};
    mf_tensor packed[2];
    for (int i = 0; i < 2; i++) {
        mf_tensor weight = full(dtype, MF_SHAPE(N, K), values[i]);
        assert_ok(mf_pack(context, &packed[i], &weight, NULL));
    }
    for (int64_t m = 1; m < 64; m += 49) {
        mf_tensor x = full(dtype, MF_SHAPE(m, K), 1);
        mf_tensor y = full(dtype, MF_SHAPE(m, N), NAN);
        mf_tensor b = mf_transpose(&packed[0], 0, 1);
        mf_plan *plan = NULL;
        assert_ok(mf_plan_create(context, &plan, &y, &x, &b, NULL));
        assert_ok(mf_plan_run(plan, y.data, x.data, packed[1].data, NULL));
        assert_all(&y, K * values[1]);
        mf_plan_free(plan);
    }
    for (int i = 0; i < 2; i++) mf_free(&packed[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_subnormal_factors_and_sums_are_kept),
        TEST(test_a_subnormal_row_leaves_the_bits_of_the_others),
        TYPED_TEST(test_a_plan_keeps_the_subnormals_of_a_later_weight, TYPE(MF_BF16)),
    };
    prepare_tests();
    print_sets();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
