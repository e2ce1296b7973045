"""What the binding adds to attention. The C tests cover its layouts and its edges."""

import tracemalloc

import numpy as np
import pytest

import matfuse as mf
from reference import assert_same, normal

QUERY, KEY, VALUE = normal(2, 4, 5, 8), normal(2, 2, 7, 8, seed=1), normal(2, 2, 7, 3, seed=2)
KEPT = normal(2, 1, 5, 7, seed=3) > -0.5


def reference(addend=0.0, scale=8**-0.5):
    key, value = (np.repeat(x, 2, axis=1).astype(np.float64) for x in (KEY, VALUE))
    weights = np.exp(scale * QUERY @ key.swapaxes(-1, -2) + addend)
    return weights @ value / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


def hiding(kept):
    return np.where(kept, 0, -np.inf).astype(np.float32)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, reference()),
        ({"scale": -1}, reference(scale=-1)),
        ({"attn_mask": KEPT}, reference(hiding(KEPT))),
        ({"attn_mask": KEPT[0, 0, 0, ::-1]}, reference(hiding(KEPT[0, 0, 0, ::-1]))),
        ({"attn_mask": np.False_}, reference(-np.inf)),
        ({"attn_mask": KEPT.astype(np.uint8)}, reference(hiding(KEPT))),
        ({"attn_mask": normal(5, 7)}, reference(normal(5, 7))),
        ({"is_causal": True}, reference(hiding(np.tri(5, 7)))),
        ({"is_causal": "lower_right"}, reference(hiding(np.tri(5, 7, 2)))),
        ({"is_causal": True, "attn_mask": KEPT}, reference(hiding(KEPT * np.tri(5, 7)))),
    ],
)
def test_options(options, expected):
    result = mf.attention(QUERY, KEY, VALUE, **options)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5)


def test_out_may_have_the_heads_inside():
    out = np.empty((2, 5, 4, 3), np.float32).transpose(0, 2, 1, 3)
    assert mf.attention(QUERY, KEY, VALUE, KEPT, out=out) is out
    assert_same(out, mf.attention(QUERY, KEY, VALUE, KEPT))


def test_a_narrow_result_is_one_rounding_of_the_wide_one():
    inputs = [x.astype(np.float16) for x in (QUERY, KEY, VALUE)]
    wide = mf.attention(*inputs, out_dtype=np.float32)
    assert wide.dtype == np.float32
    assert_same(mf.attention(*inputs), wide.astype(np.float16))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_cache_leaves_the_query_wide(dtype):
    key, value = mf.cast(KEY, dtype), mf.cast(VALUE, dtype)
    query = QUERY * np.float32(2**20)  # past the range of float16
    options = {"scale": 2**-21, "is_causal": "lower_right"}
    expected = mf.attention(query, key.astype(np.float32), value.astype(np.float32), **options)
    assert_same(mf.attention(query, key, value, **options), expected)

    g = mf.Graph()
    arrays = {"query": query, "key": key, "value": value}
    inputs = [g.input(name, x.shape, x.dtype) for name, x in arrays.items()]
    g.output(g.attention(*inputs, **options))
    assert_same(g.optimize().run(**arrays)[0], expected)


def test_a_bool_mask_is_not_copied():
    x, mask = normal(1000, 1), np.ones((1000, 1000), bool)
    tracemalloc.start()
    try:
        mf.attention(x, x, x, mask)
        assert tracemalloc.get_traced_memory()[1] < mask.nbytes / 10
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"is_causal": "upper"}, ValueError, "is_causal is 'upper', but must be True, False or"),
        ({"is_causal": KEPT}, TypeError, "is_causal is a numpy.ndarray"),
        ({"attn_mask": np.zeros((5, 7))}, TypeError, "mask is float64"),
        ({"attn_mask": KEPT[..., :6]}, ValueError, r"mask has shape \(2, 1, 5, 6\)"),
        ({"attn_mask": [True]}, TypeError, "attn_mask is a list"),
        ({"query": QUERY[:, :3]}, ValueError, "must divide"),
        ({"key": KEY > 0}, TypeError, "key has type bool"),
        ({"key": KEY.astype(np.float16)}, TypeError, "key is float16 and value is float32"),
        ({"query": QUERY.astype(np.float16)}, TypeError, "query is float16 and key is float32"),
        ({"out_dtype": np.float16}, TypeError, "out_dtype is float16"),
    ],
)
def test_refusals(changes, error, message):
    with pytest.raises(error, match=f"attention: .*{message}"):
        mf.attention(**{"query": QUERY, "key": KEY, "value": VALUE} | changes)
