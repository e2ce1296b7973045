#include "aten_rivals.h"

#include <math.h>

enum {
    ANY_CPU = 1,
    BF16_DOTS = 2,    /* AVX-512's, on which oneDNN is at the machine's limit */
    BYTE_DOTS = 4,    /* likewise */
    MATRIX_UNITS = 8, /* for narrow types, which the library does not use */
    BELOW_AVX512 = 16,
    PORTABLE = 32, /* these two are of the library's kernels */
};

#define TYPE(name) (1U << MF_##name)
enum {
    WIDE_REALS = TYPE(F32) | TYPE(F64),
    HALVES = TYPE(BF16) | TYPE(F16),
    COMPLEXES = TYPE(C64) | TYPE(C128),
    SHORT_INTEGERS = TYPE(I8) | TYPE(U8) | TYPE(I16),
    INTEGERS = SHORT_INTEGERS | TYPE(I32) | TYPE(I64),
    FP8 = TYPE(F8_E4M3FN) | TYPE(F8_E5M2),
    WIDENED_BYTES = 1 << 30, /* those of _int_mm, for which PyTorch has other kernels */
};

/* A call within both of these loses less on the library than the detour to PyTorch would cost. */
enum { FEW_MATRICES = 32, LITTLE_WORK = 1 << 15 };

static double matrix_work(const aten_work *work) { return work->m * work->n * work->k; }

static double narrow_side(const aten_work *work) { return fmin(work->m, work->n); }

static bool is_any(const aten_work *work) { return work; }

static bool is_product(const aten_work *work) { return !work->is_attention && !work->is_grouped; }

static bool is_batch(const aten_work *work) {
    return is_product(work) && work->batch > FEW_MATRICES;
}

static bool is_tiny_batch(const aten_work *work) {
    return is_batch(work) && matrix_work(work) < 400;
}

/* The library runs its vectors across such a batch, which beats all of PyTorch's kernels. */
static bool is_across(const aten_work *work, unsigned type) {
    return type & (HALVES | SHORT_INTEGERS | TYPE(I32)) && is_batch(work) &&
           fmax(fmax(work->m, work->n), work->k) <= 6;
}

static bool is_thin(const aten_work *work) {
    return is_product(work) && fmin(narrow_side(work), work->k) < 4 && work->k < 16;
}

static bool is_thin_batch(const aten_work *work) { return is_batch(work) && is_thin(work); }

static bool is_outer(const aten_work *work) {
    return is_product(work) && work->k == 1 && work->m * work->n > LITTLE_WORK;
}

static bool is_shallow(const aten_work *work) {
    return is_product(work) && work->k < 16 && narrow_side(work) > 8;
}

static bool is_by_vector(const aten_work *work) {
    return is_product(work) && narrow_side(work) == 1;
}

static bool is_sum_of_rows(const aten_work *work) { return is_by_vector(work) && !work->has_dots; }

static bool is_sum_of_short_rows(const aten_work *work) {
    return is_sum_of_rows(work) && work->m * work->n <= 8;
}

static bool is_wide(const aten_work *work) { return is_product(work) && narrow_side(work) > 8; }

static bool is_large(const aten_work *work) {
    return is_product(work) && narrow_side(work) > (work->has_dots ? 32 : 8) &&
           matrix_work(work) > 0x1p22;
}

/* Each group that is left to PyTorch, even an empty one, makes the detour through our mm. So only
 * those with large matrices are. */

static bool is_outer_gradient(const aten_work *work) {
    return work->cuts_depth && work->k < 2 && work->m * work->n >= 0x1p17;
}

static bool is_large_gradient(const aten_work *work) {
    return work->cuts_depth && (work->m * work->n >= 0x1p20 || matrix_work(work) >= 0x1p22);
}

/* From bench/enabled.py and random shapes on Zen 5, with AVX-512 and with AVX2, against PyTorch
 * 2.16. The last two rows are for CPUs that have not been measured. */
static const struct {
    unsigned types, strengths; /* any of each */
    bool (*matches)(const aten_work *work);
} kinds[] = {
    {HALVES | COMPLEXES | INTEGERS, ANY_CPU, is_tiny_batch},
    {TYPE(C64), ANY_CPU, is_thin_batch},
    {SHORT_INTEGERS, ANY_CPU, is_thin},
    {WIDE_REALS | INTEGERS, ANY_CPU, is_outer},
    {SHORT_INTEGERS | TYPE(I32) | TYPE(F64), ANY_CPU, is_sum_of_rows},
    {TYPE(F32) | TYPE(F16), ANY_CPU, is_sum_of_short_rows},
    {TYPE(I64), ANY_CPU, is_shallow},
    {TYPE(I64), BELOW_AVX512, is_wide},
    {TYPE(BF16), BF16_DOTS, is_batch},
    {TYPE(BF16), BF16_DOTS, is_shallow},
    {TYPE(BF16), BF16_DOTS, is_thin},
    {TYPE(BF16), BF16_DOTS, is_sum_of_rows},
    {TYPE(BF16), BF16_DOTS, is_large},
    {TYPE(F32), ANY_CPU, is_outer_gradient},
    {TYPE(BF16), BF16_DOTS, is_large_gradient},
    {WIDENED_BYTES, BYTE_DOTS, is_by_vector},
    {WIDENED_BYTES, BYTE_DOTS, is_large},
    {HALVES | FP8 | WIDENED_BYTES, MATRIX_UNITS, is_any},
    {WIDE_REALS | COMPLEXES, PORTABLE, is_any},
};

bool read_rival(PyObject *described, aten_rival *rival) {
    int bf16_dots = 0;
    int byte_dots = 0;
    int matrix_units = 0;
    mf_info info = {0};
    if (!PyArg_ParseTuple(described, "pppO", &bf16_dots, &byte_dots, &matrix_units,
                          &rival->get_precision))
        return false;
    (void)mf_get_info(NULL, &info);
    rival->strengths = ANY_CPU | (bf16_dots ? BF16_DOTS : 0U) | (byte_dots ? BYTE_DOTS : 0U) |
                       (matrix_units ? MATRIX_UNITS : 0U) |
                       (info.isa != MF_ISA_AVX512 ? BELOW_AVX512 : 0U) |
                       (info.isa == MF_ISA_PORTABLE ? PORTABLE : 0U);
    return true;
}

/* Whether the program has allowed f32 factors to be rounded, to a type that this CPU is quick in.
 */
static bool may_round(const aten_rival *rival) {
    if (!(rival->strengths & (BF16_DOTS | MATRIX_UNITS))) return false;
    PyObject *name = PyObject_CallNoArgs(rival->get_precision);
    bool rounds =
        !name || !PyUnicode_CompareWithASCIIString(name, "bf16") ||
        (rival->strengths & MATRIX_UNITS && !PyUnicode_CompareWithASCIIString(name, "tf32"));
    Py_XDECREF(name);
    return rounds;
}

bool is_left_to_rival(const aten_rival *rival, const aten_call *call) {
    /* PyTorch's addbmm calls addmm_ for each matrix, so it is quicker only if that is. Its grouped
     * product calls mm in the same way. */
    aten_work unit = call->work;
    if (call->result.rank == 2 || unit.is_grouped) unit.batch = 1;
    const aten_work *work = &unit;
    if (work->batch <= FEW_MATRICES && count_work(work) <= LITTLE_WORK) return false;
    if (call->context.reproducible) return false; /* which only the library can be */
    bool widens_bytes = call->result.dtype == MF_I32 && work->dtype != MF_I32;
    unsigned type = widens_bytes ? WIDENED_BYTES : 1U << work->dtype;
    if (is_across(work, type)) return false;
    for (int i = 0; i < COUNT(kinds); i++)
        if (kinds[i].types & type && kinds[i].strengths & rival->strengths &&
            kinds[i].matches(work))
            return true;
    return work->dtype == MF_F32 && !work->is_attention && may_round(rival);
}
