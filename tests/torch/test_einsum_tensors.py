"""einsum on PyTorch's tensors."""

import numpy as np
import pytest
import torch

import matfuse as mf
from reference import TYPES, integers

A, B = (torch.from_numpy(integers(4, 4, seed=seed)) for seed in range(2))


def test_the_result_is_of_the_first_arrays_kind():
    assert torch.equal(mf.einsum(",ij,jk", np.float32(2), A, B.numpy()), 2 * A @ B)
    assert type(mf.einsum("ij,jk", A.numpy(), B)) is np.ndarray
    assert mf.einsum("ij->ji", A).data_ptr() != A.data_ptr()


@pytest.mark.parametrize("name", ["bool", *(dtype.name for dtype in TYPES)])
def test_every_type(name):
    dtype = getattr(torch, name)
    a, b = A > 0, B > 4
    result = mf.einsum("ij,kj,k->i", a.to(dtype), b.to(dtype), b[0].to(dtype))
    expected = (a.double() @ b.double().T @ b[0].double()).to(dtype)
    assert result.dtype == dtype
    assert torch.equal(result.to(torch.complex128), expected.to(torch.complex128))


@pytest.mark.parametrize("equation", ["ij,jk", "ij,ij->ji", "ii,jk->k", "ij,ji", "ij,jk->j"])
@pytest.mark.parametrize("lazy", [torch.conj, torch._neg_view])
def test_the_lazy_bits(equation, lazy):
    z = lazy(A + 1j * B)
    for other in (B + 2j * A, z, B.double()):
        expected = torch.einsum(equation, z.to(torch.complex128), other.to(torch.complex128))
        assert torch.equal(mf.einsum(equation, z, other).to(torch.complex128), expected)


def test_more_axes_than_the_library_takes():
    x = torch.from_numpy(integers(*[2] * 15) + 1j).conj()[1]
    equation = "abcdefghijklmn,Xd->nXabcefghijklm"
    gate = A[:2, :2].to(x.dtype)
    assert torch.equal(mf.einsum(equation, x, gate), torch.einsum(equation, x, gate))
    assert torch.equal(mf.einsum("...i->...", x.real > 0), (x.real > 0).any(-1))


@pytest.mark.parametrize("rank", [2, 14])
def test_a_gradient_is_never_lost(rank):
    weight = torch.nn.Parameter(B.reshape((1,) * (rank - 2) + B.shape))
    with pytest.raises(ValueError, match=r"einsum: operands\[1\] requires a gradient.*no_grad"):
        mf.einsum("ij,...jk", A, weight)
    with torch.no_grad():
        assert torch.equal(mf.einsum("ij,...jk", A, weight), A @ weight)
