/* The kernels of scaled_family.h, for words of f32 or of bf16 pairs. */
#include "kernels/scaled_stream.h"

enum {
    TILE_ROWS = (FREE_REGISTERS - 1) / TILE_VECTORS - 1,
    /* Zen 5 hides the stores of 16 totals behind the next block. With 24, MXFP8 is 5% slower. */
    SHORT_BLOCK_ROWS = TILE_REGISTERS == 32 ? 4 : TILE_ROWS,
    MOST_PACE = VECTOR_BYTES < MF_CACHE_LINE ? MF_CACHE_LINE : 4 * MF_CACHE_LINE,
};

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

/* A strip's rows, and the memory that it fetches for later, so many bytes in each round. */
typedef struct strip_place {
    const char *a;
    char *totals;
    const char *ahead;
    int64_t pace;
} strip_place;

MF_INLINE void strip(manner how, int rows, const mf_scaled_work *work, strip_place *at) {
    const int64_t round = how == WITH_CARE ? 1 : MF_TILE_ROUND;
    const int64_t block_steps = work->length / WORD_ELEMENTS;
    const int64_t pace = at->pace;
    const char *ahead = at->ahead;
    for (int64_t panel = 0; panel < work->panels; panel++) {
        const char *a = at->a;
        const char *b = work->b + panel * PANEL_BYTES;
        const char *b_scales = b + SCALES_START;
        const char *later = a + 2L * TILE_ROWS * SPAN_BYTES; /* the strip after next */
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
                MF_UNROLL
                for (int64_t step = 0; step < round; step++) {
                    if (step * MF_CACHE_LINE < MOST_PACE)
                        prefetch_line(ahead + step * MF_CACHE_LINE, true);
                    if (step < 2) prefetch_line(later + step * MF_CACHE_LINE, false);
                    tile_step(how, rows, sums, a + step * (int64_t)sizeof(real),
                              b + step * STEP_BYTES);
                }
                a = opaque(a + round * (int64_t)sizeof(real));
                b = opaque(b + round * STEP_BYTES);
                later = opaque(later + 2L * MF_CACHE_LINE);
                ahead = opaque(ahead + pace);
            } while (a < end);
            tile_add(how, rows, sums, (const char *)&tail_of(at->a)->scales[block],
                     b_scales + block * STEP_BYTES, at->totals + panel * STEP_BYTES,
                     work->totals_row);
        }
    }
    at->ahead = ahead;
}

typedef void strip_function(const mf_scaled_work *work, strip_place *at);

#define STRIP(how, rows)                                                            \
    static void strip_##how##_##rows(const mf_scaled_work *work, strip_place *at) { \
        if ((rows) <= TILE_ROWS) strip(how, rows, work, at);                        \
    }
#define STRIP_ENTRY(how, rows) strip_##how##_##rows,
EACH_HEIGHT(STRIP, WITHOUT_A_SCALES)
EACH_HEIGHT(STRIP, WITH_A_SCALES)
STRIP(WITH_CARE, 1)

static void multiply(const mf_scaled_work *work, const char *a, char *totals, int64_t count,
                     mf_memory_run ahead) {
    static strip_function *const strips[2][6] = {{EACH_HEIGHT(STRIP_ENTRY, WITHOUT_A_SCALES)},
                                                 {EACH_HEIGHT(STRIP_ENTRY, WITH_A_SCALES)}};
    _Static_assert(TILE_ROWS <= MF_COUNT(strips[0]), "every height has a kernel");
    const int64_t tallest = work->blocks > 1 ? SHORT_BLOCK_ROWS : TILE_ROWS;
    strip_place at = {a, totals, ahead.bytes ? ahead.data : a, 0};
    if (ahead.bytes) {
        int64_t rounds = mf_divide_up(count, tallest) * work->panels * (SPAN_STEPS / MF_TILE_ROUND);
        at.pace = mf_min(mf_divide_up(ahead.bytes, rounds), MOST_PACE);
    }
    while (count) {
        /* The last two strips share their rows, since a thin one would wait on its few chains. */
        int64_t most = count > tallest ? mf_min((count + 1) / 2, tallest) : count;
        int64_t rows = 0;
        while (rows < most && !work->b_is_unusual && !tail_of(at.a + rows * SPAN_BYTES)->is_unusual)
            rows++;
        (rows ? strips[work->scales_a][rows - 1] : strip_WITH_CARE_1)(work, &at);
        rows = mf_max(rows, 1);
        count -= rows;
        at.a += rows * SPAN_BYTES;
        at.totals += rows * work->totals_row;
    }
}

const mf_scaled_family IN_ARITHMETIC(scaled) = {
    .is_usual = is_usual,
    .pack_a = pack_a,
    .pack_b = pack_b,
    .expand = expand,
    .multiply = multiply,
    .stream = stream,
    .streamed_rows = STREAMED_ROWS,
};
