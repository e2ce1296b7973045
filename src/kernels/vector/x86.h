/* What AVX2 and AVX-512 write alike. X86(operation) names the intrinsic for the width and type. */
#pragma once

#define VECTOR_QUIET_SUMS 1

MF_INLINE vector vector_splat(real value) { return X86(set1)(value); }
MF_INLINE vector vector_multiply_add(vector a, vector b, vector c) { return X86(fmadd)(a, b, c); }

MF_INLINE vector vector_accumulate(vector a, vector b, vector c) {
#if MF_REAL_BITS == 32
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
#else
    __asm__("vfmadd231pd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
#endif
    return c;
}

MF_INLINE void vector_store_around(void *to, vector value) { X86(stream)(to, value); }
MF_INLINE vector vector_max(vector a, vector b) { return X86(max)(a, b); }
MF_INLINE vector vector_min(vector a, vector b) { return X86(min)(a, b); }
MF_INLINE vector vector_sqrt(vector a) { return X86(sqrt)(a); }

/* The lanes in 128 bits. Shuffles that stay inside such a part are the cheap ones. */
enum { PART_LANES = 128 / MF_REAL_BITS };

/* Transposes the square that each part of PART_LANES rows holds. */
MF_INLINE void transpose_parts(vector rows[PART_LANES]) {
    vector low01 = X86(unpacklo)(rows[0], rows[1]);
    vector high01 = X86(unpackhi)(rows[0], rows[1]);
#if MF_REAL_BITS == 32
    vector low23 = X86(unpacklo)(rows[2], rows[3]);
    vector high23 = X86(unpackhi)(rows[2], rows[3]);
    rows[0] = X86(shuffle)(low01, low23, 0x44);
    rows[1] = X86(shuffle)(low01, low23, 0xee);
    rows[2] = X86(shuffle)(high01, high23, 0x44);
    rows[3] = X86(shuffle)(high01, high23, 0xee);
#else
    rows[0] = low01;
    rows[1] = high01;
#endif
}

/* Lane i of each part of the result is the sum of that part of values[i]. */
MF_INLINE vector sum_parts(const vector values[PART_LANES]) {
    vector sums01 = X86(unpacklo)(values[0], values[1]) + X86(unpackhi)(values[0], values[1]);
#if MF_REAL_BITS == 32
    vector sums23 = X86(unpacklo)(values[2], values[3]) + X86(unpackhi)(values[2], values[3]);
    return X86(shuffle)(sums01, sums23, 0x44) + X86(shuffle)(sums01, sums23, 0xee);
#else
    return sums01;
#endif
}
