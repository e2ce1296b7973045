/* Packs weights that other tools have quantised. */
#include "cpu/elementwise/convert.h"
#include "ops/packed.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

const char *mf_block_format_name(mf_block_format format) {
    int index = mf_format_of_blocks(format);
    return index < 0 ? NULL : mf_formats[index]->name;
}

mf_status mf_pack_blocks(const mf_context *context, mf_tensor *packed, const mf_tensor *blocks,
                         mf_block_format format, const mf_pack_blocks_options *options) {
    static const char function[] = "pack_blocks";
    MF_TRY(mf_begin_call(function, &context));
    if (!packed) return MF_FAIL(MF_ERROR_VALUE, function, "packed is NULL");
    mf_pack_blocks_options chosen = options ? *options : (mf_pack_blocks_options){0};
    MF_TRY(MF_CHECK_RESERVED(function, "the options", &chosen));
    MF_TRY(mf_check_input_quantization(function, chosen.quantize_input));
    int index = mf_format_of_blocks(format);
    if (index < 0) return MF_FAIL(MF_ERROR_VALUE, function, "unknown format %d", (int)format);
    MF_TRY(mf_check_matrix(function, "blocks", blocks, "out_features, the bytes of a row"));
    if (blocks->dtype != MF_U8)
        return MF_FAIL(MF_ERROR_TYPE, function, "blocks is %s, but must be u8",
                       mf_dtype_name(blocks->dtype));
    const mf_weight_format *row = mf_formats[index];
    int64_t bytes = mf_columns_of(blocks);
    if (bytes % row->group_bytes)
        return MF_FAIL(MF_ERROR_SHAPE, function,
                       "blocks has shape %s, but a row of %s must be whole blocks of %" PRId64
                       " bytes",
                       mf_format_shape(blocks).text, row->name, row->group_bytes);

    int64_t k = bytes / row->group_bytes * row->coding.group_blocks * MF_CODE_BLOCK;
    mf_packed header = mf_begin_packed(context, index, MF_F32, mf_rows_of(blocks), k);
    mf_stack_like(&header, blocks);
    header.rounds_input = chosen.quantize_input;
    mf_code_source source = {
        .pack = row->pack, .count = 1, .matrices = {mf_as_source(blocks, MF_U8)}};
    return mf_make_codes(function, context, &source, header, 0, packed, NULL);
}

static const char of_codes[] = "pack_codes";

/* Checks the codes, and finds the weight's shape. */
static mf_status read_codes(const mf_tensor *codes, int bits, const mf_pack_codes_options *options,
                            mf_source_matrix *matrix, int64_t shape[2]) {
    static const char *const axes[] = {"out_features, in_features", "out_features, words",
                                       "in_features, out_features / 8"};
    static const char *const types[] = {"u8", "u8, i32 or u32", "i32 or u32"};
    mf_code_layout layout = options->layout;
    if ((unsigned)layout > MF_CODES_AWQ)
        return MF_FAIL(MF_ERROR_VALUE, of_codes, "unknown layout %d", (int)layout);
    if (layout == MF_CODES_AWQ ? bits != 4 : bits < 2 || bits > 8)
        return MF_FAIL(MF_ERROR_VALUE, of_codes, "bits is %d, but must be %s", bits,
                       layout == MF_CODES_AWQ ? "4 in AWQ's layout" : "from 2 to 8");
    MF_TRY(mf_check_matrix(of_codes, "codes", codes, axes[layout]));
    bool words = mf_same_bits(codes->dtype, MF_I32);
    if (words ? layout == MF_CODES_IN_BYTES : codes->dtype != MF_U8 || layout == MF_CODES_AWQ)
        return MF_FAIL(MF_ERROR_TYPE, of_codes, "codes is %s, but must be %s%s",
                       mf_dtype_name(codes->dtype), types[layout],
                       codes->dtype == MF_I8 ? ": add 2^(bits - 1) to signed codes" : "");

    *matrix = mf_as_source(codes, codes->dtype);
    shape[0] = mf_rows_of(codes);
    shape[1] = mf_columns_of(codes);
    if (layout == MF_CODES_PACKED) shape[1] = shape[1] * (words ? 32 : 8) / bits;
    if (layout == MF_CODES_AWQ) {
        shape[0] = 8 * mf_columns_of(codes);
        shape[1] = matrix->columns = mf_rows_of(codes);
        matrix->matrix = mf_transposed(matrix->matrix);
        matrix->row_shift = 3;
    }
    int64_t k = options->in_features;
    if (k && (layout == MF_CODES_PACKED ? k < 0 || k > shape[1] : k != shape[1]))
        return MF_FAIL(MF_ERROR_SHAPE, of_codes,
                       "in_features is %" PRId64 ", but codes of shape %s have %" PRId64
                       " for each output",
                       k, mf_format_shape(codes).text, shape[1]);
    if (k) shape[1] = k;
    return MF_OK;
}

/* Checks the scales or the zero points. They are kept in the narrowest type that is sure to hold
 * them. */
static mf_status read_groups(const char *name, const mf_tensor *tensor, const mf_tensor *codes,
                             int64_t outputs, mf_source_matrix *matrix) {
    MF_TRY(mf_check_matrix(of_codes, name, tensor, "out_features, groups"));
    MF_TRY(mf_check_same_stack(of_codes, name, tensor, "codes", codes));
    if (mf_rows_of(tensor) != outputs)
        return MF_FAIL(MF_ERROR_SHAPE, of_codes,
                       "%s has shape %s, but the codes have %" PRId64 " outputs", name,
                       mf_format_shape(tensor).text, outputs);
    mf_dtype given = tensor->dtype;
    mf_dtype kept = given == MF_F16                                 ? MF_F16
                    : given == MF_BF16 || mf_types[given].size == 1 ? MF_BF16
                                                                    : MF_F32;
    *matrix = mf_as_source(tensor, kept);
    return MF_OK;
}

/* Equal groups, if they can be. Or else one power of two fits, at most. */
static int64_t guess_group_size(int64_t k, int64_t groups) {
    if (groups <= 1 || !k) return mf_round_up(mf_max(k, 1), MF_CODE_BLOCK);
    if (k % groups == 0) return k / groups;
    int64_t size = MF_CODE_BLOCK;
    while (mf_divide_up(k, size) > groups) size *= 2;
    return size;
}

static mf_status find_group(const mf_tensor *scales, int64_t given, mf_packed *header) {
    int64_t k = header->k;
    int64_t groups = mf_columns_of(scales);
    if (given < 0 || (given % MF_CODE_BLOCK && given != k))
        return MF_FAIL(MF_ERROR_VALUE, of_codes,
                       "group_size is %" PRId64 ", but must be a multiple of 32, or in_features",
                       given);
    int64_t size = given ? given : guess_group_size(k, groups);
    if (k && (mf_divide_up(k, size) != groups || (size % MF_CODE_BLOCK && groups > 1)))
        return MF_FAIL(
            MF_ERROR_SHAPE, of_codes,
            "scales has shape %s, but %" PRId64 " inputs do not make %" PRId64 " groups %s",
            mf_format_shape(scales).text, k, groups,
            given ? "of group_size" : "of a multiple of 32: give group_size if the last is short");
    header->coding.group_blocks = mf_blocks_in(mf_clamp(k, 1, size));
    return MF_OK;
}

static float element_of(const mf_source_matrix *from, int64_t index, int64_t row, int64_t column) {
    float value = 0;
    mf_matrix to = mf_dense_matrix((char *)&value, 0, MF_F32);
    mf_matrix element = mf_matrix_at(mf_source_at(from, index), row, column);
    mf_convert(&mf_set_portable, &to, &element, 1, 1);
    return value;
}

/* Names the value for which the packer refused an output. */
static MF_COLD mf_status refuse_output(const mf_code_source *source, const mf_packed *header,
                                       int bits, int64_t refused) {
    int64_t index = refused / header->n;
    int64_t output = refused % header->n;
    char in_stack[16] = "";
    if (header->is_stack) (void)snprintf(in_stack, sizeof in_stack, "%d, ", (int)index);
    for (int i = 1; i < source->count; i++) {
        for (int64_t j = 0; j < source->matrices[i].columns; j++) {
            float value = element_of(&source->matrices[i], index, output, j);
            if (isfinite(value)) continue;
            return MF_FAIL(MF_ERROR_VALUE, of_codes,
                           "%s[%s%" PRId64 ", %" PRId64 "] is %g in f32, but must be finite",
                           i == 1 ? "scales" : "zero_points", in_stack, output, j, (double)value);
        }
    }
    const mf_source_matrix *codes = &source->matrices[0];
    int64_t j = 0;
    while (j < codes->columns - 1 && element_of(codes, index, output, j) < (float)(1 << bits)) j++;
    return MF_FAIL(MF_ERROR_VALUE, of_codes,
                   "codes[%s%" PRId64 ", %" PRId64
                   "] is %g, which is out of range: with %d bits a code is at most %d",
                   in_stack, output, j, (double)element_of(codes, index, output, j), bits,
                   (1 << bits) - 1);
}

static mf_status read_zero_points(const mf_tensor *zero_points, const mf_tensor *scales,
                                  const mf_tensor *codes, mf_source_matrix *matrix) {
    MF_TRY(read_groups("zero_points", zero_points, codes, mf_rows_of(scales), matrix));
    if (mf_is_complex(zero_points->dtype))
        return MF_FAIL(MF_ERROR_TYPE, of_codes, "zero_points is %s, but must be real",
                       mf_dtype_name(zero_points->dtype));
    if (mf_columns_of(zero_points) == mf_columns_of(scales)) return MF_OK;
    return MF_FAIL(MF_ERROR_SHAPE, of_codes,
                   "zero_points has shape %s and scales has shape %s, but they must be the same",
                   mf_format_shape(zero_points).text, mf_format_shape(scales).text);
}

mf_status mf_pack_codes(const mf_context *context, mf_tensor *packed, const mf_tensor *codes,
                        const mf_tensor *scales, const mf_tensor *zero_points, int bits,
                        const mf_pack_codes_options *options) {
    MF_TRY(mf_begin_call(of_codes, &context));
    if (!packed) return MF_FAIL(MF_ERROR_VALUE, of_codes, "packed is NULL");
    mf_pack_codes_options chosen = options ? *options : (mf_pack_codes_options){0};
    MF_TRY(MF_CHECK_RESERVED(of_codes, "the options", &chosen));
    MF_TRY(mf_check_input_quantization(of_codes, chosen.quantize_input));
    mf_code_source source = {.argument = &chosen.layout, .count = zero_points ? 3 : 2};
    int64_t shape[2] = {0};
    MF_TRY(read_codes(codes, bits, &chosen, &source.matrices[0], shape));
    MF_TRY(read_groups("scales", scales, codes, shape[0], &source.matrices[1]));
    if (!mf_is_plain_float(scales->dtype))
        return MF_FAIL(MF_ERROR_TYPE, of_codes, "scales is %s, but must be f64, f32, bf16 or f16",
                       mf_dtype_name(scales->dtype));
    if (zero_points) MF_TRY(read_zero_points(zero_points, scales, codes, &source.matrices[2]));

    mf_packed header =
        mf_begin_packed(context, mf_format_of_codes(bits), MF_F32, shape[0], shape[1]);
    mf_stack_like(&header, codes);
    MF_TRY(find_group(scales, chosen.group_size, &header));
    header.rounds_input = chosen.quantize_input;
    header.coding.scale_type = source.matrices[1].read_as;
    header.coding.offset_type = source.matrices[2].read_as;
    header.coding.offsets = zero_points ? MF_ZERO_POINTS : MF_NO_OFFSETS;
    source.pack = mf_formats[header.format]->pack;
    int64_t refused = -1;
    MF_TRY(mf_make_codes(of_codes, context, &source, header, 0, packed, &refused));
    return refused < 0 ? MF_OK : refuse_output(&source, &header, bits, refused);
}
