"""torch.compile's back end on programs that are easy to get wrong."""

import concurrent.futures
import importlib.metadata

import pytest
import torch
from torch._dynamo.exc import BackendCompilerFailed
from torch._dynamo.testing import CompileCounter
from torch.autograd import forward_ad
from torch.nn import functional as nn

import matfuse.torch
from compiling import assert_matches, compiled, mlp
from matfuse.torch._compile.stretch import MOST_SETS_OF_FLOATS


def test_entry_point():
    (point,) = importlib.metadata.entry_points(group="torch_dynamo_backends", name="matfuse")
    assert point.load() is matfuse.torch.backend
    assert "matfuse" in torch.compiler.list_backends()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"packed": True}, "the option 'packed' is unknown"),
        ({"pack": "yes"}, "must be True or False"),
        ({"quantize": "int3"}, "int3"),
        ({"quantize": "int8", "pack": False}, "pack cannot be False"),
        ({"quantize": "int4", "group_size": -1}, "group_size"),
        ({"quantize_input": "int8"}, "quantize_input"),
        ({"quantize_embeddings": "int3"}, "quantize_embeddings"),
    ],
)
def test_bad_options(record, options, message):
    with pytest.raises(BackendCompilerFailed, match=message):
        compiled(mlp(), **options)(torch.randn(2, 16))


def test_unknown_operator_cuts_the_stretch(record):
    def function(x, w):
        return torch.cumprod(x @ w, 1).topk(4).values @ w

    x, w = torch.randn(3, 4), torch.randn(4, 4)
    assert_matches(compiled(function)(x, w), function(x, w))
    record.assert_ran_products()
    assert record.runs == 2
    assert {"cumprod", "topk"} <= record.left


def changes_input(x, w):
    before = x @ w
    x.mul_(2)
    return before, x @ w


def changes_input_through_a_view(x, w):
    y = x @ w
    x.t()[1:].add_(y[0])
    return y + x


def changes_input_by_a_flag(x, w):
    y = x @ w
    return y + nn.relu(x, 1), nn.leaky_relu(w, 0.5, True) @ y


def changes_input_that_was_not_copied(x, w):
    y = x @ w
    same = nn.dropout(x.contiguous().float().reshape(4, 4), training=False)
    same += y
    return same @ w


def changes_result_that_has_a_view(x, w):
    y = x @ w
    row = y[0]
    y.relu_()
    return row + 1, y


def changes_part_of_a_result(x, w):
    y = x @ w
    first, second = y.chunk(2)
    first += second
    y[3] = 7
    return y @ w


def changes_a_part_with_gaps(x, w):
    part = (x @ w)[:, :2].relu_()
    part.reshape(-1).zero_()
    return part


def changes_one_of_two_equal_results(x, w):
    first, second, copy = x @ w, x @ w, x.clone()
    first.neg_()
    copy.zero_()
    return first, second, copy


def changes_a_shape(x, w):
    y = x[:3] @ w
    z = y + 1
    y.t_().unsqueeze_(0)
    return y @ z


def writes_to_out(x, w):
    y = x @ w
    torch.add(y, w, out=x)
    return x @ w


def returns_views(x, w):
    y = x @ w
    return y, y.t(), y[1:, ::2], y.view(-1), y.expand(2, 4, 4), x, x[1], w.T, y.t().contiguous()


def returns_copies(x, w):
    y = x @ w
    return y, y.clone(), y * 1, y + 0, x.clone(), x.to(copy=True), torch.cat([x]), y.t().flatten()


def returns_other_layouts(x, w):
    y = (x @ w).view(1, 2, 2, 4)
    return (
        (y.permute(3, 1, 0, 2) + 1).relu(),
        y.clone(memory_format=torch.channels_last),
        y.transpose(1, 3).double(),
        (x.t() * 2).t().view(-1),
    )


def aliases(tensors):
    places = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return [(places.index(at), x.storage_offset()) for at, x in zip(places, tensors, strict=True)]


@pytest.mark.parametrize(
    "function",
    [
        changes_input,
        changes_input_through_a_view,
        changes_input_by_a_flag,
        changes_input_that_was_not_copied,
        changes_result_that_has_a_view,
        changes_part_of_a_result,
        changes_a_part_with_gaps,
        changes_one_of_two_equal_results,
        changes_a_shape,
        writes_to_out,
        returns_views,
        returns_copies,
        returns_other_layouts,
    ],
)
def test_changes_and_aliases_are_eager_modes(record, function):
    def observe(run):
        torch.manual_seed(1)
        inputs = torch.randn(4, 4), torch.randn(4, 4)
        results = run(*inputs)
        return [*inputs, *(results if isinstance(results, tuple) else [results])]

    ours, theirs = observe(compiled(function)), observe(function)
    assert_matches(ours, theirs)
    assert aliases(ours) == aliases(theirs)
    assert record.runs or function is changes_a_shape
    assert not record.fallbacks


def test_private_results_change_within_the_stretch(record):
    def function(x, w):
        y = nn.relu(x @ w, inplace=True)
        y += x
        return y.view(-1).mul_(2)

    x, w = torch.randn(4, 4), torch.randn(4, 4)
    assert_matches(compiled(function)(x, w), function(x, w))
    assert (record.runs, record.left) == (1, set())


def test_results_are_ordinary_tensors(record):
    fast, x = compiled(lambda x: (x @ x).t() + 1), torch.randn(4, 4)
    first, second = fast(x), fast(x)
    expected = second.clone()
    with torch.enable_grad():
        first.mul_(torch.ones(4, requires_grad=True)).sum().backward()
    first.detach().zero_()
    assert torch.equal(second, expected)
    assert second.resize_(100).shape == (100,)
    record.assert_ran_products()


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.t(),
        lambda x: x[:1].expand(4, 4),
        lambda x: x[1:, 1:],
        lambda x: x[:0],
        lambda x: torch.complex(x, x).conj().imag,
        lambda x: torch.complex(x, x),
        lambda x: x.as_subclass(Tagged),
    ],
    ids=["transposed", "expanded", "offset", "empty", "negated", "complex", "subclass"],
)
def test_unusual_inputs(record, make):
    def function(x, y):
        return x @ y.t() + 1

    x = make(torch.randn(4, 4))
    ours, theirs = compiled(function)(x, x), function(x, x)
    assert type(ours) is type(theirs)
    torch.testing.assert_close(ours, theirs)


def test_other_devices_stay_with_pytorch(record):
    x = torch.empty(4, 4, device="meta")
    assert compiled(lambda x: x @ x)(x).is_meta
    assert record.left == {"matmul"}


def test_graph_breaks(record):
    def function(x, w):
        y = x @ w
        if y.sum() > 0:
            return y.relu() @ w
        return y @ w.T

    fast, x, w = compiled(function, fullgraph=False), torch.rand(3, 4), torch.rand(4, 4)
    for each in (x, -x):
        assert_matches(fast(each, w), function(each, w))
    record.assert_ran_products()
    assert len(record.graphs) == 3


def test_sizes_and_numbers_that_depend_on_the_data(record):
    def function(x, w, scale):
        y = x @ w * scale.item()
        return y[y[:, 0] > 0] @ w, y[: (y[:, 1] > 0).sum().item()] + 1, y * y.max().item() @ w

    fast, w = compiled(function), torch.randn(4, 4)
    for scale in (2.0, -1.0, 0.0):
        arguments = torch.randn(9, 4), w, torch.tensor(scale)
        assert_matches(fast(*arguments), function(*arguments))
    assert record.runs
    assert not record.fallbacks


def test_size_marked_as_unbacked(record):
    def function(x, w):
        return (x @ w).relu()

    fast, w = compiled(function), torch.randn(4, 4)
    for rows in (5, 1, 0):
        x = torch.randn(rows, 4)
        torch._dynamo.decorators.mark_unbacked(x, 0)
        assert_matches(fast(x, w), function(x, w))
    assert not record.fallbacks


def test_arithmetic_on_sizes_adds_no_guard(record):
    def function(x, w, count):
        n = x.shape[0]
        y = x @ w
        halves = y[: n // 2] + y[n - n // 2 :]
        return (
            halves / n,
            y[n % 3] * count,
            torch.cat([y, y]).view(n, -1) + torch.arange(n)[:, None],
        )

    counter, w = CompileCounter(), torch.randn(4, 4)
    calls = [(torch.randn(n, 4), w, count) for n, count in [(7, 3), (8, -2), (30, 5), (5, 9)]]
    for arguments in calls:
        torch.compile(function, backend=counter, dynamic=True)(*arguments)
    fast = compiled(function, dynamic=True)
    for arguments in calls:
        assert_matches(fast(*arguments), function(*arguments))
    assert len(record.graphs) == counter.frame_count
    record.assert_ran_products()


def test_floats_that_keep_changing(record):
    def function(x, scale):
        return x @ x * scale

    fast, x = compiled(function, dynamic=True), torch.randn(4, 4)
    for step in range(MOST_SETS_OF_FLOATS + 3):
        assert_matches(fast(x, step + 0.5), function(x, step + 0.5))
    assert record.programs == MOST_SETS_OF_FLOATS
    assert record.fallbacks == 3


def test_dropout_of_zero_that_comes_with_each_call(record):
    def function(x, p):
        return nn.scaled_dot_product_attention(x, x, x, dropout_p=p)

    x = torch.randn(2, 3, 5, 4)
    assert_matches(compiled(function, dynamic=True)(x, 0.0), function(x, 0.0))
    record.assert_ran_products()


def test_random_operators_keep_their_order(record):
    def function(x):
        return nn.dropout(x @ x, 0.5) @ torch.randn(4, 4)

    fast, x = compiled(function), torch.randn(4, 4)
    torch.manual_seed(1)
    expected = function(x)
    torch.manual_seed(1)
    assert_matches(fast(x), expected)
    record.assert_ran_products()


@pytest.mark.parametrize("pack", [False, True])
def test_index_out_of_range_raises_pytorchs_error(record, pack):
    model = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.Linear(4, 4))
    fast, good = compiled(model, pack=pack), torch.tensor([0, 4])
    for index in (5, -1):
        with pytest.raises(IndexError, match="index out of range in self"):
            fast(torch.tensor([0, index]))
    assert_matches(fast(good), model(good))
    record.assert_ran_products()


def gradients(run, x, parameters):
    with torch.enable_grad():
        y = run(x)
        leaves = [each for each in (x, *parameters) if each.requires_grad]
        return y, torch.autograd.grad(y.sin().sum(), leaves)


@pytest.mark.parametrize("pack", [False, True])
def test_gradients(record, pack):
    model, x = mlp(), torch.randn(3, 16)
    fast = compiled(model, pack=pack)
    assert_matches(fast(x), model(x))
    for frozen, input_needs_one, runs in [(None, False, 0), (0, False, 1), (2, True, 0)]:
        if frozen is not None:
            model[frozen].requires_grad_(False)
        x.requires_grad_(input_needs_one)
        record.runs = 0
        assert_matches(*(gradients(run, x, model.parameters()) for run in (fast, model)))
        assert (record.runs, record.fallbacks) == (runs, 0)


def switches_gradients_off(x, w):
    with torch.no_grad():
        target = x @ w
    return x @ w * target


def detaches_a_used_result(x, w):
    y = x @ w
    z = y * 2
    y.detach_()
    return z + y


def compares_what_needs_a_gradient(x, w):
    y = x @ w
    return ((y > 0).float() @ x) * y


def checkpoints(x, w):
    return torch.utils.checkpoint.checkpoint(torch.mm, x @ x, w, use_reentrant=False)


@pytest.mark.parametrize(
    "function",
    [switches_gradients_off, detaches_a_used_result, compares_what_needs_a_gradient, checkpoints],
)
def test_gradients_of_packed_weights(record, function):
    x, w = torch.randn(4, 4), torch.nn.Parameter(torch.randn(4, 4))
    fast = compiled(function, pack=True, fullgraph=False)
    ours = gradients(lambda x: fast(x, w), x, [w])
    assert_matches(ours, gradients(lambda x: function(x, w), x, [w]))
    assert not record.fallbacks


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")  # PyTorch's own use of it
def test_forward_mode_gradients(record):
    layer, x, tangent = torch.nn.Linear(4, 4), torch.randn(3, 4), torch.randn(3, 4)
    fast = compiled(layer, pack=True)
    fast(x)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, tangent)
        assert_matches(*(tuple(forward_ad.unpack_dual(run(dual))) for run in (fast, layer)))


def test_transforms_and_branches(record):
    def function(x, w):
        y = torch.vmap(lambda row: row @ w)(x @ w)
        slope = torch.func.grad(lambda v: (v @ w).sin().sum())(y)
        return torch.cond(y.sum() > 0, lambda v: v @ w, lambda v: v + 1, (slope,)) @ w

    x, w = torch.randn(3, 4), torch.randn(4, 4)
    expected = torch.compile(function, backend="eager")(x, w)
    assert_matches(compiled(function)(x, w), expected)
    assert record.runs
    assert not record.fallbacks


def test_autocast_within_a_graph(record):
    def function(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            narrow = x @ w
        return narrow, x @ w

    x, w = torch.randn(3, 4), torch.randn(4, 4)
    ours, theirs = compiled(function)(x, w), function(x, w)
    assert_matches(ours[0], theirs[0], 2**-7)
    assert_matches(ours[1], theirs[1])
    record.assert_ran_products()


@pytest.mark.parametrize("pack", [False, True])
def test_threads(record, pack):
    model = mlp(64)
    fast = compiled(model, dynamic=True, pack=pack)
    inputs = [torch.randn(rows, 64) for rows in range(2, 60)]
    fast(inputs[0])

    @torch.no_grad()
    def run(x):
        if len(x) % 8 == 0:
            matfuse.torch.repack()
        return fast(x)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_matches(list(pool.map(run, inputs)), [model(x) for x in inputs])
    record.assert_ran_products()
