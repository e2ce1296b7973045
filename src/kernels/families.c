/* The family of microkernels for one arithmetic. The build compiles this once for each, in each
 * set. */
#include "kernels/exponents.h"
#include "kernels/exports.h"
#include "kernels/microkernel.h"

#if ARITHMETIC != INTEGERS
#include "kernels/stream.h"
#endif
#if ARITHMETIC == REALS
#include "kernels/lone_dot.h"
#endif
#if ARITHMETIC == I16_PAIRS || ARITHMETIC == BF16_PAIRS || BYTE_WORDS
#include "kernels/pack_words.h"
#endif
#if FLOAT_SUMS || BYTE_WORDS
#include "kernels/axpy.h"
#endif

/* The members that every family has in the same way, for results of `parts` reals. */
#define COMMON(parts)                                                                  \
    .word = sizeof(real), .size = (parts) * sizeof(real), .lanes = LANES / (parts),    \
    .lane_shift = __builtin_ctz(LANES / (parts)), .tile_vectors = TILE_VECTORS,        \
    .panel = TILE_VECTORS * LANES / (parts),                                           \
    .tile_rows = {TALLEST_TILE(1), TALLEST_TILE(2), TALLEST_TILE(3), TALLEST_TILE(4)}, \
    .microkernels = microkernels, .dots = IN_ARITHMETIC(dots)
#define OR_TYPE(dtype) | MF_TYPE_BIT(dtype)
#define BY_SIZE(narrow, wide) (MF_REAL_BITS == 32 ? (narrow) : (wide))

#if ARITHMETIC == REALS

static void times_i(const mf_matrix *to, const mf_matrix *from, int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; r++) {
        real *restrict target = (real *)(to->data + r * to->row);
        const real *restrict source = (const real *)(from->data + r * from->row);
        for (int64_t j = 0; j < 2 * columns; j += 2) {
            target[j] = -source[j + 1];
            target[j + 1] = source[j];
        }
    }
}

const mf_family SIZED(real) = {
    .name = BY_SIZE("f32", "f64"),
    .types = BY_SIZE(MF_TYPE_BIT(MF_F32) EACH_NARROW_TYPE(OR_TYPE), MF_TYPE_BIT(MF_F64)),
    .half_types = 0 EACH_HALF_TYPE(OR_TYPE),
    .factor = BY_SIZE(MF_F32, MF_F64),
    .sum = BY_SIZE(MF_F32, MF_F64),
    COMMON(1),
    .lone_dot = lone_real_dot,
    .stream = stream,
    .axpy = axpy,
    .scaled = BY_SIZE(&IN_ARITHMETIC(scaled), NULL),
};

const mf_family SIZED(complex) = {
    .name = BY_SIZE("c64", "c128"),
    .types = MF_TYPE_BIT(BY_SIZE(MF_C64, MF_C128)),
    .factor = BY_SIZE(MF_C64, MF_C128),
    .sum = BY_SIZE(MF_C64, MF_C128),
    COMMON(2),
    .lone_dot = lone_complex_dot,
    .stream = stream,
    .times_i = times_i,
};

#elif ARITHMETIC == INTEGERS

const mf_family SIZED(integer) = {
    .name = BY_SIZE("i32", "i64"),
    .types = BY_SIZE(MF_TYPE_BIT(MF_U16) | MF_TYPE_BIT(MF_I32) | MF_TYPE_BIT(MF_U32),
                     MF_TYPE_BIT(MF_I64) | MF_TYPE_BIT(MF_U64)),
    .factor = BY_SIZE(MF_I32, MF_I64),
    .sum = BY_SIZE(MF_I32, MF_I64),
    COMMON(1),
};

#elif ARITHMETIC == BF16_FMA

const mf_family IN_SET(bf16_fma) = {
    .name = "bf16-fma",
    .factor = MF_BF16,
    .sum = MF_F32,
    COMMON(1),
    .stream = stream,
    .axpy = axpy,
};

#elif ARITHMETIC == I16_PAIRS

const mf_family IN_SET(i16_pairs) = {
    .name = "i16-pairs",
    .types = MF_TYPE_BIT(MF_I16) EACH_NARROW_TYPE(OR_TYPE),
    .factor = MF_I16,
    .sum = MF_I32,
    COMMON(1),
    .stream = stream,
    .pack_b = interleave,
};

#elif ARITHMETIC == BF16_PAIRS

const mf_family IN_SET(bf16_pairs) = {
    .name = "bf16-pairs",
    .features = VECTOR_HAS_BF16_PAIRS,
    .types = MF_TYPE_BIT(MF_BF16),
    /* FP8 is exact in bf16, but a packed weight would then be twice the size. */
    .copied_types = MF_TYPE_BIT(MF_F8_E4M3FN) | MF_TYPE_BIT(MF_F8_E5M2),
    .half_types = 0 EACH_HALF_TYPE(OR_TYPE),
    .factor = MF_BF16,
    .sum = MF_F32,
    COMMON(1),
    .stream = stream,
    .axpy = axpy,
    .pack_b = interleave,
    .pack_a = pack_rows,
    .scaled = &IN_ARITHMETIC(scaled),
    .unflushed = &IN_SET(bf16_fma),
    .least_exponent = least_exponent,
};

#else

#if ARITHMETIC == BYTE_MATRICES
const mf_family IN_SET(byte_matrices) = {
    .name = "byte-matrices",
    .features = VECTOR_HAS_QUADS | VECTOR_HAS_MATRICES,
#else
const mf_family IN_SET(byte_quads) = {
    .name = "byte-quads",
    .features = VECTOR_HAS_QUADS,
#endif
    .types = MF_TYPE_BIT(MF_I8),
    .factor = MF_I8,
    .shifted = VECTOR_SIGNED_QUADS ? MF_U8 : MF_I8,
    .sum = MF_I32,
    COMMON(1),
    .stream = stream,
    .axpy = axpy,
    .pack_b = interleave,
    .pack_a = pack_rows,
};

#endif
