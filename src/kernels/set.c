/* The table of one kernel set. */
#include "kernels/exports.h"
#include "kernels/vector.h"

const mf_kernel_set IN_SET(set) = {
    .name = VECTOR_NAME,
    .isa = VECTOR_ISA,
    .features = VECTOR_FEATURES,
    .fused = VECTOR_FUSED,
    .copy_32 = IN_SET(copy_32),
    .copy_64 = IN_SET(copy_64),
    .convert = IN_BASE_SET(convert),
    .widen_columns = IN_BASE_SET(widen_columns),
    .write_around = IN_SET(write_around),
    .rows_32 = IN_SET(rows_32),
    .rows_64 = IN_SET(rows_64),
    .weigh = IN_SET(weigh),
    .stages =
        {
            [MF_F32] = IN_SET(real_stage_32),
            [MF_F64] = IN_SET(real_stage_64),
            [MF_C64] = IN_SET(complex_stage_32),
            [MF_C128] = IN_SET(complex_stage_64),
            [MF_I32] = IN_BASE_SET(integer_stage_32),
            [MF_I64] = IN_BASE_SET(integer_stage_64),
        },
    .kernels =
        {
            [MF_REAL_32] = &IN_SET(real_32),
            [MF_REAL_64] = &IN_SET(real_64),
            [MF_COMPLEX_32] = &IN_SET(complex_32),
            [MF_COMPLEX_64] = &IN_SET(complex_64),
            [MF_INTEGER_32] = &IN_BASE_SET(integer_32),
            [MF_INTEGER_64] = &IN_BASE_SET(integer_64),
            [MF_I16_PAIRS] = &IN_BASE_SET(i16_pairs),
#ifdef SET_HAS_BF16_PAIRS
            [MF_BF16_PAIRS] = &IN_SET(bf16_pairs),
#endif
#ifdef SET_HAS_BYTE_QUADS
            [MF_BYTE_QUADS] = &IN_SET(byte_quads),
#endif
        },
};
