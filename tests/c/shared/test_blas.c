/* libmatfuse_blas against sums in integers. tests/install also runs Netlib's testers on it, which
 * have only small sizes, and no batches. */
#include "blas/fortran.h"
#include "matfuse/cblas.h"
#include "support/flags.h"
#include "support/random.h"
#include "support/tensors.h"
#include "support/testing.h"

#include <complex.h>
#include <fenv.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MOST = 5 };

static char complaint[64];

MF_API void xerbla_(const char *name, const int *position, size_t length);

void xerbla_(const char *name, const int *position, size_t length) {
    (void)snprintf(complaint, sizeof complaint, "%.*s %d", (int)length, name, *position);
}

static void assert_complaint(const char *expected) {
    assert_string_equal(complaint, expected);
    complaint[0] = 0;
}

/* Some matrices, as BLAS takes them and as a tensor in the form in which they are used. */
typedef struct operand {
    mf_tensor view;
    CBLAS_TRANSPOSE form;
    int leading, stride;
} operand;

typedef struct gemm_case {
    mf_dtype dtype;
    CBLAS_LAYOUT layout;
    int count, m, n, k;
    operand a, b, c;
    double complex alpha, beta;
} gemm_case;

static double small_integer(void) { return (double)random_between(-3, 3); }

static operand draw_operand(const gemm_case *g, int rows, int columns, bool is_factor) {
    operand made = {.form = (CBLAS_TRANSPOSE)(CblasNoTrans + (is_factor ? random_index(4) : 0))};
    bool by_rows = (g->layout == CblasRowMajor) ==
                   (made.form == CblasNoTrans || made.form == CblasConjNoTrans);
    made.leading = (by_rows ? columns : rows) + 1 + random_index(3);
    made.stride = made.leading * (by_rows ? rows : columns) + random_index(3);
    if (is_factor && random_one_in(4)) made.stride = 0;
    made.view = dense_layout(g->dtype, MF_SHAPE(g->count, rows, columns));
    made.view.strides[0] = made.stride;
    made.view.strides[1] = by_rows ? made.leading : 1;
    made.view.strides[2] = by_rows ? 1 : made.leading;
    place(&made.view, AT_END, NAN_BYTE);
    fill_with(&made.view, small_integer);
    return made;
}

static bool has_parts(mf_dtype dtype) { return dtype == MF_C64 || dtype == MF_C128; }

static double complex draw_scalar(mf_dtype dtype) {
    if (random_one_in(2)) return random_index(2);
    return small_integer() + (has_parts(dtype) ? small_integer() * I : 0);
}

typedef enum result_kind { BATCH, MATRIX, VECTOR, ELEMENT } result_kind;

static gemm_case draw_case(result_kind result, int least_k) {
    static const mf_dtype types[] = {MF_F32, MF_F64, MF_C64, MF_C128};
    int most = random_one_in(result < VECTOR ? 20 : 2) ? 70 : 9;
    gemm_case g = {.dtype = types[random_index(4)]};
    g.layout = random_one_in(2) ? CblasRowMajor : CblasColMajor;
    g.count = result == BATCH ? 1 + random_index(MOST) : 1;
    g.m = result < ELEMENT ? 1 + random_index(most) : 1;
    g.n = result < VECTOR ? 1 + random_index(most) : 1;
    /* Without a term, gemv leaves its result unscaled. */
    g.k = (int)random_between(result == VECTOR ? 1 : least_k, most);
    g.a = draw_operand(&g, g.m, g.k, true);
    g.b = draw_operand(&g, g.k, g.n, true);
    g.c = draw_operand(&g, g.m, g.n, false);
    if (result >= VECTOR) g.b.form = CblasNoTrans; /* only its view is used */
    g.alpha = result < ELEMENT ? draw_scalar(g.dtype) : 1;
    g.beta = result < ELEMENT ? draw_scalar(g.dtype) : 0;
    return g;
}

static double complex *values(const operand *x) {
    int64_t count = element_count(&x->view);
    bool parts = has_parts(x->view.dtype);
    mf_tensor imaginary = parts ? part_of(&x->view, true) : x->view;
    double *reals = values_of(&x->view);
    double *imaginaries = values_of(&imaginary);
    double complex *all = temporary(count, sizeof *all);
    for (int64_t i = 0; i < count; i++)
        all[i] = reals[i] + (!parts ? 0 : x->form >= CblasConjTrans ? -I : I) * imaginaries[i];
    return all;
}

/* Then it spoils what must not be read. */
static double complex *expect(const gemm_case *g) {
    double complex *a = values(&g->a);
    double complex *b = values(&g->b);
    double complex *c = values(&g->c);
    for (int row = 0; row < g->count * g->m; row++) {
        for (int j = 0; j < g->n; j++) {
            double complex sum = 0;
            for (int k = 0; k < g->k; k++)
                sum += a[row * g->k + k] * b[(row / g->m * g->k + k) * g->n + j];
            c[row * g->n + j] = g->alpha * sum + g->beta * c[row * g->n + j];
        }
    }
    if (g->alpha == 0) fill(&g->a.view, NAN);
    if (g->beta == 0) fill(&g->c.view, NAN);
    return c;
}

static void assert_result(const gemm_case *g, const double complex *expected) {
    double complex *c = values(&g->c);
    for (int i = 0; i < g->count * g->m * g->n; i++) assert_true(c[i] == expected[i]);
    assert_complaint("");
}

/* Copies of a scalar, in the case's type. */
static void *scalars(const gemm_case *g, double complex value) {
    mf_tensor all = full(g->dtype, MF_SHAPE(2), creal(value));
    mf_tensor imaginary = has_parts(g->dtype) ? part_of(&all, true) : all;
    if (has_parts(g->dtype)) fill(&imaginary, cimag(value));
    return all.data;
}

/* What is made ahead of a call, so that nothing else raises a flag during it. */
typedef struct arguments {
    void *alpha, *beta;
    char *addresses[3][MOST]; /* of each matrix, in order or shuffled */
    int sizes[2];             /* of two groups */
    char *odd;                /* a misaligned copy of a */
} arguments;

static arguments draw_arguments(const gemm_case *g) {
    arguments made = {.alpha = scalars(g, g->alpha), .beta = scalars(g, g->beta)};
    const operand *operands[] = {&g->a, &g->b, &g->c};
    int shift = random_index(g->count);
    for (int i = 0; i < 3; i++)
        for (int j = 0; j < g->count; j++)
            made.addresses[i][j] = (char *)operands[i]->view.data + mf_dtype_size(g->dtype) *
                                                                        ((j + shift) % g->count) *
                                                                        operands[i]->stride;
    made.sizes[0] = random_index(g->count + 1);
    made.sizes[1] = g->count - made.sizes[0];
    made.odd = (char *)temporary(span_bytes(&g->a.view) + 1, 1) + 1;
    memcpy(made.odd, g->a.view.data, (size_t)span_bytes(&g->a.view));
    return made;
}

/* Calls a routine in the case's type. */
#define BY_TYPE(CALL, routine)                                                                  \
    if (g.dtype == MF_F32) CALL(cblas_s##routine, *(float *)with.alpha, *(float *)with.beta);   \
    if (g.dtype == MF_F64) CALL(cblas_d##routine, *(double *)with.alpha, *(double *)with.beta); \
    if (g.dtype == MF_C64) CALL(cblas_c##routine, with.alpha, with.beta);                       \
    if (g.dtype == MF_C128) CALL(cblas_z##routine, with.alpha, with.beta)

#define CALL_STRIDED(routine, alpha, beta)                                                        \
    routine(g.layout, g.a.form, g.b.form, g.m, g.n, g.k, alpha, g.a.view.data, g.a.leading,       \
            g.a.stride, g.b.view.data, g.b.leading, g.b.stride, beta, g.c.view.data, g.c.leading, \
            g.c.stride, g.count)

static void call_strided(gemm_case g, arguments with) { BY_TYPE(CALL_STRIDED, gemm_batch_strided); }

#define TWICE(value) ((__typeof__(value)[]){value, value})
#define CALL_GROUPS(routine, ...)                                                                 \
    routine(g.layout, TWICE(g.a.form), TWICE(g.b.form), TWICE(g.m), TWICE(g.n), TWICE(g.k),       \
            with.alpha, (void *)with.addresses[0], TWICE(g.a.leading), (void *)with.addresses[1], \
            TWICE(g.b.leading), with.beta, (void *)with.addresses[2], TWICE(g.c.leading), 2,      \
            with.sizes)

static void call_groups(gemm_case g, arguments with) { BY_TYPE(CALL_GROUPS, gemm_batch); }

#define CALL_GEMM(routine, alpha, beta)                                                     \
    routine(g.layout, g.a.form, g.b.form, g.m, g.n, g.k, alpha, g.a.view.data, g.a.leading, \
            g.b.view.data, g.b.leading, beta, g.c.view.data, g.c.leading)

static void call_gemm(gemm_case g, arguments with) { BY_TYPE(CALL_GEMM, gemm); }

/* libmatfuse refuses an address that is not aligned, so this takes the plain loops. */
static void call_misaligned(gemm_case g, arguments with) {
    g.a.view.data = with.odd;
    call_gemm(g, with);
}

#define CALL_GEMV(routine, alpha, beta)                                                       \
    routine(g.layout, g.a.form, turned ? g.k : g.m, turned ? g.m : g.k, alpha, g.a.view.data, \
            g.a.leading, g.b.view.data, (int)g.b.view.strides[1], beta, g.c.view.data,        \
            (int)g.c.view.strides[1])

static void call_gemv(gemm_case g, arguments with) {
    bool turned = g.a.form == CblasTrans || g.a.form == CblasConjTrans;
    BY_TYPE(CALL_GEMV, gemv);
}

#define VECTORS \
    g.k, g.a.view.data, (int)g.a.view.strides[2], g.b.view.data, (int)g.b.view.strides[1]

static void call_dot(gemm_case g, arguments with) {
    (void)with;
    void *c = g.c.view.data;
    bool conjugate = g.a.form >= CblasConjTrans;
    if (g.dtype == MF_F32) *(float *)c = cblas_sdot(VECTORS);
    if (g.dtype == MF_F64) *(double *)c = cblas_ddot(VECTORS);
    if (g.dtype == MF_C64) (conjugate ? cblas_cdotc_sub : cblas_cdotu_sub)(VECTORS, c);
    if (g.dtype == MF_C128) (conjugate ? cblas_zdotc_sub : cblas_zdotu_sub)(VECTORS, c);
}

typedef struct routine {
    void (*call)(gemm_case g, arguments with);
    result_kind result;
} routine;

static const routine routines[] = {
    {call_strided, BATCH},     {call_groups, BATCH}, {call_gemm, MATRIX},
    {call_misaligned, MATRIX}, {call_gemv, VECTOR},  {call_dot, ELEMENT},
};

static void result_is_right(const void *argument) {
    const routine *tested = argument;
    gemm_case g = draw_case(tested->result, 0);
    double complex *expected = expect(&g);
    tested->call(g, draw_arguments(&g));
    assert_result(&g, expected);
}

/* test_float_flags.c has more shapes, on every instruction set. */
static void flags_are_right(const void *argument) {
    const routine *tested = argument;
    gemm_case g = draw_case(tested->result, 1);
    flag_case drawn = {.a = g.a.view, .b = g.b.view, .c = g.c.view};
    fill_flag_case(&drawn);
    g.alpha = drawn.alpha;
    g.beta = drawn.beta;
    arguments with = draw_arguments(&g);
    set_flags(drawn.before);
    tested->call(g, with);
    check_flag_case(&drawn);
    assert_complaint("");
}

static void test_random_products(void **state) {
    (void)state;
    for (int i = 0; i < MF_COUNT(routines); i++)
        check_property(INSTRUMENTED ? 100 : 1000, result_is_right, &routines[i]);
}

static void test_the_flags_are_those_of_the_arithmetic(void **state) {
    (void)state;
    for (int i = 0; i < MF_COUNT(routines); i++)
        check_property(INSTRUMENTED ? 100 : 1000, flags_are_right, &routines[i]);
}

#define CALL_SYRK(routine, alpha, beta)                                                  \
    routine(g.layout, uplo, g.a.form, g.n, g.k, alpha, g.a.view.data, g.a.leading, beta, \
            g.c.view.data, g.c.leading)

static void triangle_is_right(const void *argument) {
    (void)argument;
    gemm_case g = draw_case(MATRIX, 0);
    if (random_one_in(10)) {
        bool is_wide = !INSTRUMENTED && random_one_in(30);
        g.m = is_wide ? 530 : (int)random_between(60, 140);
        g.k = (int)random_between(is_wide ? 64 : 1, 70);
    }
    g.n = g.m;
    g.a = draw_operand(&g, g.n, g.k, true);
    if (has_parts(g.dtype) && g.a.form >= CblasConjTrans)
        g.a.form = g.a.form == CblasConjTrans ? CblasTrans : CblasNoTrans;
    g.b = (operand){.view = mf_transpose(&g.a.view, 1, 2), .form = CblasNoTrans};
    g.c = draw_operand(&g, g.n, g.n, false);
    CBLAS_UPLO uplo = random_one_in(2) ? CblasUpper : CblasLower;
    double complex *expected = expect(&g);
    mf_tensor before = snapshot(&g.c.view);
    arguments with = draw_arguments(&g);
    set_flags(0);
    BY_TYPE(CALL_SYRK, syrk);
    assert_flags(fetestexcept(FE_ALL_EXCEPT), 0);
    double complex *c = values(&g.c);
    for (int i = 0; i < g.n * g.n; i++) {
        if (uplo == CblasUpper ? i / g.n <= i % g.n : i / g.n >= i % g.n)
            assert_true(c[i] == expected[i]);
        else
            assert_true(
                !memcmp(element_at(&g.c.view, i), element_at(&before, i), mf_dtype_size(g.dtype)));
    }
    assert_complaint("");
}

static void test_syrk_writes_one_triangle(void **state) {
    (void)state;
    check_property(INSTRUMENTED ? 100 : 1000, triangle_is_right, NULL);
}

/* On one thread it goes straight to the kernel, whatever its length. */
static void dot_has_the_bits_of_mf_dot(const void *argument) {
    (void)argument;
    gemm_case g = draw_case(ELEMENT, 1);
    g.k = (int)(random_one_in(2) ? random_between(16, 13000)
                                 : 2048 * random_between(1, 4) + random_between(-1, 1));
    g.a = draw_operand(&g, 1, g.k, true);
    g.b = draw_operand(&g, g.k, 1, true);
    fill_with(&g.a.view, random_real);
    fill_with(&g.b.view, random_real);
    mf_tensor a = g.a.form >= CblasConjTrans ? mf_conjugate(&g.a.view) : g.a.view;
    mf_tensor expected = full(g.dtype, MF_SHAPE(1, 1, 1), NAN);
    assert_ok(mf_bmm(NULL, &expected, &a, &g.b.view));
    assert_ok(mf_set_num_threads(1 + random_index(2)));
    call_dot(g, (arguments){0});
    assert_ok(mf_set_num_threads(0));
    assert_same_bits(&g.c.view, &expected);
}

static void test_a_long_dot_has_the_same_bits_on_any_threads(void **state) {
    (void)state;
    check_property(INSTRUMENTED ? 20 : 200, dot_has_the_bits_of_mf_dot, NULL);
}

static void test_vectors_run_backwards_or_stand_still(void **state) {
    (void)state;
    const double x[] = {1, 2, 3, 4, 5, 6};
    assert_true(cblas_ddot(3, x, -2, x, 1) == 5 * 1 + 3 * 2 + 1 * 3);
    assert_true(ddot_(&(int){3}, x + 1, &(int){0}, x, &(int){1}) == 2 * 6);
    assert_true(cblas_ddot(-1, NULL, 1, NULL, 1) == 0);
    double complex wide = 0;
    cblas_zdotc_sub(1, x, 1, x + 2, 1, &wide);
    assert_true(wide == 11 - 2 * I);
    float complex narrow = 0;
    cblas_cdotu_sub(1, (float[]){1, 2}, 1, (float[]){3, 4}, 1, &narrow);
    assert_true(narrow == -5 + 10 * I);
    double y[] = {NAN, 7, NAN};
    cblas_dgemv(CblasRowMajor, CblasNoTrans, 2, 3, 1, x, 3, x, 1, 0, y, -2);
    assert_true(y[0] == 32 && y[1] == 7 && y[2] == 14);
    dgemv_("t", &(int){0}, &(int){3}, x, x, &(int){1}, x, &(int){1}, x + 1, y, &(int){1});
    assert_true(y[0] == 32);
    assert_complaint("");
}

static void test_an_empty_factor_may_have_a_leading_size_of_0(void **state) {
    (void)state;
    double c[] = {1, 2};
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, 2, 1, 0, 1, NULL, 0, NULL, 0, 3, c, 1);
    assert_true(c[0] == 3 && c[1] == 6);
    assert_complaint("");
}

static void test_bad_arguments_reach_xerbla_and_change_nothing(void **state) {
    (void)state;
    const CBLAS_LAYOUT row = CblasRowMajor;
    const CBLAS_TRANSPOSE no = CblasNoTrans;
    const float x[4] = {1, 1, 1, 1};
    float c[4] = {0};
    const int *two = &(int){2};
    cblas_sgemm(row, no, no, -1, 2, 2, 1, x, 2, x, 2, 0, c, 2);
    assert_complaint("cblas_sgemm 4");
    cblas_sgemm(row, no, no, 2, 2, 2, 1, x, 2, NULL, 2, 0, c, 2);
    assert_complaint("cblas_sgemm 10");
    cblas_sgemm(row, no, no, INT32_MAX, INT32_MAX, 1, 1, x, 1, x, INT32_MAX, 0, c, INT32_MAX);
    assert_complaint("cblas_sgemm 4");
    sgemm_("n", "x", two, two, two, x, x, two, x, two, x, c, two);
    assert_complaint("SGEMM  2");
    cblas_sgemv(row, no, 2, 2, 1, x, 2, x, 0, 0, c, 1);
    assert_complaint("cblas_sgemv 9");
    cblas_ssyrk(row, CblasLower, no, INT32_MAX, 1, 1, x, 1, 0, c, INT32_MAX);
    assert_complaint("cblas_ssyrk 4");
    cblas_ssyrk(row, CblasUpper, no, 2, 2, 1, NULL, 2, 0, c, 2);
    assert_complaint("cblas_ssyrk 7");
    csyrk_("l", "c", &(int){1}, two, x, x, two, x, c, two);
    assert_complaint("CSYRK  2");
    assert_true(cblas_sdot(2, x, 1, NULL, 1) == 0);
    assert_complaint("cblas_sdot 4");
    cblas_sgemm_batch_strided(row, no, no, 1, 2, 1, 1, x, 1, 1, x, 1, 1, 0, c, 2, 2, 2);
    assert_complaint("cblas_sgemm_batch_strided 12");
    cblas_sgemm_batch_strided(row, no, no, 1, 2, 1, 1, x, 1, 1, x, 2, 2, 0, c, 2, 1, 2);
    assert_complaint("cblas_sgemm_batch_strided 17");
    cblas_sgemm_batch_strided(row, no, no, 1, 2, 1, 1, x, 1, 1, x, 2, 2, 0, c, 2, 2, -1);
    assert_complaint("cblas_sgemm_batch_strided 18");

    const CBLAS_TRANSPOSE forms[] = {no, no};
    const int ones[] = {1, 1};
    const float *factors[] = {x, x};
    float *results[] = {c, c + 1};
    cblas_sgemm_batch(row, forms, forms, ones, ones, (int[]){1, -1}, x, factors, ones, factors,
                      ones, x, results, ones, 2, ones);
    assert_complaint("cblas_sgemm_batch 6");
    results[1] = NULL;
    cblas_sgemm_batch(row, forms, forms, ones, ones, ones, x, factors, ones, factors, ones, x,
                      results, ones, 2, ones);
    assert_complaint("cblas_sgemm_batch 13");
    assert_true(c[0] == 0 && c[1] == 0 && c[2] == 0 && c[3] == 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_random_products),
        TEST(test_the_flags_are_those_of_the_arithmetic),
        TEST(test_syrk_writes_one_triangle),
        TEST(test_a_long_dot_has_the_same_bits_on_any_threads),
        TEST(test_vectors_run_backwards_or_stand_still),
        TEST(test_an_empty_factor_may_have_a_leading_size_of_0),
        TEST(test_bad_arguments_reach_xerbla_and_change_nothing),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
