/* One vector header's operations behind plain pointers, so that two headers can meet in a test. */
#pragma once

/* The operations that work lane by lane, on the first one to four of their operands. */
typedef enum lane_operation {
    OPERATION_SPLAT,
    OPERATION_MULTIPLY_ADD,
    OPERATION_ACCUMULATE,
    OPERATION_MAX,
    OPERATION_MIN,
    OPERATION_SELECT_LESS,
    OPERATION_SQRT,
    OPERATION_STORE_AROUND,
} lane_operation;

/* The operations on elements narrower than a lane, which take up to three vectors of operands. */
typedef enum narrow_operation {
    OPERATION_WIDEN_I8,
    OPERATION_WIDEN_U8,
    OPERATION_WIDEN_I16,
    OPERATION_WIDEN_U16,
    OPERATION_I8_TO_PAIRS,
    OPERATION_U8_TO_PAIRS,
    OPERATION_I8_TO_HALVES,
    OPERATION_FROM_F16,
    OPERATION_TO_F16,
    OPERATION_TO_BF16,
    OPERATION_HAS_NAN,
    OPERATION_LOOK_UP,
    OPERATION_NARROW_8,
    OPERATION_DOT_BYTE_PAIRS,
    OPERATION_DOT_PAIRS,
    OPERATION_DOT_QUADS,
    OPERATION_DOT_MATRICES,
    OPERATION_ZIP,
    OPERATION_DOT_BF16,
    OPERATION_MIN_HALVES,
    OPERATION_SUMS_TO_BF16,
    OPERATION_STORE_HALVES,
    OPERATION_INTERLEAVE_16,
    OPERATION_INTERLEAVE_8,
    OPERATION_STORE_BYTES,
} narrow_operation;

typedef struct vector_operations {
    int lanes;
    int element_bytes;
    void (*by_lane)(lane_operation operation, void *result, const void *four_vectors);
    void (*load_first)(void *result, const void *from, int count);
    void (*pad_quietly)(void *result, const void *value, int count);
    void (*load_bytes)(void *result, const void *from, int count); /* by the narrowest form */
    void (*store_first)(void *to, const void *value, int count);
    void (*swaps)(void *results, const void *value); /* a vector for each length of run */
    void (*transpose)(void *result, const void *rows);
    void (*sum_four)(void *sums, const void *four_vectors);
    void (*narrow)(narrow_operation operation, void *result, const void *operands); /* f32 only */
} vector_operations;

extern const vector_operations avx2_f32, avx2_f64, avx512_f32, avx512_f64, neon_f32, neon_f64;

/* The portable header, fused, at the same widths. */
extern const vector_operations portable_avx2_f32, portable_avx2_f64;
extern const vector_operations portable_avx512_f32, portable_avx512_f64;
extern const vector_operations portable_neon_f32, portable_neon_f64;
