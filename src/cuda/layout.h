/* Which strided matrices cuBLAS can use where they lie. */
#pragma once

#include "cuda/plan.h"

/* What cuBLAS is to see in an operand of `rows` x `columns`, which is its transpose. */
typedef struct mf_cuda_demand {
    int64_t rows, columns;
    bool row_major, column_major; /* the orders that will do; a conjugate needs the second */
    bool vector;                  /* for gemv and dot, which take an increment */
    int64_t multiple;             /* in bytes, of addresses and strides */
} mf_cuda_demand;

/* The largest power of two, up to MF_GEMM_ALIGNMENT, that divides these bits. */
static inline int64_t mf_alignment_of(uintptr_t bits) {
    bits |= MF_GEMM_ALIGNMENT;
    return (int64_t)(bits & (0 - bits));
}

/* Fills in `matrix` if the operand meets the demand. */
bool mf_cuda_express(const mf_cuda_plan *plan, const mf_operand *operand, uintptr_t address,
                     mf_cuda_demand demand, mf_gemm_matrix *matrix);

/* Gives operand `index` a place in the temporary that meets the demand, in the type `dtype`. A
 * factor's broadcast axes stay broadcast. */
void mf_cuda_stage(mf_cuda_plan *plan, int index, mf_dtype dtype, mf_cuda_demand demand,
                   mf_gemm_matrix *matrix);
