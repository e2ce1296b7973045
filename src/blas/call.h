/* States a product as a call of mf_product. It is all inline, so that a routine's arguments go
 * from their registers straight into the tensors: a copy on the way costs 15 ns on Zen 5. */
#pragma once

#include "blas/product.h"

/* The arguments of mf_product. */
typedef struct mf_blas_call {
    mf_tensor a, b, c;
    mf_product_options room;
    const mf_product_options *options;
    bool transposed;
} mf_blas_call;

/* Member by member, since clearing three tensors would take as long as a small product. */
MF_INLINE void mf_blas_tensor(mf_tensor *tensor, const mf_blas_product *product,
                              const mf_blas_matrix *matrix, int64_t rows, int64_t columns,
                              bool transposed) {
    int first = product->count > 1;
    tensor->data = matrix->data;
    tensor->dtype = product->dtype;
    tensor->rank = first + 2;
    tensor->flags = matrix->conjugate && mf_blas_is_complex(product->dtype) ? MF_CONJUGATE : 0;
    tensor->device = MF_DEVICE_CPU;
    tensor->device_index = 0;
    tensor->sizes[0] = product->count;
    tensor->strides[0] = matrix->next;
    tensor->sizes[first + transposed] = rows;
    tensor->strides[first + transposed] = matrix->row;
    tensor->sizes[first + !transposed] = columns;
    tensor->strides[first + !transposed] = matrix->column;
    tensor->owner = NULL;
    memset(tensor->reserved, 0, sizeof tensor->reserved);
}

MF_INLINE mf_scalar mf_blas_scalar(double complex value) {
    return (mf_scalar){.kind = cimag(value) == 0 ? MF_SCALAR_REAL : MF_SCALAR_COMPLEX,
                       .real = creal(value),
                       .imaginary = cimag(value)};
}

/* A column-major product is stated as its transpose, which libmatfuse plans sooner. */
MF_INLINE void mf_blas_describe(mf_blas_call *made, const mf_blas_product *product) {
    bool transposed = made->transposed = product->c.column != 1;
    mf_blas_tensor(transposed ? &made->b : &made->a, product, &product->a, product->m, product->k,
                   transposed);
    mf_blas_tensor(transposed ? &made->a : &made->b, product, &product->b, product->k, product->n,
                   transposed);
    mf_blas_tensor(&made->c, product, &product->c, product->m, product->n, transposed);
    made->options = NULL;
    if (product->alpha == 1 && product->beta == 0) return;
    made->room = (mf_product_options){.alpha = mf_blas_scalar(product->alpha),
                                      .beta = mf_blas_scalar(product->beta),
                                      .addend = product->beta == 0 ? NULL : &made->c};
    made->options = &made->room;
}

/* For a call that failed with this status. */
MF_COLD mf_status mf_blas_fall_back(mf_status status, const mf_blas_call *call);

/* For a product whose result is not empty. It fails, and writes nothing, only if the results
 * overlap or are past libmatfuse's limits. */
MF_INLINE mf_status mf_blas_multiply(const mf_blas_product *product) {
    mf_blas_call made;
    mf_blas_describe(&made, product);
    mf_status status = mf_product(NULL, &made.c, &made.a, &made.b, made.options);
    return status == MF_OK ? MF_OK : mf_blas_fall_back(status, &made);
}

/* The same, with an address for each matrix. */
mf_status mf_blas_multiply_each(mf_blas_product product, const void *const *a, const void *const *b,
                                void *const *c);
