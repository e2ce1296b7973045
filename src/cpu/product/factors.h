/* Finds a sweep's share of each factor, and packs a's.
 *
 * A family's packer may shift the bytes of a by 128, to give them the sign that its instruction
 * takes. Every sum is then wrong by what a row of nothing but 128s gives. The functions here that
 * compensate take that off again, and do nothing for any other a. */
#pragma once

#include "cpu/product/part.h"
#include "cpu/weights/format.h"

/* The rows of a and of sums that compensation needs beyond the product's own. */
MF_INLINE int mf_extra_rows(const mf_problem *problem, const mf_family *family) {
    return problem->operands[problem->left].dtype == family->shifted;
}

/* Whether a's elements lie as the family's words do. */
static inline bool mf_has_words(const mf_problem *problem, const mf_family *family) {
    const mf_operand *a = &problem->operands[problem->left];
    int64_t size = mf_types[family->factor].size;
    if (!mf_same_bits(a->dtype, family->factor) || a->flags || mf_extra_rows(problem, family))
        return false;
    return size == family->word || (a->column == size && problem->k * size % family->word == 0);
}

/* And whether those follow each other along k. */
static inline bool mf_has_contiguous_words(const mf_problem *problem, const mf_family *family) {
    const mf_operand *a = &problem->operands[problem->left];
    return mf_has_words(problem, family) && a->column == mf_types[a->dtype].size;
}

/* The sweep's share of a, from one of the region's rows on. */
static inline mf_matrix mf_share_of_a(const mf_part *part, const mf_sweep *sweep, int64_t row) {
    const mf_operand *a = &part->problem->operands[part->problem->left];
    mf_matrix whole =
        mf_matrix_of(a, part->region.origins[part->problem->left] + sweep->term * a->term);
    return mf_matrix_at(whole, part->region.row + row, sweep->k);
}

/* A region's share of a b that is not in panels. */
static inline mf_matrix mf_share_of_b(const mf_problem *problem, const mf_region *region,
                                      int64_t term, int64_t k) {
    const mf_operand *b = &problem->operands[problem->right];
    mf_matrix whole = mf_matrix_of(b, region->origins[problem->right] + term * b->term);
    return mf_matrix_at(whole, k, region->column);
}

/* The weight's own header, since a plan may run with another weight than the problem's. */
static inline const mf_packed *mf_header_of_b(const mf_region *region) {
    return (const mf_packed *)(region->origins[MF_B] - MF_PACKED_HEADER);
}

/* A region's share of a b that is in panels. */
static inline mf_panels mf_share_of_panels(const mf_part *part, const mf_region *region, int64_t k,
                                           int64_t depth) {
    const mf_family *family = part->schedule->family;
    mf_panels panels =
        mf_find_panels(part->schedule->set, family, &part->problem->packed, region->origins[MF_B],
                       k, depth, region->column, region->columns);
    if (family->unflushed) panels.least_exponent = mf_header_of_b(region)->least_exponent;
    return panels;
}

/* Where packed rows of a go, from one of the region's rows on. */
static inline mf_matrix mf_room_for_a(const mf_part *part, const mf_sweep *sweep, int64_t row) {
    const mf_family *family = part->schedule->family;
    const mf_partition *partition = &part->schedule->partition;
    mf_matrix room = mf_dense_matrix(part->shared_a ? part->shared_a : mf_area_of(part, MF_AREA_A),
                                     mf_words_row(family, sweep->depth), family->factor);
    if (!partition->keep_a && !part->shared_a) return room;
    room.data += mf_block_at(part, sweep->term, sweep->k) *
                 (part->shared_a ? part->problem->m : partition->rows) *
                 mf_words_row(family, mf_min(part->problem->k, partition->block));
    return mf_matrix_at(room, row + (part->shared_a ? part->region.row : 0), 0);
}

/* The bytes that one column of b takes in panels, along the block that starts at `k`. */
static inline int64_t mf_column_bytes(const mf_problem *problem, const mf_schedule *schedule,
                                      int64_t k) {
    return mf_steps(schedule->family, mf_min(problem->k - k, schedule->partition.block)) *
           schedule->family->size;
}

/* Where the panels of a region's block of b go. */
static inline char *mf_room_for_b(const mf_part *part, const mf_region *region, int64_t term,
                                  int64_t k) {
    if (!part->shared_b) return mf_area_of(part, MF_AREA_B);
    const mf_problem *problem = part->problem;
    int64_t columns = mf_round_up(problem->n, part->schedule->family->panel);
    return part->shared_b +
           mf_block_at(part, term, k) * columns * mf_column_bytes(problem, part->schedule, 0) +
           region->column * mf_column_bytes(problem, part->schedule, k);
}

/* Packs or expands the sweep's share of b into that room. */
void mf_pack_b(const mf_part *part, const mf_sweep *sweep);

/* Packs some rows of the sweep's share of a into that room. */
static inline mf_matrix mf_pack_a(const mf_part *part, const mf_sweep *sweep, int64_t row,
                                  int64_t rows) {
    mf_matrix from = mf_share_of_a(part, sweep, row);
    mf_matrix to = mf_room_for_a(part, sweep, row);
    mf_pack_rows(part->schedule->set, part->schedule->family, &to, &from, rows, sweep->depth);
    return to;
}

/* Finds the region's rows of a as words, followed by any extra ones, and returns their count. */
int64_t mf_find_rows(const mf_part *part, const mf_sweep *sweep, mf_matrix *words);

/* Compensates the sums of those rows, into `to`. It does nothing without extra rows. */
void mf_compensate_sums(const mf_part *part, const mf_matrix *to, const mf_matrix *sums);

/* Has a walk's chains start from the compensation for these panels of b. */
void mf_compensate_chains(const mf_part *part, const mf_tiling *tiling, const char *b,
                          mf_walk *walk);
