/* The elementwise work that only graphs ask for. */
#pragma once

#include "core/compiler.h"

#include <stdbool.h>

typedef enum mf_function {
    MF_FUNCTION_EXP,
    MF_FUNCTION_LOG,
    MF_FUNCTION_ERF,
    MF_FUNCTION_RSQRT,
    MF_FUNCTION_SIN,
    MF_FUNCTION_COS,
    MF_FUNCTION_POW,
    MF_FUNCTION_MINIMUM,
    MF_FUNCTION_MAXIMUM,
    MF_FUNCTION_EQUAL,
    MF_FUNCTION_NOT_EQUAL,
    MF_FUNCTION_LESS,
    MF_FUNCTION_LESS_EQUAL,
    MF_FUNCTION_WHERE,
} mf_function;

/* Those that are computed, and those that only compare their inputs, or pick one. */
/* clang-format off */
#define MF_EACH_COMPUTED_FUNCTION(X) \
    X(MF_FUNCTION_EXP) X(MF_FUNCTION_LOG) X(MF_FUNCTION_ERF) X(MF_FUNCTION_RSQRT) \
    X(MF_FUNCTION_SIN) X(MF_FUNCTION_COS) X(MF_FUNCTION_POW)
#define MF_EACH_SELECTION(X) \
    X(MF_FUNCTION_MINIMUM) X(MF_FUNCTION_MAXIMUM) X(MF_FUNCTION_EQUAL) X(MF_FUNCTION_NOT_EQUAL) \
    X(MF_FUNCTION_LESS) X(MF_FUNCTION_LESS_EQUAL) X(MF_FUNCTION_WHERE)
/* clang-format on */

static inline bool mf_is_computed(mf_function function) {
    switch (function) {
        MF_EACH_COMPUTED_FUNCTION(MF_CASE) return true;
        MF_EACH_SELECTION(MF_CASE) break;
    }
    return false;
}

/* Whether its results are bytes of 0 and 1. */
static inline bool mf_compares(mf_function function) {
    return function == MF_FUNCTION_EQUAL || function == MF_FUNCTION_NOT_EQUAL ||
           function == MF_FUNCTION_LESS || function == MF_FUNCTION_LESS_EQUAL;
}

/* Along one axis. */
typedef enum mf_reduction {
    MF_REDUCE_SUM,
    MF_REDUCE_MEAN,
    MF_REDUCE_AMAX,
    MF_REDUCE_ARGMAX,
    MF_REDUCE_CUMSUM,
} mf_reduction;
