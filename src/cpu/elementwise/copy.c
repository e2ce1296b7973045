/* Moves bits between layouts, where no vector kernel does. */
#include "cpu/elementwise/convert.h"

#include <string.h>

enum {
    SHORT_LOOP = 8, /* an inner loop with fewer turns gives way to a longer one */
    WORD_BYTES = 8,
    LONG_RUN_BYTES = 32 << 10,
    BAND_RUNS = 64, /* that the inner loop takes at a time, if it runs across the lines */
};

/* A run is one move of `size`, or two that overlap, the second from `last` on. */
MF_INLINE void copy_sized(mf_matrix to, mf_matrix from, int64_t rows, int64_t columns, size_t size,
                          bool twice, int64_t last) {
    for (int64_t r = 0; r < rows; r++) {
        char *target = to.data + r * to.row;
        const char *source = from.data + r * from.row;
        MF_UNROLL_BY_FOUR
        for (int64_t j = 0; j < columns; j++) {
            memcpy(target + j * to.column, source + j * from.column, size);
            if (twice) memcpy(target + j * to.column + last, source + j * from.column + last, size);
        }
    }
}

/* From elements of 1 or 2 bytes to contiguous ones. A core stores one thing in a cycle, and loads
 * several, so they are put together in words. */
MF_INLINE void gather_sized(mf_matrix to, mf_matrix from, int64_t rows, int64_t columns, int size) {
    const int side = WORD_BYTES / size;
    for (int64_t r = 0; r < rows; r++) {
        for (int64_t j = 0; j < columns; j += side) {
            int64_t first = mf_min(j, columns - side);
            const char *source = mf_matrix_at(from, r, first).data;
            uint64_t word = 0;
            MF_UNROLL
            for (int i = 0; i < side; i++) {
                uint64_t element = 0;
                memcpy(&element, source + i * from.column, (size_t)size);
                word |= element << 8 * size * i;
            }
            memcpy(to.data + r * to.row + first * size, &word, WORD_BYTES);
        }
    }
}

static void copy_band(mf_matrix to, mf_matrix from, int64_t rows, int64_t columns, int64_t bytes) {
    if (bytes <= 2 && to.column == bytes && columns * bytes >= WORD_BYTES) {
        if (bytes == 1)
            gather_sized(to, from, rows, columns, 1);
        else
            gather_sized(to, from, rows, columns, 2);
        return;
    }
    switch (bytes) {
    case 1: copy_sized(to, from, rows, columns, 1, false, 0); return;
    case 2: copy_sized(to, from, rows, columns, 2, false, 0); return;
    case 3: copy_sized(to, from, rows, columns, 2, true, 1); return;
    case 4: copy_sized(to, from, rows, columns, 4, false, 0); return;
    case 5 ... 7: copy_sized(to, from, rows, columns, 4, true, bytes - 4); return;
    case 8: copy_sized(to, from, rows, columns, 8, false, 0); return;
    case 9 ... 15: copy_sized(to, from, rows, columns, 8, true, bytes - 8); return;
    case 16: copy_sized(to, from, rows, columns, 16, false, 0); return;
    case 17 ... 32: copy_sized(to, from, rows, columns, 16, true, bytes - 16); return;
    case 33 ... 64: copy_sized(to, from, rows, columns, 32, true, bytes - 32); return;
    default: copy_sized(to, from, rows, columns, (size_t)bytes, false, 0);
    }
}

/* Transposes a square of 1- or 2-byte elements whose rows are words, by swapping its corners, and
 * then theirs. */
MF_INLINE void transpose_words(char *to, int64_t to_row, const char *from, int64_t from_column,
                               int size) {
    const int side = WORD_BYTES / size;
    uint64_t words[WORD_BYTES];
    MF_UNROLL
    for (int i = 0; i < side; i++) memcpy(&words[i], from + i * from_column, WORD_BYTES);
    MF_UNROLL
    for (int apart = side / 2; apart > 0; apart /= 2) {
        const int bits = 8 * size * apart;
        const uint64_t lower = UINT64_MAX / ((UINT64_C(1) << bits) + 1);
        MF_UNROLL
        for (int i = 0; i < side; i++) {
            if (i & apart) continue;
            uint64_t changes = (words[i] >> bits ^ words[i + apart]) & lower;
            words[i] ^= changes << bits;
            words[i + apart] ^= changes;
        }
    }
    MF_UNROLL
    for (int i = 0; i < side; i++) memcpy(to + i * to_row, &words[i], WORD_BYTES);
}

/* From contiguous columns to contiguous rows. Squares at the edges overlap the ones before. */
MF_INLINE void copy_transposing(mf_matrix to, mf_matrix from, int64_t rows, int64_t columns,
                                int size) {
    const int64_t side = WORD_BYTES / size;
    for (int64_t first = 0; first < columns; first += BAND_RUNS) {
        for (int64_t r = 0; r < rows; r += side) {
            for (int64_t j = first; j < mf_min(first + BAND_RUNS, columns); j += side) {
                int64_t row = mf_min(r, rows - side), column = mf_min(j, columns - side);
                transpose_words(to.data + row * to.row + column * size, to.row,
                                from.data + column * from.column + row * size, from.column, size);
            }
        }
    }
}

static bool runs_across(const mf_matrix *matrix) {
    return matrix->row && mf_abs(matrix->row) < mf_abs(matrix->column);
}

void mf_copy_runs(const mf_matrix *target, const mf_matrix *source, int64_t rows, int64_t columns,
                  int64_t bytes) {
    mf_matrix to = *target;
    mf_matrix from = *source;
    int64_t fewer = mf_min(rows, columns);
    bool transposes =
        bytes <= 2 && fewer * bytes >= WORD_BYTES &&
        ((to.column == bytes && from.row == bytes) || (to.row == bytes && from.column == bytes));
    if (fewer < SHORT_LOOP && !transposes ? rows > columns : runs_across(&to)) {
        to = mf_transposed(to);
        from = mf_transposed(from);
        mf_swap(&rows, &columns);
    }
    if (transposes && to.column == bytes) {
        if (bytes == 1)
            copy_transposing(to, from, rows, columns, 1);
        else
            copy_transposing(to, from, rows, columns, 2);
        return;
    }
    int64_t width = rows > 1 && (runs_across(&to) || runs_across(&from)) ? BAND_RUNS : columns;
    for (int64_t j = 0; j < columns; j += width)
        copy_band(mf_matrix_at(to, 0, j), mf_matrix_at(from, 0, j), rows,
                  mf_min(width, columns - j), bytes);
}

void mf_copy_bits(const mf_kernel_set *set, const mf_matrix *to, const mf_matrix *from,
                  int64_t rows, int64_t columns) {
    int size = mf_types[to->dtype].size;
    bool contiguous = to->column == size && from->column == size;
    /* The vector kernels would move each of many short rows through a mask, which is slower. And
     * memcpy writes a long one without reading its lines first. */
    int64_t bytes = columns * size;
    bool in_runs =
        contiguous && (bytes < MF_CACHE_LINE ? rows >= BAND_RUNS : bytes >= LONG_RUN_BYTES);
    if ((size == 4 || size == 8) && !in_runs)
        (size == 4 ? set->copy_32 : set->copy_64)(to, from, rows, columns);
    else if (contiguous)
        mf_copy_runs(to, from, rows, 1, bytes);
    else
        mf_copy_runs(to, from, rows, columns, size);
}
