/* One kernel set for one type. The build compiles this file once for each, and names it MF_TABLE.
 */
#include "kernels/copy.h"
#include "kernels/dots.h"
#include "kernels/stage.h"
#include "kernels/tile.h"

#define TILE(rows, vectors)                                                                 \
    static void full_##rows##x##vectors(const mf_tile *tile, const char *a, const char *b,  \
                                        char *c, mf_tile_extras *extras) {                  \
        tile_body(rows, vectors, tile, a, b, c, extras, false);                             \
    }                                                                                       \
    static void plain_##rows##x##vectors(const mf_tile *tile, const char *a, const char *b, \
                                         char *c) {                                         \
        tile_body(rows, vectors, tile, a, b, c, NULL, true);                                \
    }
#define TILE_ENTRY(rows, vectors) \
    [(vectors)-1][(rows)-1] = {plain_##rows##x##vectors, full_##rows##x##vectors},

/* Every size has a kernel, so no edge is padded. One that the registers cannot hold is empty. */
#define EACH_HEIGHT(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define EACH_TILE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)

EACH_TILE(TILE)

const mf_kernels MF_TABLE = {
    .name = VECTOR_NAME,
    .isa = VECTOR_ISA,
    .features = VECTOR_FEATURES,
    .fused = VECTOR_FUSED,
    .size = sizeof(real),
    .lanes = LANES,
    .lane_shift = __builtin_ctz(LANES),
    .tile_vectors = TILE_VECTORS,
    .tile_rows = {TALLEST_TILE(1), TALLEST_TILE(2), TALLEST_TILE(3), TALLEST_TILE(4)},
    .tiles = {EACH_TILE(TILE_ENTRY)},
    .dots = dots,
    .copy = copy,
    .stage = apply_stage,
};
