/* What the files of one kernel set give each other. The build defines MF_SET, the set's name, and
 * MF_BASE_SET, the name of a set whose integer kernels it uses. */
#pragma once

#include "kernels/arithmetic.h"

#define PASTE_NAME(name, set) mf_##name##_##set
#define NAME_IN(name, set) PASTE_NAME(name, set)
#define IN_SET(name) NAME_IN(name, MF_SET)
#define IN_BASE_SET(name) NAME_IN(name, MF_BASE_SET)

/* The name's form for this file's MF_REAL_BITS. */
#if MF_REAL_BITS == 32
#define SIZED(name) IN_SET(name##_32)
#else
#define SIZED(name) IN_SET(name##_64)
#endif

/* And for its ARITHMETIC too. */
#define PASTE_NUMBER(name, number) SIZED(name##number)
#define NUMBERED(name, number) PASTE_NUMBER(name, number)
#define IN_ARITHMETIC(name) NUMBERED(name, ARITHMETIC)

extern const mf_family IN_SET(real_32), IN_SET(real_64), IN_SET(complex_32), IN_SET(complex_64);
extern const mf_family IN_BASE_SET(integer_32), IN_BASE_SET(integer_64), IN_BASE_SET(i16_pairs);
extern const mf_family IN_SET(bf16_pairs), IN_SET(bf16_fma), IN_SET(byte_quads),
    IN_SET(byte_matrices);
extern const struct mf_scaled_family IN_ARITHMETIC(scaled);
extern const mf_block_family IN_SET(block_pairs), IN_SET(block_quads), IN_SET(block_matrices);

mf_copy_kernel IN_SET(copy_32), IN_SET(copy_64), IN_BASE_SET(convert), IN_BASE_SET(widen_columns);
mf_stage_kernel IN_SET(real_stage_32), IN_SET(real_stage_64), IN_SET(complex_stage_32),
    IN_SET(complex_stage_64);
mf_stage_kernel IN_BASE_SET(integer_stage_32), IN_BASE_SET(integer_stage_64);
mf_stage_kernel IN_SET(function), IN_BASE_SET(narrow_integer_stage);
mf_copy_kernel IN_BASE_SET(round_to_odd);
mf_reduction_kernel IN_BASE_SET(reduce);
mf_row_kernel IN_SET(rows_32), IN_SET(rows_64);
mf_across_kernel IN_SET(across_32), IN_SET(across_64);
mf_rotary_kernel IN_SET(rotary_32), IN_SET(rotary_64);
mf_online_softmax_kernel IN_SET(online_softmax);
mf_dot_kernel IN_ARITHMETIC(dots);
mf_stream_kernel IN_SET(stream_codes);
void IN_SET(expand_codes)(char *to, const mf_panels *b);
float IN_BASE_SET(search_scale)(const float *steps, int64_t count);
void IN_SET(write_around)(char *to, const char *from, int64_t bytes);
