"""Cases in the other types that libraries have got wrong, with their right values.

test_instruction_sets.py runs this file on each set.
"""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import matfuse as mf
from reference import BF16, COMPLEX, E4M3, E5M2, FP8, HALVES, TYPES, assert_same, normal, wide

every_half = pytest.mark.parametrize("dtype", HALVES, ids=str)


def test_any_stride_on_an_axis_of_size_one():
    a = as_strided(np.ones(512, np.int8), (1, 512), (0, 1))
    out = np.full((1, 512), -1, np.int32)
    assert_same(mf.int_mm(a, np.ones((512, 512), np.int8), out=out), np.full((1, 512), 512))


@pytest.mark.parametrize(
    ("a", "b", "k", "expected"),
    [
        (np.uint8(255), 127, 2, 64770),
        (np.uint8(255), -128, 32, -1044480),
        (np.int8(127), 127, 32, 516128),
        (np.int8(-128), -128, 32, 524288),
    ],
)
@pytest.mark.parametrize("size", [1, 32, 130])
def test_bytes_do_not_saturate(a, b, k, expected, size):
    left, right = np.full((size, k), a), np.full((k, size), b, np.int8)
    for factor in (right, np.asfortranarray(right), mf.pack(right.T).T):
        result = mf.int_mm(left, factor)
        assert result.dtype == np.int32
        assert_same(result, np.full((size, size), expected))


@every_half
def test_sums_are_not_narrow(dtype):
    ones = np.ones((1024, 1024), dtype)
    assert (mf.mm(ones, ones) == 1024).all()
    a, b = normal(20, 5000, dtype=dtype), normal(5000, 40, dtype=dtype, seed=1)
    expected = wide(a) @ wide(b)
    half_step = 2.0 ** (np.floor(np.log2(np.abs(expected))) - (8 if dtype == BF16 else 11))
    for rows in (1, 20):
        error = np.abs(wide(mf.mm(a[:rows], b)) - expected[:rows])
        assert (error <= half_step[:rows] + 2e-4).all()  # the second term is float32's own error


@pytest.mark.parametrize(("dtype", "large"), [(BF16, 256), (np.float16, 2048)])
def test_there_is_one_rounding(dtype, large):
    x, weight, bias = np.array([large, 1], dtype), np.ones((1, 2), dtype), np.ones(1, dtype)
    for form in (weight, mf.pack(weight)):
        assert_same(wide(mf.linear(x, form, bias)), [large + 2])
        assert_same(mf.linear(x, form, out_dtype=np.float32), [large + 1])


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [(E4M3, [448, 448, 448, 448, -448]), (E5M2, [1024, 448, 448, 448, -1024])],
)
def test_fp8_results_do_not_overflow(dtype, expected):
    ones = np.ones((5, 1), E4M3)
    scales = np.array([[1000, 448, 464, 465, -1000]], np.float32)
    assert_same(wide(mf.scaled_mm(ones[:1], ones.T, 1, scales, out_dtype=dtype)), [expected])


@pytest.mark.parametrize("out_dtype", [None, E5M2, BF16, np.float32])
def test_scale_result_follows_amax(out_dtype):
    ones = np.ones((16, 16), E4M3)
    result, amax = mf.scaled_mm(ones, ones, scale_result=0.5, return_amax=True, out_dtype=out_dtype)
    assert result.dtype == (out_dtype or E4M3)
    assert_same(wide(result), np.full((16, 16), 8))
    assert (type(amax), amax.dtype, amax.shape, amax) == (np.ndarray, np.float32, (), 16)


def test_amax_of_nothing_and_of_nan():
    ones = np.ones((2, 2), E5M2)
    assert mf.scaled_mm(ones[:0], ones, return_amax=True)[1] == 0
    bias = np.array([np.nan, 1], np.float32)
    assert np.isnan(mf.scaled_mm(ones, ones, bias=bias, return_amax=True)[1])


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_complex_scalars_and_vdot(dtype):
    a, b = np.array([[1 + 2j]], dtype), np.array([[3 - 1j]], dtype)
    assert mf.vdot(a[0], b[0]) == 1 - 7j
    assert mf.addmm(a, a, b, beta=1j, alpha=np.complex64(2 - 1j)) == 13 + 6j


@pytest.mark.parametrize("kind", [int, np.int64, np.array])
def test_integer_scalars_are_exact(kind):
    one = np.ones((1, 1), np.int64)
    assert mf.addmm(one, one, one, alpha=kind(2**62 + 1), beta=kind(-(2**53) - 3)).item() == (
        2**62 - 2**53 - 2
    )


def test_integer_scalars_are_truncated_or_refused():
    one = np.ones((1, 1), np.int32)
    assert mf.addmm(one, one, one, alpha=2.9, beta=-1.9) == 1
    with pytest.raises(ValueError, match=r"alpha .* out of range"):
        mf.addmm(one, one, one, alpha=2**64)


PACKINGS = [(dtype, None) for dtype in TYPES[2:]] + [
    (np.dtype(dtype), quantize) for dtype in ("f4", BF16) for quantize in ("bf16", "int8", "int4")
]


@pytest.mark.parametrize(("dtype", "quantize"), PACKINGS, ids=str)
@pytest.mark.usefixtures("restore_settings")
def test_packed_weights_give_the_same_bits(dtype, quantize):
    values = 8 * normal(190, 2200, dtype=np.float64)
    values = values.view(complex) if dtype in COMPLEX else values[:, :1100]
    values = (values.astype(np.int64) if dtype.kind in "iu" else values).astype(dtype)
    x, weight = values[:40], mf.pack(values[40:], quantize=quantize)
    # A narrow result would round most differences away.
    options = {"out_dtype": np.float32} if dtype in HALVES + FP8 else {}
    mf.set_num_threads(1)
    together = mf.linear(x, weight, **options)
    mf.set_num_threads(3)
    for rows in [slice(0, 1), slice(3, 5), slice(7, 24), slice(None)]:
        assert mf.linear(x[rows], weight, **options).tobytes() == together[rows].tobytes()
