/* Sums and maxima along one axis, in order, in f64 or i64. */
#include "cpu/elementwise/loops.h"

#include <math.h>

typedef struct reduction_job {
    const mf_kernel_set *set;
    mf_reduction op;
    bool whole, is_signed;
    int64_t length;
    int64_t strides[2]; /* of out and of the input along the axis, in bytes */
} reduction_job;

typedef struct progress {
    mf_wide value;
    int64_t place; /* of the largest */
} progress;

/* The first NaN is the largest of all. */
static bool is_larger(const reduction_job *job, mf_wide value, mf_wide largest) {
    if (job->whole)
        return job->is_signed ? value.integer > largest.integer : value.bits > largest.bits;
    return !isnan(largest.real) && !(value.real <= largest.real);
}

/* Leaves the running values in place of the elements. */
static void take_run(const reduction_job *job, progress *state, mf_wide *values, int64_t start,
                     int64_t count) {
    bool picks = job->op == MF_REDUCE_AMAX || job->op == MF_REDUCE_ARGMAX;
    for (int64_t i = 0; i < count; i++) {
        if (start + i == 0 || (picks && is_larger(job, values[i], state->value)))
            *state = (progress){values[i], start + i};
        else if (!picks && job->whole)
            state->value.bits += values[i].bits;
        else if (!picks)
            state->value.real += values[i].real;
        values[i] = state->value;
    }
}

static void reduce_line(const reduction_job *job, mf_matrix to, mf_matrix from) {
    mf_wide values[MF_WIDE_RUN];
    mf_matrix row = mf_wide_row(values, job->whole);
    progress state = {{0}, 0};
    to.column = job->strides[MF_TARGET];
    from.column = job->strides[MF_SOURCE];
    for (int64_t start = 0; start < job->length; start += MF_WIDE_RUN) {
        int64_t count = mf_min(job->length - start, MF_WIDE_RUN);
        mf_matrix source = mf_matrix_at(from, 0, start);
        mf_matrix target = mf_matrix_at(to, 0, start);
        mf_convert(job->set, &row, &source, 1, count);
        take_run(job, &state, values, start, count);
        if (job->op == MF_REDUCE_CUMSUM) mf_convert(job->set, &target, &row, 1, count);
    }
    if (job->op == MF_REDUCE_CUMSUM) return;
    if (job->op == MF_REDUCE_MEAN) state.value.real /= (double)job->length;
    if (job->op == MF_REDUCE_ARGMAX) state.value.integer = state.place;
    row = mf_wide_row(&state.value, job->whole || job->op == MF_REDUCE_ARGMAX);
    mf_convert(job->set, &to, &row, 1, 1);
}

static void visit(void *argument, mf_cursor *cursor, int member) {
    (void)member;
    mf_chunk chunk;
    while (mf_next_chunk(cursor, &chunk))
        for (int64_t j = 0; j < chunk.columns; j++)
            reduce_line(argument, mf_matrix_at(chunk.operands[MF_TARGET], 0, j),
                        mf_matrix_at(chunk.operands[MF_SOURCE], 0, j));
}

void mf_loop_reduction(const mf_context *context, mf_reduction op, const mf_tensor *out,
                       const mf_tensor *input, int axis) {
    reduction_job job = {
        .set = mf_cpu_kernel_set(context, MF_ISA_BEST),
        .op = op,
        .whole = mf_is_integer(input->dtype) && op != MF_REDUCE_MEAN,
        .is_signed = input->dtype != MF_U64,
        .length = input->sizes[axis],
        .strides = {mf_stride(out, axis) * mf_types[out->dtype].size,
                    mf_stride(input, axis) * mf_types[input->dtype].size},
    };
    /* The first element of each line. An empty input has no address to step from. */
    mf_tensor starts[2] = {*out, job.length ? *input : *out};
    starts[0].sizes[axis] = starts[1].sizes[axis] = 1;
    mf_visit_runs(context, &starts[0], 2, (const mf_tensor *[]){&starts[0], &starts[1]},
                  4 * (double)job.length + 100, visit, &job);
}
