/* What libmatfuse_blas needs beyond the public API: a dot has so little work that even a plan's run
 * would take longer. It is exported for that library alone, so its signature must not change. */
#pragma once

#include "matfuse.h"

/* Sets `result` to the sum of x[i * x_step] * y[i * y_step], for f32, f64 or a complex type. It
 * returns false, and does nothing, if threads could share the work or mf_dot would fail. */
MF_API bool mf_private_lone_dot(mf_dtype dtype, int32_t count, const void *x, int32_t x_step,
                                const void *y, int32_t y_step, bool conjugates_x, void *result);
