/* Reductions and gather, against plain loops, on every instruction set. */
#include "cpu/elementwise/elementwise.h"
#include "support/contexts.h"
#include "support/flags.h"
#include "support/random.h"
#include "support/tensors.h"
#include "support/testing.h"

#include <fenv.h>
#include <float.h>
#include <math.h>
#include <stdio.h>

/* One line of a dense array: element i is at `first + i * step`. */
typedef struct line {
    int64_t first, step, length;
} line;

static mf_dtype result_type(mf_reduction reduction, mf_dtype dtype) {
    if (reduction == MF_REDUCE_ARGMAX) return MF_I64;
    if (!is_in(dtype, INTEGER_TYPES) || reduction == MF_REDUCE_AMAX) return dtype;
    return reduction == MF_REDUCE_MEAN ? MF_F32 : MF_I64;
}

static mf_tensor reduce(const mf_context *context, mf_reduction reduction, const mf_tensor *input,
                        int axis) {
    mf_tensor shape = *input;
    if (reduction != MF_REDUCE_CUMSUM) shape.sizes[axis] = 1;
    mf_tensor out = full(result_type(reduction, input->dtype), shape.rank, shape.sizes, 77);
    mf_cpu_reduce(context, reduction, &out, input, axis);
    return out;
}

static void assert_same(double actual, double expected) {
    if (isnan(expected) ? !isnan(actual)
                        : actual != expected || !signbit(actual) != !signbit(expected))
        fail_msg("%a is not %a", actual, expected);
}

static double sum_chain(const double *values, line at, int64_t first) {
    double sum = -0.0;
    for (int64_t i = first; i < first + 256 && i < at.length; i += 16) {
        const double *term = values + at.first + i * at.step;
        int64_t step = 16 * at.step;
        if (i >= at.length / 64 * 64)
            sum += *term;
        else if (i % 64 < 16)
            sum += ((float)term[0] + (float)term[step]) +
                   ((float)term[2 * step] + (float)term[3 * step]);
    }
    return sum;
}

/* The order of docs/numerics.md. */
static double sum_in_order(const double *values, line at) {
    double total = -0.0;
    for (int64_t block = 0; block < at.length; block += 256)
        for (int64_t chain = 0; chain < 16; chain++) total += sum_chain(values, at, block + chain);
    return total;
}

static void check_sum(const mf_tensor *input, const double *values, line at, double divisor,
                      mf_dtype result, double actual) {
    long double exact = -0.0L;
    long double size = 0;
    for (int64_t i = 0; i < at.length; i++) {
        exact += values[at.first + i * at.step];
        size += fabs(values[at.first + i * at.step]);
    }
    if (is_in(input->dtype, F32_OR_NARROWER)) {
        double sum = sum_in_order(values, at);
        assert_same(actual, rounded_to(result, sum / divisor));
        assert_true(!isfinite(sum) || fabsl(sum - exact) <= 1.001 * FLT_EPSILON * size);
    } else if (!isfinite(exact) || size == 0) {
        assert_same(actual, (double)exact);
    } else { /* the second term is the error of this test's own sum */
        assert_true(fabsl(actual * (long double)divisor - exact) <=
                    2.01 * roundoff_of(result) * fabsl(exact) + at.length * LDBL_EPSILON * size);
    }
}

/* The first NaN, or else the first of the largest. Integers that round to one double have one sign.
 */
static int64_t find_largest(const double *values, const uint64_t *integers, line at) {
    int64_t best = at.first;
    for (int64_t i = best; i < at.first + at.length * at.step && !isnan(values[best]); i += at.step)
        if (!(values[i] <= values[best]) ||
            (integers && values[i] == values[best] && integers[i] > integers[best]))
            best = i;
    return best;
}

static void check_running_sums(const mf_tensor *out, const double *values, const uint64_t *integers,
                               line at) {
    double real = -0.0;
    uint64_t whole = 0;
    for (int64_t i = at.first; i < at.first + at.length * at.step; i += at.step) {
        if (integers)
            assert_int_equal(((uint64_t *)out->data)[i], whole += integers[i]);
        else
            assert_same(load(out->dtype, element_at(out, i)),
                        rounded_to(out->dtype, real += values[i]));
    }
}

static void check_reduction(mf_reduction reduction, const mf_tensor *out, const mf_tensor *input,
                            int axis) {
    const double *values = values_of(input);
    const uint64_t *integers = is_in(input->dtype, INTEGER_TYPES) ? integers_of(input) : NULL;
    line at = {0, 1, input->sizes[axis]};
    for (int inner = axis + 1; inner < input->rank; inner++) at.step *= input->sizes[inner];
    for (int64_t j = 0; j < element_count(input) / at.length; j++) {
        at.first = j / at.step * at.step * at.length + j % at.step;
        const char *result = element_at(out, j);
        int64_t best = find_largest(values, integers, at);
        uint64_t whole = 0;
        for (int64_t i = 0; integers && i < at.length; i++)
            whole += integers[at.first + i * at.step];
        if (reduction == MF_REDUCE_CUMSUM)
            check_running_sums(out, values, integers, at);
        else if (reduction == MF_REDUCE_ARGMAX)
            assert_int_equal(load_integer(MF_I64, result), (best - at.first) / at.step);
        else if (integers && reduction != MF_REDUCE_MEAN)
            assert_int_equal(load_integer(out->dtype, result),
                             reduction == MF_REDUCE_SUM ? whole : integers[best]);
        else if (reduction == MF_REDUCE_AMAX)
            assert_same(load(out->dtype, result), values[best]);
        else
            check_sum(input, values, at, reduction == MF_REDUCE_MEAN ? (double)at.length : 1,
                      out->dtype, load(out->dtype, result));
    }
}

/* Large terms that cancel, so that another order of summation shows in an f32 result. */
static double draw_spread(void) {
    return random_one_in(4) ? copysign(0x1p40, random_real()) : random_real();
}

static double draw_ties(void) {
    static const double ties[] = {0.0, -0.0, -0.0, -1, -INFINITY};
    return ties[random_index(MF_COUNT(ties))];
}

static double draw_rare(void) {
    if (!random_one_in(100)) return random_real();
    return random_one_in(2) ? NAN : INFINITY;
}

static mf_tensor draw_input(mf_dtype dtype, int rank, const int64_t *sizes) {
    static double (*const draws[])(void) = {random_real, draw_spread, draw_ties, draw_rare};
    mf_tensor input = random_one_in(2) ? dense_layout(dtype, rank, sizes)
                                       : random_layout(dtype, rank, sizes, true);
    place(&input, (placement)random_index(PLACEMENT_COUNT), NAN_BYTE);
    if (is_in(dtype, INTEGER_TYPES))
        fill_with_random_bits(&input);
    else
        fill_with(&input, draws[random_index(MF_COUNT(draws))]);
    input.flags = random_one_in(8) ? MF_NEGATE : 0;
    note_tensor("input", &input);
    return input;
}

static void reduces(const void *argument) {
    mf_context context = *(const mf_context *)argument;
    randomize_threads(&context);
    int rank = (int)random_between(1, 3);
    int64_t sizes[3];
    for (int axis = 0; axis < rank; axis++) sizes[axis] = random_between(1, 3);
    sizes[random_index(rank)] = random_between(1, 40);
    sizes[random_index(rank)] = random_between(1, random_one_in(4) ? 700 : 70);
    mf_tensor input = draw_input(
        random_type(random_one_in(2) ? TYPE(MF_F32) | HALF_TYPES : EVERY_TYPE & ~COMPLEX_TYPES),
        rank, sizes);
    int axis = random_index(rank);
    static const mf_reduction all[] = {MF_REDUCE_SUM, MF_REDUCE_MEAN, MF_REDUCE_AMAX,
                                       MF_REDUCE_ARGMAX, MF_REDUCE_CUMSUM};
    for (int i = 0; i < MF_COUNT(all); i++) {
        mf_reduction reduction = all[i];
        note("reduction %d of axis %d\n", (int)reduction, axis);
        mf_tensor out = reduce(&context, reduction, &input, axis);
        check_reduction(reduction, &out, &input, axis);
    }
}

static void test_reductions_keep_their_order_in_any_layout(mf_dtype dtype, mf_context *context) {
    (void)dtype;
    check_property(INSTRUMENTED ? 60 : 500, reduces, context);
}

static void test_no_terms_sum_to_zero(mf_dtype dtype, mf_context *context) {
    mf_tensor input = dense_layout(dtype, MF_SHAPE(0, 20));
    mf_tensor sums = reduce(context, MF_REDUCE_SUM, &input, 0);
    mf_tensor means = reduce(context, MF_REDUCE_MEAN, &input, 0);
    for (int j = 0; j < 20; j++) {
        assert_same(values_of(&sums)[j], 0);
        assert_same(values_of(&means)[j], NAN);
    }
}

static void test_a_sum_overflows_only_at_its_end(mf_dtype dtype, mf_context *context) {
    mf_tensor input = full(dtype, MF_SHAPE(128, 19), 0x1p127);
    mf_tensor lower = mf_slice(&input, 0, 64, 128, 1);
    fill(&lower, -0x1p127);
    mf_tensor sums = reduce(context, MF_REDUCE_SUM, &input, 0);
    mf_tensor means = reduce(context, MF_REDUCE_MEAN, &lower, 0);
    assert_all(&sums, 0);
    assert_all(&means, -0x1p127);
}

static void test_unused_lanes_raise_no_flags(mf_dtype dtype, mf_context *context) {
    mf_tensor input = full(dtype, MF_SHAPE(19, 21), -1.5);
    for (int axis = 0; axis < 2; axis++) {
        set_flags(0);
        reduce(context, MF_REDUCE_MEAN, &input, axis);
        reduce(context, MF_REDUCE_AMAX, &input, axis);
        reduce(context, MF_REDUCE_ARGMAX, &input, axis);
        assert_flags(fetestexcept(FE_ALL_EXCEPT & ~FE_INEXACT), 0);
    }
}

static void check_slices(const mf_tensor *out, const mf_tensor *input, const mf_tensor *indices,
                         int axis) {
    const double *actual = values_of(out);
    const double *values = values_of(input);
    const uint64_t *chosen = integers_of(indices);
    int64_t count = element_count(indices);
    int64_t inner = 1;
    for (int i = axis + 1; i < input->rank; i++) inner *= input->sizes[i];
    for (int64_t i = 0; i < element_count(out); i++) {
        int64_t slice = i / inner / count * input->sizes[axis] + (int64_t)chosen[i / inner % count];
        assert_same(actual[i], values[slice * inner + i % inner]);
    }
}

static void gathers(const void *argument) {
    (void)argument;
    mf_context context = {0};
    randomize_threads(&context);
    int64_t sizes[5];
    for (int i = 0; i < 5; i++) sizes[i] = random_between(1, 4);
    sizes[random_index(5)] = random_between(1, random_one_in(20) ? 1000 : 20);
    int rank = (int)random_between(1, 3);
    mf_tensor input = draw_input(random_type(EVERY_TYPE), rank, sizes);
    int axis = random_index(rank);
    mf_dtype index_type = random_one_in(2) ? MF_I32 : MF_I64;
    mf_tensor indices = draw_input(index_type, random_index(3), sizes + 3);
    int64_t sign = indices.flags ? -1 : 1;
    for (int64_t i = 0; i < element_count(&indices); i++)
        store_bits(index_type, element_at(&indices, i),
                   (uint64_t)(sign * random_between(0, sizes[axis] - 1)));
    int64_t shape[5];
    int count = 0;
    for (int i = 0; i < rank; i++) {
        if (i != axis) shape[count++] = sizes[i];
        for (int j = 0; i == axis && j < indices.rank; j++) shape[count++] = indices.sizes[j];
    }
    mf_tensor out = full(input.dtype, count, shape, 77);
    assert_ok(mf_cpu_gather("test", &context, &out, &input, &indices, axis));
    check_slices(&out, &input, &indices, axis);

    const int64_t wrongs[] = {-1, sizes[axis], 99999};
    for (int i = 0; i < 2; i++) {
        char *element = element_at(&indices, random_between(0, element_count(&indices) - 1));
        store_bits(index_type, element, (uint64_t)(sign * wrongs[random_index(3)]));
    }
    const uint64_t *first = integers_of(&indices);
    while (*first < (uint64_t)sizes[axis]) first++;
    char phrase[40];
    (void)snprintf(phrase, sizeof phrase, "the index %d is outside", (int)*first);
    assert_refused(mf_cpu_gather("test", &context, &out, &input, &indices, axis), MF_ERROR_VALUE,
                   "test", phrase);
}

static void test_gather_copies_slices_or_names_the_first_bad_index(void **state) {
    (void)state;
    check_property(INSTRUMENTED ? 150 : 1500, gathers, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TYPED_TEST(test_reductions_keep_their_order_in_any_layout, TYPE(MF_F32)),
        TYPED_TEST(test_no_terms_sum_to_zero, F32_AND_F64 | TYPE(MF_BF16) | TYPE(MF_I8)),
        TYPED_TEST(test_a_sum_overflows_only_at_its_end, TYPE(MF_F32) | TYPE(MF_BF16)),
        TYPED_TEST(test_unused_lanes_raise_no_flags, TYPE(MF_F32) | HALF_TYPES),
        TEST(test_gather_copies_slices_or_names_the_first_bad_index),
    };
    prepare_tests();
    print_sets();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
