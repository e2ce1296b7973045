/* The way into every product operator. A call that is like a recent one of its thread's takes that
 * one's description and schedule, and is not checked again. */
#pragma once

#include "ops/describe.h"

enum {
    MF_CACHED_PLANS = 16, /* in one cache */
    MF_PLAN_CACHES = 128, /* a thread that finds them all taken does without */
};

/* Checks and describes the call, allocates out if need be, schedules and runs. */
mf_status mf_call_operator(const mf_operator *op, const mf_context *context, mf_tensor *out,
                           const mf_tensor *a, const mf_tensor *b,
                           const mf_product_options *options);
