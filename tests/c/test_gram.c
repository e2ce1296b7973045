/* A product of a matrix with its own transpose, which sums one triangle, has the bits of the same
 * product with a copy. */
#include "cpu/product/gram.h"
#include "ops/run.h"
#include "support/cases.h"
#include "support/contexts.h"
#include "support/flags.h"
#include "support/random.h"
#include "support/testing.h"

#include <fenv.h>
#include <math.h>

static mf_tensor turned(const mf_tensor *x) { return mf_transpose(x, -1, -2); }

static bool takes_one_triangle(const mf_context *context, const mf_tensor *out, const mf_tensor *a,
                               const mf_tensor *b) {
    static const mf_operator op = MF_GENERAL_PRODUCT("product");
    mf_call call;
    mf_schedule schedule;
    assert_ok(mf_describe_product(&op, out, a, b, NULL, &call));
    mf_schedule_call(context, &call, &schedule);
    return mf_may_be_gram(&call.problem, call.data) &&
           mf_method_gram.accepts(&call.problem, &schedule);
}

static mf_tensor random_matrices(mf_dtype dtype, int64_t count, int64_t rows, int64_t columns) {
    mf_tensor made = random_layout(dtype, MF_SHAPE(count, rows, columns), false);
    place(&made, random_placement(), NAN_BYTE);
    fill_with(&made, random_real);
    return made;
}

/* The same layout and bits in other memory. */
static mf_tensor twin_of(const mf_tensor *x) {
    mf_tensor twin = *x;
    mf_tensor values = snapshot(x);
    place(&twin, AT_END, NAN_BYTE);
    restore(&twin, &values);
    return twin;
}

static int triangles;

static void has_the_bits_of_the_whole(const void *argument) {
    (void)argument;
    static const mf_dtype types[] = {MF_F32, MF_F64, MF_F32, MF_F64, MF_F16, MF_BF16, MF_C64};
    mf_dtype dtype = types[random_index(MF_COUNT(types))];
    bool is_wide = !INSTRUMENTED && random_one_in(30);
    int64_t n = is_wide ? random_between(750, 800) : MF_LEAST_GRAM_SIDE + random_between(0, 110);
    int64_t k = !is_wide && random_one_in(4) ? random_between(500, 1100) : random_between(60, 130);
    int64_t count = !is_wide && random_one_in(4) ? random_between(2, 3) : 1;
    set_list sets = sets_under_test();
    mf_context context = {.isa = sets.isas[random_index(sets.count)]};
    ledger record = {0};
    context.allocator = ledger_allocator(&record);
    randomize_threads(&context);
    mf_tensor a = random_matrices(dtype, count, n, k);
    mf_tensor b = turned(&a);
    mf_tensor twin = twin_of(&b);
    mf_tensor addend = random_matrices(dtype, 1, n, n);
    mf_tensor bias = random_dense(dtype, MF_SHAPE(n));
    mf_step step = random_activation();
    mf_product_options options = {.sum_batch = random_one_in(3)};
    if (options.sum_batch) {
        count = 1;
        addend = mf_wrap(snapshot(&addend).data, dtype, MF_SHAPE(n, n));
    }
    if (random_one_in(2)) options.alpha = mf_real(random_real());
    if (random_one_in(3)) options.addend = &addend;
    if (random_one_in(3)) options.bias = &bias;
    options.steps = &step;
    options.step_count = dtype != MF_C64 && step.activation != MF_SQRT && random_one_in(3);
    mf_tensor out = random_layout(dtype, 3 - options.sum_batch,
                                  (int64_t[]){count, n, n} + options.sum_batch, false);
    place_out(&out);
    note("isa %d, %d threads\n", (int)context.isa, context.threads);
    note_tensor("a", &a);
    note_tensor("out", &out);

    assert_ok(mf_product(&context, &out, &a, &twin, &options));
    mf_tensor expected = snapshot(&out);
    uint64_t digest = guarded_digest();
    fill(&out, 7);
    if (random_one_in(2)) {
        assert_ok(mf_product(&context, &out, &a, &b, &options));
    } else {
        mf_plan *plan = NULL;
        assert_ok(mf_plan_create(&context, &plan, &out, &a, &twin, &options));
        assert_ok(mf_plan_run(plan, out.data, a.data, b.data, NULL));
        mf_plan_free(plan);
    }
    assert_same_bits(&out, &expected);
    assert_true(guarded_digest() == digest);
    triangles += !options.sum_batch && takes_one_triangle(&context, &out, &a, &b);
}

static void test_one_triangle_has_the_bits_of_the_whole(void **state) {
    (void)state;
    check_property(INSTRUMENTED || is_model_build() ? 12 : 150, has_the_bits_of_the_whole, NULL);
    assert_true(triangles > 0);
}

static void test_one_address_is_not_enough(mf_dtype dtype, mf_context *context) {
    enum { N = MF_LEAST_GRAM_SIDE };
    context->threads = 1;
    mf_tensor x = random_dense(dtype, MF_SHAPE(2, N + 1, N + 1));
    mf_tensor xt = turned(&x);
    mf_tensor fewer = mf_slice(&xt, 2, 0, N, 1);
    mf_tensor first = mf_slice(&xt, 0, 0, 1, 1);
    const mf_tensor *factors[] = {&xt, &x, &fewer, &first};
    for (int i = 0; i < MF_COUNT(factors); i++) {
        mf_tensor twin = twin_of(factors[i]);
        mf_tensor out = {0};
        mf_tensor expected = {0};
        assert_int_equal(takes_one_triangle(context, &out, &x, factors[i]), i == 0);
        assert_ok(mf_matmul(context, &out, &x, factors[i]));
        assert_ok(mf_matmul(context, &expected, &x, &twin));
        assert_same_bits(&out, &expected);
        mf_free(&out);
        mf_free(&expected);
    }
}

static void test_a_plan_of_one_matrix_runs_on_two(mf_dtype dtype, mf_context *context) {
    enum { N = MF_LEAST_GRAM_SIDE + 5 };
    mf_tensor x = full(dtype, MF_SHAPE(N, N), INFINITY);
    mf_tensor xt = turned(&x);
    mf_tensor y = full(dtype, MF_SHAPE(N, N), -1);
    mf_tensor out = full(dtype, MF_SHAPE(N, N), 0);
    mf_plan *plan = NULL;
    assert_ok(mf_plan_create(context, &plan, &out, &x, &xt, NULL));
    set_flags(0);
    assert_ok(mf_plan_run(plan, out.data, x.data, x.data, NULL));
    assert_flags(fetestexcept(FE_ALL_EXCEPT), 0);
    assert_all(&out, INFINITY);
    assert_ok(mf_plan_run(plan, out.data, x.data, y.data, NULL));
    assert_all(&out, -INFINITY);
    mf_plan_free(plan);
}

static void test_a_lack_of_memory_leaves_out_alone(void **state) {
    (void)state;
    ledger record = {.refused_request = 1};
    mf_context context = {.threads = 1, .allocator = ledger_allocator(&record)};
    mf_tensor x = full(MF_F32, MF_SHAPE(200, 200), 1);
    mf_tensor xt = turned(&x);
    mf_tensor out = full(MF_F32, MF_SHAPE(200, 200), 7);
    assert_refused(mf_mm(&context, &out, &xt, &x), MF_ERROR_MEMORY, "mm", "working memory");
    assert_all(&out, 7);
}

int main(void) {
    const unsigned reals = MF_TYPE_BIT(MF_F32) | MF_TYPE_BIT(MF_F64);
    const struct CMUnitTest tests[] = {
        TEST(test_one_triangle_has_the_bits_of_the_whole),
        TYPED_TEST(test_one_address_is_not_enough, reals),
        TYPED_TEST(test_a_plan_of_one_matrix_runs_on_two, reals),
        TEST(test_a_lack_of_memory_leaves_out_alone),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
