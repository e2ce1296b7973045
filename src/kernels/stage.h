/* One stage on reals, for an epilogue or a pointwise operator. */
#pragma once

#include "kernels/activations.h"
#include "kernels/ahead.h"
#include "kernels/exports.h"

enum { STAGE_UNROLL = 4 };

/* These are constants once the functions below are inlined. */
typedef struct stage_form {
    mf_stage_kind kind;
    mf_activation activation;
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

MF_INLINE vector stage_value(stage_form form, const vector values[2], vector t, vector x,
                             vector y) {
    vector factor = values[0];
    switch (form.kind) {
    case MF_STAGE_SCALE: return t * factor;
    case MF_STAGE_ADD: return vector_multiply_add(factor, x, t);
    case MF_STAGE_MULTIPLY: return t * x;
    case MF_STAGE_DIVIDE: return t / x;
    case MF_STAGE_ADD_PRODUCT: return vector_multiply_add(factor * x, y, t);
    case MF_STAGE_ADD_QUOTIENT: return vector_multiply_add(factor, x / y, t);
    case MF_STAGE_LERP: return interpolate(t, x, y);
    case MF_STAGE_ACTIVATION: return activate(form.activation, t, values[0], values[1]);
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
        if (bytes == VECTOR_BYTES && form.kind == MF_STAGE_ACTIVATION)
            fetch_ahead(from[i] + offset, bytes_ahead(work->columns * (int64_t)sizeof(real)));
        in[i] = bytes == VECTOR_BYTES ? vector_load_once(from[i] + offset)
                                      : vector_load_first(from[i] + offset, mask);
        /* The factor may be infinite. */
        if (bytes != VECTOR_BYTES && (form.kind == MF_STAGE_SCALE || form.kind == MF_STAGE_ADD))
            in[i] = vector_pad_quietly(in[i], mask);
    }
    vector result = stage_value(form, work->values, in[0], in[1], in[2]);
    if (bytes == VECTOR_BYTES)
        vector_store(to + offset, result);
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

MF_INLINE void stage_loop(stage_form form, const stage_work *work) {
    /* Plain arithmetic is so short that the loop's own instructions count. */
    const int unrolled = form.kind == MF_STAGE_ACTIVATION ? 1 : STAGE_UNROLL;
    const int64_t bytes = work->columns * (int64_t)sizeof(real);
    vector repeated[3][STAGE_UNROLL];
    for (int64_t r = 0; r < work->rows; r++) {
        stage_cursor at = {.to = work->to.data + r * work->to.row};
        MF_UNROLL
        for (int i = 0; i < 3; i++) {
            at.from[i] = work->from[i].data + r * work->from[i].row;
            at.paces[i] = work->from[i].column ? VECTOR_BYTES : 0;
            if (work->from[i].column || i > mf_stage_operands(form.kind)) continue;
            if (r == 0 || work->from[i].row)
                for (int v = 0; v < unrolled; v++) repeated[i][v] = splat_word(at.from[i]);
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

MF_INLINE void arithmetic_loops(mf_stage_kind wanted, stage_work work) {
    static const mf_stage_kind kinds[] = {MF_EACH_ARITHMETIC(LISTED)};
    MF_UNROLL
    for (int i = 0; i < MF_COUNT(kinds); i++)
        if (kinds[i] == wanted) stage_loop((stage_form){kinds[i], MF_ACTIVATION_NONE}, &work);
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
            stage_loop((stage_form){MF_STAGE_ACTIVATION, activations[i]}, &work);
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

#if MF_REAL_BITS == 32
#include "kernels/narrow_rows.h"

/* A stage on bf16 or f16, which are widened in registers. */
MF_INLINE void half_step(stage_form form, mf_dtype dtype, const vector values[2],
                         const narrow_row *row, int64_t offset, narrow_inputs given) {
    if (form.activation == MF_ABS) {
        vector_store(row->to + offset, (vector)((vector_bits)given.values[0] & 0x7fff7fff));
        return;
    }
    vector halves[2];
    MF_UNROLL
    for (int h = 0; h < 2; h++) {
        vector in[3];
        MF_UNROLL
        for (int i = 0; i < 3; i++)
            in[i] = (vector)((vector_bits)split_half(dtype, given.values[i], h) | row->wide[i]);
        halves[h] = stage_value(form, values, in[0], in[1], in[2]);
    }
    store_halves(dtype, row->to + offset, halves[0], halves[1]);
}

MF_INLINE void half_loop(stage_form form, mf_dtype dtype, const vector values[2],
                         const narrow_row *row) {
    const narrow_inputs last = load_narrow(row, row->last);
    for (int64_t at = 0; at < row->last; at += VECTOR_BYTES)
        half_step(form, dtype, values, row, at, load_narrow(row, at));
    half_step(form, dtype, values, row, row->last, last);
}

#define ARITHMETIC_FORM(kind) {kind, MF_ACTIVATION_NONE},

MF_INLINE void half_row(stage_form wanted, mf_dtype dtype, const vector values[2],
                        const narrow_row *row) {
    static const stage_form forms[] = {
        MF_EACH_ARITHMETIC(ARITHMETIC_FORM){MF_STAGE_ACTIVATION, MF_ABS},
        {MF_STAGE_ACTIVATION, MF_CLIP},
        {MF_STAGE_ACTIVATION, MF_LEAKY_RELU}};
    MF_UNROLL
    for (int i = 0; i < MF_COUNT(forms); i++)
        if (forms[i].kind == wanted.kind && forms[i].activation == wanted.activation)
            half_loop(forms[i], dtype, values, row);
}

static MF_NOINLINE void half_stage(const mf_stage *stage, const mf_matrix *to,
                                   const mf_matrix *from, const mf_matrix *operands, int64_t rows,
                                   int64_t columns) {
    stage_work work = describe_stage(stage, to, from, operands, rows, columns);
    stage_form form = {stage->kind,
                       stage->kind == MF_STAGE_ACTIVATION ? stage->activation : MF_ACTIVATION_NONE};
    if (form.activation == MF_RELU || form.activation == MF_RELU6) {
        work.values[0] = vector_splat(0);
        work.values[1] = vector_splat(form.activation == MF_RELU ? __builtin_inff() : 6);
        form.activation = MF_CLIP;
    }
    narrow_room room;
    for (int64_t r = 0; r < rows; r++) {
        const narrow_row row = begin_narrow_row(to, work.from, r, 2 * columns, &room);
        /* With both types in one loop over the forms, it is too large for Clang to unroll. */
        if (to->dtype == MF_BF16)
            half_row(form, MF_BF16, work.values, &row);
        else
            half_row(form, MF_F16, work.values, &row);
        end_narrow_row(to, r, 2 * columns, &room);
    }
}
#endif

void SIZED(real_stage)(const mf_stage *stage, const mf_matrix *to, const mf_matrix *from,
                       const mf_matrix *operands, int64_t rows, int64_t columns) {
#if MF_REAL_BITS == 32
    if (mf_is_narrow_float(to->dtype)) {
        half_stage(stage, to, from, operands, rows, columns);
        return;
    }
#endif
    if (stage->kind != MF_STAGE_ACTIVATION) {
        arithmetic_loops(stage->kind, describe_stage(stage, to, from, operands, rows, columns));
        return;
    }
    stage_work work = describe_stage(stage, to, from, operands, rows, columns);
    activation_loops(stage->activation, &work);
}
