#include "cpu/product/spans.h"

#include <float.h>
#include <math.h>

/* So many rows of a are packed along all of a sweep, so that each is read as one run. */
enum { BAND_ROWS = 16 };

/* One span of a factor, whose outputs are the rows of a or the columns of b. Each is a row here. */
typedef struct fp8_span {
    int factor; /* MF_A or MF_B */
    mf_matrix elements;
    int64_t first, outputs, k;
} fp8_span;

/* Whether FP8 elements along a row are all 0. MX gives such a block the least scale there is, and
 * it needs no care. */
static bool are_zeros(mf_matrix elements, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (*mf_matrix_at(elements, 0, i).data & 0x7f) return false;
    return true;
}

/* The bits of an f32. No arithmetic touches them, since that might flush a subnormal one. */
MF_INLINE uint32_t read_scale(const mf_matrix *scales, const char *scale) {
    if (scales->dtype == MF_U8) return mf_e8m0_bits((uint8_t)*scale);
    uint32_t bits = 0;
    memcpy(&bits, scale, sizeof bits);
    return scales->flags & MF_NEGATE ? bits ^ 0x80000000 : bits;
}

/* Whether a scale is finite and not 0, and has an exponent outside these. */
MF_INLINE bool is_outside(uint32_t bits, int least, int most) {
    int exponent = (int)(bits >> 23 & 0xff) - 127;
    return MF_UNLIKELY(exponent < least || exponent > most) && exponent <= 127 && bits << 1;
}

/* Puts a span's scales in `to`, as f32 with a row for each output and a column for each block. It
 * returns a bit for each output that has one outside those exponents. */
MF_INLINE uint64_t put_scales(const mf_part *part, fp8_span span, mf_matrix to, int least,
                              int most) {
    static const float one = 1;
    const mf_block_scales *all = &part->problem->block_scales;
    const mf_blocking blocking = all->blockings[span.factor - MF_A];
    const int operand = all->operands[span.factor - MF_A];
    mf_matrix scales = {(char *)&one, .dtype = MF_F32};
    if (operand)
        scales = mf_matrix_of(&part->problem->operands[operand], part->region.origins[operand]);
    if (span.factor == MF_B) scales = mf_transposed(scales);
    const int64_t length = all->length;
    const int64_t depth = mf_min(part->problem->k - span.k, MF_SPAN);
    uint64_t outside = 0;
    for (int64_t i = 0; i < depth; i += length, to.data += to.column) {
        mf_matrix block = mf_matrix_at(scales, 0, (span.k + i) >> blocking.input_shift);
        for (int64_t j = 0; j < span.outputs; j++) {
            uint32_t bits =
                read_scale(&block, mf_row_of(&block, (span.first + j) >> blocking.output_shift));
            if (is_outside(bits, least, most)) {
                if (are_zeros(mf_matrix_at(span.elements, j, i), mf_min(length, depth - i)))
                    bits = 0;
                else
                    outside |= UINT64_C(1) << j;
            }
            memcpy(mf_row_of(&to, j), &bits, sizeof bits);
        }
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

/* Rows of FP8 as the kernels take them: `wanted` whole, contiguous spans. They are copied into
 * `room` if need be. */
static mf_matrix whole_spans(const mf_kernel_set *set, mf_matrix from, int64_t rows, int64_t depth,
                             int64_t wanted, char *room) {
    if (from.column == 1 && depth == MF_SPAN && rows == wanted) return from;
    mf_matrix copy = mf_dense_matrix(room, MF_SPAN, from.dtype);
    memset(room, 0, (size_t)(wanted * MF_SPAN));
    mf_copy_bits(set, &copy, &from, rows, depth);
    return copy;
}

/* In these two, `from` starts at `row` and `k` of a. */

static void pack_fp8_band(const mf_part *part, mf_matrix from, int64_t row, int64_t rows, int64_t k,
                          char *to) {
    const mf_problem *problem = part->problem;
    const mf_family *family = part->schedule->family;
    for (int64_t r = 0; r < rows; r++) *mf_tail_of(family, to, r) = (mf_span_tail){0};
    mf_matrix scales =
        mf_dense_matrix((char *)mf_tail_of(family, to, 0)->scales, mf_span_bytes(family), MF_F32);
    uint64_t unusual = put_scales(part, (fp8_span){MF_A, from, row, rows, k}, scales,
                                  -MF_USUAL_SCALE_EXPONENT, MF_USUAL_SCALE_EXPONENT);
    for (; unusual; unusual &= unusual - 1)
        mf_tail_of(family, to, __builtin_ctzll(unusual))->is_unusual = true;
    char room[BAND_ROWS * MF_SPAN];
    from =
        whole_spans(part->schedule->set, from, rows, mf_min(problem->k - k, MF_SPAN), rows, room);
    family->scaled->pack_a(to, &from, rows,
                           mf_scales_rows(problem) ? 0 : mf_scaled_length(problem));
}

static void pack_float_band(const mf_part *part, mf_matrix from, int64_t rows, int64_t k,
                            char *to) {
    const mf_family *family = part->schedule->family;
    int64_t depth = mf_min(part->problem->k - k, MF_SPAN);
    mf_matrix words = mf_dense_matrix(to, mf_span_bytes(family), family->factor);
    if (depth < MF_SPAN) memset(to, 0, (size_t)(rows * words.row));
    mf_convert(part->schedule->set, &words, &from, rows, depth);
    for (int64_t r = 0; r < rows; r++) {
        bool is_usual = family->scaled->is_usual(mf_row_of(&words, r));
        *mf_tail_of(family, to, r) = (mf_span_tail){{1, 1, 1, 1}, !is_usual};
        if (!is_usual) balance_inputs(part, mf_row_of(&words, r));
    }
}

void mf_pack_spans_of_a(const mf_part *part, const mf_sweep *sweep, char *to) {
    const mf_region *region = &part->region;
    int64_t bytes = mf_span_bytes(part->schedule->family);
    for (int64_t row = 0; row < region->rows; row += BAND_ROWS) {
        int64_t rows = mf_min(region->rows - row, BAND_ROWS);
        for (int64_t k = 0; k < sweep->depth; k += MF_SPAN) {
            mf_matrix from = mf_matrix_at(mf_share_of_a(part, sweep, row), 0, k);
            char *spans = to + (k / MF_SPAN * region->rows + row) * bytes;
            if (row + rows < region->rows) {
                mf_prefetch_matrix(mf_matrix_at(from, rows, 0), rows, MF_SPAN);
                mf_prefetch_matrix(mf_dense_matrix(spans + rows * bytes, 0, MF_U8), 1,
                                   rows * bytes);
            }
            if (mf_is_fp8(from.dtype))
                pack_fp8_band(part, from, region->row + row, rows, sweep->k + k, spans);
            else
                pack_float_band(part, from, rows, sweep->k + k, spans);
        }
    }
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
    int64_t step_bytes = (int64_t)family->panel * family->size;
    bool unusual = false;
    for (int64_t first = 0; first < region->columns; first += family->panel) {
        int64_t columns = mf_min(region->columns - first, family->panel);
        mf_matrix from = find_elements(part, region, k, first);
        char room[MF_SPAN_COLUMNS * MF_SPAN];
        if (from.column != 1 || depth < MF_SPAN || columns < family->panel)
            from = mf_transposed(whole_spans(part->schedule->set, mf_transposed(from), columns,
                                             depth, family->panel, room));
        family->scaled->pack_b(to, &from);
        char *row = to + mf_steps(family, MF_SPAN) * step_bytes;
        if (columns < family->panel) memset(row, 0, (size_t)(MF_SPAN_BLOCKS * step_bytes));
        fp8_span span = {MF_B, mf_transposed(from), region->column + first, columns, k};
        mf_matrix scales = mf_transposed(mf_dense_matrix(row, step_bytes, MF_F32));
        if (put_scales(part, span, scales, FLT_MIN_EXP - 1, FLT_MAX_EXP - 1)) unusual = true;
        to += mf_span_panel_bytes(family);
    }
    return unusual;
}

mf_memory_run mf_prefetch_after_span(const mf_part *part, const mf_region *region, int64_t k) {
    const mf_problem *problem = part->problem;
    if (mf_has_panels(problem)) {
        /* The next columns are one run, of which each span fetches its share. */
        int64_t column = problem->packed.column;
        int64_t share = mf_divide_up(MF_SPAN_COLUMNS * column, mf_divide_up(problem->k, MF_SPAN));
        int64_t next = (region->column + MF_SPAN_COLUMNS) * column;
        return (mf_memory_run){region->origins[MF_B] + next + k / MF_SPAN * share, share};
    }
    bool ends = k + MF_SPAN >= problem->k;
    if (!ends || part->next)
        mf_prefetch_matrix(
            mf_share_of_b(problem, ends ? part->next : region, 0, ends ? 0 : k + MF_SPAN), MF_SPAN,
            MF_SPAN_COLUMNS);
    return (mf_memory_run){0};
}
