/* Takes each chunk through all the stages while it is in the first-level cache. An operand that the
 * kernels cannot read where it lies is first converted into a buffer. */
#include "cpu/elementwise/pointwise.h"

#include "cpu/elementwise/convert.h"
#include "cpu/elementwise/iterator.h"

enum {
    BUFFER_BYTES = 8192,
    BYPASS_BYTES = 12 << 20, /* of out: with its inputs, more than a 32 MiB cache holds */
    BARE_BYTES = 64 << 10,   /* in a chunk that needs no buffer: just enough to share out */
    SHORT_ROW_BYTES = 128,   /* shorter rows are joined up, so that vectors are full */
};

typedef struct pointwise_job {
    const mf_pointwise *problem;
    const mf_kernel_set *set;
    mf_dtype
        held;    /* the type in which kernels read and write: the stages' own, or a 16-bit float */
    bool joined; /* kernels see each chunk as one row */
    bool bypasses; /* out is written past the caches */
} pointwise_job;

/* It remembers its source, so that a broadcast is converted once for many chunks. */
typedef struct buffer {
    _Alignas(MF_CACHE_LINE) char bytes[BUFFER_BYTES];
    const char *source;
    int operand;
    int64_t rows, columns;
} buffer;

static bool repeats_in_kernel(const pointwise_job *job, const mf_matrix *matrix) {
    return matrix->column == 0 && !job->joined && job->problem->stage_count &&
           mf_types[job->held].kind == MF_FLOAT;
}

static bool is_ready(const pointwise_job *job, const mf_matrix *matrix, int64_t columns) {
    int64_t size = mf_types[job->held].size;
    return mf_same_bits(matrix->dtype, job->held) && !matrix->flags &&
           (matrix->column == size || columns == 1 || repeats_in_kernel(job, matrix)) &&
           (!job->joined || matrix->row == columns * size);
}

static mf_matrix buffer_matrix(const pointwise_job *job, buffer *room, int64_t columns) {
    return mf_dense_matrix(room->bytes, columns * mf_types[job->held].size, job->held);
}

static mf_matrix read_operand(const pointwise_job *job, const mf_chunk *chunk, int operand,
                              buffer *room) {
    const mf_matrix *from = &chunk->operands[operand];
    if (is_ready(job, from, chunk->columns)) return *from;
    int64_t rows = from->row || job->joined ? chunk->rows : 1;
    int64_t columns = repeats_in_kernel(job, from) ? 1 : chunk->columns;
    mf_matrix to = buffer_matrix(job, room, columns);
    if (room->source != from->data || room->operand != operand || room->rows != rows ||
        room->columns != columns)
        mf_convert(job->set, &to, from, rows, columns);
    room->source = from->data;
    room->operand = operand;
    room->rows = rows;
    room->columns = columns;
    if (rows == 1) to.row = 0;
    if (columns == 1) to.column = 0;
    return to;
}

static void write_around(const pointwise_job *job, const mf_chunk *chunk, const mf_matrix *values) {
    const mf_matrix *out = &chunk->operands[MF_TARGET];
    job->set->write_around(out->data, values->data, chunk->rows * chunk->columns * out->column);
}

static void run_stages(const pointwise_job *job, const mf_chunk *chunk, buffer buffers[4]) {
    const mf_pointwise *problem = job->problem;
    const mf_matrix *out = &chunk->operands[MF_TARGET];
    bool stores = !job->bypasses && is_ready(job, out, chunk->columns);
    mf_matrix values = buffer_matrix(job, &buffers[3], chunk->columns);
    mf_matrix from = read_operand(job, chunk, MF_SOURCE, &buffers[2]);
    for (int i = 0; i < problem->stage_count; i++) {
        const mf_stage *stage = &problem->stages[i];
        mf_matrix operands[2] = {from, from};
        if (stage->operand) operands[0] = read_operand(job, chunk, stage->operand, &buffers[0]);
        if (stage->second) operands[1] = read_operand(job, chunk, stage->second, &buffers[1]);
        const mf_matrix *to = stores && i == problem->stage_count - 1 ? out : &values;
        job->set->stages[problem->math](stage, to, &from, operands, job->joined ? 1 : chunk->rows,
                                        job->joined ? chunk->rows * chunk->columns
                                                    : chunk->columns);
        from = values;
    }
    if (job->bypasses)
        write_around(job, chunk, &values);
    else if (!stores)
        mf_convert(job->set, out, &values, chunk->rows, chunk->columns);
}

static void visit_stages(void *argument, mf_cursor *cursor, int member) {
    (void)member;
    const pointwise_job *job = argument;
    buffer buffers[4];
    for (int i = 0; i < MF_COUNT(buffers); i++) buffers[i].source = NULL;
    mf_chunk chunk;
    while (mf_next_chunk(cursor, &chunk)) run_stages(job, &chunk, buffers);
    if (job->bypasses) mf_fence_writes();
}

static void visit_cast(void *argument, mf_cursor *cursor, int member) {
    (void)member;
    const pointwise_job *job = argument;
    mf_chunk chunk;
    while (mf_next_chunk(cursor, &chunk)) {
        const mf_matrix *from = &chunk.operands[MF_SOURCE];
        if (job->bypasses)
            write_around(job, &chunk, from);
        else
            mf_convert(job->set, &chunk.operands[MF_TARGET], from, chunk.rows, chunk.columns);
    }
    if (job->bypasses) mf_fence_writes();
}

/* If an input is contiguous along some other axis than out, makes that axis the rows. */
static bool pair_with_transposed(mf_iteration *iteration) {
    int last = iteration->rank - 1;
    for (int i = MF_SOURCE; i < iteration->operand_count; i++) {
        const mf_layout *layout = &iteration->operands[i];
        int64_t size = mf_types[layout->dtype].size;
        for (int axis = last - 1; axis >= 0 && mf_abs(layout->strides[last]) > size; axis--) {
            if (mf_abs(layout->strides[axis]) != size) continue;
            mf_swap(&iteration->sizes[axis], &iteration->sizes[last - 1]);
            for (int j = 0; j < iteration->operand_count; j++)
                mf_swap(&iteration->operands[j].strides[axis],
                        &iteration->operands[j].strides[last - 1]);
            return true;
        }
    }
    return false;
}

static mf_matrix corner_of(const mf_iteration *iteration, int operand) {
    const mf_layout *layout = &iteration->operands[operand];
    const int64_t *strides = layout->strides + iteration->rank - 2;
    return (mf_matrix){NULL, strides[0], strides[1], layout->dtype, layout->flags};
}

static bool all_ready(const pointwise_job *job, int64_t columns) {
    const mf_iteration *iteration = &job->problem->iteration;
    for (int i = 0; i < iteration->operand_count; i++) {
        mf_matrix matrix = corner_of(iteration, i);
        if (!is_ready(job, &matrix, columns)) return false;
    }
    return true;
}

/* One stage of arithmetic on one 16-bit type converts in registers. */
static mf_dtype choose_held_type(const mf_pointwise *problem) {
    const mf_iteration *iteration = &problem->iteration;
    mf_dtype out = iteration->operands[MF_TARGET].dtype;
    if (!problem->stage_count)
        return mf_types[out].size >= mf_types[problem->math].size ? out : problem->math;
    if ((out != MF_BF16 && out != MF_F16) || problem->stage_count > 1 ||
        problem->stages[0].kind == MF_STAGE_ACTIVATION)
        return problem->math;
    for (int i = MF_SOURCE; i < iteration->operand_count; i++)
        if (iteration->operands[i].dtype != out) return problem->math;
    return out;
}

/* An ordinary store first reads its line from memory. That is wasted on a dense out that is too
 * large to stay in the caches, unless it is an input too. */
static bool suits_bypassing(const pointwise_job *job, char *const data[]) {
    const mf_iteration *iteration = &job->problem->iteration;
    mf_span span = iteration->operands[MF_TARGET].span;
    if (span.high - span.low < BYPASS_BYTES) return false;
    int64_t columns = iteration->sizes[iteration->rank - 1];
    pointwise_job dense = *job;
    dense.joined = iteration->sizes[iteration->rank - 2] > 1;
    for (int i = 0; i < iteration->operand_count; i++) {
        mf_matrix matrix = corner_of(iteration, i);
        if (i != MF_TARGET && data[i] == data[MF_TARGET]) return false;
        if ((i == MF_TARGET || !job->problem->stage_count) && !is_ready(&dense, &matrix, columns))
            return false;
    }
    return columns * mf_types[job->held].size >= SHORT_ROW_BYTES || dense.joined;
}

/* Roughly how long the problem takes on one core, from figures for Zen 3. */
static double estimate_cycles(const mf_pointwise *problem, int64_t size, bool buffered) {
    const mf_iteration *iteration = &problem->iteration;
    double per_byte = iteration->operand_count * (buffered ? 1.0 / 16 : 1.0 / 48);
    for (int i = 0; i < problem->stage_count; i++)
        if (problem->stages[i].kind == MF_STAGE_ACTIVATION &&
            problem->stages[i].activation != MF_RELU)
            per_byte += 0.25;
    double bytes = (double)size;
    for (int axis = 0; axis < iteration->rank; axis++) bytes *= (double)iteration->sizes[axis];
    return bytes * per_byte;
}

int mf_cpu_pointwise(const mf_context *context, mf_pointwise *problem, char *const data[]) {
    mf_iteration *iteration = &problem->iteration;
    mf_simplify(iteration, 2);
    bool transposed = pair_with_transposed(iteration);
    int64_t rows = iteration->sizes[iteration->rank - 2];
    int64_t columns = iteration->sizes[iteration->rank - 1];
    mf_dtype held = choose_held_type(problem);
    int64_t size = mf_types[held].size;
    pointwise_job job = {problem, mf_cpu_kernel_set(context, MF_ISA_BEST), held,
                         rows > 1 && columns * size < SHORT_ROW_BYTES, false};
    job.bypasses = !transposed && suits_bypassing(&job, data);
    bool buffered = transposed || problem->stage_count > 1 ||
                    (problem->stage_count && !all_ready(&job, columns));

    int shift = __builtin_ctzll((uint64_t)size);
    int64_t room =
        (buffered || (job.bypasses && problem->stage_count) ? BUFFER_BYTES : BARE_BYTES) >> shift;
    mf_iterator iterator = {
        iteration, data, 1, mf_min(columns, room), problem->stage_count ? visit_stages : visit_cast,
        &job};
    /* One vector's height of a transposed input. On Zen 3, taller chunks are 25% slower or worse.
     */
    if (transposed)
        iterator.columns = mf_min(columns, room / mf_min(rows, mf_max(job.set->f32->lanes, 8)));
    if (rows > 1) iterator.rows = room / iterator.columns;
    int threads = mf_team_size(context, estimate_cycles(problem, size, buffered));
    mf_iterate(&context->executor, threads, &iterator);
    return threads;
}
