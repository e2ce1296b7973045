/* A packed weight is panels for all of k, one after another. Its format says what they hold: the
 * words of a family of microkernels, or codes with scales. */
#pragma once

#include "core/context.h"
#include "core/problem.h"
#include "cpu/platform/caches.h"
#include "cpu/platform/sets.h"
#include "cpu/weights/column.h"

/* What one output's codes are made from. */
typedef struct mf_column_source {
    const mf_packed *header;
    int64_t output;
    const char *rows[3]; /* contiguous, of the matrices that the weight is packed from */
    const void *argument;
} mf_column_source;

/* Writes all of one output. It returns false if the source has a value that it may not have. */
typedef bool mf_column_packer(const mf_column_source *source, mf_column column);

typedef struct mf_weight_format {
    const char *name; /* which stored weights have, so it never changes */
    mf_dtype stored;  /* the type of its words' elements, unless that is the weight's own */

    /* The rest is for codes. */
    mf_coding coding;    /* but for what each weight chooses; no group length means all of k */
    int bits;            /* of a code, which may be stored in more */
    bool has_group_size; /* which a caller of mf_pack may choose */
    mf_block_format number;
    int64_t group_bytes; /* of GGUF's block */
    mf_column_packer *pack;
    /* Whether the panel that starts at this column makes its weight unusual; or NULL. */
    bool (*is_unusual)(const mf_packed *header, mf_column first);
} mf_weight_format;

/* The first are those of mf_quantization. */
extern MF_HIDDEN const mf_weight_format *const mf_formats[];
extern MF_HIDDEN const int mf_format_count;

/* The place of a format in that table, or -1. */
int mf_format_named(const char *name);
int mf_format_of_blocks(mf_block_format number);
int mf_format_of_codes(int bits);
int mf_format_of_fp8(mf_dtype codes, mf_dtype scales);

static inline bool mf_has_codes(const mf_packed *packed) { return packed->coding.kind; }

/* The kernels that a weight was packed for, or others with the same layout. */
static inline const mf_kernel_set *mf_set_of_packed(const mf_packed *packed) {
    return mf_cpu_kernel_set(&mf_default_context, packed->isa);
}

/* The family that multiplies by a packed weight, unless that rounds its input. */
MF_INLINE const mf_family *mf_family_of_packed(const mf_kernel_set *set, const mf_packed *packed) {
    return mf_find_family(set, packed->format ? MF_F32 : packed->dtype, true);
}

/* The type of the elements in a weight's panels. Codes count as bytes. */
MF_INLINE mf_dtype mf_stored_type(const mf_family *family, const mf_packed *packed) {
    if (mf_has_codes(packed)) return MF_U8;
    mf_dtype stored = mf_formats[packed->format]->stored;
    return stored ? stored : packed->dtype == MF_U16 ? family->factor : packed->dtype;
}

/* The bytes in one step of a panel of words. */
MF_INLINE int64_t mf_step_bytes(const mf_family *family, const mf_packed *packed) {
    return packed->row * mf_types[mf_stored_type(family, packed)].size >>
           __builtin_ctz((unsigned)mf_types[family->factor].size);
}

/* The panels of a packed weight, whose elements are at `origin`, that hold `depth` of k and some
 * columns. They start at a block and at a panel. */
mf_panels mf_find_panels(const mf_kernel_set *set, const mf_family *family, const mf_packed *packed,
                         const char *origin, int64_t k, int64_t depth, int64_t column,
                         int64_t columns);

/* Makes panels of the family's words, with `row` bytes for each step, from any others. */
void mf_expand_panels(const mf_kernel_set *set, const mf_family *family, char *to, int64_t row,
                      const mf_panels *from);

/* The start of one output's codes. */
mf_column mf_find_column(const mf_packed *packed, int64_t output);
