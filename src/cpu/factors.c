#include "cpu/factors.h"

#include "cpu/convert.h"

#include <string.h>

enum { BUFFER_BYTES = 8192 };

/* Rows of elements as whole words. `to` has room for whole vectors. */
static void make_words(const mf_kernel_set *set, const mf_kernels *kernels, const mf_matrix *to,
                       const mf_matrix *from, int64_t rows, int64_t depth, bool offset) {
    if (!kernels->copy_bytes) {
        mf_convert(set, to, from, rows, depth);
        bool ragged = depth * to->column & (kernels->word - 1);
        for (int64_t r = 0; ragged && r < rows; r++) memset(mf_matrix_at(*to, r, depth).data, 0, 2);
        return;
    }
    mf_matrix bytes = *from;
    if (mf_types[from->dtype].size != to->column || from->column != to->column || from->flags) {
        mf_convert(set, to, from, rows, depth);
        bytes = *to;
    }
    bytes.dtype = offset ? MF_U8 : to->dtype;
    kernels->copy_bytes(to, &bytes, rows, depth * to->column);
}

void mf_copy_rows(const mf_kernel_set *set, const mf_kernels *kernels, const mf_matrix *to,
                  const mf_matrix *from, int64_t rows, int64_t depth) {
    make_words(set, kernels, to, from, rows, depth, mf_is_offset(kernels, from->dtype));
}

/* Words of several elements, from a b whose rows are contiguous. */
static void interleave_rows(const mf_kernel_set *set, const mf_kernels *kernels,
                            const mf_matrix *to, mf_matrix from, int64_t depth, int64_t columns) {
    _Alignas(MF_CACHE_LINE) char buffer[MF_STREAMED_DEPTH * MF_MAX_TILE_BYTES];
    if (from.dtype != kernels->factor || from.flags) {
        mf_matrix converted =
            mf_dense_matrix(buffer, columns * mf_types[kernels->factor].size, kernels->factor);
        mf_convert(set, &converted, &from, depth, columns);
        from = converted;
    }
    kernels->arrange(to, &from, depth, columns);
}

/* The same from any other b: its columns are made into words, which are transposed. */
static void transpose_words(const mf_kernel_set *set, const mf_kernels *kernels, mf_matrix to,
                            mf_matrix from, int64_t depth, int64_t columns) {
    _Alignas(MF_CACHE_LINE) char buffer[BUFFER_BYTES];
    int64_t size = mf_types[kernels->factor].size;
    int64_t word_elements = kernels->word / size;
    int64_t k = 0;
    to.column = kernels->word;
    if (from.dtype == kernels->factor && !from.flags && from.row == size) {
        k = depth / word_elements * word_elements;
        set->copy_32(&to, &(mf_matrix){from.data, kernels->word, from.column, MF_I32, 0},
                     k / word_elements, columns);
    }
    mf_matrix words = mf_dense_matrix(buffer, BUFFER_BYTES / kernels->panel, kernels->factor);
    for (; k < depth; k += words.row / size) {
        int64_t count = mf_min(words.row / size, depth - k);
        mf_matrix source = mf_transposed(mf_matrix_at(from, k, 0));
        mf_matrix target = mf_matrix_at(to, k / word_elements, 0);
        // NOLINTNEXTLINE(readability-suspicious-call-argument): b is transposed here
        make_words(set, kernels, &words, &source, columns, count, false);
        set->copy_32(&target, &(mf_matrix){buffer, kernels->word, words.row, MF_I32, 0},
                     mf_steps(kernels, count), columns);
    }
}

static void copy_panel(const mf_kernel_set *set, const mf_kernels *kernels, char *to,
                       const mf_matrix *from, int64_t depth, int64_t columns) {
    int64_t width = (int64_t)kernels->panel * kernels->size;
    mf_matrix words = mf_dense_matrix(to, width, kernels->factor);
    if (!kernels->arrange) {
        mf_convert(set, &words, from, depth, columns);
    } else if (mf_is_complex(kernels->factor)) {
        words.row = 2 * width;
        mf_convert(set, &words, from, depth, columns);
        mf_matrix turned = mf_dense_matrix(to + width, words.row, kernels->factor);
        kernels->arrange(&turned, &words, depth, columns);
    } else if (from->column == mf_types[from->dtype].size) {
        interleave_rows(set, kernels, &words, *from, depth, columns);
    } else {
        transpose_words(set, kernels, words, *from, depth, columns);
    }
}

void mf_copy_panels(const mf_kernel_set *set, const mf_kernels *kernels, char *to,
                    int64_t panel_bytes, const mf_matrix *from, int64_t depth, int64_t columns) {
    int64_t panel = kernels->panel;
    /* Contiguous rows are read across all the panels, and converted, a few at a time. */
    bool at_once = from->column != mf_types[from->dtype].size ||
                   (columns <= panel && from->dtype == kernels->factor && !from->flags);
    int64_t rows = at_once ? depth : MF_STREAMED_DEPTH;
    for (int64_t k = 0; k < depth; k += rows) {
        char *target = to + mf_steps(kernels, k) * panel * kernels->size;
        for (int64_t column = 0; column < columns; column += panel, target += panel_bytes) {
            mf_matrix source = mf_matrix_at(*from, k, column);
            copy_panel(set, kernels, target, &source, mf_min(rows, depth - k),
                       mf_min(panel, columns - column));
        }
    }
}

mf_panels mf_describe_panels(const mf_kernels *kernels, const mf_packed *packed, int64_t depth,
                             int64_t columns) {
    mf_panels panels = {
        .count = mf_divide_up(columns, kernels->panel),
        .next = packed->column * kernels->panel,
        .dtype = mf_stored_type(kernels, packed),
        .quantize = packed->quantize,
        .depth = mf_steps(kernels, depth),
        .block = packed->quantize == MF_QUANTIZE_INT4 ? packed->group_size : MF_TILE_BLOCK,
    };
    panels.fetch = mf_fetch_of(packed->n, packed->k, panels.dtype);
    return panels;
}

mf_panels mf_find_panels(const mf_kernels *kernels, const mf_packed *packed, const char *origin,
                         int64_t k, int64_t depth, int64_t column, int64_t columns) {
    mf_panels panels = mf_describe_panels(kernels, packed, depth, columns);
    panels.data = origin + column * packed->column;
    if (k)
        panels.data += mf_steps(kernels, k) / panels.block *
                       mf_packed_bytes(&panels, kernels->factor, packed->row, panels.block);
    return panels;
}
