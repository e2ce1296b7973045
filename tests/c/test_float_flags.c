/* The floating-point flags after a product are those of its arithmetic, on whichever thread. */
#include "support/contexts.h"
#include "support/flags.h"
#include "support/random.h"
#include "support/tensors.h"
#include "support/testing.h"

#include <fenv.h>
#include <math.h>

static int64_t draw_size(int64_t most) {
    return random_one_in(5) ? 1 : random_between(1, random_one_in(2) ? 9 : most);
}

/* By rows or by columns, as a BLAS has them, and now and then with any strides. */
static mf_tensor draw_matrices(mf_dtype dtype, int64_t count, int64_t rows, int64_t columns) {
    mf_tensor made = dense_layout(dtype, MF_SHAPE(count, rows, columns));
    if (random_one_in(2)) {
        made.strides[1] = 1;
        made.strides[2] = rows;
    }
    if (random_one_in(8)) made = random_layout(dtype, MF_SHAPE(count, rows, columns), false);
    place(&made, AT_END, NAN_BYTE);
    return made;
}

static mf_scalar scalar_of(double complex value) {
    return (mf_scalar){.kind = cimag(value) == 0 ? MF_SCALAR_REAL : MF_SCALAR_COMPLEX,
                       .real = creal(value),
                       .imaginary = cimag(value)};
}

static void product_raises_its_flags(const void *argument) {
    mf_context context = *(const mf_context *)argument;
    randomize_threads(&context);
    context.flush_denormal = random_one_in(8);
    mf_dtype dtype = random_type(F32_AND_F64 | COMPLEX_TYPES);
    int64_t count = random_one_in(4) ? random_between(2, 4) : 1;
    int64_t m = draw_size(40);
    int64_t n = draw_size(70);
    int64_t k = draw_size(70);
    if (random_one_in(6)) m = n = 1; /* a lone dot has kernels of its own */
    /* Several blocks of k, and enough work for threads. */
    if (random_one_in(10)) k = random_between(500, m * n < 20 ? 9000 : m * n < 200 ? 1200 : 600);
    if (k >= 500) count = 1;
    if (random_one_in(6)) { /* vectors run across such a batch */
        count = random_between(16, 40);
        m = random_between(1, 3);
        n = random_between(1, 3);
        k = random_between(1, 3);
    }
    flag_case c = {.a = draw_matrices(dtype, count, m, k),
                   .b = draw_matrices(dtype, count, k, n),
                   .c = draw_matrices(dtype, count, m, n)};
    fill_flag_case(&c);
    if (is_in(dtype, COMPLEX_TYPES) && random_one_in(3)) c.a.flags = MF_CONJUGATE;
    if (is_in(dtype, COMPLEX_TYPES) && random_one_in(3)) c.b.flags = MF_CONJUGATE;
    note("%d threads of %s\n", context.threads, executor_name(&context));

    mf_product_options options = {
        .alpha = scalar_of(c.alpha), .beta = scalar_of(c.beta), .addend = &c.c};
    set_flags(c.before);
    mf_status status = mf_product(&context, &c.c, &c.a, &c.b, &options);
    check_flag_case(&c);
    assert_ok(status);
}

static void test_a_product_raises_the_flags_of_its_arithmetic(void **state) {
    (void)state;
    set_list sets = sets_under_test();
    for (int i = 0; i < sets.count; i++)
        check_property(INSTRUMENTED || is_model_build() ? 400 : 3000, product_raises_its_flags,
                       &(mf_context){.isa = sets.isas[i]});
}

/* Every size of tile, with every number of lanes to spare. */
static void infinities_by_ones_raise_nothing(mf_dtype dtype, mf_context *context) {
    enum { ROWS = 9, COLUMNS = 65, DEPTH = 2 };
    mf_tensor infinities = full(dtype, MF_SHAPE(ROWS, DEPTH), INFINITY);
    mf_tensor ones = full(dtype, MF_SHAPE(DEPTH, COLUMNS), 1);
    mf_tensor out = full(dtype, MF_SHAPE(ROWS, COLUMNS), 0);
    const mf_step step = {.kind = MF_STEP_ACTIVATION, .activation = MF_RELU};
    const mf_product_options relu = {.steps = &step, .step_count = 1};
    for (int m = 1; m <= ROWS; m++) {
        for (int n = 1; n <= COLUMNS; n++) {
            infinities.sizes[0] = out.sizes[0] = m;
            ones.sizes[1] = out.sizes[1] = n;
            set_flags(0);
            assert_ok(mf_product(context, &out, &infinities, &ones, NULL));
            assert_ok(mf_product(context, &out, &infinities, &ones, &relu));
            assert_flags(fetestexcept(FE_ALL_EXCEPT), 0);
        }
    }
    assert_all(&out, INFINITY);
}

/* Only the last element underflows, and any thread may have it. */
static void an_underflow_is_kept(mf_dtype dtype, mf_context *context) {
    enum { SIZE = 96 };
    double tiny = type_of(dtype)->smallest_normal;
    mf_tensor a = full(dtype, MF_SHAPE(SIZE, SIZE), 0);
    mf_tensor out = full(dtype, MF_SHAPE(SIZE, SIZE), 0);
    store(dtype, element_at(&a, SIZE * SIZE - 1), tiny);
    context->threads = 2;
    context->executor = threaded_executor;
    int64_t uses = executor_uses();
    set_flags(0);
    assert_ok(mf_product(context, &out, &a, &a, NULL));
    assert_flags(fetestexcept(FE_ALL_EXCEPT), FE_UNDERFLOW | FE_INEXACT);
    assert_true(executor_uses() > uses);
}

/* A long row in bf16 leaves a large block, whose age the next calls read from a clock. */
static void test_idle_memory_raises_nothing(void **state) {
    (void)state;
    mf_tensor row = full(MF_BF16, MF_SHAPE(5 << 18), 0);
    mf_tensor ones = full(MF_F32, MF_SHAPE(2, 2), 1);
    mf_tensor out = full(MF_F32, MF_SHAPE(2, 2), 0);
    assert_ok(mf_softmax(NULL, &row, &row, 0));
    set_flags(0);
    for (int i = 0; i < 50; i++) assert_ok(mf_mm(NULL, &out, &ones, &ones));
    assert_flags(fetestexcept(FE_ALL_EXCEPT), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_a_product_raises_the_flags_of_its_arithmetic),
        TYPED_TEST(infinities_by_ones_raise_nothing, F32_AND_F64),
        TYPED_TEST(an_underflow_is_kept, F32_AND_F64),
        TEST(test_idle_memory_raises_nothing),
    };
    prepare_tests();
    print_sets();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
