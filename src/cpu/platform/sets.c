#include "cpu/platform/sets.h"

/* Widest first. The last two run anywhere, and differ in whether a multiply-add rounds once. */
static const mf_kernel_set *const sets[] = {
#if defined(__x86_64__)
    &mf_set_avx512,
    &mf_set_avx2,
#else
    &mf_set_neon,
#endif
    &mf_set_portable,
    &mf_set_portable_fma,
};

/* Under a cap from the other architecture there are only the portable kernels. */
static bool is_under(mf_isa isa, mf_isa cap) {
    return cap == MF_ISA_BEST || isa == MF_ISA_PORTABLE || isa == cap ||
           (isa == MF_ISA_AVX2 && cap == MF_ISA_AVX512);
}

const mf_kernel_set *mf_cpu_kernel_set(const mf_context *context, mf_isa isa) {
    const mf_machine *machine = mf_machine_get();
    MF_UNROLL
    for (int i = 0; i < MF_COUNT(sets) - 1; i++) {
        const mf_kernel_set *set = sets[i];
        if (set->features & ~machine->features) continue;
        if (isa ? isa != set->isa
                : !is_under(set->isa, context->isa) || !is_under(set->isa, machine->isa))
            continue;
        if (set->has_fma || !context->reproducible) return set;
    }
    return sets[MF_COUNT(sets) - 1];
}

const mf_kernel_set *mf_cpu_half_set(const mf_kernel_set *set) {
    return sets[1]->features & ~mf_machine_get()->features ? set : sets[1];
}
