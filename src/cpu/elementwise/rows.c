/* Rows that the kernels cannot use where they lie are converted, a few at a time. */
#include "cpu/elementwise/convert.h"
#include "cpu/elementwise/elementwise.h"
#include "cpu/elementwise/iterator.h"
#include "cpu/threads/store.h"

enum {
    TRANSPOSED_ROWS = 16, /* to use all of each line, if rows run across the lines */
    MOST_CHUNK_BYTES = 4 << 20,
};

typedef struct rows_job {
    const mf_kernel_set *set;
    mf_row_work work; /* what the chunks have in common */
    mf_dtype math;
    char *scratch;
    int64_t room_bytes; /* each thread has one room for the rows, and one for the residual's */
} rows_job;

/* With no scratch memory, every operand is ready and no room is used. */
static mf_matrix room_at(const rows_job *job, int64_t offset) {
    return mf_dense_matrix(job->scratch ? job->scratch + offset : NULL,
                           job->work.columns * mf_types[job->math].size, job->math);
}

static void visit_rows(void *argument, mf_cursor *cursor, int member) {
    const rows_job *job = argument;
    mf_row_work work = job->work;
    mf_matrix room = room_at(job, 2 * job->room_bytes * member);
    mf_matrix beside = room_at(job, 2 * job->room_bytes * member + job->room_bytes);
    mf_chunk chunk;
    while (mf_next_chunk(cursor, &chunk)) {
        const mf_matrix *out = &chunk.operands[MF_TARGET];
        work.rows = chunk.rows;
        work.from =
            mf_read_into(job->set, room, &chunk.operands[MF_SOURCE], work.rows, work.columns);
        if (cursor->iterator->iteration->operand_count > MF_RESIDUAL)
            work.residual = mf_read_into(job->set, beside, &chunk.operands[MF_RESIDUAL], work.rows,
                                         work.columns);
        bool stores = mf_is_ready(out, job->math, work.columns);
        work.to = stores ? *out : room;
        (job->math == MF_F32 ? job->set->rows_32 : job->set->rows_64)(&work);
        if (!stores) mf_convert(job->set, out, &room, work.rows, work.columns);
    }
}

mf_status mf_cpu_rows(const mf_context *context, mf_rows *problem, char *const data[],
                      int *threads) {
    mf_iteration *iteration = &problem->iteration;
    mf_simplify(iteration, 1);
    int last = iteration->rank++; /* the row becomes the last axis */
    iteration->sizes[last] = problem->length;
    mf_matrix operands[MF_ROW_OPERANDS];
    bool all_ready = true;
    for (int i = 0; i < MF_ROW_OPERANDS; i++) {
        iteration->operands[i].strides[last] = problem->strides[i];
        operands[i] = mf_last_axes(iteration, i, data[i]);
        all_ready &= !data[i] || mf_is_ready(&operands[i], problem->math, problem->length);
    }
    int64_t row_bytes = problem->length * mf_types[problem->math].size;
    int64_t count = 1;
    for (int axis = 0; axis < last; axis++) count *= iteration->sizes[axis];

    const mf_tuning *tuning = mf_tuning_get();
    rows_job job = {mf_cpu_kernel_set(context, MF_ISA_BEST),
                    {problem->kind, problem->eps, problem->divides, .columns = problem->length},
                    .math = problem->math};
    mf_iterator iterator = {
        iteration,       data,       mf_max(tuning->row_chunk_bytes / row_bytes, 1),
        problem->length, visit_rows, &job};
    if (mf_abs(operands[MF_SOURCE].column) > mf_abs(operands[MF_SOURCE].row))
        iterator.rows =
            mf_max(iterator.rows, mf_min(TRANSPOSED_ROWS, MOST_CHUNK_BYTES / row_bytes));
    iterator.rows = mf_min(iterator.rows, iteration->sizes[last - 1]);
    int64_t pace = problem->kind == MF_ROW_SOFTMAX ? tuning->function_cycles : tuning->norm_cycles;
    double cycles =
        (double)count * ((double)tuning->row_cycles + (double)row_bytes * (double)pace / 1024);
    *threads = (int)mf_min(mf_team_size(context, cycles), count);

    if (!all_ready) {
        job.room_bytes = mf_round_up(iterator.rows * row_bytes, MF_CACHE_LINE);
        if ((double)job.room_bytes * *threads > (double)MF_MAX_ELEMENTS) *threads = 1;
        MF_TRY(mf_take_scratch(problem->function, context,
                               2 * (job.room_bytes * *threads + row_bytes), &job.scratch));
    }
    for (int i = MF_WEIGHT; i <= MF_BIAS; i++) {
        mf_matrix room = room_at(&job, 2 * job.room_bytes * *threads + (i - MF_WEIGHT) * row_bytes);
        if (data[i]) operands[i] = mf_read_into(job.set, room, &operands[i], 1, problem->length);
    }
    job.work.weight = operands[MF_WEIGHT].data;
    job.work.bias = operands[MF_BIAS].data;
    iteration->operand_count = data[MF_RESIDUAL] ? MF_RESIDUAL + 1 : MF_RESIDUAL;
    mf_iterate(&context->executor, *threads, &iterator);
    if (job.scratch) mf_return_scratch(context, job.scratch);
    return MF_OK;
}
