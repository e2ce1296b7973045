/* PyTorch's rules for the type of a pointwise result. */
#pragma once

#include "core/types.h"

/* Integer, floating-point and complex, in rising order. */
static inline int mf_type_category(mf_dtype dtype) {
    return mf_is_integer(dtype) ? 0 : mf_is_complex(dtype) ? 2 : 1;
}

/* The types of some inputs so far, in three classes that rank in this order. */
typedef struct mf_type_tally {
    mf_dtype with_axes, without_axes, numbers;
} mf_type_tally;

/* Counts one more. Returns false if it has no type in common with those of its class. */
bool mf_tally_type(mf_type_tally *tally, mf_dtype dtype, int rank, bool number);

mf_dtype mf_promoted_type(const mf_type_tally *tally);

/* The same for one tensor of type `dtype`, and a plain number of the given category. */
mf_dtype mf_promote_with_number(mf_dtype dtype, int category);
