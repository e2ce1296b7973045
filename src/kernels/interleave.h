/* Makes words of several elements from a b whose rows are contiguous. */
#pragma once

#include "kernels/arithmetic.h"

/* The words of `count` columns, from `rows` rows of elements and zeros for the rest. */
MF_INLINE vector_bits gather_words(const char *from, int64_t row, int64_t rows, int64_t count) {
    enum { ELEMENT_BYTES = 4 / WORD_ELEMENTS };
#ifdef VECTOR_HAS_INTERLEAVE
    vector loaded[4] = {0};
    MF_UNROLL
    for (int i = 0; i < WORD_ELEMENTS; i++)
        if (i < rows)
            loaded[i] = vector_load_bytes(from + i * row, (int)count * ELEMENT_BYTES,
                                          LANES * ELEMENT_BYTES);
    return ELEMENT_BYTES == 1 ? vector_interleave_8(loaded) : vector_interleave_16(loaded);
#else
    vector_bits words = {0};
    MF_UNROLL
    for (int i = 0; i < WORD_ELEMENTS; i++) {
        if (i >= rows) continue;
        const void *source = from + i * row;
        vector padded;
        if (count < LANES) {
            padded = vector_load_bytes(source, (int)count * ELEMENT_BYTES, LANES * ELEMENT_BYTES);
            source = &padded;
        }
        words |=
            (ELEMENT_BYTES == 1 ? vector_widen_8(source, false) : vector_widen_16(source, false))
            << (8 * ELEMENT_BYTES * i);
    }
    return words;
#endif
}
