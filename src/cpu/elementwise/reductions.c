/* A line is the elements that differ only along the axis, and a chunk's columns are lines. f32 and
 * the narrow floats have kernels. The other types, and running sums, go across lines in f64 or i64.
 */
#include "cpu/elementwise/reductions.h"

#include "cpu/elementwise/convert.h"
#include "cpu/elementwise/iterator.h"

#include <math.h>

/* The input comes first, so that the axes take its order. */
enum { INPUT, OUT, BUFFER_BYTES = MF_SUM_BLOCK * MF_SUM_CHAINS * 4, LONGEST_PIECE = 1 << 30 };

typedef struct reduction_job {
    const mf_kernel_set *set;
    mf_reduction reduction;
    bool picks, in_place;
    mf_reduction_kernel *kernel;
    mf_dtype total;     /* f64 or i64 */
    uint64_t least;     /* of the integers */
    int64_t length;     /* of a line */
    int64_t strides[2]; /* along it */
} reduction_job;

/* What each addition loses is summed too. The first NaN is the largest of all. */
static void take_reals(const reduction_job *job, mf_line_totals *restrict totals,
                       double *restrict values, int64_t place, int64_t lines) {
    double *so_far = totals->reals;
    for (int64_t j = 0; j < lines; j++) {
        if (job->reduction == MF_REDUCE_CUMSUM) {
            values[j] = so_far[j] += values[j];
        } else if (!job->picks) {
            double sum = so_far[j] + values[j];
            double added = sum - so_far[j];
            totals->errors[j] += (so_far[j] - (sum - added)) + (values[j] - added);
            so_far[j] = sum;
        } else if (!(values[j] <= so_far[j]) && !isnan(so_far[j])) {
            so_far[j] = values[j];
            totals->places[j] = place;
        }
    }
}

static void take_integers(const reduction_job *job, mf_line_totals *restrict totals,
                          uint64_t *restrict values, int64_t place, int64_t lines) {
    for (int64_t j = 0; j < lines; j++) {
        if (!job->picks) {
            values[j] = totals->integers[j] += values[j];
        } else if (values[j] - job->least > totals->integers[j] - job->least) {
            totals->integers[j] = values[j];
            totals->places[j] = place;
        }
    }
}

static void take_through_buffer(const reduction_job *job, mf_line_totals *totals, mf_matrix to,
                                mf_matrix from, int64_t lines) {
    _Alignas(MF_CACHE_LINE) char buffer[BUFFER_BYTES];
    int64_t most = job->kernel ? MF_SUM_BLOCK : BUFFER_BYTES / 8 / lines;
    mf_matrix piece = job->kernel ? mf_dense_matrix(buffer, lines * 4, MF_F32)
                                  : mf_dense_matrix(buffer, lines * 8, job->total);
    if (job->kernel && lines < MF_SUM_CHAINS && job->length > lines)
        piece = mf_transposed(mf_dense_matrix(buffer, mf_min(job->length, most) * 4, MF_F32));
    for (int64_t start = 0; start < job->length; start += most) {
        int64_t count = mf_min(job->length - start, most);
        mf_matrix source = mf_matrix_at(from, start, 0);
        mf_matrix target = mf_matrix_at(to, start, 0);
        mf_convert(job->set, &piece, &source, count, lines);
        if (job->kernel) job->kernel(totals, &piece, start, count, lines);
        for (int64_t i = 0; !job->kernel && i < count; i++)
            if (job->total == MF_F64)
                take_reals(job, totals, mf_row_of(&piece, i), start + i, lines);
            else
                take_integers(job, totals, mf_row_of(&piece, i), start + i, lines);
        if (job->reduction == MF_REDUCE_CUMSUM) mf_convert(job->set, &target, &piece, count, lines);
    }
}

static void reduce_lines(const reduction_job *job, mf_matrix to, mf_matrix from, int64_t lines) {
    _Alignas(MF_CACHE_LINE) mf_line_totals totals;
    double zero = job->length ? -0.0 : 0.0; /* minus zero changes no sum */
    for (int64_t j = 0; j < mf_round_up(lines, MF_SUM_CHAINS); j++) {
        totals.reals[j] = job->picks ? -INFINITY : zero;
        if (job->total != MF_F64) totals.integers[j] = job->picks ? job->least : 0;
        totals.places[j] = 0;
    }
    if (!job->in_place) take_through_buffer(job, &totals, to, from, lines);
    for (int64_t start = 0; job->in_place && start < job->length; start += LONGEST_PIECE) {
        mf_matrix piece = mf_matrix_at(from, start, 0);
        job->kernel(&totals, &piece, start, mf_min(job->length - start, LONGEST_PIECE), lines);
    }
    if (job->reduction == MF_REDUCE_CUMSUM) return;
    for (int64_t j = 0; !job->picks && job->total == MF_F64 && j < lines; j++) {
        if (totals.errors[j] != 0 && isfinite(totals.errors[j]))
            totals.reals[j] += totals.errors[j];
        if (job->reduction == MF_REDUCE_MEAN) totals.reals[j] /= (double)job->length;
    }
    mf_matrix results = job->reduction == MF_REDUCE_ARGMAX
                            ? mf_dense_matrix((char *)totals.places, 0, MF_I64)
                            : mf_dense_matrix((char *)totals.reals, 0, job->total);
    mf_convert(job->set, &to, &results, 1, lines);
}

static void visit_lines(void *argument, mf_cursor *cursor, int member) {
    (void)member;
    const reduction_job *job = argument;
    mf_chunk chunk;
    while (mf_next_chunk(cursor, &chunk)) {
        for (int i = 0; i < 2; i++) chunk.operands[i].row = job->strides[i];
        reduce_lines(job, chunk.operands[OUT], chunk.operands[INPUT], chunk.columns);
    }
}

void mf_cpu_reduce(const mf_context *context, mf_reduction reduction, const mf_tensor *out,
                   const mf_tensor *input, int axis) {
    int64_t size = mf_types[input->dtype].size;
    reduction_job job = {
        .set = mf_cpu_kernel_set(context, MF_ISA_BEST),
        .reduction = reduction,
        .picks = reduction == MF_REDUCE_AMAX || reduction == MF_REDUCE_ARGMAX,
        .total = mf_is_integer(input->dtype) && reduction != MF_REDUCE_MEAN ? MF_I64 : MF_F64,
        .least = input->dtype == MF_U64 ? 0 : (uint64_t)INT64_MIN,
        .length = input->sizes[axis],
        .strides = {mf_stride(input, axis) * size,
                    mf_stride(out, axis) * mf_types[out->dtype].size},
    };
    if (mf_types[input->dtype].accumulator == MF_F32 && reduction != MF_REDUCE_CUMSUM)
        job.kernel = job.picks ? job.set->largest : job.set->sum;

    /* The first element of each line. An empty input has no address to step from. */
    mf_tensor starts[2] = {job.length ? *input : *out, *out};
    starts[INPUT].sizes[axis] = starts[OUT].sizes[axis] = 1;
    mf_iteration iteration;
    char *data[2];
    mf_bind_tensors(&iteration, data, &starts[OUT], 2, (const mf_tensor *[]){starts, starts + 1});
    mf_simplify(&iteration, 2);
    int last = iteration.rank - 1;
    if (iteration.sizes[last] < mf_min(iteration.sizes[last - 1], MF_SUM_CHAINS / 2))
        mf_swap_axes(&iteration, last - 1, last);
    int64_t lines = iteration.sizes[last];
    bool across = iteration.operands[INPUT].strides[last] == size && lines >= MF_SUM_CHAINS / 2;
    bool along = job.strides[INPUT] == size && job.length >= MF_SUM_CHAINS;
    job.in_place = job.kernel && size > 1 && !mf_value_flags(input) && (across || along);

    const mf_tuning *tuning = mf_tuning_get();
    int threads = mf_team_for_bytes(context, &iteration, 4 * job.length + MF_CACHE_LINE,
                                    job.in_place ? tuning->norm_cycles : tuning->function_cycles);
    int64_t most = job.in_place || (across && !job.kernel)
                       ? MF_MAX_LINES
                       : BUFFER_BYTES / 4 / mf_clamp(job.length, MF_SUM_CHAINS / 2, MF_SUM_BLOCK);
    int64_t share = mf_round_up(mf_divide_up(lines, threads), across ? MF_SUM_CHAINS : 1);
    mf_iterator iterator = {&iteration, data, 1, mf_min(most, share), visit_lines, &job};
    mf_iterate(&context->executor, threads, &iterator);
}
