/* A block is a group: a row of scales, and then a row of words for each 8 steps. The weight of the
 * largest magnitude becomes -8, so that all 16 codes are of use. One that is as large with the
 * other sign is clipped to 7, which costs it one step. */
#include "cpu/weights/formats/codes.h"

static void pack_group(const float *values, int64_t steps, int64_t width, char *to) {
    float scales[MOST_COLUMNS] = {0};
    size_t row_bytes = (size_t)width * sizeof(float);
    find_extremes(values, steps, width, scales);
    for (int64_t j = 0; j < width; j++) scales[j] = isfinite(scales[j]) ? scales[j] / -8 : NAN;
    memcpy(to, scales, row_bytes);
    for (int64_t first = 0; first < steps; first += MF_INT4_STEPS) {
        uint32_t words[MOST_COLUMNS] = {0};
        for (int64_t k = first; k < mf_min(first + MF_INT4_STEPS, steps); k++) {
            for (int64_t j = 0; j < width; j++) {
                int32_t code = (int32_t)nearest(values[k * width + j] / scales[j], -8, 7);
                words[j] |= ((uint32_t)code & 15) << (4 * (k - first));
            }
        }
        to += row_bytes;
        memcpy(to, words, row_bytes);
    }
}

static void pack(const mf_panel_source *source, const mf_panels *panel) {
    char *to = (char *)panel->data;
    for (int64_t step = 0; step < panel->depth; step += panel->block, to += panel->block_bytes)
        pack_group((const float *)source->words, mf_read_block(source, panel, step),
                   source->family->panel, to);
}

const mf_weight_format mf_format_int4 = {
    .stored = MF_I8,
    .bits = 4,
    .scaled = true,
    .group_size = 128,
    .input = MF_F32,
    .input_steps = MF_INT4_STEPS,
    .pack = pack,
};
