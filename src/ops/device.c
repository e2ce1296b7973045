#include "ops/device.h"

#include "cpu/platform/machine.h"
#include "cpu/platform/module.h"
#include "ops/log.h"

mf_status mf_device_pointwise(const mf_context *context, int index, mf_pointwise *problem,
                              char *const data[]) {
    const mf_backend *backend = NULL;
    MF_TRY(mf_load_backend(problem->function, &backend));
    mf_queue queue = mf_make_queue(problem->function, context, index);
    return mf_relay(backend, backend->pointwise(&queue, problem, data));
}

/* The result has no elements, so nothing is larger than 0. */
static mf_status clear_amax(const mf_context *context, int index, const mf_problem *problem,
                            char *amax) {
    static const float zero = 0;
    mf_pointwise copy = {
        .function = problem->function,
        .math = MF_F32,
        .iteration = {.operand_count = 2,
                      .operands = {{.dtype = MF_F32}, {.dtype = MF_F32, .flags = MF_ON_HOST}}}};
    return mf_device_pointwise(context, index, &copy, (char *[]){amax, (char *)&zero});
}

mf_status mf_device_product(const mf_context *context, int index, const mf_problem *problem,
                            char *const data[]) {
    if (!problem->operands[MF_OUT].span.high)
        return problem->amax ? clear_amax(context, index, problem, data[problem->amax]) : MF_OK;
    const mf_backend *backend = NULL;
    MF_TRY(mf_load_backend(problem->function, &backend));
    const mf_machine *machine = mf_machine_get();
    mf_queue queue = mf_make_queue(problem->function, context, index);
    queue.plain = machine->plain_cublas;
    double start = machine->verbose ? mf_seconds() : 0;
    const char *method = NULL;
    MF_TRY(mf_relay(backend, backend->product(&queue, problem, data, &method)));
    if (machine->verbose) mf_log_product(problem, "cuda", method, 1, mf_seconds() - start);
    return MF_OK;
}
