"""Which types go together, the options that come with them, and the errors for the rest."""

import itertools
import sys
from fractions import Fraction

import numpy as np
import pytest

import matfuse as mf
from producers import Standard
from reference import BF16, E4M3, E5M2, TYPES, assert_same

BYTES, EIGHTS = np.ones((3, 3), np.int8), np.ones((3, 3), E4M3)
FLOATS = np.ones((3, 3), np.float32)


def test_mixed_factors_are_named_with_the_cure():
    for a, b in itertools.permutations(TYPES, 2):
        with pytest.raises(TypeError, match=f"^mm: input is {a} and mat2 is {b}, but .*cast"):
            mf.mm(np.ones((1, 1), a), np.ones((1, 1), b))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mf.mm(BYTES.view("u1"), BYTES), "uint8 and mat2 is int8.*use int_mm"),
        (lambda: mf.mm(EIGHTS, EIGHTS.view(E5M2)), "e4m3fn and mat2 is float8_e5m2.*scaled_mm"),
        (lambda: mf.int_mm(BYTES, BYTES.view("u1")), "int8 and mat2 is uint8.*cast"),
        (lambda: mf.int_mm(BYTES, BYTES, out_dtype="i1"), "out_dtype is int8.*gives int32"),
        (lambda: mf.scaled_mm(FLOATS, EIGHTS), "float32 and mat2 is float8_e4m3fn.*cast"),
        (lambda: mf.scaled_mm(BYTES, BYTES, out_dtype="i4"), "out_dtype is int32.*bfloat16"),
        (lambda: mf.scaled_mm(BYTES, BYTES, np.ones(1)), "scale_a is float64.*float32: cast"),
        (lambda: mf.scaled_mm(BYTES, BYTES, 1, 2j), "scale_b is the complex number 2j"),
        (lambda: mf.scaled_mm(BYTES, BYTES, [1.0]), "scale_a is a list, not an array"),
        (lambda: mf.scaled_mm(BYTES, BYTES, bias=np.ones(3)), "bias is float64.*cast"),
        (lambda: mf.scaled_mm(BYTES, BYTES, return_amax=BYTES), "return_amax is a numpy.ndarray"),
        (lambda: mf.mm(FLOATS, FLOATS, out_dtype=BF16), "out_dtype is bfloat16.*float32.*cast"),
        (lambda: mf.addmm_(FLOATS.astype("f8"), FLOATS, FLOATS), "input is float64.*float32"),
        (lambda: mf.linear(FLOATS, FLOATS, EIGHTS), "float32 and bias is float8_e4m3fn.*cast"),
        (
            lambda: mf.linear(BYTES, mf.pack(FLOATS, quantize="int8")),
            "int8 and weight is quantised",
        ),
        (lambda: mf.pack(BYTES, quantize="int4"), "weight is int8, but only float64, float32"),
        (lambda: mf.pack(FLOATS, quantize=np.int8), "quantize is .*, but must be None, 'bf16'"),
        (lambda: mf.pack(FLOATS, quantize="int4", group_size=32.0), "must be an integer"),
    ],
)
def test_bad_types(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int2"}, "quantize is 'int2', but must be None, 'bf16', 'int8' or 'int4'"),
        ({"quantize": "int8", "group_size": 32}, "group_size is 32, but only int4 has groups"),
        *(
            ({"quantize": "int4", "group_size": size}, f"group_size is {size}, but must be 32, 64")
            for size in (0, -32, 48, 2**32 + 32, 2**70)
        ),
    ],
)
def test_bad_options_of_pack(options, message):
    with pytest.raises(ValueError, match=f"^pack: {message}"):
        mf.pack(FLOATS, **options)


def test_a_quantized_weight_says_so():
    packed = mf.pack(FLOATS.astype(BF16), quantize="int4", group_size=np.int64(64))
    assert (packed.dtype, packed.quantize, packed.T.quantize) == (BF16, "int4", "int4")
    assert repr(packed) == "PackedWeight(shape=(3, 3), dtype=bfloat16, quantize=int4)"
    assert mf.pack(FLOATS).quantize is None


@pytest.mark.parametrize(
    "two",
    [2, 2.0, Fraction(2), np.float64(2), np.float32(2), BF16.type(2), np.full((1, 1), 2, "f4")],
    ids=repr,
)
def test_kinds_of_scale(two):
    result = mf.scaled_mm(BYTES, BYTES, two, two, scale_result=two, use_fast_accum=True)
    assert result.dtype == np.float32
    assert_same(result, 24 * FLOATS)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("scale_a", (3,)), ("scale_a", (1, 3)), ("scale_b", (3, 1)), ("scale_result", (3, 1))],
)
def test_a_scale_along_the_wrong_axis(name, shape):
    with pytest.raises(ValueError, match=f"^scaled_mm: {name} has shape") as refusal:
        mf.scaled_mm(BYTES, BYTES, **{name: np.ones(shape, np.float32)})
    assert str(shape) in str(refusal.value)


def test_amax_is_of_the_first_arguments_kind():
    out = FLOATS.copy()
    result, amax = mf.scaled_mm(Standard(BYTES), BYTES, -2, return_amax=True, out=out)
    assert result is out
    assert (type(amax), amax.array) == (Standard, 6)
    assert type(mf.scaled_mm(BYTES, BYTES, return_amax=False)) is np.ndarray


def test_amax_keeps_no_reference():
    fresh = np.ones(1), np.ones(1)
    returned = mf.scaled_mm(BYTES, BYTES, return_amax=True)
    assert list(map(sys.getrefcount, returned)) == list(map(sys.getrefcount, fresh))
