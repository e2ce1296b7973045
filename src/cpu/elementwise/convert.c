/* The kernels either move elements or convert contiguous ones. All else is put together from those
 * two, through buffers that stay in the first-level cache. */
#include "cpu/elementwise/convert.h"

#include <math.h>
#include <string.h>

enum { BUFFER_BYTES = 4096, TRANSPOSED_ROWS = 16 };

MF_INLINE void copy_sized(mf_matrix to, mf_matrix from, int64_t rows, int64_t columns,
                          size_t size) {
    /* A source that is transposed is taken a few columns at a time, to use all of each line. */
    int64_t width = mf_abs(from.column) > mf_abs(from.row) && from.row
                        ? MF_CACHE_LINE / (int64_t)size
                        : columns;
    for (int64_t first = 0; first < columns; first += width) {
        int64_t end = mf_min(first + width, columns);
        for (int64_t r = 0; r < rows; r++) {
            MF_UNROLL_BY_FOUR
            for (int64_t j = first; j < end; j++)
                memcpy(to.data + r * to.row + j * to.column,
                       from.data + r * from.row + j * from.column, size);
        }
    }
}

void mf_copy_bits(const mf_kernel_set *set, const mf_matrix *to, const mf_matrix *from,
                  int64_t rows, int64_t columns) {
    int size = mf_types[to->dtype].size;
    if (size == 4 || size == 8) {
        (size == 4 ? set->copy_32 : set->copy_64)(to, from, rows, columns);
    } else if (to->column == size && from->column == size) {
        for (int64_t r = 0; r < rows; r++)
            memcpy(to->data + r * to->row, from->data + r * from->row, (size_t)(columns * size));
    } else if (size == 1) {
        copy_sized(*to, *from, rows, columns, 1);
    } else if (size == 2) {
        copy_sized(*to, *from, rows, columns, 2);
    } else {
        copy_sized(*to, *from, rows, columns, 16);
    }
}

/* The sign of a number is the top bit of its last byte, since every target is little-endian. */
static void negate_floats(char *row, int64_t count, int64_t size) {
    for (int64_t j = 1; j <= count; j++) ((unsigned char *)row)[j * size - 1] ^= 0x80;
}

/* Conjugates are common enough for a loop that the compiler turns into vectors. */
MF_INLINE void flip_parts(char *row, int64_t count, size_t size, uint32_t flags) {
    const uint64_t sign = UINT64_C(1) << 63;
    uint64_t real = flags & MF_NEGATE ? sign : 0;
    uint64_t imaginary = flags & MF_CONJUGATE ? real ^ sign : real;
    const uint64_t masks[2] = {size == 8 ? imaginary | real >> 32 : real, imaginary};
    for (int64_t j = 0; j < count; j++) {
        for (size_t word = 0; word < size / 8; word++) {
            uint64_t bits = 0;
            memcpy(&bits, row + (size_t)j * size + 8 * word, 8);
            bits ^= masks[word];
            memcpy(row + (size_t)j * size + 8 * word, &bits, 8);
        }
    }
}

MF_INLINE void negate_sized(char *row, int64_t count, size_t size) {
    for (char *next = row; next < row + (size_t)count * size; next += size) {
        uint64_t bits = 0;
        memcpy(&bits, next, size);
        bits = -bits;
        memcpy(next, &bits, size);
    }
}

static void negate_integers(char *row, int64_t count, size_t size) {
    /* Products of bytes negate a row of sums in every pass, so that loop is one of vectors. */
    for (int64_t j = 0; size == 4 && j < count; j++) ((uint32_t *)row)[j] = -((uint32_t *)row)[j];
    if (size == 1) negate_sized(row, count, 1);
    if (size == 2) negate_sized(row, count, 2);
    if (size == 8) negate_sized(row, count, 8);
}

void mf_flip(const mf_matrix *matrix, uint32_t flags, int64_t rows, int64_t columns) {
    int64_t size = mf_types[matrix->dtype].size;
    for (int64_t r = 0; r < rows; r++) {
        char *row = matrix->data + r * matrix->row;
        if (matrix->dtype == MF_C64)
            flip_parts(row, columns, 8, flags);
        else if (matrix->dtype == MF_C128)
            flip_parts(row, columns, 16, flags);
        else if (!(flags & MF_NEGATE))
            return;
        else if (mf_is_integer(matrix->dtype))
            negate_integers(row, columns, (size_t)size);
        else
            negate_floats(row, columns, size);
    }
}

/* Of the two f32 values round an inexact one, the one whose last bit is set. Rounding that to fewer
 * bits gives what rounding the exact value would. */
static float round_to_odd(double value) {
    float nearest = (float)value;
    if (nearest == value || isnan(nearest)) return nearest;
    uint32_t bits = 0;
    memcpy(&bits, &nearest, sizeof bits);
    bits = (bits - (fabsf(nearest) > fabs(value))) | 1;
    memcpy(&nearest, &bits, sizeof bits);
    return nearest;
}

/* An integer with too many bits for a double is rounded to odd at its 12th, which leaves 53. */
static double widen_to_odd(uint64_t value) {
    const uint64_t low = (1 << 11) - 1;
    return (double)(value >> 53 && value & low ? (value & ~low) | (low + 1) : value);
}

static double read_wide(mf_dtype dtype, const void *from) {
    switch (dtype) {
    case MF_I32: return *(const int32_t *)from;
    case MF_U32: return *(const uint32_t *)from;
    case MF_I64: {
        uint64_t bits = *(const uint64_t *)from;
        return bits >> 63 ? -widen_to_odd(-bits) : widen_to_odd(bits);
    }
    case MF_U64: return widen_to_odd(*(const uint64_t *)from);
    default: return *(const double *)from;
    }
}

static bool has_kernel(mf_dtype to, mf_dtype from) {
    return to == MF_F32 || from == MF_F32 || (!mf_is_narrow_float(to) && !mf_is_narrow_float(from));
}

static MF_NOINLINE void convert_through_f32(const mf_kernel_set *set, const mf_matrix *to,
                                            const mf_matrix *from, int64_t rows, int64_t columns) {
    _Alignas(MF_CACHE_LINE) float buffer[BUFFER_BYTES / sizeof(float)];
    mf_matrix middle = mf_dense_matrix((char *)buffer, columns * 4, MF_F32);
    if (mf_types[from->dtype].size < 4) {
        set->convert(&middle, from, rows, columns);
    } else {
        for (int64_t r = 0; r < rows; r++)
            for (int64_t j = 0; j < columns; j++)
                buffer[r * columns + j] =
                    round_to_odd(read_wide(from->dtype, mf_matrix_at(*from, r, j).data));
    }
    set->convert(to, &middle, rows, columns);
}

/* Both are complex or neither is. If no kernel does it at once, it must fit a buffer. */
static void convert_contiguous(const mf_kernel_set *set, mf_matrix to, mf_matrix from, int64_t rows,
                               int64_t columns) {
    if (mf_same_bits(to.dtype, from.dtype)) {
        mf_copy_bits(set, &to, &from, rows, columns);
    } else if (mf_is_complex(to.dtype)) {
        to.dtype = mf_part_type(to.dtype);
        from.dtype = mf_part_type(from.dtype);
        set->convert(&to, &from, rows, 2 * columns);
    } else if (has_kernel(to.dtype, from.dtype)) {
        set->convert(&to, &from, rows, columns);
    } else {
        convert_through_f32(set, &to, &from, rows, columns);
    }
}

static bool is_contiguous(const mf_matrix *matrix) {
    return matrix->column == mf_types[matrix->dtype].size;
}

static uint32_t flips_between(const mf_matrix *to, const mf_matrix *from) {
    return (to->flags ^ from->flags) & (MF_CONJUGATE | MF_NEGATE);
}

static void convert_piece(const mf_kernel_set *set, mf_matrix to, mf_matrix from, int64_t rows,
                          int64_t columns) {
    _Alignas(MF_CACHE_LINE) char buffers[2][BUFFER_BYTES];
    mf_matrix source = from;
    /* An integer's negative wraps in its own type. */
    uint32_t early = mf_is_integer(from.dtype) ? from.flags & MF_NEGATE : 0;
    if (!is_contiguous(&from) || early) {
        source = mf_dense_matrix(buffers[0], columns * mf_types[from.dtype].size, from.dtype);
        mf_copy_bits(set, &source, &from, rows, columns);
        if (early) mf_flip(&source, early, rows, columns);
        from.flags ^= early;
    }
    mf_matrix target =
        is_contiguous(&to)
            ? to
            : mf_dense_matrix(buffers[1], columns * mf_types[to.dtype].size, to.dtype);
    target.flags = to.flags;
    convert_contiguous(set, target, source, rows, columns);
    if (flips_between(&to, &from)) mf_flip(&target, flips_between(&to, &from), rows, columns);
    if (target.data != to.data) mf_copy_bits(set, &to, &target, rows, columns);
}

static MF_NOINLINE void convert_in_pieces(const mf_kernel_set *set, mf_matrix to, mf_matrix from,
                                          int64_t rows, int64_t columns) {
    /* The pieces run along the source where it is contiguous, and else along the target. */
    bool from_down = from.row == mf_types[from.dtype].size;
    if (rows > 1 && (columns == 1 ||
                     (!is_contiguous(&from) && (from_down || to.row == mf_types[to.dtype].size)))) {
        to = mf_transposed(to);
        from = mf_transposed(from);
        mf_swap(&rows, &columns);
    }
    int64_t room =
        BUFFER_BYTES / mf_max(mf_max(mf_types[to.dtype].size, mf_types[from.dtype].size), 4);
    int64_t width =
        mf_min(columns, is_contiguous(&to) ? room : room / mf_min(rows, TRANSPOSED_ROWS));
    int64_t height = room / width;
    for (int64_t r = 0; r < rows; r += height)
        for (int64_t j = 0; j < columns; j += width)
            convert_piece(set, mf_matrix_at(to, r, j), mf_matrix_at(from, r, j),
                          mf_min(height, rows - r), mf_min(width, columns - j));
}

static MF_NOINLINE void convert_real_part(const mf_kernel_set *set, mf_matrix to, mf_matrix from,
                                          int64_t rows, int64_t columns) {
    static _Alignas(8) const char zero[8];
    bool clears = mf_is_complex(to.dtype);
    to.dtype = mf_part_type(to.dtype);
    from.dtype = mf_part_type(from.dtype);
    convert_in_pieces(set, to, from, rows, columns);
    to.data += mf_types[to.dtype].size;
    if (clears) mf_copy_bits(set, &to, &(mf_matrix){.data = (char *)zero}, rows, columns);
}

static bool widens_columns(const mf_kernel_set *set, const mf_matrix *to, const mf_matrix *from,
                           int64_t rows, int64_t columns) {
    return to->dtype == MF_F32 && (from->dtype == MF_BF16 || from->dtype == MF_F16) &&
           is_contiguous(to) && from->row == 2 && mf_min(rows, columns) >= set->f32->lanes;
}

void mf_convert(const mf_kernel_set *set, const mf_matrix *to, const mf_matrix *from, int64_t rows,
                int64_t columns) {
    uint32_t flips = flips_between(to, from);
    if (rows == 0 || columns == 0) return;
    if (mf_same_bits(to->dtype, from->dtype) && (!flips || is_contiguous(to))) {
        mf_copy_bits(set, to, from, rows, columns);
        if (flips) mf_flip(to, flips, rows, columns);
    } else if (mf_is_complex(to->dtype) != mf_is_complex(from->dtype)) {
        convert_real_part(set, *to, *from, rows, columns);
    } else if (!flips && !(from->flags & MF_NEGATE) && is_contiguous(to) && is_contiguous(from) &&
               has_kernel(to->dtype, from->dtype)) {
        convert_contiguous(set, *to, *from, rows, columns);
    } else if (!flips && widens_columns(set, to, from, rows, columns)) {
        set->widen_columns(to, from, rows, columns);
    } else {
        convert_in_pieces(set, *to, *from, rows, columns);
    }
}
