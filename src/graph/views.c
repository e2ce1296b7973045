/* The strides of results and of views. */
#include "graph/compute.h"
#include "graph/infer.h"

static MF_COLD mf_status refuse_size(const char *function, const mf_graph *graph,
                                     const mf_node *node, mf_size size, int64_t value) {
    char name[200];
    mf_text text = mf_begin_text(name, sizeof name);
    mf_write_size(&text, &graph->sizes, size);
    return MF_FAIL(MF_ERROR_SHAPE, function, "%%%d = %s: the size %s %s", node->label,
                   mf_ops[node->op].name, name,
                   value == MF_NO_SIZE
                       ? "has no value: no input gives it, or it overflows or divides by 0"
                       : "is negative");
}

mf_status mf_describe_result(const char *function, const mf_graph *graph, const mf_node *node,
                             const int64_t *values, mf_tensor *result) {
    int64_t sizes[MF_MAX_RANK];
    for (int axis = 0; axis < node->rank; axis++) {
        sizes[axis] = mf_size_value(values, node->sizes[axis]);
        if (sizes[axis] < 0)
            return refuse_size(function, graph, node, node->sizes[axis], sizes[axis]);
    }
    for (int i = 0; i < 2; i++) {
        mf_size end = i ? node->attributes.stop : node->attributes.start;
        if (mf_size_value(values, end) < 0)
            return refuse_size(function, graph, node, end, mf_size_value(values, end));
    }
    MF_TRY(
        mf_describe_dense(function, mf_ops[node->op].name, result, node->dtype, node->rank, sizes));
    int64_t stride = 1;
    for (int i = node->rank - 1; node->ordered && i >= 0; i--) {
        result->strides[node->order[i]] = stride;
        stride *= mf_max(sizes[node->order[i]], 1);
    }
    return MF_OK;
}

/* From the last axis, each of the result's takes its stride from a run of the input's that follow
 * each other in memory, and must end where that run does. */
static bool find_reshaped_strides(const mf_tensor *input, const mf_tensor *result,
                                  int64_t *strides) {
    int from = input->rank;
    int64_t left = 1; /* the elements of the run that no axis has taken yet */
    int64_t stride = 0;
    for (int axis = result->rank - 1; axis >= 0; axis--) {
        int64_t size = result->sizes[axis];
        while (left % size) {
            if (input->sizes[--from] == 1) continue;
            if (left == 1) stride = input->strides[from];
            if (input->strides[from] != stride * left) return false;
            left *= input->sizes[from];
        }
        strides[axis] = stride;
        stride *= size;
        left /= size;
    }
    return true;
}

bool mf_find_view(const mf_node *node, const int64_t *values, const mf_tensor *input,
                  mf_tensor *result, int64_t *offset) {
    const mf_node_attributes *attributes = &node->attributes;
    int64_t strides[MF_MAX_RANK] = {0};
    *offset = 0;
    if (!mf_dense_bytes(result)) return true;
    if (node->op == MF_OP_RESHAPE && !find_reshaped_strides(input, result, strides)) return false;
    for (int axis = 0; node->op != MF_OP_RESHAPE && axis < result->rank; axis++) {
        int source = node->op == MF_OP_PERMUTE ? (int)attributes->list[axis]
                                               : axis - (result->rank - input->rank);
        strides[axis] = source < 0 ? 0 : mf_stride(input, source);
    }
    if (node->op == MF_OP_SLICE) {
        int64_t *stride = &strides[attributes->axis];
        *offset = mf_size_value(values, attributes->start) * *stride * mf_types[input->dtype].size;
        if (result->sizes[attributes->axis] > 1) *stride *= attributes->step;
    }
    for (int axis = 0; axis < result->rank; axis++) result->strides[axis] = strides[axis];
    result->flags = mf_value_flags(input);
    return true;
}
