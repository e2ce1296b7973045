#include "cpu/elementwise/gather.h"

#include "cpu/elementwise/convert.h"
#include "cpu/elementwise/iterator.h"

#include <string.h>

typedef struct gather_job {
    const mf_kernel_set *set;
    int64_t stride, limit;
    atomic_bool failed;
} gather_job;

/* Each row has one index. `bytes` is a row's if it can be copied as it is, and else 0. */
MF_INLINE void gather_rows(gather_job *job, const mf_chunk *chunk, size_t bytes) {
    const mf_matrix target = chunk->operands[MF_TARGET];
    const mf_matrix source = chunk->operands[MF_SOURCE];
    const mf_matrix indices = chunk->operands[MF_INDICES];
    for (int64_t r = 0, rows = chunk->rows; r < rows; r++) {
        int64_t index = mf_read_index(mf_row_of(&indices, r), indices.dtype, indices.flags);
        if (index < 0 || index >= job->limit) {
            job->failed = true;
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
        if (chunk.operands[MF_INDICES].column) { /* then it has one row, which becomes a column */
            mf_swap(&chunk.rows, &chunk.columns);
            for (int i = 0; i <= MF_INDICES; i++)
                chunk.operands[i] = mf_transposed(chunk.operands[i]);
        }
        gather_chunk(argument, &chunk);
    }
}

bool mf_cpu_gather(const mf_context *context, mf_iteration *iteration, char *const data[],
                   int64_t stride, int64_t limit) {
    mf_simplify(iteration, 2);
    const mf_tuning *tuning = mf_tuning_get();
    int last = iteration->rank - 1;
    int64_t size = mf_types[iteration->operands[MF_TARGET].dtype].size;
    int64_t room = tuning->bare_chunk_bytes / size;
    gather_job job = {mf_cpu_kernel_set(context, MF_ISA_BEST), stride, limit, false};
    mf_iterator iterator = {iteration,    data, 1, mf_min(iteration->sizes[last], room),
                            visit_slices, &job};
    if (!iteration->operands[MF_INDICES].strides[last]) iterator.rows = room / iterator.columns;
    mf_iterate(&context->executor,
               mf_team_for_bytes(context, iteration, size, 2 * tuning->buffered_cycles), &iterator);
    return !job.failed;
}
