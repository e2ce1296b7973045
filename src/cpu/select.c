#include "cpu/select.h"

/* Widest first. The last two run anywhere, and differ in whether a multiply-add rounds once. */
static const mf_kernel_set *const sets[] = {
#if defined(__x86_64__)
    &mf_set_avx512,
    &mf_set_avx2,
#else
    &mf_set_neon,
#endif
    &mf_set_portable,
    &mf_set_fused,
};

/* Under a cap from the other architecture there are only the portable kernels. */
static bool is_under(mf_isa isa, mf_isa cap) {
    return cap == MF_ISA_BEST || isa == MF_ISA_PORTABLE || isa == cap ||
           (isa == MF_ISA_AVX2 && cap == MF_ISA_AVX512);
}

const mf_kernel_set *mf_cpu_kernel_set(const mf_context *context, mf_isa isa) {
    const mf_machine *machine = mf_machine_get();
    for (int i = 0; i < MF_COUNT(sets) - 1; i++) {
        const mf_kernel_set *set = sets[i];
        if (set->features & ~machine->features) continue;
        if (isa ? isa != set->isa
                : !is_under(set->isa, context->isa) || !is_under(set->isa, machine->isa))
            continue;
        if (set->fused || !context->reproducible) return set;
    }
    return sets[MF_COUNT(sets) - 1];
}

const mf_kernel_set *mf_cpu_half_set(const mf_kernel_set *set) {
    bool has_half = set->isa == MF_ISA_AVX512 && !(sets[1]->features & ~mf_machine_get()->features);
    return has_half ? sets[1] : set;
}

const mf_kernels *mf_cpu_basic_kernels(const mf_kernel_set *set, mf_dtype b) {
    static const mf_arithmetic by_accumulator[MF_TYPE_COUNT] = {
        [MF_F32] = MF_REAL_32,     [MF_F64] = MF_REAL_64,    [MF_C64] = MF_COMPLEX_32,
        [MF_C128] = MF_COMPLEX_64, [MF_I32] = MF_INTEGER_32, [MF_I64] = MF_INTEGER_64,
    };
    bool fits_i16 = b == MF_I8 || b == MF_U8 || b == MF_I16;
    return set->kernels[fits_i16 ? MF_I16_PAIRS : by_accumulator[mf_types[b].accumulator]];
}

const mf_kernels *mf_cpu_any_kernels(const mf_kernel_set *set, mf_dtype b,
                                     const mf_packed *packed) {
    if (packed && packed->quantize) return set->kernels[MF_REAL_32];
    /* FP8 is exact in bf16, but a packed weight would then be twice the size. */
    bool as_bf16 = b == MF_BF16 || (mf_is_fp8(b) && !packed);
    const mf_kernels *faster = b == MF_I8 ? set->kernels[MF_BYTE_QUADS]
                               : as_bf16  ? set->kernels[MF_BF16_PAIRS]
                                          : NULL;
    return faster && !(faster->features & ~mf_machine_get()->features)
               ? faster
               : mf_cpu_basic_kernels(set, b);
}

static atomic_int default_threads;

int mf_cpu_threads(const mf_context *context) {
    if (context->threads) return context->threads;
    int threads = atomic_load_explicit(&default_threads, memory_order_relaxed);
    return threads ? threads : mf_machine_get()->threads;
}

void mf_cpu_set_threads(int threads) {
    atomic_store_explicit(&default_threads, threads, memory_order_relaxed);
}
