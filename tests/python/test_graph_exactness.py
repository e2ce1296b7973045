"""No pass rounds more often, overflows sooner, or makes an exact result inexact."""

import numpy as np
import pytest

import graph_patterns as patterns
import matfuse as mf
from graph_model import after, assert_gives, ops
from reference import BF16, assert_same, integers

# Many of these times their own rounded reciprocal fall short of 1.
DIVISORS = [3, 7, 41, 47, 49, 55, 98, 103]
WIDE = [np.float32, np.float64]


def build(function, *arrays):
    g = mf.Graph()
    outputs = function(g, *(g.input(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)))
    g.output(*(outputs if isinstance(outputs, tuple) else [outputs]))
    return g


def gives(function, arrays, *expected):
    return assert_gives(build(function, *arrays), arrays, *expected)


def cell(value, dtype=np.float32):
    return np.full((1, 1), value, dtype)


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("divisor", DIVISORS)
def test_a_division_stays_a_division(divisor, dtype):
    x, one = cell(divisor, dtype), cell(1, dtype)
    for function in (
        lambda g, x: x @ one / divisor,
        lambda g, x: (x / divisor) @ one,
        lambda g, x: one @ (x / divisor),
        lambda g, x: (x @ one + 0.0) / divisor,
        lambda g, x: x * 2 / divisor / 2,
        lambda g, x: (x / divisor) * patterns.sigmoid(g, x * 100),
        lambda g, x: x / (divisor + divisor * g.exp(x * -100)),
    ):
        gives(function, [x], one)


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("norm", ["rms_norm", "layer_norm"])
def test_a_norm_that_divides_stays_exact(norm, dtype):
    signs = np.resize([1, -1], 14).astype(dtype)
    x = np.outer(DIVISORS, signs).astype(dtype)

    def function(g, x):
        x = patterns.centred(g, x + 5) if norm == "layer_norm" else x
        return x / patterns.sqrt(g, g.mean(x * x, -1, True) + 1e-30)

    assert norm in ops(gives(function, [x], np.tile(signs, (len(x), 1))))


def test_scales_are_joined_only_if_that_rounds_alike():
    x = np.arange(1, 200, dtype=np.float32)[:, None]
    first, second = np.float32(0.1), np.float32(10 / 3)
    gives(lambda g, x: x * 0.1 * (10 / 3), [x], x * first * second)
    gives(lambda g, x: x @ cell(1) * 0.1 * (10 / 3), [x], x * first * second)
    fast = gives(lambda g, x: x @ cell(1) * 0.1 / 4, [x], x * first / 4)
    assert "alpha=0.025" in after(fast)


def test_a_scale_before_a_product_stays_there():
    gives(lambda g, x: (x * 0.25) @ cell(4), [cell(2.0**127)], cell(2.0**127))
    gives(lambda g, x: (x * 1024) @ cell(2.0**-10), [cell(2.0**-149)], cell(2.0**-149))
    gives(lambda g, x: (x * 0.1) @ np.ones((2, 1), "f"), [np.array([[80, 10]], "f")], cell(9))


def test_a_halved_gelu_does_not_overflow():
    gives(patterns.SPELLED_ACTIVATIONS["gelu of transformers"], [cell(3e38)], cell(3e38))


@pytest.mark.parametrize(
    "linear", [lambda g, x, w, b: g.linear(x, w, b), lambda g, x, w, b: g.fc(x, w, b)]
)
def test_biases_of_one_product_round_once(linear):
    def function(g, x, w):
        return tuple(linear(g, x, w, np.float16([bias])) for bias in (-60000, -30000))

    x = cell(300, np.float16)
    gives(function, [x, x], [[30000]], [[60000]])


def test_legacy_alphas_of_one_product_round_once():
    def function(g, x):
        return tuple(g.legacy_matmul(x, x, alpha=alpha) for alpha in (0.5, 0.25))

    gives(function, [cell(256, np.float16)], [[32768]], [[16384]])


def test_addmm_rounds_once():
    arrays = [cell(value, np.float16) for value in (60000, -60000, 1)]
    fast = gives(lambda g, *x: g.addmm(*x, beta=2), arrays, [[60000]])
    assert "beta=2" in after(fast)


@pytest.mark.parametrize("dtype", [np.float64, BF16, np.int32])
@pytest.mark.parametrize("shape", [(), (1,), (4,), (3, 1), (3, 4), (2, 1, 4)])
def test_addmm_with_an_addend_of_any_shape(shape, dtype):
    addend, a, b = (np.asarray(integers(*each), dtype) for each in (shape, (2, 3, 2), (2, 4)))
    expected = 3 * addend.astype("f8") - 2 * a.astype("f8") @ b.astype("f8")

    def function(g, a):
        # The second is a sibling, which must not be merged with the first one's beta.
        return g.addmm(addend, a, b, beta=3, alpha=-2), g.addmm(None, a, b[:, ::-1], alpha=-2)

    gives(function, [a], expected.astype(dtype), (-2 * a.astype("f8") @ b[:, ::-1].astype("f8")))


def test_addmm_does_not_read_what_a_zero_multiplies():
    nan, two = cell(np.nan), cell(2)
    gives(
        lambda g, x, y: (g.addmm(x, y, y, beta=0), g.addmm(y, x, x, alpha=0)),
        [nan, two],
        [[4]],
        two,
    )


def test_equal_addmms_are_shared_and_others_not():
    def function(g, x):
        return g.addmm(x, x, x) + g.addmm(x, x, x) + g.addmm(x, x, x, beta=2)

    assert ops(gives(function, [cell(3)], [[39]])).count("fused_matmul") == 2


def test_each_run_checks_the_addend():
    g = mf.Graph()
    g.output(g.addmm(g.input("addend", ("n",)), g.input("a", ("m", 2)), np.ones(2, "f")))
    for graph in (g, g.optimize()):
        for length in (1, 3):
            assert_same(graph(np.ones(length, "f"), np.ones((3, 2), "f"))[0], [3, 3, 3])
        with pytest.raises(ValueError, match="n = 3"):
            graph(np.ones(3, "f"), np.ones((1, 2), "f"))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda g, x: g.addmm(cell(1), x, x), TypeError, "factors' type"),
        (lambda g, x: g.addmm(x[None], x, x), ValueError, "more axes"),
        (lambda g, x: g.addmm(np.ones(3, "i8"), x, x), ValueError, "sizes"),
        (lambda g, x: g.addmm(x, x, x, alpha=0.5), ValueError, "alpha must be a whole"),
        (lambda g, x: g.addmm(x, x, x, beta=2**60 + 1), ValueError, "beta must be a whole"),
        (lambda g, x: g.add(x, x, alpha=0.5), TypeError, "alpha must be an integer"),
        (lambda g, x: g.add(x > 0, x > 0, alpha=2), TypeError, "takes no alpha"),
    ],
)
def test_refusals(function, error, message):
    with pytest.raises(error, match=message):
        build(function, cell(1, np.int64))


def test_alpha_of_a_sum_follows_promotion_and_rounds_once():
    gives(lambda g, x, y: g.add(x, y, alpha=2), [cell(0), cell(200, np.uint8)], [[400]])
    large = cell(60000, np.float16)
    gives(lambda g, x: g.add(x, x, alpha=-2), [large], -large)


def attend(g, q, k, v):
    return g.softmax(q @ k.mT) @ v


def test_recognised_attention_gives_nan_for_a_row_that_sees_no_key():
    x = np.ones((2, 2), np.float32)
    for masked in (
        lambda g, scores: scores + np.float32([[0], [-np.inf]]),
        lambda g, scores: g.where(np.array([[True], [False]]), scores, -np.inf),
    ):
        fast = gives(
            lambda g, x, masked=masked: g.softmax(masked(g, x @ x.mT)) @ x,
            [x],
            [[1, 1], [np.nan, np.nan]],
        )
        assert "attention" in ops(fast)


def test_recognised_attention_over_no_keys_gives_zeros():
    q, k = np.ones((2, 2), np.float32), np.ones((0, 2), np.float32)
    gives(attend, [q, k, k], 0 * q)


@pytest.mark.parametrize(("queries", "keys"), [(1, 2), (3, 1024), (60, 512)])
def test_attention_takes_the_mean_of_huge_values(queries, keys):
    q, k = np.zeros((queries, 4), np.float32), np.zeros((keys, 4), np.float32)
    row = np.float32([2.0**127, -(2.0**127), 1])
    v, expected = np.tile(row, (keys, 1)), np.tile(row, (queries, 1))
    assert ops(gives(attend, [q, k, v], expected))[-1] == "attention"
    assert_same(mf.attention(q, k, v), expected)


def test_a_large_scale_does_not_overflow_the_query():
    q, k, v = cell(2.0**127), np.full((2, 1), 2.0**-127, "f"), np.float32([[0], [8]])
    gives(lambda g, q, k, v: g.softmax(q @ k.mT * 4) @ v, [q, k, v], [[4]])
    gives(lambda g, q, k, v: g.attention(q, k * 4, v, scale=1), [q, k, v], [[4]])


def test_attention_is_recognised_behind_an_addmm():
    def function(g, x, mask):
        return g.softmax(g.addmm(mask, x, x.mT, alpha=0.5)) @ x

    x, mask = np.float32([[0, 1], [0, 3]]), np.float32([[0, -np.inf], [-np.inf, 0]])
    assert ops(gives(function, [x, mask], x)) == ["attention"]
