/* Packs a weight for good. */
#pragma once

#include "cpu/weights/format.h"

/* Packs a weight of n x k. `header` has all but its strides, which follow from `in_panels`, and a
 * narrow weight may take the half of its set. The result is released with mf_release. */
mf_status mf_cpu_pack(const mf_context *context, const mf_tensor *weight, mf_packed header,
                      mf_packed **packed);
