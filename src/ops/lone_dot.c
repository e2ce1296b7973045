#include "ops/lone_dot.h"

#include "cpu/product/epilogue.h"
#include "cpu/threads/team.h"
#include "ops/run.h"

/* The family of each type with the default context, once it has been asked for. */
static _Atomic(const mf_family *) families[MF_C128 + 1];

static const mf_kernel_set *default_set(void) {
    return mf_cpu_kernel_set(&mf_default_context, MF_ISA_BEST);
}

/* Any count, with the blocks that the method `dots` has, and a line in the log. */
static MF_NOINLINE bool sum_in_blocks(mf_matrix x, mf_matrix y, mf_matrix result, int64_t count) {
    const mf_machine *machine = mf_machine_get();
    const mf_kernel_set *set = default_set();
    const mf_family *family = mf_find_family(set, x.dtype, true);
    int64_t block = mf_length_of(family, MF_DOT_BLOCK);
    if (machine->fault || (count > block && mf_cpu_threads(&mf_default_context) > 1)) return false;
    if (!machine->verbose) atomic_store_explicit(&families[x.dtype], family, memory_order_relaxed);

    mf_entry entry = mf_enter(&mf_default_context);
    double room[2][2];
    mf_matrix total = mf_dense_matrix((char *)room[0], 0, x.dtype);
    mf_matrix later = mf_dense_matrix((char *)room[1], 0, x.dtype);
    for (int64_t k = 0; k < count; k += block) {
        mf_matrix a = mf_matrix_at(x, 0, k);
        mf_matrix b = mf_matrix_at(y, k, 0);
        family->lone_dot(&a, &b, k ? &later : &total, 1, 1, mf_min(block, count - k));
        if (k) mf_add_sums(set, &total, &total, &later, 1, 1);
    }
    memcpy(result.data, total.data, (size_t)total.column);
    if (mf_leave(&mf_default_context, &entry))
        mf_log_product(&(mf_problem){.function = "dot",
                                     .m = 1,
                                     .n = 1,
                                     .k = count,
                                     .terms = 1,
                                     .matrices = 1,
                                     .left = MF_A,
                                     .operands[MF_A].dtype = x.dtype},
                       set->name, "lone-dot", 1, entry.seconds);
    return true;
}

bool mf_private_lone_dot(mf_dtype dtype, int32_t count, const void *x, int32_t x_step,
                         const void *y, int32_t y_step, bool conjugates_x, void *result) {
    const mf_type *type = &mf_types[dtype];
    if (count < 1 || !x || !y || !result ||
        ((uintptr_t)x | (uintptr_t)y | (uintptr_t)result) & (uintptr_t)(type->alignment - 1))
        return false;
    mf_count_call();
    const mf_matrix a = {(char *)x, 0, (int64_t)x_step * type->size, dtype,
                         conjugates_x ? MF_CONJUGATE : 0};
    const mf_matrix b = {(char *)y, (int64_t)y_step * type->size, 0, dtype, 0};
    const mf_matrix c = {result, 0, 0, dtype, 0};
    const mf_family *family = atomic_load_explicit(&families[dtype], memory_order_relaxed);
    /* A complex element is two steps. */
    if (MF_UNLIKELY(!family || count > MF_DOT_BLOCK / 2)) return sum_in_blocks(a, b, c, count);
    family->lone_dot(&a, &b, &c, 1, 1, count);
    return true;
}
