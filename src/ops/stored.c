/* Packed weights as bytes that hold no CPU's layout. docs/quantization.md describes them. Every
 * later release must load what this one writes. */
#include "core/memory.h"
#include "ops/packed.h"
#include "ops/result.h"

#include <inttypes.h>

enum { VERSION = 1 };

typedef struct stored_header {
    char magic[8];
    uint32_t version;
    uint8_t dtype, scale_type, offset_type; /* the last two are 0 if there are none */
    uint8_t flags;
    char format[16];
    int64_t n, k, group_blocks;
} stored_header;

_Static_assert(sizeof(stored_header) == 56, "the header has no padding");

static const char magic[8] = "MFPACKED";

/* In a stack, the count of its weights follows the header. */
enum { NEGATED = 1, ROUNDS_INPUT = 2, STACKED = 4 };

static int64_t header_bytes(const mf_packed *header) {
    return (int64_t)(sizeof(stored_header) + (header->is_stack ? sizeof(int64_t) : 0));
}

/* The type of the values of a weight that has no codes. */
static mf_dtype value_type(const mf_packed *header) {
    return header->format ? mf_formats[header->format]->stored : header->dtype;
}

static int64_t code_bytes(const mf_packed *header) {
    return (int64_t)mf_formats[header->format]->bits * MF_CODE_BLOCK / 8;
}

static int64_t row_bytes(const mf_packed *header) {
    if (!mf_has_codes(header)) return header->k * mf_types[value_type(header)].size;
    const mf_coding *coding = &header->coding;
    int64_t blocks = mf_blocks_in(header->k);
    return mf_divide_up(blocks, coding->group_blocks) * mf_head_bytes(coding) +
           blocks * (mf_factor_bytes(coding) + code_bytes(header));
}

static char *append(char *to, const void *from, int64_t bytes) {
    memcpy(to, from, (size_t)bytes);
    return to + bytes;
}

static void save_codes(const mf_packed *packed, int64_t output, char *to) {
    const mf_coding *coding = &packed->coding;
    mf_column column = mf_find_column(packed, output);
    int64_t scale_bytes = mf_types[coding->scale_type].size;
    for (int64_t b = 0; b < mf_blocks_in(packed->k); b++) {
        if (mf_starts_group(coding, b)) {
            mf_group_head head = mf_get_head(&column);
            to = append(to, head.scale, scale_bytes);
            to = append(to, head.offset, mf_head_bytes(coding) - scale_bytes);
        }
        mf_code_block block = mf_get_block(&column);
        to = append(to, block.factors, mf_factor_bytes(coding));
        mf_write_bits(to, mf_formats[packed->format]->bits, &block);
        to += code_bytes(packed);
    }
}

static bool load_codes(const mf_column_source *source, mf_column column) {
    const mf_packed *header = source->header;
    const mf_coding *coding = column.coding;
    const char *from = source->rows[0];
    for (int64_t b = 0; b < mf_blocks_in(header->k); b++) {
        if (mf_starts_group(coding, b)) {
            mf_put_head(&column, from, from + mf_types[coding->scale_type].size);
            from += mf_head_bytes(coding);
        }
        const char *codes = from + mf_factor_bytes(coding);
        mf_code_block block = mf_read_bits(codes, mf_formats[header->format]->bits, MF_CODE_BLOCK);
        memcpy(block.factors, from, (size_t)mf_factor_bytes(coding));
        mf_put_block(&column, mf_stored_bits(coding->kind), &block);
        from = codes + code_bytes(header);
    }
    return true;
}

mf_status mf_save_packed(const mf_context *context, mf_tensor *bytes, const mf_tensor *packed) {
    static const char function[] = "save_packed";
    MF_TRY(mf_begin_call(function, &context));
    if (!bytes) return MF_FAIL(MF_ERROR_VALUE, function, "bytes is NULL");
    const mf_packed *header = NULL;
    MF_TRY(mf_check_packed(function, packed, &header));
    stored_header stored = {
        .version = VERSION,
        .dtype = (uint8_t)header->dtype,
        .scale_type = (uint8_t)header->coding.scale_type,
        .offset_type = (uint8_t)header->coding.offset_type,
        .flags = (mf_value_flags(packed) ? NEGATED : 0) |
                 (header->rounds_input ? ROUNDS_INPUT : 0) | (header->is_stack ? STACKED : 0),
        .n = header->n,
        .k = header->k,
        .group_blocks = header->coding.group_blocks,
    };
    const char *name = mf_formats[header->format]->name;
    append(stored.magic, magic, sizeof magic);
    append(stored.format, name, (int64_t)strlen(name));

    int64_t row = row_bytes(header);
    int64_t outputs = header->count * header->n;
    int64_t size = header_bytes(header) + outputs * row;
    mf_tensor made;
    MF_TRY(mf_make_dense(function, context, (mf_place){0}, MF_U8, 1, &size, &made));
    char *to = append(made.data, &stored, sizeof stored);
    if (header->is_stack) to = append(to, &(int64_t){header->count}, sizeof(int64_t));
    for (int64_t output = 0; row && output < outputs; output++, to += row) {
        const mf_packed *weight = mf_weight_at(header, output / header->n);
        if (mf_has_codes(header)) {
            save_codes(weight, output % header->n, to);
            continue;
        }
        mf_matrix values = mf_dense_matrix(to, row, value_type(header));
        mf_unpack_output(weight, output % header->n, &values);
    }
    *bytes = made;
    return MF_OK;
}

static const char loading[] = "load_packed";

static mf_status refuse_field(const char *name) {
    return MF_FAIL(MF_ERROR_VALUE, loading, "the stored weight is damaged: its %s is not valid",
                   name);
}

static bool is_scale_type(int dtype) {
    return dtype == MF_F32 || dtype == MF_BF16 || dtype == MF_F16;
}

/* Completes the format's coding with what the weight chose, and checks that it chose no more. */
static mf_status read_coding(const stored_header *stored, mf_packed *header) {
    mf_coding *coding = &header->coding;
    int64_t blocks = stored->group_blocks;
    bool chooses = mf_has_codes(header) && !coding->scale_type;
    if (chooses && is_scale_type(stored->scale_type)) coding->scale_type = stored->scale_type;
    if (chooses && is_scale_type(stored->offset_type)) {
        coding->offset_type = stored->offset_type;
        coding->offsets = MF_ZERO_POINTS;
    }
    if ((chooses && !coding->scale_type) || stored->scale_type != coding->scale_type ||
        stored->offset_type != coding->offset_type)
        return refuse_field("type of scales");
    const mf_weight_format *format = mf_formats[header->format];
    if (mf_fp8_type(coding->kind))
        coding->group_blocks = blocks == 1 ? 1 : 4;
    else if ((chooses || format->has_group_size) && blocks > 0 &&
             blocks <= MF_MAX_ELEMENTS / MF_CODE_BLOCK)
        coding->group_blocks = blocks;
    if (blocks != coding->group_blocks || (format->number && header->k % (blocks * MF_CODE_BLOCK)))
        return refuse_field("group size");
    return MF_OK;
}

static mf_status read_header(const mf_context *context, const stored_header *stored,
                             mf_packed *header) {
    int format = stored->format[sizeof stored->format - 1] ? -1 : mf_format_named(stored->format);
    if (format < 0)
        return MF_FAIL(MF_ERROR_VALUE, loading,
                       "the stored weight has an unknown format: it is damaged, or is from a later "
                       "release");
    mf_dtype dtype = stored->dtype;
    if (!mf_is_type(dtype) || (format && !mf_is_plain_float(dtype))) return refuse_field("type");
    if (stored->n < 0 || stored->k < 0 || mf_max(stored->n, stored->k) > MF_MAX_ELEMENTS ||
        (double)stored->n * (double)stored->k > (double)MF_MAX_ELEMENTS)
        return refuse_field("shape");
    *header = mf_begin_packed(context, format, dtype, stored->n, stored->k);
    bool has_integers = mf_has_codes(header) && !mf_fp8_type(header->coding.kind);
    int allowed =
        (mf_is_integer(dtype) ? 0 : NEGATED) | (has_integers ? ROUNDS_INPUT : 0) | STACKED;
    if (stored->flags & ~allowed) return refuse_field("set of flags");
    header->rounds_input = stored->flags & ROUNDS_INPUT;
    header->is_stack = stored->flags & STACKED;
    return read_coding(stored, header);
}

static mf_status load_values(const mf_context *context, mf_source_matrix values,
                             const mf_packed *header, uint32_t flags, mf_tensor *packed) {
    void *copy = NULL;
    if (!mf_is_address(values.matrix.data, mf_types[values.matrix.dtype].alignment)) {
        int64_t bytes = header->count * values.next;
        MF_TRY(mf_allocate(loading, "an aligned copy of the bytes", context, bytes, &copy));
        values.matrix.data = memcpy(copy, values.matrix.data, (size_t)bytes);
    }
    mf_status status = mf_make_words(loading, context, &values, *header, flags, packed);
    mf_release(copy);
    return status;
}

static mf_status refuse_size(int64_t size, int64_t wanted) {
    return MF_FAIL(MF_ERROR_VALUE, loading,
                   "the stored weight is %s: it has %" PRId64 " bytes, but needs %" PRId64,
                   size < wanted ? "cut off" : "too long", size, wanted);
}

static mf_status read_count(const char *bytes, int64_t size, mf_packed *header) {
    if (size < header_bytes(header)) return refuse_size(size, header_bytes(header));
    int64_t count = 0;
    memcpy(&count, bytes + sizeof(stored_header), sizeof count);
    /* Each output takes a block at least. In the limit on a shape, an empty axis counts as 1. */
    double elements =
        (double)mf_max(header->n, 1) * (double)mf_max(mf_round_up(header->k, MF_CODE_BLOCK), 1);
    if (count < 0 || count > MF_MAX_STACK || (double)count * elements > (double)MF_MAX_ELEMENTS)
        return refuse_field("count of weights");
    header->count = (int32_t)count;
    return MF_OK;
}

mf_status mf_load_packed(const mf_context *context, mf_tensor *packed, const void *bytes,
                         int64_t size) {
    MF_TRY(mf_begin_call(loading, &context));
    if (!packed) return MF_FAIL(MF_ERROR_VALUE, loading, "packed is NULL");
    stored_header stored;
    if (size > 0 && !bytes) return MF_FAIL(MF_ERROR_VALUE, loading, "bytes is NULL");
    if (size > 0 && memcmp(bytes, magic, (size_t)mf_min(size, sizeof magic)) != 0)
        return MF_FAIL(MF_ERROR_VALUE, loading, "the bytes are not those of a stored weight");
    if (size < (int64_t)sizeof stored) return refuse_size(size, sizeof stored);
    memcpy(&stored, bytes, sizeof stored);
    if (stored.version != VERSION)
        return MF_FAIL(MF_ERROR_VALUE, loading,
                       "the stored weight has version %" PRIu32
                       ", but this release reads only version %d",
                       stored.version, VERSION);
    mf_packed header;
    MF_TRY(read_header(context, &stored, &header));
    if (header.is_stack) MF_TRY(read_count(bytes, size, &header));
    int64_t row = row_bytes(&header);
    int64_t wanted = header_bytes(&header) + header.count * header.n * row;
    if (size != wanted) return refuse_size(size, wanted);

    mf_dtype dtype = mf_has_codes(&header) ? MF_U8 : value_type(&header);
    mf_source_matrix rows = {mf_dense_matrix((char *)bytes + header_bytes(&header), row, dtype),
                             row / mf_types[dtype].size, dtype, .next = header.n * row};
    uint32_t flags = stored.flags & NEGATED ? MF_NEGATE : 0;
    if (!mf_has_codes(&header)) return load_values(context, rows, &header, flags, packed);
    mf_code_source source = {.pack = load_codes, .count = 1, .matrices = {rows}};
    return mf_make_codes(loading, context, &source, header, flags, packed, NULL);
}
