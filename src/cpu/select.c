/* Which kernels and how many threads a call gets. */
#include "cpu/product.h"

/* Widest first. The last two run anywhere, and differ in whether a multiply-add rounds once. */
static const mf_kernels *const sets[][MF_TYPE_COUNT] = {
#if defined(__x86_64__)
    {[MF_F32] = &mf_kernels_avx512_f32, [MF_F64] = &mf_kernels_avx512_f64},
    {[MF_F32] = &mf_kernels_avx2_f32, [MF_F64] = &mf_kernels_avx2_f64},
#endif
    {[MF_F32] = &mf_kernels_portable_f32, [MF_F64] = &mf_kernels_portable_f64},
    {[MF_F32] = &mf_kernels_fused_f32, [MF_F64] = &mf_kernels_fused_f64},
};

static bool is_under(mf_isa isa, mf_isa cap) { return cap == MF_ISA_BEST || isa <= cap; }

const mf_kernels *mf_cpu_kernels(const mf_context *context, mf_isa isa, mf_dtype dtype) {
    const mf_machine *machine = mf_machine_get();
    for (int i = 0; i < MF_COUNT(sets) - 1; i++) {
        const mf_kernels *kernels = sets[i][dtype];
        if (kernels->features & ~machine->features) continue;
        if (isa ? isa != kernels->isa
                : !is_under(kernels->isa, context->isa) || !is_under(kernels->isa, machine->isa))
            continue;
        if (kernels->fused || !context->reproducible) return kernels;
    }
    return sets[MF_COUNT(sets) - 1][dtype];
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
