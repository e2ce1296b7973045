/* A block is a row of scales, and then a row of bytes for each step. A column has one scale for all
 * of k: its largest magnitude over 127. */
#include "cpu/weights/formats/codes.h"

static void pack(const mf_panel_source *source, const mf_panels *panel) {
    const float *values = (const float *)source->words;
    int64_t width = source->family->panel;
    float scales[MOST_COLUMNS] = {0};
    for (int64_t step = 0; step < panel->depth; step += panel->block)
        find_extremes(values, mf_read_block(source, panel, step), width, scales);
    for (int64_t j = 0; j < width; j++)
        scales[j] = isfinite(scales[j]) ? fabsf(scales[j]) / 127 : NAN;

    char *to = (char *)panel->data;
    for (int64_t step = 0; step < panel->depth; step += panel->block, to += panel->block_bytes) {
        int64_t steps = mf_read_block(source, panel, step);
        memcpy(to, scales, (size_t)width * sizeof(float));
        int8_t *codes = (int8_t *)to + width * (int64_t)sizeof(float);
        for (int64_t k = 0; k < steps; k++)
            for (int64_t j = 0; j < width; j++)
                codes[k * width + j] =
                    (int8_t)nearest(values[k * width + j] / scales[j], -127, 127);
    }
}

const mf_weight_format mf_format_int8 = {
    .stored = MF_I8, .scaled = true, .input = MF_F32, .pack = pack};
