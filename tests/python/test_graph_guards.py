"""Graphs that other optimisers have got wrong, or must leave alone. The results are what count."""

import numpy as np
import pytest

import matfuse as mf
from graph_model import Model, after, assert_gives, ops
from reference import BF16, assert_same, integers

ONES = np.ones((2, 2), np.float32)
SQUARE = np.array([[1, 2], [3, 4]], np.float32)


def floats(values):
    return np.array(values, np.float32)


def gives(build, x, *expected):
    g = mf.Graph()
    outputs = build(g, g.input("x", x.shape, x.dtype))
    g.output(*(outputs if isinstance(outputs, tuple) else [outputs]))
    return assert_gives(g, [x], *expected)


def test_a_scale_after_a_bias_applies_to_the_bias():
    gives(lambda g, x: (x @ ONES + floats([62, 62])) / 64, ONES, ONES)


def test_a_value_with_two_readers_keeps_its_scale():
    gives(lambda g, x: ((t := 2 * x) @ ONES, g.activate(t, "relu")), ONES, 4 * ONES, 2 * ONES)


def test_a_permutation_that_moves_nothing_is_no_transpose():
    gives(lambda g, x: g.permute(x, [0, 1]) @ np.eye(2, dtype="f"), SQUARE, SQUARE)


def test_a_column_is_not_added_as_a_row():
    gives(lambda g, x: x @ x + floats([[1], [2]]), 0 * ONES, [[1, 1], [2, 2]])


def test_a_scale_of_one_element_can_raise_the_rank():
    gives(lambda g, x: x @ ONES * floats([[[3]]]), ONES, [6 * ONES])
    gives(lambda g, x: (x * floats([[[3]]])) @ ONES, ONES, [6 * ONES])


def test_alpha_and_beta_survive_an_activation():
    def addmm(g, x):
        return g.activate(
            0.5 * g.constant(floats([1, 1])) + 0.5 * (x @ np.ones((3, 2), "f")), "relu"
        )

    assert ops(gives(addmm, np.ones((2, 3), "f"), 2 * ONES)) == ["fused_matmul"]


def test_a_legacy_alpha_survives_every_pass():
    fast = gives(lambda g, x: g.legacy_matmul(x, ONES, alpha=0.125), ONES, ONES / 4)
    assert "alpha=0.125" in after(fast)
    assert "alpha=0.125" in after(fast.optimize(verify=True))


def test_a_scale_of_zero_keeps_nans():
    gives(lambda g, x: x @ ONES * 0, floats([[np.nan, 1], [1, 1]]), [[np.nan, np.nan], [0, 0]])


def test_scales_are_not_joined_past_the_range_of_the_type():
    gives(lambda g, x: (x * 2.0**100) @ ONES * 2.0**100, ONES * 2.0**-120, ONES * 2.0**81)


def test_integers_wrap_at_each_node():
    x = np.full((2, 2), 100, np.int8)
    gives(lambda g, x: g.activate(x @ np.ones((2, 2), np.int8) + 1, "relu"), x, 0 * x)
    gives(lambda g, x: (x * 2) / 2, x, -28 * ONES)


def test_a_narrowing_cast_and_its_inverse_still_round():
    gives(lambda g, x: g.cast(g.cast(x, BF16), "f"), floats([257]), [256])


def test_constants_that_compare_equal_are_not_shared():
    big = 2**53
    gives(lambda g, x: (x + big, x + (big + 1)), np.zeros(1, np.int64), [big], [big + 1])
    gives(lambda g, x: (1 / (x * 0.0), 1 / (x * -0.0)), floats([1]), [np.inf], [-np.inf])


def test_a_scale_does_not_change_a_shared_weight():
    for dtype in (np.float32, np.float64, np.float16):
        weight = SQUARE.astype(dtype)

        def build(g, x, weight=weight):
            shared = g.weight(weight)
            return g.matmul_v2(x, shared) * 2, g.matmul_v2(x + 1, shared), shared

        x = np.eye(2, dtype=dtype)
        gives(build, x, 2 * SQUARE, (x + 1) @ SQUARE, SQUARE)
        assert_same(weight, SQUARE)


@pytest.mark.parametrize(
    ("product", "expected"),
    [
        (lambda g, x: g.legacy_matmul(x, x), 5),
        (lambda g, x: g.matmul_v2(x, x), 5),
        (lambda g, x: g.legacy_matmul(x, x, True, True), [[1, 2], [2, 4]]),
        (lambda g, x: g.matmul_v2(x, x, True, True), 5),
        (lambda g, x: g.legacy_matmul(x, floats([[3, 4]]), True), [[3, 4], [6, 8]]),
        (lambda g, x: g.matmul_v2(x, SQUARE, True), [7, 10]),
        (lambda g, x: g.legacy_matmul(SQUARE, x, True), [7, 10]),
    ],
)
def test_only_the_legacy_product_transposes_a_vector(product, expected):
    gives(product, floats([1, 2]), expected)


def test_only_matmul_v2_broadcasts_a_batch():
    one, many = integers(1, 2, 2), integers(3, 2, 2)
    gives(lambda g, x: g.matmul_v2(x, many), one, one @ many)
    g = mf.Graph()
    g.output(g.legacy_matmul(g.input("x", ("batch", 2, 2)), many))
    for graph in (g, g.optimize()):
        assert_same(graph(many)[0], many @ many)
        with pytest.raises(ValueError, match="the batch sizes batch = 1 and 3 do not match"):
            graph(one)


def w(g):
    return g.weight(4, 4)


def relu(g, x):
    return g.activate(x, "relu")


def flattened(g, *shape):
    x = g.input(*shape)
    return g.reshape(x, (x.shape[0], g.count(shape[1:])))


def both(x, *readers):
    return tuple(reader(x) for reader in readers)


def same(x):
    return x


# Each takes a model with the size "n", and an input of shape (4, 4, 4).
GUARDS = {
    # A reshape before a product, which Paddle turns into `mul`.
    "flattened and transposed": lambda g, x: g.legacy_matmul(flattened(g, 4, 4, 1, 1), w(g), True),
    "flattened with an alpha": lambda g, x: (
        g.legacy_matmul(flattened(g, 4, 4, 1, 1), w(g), alpha=3) + g.weight(4)
    ),
    "flattened before a batch": lambda g, x: g.legacy_matmul(flattened(g, 4, 4, 1, 1), x),
    "flattened with no add": lambda g, x: flattened(g, 4, 4, 1, 1) @ w(g) * g.weight(4),
    "squeezed on other axes": lambda g, x: g.reshape(g.input(1, 4, 1, 4), (4, 4)) @ w(g) + 1,
    "flattened from axes that are not 1": lambda g, x: flattened(g, "n", 1, 2, 2) @ w(g) + 1,
    "rows that are reshaped to another width": lambda g, x: (
        g.reshape(g.reshape(x, (16, 4)) @ w(g), (4, 8, 2)) + g.weight(2)
    ),
    "a column before rows are split": lambda g, x: g.reshape(
        g.reshape(x, (16, 4)) @ w(g) + g.weight(16, 1), (4, 4, 4)
    ),
    # One kind of product for another.
    "v2 with a transposed weight": lambda g, x: g.matmul_v2(x, w(g), False, True),
    "v2 with a transposed input": lambda g, x: g.matmul_v2(x, w(g), True),
    "v2 with a batch of weights": lambda g, x: g.matmul_v2(x, g.weight(4, 4, 4)),
    "v2 with ranks that differ": lambda g, x: g.matmul_v2(x, g.weight(4, 1, 4, 4)),
    "v2 with a batch that may broadcast": lambda g, x: g.matmul_v2(g.input("n", 4, 4), x),
    "an alpha that is nearly 1": lambda g, x: g.legacy_matmul(x, w(g), alpha=1 + 8e-6),
    "a legacy vector": lambda g, x: g.legacy_matmul(g.input(4), x, alpha=2) + g.weight(4),
    "mul with two leading axes of each": lambda g, x: g.legacy_mul(x, g.weight(2, 2, 2, 2), 2, 2),
    "fc of rank 4 with H and W": lambda g, x: g.fc(g.input(4, 1, 2, 2), w(g), g.weight(1, 4)),
    "fc of rank 5": lambda g, x: g.fc(g.input(2, 2, 2, 2, 4), w(g), g.weight(4), 4, "relu"),
    "a weight and a bias that are inputs": lambda g, x: relu(g, x @ g.input(4, 4) + g.input(4)),
    # Scales.
    "a scale with a bias after": lambda g, x: x @ w(g) * 2 + 3,
    "a scale with a tiny bias": lambda g, x: x @ w(g) * 1e-6 + 5e-7,
    "a scale with a bias before": lambda g, x: (x @ w(g) + 3) * 2,
    "a scale of an operand with a bias": lambda g, x: (x * 2 + 3) @ w(g),
    "a scale that is an input": lambda g, x: (x * g.input(1)) @ w(g) * g.input(),
    "a scale for each column": lambda g, x: (x * g.weight(4)) @ w(g),
    "a scale of a product of inputs": lambda g, x: g.matmul_v2(x, x) * 3,
    "a negative scale and alpha": lambda g, x: relu(g, g.legacy_matmul(x * -2, w(g), alpha=-3)),
    "a scaled value with another reader": lambda g, x: both(x * 2, same, lambda y: y @ w(g)),
    "a scaled value as both factors": lambda g, x: (y := x * 2) @ y,
    "a scale that f32 cannot hold": lambda g, x: x @ w(g) * (1 + 2**-30),
    "a number over a product": lambda g, x: 2 / (x @ w(g) + 20),
    "a scale after an activation": lambda g, x: relu(g, x @ w(g)) * -2,
    "a second output scale": lambda g, x: g.activate(x @ w(g) * 2, "tanh") * 3 * 5,
    "a scale that is not the only reader": lambda g, x: both(x @ w(g), same, lambda y: y * 2),
    "a scale before a cast": lambda g, x: g.cast(g.input(4, 4, dtype="i4") * 0.5, x.dtype) @ x,
    # Views.
    "a reshape by a run's size": lambda g, x: g.reshape(g.input("n", 16), (g.n, 4, 4)).mT @ w(g),
    "views of rank 5": lambda g, x: (
        g.permute(g.reshape(x, (2, 2, 2, 2, 4)), (3, 1, 0, 2, 4)) @ w(g)
    ),
    "an operand that is viewed twice": lambda g, x: (
        g.reshape(g.reshape(x, (2, 8, 4)).mT, (4, 4, 4)).mT @ w(g)
    ),
    "the last axis moved to the batch": lambda g, x: g.permute(x, (2, 0, 1)) @ x,
    "a batch axis moved among the last": lambda g, x: x @ g.permute(x, (1, 0, 2)),
    "a transpose that is an output": lambda g, x: both(x.mT, same, lambda y: y @ w(g)),
    "a transpose after a bias": lambda g, x: (x @ w(g) + g.weight(4)).mT,
    "a bias after a transpose": lambda g, x: (x @ w(g)).mT + g.weight(4),
    "a residual after a permutation": lambda g, x: g.permute(x @ w(g), (1, 0, 2)) + x,
    "another permutation after": lambda g, x: g.reshape(
        g.permute(g.input(4, 4, 4, 4) @ x, (2, 0, 1, 3)), (4, 4, 16)
    ),
    "a permutation that is not its own inverse": lambda g, x: g.permute(
        g.permute(g.input(4, 4, 4, 4) @ x, (1, 2, 0, 3)), (1, 2, 0, 3)
    ),
    "a result that is permuted twice": lambda g, x: g.transpose(
        g.reshape(g.transpose(x @ w(g), 0, 1), (2, 8, 4)), 0, 1
    ),
    "a result reshaped by a run's size": lambda g, x: g.reshape(
        g.transpose(g.input("n", 4, 4, 4) @ x, 1, 2), (g.count([g.n, 4]), 16)
    ),
    "a permuted result with another reader": lambda g, x: both(
        x @ w(g), same, lambda y: g.transpose(y, 0, 1)
    ),
    # Adds and activations.
    "an add along axis 0": lambda g, x: x @ w(g) + g.weight(4, 1, 1),
    "an add along axis 1": lambda g, x: x @ w(g) + g.weight(4, 1),
    "a matrix added to a batch": lambda g, x: x @ w(g) + w(g),
    "a residual of a higher rank": lambda g, x: x @ w(g) + g.input(4, 4, 4, 4),
    "a residual that stretches the rows": lambda g, x: g.input(1, 4) @ w(g) + g.input(4, 4),
    "a residual that may stretch the rows": lambda g, x: g.input("n", 4) @ w(g) + g.input(4, 4),
    "a bias that may stretch the columns": lambda g, x: x @ g.input(4, "n") + g.weight(4),
    "a bias that stretches one column": lambda g, x: x @ g.weight(4, 1) + g.weight(4),
    "a bias after a vector": lambda g, x: x @ g.weight(4) + g.weight(4),
    "a bias of another type": lambda g, x: x @ w(g) + g.weight(4, dtype="f8"),
    "a second bias": lambda g, x: x @ w(g) + g.weight(4) + g.weight(4),
    "a second residual": lambda g, x: x + (x @ w(g) + x.mT),
    "a product added to itself": lambda g, x: (y := x @ w(g)) + y,
    "two products added": lambda g, x: x @ w(g) + x.mT @ w(g),
    "a residual that depends on the product": lambda g, x: (y := x @ w(g)) + y @ w(g),
    "a product taken away": lambda g, x: x - x @ w(g),
    "a second activation": lambda g, x: g.activate(g.fc(x, w(g), None, 2, "relu"), "sigmoid"),
    "a bias after an activation": lambda g, x: relu(g, x @ w(g)) + g.weight(4),
    "a residual after an activation": lambda g, x: relu(g, x @ w(g)) + x,
    "an activation that is not in the list": lambda g, x: g.sin(x @ w(g)),
    "bounds of a clip that are inputs": lambda g, x: g.minimum(g.maximum(x @ w(g), g.input()), x),
    "hard_swish with other attributes": lambda g, x: (
        (y := x @ w(g)) * g.activate(y, ("hard_sigmoid", 0.2, 0.4))
    ),
    "a biased product that is an output": lambda g, x: both(
        x @ w(g) + g.weight(4), same, lambda y: relu(g, y)
    ),
    "activations that differ in a parameter": lambda g, x: (
        g.activate(x, "leaky_relu") - g.activate(x, ("leaky_relu", 0.25))
    ),
    # Products that share an input.
    "siblings of other widths": lambda g, x: (x @ g.weight(4, 2), x @ g.weight(4, 1), x @ w(g)),
    "siblings with other scales": lambda g, x: (x @ w(g) * 2, x @ w(g), x @ w(g) * 2),
    "one sibling with a bias": lambda g, x: (x @ w(g), x @ w(g) + g.weight(4), x @ w(g) + 1),
    "a sibling whose weight is an input": lambda g, x: (x @ w(g), x @ g.input(4, 4)),
    "a sibling on the other side": lambda g, x: (x @ w(g), w(g) @ x),
    "a sibling that is another's bias": lambda g, x: (
        (row := g.input(4)) @ w(g) + relu(g, row @ w(g))
    ),
    "more siblings than a node has inputs": lambda g, x: tuple(x @ w(g) for _ in range(25)),
    "a weight and its transpose": lambda g, x: (x @ (shared := w(g)), (x + 1) @ shared.mT),
    # Attention.
    "scores that are an output": lambda g, x: both(x @ x.mT, same, lambda y: g.softmax(y) @ x),
    "weights that are an output": lambda g, x: both(g.softmax(x @ x.mT), same, lambda y: y @ x),
    "a value that is a vector": lambda g, x: g.softmax(x @ x.mT) @ g.input(4),
    "a query that is a vector": lambda g, x: g.softmax(g.input(4) @ x) @ x,
    "a mask that brings the keys": lambda g, x: g.softmax(x @ g.input(4, 1) + x) @ x,
    "a mask that may bring the keys": lambda g, x: g.softmax(x @ g.input(4, "n") + x) @ x,
    "a mask that brings the queries": lambda g, x: g.softmax(g.input(1, 4) @ x + x) @ x,
    "a value with a batch of its own": lambda g, x: g.softmax(x @ x) @ g.input(2, 1, 4, 4),
    "a mask of another type": lambda g, x: (
        g.cast(g.softmax(x @ x + g.input(4, dtype="f8")), x.dtype) @ x
    ),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", GUARDS)
def test_guard(name, dtype):
    g = Model(dtype, n=(4, 1))
    g.n = g.graph.size("n")
    outputs = GUARDS[name](g, g.input(4, 4, 4))
    g.check(*(outputs if isinstance(outputs, tuple) else [outputs]))
