/* Gives the importers of packed weights blocks, codes and stored bytes of any content. Each must be
 * refused, or give a weight that can be unpacked, multiplied, saved and loaded again. */
#include "core/compiler.h"
#include "input.h"

#include <math.h>
#include <string.h>

enum { MOST_OUTPUTS = 70, MOST_INPUTS = 768, MOST_ROWS = 40, HEADER_BYTES = 64 };

static mf_context context;
static uint64_t noise_state;
static int64_t stack_size; /* or -1 for one weight */

/* The contents are more than the input's bytes could spell out, so those only seed them. */
static uint8_t noise(void) {
    noise_state = noise_state * 6364136223846793005U + 1442695040888963407U;
    return (uint8_t)(noise_state >> 56);
}

static int any_outputs(void) {
    return (choose(choose(4) == 3 ? MOST_OUTPUTS : 20) + 1) % MOST_OUTPUTS;
}

static mf_quantization any_input_form(void) {
    if (rarely()) return (mf_quantization)mostly_between(0, MF_QUANTIZE_INT4);
    return choose(2) ? MF_QUANTIZE_INT8 : MF_QUANTIZE_NONE;
}

/* A tensor with one field out of the ordinary. */
static mf_tensor spoil(mf_tensor tensor) {
    switch (choose(6)) {
    case 0: tensor.sizes[choose(2)] += choose(5) - 2; break;
    case 1: tensor.sizes[choose(2)] = extreme(); break;
    case 2: tensor.strides[choose(2)] = choose(2) ? extreme() : choose(9) - 4; break;
    case 3: tensor.dtype = (mf_dtype)mostly_between(0, MF_U64); break;
    case 4: tensor.rank = choose(4); break;
    default: tensor.flags = (uint32_t)mostly_between(0, 31) & ~(uint32_t)MF_PACKED;
    }
    give_memory(&tensor);
    return tensor;
}

/* Random bytes, of which `mask` is kept, by rows or by columns. */
static mf_tensor any_matrix(mf_dtype dtype, int64_t rows, int64_t columns, int mask) {
    size_t size = (size_t)(rows * columns) * mf_dtype_size(dtype);
    uint8_t *bytes = take_block(size);
    for (size_t i = 0; i < size; i++) bytes[i] = (uint8_t)(noise() & mask);
    if (size && rarely()) bytes[(size_t)choose(256) * size / 256] = (uint8_t)~choose(256);
    bool by_columns = choose(4) == 3;
    mf_tensor matrix =
        mf_wrap_strided(bytes, dtype, 2, (int64_t[]){rows, columns},
                        (int64_t[]){by_columns ? 1 : columns, by_columns ? rows : 1});
    return rarely() ? spoil(matrix) : matrix;
}

/* The same, or a stack of it, for a weight to be made from. */
static mf_tensor any_source(mf_dtype dtype, int64_t rows, int64_t columns, int mask) {
    mf_tensor matrix = any_matrix(dtype, rows, columns, mask);
    return stack_size < 0 ? matrix : mf_expand(&matrix, MF_SHAPE(stack_size, rows, columns));
}

/* With this bit of each byte clear, every floating-point number is finite. */
static int mostly_finite(void) { return choose(8) == 7 ? 0xff : 0xbf; }

static mf_dtype any_float(void) {
    static const mf_dtype floats[] = {MF_F32, MF_F16, MF_BF16, MF_F64};
    return floats[choose(MF_COUNT(floats))];
}

static mf_status from_blocks(mf_tensor *packed) {
    static const struct {
        mf_block_format format;
        int bytes;
    } formats[] = {{MF_Q4_0, 18},  {MF_Q4_1, 20},  {MF_Q5_0, 22},  {MF_Q5_1, 24},   {MF_Q8_0, 34},
                   {MF_Q4_K, 144}, {MF_Q5_K, 176}, {MF_Q6_K, 210}, {MF_IQ4_NL, 18}, {MF_MXFP4, 17}};
    int which = choose(MF_COUNT(formats));
    int64_t bytes = formats[which].bytes;
    int most = MOST_INPUTS / (bytes > 100 ? 256 : 32);
    int n = any_outputs();
    bytes *= (choose(most + 1) + 1) % (most + 1);
    mf_tensor blocks = any_source(MF_U8, n, bytes, mostly_finite());
    mf_block_format format = formats[which].format;
    if (rarely()) format = (mf_block_format)mostly_between(0, MF_BLOCK_FORMAT_LIMIT);
    mf_pack_blocks_options options = {.quantize_input = any_input_form()};
    return mf_pack_blocks(&context, packed, &blocks, format, &options);
}

static mf_tensor any_codes(mf_code_layout layout, int n, int k, int bits) {
    static const mf_dtype words[] = {MF_I32, MF_U32, MF_U8};
    if (layout == MF_CODES_AWQ) return any_source(words[choose(2)], k, n / 8, 0xff);
    if (layout != MF_CODES_PACKED) return any_source(MF_U8, n, k, (1 << bits) - 1);
    mf_dtype word = words[choose(MF_COUNT(words))];
    int word_bits = 8 * (int)mf_dtype_size(word);
    return any_source(word, n, (k * bits + word_bits - 1) / word_bits, 0xff);
}

static mf_status from_codes(mf_tensor *packed) {
    mf_pack_codes_options options = {.quantize_input = any_input_form()};
    options.layout = (mf_code_layout)mostly_between(0, MF_CODES_AWQ);
    bool awq = options.layout == MF_CODES_AWQ;
    int bits = awq ? 4 : 2 + choose(7);
    int n = awq ? any_outputs() / 8 * 8 : any_outputs();
    int k = 32 * (1 + choose(MOST_INPUTS / 32));
    if (choose(2)) k -= choose(33);
    int group = 32 * (1 + choose(choose(2) ? MOST_INPUTS / 32 : 4));
    int groups = (k + group - 1) / group;
    mf_tensor codes = any_codes(options.layout, n, k, bits);
    int mask = mostly_finite();
    mf_tensor scales = any_source(any_float(), n, groups, mask);
    mf_dtype zero_type = choose(2) ? (mf_dtype)(MF_F32 + choose(MF_U64)) : MF_U8;
    mf_tensor zero_points = any_source(zero_type, n, groups, choose(2) ? mask : (1 << bits) - 1);
    if (options.layout == MF_CODES_PACKED && choose(4) < 3) options.in_features = k;
    if (choose(4) < 3) options.group_size = group;
    if (rarely()) *(choose(2) ? &options.in_features : &options.group_size) = extreme();
    if (rarely()) bits = mostly_between(0, 9);
    return mf_pack_codes(&context, packed, &codes, &scales, choose(4) ? &zero_points : NULL, bits,
                         &options);
}

static mf_status from_scaled(mf_tensor *packed) {
    int n = any_outputs();
    int k = choose(2) ? 32 * choose(MOST_INPUTS / 32) : choose(200);
    mf_tensor weight = any_source(choose(2) ? MF_F8_E4M3FN : MF_F8_E5M2, n, k, mostly_finite());
    int length = choose(2) ? 32 : 128;
    int rows = choose(4) ? n : (n + 127) / 128;
    mf_dtype dtype = choose(2) ? MF_U8 : any_float();
    mf_tensor scales = any_source(dtype, rows, (k + length - 1) / length, mostly_finite());
    return mf_pack_scaled(&context, packed, &weight, &scales, NULL);
}

static mf_status from_values(mf_tensor *packed) {
    mf_pack_options options = {.quantize = (mf_quantization)choose(MF_QUANTIZE_INT4 + 1)};
    if (options.quantize >= MF_QUANTIZE_INT8) options.quantize_input = any_input_form();
    if (options.quantize == MF_QUANTIZE_INT4) options.group_size = 32 << choose(5);
    mf_dtype dtype = options.quantize ? any_float() : (mf_dtype)(MF_F32 + choose(MF_U64));
    int n = any_outputs();
    int k = choose(stack_size > 1 ? 64 : 200); /* so that the stored bytes fit one block */
    mf_tensor weight = any_source(dtype, n, k, mostly_finite());
    return mf_pack(&context, packed, &weight, &options);
}

/* Whether the weight was made. */
static bool accepted(mf_status status, const mf_tensor *packed) {
    require(checked(status) == MF_OK || (!packed->data && !packed->owner && !packed->rank),
            "a refused call leaves packed as it was");
    return status == MF_OK;
}

/* With the allocator that these calls have, only memory may run out. */
static bool done(mf_status status) {
    require(status == MF_OK || status == MF_ERROR_MEMORY, "a packed weight can be used");
    return status == MF_OK;
}

/* A set that widens a NaN may change its bits, so values are compared as floats, not as bytes. */
static void require_same_values(const mf_tensor *one, const mf_tensor *other, bool has_scales) {
    mf_tensor a = {.dtype = has_scales ? MF_F32 : MF_C64};
    mf_tensor b = a;
    if (done(mf_unpack(&context, &a, one, NULL)) && done(mf_unpack(&context, &b, other, NULL))) {
        size_t count = (size_t)(a.sizes[0] * a.sizes[1] * (a.rank == 3 ? a.sizes[2] : 1)) *
                       (has_scales ? 1 : 2);
        const float *x = a.data;
        const float *y = b.data;
        if (count && memcmp(a.data, b.data, count * sizeof *x) != 0)
            for (size_t i = 0; i < count; i++)
                require(x[i] == y[i] || (isnan(x[i]) && isnan(y[i])), "the same values");
    }
    mf_free(&a);
    mf_free(&b);
}

/* What was saved loads for any instruction set, and codes are then saved as they were. */
static void reload(const mf_tensor *packed, const mf_tensor *bytes, bool has_scales) {
    mf_context other = context;
    other.isa = (mf_isa)choose(MF_ISA_NEON + 1);
    mf_tensor loaded = {0};
    mf_tensor again = {0};
    if (!done(mf_load_packed(&other, &loaded, bytes->data, bytes->sizes[0]))) return;
    require_same_values(packed, &loaded, has_scales);
    if (has_scales && done(mf_save_packed(&other, &again, &loaded)))
        require(again.sizes[0] == bytes->sizes[0] &&
                    memcmp(again.data, bytes->data, (size_t)again.sizes[0]) == 0,
                "the same bytes");
    mf_free(&again);
    mf_free(&loaded);
}

static void look_up_and_multiply(const mf_tensor *packed, bool has_scales) {
    mf_tensor out = {0};
    int64_t indices[] = {0, packed->sizes[0] - 1, choose(8) == 7 ? extreme() : choose(20)};
    mf_tensor rows = mf_wrap_strided(indices, MF_I64, 1, (int64_t[]){choose(4)}, (int64_t[]){1});
    checked(mf_unpack(&context, &out, packed, &rows));
    mf_free(&out);
    if (packed->sizes[1] <= MOST_INPUTS) {
        int m = 1 + choose(choose(2) ? MOST_ROWS : 4);
        mf_dtype dtype = has_scales ? any_float() : packed->dtype;
        mf_tensor x = any_matrix(dtype, m, packed->sizes[1], 0xbf);
        out = (mf_tensor){0};
        checked(mf_linear(&context, &out, &x, packed, NULL));
        mf_free(&out);
    }
}

/* Gives the weight's stored bytes, or a tensor with none. */
static mf_tensor use(const mf_tensor *packed) {
    mf_packed_info info;
    require(mf_get_packed_info(&info, packed) == MF_OK && info.format, "a format");
    mf_tensor last = packed->rank == 2 ? *packed : mf_select_packed(packed, packed->sizes[0] - 1);
    if (last.rank == 2) look_up_and_multiply(&last, info.group_size);
    mf_tensor bytes = {0};
    if (done(mf_save_packed(&context, &bytes, packed))) reload(packed, &bytes, info.group_size);
    return bytes;
}

static void load_and_use(const uint8_t *bytes, size_t size) {
    mf_tensor packed = {0};
    if (!accepted(mf_load_packed(&context, &packed, bytes, (int64_t)size), &packed)) return;
    mf_tensor saved = use(&packed);
    mf_free(&saved);
    mf_free(&packed);
}

/* Most changes are to the first bytes, which say how to read the rest. */
static void load_damaged(const uint8_t *whole, size_t whole_size) {
    size_t size = whole_size;
    if (choose(8) == 7)
        size = choose(2) ? size + (size_t)choose(64) : size * (size_t)choose(256) / 256;
    uint8_t *bytes = take_block(size);
    memset(bytes, 0, size);
    memcpy(bytes, whole, size < whole_size ? size : whole_size);
    for (int changes = 1 + choose(3); size && changes; changes--) {
        size_t at =
            choose(4) ? (size_t)choose(HEADER_BYTES) % size : size * (size_t)choose(256) / 256;
        size_t width = (size_t)1 << choose(4);
        int64_t value = choose(2) ? extreme() : choose(256);
        at -= at % width;
        if (at + width <= size) memcpy(bytes + at, &value, width);
    }
    load_and_use(bytes, size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static mf_status (*const importers[])(mf_tensor *) = {from_blocks, from_codes, from_scaled,
                                                          from_values};
    start_input(data, size);
    noise_state = (uint64_t)choose(256);
    stack_size = choose(4) == 3 ? choose(4) : -1;
    context = (mf_context){.threads = 1, .allocator = small_allocator};
    context.isa = (mf_isa)choose(MF_ISA_NEON + 1);
    context.reproducible = rarely();
    mf_tensor packed = {0};
    if (accepted(importers[choose(MF_COUNT(importers))](&packed), &packed)) {
        mf_tensor bytes = use(&packed);
        for (int i = 0; bytes.data && i < 2; i++) load_damaged(bytes.data, (size_t)bytes.sizes[0]);
        mf_free(&bytes);
        mf_free(&packed);
    }
    load_and_use(data, size);
    return 0;
}
