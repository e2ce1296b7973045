/* The product kernels of one arithmetic. The build compiles this once for each, in each set. */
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

static void interleave(const mf_matrix *target, const mf_matrix *source, int64_t rows,
                       int64_t columns) {
    const mf_matrix to = *target;
    const mf_matrix from = *source;
    for (int64_t r = 0; r < rows; r += WORD_ELEMENTS) {
        for (int64_t j = 0; j < columns; j += LANES) {
            const char *first = from.data + r * from.row + j * from.column;
            bool whole = rows - r >= WORD_ELEMENTS && columns - j >= LANES;
            vector_bits words = whole ? gather_words(first, from.row, WORD_ELEMENTS, LANES)
                                      : gather_words(first, from.row, rows - r, columns - j);
            vector_store(to.data + r / WORD_ELEMENTS * to.row + j * 4, (vector)words);
        }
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
#elif ARITHMETIC == BF16_PAIRS
const mf_kernels IN_SET(bf16_pairs) = {
    .arithmetic = MF_BF16_PAIRS,
    .features = VECTOR_HAS_BF16_PAIRS,
    .factor = MF_BF16,
    .sum = MF_F32,
    SHAPE(1),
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
