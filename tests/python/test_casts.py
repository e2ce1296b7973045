"""Casts, against ml_dtypes and NumPy. test_instruction_sets.py runs this file on each set."""

import itertools

import numpy as np
import pytest

import matfuse as mf
from reference import FP8, HALVES, INTEGERS, TYPES, assert_same

every_narrow = pytest.mark.parametrize("narrow", HALVES + FP8, ids=str)


def every_value(dtype):
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def convert(values, dtype):
    with np.errstate(all="ignore"):
        return values.astype(dtype)


def assert_converts(values, dtype):
    """The same bits as the reference's, but for NaNs' payloads, dense and strided."""
    expected = convert(values, dtype)
    is_nan = np.isnan(convert(expected, np.float64))
    bits = f"u{expected.itemsize}"
    for result in (mf.cast(values, dtype), mf.cast(np.repeat(values, 2)[::2], dtype)):
        assert result.dtype == dtype
        assert_same(np.isnan(convert(result, np.float64)), is_nan)
        assert_same(result.view(bits)[~is_nan], expected.view(bits)[~is_nan])


def hard_values(narrow, wide):
    """Each value and each tie, up to the one that overflows, with their neighbours in `wide`."""
    values = convert(every_value(narrow), np.float64)
    steps = np.unique(np.abs(values[np.isfinite(values)]))
    steps = np.append(steps, 2 * steps[-1] - steps[-2])
    limits = np.finfo(wide)
    ends = [limits.smallest_subnormal, limits.tiny, limits.max, np.inf, np.nan]
    points = convert(np.concatenate([steps, (steps[1:] + steps[:-1]) / 2, ends]), wide)
    with np.errstate(all="ignore"):
        near = [points, np.nextafter(points, wide(0)), np.nextafter(points, wide(np.inf))]
    # A NaN whose payload is all in the bits that narrowing drops must not become an infinity.
    low_nan = (np.array([np.inf], wide).view(f"u{limits.bits // 8}") + 1).view(wide)
    positive = np.concatenate([*near, low_nan])
    return np.concatenate([positive, -positive])


@every_narrow
@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_every_value_widens(narrow, wide):
    assert_converts(every_value(narrow), wide)


@every_narrow
@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_ties_and_limits_narrow(narrow, wide):
    assert_converts(hard_values(narrow, wide), narrow)


@every_narrow
@pytest.mark.parametrize("other", HALVES + FP8, ids=str)
def test_every_value_becomes_each_narrow_type(narrow, other):
    assert_converts(every_value(narrow), other)


@every_narrow
def test_products_read_every_value(narrow):
    values, one = every_value(narrow), np.ones((1, 1), narrow)
    expected = convert(values, np.float32)
    nonzero = expected != 0  # a sum starts from zero, so it has no negative one
    assert_same(mf.mm(values[:, None], one, out_dtype="float32")[nonzero, 0], expected[nonzero])
    assert_same(mf.mm(one, values[None], out_dtype="float32")[0, nonzero], expected[nonzero])


@every_narrow
def test_products_round_as_casts_do_but_fp8_saturates(narrow):
    values = hard_values(narrow, np.float32)
    largest = 448 if narrow == FP8[0] else 57344 if narrow == FP8[1] else np.inf
    zeros = np.zeros((values.size, 1), FP8[0])
    result = mf.scaled_mm(zeros[:1], zeros.T, bias=values, out_dtype=narrow)[0]
    with np.errstate(invalid="ignore"):
        expected = convert(np.clip(values, -largest, largest), narrow)
    assert_same(convert(result, np.float32), convert(expected, np.float32))


def test_every_pair_of_types():
    values = np.array([[0, 1, 2, 3], [4, 6, 14, 96]])
    for source, target in itertools.product(TYPES, repeat=2):
        result = mf.cast(values.astype(source).T, target)
        assert result.dtype == target
        assert_same(result.astype(complex), values.T)


@pytest.mark.parametrize("source", INTEGERS, ids=str)
def test_integers_wrap_and_round(source):
    limits = np.iinfo(source)
    values = np.random.default_rng(0).integers(limits.min, limits.max, 999, source)
    values[:2] = limits.min, limits.max
    for target in [*INTEGERS, np.float16, np.float32, np.float64]:
        assert_converts(values, target)


def test_fractions_and_imaginary_parts_are_dropped():
    assert_same(mf.cast(np.array([-2.9, -0.5, 0.5, 126.9]), np.int8), [-2, 0, 0, 126])
    assert_same(mf.cast(np.array([1.5 + 2j]), np.float32), [1.5])


def test_copy_broadcasts_and_casts():
    out = np.zeros((3, 2), np.int16).T
    assert mf.copy(np.array([1.0, 2.0, 3.0]), out=out) is out
    assert_same(out, [[1, 2, 3], [1, 2, 3]])
    with pytest.raises(ValueError, match=r"^copy: input has shape \(2,\).*\(2, 3\)"):
        mf.copy(np.ones(2), out=out)


def test_a_new_array_has_its_inputs_memory_order():
    source = np.arange(24.0).reshape(2, 3, 4).transpose(1, 2, 0)
    result = mf.cast(source, np.int64)
    assert (result.strides, result.flags.owndata) == (source.strides, True)
    assert_same(result, source)
    assert mf.copy(source[0]).flags.f_contiguous


def test_a_copy_is_new_and_may_overlap():
    ramp = np.arange(1000)
    assert not np.shares_memory(mf.copy(ramp), ramp)
    assert not np.shares_memory(mf.cast(ramp, ramp.dtype), ramp)
    assert_same(mf.copy(ramp[::-1], out=ramp), np.arange(1000)[::-1])


@pytest.mark.parametrize("dtype", [None, bool, "half a float"])
def test_a_cast_needs_a_type(dtype):
    with pytest.raises(TypeError, match=r"^cast: dtype is "):
        mf.cast(np.ones(1), dtype)
