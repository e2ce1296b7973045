/* The general fused product, and plans. */
#ifndef MATFUSE_PRODUCT_H
#define MATFUSE_PRODUCT_H

#include "packed.h"

/* The most steps that an epilogue may have. */
#define MF_MAX_STEPS 8

#ifdef __cplusplus
extern "C" {
#endif

/* An activation. p0 and p1 are its parameters, in order, shown with their defaults. NaN passes
 * through every one but MF_RELU_FMAX. docs/activations.md has their error bounds. */
typedef enum mf_activation {
    MF_ACTIVATION_NONE = 0,
    MF_RELU = 1,          /* max(x, 0) */
    MF_GELU = 2,          /* x * (1 + erf(x / sqrt(2))) / 2 */
    MF_GELU_TANH = 3,     /* x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2 */
    MF_SILU = 4,          /* x * sigmoid(x) */
    MF_SWISH = 5,         /* x * sigmoid(p0 * x); p0 = 1 */
    MF_SIGMOID = 6,       /* 1 / (1 + exp(-x)) */
    MF_TANH = 7,          /* tanh(x) */
    MF_LEAKY_RELU = 8,    /* x < 0 ? p0 * x : x; p0 = 0.01 */
    MF_CLIP = 9,          /* min(max(x, p0), p1); p0 = -infinity, p1 = infinity */
    MF_RELU6 = 10,        /* min(max(x, 0), 6) */
    MF_HARD_SIGMOID = 11, /* min(max(p0 * x + p1, 0), 1); p0 = 1 / 6, p1 = 1 / 2 */
    MF_HARD_SWISH = 12,   /* x * min(max(x / 6 + 1 / 2, 0), 1) */
    MF_MISH = 13,         /* x * tanh(log(1 + exp(x))) */
    MF_ABS = 14,          /* |x| */
    MF_SQRT = 15,         /* sqrt(x) */
    MF_RELU_FMAX = 16,    /* x > p0 ? x : p0, which is p0 for NaN; p0 = 0 */
} mf_activation;

/* An activation's name, such as "gelu_tanh", or NULL if there is no such activation. The values
 * from 1 up to the first NULL are all of them. */
MF_API const char *mf_activation_name(mf_activation activation);

/* What one step of an epilogue or a chain does to the value t. */
typedef enum mf_step_kind {
    MF_STEP_ACTIVATION = 1, /* t = activation(t) */
    MF_STEP_ADD = 2,        /* t = t + tensor */
    MF_STEP_MUL = 3,        /* t = t * tensor */
    MF_STEP_SCALE = 4,      /* t = t * scale */
    MF_STEP_SUB = 5,        /* t = t - tensor */
    MF_STEP_DIV = 6,        /* t = t / tensor; not in a product of integers */
} mf_step_kind;

/* One step of an epilogue. Members that its kind does not use are ignored. */
typedef struct mf_step {
    mf_step_kind kind;
    mf_activation activation;
    mf_scalar activation_parameters[2]; /* a parameter that the activation lacks is refused */
    const mf_tensor *tensor;            /* broadcasts to the result's shape */
    mf_scalar scale;
    uint64_t reserved[4]; /* must be zero */
} mf_step;

/* The epilogue of mf_product. Zero means the default, which is to leave that part out. */
typedef struct mf_product_options {
    mf_scalar alpha;          /* 1 by default; if 0, a and b are not read */
    mf_scalar beta;           /* 1 by default; if 0, the addend is not read */
    const mf_tensor *scale_a; /* one element, or one for each row: (..., m, 1) */
    const mf_tensor *scale_b; /* one element, or one for each column: (..., 1, n) */
    const mf_tensor *addend;  /* broadcasts to the result's shape */
    const mf_tensor *bias;    /* likewise; usually one value for each column */
    const mf_step *steps;
    int32_t step_count;
    bool sum_batch;                /* sum the products over the first batch axis, as addbmm does */
    bool use_fast_accum;           /* on a GPU, sums of FP8 products may be less exact */
    const mf_tensor *amax;         /* one f32 element, which is set to max |t|; NaN if any t is */
    const mf_tensor *scale_result; /* one element */
    uint64_t reserved[8];          /* must be zero */
} mf_product_options;

/* The product that every operator is a case of:
 *
 *     t   = alpha * scale_a * scale_b * (a @ b) + beta * addend + bias
 *     t   = step_n(... step_1(t))
 *     out = scale_result * t
 *
 * `a @ b` follows mf_matmul's rules for ranks and broadcasting. `options` may be NULL.
 *
 * The factors have one type, or are u8 and i8, or are the two FP8 types. Sums and the epilogue are
 * in the accumulator's type: f32 for narrower floats, and i32 for narrower integers. The result has
 * a's type or, if `out` asks for it, the accumulator's, and is rounded once. FP8 and 8-bit integer
 * factors may also give f32, bf16, f16 or FP8, and then the epilogue is in f32 and no sum wraps. An
 * FP8 result saturates. Two matrices of FP8 also take mf_scaled_mm's block scales. docs/types.md
 * has the rules in full.
 *
 * Here and in every operator, `out` takes one of three forms:
 *   - {0}: the result is allocated, dense and row-major. Release it with mf_free. {.dtype = type}
 *     does the same and names the result's type.
 *   - a tensor of the result's shape, with any strides: it is filled. It may overlap the inputs.
 *   - the addend: the call works in place. */
MF_API mf_status mf_product(const mf_context *context, mf_tensor *out, const mf_tensor *a,
                            const mf_tensor *b, const mf_product_options *options);

/* A product that has been checked and planned once, to be run many times. */
typedef struct mf_plan mf_plan;

/* Plans mf_product(context, out, a, b, options), and computes nothing. `out` must be a real tensor.
 * The plan keeps the context, the types, sizes and strides, and the addresses of the epilogue's
 * tensors; the structs themselves may go away. */
MF_API mf_status mf_plan_create(const mf_context *context, mf_plan **plan, const mf_tensor *out,
                                const mf_tensor *a, const mf_tensor *b,
                                const mf_product_options *options);

/* Runs a plan on new `data` pointers, with the same bits as mf_product, overlap included. For a
 * packed `b`, give the `data` of a weight of the same shape and type, packed with the same context.
 * `epilogue` is NULL to use the addresses that the plan kept, or holds one address for each tensor
 * of the options, in this order: scale_a, scale_b, addend, bias, those of the steps, amax,
 * scale_result. Several threads may run one plan at once. */
MF_API mf_status mf_plan_run(const mf_plan *plan, void *out, const void *a, const void *b,
                             const void *const *epilogue);

/* Releases a plan. NULL is allowed. */
MF_API void mf_plan_free(mf_plan *plan);

#ifdef __cplusplus
}
#endif
#endif
