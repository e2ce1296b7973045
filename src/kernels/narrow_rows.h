/* Takes rows of 8- or 16-bit elements through a loop that knows only whole vectors. */
#pragma once

#include "kernels/exports.h"

/* A value that stands for a whole row has a pace of 0. */
typedef struct narrow_run {
    char *to;
    const char *from[3]; /* t, and the operands */
    int64_t paces[3];
    int64_t vectors;
    /* If that value is in f32, it is here, and `from` has zeros. Otherwise this is zero. */
    uint32_t wide[3];
} narrow_run;

typedef void narrow_loop(const void *work, const narrow_run *run);

/* A word of copies of an element of 1 or 2 bytes. */
MF_INLINE uint32_t repeated_bits(int size, int64_t value) {
    return size == 1 ? (uint8_t)value * 0x1010101U : (uint16_t)value * 0x10001U;
}

MF_INLINE vector narrow_input(const narrow_run *run, int input, int64_t v) {
    return vector_load(run->from[input] + v * run->paces[input]);
}

/* The end of a row goes through padded copies. */
MF_INLINE void run_narrow_rows(narrow_loop *loop, const void *work, mf_stage_kind kind,
                               const mf_matrix *to, const mf_matrix *from,
                               const mf_matrix *operands, int64_t rows, int64_t columns) {
    const mf_matrix *inputs[3] = {from, operands, &operands[mf_stage_operands(kind) == 2]};
    const int size = mf_types[to->dtype].size;
    const int64_t whole = columns * size / VECTOR_BYTES * VECTOR_BYTES;
    const int rest = (int)(columns * size - whole) & (VECTOR_BYTES - 1);
    for (int64_t r = 0; r < rows; r++) {
        narrow_run run = {mf_row_of(to, r), .vectors = whole / VECTOR_BYTES};
        vector padded[3];
        MF_NO_UNROLL
        for (int i = 0; i < 3; i++) {
            const void *row = run.from[i] = mf_row_of(inputs[i], r);
            if (inputs[i]->column) {
                run.paces[i] = VECTOR_BYTES;
                if (rest) padded[i] = vector_load_bytes(run.from[i] + whole, rest, VECTOR_BYTES);
                continue;
            }
            uint32_t bits = 0;
            if (inputs[i]->dtype == MF_F32)
                memcpy(&run.wide[i], row, sizeof run.wide[i]);
            else
                bits =
                    repeated_bits(size, size == 1 ? *(const uint8_t *)row : *(const uint16_t *)row);
            padded[i] = (vector)((vector_bits){0} + bits);
            run.from[i] = (const char *)&padded[i];
        }
        if (whole) loop(work, &run);
        if (!rest) continue;
        vector last;
        run.to = (char *)&last;
        run.vectors = 1;
        for (int i = 0; i < 3; i++) run.from[i] = (const char *)&padded[i];
        loop(work, &run);
        memcpy((char *)mf_row_of(to, r) + whole, &last, (size_t)rest);
    }
}
