/* Products of bytes with a floating-point result, whose sums could pass the range of i32. */
#pragma once

#include "cpu/product.h"

/* The most terms that an i32 holds, whatever they are, with an a of u8 and of i8. */
enum { MF_SAFE_U8_TERMS = INT32_MAX / (255 * 128), MF_SAFE_I8_TERMS = INT32_MAX / (128 * 128) };

MF_INLINE bool mf_has_long_sums(const mf_problem *problem) {
    mf_dtype a = problem->operands[MF_A].dtype;
    int64_t length = problem->k * problem->terms;
    return length > MF_SAFE_U8_TERMS && problem->math == MF_F32 &&
           (a == MF_U8 || (a == MF_I8 && length > MF_SAFE_I8_TERMS));
}

/* As mf_cpu_run. It adds exact i32 products over parts of k in i64, and then runs the epilogue. */
mf_status mf_run_long_sums(const mf_context *context, const mf_problem *problem,
                           const mf_schedule *schedule, char *const data[]);
