/* Converts contiguous rows from one real type to another, and from f32 or f64 to c128. */
#include "kernels/ahead.h"
#include "kernels/arithmetic.h"
#include "kernels/exports.h"

enum { PAIR = 2 * LANES, ROWS_AT_ONCE = 24 };

MF_INLINE void convert_pair(mf_dtype to_type, mf_dtype from_type, char *to, const char *from,
                            int64_t j, bool saturate) {
    vector first = load_as_f32(from_type, from + j * bytes_of(from_type));
    vector second = load_as_f32(from_type, from + (j + LANES) * bytes_of(from_type));
    store_two_from_f32(to_type, to + j * bytes_of(to_type), first, second, saturate);
}

MF_INLINE void convert_one(mf_dtype to_type, mf_dtype from_type, char *to, const char *from,
                           int64_t j, bool saturate) {
    store_from_f32(to_type, to + j * bytes_of(to_type),
                   load_as_f32(from_type, from + j * bytes_of(from_type)), saturate);
}

#ifndef VECTOR_HAS_STORE_BYTES
/* Rows of under one vector, each as two moves of a fixed size that may overlap. */
static MF_NOINLINE void move_short_rows(char *to, int64_t to_row, const char *from,
                                        int64_t from_row, int64_t rows, int64_t bytes) {
    if (to_row == bytes && from_row == bytes) {
        memcpy(to, from, (size_t)(rows * bytes));
        return;
    }
    MF_UNROLL
    for (int size = VECTOR_BYTES / 2; size > 0; size /= 2) {
        if (bytes / size != 1) continue;
        for (int64_t r = 0; r < rows; r++, to += to_row, from += from_row) {
            memcpy(to, from, (size_t)size);
            memcpy(to + bytes - size, from + bytes - size, (size_t)size);
        }
    }
}
#endif

/* Short rows go one at a time under a mask of bytes, or else end to end, so that they fill vectors.
 */
MF_INLINE void convert_short_rows(mf_dtype to_type, mf_dtype from_type, mf_matrix to,
                                  mf_matrix from, int64_t rows, int64_t columns) {
#ifdef VECTOR_HAS_STORE_BYTES
    for (int64_t r = 0; r < rows; r++) {
        const int64_t given = bytes_of(from_type);
        const int64_t made = bytes_of(to_type);
        vector row = vector_load_bytes(mf_row_of(&from, r), (int)(columns * given), LANES * given);
        store_from_f32(to_type, &row, load_as_f32(from_type, &row), to.flags & MF_SATURATE);
        vector_store_bytes(mf_row_of(&to, r), row, (int)(columns * made), LANES * made);
    }
#else
    _Alignas(MF_CACHE_LINE) char given[(ROWS_AT_ONCE + 1) * 2 * VECTOR_BYTES];
    _Alignas(MF_CACHE_LINE) char made[ROWS_AT_ONCE * 2 * VECTOR_BYTES];
    int64_t given_row = columns * bytes_of(from_type);
    int64_t made_row = columns * bytes_of(to_type);
    for (int64_t r = 0; r < rows; r += ROWS_AT_ONCE) {
        int64_t count = mf_min(rows - r, ROWS_AT_ONCE);
        memset(given + count * given_row, 0, (size_t)2 * VECTOR_BYTES);
        move_short_rows(given, given_row, from.data + r * from.row, from.row, count, given_row);
        for (int64_t j = 0; j < count * columns; j += PAIR)
            convert_pair(to_type, from_type, made, given, j, to.flags & MF_SATURATE);
        move_short_rows(to.data + r * to.row, to.row, made, made_row, count, made_row);
    }
#endif
}

/* Makes one row of those that lie end to end. */
MF_INLINE void join_rows(const mf_matrix *to, const mf_matrix *from, int64_t *rows,
                         int64_t *columns) {
    if (to->row != *columns * mf_types[to->dtype].size ||
        from->row != *columns * mf_types[from->dtype].size)
        return;
    *columns *= *rows;
    *rows = 1;
}

/* Between f32 and a narrow float. */
MF_INLINE void convert_vectors(mf_dtype to_type, mf_dtype from_type, mf_matrix to, mf_matrix from,
                               int64_t rows, int64_t columns) {
    bool saturate = to.flags & MF_SATURATE;
    join_rows(&to, &from, &rows, &columns);
    /* Other work comes between two runs, and all of the next can arrive meanwhile. */
    const int64_t ahead = 4 * bytes_ahead(columns * bytes_of(MF_F32));
    if (columns < LANES && rows == 1) {
        vector given = vector_load_bytes(from.data, (int)(columns * bytes_of(from_type)),
                                         (int)(LANES * bytes_of(from_type)));
        vector made;
        convert_one(to_type, from_type, (char *)&made, (const char *)&given, 0, saturate);
        memcpy(to.data, &made, (size_t)(columns * bytes_of(to_type)) % VECTOR_BYTES);
        return;
    }
    if (columns < LANES) {
        convert_short_rows(to_type, from_type, to, from, rows, columns);
        return;
    }
    for (int64_t r = 0; r < rows; r++) {
        char *target = to.data + r * to.row;
        const char *source = from.data + r * from.row;
        int64_t j = 0;
        for (; j <= columns - PAIR; j += PAIR) {
            /* The narrow end is the one that is not a buffer. */
            fetch_ahead(to_type == MF_F32 ? source + j * bytes_of(from_type)
                                          : target + j * bytes_of(to_type),
                        ahead);
            convert_pair(to_type, from_type, target, source, j, saturate);
        }
        /* What is left overlaps what went before. */
        if (columns - j > LANES) convert_one(to_type, from_type, target, source, j, saturate);
        if (j < columns) convert_one(to_type, from_type, target, source, columns - LANES, saturate);
    }
}

/* From contiguous columns of a narrow float to contiguous rows of f32. */
MF_INLINE void widen_transposing(mf_dtype from_type, mf_matrix to, mf_matrix from, int64_t rows,
                                 int64_t columns) {
    for (int64_t j = 0; j < columns; j += LANES) {
        for (int64_t i = 0; i < rows; i += LANES) {
            /* Squares at the edges overlap the ones before. */
            int64_t row = mf_min(i, rows - LANES);
            int64_t column = mf_min(j, columns - LANES);
            const char *source = from.data + column * from.column + row * bytes_of(from_type);
            char *target = to.data + row * to.row + column * bytes_of(MF_F32);
            vector square[LANES];
            MF_UNROLL
            for (int v = 0; v < LANES; v++, source = opaque(source + from.column))
                square[v] = load_as_f32(from_type, source);
            vector_transpose(square);
            MF_UNROLL
            for (int v = 0; v < LANES; v++, target = (char *)opaque(target + to.row))
                vector_store(target, square[v]);
        }
    }
}

MF_INLINE int64_t read_integer(mf_dtype dtype, const void *from, int64_t j) {
    switch (dtype) {
    case MF_I8: return ((const int8_t *)from)[j];
    case MF_U8: return ((const uint8_t *)from)[j];
    case MF_I16: return ((const int16_t *)from)[j];
    case MF_U16: return ((const uint16_t *)from)[j];
    case MF_I32: return ((const int32_t *)from)[j];
    case MF_U32: return ((const uint32_t *)from)[j];
    default: return ((const int64_t *)from)[j];
    }
}

/* Keeps the low bits. */
MF_INLINE void write_integer(mf_dtype dtype, void *to, int64_t j, uint64_t value) {
    switch (bytes_of(dtype)) {
    case 1: ((uint8_t *)to)[j] = (uint8_t)value; break;
    case 2: ((uint16_t *)to)[j] = (uint16_t)value; break;
    case 4: ((uint32_t *)to)[j] = (uint32_t)value; break;
    default: memcpy((char *)to + 8 * j, &value, 8); /* a c64 is aligned only as its parts are */
    }
}

MF_INLINE double read_float(mf_dtype dtype, const void *from, int64_t j) {
    return dtype == MF_F32 ? ((const float *)from)[j] : ((const double *)from)[j];
}

static MF_NOINLINE void truncate_any(mf_dtype to_type, mf_dtype from_type, void *to,
                                     const void *from, int64_t count) {
    for (int64_t j = 0; j < count; j++)
        write_integer(to_type, (char *)opaque(to), j,
                      mf_truncated(read_float(from_type, from, j), to_type == MF_U64));
}

/* Floats to integers, by the processor's own conversion. Returns false if a value is beyond that.
 */
MF_INLINE bool truncate_usual(mf_dtype to_type, mf_dtype from_type, void *restrict to,
                              const void *restrict from, int64_t count) {
    const bool is_wide = bytes_of(to_type) == 8;
    const float limit = is_wide ? 0x1p63F : 0x1p31F;
    int unusual = 0;
    for (int64_t j = 0; j < count; j++) {
        int64_t whole = 0;
        if (from_type == MF_F32) {
            float value = ((const float *)from)[j];
            bool fits = __builtin_fabsf(value) < limit;
            unusual |= !fits;
            value = fits ? value : 0;
            whole = is_wide ? (int64_t)value : (int32_t)value;
        } else {
            double value = ((const double *)from)[j];
            bool fits = __builtin_fabs(value) < limit;
            unusual |= !fits;
            value = fits ? value : 0;
            whole = is_wide ? (int64_t)value : (int32_t)value;
        }
        write_integer(to_type, to, j, (uint64_t)whole);
    }
    return !unusual;
}

MF_INLINE void convert_element(mf_dtype to_type, mf_dtype from_type, void *restrict to,
                               const void *restrict from, int64_t j) {
    if (from_type == MF_F32 || from_type == MF_F64) {
        if (to_type == MF_F32)
            ((float *)to)[j] = (float)read_float(from_type, from, j);
        else
            ((double *)to)[j] = read_float(from_type, from, j);
        return;
    }
    int64_t value = read_integer(from_type, from, j);
    if (to_type == MF_F32)
        ((float *)to)[j] = from_type == MF_U64 ? (float)(uint64_t)value : (float)value;
    else if (to_type == MF_F64)
        ((double *)to)[j] = from_type == MF_U64 ? (double)(uint64_t)value : (double)value;
    else
        write_integer(to_type, to, j, (uint64_t)value);
}

/* Between the types of C, in loops that are left to the compiler. */
MF_INLINE void convert_elements(mf_dtype to_type, mf_matrix to, mf_matrix from, int64_t rows,
                                int64_t columns) {
    static const mf_dtype sources[] = {MF_I8,  MF_U8,  MF_I32, MF_F32, MF_F64,
                                       MF_I16, MF_U16, MF_U32, MF_I64, MF_U64};
    const bool to_float = to_type == MF_F32 || to_type == MF_F64;
    join_rows(&to, &from, &rows, &columns);
    MF_UNROLL
    for (int i = 0; i < MF_COUNT(sources); i++) {
        const bool from_float = sources[i] == MF_F32 || sources[i] == MF_F64;
        /* mf_same_bits, as a constant: those are copies. */
        if (to_float == from_float && bytes_of(to_type) == bytes_of(sources[i])) continue;
        for (int64_t r = 0; sources[i] == from.dtype && r < rows; r++) {
            char *target = to.data + r * to.row;
            const char *source = from.data + r * from.row;
            if (to_float || !from_float)
                for (int64_t j = 0; j < columns; j++)
                    convert_element(to_type, sources[i], target, source, j);
            else if (!truncate_usual(to_type, sources[i], target, source, columns))
                truncate_any(to.dtype, from.dtype, target, source, columns);
        }
    }
}

/* From f32 or f64. */
MF_INLINE void add_imaginary_zeros(mf_dtype from_type, mf_matrix to, mf_matrix from, int64_t rows,
                                   int64_t columns) {
    for (int64_t r = 0; r < rows; r++) {
        double *restrict parts = mf_row_of(&to, r);
        const void *restrict reals = mf_row_of(&from, r);
        for (int64_t j = 0; j < columns; j++) {
            parts[2 * j] = read_float(from_type, reals, j);
            parts[2 * j + 1] = 0;
        }
    }
}

/* Clears the bits of `low`, and sets the next one if any was set. */
#define WITH_STICKY_BIT(bits, low) (((bits) | (((bits) & (low)) + (low))) & ~(low))

/* A value that f32 holds, with at least 13 digits, of which the last is odd if any were lost. */
MF_INLINE float odd_value(mf_dtype dtype, const void *from, int64_t j) {
    if (dtype == MF_I32 || dtype == MF_U32) {
        uint32_t bits = ((const uint32_t *)from)[j];
        uint32_t low = (dtype == MF_I32 ? bits + (1 << 23) : bits) >> 24 ? 0xff : 0;
        bits = WITH_STICKY_BIT(bits, low);
        return dtype == MF_I32 ? (float)(int32_t)bits : (float)bits;
    }
    union {
        uint64_t bits;
        double value;
    } wide;
    memcpy(&wide, (const char *)from + j * 8, sizeof wide);
    if (dtype != MF_F64) {
        uint64_t low =
            (dtype == MF_I64 ? wide.bits + (UINT64_C(1) << 52) : wide.bits) >> 53 ? 0x7ff : 0;
        uint64_t bits = WITH_STICKY_BIT(wide.bits, low);
        wide.value = dtype == MF_I64 ? (double)(int64_t)bits : (double)bits;
    }
    /* With so few digits, it is exact in f32 even where bf16 is subnormal. */
    wide.bits = WITH_STICKY_BIT(wide.bits, (UINT64_C(1) << 40) - 1);
    return (float)wide.value;
}

void IN_SET(round_to_odd)(const mf_matrix *target, const mf_matrix *source, int64_t rows,
                          int64_t columns) {
    static const mf_dtype sources[] = {MF_I32, MF_U32, MF_I64, MF_U64, MF_F64};
    const mf_matrix to = *target, from = *source;
    join_rows(&to, &from, &rows, &columns);
    MF_UNROLL
    for (int i = 0; i < MF_COUNT(sources); i++) {
        for (int64_t r = 0; sources[i] == from.dtype && r < rows; r++) {
            float *restrict values = mf_row_of(&to, r);
            const void *restrict given = mf_row_of(&from, r);
            for (int64_t j = 0; j < columns; j++) values[j] = odd_value(sources[i], given, j);
        }
    }
}

/* Each is a function of its own, since compilers take less care over loops in a huge one. */
#define CONVERTER(name, call)                                                                     \
    static void name(const mf_matrix *to, const mf_matrix *from, int64_t rows, int64_t columns) { \
        call;                                                                                     \
    }
#define NARROW(dtype)                                                                  \
    CONVERTER(from_##dtype, convert_vectors(MF_F32, dtype, *to, *from, rows, columns)) \
    CONVERTER(to_##dtype, convert_vectors(dtype, MF_F32, *to, *from, rows, columns))
#define PLAIN(dtype) CONVERTER(to_##dtype, convert_elements(dtype, *to, *from, rows, columns))

NARROW(MF_BF16)
NARROW(MF_F16)
NARROW(MF_F8_E4M3FN)
NARROW(MF_F8_E5M2)
PLAIN(MF_F32)
PLAIN(MF_F64)
PLAIN(MF_I8)
PLAIN(MF_I16)
PLAIN(MF_I32)
PLAIN(MF_I64)
CONVERTER(to_MF_C128, from->dtype == MF_F32
                          ? add_imaginary_zeros(MF_F32, *to, *from, rows, columns)
                          : add_imaginary_zeros(MF_F64, *to, *from, rows, columns))

void IN_SET(widen_columns)(const mf_matrix *to, const mf_matrix *from, int64_t rows,
                           int64_t columns) {
    if (from->dtype == MF_BF16)
        widen_transposing(MF_BF16, *to, *from, rows, columns);
    else
        widen_transposing(MF_F16, *to, *from, rows, columns);
}

void IN_SET(convert)(const mf_matrix *to, const mf_matrix *from, int64_t rows, int64_t columns) {
    static mf_copy_kernel *const by_source[MF_TYPE_COUNT] = {
        [MF_BF16] = from_MF_BF16,
        [MF_F16] = from_MF_F16,
        [MF_F8_E4M3FN] = from_MF_F8_E4M3FN,
        [MF_F8_E5M2] = from_MF_F8_E5M2,
    };
    /* A target's sign makes no difference to its bits. */
    static mf_copy_kernel *const by_target[MF_TYPE_COUNT] = {
        [MF_BF16] = to_MF_BF16,       [MF_F16] = to_MF_F16, [MF_F8_E4M3FN] = to_MF_F8_E4M3FN,
        [MF_F8_E5M2] = to_MF_F8_E5M2, [MF_F32] = to_MF_F32, [MF_F64] = to_MF_F64,
        [MF_I8] = to_MF_I8,           [MF_U8] = to_MF_I8,   [MF_I16] = to_MF_I16,
        [MF_U16] = to_MF_I16,         [MF_I32] = to_MF_I32, [MF_U32] = to_MF_I32,
        [MF_I64] = to_MF_I64,         [MF_U64] = to_MF_I64, [MF_C128] = to_MF_C128,
    };
    (by_source[from->dtype] ? by_source[from->dtype] : by_target[to->dtype])(to, from, rows,
                                                                             columns);
}
