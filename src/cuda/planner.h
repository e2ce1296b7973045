/* The planner, which turns a product into cuBLAS's arguments. It is pure: it calls no CUDA
 * function, and reads no memory of the GPU's.
 *
 * cuBLAS is column-major, so it is given out^T = right^T @ left^T for a row-major out. A
 * column-major out is that of the transposed problem. */
#pragma once

#include "core/backend.h"
#include "cuda/plan.h"

/* The ways to do a product. Each is tried when those before it do not apply, or fail. */
typedef enum mf_cuda_route {
    MF_ROUTE_FUSED,   /* cuBLASLt does the whole epilogue */
    MF_ROUTE_PLAIN,   /* cuBLASLt does the sums, and our kernel the rest */
    MF_ROUTE_CLASSIC, /* cuBLAS does the sums; FP8 is widened to f16, which holds both kinds */
    MF_ROUTE_EXACT,   /* int8 is widened to f64, in which its sums are exact */
    MF_ROUTE_COUNT,
} mf_cuda_route;

/* Returns false if the route does not apply. `capability` is the GPU's, such as 90. */
bool mf_cuda_plan_product(const mf_queue *queue, int capability, mf_cuda_route route,
                          const mf_problem *problem, char *const data[], mf_cuda_plan *plan);
