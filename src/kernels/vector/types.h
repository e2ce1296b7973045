/* The scalar and vector types for VECTOR_BYTES and MF_REAL_BITS, and what every set does alike. */
#pragma once

#include "core/compiler.h"

#include <stdbool.h>
#include <stdint.h>

#if MF_REAL_BITS == 32
typedef float real;
typedef uint32_t real_bits;
#else
typedef double real;
typedef uint64_t real_bits;
#endif

#define LANES (VECTOR_BYTES * 8 / MF_REAL_BITS)

typedef real vector __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits vector_bits __attribute__((vector_size(VECTOR_BYTES)));
#if MF_REAL_BITS == 32
typedef int32_t vector_integers __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vector_halves __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef uint8_t vector_bytes __attribute__((vector_size(VECTOR_BYTES / 4)));
#endif
typedef real loose_vector __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));

/* `from` and `to` need no alignment. */
MF_INLINE vector vector_load(const void *from) { return *(const loose_vector *)from; }
MF_INLINE void vector_store(void *to, vector value) { *(loose_vector *)to = value; }

/* For a value with several uses, for each of which GCC would otherwise load it again. */
MF_INLINE vector vector_load_once(const void *from) { return *(const volatile loose_vector *)from; }
