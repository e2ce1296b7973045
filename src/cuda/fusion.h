/* Which epilogues cuBLAS and cuBLASLt do themselves. */
#pragma once

#include "cuda/plan.h"

/* If the plan's routine can do every stage, for a d that is out where it lies, puts them in its
 * gemm and returns true. Otherwise it changes nothing. */
bool mf_cuda_fuse(mf_cuda_plan *plan, int capability, char *const data[]);
