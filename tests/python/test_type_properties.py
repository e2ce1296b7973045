"""The other types against wide references, over shapes, layouts and the forms of `out`."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import matfuse as mf
from arrays import SEEDS, Arrays, shapes_of
from reference import (
    ACTIVATIONS,
    BF16,
    COMPLEX,
    FP8,
    HALVES,
    INTEGERS,
    STEEPEST_SLOPE,
    assert_same,
    wide,
)

F32 = np.dtype("f4")
ADDING = st.sampled_from(
    [
        ("addmm", "mk", "kn"),
        ("baddbmm", "bmk", "bkn"),
        ("addbmm", "bmk", "bkn"),
        ("addmv", "mk", "k"),
    ]
)


def assert_rounded_once(result, expected, magnitude, roundings):
    """Allow `roundings` errors in the sums' type, and half a step of a narrower result."""
    limits = ml_dtypes.finfo(result.dtype)
    bound = roundings * min(float(limits.eps), 2.0**-23) * magnitude
    if result.itemsize < 4:
        bound += float(limits.eps) / 2 * np.maximum(np.abs(expected) + bound, float(limits.tiny))
    assert result.shape == expected.shape
    assert (np.abs(result.astype(expected.dtype) - expected) <= bound).all()


def adding_case(data, arrays):
    """An operator's name, its arrays, and a function that gives its sums in any type."""
    name, left, right = data.draw(ADDING)
    a, b = map(arrays.factor, shapes_of(data.draw, left, right))

    def product(convert):
        each = convert(a) @ convert(b)
        return each.sum(0) if name == "addbmm" else each

    shape = product(lambda x: np.zeros(x.shape, np.float32)).shape
    return getattr(mf, name), (arrays.term(shape), a, b), product


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@given(data=st.data(), seed=SEEDS, scalars=st.tuples(*[st.integers(-(2**63), 2**63 - 1)] * 2))
def test_integers_are_exact_and_wrap(dtype, data, seed, scalars):
    arrays = Arrays(seed, dtype)
    operator, operands, product = adding_case(data, arrays)
    alpha, beta = scalars
    expected = alpha * product(lambda x: x.astype("i8"))
    expected += beta * np.atleast_1d(operands[0]).astype("i8")
    result = arrays.call(operator, expected.shape, *operands, alpha=alpha, beta=beta)
    assert_same(result, expected.astype(dtype))


@pytest.mark.parametrize("dtype", COMPLEX + HALVES, ids=str)
@given(data=st.data(), seed=SEEDS)
def test_adding_products(dtype, data, seed):
    arrays = Arrays(seed, dtype)
    operator, operands, product = adding_case(data, arrays)
    scalars = st.sampled_from([1, 0, -1.7, *([1j, 0.5 - 2j] if dtype in COMPLEX else [])])
    alpha, beta = data.draw(scalars), data.draw(scalars)
    widest = complex if dtype in COMPLEX else float
    addend = beta * operands[0].astype(widest)
    expected = alpha * product(lambda x: x.astype(widest)) + addend
    magnitude = abs(alpha) * product(lambda x: np.abs(x.astype(widest))) + np.abs(addend)
    result = arrays.call(operator, expected.shape, *operands, alpha=alpha, beta=beta)
    terms = operands[1].shape[-1] * (len(operands[1]) if operator is mf.addbmm else 1)
    assert_rounded_once(result, expected, magnitude, terms + 4)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@given(data=st.data(), seed=SEEDS, activation=st.sampled_from(list(ACTIVATIONS)))
def test_narrow_layers(dtype, data, seed, activation):
    arrays, results = Arrays(seed, dtype), Arrays(seed, data.draw(st.sampled_from([dtype, F32])))
    x, weight = map(arrays.factor, shapes_of(data.draw, "bmk", "nk"))
    shape = (*x.shape[:-1], len(weight))
    bias, gate, residual = arrays.term(shape), arrays.term(shape), results.term(shape)
    activated = ACTIVATIONS[activation](wide(x) @ wide(weight).T + wide(bias))
    sums = np.abs(wide(x)) @ np.abs(wide(weight)).T + np.abs(wide(bias))
    magnitude = (STEEPEST_SLOPE * sums + np.abs(activated)) * np.abs(wide(gate))

    weight = mf.pack(weight) if data.draw(st.booleans()) else weight
    options = {"activation": activation, "gate": gate, "residual": residual}
    result = results.call(mf.linear, shape, x, weight, bias, out_dtype=results.dtype, **options)
    expected = activated * wide(gate) + wide(residual)
    assert_rounded_once(result, expected, magnitude + np.abs(wide(residual)), x.shape[-1] + 12)


@pytest.mark.parametrize("left", [np.int8, np.uint8])
@given(data=st.data(), seed=SEEDS, packed=st.booleans())
def test_int_mm(left, data, seed, packed):
    a_shape, b_shape = shapes_of(data.draw, "mk", "kn")
    a, b = Arrays(seed, left).factor(a_shape), Arrays(seed + 1, np.int8).factor(b_shape)
    expected = wide(a) @ wide(b)
    b = mf.pack(b.T).T if packed else b
    assert_same(Arrays(seed + 2, np.int32).call(mf.int_mm, expected.shape, a, b), expected)


@pytest.mark.parametrize("out_dtype", [F32, *HALVES, *FP8], ids=str)
@given(
    data=st.data(),
    seed=SEEDS,
    types=st.sampled_from([*((a, b) for a in FP8 for b in FP8), ("i1", "i1"), ("u1", "i1")]),
    bias_type=st.sampled_from([F32, *HALVES]),
    parts=st.sets(st.sampled_from(["scale_a", "scale_b", "bias", "scale_result"])),
)
def test_scaled_mm(out_dtype, data, seed, types, bias_type, parts):
    (m, k), (_, n) = shapes_of(data.draw, "mk", "kn")
    a, b = Arrays(seed, types[0]).factor((m, k)), Arrays(seed + 1, types[1]).factor((k, n))
    scales = Arrays(seed + 2, F32)
    options = {
        "scale_a": scales.filled(data.draw(st.sampled_from([(), (1,), (m, 1)]))),
        "scale_b": scales.filled(data.draw(st.sampled_from([(), (1, 1), (1, n)]))),
        "bias": Arrays(seed + 3, bias_type).filled((n,)),
        "scale_result": scales.filled(()),
    }
    options = {name: options[name] for name in parts}
    if a.dtype.kind in "iu":
        options["scale_a"] = options.get("scale_a", np.float32(1)) / 2**12  # to fit in float16
    scale = wide(options.get("scale_a", 1)) * wide(options.get("scale_b", 1))
    bias, last = wide(options.get("bias", 0)), wide(options.get("scale_result", 1))
    t = scale * (wide(a) @ wide(b)) + bias
    magnitude = np.abs(scale) * (np.abs(wide(a)) @ np.abs(wide(b))) + np.abs(bias)

    out = Arrays(seed, out_dtype).blank((m, n)) if data.draw(st.booleans()) else None
    result, amax = mf.scaled_mm(a, b, **options, return_amax=True, out=out, out_dtype=out_dtype)
    largest = float(ml_dtypes.finfo(out_dtype).max)
    assert result.dtype == out_dtype
    assert_rounded_once(result, np.clip(last * t, -largest, largest), abs(last) * magnitude, k + 4)
    assert_rounded_once(amax, np.abs(t).max(initial=0), magnitude.max(initial=0), k + 4)


def dequantized(weight, quantize):
    """The weights that a bf16 or int8 product uses, by the documented rounding."""
    weight = weight.astype(F32)
    if quantize == "bf16":
        return wide(weight.astype(BF16))
    scale = np.abs(weight).max(1, keepdims=True, initial=0) / np.float32(127)
    return np.rint(weight / scale) * wide(scale)


@pytest.mark.parametrize("quantize", ["bf16", "int8", "int4"])
@given(data=st.data(), seed=SEEDS, dtype=st.sampled_from([F32, *HALVES]))
def test_quantized_weights(quantize, data, seed, dtype):
    arrays = Arrays(seed, dtype)
    x, weight = map(arrays.filled, shapes_of(data.draw, "mk", "nk"))
    group = data.draw(st.sampled_from([None, 32, 512])) if quantize == "int4" else None
    packed = mf.pack(weight, quantize=quantize, group_size=group)
    # int4's scales come from a search. test_quantized.py holds its values to their bound.
    used = wide(mf.unpack(packed)) if quantize == "int4" else dequantized(weight, quantize)
    expected = wide(x) @ used.T
    result = arrays.call(mf.linear, expected.shape, x, packed)
    assert_rounded_once(result, expected, np.abs(wide(x)) @ np.abs(used).T, x.shape[-1] + 2)
