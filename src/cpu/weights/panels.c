#include "cpu/weights/panels.h"

#include "cpu/elementwise/convert.h"

#include <string.h>

enum { BUFFER_BYTES = 8192 };

/* Rows of elements as whole words. */
static void make_words(const mf_kernel_set *set, const mf_family *family, const mf_matrix *to,
                       const mf_matrix *from, int64_t rows, int64_t depth, bool shifts) {
    mf_matrix bytes = *from;
    if (depth == 1) bytes.column = mf_types[from->dtype].size; /* a lone column has no stride */
    if (!family->pack_a) {
        mf_convert(set, to, &bytes, rows, depth);
        bool ragged = depth * to->column & (family->word - 1);
        for (int64_t r = 0; ragged && r < rows; r++) memset(mf_matrix_at(*to, r, depth).data, 0, 2);
        return;
    }
    if (mf_types[from->dtype].size != to->column || !mf_is_ready(from, from->dtype, depth)) {
        mf_convert(set, to, from, rows, depth);
        bytes = *to;
    }
    bytes.dtype = shifts ? MF_U8 : to->dtype; /* the packer shifts if the two types differ */
    family->pack_a(to, &bytes, rows, depth);
}

void mf_pack_rows(const mf_kernel_set *set, const mf_family *family, const mf_matrix *to,
                  const mf_matrix *from, int64_t rows, int64_t depth) {
    make_words(set, family, to, from, rows, depth, from->dtype == family->shifted);
}

/* Words of several elements, from a b whose rows are contiguous but must be converted. */
static void interleave_rows(const mf_kernel_set *set, const mf_family *family, const mf_matrix *to,
                            const mf_matrix *from, int64_t depth, int64_t columns) {
    _Alignas(MF_CACHE_LINE) char buffer[MF_ROWWISE_DEPTH * MF_MAX_TILE_BYTES];
    mf_matrix room =
        mf_dense_matrix(buffer, columns * mf_types[family->factor].size, family->factor);
    mf_convert(set, &room, from, depth, columns);
    family->pack_b(to, &room, depth, columns);
}

/* The same from any other b: its columns are made into words, which are transposed. */
static void transpose_words(const mf_kernel_set *set, const mf_family *family, mf_matrix to,
                            mf_matrix from, int64_t depth, int64_t columns) {
    _Alignas(MF_CACHE_LINE) char buffer[BUFFER_BYTES];
    int64_t size = mf_types[family->factor].size;
    int64_t word_elements = family->word / size;
    int64_t k = 0;
    to.column = family->word;
    if (from.dtype == family->factor && !from.flags && from.row == size) {
        k = depth / word_elements * word_elements;
        set->copy_32(&to, &(mf_matrix){from.data, family->word, from.column, MF_I32, 0},
                     k / word_elements, columns);
    }
    mf_matrix words = mf_dense_matrix(buffer, BUFFER_BYTES / family->panel, family->factor);
    for (; k < depth; k += words.row / size) {
        int64_t count = mf_min(words.row / size, depth - k);
        mf_matrix source = mf_transposed(mf_matrix_at(from, k, 0));
        mf_matrix target = mf_matrix_at(to, k / word_elements, 0);
        // NOLINTNEXTLINE(readability-suspicious-call-argument): b is transposed here
        make_words(set, family, &words, &source, columns, count, false);
        set->copy_32(&target, &(mf_matrix){buffer, family->word, words.row, MF_I32, 0},
                     mf_steps(family, count), columns);
    }
}

static void pack_panel(const mf_kernel_set *set, const mf_family *family, char *to,
                       const mf_matrix *from, int64_t depth, int64_t columns) {
    int64_t width = (int64_t)family->panel * family->size;
    mf_matrix words = mf_dense_matrix(to, width, family->factor);
    if (family->times_i) {
        words.row = 2 * width;
        mf_convert(set, &words, from, depth, columns);
        mf_matrix turned = mf_dense_matrix(to + width, words.row, family->factor);
        family->times_i(&turned, &words, depth, columns);
    } else if (!family->pack_b) {
        mf_convert(set, &words, from, depth, columns);
    } else if (from->column == mf_types[from->dtype].size) {
        interleave_rows(set, family, &words, from, depth, columns);
    } else {
        transpose_words(set, family, words, *from, depth, columns);
    }
}

void mf_pack_panels(const mf_kernel_set *set, const mf_family *family, char *to,
                    int64_t panel_bytes, const mf_matrix *from, int64_t depth, int64_t columns) {
    int64_t panel = family->panel;
    /* Contiguous rows are read across all the panels, and converted, a few at a time. */
    bool ready = mf_is_ready(from, family->factor, columns);
    bool at_once = ready ? columns <= panel : from->column != mf_types[from->dtype].size;
    int64_t rows = at_once ? depth : MF_ROWWISE_DEPTH;
    for (int64_t k = 0; k < depth; k += rows) {
        char *target = to + mf_steps(family, k) * panel * family->size;
        if (ready && family->pack_b) {
            mf_matrix words = {target, panel * family->size, mf_over(panel_bytes, family->panel),
                               family->factor, 0};
            mf_matrix source = mf_matrix_at(*from, k, 0);
            family->pack_b(&words, &source, mf_min(rows, depth - k), columns);
            continue;
        }
        for (int64_t column = 0; column < columns; column += panel, target += panel_bytes) {
            mf_matrix source = mf_matrix_at(*from, k, column);
            pack_panel(set, family, target, &source, mf_min(rows, depth - k),
                       mf_min(panel, columns - column));
        }
    }
}
