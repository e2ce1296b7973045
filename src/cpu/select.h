/* Which kernels and how many threads a call gets. */
#pragma once

#include "cpu/machine.h"
#include "kernels/kernels.h"

/* The kernels that a call with this context uses. `isa` is 0, or that of a packed weight. */
const mf_kernel_set *mf_cpu_kernel_set(const mf_context *context, mf_isa isa);

/* The set's fastest way to multiply by a b of this type. `packed` is NULL unless b is packed. */
const mf_kernels *mf_cpu_any_kernels(const mf_kernel_set *set, mf_dtype b, const mf_packed *packed);

MF_INLINE const mf_kernels *mf_cpu_kernels(const mf_kernel_set *set, mf_dtype b,
                                           const mf_packed *packed) {
    return b == MF_F32 ? set->kernels[MF_REAL_32] : mf_cpu_any_kernels(set, b, packed);
}

/* The set's way to multiply by this type that needs no further feature. */
const mf_kernels *mf_cpu_basic_kernels(const mf_kernel_set *set, mf_dtype b);

/* `kernels`, or the basic ones for FP8, which dots widen only to f32. */
MF_INLINE const mf_kernels *mf_cpu_dot_kernels(const mf_kernel_set *set, const mf_kernels *kernels,
                                               mf_dtype b) {
    return mf_is_fp8(b) ? mf_cpu_basic_kernels(set, b) : kernels;
}

/* The set of half the width whose real tiles have the same sums, or else this one. */
const mf_kernel_set *mf_cpu_half_set(const mf_kernel_set *set);

/* The set for tiles of this many columns. A half-empty vector still crosses cache lines, which
 * takes up to 1.7 times as long on Ice Lake. */
MF_INLINE const mf_kernel_set *mf_cpu_fitting_set(const mf_kernel_set *set,
                                                  const mf_kernels *kernels, int64_t columns) {
    bool halves = 2 * columns <= kernels->lanes && kernels->arithmetic <= MF_REAL_64;
    return halves ? mf_cpu_half_set(set) : set;
}

/* The most threads that a call with this context uses. */
int mf_cpu_threads(const mf_context *context);

/* Sets the default for that; 0 restores the machine's. */
void mf_cpu_set_threads(int threads);

/* As many threads as have enough to do. Handing out work and collecting it takes about 3000 cycles
 * on Zen 3, and moves the operands between the cores' caches. */
MF_INLINE int mf_team_size(const mf_context *context, double cycles) {
    const double share = 12000;
    if (cycles < 2 * share) return 1;
    /* A division would raise the caller's "inexact" flag. */
    int size = 1;
    for (int most = mf_cpu_threads(context); size < most && cycles >= (size + 1) * share;) size++;
    return size;
}

/* Tasks for each thread, so that one that starts late or is interrupted can be helped. */
enum { MF_TASKS_PER_THREAD = 4 };
