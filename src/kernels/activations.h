/* The activations. docs/activations.md states their error bounds.
 *
 * vector_max and vector_min give their second argument if either is NaN, so x comes second wherever
 * a NaN must pass through. */
#pragma once

#include "elementary.h"
#include "matfuse/product.h"
#include "vector.h"

/* Beyond this, exp(-x) is lost beside 1 in both types. Clamping there keeps intermediate values
 * from overflowing, and from being subnormal, which is slow on some processors. */
static const real saturation = 40;

MF_INLINE vector activate_relu(vector x) { return vector_max(vector_splat(0), x); }

/* x, made finite if `factor` is zero, so that their product is zero at the ends too. The limit does
 * not depend on x, so it moves out of the caller's loop. */
MF_INLINE vector finite_if_zero(vector factor, vector x) {
    vector limit = vector_select_less(vector_splat(0), vector_abs(factor),
                                      vector_splat(__builtin_inff()), vector_splat(largest_real));
    return vector_clamp(x, -limit, limit);
}

/* Both forms of gelu compute relu(x) - a * tail(a), where a = |x| and tail(a) = erfc(a / sqrt(2)) /
 * 2. At most half of x is taken away, so nothing cancels. */
#if MF_REAL_BITS == 32

/* The tail's fourth root is close to a short polynomial, so this needs no exponential and no
 * division. The polynomial turns negative where the tail no longer matters, which makes it zero. */
MF_INLINE vector activate_gelu(vector x) {
    vector a = vector_min(vector_splat(6), vector_abs(x));
    vector root = activate_relu(polynomial(a, tail_root_terms, MF_COUNT(tail_root_terms)));
    vector square = root * root;
    return vector_multiply_add(-(a * square), square, activate_relu(x));
}

#else

MF_INLINE vector activate_gelu(vector x) {
    /* At this limit the exponential's power is zero. */
    vector a = vector_min(vector_splat(37.66), vector_abs(x));
    vector ratio = polynomial(a, tail_numerator_terms, MF_COUNT(tail_numerator_terms)) /
                   polynomial(a, tail_denominator_terms, MF_COUNT(tail_denominator_terms));
    /* Rounding a^2 would cost hundreds of ulp in exp(-a^2 / 2). The square of a's upper 26 bits is
     * exact, and the remainder is small enough to join the exponential's rest. */
    vector upper = (vector)((vector_bits)a & (~(real_bits)0 << 27));
    vector minus_half = vector_splat(-0.5);
    exponential bell = split_exponential(minus_half * upper * upper);
    vector rest = vector_multiply_add(minus_half * (a - upper), a + upper, bell.rest);
    return vector_multiply_add(-(a * ratio * small_exp(rest)), bell.power, activate_relu(x));
}

#endif

/* 1 + exp(z), which is infinity where exp(z) is near the largest number or past it. */
MF_INLINE vector one_plus_exp(vector z) {
    exponential split = split_exponential(
        vector_clamp(z, vector_splat(-saturation), vector_splat(exponential_highest)));
    return vector_multiply_add(small_exp(split.rest), split.power, vector_splat(1));
}

MF_INLINE vector activate_sigmoid(vector x) { return vector_splat(1) / one_plus_exp(-x); }

/* x / (1 + exp(z)), for a z that rises as x falls. A finite x gives zero, not NaN, at that end. */
MF_INLINE vector fade_below(vector x, vector z) {
    return vector_max(vector_splat(-largest_real), x) / one_plus_exp(z);
}

MF_INLINE vector activate_silu(vector x) { return fade_below(x, -x); }

/* (1 + tanh(u)) / 2 is 1 / (1 + exp(-2 * u)), which does not cancel for a negative u. */
MF_INLINE vector activate_gelu_tanh(vector x) {
    const double slope = -1.5957691216057308;  /* -2 * sqrt(2 / pi) */
    const double curve = -0.07135481627260025; /* 0.044715 times that */
    return fade_below(
        x, x * vector_multiply_add(x * x, vector_constant(curve), vector_constant(slope)));
}

/* The end that fades depends on the sign of `slope`, so the divisor says where it is. */
MF_INLINE vector activate_swish(vector x, vector slope) {
    vector divisor = one_plus_exp(-slope * finite_if_zero(slope, x));
    vector sign = (vector)((vector_bits)x & sign_bit);
    return vector_select_less(vector_splat(largest_real), divisor, sign, x) / divisor;
}

/* tanh(|x|) = t / (t + 2), where t = expm1(2 * |x|). */
MF_INLINE vector activate_tanh(vector x) {
    exponential split = split_exponential(vector_min(vector_splat(saturation), vector_abs(x + x)));
    vector t = vector_multiply_add(small_expm1(split.rest), split.power, split.power - 1);
    return (vector)((vector_bits)(t / (t + 2)) | ((vector_bits)x & sign_bit));
}

/* tanh(log(1 + e)) = t / (t + 2), where t = e * (e + 2) and e = exp(x). */
MF_INLINE vector activate_mish(vector x) {
    vector finite = vector_max(vector_splat(exponential_lowest), x);
    exponential split = split_exponential(vector_min(vector_splat(saturation / 2), finite));
    vector e = small_exp(split.rest) * split.power;
    vector t = vector_multiply_add(e, e, e + e);
    return finite * (t / (t + 2));
}

MF_INLINE vector activate_leaky_relu(vector x, vector slope) {
    return vector_select_less(x, vector_splat(0), slope * finite_if_zero(slope, x), x);
}

MF_INLINE vector activate_hard_sigmoid(vector x, vector slope, vector offset) {
    vector line = vector_multiply_add(slope, finite_if_zero(slope, x), offset);
    return vector_clamp(line, vector_splat(0), vector_splat(1));
}

/* Adding before scaling is exact near -3, and 6 times the rounded sixth rounds to 1. */
MF_INLINE vector activate_hard_swish(vector x) {
    vector finite = vector_max(vector_splat(-3), x);
    return finite * (vector_min(vector_splat(6), finite + 3) * vector_constant(1.0 / 6));
}

/* `kind` should be a constant. p0 and p1 are its parameters, with the defaults filled in. */
MF_INLINE vector activate(mf_activation kind, vector x, vector p0, vector p1) {
    switch (kind) {
    case MF_ACTIVATION_NONE: break;
    case MF_RELU: return activate_relu(x);
    case MF_GELU: return activate_gelu(x);
    case MF_GELU_TANH: return activate_gelu_tanh(x);
    case MF_SILU: return activate_silu(x);
    case MF_SWISH: return activate_swish(x, p0);
    case MF_SIGMOID: return activate_sigmoid(x);
    case MF_TANH: return activate_tanh(x);
    case MF_LEAKY_RELU: return activate_leaky_relu(x, p0);
    case MF_CLIP: return vector_clamp(x, p0, p1);
    case MF_RELU6: return vector_clamp(x, vector_splat(0), vector_splat(6));
    case MF_HARD_SIGMOID: return activate_hard_sigmoid(x, p0, p1);
    case MF_HARD_SWISH: return activate_hard_swish(x);
    case MF_MISH: return activate_mish(x);
    case MF_ABS: return vector_abs(x);
    case MF_SQRT: return vector_sqrt(x);
    case MF_RELU_FMAX: return vector_max(x, p0);
    }
    return x;
}
