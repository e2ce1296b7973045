"""A converted layer's `weight`: every read gives its values, and no write is lost."""

import copy
import pickle

import accelerate
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from transformers.pytorch_utils import Conv1D

from converting import build, convert_with_twin, formats
from matfuse.torch import convert

LAYERS = {
    "Linear": (lambda: nn.Linear(12, 36), "weight"),
    "Conv1D": (lambda: Conv1D(12, 36), "weight"),
    "MultiheadAttention": (lambda: nn.MultiheadAttention(12, 2), "in_proj_weight"),
}
X = torch.linspace(-1, 1, 72)


@pytest.fixture(params=LAYERS)
def pair(request):
    """A packed weight of the shape (36, 12), and an ordinary one with its values."""
    torch.manual_seed(0)
    make, name = LAYERS[request.param]
    layer = make()
    twin = convert_with_twin(layer, quantize="int8")
    return getattr(layer, name), getattr(twin, name).requires_grad_(False)


VIEWS = [
    lambda w: w,
    lambda w: w.data,
    lambda w: w.detach(),
    lambda w: w.T,
    lambda w: w.cpu().float().contiguous(),
    lambda w: w.view(-1),
    lambda w: w.flatten()[5:40:3],
    lambda w: w.reshape(6, 6, 12).permute(2, 0, 1),
    lambda w: w[7],
    lambda w: w[7, 3],
    lambda w: w[12:24],
    lambda w: w[13:25, 2:],
    lambda w: w[:, -1],
    lambda w: w[None, 30:],
    lambda w: w.diagonal(),
    lambda w: w.chunk(3)[2],
    lambda w: w.unsafe_chunk(2)[1],
    lambda w: list(w)[-1],
    lambda w: w.as_strided((3, 3), (1, 25), 11),
    lambda w: w.view(torch.int32),
    lambda w: w[3:].view(torch.uint8)[:, 1:],
]
READS = [
    lambda w: (w.shape, w.stride(), w.dtype, w.device, w.numel(), len(w), w.is_contiguous()),
    lambda w: (isinstance(w, nn.Parameter), w.is_floating_point(), w.element_size()),
    lambda w: w[:0],
    lambda w: w.double(),
    lambda w: w.abs().max().item(),
    lambda w: w[[3, 1]],
    lambda w: w.T.reshape(-1),
    lambda w: torch.cat([w, w]),
    torch.zeros_like,
    lambda w: torch.empty(36, 12).copy_(w),
    lambda w: torch.linalg.matrix_norm(w, 2),
    lambda w: w.tolist(),
    lambda w: w.detach().numpy().tolist(),
    lambda w: np.asarray(w).tolist(),
    lambda w: f"{w[0, 0]:.3f}",
    lambda w: w.T @ w,
    lambda w: w @ X[:12],
    lambda w: X.view(2, 36) @ w,
    lambda w: X.view(6, 12) @ w.T,
    lambda w: X.view(6, 12) @ w[24:].T,
    lambda w: X.view(6, 12) @ w[1:13].T,
    lambda w: X.view(3, 2, 12).transpose(0, 1) @ w.T,
    lambda w: X.view(3, 2, 12).transpose(0, 1) @ w.view(2, 18, 12).mT,
    lambda w: X.view(2, 1, 36) @ w.expand(2, 36, 12),
    lambda w: functional.linear(w, w),
    lambda w: functional.linear(X[:12], w[0]),
    lambda w: functional.linear(X.view(2, 36), w.T, w[0]),
    lambda w: functional.linear(X.view(6, 12), weight=w, bias=X[:1]),
    lambda w: torch.addmm(X[:36], X.view(6, 12), w.T, beta=2, alpha=3),
    lambda w: torch.addmm(X[:6, None], X.view(6, 12), w.T),
    lambda w: torch.einsum("oi,bi->bo", w, X.view(6, 12)),
    lambda w: functional.embedding(torch.tensor([[35, 0], [12, 12]]), w, padding_idx=0),
    lambda w: functional.embedding(torch.tensor(11, dtype=torch.int32), w.T),
    lambda w: functional.embedding_bag(torch.tensor([[35, 0], [12, 12]]), w),
    lambda w: copy.deepcopy(w.T),
    lambda w: pickle.loads(pickle.dumps(w[3])),
]
WRITES = [
    lambda w: w.mul_(2),
    lambda w: w.zero_(),
    lambda w: w.__iadd__(1),
    lambda w: w.__setitem__(..., 77),
    lambda w: w.copy_(torch.ones_like(w)),
    lambda w: w.masked_fill_(w > 0, 1),
    lambda w: torch.add(w, 1, out=w),
    lambda w: torch._foreach_add_([w], 1),
    lambda w: setattr(w, "data", torch.ones_like(w)),
    lambda w: w.set_(torch.ones_like(w)),
    lambda w: w.unsqueeze_(0),
    lambda w: torch.empty(0, dtype=w.dtype).set_(w),
    torch.from_dlpack,
]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_reads_give_the_values(pair, mode):
    weight, twin = pair
    with mode():
        for view in VIEWS:
            ours, theirs = view(weight), view(twin)
            assert (ours.shape, ours.stride()) == (theirs.shape, theirs.stride())
            assert torch.equal(ours, theirs)
        for read in READS:
            ours, theirs = read(weight), read(twin)
            if isinstance(theirs, torch.Tensor):
                assert_close(ours, theirs)
            else:
                assert ours == theirs
    assert repr(twin[:2]) in repr(weight[:2])


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_write_through_any_view_raises(pair, mode):
    weight, twin = pair
    with mode():
        for view in VIEWS:
            for write in WRITES:
                with pytest.raises(RuntimeError, match=r"matfuse: .*packed"):
                    write(view(weight))
        with pytest.raises(RuntimeError, match="cannot be written"):
            nn.init.xavier_uniform_(weight)
        with pytest.raises(RuntimeError, match="cannot be written"):
            functional.embedding(torch.tensor([0]), weight, max_norm=0.01)
        with pytest.raises(ValueError, match="read-only"):
            weight.numpy()[0] = 1
    assert torch.equal(weight, twin)


def test_nothing_gets_a_pointer_to_memory_that_it_lacks(pair):
    weight, twin = pair
    with pytest.raises(RuntimeError, match="use its clone"):
        twin.data = weight.data
    for share in (torch.utils.dlpack.to_dlpack, lambda w: w.apply_(abs)):
        with pytest.raises(RuntimeError, match="data pointer"):
            share(weight)
    assert torch.equal(weight, twin)


def test_data_ptr_tells_weights_apart(pair):
    weight, _ = pair
    assert weight.data_ptr() == weight.data.data_ptr() != weight[1].data_ptr()
    assert weight.data_ptr() != copy.deepcopy(weight).data_ptr()


def test_a_write_that_changes_no_value_passes(pair):
    weight, twin = pair
    weight.copy_(twin)
    weight.data = weight.data.double()
    assert weight.parts[0].format == "int8"
    assert torch.equal(weight, twin.double())


def test_a_collective_may_read_it_and_not_change_it(pair, process_group):
    weight, twin = pair
    torch.distributed.broadcast(weight.data, 0)
    torch.distributed.all_gather(copies := [torch.empty_like(twin)], weight.data)
    assert torch.equal(copies[0], twin)
    with pytest.raises(RuntimeError, match="cannot be written"):
        torch.distributed.scatter(weight.data, [twin + 1])


@pytest.mark.parametrize("view", [lambda w: w.T, lambda w: w[:3]])
def test_a_view_may_be_a_layers_weight(view):
    layer = convert(nn.Linear(8, 8, bias=False), quantize="int8")
    expected = view(layer.weight).clone()
    layer.weight = nn.Parameter(view(layer.weight), requires_grad=False)
    assert torch.equal(layer.state_dict()["weight"], expected)
    layer.load_state_dict(layer.state_dict())
    with pytest.raises(RuntimeError, match="cannot be written"):
        layer.load_state_dict({"weight": expected + 1})
    assert_close(layer(torch.eye(8)), expected.T)
    assert torch.equal(convert(copy.copy(layer)).weight, expected)
    assert torch.equal(layer.bfloat16().weight, expected.bfloat16())


def test_accelerate_can_replace_it():
    layer = convert(nn.Linear(4, 3, bias=False), quantize="int8")
    accelerate.utils.set_module_tensor_to_device(layer, "weight", "cpu", torch.ones(3, 4))
    assert layer(torch.ones(4)).tolist() == [4] * 3


def test_a_move_reaches_all_else_that_a_layer_has():
    class Caching(nn.Linear):
        def _apply(self, fn):
            self.cache = fn(self.cache)
            return super()._apply(fn)

    layer = Caching(2, 2)
    layer.cache = torch.ones(1)
    nn.utils.parametrize.register_parametrization(convert(layer), "bias", nn.Tanh())
    layer.double()
    assert layer.cache.dtype == layer.bias.dtype == layer.weight.dtype == torch.float64
    assert formats(layer) == {"weight": "f64"}


def test_a_copy_of_the_values_can_be_written(pair):
    weight, twin = pair
    assert torch.equal(weight.clone().mul_(2), twin * 2)
    assert torch.equal(weight, twin)


def test_a_new_parameter_takes_effect():
    layer, x = convert(nn.Linear(4, 3, bias=False), quantize="int8"), torch.ones(4)
    assert torch.func.functional_call(layer, {"weight": torch.ones(3, 4)}, x).tolist() == [4] * 3
    layer.weight = nn.Parameter(torch.full((3, 4), 2.0))
    assert layer(x).tolist() == [8] * 3
    assert layer.state_dict()["weight"].dtype == torch.float32
    assert formats(convert(layer, quantize="int4")) == {"weight": "int4"}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("name", ["gpt2", "attention"])
def test_a_plain_model_changes_its_type_as_if_it_were_converted_afterwards(name, dtype):
    model, x = build(name)
    expected = convert(copy.deepcopy(model).to(dtype))
    convert(model).to(dtype)
    x = x.to(dtype) if x.is_floating_point() else x
    assert formats(model) == formats(expected)
    assert len(list(model.parameters())) == len(list(expected.parameters()))
    assert_close(model(x), expected(x), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_a_quantised_model_changes_its_type_and_keeps_its_weights(dtype):
    model, x = build("llama")
    twin = convert_with_twin(model, quantize="int4")
    head = model.model.lm_head.weight
    parts = head.parts
    model.to(dtype).share_memory()
    assert model.model.model.embed_tokens.weight is head
    assert (head.dtype, head.parts) == (dtype, parts)
    exact, theirs = twin(x), twin.to(dtype)(x)
    assert model(x).dtype == dtype
    assert torch.dist(model(x), exact) <= 1.5 * torch.dist(theirs, exact)


def test_another_device_gets_ordinary_weights():
    model, x = build("mlp")
    convert(model, quantize="int8").to("meta")
    assert not formats(model)
    assert model(x.to("meta")).shape == (3, 5, 5)
