/* One step of an online softmax: a block of scores becomes weights. All rows go through one pass
 * before the next, so that the latency of a short row's reduction hides behind its neighbours. */
#include "kernels/exports.h"
#include "kernels/rows.h"

MF_INLINE vector hidden_scores(void) { return vector_splat(-__builtin_inff()); }

/* Reads `count` elements of the mask, from `column` on. */
MF_INLINE vector apply_mask(mf_dtype kind, vector scores, const char *mask, int64_t column,
                            int count) {
    if (kind == MF_F32) return scores + row_load(mask + column * (int64_t)sizeof(real), count);
    if (kind != MF_U8) return scores;
    char padded[LANES] = {0};
    const char *bytes =
        count < LANES ? memcpy(padded, mask + column, (size_t)count) : mask + column;
    vector_bits hides = (vector_bits)(vector_widen_8(bytes, false) == 0);
    return (vector)((hides & (vector_bits)hidden_scores()) | (~hides & (vector_bits)scores));
}

MF_INLINE vector mask_vector(mf_dtype kind, real *scores, const char *mask, int64_t column) {
    vector x = apply_mask(kind, vector_load(scores + column), mask, column, LANES);
    if (kind) vector_store(scores + column, x);
    return x;
}

/* Masks the first `seen` scores, hides the rest of their last vector, and returns the largest. */
MF_INLINE real mask_row(mf_dtype kind, real *scores, const char *mask, int64_t seen,
                        int64_t mask_columns, real before) {
    vector even = vector_splat(before);
    vector odd = even;
    int64_t j = 0;
    for (; j + 2 * (int64_t)LANES <= seen; j += 2 * (int64_t)LANES) {
        even = vector_max(mask_vector(kind, scores, mask, j), even);
        odd = vector_max(mask_vector(kind, scores, mask, j + LANES), odd);
    }
    if (j + LANES <= seen) {
        even = vector_max(mask_vector(kind, scores, mask, j), even);
        j += LANES;
    }
    if (j < seen) {
        int count = (int)(seen - j) & (LANES - 1);
        vector x = vector_load(scores + j);
        x = j + LANES <= mask_columns ? apply_mask(kind, x, mask, j, LANES)
                                      : apply_mask(kind, x, mask, j, count);
        x = first_lanes_or(x, count, hidden_scores());
        vector_store(scores + j, x);
        odd = vector_max(x, odd);
    }
    return across_lanes(LARGEST, (row_totals){.first = vector_max(even, odd)}).first[0];
}

/* Each lane is summed as one chain, so hidden keys at either end change no bit. */
MF_INLINE real exponentiate_row(real *scores, int64_t seen, int64_t columns, real largest) {
    vector shift = vector_splat(largest);
    vector total = vector_splat(0);
    int64_t j = 0;
    for (; j < seen; j += LANES) {
        vector weights = exp_of_negative(vector_load(scores + j) - shift);
        vector_store(scores + j, weights);
        total += weights;
    }
    for (; j < columns; j = opaque_stride(j + LANES)) vector_store(scores + j, vector_splat(0));
    return across_lanes(TOTAL, (row_totals){.first = total}).first[0];
}

MF_INLINE int64_t keys_seen(const mf_score_block *work, int64_t row) {
    return mf_clamp(work->first_sees + row * work->sees_more, 0, work->columns);
}

MF_INLINE void mask_rows(mf_dtype kind, const mf_score_block *work, real largest[]) {
    for (int64_t r = 0; r < work->rows; r++)
        largest[r] = mask_row(kind, work->scores + r * work->score_row,
                              kind ? work->mask.data + r * work->mask.row : NULL,
                              keys_seen(work, r), work->mask_columns, largest[r]);
}

void IN_SET(online_softmax)(const mf_score_block *given) {
    const mf_score_block work = *given;
    mf_softmax_state *running = work.running;
    memcpy(running->factors, running->largest, sizeof running->factors);
    if (work.mask.dtype == MF_U8)
        mask_rows(MF_U8, &work, running->largest);
    else if (work.mask.dtype == MF_F32)
        mask_rows(MF_F32, &work, running->largest);
    else
        mask_rows(MF_DTYPE_NONE, &work, running->largest);
    for (int64_t r = 0; r < work.rows; r += LANES)
        vector_store(running->factors + r, exp_of_negative(vector_load(running->factors + r) -
                                                           vector_load(running->largest + r)));
    for (int64_t r = 0; r < work.rows; r++)
        running->totals[r] = running->totals[r] * running->factors[r] +
                             exponentiate_row(work.scores + r * work.score_row, keys_seen(&work, r),
                                              work.columns, running->largest[r]);
}
