/* The description of an operator, from which its Python function is made. */
#pragma once

#include "values.h"

enum { MAX_OPERANDS = 3, MAX_OPTIONS = 6, MAX_TENSORS = MAX_OPERANDS + MAX_OPTIONS };

typedef enum parameter_kind {
    TENSOR,
    SCALE,   /* a tensor, which may hold E8M0, or a number that stands for an f32 one of rank 0 */
    OPERAND, /* a tensor, or a number that is promoted as PyTorch promotes one */
    MASK,    /* a tensor, which may hold bools */
    INDICES, /* a tensor, or an integer or a list that stands for an i64 one */
    SCALAR,
    ACTIVATION,
    APPROXIMATE,
    STEPS, /* all the remaining positional arguments */
    AXIS,
    ROW_SHAPE,
    CAUSAL,
    INTERLEAVED,
    FAST_ACCUM,
    RETURN_AMAX,
    QUANTIZE,
    QUANTIZE_INPUT,
    GROUP_SIZE,
    CODE_GROUP_SIZE,
    BITS,
    BLOCK_FORMAT,
    OUT,
    IN_OUT, /* a tensor that is `out` too: the first operand of an in-place form */
    OUT_DTYPE,
} parameter_kind;

typedef struct parameter {
    const char *name;
    parameter_kind kind;
    const char *shown_default; /* NULL if the argument is required */
} parameter;

/* A call's arguments, converted. Tensors and scalars are in the order of the signature, and those
 * that were not given are NULL or zero. */
typedef struct arguments {
    const mf_tensor *tensors[MAX_TENSORS];
    mf_scalar scalars[2];
    activation activation;
    const mf_tensor *amax;
    bool fast_accum;
    mf_quantization quantize;
    mf_quantization quantize_input;
    int32_t group_size;
    int32_t bits;
    mf_block_format block_format;
    const mf_step *steps;
    int step_count;
    int axis;
    int row_rank;
    mf_causal causal;
    bool interleaved;
} arguments;

/* A function of the library, by its family. */
typedef union entry_point {
    mf_status (*plain)(const mf_context *, mf_tensor *, const mf_tensor *, const mf_tensor *);
    mf_status (*adding)(const mf_context *, mf_tensor *, const mf_tensor *, const mf_tensor *,
                        const mf_tensor *, const mf_addmm_options *);
    mf_status (*sum)(const mf_context *, mf_tensor *, const mf_tensor *, const mf_tensor *,
                     const mf_add_options *);
    mf_status (*addcmul)(const mf_context *, mf_tensor *, const mf_tensor *, const mf_tensor *,
                         const mf_tensor *, const mf_addcmul_options *);
    mf_activation activation;
} entry_point;

/* Which of the keywords `out` and `out_dtype` follow an operator's options. */
typedef enum outputs { OUT_AND_DTYPE, OUT_ALONE, NO_OUT } outputs;

/* What the operators that share a C signature have in common. */
typedef struct family {
    mf_status (*call)(entry_point entry, const mf_context *context, mf_tensor *out,
                      const arguments *given);
    parameter options[MAX_OPTIONS];
    int positional_options; /* how many of those may be given by position */
    int first_factor;       /* which tensor is the product's left factor; the right one follows */
    unsigned numbers;       /* a bit for each operand that may be a number */
    bool elementwise;       /* there is no product: the work is the result's size */
    bool has_in_place;      /* name_ exists too, and writes its first operand */
    outputs outputs;
    /* If set, this checks and completes the arguments, for a rule that only Python has. */
    bool (*prepare)(arguments *given);
    /* If set, the result is not an array but what this makes of `out`, which the library owns. */
    PyObject *(*wrap)(mf_tensor *out);
} family;

/* A table of these ends with one whose name is NULL. */
typedef struct operator_row {
    const char *name;
    const char *operands[MAX_OPERANDS];
    const family *family;
    entry_point entry;
    const char *doc;
} operator_row;

/* Calls an entry point that takes two tensors and no options. */
static inline mf_status call_plain(entry_point entry, const mf_context *context, mf_tensor *out,
                                   const arguments *given) {
    return entry.plain(context, out, given->tensors[0], given->tensors[1]);
}
