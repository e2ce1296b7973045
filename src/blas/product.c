#include "blas/product.h"

#include <stdatomic.h>
#include <stdio.h>

/* The arguments of mf_product. */
typedef struct call {
    mf_tensor a, b, c;
    mf_product_options room;
    const mf_product_options *options;
    bool transposed;
} call;

/* Member by member, since clearing three tensors would take as long as a small product. */
MF_INLINE void describe_matrix(mf_tensor *tensor, const mf_blas_product *product,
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

static mf_scalar scalar_of(double complex value) {
    return (mf_scalar){.kind = cimag(value) == 0 ? MF_SCALAR_REAL : MF_SCALAR_COMPLEX,
                       .real = creal(value),
                       .imaginary = cimag(value)};
}

/* A column-major product is stated as its transpose, which libmatfuse plans sooner. */
MF_INLINE void describe(call *made, const mf_blas_product *product) {
    bool transposed = made->transposed = product->c.column != 1;
    describe_matrix(transposed ? &made->b : &made->a, product, &product->a, product->m, product->k,
                    transposed);
    describe_matrix(transposed ? &made->a : &made->b, product, &product->b, product->k, product->n,
                    transposed);
    describe_matrix(&made->c, product, &product->c, product->m, product->n, transposed);
    made->options = NULL;
    if (product->alpha == 1 && product->beta == 0) return;
    made->room = (mf_product_options){.alpha = scalar_of(product->alpha),
                                      .beta = scalar_of(product->beta),
                                      .addend = product->beta == 0 ? NULL : &made->c};
    made->options = &made->room;
}

mf_status mf_blas_multiply(const mf_blas_product *product) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    call made;
    describe(&made, product);
    mf_status status = mf_product(NULL, &made.c, &made.a, &made.b, made.options);
    /* Those are a lack of memory, a misaligned matrix or a bad environment variable. */
    if (status != MF_ERROR_MEMORY && status != MF_ERROR_VALUE) return status;
    if (!atomic_flag_test_and_set(&warned))
        (void)fprintf(stderr, "matfuse: a BLAS routine falls back on slow loops. %s\n",
                      mf_error_message());
    mf_blas_multiply_slowly(product);
    return MF_OK;
}

/* Sets the matrix's `next`, if the addresses are evenly spaced. */
static bool find_spacing(const mf_blas_product *product, const void *const *addresses,
                         mf_blas_matrix *matrix) {
    uintptr_t step = (uintptr_t)addresses[1] - (uintptr_t)addresses[0];
    for (int64_t i = 2; i < product->count; i++)
        if ((uintptr_t)addresses[i] - (uintptr_t)addresses[i - 1] != step) return false;
    matrix->next = (int64_t)step / mf_blas_size(product->dtype);
    return (int64_t)step % mf_blas_size(product->dtype) == 0;
}

mf_status mf_blas_multiply_each(mf_blas_product product, const void *const *a, const void *const *b,
                                void *const *c) {
    int64_t count = product.count;
    mf_blas_place(&product, a[0], b[0], c[0]);
    /* One batch is shared out among threads. Any two addresses are evenly spaced, but may be far
     * apart with an input between them, which would count as an overlap. */
    if (count > 2 && find_spacing(&product, a, &product.a) &&
        find_spacing(&product, b, &product.b) &&
        find_spacing(&product, (const void *const *)c, &product.c) &&
        mf_blas_multiply(&product) == MF_OK)
        return MF_OK;

    call made;
    mf_plan *plan = NULL;
    mf_status status = MF_OK;
    product.count = 1;
    describe(&made, &product);
    if (count > 1) (void)mf_plan_create(NULL, &plan, &made.c, &made.a, &made.b, made.options);
    for (int64_t i = 0; i < count && status == MF_OK; i++) {
        const void *addend = c[i];
        if (plan && mf_plan_run(plan, c[i], (made.transposed ? b : a)[i],
                                (made.transposed ? a : b)[i], &addend) == MF_OK)
            continue;
        mf_blas_place(&product, a[i], b[i], c[i]);
        status = mf_blas_multiply(&product);
    }
    mf_plan_free(plan);
    return status;
}
