/* Copies elements of one vector lane's size between layouts: it packs the factors, and gathers and
 * scatters the epilogue's tiles. */
#pragma once

#include "kernels/exports.h"
#include "kernels/vector/stepped.h"
#include "kernels/zip.h"

enum { REAL_BYTES = sizeof(real) };

MF_INLINE void copy_rows(mf_matrix to, mf_matrix from, int64_t rows, int64_t columns, bool splat) {
    int64_t whole = columns / LANES * VECTOR_BYTES;
    int rest = (int)(columns % LANES);
    for (int64_t r = 0; r < rows; r++) {
        char *target = to.data + r * to.row;
        const char *source = from.data + r * from.row;
        vector same = splat_word(source);
        for (int64_t offset = 0; offset < whole; offset += VECTOR_BYTES)
            vector_store(target + offset, splat ? same : vector_load(source + offset));
        if (!rest) continue;
        vector_mask mask = vector_first(rest);
        vector_store_first(target + whole, splat ? same : vector_load_first(source + whole, mask),
                           mask);
    }
}

/* Up to LANES x LANES elements, from contiguous columns to contiguous rows. */
MF_INLINE void transpose_square(char *to, int64_t to_row, const char *from, int64_t from_column,
                                int rows, int columns) {
    vector square[LANES];
    MF_UNROLL
    for (int j = 0; j < LANES; j++) {
        square[j] = rows == LANES ? vector_load(from) : vector_load_first(from, vector_first(rows));
        from = opaque(j + 1 < columns ? from + from_column : from);
    }
    vector_transpose(square);
    MF_UNROLL
    for (int i = 0; i < LANES; i++) {
        if (i >= rows) continue;
        if (columns == LANES)
            vector_store(to, square[i]);
        else
            vector_store_first(to, square[i], vector_first(columns));
        to = (char *)opaque(to + to_row);
    }
}

MF_INLINE void swap_axes(mf_matrix *to, mf_matrix *from, int64_t *rows, int64_t *columns) {
    mf_swap(rows, columns);
    *to = mf_transposed(*to);
    *from = mf_transposed(*from);
}

MF_INLINE void copy_elements(mf_matrix to, mf_matrix from, int64_t rows, int64_t columns) {
    /* The inner loop should be the longer. */
    if (columns < 8 && rows > columns) swap_axes(&to, &from, &rows, &columns);
    for (int64_t r = 0; r < rows; r++) {
        MF_UNROLL_BY_FOUR
        for (int64_t j = 0; j < columns; j++)
            memcpy(to.data + r * to.row + j * to.column, from.data + r * from.row + j * from.column,
                   REAL_BYTES);
    }
}

MF_INLINE void copy_transposing(mf_matrix to, mf_matrix from, int64_t rows, int64_t columns) {
    for (int64_t j = 0; j < columns; j += LANES) {
        for (int64_t i = 0; i < rows; i += LANES) {
            char *target = to.data + i * to.row + j * REAL_BYTES;
            const char *source = from.data + j * from.column + i * REAL_BYTES;
            if (i + LANES <= rows && j + LANES <= columns)
                transpose_square(target, to.row, source, from.column, LANES, LANES);
            else if (8 * mf_min(rows - i, columns - j) <= LANES) /* too thin for a square */
                copy_elements(mf_matrix_at(to, i, j), mf_matrix_at(from, i, j),
                              mf_min(rows - i, LANES), mf_min(columns - j, LANES));
            else
                transpose_square(target, to.row, source, from.column, (int)mf_min(rows - i, LANES),
                                 (int)mf_min(columns - j, LANES));
        }
    }
}

/* Whether a vector reaches enough elements of this stride to be worth its masks. */
MF_INLINE bool is_small_step(int64_t stride, int64_t columns) {
    return VECTOR_BYTES >= MF_CACHE_LINE && stride > REAL_BYTES && stride % REAL_BYTES == 0 &&
           2 * stride < VECTOR_BYTES && columns >= LANES;
}

/* Between contiguous rows and those with a small step. Zen 5 does not prefetch for masked moves. */
MF_INLINE void copy_stepping(mf_matrix to, mf_matrix from, int64_t rows, int64_t columns,
                             bool gathers) {
    enum { AHEAD = 1024 };
    const stepped_lanes lanes =
        find_stepped_lanes((int)((gathers ? from : to).column / REAL_BYTES));
    for (int64_t r = 0; r < rows; r++) {
        int64_t j = 0;
        for (; j + LANES / 2 <= columns; j += lanes.count) {
            char *target = mf_matrix_at(to, r, j).data;
            const char *source = mf_matrix_at(from, r, j).data;
            __builtin_prefetch((gathers ? source : target) + AHEAD);
            if (gathers)
                gather_stepped(target, source, &lanes);
            else
                spread_stepped(target, source, &lanes);
        }
        MF_NO_UNROLL
        for (; j < columns; j++)
            memcpy(mf_matrix_at(to, r, j).data, mf_matrix_at(from, r, j).data, REAL_BYTES);
    }
}

void SIZED(copy)(const mf_matrix *target, const mf_matrix *source, int64_t rows, int64_t columns) {
    mf_matrix to = *target;
    mf_matrix from = *source;
    if (to.column != REAL_BYTES && to.row == REAL_BYTES) swap_axes(&to, &from, &rows, &columns);
    /* A few columns that are filled from contiguous ones are each a row with a small step. */
    bool zips = columns <= MOST_ZIPPED && to.row == columns * REAL_BYTES && rows >= LANES;
    if (from.row == REAL_BYTES && (zips || (columns < 4 && is_small_step(to.row, rows))))
        swap_axes(&to, &from, &rows, &columns);
    bool dense = to.column == REAL_BYTES;
    /* A square costs the same however little of it is used. */
    bool fills_squares = mf_min(rows, LANES) * mf_min(columns, LANES) * 4 >= (int64_t)LANES * LANES;
    if (dense && from.column == REAL_BYTES)
        copy_rows(to, from, rows, columns, false);
    else if (dense && from.column == 0)
        copy_rows(to, from, rows, columns, true);
    else if (is_zipped(&from, &to, rows, columns))
        zip(&from, &to, rows, columns, true);
    else if (is_zipped(&to, &from, rows, columns))
        zip(&to, &from, rows, columns, false);
    else if (dense && from.row == REAL_BYTES && fills_squares)
        copy_transposing(to, from, rows, columns);
    else if (dense && is_small_step(from.column, columns))
        copy_stepping(to, from, rows, columns, true);
    else if (from.column == REAL_BYTES && is_small_step(to.column, columns))
        copy_stepping(to, from, rows, columns, false);
    else
        copy_elements(to, from, rows, columns);
}
