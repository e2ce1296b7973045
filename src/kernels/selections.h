/* The functions that only compare their inputs, or pick one. The compiler makes their vectors. */
#pragma once

#include "core/stage.h"

/* The body of a case. `value` has the elements of the rows t, x and y as a, b and c. */
#define MF_FILL_ROW(type, value)                     \
    for (int64_t j = 0; j < columns; j++) {          \
        __typeof__(*t) a = t[j], b = x[j], c = y[j]; \
        (void)b, (void)c;                            \
        ((type *)to)[j] = (value);                   \
    }                                                \
    break

/* Defines name(function, to, t, x, y, columns) for rows of `type`. A NaN is both the least and the
 * largest, and of two that are equal the second is taken. */
#define MF_DEFINE_SELECTIONS(name, type)                                                    \
    static void name(mf_function function, void *restrict to, const type *t, const type *x, \
                     const type *y, int64_t columns) {                                      \
        switch (function) {                                                                 \
            MF_EACH_COMPUTED_FUNCTION(MF_CASE) break;                                       \
        case MF_FUNCTION_MINIMUM: MF_FILL_ROW(type, a < b || a != a ? a : b);               \
        case MF_FUNCTION_MAXIMUM: MF_FILL_ROW(type, a > b || a != a ? a : b);               \
        case MF_FUNCTION_EQUAL: MF_FILL_ROW(uint8_t, a == b);                               \
        case MF_FUNCTION_NOT_EQUAL: MF_FILL_ROW(uint8_t, a != b);                           \
        case MF_FUNCTION_LESS: MF_FILL_ROW(uint8_t, a < b);                                 \
        case MF_FUNCTION_LESS_EQUAL: MF_FILL_ROW(uint8_t, a <= b);                          \
        case MF_FUNCTION_WHERE: MF_FILL_ROW(type, a != 0 ? b : c);                          \
        }                                                                                   \
    }
