"""Grouped products under torch.compile."""

import pytest
import torch
import transformers.integrations.moe  # noqa: F401, which registers its operator
from torch import nn

import matfuse as mf
from compiling import assert_matches, compiled
from grouping import CUTS, TYPES, aligned, operands

LENGTHS = [0, 1, 40, 0, 7]
SPELLINGS = {
    "functional": lambda a, b, offs: nn.functional.grouped_mm(a, b, offs=offs),
    "packet": lambda a, b, offs: torch.ops.aten._grouped_mm(a, b, offs, None),
    "overload": lambda a, b, offs: torch.ops.aten._grouped_mm.default(a, b, offs=offs),
    "fallback": lambda a, b, offs: torch.ops.transformers.grouped_mm_fallback(a, b, offs=offs),
}
BF16, STEP = torch.bfloat16, 2**-7


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_is_fused(record, spelling):
    def function(a, b, offs):
        return SPELLINGS[spelling](a, b, offs).relu() * 2

    given = operands("m", LENGTHS, BF16)
    assert_matches(compiled(function)(*given), function(*given), STEP)
    assert (record.runs, record.fallbacks, record.left) == (1, 0, set())
    (part,) = mf.torch.explain(function, *given).parts
    assert (part.runner, part.name, part.note) == ("matfuse", "grouped_mm", "relu, * 2")


@pytest.mark.parametrize("cut", CUTS)
def test_each_form_has_pytorchs_padded_rows(record, cut):
    def function(a, b, offs):
        return torch._grouped_mm(a, b, offs), torch._grouped_mm(a, b, offs) + 1

    given = operands(cut, [0, 1, 20], BF16, n=21)
    assert_matches(compiled(function)(*given), function(*given), STEP)
    assert (record.runs, record.fallbacks, record.left) == (1, 0, set())


@pytest.mark.parametrize("view", [lambda y: y, torch.t], ids=["itself", "transposed"])
@pytest.mark.parametrize(("width", "left"), [(24, set()), (21, {"add_"})])
def test_a_change_in_place_keeps_the_padding(record, view, width, left):
    def function(a, b, offs):
        return view(torch._grouped_mm(a, b, offs)).add_(1)

    given = operands("m", LENGTHS, BF16, n=width)
    assert_matches(compiled(function)(*given), function(*given), STEP)
    assert (record.runs, record.fallbacks, record.left) == (1, 0, left)


@pytest.mark.parametrize("dtype", [*TYPES, torch.float64], ids=str)
def test_the_fallback_at_any_size(record, dtype):
    fast = compiled(SPELLINGS["fallback"], dynamic=True)
    for lengths, rows in [([3, 0, 4], 7), ([0, 1, 2], 11)]:
        a, b, offs = operands("m", lengths, dtype, m=rows, n=21)
        expected = SPELLINGS["fallback"](a, b, offs.long())
        assert_matches(fast(a, b, offs.long()), expected, 4 * torch.finfo(dtype).eps)
    assert (len(record.graphs), record.runs, record.fallbacks) == (1, 2, 0)


@pytest.mark.parametrize("spelling", ["functional", "fallback"])
@pytest.mark.parametrize("ends", [[3, 5, 99], [5, 3, 8], [-2, 7, 8]], ids=str)
def test_offsets_that_only_pytorch_takes_are_left_to_it(record, spelling, ends):
    function, fast = SPELLINGS[spelling], compiled(SPELLINGS[spelling])
    a, b, offs = operands("m", [3, 2, 3], BF16)
    odd = torch.tensor(ends, dtype=torch.int32)
    assert torch.equal(fast(a, b, odd), function(a, b, odd))
    assert_matches(fast(a, b, offs), function(a, b, offs), STEP)
    assert record.runs == 1


def test_the_error_is_pytorchs(record):
    a, b, offs = operands("m", LENGTHS, torch.float32)
    with pytest.raises(RuntimeError, match="dtype"):
        compiled(SPELLINGS["fallback"])(a, b.half(), offs)


class Experts(nn.Module):
    def __init__(self, spelling, stack):
        super().__init__()
        self.multiply, self.stack = SPELLINGS[spelling], nn.Parameter(stack.mT.contiguous())

    def forward(self, x, offs):
        return self.multiply(x, self.stack.mT, offs)


@pytest.mark.parametrize(("spelling", "dtype"), [("functional", BF16), ("fallback", torch.float32)])
@pytest.mark.parametrize(
    "options",
    [{"quantize": "int8"}, {"quantize": "int4", "group_size": 64, "quantize_input": "int8"}],
    ids=str,
)
def test_the_options_reach_a_stack_and_follow_its_changes(record, spelling, dtype, options):
    x, stack, offs = operands("m", LENGTHS, dtype, k=64)
    model = Experts(spelling, stack)
    fast = compiled(model, **options)
    for _ in range(2):
        expected = mf.grouped_mm(x, mf.pack(model.stack.detach(), **options).mT, offs=offs)
        assert torch.equal(fast(x, offs), expected)
        model.stack.data[2].neg_()


@pytest.mark.parametrize(("spelling", "dtype"), [("functional", BF16), ("fallback", torch.float32)])
def test_a_stack_that_is_a_buffer_is_quantised(record, spelling, dtype):
    x, stack, offs = operands("m", LENGTHS, dtype)
    model = Experts(spelling, stack)
    del model.stack
    model.register_buffer("stack", stack.mT.contiguous())
    expected = mf.grouped_mm(x, mf.pack(model.stack, quantize="int8").mT, offs=offs)
    assert torch.equal(compiled(model, quantize="int8")(x, offs), expected)


@pytest.mark.parametrize(("spelling", "dtype"), [("functional", BF16), ("fallback", torch.float32)])
@pytest.mark.parametrize("options", [{}, {"pack": True}, {"quantize": "int8"}], ids=str)
def test_gradients_are_eager_modes(record, spelling, dtype, options):
    x, stack, offs = operands("m", LENGTHS, dtype)
    model, seed = Experts(spelling, stack), aligned(torch.randn(len(x), 24, dtype=dtype))
    wanted = x.requires_grad_(), model.stack
    with torch.enable_grad():
        ours, theirs = (
            torch.autograd.grad(each(x, offs), wanted, seed)
            for each in (compiled(model, **options), model)
        )
    assert_matches(ours, theirs, 0)
    assert record.runs == ("quantize" in options)
