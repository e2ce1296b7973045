/* Lays the factors out as the words that the kernels multiply. */
#pragma once

#include "cpu/machine.h"
#include "kernels/kernels.h"

/* Bytes of a are moved by 128 for kernels that take them with the other sign. */
static inline bool mf_is_offset(const mf_kernels *kernels, mf_dtype a) {
    return a == kernels->offset;
}

/* A b that is read along its rows is read this many at a time: about what the hardware prefetches.
 */
enum { MF_STREAMED_DEPTH = 16 };

/* Whether a matrix is too large to be in L2. */
static inline bool mf_is_far(int64_t rows, int64_t columns, mf_dtype dtype) {
    return rows * columns > mf_machine_get()->l2_bytes >>
           __builtin_ctz((unsigned)mf_types[dtype].size);
}

/* The flag for a b that is read once, or 0. AVX2's kernels read in one way only. */
static inline uint32_t mf_fetch_of(int64_t rows, int64_t columns, mf_dtype dtype) {
    if (!mf_is_far(rows, columns, dtype)) return 0;
    return mf_machine_get()->is_amd ? MF_FETCH_FEW : MF_FETCH_MANY;
}

/* The stride of copied rows of `depth` elements. The extra line holds their padding, and keeps them
 * out of each other's cache sets. */
static inline int64_t mf_words_row(const mf_kernels *kernels, int64_t depth) {
    return (depth * mf_types[kernels->factor].size + 2 * (int64_t)MF_CACHE_LINE - 1) &
           -MF_CACHE_LINE;
}

/* Copies rows of `depth` elements into rows of whole words. */
void mf_copy_rows(const mf_kernel_set *set, const mf_kernels *kernels, const mf_matrix *to,
                  const mf_matrix *from, int64_t rows, int64_t depth);

/* Copies `depth` rows of b into panels that are `panel_bytes` apart. A panel has a row of words for
 * each step, as wide as the fastest tile. */
void mf_copy_panels(const mf_kernel_set *set, const mf_kernels *kernels, char *to,
                    int64_t panel_bytes, const mf_matrix *from, int64_t depth, int64_t columns);

/* A packed weight is such panels for all of k, with the words' elements narrowed to this type. */
static inline mf_dtype mf_stored_type(const mf_kernels *kernels, const mf_packed *packed) {
    if (packed->quantize) return packed->quantize == MF_QUANTIZE_BF16 ? MF_BF16 : MF_I8;
    return packed->dtype == MF_U16 ? kernels->factor : packed->dtype;
}

/* The shape of the panels that hold `depth` of k and so many columns, with no address. */
mf_panels mf_describe_panels(const mf_kernels *kernels, const mf_packed *packed, int64_t depth,
                             int64_t columns);

/* The panels of a packed weight, whose elements are at `origin`, that hold `depth` of k and some
 * columns. They start at a block and at a panel. */
mf_panels mf_find_panels(const mf_kernels *kernels, const mf_packed *packed, const char *origin,
                         int64_t k, int64_t depth, int64_t column, int64_t columns);
