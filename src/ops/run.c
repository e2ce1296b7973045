#include "ops/run.h"

#include "core/memory.h"
#include "cpu/float_mode.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static mf_status run_through_temporary(const mf_context *context, const mf_problem *problem,
                                       const mf_schedule *schedule, char *const data[]) {
    mf_problem dense = *problem;
    mf_operand *out = &dense.operands[MF_OUT];
    out->column = mf_types[problem->dtype].size;
    out->row = problem->n * out->column;
    int64_t bytes = problem->m * out->row;
    for (int axis = problem->batch_rank - 1; axis >= 0; axis--) {
        out->batch[axis] = bytes;
        bytes *= problem->batch[axis];
    }
    void *temporary = NULL;
    MF_TRY(mf_allocate(problem->function, "a temporary, since out overlaps an input", context,
                       bytes, MF_CACHE_LINE, &temporary));
    char *redirected[MF_MAX_OPERANDS];
    memcpy(redirected, data, (size_t)problem->operand_count * sizeof *data);
    redirected[MF_OUT] = temporary;

    mf_schedule dense_schedule;
    mf_cpu_schedule(context, &dense, &dense_schedule);
    mf_status status = mf_cpu_run(context, &dense, &dense_schedule, redirected);
    if (status == MF_OK) mf_cpu_copy_result(problem, schedule->kernels, data[MF_OUT], temporary);
    mf_release(temporary);
    return status;
}

static void log_product(const mf_problem *problem, const mf_schedule *schedule, double seconds) {
    static const char *const methods[] = {
        [MF_METHOD_DIRECT] = "direct", [MF_METHOD_TILES] = "tiles", [MF_METHOD_DOTS] = "dots"};
    bool turned = problem->left != MF_A;
    (void)fprintf(
        stderr,
        "matfuse: %s %s batch=%" PRId64 " m=%" PRId64 " n=%" PRId64 " k=%" PRId64
        "%s stages=%d kernel=%s/%s threads=%d time=%.1fus\n",
        problem->function, mf_dtype_name(problem->dtype), problem->matrices * problem->terms,
        turned ? problem->n : problem->m, turned ? problem->m : problem->n, problem->k,
        problem->packed_isa ? " packed" : "", problem->stage_count, schedule->kernels->name,
        methods[schedule->method], schedule->threads, seconds * 1e6);
}

mf_status mf_run_with_care(const mf_context *context, const mf_problem *problem,
                           const mf_schedule *schedule, char *const data[]) {
    bool verbose = mf_machine_get()->verbose;
    double start = verbose ? mf_seconds() : 0;
    mf_float_mode mode = mf_float_mode_get();
    if (context->flush_denormal) mf_float_mode_set(mf_float_mode_flushing(mode));
    mf_status status = mf_out_overlaps(problem, data)
                           ? run_through_temporary(context, problem, schedule, data)
                           : mf_cpu_run(context, problem, schedule, data);
    if (context->flush_denormal) mf_float_mode_set(mode);
    if (verbose && status == MF_OK) log_product(problem, schedule, mf_seconds() - start);
    return status;
}

MF_INLINE mf_status schedule_and_run(const mf_context *context, mf_call *call) {
    if (call->empty) return MF_OK;
    mf_schedule schedule;
    mf_cpu_schedule(context, &call->problem, &schedule);
    return mf_run_product(context, &call->problem, &schedule, call->data);
}

mf_status mf_call_operator(const mf_operator *op, const mf_context *context, mf_tensor *out,
                           const mf_tensor *a, const mf_tensor *b,
                           const mf_product_options *options) {
    mf_call call;
    MF_TRY(mf_begin_call(op->name, &context));
    MF_TRY(mf_describe_product(op, out, a, b, options, &call));
    if (!mf_is_to_be_made(out)) return schedule_and_run(context, &call);

    MF_TRY(mf_allocate_result(op->name, context, &call.result));
    call.data[MF_OUT] = call.result.data;
    mf_status status = schedule_and_run(context, &call);
    if (status == MF_OK)
        *out = call.result;
    else
        mf_free(&call.result);
    return status;
}
