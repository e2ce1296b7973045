/* Takes each chunk through all the stages while it is in the first-level cache. An operand that the
 * kernels cannot read where it lies is first converted into a buffer. */
#include "core/step.h"
#include "cpu/elementwise/box.h"
#include "cpu/elementwise/elementwise.h"

enum {
    BUFFER_BYTES = 8192,
    LEAST_RECTANGLE = 2048, /* on Zen 5, one with fewer bytes does not repay its fixed cost */
};

typedef struct pointwise_job {
    const mf_pointwise *problem;
    const mf_kernel_set *set;
    mf_stage_kernel *kernel;
    mf_dtype held;    /* the type that the kernel reads: the stages' own, or a narrow one */
    mf_dtype made;    /* and that it writes: the same, or u8 */
    mf_dtype rounded; /* a narrower one that the inputs pass through first, if any */
    bool repeats;     /* the kernel takes one value for a whole row */
    bool boxed;       /* it sees each chunk, which is a box, as one row */
    bool fills_out;   /* out is no input, so it may hold one on its way to the kernel */
    bool bypasses;    /* out is written past the caches */
} pointwise_job;

/* It remembers its source, so that a broadcast is converted once for many chunks. */
typedef struct buffer {
    _Alignas(MF_CACHE_LINE) char bytes[BUFFER_BYTES];
    const char *source;
    int operand;
    uint32_t edges;
} buffer;

/* The type that the kernel takes an operand in. One value for a row keeps all its digits. */
static mf_dtype type_in_kernel(const pointwise_job *job, int operand, bool is_repeated) {
    if (operand == MF_TARGET) return job->made;
    return is_repeated && mf_is_narrow_float(job->held) ? job->problem->math : job->held;
}

/* For a matrix of rows of `columns`, or one row that stands for a box. */
static bool is_ready(const pointwise_job *job, int operand, const mf_matrix *matrix,
                     int64_t columns) {
    mf_dtype dtype = type_in_kernel(job, operand, false);
    return mf_same_bits(matrix->dtype, dtype) && (!job->rounded || operand == MF_TARGET) &&
           !matrix->flags &&
           (matrix->column == mf_types[dtype].size || columns == 1 ||
            (matrix->column == 0 && job->repeats));
}

/* An operand's part of a chunk, as the kernel sees it. */
typedef struct piece {
    mf_matrix matrix;
    int64_t rows, columns;
    bool is_matrix; /* or else only the box describes it */
    mf_box box;
} piece;

static void find_piece(piece *found, const pointwise_job *job, const mf_chunk *chunk, int operand) {
    const mf_iteration *iteration = &job->problem->iteration;
    found->matrix = chunk->operands[operand];
    found->rows = chunk->rows;
    found->columns = chunk->columns;
    found->is_matrix = true;
    if (!job->boxed) return;
    mf_begin_box(&found->box, &found->matrix);
    mf_add_axes(&found->box, iteration, chunk, operand, iteration->rank);
    found->matrix.column = found->box.strides[0];
    found->rows = 1;
    found->columns = found->box.count;
    found->is_matrix = found->box.rank == 1;
}

static bool is_ready_piece(const pointwise_job *job, int operand, const piece *part) {
    return part->is_matrix && is_ready(job, operand, &part->matrix, part->columns);
}

static mf_matrix buffer_matrix(buffer *room, mf_dtype dtype, int64_t columns) {
    return mf_dense_matrix(room->bytes, columns * mf_types[dtype].size, dtype);
}

static void read_piece(const pointwise_job *job, const mf_matrix *to, const piece *from) {
    if (from->is_matrix)
        mf_convert(job->set, to, &from->matrix, from->rows, from->columns);
    else
        mf_read_box(job->set, to->data, to->dtype, &from->box);
}

/* `spare` is free if the inputs are rounded, since then there is only one stage. If `*out` is
 * given, an operand may be copied there, and clears it: out's lines then come in beside the
 * operand's. */
static mf_matrix read_operand(const pointwise_job *job, const mf_chunk *chunk, int operand,
                              buffer *room, buffer *spare, const mf_matrix **out) {
    piece from;
    find_piece(&from, job, chunk, operand);
    if (is_ready_piece(job, operand, &from)) return from.matrix;
    bool is_repeated = job->repeats && from.is_matrix && (!from.matrix.column || from.columns == 1);
    if (*out && from.is_matrix && !is_repeated && (from.matrix.row || from.rows == 1) &&
        mf_abs(from.matrix.column) > (*out)->column) {
        const mf_matrix *place = *out;
        *out = NULL;
        read_piece(job, place, &from);
        return *place;
    }
    if (!from.matrix.row) from.rows = 1;
    if (is_repeated) from.columns = 1;
    mf_matrix to = buffer_matrix(room, type_in_kernel(job, operand, is_repeated), from.columns);
    if (room->source != from.matrix.data || room->operand != operand ||
        room->edges != chunk->edges) {
        bool rounds = job->rounded && job->rounded != from.matrix.dtype;
        mf_matrix first = rounds ? buffer_matrix(spare, job->rounded, from.columns) : to;
        read_piece(job, &first, &from);
        if (rounds) mf_convert(job->set, &to, &first, from.rows, from.columns);
    }
    room->source = from.matrix.data;
    room->operand = operand;
    room->edges = chunk->edges;
    if (from.rows == 1) to.row = 0;
    if (is_repeated) to.column = 0;
    return to;
}

static bool bypasses(const pointwise_job *job, const piece *out) {
    return job->bypasses && is_ready_piece(job, MF_TARGET, out);
}

static void write_values(const pointwise_job *job, const piece *out, const mf_matrix *values) {
    if (bypasses(job, out))
        job->set->write_around(out->matrix.data, values->data,
                               out->rows * out->columns * out->matrix.column);
    else if (out->is_matrix)
        mf_convert(job->set, &out->matrix, values, out->rows, out->columns);
    else
        mf_write_box(job->set, &out->box, values->data, values->dtype);
}

static void run_stages(const pointwise_job *job, const mf_chunk *chunk, const piece *out,
                       buffer buffers[4]) {
    const mf_pointwise *problem = job->problem;
    bool stores = !job->bypasses && is_ready_piece(job, MF_TARGET, out);
    buffer *last = &buffers[3];
    mf_matrix values = buffer_matrix(last, job->made, out->columns);
    const mf_matrix *free_out = stores && job->fills_out ? &out->matrix : NULL;
    mf_matrix from = read_operand(job, chunk, MF_SOURCE, &buffers[2], last, &free_out);
    for (int i = 0; i < problem->stage_count; i++) {
        const mf_stage *stage = &problem->stages[i];
        mf_matrix operands[2] = {from, from};
        if (stage->operand)
            operands[0] = read_operand(job, chunk, stage->operand, &buffers[0], last, &free_out);
        if (stage->second)
            operands[1] = read_operand(job, chunk, stage->second, &buffers[1], last, &free_out);
        mf_matrix to = values;
        if (stores && i == problem->stage_count - 1) {
            to.data = out->matrix.data;
            to.row = out->matrix.row;
        }
        job->kernel(stage, &to, &from, operands, out->rows, out->columns);
        from = values;
    }
    if (!stores) write_values(job, out, &values);
}

/* A box goes through a buffer only if neither end is a room already. */
static void run_copy(const pointwise_job *job, const mf_chunk *chunk, const piece *out,
                     buffer buffers[4]) {
    piece from;
    find_piece(&from, job, chunk, MF_SOURCE);
    mf_dtype dtype = out->matrix.dtype;
    if (!job->boxed || mf_is_dense_box(&from.box, from.box.dtype)) {
        write_values(job, out, &from.matrix);
    } else if (mf_is_dense_box(&out->box, dtype)) {
        read_piece(job, &out->matrix, &from);
    } else {
        mf_matrix values = buffer_matrix(buffers, dtype, from.columns);
        read_piece(job, &values, &from);
        write_values(job, out, &values);
    }
}

static void visit_chunks(void *argument, mf_cursor *cursor, int member) {
    (void)member;
    const pointwise_job *job = argument;
    buffer buffers[4];
    for (int i = 0; i < MF_COUNT(buffers); i++) buffers[i].source = NULL;
    mf_chunk chunk;
    while (mf_next_chunk(cursor, &chunk)) {
        piece out;
        find_piece(&out, job, &chunk, MF_TARGET);
        (job->problem->stage_count ? run_stages : run_copy)(job, &chunk, &out, buffers);
    }
    if (job->bypasses) mf_fence_writes();
}

/* An axis along which an input is contiguous, though out's is the last; or -1. */
static int transposed_axis(const mf_iteration *iteration) {
    int last = iteration->rank - 1;
    for (int i = MF_SOURCE; i < iteration->operand_count; i++) {
        const mf_layout *layout = &iteration->operands[i];
        int64_t size = mf_types[layout->dtype].size;
        for (int axis = last - 1; axis >= 0 && mf_abs(layout->strides[last]) > size; axis--)
            if (mf_abs(layout->strides[axis]) == size) return axis;
    }
    return -1;
}

static bool all_ready(const pointwise_job *job, int64_t columns) {
    const mf_iteration *iteration = &job->problem->iteration;
    for (int i = 0; i < iteration->operand_count; i++) {
        mf_matrix matrix = mf_last_axes(iteration, i, NULL);
        bool is_number = !matrix.row && !matrix.column && job->repeats;
        if (!is_number && !is_ready(job, i, &matrix, columns)) return false;
    }
    return true;
}

/* Whether every input has out's type. With `or_numbers`, apart from those of one element. */
static bool has_one_type(const mf_iteration *iteration, bool or_numbers) {
    for (int i = MF_SOURCE; i < iteration->operand_count; i++) {
        const mf_layout *input = &iteration->operands[i];
        bool is_number = input->span.high - input->span.low == mf_types[input->dtype].size;
        if (input->dtype != iteration->operands[MF_TARGET].dtype && !(or_numbers && is_number))
            return false;
    }
    return true;
}

/* The activations that are so cheap that converting apart from them would take longer. */
static bool has_half_kernel(mf_activation activation) {
    return activation == MF_ABS || activation == MF_RELU || activation == MF_RELU6 ||
           activation == MF_CLIP || activation == MF_LEAKY_RELU;
}

/* Narrow types stay narrow in memory where that changes no bit: 16-bit floats for one stage that
 * converts in registers, and integers where only a value's low bits count, or it cannot grow. */
static mf_dtype choose_held_type(const mf_pointwise *problem) {
    const mf_iteration *iteration = &problem->iteration;
    const mf_stage *first = &problem->stages[0];
    mf_dtype out = iteration->operands[MF_TARGET].dtype;
    if (!problem->stage_count)
        return mf_types[out].size >= mf_types[problem->math].size ? out : problem->math;
    if (mf_types[out].size > 2 || mf_is_fp8(out) || first->kind == MF_STAGE_FUNCTION ||
        problem->math != mf_types[out].accumulator)
        return problem->math;
    bool only_arithmetic = true;
    for (int i = 0; i < problem->stage_count; i++)
        only_arithmetic &= mf_is_arithmetic(problem->stages[i].kind);
    if (mf_is_integer(out) && only_arithmetic) return out;
    bool has_kernel = only_arithmetic || mf_is_integer(out) || has_half_kernel(first->activation);
    return has_kernel && problem->stage_count == 1 && has_one_type(iteration, only_arithmetic)
               ? out
               : problem->math;
}

/* An ordinary store first reads its line from memory. That is wasted on a dense out that is too
 * large to stay in the caches, unless it is an input too. */
static bool suits_bypassing(const pointwise_job *job, const mf_tuning *tuning) {
    const mf_iteration *iteration = &job->problem->iteration;
    mf_span span = iteration->operands[MF_TARGET].span;
    if (span.high - span.low < tuning->bypass_bytes) return false;
    int64_t columns = iteration->sizes[iteration->rank - 1];
    for (int i = 0; i < iteration->operand_count; i++) {
        mf_matrix matrix = mf_last_axes(iteration, i, NULL);
        if (i != MF_TARGET && job->problem->stage_count) continue;
        if (!is_ready(job, i, &matrix, columns) ||
            (iteration->sizes[iteration->rank - 2] > 1 && matrix.row != columns * matrix.column))
            return false;
    }
    return true;
}

/* Roughly what a KiB takes on one core. */
static int64_t estimate_cycles(const mf_pointwise *problem, const mf_tuning *tuning,
                               bool buffered) {
    int64_t cycles = problem->iteration.operand_count *
                     (buffered ? tuning->buffered_cycles : tuning->bare_cycles);
    for (int i = 0; i < problem->stage_count; i++)
        if (mf_is_costly(&problem->stages[i])) cycles += tuning->function_cycles;
    return cycles;
}

/* Chooses the kernel, and the types that it works in. */
static pointwise_job begin_job(const mf_context *context, const mf_pointwise *problem) {
    const mf_kernel_set *set = mf_cpu_kernel_set(context, MF_ISA_BEST);
    const mf_stage *first = &problem->stages[0];
    mf_dtype held = choose_held_type(problem);
    pointwise_job job = {problem, set, set->stages[problem->math], .held = held, .made = held};
    if (!problem->stage_count || first->kind != MF_STAGE_FUNCTION) {
        bool narrow_integers = mf_is_integer(held) && held != problem->math;
        if (narrow_integers) job.kernel = set->narrow_integer_stage;
        job.repeats = problem->stage_count && (narrow_integers || mf_types[held].kind == MF_FLOAT);
        return job;
    }
    job.kernel = held == MF_F32 ? set->function : mf_plain_function;
    if (mf_compares(first->function)) job.made = MF_U8;
    if (!mf_is_computed(first->function) && !mf_same_bits(first->common, held))
        job.rounded = first->common;
    return job;
}

/* A copy has no kernel to call, so any rectangle that is large enough will do. */
static bool needs_boxes(const pointwise_job *job, const mf_tuning *tuning, int row_axis) {
    const mf_iteration *iteration = &job->problem->iteration;
    int64_t rows = iteration->sizes[row_axis];
    int64_t columns = iteration->sizes[iteration->rank - 1];
    int64_t row_bytes = columns * mf_types[job->held].size;
    if (iteration->rank > 2 && rows * row_bytes < LEAST_RECTANGLE) return true;
    return rows > 1 && row_bytes < tuning->short_row_bytes &&
           (job->problem->stage_count || iteration->rank > 2);
}

int mf_cpu_pointwise(const mf_context *context, mf_pointwise *problem, char *const data[]) {
    mf_iteration *iteration = &problem->iteration;
    mf_simplify(iteration, 2);
    const mf_tuning *tuning = mf_tuning_get();
    pointwise_job job = begin_job(context, problem);
    int last = iteration->rank - 1;
    int across = transposed_axis(iteration);
    bool transposed = across >= 0;
    job.boxed = needs_boxes(&job, tuning, transposed ? across : last - 1);
    if (transposed && !job.boxed) mf_swap_axes(iteration, across, last - 1);
    int64_t rows = iteration->sizes[last - 1];
    int64_t columns = iteration->sizes[last];
    int64_t size = mf_types[job.held].size;
    bool in_place = false;
    for (int i = MF_SOURCE; i < iteration->operand_count; i++)
        in_place |= data[i] == data[MF_TARGET];
    job.bypasses = !transposed && !in_place && suits_bypassing(&job, tuning);
    job.fills_out = !transposed && !in_place && !job.rounded && job.made == job.held;
    bool buffered = transposed || job.boxed || problem->stage_count > 1 ||
                    (problem->stage_count && !all_ready(&job, columns));

    int shift = __builtin_ctzll((uint64_t)size);
    int64_t room =
        (buffered || (job.bypasses && problem->stage_count) ? BUFFER_BYTES
                                                            : tuning->bare_chunk_bytes) >>
        shift;
    mf_iterator iterator = {iteration,       data, 1, mf_min(columns, room), visit_chunks,
                            .argument = &job};
    int64_t extents[MF_MAX_RANK];
    if (job.boxed) {
        mf_shape_boxes(iteration, iteration->rank, room, extents);
        iterator.extents = extents;
    } else if (rows > 1) {
        /* One vector's height of a transposed input. On Zen 3, more is at least 25% slower. */
        if (transposed)
            iterator.columns = mf_min(columns, room / mf_min(rows, mf_max(job.set->f32->lanes, 8)));
        iterator.rows = room / iterator.columns;
    }
    int threads =
        mf_team_for_bytes(context, iteration, size, estimate_cycles(problem, tuning, buffered));
    mf_iterate(&context->executor, threads, &iterator);
    return threads;
}
