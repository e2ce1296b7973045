#include "cpu/attention/partials.h"

#include <math.h>
#include <string.h>

/* As in the online softmax, a weight that would be subnormal is 0. */
static float exp_of_negative(float x) { return x < -87 ? 0 : expf(x); }

/* Plain C, since for one row the calls of three kernels take longer than their work. */
void mf_merge_partial(mf_partial *total, const mf_partial *next, int64_t rows, int64_t width) {
    if (!next->started) return;
    mf_matrix sums = mf_sums_of(total, width);
    mf_matrix next_sums = mf_sums_of(next, width);
    if (!total->started) {
        memcpy(total, next, sizeof *next + (size_t)(rows * sums.row));
        return;
    }
    mf_softmax_state *running = &total->running;
    for (int64_t r = 0; r < rows; r++) {
        float rise = next->running.largest[r] - running->largest[r];
        float shrink = exp_of_negative(-fabsf(rise));
        float own = rise > 0 ? shrink : 1;
        float other = rise > 0 ? 1 : shrink;
        if (rise > 0) running->largest[r] = next->running.largest[r];
        running->totals[r] = running->totals[r] * own + next->running.totals[r] * other;
        float *restrict to = mf_row_of(&sums, r);
        const float *restrict from = mf_row_of(&next_sums, r);
        for (int64_t j = 0; j < width; j++) to[j] = to[j] * own + from[j] * other;
    }
}
