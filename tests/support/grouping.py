"""The arguments of PyTorch's grouped_mm, in each of its four forms."""

import itertools

import torch

# The axes of the two factors, by the one that the offsets cut.
CUTS = {"m": ("mk", "gkn"), "n": ("gmk", "kn"), "k": ("mk", "kn"), None: ("gmk", "gkn")}
TYPES = [torch.float32, torch.bfloat16, torch.float16]


def aligned(tensor, by_columns=False):
    """The same values, with the stride of whole 16 bytes that PyTorch asks for."""
    if by_columns:
        return aligned(tensor.mT).mT
    length = tensor.shape[-1]
    wider = tensor.new_zeros((*tensor.shape[:-1], length // 8 * 8 + 8))
    return wider[..., :length].copy_(tensor)


def operands(cut, lengths, dtype, by_columns=(False, True), **sizes):
    """Two factors, and the offsets of groups of these lengths. `sizes` may make `cut` longer."""
    sizes = {"m": 5, "n": 24, "k": 16, "g": len(lengths), cut: sum(lengths)} | sizes
    a, b = (
        aligned(torch.randn([sizes[axis] for axis in axes]).to(dtype), turned)
        for axes, turned in zip(CUTS[cut], by_columns, strict=True)
    )
    return a, b, torch.tensor(lengths).cumsum(0, dtype=torch.int32) if cut else None


def in_float64(a, b, offs):
    """The product, with autograd's history, of groups that reach the end."""
    a, b = a.double(), b.double()
    if offs is None:
        return a @ b
    cuts = list(enumerate(itertools.starmap(slice, itertools.pairwise([0, *offs.tolist()]))))
    if b.ndim == 3:
        return torch.cat([a[cut] @ b[group] for group, cut in cuts])
    if a.ndim == 3:
        return torch.cat([a[group] @ b[:, cut] for group, cut in cuts], 1)
    return torch.stack([a[:, cut] @ b[cut] for _, cut in cuts])


def assert_rounds(result, exact, magnitude, roundings=1):
    """Within so many roundings to its type, and the error of sums in f32 of that magnitude."""
    kind = torch.finfo(result.dtype)
    bound = roundings * kind.eps * (exact.abs() + kind.tiny) + 2**-20 * magnitude
    assert result.shape == exact.shape
    assert ((result.double() - exact).abs() <= bound).all()
