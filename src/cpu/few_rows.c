/* The passes for a few rows, which read b once and where it lies. */
#include "cpu/pass.h"
#include "cpu/schedule.h"

#include <string.h>

/* With columns of 256 bytes, many streams are a fifth slower than four on Ice Lake. */
enum { LONG_COLUMN_BYTES = 1024 };

static bool has_offsets(const mf_block_work *work) {
    return mf_is_offset(work->schedule->kernels,
                        work->problem->operands[work->problem->left].dtype);
}

/* The pass's rows of a, as words. Rows with offsets are followed by one of nothing but offsets. */
static mf_matrix find_rows(const mf_block_work *work, const mf_sum_pass *pass) {
    if (!work->schedule->blocking.copy_a) return mf_part_of_a(work, pass, 0);
    mf_matrix a = mf_copy_of_a(work, pass, 0, work->region.rows);
    if (has_offsets(work)) memset(a.data + work->region.rows * a.row, 0x80, (size_t)a.row);
    if (mf_quantization_of(work->problem) != MF_QUANTIZE_INT4) return a;
    for (int64_t r = 0; r < work->region.rows; r++)
        memset(mf_matrix_at(a, r, pass->depth).data, 0, MF_INT4_STEPS * sizeof(float));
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

/* Where a pass puts its sums: straight in their place, if nothing is left to do to them. */
static mf_matrix place_for_sums(const mf_block_work *work, const mf_sum_pass *pass) {
    const mf_problem *problem = work->problem;
    mf_matrix strip = mf_scratch_sums(work, work->schedule->blocking.scratch.strip);
    if (pass->total) return strip;
    if (pass->to.data) return pass->to;
    bool bare = !problem->stage_count &&
                mf_is_native(&problem->operands[MF_OUT], strip.dtype, work->region.columns);
    return bare ? mf_region_of(problem, MF_OUT, &work->region) : strip;
}

/* Does what is left to do to the sums in that place. */
static void deliver_sums(const mf_block_work *work, const mf_sum_pass *pass,
                         const mf_matrix *sums) {
    const mf_region *region = &work->region;
    mf_matrix to = *sums;
    if (pass->total) {
        to = place_for_sums(work, &(mf_sum_pass){.to = pass->to});
        mf_matrix total = mf_dense_matrix((char *)pass->total, sums->row, sums->dtype);
        mf_add_sums(work->schedule->set, &to, &total, sums, region->rows, region->columns);
    }
    if (to.data == work->scratch + work->schedule->blocking.scratch.strip)
        mf_finish_sums(work, 0, region, &to);
}

void mf_pass_of_dots(const mf_block_work *work, const mf_sum_pass *pass) {
    const mf_problem *problem = work->problem;
    const mf_schedule *schedule = work->schedule;
    const mf_region *region = &work->region;
    mf_matrix b = mf_part_of_b(problem, region, pass->term, pass->k);
    int64_t parts = mf_is_complex(b.dtype) && schedule->blocking.copy_a ? 2 : 1;
    mf_matrix a =
        parts == 2 ? split_complex_rows(work, pass, b.flags & MF_CONJUGATE) : find_rows(work, pass);

    mf_matrix strip = mf_scratch_sums(work, schedule->blocking.scratch.strip);
    mf_matrix sums = place_for_sums(work, pass);
    bool offsets = has_offsets(work);
    b.flags |= mf_fetch_of(problem->n, problem->k, b.dtype);
    if (pass->depth * b.row < LONG_COLUMN_BYTES) b.flags &= ~(uint32_t)MF_FETCH_MANY;
    schedule->dots(&a, &b, offsets ? &strip : &sums, parts * region->rows + offsets,
                   region->columns, parts * pass->depth);
    if (offsets) cancel_offsets(work, &sums, &strip);
    deliver_sums(work, pass, &sums);
}

/* Two rows of sums: the real parts of a's first row times b, and its imaginary parts times b. */
static void multiply_by_parts(const mf_kernels *kernels, const mf_matrix *a, const mf_matrix *b,
                              const mf_matrix *sums, int64_t columns, int64_t depth, bool adding) {
    int vectors = kernels->tile_rows[MF_MAX_TILE_VECTORS - 1] >= 2 ? MF_MAX_TILE_VECTORS
                                                                   : kernels->tile_vectors;
    int64_t width = (int64_t)vectors * kernels->lanes;
    for (int64_t column = 0; column < columns;) {
        width = mf_min(width, columns - column);
        mf_tile tile = {.depth = depth,
                        .a_row = kernels->word,
                        .a_step = a->column,
                        .b_step = b->row,
                        .c_row = sums->row,
                        .last_bytes = mf_last_bytes(kernels, width),
                        .count = (columns - column) / width,
                        .b_next = width * kernels->size,
                        .c_next = width * kernels->size};
        char *to = sums->data + column * kernels->size;
        mf_tile_extras extras;
        extras.start = adding ? to : NULL;
        extras.start_row = sums->row;
        extras.start_next = tile.c_next;
        extras.total = NULL;
        extras.scaled = false;
        extras.addend_count = extras.relu_place = extras.wanted_count = 0;
        kernels->tiles[mf_vector_count(kernels, width) - 1][1].full(
            &tile, a->data, b->data + column * kernels->size, to, &extras);
        column += tile.count * width;
    }
}

/* a @ b is real(a) @ b + i * (imag(a) @ b). */
void mf_pass_of_split(const mf_block_work *work, const mf_sum_pass *pass) {
    const mf_schedule *schedule = work->schedule;
    int64_t rows = work->region.rows;
    int64_t columns = work->region.columns;
    mf_matrix a = mf_part_of_a(work, pass, 0);
    mf_matrix b = mf_part_of_b(work->problem, &work->region, pass->term, pass->k);
    mf_matrix pairs = mf_scratch_sums(work, schedule->blocking.scratch.chain);
    for (int64_t k = 0; k < pass->depth; k += MF_STREAMED_DEPTH) {
        mf_matrix run = mf_matrix_at(b, k, 0);
        for (int64_t r = 0; r < rows; r++) {
            mf_matrix row = mf_matrix_at(a, r, k);
            mf_matrix pair = mf_matrix_at(pairs, 2 * r, 0);
            multiply_by_parts(schedule->kernels, &row, &run, &pair, columns,
                              mf_min(pass->depth - k, MF_STREAMED_DEPTH), k > 0);
        }
    }
    mf_matrix by_real = mf_dense_matrix(pairs.data, 2 * pairs.row, pairs.dtype);
    mf_matrix by_imaginary = mf_dense_matrix(pairs.data + pairs.row, by_real.row, pairs.dtype);
    if (b.flags) mf_flip(&pairs, MF_CONJUGATE, 2 * rows, columns);
    if (a.flags) mf_flip(&by_imaginary, MF_NEGATE, rows, columns);
    mf_matrix turned = mf_scratch_sums(work, schedule->blocking.scratch.strip);
    mf_matrix sums = place_for_sums(work, pass);
    schedule->kernels->arrange(&turned, &by_imaginary, rows, columns);
    mf_add_sums(schedule->set, &sums, &by_real, &turned, rows, columns);
    deliver_sums(work, pass, &sums);
}

/* The kernel adds up the blocks itself, so the sums stay in the strip from pass to pass. */
void mf_pass_of_stream(const mf_block_work *work, mf_sum_pass *pass) {
    const mf_schedule *schedule = work->schedule;
    const mf_region *region = &work->region;
    mf_matrix a = find_rows(work, pass);
    mf_panels b = mf_part_of_packed(work, region, pass->k, pass->depth);
    mf_matrix strip = mf_scratch_sums(work, schedule->blocking.scratch.strip);
    if (mf_flushes(work, pass))
        mf_keep_subnormals(pass, &a, region->rows, mf_packed_exponent(work));
    pass->kernels->stream(&a, &b, &strip, region->rows + has_offsets(work), pass->total);
    if (pass->to.data) return;
    if (has_offsets(work)) cancel_offsets(work, &strip, &strip);
    mf_finish_sums(work, 0, region, &strip);
}
