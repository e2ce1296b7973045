/* The kernels that work element by element, for one size of real or integer. */
#include "kernels/exports.h"

#if ARITHMETIC == REALS

#include "kernels/complex_stage.h"
#include "kernels/copy.h"
#include "kernels/rotary.h"
#include "kernels/rows.h"
#include "kernels/rows_across.h"
#include "kernels/stage.h"

void SIZED(rows)(const mf_row_work *work) { apply_to_rows(*work); }
bool SIZED(across)(const mf_row_work *work) { return apply_across_rows(work); }
void SIZED(rotary)(const mf_rotary_work *work) { turn_rows(*work); }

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

#if MF_REAL_BITS == 32
#include "kernels/narrow_integers.h"
#endif

#endif
