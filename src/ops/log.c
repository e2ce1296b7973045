#include "ops/log.h"

#include "cpu/platform/sets.h"

#include <inttypes.h>
#include <stdio.h>

void mf_log_product(const mf_problem *problem, const char *kernels, const char *method, int threads,
                    double seconds) {
    bool turned = problem->left != MF_A;
    (void)fprintf(stderr,
                  "matfuse: %s %s batch=%" PRId64 " m=%" PRId64 " n=%" PRId64 " k=%" PRId64
                  "%s stages=%d kernel=%s/%s threads=%d time=%.1fus\n",
                  problem->function, mf_dtype_name(problem->operands[MF_A].dtype),
                  problem->matrices * problem->terms, turned ? problem->n : problem->m,
                  turned ? problem->m : problem->n, problem->k,
                  problem->packed.isa ? " packed" : "", problem->stage_count, kernels, method,
                  threads, seconds * 1e6);
}

void mf_log_call(const mf_context *context, const char *function, const mf_tensor *out,
                 const char *method, int threads, double seconds) {
    (void)fprintf(stderr, "matfuse: %s %s shape=%s kernel=%s/%s threads=%d time=%.1fus\n", function,
                  mf_dtype_name(out->dtype), mf_format_shape(out).text,
                  out->device ? "cuda" : mf_cpu_kernel_set(context, MF_ISA_BEST)->name, method,
                  threads, seconds * 1e6);
}
