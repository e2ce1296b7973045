/* MF_STAGE_FUNCTION in f64 and i64, which have no vector kernel. */
#pragma once

#include "kernels/set.h"

mf_stage_kernel mf_wide_function;
