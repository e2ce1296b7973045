/* What a graph is made of: values, sizes, operators and their attributes. */
#ifndef MATFUSE_NODES_H
#define MATFUSE_NODES_H

#include "attention.h"
#include "product.h"

/* No node has more inputs than this. mf_graph_node splits a long concatenation. */
#define MF_MAX_NODE_INPUTS 16

#ifdef __cplusplus
extern "C" {
#endif

/* The result of one node. A graph's values are counted from 1. A function that cannot make one sets
 * the error message and returns minus its mf_status, and a function that is given that fails in the
 * same way, and keeps the message. So it is enough to check mf_graph_output. */
typedef int32_t mf_value;

/* An optional input that is left out. */
#define MF_NO_VALUE 0

/* The size of an axis. One that is not negative is that number. One below -1 is a handle of its
 * graph's, for a size that is known only in a run. Equal handles are equal sizes. */
typedef int64_t mf_size;

/* In an input's shape, a size of its own. In a reshape, the size that is left. As the end of a
 * slice, the axis's size. */
#define MF_ANY_SIZE (-1)

/* Arithmetic on sizes. A result may be negative, but not where a node uses it. */
typedef enum mf_size_op {
    MF_SIZE_ADD = 1,
    MF_SIZE_SUB = 2,
    MF_SIZE_MUL = 3,
    MF_SIZE_DIV = 4, /* rounds down */
    MF_SIZE_MINIMUM = 5,
    MF_SIZE_MAXIMUM = 6,
} mf_size_op;

/* What a node does. Each comment has the inputs, with optional ones in brackets, and then the
 * attributes that it reads. Shapes broadcast and types are promoted as in the pointwise operators.
 * Truth values are u8. */
typedef enum mf_op {
    /* Values that come from outside, or from sizes. */
    MF_OP_INPUT = 1,    /* made by mf_graph_input */
    MF_OP_CONSTANT = 2, /* made by mf_graph_constant */
    MF_OP_SIZE = 3,     /* no inputs; stop. That size, as an i64 of rank 0 */
    MF_OP_RANGE = 4,    /* no inputs; start, stop. The i64 vector from start up to stop */

    /* Views. They touch no data, but for a reshape that strides cannot express. */
    MF_OP_RESHAPE = 5, /* x; list: the sizes */
    MF_OP_PERMUTE = 6, /* x; list: for each axis of the result, that of x */
    MF_OP_SLICE = 7,   /* x; axis, start, stop, step. 0 <= start <= stop <= the axis's size */
    MF_OP_EXPAND = 8,  /* x; list: the sizes */

    MF_OP_MATMUL = 9, /* a, b. As mf_matmul */
    /* Paddle's products, with its rules for shapes. The optimiser restates them first of all. */
    MF_OP_LEGACY_MATMUL = 10, /* x, y; transpose, numbers[0]: alpha */
    MF_OP_MATMUL_V2 = 11,     /* x, y; transpose */
    MF_OP_LEGACY_MUL = 12,    /* x, y; list: how many leading axes of each form its rows */
    MF_OP_FC = 13,            /* x, w, [bias]; axis: as many of x's, activation */

    MF_OP_ADD = 14, /* x, y */
    MF_OP_SUB = 15,
    MF_OP_MUL = 16,
    MF_OP_DIV = 17,
    MF_OP_ACTIVATION = 18, /* x; activation, numbers: its parameters */
    MF_OP_CAST = 19,       /* x; dtype */

    MF_OP_SOFTMAX = 20,    /* x; axis */
    MF_OP_LAYER_NORM = 21, /* x, [weight], [bias]; axis: the first of a row's, numbers[0]: eps */
    MF_OP_RMS_NORM = 22,
    MF_OP_ATTENTION = 23, /* query, key, value, [mask]; causal, numbers[0]: scale */

    /* What models need round their products. All but gather and concat take only real types.
     * docs/numerics.md has their error bounds. */
    MF_OP_EXP = 24, /* x. Integers give f32 */
    MF_OP_LOG = 25,
    MF_OP_ERF = 26,
    MF_OP_RSQRT = 27,
    MF_OP_SIN = 28,
    MF_OP_COS = 29,
    MF_OP_POW = 30, /* x, y */
    MF_OP_MINIMUM = 31,
    MF_OP_MAXIMUM = 32,
    MF_OP_EQUAL = 33, /* x, y. A truth value */
    MF_OP_NOT_EQUAL = 34,
    MF_OP_LESS = 35,
    MF_OP_LESS_EQUAL = 36,
    MF_OP_WHERE = 37,  /* condition, x, y */
    MF_OP_SUM = 38,    /* x; axis, which keeps a size of 1. Integers give i64 */
    MF_OP_MEAN = 39,   /* likewise, but integers give f32 */
    MF_OP_AMAX = 40,   /* likewise, in x's type: the largest */
    MF_OP_ARGMAX = 41, /* likewise, in i64: the first place of the largest */
    MF_OP_CUMSUM = 42, /* x; axis. Integers give i64 */
    /* x, indices; axis, which the indices' axes replace. They are i32 or i64, from 0. Of a packed
     * weight, it is mf_unpack. */
    MF_OP_GATHER = 43,
    MF_OP_CONCAT = 44, /* x, ...; axis */

    /* Only the optimiser makes these. */
    MF_OP_FUSED_MATMUL = 45, /* mf_product */
    MF_OP_CHAIN = 46,        /* mf_chain */

    /* These round once, whatever the optimiser shares or fuses round them. */
    MF_OP_ADDMM = 47,      /* a, b, [addend], all of one type; numbers: alpha and beta. As mf_addmm,
                            * with mf_matmul's ranks. The addend broadcasts to the product's shape */
    MF_OP_SCALED_ADD = 48, /* x, y; numbers[0]: alpha. As mf_add */

    /* a, b, [offs], [bias]; activation, numbers: its parameters. As mf_grouped_mm, with a result
     * of a's type. Offsets that fall or pass the end fail the run. */
    MF_OP_GROUPED_MM = 49,
} mf_op;

/* An operator's name, such as "matmul", or NULL if there is no such operator. The values from 1 up
 * to the first NULL are all of them. */
MF_API const char *mf_op_name(mf_op op);

/* The attributes of a node. Those that its operator does not read are ignored. */
typedef struct mf_attributes {
    int32_t axis; /* a negative one counts from the last */
    int32_t count;
    const int64_t *list; /* of `count` sizes or axes. `.count = MF_SHAPE(...)` sets both, in C */
    mf_size start, stop;
    int64_t step; /* 1 by default, and never negative */
    mf_scalar numbers[2];
    mf_activation activation;
    mf_dtype dtype;
    mf_causal causal;
    bool transpose[2];    /* the last two axes of x, and of y */
    uint64_t reserved[6]; /* must be zero */
} mf_attributes;

#ifdef __cplusplus
}
#endif
#endif
