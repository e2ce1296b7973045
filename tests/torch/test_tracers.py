"""Tracers and forward-mode autograd get the right answer or an error, and never a constant."""

import concurrent.futures
import functools

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import matfuse as mf
import matfuse.torch
from compiling import compiled

pytestmark = [
    pytest.mark.filterwarnings("ignore:`torch.jit.* is deprecated"),
    pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace the builtin"),
]

ONES, THREES = torch.ones(2, 2), torch.full((2, 2), 3.0)


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def by_make_fx(function, **options):
    return make_fx(function, _allow_non_fake_inputs=True, **options)(ONES.clone())


def by_export(function, strict):
    return torch.export.export(Wrapped(function), (ONES.clone(),), strict=strict).module()


TRACERS = {
    "make_fx": by_make_fx,
    "fake make_fx": functools.partial(by_make_fx, tracing_mode="fake"),
    "symbolic make_fx": functools.partial(by_make_fx, tracing_mode="symbolic"),
    "make_fx before dispatch": functools.partial(by_make_fx, pre_dispatch=True),
    "export": functools.partial(by_export, strict=False),
}
if hasattr(torch.jit, "trace"):  # PyTorch 2.16 has none
    TRACERS["jit.trace"] = lambda function: torch.jit.trace(function, ONES.clone())


def make_graph():
    graph = mf.Graph()
    x = graph.input("x", (2, 2))
    graph.output(x @ x)
    return graph


def into_out(x):
    out = torch.zeros(2, 2)
    mf.mm(x, x, out=out)
    return out + x


GRAPH, PACKED = make_graph(), mf.pack(THREES)
CALLS = {  # each gives 21 for threes
    "an operator": lambda x: mf.mm(x, x) + x,
    "einsum": lambda x: mf.einsum("ij,jk", x, x) + x,
    "out": into_out,
    "a packed weight": lambda x: mf.linear(x, PACKED) + x,
    "@ with a packed weight": lambda x: x @ PACKED.T + x,
    "a graph": lambda x: GRAPH.run(x)[0] + x,
    "only out is a tensor": lambda x: mf.copy(THREES_ARRAY, out=x.clone()) * 7,
}
THREES_ARRAY = THREES.numpy().copy()


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_tracer_is_refused(tracer):
    for call in CALLS.values():
        with pytest.raises((RuntimeError, TypeError), match=r"a tensor under|__torch_dispatch__"):
            TRACERS[tracer](call)
        assert torch.equal(call(THREES), THREES * 7)


@pytest.mark.parametrize("mode", [FakeTensorMode, lambda: FlopCounterMode(display=False)])
def test_a_dispatch_mode_is_refused_on_its_own_thread(mode):
    with concurrent.futures.ThreadPoolExecutor(1) as pool, mode():
        with pytest.raises(RuntimeError, match=r"^mm: input is a tensor under a dispatch mode"):
            mf.mm(ONES, ONES)
        assert mf.mm(THREES_ARRAY, THREES_ARRAY).tolist() == [[18, 18]] * 2
        elsewhere = pool.submit(mf.mm, ONES, ONES).result()
    assert torch.equal(elsewhere, ONES * 2)


@torch.library.custom_op("matfuse_tests::square", mutates_args=())
def square(x: torch.Tensor) -> torch.Tensor:
    return mf.mm(x, x)


square.register_fake(torch.empty_like)


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_custom_operator_is_the_cure(tracer):
    assert torch.equal(TRACERS[tracer](lambda x: square(x) + x)(THREES), THREES * 7)


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "matfuse"])
def test_dynamo_leaves_a_call_out_of_its_graph(record, backend):
    for call in CALLS.values():
        fast = torch.compile(call, backend=backend)
        for x in (ONES, THREES):
            assert torch.equal(fast(x), call(x))


def test_dynamo_refuses_a_whole_graph(record):
    with pytest.raises(torch._dynamo.exc.Unsupported):
        by_export(CALLS["an operator"], strict=True)


def jvp(function):
    return lambda x: torch.func.jvp(function, (x,), (x,))


@pytest.mark.parametrize(
    "transform",
    [
        jvp,
        torch.func.jacfwd,
        torch.func.jacrev,
        torch.func.functionalize,
        lambda function: lambda x: torch.func.vmap(function)(x[None]),
        lambda function: lambda x: torch.func.linearize(function, x),
    ],
)
@pytest.mark.parametrize("call", ["an operator", "a graph"])
def test_a_function_transform_is_refused(transform, call):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=r"^(mm|run): (input|x) "):
        transform(CALLS[call])(ONES)


@pytest.mark.parametrize(
    "tracer", [name for name in TRACERS if name.startswith(("make_fx", "jit"))]
)
def test_a_tracer_sees_the_operators_of_a_stretch(record, tracer):
    forwards = []

    def backend(*arguments):
        forwards.append(matfuse.torch.backend(*arguments))
        return forwards[0]

    torch.compile(lambda x: x @ x + x, backend=backend)(ONES)
    assert torch.equal(TRACERS[tracer](lambda x: forwards[0](x)[0])(THREES), THREES * 7)


def tangent_by_block(product, x, w):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(product(forward_ad.make_dual(x, x), w)).tangent


def tangent_by_calls(product, x, w):
    forward_ad.enter_dual_level()
    tangent = forward_ad.unpack_dual(product(forward_ad.make_dual(x, x), w)).tangent
    forward_ad.exit_dual_level()
    return tangent


def tangent_of_the_weight(product, x, w):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(product(x, forward_ad.make_dual(w, w))).tangent


def tangent_by_jvp(product, x, w):
    return torch.func.jvp(lambda v: product(v, w), (x,), (x,))[1]


TANGENTS = [tangent_by_block, tangent_by_calls, tangent_of_the_weight, tangent_by_jvp]
X, W = torch.tensor([[2.0]]), torch.nn.Parameter(torch.tensor([[3.0]]))


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize("tangent", TANGENTS)
def test_a_tangent_inside_a_compiled_function(record, tangent, pack):
    fast = compiled(tangent, pack=pack, fullgraph=False)
    assert [fast(torch.matmul, X, W).item() for _ in range(2)] == [6, 6]


@pytest.mark.parametrize("tangent", TANGENTS)
def test_a_tangent_round_a_compiled_function(record, tangent):
    fast = compiled(lambda x, w: x @ w, pack=True, fullgraph=False)
    assert fast(X, W).item() == tangent(fast, X, W).item() == 6


@pytest.mark.parametrize("tangent", [tangent_by_block, tangent_by_jvp])
def test_a_direct_call_in_a_compiled_function_refuses_a_tangent(record, tangent):
    with pytest.raises(ValueError, match="mm: input has a forward-mode gradient"):
        compiled(tangent, fullgraph=False)(mf.mm, X, W)


def test_a_stretch_without_a_tangent_is_still_ours(record):
    with forward_ad.dual_level():
        assert compiled(lambda x, w: x @ w)(X, W).item() == 6
    record.assert_ran_products()
