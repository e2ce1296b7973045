/* The elementwise work that only graphs ask for. */
#pragma once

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

/* Along one axis. */
typedef enum mf_reduction {
    MF_REDUCE_SUM,
    MF_REDUCE_MEAN,
    MF_REDUCE_AMAX,
    MF_REDUCE_ARGMAX,
    MF_REDUCE_CUMSUM,
} mf_reduction;
