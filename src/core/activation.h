/* The activations' names and parameters. */
#pragma once

#include "matfuse.h"

/* Checks an activation, and gives its parameters with the defaults filled in. */
mf_status mf_read_activation(const char *function, mf_activation activation,
                             const mf_scalar given[2], double parameters[2]);
