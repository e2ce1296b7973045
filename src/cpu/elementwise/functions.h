/* MF_STAGE_FUNCTION in f64 and integers, which have no vector kernel. */
#pragma once

#include "kernels/set.h"

/* Integers are in i64, unless a function that compares or picks has u8 or i32 in common. */
mf_stage_kernel mf_plain_function;
