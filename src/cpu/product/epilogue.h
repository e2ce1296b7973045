/* Applies a problem's stages: the first few in a tile's registers, and the rest to a strip of tiles
 * while it is in the first-level cache. */
#pragma once

#include "cpu/elementwise/convert.h"
#include "cpu/product/method.h"

/* Whether `count` elements at this stride are contiguous. */
MF_INLINE bool mf_is_dense(int64_t stride, int64_t count, int64_t size) {
    return stride == size || count <= 1;
}

/* An operand's matrix that starts at `data`. */
MF_INLINE mf_matrix mf_matrix_of(const mf_operand *operand, char *data) {
    return (mf_matrix){data, operand->row, operand->column, operand->dtype, operand->flags};
}

/* Whether kernels can use an operand's rows where they lie, as values of type `dtype`. */
MF_INLINE bool mf_is_native(const mf_operand *operand, mf_dtype dtype, int64_t columns) {
    mf_matrix matrix = mf_matrix_of(operand, NULL);
    return mf_is_ready(&matrix, dtype, columns);
}

/* A rectangle of one matrix of the result. `origins` holds where that matrix starts in each
 * operand. */
typedef struct mf_region {
    char *const *origins;
    int64_t row, rows;
    int64_t column, columns;
} mf_region;

/* A region of out, or of an operand of the epilogue. */
MF_INLINE mf_matrix mf_region_of(const mf_problem *problem, int operand, const mf_region *region) {
    mf_matrix whole = mf_matrix_of(&problem->operands[operand], region->origins[operand]);
    return mf_matrix_at(whole, region->row, region->column);
}

/* Finds where a matrix of the batch starts in each operand. */
MF_INLINE void mf_find_origins(const mf_problem *problem, char *const data[], int64_t matrix,
                               char *origins[]) {
    for (int i = 0; i < problem->operand_count; i++)
        origins[i] = data[i] + mf_matrix_offset(problem, i, matrix);
}

/* Whether a family's full tiles can read or write an operand's rows as 16-bit floats. */
MF_INLINE bool mf_has_halves(const mf_operand *operand, const mf_family *family, int64_t columns) {
    return family->half_types & MF_TYPE_BIT(operand->dtype) &&
           mf_is_native(operand, operand->dtype, columns);
}

/* How many of the first stages a tile can do: a scale, and then sums and a ReLU. One addend that is
 * the same for every row may need converting: `converted_row`, which must be 0, is set to it. If
 * that is NULL, every addend must have the type of the sums. */
int mf_count_register_stages(const mf_problem *problem, const mf_family *family,
                             int *converted_row);

/* Has a walk that starts at the region's corner do the first `count` stages. The operand
 * `converted` is read from `row`. */
MF_INLINE void mf_set_register_stages(mf_walk *walk, const mf_problem *problem, int count,
                                      const mf_region *region, int converted,
                                      const mf_matrix *row) {
    mf_tile_extras *extras = &walk->extras;
    for (const mf_stage *stage = problem->stages; stage < problem->stages + count; stage++) {
        if (stage->kind == MF_STAGE_SCALE) {
            extras->scaled = true;
            extras->scale = stage->factor.real;
        } else if (stage->kind == MF_STAGE_ADD) {
            int i = extras->addend_count++;
            walk->addends[i] = row && stage->operand == converted
                                   ? *row
                                   : mf_region_of(problem, stage->operand, region);
            if (problem->batch_rank)
                walk->addend_strides[i] =
                    problem->operands[stage->operand].batch[problem->batch_rank - 1];
            extras->factors[i] = stage->factor.real;
        } else {
            extras->relu_place = 1 + extras->addend_count;
            extras->relu_drops_nan = stage->activation == MF_RELU_FMAX;
        }
    }
}

/* Applies the stages from `first` on to a region's sums, which it may overwrite, and stores them in
 * out. `gathered` has room for as many. */
void mf_finish_region(const mf_problem *problem, const mf_kernel_set *set, int first,
                      const mf_region *region, const mf_matrix *sums, char *gathered);

/* to = earlier + later */
void mf_add_sums(const mf_kernel_set *set, const mf_matrix *to, const mf_matrix *earlier,
                 const mf_matrix *later, int64_t rows, int64_t columns);
