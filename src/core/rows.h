/* The one description of an operator on rows. */
#pragma once

#include "core/pointwise.h"

typedef enum mf_row_kind { MF_ROW_SOFTMAX, MF_ROW_LAYER_NORM, MF_ROW_RMS_NORM } mf_row_kind;

/* The operands after MF_TARGET and MF_SOURCE. One that is left out has no address or strides. */
enum { MF_RESIDUAL = MF_SOURCE + 1, MF_WEIGHT, MF_BIAS, MF_ROW_OPERANDS };

typedef struct mf_rows {
    const char *function; /* for messages alone */
    mf_row_kind kind;
    mf_dtype math;
    double eps;
    bool divides;                             /* a norm, by its root */
    mf_iteration iteration;                   /* over the rows' first elements */
    int64_t length, strides[MF_ROW_OPERANDS]; /* along a row */
} mf_rows;
