#include "flags.h"

#include "random.h"
#include "tensors.h"
#include "testing.h"

#include <fenv.h>
#include <float.h>
#include <math.h>
#include <stdio.h>

int draw_flags(void) {
    static const int choices[] = {FE_INVALID, FE_DIVBYZERO, FE_INEXACT, FE_OVERFLOW | FE_INEXACT,
                                  FE_UNDERFLOW | FE_INEXACT};
    return random_one_in(4) ? choices[random_index(MF_COUNT(choices))] : 0;
}

void raise_flags(int flags) {
    static const struct {
        int flag;
        double dividend, divisor;
    } quotients[] = {{FE_INVALID, 0, 0},
                     {FE_DIVBYZERO, 1, 0},
                     {FE_INEXACT, 1, 3},
                     {FE_OVERFLOW, DBL_MAX, DBL_MIN},
                     {FE_UNDERFLOW, DBL_MIN, DBL_MAX}};
    for (int i = 0; i < MF_COUNT(quotients); i++) {
        if (!(flags & quotients[i].flag)) continue;
        volatile double value = quotients[i].dividend;
        value = value / quotients[i].divisor;
    }
}

void set_flags(int flags) {
    feclearexcept(FE_ALL_EXCEPT);
    raise_flags(flags);
}

flag_names name_flags(int flags) {
    flag_names names;
    (void)snprintf(names.text, sizeof names.text, "%s%s%s%s%s",
                   flags & FE_INVALID ? " invalid" : "", flags & FE_DIVBYZERO ? " division" : "",
                   flags & FE_OVERFLOW ? " overflow" : "", flags & FE_UNDERFLOW ? " underflow" : "",
                   flags & FE_INEXACT ? " inexact" : "");
    return names;
}

static double positive(void) { return (double)random_between(1, 3); }
static double nonzero(void) { return random_one_in(2) ? positive() : -positive(); }
static double small(void) { return (double)random_between(-2, 2); }
static double zero(void) { return 0; }

/* Puts a value in one element, or in one part of it. */
static void plant(const mf_tensor *tensor, double value) {
    mf_tensor part =
        is_in(tensor->dtype, COMPLEX_TYPES) ? part_of(tensor, random_one_in(2)) : *tensor;
    store(part.dtype, element_at(&part, random_between(0, element_count(&part) - 1)), value);
}

static double complex draw_scalar(mf_dtype dtype, double (*draw)(void), bool may_be_infinite) {
    if (random_one_in(3)) return 1;
    double parts[2] = {draw(), is_in(dtype, COMPLEX_TYPES) && random_one_in(2) ? draw() : 0};
    if (may_be_infinite && random_one_in(6)) parts[parts[1] != 0 && random_one_in(2)] = INFINITY;
    union {
        double parts[2];
        double complex whole;
    } joined = {{parts[0], parts[1]}};
    return joined.whole;
}

/* Sixteen of the unit overflow. Its multiples that do not are exact. */
static void fill_with_huge_numbers(const flag_case *drawn) {
    double unit = type_of(drawn->c.dtype)->part == MF_F32 ? 0x1p124 : 0x1p1020;
    bool in_a = random_one_in(2);
    fill_with(in_a ? &drawn->b : &drawn->a, small);
    const mf_tensor *sparse[] = {in_a ? &drawn->a : &drawn->b, &drawn->c};
    for (int i = 0; i < MF_COUNT(sparse); i++) {
        fill_with(sparse[i], zero);
        int most = random_one_in(2) ? 7 : 15;
        for (int left = random_index(5); left; left--)
            plant(sparse[i], unit * (double)random_between(-most, most));
    }
}

/* Positive reals give no invalid operation, and nor does a quiet NaN. */
static void fill_with_infinities(const flag_case *drawn, double (*draw)(void)) {
    const mf_tensor *all[] = {&drawn->a, &drawn->b, &drawn->c};
    for (int i = 0; i < MF_COUNT(all); i++) {
        fill_with(all[i], draw);
        for (int left = random_index(4) - 1; left > 0; left--) plant(all[i], draw() * INFINITY);
        if (drawn->kind == WITH_NANS && random_one_in(2)) plant(all[i], NAN);
        if (drawn->kind != WITH_NANS && random_one_in(8)) plant(all[i], 0);
    }
}

void fill_flag_case(flag_case *drawn) {
    mf_dtype dtype = drawn->c.dtype;
    drawn->kind = random_one_in(2) ? WITH_INFINITIES : WITH_HUGE_NUMBERS;
    if (is_in(dtype, F32_AND_F64) && random_one_in(5)) drawn->kind = WITH_NANS;
    bool huge = drawn->kind == WITH_HUGE_NUMBERS;
    double (*draw)(void) = drawn->kind == WITH_NANS || random_one_in(3) ? positive : nonzero;
    if (huge)
        fill_with_huge_numbers(drawn);
    else
        fill_with_infinities(drawn, draw);
    drawn->alpha = draw_scalar(dtype, draw, !huge);
    drawn->beta = random_one_in(2) ? 0 : draw_scalar(dtype, draw, !huge);
    drawn->before = draw_flags();
    note_tensor("a", &drawn->a);
    note_tensor("b", &drawn->b);
    note_tensor("c", &drawn->c);
    note("kind %d, alpha %g%+gi, beta %g%+gi\n", (int)drawn->kind, creal(drawn->alpha),
         cimag(drawn->alpha), creal(drawn->beta), cimag(drawn->beta));
}

/* Nothing is rounded unless it overflows, and no step makes an infinity or a NaN finite again. So
 * the result shows which flags its arithmetic raised. */
void check_flag_case(const flag_case *done) {
    int actual = fetestexcept(FE_ALL_EXCEPT);
    int expected = done->before;
    bool parts = is_in(done->c.dtype, COMPLEX_TYPES);
    for (int imaginary = 0; imaginary <= parts; imaginary++) {
        mf_tensor part = parts ? part_of(&done->c, imaginary) : done->c;
        const double *values = values_of(&part);
        for (int64_t i = element_count(&part) - 1; i >= 0; i--) {
            if (isnan(values[i]) && done->kind != WITH_NANS) expected |= FE_INVALID;
            if (!isfinite(values[i]) && done->kind == WITH_HUGE_NUMBERS)
                expected |= FE_OVERFLOW | FE_INEXACT;
        }
    }
    assert_flags(actual, expected);
}
