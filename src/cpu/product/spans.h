/* Packs the factors of a product with block scales, as kernels/scaled_family.h takes them. */
#pragma once

#include "cpu/product/factors.h"
#include "kernels/scaled_family.h"

/* b is packed so many columns at a time, which stay in L1 while the rows pass. */
enum { MF_SPAN_COLUMNS = 64 };

/* The inputs that are summed before they are scaled. */
static inline int64_t mf_scaled_length(const mf_problem *problem) {
    return problem->block_scales.length ? problem->block_scales.length
                                        : problem->packed.coding.group_blocks * MF_CODE_BLOCK;
}

/* Whether the sums are multiplied by a's scales. Powers of two go into its words instead. */
static inline bool mf_scales_rows(const mf_problem *problem) {
    const mf_block_scales *scales = &problem->block_scales;
    return scales->length && scales->operands[0] &&
           problem->operands[scales->operands[0]].dtype == MF_F32;
}

/* Fetches a matrix into L2, if its rows or its columns are contiguous. */
MF_INLINE void mf_prefetch_matrix(mf_matrix matrix, int64_t rows, int64_t columns) {
    int64_t size = mf_types[matrix.dtype].size;
    if (matrix.column != size) {
        matrix = mf_transposed(matrix);
        mf_swap(&rows, &columns);
    }
    for (int64_t r = 0; matrix.column == size && r < rows; r++)
        for (int64_t line = 0; line < columns * size; line += MF_CACHE_LINE)
            __builtin_prefetch(matrix.data + r * matrix.row + line, 0, 2);
}

/* Packs the sweep's share of a: each span of every row in turn. */
void mf_pack_spans_of_a(const mf_part *part, const mf_sweep *sweep, char *to);

/* Packs the span at `k` of at most MF_SPAN_COLUMNS columns. It returns whether it is unusual. */
bool mf_pack_span_of_b(const mf_part *part, const mf_region *region, int64_t k, char *to);

/* Fetches what follows that span, or returns the memory that the tiles are to fetch for it. */
mf_memory_run mf_prefetch_after_span(const mf_part *part, const mf_region *region, int64_t k);

static inline mf_span_tail *mf_tail_of(const mf_family *family, char *spans, int64_t index) {
    return (mf_span_tail *)(spans + (index + 1) * mf_span_bytes(family) - MF_CACHE_LINE);
}
