/* The activations' names and parameters. */
#pragma once

#include "core/stage.h"

/* Whether it takes no longer than an addition. */
bool mf_is_cheap_activation(mf_activation activation);

/* Whether an activation of integers gives integers. `given` may hold anything. */
bool mf_keeps_integers(mf_activation activation, const mf_scalar given[2]);

/* Checks an activation of values of type `dtype`, and fills in its stage. */
mf_status mf_read_activation(const char *function, mf_activation activation,
                             const mf_scalar given[2], mf_dtype dtype, mf_stage *stage);
