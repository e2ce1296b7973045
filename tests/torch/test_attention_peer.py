"""attention against PyTorch's scaled_dot_product_attention, in float64."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import matfuse as mf

every_type = pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str
)


def normal(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def assert_agrees(result, query, key, value, mask=None, **options):
    if mask is not None and mask.is_floating_point():
        mask = mask.double()
    expected = sdpa(query.double(), key.double(), value.double(), mask, enable_gqa=True, **options)
    assert result.dtype == query.dtype
    rounding = torch.finfo(query.dtype).eps / 2
    torch.testing.assert_close(result.double(), expected, rtol=rounding, atol=5e-6)


@every_type
@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 600), (33, 33), (70, 9), (20, 530)])
@pytest.mark.parametrize("key_heads", [1, 2, 6])
@pytest.mark.parametrize("form", ["plain", "scaled", "causal", "bool", "additive"])
def test_agrees_with_pytorch(dtype, queries, keys, key_heads, form):
    query = normal(2, 6, queries, 32, dtype=dtype)
    key = normal(2, key_heads, keys, 32, dtype=dtype, seed=1)
    value = normal(2, key_heads, keys, 20, dtype=dtype, seed=2)
    noise = normal(2, 1, queries, keys, dtype=dtype, seed=3)
    mask = {"bool": noise > 0, "additive": noise}.get(form)
    options = {"scaled": {"scale": 0.05}, "causal": {"is_causal": True}}.get(form, {})
    result = mf.attention(query, key, value, mask, **options)
    assert_agrees(result, query, key, value, mask, **options)


@pytest.mark.parametrize(("queries", "keys"), [(3, 40), (40, 3)])
def test_lower_right_is_the_shifted_triangle(queries, keys):
    query, key = normal(1, 2, queries, 8), normal(1, 2, keys, 8, seed=1)
    triangle = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)
    assert_agrees(mf.attention(query, key, key, is_causal="lower_right"), query, key, key, triangle)


@every_type
def test_views_of_a_merged_projection(dtype):
    query, key, value = normal(2, 50, 3, 4, 16, dtype=dtype).permute(2, 0, 3, 1, 4)
    padding = (torch.arange(50) < torch.tensor([[50], [17]]))[:, None, None].expand(2, 1, 50, 50)
    out = torch.empty(2, 50, 4, 16, dtype=dtype).transpose(1, 2)
    assert mf.attention(query, key, value, padding, out=out) is out
    assert_agrees(out, query, key, value, padding)


def test_a_mask_that_needs_a_gradient_is_refused():
    x = normal(2, 2)
    with pytest.raises(ValueError, match="attn_mask requires a gradient"):
        mf.attention(x, x, x, torch.zeros(2, 2, requires_grad=True))
