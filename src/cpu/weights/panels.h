/* Packs the factors of a product into the words of a family of microkernels. */
#pragma once

#include "kernels/set.h"

/* If b is read by rows, it is so many at a time: about what the hardware prefetches. */
enum { MF_ROWWISE_DEPTH = 16 };

/* The stride of packed rows of `depth` elements. Short ones follow each other, so that they are
 * packed as one run. An extra line keeps long ones out of each other's cache sets. */
static inline int64_t mf_words_row(const mf_family *family, int64_t depth) {
    int64_t bytes = mf_steps(family, depth) * family->word;
    return bytes < 4 * (int64_t)MF_CACHE_LINE
               ? bytes
               : (bytes + 2 * (int64_t)MF_CACHE_LINE - 1) & -MF_CACHE_LINE;
}

static inline int64_t mf_panel_count(const mf_family *family, int64_t columns) {
    return (columns + family->panel - 1) >> __builtin_ctz((unsigned)family->panel);
}

/* Packs rows of `depth` elements of a into rows of whole words. */
void mf_pack_rows(const mf_kernel_set *set, const mf_family *family, const mf_matrix *to,
                  const mf_matrix *from, int64_t rows, int64_t depth);

/* Packs `depth` rows of b into panels that are `panel_bytes` apart. A panel has a row of words for
 * each step, as wide as the fastest tile. */
void mf_pack_panels(const mf_kernel_set *set, const mf_family *family, char *to,
                    int64_t panel_bytes, const mf_matrix *from, int64_t depth, int64_t columns);
