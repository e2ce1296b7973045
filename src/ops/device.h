/* Hands described work to a GPU's back end. */
#pragma once

#include "core/pointwise.h"
#include "core/problem.h"

mf_status mf_device_product(const mf_context *context, int index, const mf_problem *problem,
                            char *const data[]);

mf_status mf_device_pointwise(const mf_context *context, int index, mf_pointwise *problem,
                              char *const data[]);
