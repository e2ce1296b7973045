/* Takes rows of 8- or 16-bit elements through loops that know only whole vectors. */
#pragma once

#include "kernels/ahead.h"
#include "kernels/exports.h"

/* One row of at least a vector. The last overlaps the one before, and `to` may be an input, so that
 * one is to be loaded before anything is stored. */
typedef struct narrow_row {
    char *to;
    const char *from[3]; /* t, and the operands */
    int64_t moves[3];    /* all ones, or 0 for one vector that stands for the whole row */
    uint32_t wide[3];    /* such a value if it is in f32, and that vector is zeros; else 0 */
    int64_t last;        /* where the last vector starts */
} narrow_row;

/* Room for the inputs that are not read where they lie, and for the result of a short row. */
typedef struct narrow_room {
    vector inputs[3], result;
} narrow_room;

/* A word of copies of an element of 1 or 2 bytes. */
MF_INLINE uint32_t repeated_bits(int size, int64_t value) {
    return size == 1 ? (uint8_t)value * 0x1010101U : (uint16_t)value * 0x10001U;
}

MF_INLINE narrow_row begin_narrow_row(const mf_matrix *to, const mf_matrix inputs[3], int64_t r,
                                      int64_t bytes, narrow_room *room) {
    const int size = mf_types[to->dtype].size;
    const bool is_short = bytes < VECTOR_BYTES;
    narrow_row row = {is_short ? (char *)&room->result : mf_row_of(to, r),
                      .last = is_short ? 0 : bytes - VECTOR_BYTES};
    MF_UNROLL
    for (int i = 0; i < 3; i++) {
        const void *given = mf_row_of(&inputs[i], r);
        row.from[i] = inputs[i].column && !is_short ? given : &room->inputs[i];
        row.moves[i] = inputs[i].column ? -1 : 0;
        if (inputs[i].column) {
            if (is_short)
                room->inputs[i] =
                    vector_load_bytes(given, (int)bytes & (VECTOR_BYTES - 1), VECTOR_BYTES);
        } else if (inputs[i].dtype == MF_F32) {
            memcpy(&row.wide[i], given, sizeof row.wide[i]);
            room->inputs[i] = (vector){0};
        } else {
            int64_t value = size == 1 ? *(const uint8_t *)given : *(const uint16_t *)given;
            room->inputs[i] = (vector)((vector_bits){0} + repeated_bits(size, value));
        }
    }
    return row;
}

MF_INLINE void end_narrow_row(const mf_matrix *to, int64_t r, int64_t bytes,
                              const narrow_room *room) {
    if (bytes < VECTOR_BYTES) memcpy(mf_row_of(to, r), &room->result, (size_t)bytes);
}

typedef struct narrow_inputs {
    vector values[3];
} narrow_inputs;

MF_INLINE narrow_inputs load_narrow(const narrow_row *row, int64_t offset) {
    narrow_inputs in;
    fetch_ahead(row->from[0] + (offset & row->moves[0]), STREAM_AHEAD);
    MF_UNROLL
    for (int i = 0; i < 3; i++) in.values[i] = vector_load(row->from[i] + (offset & row->moves[i]));
    return in;
}
