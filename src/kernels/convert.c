/* Converts contiguous rows from one real type to another. */
#include "kernels/exports.h"
#include "kernels/narrow.h"

enum { PAIR = 2 * LANES };

MF_INLINE void convert_pair(mf_dtype to_type, mf_dtype from_type, char *to, const char *from,
                            int64_t j, bool saturate) {
    vector first = load_as_f32(from_type, from + j * bytes_of(from_type));
    vector second = load_as_f32(from_type, from + (j + LANES) * bytes_of(from_type));
    store_two_from_f32(to_type, to + j * bytes_of(to_type), first, second, saturate);
}

/* Between f32 and a narrow float. */
MF_INLINE void convert_vectors(mf_dtype to_type, mf_dtype from_type, mf_matrix to, mf_matrix from,
                               int64_t rows, int64_t columns) {
    bool saturate = to.flags & MF_SATURATE;
    if (to.row == columns * bytes_of(to_type) && from.row == columns * bytes_of(from_type)) {
        columns *= rows;
        rows = 1;
    }
    for (int64_t r = 0; r < rows && columns < PAIR; r++) {
        char padded[2 * VECTOR_BYTES] = {0};
        memcpy(padded, from.data + r * from.row, (size_t)(columns * bytes_of(from_type)));
        convert_pair(to_type, from_type, padded, padded, 0, saturate);
        memcpy(to.data + r * to.row, padded, (size_t)(columns * bytes_of(to_type)));
    }
    for (int64_t r = 0; r < rows && columns >= PAIR; r++) {
        char *target = to.data + r * to.row;
        const char *source = from.data + r * from.row;
        for (int64_t j = 0; j < columns - PAIR; j += PAIR)
            convert_pair(to_type, from_type, target, source, j, saturate);
        /* The last pair may overlap the one before. */
        convert_pair(to_type, from_type, target, source, columns - PAIR, saturate);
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
    default: ((uint64_t *)to)[j] = value;
    }
}

/* Towards zero, and held to the range of 64 bits. NaN gives 0. */
MF_INLINE uint64_t truncated(double value, bool is_unsigned) {
    if (value >= 0x1p63)
        return !is_unsigned ? INT64_MAX : value < 0x1p64 ? (uint64_t)value : UINT64_MAX;
    if (value >= -0x1p63) return (uint64_t)(int64_t)value;
    return value < 0 ? (uint64_t)INT64_MIN : 0;
}

MF_INLINE void convert_element(mf_dtype to_type, mf_dtype from_type, void *restrict to,
                               const void *restrict from, int64_t j, bool to_u64) {
    if (from_type == MF_F32 || from_type == MF_F64) {
        double value = from_type == MF_F32 ? ((const float *)from)[j] : ((const double *)from)[j];
        if (to_type == MF_F32)
            ((float *)to)[j] = (float)value;
        else if (to_type == MF_F64)
            ((double *)to)[j] = value;
        else
            write_integer(to_type, to, j, truncated(value, to_u64));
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
    MF_UNROLL
    for (int i = 0; i < MF_COUNT(sources); i++) {
        if (sources[i] != from.dtype) continue;
        for (int64_t r = 0; r < rows; r++)
            for (int64_t j = 0; j < columns; j++)
                convert_element(to_type, sources[i], to.data + r * to.row, from.data + r * from.row,
                                j, to.dtype == MF_U64);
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
        [MF_I64] = to_MF_I64,         [MF_U64] = to_MF_I64,
    };
    (by_source[from->dtype] ? by_source[from->dtype] : by_target[to->dtype])(to, from, rows,
                                                                             columns);
}
