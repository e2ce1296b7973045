/* One stage of an epilogue, over a tile that is in the first-level cache. */
#pragma once

#include "kernels/activations.h"
#include "kernels/kernels.h"
#include "kernels/vector.h"

typedef struct stage_work {
    mf_matrix to, from, operand;
    int64_t rows, columns;
    vector values[2];
} stage_work;

MF_INLINE vector stage_value(const stage_work *work, mf_stage_kind kind, mf_activation activation,
                             vector t, vector operand) {
    switch (kind) {
    case MF_STAGE_SCALE: return t * work->values[0];
    case MF_STAGE_ADD: return vector_multiply_add(work->values[0], operand, t);
    case MF_STAGE_MULTIPLY: return t * operand;
    default: return activate(activation, t, work->values[0], work->values[1]);
    }
}

MF_INLINE void stage_loop(const stage_work *work, mf_stage_kind kind, mf_activation activation) {
    bool binary = kind == MF_STAGE_ADD || kind == MF_STAGE_MULTIPLY;
    int64_t whole = work->columns / LANES * VECTOR_BYTES;
    int rest = (int)(work->columns % LANES);
    for (int64_t r = 0; r < work->rows; r++) {
        char *to = work->to.data + r * work->to.row;
        const char *from = work->from.data + r * work->from.row;
        const char *operand = work->operand.data + r * work->operand.row;
        for (int64_t offset = 0; offset < whole; offset += VECTOR_BYTES) {
            vector t = vector_load(from + offset);
            vector other = binary ? vector_load(operand + offset) : t;
            vector_store(to + offset, stage_value(work, kind, activation, t, other));
        }
        if (!rest) continue;
        vector_mask mask = vector_first(rest);
        vector t = vector_load_first(from + whole, mask);
        vector other = binary ? vector_load_first(operand + whole, mask) : t;
        vector_store_first(to + whole, stage_value(work, kind, activation, t, other), mask);
    }
}

MF_INLINE void apply_stage(const mf_stage *stage, const mf_matrix *to, const mf_matrix *from,
                           const mf_matrix *operand, int64_t rows, int64_t columns) {
    bool activates = stage->kind == MF_STAGE_ACTIVATION;
    const stage_work work = {
        *to,
        *from,
        *operand,
        rows,
        columns,
        {vector_splat((real)(activates ? stage->parameters[0] : stage->factor.real)),
         vector_splat((real)(activates ? stage->parameters[1] : 0))}};
    switch (stage->kind) {
    case MF_STAGE_AMAX: break;
    case MF_STAGE_SCALE: stage_loop(&work, MF_STAGE_SCALE, MF_ACTIVATION_NONE); break;
    case MF_STAGE_ADD: stage_loop(&work, MF_STAGE_ADD, MF_ACTIVATION_NONE); break;
    case MF_STAGE_MULTIPLY: stage_loop(&work, MF_STAGE_MULTIPLY, MF_ACTIVATION_NONE); break;
    case MF_STAGE_ACTIVATION:
        /* Unrolled, this is a loop of its own for each activation. */
        MF_UNROLL
        for (int activation = MF_RELU; activation <= MF_SQRT; activation++)
            if (activation == (int)stage->activation)
                stage_loop(&work, MF_STAGE_ACTIVATION, (mf_activation)activation);
        break;
    }
}
