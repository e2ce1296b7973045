/* A product as calls of cuBLAS, with the copies that those need. */
#pragma once

#include "core/problem.h"
#include "cuda/gemm.h"

typedef enum mf_cuda_routine {
    MF_ROUTINE_NONE, /* k is 0 */
    MF_ROUTINE_LT,
    MF_ROUTINE_GEMM,
    MF_ROUTINE_GEMV,
    MF_ROUTINE_DOT,
} mf_cuda_routine;

/* A batch of matrices as cuBLAS sees it: where the caller has it, or in the temporary. */
typedef struct mf_cuda_operand {
    mf_operand layout;
    int64_t offset, bytes; /* in the temporary; no bytes if it is not there */
} mf_cuda_operand;

/* Where our kernel puts the result, if out overlaps one of the epilogue's operands. */
enum { MF_CUDA_DETOUR = MF_FIRST_EXTRA };

typedef struct mf_cuda_plan {
    mf_problem problem; /* perhaps transposed, and with its terms folded into k */
    mf_cuda_routine routine;
    mf_gemm gemm;                /* without its matrices' addresses */
    mf_cuda_operand operands[4]; /* the sums as MF_OUT, then MF_A, MF_B and MF_CUDA_DETOUR */
    int addend;                  /* the operand that is c, or MF_OUT */
    int strided_axis;            /* the batch axis that one call covers, or -1 */
    int64_t partials;            /* how many terms one call covers, each with its own sums */
    bool padded;                 /* the factors' copies have zeros round them */
    bool finished;               /* cuBLAS leaves nothing for our kernel to do */
    int64_t temporary_bytes; /* a multiple of MF_GEMM_ALIGNMENT; amax is gathered at its start */
} mf_cuda_plan;

/* If the plan's routine can do every stage, for a d that is out where it lies, puts them in its
 * gemm and returns true. Otherwise it changes nothing. */
bool mf_cuda_fuse(mf_cuda_plan *plan, int capability, char *const data[]);
