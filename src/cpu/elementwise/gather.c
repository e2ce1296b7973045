/* Looks up slices by index, as an embedding does. */
#include "cpu/elementwise/convert.h"
#include "cpu/elementwise/elementwise.h"
#include "cpu/elementwise/iterator.h"

#include <inttypes.h>
#include <string.h>

enum { INDICES = MF_SOURCE + 1 };

typedef struct gather_job {
    const mf_kernel_set *set;
    int64_t stride, limit;
    atomic_bool failed;
    int64_t bad; /* the index that made it fail */
} gather_job;

/* Each row has one index. `bytes` is a row's if it can be copied as it is, and else 0. */
MF_INLINE void gather_rows(gather_job *job, const mf_chunk *chunk, size_t bytes) {
    const mf_matrix target = chunk->operands[MF_TARGET];
    const mf_matrix source = chunk->operands[MF_SOURCE];
    const mf_matrix indices = chunk->operands[INDICES];
    for (int64_t r = 0, rows = chunk->rows; r < rows; r++) {
        const void *element = mf_row_of(&indices, r);
        int64_t index =
            indices.dtype == MF_I32 ? *(const int32_t *)element : *(const int64_t *)element;
        if (indices.flags && index != INT64_MIN) index = -index;
        if (index < 0 || index >= job->limit) {
            if (!atomic_exchange(&job->failed, true)) job->bad = index;
            return;
        }
        mf_matrix to = mf_matrix_at(target, r, 0);
        mf_matrix from = mf_matrix_at(source, r, 0);
        from.data += index * job->stride;
        if (bytes)
            memcpy(to.data, from.data, bytes);
        else
            mf_convert(job->set, &to, &from, 1, chunk->columns);
    }
}

static void gather_chunk(gather_job *job, const mf_chunk *chunk) {
    const mf_matrix *from = &chunk->operands[MF_SOURCE];
    int64_t size = mf_types[from->dtype].size;
    bool plain = !from->flags && (from->column == size || chunk->columns == 1);
    /* A copy of a constant size is one move, where any other is a call. */
    switch (plain ? chunk->columns * size : 0) {
    case 0: gather_rows(job, chunk, 0); break;
    case 2: gather_rows(job, chunk, 2); break;
    case 4: gather_rows(job, chunk, 4); break;
    case 8: gather_rows(job, chunk, 8); break;
    case 16: gather_rows(job, chunk, 16); break;
    default: gather_rows(job, chunk, (size_t)(chunk->columns * size));
    }
}

static void visit_slices(void *argument, mf_cursor *cursor, int member) {
    (void)member;
    mf_chunk chunk;
    while (mf_next_chunk(cursor, &chunk)) {
        if (chunk.operands[INDICES].column) { /* then it has one row, which becomes a column */
            mf_swap(&chunk.rows, &chunk.columns);
            for (int i = 0; i <= INDICES; i++) chunk.operands[i] = mf_transposed(chunk.operands[i]);
        }
        gather_chunk(argument, &chunk);
    }
}

mf_status mf_cpu_gather(const char *function, const mf_context *context, const mf_tensor *out,
                        const mf_tensor *input, const mf_tensor *indices, int axis) {
    int64_t size = mf_types[out->dtype].size;
    gather_job job = {mf_cpu_kernel_set(context, MF_ISA_BEST), mf_stride(input, axis) * size,
                      .limit = input->sizes[axis]};
    /* Both as views of out's shape: each stands still along the other's axes. An empty input has no
     * address to step from. */
    mf_tensor views[2] = {job.limit ? *input : *out, *indices};
    views[0].rank = views[1].rank = out->rank;
    for (int i = 0; i < out->rank; i++) {
        bool indexed = i >= axis && i < axis + indices->rank;
        views[0].sizes[i] = views[1].sizes[i] = out->sizes[i];
        views[0].strides[i] =
            indexed || !job.limit ? 0 : mf_stride(input, i < axis ? i : i + 1 - indices->rank);
        views[1].strides[i] = indexed ? mf_stride(indices, i - axis) : 0;
    }
    mf_iteration iteration;
    char *data[3];
    mf_bind_tensors(&iteration, data, 3, (const mf_tensor *[]){out, views, views + 1});
    mf_simplify(&iteration, 2);
    const mf_tuning *tuning = mf_tuning_get();
    int last = iteration.rank - 1;
    int64_t room = tuning->bare_chunk_bytes / size;
    mf_iterator iterator = {
        &iteration, data, 1, mf_min(iteration.sizes[last], room), visit_slices, .argument = &job};
    if (!iteration.operands[INDICES].strides[last]) iterator.rows = room / iterator.columns;
    mf_iterate(&context->executor,
               mf_team_for_bytes(context, &iteration, size, 2 * tuning->buffered_cycles),
               &iterator);
    if (!atomic_exchange(&job.failed, false)) return MF_OK;
    mf_iterate(NULL, 1, &iterator); /* one thread meets the first bad index first */
    return MF_FAIL(MF_ERROR_VALUE, function,
                   "gather: the index %" PRId64 " is outside axis %d of shape %s", job.bad, axis,
                   mf_format_shape(input).text);
}
