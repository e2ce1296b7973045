/* A line is the elements that differ only along the axis, and a chunk's columns are lines. f32 and
 * the narrow floats have a kernel. The other types, and running sums, take loops in f64 or i64. */
#include "cpu/elementwise/convert.h"
#include "cpu/elementwise/elementwise.h"
#include "cpu/elementwise/iterator.h"

#include <math.h>

/* The input comes first, so that the axes take its order. */
enum { INPUT, OUT, BUFFER_BYTES = MF_SUM_BLOCK * MF_SUM_CHAINS * 4, LONGEST_PIECE = 1 << 30 };

typedef struct reduction_job {
    const mf_kernel_set *set;
    mf_reduction reduction;
    bool picks, has_kernel;
    mf_dtype total;     /* f64 or i64 */
    uint64_t least;     /* of the integers */
    int64_t length;     /* of a line */
    int64_t strides[2]; /* along it */
} reduction_job;

/* What each addition loses is summed too. The first NaN is the largest of all. */
MF_INLINE void take_real(reduction_job job, mf_line_totals *totals, int64_t j, double *value,
                         int64_t place) {
    double so_far = totals->reals[j];
    if (job.reduction == MF_REDUCE_CUMSUM) {
        totals->reals[j] = *value += so_far;
    } else if (!job.picks) {
        double added = (totals->reals[j] += *value) - so_far;
        totals->errors[j] += (so_far - (totals->reals[j] - added)) + (*value - added);
    } else if (!(*value <= so_far) && !isnan(so_far)) {
        totals->reals[j] = *value;
        totals->places[j] = place;
    }
}

MF_INLINE void take_integer(reduction_job job, mf_line_totals *totals, int64_t j, uint64_t *value,
                            int64_t place) {
    if (!job.picks) {
        totals->integers[j] = *value += totals->integers[j];
    } else if (*value - job.least > totals->integers[j] - job.least) {
        totals->integers[j] = *value;
        totals->places[j] = place;
    }
}

MF_INLINE void take_wide(reduction_job job, mf_line_totals *restrict totals, void *restrict values,
                         int64_t start, int64_t count, int64_t lines) {
    for (int64_t i = 0; job.total == MF_F64 && i < count; i++)
        for (int64_t j = 0; j < lines; j++)
            take_real(job, totals, j, (double *)values + i * lines + j, start + i);
    for (int64_t i = 0; job.total != MF_F64 && i < count; i++)
        for (int64_t j = 0; j < lines; j++)
            take_integer(job, totals, j, (uint64_t *)values + i * lines + j, start + i);
}

static bool runs_across(const mf_matrix *from, int64_t lines) {
    return from->column == mf_types[from->dtype].size && lines >= MF_SUM_CHAINS;
}

static bool is_ready(const reduction_job *job, const mf_matrix *from, int64_t lines) {
    int64_t size = mf_types[from->dtype].size;
    return job->has_kernel && size > 1 && !from->flags &&
           (runs_across(from, lines) || (from->row == size && job->length >= MF_SUM_CHAINS));
}

static void clear_totals(const reduction_job *job, mf_line_totals *totals, int64_t lines) {
    double zero = job->length ? -0.0 : 0.0; /* minus zero changes no sum */
    for (int64_t j = 0; j < lines; j++) {
        totals->reals[j] = job->picks ? -INFINITY : zero;
        if (job->total != MF_F64) totals->integers[j] = job->picks ? job->least : 0;
        totals->places[j] = 0;
    }
}

static void find_totals(const reduction_job *job, mf_reduction reduction, mf_line_totals *totals,
                        mf_matrix to, mf_matrix from, int64_t lines) {
    clear_totals(job, totals, lines);
    _Alignas(MF_CACHE_LINE) char buffer[BUFFER_BYTES];
    mf_dtype dtype = job->has_kernel ? MF_F32 : job->total;
    mf_matrix piece = mf_dense_matrix(buffer, lines * mf_types[dtype].size, dtype);
    if (job->has_kernel && lines < MF_SUM_CHAINS)
        piece = mf_transposed(mf_dense_matrix(buffer, (int64_t)MF_SUM_BLOCK * 4, dtype));
    bool ready = is_ready(job, &from, lines);
    int64_t most = job->has_kernel ? MF_SUM_BLOCK : BUFFER_BYTES / piece.row;
    for (int64_t start = 0, count = 0; start < job->length; start += count) {
        count = mf_min(job->length - start, ready ? LONGEST_PIECE : most);
        mf_matrix source = mf_matrix_at(from, start, 0);
        mf_matrix target = mf_matrix_at(to, start, 0);
        if (!ready) mf_convert(job->set, &piece, &source, count, lines);
        if (job->has_kernel)
            job->set->reduce(reduction, totals, ready ? &source : &piece, start, count, lines);
        else if (lines == 1) /* so that the inner loop is the long one */
            take_wide(*job, totals, buffer, start, count, 1);
        else
            take_wide(*job, totals, buffer, start, count, lines);
        if (reduction == MF_REDUCE_CUMSUM) mf_convert(job->set, &target, &piece, count, lines);
    }
}

/* The kernel's sum may overflow on the way, and its maximum may be the wrong one of two zeros. */
static void mend_totals(const reduction_job *job, mf_line_totals *totals, mf_matrix to,
                        mf_matrix from, int64_t lines) {
    reduction_job wide = *job;
    wide.has_kernel = false;
    for (int64_t j = 0; j < lines; j++) {
        if (job->reduction == MF_REDUCE_AMAX && totals->reals[j] == 0) {
            find_totals(job, MF_REDUCE_ARGMAX, totals, to, from, lines);
            return;
        }
        if (job->picks || isfinite(totals->reals[j])) continue;
        mf_line_totals own;
        find_totals(&wide, job->reduction, &own, to, mf_matrix_at(from, 0, j), 1);
        totals->reals[j] = own.reals[0];
        totals->errors[j] = own.errors[0];
    }
}

static void reduce_lines(const reduction_job *job, mf_matrix to, mf_matrix from, int64_t lines) {
    _Alignas(MF_CACHE_LINE) mf_line_totals totals;
    find_totals(job, job->reduction, &totals, to, from, lines);
    if (job->reduction == MF_REDUCE_CUMSUM) return;
    if (job->has_kernel) mend_totals(job, &totals, to, from, lines);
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

/* The kernel's buffer must hold a block of each line. */
static int64_t most_lines(const reduction_job *job, const mf_matrix *from, int64_t lines) {
    if (is_ready(job, from, lines) || (!job->has_kernel && runs_across(from, lines)))
        return MF_MAX_LINES;
    return BUFFER_BYTES / 4 / mf_clamp(job->length, BUFFER_BYTES / 4 / MF_MAX_LINES, MF_SUM_BLOCK);
}

void mf_cpu_reduce(const mf_context *context, mf_reduction reduction, const mf_tensor *out,
                   const mf_tensor *input, int axis) {
    reduction_job job = {
        .set = mf_cpu_kernel_set(context, MF_ISA_BEST),
        .reduction = reduction,
        .picks = reduction == MF_REDUCE_AMAX || reduction == MF_REDUCE_ARGMAX,
        .has_kernel = mf_types[input->dtype].accumulator == MF_F32 && reduction != MF_REDUCE_CUMSUM,
        .total = mf_is_integer(input->dtype) && reduction != MF_REDUCE_MEAN ? MF_I64 : MF_F64,
        .least = input->dtype == MF_U64 ? 0 : (uint64_t)INT64_MIN,
        .length = input->sizes[axis],
        .strides = {mf_stride(input, axis) * mf_types[input->dtype].size,
                    mf_stride(out, axis) * mf_types[out->dtype].size},
    };
    /* The first element of each line. An empty input has no address to step from. */
    mf_tensor starts[2] = {job.length ? *input : *out, *out};
    starts[INPUT].sizes[axis] = starts[OUT].sizes[axis] = 1;
    mf_iteration iteration;
    char *data[2];
    mf_bind_tensors(&iteration, data, 2, (const mf_tensor *[]){starts, starts + 1});
    mf_simplify(&iteration, 2);
    int last = iteration.rank - 1;
    if (iteration.sizes[last] < mf_min(iteration.sizes[last - 1], MF_SUM_CHAINS / 2))
        mf_swap_axes(&iteration, last - 1, last);

    mf_matrix from = mf_last_axes(&iteration, INPUT, NULL);
    from.row = job.strides[INPUT];
    int64_t lines = iteration.sizes[last];
    const mf_tuning *tuning = mf_tuning_get();
    int threads = mf_team_for_bytes(context, &iteration, 4 * job.length + MF_CACHE_LINE,
                                    is_ready(&job, &from, lines) ? tuning->norm_cycles
                                                                 : tuning->function_cycles);
    int64_t share =
        mf_round_up(mf_divide_up(lines, threads), runs_across(&from, lines) ? MF_SUM_CHAINS : 1);
    mf_iterator iterator = {&iteration,  data,
                            1,           mf_min(most_lines(&job, &from, lines), share),
                            visit_lines, .argument = &job};
    mf_iterate(&context->executor, threads, &iterator);
}
