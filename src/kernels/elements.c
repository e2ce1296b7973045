/* The kernels that work element by element, for one size of real or integer. */
#include "kernels/arithmetic.h"
#include "kernels/exports.h"

#if ARITHMETIC == REALS

#include "kernels/complex_stage.h"
#include "kernels/copy.h"
#include "kernels/stage.h"

void SIZED(copy)(const mf_matrix *to, const mf_matrix *from, int64_t rows, int64_t columns) {
    copy(to, from, rows, columns);
}

void SIZED(real_stage)(const mf_stage *stage, const mf_matrix *to, const mf_matrix *from,
                       const mf_matrix *operand, int64_t rows, int64_t columns) {
    apply_stage(stage, to, from, operand, rows, columns);
}

void SIZED(complex_stage)(const mf_stage *stage, const mf_matrix *to, const mf_matrix *from,
                          const mf_matrix *operand, int64_t rows, int64_t columns) {
    apply_complex_stage(stage, to, from, operand, rows, columns);
}

#else

#include "kernels/integer_stage.h"

void SIZED(integer_stage)(const mf_stage *stage, const mf_matrix *to, const mf_matrix *from,
                          const mf_matrix *operand, int64_t rows, int64_t columns) {
    apply_integer_stage(stage, to, from, operand, rows, columns);
}

#endif
