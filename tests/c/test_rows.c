/* Softmax and the norms, against long double, on every instruction set. */
#include "ops/private.h"
#include "support/cases.h"
#include "support/contexts.h"
#include "support/operators.h"
#include "support/random.h"
#include "support/testing.h"
#include "support/watched.h"

#include <fenv.h>
#include <float.h>
#include <math.h>

typedef enum operation { SOFTMAX, LAYER_NORM, RMS_NORM } operation;

static const char *const names[] = {"softmax", "layer_norm", "rms_norm"};

enum { INPUT, RESIDUAL, WEIGHT, BIAS, ROW_TYPES = F32_AND_F64 | HALF_TYPES };

/* The error that a result may have, in roundings: of itself for softmax, and for a norm of 1 plus
 * its size before the weight. On noise, it does not grow with the row's length. */
static const double roundings = 16;

typedef struct row_case {
    watched_call call;
    operation op;
    int axis; /* of softmax */
    int axis_count;
    mf_scalar eps;
    bool divides;    /* by a norm's root, as a graph may ask */
    bool may_repeat; /* whether a row may be made of a few values */
} row_case;

static mf_status invoke(const watched_call *call, mf_tensor *out) {
    const row_case *c = (const row_case *)call;
    const mf_tensor *in = call->inputs;
    if (c->op == SOFTMAX) return mf_softmax(&call->context, out, in, c->axis);
    mf_norm_options options = {.axis_count = c->axis_count,
                               .weight = is_given(&in[WEIGHT]) ? &in[WEIGHT] : NULL,
                               .bias = is_given(&in[BIAS]) ? &in[BIAS] : NULL,
                               .residual = is_given(&in[RESIDUAL]) ? &in[RESIDUAL] : NULL,
                               .eps = c->eps};
    if (c->divides)
        return mf_norm_with(c->op == LAYER_NORM ? MF_ROW_LAYER_NORM : MF_ROW_RMS_NORM, true,
                            &call->context, out, in, &options);
    return (c->op == LAYER_NORM ? mf_layer_norm : mf_rms_norm)(&call->context, out, in, &options);
}

/* The reference. */

typedef struct row {
    const double *x;
    complex_estimate *y;
    int64_t length, stride;
    double unit, roundings;
} row;

/* The rounding of x - largest is an error in the exponent. */
static void softmax_reference(row r) {
    double largest = -INFINITY;
    for (int64_t i = 0; i < r.length; i++) largest = fmax(largest, r.x[i * r.stride]);
    long double total = 0;
    for (int64_t i = 0; i < r.length; i++) {
        long double power = expl((long double)r.x[i * r.stride] - largest);
        r.y[i * r.stride].re.value = (double)power;
        total += power;
    }
    for (int64_t i = 0; i < r.length * r.stride; i += r.stride) {
        double y = (double)(r.y[i].re.value / total);
        r.y[i].re = rounded((estimate){y, 0}, r.roundings + fmin(largest - r.x[i], 1000), r.unit);
    }
}

/* Differences from the first element keep a large mean out of the sums. */
static void norm_reference(row r, bool centred, double eps) {
    long double origin = centred ? r.x[0] : 0;
    long double mean = 0;
    long double squares = 0;
    for (int64_t i = 0; centred && i < r.length; i++) mean += r.x[i] - origin;
    mean /= r.length;
    for (int64_t i = 0; i < r.length; i++)
        squares += (r.x[i] - origin - mean) * (r.x[i] - origin - mean);
    long double scale = 1 / sqrtl(squares / r.length + eps);
    for (int64_t i = 0; i < r.length; i++) {
        double y = (double)((r.x[i] - origin - mean) * scale);
        r.y[i].re = (estimate){y, r.roundings * r.unit * (centred + fabs(y))};
    }
}

static const double *whole_values(const row_case *c, int input) {
    if (!is_given(&c->call.inputs[input])) return NULL;
    mf_tensor whole = broadcast(&c->call.inputs[input], c->call.out.rank, c->call.out.sizes);
    return values_of(&whole);
}

static expectation reference(const row_case *c) {
    const mf_tensor *input = &c->call.inputs[INPUT];
    mf_dtype math = type_of(input->dtype)->accumulator;
    int64_t count = element_count(input);
    double *x = values_of(input);
    const double *residual = whole_values(c, RESIDUAL);
    for (int64_t i = 0; residual && i < count; i++) x[i] = rounded_to(math, x[i] + residual[i]);

    row r = {.length = 1, .stride = 1, .unit = roundoff_of(math)};
    int axes = c->axis_count ? c->axis_count : 1;
    int first = c->op != SOFTMAX ? input->rank - axes : c->axis + (c->axis < 0 ? input->rank : 0);
    for (int axis = first; axis >= 0 && axis < input->rank; axis++)
        *(axis < first + axes ? &r.length : &r.stride) *= input->sizes[axis];
    /* The errors of equal terms do not cancel, and one partial sum takes up to 512 terms. */
    r.roundings = roundings + (c->may_repeat ? fmin((double)r.length / 8, 512) / 2 : 0);
    double eps = c->op == LAYER_NORM ? 1e-5 : math == MF_F64 ? DBL_EPSILON : FLT_EPSILON;
    complex_estimate *y = temporary(count, sizeof *y);
    for (int64_t i = 0; i * r.length < count && count; i++) {
        int64_t start = i / r.stride * r.stride * r.length + i % r.stride;
        r.x = x + start;
        r.y = y + start;
        if (c->op == SOFTMAX)
            softmax_reference(r);
        else
            norm_reference(r, c->op == LAYER_NORM, scalar_value(c->eps, eps));
    }
    for (int extra = WEIGHT; extra <= BIAS; extra++) {
        const double *values = whole_values(c, extra);
        mf_step step = {.kind = extra == WEIGHT ? MF_STEP_MUL : MF_STEP_ADD};
        for (int64_t i = 0; values && i < count; i++)
            y[i] = float_step(&step, y[i], (number){values[i], 0}, true, r.unit);
    }
    return (expectation){.estimates = y};
}

/* Cases. */

static double random_logit(void) { return 8 * random_real(); }

static shape random_shape(bool large, bool may_be_scalar) {
    static const int64_t most[][3] = {{2, 1500, 9}, {3, 70, 130}, {1, 4, 9000}, {2, 5000, 3}};
    if (large && random_one_in(3)) return boxed_shape();
    shape s = {large ? 3 : (int)random_between(!may_be_scalar, 4), {0}};
    const int64_t *limits = most[random_index(MF_COUNT(most))];
    if (!large && random_one_in(30)) s.rank = MF_MAX_RANK;
    for (int axis = 0; axis < s.rank; axis++)
        s.sizes[axis] = large               ? random_between(1, limits[axis])
                        : random_one_in(40) ? 0
                                            : random_between(1, s.rank > 4 ? 2 : 4);
    if (!large && s.rank && s.rank < 4) s.sizes[random_index(s.rank)] = random_between(1, 140);
    return s;
}

static void draw_norm_options(row_case *c, shape s, unsigned types) {
    mf_tensor *in = c->call.inputs;
    if (random_one_in(2)) c->axis_count = (int)random_between(1, s.rank);
    if (random_one_in(3)) c->eps = mf_real(ldexp(1, -random_index(30)));
    int axes = c->axis_count ? c->axis_count : 1;
    for (int extra = WEIGHT; extra <= BIAS; extra++)
        if (random_one_in(2))
            in[extra] =
                random_operand(random_type(types), axes, s.sizes + (s.rank - axes), random_real);
    if (random_one_in(3)) s.rank = shrink_shape(s.rank, s.sizes);
    if (random_one_in(2))
        in[RESIDUAL] = random_operand(random_type(types), s.rank, s.sizes, random_real);
}

static row_case random_row_case(bool large) {
    static const char *const inputs[] = {"input", "residual", "weight", "bias"};
    row_case c = {.call.invoke = invoke, .op = (operation)random_index(3), .may_repeat = true};
    mf_dtype dtype = random_type(ROW_TYPES);
    unsigned types = TYPE(dtype) | TYPE(type_of(dtype)->accumulator);
    shape s = random_shape(large, c.op == SOFTMAX);
    c.call.inputs[INPUT] = random_operand(dtype, s.rank, s.sizes, random_logit);
    c.axis = (int)(s.rank ? random_between(-s.rank, s.rank - 1) : random_between(-1, 0));
    if (c.op != SOFTMAX) draw_norm_options(&c, s, types);
    draw_out(&c.call, random_type(types), dtype, s.rank, s.sizes);
    int shared = random_index(BIAS + 1);
    if (random_one_in(3)) overlap_input(&c.call, is_given(&c.call.inputs[shared]) ? shared : INPUT);
    note("%s, axis %d, axis_count %d, eps %g\n", names[c.op], c.axis, c.axis_count,
         scalar_value(c.eps, NAN));
    for (int i = INPUT; i <= BIAS; i++)
        if (is_given(&c.call.inputs[i])) note_tensor(inputs[i], &c.call.inputs[i]);
    return c;
}

static void agrees(const void *large) {
    row_case c = random_row_case(*(const bool *)large);
    expectation expected = reference(&c);
    check_call_on_every_set(&c.call, &expected);
}

static void test_rows_agree_with_the_reference(void **state) {
    (void)state;
    check_cases(5000, agrees, &(bool){false});
    check_cases(250, agrees, &(bool){true});
}

static void keeps_its_bits(const void *argument) {
    (void)argument;
    row_case c = random_row_case(true);
    check_same_bits_elsewhere(&c.call);
}

static void test_bits_depend_on_neither_threads_nor_alignment(void **state) {
    (void)state;
    check_cases(120, keeps_its_bits, NULL);
}

static void survives_failed_allocations(const void *argument) {
    (void)argument;
    row_case c = random_row_case(false);
    int64_t requests = check_failed_allocations(&c.call, names[c.op]);
    assert_true(requests >= (c.call.allocates && element_count(&c.call.out)));
}

static void test_a_failed_allocation_changes_nothing(void **state) {
    (void)state;
    check_cases(500, survives_failed_allocations, NULL);
}

/* Along the last axis, into a dense `out`. */
static row_case plain_case(const mf_context *context, operation op, mf_tensor input) {
    note("%s\n", names[op]);
    mf_tensor out = full(input.dtype, input.rank, input.sizes, 7);
    return (row_case){{invoke, *context, out, .inputs = {input}}, op, .axis = -1};
}

static void check(row_case *c) {
    expectation expected = reference(c);
    mf_tensor result = run_call(&c->call);
    assert_elements(&result, &expected);
    clear_notes();
}

/* Rows of mean + spread * noise. */
static mf_tensor noisy(mf_dtype dtype, int64_t rows, int64_t columns, double mean, double spread) {
    mf_tensor x = full(dtype, MF_SHAPE(rows, columns), 0);
    for (int64_t i = 0; i < rows * columns; i++)
        store(dtype, element_at(&x, i), mean + spread * random_real());
    return x;
}

static void test_a_row_does_not_depend_on_the_others(mf_dtype dtype, mf_context *context) {
    random_seed(first_seed());
    for (operation op = SOFTMAX; op <= RMS_NORM; op++) {
        mf_tensor x = noisy(dtype, 37, 131, 1, 4);
        store(dtype, element_at(&x, 19 * 131 - 1), NAN);
        store(dtype, element_at(&x, INT64_C(20) * 131), type_of(dtype)->largest);
        row_case all = plain_case(context, op, x);
        mf_tensor among = run_call(&all.call);
        among = mf_slice(&among, 0, 19, 20, 1);
        row_case one = plain_case(context, op, mf_slice(&x, 0, 19, 20, 1));
        mf_tensor alone = run_call(&one.call);
        assert_same_bits(&among, &alone);
    }
}

/* A matrix of noise whose rows lie side by side. */
static mf_tensor side_by_side(mf_dtype dtype, int64_t count, int64_t length, double spread) {
    mf_tensor columns = noisy(dtype, length, count, 1, spread);
    return mf_transpose(&columns, 0, 1);
}

static row_case case_side_by_side(const mf_context *context, operation op, mf_dtype dtype,
                                  int64_t rows, int64_t length) {
    row_case c = plain_case(context, op, side_by_side(dtype, rows, length, 4));
    c.call.out = side_by_side(dtype, rows, length, 0);
    c.divides = random_one_in(3);
    mf_tensor *in = c.call.inputs;
    if (op != SOFTMAX && random_one_in(2)) in[RESIDUAL] = side_by_side(dtype, rows, length, 1);
    for (int extra = WEIGHT; op != SOFTMAX && extra <= BIAS; extra++)
        if (random_one_in(2)) in[extra] = random_dense(dtype, MF_SHAPE(length));
    note("isa %d, %d rows of %d %s\n", (int)context->isa, (int)rows, (int)length,
         mf_dtype_name(dtype));
    return c;
}

/* Which NaN comes out is not promised. */
static mf_tensor with_one_nan(mf_tensor x) {
    for (int64_t i = 0; i < element_count(&x); i++)
        if (isnan(load(x.dtype, element_at(&x, i)))) store(x.dtype, element_at(&x, i), NAN);
    return x;
}

/* Among others a row has one lane, and alone it has them all. */
static void assert_rows_as_alone(row_case *all) {
    mf_tensor among = with_one_nan(run_call(&all->call));
    for (int64_t r = 0; r < among.sizes[0]; r += 1 + among.sizes[1] / 500) {
        row_case one = *all;
        one.call.out = mf_slice(&all->call.out, 0, r, r + 1, 1);
        for (int i = INPUT; i <= RESIDUAL && is_given(&all->call.inputs[i]); i++)
            one.call.inputs[i] = mf_slice(&all->call.inputs[i], 0, r, r + 1, 1);
        assert_ok(invoke(&one.call, &one.call.out));
        mf_tensor alone = with_one_nan(snapshot(&one.call.out)),
                  wanted = mf_slice(&among, 0, r, r + 1, 1);
        assert_same_bits(&wanted, &alone);
    }
    finish_case();
}

/* The lengths end in every part of the order of summation, at every width of vector. */
static void test_rows_side_by_side_keep_their_bits(mf_dtype dtype, mf_context *context) {
    static const int64_t lengths[] = {1, 2, 3, 5, 8, 9, 16, 21, 32, 47, 64, 83, 150, 4096 + 115};
    random_seed(first_seed());
    for (int i = 0; i < MF_COUNT(lengths) - (INSTRUMENTED || is_model_build()); i++) {
        for (operation op = SOFTMAX; op <= RMS_NORM; op++) {
            row_case c = case_side_by_side(context, op, dtype, random_between(16, 35), lengths[i]);
            assert_rows_as_alone(&c);
        }
    }
}

/* A constant row has its mean corrected, and the others are rescaled or spoiled. In place, all that
 * must start from the inputs as they were. */
static void test_an_unusual_row_among_those_side_by_side(mf_dtype dtype, mf_context *context) {
    enum { ROWS = 37, LENGTH = 7 };
    const double unusual[] = {0.7, type_of(dtype)->largest / 2, NAN, -INFINITY};
    random_seed(first_seed());
    for (int i = 0; i < MF_COUNT(unusual); i++) {
        for (operation op = SOFTMAX; op <= RMS_NORM; op++) {
            row_case c = case_side_by_side(context, op, dtype, ROWS, LENGTH);
            for (int64_t j = 0; j < LENGTH; j++)
                store(dtype, element_at(&c.call.inputs[INPUT], (int64_t)(ROWS - 2) * LENGTH + j),
                      unusual[i]);
            mf_tensor apart = with_one_nan(run_call(&c.call)),
                      before = snapshot(&c.call.inputs[INPUT]);
            assert_ok(invoke(&c.call, &c.call.inputs[INPUT]));
            mf_tensor in_place = with_one_nan(snapshot(&c.call.inputs[INPUT]));
            assert_same_bits(&in_place, &apart);
            restore(&c.call.inputs[INPUT], &before);
            assert_rows_as_alone(&c);
        }
    }
}

/* With no eps, a lane of zeros would divide by zero. */
static void test_rows_side_by_side_leave_no_lane_to_raise_a_flag(mf_dtype dtype,
                                                                 mf_context *context) {
    random_seed(first_seed());
    for (int64_t rows = 16; rows <= 33; rows++) {
        for (operation op = SOFTMAX; op <= RMS_NORM; op++) {
            row_case c = case_side_by_side(context, op, dtype, rows, 6);
            c.eps = mf_real(0);
            assert_int_equal(feclearexcept(FE_ALL_EXCEPT), 0);
            assert_ok(invoke(&c.call, &c.call.out));
            assert_int_equal(fetestexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW), 0);
            finish_case();
        }
    }
}

static void check_range(mf_dtype dtype, const mf_context *context, double mean, double spread,
                        mf_scalar eps) {
    static const int64_t lengths[] = {2, 7, 100, 769};
    for (int i = 0; i < MF_COUNT(lengths); i++) {
        mf_tensor x = noisy(dtype, 3, lengths[i], mean, spread);
        for (operation op = SOFTMAX; op <= RMS_NORM; op++) {
            note("%s, isa %d: %d of %g + %g * noise, ", mf_dtype_name(dtype), (int)context->isa,
                 (int)lengths[i], mean, spread);
            row_case c = plain_case(context, op, x);
            c.eps = eps;
            check(&c);
        }
        finish_case();
    }
}

static void test_large_values(mf_dtype dtype, mf_context *context) {
    random_seed(first_seed());
    double largest = type_of(dtype)->largest;
    double large = fmin(dtype == MF_F64 ? 1e300 : 1e30, largest / 4);
    check_range(dtype, context, 0, large, (mf_scalar){0});
    check_range(dtype, context, large, large / 8, (mf_scalar){0});
    check_range(dtype, context, 0, sqrt(largest), (mf_scalar){0});
    check_range(dtype, context, 0, largest, (mf_scalar){0});
}

static void test_a_large_mean(mf_dtype dtype, mf_context *context) {
    random_seed(first_seed());
    check_range(dtype, context, 1e6, 1, (mf_scalar){0});
    check_range(dtype, context, dtype == MF_F64 ? -1e15 : -1e4, 1, (mf_scalar){0});
}

/* With no variance to hide it, any error in the mean is multiplied by 1 / sqrt(eps). */
static void test_constant_rows(mf_dtype dtype, mf_context *context) {
    random_seed(first_seed());
    for (int i = 0; i < 200; i++) {
        double value = i ? ldexp(random_real(), random_index(ilogb(type_of(dtype)->largest))) : 0;
        int64_t length = random_between(1, 200);
        note("%s, isa %d: %d of %a, ", mf_dtype_name(dtype), (int)context->isa, (int)length, value);
        row_case c = plain_case(context, LAYER_NORM, full(dtype, MF_SHAPE(length), value));
        check(&c);
        finish_case();
    }
}

static void test_tiny_values(mf_dtype dtype, mf_context *context) {
    random_seed(first_seed());
    double smallest = type_of(dtype)->smallest_normal;
    check_range(dtype, context, 0, sqrt(smallest), mf_real(0));
    check_range(dtype, context, 0, smallest, mf_real(0));
    check_range(dtype, context, 64 * smallest, 16 * smallest, mf_integer(0));
    check_range(dtype, context, 0, sqrt(smallest), mf_real(smallest));
    check_range(dtype, context, 0, sqrt(smallest), (mf_scalar){0});
}

static void test_masked_elements_give_zero(mf_dtype dtype, mf_context *context) {
    for (int64_t length = 2; length < 70; length++) {
        mf_tensor x = full(dtype, MF_SHAPE(length), -INFINITY);
        store(dtype, element_at(&x, length / 2), -1000);
        assert_ok(mf_softmax(context, &x, &x, 0));
        const double *y = values_of(&x);
        for (int64_t i = 0; i < length; i++) assert_true(y[i] == (i == length / 2));
    }
}

/* Row i has the special value in column i, and the last row has nothing else. */
static void test_nan_and_infinity_spoil_only_their_rows(mf_dtype dtype, mf_context *context) {
    enum { LENGTH = 75 };
    static const double specials[] = {NAN, INFINITY, -INFINITY};
    random_seed(first_seed());
    for (int special = 0; special < MF_COUNT(specials); special++) {
        mf_tensor x = noisy(dtype, LENGTH + 2, LENGTH, 0, 3);
        for (int64_t i = 0; i < LENGTH; i++) {
            store(dtype, element_at(&x, i * LENGTH + i), specials[special]);
            store(dtype, element_at(&x, (int64_t)(LENGTH + 1) * LENGTH + i), specials[special]);
        }
        for (operation op = SOFTMAX; op <= RMS_NORM; op++) {
            note("%s, isa %d, with %g: ", mf_dtype_name(dtype), (int)context->isa,
                 specials[special]);
            row_case c = plain_case(context, op, x);
            check(&c);
        }
    }
}

static void test_a_row_of_a_million(void **state) {
    (void)state;
    random_seed(first_seed());
    mf_tensor x = noisy(MF_F32, 1, INSTRUMENTED || is_model_build() ? 50003 : 1000003, 100, 2);
    for (operation op = SOFTMAX; op <= RMS_NORM; op++) {
        row_case c = plain_case(&(mf_context){0}, op, x);
        c.call.on_small_stack = true;
        expectation expected = reference(&c);
        check_call_on_every_set(&c.call, &expected);
    }
    finish_case();
}

/* Such a row takes its residual, weight and bias apart from the kernel, unless all are dense f32.
 */
static void test_a_long_narrow_row_has_the_bits_of_a_wide_one(mf_dtype dtype, mf_context *context) {
    enum { LENGTH = 66001 };
    random_seed(first_seed());
    for (int given = 0; given < 8; given += INSTRUMENTED || is_model_build() ? 7 : 1) {
        operation op = given % 3 ? LAYER_NORM : RMS_NORM;
        row_case wide = plain_case(context, op, noisy(MF_F32, 2, LENGTH, 0, 0));
        row_case narrow = plain_case(context, op, noisy(dtype, 2, LENGTH, 1, 4));
        for (int i = INPUT; i <= BIAS; i++) {
            if (i != INPUT && !(given >> (i - 1) & 1)) continue;
            if (i != INPUT) narrow.call.inputs[i] = random_dense(dtype, MF_SHAPE(LENGTH));
            if (i != INPUT) wide.call.inputs[i] = full(MF_F32, MF_SHAPE(LENGTH), 0);
            assert_ok(mf_copy(context, &wide.call.inputs[i], &narrow.call.inputs[i]));
        }
        mf_tensor exact = run_call(&wide.call), result = run_call(&narrow.call);
        assert_ok(mf_copy(context, &narrow.call.out, &exact));
        assert_same_bits(&result, &narrow.call.out);
        finish_case();
    }
}

static void test_refusals(void **state) {
    (void)state;
    mf_tensor x = full(MF_F32, MF_SHAPE(2, 3), 1), out = full(MF_F32, MF_SHAPE(2, 3), 7);
    mf_tensor pair = full(MF_F32, MF_SHAPE(2), 1), wide = full(MF_F64, MF_SHAPE(3), 1);
    mf_tensor whole = full(MF_I32, MF_SHAPE(2, 3), 1), repeated = mf_expand(&pair, MF_SHAPE(3, 2));
    repeated = mf_transpose(&repeated, 0, 1);
    assert_refused(mf_softmax(NULL, &out, &x, 2), MF_ERROR_SHAPE, "softmax", "(2, 3)", "axis 2");
    assert_refused(mf_softmax(NULL, &out, &x, -3), MF_ERROR_SHAPE, "softmax", "axis -3");
    assert_refused(mf_softmax(NULL, &out, &whole, 0), MF_ERROR_TYPE, "softmax", "input", "i32");
    assert_refused(mf_softmax(NULL, &out, NULL, 0), MF_ERROR_VALUE, "softmax", "input", "NULL");
    assert_refused(mf_softmax(NULL, NULL, &x, 0), MF_ERROR_VALUE, "softmax", "out", "NULL");
    assert_refused(mf_softmax(NULL, &whole, &x, 0), MF_ERROR_TYPE, "softmax", "out", "i32");
    assert_refused(mf_softmax(NULL, &pair, &x, 0), MF_ERROR_SHAPE, "softmax", "out", "(2)",
                   "(2, 3)");
    assert_refused(mf_softmax(NULL, &repeated, &x, 0), MF_ERROR_OVERLAP, "softmax", "out");
    const struct {
        mf_norm_options options;
        mf_status status;
        const char *phrases[2];
    } faults[] = {
        {{.axis_count = 3}, MF_ERROR_SHAPE, {"(2, 3)", "3 of its axes"}},
        {{.axis_count = -1}, MF_ERROR_SHAPE, {"-1"}},
        {{.weight = &pair}, MF_ERROR_SHAPE, {"weight", "(3)"}},
        {{.bias = &x}, MF_ERROR_SHAPE, {"bias", "(3)"}},
        {{.residual = &pair}, MF_ERROR_SHAPE, {"residual", "(2)"}},
        {{.weight = &wide}, MF_ERROR_TYPE, {"weight", "f64"}},
        {{.eps = mf_real(NAN)}, MF_ERROR_VALUE, {"eps", "NaN"}},
        {{.eps = mf_complex(1, 1)}, MF_ERROR_TYPE, {"eps"}},
        {{.reserved[3] = 1}, MF_ERROR_VALUE, {"reserved"}},
    };
    for (int i = 0; i < MF_COUNT(faults); i++)
        for (operation op = LAYER_NORM; op <= RMS_NORM; op++)
            assert_refused((op == LAYER_NORM ? mf_layer_norm : mf_rms_norm)(NULL, &out, &x,
                                                                            &faults[i].options),
                           faults[i].status, names[op], faults[i].phrases[0], faults[i].phrases[1]);
    mf_tensor scalar = full(MF_F32, 0, NULL, 1);
    assert_refused(mf_layer_norm(NULL, &scalar, &scalar, NULL), MF_ERROR_SHAPE, "layer_norm", "()");
    assert_all(&out, 7);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_rows_agree_with_the_reference),
        TEST(test_bits_depend_on_neither_threads_nor_alignment),
        TEST(test_a_failed_allocation_changes_nothing),
        TYPED_TEST(test_a_row_does_not_depend_on_the_others, ROW_TYPES),
        TYPED_TEST(test_rows_side_by_side_keep_their_bits, ROW_TYPES),
        TYPED_TEST(test_an_unusual_row_among_those_side_by_side, ROW_TYPES),
        TYPED_TEST(test_rows_side_by_side_leave_no_lane_to_raise_a_flag, ROW_TYPES),
        TYPED_TEST(test_large_values, ROW_TYPES),
        TYPED_TEST(test_a_large_mean, F32_AND_F64),
        TYPED_TEST(test_constant_rows, ROW_TYPES),
        TYPED_TEST(test_tiny_values, ROW_TYPES),
        TYPED_TEST(test_masked_elements_give_zero, ROW_TYPES),
        TYPED_TEST(test_nan_and_infinity_spoil_only_their_rows, ROW_TYPES),
        TEST(test_a_row_of_a_million),
        TYPED_TEST(test_a_long_narrow_row_has_the_bits_of_a_wide_one, HALF_TYPES),
        TEST(test_refusals),
    };
    prepare_tests();
    print_sets();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
