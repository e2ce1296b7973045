#include "ops/run.h"

#include "cpu/platform/module.h"
#include "cpu/product/epilogue.h"
#include "ops/fill.h"
#include "ops/result.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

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

/* The result has no elements, so nothing is larger than 0. */
static mf_status clear_amax(const mf_context *context, mf_place place, const mf_problem *problem,
                            char *amax) {
    static const float zero = 0;
    mf_pointwise copy = {
        .function = problem->function,
        .math = MF_F32,
        .iteration = {.operand_count = 2,
                      .operands = {{.dtype = MF_F32}, {.dtype = MF_F32, .flags = MF_ON_HOST}}}};
    return mf_run_pointwise(context, place, &copy, (char *[]){amax, (char *)&zero}, &(int){0});
}

mf_status mf_device_product(const mf_context *context, mf_place place, const mf_problem *problem,
                            char *const data[]) {
    if (!problem->operands[MF_OUT].span.high)
        return problem->amax ? clear_amax(context, place, problem, data[problem->amax]) : MF_OK;
    const mf_backend *backend = NULL;
    MF_TRY(mf_load_backend(problem->function, &backend));
    const mf_machine *machine = mf_machine_get();
    mf_queue queue = mf_make_queue(problem->function, context, place.index);
    queue.plain = machine->plain_cublas;
    double start = machine->verbose ? mf_seconds() : 0;
    const char *method = NULL;
    MF_TRY(mf_relay(backend, backend->product(&queue, problem, data, &method)));
    if (machine->verbose) mf_log_product(problem, "cuda", method, 1, mf_seconds() - start);
    return MF_OK;
}

static mf_status run_through_temporary(const mf_context *context, const mf_problem *problem,
                                       const mf_schedule *schedule, char *data[]) {
    mf_problem dense = *problem;
    int64_t bytes = mf_make_out_dense(&dense);
    void *temporary = NULL;
    MF_TRY(mf_allocate(problem->function, "a temporary, since out overlaps an input", context,
                       bytes, &temporary));
    char *target = data[MF_OUT];
    data[MF_OUT] = temporary;

    /* From the same side as before, so that the choice of sums is the same. */
    if (dense.left != MF_A) mf_transpose_problem(&dense);
    mf_schedule dense_schedule;
    mf_cpu_schedule(context, &dense, &dense_schedule);
    mf_status status = mf_cpu_run(context, &dense, &dense_schedule, data);
    for (int64_t i = 0; status == MF_OK && i < problem->matrices; i++) {
        mf_matrix to =
            mf_matrix_of(&problem->operands[MF_OUT], target + mf_matrix_offset(problem, MF_OUT, i));
        mf_matrix from = mf_dense_matrix(temporary, problem->n * mf_types[to.dtype].size, to.dtype);
        from.data += i * problem->m * from.row;
        mf_copy_bits(schedule->set, &to, &from, problem->m, problem->n);
    }
    mf_release(temporary);
    return status;
}

mf_status mf_run_with_care(const mf_context *context, const mf_problem *problem,
                           const mf_schedule *schedule, char *const data[]) {
    mf_entry entry = mf_enter(context);
    char *redirected[MF_MAX_OPERANDS];
    memcpy(redirected, data, (size_t)problem->operand_count * sizeof *data);
    _Atomic int32_t amax = 0; /* the bits of an f32, which threads raise */
    if (problem->amax) redirected[problem->amax] = (char *)&amax;
    const mf_method *method = schedule->method;
    mf_status status = MF_OK;
    if (mf_out_may_share_elements(problem, data)) {
        status = run_through_temporary(context, problem, schedule, redirected);
    } else if (mf_may_be_gram(problem, data) && mf_method_gram.accepts(problem, schedule)) {
        method = &mf_method_gram;
        status = method->run(context, problem, schedule, redirected);
    } else {
        status = mf_cpu_run(context, problem, schedule, redirected);
    }
    if (problem->amax && status == MF_OK)
        memcpy(data[problem->amax], &(int32_t){amax}, sizeof(float));
    if (mf_leave(context, &entry) && status == MF_OK)
        mf_log_product(problem, schedule->set->name, method->name, schedule->threads,
                       entry.seconds);
    return status;
}

mf_status mf_run_into_new_out(const mf_context *context, mf_call *call, const mf_schedule *schedule,
                              mf_tensor *out) {
    mf_tensor result = call->result;
    MF_TRY(mf_allocate_result(call->problem.function, context, &result));
    call->data[MF_OUT] = result.data;
    return mf_hand_over(mf_run_at(context, call, schedule, call->data), &result, out);
}
