/* Searches for the scale of a group of int4 weights. Each lane tries one, with no FMA, so that
 * every instruction set finds the same. */
#include "kernels/exports.h"

#include <math.h>

enum { TRIES = 16 };

/* The first is the plain scale. Those beyond the others nearly always break the bound. */
static const float factors[TRIES] = {1,      0.92F,  0.932F, 0.944F, 0.956F, 0.968F, 0.98F, 0.992F,
                                     1.004F, 1.016F, 1.028F, 1.04F,  1.055F, 1.07F,  1.09F, 1.11F};

MF_INLINE vector nearest_codes(vector values) {
    vector held = vector_min(vector_max(values, vector_splat(-8)), vector_splat(7));
    return (held + 0x1.8p23F) - 0x1.8p23F;
}

/* Large weights count for more. On SmolLM2, this keeps the logits closer than 1 or a square does.
 */
MF_INLINE float importance(float step, float rms) { return rms + fabsf(step); }

/* The factors that best fit the codes which these give. */
MF_INLINE vector fit(const float *steps, int64_t count, float rms, vector tried) {
    vector inverse = 1 / tried;
    vector products = {0};
    vector squares = {0};
    for (int64_t i = 0; i < count; i++) {
        vector codes = nearest_codes(steps[i] * inverse);
        vector weighted = importance(steps[i], rms) * codes;
        products += weighted * steps[i];
        squares += weighted * codes;
    }
    return products / squares;
}

/* The weighted squared errors. `excess` is positive where a weight is further off than the plain
 * scale promises, with room for roundings: half a step, or a whole one past 7.5. */
MF_INLINE vector losses_of(const float *steps, int64_t count, float rms, vector tried,
                           vector *excess) {
    vector inverse = 1 / tried;
    vector losses = {0};
    *excess = vector_splat(-1);
    for (int64_t i = 0; i < count; i++) {
        vector errors = steps[i] - tried * nearest_codes(steps[i] * inverse);
        errors *= errors;
        losses += importance(steps[i], rms) * errors;
        *excess = vector_max(*excess, errors - (steps[i] > 7.5001F ? 0.9999F : 0.2499F));
    }
    return losses;
}

float IN_BASE_SET(search_scale)(const float *steps, int64_t count) {
    float squares = 0;
    for (int64_t i = 0; i < count; i++) squares += steps[i] * steps[i];
    float rms = sqrtf(squares / (float)count);
    float best = 1;
    float least = 0;
    for (int first = 0; first < TRIES; first += LANES) {
        vector tried = fit(steps, count, rms, vector_load(factors + first));
        if (!first) tried[0] = 1;
        vector excess;
        vector losses = losses_of(steps, count, rms, tried, &excess);
        /* A gain that rounding could explain is none, so weights that fit their codes stay. */
        if (!first) least = losses[0] - 0x1p-16F;
        losses = vector_select_less(vector_splat(0), excess, vector_splat(INFINITY), losses);
        for (int lane = 0; lane < LANES; lane++) {
            best = losses[lane] < least ? tried[lane] : best;
            least = losses[lane] < least ? losses[lane] : least;
        }
    }
    return best;
}
