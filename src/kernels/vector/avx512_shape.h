/* AVX-512's width and tile sizes, apart from its instructions, so that the tests can build every
 * kernel in this shape on any CPU. */
#pragma once

#define VECTOR_ISA MF_ISA_AVX512
#define VECTOR_BYTES 64
#define VECTOR_SIGNED_QUADS 0

/* 6 rows of 4 vectors take 24 of the 32 registers, and 10 loads for 24 multiply-adds. */
#define TILE_VECTORS 4
#define TILE_REGISTERS 32

/* With masks for 16-bit elements, and registers to spare, tiles widen and round those themselves.
 */
#define TILE_NARROWS 1

/* Its shuffles reach across a whole vector, so they make words of several rows. */
#define VECTOR_HAS_INTERLEAVE
