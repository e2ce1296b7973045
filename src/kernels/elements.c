/* The kernels that work element by element, for one size of real or integer. */
#include "kernels/arithmetic.h"
#include "kernels/exports.h"

#if ARITHMETIC == REALS

#include "kernels/complex_stage.h"
#include "kernels/copy.h"
#include "kernels/rows.h"
#include "kernels/stage.h"

void SIZED(copy)(const mf_matrix *to, const mf_matrix *from, int64_t rows, int64_t columns) {
    copy(to, from, rows, columns);
}

void SIZED(real_stage)(const mf_stage *stage, const mf_matrix *to, const mf_matrix *from,
                       const mf_matrix *operands, int64_t rows, int64_t columns) {
    apply_stage(stage, to, from, operands, rows, columns);
}

void SIZED(complex_stage)(const mf_stage *stage, const mf_matrix *to, const mf_matrix *from,
                          const mf_matrix *operands, int64_t rows, int64_t columns) {
    apply_complex_stage(stage, to, from, operands, rows, columns);
}

void SIZED(rows)(const mf_row_work *work) { apply_to_rows(*work); }

#if MF_REAL_BITS == 32
void IN_SET(write_around)(char *to, const char *from, int64_t bytes) {
    int64_t done = mf_min((int64_t)(-(uintptr_t)to % VECTOR_BYTES), bytes);
    if (done) memcpy(to, from, (size_t)done);
    for (; done + VECTOR_BYTES <= bytes; done += VECTOR_BYTES)
        vector_store_around(to + done, vector_load(from + done));
    if (done < bytes) memcpy(to + done, from + done, (size_t)(bytes - done));
}
#endif

#else

#include "kernels/integer_stage.h"

void SIZED(integer_stage)(const mf_stage *stage, const mf_matrix *to, const mf_matrix *from,
                          const mf_matrix *operands, int64_t rows, int64_t columns) {
    apply_integer_stage(stage, to, from, operands, rows, columns);
}

#endif
