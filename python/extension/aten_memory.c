#include "aten_memory.h"

/* How many products an element must be in to repay its copy, on Zen 5 with AVX2 alone. A larger
 * copy is mapped anew by glibc each time, and faults in every page. */
enum { LEAST_USES = 48, MOST_COPIED_BYTES = 30 << 20 };

/* PyTorch's strides are never negative. */
static int64_t count_bytes(const mf_tensor *tensor) {
    int64_t last = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        last += (tensor->sizes[axis] - 1) * tensor->strides[axis];
    return (last + 1) * (int64_t)mf_dtype_size(tensor->dtype);
}

static bool starts_within(const mf_tensor *one, const mf_tensor *other) {
    return (uintptr_t)one->data - (uintptr_t)other->data < (uintptr_t)count_bytes(other);
}

bool out_overlaps(const aten_call *call) {
    const mf_tensor *out = &call->tensors[ATEN_OUT];
    for (int role = ATEN_LEFT; role < ATEN_TENSORS; role++) {
        const mf_tensor *input = optional_tensor(call, role);
        bool is_out = role == ATEN_ADDEND && call->given[role] == call->given[ATEN_OUT];
        if (input && !is_out && (starts_within(input, out) || starts_within(out, input)))
            return true;
    }
    return false;
}

static bool is_misaligned(const aten_call *call, aten_role role) {
    const mf_tensor *tensor = optional_tensor(call, role);
    return tensor && (uintptr_t)tensor->data & (mf_dtype_size(tensor->dtype) - 1);
}

bool can_align(const aten_call *call) {
    double bytes = 0;
    for (int role = ATEN_LEFT; role < ATEN_TENSORS; role++)
        if (is_misaligned(call, role)) bytes += (double)count_bytes(&call->tensors[role]);
    double elements = bytes / (double)mf_dtype_size(call->work.dtype);
    bool repays = bytes <= MOST_COPIED_BYTES && elements * LEAST_USES <= count_work(&call->work);
    return !is_misaligned(call, ATEN_OUT) && (repays || call->context.reproducible);
}

mf_status run_aligned(aten_call *call, mf_status (*run)(aten_call *call)) {
    mf_tensor copies[ATEN_TENSORS];
    int count = 0;
    mf_status status = MF_OK;
    for (int role = ATEN_LEFT; role < ATEN_TENSORS && status == MF_OK; role++) {
        if (!is_misaligned(call, role)) continue;
        mf_tensor *tensor = &call->tensors[role];
        mf_tensor bytes = mf_wrap(tensor->data, MF_U8, MF_SHAPE(count_bytes(tensor)));
        copies[count] = (mf_tensor){0};
        status = mf_copy(&call->context, &copies[count], &bytes);
        tensor->data = copies[count++].data;
    }
    if (status == MF_OK) status = run(call);
    while (count) mf_free(&copies[--count]);
    return status;
}
