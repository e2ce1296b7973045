/* Tensors in guarded memory, and their elements in row-major order. This code does its own index
 * arithmetic, so that it shares no fault with the library's. */
#pragma once

#include "guarded.h"
#include "types.h"

/* VALUES(1, 2) stands for two arguments: a count, and an array of that many doubles. */
#define VALUES(...) \
    (int)(sizeof((double[]){__VA_ARGS__}) / sizeof(double)), ((const double[]){__VA_ARGS__})

int64_t element_count(const mf_tensor *tensor);

/* A dense, row-major layout with no memory yet. */
mf_tensor dense_layout(mf_dtype dtype, int rank, const int64_t *sizes);

/* Any layout, with no memory yet. Elements share memory only if `may_repeat`. */
mf_tensor random_layout(mf_dtype dtype, int rank, const int64_t *sizes, bool may_repeat);

/* The bytes from the lowest element to the end of the highest. */
int64_t span_bytes(const mf_tensor *tensor);

/* Points a tensor at the memory that begins at `lowest`. */
void place_at(mf_tensor *tensor, char *lowest);

/* Gives a tensor a guarded block of its own, filled with `byte`. */
void place(mf_tensor *tensor, placement where, int byte);

/* A dense tensor with every element `value`. */
mf_tensor full(mf_dtype dtype, int rank, const int64_t *sizes, double value);

/* A dense tensor with the given elements. */
mf_tensor literal(mf_dtype dtype, int rank, const int64_t *sizes, int count, const double *values);

/* A dense tensor of random_real(), or of any integers. */
mf_tensor random_dense(mf_dtype dtype, int rank, const int64_t *sizes);

/* A view of `tensor` with the given shape, to which it must broadcast. */
mf_tensor broadcast(const mf_tensor *tensor, int rank, const int64_t *sizes);

/* A view of the real or the imaginary parts of a complex tensor. */
mf_tensor part_of(const mf_tensor *tensor, bool imaginary);

/* These write memory, whatever the flags say. fill_with draws both parts of a complex number. */
void fill(const mf_tensor *tensor, double value);
void fill_with(const mf_tensor *tensor, double (*draw)(void));

/* For types of up to 64 bits. */
void fill_with_random_bits(const mf_tensor *tensor);

/* The address of the element that is `index` in row-major order. */
char *element_at(const mf_tensor *tensor, int64_t index);

/* The negative of an integer element, as one of its own type in `room`. */
const char *wrapped_negative(mf_dtype dtype, const char *element, uint64_t *room);

/* The values, or their real parts, in temporary memory. These two honour MF_NEGATE. */
double *values_of(const mf_tensor *tensor);
uint64_t *integers_of(const mf_tensor *tensor);

/* A dense copy in temporary memory, with the same bits and the same values. */
mf_tensor snapshot(const mf_tensor *tensor);

/* Copies the bits of a dense tensor into one of the same shape. */
void restore(const mf_tensor *tensor, const mf_tensor *dense);

void assert_shape(const mf_tensor *tensor, int rank, const int64_t *sizes);

/* The real parts must be the given values, and any imaginary parts zero. */
void assert_values(const mf_tensor *tensor, int count, const double *values);
void assert_all(const mf_tensor *tensor, double value);

void assert_same_bits(const mf_tensor *actual, const mf_tensor *expected);

/* Notes a tensor's type, shape, strides and alignment. */
void note_tensor(const char *name, const mf_tensor *tensor);
