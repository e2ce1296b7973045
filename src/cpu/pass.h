/* One pass over a region, along a stretch of k. Each method has its own. */
#pragma once

#include "cpu/block.h"
#include "cpu/factors.h"

typedef struct mf_sum_pass {
    int64_t term, k, depth;
    const char *start; /* the chains so far, if the stretch begins inside a block */
    const char *total; /* the earlier blocks' sums, if they are to be added */
    mf_matrix to;      /* where the sums go; no data if they are final */
    /* For the tiles and the stream: the schedule's, until mf_keep_subnormals changes them. */
    const mf_kernels *kernels;
} mf_sum_pass;

void mf_pass_of_tiles(const mf_block_work *work, mf_sum_pass *pass);
void mf_pass_of_dots(const mf_block_work *work, const mf_sum_pass *pass);
void mf_pass_of_stream(const mf_block_work *work, mf_sum_pass *pass);
void mf_pass_of_split(const mf_block_work *work, const mf_sum_pass *pass);

/* A part of the working memory that holds sums. */
static inline mf_matrix mf_scratch_sums(const mf_block_work *work, int64_t offset) {
    const mf_schedule *schedule = work->schedule;
    return mf_dense_matrix(work->scratch + offset, schedule->blocking.sums_row,
                           schedule->kernels->sum);
}

/* The pass's part of a, from one of the region's rows on. */
static inline mf_matrix mf_part_of_a(const mf_block_work *work, const mf_sum_pass *pass,
                                     int64_t row) {
    const mf_operand *a = &work->problem->operands[work->problem->left];
    mf_matrix whole = {work->region.origins[work->problem->left] + pass->term * a->term, a->row,
                       a->column, a->dtype, a->flags};
    return mf_matrix_at(whole, work->region.row + row, pass->k);
}

/* A region's part of a b that is not packed. */
static inline mf_matrix mf_part_of_b(const mf_problem *problem, const mf_region *region,
                                     int64_t term, int64_t k) {
    const mf_operand *b = &problem->operands[problem->right];
    mf_matrix whole = {region->origins[problem->right] + term * b->term, b->row, b->column,
                       b->dtype, b->flags};
    return mf_matrix_at(whole, k, region->column);
}

/* The same for one that is. */
static inline mf_panels mf_part_of_packed(const mf_block_work *work, const mf_region *region,
                                          int64_t k, int64_t depth) {
    return mf_find_panels(work->schedule->kernels, &work->problem->packed, region->origins[MF_B], k,
                          depth, region->column, region->columns);
}

/* Where the copy of a goes, from one of the region's rows on. */
static inline mf_matrix mf_room_for_a(const mf_block_work *work, const mf_sum_pass *pass,
                                      int64_t row) {
    const mf_kernels *kernels = work->schedule->kernels;
    const mf_blocking *blocking = &work->schedule->blocking;
    mf_matrix room = mf_dense_matrix(work->scratch + blocking->scratch.a,
                                     mf_words_row(kernels, pass->depth), kernels->factor);
    if (!blocking->keep_a) return room;
    int64_t k = work->problem->k;
    int64_t block = pass->term * mf_divide_up(k, blocking->block) + pass->k / blocking->block;
    room.data += block * blocking->rows * mf_words_row(kernels, mf_min(k, blocking->block));
    return mf_matrix_at(room, row, 0);
}

/* Copies some rows of the pass's part of a to the working memory, as words. */
static inline mf_matrix mf_copy_of_a(const mf_block_work *work, const mf_sum_pass *pass,
                                     int64_t row, int64_t rows) {
    mf_matrix from = mf_part_of_a(work, pass, row);
    mf_matrix to = mf_room_for_a(work, pass, row);
    mf_copy_rows(work->schedule->set, work->schedule->kernels, &to, &from, rows, pass->depth);
    return to;
}

/* Whether the pass's kernels would take a subnormal number as zero. FP8's are normal in bf16. */
static inline bool mf_flushes(const mf_block_work *work, const mf_sum_pass *pass) {
    return pass->kernels->unflushed && pass->depth &&
           work->problem->operands[work->problem->right].dtype == MF_BF16;
}

/* From the weight's own header, since a plan may run with another weight than the problem's. */
static inline int mf_packed_exponent(const mf_block_work *work) {
    return ((const mf_packed *)(work->region.origins[MF_B] - MF_CACHE_LINE))->least_exponent;
}

/* Turns to kernels that keep subnormal numbers, if these rows of words need them against a b with
 * this least exponent. They stay for the rest of the block, whose chains may now hold one. */
static inline void mf_keep_subnormals(mf_sum_pass *pass, const mf_matrix *a, int64_t rows,
                                      int b_exponent) {
    const mf_kernels *kernels = pass->kernels;
    int64_t bytes = mf_steps(kernels, pass->depth) * kernels->word;
    if (mf_may_flush(kernels->least_exponent(a->data, a->row, rows, bytes), b_exponent))
        pass->kernels = kernels->unflushed;
}

static inline void mf_finish_sums(const mf_block_work *work, int first_stage,
                                  const mf_region *region, const mf_matrix *sums) {
    mf_finish_region(work->problem, work->schedule->set, first_stage, region, sums,
                     work->scratch + work->schedule->blocking.scratch.gathered);
}
