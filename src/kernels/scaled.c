/* The kernels of scaled_family.h, for words of f32 or of bf16 pairs. */
#include "kernels/scaled_stream.h"

enum {
    TILE_ROWS = (FREE_REGISTERS - 1) / TILE_VECTORS - 1,
    STEP_BYTES = TILE_VECTORS * VECTOR_BYTES,
    SCALES_START = SPAN_STEPS * STEP_BYTES, /* in a panel */
    PANEL_BYTES = SCALES_START + MF_SPAN_BLOCKS * STEP_BYTES,
};

MF_INLINE const mf_span_tail *tail_of(const char *row) {
    return (const mf_span_tail *)(row + SPAN_STEPS * sizeof(real));
}

MF_INLINE bool has_any(vector_bits lanes) {
    return vector_has_nan((vector)lanes, (vector)lanes); /* a true comparison is a NaN */
}

static bool is_usual(const char *words) {
    const uint32_t least = (127U - MF_USUAL_INPUT_EXPONENT) << 24;
    vector_bits unusual = {0};
    for (int64_t i = 0; i < MF_SPAN / LANES; i++) {
        vector inputs = vector_load(words + i / WORD_ELEMENTS * VECTOR_BYTES);
        if (BF16_WORDS) inputs = split_half(MF_BF16, inputs, (int)(i & 1));
        vector_bits doubled = (vector_bits)inputs << 1;
        unusual |=
            (vector_bits)((doubled != 0) & (doubled - least >= 2U * MF_USUAL_INPUT_EXPONENT << 24));
    }
    return !has_any(unusual);
}

MF_INLINE vector_bits is_subnormal(vector scales) {
    return (vector_bits)(((vector_bits)scales & 0x7fffffff) - 1 < 0x7fffff);
}

/* One panel of codes fills CODE_VECTORS vectors of each step. */
MF_INLINE void expand_codes(mf_code_kind kind, char *to, const char *from, int64_t inputs) {
    for (int64_t k = 0; k < inputs; k += 2, from += 2L * CODE_PANEL) {
        vector steps[2][CODE_VECTORS];
        load_two_steps(kind, true, from, steps);
        MF_UNROLL
        for (int64_t v = 0; v < CODE_VECTORS; v++) {
            vector first = steps[0][v] * code_divisor(kind);
            vector second = steps[1][v] * code_divisor(kind);
            if (BF16_WORDS) first = (vector)((vector_bits)first >> 16 | (vector_bits)second);
            vector_store(to + v * VECTOR_BYTES, first);
            if (!BF16_WORDS) vector_store(to + STEP_BYTES + v * VECTOR_BYTES, second);
        }
        to += 2 * STEP_BYTES / WORD_ELEMENTS;
    }
}

/* Past the last panel of codes, that one is repeated. */
static bool expand(char *to, const mf_panels *b) {
    const int64_t in_panel = TILE_VECTORS / CODE_VECTORS;
    const int64_t blocks = mf_blocks_in(b->depth);
    vector_bits subnormal = {0};
    for (int64_t p = 0; p < mf_round_up(b->count, in_panel); p++) {
        char *panel = to + p / in_panel * PANEL_BYTES + p % in_panel * WORD_ROW;
        code_cursor at = begin_codes(b, mf_min(p, b->count - 1));
        for (int64_t block = 0; block < blocks; block++, next_block(&at)) {
            char *steps = panel + block * (SCALES_START / MF_SPAN_BLOCKS);
            const char *later = at.words + MF_SPAN_BLOCKS * at.block_bytes;
            for (int64_t line = 0; line < at.block_bytes; line += MF_CACHE_LINE)
                prefetch_line(later + line, true);
            if (b->coding->kind == MF_E4M3_BITS)
                expand_codes(MF_E4M3_BITS, steps, at.words, MF_CODE_BLOCK);
            else
                expand_codes(MF_E5M2_BITS, steps, at.words, MF_CODE_BLOCK);
            for (int64_t v = 0; v < CODE_VECTORS; v++) {
                vector scales = load_fp8_scales(b->coding->scale_type, at.head, v);
                subnormal |= is_subnormal(scales);
                vector_store(panel + SCALES_START + block * STEP_BYTES + v * VECTOR_BYTES, scales);
            }
        }
    }
    return has_any(subnormal);
}

/* A scale as a significand from 1 to 2, and an exponent. Zero, infinity and NaN stay as they are.
 * A subnormal one goes through integers, since the thread may be reading those as zero. */
MF_INLINE vector split_scales(vector scales, vector_integers *exponents) {
    vector_bits bits = (vector_bits)scales;
    vector_bits tiny = is_subnormal(scales);
    bits = (bits & (~tiny | 0x80000000)) | ((vector_bits)as_floats(bits & 0x7fffff) & tiny);
    vector_bits biased = bits >> 23 & 0xff;
    vector_bits moves = (biased - 127) & (vector_bits)(biased - 1 < 0xfe);
    *exponents = (vector_integers)(moves - (tiny & 149));
    return (vector)(bits - (moves << 23));
}

MF_INLINE vector_integers clamped(vector_integers value, int least, int most) {
    vector_integers low = value < least;
    vector_integers high = value > most;
    return (value & ~(low | high)) | (low & least) | (high & most);
}

MF_INLINE vector power_of_two(vector_integers exponents) {
    return (vector)((vector_bits)(exponents + 127) << 23);
}

/* Moves a power of two from one scale to the other, so that b's is normal, and a's as near to 1 as
 * that allows. If a's is unusual even then, the term is nothing or infinite. */
static vector add_with_care(vector sums, vector a_scales, vector b_scales, vector totals) {
    vector_integers of_a;
    vector_integers of_b;
    a_scales = split_scales(a_scales, &of_a);
    b_scales = split_scales(b_scales, &of_b);
    vector_integers for_b = clamped(of_a + of_b, -126, 127);
    vector_integers for_a =
        clamped(of_a + of_b - for_b, -MF_USUAL_SCALE_EXPONENT, MF_USUAL_SCALE_EXPONENT);
    return vector_multiply_add(sums * (a_scales * power_of_two(for_a)),
                               b_scales * power_of_two(for_b), totals);
}

/* add_products, but it keeps subnormal numbers. */
MF_INLINE vector add_all_products(vector a, vector b, vector sums) {
    if (!BF16_WORDS) return vector_accumulate(a, b, sums);
    sums = vector_accumulate(split_half(MF_BF16, a, 1), split_half(MF_BF16, b, 1), sums);
    return vector_accumulate(split_half(MF_BF16, a, 0), split_half(MF_BF16, b, 0), sums);
}

typedef enum manner { WITHOUT_A_SCALES, WITH_A_SCALES, WITH_CARE } manner;

typedef vector tile_sums[TILE_ROWS][TILE_VECTORS];

MF_INLINE void tile_step(manner how, int rows, tile_sums sums, const char *a, const char *b) {
    vector right[TILE_VECTORS];
    MF_UNROLL
    for (int64_t v = 0; v < TILE_VECTORS; v++) right[v] = vector_load_once(b + v * VECTOR_BYTES);
    MF_UNROLL
    for (int64_t r = 0; r < rows; r++) {
        vector left = splat_word(a + r * SPAN_BYTES);
        MF_UNROLL
        for (int v = 0; v < TILE_VECTORS; v++)
            sums[r][v] = how == WITH_CARE ? add_all_products(left, right[v], sums[r][v])
                                          : add_products(left, right[v], sums[r][v]);
    }
}

MF_INLINE void tile_add(manner how, int rows, tile_sums sums, const char *a_scale,
                        const char *b_scales, char *c, int64_t c_row) {
    vector right[TILE_VECTORS];
    MF_UNROLL
    for (int64_t v = 0; v < TILE_VECTORS; v++)
        right[v] = vector_load_once(b_scales + v * VECTOR_BYTES);
    MF_UNROLL
    for (int64_t r = 0; r < rows; r++, c = (char *)opaque(c + c_row)) {
        vector left = splat_word(a_scale + r * SPAN_BYTES);
        MF_UNROLL
        for (int64_t v = 0; v < TILE_VECTORS; v++) {
            vector total = vector_load(c + v * VECTOR_BYTES);
            vector sum = how == WITH_A_SCALES ? sums[r][v] * left : sums[r][v];
            vector_store(c + v * VECTOR_BYTES, how == WITH_CARE
                                                   ? add_with_care(sum, left, right[v], total)
                                                   : vector_multiply_add(sum, right[v], total));
        }
    }
}

/* A strip of tiles, from the work's first row. */
MF_INLINE void strip(manner how, int rows, const mf_scaled_work *work) {
    const int64_t block_steps = work->length / WORD_ELEMENTS;
    for (int64_t panel = 0; panel < work->panels; panel++) {
        const char *a = work->a;
        const char *b = work->b + panel * PANEL_BYTES;
        const char *b_scales = b + SCALES_START;
        for (int64_t block = 0; block < work->blocks; block++) {
            tile_sums sums;
            MF_UNROLL
            for (int r = 0; r < rows; r++) {
                MF_UNROLL
                for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] = vector_splat(0);
            }
            const char *end = a + block_steps * (int64_t)sizeof(real);
            MF_NO_UNROLL
            do {
                const int64_t round = how != WITH_CARE && rows > 3 ? MF_TILE_ROUND : 1;
                MF_UNROLL
                for (int64_t step = 0; step < round; step++)
                    tile_step(how, rows, sums, a + step * (int64_t)sizeof(real),
                              b + step * STEP_BYTES);
                a = opaque(a + round * (int64_t)sizeof(real));
                b = opaque(b + round * STEP_BYTES);
            } while (a < end);
            tile_add(how, rows, sums, (const char *)&tail_of(work->a)->scales[block],
                     b_scales + block * STEP_BYTES, work->totals.data + panel * STEP_BYTES,
                     work->totals.row);
        }
    }
}

typedef void strip_function(const mf_scaled_work *work);

#define STRIP(how, rows)                                           \
    static void strip_##how##_##rows(const mf_scaled_work *work) { \
        if ((rows) <= TILE_ROWS) strip(how, rows, work);           \
    }
#define STRIP_ENTRY(how, rows) strip_##how##_##rows,
#define EACH_HEIGHT(X, how) X(how, 1) X(how, 2) X(how, 3) X(how, 4) X(how, 5) X(how, 6)
EACH_HEIGHT(STRIP, WITHOUT_A_SCALES)
EACH_HEIGHT(STRIP, WITH_A_SCALES)
STRIP(WITH_CARE, 1)

static void multiply(const mf_scaled_work *work) {
    static strip_function *const strips[2][6] = {{EACH_HEIGHT(STRIP_ENTRY, WITHOUT_A_SCALES)},
                                                 {EACH_HEIGHT(STRIP_ENTRY, WITH_A_SCALES)}};
    _Static_assert(TILE_ROWS <= MF_COUNT(strips[0]), "every height has a kernel");
    mf_scaled_work rest = *work;
    while (rest.rows) {
        /* The last two strips share their rows, since a thin one would wait on its few chains. */
        int64_t most = rest.rows > TILE_ROWS ? mf_min((rest.rows + 1) / 2, TILE_ROWS) : rest.rows;
        int64_t rows = 0;
        while (rows < most &&
               !(rest.b_is_unusual | tail_of(rest.a + rows * SPAN_BYTES)->is_unusual))
            rows++;
        (rows ? strips[rest.scales_a][rows - 1] : strip_WITH_CARE_1)(&rest);
        rows = mf_max(rows, 1);
        rest.rows -= rows;
        rest.a += rows * SPAN_BYTES;
        rest.totals.data += rows * rest.totals.row;
    }
}

const mf_scaled_family IN_ARITHMETIC(scaled) = {
    .is_usual = is_usual,
    .expand = expand,
    .multiply = multiply,
    .stream = stream,
    .streamed_rows = STREAMED_ROWS,
};
