/* The values of a packed weight, or of some of its rows. */
#include "cpu/threads/team.h"
#include "ops/fill.h"
#include "ops/packed.h"
#include "ops/result.h"

#include <inttypes.h>

static const char function[] = "unpack";

typedef struct unpack_job {
    const mf_packed *packed;
    uint32_t flags;
    const int64_t *rows; /* NULL for all */
    mf_tensor out;       /* with the inputs along its last axis */
} unpack_job;

static void unpack_row(void *argument, int64_t index, int member) {
    (void)member;
    const unpack_job *job = argument;
    const mf_tensor *out = &job->out;
    int64_t size = mf_types[out->dtype].size;
    mf_matrix to = {out->data, 0, mf_stride(out, out->rank - 1) * size, out->dtype,
                    mf_value_flags(out) ^ job->flags};
    for (int64_t axis = out->rank - 2, rest = index; axis >= 0; rest /= out->sizes[axis--])
        to.data += rest % out->sizes[axis] * out->strides[axis] * size;
    int64_t n = job->packed->n;
    int64_t output = job->rows ? job->rows[index] : index; /* counted through a stack */
    mf_unpack_output(mf_weight_at(job->packed, output / n), output % n, &to);
}

static mf_status check_rows(const mf_tensor *rows, const mf_tensor *packed) {
    MF_TRY(mf_check_tensor(function, "rows", rows, MF_INPUT_FLAGS, &(mf_span){0}));
    if (rows->dtype != MF_I32 && rows->dtype != MF_I64)
        return MF_FAIL(MF_ERROR_TYPE, function, "rows is %s, but must be i32 or i64",
                       mf_dtype_name(rows->dtype));
    if (rows->rank == MF_MAX_RANK)
        return MF_FAIL(MF_ERROR_LIMIT, function, "rows has %d axes, but may have at most %d",
                       MF_MAX_RANK, MF_MAX_RANK - 1);
    if (packed->rank == 3)
        return MF_FAIL(MF_ERROR_VALUE, function,
                       "rows are one weight's outputs, but packed is a stack: select a weight");
    if (mf_is_transposed_weight(packed))
        return MF_FAIL(MF_ERROR_VALUE, function,
                       "rows are a weight's outputs, but packed is transposed: transpose it back");
    return MF_OK;
}

/* A dense copy, which out cannot overlap. The caller frees it, whatever the status. */
static mf_status copy_rows(const mf_context *context, const mf_tensor *rows, int64_t outputs,
                           mf_tensor *copy) {
    MF_TRY(mf_copy_indices(function, context, rows, copy));
    int64_t count = mf_element_count(rows);
    for (const int64_t *row = copy->data; count > 0; count--, row++)
        if (*row < 0 || *row >= outputs)
            return MF_FAIL(MF_ERROR_VALUE, function,
                           "the row %" PRId64 " is out of range for a weight of %" PRId64 " rows",
                           *row, outputs);
    return MF_OK;
}

/* `result` is out, or describes the tensor that is to be made. */
static mf_status fill(const mf_context *context, unpack_job *job, bool transposed, mf_tensor result,
                      mf_tensor *out) {
    bool makes = mf_is_to_be_made(out);
    if (makes) MF_TRY(mf_allocate_result(function, context, &result));
    job->out = transposed ? mf_transpose(&result, -2, -1) : result;
    int64_t elements = mf_element_count(&result);
    if (elements)
        mf_team_run(&context->executor, mf_team_size(context, 2 * (double)elements),
                    elements / job->packed->k, unpack_row, job);
    if (makes) *out = result;
    return MF_OK;
}

mf_status mf_unpack(const mf_context *context, mf_tensor *out, const mf_tensor *packed,
                    const mf_tensor *rows) {
    MF_TRY(mf_begin_call(function, &context));
    unpack_job job = {0};
    MF_TRY(mf_check_packed(function, packed, &job.packed));
    job.flags = mf_value_flags(packed);
    bool transposed = mf_is_transposed_weight(packed);
    mf_tensor shape = *packed;
    if (rows) {
        MF_TRY(check_rows(rows, packed));
        shape = *rows;
        shape.sizes[shape.rank++] = job.packed->k;
    }
    mf_span span = {0};
    MF_TRY(mf_check_out(function, out, (mf_place){0}, &span));
    mf_tensor result = *out;
    mf_dtype own = job.packed->format ? MF_F32 : packed->dtype;
    MF_TRY(mf_is_to_be_made(out)
               ? mf_describe_dense(function, "out", &result, out->dtype ? out->dtype : own,
                                   shape.rank, shape.sizes)
               : mf_check_fit(function, out, span, shape.rank, shape.sizes));

    mf_tensor indices = {0};
    mf_status status = rows ? copy_rows(context, rows, job.packed->n, &indices) : MF_OK;
    job.rows = indices.data;
    if (status == MF_OK) status = fill(context, &job, transposed, result, out);
    mf_free(&indices);
    return status;
}
