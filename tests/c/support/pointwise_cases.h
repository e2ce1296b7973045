/* Random calls of the pointwise operators, and the scalar arithmetic that they must agree with. */
#pragma once

#include "operators.h"
#include "watched.h"

typedef enum operation { ADD, SUB, MUL, DIV, ADDCMUL, ADDCDIV, LERP, ACTIVATE, CHAIN } operation;

/* Every operator but those of three inputs is described by steps. Step i reads input i + 1. */
typedef struct pointwise_case {
    watched_call call;
    operation op;
    mf_scalar factor;
    int step_count;
    mf_step steps[MF_MAX_STEPS];
    mf_dtype result; /* MF_DTYPE_INVALID if the types must be refused */
} pointwise_case;

typedef struct pointwise_plan {
    shape (*draw_shape)(void);
    bool overlaps;
} pointwise_plan;

shape small_shape(void);

/* Several blocks of short rows, of square tiles, or of long rows. */
shape large_shape(void);

pointwise_case random_pointwise_case(const pointwise_plan *p);

/* The name that the call's messages begin with. */
const char *function_of(const pointwise_case *c);

/* The property that a case of this pointwise_plan is right, or is refused for its types. */
void pointwise_agrees(const void *plan);
