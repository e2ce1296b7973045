/* Packed weights: made from floats, or from other tools' quantised weights, and read back.
 *
 * A packed weight is a tensor of shape (out_features, in_features) with the flag MF_PACKED. It is
 * the weight of mf_linear or, through mf_transpose, the second factor of any product. With it a
 * row's result does not depend on the other rows. Such products use the instruction set that it was
 * packed for. Each function that makes one overwrites `packed`; release that with mf_free.
 *
 * A stack is several weights of one shape, such as a layer's experts. It has the shape (weights,
 * out_features, in_features), and is made from tensors that have that first axis too. With its last
 * two axes transposed, it is the second factor of mf_grouped_mm or of a batched product.
 *
 * A quantised weight takes f32, bf16 or f16 inputs, and f64 ones if it was packed from f64. Its
 * sums and its epilogue are in f32. docs/quantization.md has the formats and their errors. */
#ifndef MATFUSE_PACKED_H
#define MATFUSE_PACKED_H

#include "context.h"

/* The most weights that a stack may have. */
#define MF_MAX_STACK 65536

#ifdef __cplusplus
extern "C" {
#endif

/* How mf_pack stores a floating-point weight. */
typedef enum mf_quantization {
    MF_QUANTIZE_NONE = 0,
    MF_QUANTIZE_BF16 = 1,
    MF_QUANTIZE_INT8 = 2, /* -127 to 127, times a scale for each output */
    MF_QUANTIZE_INT4 = 3, /* -8 to 7, times a scale for each group of an output's weights */
} mf_quantization;

/* The options of mf_pack. */
typedef struct mf_pack_options {
    mf_quantization quantize;
    int32_t group_size; /* for int4: 32, 64, 128, 256 or 512; 32 by default */
    /* For int8 and int4. With MF_QUANTIZE_INT8, products round each row of their input to 8 bits,
     * in blocks of 32, and multiply integers. By default inputs stay as they are. */
    mf_quantization quantize_input;
    uint64_t reserved[7]; /* must be zero */
} mf_pack_options;

/* Copies a weight into the layout that the kernels read fastest. `options` may be NULL. */
MF_API mf_status mf_pack(const mf_context *context, mf_tensor *packed, const mf_tensor *weight,
                         const mf_pack_options *options);

/* The formats of GGUF's blocks, with the numbers that such a file gives them. */
typedef enum mf_block_format {
    MF_Q4_0 = 2,
    MF_Q4_1 = 3,
    MF_Q5_0 = 6,
    MF_Q5_1 = 7,
    MF_Q8_0 = 8,
    MF_Q4_K = 12,
    MF_Q5_K = 13,
    MF_Q6_K = 14,
    MF_IQ4_NL = 20,
    MF_MXFP4 = 39,
} mf_block_format;

/* Every mf_block_format is below this. */
#define MF_BLOCK_FORMAT_LIMIT 64

/* A format's name, such as "q4_K", or NULL if there is no such format. */
MF_API const char *mf_block_format_name(mf_block_format format);

/* The options of mf_pack_blocks. */
typedef struct mf_pack_blocks_options {
    mf_quantization quantize_input; /* as in mf_pack_options */
    uint64_t reserved[8];           /* must be zero */
} mf_pack_blocks_options;

/* Packs a weight from GGUF's blocks, exactly. `blocks` is u8, of shape (out_features, the bytes of
 * a row). The packed weight's type is f32. `options` may be NULL. */
MF_API mf_status mf_pack_blocks(const mf_context *context, mf_tensor *packed,
                                const mf_tensor *blocks, mf_block_format format,
                                const mf_pack_blocks_options *options);

/* How the codes of mf_pack_codes lie in their tensor. */
typedef enum mf_code_layout {
    /* u8 of shape (out_features, in_features). */
    MF_CODES_IN_BYTES = 0,
    /* u8, i32 or u32 of shape (out_features, words). A row's codes follow each other from the
     * lowest bit of its first word up. MatMulNBits and compressed-tensors have this, and GPTQ its
     * transpose. */
    MF_CODES_PACKED = 1,
    /* AWQ's 4 bits: i32 or u32 of shape (in_features, out_features / 8). From the lowest bit up, a
     * word has the outputs 0, 2, 4, 6, 1, 3, 5 and 7. */
    MF_CODES_AWQ = 2,
} mf_code_layout;

/* The options of mf_pack_codes. */
typedef struct mf_pack_codes_options {
    mf_quantization quantize_input; /* as in mf_pack_options */
    mf_code_layout layout;
    int64_t in_features; /* for MF_CODES_PACKED; by default, as many as a row has room for */
    /* A multiple of 32; the last group may be short. By default the groups are equal if their count
     * divides in_features, and else their size is a power of two. */
    int64_t group_size;
    uint64_t reserved[8]; /* must be zero */
} mf_pack_codes_options;

/* Packs the weight (code - zero_point) * scale, from codes of 2 to 8 bits. `scales` is f64, f32,
 * bf16 or f16, of shape (out_features, groups). `zero_points` has that shape and any real type, or
 * is NULL for 2^(bits - 1). Both must be finite in f32, to which wider types are rounded. The
 * packed weight's type is f32. `options` may be NULL. */
MF_API mf_status mf_pack_codes(const mf_context *context, mf_tensor *packed, const mf_tensor *codes,
                               const mf_tensor *scales, const mf_tensor *zero_points, int bits,
                               const mf_pack_codes_options *options);

/* The options of mf_pack_scaled. */
typedef struct mf_pack_scaled_options {
    uint64_t reserved[8]; /* must be zero */
} mf_pack_scaled_options;

/* Packs weight * scale exactly, from an FP8 weight of shape (n, k). `scales` is (n, k / 32),
 * (n, k / 128) or (n / 128, k / 128), each rounded up, or else (n, 1) or one element. It is u8 that
 * holds E8M0, as for mf_scaled_mm, or is f32, bf16, f16, or f64, which is rounded to f32. The
 * packed weight's type is f32. `options` may be NULL. */
MF_API mf_status mf_pack_scaled(const mf_context *context, mf_tensor *packed,
                                const mf_tensor *weight, const mf_tensor *scales,
                                const mf_pack_scaled_options *options);

/* What a packed weight is. */
typedef struct mf_packed_info {
    /* Such as "int4", "q4_K" or "codes3", or its type's name if it is not quantised. The text lasts
     * as long as the library. */
    const char *format;
    mf_quantization quantize; /* what mf_pack was given; none if another function made it */
    mf_quantization quantize_input;
    int64_t group_size; /* the inputs that share a stored scale, or 0 if it has no scales */
    int64_t bytes;      /* of memory */
    uint64_t reserved[8];
} mf_packed_info;

/* Describes a packed weight, or its transpose. */
MF_API mf_status mf_get_packed_info(mf_packed_info *info, const mf_tensor *packed);

/* Views one weight of a stack, transposed if the stack is. It fails as the other views do. */
MF_API mf_tensor mf_select_packed(const mf_tensor *stack, int64_t index);

/* The values of a packed weight or stack: in f32 if it is quantised, and else in its own type,
 * unless `out` has another. `rows` is NULL for all. For one weight it may be i32 or i64 indices
 * from 0, of any shape. The result then has that shape, followed by in_features. `out` takes the
 * forms of mf_product's. */
MF_API mf_status mf_unpack(const mf_context *context, mf_tensor *out, const mf_tensor *packed,
                           const mf_tensor *rows);

/* Writes a packed weight as bytes that every CPU and every later release can load. `bytes` is
 * overwritten with a u8 tensor of one axis; release it with mf_free. A transposed view is saved as
 * the weight itself. */
MF_API mf_status mf_save_packed(const mf_context *context, mf_tensor *bytes,
                                const mf_tensor *packed);

/* Packs the weight that mf_save_packed wrote into these `size` bytes. */
MF_API mf_status mf_load_packed(const mf_context *context, mf_tensor *packed, const void *bytes,
                                int64_t size);

#ifdef __cplusplus
}
#endif
#endif
