/* Polynomials of the activations and functions, constant term first. Written by
 * tools/fit_activations.py. The errors are those of the fits, before any rounding. */
#pragma once

#include "vector.h"

#if MF_REAL_BITS == 32

/* (expm1(r) - r) / r^2 for |r| <= log(2) / 2.
 * Relative error of expm1 1.3e-08. */
static const real exponential_terms[] = {
    4.99999970e-01F, /* 0 */
    1.66665435e-01F, /* 1 */
    4.16672006e-02F, /* 2 */
    8.36653821e-03F, /* 3 */
    1.38825213e-03F, /* 4 */
};

/* The fourth root of erfc(a / sqrt(2)) / 2 for 0 <= a <= 5.4; negative at a = 6.
 * Absolute error of its fourth power 5.3e-08. */
static const real tail_root_terms[] = {
    8.40896428e-01F,  /* 0 */
    -1.67733952e-01F, /* 1 */
    -5.01981787e-02F, /* 2 */
    4.65080002e-03F,  /* 3 */
    3.79428291e-03F,  /* 4 */
    -3.43585634e-05F, /* 5 */
    -3.07689043e-04F, /* 6 */
    5.84505069e-05F,  /* 7 */
    -3.40142151e-06F, /* 8 */
};

/* (log(1 + f) - f) / f^2 for sqrt(1 / 2) <= 1 + f <= sqrt(2).
 * Relative error of the function 4.1e-09. */
static const real logarithm_terms[] = {
    -4.99999881e-01F, /* 0 */
    3.33333254e-01F,  /* 1 */
    -2.50015825e-01F, /* 2 */
    2.00019732e-01F,  /* 3 */
    -1.66090831e-01F, /* 4 */
    1.41818285e-01F,  /* 5 */
    -1.32429898e-01F, /* 6 */
    1.29044130e-01F,  /* 7 */
    -7.62175098e-02F, /* 8 */
};

/* erf(a) / a - 1 in s = a^2, for a <= 1.
 * Relative error of the function 1.2e-09. */
static const real small_erf_terms[] = {
    1.28379166e-01F,  /* 0 */
    -3.76126260e-01F, /* 1 */
    1.12835854e-01F,  /* 2 */
    -2.68538129e-02F, /* 3 */
    5.18832821e-03F,  /* 4 */
    -8.01019603e-04F, /* 5 */
    7.85386947e-05F,  /* 6 */
};

/* The fourth root of erfc(1 + d), for 0 <= d <= 3.
 * Relative error of the function 8.8e-09. */
static const real large_erf_terms[] = {
    6.29769504e-01F,  /* 0 */
    -4.15486246e-01F, /* 1 */
    4.33322834e-03F,  /* 2 */
    5.07705919e-02F,  /* 3 */
    -3.64387105e-03F, /* 4 */
    -5.59009984e-03F, /* 5 */
    1.38934725e-03F,  /* 6 */
    2.41434645e-06F,  /* 7 */
    -2.25768053e-05F, /* 8 */
};

/* (sin(r) - r) / r^3 in s = r^2, for |r| <= 0.874.
 * Relative error of the function 9.1e-09. */
static const real sine_terms[] = {
    -1.66666433e-01F, /* 0 */
    8.33152793e-03F,  /* 1 */
    -1.94371416e-04F, /* 2 */
};

/* (cos(r) - 1) / r^2, likewise.
 * Relative error of the function 2.0e-10. */
static const real cosine_terms[] = {
    -5.00000000e-01F, /* 0 */
    4.16665785e-02F,  /* 1 */
    -1.38854666e-03F, /* 2 */
    2.42817459e-05F,  /* 3 */
};

/* log2((1 + q) / (1 - q)) / q in s = q^2, for |q| <= 3 - sqrt(8).
 * Relative error of the function 4.2e-12. */
static const double power_log_terms[] = {
    2.8853900817900806e+00, /* 0 */
    9.6179667334995156e-01, /* 1 */
    5.7708358327854781e-01, /* 2 */
    4.1167282669431882e-01, /* 3 */
    3.4072800809887216e-01, /* 4 */
};

/* 2^r for |r| <= 1 / 2.
 * Relative error of the function 1.9e-09. */
static const double power_exp_terms[] = {
    1.0000000005551444e+00, /* 0 */
    6.9314720576736022e-01, /* 1 */
    2.4022646885947185e-01, /* 2 */
    5.5503287117230619e-02, /* 3 */
    9.6184892500800426e-03, /* 4 */
    1.3399957614453272e-03, /* 5 */
    1.5345788205186356e-04, /* 6 */
};

#else

/* (expm1(r) - r) / r^2 for |r| <= log(2) / 2.
 * Relative error of expm1 1.8e-17. */
static const real exponential_terms[] = {
    5.0000000000000056e-01, /* 0 */
    1.6666666666666588e-01, /* 1 */
    4.1666666666576570e-02, /* 2 */
    8.3333333333896562e-03, /* 3 */
    1.3888888931632051e-03, /* 4 */
    1.9841269718848091e-04, /* 5 */
    2.4801505187563757e-05, /* 6 */
    2.7557407602314265e-06, /* 7 */
    2.7626074054929255e-07, /* 8 */
    2.5053787106694545e-08, /* 9 */
};

/* Their ratio is exp(a^2 / 2) * erfc(a / sqrt(2)) / 2 for 0 <= a <= 37.7.
 * Relative error 4.8e-17. */
static const real tail_numerator_terms[] = {
    5.0000000000000000e-01, /* 0 */
    7.7403271295567277e-01, /* 1 */
    5.9282831873693287e-01, /* 2 */
    2.8846323940292268e-01, /* 3 */
    9.7309386410476137e-02, /* 4 */
    2.3503367114451185e-02, /* 5 */
    4.0640447311843337e-03, /* 6 */
    4.8676621880784757e-04, /* 7 */
    3.6922873299200827e-05, /* 8 */
    1.3709667924707010e-06, /* 9 */
};
static const real tail_denominator_terms[] = {
    1.0000000000000000e+00, /* 0 */
    2.3459499867142015e+00, /* 1 */
    2.5574539122891173e+00, /* 2 */
    1.7104659972929519e+00, /* 3 */
    7.7957865265792314e-01, /* 4 */
    2.5392039261010657e-01, /* 5 */
    6.0127473970265556e-02, /* 6 */
    1.0279601338679315e-02, /* 7 */
    1.2235784715425215e-03, /* 8 */
    9.2551918190022687e-05, /* 9 */
    3.4365041255988909e-06, /* 10 */
};

#endif
