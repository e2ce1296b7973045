#include "shapes.h"

#include "contexts.h"
#include "random.h"
#include "testing.h"

/* One of the first `most` multiples of `edge`, or a neighbour. */
static int64_t near_multiple(int64_t edge, int most) {
    int64_t multiple = edge * random_between(1, most);
    return multiple + random_between(-1, 1);
}

/* Sizes are drawn one statement at a time, since C leaves the order within an expression open and a
 * seed must mean the same case under every compiler. */
static product_shape within(int64_t low, int64_t high) {
    product_shape shape = {0};
    shape.m = random_between(low, high);
    shape.n = random_between(low, high);
    shape.k = random_between(low, high);
    return shape;
}

static product_shape either_way(product_shape shape) {
    if (random_one_in(2)) return shape;
    int64_t m = shape.m;
    shape.m = shape.n;
    shape.n = m;
    return shape;
}

static product_shape with_batch(product_shape shape, int rank, int64_t low, int64_t high) {
    shape.batch_rank = rank;
    for (int axis = 0; axis < rank; axis++) shape.batch[axis] = random_between(low, high);
    return shape;
}

static product_shape sometimes_batched(product_shape shape) {
    return random_one_in(4) ? with_batch(shape, (int)random_between(1, 2), 1, 3) : shape;
}

static product_shape empty(void) {
    product_shape shape = within(1, random_one_in(4) ? 70 : 4);
    shape = with_batch(shape, random_index(3), 0, 3);
    if (random_one_in(2)) shape.k = 0;
    if (random_one_in(6)) shape.m = 0;
    if (random_one_in(6)) shape.n = 0;
    return shape;
}

static product_shape tiny(void) { return sometimes_batched(within(1, random_one_in(2) ? 4 : 9)); }

static product_shape tile_edges(void) {
    static const int64_t widths[] = {2, 4, 6, 8, 16, 32};
    product_shape shape = within(1, 26);
    shape.n = near_multiple(widths[random_index(MF_COUNT(widths))], 4);
    if (random_one_in(4)) shape.k = near_multiple(16, 4);
    return sometimes_batched(either_way(shape));
}

static product_shape skinny(void) {
    product_shape shape = within(17, random_one_in(4) ? 1100 : 200);
    shape.m = random_one_in(3) ? 1 : random_between(1, 16);
    return either_way(shape);
}

static product_shape one_dot(void) {
    product_shape shape = within(1, 1);
    shape.k = random_one_in(8) ? near_multiple(2048, 4) : random_between(1, 150);
    return sometimes_batched(shape);
}

/* Sums are split in blocks of 512 or 4096. */
static product_shape block_edges(void) {
    product_shape shape = within(1, random_one_in(4) ? 40 : 9);
    shape.k = near_multiple(random_one_in(4) ? 4096 : 512, 3);
    if (random_one_in(3)) shape.k += random_between(2, 300);
    return sometimes_batched(shape);
}

static product_shape long_sums(void) {
    product_shape shape = within(1, random_one_in(3) ? 1 : 6);
    shape.k = random_between(50000, 500000) / (shape.m + shape.n - 1);
    return sometimes_batched(shape);
}

static product_shape large(void) {
    product_shape shape = within(90, 330);
    if (random_one_in(3)) {
        shape.m /= 2;
        shape.k = random_between(513, 1200);
    }
    return either_way(shape);
}

/* One side is longer than any block that is sized for a cache. */
static product_shape wide(void) {
    product_shape shape = within(1, 40);
    shape.n = random_between(2000, 9000);
    if (random_one_in(4)) {
        shape.n /= 3;
        shape.k = random_between(400, 600);
    }
    return either_way(shape);
}

static product_shape batches(void) {
    product_shape shape = within(1, random_one_in(4) ? 70 : 20);
    if (random_one_in(8)) shape.k = random_between(100, 600);
    return with_batch(shape, (int)random_between(1, 2), 1, 6);
}

static product_shape large_batches(void) {
    product_shape shape = within(1, random_one_in(2) ? 4 : 9);
    return random_one_in(2) ? with_batch(shape, 1, 500, 6000) : with_batch(shape, 2, 20, 70);
}

static product_shape high_ranks(void) {
    product_shape shape = within(1, 4);
    int rank = (int)random_between(3, MF_MAX_RANK - 2);
    return with_batch(shape, rank, 1, rank > 5 ? 2 : 3);
}

const shape_family shape_families[FAMILY_COUNT] = {
    {"empty", empty, 1000},
    {"tiny", tiny, 4000},
    {"tile edges", tile_edges, 2400},
    {"skinny", skinny, 240},
    {"one dot", one_dot, 600},
    {"block edges", block_edges, 240},
    {"long sums", long_sums, 24},
    {"large", large, 16},
    {"wide", wide, 24},
    {"batches", batches, 400},
    {"large batches", large_batches, 60},
    {"high ranks", high_ranks, 800},
};

void check_families(int divisor, void (*property)(const void *family)) {
    if (INSTRUMENTED) divisor *= 4;
    if (is_model_build()) divisor *= 3;
    for (const shape_family *family = shape_families; family < shape_families + FAMILY_COUNT;
         family++)
        check_property((family->cases + divisor - 1) / divisor, property, family);
}
