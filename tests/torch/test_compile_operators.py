"""Every operator of the back end's table against eager mode, and the arguments that it declines."""

import pytest
import torch
from torch.nn import functional as nn

from compiling import assert_matches, compiled
from matfuse.torch._compile import grouped, modules
from matfuse.torch._compile.operators import OPERATORS

VIEWED = (2, 3, 2, 4)

# Each is a name in PyTorch, and its arguments, made from x and y of the shape (2, 3, 8).
ARGUMENTS = {
    "linear": lambda x, y: (x, y[0], y[1, :, 0]),
    "matmul bmm": lambda x, y: (x, y.mT),
    "mm": lambda x, y: (x[0], y[0].T),
    "mv": lambda x, y: (x[0], y[0, 0]),
    "addmm": lambda x, y: (y[1, :, 0], x[0], y[0].T),
    "baddbmm": lambda x, y: (y[..., :1], x, y.mT),
    "addmv": lambda x, y: (y[1, :, 0], x[0], y[0, 0]),
    "conv2d": lambda x, y: (x.view(1, 2, 4, 6), y.view(4, 2, 2, 3), y[0, 0, :4], (2, 3)),
    "scaled_dot_product_attention": lambda x, y: (x[None], y[None], y[None] + 1),
    "layer_norm": lambda x, y: (x, (8,), y[0, 0], y[0, 1], 0.1),
    "rms_norm": lambda x, y: (x, (3, 8), y[0], 0.1),
    "softmax sum mean amax unsqueeze flatten unbind": lambda x, y: (x, 1),
    "embedding": lambda x, y: ((x > 0).long(), y[0], 2),
    "add add_ iadd sub sub_ isub mul mul_ imul div div_ true_divide truediv itruediv "
    "minimum maximum eq ne lt le gt ge": lambda x, y: (x, y),
    "pow": lambda x, y: (x, 3),
    "relu relu_ relu6 silu mish hardswish hardsigmoid sigmoid sigmoid_ tanh tanh_ abs abs_ gelu "
    "leaky_relu hardtanh erf exp sin cos neg square clone contiguous float double half bfloat16 "
    "long int bool": lambda x, y: (x * 4,),
    "sqrt sqrt_ rsqrt log": lambda x, y: (x.abs(),),
    "where": lambda x, y: (x > 0, x, y),
    "and_ or_": lambda x, y: (x > 0, y > 0),
    "invert": lambda x, y: (x > 0,),
    "clamp clip": lambda x, y: (x, -0.5, 0.25),
    "masked_fill masked_fill_": lambda x, y: (x, y > 0, -2.0),
    "cat concat stack": lambda x, y: ([x, y], -2),
    "arange": lambda x, y: (2, 7),
    "tensor": lambda x, y: (1.5,),
    "to type": lambda x, y: (x, torch.float64),
    "type_as": lambda x, y: (x, y.double()),
    "dropout": lambda x, y: (x, 0.5, False),
    "view reshape": lambda x, y: (x, VIEWED),
    "view_as reshape_as": lambda x, y: (x, y.view(VIEWED)),
    "unflatten": lambda x, y: (x, 2, (2, 4)),
    "squeeze": lambda x, y: (x[:1],),
    "expand broadcast_to": lambda x, y: (x[:, :1], (2, 5, 8)),
    "expand_as": lambda x, y: (x[:, :1], y),
    "transpose": lambda x, y: (x, 0, -1),
    "permute": lambda x, y: (x, (-1, 0, 1)),
    "t numpy_T mT": lambda x, y: (x[0],),
    "getattr": lambda x, y: (x, "mT"),
    "getitem": lambda x, y: (x, (-1, None, ..., slice(1, None, 3))),
    "split": lambda x, y: (x, [3, 5], -1),
    "chunk": lambda x, y: (x, 3, 2),
}


def name_of(target):
    return target if isinstance(target, str) else target.__name__


def used(results):
    """A view is taken only if something in the stretch reads it."""
    return [x.clone() for x in (results if isinstance(results, tuple) else [results])]


def operands():
    return torch.randn(2, 3, 8), torch.randn(2, 3, 8), torch.eye(8)


def test_each_operator_has_arguments():
    # The rest are in test_compile_transformer.py and test_compile_grouped.py.
    targets = OPERATORS.keys() - modules.TABLE.keys() - grouped.TABLE.keys()
    assert set(map(name_of, targets)) == set(" ".join(ARGUMENTS).split())


@pytest.mark.parametrize("names", ARGUMENTS, ids=lambda names: names.split()[0])
def test_operator(record, names):
    targets = [target for target in OPERATORS if name_of(target) in names.split()]
    make = ARGUMENTS[names]

    def apply(x, y, identity):
        results = [x @ identity]
        for target in targets:
            first, *rest = make(x @ identity, y)
            if isinstance(target, str):
                results += used(getattr(first, target)(*rest))
            else:
                results += used(target(first, *rest))
        return results

    arguments = operands()
    assert_matches(compiled(apply)(*arguments), apply(*arguments), 1e-5)
    record.assert_ran_products()
    assert not record.left


def heads(x):
    return x.view(VIEWED).transpose(1, 2)


def spelled_out_attention(x, y, mask):
    return torch.softmax(x @ y.mT * 0.3 + mask, -1) @ y


def integers(x, dtype=torch.int64):
    return (x * 20).to(dtype)


# Whichever of the two runs these, the result must be eager mode's.
CORNERS = {
    "scales": lambda x, y: [
        torch.add(x, y, alpha=2),
        torch.sub(x, 3, alpha=0.5),
        torch.addmm(y[0, :, :3], x[0], y[0].T, beta=0.5, alpha=-2),
        torch.addmm(y[0, :, :3] / 0, x[0], y[0].T, beta=0),
        torch.addmm(y[0, :, :3], x[0] / 0, y[0].T, alpha=0),
    ],
    "numbers first": lambda x, y: [2 - x, 2 / x, 2**x, x > 0.5, True * x],
    "odd numbers": lambda x, y: [x * 1e39, x / 0, x * 0 / 0, x + 2**62, x * 1j.imag, x / 1e-42],
    "powers": lambda x, y: [x**0.5, x**-1, x**0, x**y, x**2.0, integers(x) ** 2],
    "rounding division": lambda x, y: [torch.div(x, y, rounding_mode="floor"), x // y],
    "integers": lambda x, y: [
        integers(x) / 3,
        integers(x) * 0.5,
        integers(x) > 0.5,
        integers(x).abs(),
        integers(x).relu(),
        integers(x).clamp(-3, 4),
        integers(x).clamp(max=2.5),
        integers(x).sigmoid(),
        integers(x) & 6,
        ~integers(x),
        integers(x) @ integers(y).mT,
        integers(x).masked_fill(y > 0, 2.5),
    ],
    "large integers": lambda x, y: [
        (integers(x) + 2**60).clamp(min=0),
        (integers(x) + 2**60).abs(),
        (integers(x) + 2**60) == 2**60,
        (integers(x) + 2**60).amax(1),
        torch.maximum(integers(x) + 2**60, integers(y)),
    ],
    "small integers": lambda x, y: [
        -integers(x.abs(), torch.uint8),
        integers(x, torch.int8) * 9,
        integers(x.abs(), torch.uint8) - 7,
        integers(x, torch.int8).sum(0),
    ],
    "truth values": lambda x, y: [
        (x > 0) + (y > 0),
        (x > 0) * 2,
        (x > 0) * 0.5,
        (x > 0) + True,
        (x > 0).sum(1),
        (x > 0).amax(1),
        (x > 0).square(),
        (x > 0).masked_fill(y > 0, 1),
        torch.add(x > 0, y > 0, alpha=0),
        torch.cat([x > 0, y]),
        torch.where(x > 0, 1, 0),
        torch.where(x > 0, 0.0, -torch.inf),
    ],
    "comparisons in the tensor's type": lambda x, y: [
        x * 0 + 0.1 == 0.1,
        x * 0 + 0.1 > 0.1,
        (x * 0 + 0.1).bfloat16() == 0.1,
        (x * 0 + 0.1).half() < 0.1,
    ],
    "not a number": lambda x, y: [
        x.log().relu(),
        x.log().clamp(0, 1),
        x.log().amax(-1),
        x.log().bool(),
        torch.minimum(x.log(), y),
        (x - torch.inf).softmax(-1),
    ],
    "bounds": lambda x, y: [x.clamp(1, -1), x.clamp(min=0), x.clamp(y), x.clamp(max=y)],
    "casts round": lambda x, y: [x.bfloat16().float() - x, x.long().float(), x.view(torch.int32)],
    "tensors of rank 0": lambda x, y: [
        x * torch.tensor(0.1, dtype=torch.float64),
        x[0, 0, 0] * torch.tensor(0.1, dtype=torch.float64),
        integers(x) * torch.tensor(0.1, dtype=torch.float64),
        x[0, 0, 0].sum(0),
        x[0, 0, 0].softmax(0),
        x[0, 0] @ y[0, 0],
    ],
    "reductions": lambda x, y: [
        x.sum(),
        x.sum((0, 1)),
        x.sum([]),
        x.mean([-1], True),
        x.mean(None),
        x.sum(1, dtype=torch.float64),
        x.softmax(0, torch.float64),
    ],
    "no elements": lambda x, y: [
        x[:0] @ y[0].T,
        x[..., :0] @ y[..., :0].mT,
        x[..., :0].sum(-1),
        x[..., :0].mean(-1),
        torch.cat([torch.tensor([]), x], 1),
        x[:, 2:1] + 1,
    ],
    "indices": lambda x, y: [x[[1, 0]] + 1, x[True] + 1, x[:, -9:9] + 1, x[(y > 0).long()] + 1],
    "ranges": lambda x, y: [torch.arange(0, 8, 2), torch.arange(0.5, 3), torch.arange(-3, 5) * x],
    "many parts": lambda x, y: [torch.cat([x + i for i in range(40)]), x.view([1] * 20 + [-1]) + 1],
    "names": lambda x, y: [
        torch.add(input=x, other=y),
        nn.linear(x, weight=y[0], bias=None),
        x.permute(dims=(2, 0, 1)) + 1,
        torch.cat(tensors=[x, y]),
        nn.gelu(x, approximate="tanh"),
    ],
    "norms": lambda x, y: [
        nn.layer_norm(x, (3, 8)),
        nn.layer_norm(x, (8,), None, y[0, 0]),
        nn.rms_norm(x * 1e-4, (8,)),
        nn.rms_norm(x.double() * 1e-8, (8,)),
    ],
    "convolutions": lambda x, y: [
        nn.conv2d(x.view(1, 2, 4, 6), y.view(4, 2, 2, 3)),
        nn.conv2d(x.view(1, 2, 3, 8), y.view(4, 2, 2, 3), stride=(2, 3)),
        nn.conv2d(x.view(1, 2, 4, 6), y.view(8, 1, 2, 3), stride=(2, 3), groups=2),
        nn.conv2d(x.view(2, 4, 6), y.view(4, 2, 2, 3), stride=(2, 3)),
    ],
    "attention": lambda x, y: [
        nn.scaled_dot_product_attention(x, y, y, scale=2.0),
        nn.scaled_dot_product_attention(x[:, :2], y, y, is_causal=True),
        nn.scaled_dot_product_attention(heads(x), heads(y), heads(y), y[0, :, :1] > 0),
        nn.scaled_dot_product_attention(heads(x), heads(y), heads(y), y[0, :, :3]),
        nn.scaled_dot_product_attention(x[None], y[None, :1], y[None, :1], enable_gqa=True),
        nn.scaled_dot_product_attention(x, y[:1], y[:1]),
        spelled_out_attention(x, y, (y[..., :1] > 0) * torch.finfo(torch.float32).min),
    ],
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_attention_keeps_a_float32_mask(record, dtype):
    def apply(x, mask):
        return nn.scaled_dot_product_attention(x, x, x, mask)

    x, mask = torch.randn(1, 2, 3, 4).to(dtype), torch.randn(3, 3) * 3 + 1e4
    assert_matches(compiled(apply)(x, mask), apply(x, mask), 2**-6)
    record.assert_ran_products()


@pytest.mark.parametrize("name", CORNERS)
def test_corner(record, name):
    corner = CORNERS[name]

    def apply(x, y, identity):
        return corner(x @ identity, y)

    arguments = operands()
    assert_matches(compiled(apply)(*arguments), apply(*arguments), 1e-5)
    assert record.runs
    assert not record.fallbacks


@pytest.mark.parametrize("rows", [2, 5000])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_what_stays_with_pytorch_does_not_follow_the_size(record, dtype, rows):
    def apply(x, w):
        y = x @ w
        return y**3, y.mean(-1), y.abs().pow(1.5), y.exp(), y.erf(), y.sin(), y.sum(-1), y.amax(0)

    x, w = torch.randn(rows, 4, dtype=dtype), torch.randn(4, 8, dtype=dtype) / 4
    assert_matches(compiled(apply)(x, w), apply(x, w), 1e-5)
    record.assert_ran_products()
    slower = {"pow", "exp", "erf", "sin", "sum", "amax"}
    assert record.left == (slower if dtype == torch.float64 else set())


@pytest.mark.parametrize("length", [7, 100, 5000])
def test_sums_are_no_less_accurate_than_eager_modes(record, length):
    def apply(x, identity):
        return (x @ identity).sum(0), (identity @ x.T).sum(1)

    x = torch.randn(length, 256)
    exact = x.double().sum(0)
    eager = min((sums - exact).norm() for sums in (x.sum(0), x.T.contiguous().sum(1)))
    for sums in compiled(apply)(x, torch.eye(256)):
        assert (sums - exact).norm() <= eager
    assert not record.left
