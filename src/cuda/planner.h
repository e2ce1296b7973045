/* The planner, which turns a product into cuBLAS's arguments. It is pure: it calls no CUDA
 * function, and reads no memory of the GPU's.
 *
 * cuBLAS is column-major, so it is given out^T = right^T @ left^T for a row-major out. A
 * column-major out is that of the transposed problem. */
#pragma once

#include "core/backend.h"
#include "cuda/gemm.h"

/* The ways to do a product. Each is tried when those before it do not apply, or fail. */
typedef enum mf_cuda_route {
    MF_ROUTE_FUSED,   /* cuBLASLt does the whole epilogue */
    MF_ROUTE_PLAIN,   /* cuBLASLt does the sums, and our kernel the rest */
    MF_ROUTE_CLASSIC, /* cuBLAS does the sums; FP8 is widened to f16, which holds both kinds */
    MF_ROUTE_EXACT,   /* int8 is widened to f64, in which its sums are exact */
    MF_ROUTE_COUNT,
} mf_cuda_route;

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

/* Where our kernel puts the result, if it cannot write out while it reads the epilogue's operands.
 */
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

/* Returns false if the route does not apply. `capability` is the GPU's, such as 90. */
bool mf_cuda_plan_product(const mf_queue *queue, int capability, mf_cuda_route route,
                          const mf_problem *problem, char *const data[], mf_cuda_plan *plan);
