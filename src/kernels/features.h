/* The processor features that a kernel set may need. */
#pragma once

enum {
    MF_FEATURE_AVX2 = 1,      /* with FMA and F16C */
    MF_FEATURE_AVX512 = 2,    /* F, VL, DQ and BW */
    MF_FEATURE_VNNI = 4,      /* AVX-512's dot product of bytes */
    MF_FEATURE_FAST_BF16 = 8, /* AVX-512's dot product of bf16, on a core where it beats widening */
    MF_FEATURE_NEON = 16,     /* which every 64-bit Arm has */
    MF_FEATURE_DOT_PRODUCT = 32, /* Arm's dot product of bytes */
    MF_FEATURE_AVX_VNNI = 64,    /* AVX2's, which a CPU with AVX-512's may lack */
    MF_FEATURE_I8MM = 128,       /* Arm's product of small matrices of bytes */
};
