/* The passes for a few rows, which read b once and where it lies. */
#include "cpu/pass.h"
#include "cpu/schedule.h"

#include <string.h>

static bool has_offsets(const mf_block_work *work) {
    return mf_is_offset(work->schedule->kernels,
                        work->problem->operands[work->problem->left].dtype);
}

/* The pass's rows of a, as words. Rows with offsets are followed by one of nothing but offsets. */
static mf_matrix find_rows(const mf_block_work *work, const mf_sum_pass *pass) {
    if (!work->schedule->blocking.copy_a) return mf_part_of_a(work, pass, 0);
    mf_matrix a = mf_copy_of_a(work, pass, 0, work->region.rows);
    if (has_offsets(work)) memset(a.data + work->region.rows * a.row, 0x80, (size_t)a.row);
    return a;
}

/* Every sum is wrong by that last row's. */
static void cancel_offsets(const mf_block_work *work, const mf_matrix *to, const mf_matrix *sums) {
    mf_matrix excess = mf_matrix_at(*sums, work->region.rows, 0);
    excess.row = 0;
    mf_flip(&excess, MF_NEGATE, 1, work->region.columns);
    mf_add_sums(work->schedule->set, to, &excess, sums, work->region.rows, work->region.columns);
}

/* Two real rows for each complex one, whose dots with b are the real and the imaginary part. */
static mf_matrix split_complex_rows(const mf_block_work *work, const mf_sum_pass *pass,
                                    bool conjugate_b) {
    const mf_schedule *schedule = work->schedule;
    int64_t rows = work->region.rows;
    int64_t row = mf_words_row(schedule->kernels, pass->depth);
    mf_matrix a = mf_part_of_a(work, pass, 0);
    mf_matrix even =
        mf_dense_matrix(work->scratch + schedule->blocking.scratch.a, 2 * row, a.dtype);
    mf_matrix odd = mf_dense_matrix(even.data + row, 2 * row, a.dtype);
    if (!conjugate_b) a.flags ^= MF_CONJUGATE;
    mf_convert(schedule->set, &even, &a, rows, pass->depth);
    schedule->kernels->arrange(&odd, &even, rows, pass->depth);
    if (conjugate_b) mf_flip(&odd, MF_NEGATE, rows, pass->depth);
    return mf_dense_matrix(even.data, row, a.dtype);
}

void mf_pass_of_dots(const mf_block_work *work, const mf_sum_pass *pass) {
    const mf_problem *problem = work->problem;
    const mf_schedule *schedule = work->schedule;
    const mf_region *region = &work->region;
    mf_matrix b = mf_part_of_b(problem, region, pass->term, pass->k);
    int64_t parts = mf_is_complex(b.dtype) ? 2 : 1;
    mf_matrix a =
        parts == 2 ? split_complex_rows(work, pass, b.flags & MF_CONJUGATE) : find_rows(work, pass);

    mf_matrix strip = mf_scratch_sums(work, schedule->blocking.scratch.strip);
    mf_matrix out = mf_region_of(problem, MF_OUT, region);
    bool bare = !problem->stage_count &&
                mf_is_native(&problem->operands[MF_OUT], strip.dtype, region->columns);
    const mf_matrix *to = pass->to.data ? &pass->to : bare ? &out : &strip;
    const mf_matrix *sums = pass->total ? &strip : to;
    bool offsets = has_offsets(work);
    schedule->kernels->dots(&a, &b, offsets ? &strip : sums, parts * region->rows + offsets,
                            region->columns, parts * pass->depth);
    if (offsets) cancel_offsets(work, sums, &strip);
    if (pass->total) {
        mf_matrix total = mf_dense_matrix((char *)pass->total, strip.row, strip.dtype);
        mf_add_sums(schedule->set, to, &total, &strip, region->rows, region->columns);
    }
    if (to == &strip) mf_finish_sums(work, 0, region, &strip);
}

/* The kernel adds up the blocks itself, so the sums stay in the strip from pass to pass. */
void mf_pass_of_stream(const mf_block_work *work, const mf_sum_pass *pass) {
    const mf_schedule *schedule = work->schedule;
    const mf_region *region = &work->region;
    mf_matrix a = find_rows(work, pass);
    mf_panels b = mf_part_of_packed(work, region, pass->k, pass->depth);
    mf_matrix strip = mf_scratch_sums(work, schedule->blocking.scratch.strip);
    schedule->kernels->stream(&a, &b, &strip, region->rows + has_offsets(work), pass->total);
    if (pass->to.data) return;
    if (has_offsets(work)) cancel_offsets(work, &strip, &strip);
    mf_finish_sums(work, 0, region, &strip);
}
