/* Reads a packed weight's values back, one output at a time. */
#include "cpu/elementwise/convert.h"
#include "cpu/weights/pack.h"

static float to_f32(const mf_kernel_set *set, const char *bits, mf_dtype dtype) {
    _Alignas(float) char aligned[sizeof(float)];
    memcpy(aligned, bits, sizeof aligned);
    float value = 0;
    mf_matrix to = mf_dense_matrix((char *)&value, 0, MF_F32);
    mf_matrix from = mf_dense_matrix(aligned, 0, dtype);
    mf_convert(set, &to, &from, 1, 1);
    return value;
}

/* `given` is the group's offset or zero point. */
static void dequantize(const mf_coding *coding, mf_code_block block, float scale, float given,
                       float *weights) {
    float zero = coding->offsets == MF_ZERO_POINTS ? given : (float)coding->zero;
    float offset = coding->offsets >= MF_OFFSETS ? given : -0.0F; /* which changes no sum */
    float scales[2] = {scale, scale};
    if (coding->offsets == MF_FACTORED_OFFSETS) {
        scales[0] = scales[1] = scale * (float)block.factors[0];
        offset *= (float)block.factors[1];
    }
    for (int half = 0; coding->kind == MF_6_BITS && half < 2; half++)
        scales[half] *= (float)(int8_t)block.factors[half];
    for (int i = 0; coding->levels && i < MF_CODE_BLOCK; i++)
        block.codes[i] = coding->levels[block.codes[i]];
    for (int half = 0; half < 2; half++)
        for (int i = half * MF_CODE_BLOCK / 2; i < (half + 1) * MF_CODE_BLOCK / 2; i++)
            weights[i] = ((float)block.codes[i] - zero) * scales[half] + offset;
}

/* Through f64, in which no scale is subnormal, so that flushing changes no normal weight. */
static void scale_fp8(const mf_kernel_set *set, const mf_coding *coding, mf_code_block block,
                      const mf_group_head *head, float *weights) {
    uint32_t bits = mf_e8m0_bits((uint8_t)head->scale[0]);
    if (coding->scale_type == MF_F32) memcpy(&bits, head->scale, sizeof bits);
    float given = 0;
    memcpy(&given, &bits, sizeof given);
    double scale =
        bits & 0x7f800000 ? given : (bits & 0x7fffff) * (bits >> 31 ? -0x1p-149 : 0x1p-149);
    mf_matrix to = mf_dense_matrix((char *)weights, 0, MF_F32);
    mf_matrix codes = mf_dense_matrix((char *)block.codes, 0, mf_fp8_type(coding->kind));
    mf_convert(set, &to, &codes, 1, MF_CODE_BLOCK);
    for (int i = 0; i < MF_CODE_BLOCK; i++) weights[i] = (float)(weights[i] * scale);
}

static void unpack_codes(const mf_kernel_set *set, const mf_packed *packed, int64_t output,
                         const mf_matrix *to) {
    enum { STRETCH = 16 * MF_CODE_BLOCK };
    const mf_coding *coding = &packed->coding;
    mf_column column = mf_find_column(packed, output);
    mf_group_head head = {0};
    float scale = 0;
    float given = 0;
    for (int64_t first = 0; first < packed->k; first += STRETCH) {
        float weights[STRETCH];
        int64_t count = mf_min(STRETCH, packed->k - first);
        for (int64_t i = 0; i < count; i += MF_CODE_BLOCK) {
            if (mf_starts_group(coding, (first + i) / MF_CODE_BLOCK)) {
                head = mf_get_head(&column);
                scale = to_f32(set, head.scale, coding->scale_type);
                if (coding->offsets) given = to_f32(set, head.offset, coding->offset_type);
            }
            if (mf_fp8_type(coding->kind))
                scale_fp8(set, coding, mf_get_block(&column), &head, weights + i);
            else
                dequantize(coding, mf_get_block(&column), scale, given, weights + i);
        }
        mf_matrix target = mf_matrix_at(*to, 0, first);
        mf_matrix values = mf_dense_matrix((char *)weights, 0, MF_F32);
        mf_convert(set, &target, &values, 1, count);
    }
}

/* Each place in a word is a strided row of its own. A complex element takes two steps. */
static void unpack_words(const mf_kernel_set *set, const mf_packed *packed, int64_t output,
                         const mf_matrix *to) {
    const mf_family *family = mf_family_of_packed(set, packed);
    mf_dtype stored = mf_stored_type(family, packed);
    int64_t size = mf_types[stored].size;
    int64_t places = mf_max(mf_length_of(family, 1), 1);
    int64_t index = output & (family->panel - 1);
    char *words = (char *)packed + MF_PACKED_HEADER + (output - index) * packed->column +
                  index * places * size;
    int64_t stride = mf_step_bytes(family, packed) * mf_steps(family, 1);
    for (int64_t place = 0; place < mf_min(places, packed->k); place++) {
        mf_matrix target = mf_matrix_at(*to, 0, place);
        target.column *= places;
        mf_convert(set, &target, &(mf_matrix){words + place * size, 0, stride, stored, 0}, 1,
                   mf_divide_up(packed->k - place, places));
    }
}

void mf_unpack_output(const mf_packed *packed, int64_t output, const mf_matrix *to) {
    const mf_kernel_set *set = mf_set_of_packed(packed);
    if (packed->in_panels) {
        (mf_has_codes(packed) ? unpack_codes : unpack_words)(set, packed, output, to);
        return;
    }
    char *elements = (char *)packed + MF_PACKED_HEADER + output * packed->column;
    mf_matrix from = mf_dense_matrix(elements, 0, packed->dtype);
    mf_convert(set, to, &from, 1, packed->k);
}
