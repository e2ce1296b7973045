/* Which kernels this CPU and a call's context allow. */
#pragma once

#include "cpu/platform/machine.h"
#include "kernels/set.h"

/* The kernels that a call with this context uses. `isa` is 0, or that of a packed weight. */
const mf_kernel_set *mf_cpu_kernel_set(const mf_context *context, mf_isa isa);

/* The set's fastest family for a b of this type. With `in_place`, it can read b without a copy. */
MF_INLINE const mf_family *mf_find_family(const mf_kernel_set *set, mf_dtype b, bool in_place) {
    if (b == MF_F32) return set->f32;
    for (const mf_family *const *next = set->families;; next++) {
        const mf_family *family = *next;
        if ((family->types | (in_place ? 0 : family->copied_types)) & MF_TYPE_BIT(b) &&
            !(family->features && family->features & ~mf_machine_get()->features))
            return family;
    }
}

MF_INLINE const mf_block_family *mf_find_block_family(const mf_kernel_set *set) {
    const mf_block_family *const *next = set->block_families;
    while ((*next)->features & ~mf_machine_get()->features) next++;
    return *next;
}

/* For AVX-512: AVX2, whose real microkernels have the same sums, if the CPU has that. */
const mf_kernel_set *mf_cpu_half_set(const mf_kernel_set *set);

/* Turns to the half set for tiles of so few columns. A half-empty vector still crosses cache lines,
 * which takes up to 1.7 times as long on Ice Lake. */
MF_INLINE void mf_fit_to_columns(const mf_kernel_set **set, const mf_family **family,
                                 int64_t columns) {
    if ((*set)->isa != MF_ISA_AVX512 || 2 * columns > (*family)->lanes || !mf_is_real(*family))
        return;
    *set = mf_cpu_half_set(*set);
    *family = mf_find_family(*set, (*family)->factor, true);
}
