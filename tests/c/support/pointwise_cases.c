#include "pointwise_cases.h"

#include "cases.h"
#include "random.h"
#include "testing.h"

#include <float.h>
#include <math.h>
#include <string.h>

static const char *const names[] = {"add",     "sub",  "mul",      "div",  "addcmul",
                                    "addcdiv", "lerp", "activate", "chain"};

static mf_status invoke(const watched_call *call, mf_tensor *out) {
    const pointwise_case *c = (const pointwise_case *)call;
    const mf_context *context = &call->context;
    const mf_tensor *in = call->inputs;
    mf_add_options alpha = {.alpha = c->factor};
    mf_addcmul_options value = {.value = c->factor};
    mf_step steps[MF_MAX_STEPS];
    memcpy(steps, c->steps, sizeof steps);
    for (int i = 0; i < c->step_count; i++) steps[i].tensor = &in[i + 1];
    switch (c->op) {
    case ADD: return mf_add(context, out, in, in + 1, &alpha);
    case SUB: return mf_sub(context, out, in, in + 1, &alpha);
    case MUL: return mf_mul(context, out, in, in + 1);
    case DIV: return mf_div(context, out, in, in + 1);
    case ADDCMUL: return mf_addcmul(context, out, in, in + 1, in + 2, &value);
    case ADDCDIV: return mf_addcdiv(context, out, in, in + 1, in + 2, &value);
    case LERP: return mf_lerp(context, out, in, in + 1, in + 2);
    case ACTIVATE:
        return mf_activate(context, out, in, steps->activation, steps->activation_parameters);
    default: return mf_chain(context, out, in, c->step_count, steps);
    }
}

/* Promotion. */

static int category(mf_dtype dtype) {
    return is_in(dtype, COMPLEX_TYPES) ? 2 : !is_in(dtype, INTEGER_TYPES);
}

/* The types that a type may be promoted to. */
static unsigned types_above(mf_dtype dtype) {
    const unsigned floats = FLOATING_TYPES & ~FP8_TYPES;
    switch (dtype) {
    case MF_I8:
    case MF_U8: return TYPE(dtype) | TYPE(MF_I16) | TYPE(MF_I32) | TYPE(MF_I64) | floats;
    case MF_I16: return TYPE(dtype) | TYPE(MF_I32) | TYPE(MF_I64) | floats;
    case MF_I32: return TYPE(dtype) | TYPE(MF_I64) | floats;
    case MF_F16:
    case MF_BF16:
    case MF_F32: return TYPE(dtype) | F32_AND_F64 | COMPLEX_TYPES;
    case MF_F64:
    case MF_C64: return TYPE(dtype) | TYPE(MF_C128);
    default: return TYPE(dtype) | (category(dtype) ? 0 : floats);
    }
}

/* The least type above both. It is the one that all the others above both are above. */
static mf_dtype least_above(mf_dtype one, mf_dtype other) {
    if (one == MF_DTYPE_NONE) return other;
    unsigned both = TYPE(one) | TYPE(other);
    if (both & COMPLEX_TYPES && both & (TYPE(MF_U16) | TYPE(MF_U32) | TYPE(MF_U64)))
        return MF_DTYPE_INVALID;
    for (int i = 0; i < TYPE_COUNT; i++)
        if (types_above(element_types[i].dtype) == (types_above(one) & types_above(other)))
            return element_types[i].dtype;
    return MF_DTYPE_INVALID;
}

static mf_dtype with_lesser(mf_dtype ruling, mf_dtype lesser) {
    if (!ruling || !lesser) return ruling ? ruling : lesser;
    if (category(lesser) <= category(ruling)) return ruling;
    return category(ruling) == 0 ? lesser : ruling == MF_F64 ? MF_C128 : MF_C64;
}

static mf_dtype type_after(const mf_step *step, mf_dtype dtype) {
    if (step->kind == MF_STEP_SCALE && step->scale.kind == MF_SCALAR_COMPLEX)
        return with_lesser(dtype, MF_C64);
    bool real = step->kind == MF_STEP_DIV ||
                (step->kind == MF_STEP_SCALE && step->scale.kind == MF_SCALAR_REAL);
    mf_activation a = step->activation;
    if (a) real = a != MF_RELU && a != MF_RELU6 && a != MF_ABS && a != MF_CLIP;
    for (int i = 0; i < 2; i++) real |= step->activation_parameters[i].kind == MF_SCALAR_REAL;
    return real ? with_lesser(dtype, MF_F32) : dtype;
}

static mf_dtype result_type(const pointwise_case *c) {
    static const mf_dtype of_number[] = {MF_I64, MF_F32, MF_C64};
    const mf_tensor *in = c->call.inputs;
    mf_dtype tiers[3] = {MF_DTYPE_NONE};
    for (int i = 0; i <= MF_MAX_STEPS; i++) {
        if (!is_given(&in[i])) continue;
        int tier = in[i].flags & MF_NUMBER ? 2 : in[i].rank == 0;
        tiers[tier] =
            least_above(tiers[tier], tier == 2 ? of_number[category(in[i].dtype)] : in[i].dtype);
        if (tiers[tier] == MF_DTYPE_INVALID) return MF_DTYPE_INVALID;
    }
    mf_dtype dtype = with_lesser(tiers[0], with_lesser(tiers[1], tiers[2]));
    for (int i = 0; i < c->step_count; i++) dtype = type_after(&c->steps[i], dtype);
    bool refused = c->op == LERP
                       ? !category(dtype)
                       : c->op == ADDCDIV && !category(in[1].dtype) && !category(in[2].dtype);
    return refused ? MF_DTYPE_INVALID : dtype;
}

/* Cases. */

shape small_shape(void) {
    shape s = {random_one_in(20) ? MF_MAX_RANK : random_index(5), {0}};
    for (int axis = 0; axis < s.rank; axis++)
        s.sizes[axis] = random_one_in(40) ? 0 : random_between(1, s.rank > 4 ? 2 : 5);
    if (s.rank && s.rank < 4) s.sizes[random_index(s.rank)] = random_between(1, 70);
    return s;
}

shape large_shape(void) {
    static const int64_t most[][3] = {{2, 3000, 9}, {3, 130, 130}, {1, 3, 20000}, {40, 40, 20}};
    const int64_t *limits = most[random_index(MF_COUNT(most))];
    shape s = {3, {0}};
    for (int axis = 0; axis < 3; axis++) s.sizes[axis] = random_between(1, limits[axis]);
    return s;
}

static mf_scalar random_scalar(int most_category) {
    int kind = random_index(most_category + 1);
    if (kind == 0) return mf_integer(random_between(-3, 3));
    double real = 2 * random_real();
    return kind == 1 ? mf_real(real) : mf_complex(real, random_real());
}

/* After other steps, the sign of a square root's argument could depend on roundings. */
static mf_step random_activation_for(operation op) {
    mf_step step = random_activation();
    if (op == CHAIN && step.activation == MF_SQRT) step.activation = MF_ABS;
    for (int i = 0; i < 2 && step.activation == MF_CLIP && !random_one_in(3); i++)
        step.activation_parameters[i] = mf_integer(i ? 9 : 1);
    return step;
}

static void draw_steps(pointwise_case *c, unsigned types) {
    static const mf_step_kind kinds[] = {MF_STEP_ADD, MF_STEP_SUB, MF_STEP_MUL, MF_STEP_DIV};
    bool activates = !(types & (COMPLEX_TYPES | TYPE(MF_U32) | TYPE(MF_U64)));
    if (c->op == ACTIVATE && !activates) c->op = CHAIN;
    c->step_count =
        c->op == CHAIN ? random_index(MF_MAX_STEPS + 1) : c->op <= DIV || c->op == ACTIVATE;
    for (mf_step *step = c->steps; step < c->steps + c->step_count; step++) {
        if (c->op <= DIV) {
            step->kind = kinds[c->op];
        } else if (c->op == ACTIVATE || (activates && random_one_in(3))) {
            *step = random_activation_for(c->op);
        } else {
            step->kind = (mf_step_kind)random_between(MF_STEP_ADD, MF_STEP_DIV);
            if (step->kind == MF_STEP_SCALE) step->scale = random_scalar(activates ? 1 : 2);
        }
    }
}

static double random_count(void) { return (double)random_between(1, 40); }

static mf_tensor random_input(unsigned types, shape s) {
    mf_dtype dtype = random_type(types);
    if (s.rank == 0 && random_one_in(2)) {
        mf_scalar *scalar = temporary(1, sizeof *scalar);
        *scalar = category(dtype) == 0   ? mf_integer(random_between(1, 300))
                  : category(dtype) == 1 ? mf_real(random_divisor())
                                         : mf_complex(random_divisor(), 0.5);
        return mf_wrap_scalar(scalar);
    }
    mf_tensor input =
        random_operand(dtype, s.rank, s.sizes, category(dtype) ? random_divisor : random_count);
    if (type_of(dtype)->kind == KIND_UNSIGNED) input.flags = 0;
    return input;
}

static bool has_input(const pointwise_case *c, int input) {
    if (c->op >= ADDCMUL && c->op <= LERP) return input < 3;
    if (input == 0 || input > c->step_count) return input == 0;
    return c->steps[input - 1].kind != MF_STEP_ACTIVATION &&
           c->steps[input - 1].kind != MF_STEP_SCALE;
}

/* Returns the shape that they broadcast to. */
static shape draw_inputs(pointwise_case *c, unsigned types, shape whole) {
    shape common = {0};
    for (int axis = 0; axis < whole.rank; axis++) common.sizes[axis] = 1;
    for (int i = 0; i <= MF_MAX_STEPS; i++) {
        if (!has_input(c, i)) continue;
        shape own = whole;
        if (random_one_in(3)) own.rank = shrink_shape(own.rank, own.sizes);
        c->call.inputs[i] = random_input(types, own);
        if (own.rank > common.rank) common.rank = own.rank;
        for (int axis = 0; axis < own.rank; axis++)
            if (own.sizes[axis] != 1) common.sizes[whole.rank - own.rank + axis] = own.sizes[axis];
    }
    memmove(common.sizes, common.sizes + (whole.rank - common.rank),
            (size_t)common.rank * sizeof(int64_t));
    return common;
}

static void note_case(const pointwise_case *c) {
    note("%s, factor %g%+gi\n", names[c->op], scalar_value(c->factor, 1), c->factor.imaginary);
    for (int i = 0; i <= MF_MAX_STEPS; i++)
        if (i && i <= c->step_count)
            note_step(&c->steps[i - 1], &c->call.inputs[i]);
        else if (has_input(c, i))
            note_tensor("input", &c->call.inputs[i]);
}

pointwise_case random_pointwise_case(const pointwise_plan *p) {
    static const unsigned kinds_from[] = {EVERY_TYPE, FLOATING_TYPES, COMPLEX_TYPES};
    pointwise_case c = {.call.invoke = invoke, .op = (operation)random_index(CHAIN + 1)};
    if (random_one_in(6)) c.op = CHAIN;
    unsigned types = TYPE(random_type(random_one_in(2) ? EVERY_TYPE : F32_AND_F64 | HALF_TYPES));
    while (random_one_in(3)) types |= TYPE(random_type(EVERY_TYPE));
    draw_steps(&c, types);
    shape s = draw_inputs(&c, types, p->draw_shape());
    c.result = result_type(&c);
    mf_dtype out = c.result == MF_DTYPE_INVALID ? MF_C128 : c.result;
    if ((c.op <= SUB || c.op == ADDCMUL || c.op == ADDCDIV) && random_one_in(2))
        c.factor = random_scalar(category(out) + (c.op == ADDCMUL && !category(out)));
    if (c.op <= SUB) c.steps->scale = c.factor;
    for (mf_tensor *in = c.call.inputs; in <= c.call.inputs + MF_MAX_STEPS; in++) {
        if (category(out) || !is_given(in) || in->flags & MF_NUMBER || !in->data) continue;
        fill_with_random_bits(in);
        in->flags = 0;
    }
    if (random_one_in(4)) out = random_type(kinds_from[category(out)]);
    draw_out(&c.call, out, c.result, s.rank, s.sizes);
    int input = random_index(3);
    if (!has_input(&c, input)) input = 0;
    if (p->overlaps && !(c.call.inputs[input].flags & MF_NUMBER)) overlap_input(&c.call, input);
    note_case(&c);
    return c;
}

/* The reference. */

static mf_tensor whole_input(const pointwise_case *c, int input) {
    return broadcast(&c->call.inputs[input], c->call.out.rank, c->call.out.sizes);
}

static expectation integer_reference(const pointwise_case *c, int64_t count) {
    uint64_t *in[1 + MF_MAX_STEPS] = {NULL};
    for (int i = 0; i <= MF_MAX_STEPS; i++) {
        mf_tensor whole = whole_input(c, has_input(c, i) ? i : 0);
        in[i] = i && !has_input(c, i) ? in[0] : integers_of(&whole);
    }
    uint64_t *t = in[0];
    complex_estimate *reals = temporary(count, sizeof *reals);
    for (int64_t j = 0; j < count; j++) {
        if (c->op == ADDCMUL) t[j] += integer_of(c->factor) * in[1][j] * in[2][j];
        for (int i = 0; i < c->step_count; i++)
            t[j] = integer_step(&c->steps[i], t[j], in[i + 1][j], type_of(c->result)->accumulator);
        int unused = 64 - 8 * type_of(c->result)->size;
        bool is_signed = type_of(c->result)->kind == KIND_SIGNED;
        t[j] =
            is_signed ? (uint64_t)((int64_t)(t[j] << unused) >> unused) : t[j] << unused >> unused;
        reals[j].re.value = is_signed ? (double)(int64_t)t[j] : (double)t[j];
    }
    return (expectation){.estimates = reals, .integers = category(c->call.out.dtype) ? NULL : t};
}

/* An input's values, as they are once in the type of the arithmetic. */
static const number *numbers_of(const pointwise_case *c, int input, int64_t count) {
    mf_tensor whole = whole_input(c, input);
    mf_dtype math = type_of(type_of(c->result)->accumulator)->part;
    if (c->op == CHAIN && !c->step_count) math = MF_F64; /* it is only a cast */
    number *numbers = temporary(count, sizeof *numbers);
    const double *values = values_of(&whole);
    for (int64_t j = 0; j < count; j++) numbers[j].re = rounded_to(math, values[j]);
    if (category(whole.dtype) < 2) return numbers;
    whole = part_of(&whole, true);
    values = values_of(&whole);
    for (int64_t j = 0; j < count; j++) numbers[j].im = rounded_to(math, values[j]);
    return numbers;
}

static complex_estimate of_three(const pointwise_case *c, number t, number x, number y,
                                 double unit) {
    bool is_real = category(c->result) == 1;
    if (c->op != LERP) {
        mf_step step = {.kind = c->op == ADDCMUL ? MF_STEP_MUL : MF_STEP_DIV};
        complex_estimate term = float_step(&step, exactly(x), y, is_real, unit);
        return rounded_sum(exactly(t), scaled(term, number_of(c->factor), is_real, 2, unit), unit);
    }
    complex_estimate span = rounded_sum(exactly(x), exactly((number){-t.re, -t.im}), unit);
    bool from_end = hypot(y.re, y.im) >= 0.5;
    span = scaled(span, (number){y.re - from_end, y.im}, is_real, 2, unit);
    return rounded_sum(exactly(from_end ? x : t), span, unit);
}

static expectation reference(const pointwise_case *c) {
    int64_t count = element_count(&c->call.out);
    if (!category(c->result)) return integer_reference(c, count);
    const number *in[1 + MF_MAX_STEPS] = {numbers_of(c, 0, count)};
    for (int i = 1; i <= MF_MAX_STEPS; i++)
        in[i] = has_input(c, i) ? numbers_of(c, i, count) : in[0];
    double unit = roundoff_of(type_of(c->result)->accumulator) + DBL_EPSILON / 2;
    complex_estimate *t = temporary(count, sizeof *t);
    for (int64_t j = 0; j < count; j++) {
        t[j] = c->op >= ADDCMUL && c->op <= LERP ? of_three(c, in[0][j], in[1][j], in[2][j], unit)
                                                 : exactly(in[0][j]);
        for (int i = 0; i < c->step_count; i++)
            t[j] = float_step(&c->steps[i], t[j], in[i + 1][j], category(c->result) == 1, unit);
    }
    return (expectation){.estimates = t};
}

void pointwise_agrees(const void *plan) {
    pointwise_case c = random_pointwise_case(plan);
    if (c.result == MF_DTYPE_INVALID) {
        c.call.on_small_stack = false;
        assert_refused(try_call(&c.call, &(mf_tensor){0}), MF_ERROR_TYPE, names[c.op], "cast");
        return;
    }
    expectation expected = reference(&c);
    check_call_on_every_set(&c.call, &expected);
}

const char *function_of(const pointwise_case *c) {
    return c->op == ACTIVATE ? mf_activation_name(c->steps->activation) : names[c->op];
}
