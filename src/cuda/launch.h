/* A launch of one of our kernels. All that it needs is in one struct, which is passed by value, so
 * a launch allocates nothing and can be captured in a graph. */
#pragma once

#include "core/stage.h"

#include <cuda_runtime_api.h>

enum { MF_BLOCK_THREADS = 256, MF_TILE_SIDE = 64 };

typedef enum mf_cuda_kernel {
    MF_KERNEL_ELEMENTS,     /* an element for each thread: any types, flags and strides */
    MF_KERNEL_ELEMENTS_F32, /* the same, compiled for arithmetic in f32 */
    MF_KERNEL_GROUPS_OF_4,  /* neighbours for each thread, in f32, with vector loads and stores */
    MF_KERNEL_GROUPS_OF_8,
    MF_KERNEL_DENSE_F32, /* groups too, for one stage of arithmetic on dense tensors of one type */
    MF_KERNEL_DENSE_F16,
    MF_KERNEL_DENSE_BF16,
    MF_KERNEL_TILES, /* a copy that transposes, through a tile for each block */
} mf_cuda_kernel;

/* The bits of a value of any type. Those past the size of a part mean nothing. */
typedef struct mf_element {
    uint64_t first, second; /* the second is an imaginary part */
} mf_element;

/* A divisor, with what turns division by it into a product and a shift. */
typedef struct mf_divisor {
    uint64_t value, multiplier;
    int shift;
} mf_divisor;

typedef struct mf_launch_operand {
    char *data; /* NULL if every element is `constant` */
    mf_element constant;
    mf_dtype dtype;
    uint32_t flags;
    int part_size;
    int64_t strides[MF_MAX_RANK]; /* in bytes */
} mf_launch_operand;

typedef struct mf_launch_stage {
    mf_stage_kind kind;
    mf_activation activation;
    int operand, second; /* places in `inputs` */
    mf_element constant; /* in `math`: the factor, or an activation's two parameters */
} mf_launch_stage;

/* A group's thread starts to load the source, and this many other inputs, before it uses any. */
enum { MF_EARLY_INPUTS = 2 };

/* Axes run from the innermost, which has the columns, outwards. */
typedef struct mf_launch {
    mf_cuda_kernel kernel;
    uint32_t blocks;
    uint64_t items; /* elements, groups or tiles: the product of `counts` */
    int rank, stage_count;
    mf_dtype math;              /* the target's type, in a plain cast */
    int early[MF_EARLY_INPUTS]; /* places in `inputs`, or 0 */
    int64_t groups;             /* the whole ones in a row; the columns left over are items too */
    int64_t rows, columns;      /* the sizes that tiles cut */
    int64_t term_count, term_stride;
    uint32_t *amax; /* or NULL */
    mf_divisor counts[MF_MAX_RANK];
    mf_launch_stage stages[MF_MAX_STAGES];
    mf_launch_operand target, inputs[MF_MAX_STAGES]; /* the source is the first */
} mf_launch;

#ifdef __cplusplus
extern "C" {
#endif

MF_HIDDEN cudaError_t mf_cuda_launch(cudaStream_t stream, const mf_launch *launch);

#ifdef __cplusplus
}
#endif
