"""PyTorch's grouped_mm beside ours, and under enable()."""

import random
from functools import partial

import pytest
import torch

import matfuse as mf
import matfuse.torch
from enabling import compare, on_our_kernels, pretend, watching
from grouping import CUTS, TYPES, aligned, assert_rounds, in_float64, operands

UNEVEN = [0, 1, 300, 0, 7, 1, 0]


@pytest.fixture(autouse=True)
def _on_any_cpu(monkeypatch):
    pretend(monkeypatch)
    torch.manual_seed(0)


def random_operands(rng, cut, dtype):
    lengths = [rng.choice([0, 0, 1, 1, 2, 9, 70]) for _ in range(rng.choice([1, 2, 5]))]
    sizes = {axis: rng.choice([1, 3, 8, 33]) for axis in "mnk" if axis != cut}
    return operands(cut, lengths, dtype, rng.choices([False, True], k=2), **sizes)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("cut", CUTS)
def test_pytorch_agrees_wherever_it_takes_the_input(cut, dtype):
    rng, agreed = random.Random(0), 0
    for _ in range(40):
        a, b, offs = random_operands(rng, cut, dtype)
        ours, magnitude = mf.grouped_mm(a, b, offs=offs), in_float64(a.abs(), b.abs(), offs)
        assert_rounds(ours, in_float64(a, b, offs), magnitude)
        try:
            theirs = torch._grouped_mm(a, b, offs)
        except RuntimeError:  # it may take a single row or column to lie the other way
            continue
        assert ours.dtype == theirs.dtype
        assert_rounds(ours, theirs.double(), magnitude, 2)
        agreed += 1
    assert agreed > 25


def random_call(cut, seed):
    """Mostly sound, with sums that are exact in any type, and with every element written."""
    rng = random.Random(seed)
    dtype = rng.choice(TYPES * 6 + [torch.float64])
    a, b, offs = random_operands(rng, cut, dtype)
    given = {"input": a.sign_(), "mat2": b.sign_(), "offs": offs}
    ends = torch.ones(len(a), dtype=torch.int32) if offs is None else offs
    oddities = [
        ("input", a.contiguous()),
        ("input", a[..., ::2, :]),
        ("input", a[None, None]),
        ("input", torch._neg_view(a)),
        ("mat2", b.mT.contiguous().mT),
        ("mat2", b.to(torch.float16)),
        ("mat2", b[..., :1, :].expand(b.shape) if b.numel() else b),
        ("offs", ends if offs is None else None),
        ("offs", ends.long()),
        ("offs", ends[None]),
        ("offs", ends.repeat_interleave(2)[::2]),
        ("offs", torch.cat([ends, ends[-1:]])),
        ("offs", ends + 1),
        ("offs", torch.cat([ends[-1:], ends[1:]])),
        ("bias", torch.ones(b.shape[-1], dtype=dtype)),
        ("out_dtype", rng.choice([dtype, torch.float32])),
    ]
    given.update(rng.choices(oddities, k=rng.choice([0, 1])))
    return partial(torch._grouped_mm, **given)


@pytest.mark.parametrize("cut", CUTS)
def test_results_strides_and_errors_are_pytorchs(cut):
    calls = (partial(random_call, cut, seed) for seed in range(80))
    assert 25 < sum(compare(call, by="matfuse::_grouped_mm") for call in calls) < 80


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("by_columns", [(False, False), (False, True), (True, True)], ids=str)
@pytest.mark.parametrize("cut", CUTS)
def test_gradients(cut, by_columns, dtype):
    a, b, offs = operands(cut, UNEVEN, dtype, by_columns)
    factors = a.requires_grad_(), b.requires_grad_()
    seed = aligned(torch.randn_like(in_float64(a, b, offs), dtype=dtype))
    with watching() as calls, matfuse.torch.enable():
        result = torch._grouped_mm(a, b, offs)
        ours = result, *torch.autograd.grad(result, factors, seed)
    assert (calls.taken, calls.left) == (["matfuse::_grouped_mm"] * 3, [])

    def exactly(change):
        a, b = (change(each.detach().double()).requires_grad_() for each in factors)
        result = in_float64(a, b, offs)
        return result, *torch.autograd.grad(result, (a, b), change(seed.double()))

    for each in zip(ours, exactly(torch.positive), exactly(torch.abs), strict=True):
        assert_rounds(*each)


def test_rows_of_no_group_are_zeros():
    a, b, offs = operands("m", [2, 1], torch.float32, m=6)
    with on_our_kernels():
        assert not torch._grouped_mm(a, b, offs)[3:].any()


@pytest.mark.parametrize(
    ("strengths", "cut", "lengths", "by_columns", "taken"),
    [
        (["bf16_dots"], "m", [1, 3], True, True),
        (["bf16_dots"], "m", [1, 3], False, True),
        (["bf16_dots"], "k", [1, 3], False, False),
        ([], "k", [1, 3], False, True),
        (["matrix_units"], "m", [1, 3], True, False),
    ],
)
def test_what_pytorch_does_sooner_is_left(monkeypatch, strengths, cut, lengths, by_columns, taken):
    pretend(monkeypatch, *strengths)
    sizes = {axis: 1024 for axis in "mnk" if axis != cut}
    given = operands(cut, lengths, torch.bfloat16, (False, by_columns), **sizes)
    with watching() as calls, matfuse.torch.enable():
        torch._grouped_mm(*given)
    assert ("matfuse::_grouped_mm" in calls.taken) == taken
