/* The processor features that a kernel set may need. */
#pragma once

enum {
    MF_FEATURE_AVX2 = 1,   /* with FMA and F16C */
    MF_FEATURE_AVX512 = 2, /* F, VL, DQ and BW */
};
