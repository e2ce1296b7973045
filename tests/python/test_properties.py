"""Every operator against float64, over shapes, layouts, epilogues and the forms of `out`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import matfuse as mf
from arrays import SEEDS, Arrays, shapes_of
from reference import ACTIVATIONS, FLOATS, STEEPEST_SLOPE, assert_within, wide

SCALES = st.sampled_from([1, 0, -2, 0.375, 1.7])
ACTIVATION_NAMES = st.sampled_from(list(ACTIVATIONS))
DTYPES = st.sampled_from(FLOATS)

# An epilogue's own error, in epsilons: the activation's, and one for each other step.
EPILOGUE_ROUNDINGS = 12


def product_and_magnitude(a, b):
    return wide(a) @ wide(b), np.abs(wide(a)) @ np.abs(wide(b))


def check_plain(operator, arrays, a_shape, b_shape):
    a, b = arrays.factor(a_shape), arrays.factor(b_shape)
    expected, magnitude = product_and_magnitude(a, b)
    assert_within(arrays.call(operator, expected.shape, a, b), expected, magnitude, a_shape[-1])


@pytest.mark.parametrize(
    ("name", "left", "right"),
    [
        ("mm", "mk", "kn"),
        ("bmm", "bmk", "bkn"),
        ("mv", "mk", "k"),
        ("dot", "k", "k"),
        ("vdot", "k", "k"),
    ],
)
@given(data=st.data(), seed=SEEDS, dtype=DTYPES)
def test_plain_products(name, left, right, data, seed, dtype):
    check_plain(getattr(mf, name), Arrays(seed, dtype), *shapes_of(data.draw, left, right))


@pytest.mark.parametrize("left", ["mk", "k"])
@pytest.mark.parametrize("right", ["kn", "k"])
@given(
    data=st.data(),
    batches=mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=3),
    seed=SEEDS,
    dtype=DTYPES,
)
def test_matmul_broadcasts(left, right, data, batches, seed, dtype):
    shapes = zip(batches.input_shapes, shapes_of(data.draw, left, right), strict=True)
    a_shape, b_shape = (batch + shape if len(shape) == 2 else shape for batch, shape in shapes)
    check_plain(mf.matmul, Arrays(seed, dtype), a_shape, b_shape)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    ("name", "left", "right"),
    [
        ("addmm", "mk", "kn"),
        ("baddbmm", "bmk", "bkn"),
        ("addbmm", "bmk", "bkn"),
        ("addmv", "mk", "k"),
    ],
)
@given(data=st.data(), seed=SEEDS, dtype=DTYPES, activation=ACTIVATION_NAMES)
def test_adding_products(name, left, right, in_place, data, seed, dtype, activation):
    arrays = Arrays(seed, dtype)
    a, b = map(arrays.factor, shapes_of(data.draw, left, right))
    alpha, beta = data.draw(SCALES), data.draw(SCALES)
    product, magnitude = product_and_magnitude(a, b)
    terms = a.shape[-1]
    if name == "addbmm":
        product, magnitude, terms = product.sum(0), magnitude.sum(0), terms * len(a)
    addend = arrays.filled(product.shape) if in_place else arrays.term(product.shape)
    expected = ACTIVATIONS[activation](beta * wide(addend) + alpha * product)
    magnitude = STEEPEST_SLOPE * (np.abs(beta * addend) + abs(alpha) * magnitude) + np.abs(expected)

    options = {"alpha": alpha, "beta": beta, "activation": activation}
    if in_place:
        result = getattr(mf, f"{name}_")(addend, a, b, **options)
        assert result is addend
    else:
        result = arrays.call(getattr(mf, name), product.shape, addend, a, b, **options)
    assert_within(result, expected, magnitude, terms + EPILOGUE_ROUNDINGS)


@pytest.mark.parametrize("form", ["matrix", "packed", "vector"])
@given(
    data=st.data(),
    leading=st.lists(st.integers(1, 4), max_size=2),
    parts=st.sets(st.sampled_from(["bias", "gate", "residual"])),
    seed=SEEDS,
    dtype=DTYPES,
    activation=ACTIVATION_NAMES,
)
def test_linear(form, data, leading, parts, seed, dtype, activation):
    arrays = Arrays(seed, dtype)
    rows = data.draw(st.sampled_from(["mk", "k"]))
    x_shape, weight_shape = shapes_of(data.draw, rows, "k" if form == "vector" else "nk")
    x, weight = arrays.factor((*leading, *x_shape)), arrays.factor(weight_shape)
    product, magnitude = product_and_magnitude(x, weight.T)
    terms = {part: arrays.term(product.shape) for part in sorted(parts)}
    bias, gate, residual = terms.get("bias", 0), terms.get("gate", 1), terms.get("residual", 0)
    activated = ACTIVATIONS[activation](product + wide(bias))
    magnitude = STEEPEST_SLOPE * (magnitude + np.abs(bias)) + np.abs(activated)

    weight = mf.pack(weight) if form == "packed" else weight
    result = arrays.call(mf.linear, product.shape, x, weight, activation=activation, **terms)
    assert_within(
        result,
        activated * gate + residual,
        magnitude * np.abs(gate) + np.abs(residual),
        x_shape[-1] + EPILOGUE_ROUNDINGS,
    )
