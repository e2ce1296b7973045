#include "coded.h"

#include "random.h"
#include "tensors.h"
#include "testing.h"

#include <math.h>

/* `scales` is where the f16 fields start, and `reach` bounds a weight's terms over their size. */
static const struct {
    mf_block_format format;
    int length, bytes, scales, scale_count;
    double reach;
} block_formats[] = {
    {MF_Q4_0, 32, 18, 0, 1, 8},         {MF_Q4_1, 32, 20, 0, 2, 16},
    {MF_Q5_0, 32, 22, 0, 1, 16},        {MF_Q5_1, 32, 24, 0, 2, 32},
    {MF_Q8_0, 32, 34, 0, 1, 128},       {MF_Q4_K, 256, 144, 0, 2, 63 * 16},
    {MF_Q5_K, 256, 176, 0, 2, 63 * 32}, {MF_Q6_K, 256, 210, 208, 1, 128 * 32},
    {MF_IQ4_NL, 32, 18, 0, 1, 127},     {MF_MXFP4, 32, 17, 0, 0, 12},
};

static mf_tensor anywhere(mf_dtype dtype, int64_t rows, int64_t columns) {
    mf_tensor tensor = random_one_in(3) ? random_layout(dtype, MF_SHAPE(rows, columns), false)
                                        : dense_layout(dtype, MF_SHAPE(rows, columns));
    place(&tensor, (placement)random_index(PLACEMENT_COUNT), NAN_BYTE);
    return tensor;
}

static double *filled(int64_t count, double value) {
    double *values = temporary(count, sizeof *values);
    for (int64_t i = 0; i < count; i++) values[i] = value;
    return values;
}

coded_weight random_blocks(int64_t n, int64_t k) {
    int index = random_index(MF_COUNT(block_formats));
    int64_t bytes = block_formats[index].bytes;
    int64_t count = (k - 1) / block_formats[index].length + 1;
    coded_weight weight = {n, count * block_formats[index].length, block_formats[index].format,
                           anywhere(MF_U8, n, count * bytes),
                           .reach = filled(n, block_formats[index].reach)};
    static const uint8_t ends[] = {0x00, 0x77, 0x7f, 0x80, 0xff};
    int style = random_index(3 * MF_COUNT(ends));
    for (int64_t b = 0; b < n * count; b++) {
        uint8_t block[256];
        for (int i = 0; i < bytes; i++)
            block[i] = style < MF_COUNT(ends) ? ends[style] : (uint8_t)random_bits();
        for (int i = 0; i < block_formats[index].scale_count; i++) {
            uint16_t scale = 0;
            store(MF_F16, &scale, random_real());
            block[block_formats[index].scales + 2 * i] = (uint8_t)scale;
            block[block_formats[index].scales + 2 * i + 1] = (uint8_t)(scale >> 8);
        }
        if (weight.format == MF_MXFP4) block[0] = (uint8_t)random_between(125, 128);
        for (int i = 0; i < bytes; i++) *element_at(&weight.codes, b * bytes + i) = (char)block[i];
    }
    note("%s\n", mf_block_format_name(weight.format));
    note_tensor("blocks", &weight.codes);
    return weight;
}

static void set_bits(const mf_tensor *words, int64_t row, int64_t first, int count, int value) {
    int size = type_of(words->dtype)->size;
    for (int64_t bit = first; bit < first + count; bit++, value >>= 1) {
        char *byte = element_at(words, row * words->sizes[1] + bit / 8 / size) + bit / 8 % size;
        *byte = (char)((*byte & ~(1 << bit % 8)) | (value & 1) << bit % 8);
    }
}

static void set_code(const coded_weight *weight, int64_t output, int64_t input, int code) {
    static const int awq_places[] = {0, 4, 1, 5, 2, 6, 3, 7};
    if (weight->options.layout == MF_CODES_AWQ)
        set_bits(&weight->codes, input, 4 * (output / 8 * 8 + awq_places[output % 8]), 4, code);
    else if (weight->options.layout == MF_CODES_PACKED)
        set_bits(&weight->codes, output, input * weight->bits, weight->bits, code);
    else
        set_bits(&weight->codes, output, input * 8, 8, code);
}

static void choose_layout(coded_weight *weight) {
    int64_t n = weight->n, k = weight->k;
    if (n % 8 == 0 && random_one_in(2)) {
        weight->bits = 4;
        weight->options.layout = MF_CODES_AWQ;
        weight->codes = anywhere(MF_I32, k, n / 8);
    } else if (random_one_in(2)) {
        mf_dtype dtype = random_type(TYPE(MF_U8) | TYPE(MF_I32) | TYPE(MF_U32));
        weight->options.layout = MF_CODES_PACKED;
        weight->options.in_features = k;
        weight->codes = anywhere(dtype, n, (k * weight->bits - 1) / 8 / type_of(dtype)->size + 1);
    } else {
        weight->codes = anywhere(MF_U8, n, k);
    }
}

static mf_tensor random_zero_points(int64_t n, int64_t groups, int bits) {
    mf_dtype dtype = random_type(QUANTIZABLE_TYPES | TYPE(MF_U8) | TYPE(MF_I8) | TYPE(MF_I32));
    mf_tensor tensor = anywhere(dtype, n, groups);
    double spread = random_one_in(4) ? 1000 : 1 << bits;
    for (int64_t i = 0; i < n * groups; i++)
        store(dtype, element_at(&tensor, i), spread * random_real());
    return tensor;
}

coded_weight random_codes(int64_t n, int64_t k) {
    coded_weight weight = {n, k, .bits = (int)random_between(2, 8)};
    choose_layout(&weight);
    int64_t group = random_one_in(4) ? k : 32 * random_between(1, 20);
    int64_t groups = (k - 1) / group + 1;
    if (k % group || random_one_in(2)) weight.options.group_size = group;
    weight.scales = anywhere(random_type(QUANTIZABLE_TYPES), n, groups);
    fill_with(&weight.scales, random_real);
    if (!random_one_in(3)) weight.zero_points = random_zero_points(n, groups, weight.bits);

    const double middle = 1 << (weight.bits - 1);
    const double *scales = values_of(&weight.scales);
    const double *zeros =
        weight.zero_points.data ? values_of(&weight.zero_points) : filled(n * groups, middle);
    float *values = temporary(n * k, sizeof *values);
    double *reach = filled(n, 0);
    int style = random_index(6), most = (1 << weight.bits) - 1;
    for (int64_t i = 0; i < n * k; i++) {
        int code = style < 2 ? style * most : (int)random_between(0, most);
        int64_t place = i / k * groups + i % k / group;
        set_code(&weight, i / k, i % k, code);
        values[i] = ((float)code - (float)zeros[place]) * (float)scales[place];
        reach[i / k] =
            fmax(reach[i / k], fabs(scales[place]) * (middle + fabs(middle - zeros[place])));
    }
    weight.values = values;
    weight.reach = reach;
    note("%d bits in layout %d, groups of %d\n", weight.bits, (int)weight.options.layout,
         (int)group);
    note_tensor("codes", &weight.codes);
    note_tensor("scales", &weight.scales);
    if (weight.zero_points.data) note_tensor("zero_points", &weight.zero_points);
    return weight;
}

coded_weight random_coded_weight(int64_t n, int64_t k) {
    return random_one_in(3) ? random_codes(n, k) : random_blocks(n, k);
}

mf_status pack_coded(const mf_context *context, mf_tensor *packed, const coded_weight *weight,
                     mf_quantization quantize_input) {
    if (weight->format)
        return mf_pack_blocks(context, packed, &weight->codes, weight->format,
                              &(mf_pack_blocks_options){.quantize_input = quantize_input});
    mf_pack_codes_options options = weight->options;
    options.quantize_input = quantize_input;
    return mf_pack_codes(context, packed, &weight->codes, &weight->scales,
                         weight->zero_points.data ? &weight->zero_points : NULL, weight->bits,
                         &options);
}
