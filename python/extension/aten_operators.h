/* The operators of PyTorch that the library can stand in for. */
#pragma once

#include "aten_call.h"
#include "operators.h"

enum { MAX_ATEN_ARGUMENTS = 8 };

/* In bytes. PyTorch asks this of the strides of a grouped product's factors, as its GPUs do. */
enum { GROUPED_ALIGNMENT = 16 };

typedef struct aten_operator {
    const char *name;
    aten_role positional[MAX_ATEN_ARGUMENTS];
    /* Whether the library gives PyTorch's answer to this call. It never does if that is an error.
     */
    bool (*accepts)(aten_call *call);
    mf_status (*run)(aten_call *call);
    entry_point entry;
    int left_rank, right_rank, result_rank;
    bool resizes; /* an `out` with no elements is given the result's shape */
    bool pads;    /* each row of the result starts at a multiple of GROUPED_ALIGNMENT */
} aten_operator;

/* NULL if there is none of that name. */
const aten_operator *find_aten_operator(const char *name);
