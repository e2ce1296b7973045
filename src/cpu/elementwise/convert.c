/* The kernels either move elements or convert contiguous ones. All else is put together from those
 * two, through buffers that stay in the first-level cache. */
#include "cpu/elementwise/convert.h"

#include <string.h>

enum { BUFFER_BYTES = 4096, TRANSPOSED_ROWS = 16 };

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

static bool has_kernel(mf_dtype to, mf_dtype from) {
    return to == MF_F32 || from == MF_F32 || (!mf_is_narrow_float(to) && !mf_is_narrow_float(from));
}

static MF_NOINLINE void convert_through_f32(const mf_kernel_set *set, const mf_matrix *to,
                                            const mf_matrix *from, int64_t rows, int64_t columns) {
    _Alignas(MF_CACHE_LINE) float buffer[BUFFER_BYTES / sizeof(float)];
    mf_copy_kernel *to_f32 = mf_types[from->dtype].size < 4 ? set->convert : set->round_to_odd;
    int64_t width = mf_min(columns, MF_COUNT(buffer));
    int64_t height = MF_COUNT(buffer) / width;
    mf_matrix middle = mf_dense_matrix((char *)buffer, width * 4, MF_F32), source = *from,
              target = *to;
    for (int64_t r = 0; r < rows; r += height) {
        for (int64_t j = 0; j < columns; j += width) {
            int64_t down = mf_min(height, rows - r), along = mf_min(width, columns - j);
            source.data = mf_matrix_at(*from, r, j).data;
            target.data = mf_matrix_at(*to, r, j).data;
            /* The target's lines can arrive during the first pass. */
            for (int64_t at = 0; at < along * to->column; at += MF_CACHE_LINE)
                __builtin_prefetch(target.data + at);
            to_f32(&middle, &source, down, along);
            set->convert(&target, &middle, down, along);
        }
    }
}

/* Both are complex or neither is. */
MF_INLINE void convert_contiguous(const mf_kernel_set *set, const mf_matrix *to,
                                  const mf_matrix *from, int64_t rows, int64_t columns) {
    if (mf_same_bits(to->dtype, from->dtype)) {
        mf_copy_bits(set, to, from, rows, columns);
    } else if (mf_is_complex(to->dtype)) {
        mf_matrix target = *to, source = *from;
        target.dtype = mf_part_type(to->dtype);
        source.dtype = mf_part_type(from->dtype);
        set->convert(&target, &source, rows, 2 * columns);
    } else if (has_kernel(to->dtype, from->dtype)) {
        set->convert(to, from, rows, columns);
    } else {
        convert_through_f32(set, to, from, rows, columns);
    }
}

static bool is_contiguous(const mf_matrix *matrix) {
    return matrix->column == mf_types[matrix->dtype].size;
}

static uint32_t flips_between(const mf_matrix *to, const mf_matrix *from) {
    return (to->flags ^ from->flags) & (MF_CONJUGATE | MF_NEGATE);
}

static MF_NOINLINE void convert_to_complex(const mf_kernel_set *set, mf_matrix to, mf_matrix from,
                                           uint32_t flips, int64_t rows, int64_t columns) {
    _Alignas(MF_CACHE_LINE) char buffer[BUFFER_BYTES];
    mf_dtype part = mf_part_type(to.dtype);
    if ((from.dtype != part && from.dtype != MF_F32) || flips) {
        /* A type of up to 16 bits is exact in f32, which has the quicker kernels. */
        mf_dtype held = mf_types[from.dtype].size <= 2 ? MF_F32 : part;
        mf_matrix reals = mf_dense_matrix(buffer, columns * mf_types[held].size, held);
        convert_contiguous(set, &reals, &from, rows, columns);
        if (flips) mf_flip(&reals, flips, rows, columns);
        from = reals;
    }
    if (part == MF_F32) { /* as unsigned integers, they need only be widened */
        to.dtype = MF_U64;
        from.dtype = MF_U32;
    }
    set->convert(&to, &from, rows, columns);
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
    uint32_t flips = flips_between(&to, &from);
    if (mf_is_complex(to.dtype) && !mf_is_complex(from.dtype)) {
        convert_to_complex(set, target, source, flips, rows, columns);
    } else {
        convert_contiguous(set, &target, &source, rows, columns);
        if (flips) mf_flip(&target, flips, rows, columns);
    }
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
    /* A contiguous end needs no buffer of its own type, but one of parts may lie between them. */
    int64_t size = mf_max(mf_types[from.dtype].size,
                          mf_types[is_contiguous(&to) ? mf_part_type(to.dtype) : to.dtype].size);
    int64_t room = BUFFER_BYTES / mf_max(size, 4);
    int64_t width =
        mf_min(columns, is_contiguous(&to) ? room : room / mf_min(rows, TRANSPOSED_ROWS));
    int64_t height = room / width;
    for (int64_t r = 0; r < rows; r += height)
        for (int64_t j = 0; j < columns; j += width)
            convert_piece(set, mf_matrix_at(to, r, j), mf_matrix_at(from, r, j),
                          mf_min(height, rows - r), mf_min(width, columns - j));
}

static bool widens_columns(const mf_kernel_set *set, const mf_matrix *to, const mf_matrix *from,
                           int64_t rows, int64_t columns) {
    return to->dtype == MF_F32 && (from->dtype == MF_BF16 || from->dtype == MF_F16) &&
           is_contiguous(to) && from->row == 2 && mf_min(rows, columns) >= set->f32->lanes;
}

static void convert_each(const mf_kernel_set *set, const mf_matrix *to, const mf_matrix *from,
                         int64_t rows, int64_t columns) {
    uint32_t flips = flips_between(to, from);
    if (mf_same_bits(to->dtype, from->dtype) && (!flips || is_contiguous(to))) {
        mf_copy_bits(set, to, from, rows, columns);
        if (flips) mf_flip(to, flips, rows, columns);
    } else if (mf_is_complex(to->dtype) != mf_is_complex(from->dtype)) {
        mf_matrix reals = *from;
        reals.dtype = mf_part_type(from->dtype);
        convert_in_pieces(set, *to, reals, rows, columns);
    } else if (!flips && !(from->flags & MF_NEGATE) && is_contiguous(to) && is_contiguous(from)) {
        convert_contiguous(set, to, from, rows, columns);
    } else if (!flips && widens_columns(set, to, from, rows, columns)) {
        set->widen_columns(to, from, rows, columns);
    } else {
        convert_in_pieces(set, *to, *from, rows, columns);
    }
}

/* A value that fills a row is converted once, and copied from the row's first place. */
static MF_NOINLINE void convert_repeated(const mf_kernel_set *set, const mf_matrix *to,
                                         const mf_matrix *from, int64_t rows, int64_t columns) {
    convert_each(set, to, from, rows, 1);
    mf_matrix rest = mf_matrix_at(*to, 0, 1);
    mf_copy_bits(set, &rest, &(mf_matrix){to->data, .row = to->row}, rows, columns - 1);
}

void mf_convert(const mf_kernel_set *set, const mf_matrix *to, const mf_matrix *from, int64_t rows,
                int64_t columns) {
    if (rows == 0 || columns == 0) return;
    if (from->column == 0 && columns > 1 && to->dtype != from->dtype)
        convert_repeated(set, to, from, rows, columns);
    else if (rows == 1 && columns == 1) /* whose strides may say anything */
        convert_each(
            set, &(mf_matrix){to->data, 0, mf_types[to->dtype].size, to->dtype, to->flags},
            &(mf_matrix){from->data, 0, mf_types[from->dtype].size, from->dtype, from->flags}, 1,
            1);
    else
        convert_each(set, to, from, rows, columns);
}
