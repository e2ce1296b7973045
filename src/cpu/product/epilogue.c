#include "cpu/product/epilogue.h"

#include <math.h>
#include <string.h>

static bool is_relu(const mf_stage *stage) {
    if (stage->kind != MF_STAGE_ACTIVATION) return false;
    double least = stage->parameters[0];
    return stage->activation == MF_RELU ||
           (stage->activation == MF_RELU_FMAX && least == 0 && !signbit(least));
}

int mf_count_register_stages(const mf_problem *problem, const mf_family *family,
                             int *converted_row) {
    const mf_stage *next = problem->stages;
    const mf_stage *end = next + problem->stage_count;
    if (family->sum != MF_F32 && family->sum != MF_F64) return 0;
    if (next < end && next->kind == MF_STAGE_SCALE) next++;
    for (int addends = 0, relus = 0; next < end; next++) {
        if (is_relu(next) && !relus++) continue;
        if (next->kind != MF_STAGE_ADD || addends++ == MF_MAX_TILE_ADDENDS) break;
        const mf_operand *addend = &problem->operands[next->operand];
        if (addend->dtype == family->sum && !addend->flags &&
            mf_is_dense(addend->column, problem->n, family->size))
            continue;
        if (!converted_row) break;
        /* Widening a row in every tile takes longer than once for all, unless there is one strip.
         */
        bool widens = mf_has_halves(addend, family, problem->n);
        if (!addend->row && !*converted_row && (!widens || problem->m > MF_MAX_TILE_ROWS))
            *converted_row = next->operand;
        else if (!widens)
            break;
    }
    return (int)(next - problem->stages);
}

/* As integers, the magnitudes of f32 values are in order, with NaN above them all. */
static void raise_amax(_Atomic int32_t *amax, const mf_matrix *values, int64_t rows,
                       int64_t columns) {
    int32_t largest = 0;
    for (int64_t r = 0; r < rows; r++) {
        for (int64_t j = 0; j < columns; j++) {
            int32_t bits = 0;
            memcpy(&bits, values->data + r * values->row + j * 4, sizeof bits);
            bits &= INT32_MAX;
            largest = bits > largest ? bits : largest;
        }
    }
    int32_t known = atomic_load_explicit(amax, memory_order_relaxed);
    while (known < largest && !atomic_compare_exchange_weak(amax, &known, largest)) continue;
}

void mf_finish_region(const mf_problem *problem, const mf_kernel_set *set, int first,
                      const mf_region *region, const mf_matrix *sums, char *gathered) {
    int64_t rows = region->rows;
    int64_t columns = region->columns;
    mf_matrix values = *sums;
    if (sums->dtype != problem->math) {
        values = mf_dense_matrix(gathered, columns * mf_types[problem->math].size, problem->math);
        mf_convert(set, &values, sums, rows, columns);
        gathered = sums->data;
    }
    mf_matrix out = mf_region_of(problem, MF_OUT, region);
    for (int i = first; i < problem->stage_count; i++) {
        const mf_stage *stage = &problem->stages[i];
        if (stage->kind == MF_STAGE_AMAX) {
            raise_amax((_Atomic int32_t *)region->origins[stage->operand], &values, rows, columns);
            continue;
        }
        int64_t row = columns * values.column;
        mf_matrix operand = stage->operand ? mf_region_of(problem, stage->operand, region) : values;
        if (stage->operand)
            operand =
                mf_read_into(set, mf_dense_matrix(gathered, operand.row ? row : 0, problem->math),
                             &operand, rows, columns);
        bool stores = i == problem->stage_count - 1 && mf_is_ready(&out, problem->math, columns);
        const mf_matrix *to = stores ? &out : &values;
        bool one_run = to->row == row && values.row == row && operand.row == row;
        if (one_run) operand.column = values.column; /* a lone column has no stride */
        set->stages[problem->math](stage, to, &values, &operand, one_run ? 1 : rows,
                                   one_run ? rows * columns : columns);
        if (stores) return;
    }
    out.flags |= MF_SATURATE;
    mf_convert(set, &out, &values, rows, columns);
}

void mf_add_sums(const mf_kernel_set *set, const mf_matrix *to, const mf_matrix *earlier,
                 const mf_matrix *later, int64_t rows, int64_t columns) {
    static const mf_stage add = {.kind = MF_STAGE_ADD, .factor = {1, 0, 1}};
    set->stages[later->dtype](&add, to, later, earlier, rows, columns);
}
