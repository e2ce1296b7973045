"""Under enable(), a call gives what PyTorch's own kernel would: results, errors and warnings."""

import math
import random
import re
from functools import partial

import pytest
import torch

import matfuse.torch
from enabling import compare, on_our_kernels, watching
from matfuse.torch._enable.registration import FORMS

aten = torch.ops.aten
attend = aten._scaled_dot_product_flash_attention_for_cpu
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2

# Of the operands, and of the result.
SHAPES = {
    "mm": ("mk", "kn", "mn"),
    "bmm": ("bmk", "bkn", "bmn"),
    "addmm": ("mn", "mk", "kn", "mn"),
    "_addmm_activation": ("mn", "mk", "kn", "mn"),
    "baddbmm": ("bmn", "bmk", "bkn", "bmn"),
    "addbmm": ("mn", "bmk", "bkn", "mn"),
    "addmv": ("m", "mk", "k", "m"),
    "_int_mm": ("mk", "kn", "mn"),
}
TYPES = [
    *(torch.float32, torch.float64, torch.bfloat16, torch.float16),
    *(torch.complex64, torch.complex128, torch.int8, torch.uint8, torch.int16, torch.int32),
    torch.int64,
]
LAYOUTS = [
    lambda x: x,
    lambda x: x.mT.contiguous().mT if x.ndim > 1 else x,
    lambda x: torch.stack([x, x], -1)[..., 1],
    lambda x: x.conj(),
    torch._neg_view,
]
SCALARS = [0, 1, 2, -1, 0.0, 0.5, -2.0, 1j, True, 2**70, 1e300, 1e-300, math.inf]


def small(*shape, dtype=torch.float32):
    """Values whose products and sums are exact in any type."""
    values = torch.randint(-1, 2, shape).to(dtype)
    return values + 1j * values.roll(1) if dtype.is_complex else values


def operator_of(form):
    return getattr(torch.Tensor if form.endswith("_") else torch, form.removesuffix(".out"))


def random_call(form, seed):
    """Mostly sound. Now and then a size, a rank, a type or a scalar is odd."""
    rng = random.Random(seed)
    name = form.removesuffix(".out").removesuffix("_")
    sizes = {letter: rng.choice([1, 2, 3, 4] * 6 + [0]) for letter in "bmkn"}
    dtype = torch.int8 if name == "_int_mm" else rng.choice(TYPES)

    def tensor(letters, dtype, broadcasts=False):
        shape = [sizes[letter] for letter in letters]
        if broadcasts and rng.random() < 0.4:
            shape = [rng.choice([1, size]) for size in shape][rng.randrange(len(shape) + 1) :]
        if rng.random() < 0.06:
            shape = rng.choice([[1, *shape], shape[1:], [5, *shape[1:]], [*shape[:-1], 1]])
        if rng.random() < 0.04:
            dtype = rng.choice([*TYPES, torch.bool])
        return rng.choice(LAYOUTS[: 3 if dtype == torch.bool else None])(small(*shape, dtype=dtype))

    *operands, result = SHAPES[name]
    adds = len(operands) == 3
    arguments = [tensor(each, dtype, adds and i == 0) for i, each in enumerate(operands)]
    options = {key: rng.choice(SCALARS) for key in ("beta", "alpha") if adds and rng.random() < 0.3}
    if name == "_addmm_activation":
        options["use_gelu"] = rng.random() < 0.5
    if form.endswith(".out"):
        out = tensor(result, torch.int32 if name == "_int_mm" else dtype)
        addend = arguments[0] if adds and arguments[0].shape == out.shape else out
        options["out"] = rng.choice([out, out, addend, out.new_empty(0)])
    return partial(operator_of(form), *arguments, **options)


@pytest.mark.parametrize("form", [form for form in FORMS if not re.search("scaled|grouped", form)])
def test_random_calls(form):
    taken = [compare(partial(random_call, form, seed)) for seed in range(100)]
    assert 10 < sum(taken) < 100


def random_scaled_call(seed):
    rng = random.Random(seed)
    m, k, n = (rng.choice([1, 3, 16]) for _ in range(3))
    left = rng.choice(LAYOUTS[:3])(small(m, k)).to(rng.choice([E4M3, E5M2] * 9 + [torch.int8]))
    right = rng.choice(LAYOUTS[:3])(small(k, n)).to(rng.choice([E4M3, E5M2]))
    shapes = [((), ()), ((1,), (1, 1)), ((m, 1), (1, n))] * 3 + [((m, 1), ()), ((m,), (n,))]
    scales = [2 ** small(*shape) * rng.choice([1, 1, 256]) for shape in rng.choice(shapes)]
    types = [torch.float32, torch.bfloat16, torch.float16] * 2 + [E4M3, E5M2, torch.float64]
    options = {
        "bias": small(*rng.choice([(n,)] * 5 + [(1, n), (1,)]), dtype=rng.choice(types)),
        "out_dtype": rng.choice(types),
        "use_fast_accum": True,
        "out": small(*rng.choice([(m, n), (0,), (m, n + 1)]), dtype=rng.choice(types)),
    }
    options = {key: value for key, value in options.items() if rng.random() < 0.5}
    if rng.random() < 0.1:
        options["scale_result"] = torch.tensor(2.0)
    return partial(torch._scaled_mm, left, right, *scales, **options)


def test_random_scaled_products():
    assert 50 < sum(compare(partial(random_scaled_call, seed)) for seed in range(250)) < 250


def random_attention(seed):
    rng = random.Random(seed)
    batch, heads, queries, keys, depth = (rng.choice([1, 2, 5]) for _ in range(5))
    dtype = rng.choice([torch.float32] * 4 + [torch.float64])

    def tensor(*shape):
        order = [*rng.sample(range(3), 3), 3]
        values = torch.randn([shape[axis] for axis in order], dtype=dtype)
        values = values.repeat(1, 1, 1, 2)[..., :depth] if rng.random() < 0.3 else values
        return values.permute(sorted(range(4), key=order.__getitem__))

    group = rng.choice([1, 1, 3])
    tensors = [tensor(batch, heads * group, queries, depth)]
    tensors += [tensor(batch, heads, keys, depth) for _ in range(2)]
    scores = [rng.choice([1, size]) for size in (batch, heads * group, queries, keys)]
    mask = torch.randn(scores[rng.choice([0, 0, 0, 2, 2, 1]) :], dtype=dtype)
    mask[mask < -0.3] = rng.choice([-math.inf, torch.finfo(torch.float32).min])
    options = {
        "attn_mask": rng.choice([mask] * 9 + [mask > 0]),
        "is_causal": True,
        "scale": rng.choice([0.3, 2.0, 0.3, 2.0, 0.0, -1.0]),
        "dropout_p": rng.choice([0.0] * 9 + [0.5]),
    }
    return partial(attend, *tensors, **{k: v for k, v in options.items() if rng.random() < 0.5})


def test_random_attention():
    assert 100 < sum(compare(partial(random_attention, seed)) for seed in range(250)) < 250


def test_a_query_that_sees_no_key_has_finite_gradients():
    def gradients():
        torch.manual_seed(0)
        tensors = [torch.randn(1, 2, 3, 4, requires_grad=True) for _ in range(3)]
        mask = torch.tensor([[True, False, True], [False] * 3, [True] * 3])
        result = torch.nn.functional.scaled_dot_product_attention(*tensors, attn_mask=mask)
        return result, *torch.autograd.grad(result.sum(), tensors)

    with on_our_kernels():
        found = gradients()
    torch.testing.assert_close(found, gradients())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_hugely_negative_scores_keep_their_gradients(dtype):
    torch.manual_seed(0)
    query, key = torch.rand(1, 1, 5, 20) * 1e4, torch.rand(1, 1, 9, 20) * -1e4
    value = torch.randn(1, 1, 9, 20, dtype=dtype, requires_grad=True)
    with matfuse.torch.enable():
        result = torch.nn.functional.scaled_dot_product_attention(
            query.to(dtype), key.to(dtype), value
        )
    result.sum().backward()
    assert value.grad.sum().item() == pytest.approx(5 * 20)


def test_huge_scores_keep_their_gradients():
    """The backward pass finds the scores again, and must find the largest to be the same."""
    torch.manual_seed(0)
    query, key = (1e5 * torch.randn(1, 1, 30, 300) for _ in range(2))
    value = torch.randn(1, 1, 30, 300, requires_grad=True)
    with matfuse.torch.enable():
        attend(query, key, value, scale=0.25)[0].sum().backward()
    assert value.grad.sum() == pytest.approx(30 * 300)


@pytest.mark.parametrize("size", [2, 40])
@pytest.mark.parametrize("name", ["addmm", "baddbmm", "addbmm", "addmv"])
def test_a_zero_scalar_beside_nan(name, size):
    def make(spoiled, **options):
        tensors = [small(*[size] * len(letters)) for letters in SHAPES[name][:3]]
        tensors[spoiled].fill_(math.nan)
        return partial(getattr(torch, name), *tensors, **options)

    assert compare(partial(make, 0, beta=0))
    assert not compare(partial(make, 1, alpha=0))


def test_an_out_that_overlaps_is_left_to_pytorch():
    def factor():
        x = small(4, 4)
        return partial(torch.mm, x, small(4, 4), out=x)

    def addend():
        x = small(5, 4)
        return partial(torch.addmm, x[:4], small(4, 4), small(4, 4), out=x[1:])

    def itself():
        return partial(torch.addmm, *small(3, 4, 4), out=small(1, 4).expand(4, 4))

    assert not compare(factor)
    assert not compare(addend)
    compare(itself)


def test_resizing_an_out_may_move_the_inputs():
    def make():
        memory = small(32)
        return partial(torch.mm, memory[:16].view(4, 4), memory[16:].view(4, 4), out=memory[32:])

    assert compare(make)


def test_an_out_that_cannot_be_resized():
    def make():
        out = torch.frombuffer(bytearray(4), dtype=torch.float32)[:0]
        return partial(torch.mm, small(4, 4), small(4, 4), out=out)

    assert not compare(make)


def misaligned(x):
    moved = torch.frombuffer(bytearray(x.nbytes + 1), dtype=x.dtype, offset=1)
    return moved.view(x.shape).copy_(x)


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize(
    ("change", "taken"),
    [
        (torch.nn.Parameter, True),
        (lambda x: x.as_subclass(Subclass), True),
        (lambda x: x[:1].expand(8, 8), True),
        (lambda x: x.share_memory_(), True),
        (lambda x: torch._efficientzerotensor(x.shape), True),
        (lambda x: x.to_sparse(), False),
        (misaligned, False),
    ],
)
def test_kinds_of_tensor(change, taken):
    assert (
        compare(lambda: partial(torch.addmm, small(8), change(small(8, 8)), small(8, 8))) == taken
    )


def test_a_misaligned_layer_is_copied_if_it_has_many_rows_to_serve():
    def make(rows):
        weight = misaligned(small(20, 40))[:, 3:33].T
        return partial(torch.addmm, misaligned(small(20)), small(rows, 30), weight)

    assert compare(partial(make, 100))
    assert not compare(partial(make, 4))


def test_a_result_too_large_for_memory():
    for size in (2**25, 2**31):
        column = torch.ones(1, 1).expand(size, 1)
        with matfuse.torch.enable(), pytest.raises(RuntimeError, match=r"allocate|overflow"):
            torch.mm(column, column.T)


def test_inference_mode_and_autocast():
    def make():
        return partial(torch.nn.functional.linear, small(3, 4), small(5, 4), small(5))

    with torch.inference_mode():
        assert compare(make)
    with torch.autocast("cpu", torch.bfloat16):
        assert compare(make)


def test_autograd_notices_a_write_to_what_it_saved():
    x, y = torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)
    with on_our_kernels():
        result = x @ y
        y.addmm_(x.detach(), x.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_result_can_be_resized():
    with on_our_kernels():
        result = torch.ones(2, 2) @ torch.ones(2, 2)
    assert result.resize_(1000)[:4].tolist() == [2] * 4


def test_only_a_write_clears_the_copy_on_write_mark():
    tensors = [torch.ones(1, 1, 2, 2) for _ in range(3)]
    clones = list(map(torch._lazy_clone, tensors))
    a, b, out = (each[0, 0] for each in tensors)
    with on_our_kernels():
        attend(*tensors)
        torch.addmm(a, a, b, out=out)
    assert list(map(torch._C._is_cow_tensor, tensors)) == [True, True, False]
    assert (out.sum(), clones[2].sum()) == (12, 4)


def test_flushing_subnormal_numbers():
    tiny, ones = torch.full((200, 200), 1e-42), torch.ones(200, 200)
    try:
        with on_our_kernels():
            kept = tiny @ ones
            assert torch.set_flush_denormal(True)
            flushed = tiny @ ones
    finally:
        torch.set_flush_denormal(False)
    assert kept.all()
    assert not flushed.any()


def test_transforms_and_tracers():
    def function(x, w):
        return torch.nn.functional.linear(x, w).tanh().sum()

    class Module(torch.nn.Module):
        def forward(self, x, w):
            return function(x, w)

    x, w = small(3, 2, 4), small(5, 4)
    per_sample = torch.func.vmap(torch.func.grad(function, 1), (0, None))
    expected = per_sample(x, w), function(x, w)
    with matfuse.torch.enable():
        exported = torch.export.export(Module(), (x * 0, w)).module()
        traced = torch.fx.experimental.proxy_tensor.make_fx(function)(x * 0, w)
    with watching() as calls, matfuse.torch.enable():
        found = per_sample(x, w), exported(x, w), traced(x, w)
    assert len(calls.taken) >= 4
    torch.testing.assert_close(found, (*expected, expected[1]))


def test_a_dispatch_mode_sees_what_it_would_have():
    class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            seen.append(function)
            return function(*arguments, **options or {})

    x, out, seen = small(1, 1, 2, 2), torch.empty(0), []
    matrix = x[0, 0]
    with watching() as calls, matfuse.torch.enable(), Recorder():
        attend(x, x, x)
        torch.mm(matrix, matrix, out=out)
    assert seen == [attend.default, aten.mm.out]
    assert len(calls.taken) == 2


@pytest.mark.parametrize("backend", ["inductor", matfuse.torch.backend])
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_compiled_training(backend):
    def step(function):
        result = function(x, w)
        return result, *torch.autograd.grad(result, (x, w), torch.ones_like(result))

    def function(x, w):
        return x @ w @ w

    x, w = small(8, 8).requires_grad_(), small(8, 8).requires_grad_()
    with matfuse.torch.enable():
        compiled = torch.compile(function, backend=backend, fullgraph=True)
        step(compiled)
    with on_our_kernels():
        found = step(compiled)
    torch.testing.assert_close(found, step(function))


@pytest.mark.parametrize("training", [False, True])
def test_a_transformer_layer(training):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, 0, "gelu", batch_first=True)
    x = torch.randn(2, 9, 32)

    def run():
        with torch.set_grad_enabled(training):
            y = layer.train(training)(x)
        return y, *(torch.autograd.grad((y * x).sum(), layer.parameters()) if training else ())

    with watching() as calls, matfuse.torch.enable():
        found = run()
    assert "matfuse::mm" in calls.taken
    assert training or "matfuse::_addmm_activation" in calls.taken
    torch.testing.assert_close(found, run(), rtol=1e-4, atol=1e-5)
