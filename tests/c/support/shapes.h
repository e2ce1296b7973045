/* Families of random shapes, each aimed at other paths through the library. */
#pragma once

#include "matfuse.h"

typedef struct product_shape {
    int64_t m, n, k;
    int batch_rank;
    int64_t batch[MF_MAX_RANK - 2];
} product_shape;

typedef struct shape_family {
    const char *name;
    product_shape (*draw)(void);
    int cases; /* as many as take about the same time in every family */
} shape_family;

enum { FAMILY_COUNT = 12 };

extern const shape_family shape_families[FAMILY_COUNT];

/* Checks `property`, whose argument is the family, on each family's cases divided by `divisor`.
 * The slow builds, with a sanitizer or with the AVX-512 model, run fewer. */
void check_families(int divisor, void (*property)(const void *family));
