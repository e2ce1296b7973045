/* The grouped product and packed stacks, on every instruction set. */
#include "support/cases.h"
#include "support/contexts.h"
#include "support/operators.h"
#include "support/random.h"
#include "support/testing.h"
#include "support/watched.h"

#include <math.h>

enum { A, B, BIAS, GATE, RESIDUAL, GROUPED_TYPES = F32_AND_F64 | HALF_TYPES, MOST_GROUPS = 7 };
enum { M, N, K, NOTHING }; /* what is cut */

typedef struct grouped_case {
    watched_call call;
    int cut;
    int64_t groups, sizes[3], ends[MOST_GROUPS];
    mf_tensor offs;
    bool packs, clips, doubles;
} grouped_case;

static const mf_tensor *if_given(const mf_tensor *tensor) {
    return is_given(tensor) ? tensor : NULL;
}

/* The clip does not keep a zero, so it shows where it has been. */
static mf_status multiply(const grouped_case *c, mf_tensor *out, const mf_tensor *b) {
    const mf_tensor *in = c->call.inputs;
    mf_grouped_mm_options options = {.offs = if_given(&c->offs),
                                     .bias = if_given(&in[BIAS]),
                                     .gate = if_given(&in[GATE]),
                                     .residual = if_given(&in[RESIDUAL]),
                                     .steps = &(mf_step){MF_STEP_SCALE, .scale = mf_real(2)},
                                     .step_count = c->doubles};
    if (c->clips) {
        options.activation = MF_CLIP;
        options.activation_parameters[0] = mf_real(1);
    }
    return mf_grouped_mm(&c->call.context, out, &in[A], b, &options);
}

static mf_status invoke(const watched_call *call, mf_tensor *out) {
    const grouped_case *c = (const grouped_case *)call;
    if (!c->packs) return multiply(c, out, &call->inputs[B]);
    mf_tensor weights = mf_transpose(&call->inputs[B], 1, 2);
    mf_tensor stack;
    mf_status status = mf_pack(&call->context, &stack, &weights, NULL);
    if (status != MF_OK) return status;
    mf_tensor b = mf_transpose(&stack, 1, 2);
    status = multiply(c, out, &b);
    mf_free(&stack);
    return status;
}

/* Their sums are exact in f32. */
static double small_integer(void) { return (double)random_between(-2, 2); }

/* Groups that are empty, single, small and large. */
static int64_t draw_ends(int64_t groups, int64_t largest, int64_t *ends) {
    const int64_t most[] = {0, 1, 5, 20, largest};
    int64_t end = 0;
    for (int64_t i = 0; i < groups; i++) {
        int64_t size = most[random_index(MF_COUNT(most))];
        ends[i] = end += random_between((size + 1) / 2, size);
    }
    return end;
}

static mf_tensor as_offs(int64_t groups, const int64_t *ends) {
    mf_tensor offs = random_layout(random_one_in(2) ? MF_I32 : MF_I64, 1, &groups, false);
    place(&offs, random_placement(), NAN_BYTE);
    for (int64_t i = 0; i < groups; i++) store(offs.dtype, element_at(&offs, i), (double)ends[i]);
    return offs;
}

static mf_tensor random_term(mf_dtype dtype, int rank, const int64_t *sizes) {
    if (random_one_in(2)) return (mf_tensor){0};
    int64_t own[3];
    for (int axis = 0; axis < rank; axis++) own[axis] = sizes[axis];
    return random_operand(dtype, shrink_shape(rank, own), own, small_integer);
}

static grouped_case random_grouped(bool large) {
    static const char *const names[] = {"mat_a", "mat_b", "bias", "gate", "residual"};
    grouped_case c = {.call.invoke = invoke, .cut = random_one_in(2) ? M : random_index(4)};
    c.groups = random_between(0, MOST_GROUPS);
    c.clips = random_one_in(2);
    c.doubles = random_one_in(4);
    for (int axis = M; axis <= K; axis++)
        c.sizes[axis] = random_one_in(20) ? 0
                                          : random_between(1, !large      ? 20
                                                              : axis == K ? 700
                                                                          : 150);
    if (c.cut != NOTHING) {
        c.sizes[c.cut] = draw_ends(c.groups, large ? 600 : 40, c.ends);
        if (random_one_in(3)) c.sizes[c.cut] += random_between(1, 9);
        c.offs = as_offs(c.groups, c.ends);
    }
    bool stacks[] = {c.cut == N || c.cut == NOTHING, c.cut == M || c.cut == NOTHING, c.cut >= K};
    const int64_t shapes[][3] = {{c.groups, c.sizes[M], c.sizes[K]},
                                 {c.groups, c.sizes[K], c.sizes[N]},
                                 {c.groups, c.sizes[M], c.sizes[N]}};
    mf_dtype dtype = random_type(GROUPED_TYPES);
    mf_tensor *in = c.call.inputs;
    for (int i = A; i <= B; i++)
        in[i] = random_operand(dtype, 2 + stacks[i], shapes[i] + !stacks[i], small_integer);
    c.packs = stacks[B] && random_one_in(2);
    int rank = 2 + stacks[2];
    const int64_t *result = shapes[2] + !stacks[2];
    in[BIAS] = random_term(dtype, MF_SHAPE(c.groups, c.sizes[N]));
    for (int i = GATE; i <= RESIDUAL; i++) in[i] = random_term(dtype, rank, result);
    draw_out(&c.call, random_one_in(4) ? type_of(dtype)->accumulator : dtype, dtype, rank, result);
    int overlapped = random_index(4 * RESIDUAL);
    if (overlapped <= RESIDUAL && is_given(&in[overlapped])) overlap_input(&c.call, overlapped);
    note("cut %d, packs %d, clips %d\n", c.cut, c.packs, c.clips);
    for (int i = A; i <= RESIDUAL; i++) note_tensor(names[i], &in[i]);
    return c;
}

/* NULL if the tensor is not given. */
static const double *stretched(const mf_tensor *tensor, int rank, const int64_t *sizes) {
    if (!is_given(tensor)) return NULL;
    mf_tensor whole = broadcast(tensor, rank, sizes);
    return values_of(&whole);
}

static void expect_group(const grouped_case *c, int64_t group, const double *const in[],
                         complex_estimate *y) {
    int64_t m = c->sizes[M], n = c->sizes[N], k = c->sizes[K];
    int64_t from[4] = {0};
    int64_t to[4] = {m, n, k};
    from[c->cut] = group ? c->ends[group - 1] : 0;
    to[c->cut] = c->ends[group];
    int64_t a = c->call.inputs[A].rank == 3 ? group * m * k : 0;
    int64_t b = c->call.inputs[B].rank == 3 ? group * k * n : 0;
    for (int64_t i = from[M]; i < to[M]; i++) {
        for (int64_t j = from[N]; j < to[N]; j++) {
            double t = in[BIAS] ? in[BIAS][group * n + j] : 0;
            for (int64_t p = from[K]; p < to[K]; p++)
                t += in[A][a + i * k + p] * in[B][b + p * n + j];
            y[((c->cut >= K ? group * m : 0) + i) * n + j].re.value = c->clips ? fmax(t, 1) : t;
        }
    }
}

static expectation expect(const grouped_case *c) {
    const mf_tensor *in = c->call.inputs;
    const mf_tensor *out = &c->call.out;
    const double *values[] = {values_of(&in[A]), values_of(&in[B]),
                              stretched(&in[BIAS], MF_SHAPE(c->groups, c->sizes[N])),
                              stretched(&in[GATE], out->rank, out->sizes),
                              stretched(&in[RESIDUAL], out->rank, out->sizes)};
    complex_estimate *y = temporary(element_count(out), sizeof *y);
    for (int64_t group = 0; group < c->groups; group++) expect_group(c, group, values, y);
    for (int64_t i = 0; i < element_count(out); i++) {
        if (values[GATE]) y[i].re.value *= values[GATE][i];
        if (values[RESIDUAL]) y[i].re.value += values[RESIDUAL][i];
        if (c->doubles) y[i].re.value *= 2;
    }
    return (expectation){.estimates = y};
}

static void agrees(const void *large) {
    grouped_case c = random_grouped(*(const bool *)large);
    expectation expected = expect(&c);
    check_call_on_every_set(&c.call, &expected);
}

static void test_every_form_agrees_with_the_reference(void **state) {
    (void)state;
    check_cases(EMULATED ? 300 : 1500, agrees, &(bool){false});
    check_cases(EMULATED ? 3 : 24, agrees, &(bool){true});
}

static void survives_failed_allocations(const void *argument) {
    (void)argument;
    grouped_case c = random_grouped(false);
    c.packs = false;
    int64_t requests = check_failed_allocations(&c.call, "grouped_mm");
    assert_true(requests >= (c.cut != NOTHING && c.groups));
}

static void test_a_failed_allocation_changes_nothing(void **state) {
    (void)state;
    check_cases(200, survives_failed_allocations, NULL);
}

static void has_the_bits_of_each_weight(const void *argument) {
    (void)argument;
    int64_t ends[MOST_GROUPS];
    int64_t groups = random_between(1, MOST_GROUPS);
    int64_t m = draw_ends(groups, 150, ends);
    int64_t n = random_between(1, 100);
    int64_t k = random_between(1, 600);
    mf_pack_options how = {.quantize = (mf_quantization)random_index(MF_QUANTIZE_INT4 + 1)};
    if (how.quantize >= MF_QUANTIZE_INT8 && !random_one_in(3))
        how.quantize_input = MF_QUANTIZE_INT8;
    mf_dtype dtype = random_type(TYPE(MF_F32) | HALF_TYPES);
    mf_tensor x = random_operand(dtype, MF_SHAPE(m, k), random_real);
    mf_tensor weights = random_operand(dtype, MF_SHAPE(groups, n, k), random_real);
    set_list sets = sets_under_test();
    mf_context context = {.isa = sets.isas[random_index(sets.count)]};
    randomize_threads(&context);

    mf_tensor stack;
    assert_ok(mf_pack(&context, &stack, &weights, &how));
    mf_tensor b = mf_transpose(&stack, 1, 2);
    mf_tensor offs = as_offs(groups, ends);
    mf_tensor together = full(dtype, MF_SHAPE(m, n), NAN);
    mf_tensor apart = full(dtype, MF_SHAPE(m, n), NAN);
    assert_ok(mf_grouped_mm(&context, &together, &x, &b, &(mf_grouped_mm_options){.offs = &offs}));
    for (int64_t i = 0, start = 0; i < groups; start = ends[i++]) {
        mf_tensor rows = mf_slice(&x, 0, start, ends[i], 1);
        mf_tensor out = mf_slice(&apart, 0, start, ends[i], 1);
        mf_tensor own = mf_slice(&weights, 0, i, i + 1, 1);
        own = mf_wrap_strided(own.data, dtype, 2, own.sizes + 1, own.strides + 1);
        own.flags = weights.flags;
        mf_tensor weight;
        assert_ok(mf_pack(&context, &weight, &own, &how));
        mf_tensor selected = mf_select_packed(&stack, i);
        assert_ok(mf_linear(&context, &out, &rows, i % 2 ? &selected : &weight, NULL));
        mf_free(&weight);
    }
    mf_free(&stack);
    assert_same_bits(&together, &apart);
}

static void test_a_stack_has_the_bits_of_each_weight(void **state) {
    (void)state;
    check_cases(EMULATED ? 20 : 150, has_the_bits_of_each_weight, NULL);
}

/* Against a wide b, a thread keeps its converted rows from one task to the next. */
static void test_kept_rows_do_not_pass_to_the_next_group(mf_dtype dtype, mf_context *context) {
    enum { ROWS = 50, DEPTH = 40, COLUMNS = 4200 };
    mf_tensor a = full(dtype, MF_SHAPE(2L * ROWS, DEPTH), 1);
    mf_tensor later = mf_slice(&a, 0, ROWS, 2L * ROWS, 1);
    fill(&later, 2);
    mf_tensor b = full(dtype, MF_SHAPE(2, DEPTH, COLUMNS), 1);
    mf_tensor offs = literal(MF_I32, MF_SHAPE(2), VALUES(ROWS, 2 * ROWS));
    mf_tensor out = full(dtype, MF_SHAPE(2L * ROWS, COLUMNS), NAN);
    context->threads = 1;
    assert_ok(mf_grouped_mm(context, &out, &a, &b, &(mf_grouped_mm_options){.offs = &offs}));
    later = mf_slice(&out, 0, ROWS, 2L * ROWS, 1);
    assert_all(&later, 2 * DEPTH);
}

static void test_refusals(void **state) {
    (void)state;
    const mf_tensor a = full(MF_F32, MF_SHAPE(4, 3), 1);
    const mf_tensor b = full(MF_F32, MF_SHAPE(2, 3, 5), 1);
    const mf_tensor offs = literal(MF_I32, MF_SHAPE(2), VALUES(1, 4));
    const mf_tensor negated = mf_negate(&offs);
    mf_tensor out = full(MF_F32, MF_SHAPE(4, 5), 7);
    mf_tensor on_gpu = mf_on_device(&a, MF_DEVICE_CUDA, 0);
    mf_grouped_mm_options options = {.offs = &offs};
    assert_refused(mf_grouped_mm(NULL, &out, &on_gpu, &b, &options), MF_ERROR_DEVICE, "grouped_mm",
                   "mat_a", "CPU alone");
    assert_refused(mf_grouped_mm(NULL, &out, &a, NULL, &options), MF_ERROR_VALUE, "grouped_mm",
                   "mat_b", "NULL");
    assert_refused(mf_grouped_mm(NULL, NULL, &a, &b, &options), MF_ERROR_VALUE, "grouped_mm",
                   "out");
    assert_refused(mf_grouped_mm(NULL, &out, &a, &b, NULL), MF_ERROR_VALUE, "grouped_mm", "offs");
    options.offs = &negated;
    assert_refused(mf_grouped_mm(NULL, &out, &a, &b, &options), MF_ERROR_VALUE, "grouped_mm", "-1");
    options = (mf_grouped_mm_options){.offs = &offs, .step_count = MF_MAX_STEPS + 1};
    assert_refused(mf_grouped_mm(NULL, &out, &a, &b, &options), MF_ERROR_LIMIT, "grouped_mm",
                   "step_count");
    options = (mf_grouped_mm_options){.offs = &offs, .reserved[5] = 1};
    assert_refused(mf_grouped_mm(NULL, &out, &a, &b, &options), MF_ERROR_VALUE, "grouped_mm",
                   "reserved");
    assert_all(&out, 7);
}

static void test_a_stack_keeps_its_axes(void **state) {
    (void)state;
    const mf_tensor cube = full(MF_F32, MF_SHAPE(3, 3, 3), 1);
    const mf_tensor fewer = mf_slice(&cube, 0, 0, 2, 1);
    mf_tensor out = full(MF_F32, MF_SHAPE(3, 3, 3), 7);
    mf_tensor stack, short_stack;
    assert_ok(mf_pack(NULL, &stack, &cube, NULL));
    assert_ok(mf_pack(NULL, &short_stack, &fewer, NULL));
    mf_tensor b = mf_transpose(&stack, 1, 2);
    mf_tensor twisted = mf_transpose(&b, 0, 2);
    assert_refused(mf_bmm(NULL, &out, &cube, &twisted), MF_ERROR_VALUE, "bmm", "first axis");
    assert_refused(mf_unpack(NULL, &out, &twisted, NULL), MF_ERROR_VALUE, "unpack", "whole");
    assert_invalid(mf_select_packed(&stack, 3), "select_packed", "(3, 3, 3)");
    assert_invalid(mf_select_packed(&stack, -1), "select_packed", "-1");
    mf_tensor one = mf_select_packed(&stack, 2);
    assert_null(one.owner);
    assert_invalid(mf_select_packed(&one, 0), "select_packed", "not a stack");

    mf_plan *plan = NULL;
    assert_ok(mf_plan_create(NULL, &plan, &out, &cube, &b, NULL));
    assert_refused(mf_plan_run(plan, out.data, cube.data, short_stack.data, NULL), MF_ERROR_VALUE,
                   "plan_run", "packed like");
    assert_all(&out, 7);
    assert_ok(mf_plan_run(plan, out.data, cube.data, stack.data, NULL));
    assert_all(&out, 3);
    mf_plan_free(plan);
    mf_free(&stack);
    mf_free(&short_stack);
}

/* The stack is too large for any L2, and its weights are not. */
static void test_a_plan_takes_a_lone_weight_or_a_stacks(void **state) {
    (void)state;
    mf_tensor values = random_dense(MF_F32, MF_SHAPE(128, 1024));
    mf_tensor repeated = mf_expand(&values, MF_SHAPE(16, 128, 1024));
    mf_tensor x = random_dense(MF_F32, MF_SHAPE(1, 1024));
    mf_tensor expected = full(MF_F32, MF_SHAPE(1, 128), 0);
    mf_tensor out = full(MF_F32, MF_SHAPE(1, 128), 0);
    mf_tensor lone, stack;
    assert_ok(mf_pack(NULL, &lone, &values, NULL));
    assert_ok(mf_pack(NULL, &stack, &repeated, NULL));
    mf_tensor b = mf_transpose(&lone, 0, 1);
    mf_plan *plan = NULL;
    assert_ok(mf_plan_create(NULL, &plan, &out, &x, &b, NULL));
    assert_ok(mf_plan_run(plan, expected.data, x.data, lone.data, NULL));
    assert_ok(mf_plan_run(plan, out.data, x.data, mf_select_packed(&stack, 5).data, NULL));
    assert_same_bits(&out, &expected);
    mf_plan_free(plan);
    mf_free(&lone);
    mf_free(&stack);
}

/* The group's result is too small to cut, so the threads must share out its k. */
static void test_threads_share_a_long_sum(void **state) {
    (void)state;
    enum { DEPTH = 1 << 17 };
    mf_tensor a = random_dense(MF_F32, MF_SHAPE(DEPTH, 8));
    mf_tensor turned = mf_transpose(&a, 0, 1);
    mf_tensor offs = literal(MF_I32, MF_SHAPE(1), VALUES(DEPTH));
    mf_grouped_mm_options options = {.offs = &offs};
    mf_tensor alone = full(MF_F32, MF_SHAPE(1, 8, 8), 0);
    mf_tensor shared = full(MF_F32, MF_SHAPE(1, 8, 8), 0);
    assert_ok(mf_grouped_mm(&(mf_context){.threads = 1}, &alone, &turned, &a, &options));
    int64_t uses = executor_uses();
    mf_context context = {.threads = 3, .executor = threaded_executor};
    assert_ok(mf_grouped_mm(&context, &shared, &turned, &a, &options));
    assert_true(executor_uses() > uses);
    assert_same_bits(&shared, &alone);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_every_form_agrees_with_the_reference),
        TEST(test_a_failed_allocation_changes_nothing),
        TEST(test_a_stack_has_the_bits_of_each_weight),
        TYPED_TEST(test_kept_rows_do_not_pass_to_the_next_group, HALF_TYPES),
        TEST(test_refusals),
        TEST(test_a_stack_keeps_its_axes),
        TEST(test_a_plan_takes_a_lone_weight_or_a_stacks),
        TEST(test_threads_share_a_long_sum),
    };
    prepare_tests();
    print_sets();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
