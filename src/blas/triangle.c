/* A triangle is two smaller ones and a rectangle. A small one is computed as a square, elsewhere.
 */
#include "blas/triangle.h"

#include "blas/call.h"

#include <stdlib.h>

enum {
    /* libmatfuse sums only half of a real square with a long k, so that may be large. */
    LONG_K = 64,
    HALVED_SIDE = 512,
    WHOLE_SIDE = 64,
    STACK_SIDE = 16,
};

typedef struct triangle {
    const mf_blas_product *whole;
    bool is_lower;
    int64_t side; /* of the largest square that the room holds */
    char *room;
} triangle;

static mf_blas_product block_of(const mf_blas_product *whole, int64_t row, int64_t rows,
                                int64_t column, int64_t columns) {
    int64_t size = mf_blas_size(whole->dtype);
    mf_blas_product block = *whole;
    block.m = rows;
    block.n = columns;
    block.c.data += (row * block.c.row + column) * size;
    if (!block.k) return block; /* the factors may have no address */
    block.a.data += row * block.a.row * size;
    block.b.data += column * block.b.column * size;
    return block;
}

static void copy_triangle(const triangle *job, const mf_blas_matrix *to, const mf_blas_matrix *from,
                          int64_t side) {
    int64_t size = mf_blas_size(job->whole->dtype);
    for (int64_t row = 0; row < side; row++) {
        int64_t first = job->is_lower ? 0 : row;
        memcpy(to->data + (row * to->row + first) * size,
               from->data + (row * from->row + first) * size,
               (size_t)((job->is_lower ? row + 1 : side - row) * size));
    }
}

static void multiply_square(const triangle *job, int64_t first, int64_t side) {
    mf_blas_product square = block_of(job->whole, first, side, first, side);
    mf_blas_matrix c = square.c;
    square.c = (mf_blas_matrix){.data = job->room, .row = side, .column = 1};
    if (square.beta != 0) {
        /* Quiet NaNs, which raise no flag whatever beta is. */
        memset(job->room, 0xff, (size_t)(side * side * mf_blas_size(square.dtype)));
        copy_triangle(job, &square.c, &c, side);
    }
    (void)mf_blas_multiply(&square);
    copy_triangle(job, &c, &square.c, side);
}

// NOLINTNEXTLINE(misc-no-recursion): each level halves the side
static void multiply_from(const triangle *job, int64_t first, int64_t side) {
    if (side <= job->side) {
        multiply_square(job, first, side);
        return;
    }
    int64_t half = (side + STACK_SIDE) / 2 / STACK_SIDE * STACK_SIDE; /* whole vectors */
    mf_blas_product rectangle = job->is_lower
                                    ? block_of(job->whole, first + half, side - half, first, half)
                                    : block_of(job->whole, first, half, first + half, side - half);
    multiply_from(job, first, half);
    (void)mf_blas_multiply(&rectangle);
    multiply_from(job, first + half, side - half);
}

void mf_blas_multiply_triangle(const mf_blas_product *product, bool is_lower) {
    _Alignas(MF_CACHE_LINE) double complex stack[STACK_SIDE * STACK_SIDE];
    int64_t side =
        product->k >= LONG_K && !mf_blas_is_complex(product->dtype) ? HALVED_SIDE : WHOLE_SIDE;
    if (side > product->n) side = product->n;
    char *heap =
        side > STACK_SIDE ? malloc((size_t)(side * side * mf_blas_size(product->dtype))) : NULL;
    triangle job = {product, is_lower, heap ? side : STACK_SIDE, heap ? heap : (char *)stack};
    multiply_from(&job, 0, product->n);
    free(heap);
}
