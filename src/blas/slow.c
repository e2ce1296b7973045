/* The product in plain loops, which need no memory, alignment or settings. */
#include "blas/product.h"

static char *element(mf_dtype dtype, const mf_blas_matrix *matrix, int64_t index, int64_t row,
                     int64_t column) {
    return matrix->data + (index * matrix->next + row * matrix->row + column * matrix->column) *
                              mf_blas_size(dtype);
}

static double complex value(mf_dtype dtype, const mf_blas_matrix *matrix, int64_t index,
                            int64_t row, int64_t column) {
    double complex stored = mf_blas_load(dtype, element(dtype, matrix, index, row, column));
    return matrix->conjugate ? conj(stored) : stored;
}

/* An infinite real must not meet an imaginary part of 0. */
static double complex times(double complex x, double complex y) {
    return cimag(x) == 0 && cimag(y) == 0 ? creal(x) * creal(y) : x * y;
}

static void compute(const mf_blas_product *product, int64_t index, int64_t row, int64_t column) {
    mf_dtype dtype = product->dtype;
    double complex wide = 0;
    for (int64_t k = 0; k < product->k; k++)
        wide += times(value(dtype, &product->a, index, row, k),
                      value(dtype, &product->b, index, k, column));
    if (product->k) wide = times(product->alpha, wide);
    if (product->beta != 0)
        wide += times(product->beta, value(dtype, &product->c, index, row, column));
    float complex narrow = (float complex)wide;
    memcpy(element(dtype, &product->c, index, row, column),
           mf_blas_is_single(dtype) ? (void *)&narrow : (void *)&wide, (size_t)mf_blas_size(dtype));
}

void mf_blas_multiply_slowly(const mf_blas_product *product) {
    for (int64_t index = 0; index < product->count; index++)
        for (int64_t row = 0; row < product->m; row++)
            for (int64_t column = 0; column < product->n; column++)
                compute(product, index, row, column);
}
