/* The stages on real and complex numbers of one precision. stages.h includes this once for each,
 * with `real` and LARGEST defined, and with REAL adding libm's suffix to a name. */

/* In these two, a NaN in x passes through. */
DEVICE real REAL(at_least)(real x, real low) { return low > x ? low : x; }
DEVICE real REAL(at_most)(real x, real high) { return high < x ? high : x; }

DEVICE real REAL(clamp)(real x, real low, real high) {
    return REAL(at_most)(REAL(at_least)(x, low), high);
}

/* x, made finite if `factor` is zero, so that their product is zero at the ends too. */
DEVICE real REAL(finite_if_zero)(real factor, real x) {
    return factor == 0 ? REAL(clamp)(x, -LARGEST, LARGEST) : x;
}

/* x * sigmoid(z), which is zero for any x once the sigmoid is. */
DEVICE real REAL(gated)(real x, real z) {
    real divisor = 1 + REAL(exp)(-z);
    return (divisor > LARGEST ? REAL(copysign)((real)0, x) : x) / divisor;
}

/* In f32 the bound is absolute, which the cheaper erf meets. */
DEVICE real REAL(gelu)(real x) {
    real scaled = x * (real)0.70710678118654752440;
    real twice = sizeof(real) == 4 ? 1 + REAL(erf)(scaled) : REAL(erfc)(-scaled);
    return REAL(at_least)(x, -LARGEST) * (twice / 2);
}

/* (1 + tanh(u)) / 2 is sigmoid(2 * u), which does not cancel for a negative u. */
DEVICE real REAL(gelu_tanh)(real x) {
    const real slope = (real)1.5957691216057308;  /* 2 * sqrt(2 / pi) */
    const real curve = (real)0.07135481627260025; /* 0.044715 times that */
    return REAL(gated)(x, x * REAL(fma)(x * x, curve, slope));
}

/* tanh(log(1 + e)) = t / (t + 2), where t = e * (e + 2). From x = 20 that is 1. */
DEVICE real REAL(mish)(real x) {
    real e = REAL(exp)(REAL(at_most)(x, 20));
    real t = REAL(fma)(e, e, e + e);
    return REAL(at_least)(x, -LARGEST) * (t / (t + 2));
}

DEVICE real REAL(hard_swish)(real x) {
    real finite = REAL(at_least)(x, -3);
    return finite * (REAL(at_most)(finite + 3, 6) * (real)(1.0 / 6));
}

DEVICE real REAL(activate)(mf_activation activation, real x, real p0, real p1) {
    switch (activation) {
    case MF_ACTIVATION_NONE: break;
    case MF_RELU: return REAL(at_least)(x, 0);
    case MF_GELU: return REAL(gelu)(x);
    case MF_GELU_TANH: return REAL(gelu_tanh)(x);
    case MF_SILU: return REAL(gated)(x, x);
    case MF_SWISH: return REAL(gated)(x, p0 * REAL(finite_if_zero)(p0, x));
    case MF_SIGMOID: return 1 / (1 + REAL(exp)(-x));
    case MF_TANH: return REAL(tanh)(x);
    case MF_LEAKY_RELU: return x < 0 ? p0 * REAL(finite_if_zero)(p0, x) : x;
    case MF_CLIP: return REAL(clamp)(x, p0, p1);
    case MF_RELU6: return REAL(clamp)(x, 0, 6);
    case MF_HARD_SIGMOID: return REAL(clamp)(REAL(fma)(p0, REAL(finite_if_zero)(p0, x), p1), 0, 1);
    case MF_HARD_SWISH: return REAL(hard_swish)(x);
    case MF_MISH: return REAL(mish)(x);
    case MF_ABS: return REAL(fabs)(x);
    case MF_SQRT: return REAL(sqrt)(x);
    case MF_RELU_FMAX: return x > p0 ? x : p0;
    }
    return x;
}

/* Any stage of arithmetic. A lerp starts from the nearer end, so that both are exact. */
DEVICE real REAL(combine)(mf_stage_kind kind, real factor, real t, real x, real y) {
    switch (kind) {
    case MF_STAGE_SCALE: return t * factor;
    case MF_STAGE_ADD: return REAL(fma)(factor, x, t);
    case MF_STAGE_MULTIPLY: return t * x;
    case MF_STAGE_DIVIDE: return t / x;
    case MF_STAGE_ADD_PRODUCT: return REAL(fma)(factor * x, y, t);
    case MF_STAGE_ADD_QUOTIENT: return REAL(fma)(factor, x / y, t);
    case MF_STAGE_LERP: MF_EACH_OTHER_STAGE(MF_CASE) break;
    }
    return REAL(fabs)(y) < (real)0.5 ? REAL(fma)(y, x - t, t) : REAL(fma)(y - 1, x - t, x);
}

DEVICE uint64_t REAL(real_stage)(const mf_launch_stage *stage, uint64_t t, uint64_t x, uint64_t y) {
    real value = REAL(from_bits)(t);
    real first = REAL(from_bits)(stage->constant.first);
    return REAL(to_bits)(
        stage->kind == MF_STAGE_ACTIVATION
            ? REAL(activate)(stage->activation, value, first,
                             REAL(from_bits)(stage->constant.second))
            : REAL(combine)(stage->kind, first, value, REAL(from_bits)(x), REAL(from_bits)(y)));
}

#define number REAL(complex_number)

typedef struct number {
    real re, im;
} number;

DEVICE number REAL(from_parts)(real re, real im) {
    number result = {re, im};
    return result;
}

DEVICE number REAL(from_element)(mf_element element) {
    return REAL(from_parts)(REAL(from_bits)(element.first), REAL(from_bits)(element.second));
}

DEVICE number REAL(plus)(number a, number b) { return REAL(from_parts)(a.re + b.re, a.im + b.im); }

DEVICE number REAL(times)(number a, number b) {
    return REAL(from_parts)(REAL(fma)(a.re, b.re, -(a.im * b.im)),
                            REAL(fma)(a.re, b.im, a.im * b.re));
}

/* A real factor leaves the parts apart, so that an infinity in one does not spoil the other. */
DEVICE number REAL(scaled)(number factor, number a) {
    return factor.im == 0 ? REAL(from_parts)(factor.re * a.re, factor.re * a.im)
                          : REAL(times)(factor, a);
}

/* Divides through by the divisor's larger part, so that no square overflows. */
DEVICE number REAL(over)(number a, number b) {
    real divisor = 0;
    if (REAL(fabs)(b.re) < REAL(fabs)(b.im)) {
        a = REAL(from_parts)(a.im, -a.re);
        b = REAL(from_parts)(b.im, -b.re);
    }
    if (b.re != 0 || b.im != 0) {
        real ratio = b.im / b.re;
        a = REAL(times)(a, REAL(from_parts)(1, -ratio));
        divisor = b.re + b.im * ratio;
    }
    return REAL(from_parts)(a.re / divisor, a.im / divisor);
}

DEVICE number REAL(combine_complex)(mf_stage_kind kind, number factor, number t, number x,
                                    number y) {
    switch (kind) {
    case MF_STAGE_SCALE: return REAL(scaled)(factor, t);
    case MF_STAGE_ADD: return REAL(plus)(t, REAL(scaled)(factor, x));
    case MF_STAGE_MULTIPLY: return REAL(times)(t, x);
    case MF_STAGE_DIVIDE: return REAL(over)(t, x);
    case MF_STAGE_ADD_PRODUCT: return REAL(plus)(t, REAL(times)(REAL(scaled)(factor, x), y));
    case MF_STAGE_ADD_QUOTIENT: return REAL(plus)(t, REAL(scaled)(factor, REAL(over)(x, y)));
    case MF_STAGE_LERP: MF_EACH_OTHER_STAGE(MF_CASE) break;
    }
    number span = REAL(from_parts)(x.re - t.re, x.im - t.im);
    if (y.re * y.re + y.im * y.im < (real)0.25) return REAL(plus)(t, REAL(times)(y, span));
    return REAL(plus)(x, REAL(times)(REAL(from_parts)(y.re - 1, y.im), span));
}

DEVICE mf_element REAL(complex_stage)(const mf_launch_stage *stage, mf_element t, mf_element x,
                                      mf_element y) {
    number value =
        REAL(combine_complex)(stage->kind, REAL(from_element)(stage->constant),
                              REAL(from_element)(t), REAL(from_element)(x), REAL(from_element)(y));
    mf_element result = {REAL(to_bits)(value.re), REAL(to_bits)(value.im)};
    return result;
}

DEVICE uint64_t REAL(add_bits)(uint64_t a, uint64_t b) {
    return REAL(to_bits)(REAL(from_bits)(a) + REAL(from_bits)(b));
}

#undef number
#undef real
#undef REAL
#undef LARGEST
