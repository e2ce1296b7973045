/* Rows that the kernels cannot use where they lie are converted, a few at a time. */
#include "cpu/elementwise/convert.h"
#include "cpu/elementwise/elementwise.h"
#include "cpu/elementwise/iterator.h"
#include "cpu/threads/scratch.h"

enum {
    TRANSPOSED_ROWS = 16, /* to use all of each line, if rows run across the lines */
    MOST_CHUNK_BYTES = 4 << 20,
};

typedef struct rows_job {
    const mf_rows *problem;
    const mf_kernel_set *set;
    const char *weight, *bias;
    char *scratch;
    int64_t room_bytes; /* each thread has one room for the rows, and one for the residual's */
} rows_job;

static bool is_ready(const mf_rows *problem, int operand) {
    const mf_layout *layout = &problem->iteration.operands[operand];
    return layout->dtype == problem->math && !layout->flags &&
           (problem->strides[operand] == mf_types[problem->math].size || problem->length == 1);
}

static mf_matrix in_room(const rows_job *job, char *room, int64_t columns) {
    return mf_dense_matrix(room, columns * mf_types[job->problem->math].size, job->problem->math);
}

static mf_matrix read_rows(const rows_job *job, const mf_chunk *chunk, int operand, char *room) {
    if (is_ready(job->problem, operand)) return chunk->operands[operand];
    mf_matrix to = in_room(job, room, chunk->columns);
    mf_convert(job->set, &to, &chunk->operands[operand], chunk->rows, chunk->columns);
    return to;
}

static void visit_rows(void *argument, mf_cursor *cursor, int member) {
    const rows_job *job = argument;
    const mf_rows *problem = job->problem;
    char *rooms = job->room_bytes ? job->scratch + 2 * job->room_bytes * member : NULL;
    bool stores = is_ready(problem, MF_TARGET);
    mf_chunk chunk;
    while (mf_next_chunk(cursor, &chunk)) {
        mf_row_work work = {.kind = problem->kind,
                            .eps = problem->eps,
                            .divides = problem->divides,
                            .weight = job->weight,
                            .bias = job->bias,
                            .rows = chunk.rows,
                            .columns = chunk.columns};
        work.from = read_rows(job, &chunk, MF_SOURCE, rooms);
        if (problem->iteration.operand_count > MF_RESIDUAL)
            work.residual =
                read_rows(job, &chunk, MF_RESIDUAL, rooms ? rooms + job->room_bytes : NULL);
        work.to = stores ? chunk.operands[MF_TARGET] : in_room(job, rooms, chunk.columns);
        (problem->math == MF_F32 ? job->set->rows_32 : job->set->rows_64)(&work);
        if (!stores)
            mf_convert(job->set, &chunk.operands[MF_TARGET], &work.to, chunk.rows, chunk.columns);
    }
}

/* The weight or the bias as the kernels read it, in `room` if it is not like that. */
static const char *read_shared_row(const rows_job *job, char *const data[], int operand,
                                   char *room) {
    if (!data[operand] || is_ready(job->problem, operand)) return data[operand];
    mf_matrix to = in_room(job, room, job->problem->length);
    mf_matrix from = mf_last_axes(&job->problem->iteration, operand, data[operand]);
    mf_convert(job->set, &to, &from, 1, job->problem->length);
    return room;
}

mf_status mf_cpu_rows(const mf_context *context, mf_rows *problem, char *const data[],
                      int *threads) {
    mf_iteration *iteration = &problem->iteration;
    mf_simplify(iteration, 1);
    int last = iteration->rank++; /* the row becomes the last axis */
    iteration->sizes[last] = problem->length;
    for (int i = 0; i < MF_ROW_OPERANDS; i++)
        iteration->operands[i].strides[last] = problem->strides[i];
    int64_t row_bytes = problem->length * mf_types[problem->math].size;
    int64_t count = 1;
    for (int axis = 0; axis < last; axis++) count *= iteration->sizes[axis];
    bool all_ready = true;
    for (int i = 0; i < MF_ROW_OPERANDS; i++) all_ready &= !data[i] || is_ready(problem, i);

    const mf_tuning *tuning = mf_tuning_get();
    rows_job job = {.problem = problem, .set = mf_cpu_kernel_set(context, MF_ISA_BEST)};
    mf_iterator iterator = {
        iteration,       data,       mf_max(tuning->row_chunk_bytes / row_bytes, 1),
        problem->length, visit_rows, &job};
    const int64_t *source = iteration->operands[MF_SOURCE].strides;
    if (mf_abs(source[last]) > mf_abs(source[last - 1]))
        iterator.rows =
            mf_max(iterator.rows, mf_min(TRANSPOSED_ROWS, MOST_CHUNK_BYTES / row_bytes));
    iterator.rows = mf_min(iterator.rows, iteration->sizes[last - 1]);
    int64_t pace = problem->kind == MF_ROW_SOFTMAX ? tuning->function_cycles : tuning->norm_cycles;
    double cycles =
        (double)count * ((double)tuning->row_cycles + (double)row_bytes * (double)pace / 1024);
    *threads = (int)mf_min(mf_team_size(context, cycles), count);

    char *shared = NULL;
    if (!all_ready) {
        job.room_bytes = mf_round_up(iterator.rows * row_bytes, MF_CACHE_LINE);
        if ((double)job.room_bytes * *threads > (double)MF_MAX_ELEMENTS) *threads = 1;
        MF_TRY(mf_take_scratch(problem->function, context,
                               2 * (job.room_bytes * *threads + row_bytes), &job.scratch));
        shared = job.scratch + 2 * job.room_bytes * *threads;
    }
    job.weight = read_shared_row(&job, data, MF_WEIGHT, shared);
    job.bias = read_shared_row(&job, data, MF_BIAS, shared ? shared + row_bytes : NULL);
    iteration->operand_count = data[MF_RESIDUAL] ? MF_RESIDUAL + 1 : MF_RESIDUAL;
    mf_iterate(&context->executor, *threads, &iterator);
    if (job.scratch) mf_return_scratch(context, job.scratch);
    return MF_OK;
}
