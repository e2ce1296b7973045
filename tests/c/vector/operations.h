/* One vector header's operations behind plain pointers, so that two headers can meet in a test. */
#pragma once

/* The operations that work lane by lane, on the first one to four of their operands. */
typedef enum lane_operation {
    OPERATION_SPLAT,
    OPERATION_MULTIPLY_ADD,
    OPERATION_MAX,
    OPERATION_MIN,
    OPERATION_SELECT_LESS,
    OPERATION_SQRT,
} lane_operation;

typedef struct vector_operations {
    int lanes;
    int element_bytes;
    void (*by_lane)(lane_operation operation, void *result, const void *four_vectors);
    void (*load_first)(void *result, const void *from, int count);
    void (*store_first)(void *to, const void *value, int count);
    void (*transpose)(void *result, const void *rows);
    void (*sum_four)(void *sums, const void *four_vectors);
} vector_operations;

extern const vector_operations avx2_f32, avx2_f64, avx512_f32, avx512_f64;

/* The portable header, fused, at the same widths. */
extern const vector_operations portable_avx2_f32, portable_avx2_f64;
extern const vector_operations portable_avx512_f32, portable_avx512_f64;
