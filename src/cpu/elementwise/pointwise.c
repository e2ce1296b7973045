/* Takes each chunk through all the stages while it is in the first-level cache. An operand that the
 * kernels cannot read where it lies is first converted into a buffer. */
#include "core/step.h"
#include "cpu/elementwise/convert.h"
#include "cpu/elementwise/elementwise.h"
#include "cpu/elementwise/iterator.h"

enum { BUFFER_BYTES = 8192 };

typedef struct pointwise_job {
    const mf_pointwise *problem;
    const mf_kernel_set *set;
    mf_stage_kernel *kernel;
    mf_dtype held;    /* the type that the kernel reads: the stages' own, or a 16-bit float */
    mf_dtype made;    /* and that it writes: the same, or u8 */
    mf_dtype rounded; /* a narrower one that the inputs pass through first, if any */
    bool repeats;     /* the kernel takes one value for a whole row */
    bool joined;      /* it sees each chunk as one row */
    bool bypasses;    /* out is written past the caches */
} pointwise_job;

/* It remembers its source, so that a broadcast is converted once for many chunks. */
typedef struct buffer {
    _Alignas(MF_CACHE_LINE) char bytes[BUFFER_BYTES];
    const char *source;
    int operand;
    int64_t rows, columns;
} buffer;

static bool repeats_in_kernel(const pointwise_job *job, const mf_matrix *matrix) {
    return matrix->column == 0 && !job->joined && job->repeats;
}

static bool is_ready(const pointwise_job *job, int operand, const mf_matrix *matrix,
                     int64_t columns) {
    mf_dtype dtype = operand == MF_TARGET ? job->made : job->held;
    int64_t size = mf_types[dtype].size;
    return mf_same_bits(matrix->dtype, dtype) && (!job->rounded || operand == MF_TARGET) &&
           !matrix->flags &&
           (matrix->column == size || columns == 1 || repeats_in_kernel(job, matrix)) &&
           (!job->joined || matrix->row == columns * size);
}

static mf_matrix buffer_matrix(buffer *room, mf_dtype dtype, int64_t columns) {
    return mf_dense_matrix(room->bytes, columns * mf_types[dtype].size, dtype);
}

/* `spare` is free if the inputs are rounded, since then there is only one stage. */
static mf_matrix read_operand(const pointwise_job *job, const mf_chunk *chunk, int operand,
                              buffer *room, buffer *spare) {
    const mf_matrix *from = &chunk->operands[operand];
    if (is_ready(job, operand, from, chunk->columns)) return *from;
    int64_t rows = from->row || job->joined ? chunk->rows : 1;
    int64_t columns = repeats_in_kernel(job, from) ? 1 : chunk->columns;
    mf_matrix to = buffer_matrix(room, job->held, columns);
    if (room->source != from->data || room->operand != operand || room->rows != rows ||
        room->columns != columns) {
        mf_matrix source = *from;
        if (job->rounded && job->rounded != from->dtype) {
            source = buffer_matrix(spare, job->rounded, columns);
            mf_convert(job->set, &source, from, rows, columns);
        }
        mf_convert(job->set, &to, &source, rows, columns);
    }
    room->source = from->data;
    room->operand = operand;
    room->rows = rows;
    room->columns = columns;
    if (rows == 1) to.row = 0;
    if (columns == 1) to.column = 0;
    return to;
}

static void write_values(const pointwise_job *job, const mf_chunk *chunk, const mf_matrix *values) {
    const mf_matrix *out = &chunk->operands[MF_TARGET];
    if (job->bypasses)
        job->set->write_around(out->data, values->data, chunk->rows * chunk->columns * out->column);
    else
        mf_convert(job->set, out, values, chunk->rows, chunk->columns);
}

static void run_stages(const pointwise_job *job, const mf_chunk *chunk, buffer buffers[4]) {
    const mf_pointwise *problem = job->problem;
    const mf_matrix *out = &chunk->operands[MF_TARGET];
    bool stores = !job->bypasses && is_ready(job, MF_TARGET, out, chunk->columns);
    buffer *last = &buffers[3];
    mf_matrix values = buffer_matrix(last, job->made, chunk->columns);
    mf_matrix from = read_operand(job, chunk, MF_SOURCE, &buffers[2], last);
    for (int i = 0; i < problem->stage_count; i++) {
        const mf_stage *stage = &problem->stages[i];
        mf_matrix operands[2] = {from, from};
        if (stage->operand)
            operands[0] = read_operand(job, chunk, stage->operand, &buffers[0], last);
        if (stage->second) operands[1] = read_operand(job, chunk, stage->second, &buffers[1], last);
        const mf_matrix *to = stores && i == problem->stage_count - 1 ? out : &values;
        job->kernel(stage, to, &from, operands, job->joined ? 1 : chunk->rows,
                    job->joined ? chunk->rows * chunk->columns : chunk->columns);
        from = values;
    }
    if (!stores) write_values(job, chunk, &values);
}

static void visit_chunks(void *argument, mf_cursor *cursor, int member) {
    (void)member;
    const pointwise_job *job = argument;
    buffer buffers[4];
    for (int i = 0; i < MF_COUNT(buffers); i++) buffers[i].source = NULL;
    mf_chunk chunk;
    while (mf_next_chunk(cursor, &chunk)) {
        if (job->problem->stage_count)
            run_stages(job, &chunk, buffers);
        else
            write_values(job, &chunk, &chunk.operands[MF_SOURCE]);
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
            mf_swap_axes(iteration, axis, last - 1);
            return true;
        }
    }
    return false;
}

static bool all_ready(const pointwise_job *job, int64_t columns) {
    const mf_iteration *iteration = &job->problem->iteration;
    for (int i = 0; i < iteration->operand_count; i++) {
        mf_matrix matrix = mf_last_axes(iteration, i, NULL);
        if (!is_ready(job, i, &matrix, columns)) return false;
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
        !mf_is_arithmetic(problem->stages[0].kind))
        return problem->math;
    for (int i = MF_SOURCE; i < iteration->operand_count; i++)
        if (iteration->operands[i].dtype != out) return problem->math;
    return out;
}

/* An ordinary store first reads its line from memory. That is wasted on a dense out that is too
 * large to stay in the caches, unless it is an input too. */
static bool suits_bypassing(const pointwise_job *job, const mf_tuning *tuning, char *const data[]) {
    const mf_iteration *iteration = &job->problem->iteration;
    mf_span span = iteration->operands[MF_TARGET].span;
    if (span.high - span.low < tuning->bypass_bytes) return false;
    int64_t columns = iteration->sizes[iteration->rank - 1];
    pointwise_job dense = *job;
    dense.joined = iteration->sizes[iteration->rank - 2] > 1;
    for (int i = 0; i < iteration->operand_count; i++) {
        mf_matrix matrix = mf_last_axes(iteration, i, NULL);
        if (i != MF_TARGET && data[i] == data[MF_TARGET]) return false;
        if ((i == MF_TARGET || !job->problem->stage_count) &&
            !is_ready(&dense, i, &matrix, columns))
            return false;
    }
    return columns * mf_types[job->held].size >= tuning->short_row_bytes || dense.joined;
}

/* Roughly what a KiB takes on one core. */
static int64_t estimate_cycles(const mf_pointwise *problem, const mf_tuning *tuning,
                               bool buffered) {
    int64_t cycles = problem->iteration.operand_count *
                     (buffered ? tuning->buffered_cycles : tuning->bare_cycles);
    for (int i = 0; i < problem->stage_count; i++) {
        const mf_stage *stage = &problem->stages[i];
        if ((stage->kind == MF_STAGE_ACTIVATION && !mf_is_cheap_activation(stage->activation)) ||
            (stage->kind == MF_STAGE_FUNCTION && mf_is_computed(stage->function)))
            cycles += tuning->function_cycles;
    }
    return cycles;
}

/* Chooses the kernel, and the types that it works in. */
static pointwise_job begin_job(const mf_context *context, const mf_pointwise *problem) {
    const mf_kernel_set *set = mf_cpu_kernel_set(context, MF_ISA_BEST);
    const mf_stage *first = &problem->stages[0];
    mf_dtype held = choose_held_type(problem);
    pointwise_job job = {problem, set, set->stages[problem->math], .held = held, .made = held};
    if (!problem->stage_count || first->kind != MF_STAGE_FUNCTION) {
        job.repeats = problem->stage_count && mf_types[held].kind == MF_FLOAT;
        return job;
    }
    job.kernel = held == MF_F32 ? set->function : mf_plain_function;
    if (mf_compares(first->function)) job.made = MF_U8;
    if (!mf_is_computed(first->function) && !mf_same_bits(first->common, held))
        job.rounded = first->common;
    return job;
}

int mf_cpu_pointwise(const mf_context *context, mf_pointwise *problem, char *const data[]) {
    mf_iteration *iteration = &problem->iteration;
    mf_simplify(iteration, 2);
    bool transposed = pair_with_transposed(iteration);
    int64_t rows = iteration->sizes[iteration->rank - 2];
    int64_t columns = iteration->sizes[iteration->rank - 1];
    const mf_tuning *tuning = mf_tuning_get();
    pointwise_job job = begin_job(context, problem);
    int64_t size = mf_types[job.held].size;
    job.joined = rows > 1 && columns * size < tuning->short_row_bytes;
    job.bypasses = !transposed && suits_bypassing(&job, tuning, data);
    bool buffered = transposed || problem->stage_count > 1 ||
                    (problem->stage_count && !all_ready(&job, columns));

    int shift = __builtin_ctzll((uint64_t)size);
    int64_t room =
        (buffered || (job.bypasses && problem->stage_count) ? BUFFER_BYTES
                                                            : tuning->bare_chunk_bytes) >>
        shift;
    mf_iterator iterator = {iteration, data, 1, mf_min(columns, room), visit_chunks, &job};
    /* One vector's height of a transposed input. On Zen 3, more is at least 25% slower. */
    if (transposed)
        iterator.columns = mf_min(columns, room / mf_min(rows, mf_max(job.set->f32->lanes, 8)));
    if (rows > 1) iterator.rows = room / iterator.columns;
    int threads =
        mf_team_for_bytes(context, iteration, size, estimate_cycles(problem, tuning, buffered));
    mf_iterate(&context->executor, threads, &iterator);
    return threads;
}
