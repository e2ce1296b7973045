/* One stage on reals, for an epilogue or a pointwise operator. */
#pragma once

#include "kernels/activations.h"
#include "kernels/exports.h"

enum { STAGE_UNROLL = 4 };

/* These are constants once the functions below are inlined. */
typedef struct stage_form {
    mf_stage_kind kind;
    mf_activation activation;
    mf_dtype stored; /* a 16-bit float, or MF_DTYPE_NONE for reals */
} stage_form;

typedef struct stage_work {
    mf_matrix to, from[3]; /* t, and the operands */
    int64_t rows, columns;
    vector values[2]; /* the factor, or the activation's parameters */
} stage_work;

/* From the nearer end, so that both ends are exact. */
MF_INLINE vector interpolate(vector start, vector end, vector weight) {
    vector size = vector_abs(weight);
    vector half = vector_splat((real)0.5);
    return vector_multiply_add(vector_select_less(size, half, weight, weight - 1), end - start,
                               vector_select_less(size, half, start, end));
}

MF_INLINE vector stage_value(stage_form form, const stage_work *work, vector t, vector x,
                             vector y) {
    vector factor = work->values[0];
    switch (form.kind) {
    case MF_STAGE_SCALE: return t * factor;
    case MF_STAGE_ADD: return vector_multiply_add(factor, x, t);
    case MF_STAGE_MULTIPLY: return t * x;
    case MF_STAGE_DIVIDE: return t / x;
    case MF_STAGE_ADD_PRODUCT: return vector_multiply_add(factor * x, y, t);
    case MF_STAGE_ADD_QUOTIENT: return vector_multiply_add(factor, x / y, t);
    case MF_STAGE_LERP: return interpolate(t, x, y);
    case MF_STAGE_ACTIVATION: return activate(form.activation, t, work->values[0], work->values[1]);
    case MF_STAGE_AMAX:
    case MF_STAGE_FUNCTION: break;
    }
    return t;
}

/* Works on one vector's bytes of each row, or on the first `bytes` of that. */
MF_INLINE void stage_step(stage_form form, const stage_work *work, char *to,
                          const char *const from[3], int64_t offset, int bytes) {
    vector_mask mask = vector_first(bytes / (int)sizeof(real));
    vector in[3] = {0};
    MF_UNROLL
    for (int i = 0; i < 3; i++) {
        if (i > mf_stage_operands(form.kind)) continue;
        if (bytes == VECTOR_BYTES)
            in[i] = vector_load(from[i] + offset);
        else if (form.stored)
            in[i] = vector_load_bytes(from[i] + offset, bytes, VECTOR_BYTES);
        else
            in[i] = vector_load_first(from[i] + offset, mask);
        /* The factor may be infinite. */
        if (bytes != VECTOR_BYTES && !form.stored &&
            (form.kind == MF_STAGE_SCALE || form.kind == MF_STAGE_ADD))
            in[i] = vector_pad_quietly(in[i], mask);
    }
    vector result = form.stored ? in[0] : stage_value(form, work, in[0], in[1], in[2]);
#if MF_REAL_BITS == 32
    if (form.stored) {
        vector halves[2];
        MF_UNROLL
        for (int h = 0; h < 2; h++)
            halves[h] =
                stage_value(form, work, split_half(form.stored, in[0], h),
                            split_half(form.stored, in[1], h), split_half(form.stored, in[2], h));
        result = join_halves(form.stored, halves[0], halves[1]);
    }
#endif
    if (bytes == VECTOR_BYTES)
        vector_store(to + offset, result);
    else if (form.stored)
        memcpy(to + offset, &(vector[1]){result}, (size_t)bytes);
    else
        vector_store_first(to + offset, result, mask);
}

/* Where one row has got to. A value that stands for the whole row does not move. */
typedef struct stage_cursor {
    char *to;
    const char *from[3];
    int64_t paces[3]; /* for each vector */
} stage_cursor;

MF_INLINE void stage_advance(stage_form form, stage_cursor *at, int64_t vectors) {
    at->to += vectors * VECTOR_BYTES;
    MF_UNROLL
    for (int i = 0; i < 3; i++)
        if (i <= mf_stage_operands(form.kind)) at->from[i] += vectors * at->paces[i];
}

MF_INLINE vector splat_element(mf_dtype stored, const char *from) {
    if (!stored) return splat_word(from);
    uint16_t half = 0;
    memcpy(&half, from, sizeof half);
    return (vector)((vector_bits){0} + half * (real_bits)0x10001);
}

MF_INLINE void stage_loop(stage_form form, const stage_work *work) {
    /* Plain arithmetic is so short that the loop's own instructions count. */
    const int unrolled = form.kind == MF_STAGE_ACTIVATION || form.stored ? 1 : STAGE_UNROLL;
    const int64_t bytes = work->columns * (form.stored ? 2 : (int64_t)sizeof(real));
    vector repeated[3][STAGE_UNROLL];
    for (int64_t r = 0; r < work->rows; r++) {
        stage_cursor at = {.to = work->to.data + r * work->to.row};
        MF_UNROLL
        for (int i = 0; i < 3; i++) {
            at.from[i] = work->from[i].data + r * work->from[i].row;
            at.paces[i] = work->from[i].column ? VECTOR_BYTES : 0;
            if (work->from[i].column || i > mf_stage_operands(form.kind)) continue;
            vector same = splat_element(form.stored, at.from[i]);
            for (int v = 0; v < unrolled; v++) repeated[i][v] = same;
            at.from[i] = (const char *)repeated[i];
        }
        int64_t left = bytes;
        for (; unrolled > 1 && left >= (int64_t)unrolled * VECTOR_BYTES;
             left -= (int64_t)unrolled * VECTOR_BYTES) {
            MF_UNROLL
            for (int64_t v = 0; v < STAGE_UNROLL; v++)
                stage_step(form, work, at.to, at.from, v * VECTOR_BYTES, VECTOR_BYTES);
            stage_advance(form, &at, unrolled);
        }
        MF_NO_UNROLL
        for (; left >= VECTOR_BYTES; left -= VECTOR_BYTES) {
            stage_step(form, work, at.to, at.from, 0, VECTOR_BYTES);
            stage_advance(form, &at, 1);
        }
        if (left) stage_step(form, work, at.to, at.from, 0, (int)left & (VECTOR_BYTES - 1));
    }
}

/* Unrolled, these are a loop of its own for each kind of stage, and for each activation. As the
 * cases of a switch, each would have its own locals under ASan, and outgrow a small stack. */
#define LISTED(value) value,

MF_INLINE void arithmetic_loops(mf_dtype stored, mf_stage_kind wanted, stage_work work) {
    static const mf_stage_kind kinds[] = {MF_EACH_ARITHMETIC(LISTED)};
    MF_UNROLL
    for (int i = 0; i < MF_COUNT(kinds); i++)
        if (kinds[i] == wanted)
            stage_loop((stage_form){kinds[i], MF_ACTIVATION_NONE, stored}, &work);
}

static MF_NOINLINE void activation_loops(mf_activation wanted, const stage_work *shared) {
    static const mf_activation activations[] = {MF_EACH_ACTIVATION(LISTED)};
    const stage_work work = *shared;
    switch (wanted) { /* so that the compiler asks for one that the list lacks */
        MF_EACH_ACTIVATION(MF_CASE) break;
    case MF_ACTIVATION_NONE: return;
    }
    MF_UNROLL
    for (int i = 0; i < MF_COUNT(activations); i++)
        if (activations[i] == wanted)
            stage_loop((stage_form){MF_STAGE_ACTIVATION, activations[i], MF_DTYPE_NONE}, &work);
}

static MF_NOINLINE void narrow_loops(mf_stage_kind wanted, const stage_work *work) {
    if (MF_REAL_BITS == 32 && work->to.dtype == MF_BF16) arithmetic_loops(MF_BF16, wanted, *work);
    if (MF_REAL_BITS == 32 && work->to.dtype == MF_F16) arithmetic_loops(MF_F16, wanted, *work);
}

MF_INLINE stage_work describe_stage(const mf_stage *stage, const mf_matrix *to,
                                    const mf_matrix *from, const mf_matrix *operands, int64_t rows,
                                    int64_t columns) {
    bool activates = stage->kind == MF_STAGE_ACTIVATION;
    return (stage_work){
        *to,
        {*from, operands[0], operands[mf_stage_operands(stage->kind) == 2]},
        rows,
        columns,
        {vector_splat((real)(activates ? stage->parameters[0] : stage->factor.real)),
         vector_splat((real)(activates ? stage->parameters[1] : 0))}};
}

void SIZED(real_stage)(const mf_stage *stage, const mf_matrix *to, const mf_matrix *from,
                       const mf_matrix *operands, int64_t rows, int64_t columns) {
    if (stage->kind != MF_STAGE_ACTIVATION && !mf_is_narrow_float(to->dtype)) {
        arithmetic_loops(MF_DTYPE_NONE, stage->kind,
                         describe_stage(stage, to, from, operands, rows, columns));
        return;
    }
    stage_work work = describe_stage(stage, to, from, operands, rows, columns);
    if (stage->kind == MF_STAGE_ACTIVATION)
        activation_loops(stage->activation, &work);
    else
        narrow_loops(stage->kind, &work);
}
