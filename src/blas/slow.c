/* The product in plain loops, which need no memory, alignment or settings. */
#include "blas/product.h"

static char *element(mf_dtype dtype, const mf_blas_matrix *matrix, int64_t index, int64_t row,
                     int64_t column) {
    return matrix->data + (index * matrix->next + row * matrix->row + column * matrix->column) *
                              mf_blas_size(dtype);
}

/* Volatile, so that the compiler does just the arithmetic that is written. Any more could raise a
 * false floating-point flag. */
typedef struct number {
    volatile double re, im;
} number;

static number number_of(double complex value) { return (number){creal(value), cimag(value)}; }

static number value(mf_dtype dtype, const mf_blas_matrix *matrix, int64_t index, int64_t row,
                    int64_t column) {
    double complex stored = mf_blas_load(dtype, element(dtype, matrix, index, row, column));
    return number_of(matrix->conjugate ? conj(stored) : stored);
}

/* An infinity must not meet the imaginary part of a real. */
static number times(number x, number y) {
    number product = {x.re * y.re, 0};
    if (x.im != 0 && y.im != 0) product.re -= x.im * y.im;
    if (y.im != 0) product.im += x.re * y.im;
    if (x.im != 0) product.im += x.im * y.re;
    return product;
}

static void add(number *sum, number term) {
    sum->re += term.re;
    sum->im += term.im;
}

static void compute(const mf_blas_product *product, int64_t index, int64_t row, int64_t column) {
    mf_dtype dtype = product->dtype;
    number sum = {0, 0};
    for (int64_t k = 0; k < product->k; k++)
        add(&sum, times(value(dtype, &product->a, index, row, k),
                        value(dtype, &product->b, index, k, column)));
    if (product->k) sum = times(number_of(product->alpha), sum);
    if (product->beta != 0)
        add(&sum, times(number_of(product->beta), value(dtype, &product->c, index, row, column)));
    char *to = element(dtype, &product->c, index, row, column);
    size_t size = (size_t)mf_blas_size(dtype);
    if (mf_blas_is_single(dtype))
        memcpy(to, (float[]){(float)sum.re, (float)sum.im}, size);
    else
        memcpy(to, (double[]){sum.re, sum.im}, size);
}

void mf_blas_multiply_slowly(const mf_blas_product *product) {
    for (int64_t index = 0; index < product->count; index++)
        for (int64_t row = 0; row < product->m; row++)
            for (int64_t column = 0; column < product->n; column++)
                compute(product, index, row, column);
}
