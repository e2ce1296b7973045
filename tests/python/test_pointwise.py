"""The pointwise and row operators against NumPy, over shapes, layouts and overlap."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import matfuse as mf
from arrays import SEEDS, SIZES, Arrays
from reference import (
    ACTIVATIONS,
    FLOATS,
    HALVES,
    INTEGERS,
    assert_same,
    assert_within,
    integers,
    normal,
    wide,
)

# With small integers, and powers of two to divide by, each is exact in every type.
OPERATORS = {
    "add": (2, {"alpha": 3}, lambda a, b: a + 3 * b),
    "sub": (2, {"alpha": 2}, lambda a, b: a - 2 * b),
    "mul": (2, {}, lambda a, b: a * b),
    "div": (2, {}, lambda a, b: a / b),
    "addcmul": (3, {"value": 2}, lambda a, b, c: a + 2 * b * c),
    "addcdiv": (3, {"value": 2}, lambda a, b, c: a + 2 * b / c),
    "lerp": (3, {}, lambda a, b, c: a + c * (b - a)),
}
NAMES = st.sampled_from(list(OPERATORS))
REALS = st.sampled_from([*FLOATS, *HALVES])
SHAPES = st.lists(SIZES, max_size=2).flatmap(
    lambda sizes: st.permutations([*sizes, 3]).map(tuple) | st.just(tuple(sizes))
)
NAMED = [activation for activation in ACTIVATIONS if activation]
X = integers(3, 4)


def exact(arrays, shape):
    array = arrays.blank(shape)
    array[...] = arrays.random.choice([-4, -2, -1, 1, 2, 4], shape)
    return array


@given(name=NAMES, data=st.data(), seed=SEEDS, dtypes=st.lists(REALS, min_size=3, max_size=3))
def test_operands_broadcast(name, data, seed, dtypes):
    count, options, reference = OPERATORS[name]
    shapes = data.draw(mutually_broadcastable_shapes(num_shapes=count, min_side=0, max_dims=5))
    operands = [
        exact(Arrays(seed + i, dtypes[i]), shape) for i, shape in enumerate(shapes.input_shapes)
    ]
    assert_same(wide(getattr(mf, name)(*operands, **options)), reference(*map(wide, operands)))


@pytest.mark.parametrize("name", OPERATORS)
@given(shape=SHAPES, seed=SEEDS, dtype=REALS)
def test_any_strides(name, shape, seed, dtype):
    count, options, reference = OPERATORS[name]
    arrays = Arrays(seed, dtype)
    first, out = exact(arrays, shape), arrays.blank(shape)
    others = [exact(arrays, arrays.stretchable(shape)) for _ in range(count - 1)]
    expected = reference(wide(first), *map(wide, others))
    assert getattr(mf, name)(first, *others, **options, out=out) is out
    assert getattr(mf, f"{name}_")(first, *others, **options) is first
    assert_same(wide(out), expected)
    assert_same(wide(first), expected)


@given(shape=SHAPES, seed=SEEDS, dtype=st.sampled_from(INTEGERS))
def test_integers_wrap(shape, seed, dtype):
    arrays = Arrays(seed, dtype)
    a, b, c = arrays.factor(shape), arrays.term(shape), arrays.term(shape)
    result = mf.addcmul(a, b, c)
    assert result.dtype == dtype
    assert_same(result, np.add(a, np.multiply(b, c)))


@given(name=NAMES, size=st.sampled_from([1, 3, 8, 17, 70]), seed=SEEDS, dtype=REALS)
def test_out_may_overlap_the_inputs(name, size, seed, dtype):
    count, options, reference = OPERATORS[name]
    arrays = Arrays(seed, dtype)
    memory, choose = exact(arrays, (2 * size + 2, 2 * size + 2)), arrays.random.choice

    def window(of):
        for _ in range(2):
            of = of[choose(3) :: choose([1, 1, 2])][:size][:: choose([1, 1, -1])].T
        return of.T if choose(2) else of

    state = arrays.random.bit_generator.state
    expected = wide(memory).copy()
    place = window(expected)
    arrays.random.bit_generator.state = state  # the same window again
    out = window(memory)
    operands = [[out, out[:1], window(memory), window(memory)][choose(4)] for _ in range(count)]
    operands[-1] = np.broadcast_to(operands[-1], out.shape)
    place[...] = reference(*map(wide, operands))
    getattr(mf, name)(*operands, **options, out=out)
    assert_same(wide(memory), expected)


@given(order=st.permutations(range(4)))
def test_a_new_result_has_its_inputs_memory_order(order):
    x = integers(2, 3, 4, 5).transpose(order)
    assert mf.relu(x).strides == mf.add(1, x).strides == x.strides


@pytest.mark.parametrize("activation", NAMED, ids=str)
def test_activations(activation):
    name, *parameters = (activation,) if isinstance(activation, str) else activation
    x = 3 * normal(5, 37)
    result = mf.activate(x, activation)
    assert_within(result, ACTIVATIONS[activation](wide(x)), 1 + np.abs(x), 4)
    assert_same(getattr(mf, name)(x, *parameters), result)
    assert_same(mf.chain(x, activation), result)


def test_options_by_name():
    assert_same(mf.gelu(X, approximate="tanh"), mf.gelu_tanh(X))
    assert_same(mf.gelu(X, approximate="none"), mf.activate(X, "gelu"))
    assert_same(mf.clip(X, max=2), np.minimum(X, 2))
    assert_same(mf.sqrt(input=X * X), np.abs(X))


@pytest.mark.parametrize(
    ("dtype", "number", "result"),
    [
        ("i1", 2, "i1"),
        ("i8", 2**62 + 1, "i8"),
        ("i4", 0.5, "f4"),
        ("f2", np.float64(0.5), "f2"),
        ("f8", 0.1, "f8"),
        ("f8", 2j, "c16"),
    ],
)
def test_numbers_count_by_their_kind(dtype, number, result):
    x = np.array([1, -1], dtype)
    for product in (mf.mul(x, number), mf.mul(number, x), mf.chain(x, ("mul", number))):
        assert product.dtype == result
        assert product.tolist() == [number, -number]


@given(
    shape=SHAPES,
    seed=SEEDS,
    dtype=st.sampled_from(FLOATS),
    names=st.lists(st.sampled_from(["add", "sub", "mul", "div", "abs", "gelu"]), max_size=8),
)
def test_a_chain_equals_its_steps(shape, seed, dtype, names):
    arrays = Arrays(seed, dtype)
    x = expected = arrays.factor(shape)
    steps = []
    for name in names:
        operands = [1.5 if arrays.random.random() < 0.3 else arrays.term(shape)]
        steps.append((name, *operands) if name in OPERATORS else (name,))
        expected = getattr(mf, name)(expected, *steps[-1][1:])
    assert_same(mf.chain(x, *steps, out=arrays.blank(shape)), expected)


ROW_SHAPES = SHAPES.filter(lambda shape: shape and all(shape))


@given(shape=ROW_SHAPES, data=st.data(), seed=SEEDS, dtype=st.sampled_from(FLOATS))
def test_softmax(shape, data, seed, dtype):
    arrays = Arrays(seed, dtype)
    x, dim = arrays.filled(shape), data.draw(st.integers(-len(shape), len(shape) - 1))
    x += data.draw(st.sampled_from([0, 1e4]))
    powers = np.exp(wide(x) - x.max(dim, keepdims=True))
    expected = powers / powers.sum(dim, keepdims=True)
    assert_within(arrays.call(mf.softmax, shape, x, dim), expected, expected, 16)
    assert_within(mf.softmax(x, dim, out=x), expected, expected, 16)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
@given(shape=ROW_SHAPES, data=st.data(), seed=SEEDS, dtype=st.sampled_from(FLOATS))
def test_norms(name, shape, data, seed, dtype):
    arrays, centred = Arrays(seed, dtype), name == "layer_norm"
    axes = tuple(range(-data.draw(st.integers(1, len(shape))), 0))
    row = shape[axes[0] :]
    makers = {"weight": arrays.factor, "residual": arrays.term}
    makers |= {"bias": arrays.factor} if centred else {}
    terms = {part: make(row) for part, make in makers.items() if data.draw(st.booleans())}
    x = arrays.factor(shape)
    total = wide(x + terms.get("residual", 0))
    rows = total - centred * total.mean(axes, keepdims=True)
    scale = terms.get("weight", 1) / np.sqrt((rows**2).mean(axes, keepdims=True) + 0.01)
    expected = rows * scale + terms.get("bias", 0)
    magnitude = np.abs(total).max(axes, keepdims=True) * np.abs(scale) + np.abs(expected)
    result = arrays.call(getattr(mf, name), shape, x, row, eps=0.01, **terms)
    assert_within(result, expected, magnitude, 8)


@pytest.mark.parametrize(
    ("call", "exception", "message"),
    [
        (lambda: mf.add(X, X.T), ValueError, r"input has shape \(3, 4\) and other has shape"),
        (lambda: mf.add(X, [1]), TypeError, "other is a list"),
        (lambda: mf.add(X, 2**63), ValueError, "int64 cannot hold"),
        (lambda: mf.add_(2, X), TypeError, "input is a int"),
        (lambda: mf.add_(X[0].copy(), X), ValueError, r"^add_: input has shape \(4,\)"),
        (lambda: mf.div_(X.astype(int), 2), TypeError, "float32, which input cannot hold"),
        (lambda: mf.addcmul(X, X, 2), TypeError, "tensor2 is a int"),
        (lambda: mf.mul(X, mf.pack(X)), ValueError, "packed"),
        (lambda: mf.activate(X, None), TypeError, "activation is None"),
        (lambda: mf.gelu(X, approximate="erf"), ValueError, "must be 'none' or 'tanh'"),
        (mf.chain, TypeError, "missing the argument 'input'"),
        (lambda: mf.chain(X, *["relu"] * 9), ValueError, "the most is 8"),
        (lambda: mf.chain(X, "relu", "add"), ValueError, r"steps\[1\] must have one operand"),
        (lambda: mf.chain(X, ("pow", 2)), ValueError, r"steps\[0\] 'pow' is unknown"),
        (lambda: mf.chain(X, ("mul", X.T)), ValueError, r"steps\[0\] has shape \(4, 3\)"),
        (lambda: mf.softmax(X, 2), ValueError, "no axis 2"),
        (lambda: mf.softmax(X, 2**32), ValueError, "dim is 4294967296"),
        (lambda: mf.softmax(X, None), TypeError, "dim is None"),
        (lambda: mf.softmax(X.astype(int), 0), TypeError, "input is int64"),
        (lambda: mf.layer_norm(X, 3), ValueError, r"normalized_shape is \(3,\).*\(3, 4\)"),
        (lambda: mf.layer_norm(X, ()), ValueError, r"normalized_shape is \(\)"),
        (lambda: mf.layer_norm(X, [1, 3, 4]), ValueError, r"normalized_shape is \(1, 3, 4\)"),
        (lambda: mf.rms_norm(X, [4.0]), TypeError, "must be an integer"),
        (lambda: mf.rms_norm(X, 4, X), ValueError, r"weight has shape \(3, 4\)"),
    ],
)
def test_bad_arguments_are_named(call, exception, message):
    with pytest.raises(exception, match=message):
        call()


def test_an_out_that_overlaps_itself_is_refused():
    out = np.lib.stride_tricks.as_strided(np.zeros(8, np.float32), (3, 4), (4, 4))
    with pytest.raises(ValueError, match=r"out .*(overlap|share)"):
        mf.add(X, X, out=out)
    assert not out.any()
