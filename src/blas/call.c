#include "blas/call.h"

#include <stdatomic.h>
#include <stdio.h>

static mf_blas_matrix matrix_of(const mf_tensor *tensor) {
    const int64_t *strides = tensor->strides + tensor->rank - 2;
    return (mf_blas_matrix){tensor->data, strides[0], strides[1], tensor->strides[0],
                            tensor->flags & MF_CONJUGATE};
}

/* It is read back from the call, since the original would otherwise have to lie in memory. */
static mf_blas_product product_of(const mf_blas_call *call) {
    const mf_product_options *options = call->options;
    int first = call->c.rank - 2;
    return (mf_blas_product){
        call->c.dtype,
        first ? call->c.sizes[0] : 1,
        call->c.sizes[first],
        call->c.sizes[first + 1],
        call->b.sizes[first],
        matrix_of(&call->a),
        matrix_of(&call->b),
        matrix_of(&call->c),
        options ? __builtin_complex(options->alpha.real, options->alpha.imaginary) : 1,
        options ? __builtin_complex(options->beta.real, options->beta.imaginary) : 0};
}

mf_status mf_blas_fall_back(mf_status status, const mf_blas_call *call) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    /* Those are a lack of memory, a misaligned matrix or a bad environment variable. */
    if (status != MF_ERROR_MEMORY && status != MF_ERROR_VALUE) return status;
    if (!atomic_flag_test_and_set(&warned))
        (void)fprintf(stderr, "matfuse: a BLAS routine falls back on slow loops. %s\n",
                      mf_error_message());
    mf_blas_product product = product_of(call);
    mf_blas_multiply_slowly(&product);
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

    mf_blas_call made;
    mf_plan *plan = NULL;
    mf_status status = MF_OK;
    product.count = 1;
    mf_blas_describe(&made, &product);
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
