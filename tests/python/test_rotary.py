"""What the binding adds to the rotary embedding. The C tests cover its layouts and types."""

import numpy as np
import pytest

import matfuse as mf
from reference import assert_same, normal

X = normal(2, 4, 5, 24)
COS, SIN = np.cos(normal(5, 12, seed=1)), np.sin(normal(5, 12, seed=1))


def test_halves_have_the_bits_of_the_usual_formula():
    cos, sin = np.tile(COS, 2), np.tile(SIN, 2)
    expected = X * cos + np.concatenate([-X[..., 12:], X[..., :12]], -1) * sin
    assert_same(mf.rotary_embedding(X, COS, SIN), expected)
    assert_same(mf.rotary_embedding(X, cos, sin), expected)


def test_neighbours_turn_as_complex_numbers_do():
    expected = (X.astype(np.float64).view(np.complex128) * (COS + 1j * SIN)).view(np.float64)
    result = mf.rotary_embedding(X, COS, SIN, interleaved=True)
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-6)


def test_part_of_each_head_turns_in_place():
    x = X.copy()
    part = x[..., :8]
    assert mf.rotary_embedding(part, COS[:, :4], SIN[:, :4], out=part) is part
    assert_same(part, mf.rotary_embedding(X[..., :8], COS[:, :4], SIN[:, :4]))
    assert_same(x[..., 8:], X[..., 8:])


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"input": X[..., 1:]}, ValueError, "must have an even size"),
        ({"input": X.astype(np.int32)}, TypeError, "input is int32"),
        ({"cos": COS[:, :6]}, ValueError, r"cos \(5, 6\)"),
        ({"sin": SIN[:4]}, ValueError, "must broadcast"),
        ({"interleaved": X}, TypeError, "interleaved is a numpy.ndarray"),
    ],
)
def test_refusals(changes, error, message):
    with pytest.raises(error, match=f"rotary_embedding: .*{message}"):
        mf.rotary_embedding(**{"input": X, "cos": COS, "sin": SIN} | changes)
