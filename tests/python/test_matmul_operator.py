"""`x @ packed.T`, which is mf.matmul."""

import operator

import numpy as np
import pytest

import matfuse as mf
from reference import assert_same, normal

X = normal(3, 64)
PACKED, STACK = mf.pack(normal(5, 64)), mf.pack(normal(2, 5, 64))


@pytest.mark.parametrize("quantize", [None, "int4"])
@pytest.mark.parametrize("shape", [(64,), (3, 64), (2, 3, 64), (0, 64)])
def test_it_gives_what_matmul_does(shape, quantize):
    x, packed = normal(*shape), mf.pack(normal(5, 64), quantize=quantize)
    assert type(x @ packed.T) is np.ndarray
    assert_same(x @ packed.T, mf.matmul(x, packed.T))


def test_a_stack_and_one_of_its_weights():
    assert_same(X @ STACK.mT, mf.matmul(X, STACK.mT))
    assert_same(X @ STACK[1].T, mf.linear(X, STACK[1]))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (X[:, :5], PACKED),
        (X[:, :9], PACKED.T),
        (X.astype(np.float64), PACKED.T),
        (X.tolist(), PACKED.T),
        (PACKED, PACKED.T),
    ],
    ids=["no T", "sizes", "types", "a list", "two weights"],
)
def test_it_raises_what_matmul_does(left, right):
    with pytest.raises((TypeError, ValueError)) as expected:
        mf.matmul(left, right)
    with pytest.raises(expected.type) as raised:
        left @ right
    assert str(raised.value) == str(expected.value)


@pytest.mark.parametrize("function", [operator.imatmul, operator.mul, np.matmul, np.add])
def test_numpy_refuses_its_own_arithmetic(function):
    x = X.copy()
    with pytest.raises(TypeError, match="PackedWeight"):
        function(x, mf.pack(normal(64, 64)).T)
    assert_same(x, X)


def test_a_packed_weight_is_no_first_factor():
    with pytest.raises(TypeError, match="PackedWeight"):
        PACKED @ X.T
