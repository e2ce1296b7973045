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

/* Packs the sweep's share of a: each span of every row in turn. */
void mf_pack_spans_of_a(const mf_part *part, const mf_sweep *sweep, char *to);

/* Packs the span at `k` of at most MF_SPAN_COLUMNS columns. It returns whether it is unusual. */
bool mf_pack_span_of_b(const mf_part *part, const mf_region *region, int64_t k, char *to);

static inline mf_span_tail *mf_tail_of(const mf_family *family, char *spans, int64_t index) {
    return (mf_span_tail *)(spans + (index + 1) * mf_span_bytes(family) - MF_CACHE_LINE);
}
