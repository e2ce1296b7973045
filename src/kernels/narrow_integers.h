/* One stage on integers of 8 or 16 bits, in lanes of that size. Sums and products wrap, so their
 * bits are those that wider lanes would end with. */
#pragma once

#include "kernels/narrow_rows.h"

typedef uint8_t lanes_8 __attribute__((vector_size(VECTOR_BYTES)));
typedef int8_t signed_8 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t lanes_16 __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t signed_16 __attribute__((vector_size(VECTOR_BYTES)));

typedef enum narrow_form { SCALE, ADD, MULTIPLY, ADD_PRODUCT, MAGNITUDE, CLIP, FORMS } narrow_form;

typedef struct narrow_work {
    narrow_form form;
    int size;
    lanes_16 factor;
    lanes_16 flip;      /* the top bits of unsigned numbers, which then compare as signed ones */
    lanes_16 low, high; /* with those bits flipped */
} narrow_work;

MF_INLINE lanes_16 narrow_splat(int size, int64_t value) {
    return (lanes_16){0} + (uint16_t)repeated_bits(size, value);
}

MF_INLINE lanes_16 narrow_sum(int size, lanes_16 a, lanes_16 b) {
    return size == 1 ? (lanes_16)((lanes_8)a + (lanes_8)b) : a + b;
}

/* x86 cannot multiply bytes, so each half of a lane takes its turn. */
MF_INLINE lanes_16 narrow_product(int size, lanes_16 a, lanes_16 b) {
    return size == 1 ? (a * b & 0xff) | (a >> 8) * (b & 0xff00) : a * b;
}

/* a < b ? less : otherwise */
MF_INLINE lanes_16 narrow_select(int size, lanes_16 a, lanes_16 b, lanes_16 less,
                                 lanes_16 otherwise) {
    lanes_16 is_less =
        size == 1 ? (lanes_16)((signed_8)a < (signed_8)b) : (lanes_16)((signed_16)a < (signed_16)b);
    return (is_less & less) | (~is_less & otherwise);
}

MF_INLINE lanes_16 narrow_value(narrow_form form, int size, const narrow_work *work, lanes_16 t,
                                lanes_16 x, lanes_16 y) {
    if (form == SCALE || form == MULTIPLY)
        return narrow_product(size, t, form == SCALE ? work->factor : x);
    if (form == MAGNITUDE)
        return narrow_select(size, t, (lanes_16){0}, size == 1 ? (lanes_16)(-(lanes_8)t) : -t, t);
    if (form == CLIP) {
        t ^= work->flip;
        t = narrow_select(size, t, work->low, work->low, t);
        return narrow_select(size, t, work->high, t, work->high) ^ work->flip;
    }
    if (form == ADD_PRODUCT) x = narrow_product(size, x, y);
    return narrow_sum(size, t, narrow_product(size, work->factor, x));
}

MF_INLINE void narrow_step(narrow_form form, int size, const narrow_work *work, char *to,
                           narrow_inputs in) {
    vector_store(to, (vector)narrow_value(form, size, work, (lanes_16)in.values[0],
                                          (lanes_16)in.values[1], (lanes_16)in.values[2]));
}

MF_INLINE void narrow_integer_row(const narrow_work *work, const narrow_row *row) {
    const narrow_inputs last = load_narrow(row, row->last);
    MF_UNROLL
    for (int i = 0; i < 2 * FORMS; i++) {
        const narrow_form form = (narrow_form)(i / 2);
        const int size = 1 + i % 2;
        if (form != work->form || size != work->size) continue;
        for (int64_t at = 0; at < row->last; at += VECTOR_BYTES)
            narrow_step(form, size, work, row->to + at, load_narrow(row, at));
        narrow_step(form, size, work, row->to + row->last, last);
    }
}

/* A bound beyond the type's range has no effect, or else every result is that bound, wrapped. */
MF_INLINE void describe_clip(narrow_work *work, bool is_signed, int64_t low, int64_t high) {
    int64_t half = INT64_C(1) << (8 * work->size - 1);
    int64_t least = is_signed ? -half : 0;
    int64_t most = least + 2 * half - 1;
    low = mf_min(low, high);
    work->form = CLIP;
    work->flip = narrow_splat(work->size, least + half);
    work->low = narrow_splat(work->size, mf_max(low, mf_min(least, high))) ^ work->flip;
    work->high = narrow_splat(work->size, mf_min(high, mf_max(most, low))) ^ work->flip;
}

MF_INLINE narrow_work describe_narrow(const mf_stage *stage, mf_dtype dtype) {
    bool is_signed = mf_types[dtype].kind == MF_SIGNED;
    narrow_work work = {MAGNITUDE, .size = mf_types[dtype].size};
    if (stage->kind != MF_STAGE_ACTIVATION) {
        work.factor = narrow_splat(work.size, stage->factor.integer);
        work.form = stage->kind == MF_STAGE_SCALE      ? SCALE
                    : stage->kind == MF_STAGE_ADD      ? ADD
                    : stage->kind == MF_STAGE_MULTIPLY ? MULTIPLY
                                                       : ADD_PRODUCT;
    } else if (stage->activation != MF_ABS) {
        describe_clip(&work, is_signed, stage->bounds[0], stage->bounds[1]);
    } else if (!is_signed) {
        describe_clip(&work, false, 0, INT32_MAX);
    }
    return work;
}

void IN_SET(narrow_integer_stage)(const mf_stage *stage, const mf_matrix *to, const mf_matrix *from,
                                  const mf_matrix *operands, int64_t rows, int64_t columns) {
    const narrow_work work = describe_narrow(stage, to->dtype);
    const mf_matrix inputs[3] = {*from, operands[0], operands[mf_stage_operands(stage->kind) == 2]};
    narrow_room room;
    for (int64_t r = 0; r < rows; r++) {
        const narrow_row row = begin_narrow_row(to, inputs, r, columns * work.size, &room);
        narrow_integer_row(&work, &row);
        end_narrow_row(to, r, columns * work.size, &room);
    }
}
