#include "cpu/product/spans.h"

#include <math.h>

/* So many rows of a are packed along all of a sweep, so that each is read as one run. */
enum { BAND_ROWS = 16 };

/* A factor's scales, with a row for each of its outputs: a row of a, or a column of b. */
typedef struct scale_reader {
    mf_matrix scales; /* with no data if there are none */
    mf_blocking blocking;
} scale_reader;

static scale_reader begin_scales(const mf_part *part, int factor) {
    const mf_block_scales *all = &part->problem->block_scales;
    int operand = all->length ? all->operands[factor - MF_A] : 0;
    if (!operand) return (scale_reader){0};
    mf_matrix scales =
        mf_matrix_of(&part->problem->operands[operand], part->region.origins[operand]);
    return (scale_reader){factor == MF_A ? scales : mf_transposed(scales),
                          all->blockings[factor - MF_A]};
}

/* The bits of an f32. No arithmetic touches them, since that might flush a subnormal one. */
MF_INLINE uint32_t read_scale(const scale_reader *from, int64_t output, int64_t k) {
    if (!from->scales.data) return mf_e8m0_bits(127);
    const char *scale = mf_matrix_at(from->scales, output >> from->blocking.output_shift,
                                     k >> from->blocking.input_shift)
                            .data;
    if (from->scales.dtype == MF_U8) return mf_e8m0_bits((uint8_t)*scale);
    uint32_t bits = 0;
    memcpy(&bits, scale, sizeof bits);
    return from->scales.flags & MF_NEGATE ? bits ^ 0x80000000 : bits;
}

/* Whether a scale is finite and not 0, and is not from 2^least up to 2^most. */
MF_INLINE bool is_outside(uint32_t bits, int least, int most) {
    int exponent = (int)(bits >> 23 & 0xff) - 127;
    return MF_UNLIKELY(exponent < least || exponent > most) && exponent <= 127 && bits << 1;
}

/* Whether FP8 elements along a row are all 0. MX gives such a block the least scale there is, and
 * it needs no care. */
static bool are_zeros(mf_matrix elements, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (*mf_matrix_at(elements, 0, i).data & 0x7f) return false;
    return true;
}

/* Fills in the scales of one output's span, `stride` bytes apart, and returns whether any is
 * outside those exponents. `elements` starts at that span. */
MF_INLINE bool put_scales(const mf_problem *problem, const scale_reader *from, mf_matrix elements,
                          int64_t output, int64_t k, char *to, int64_t stride, int least,
                          int most) {
    int64_t length = mf_scaled_length(problem);
    int64_t depth = mf_min(problem->k - k, MF_SPAN);
    bool outside = false;
    for (int64_t i = 0; i < depth; i += length, to += stride) {
        uint32_t bits = read_scale(from, output, k + i);
        if (is_outside(bits, least, most)) {
            if (are_zeros(mf_matrix_at(elements, 0, i), mf_min(length, depth - i)))
                bits = 0;
            else
                outside = true;
        }
        memcpy(to, &bits, sizeof bits);
    }
    return outside;
}

/* Gives each block of very large or very small inputs a scale, which takes them towards 1. So its
 * sum is in range if it would be with the weight's scale. */
static MF_COLD void balance_inputs(const mf_part *part, char *words) {
    const mf_family *family = part->schedule->family;
    int64_t length = mf_scaled_length(part->problem);
    float inputs[MF_SPAN];
    mf_matrix wide = mf_dense_matrix((char *)inputs, 0, MF_F32);
    mf_matrix packed = mf_dense_matrix(words, 0, family->factor);
    mf_convert(part->schedule->set, &wide, &packed, 1, MF_SPAN);
    for (int64_t first = 0; first < MF_SPAN; first += length) {
        float largest = 0;
        for (int64_t i = first; i < first + length; i++) largest = fmaxf(largest, fabsf(inputs[i]));
        float scale = largest >= 0x1p96F ? 0x1p32F : largest < 0x1p-32F ? 0x1p-64F : 1;
        for (int64_t i = first; i < first + length; i++) inputs[i] /= scale;
        mf_tail_of(family, words, 0)->scales[first / length] = scale;
    }
    mf_convert(part->schedule->set, &packed, &wide, 1, MF_SPAN);
}

static void pack_band(const mf_part *part, const mf_sweep *sweep, int64_t row, int64_t rows,
                      int64_t k, char *to) {
    const mf_problem *problem = part->problem;
    const mf_family *family = part->schedule->family;
    const scale_reader scales = begin_scales(part, MF_A);
    int64_t depth = mf_min(sweep->depth - k, MF_SPAN);
    mf_matrix from = mf_matrix_at(mf_share_of_a(part, sweep, row), 0, k);
    mf_matrix words = mf_dense_matrix(to, mf_span_bytes(family), family->factor);
    if (depth < MF_SPAN) memset(to, 0, (size_t)(rows * words.row));
    mf_pack_rows(part->schedule->set, family, &words, &from, rows, depth);
    for (int64_t r = 0; r < rows; r++) {
        mf_span_tail *tail = mf_tail_of(family, to, r);
        tail->is_unusual = put_scales(
            problem, &scales, mf_matrix_at(from, r, 0), part->region.row + row + r, sweep->k + k,
            (char *)tail->scales, sizeof(float), -MF_USUAL_SCALE_EXPONENT, MF_USUAL_SCALE_EXPONENT);
        if (mf_is_fp8(from.dtype) || family->scaled->is_usual(mf_row_of(&words, r))) continue;
        tail->is_unusual = true;
        balance_inputs(part, mf_row_of(&words, r));
    }
}

void mf_pack_spans_of_a(const mf_part *part, const mf_sweep *sweep, char *to) {
    int64_t rows = part->region.rows;
    int64_t bytes = mf_span_bytes(part->schedule->family);
    for (int64_t row = 0; row < rows; row += BAND_ROWS)
        for (int64_t k = 0; k < sweep->depth; k += MF_SPAN)
            pack_band(part, sweep, row, mf_min(rows - row, BAND_ROWS), k,
                      to + (k / MF_SPAN * rows + row) * bytes);
}

/* b's FP8 elements from one of a region's panels on. mf_pack may have put them in panels. */
static mf_matrix find_elements(const mf_part *part, const mf_region *region, int64_t k,
                               int64_t column) {
    const mf_problem *problem = part->problem;
    if (!mf_has_panels(problem))
        return mf_matrix_at(mf_share_of_b(problem, region, 0, k), 0, column);
    const mf_kernel_set *set = part->schedule->set;
    mf_panels panels = mf_find_panels(set, set->f32, &problem->packed, region->origins[MF_B], k, 1,
                                      region->column + column, 1);
    return mf_dense_matrix((char *)panels.data, panels.step_bytes, panels.dtype);
}

bool mf_pack_span_of_b(const mf_part *part, const mf_region *region, int64_t k, char *to) {
    const mf_problem *problem = part->problem;
    const mf_family *family = part->schedule->family;
    int64_t depth = mf_min(problem->k - k, MF_SPAN);
    if (mf_is_quantized(problem)) {
        mf_panels codes = mf_share_of_panels(part, region, k, depth);
        return family->scaled->expand(to, &codes) && mf_header_of_b(region)->is_unusual;
    }
    const scale_reader scales = begin_scales(part, MF_B);
    int64_t step_bytes = (int64_t)family->panel * family->size;
    bool unusual = false;
    for (int64_t first = 0; first < region->columns; first += family->panel) {
        int64_t columns = mf_min(region->columns - first, family->panel);
        mf_matrix from = find_elements(part, region, k, first);
        if (depth < MF_SPAN || columns < family->panel)
            memset(to, 0, (size_t)mf_span_panel_bytes(family));
        mf_pack_panels(part->schedule->set, family, to, 0, &from, depth, columns);
        char *row = to + mf_steps(family, MF_SPAN) * step_bytes;
        for (int64_t j = 0; j < columns; j++)
            unusual |= put_scales(problem, &scales, mf_transposed(mf_matrix_at(from, 0, j)),
                                  region->column + first + j, k, row + j * family->size, step_bytes,
                                  -126, 127);
        to += mf_span_panel_bytes(family);
    }
    return unusual;
}
