/* The product kernels of one arithmetic. The build compiles this once for each, in each set. */
#include "kernels/exponents.h"
#include "kernels/exports.h"
#include "kernels/tile.h"

#if ARITHMETIC != INTEGERS
#include "kernels/stream.h"
#endif
#if ARITHMETIC == REALS
#include "kernels/lone_dot.h"
#endif

/* The members that follow from the vector's shape, for results of `parts` reals. */
#define SHAPE(parts)                                                                   \
    .word = sizeof(real), .size = (parts) * sizeof(real), .lanes = LANES / (parts),    \
    .lane_shift = __builtin_ctz(LANES / (parts)), .tile_vectors = TILE_VECTORS,        \
    .panel = TILE_VECTORS * LANES / (parts),                                           \
    .tile_rows = {TALLEST_TILE(1), TALLEST_TILE(2), TALLEST_TILE(3), TALLEST_TILE(4)}, \
    .tiles = tiles
#define BY_SIZE(narrow, wide) (MF_REAL_BITS == 32 ? (narrow) : (wide))

#if ARITHMETIC == REALS

static void turn(const mf_matrix *to, const mf_matrix *from, int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; r++) {
        real *restrict target = (real *)(to->data + r * to->row);
        const real *restrict source = (const real *)(from->data + r * from->row);
        for (int64_t j = 0; j < 2 * columns; j += 2) {
            target[j] = -source[j + 1];
            target[j + 1] = source[j];
        }
    }
}

const mf_kernels SIZED(real) = {
    .arithmetic = BY_SIZE(MF_REAL_32, MF_REAL_64),
    .factor = BY_SIZE(MF_F32, MF_F64),
    .sum = BY_SIZE(MF_F32, MF_F64),
    SHAPE(1),
    .dots = IN_ARITHMETIC(dots),
    .lone_dot = lone_real_dot,
    .stream = stream,
};

const mf_kernels SIZED(complex) = {
    .arithmetic = BY_SIZE(MF_COMPLEX_32, MF_COMPLEX_64),
    .factor = BY_SIZE(MF_C64, MF_C128),
    .sum = BY_SIZE(MF_C64, MF_C128),
    SHAPE(2),
    .dots = IN_ARITHMETIC(dots),
    .lone_dot = lone_complex_dot,
    .stream = stream,
    .arrange = turn,
};

#elif ARITHMETIC == INTEGERS

const mf_kernels SIZED(integer) = {
    .arithmetic = BY_SIZE(MF_INTEGER_32, MF_INTEGER_64),
    .factor = BY_SIZE(MF_I32, MF_I64),
    .sum = BY_SIZE(MF_I32, MF_I64),
    SHAPE(1),
    .dots = IN_ARITHMETIC(dots),
};

#elif ARITHMETIC == BF16_FMA

const mf_kernels IN_SET(bf16_fma) = {
    .arithmetic = MF_BF16_PAIRS,
    .factor = MF_BF16,
    .sum = MF_F32,
    SHAPE(1),
    .dots = IN_ARITHMETIC(dots),
    .stream = stream,
};

#else

/* The words of `count` columns, from `rows` rows of elements and zeros for the rest. */
MF_INLINE vector_bits gather_words(const char *from, int64_t row, int64_t rows, int64_t count) {
    enum { ELEMENT_BYTES = 4 / WORD_ELEMENTS };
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
}

/* Words of `rows` rows each, for some steps of a strip: whole vectors, or one of `count` columns.
 */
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

static void interleave(const mf_matrix *target, const mf_matrix *source, int64_t rows,
                       int64_t columns) {
    int64_t steps = rows / WORD_ELEMENTS;
    bool whole_panel = columns == (int64_t)TILE_VECTORS * LANES;
    if (whole_panel) interleave_strip(*target, *source, steps, WORD_ELEMENTS, TILE_VECTORS, LANES);
    if (whole_panel && rows == steps * WORD_ELEMENTS) return;
    for (int64_t j = 0; j < columns; j += LANES) {
        mf_matrix to = *target;
        to.data += j * (int64_t)sizeof(real);
        mf_matrix from = mf_matrix_at(*source, 0, j);
        if (columns - j < LANES)
            interleave_strip(to, from, steps, WORD_ELEMENTS, 1, columns - j);
        else if (!whole_panel)
            interleave_strip(to, from, steps, WORD_ELEMENTS, 1, LANES);
        if (rows > steps * WORD_ELEMENTS)
            interleave_strip(mf_matrix_at(to, steps, 0),
                             mf_matrix_at(from, steps * WORD_ELEMENTS, 0), 1, rows % WORD_ELEMENTS,
                             1, columns - j);
    }
}

#if ARITHMETIC == I16_PAIRS
const mf_kernels IN_SET(i16_pairs) = {
    .arithmetic = MF_I16_PAIRS,
    .factor = MF_I16,
    .sum = MF_I32,
    SHAPE(1),
    .dots = IN_ARITHMETIC(dots),
    .stream = stream,
    .arrange = interleave,
};
#else
static void copy_bytes(const mf_matrix *target, const mf_matrix *source, int64_t rows,
                       int64_t columns) {
    const mf_matrix to = *target;
    const mf_matrix from = *source;
    const vector_bits flip = (vector_bits){0} + (to.dtype == from.dtype ? 0 : 0x80808080);
    const int64_t whole = (columns - 1) & -VECTOR_BYTES;
    const int rest = (int)(columns - whole);
    const vector_bits last_flip = (vector_bits)vector_load_bytes(&flip, rest, VECTOR_BYTES);
    for (int64_t r = 0; r < rows; r++) {
        char *row = to.data + r * to.row;
        const char *given = from.data + r * from.row;
        for (int64_t j = 0; j < whole; j += VECTOR_BYTES)
            vector_store(row + j, (vector)((vector_bits)vector_load(given + j) ^ flip));
        vector last = rest <= VECTOR_BYTES / 4
                          ? vector_load_bytes(given + whole, rest, VECTOR_BYTES / 4)
                          : vector_load_bytes(given + whole, rest, VECTOR_BYTES);
        vector_store(row + whole, (vector)((vector_bits)last ^ last_flip));
    }
}

#if ARITHMETIC == BF16_PAIRS
const mf_kernels IN_SET(bf16_pairs) = {
    .arithmetic = MF_BF16_PAIRS,
    .features = VECTOR_HAS_BF16_PAIRS,
    .factor = MF_BF16,
    .sum = MF_F32,
    SHAPE(1),
    .dots = IN_ARITHMETIC(dots),
    .stream = stream,
    .arrange = interleave,
    .copy_bytes = copy_bytes,
    .unflushed = &IN_SET(bf16_fma),
    .least_exponent = least_exponent,
};
#else
const mf_kernels IN_SET(byte_quads) = {
    .arithmetic = MF_BYTE_QUADS,
    .features = VECTOR_HAS_QUADS,
    .factor = MF_I8,
    .offset = VECTOR_SIGNED_QUADS ? MF_U8 : MF_I8,
    .sum = MF_I32,
    SHAPE(1),
    .dots = IN_ARITHMETIC(dots),
    .stream = stream,
    .arrange = interleave,
    .copy_bytes = copy_bytes,
};
#endif

#endif
#endif
