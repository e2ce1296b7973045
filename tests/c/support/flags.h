/* The floating-point flags, and products whose flags do not depend on the order of summation. */
#pragma once

#include "matfuse.h"

#include <complex.h>

/* None, more often than not. */
int draw_flags(void);

/* By arithmetic, since feraiseexcept may use the x87 unit, which has flags of its own. Overflow and
 * underflow come with FE_INEXACT. */
void raise_flags(int flags);

/* Clears the others. */
void set_flags(int flags);

#define assert_flags(actual, expected) \
    assert_string_equal(name_flags(actual).text, name_flags(expected).text)

typedef struct flag_names {
    char text[64];
} flag_names;

flag_names name_flags(int flags);

/* c = alpha * a @ b + beta * c, called with the flags `before` already raised. */
typedef struct flag_case {
    mf_tensor a, b, c;
    double complex alpha, beta;
    int before;
    enum { WITH_INFINITIES, WITH_NANS, WITH_HUGE_NUMBERS } kind;
} flag_case;

/* Given the three tensors, draws their elements and the other members. */
void fill_flag_case(flag_case *drawn);

/* Call this straight after the product. */
void check_flag_case(const flag_case *done);
