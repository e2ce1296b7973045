#include "ops/elementwise.h"

mf_status mf_copy(const mf_context *context, mf_tensor *out, const mf_tensor *input) {
    mf_elementwise_call call;
    call.problem.function = "copy";
    call.problem.stage_count = 0;
    MF_TRY(mf_begin_call("copy", &context));
    MF_TRY(mf_check_out("copy", out, &call.problem.iteration.operands[MF_TARGET].span));
    MF_TRY(mf_bind_inputs(&call, &(mf_argument){"input", input}, 1,
                          mf_is_to_be_made(out) ? NULL : out));
    /* Only its size matters, as that of the elements that are moved. */
    call.problem.math =
        mf_types[out->dtype].size > mf_types[input->dtype].size ? out->dtype : input->dtype;
    return mf_run_elementwise(context, &call, out, input->dtype);
}
