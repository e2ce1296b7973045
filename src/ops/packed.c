/* Packed weights as tensors: making, describing and joining them. */
#include "ops/packed.h"

#include "cpu/product/methods/dots.h"
#include "ops/private.h"

#include <inttypes.h>

static bool has_shape_of(const mf_tensor *tensor, const mf_packed *header) {
    if (tensor->rank != 2 + header->is_stack) return false;
    if (header->is_stack &&
        (tensor->strides[0] != MF_AXIS_OF_STACK || tensor->sizes[0] != header->count))
        return false;
    bool transposed = mf_is_transposed_weight(tensor);
    return mf_rows_of(tensor) == (transposed ? header->k : header->n) &&
           mf_columns_of(tensor) == (transposed ? header->n : header->k);
}

mf_status mf_check_packed(const char *function, const mf_tensor *tensor, const mf_packed **packed) {
    MF_TRY(mf_check_tensor(function, "packed", tensor, MF_WEIGHT_FLAGS, &(mf_span){0}));
    const mf_packed *header = *packed = tensor->data;
    if (tensor->flags & MF_PACKED && mf_is_address(header, MF_CACHE_LINE) &&
        header->mark == MF_PACKED_MARK && header->dtype == tensor->dtype &&
        has_shape_of(tensor, header) && !mf_factor_flags(tensor))
        return MF_OK;
    return MF_FAIL(MF_ERROR_VALUE, function,
                   "packed must be a whole packed weight or its transpose, but is a%s of shape %s",
                   tensor->flags & MF_PACKED ? "nother view" : " plain tensor",
                   mf_format_shape(tensor).text);
}

mf_status mf_check_matrix(const char *function, const char *name, const mf_tensor *tensor,
                          const char *axes) {
    MF_TRY(mf_check_tensor(function, name, tensor, MF_INPUT_FLAGS, &(mf_span){0}));
    if (tensor->rank != 2 && tensor->rank != 3)
        return MF_FAIL(MF_ERROR_SHAPE, function,
                       "%s has shape %s, but must have 2 axes: (%s), or 3 for a stack", name,
                       mf_format_shape(tensor).text, axes);
    if (tensor->rank == 2 || tensor->sizes[0] <= MF_MAX_STACK) return MF_OK;
    return MF_FAIL(MF_ERROR_LIMIT, function,
                   "%s has shape %s, but a stack may have at most %d weights", name,
                   mf_format_shape(tensor).text, MF_MAX_STACK);
}

mf_status mf_check_same_stack(const char *function, const char *name, const mf_tensor *tensor,
                              const char *other_name, const mf_tensor *other) {
    if (tensor->rank == other->rank && (tensor->rank == 2 || tensor->sizes[0] == other->sizes[0]))
        return MF_OK;
    return MF_FAIL(MF_ERROR_SHAPE, function,
                   "%s has shape %s and %s has shape %s, but they must both be matrices, or "
                   "stacks of as many",
                   name, mf_format_shape(tensor).text, other_name, mf_format_shape(other).text);
}

mf_status mf_check_input_quantization(const char *function, mf_quantization quantize_input) {
    if (!quantize_input || quantize_input == MF_QUANTIZE_INT8) return MF_OK;
    return MF_FAIL(MF_ERROR_VALUE, function, "quantize_input is %d, but must be int8 or none",
                   (int)quantize_input);
}

mf_source_matrix mf_as_source(const mf_tensor *tensor, mf_dtype read_as) {
    int64_t size = mf_types[tensor->dtype].size;
    int last = tensor->rank - 1;
    mf_matrix first = {tensor->data, mf_stride(tensor, last - 1) * size,
                       mf_stride(tensor, last) * size, tensor->dtype, mf_value_flags(tensor)};
    bool steps = tensor->rank == 3 && mf_element_count(tensor);
    return (mf_source_matrix){first, tensor->sizes[last], read_as,
                              .next = steps ? mf_stride(tensor, 0) * size : 0};
}

mf_packed mf_begin_packed(const mf_context *context, int format, mf_dtype dtype, int64_t n,
                          int64_t k) {
    mf_packed header = {.mark = MF_PACKED_MARK,
                        .n = n,
                        .k = k,
                        .count = 1,
                        .dtype = dtype,
                        .isa = mf_cpu_kernel_set(context, MF_ISA_BEST)->isa,
                        .format = format,
                        .coding = mf_formats[format]->coding};
    if (mf_has_codes(&header) && !header.coding.group_blocks)
        header.coding.group_blocks = mf_max(mf_blocks_in(k), 1);
    return header;
}

void mf_stack_like(mf_packed *header, const mf_tensor *source) {
    header->is_stack = source->rank == 3;
    header->count = header->is_stack ? (int32_t)source->sizes[0] : 1;
}

static mf_tensor as_tensor(mf_packed *made, uint32_t flags) {
    const int64_t sizes[] = {made->count, made->n, made->k};
    static const int64_t strides[] = {MF_AXIS_OF_STACK, MF_AXIS_OF_OUTPUTS, MF_AXIS_OF_INPUTS};
    mf_tensor tensor = {.data = made,
                        .dtype = made->dtype,
                        .flags = MF_PACKED | MF_READ_ONLY | flags,
                        .owner = made};
    for (int axis = !made->is_stack; axis < MF_COUNT(sizes); axis++, tensor.rank++) {
        tensor.sizes[tensor.rank] = sizes[axis];
        tensor.strides[tensor.rank] = strides[axis];
    }
    return tensor;
}

mf_status mf_make_words(const char *function, const mf_context *context,
                        const mf_source_matrix *weight, mf_packed header, uint32_t flags,
                        mf_tensor *packed) {
    header.in_panels = mf_wants_panels(context, &header);
    mf_packed *made = NULL;
    MF_TRY(mf_pack_words(function, context, weight, header, &made));
    *packed = as_tensor(made, flags);
    return MF_OK;
}

mf_status mf_make_codes(const char *function, const mf_context *context,
                        const mf_code_source *source, mf_packed header, uint32_t flags,
                        mf_tensor *packed, int64_t *refused) {
    mf_packed *made = NULL;
    MF_TRY(mf_pack_columns(function, context, source, header, &made,
                           refused ? refused : &(int64_t){0}));
    if (made) *packed = as_tensor(made, flags);
    return MF_OK;
}

mf_status mf_get_packed_info(mf_packed_info *info, const mf_tensor *packed) {
    static const char function[] = "get_packed_info";
    if (!info) return MF_FAIL(MF_ERROR_VALUE, function, "info is NULL");
    const mf_packed *header = NULL;
    MF_TRY(mf_check_packed(function, packed, &header));
    int format = header->format;
    int64_t group = header->coding.group_blocks * MF_CODE_BLOCK;
    *info = (mf_packed_info){
        .format = format ? mf_formats[format]->name : mf_dtype_name(header->dtype),
        .quantize = format <= MF_QUANTIZE_INT4 ? (mf_quantization)format : MF_QUANTIZE_NONE,
        .quantize_input = header->rounds_input ? MF_QUANTIZE_INT8 : MF_QUANTIZE_NONE,
        .group_size = mf_min(group, header->k),
        .bytes = mf_packed_bytes(header),
    };
    return MF_OK;
}

mf_tensor mf_select_packed(const mf_tensor *stack, int64_t index) {
    static const char function[] = "select_packed";
    static const mf_tensor invalid = {.dtype = MF_DTYPE_INVALID};
    const mf_packed *header = NULL;
    if (mf_check_packed(function, stack, &header)) return invalid;
    if (!header->is_stack || index < 0 || index >= header->count)
        return MF_FAIL(
            invalid, function,
            "the packed tensor has shape %s, so it is not a stack with a weight %" PRId64,
            mf_format_shape(stack).text, index);
    mf_tensor view = as_tensor(mf_weight_at(header, index), mf_value_flags(stack));
    return mf_transpose(&view, 0, mf_is_transposed_weight(stack));
}

bool mf_can_join_packed(const mf_tensor *one, const mf_tensor *other) {
    const mf_packed *first = one->data;
    return one->rank == 2 && other->rank == 2 && mf_has_codes(first) &&
           mf_same_form(first, other->data) && mf_value_flags(one) == mf_value_flags(other);
}

/* The argument is the parts. */
static bool copy_column(const mf_column_source *source, mf_column column) {
    const mf_tensor *const *part = source->argument;
    int64_t output = source->output;
    for (const mf_packed *next; output >= (next = (*part)->data)->n; part++) output -= next->n;
    mf_column from = mf_find_column((*part)->data, output);
    for (int64_t b = 0; b < mf_blocks_in(source->header->k); b++) {
        if (mf_starts_group(from.coding, b)) {
            mf_group_head head = mf_get_head(&from);
            mf_put_head(&column, head.scale, head.offset);
        }
        mf_code_block block = mf_get_block(&from);
        mf_put_block(&column, mf_stored_bits(from.coding->kind), &block);
    }
    return true;
}

mf_status mf_join_packed(const char *function, const mf_context *context, mf_tensor *packed,
                         const mf_tensor *const parts[], int count) {
    mf_packed header = *(const mf_packed *)parts[0]->data;
    for (int i = 1; i < count; i++) header.n += ((const mf_packed *)parts[i]->data)->n;
    mf_code_source source = {.pack = copy_column, .argument = parts};
    return mf_make_codes(function, context, &source, header, mf_value_flags(parts[0]), packed,
                         NULL);
}
