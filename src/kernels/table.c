/* The table of one kernel set. */
#include "kernels/codes.h"

/* A product takes the first that has its type, and whose features the CPU has. */
static const mf_family *const families[] = {
#ifdef SET_HAS_BF16_PAIRS
    &IN_SET(bf16_pairs),
#endif
    &IN_SET(real_32),         &IN_SET(real_64),
#ifdef SET_HAS_BYTE_MATRICES
    &IN_SET(byte_matrices),
#endif
#ifdef SET_HAS_BYTE_QUADS
    &IN_SET(byte_quads),
#endif
    &IN_BASE_SET(i16_pairs),  &IN_SET(complex_32),      &IN_SET(complex_64),
    &IN_BASE_SET(integer_32), &IN_BASE_SET(integer_64),
};

static const mf_block_family *const block_families[] = {
#ifdef SET_HAS_BYTE_MATRICES
    &IN_SET(block_matrices),
#endif
#ifdef SET_HAS_BYTE_QUADS
    &IN_SET(block_quads),
#endif
    &IN_SET(block_pairs),
};

const mf_kernel_set IN_SET(set) = {
    .name = VECTOR_NAME,
    .isa = VECTOR_ISA,
    .features = VECTOR_FEATURES,
    .has_fma = VECTOR_FMA,
    .copy_32 = IN_SET(copy_32),
    .copy_64 = IN_SET(copy_64),
    .convert = IN_BASE_SET(convert),
    .round_to_odd = IN_BASE_SET(round_to_odd),
    .widen_columns = IN_BASE_SET(widen_columns),
    .write_around = IN_SET(write_around),
    .rows_32 = IN_SET(rows_32),
    .rows_64 = IN_SET(rows_64),
    .across_32 = IN_SET(across_32),
    .across_64 = IN_SET(across_64),
    .rotary_32 = IN_SET(rotary_32),
    .rotary_64 = IN_SET(rotary_64),
    .function = IN_SET(function),
    .reduce = IN_BASE_SET(reduce),
    .online_softmax = IN_SET(online_softmax),
    .stages =
        {
            [MF_F32] = IN_SET(real_stage_32),
            [MF_F64] = IN_SET(real_stage_64),
            [MF_C64] = IN_SET(complex_stage_32),
            [MF_C128] = IN_SET(complex_stage_64),
            [MF_I32] = IN_BASE_SET(integer_stage_32),
            [MF_I64] = IN_BASE_SET(integer_stage_64),
        },
    .narrow_integer_stage = IN_BASE_SET(narrow_integer_stage),
    .f32 = &IN_SET(real_32),
    .families = families,
    .code_panel = CODE_PANEL,
    .expand_codes = IN_SET(expand_codes),
    .stream_codes = IN_SET(stream_codes),
    .search_scale = IN_BASE_SET(search_scale),
    .block_families = block_families,
};
