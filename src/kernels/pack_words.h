/* The packers of the families whose words have several elements. */
#pragma once

#include "kernels/interleave.h"

/* Words of `rows` rows each, for some steps of a strip: whole vectors, or `count` columns. */
MF_INLINE void interleave_strip(mf_matrix to, mf_matrix from, int64_t steps, int64_t rows,
                                int vectors, int64_t count) {
    for (; steps > 0; steps--, to.data += to.row, from.data += WORD_ELEMENTS * from.row) {
        MF_UNROLL
        for (int64_t v = 0; v < vectors; v++)
            vector_store(to.data + v * VECTOR_BYTES,
                         (vector)gather_words(from.data + v * (VECTOR_BYTES / WORD_ELEMENTS),
                                              from.row, rows, count));
    }
}

/* All the steps of a strip, of which the last may lack some rows. */
MF_INLINE void interleave_steps(mf_matrix to, mf_matrix from, int64_t rows, int vectors,
                                int64_t count) {
    int64_t steps = rows / WORD_ELEMENTS;
    interleave_strip(to, from, steps, WORD_ELEMENTS, vectors, count);
    if (rows % WORD_ELEMENTS)
        interleave_strip(mf_matrix_at(to, steps, 0), mf_matrix_at(from, steps * WORD_ELEMENTS, 0),
                         1, rows % WORD_ELEMENTS, vectors, count);
}

static void interleave(const mf_matrix *target, const mf_matrix *source, int64_t rows,
                       int64_t columns) {
    const int64_t panel = (int64_t)TILE_VECTORS * LANES;
    mf_matrix to = *target;
    mf_matrix from = *source;
    from.column = (int64_t)sizeof(real) / WORD_ELEMENTS;
    for (; columns >= panel; columns -= panel) {
        interleave_steps(to, from, rows, TILE_VECTORS, LANES);
        to = mf_matrix_at(to, 0, panel);
        from = mf_matrix_at(from, 0, panel);
    }
    for (; columns >= LANES; columns -= LANES, to.data += VECTOR_BYTES) {
        interleave_steps(to, from, rows, 1, LANES);
        from = mf_matrix_at(from, 0, LANES);
    }
    if (columns) interleave_steps(to, from, rows, 1, columns);
}

#if ARITHMETIC != I16_PAIRS

/* The last `bytes` of each row, at most the constant `most`, as whole words. */
MF_INLINE void pack_ends(mf_matrix to, mf_matrix from, int64_t rows, vector_bits flip, int bytes,
                         int most) {
    flip = (vector_bits)vector_load_bytes(&flip, bytes, most);
    int words = (bytes + (int)sizeof(real) - 1) & -(int)sizeof(real);
    for (; rows > 0; rows--, to.data += to.row, from.data += from.row)
        vector_store_bytes(to.data,
                           (vector)((vector_bits)vector_load_bytes(from.data, bytes, most) ^ flip),
                           words, most);
}

/* Rows of one or two bytes that follow each other, as words that do. It leaves the last few. */
MF_INLINE int64_t spread_rows(char *to, const char *from, int64_t rows, vector_bits flip,
                              int bytes) {
    int64_t r = 0;
    for (; r <= rows - LANES; r += LANES) {
        vector_bits words =
            bytes == 1 ? vector_widen_8(from + r, false) : vector_widen_16(from + 2 * r, false);
        vector_store(to + r * (int64_t)sizeof(real), (vector)(words ^ flip >> (32 - 8 * bytes)));
    }
    return r;
}

static void pack_rows(const mf_matrix *target, const mf_matrix *source, int64_t rows,
                      int64_t depth) {
    mf_matrix to = *target;
    mf_matrix from = *source;
    const vector_bits flip = (vector_bits){0} + (to.dtype == from.dtype ? 0 : 0x80808080);
    int64_t bytes = depth * (4 / WORD_ELEMENTS);
    if (to.row == bytes && from.row == bytes) {
        bytes *= rows;
        rows = 1;
    }
    if (bytes <= 2 && from.row == bytes && to.row == sizeof(real)) {
        int64_t done = spread_rows(to.data, from.data, rows, flip, (int)bytes);
        to = mf_matrix_at(to, done, 0);
        from = mf_matrix_at(from, done, 0);
        rows -= done;
    }
    const int64_t whole = (bytes - 1) & -VECTOR_BYTES;
    for (int64_t r = 0; whole && r < rows; r++) {
        char *row = to.data + r * to.row;
        const char *given = from.data + r * from.row;
        for (int64_t j = 0; j < whole; j += VECTOR_BYTES)
            vector_store(row + j, (vector)((vector_bits)vector_load(given + j) ^ flip));
    }
    to.data += whole;
    from.data += whole;
    if (bytes - whole <= VECTOR_BYTES / 4)
        pack_ends(to, from, rows, flip, (int)(bytes - whole), VECTOR_BYTES / 4);
    else
        pack_ends(to, from, rows, flip, (int)(bytes - whole), VECTOR_BYTES);
}

#endif
