/* The one description of a rotary embedding. */
#pragma once

#include "core/pointwise.h"

/* The operands after MF_TARGET and MF_SOURCE. */
enum { MF_COSINES = MF_SOURCE + 1, MF_SINES, MF_ROTARY_OPERANDS };

typedef struct mf_rotary {
    const char *function; /* for messages alone */
    mf_dtype math;
    bool interleaved;       /* a pair is two neighbours, and not one from each half of a row */
    bool by_pair;           /* the tables have a value for each pair, and not for each element */
    mf_iteration iteration; /* with the input's sizes */
} mf_rotary;
