/* Where the tensors of a call of PyTorch's lie. No input is empty. */
#pragma once

#include "aten_call.h"

/* Whether `out` shares memory with an input, other than by being the addend. */
bool out_overlaps(const aten_call *call);

/* Whether each tensor is aligned to its elements, or is an input that is worth a copy. A mapped
 * file, such as GPT-2's, may leave weights at any address. */
bool can_align(const aten_call *call);

/* Runs the call, on aligned copies of the inputs that need them. */
mf_status run_aligned(aten_call *call, mf_status (*run)(aten_call *call));
