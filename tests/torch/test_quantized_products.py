"""int_mm and scaled_mm against PyTorch's, and against float64 for what its CPU build lacks."""

import pytest
import torch

import matfuse as mf

FP8 = [torch.float8_e4m3fn, torch.float8_e5m2]
every_shape = pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 1, 1), (1, 70, 129), (17, 8, 8), (33, 65, 100), (64, 48, 600)]
)


def small_integers(*shape):
    """Exact in FP8, and their sums in float32, so that the order of summation does not matter."""
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-4, 5, shape, generator=generator).float()


@every_shape
@pytest.mark.parametrize("left", [torch.int8, torch.uint8], ids=str)
@pytest.mark.parametrize("transposed", [False, True])
def test_int_mm(m, n, k, left, transposed):
    generator = torch.Generator().manual_seed(0)
    a = torch.randint(-128, 128, (m, k), generator=generator).to(left)
    b = torch.randint(-128, 128, (k, n), generator=generator, dtype=torch.int8)
    b = b.T.contiguous().T if transposed else b
    torch.testing.assert_close(mf.int_mm(a, b), (a.double() @ b.double()).int())
    # With small weights, since oneDNN may saturate on a CPU without VNNI.
    torch.testing.assert_close(mf.int_mm(a, b // 4), torch._int_mm(a, b // 4))


@every_shape
@pytest.mark.parametrize("left", FP8, ids=str)
@pytest.mark.parametrize("right", FP8, ids=str)
@pytest.mark.parametrize("out_dtype", [torch.float32, torch.bfloat16, torch.float16, None], ids=str)
def test_scaled_mm(m, n, k, left, right, out_dtype):
    a, b = small_integers(m, k).to(left), small_integers(n, k).to(right).T
    whole = torch.tensor(0.5), torch.tensor([0.25])
    each = 2 ** (small_integers(m, 1) - 4), 2 ** (small_integers(1, n) - 4)
    for scales in (whole, each):
        for bias in (None, small_integers(n).to(out_dtype or torch.bfloat16)):
            result = mf.scaled_mm(a, b, *scales, bias=bias, out_dtype=out_dtype)
            expected = torch._scaled_mm(a, b, *scales, bias=bias, out_dtype=out_dtype)
            assert result.dtype == expected.dtype
            assert torch.equal(result.float(), expected.float())


@every_shape
@pytest.mark.parametrize("dtype", [torch.int8, *FP8], ids=str)
def test_scale_result_and_amax(m, n, k, dtype):
    a, b, bias = small_integers(m, k), small_integers(k, n), small_integers(n)
    t = -0.5 * a.double() @ b.double() + bias
    out = torch.empty(n, m).T
    result, amax = mf.scaled_mm(
        a.to(dtype),
        b.to(dtype),
        torch._neg_view(torch.tensor(0.5)),
        bias=bias.bfloat16(),
        scale_result=torch.tensor(0.25),
        return_amax=True,
        out=out,
    )
    assert (result is out, out._version) == (True, 1)
    assert torch.equal(out, t / 4)
    torch.testing.assert_close(amax, t.abs().max().float(), rtol=0, atol=0)


def test_a_scales_gradient_is_never_lost():
    ones = torch.ones(2, 2, dtype=torch.int8)
    with pytest.raises(ValueError, match="scale_b requires a gradient"):
        mf.scaled_mm(ones, ones, 1, torch.nn.Parameter(torch.tensor(1.0)))
