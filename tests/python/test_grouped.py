"""grouped_mm, in its four forms."""

import ctypes
import itertools
import mmap

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import matfuse as mf
from arrays import DEPTHS, SEEDS, SIZES, Arrays
from reference import ACTIVATIONS, FLOATS, HALVES, STEEPEST_SLOPE, assert_same, normal, wide

CUTS = ["m", "n", "k", None]
GROUP_SIZES = st.lists(st.sampled_from([1, 0, 2, 3, 9, 17, 50, 0, 1, 300]), max_size=6)


def shapes(cut, groups, m, n, k):
    a = (m, k) if cut in ("m", "k") else (groups, m, k)
    b = (k, n) if cut in ("n", "k") else (groups, k, n)
    return a, b, (m, n) if len(a) != len(b) else (groups, m, n)


def each_group(cut, a, b, ends):
    """Each group's place in the result, its columns, and its two factors."""
    whole = slice(None)
    for i, (start, end) in enumerate(itertools.pairwise([0, *ends])):
        own = slice(start, end)
        if cut == "m":
            yield own, whole, a[own], b[i]
        elif cut == "n":
            yield (whole, own), own, a[i], b[:, own]
        elif cut == "k":
            yield i, whole, a[:, own], b[own]
        else:
            yield i, whole, a[i], b[i]


def in_float64(cut, shape, a, b, ends, bias, activation):
    """The result, and the sum of its terms' magnitudes."""
    result, magnitude = np.zeros(shape), np.zeros(shape)
    for i, (place, columns, x, y) in enumerate(each_group(cut, wide(a), wide(b), ends)):
        row = wide(bias[i, columns])
        result[place] = ACTIVATIONS[activation](x @ y + row)
        magnitude[place] = np.abs(x) @ np.abs(y) + np.abs(row)
    return result, magnitude


@settings(max_examples=300)
@given(
    st.sampled_from(CUTS),
    st.sampled_from([*FLOATS, *HALVES]),
    GROUP_SIZES,
    st.sampled_from([0, 0, 1, 5]),
    st.tuples(SIZES, SIZES, DEPTHS),
    st.sampled_from([None, None, "relu", "silu", "sigmoid"]),
    SEEDS,
)
def test_agrees_with_float64(cut, dtype, groups, rest, sizes, activation, seed):
    arrays = Arrays(seed, dtype)
    ends = np.cumsum(groups, dtype=arrays.random.choice([np.int32, np.int64]))
    sizes = dict(zip("mnk", sizes, strict=True))
    if cut:
        sizes[cut] = sum(groups) + rest
    a_shape, b_shape, shape = shapes(cut, len(groups), **sizes)
    a, b = arrays.factor(a_shape), arrays.factor(b_shape)
    rows = (len(groups), sizes["n"])
    bias = arrays.term(rows) if arrays.random.random() < 0.5 else None
    offs = np.repeat(ends, 2)[::2] if cut else None
    result = arrays.call(mf.grouped_mm, shape, a, b, offs=offs, bias=bias, activation=activation)

    bias = np.broadcast_to(0 if bias is None else bias, rows)
    expected, magnitude = in_float64(cut, shape, a, b, ends, bias, activation)
    sums = np.finfo(np.float64 if dtype == np.float64 else np.float32).eps
    own = ml_dtypes.finfo(dtype)
    bound = STEEPEST_SLOPE * (sizes["k"] + 2) * sums * magnitude
    bound += (float(own.eps) + 8 * sums) * np.abs(expected) + float(own.smallest_subnormal)
    assert result.shape == shape
    assert np.all(np.abs(wide(result) - expected) <= bound)


@pytest.mark.usefixtures("restore_settings")
@pytest.mark.parametrize("dtype", [np.float32, *HALVES], ids=str)
@pytest.mark.parametrize("cut", "mnk")
@pytest.mark.parametrize("by_output", [False, True])
def test_a_group_has_the_bits_of_its_own_product_on_any_threads(by_output, cut, dtype):
    ends = np.cumsum([1, 0, 2100, 3, 20, 1, 70])
    sizes = {"m": 90, "n": 300, "k": 700, cut: ends[-1]}
    a_shape, b_shape, _ = shapes(cut, len(ends), **sizes)
    a, b = normal(*a_shape, dtype=dtype), normal(*b_shape, dtype=dtype, seed=1)
    if by_output:
        b = b.swapaxes(-1, -2).copy().swapaxes(-1, -2)
    for threads in (1, 2, 7):
        mf.set_num_threads(threads)
        result = mf.grouped_mm(a, b, offs=ends)
        for place, _, x, y in each_group(cut, a, b, ends):
            assert result[place].tobytes() == mf.mm(x, y).tobytes()


@pytest.mark.usefixtures("restore_settings")
def test_long_sums_among_short_ones_keep_their_bits():
    ends = np.cumsum([10, 90_000, 0, 300, 70_000])
    a, b = normal(ends[-1], 9).T, normal(ends[-1], 20, seed=1)
    for threads in (2, 7):
        mf.set_num_threads(threads)
        result = mf.grouped_mm(a, b, offs=ends, activation="relu")
        for place, _, x, y in each_group("k", a, b, ends):
            assert_same(result[place], mf.relu(mf.mm(x, y)))


def test_the_rest_is_zero_before_the_gate_and_the_residual():
    a, b, bias = normal(9, 5), normal(2, 5, 4, seed=1), normal(2, 4, seed=2)
    a[6:] = np.nan
    options = {"offs": [2, 6], "bias": bias, "activation": "sigmoid"}
    plain = mf.grouped_mm(a, b, **options, out=np.full((9, 4), np.nan, np.float32))
    assert plain[6:].tobytes() == bytes(3 * 4 * 4)
    gate, residual = normal(9, 1, seed=3), normal(9, 4, seed=4)
    expected = plain * gate + residual
    result = mf.grouped_mm(a, b, **options, gate=gate, residual=residual, out=residual)
    assert_same(result, expected)


def test_a_bias_of_three_axes_is_for_each_element():
    a, b, bias = normal(3, 8), normal(8, 4, seed=1), normal(2, 3, 4, seed=2)
    expected = mf.grouped_mm(a, b, offs=[3, 8]) + bias
    assert_same(mf.grouped_mm(a, b, offs=[3, 8], bias=bias), expected)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_narrow_factors_may_give_their_sums(dtype):
    a, b = normal(9, 40, dtype=dtype), normal(2, 40, 4, dtype=dtype, seed=1)
    result = mf.grouped_mm(a, b, offs=[2, 9], out_dtype=np.float32)
    assert_same(result[2:], mf.mm(a[2:], b[1], out_dtype=np.float32))


@pytest.mark.parametrize("rows", [1, 5, 60])
def test_an_empty_groups_weight_is_never_read(rows):
    size = 4 * mmap.PAGESIZE
    memory = mmap.mmap(-1, 5 * size)
    b = np.frombuffer(memory, np.float32).reshape(5, 64, -1)
    b[...] = normal(*b.shape)
    a = normal(2 * rows, 64, seed=1)
    offs = [0, rows, rows, 2 * rows, 2 * rows]
    expected = mf.grouped_mm(a, b, offs=offs)
    for empty in (0, 2, 4):
        address = ctypes.c_void_p(b.ctypes.data + empty * size)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(size), 0) == 0
    assert_same(mf.grouped_mm(a, b, offs=offs), expected)


def test_out_may_overlap_any_input():
    a, b = normal(12, 6), normal(3, 6, 6, seed=1)
    expected = mf.grouped_mm(a, b, offs=[3, 4, 10])
    memory = np.concatenate([a, a])
    assert_same(mf.grouped_mm(memory[:12], b, offs=[3, 4, 10], out=memory[2:14]), expected)
    memory = b.copy()
    out = memory.reshape(18, 6)[:12]
    assert_same(mf.grouped_mm(a, memory, offs=[3, 4, 10], out=out), expected)
    offs = out.view(np.int32)[0, :3]
    offs[...] = [3, 4, 10]
    assert_same(mf.grouped_mm(a, b, offs=offs, out=out), expected)


A, B = normal(6, 5), normal(3, 5, 4)


@pytest.mark.parametrize(
    ("offs", "message"),
    [
        ([2, 1, 6], r"offs\[1\] is 1, but its group starts at 2"),
        ([-1, 1, 6], r"offs\[0\] is -1, but its group starts at 0"),
        ([2, 4, 7], r"offs\[2\] is 7, which is past the 6 rows of mat_a"),
        ([2, 4, 2**32 + 5], r"offs\[2\] is 4294967301, which is past"),
        ([2, 6], r"offs has shape \(2,\).* counts of groups do not match"),
        ([[2, 4, 6]], "offs .* must have 1 axis"),
        (None, "offs must give the end of each group"),
    ],
)
def test_bad_offsets_are_refused_before_anything_is_written(offs, message):
    out = np.ones((6, 4), np.float32)
    with pytest.raises(ValueError, match=f"^grouped_mm: .*{message}"):
        mf.grouped_mm(A, B, offs=offs, out=out)
    assert np.all(out == 1)


@pytest.mark.parametrize(
    ("a", "b", "options", "error", "message"),
    [
        (A, B, {"offs": [1.0, 2, 3]}, TypeError, "offs is float64, but must be int32 or int64"),
        (A[0], B, {}, ValueError, "mat_a .* must have 2 or 3 axes"),
        (A, B[None], {}, ValueError, "mat_b .* must have 2 or 3 axes"),
        (A[:, :4], B, {}, ValueError, "inner sizes 4 and 5"),
        (A.astype("i4"), B.astype("i4"), {}, TypeError, "mat_a is int32, but must be float64"),
        (A.astype("f8"), B, {}, TypeError, "must have the same type"),
        (A[None], B, {"offs": None}, ValueError, "counts of groups do not match"),
        (np.stack([A] * 3), B, {}, ValueError, "no axis for offs to cut"),
        (np.stack([A] * 3), B[0], {}, ValueError, "past the 4 columns of mat_b"),
        (A, B[0], {}, ValueError, "past the 5 columns of mat_a"),
        (A[:0], B, {}, ValueError, "past the 0 rows"),
        (A, mf.pack(B[0].T).T, {}, ValueError, "one packed weight, which cannot be cut"),
        (A, B, {"bias": normal(6, 4)}, ValueError, r"bias has shape \(6, 4\).* to \(3, 4\)"),
        (A, B, {"gate": normal(3, 4)}, ValueError, r"gate has shape \(3, 4\)"),
        (A, B, {"out": normal(3, 6, 4)}, ValueError, r"the result has shape \(6, 4\)"),
    ],
)
def test_bad_arguments_are_named(a, b, options, error, message):
    with pytest.raises(error, match=f"^grouped_mm: .*{message}"):
        mf.grouped_mm(a, b, **{"offs": [2, 4, 6]} | options)
