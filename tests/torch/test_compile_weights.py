"""Weights under torch.compile: changes to them, their packed copies, and quantisation."""

import copy
import functools
import gc
import resource
import weakref
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch._inductor.config

import matfuse as mf
import matfuse.torch
from compiling import assert_matches, compiled, error_of, mlp, randomize
from matfuse.torch._compile.weights import MOST_QUICK_CHANGES, QUIET_CALLS


def doubled(model):
    return {name: value * 2 for name, value in model.state_dict().items()}


def step(model, optimizer, **options):
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    optimizer(model.parameters(), lr=0.1, **options).step()


def add_to_data(model):
    model[0].weight.data += 0.1


def replace(model):
    model[0].weight = torch.nn.Parameter(model[0].weight * 2)


def swap(model):
    torch.utils.swap_tensors(model[0].weight, torch.nn.Parameter(model[0].weight * 2))


def load_by_swapping(model):
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        model.load_state_dict(doubled(model))
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)


def run_graph_into(out):
    graph = mf.Graph()
    graph.output(graph.input("x", out.shape) * 2)
    graph.run(out.clone(), out=[out])


def free_and_refill(model):
    """As sharded training does."""
    weight, storage = model[0].weight, model[0].weight.untyped_storage()
    values = weight * 2
    if storage.resizable():  # what torch.load gives is not
        storage.resize_(0).resize_(values.nbytes)
    weight.data.copy_(values)


def write_and_clone_lazily(model):
    torch._lazy_clone(model[0].weight.mul_(2))


CHANGES = {
    "mul_": lambda model: model[0].weight.mul_(2),
    "a bias": lambda model: model[0].bias.add_(1),
    "detach": lambda model: model[0].weight.detach().mul_(2),
    "data.mul_": lambda model: model[0].weight.data.mul_(2),
    "data +=": add_to_data,
    "one element": lambda model: model[0].weight.data.T[3].__setitem__(5, 9),
    "out=": lambda model: torch.mul(model[0].weight, 2, out=model[0].weight.data),
    "our out=": lambda model: mf.mul(model[0].weight, 2, out=model[0].weight.data),
    "our in-place operator": lambda model: mf.mul_(model[0].weight.data, 2),
    "our graph": lambda model: run_graph_into(model[0].weight.data),
    "in inference mode": torch.inference_mode()(add_to_data),
    "the storage": lambda model: model[0].bias.untyped_storage().fill_(0),
    "DLPack": lambda model: torch.from_dlpack(model[0].weight.detach()).mul_(2),
    "AdamW": lambda model: step(model, torch.optim.AdamW),
    "foreach AdamW": lambda model: step(model, torch.optim.AdamW, foreach=True),
    "fused AdamW": lambda model: step(model, torch.optim.AdamW, fused=True),
    "fused SGD": lambda model: step(model, torch.optim.SGD, fused=True),
    "load_state_dict": lambda model: model.load_state_dict(doubled(model)),
    "load by swapping": load_by_swapping,
    "assign": lambda model: model.load_state_dict(doubled(model), assign=True),
    "a new parameter": replace,
    "new data": lambda model: setattr(model[0].weight, "data", model[0].weight * 2),
    "swap_tensors": swap,
    "through bf16": lambda model: model.bfloat16().float(),
    "free and refill": free_and_refill,
    "a lazy clone after it": write_and_clone_lazily,
    "NumPy": lambda model: model[0].weight.detach().numpy().__imul__(2),
}


def count_packed(record):
    """How many weights the last graph's programs have packed."""
    (stretch,) = record.graphs[-1].stretches.values()
    return sum(node.packed for each in stretch._programs.values() for node in each.graph.nodes)


def by_safetensors(state, path):
    safetensors.torch.save_file(state, path)
    return safetensors.torch.load_file(path)


def by_torch_load(state, path, mmap=True):
    torch.save(state, path)
    return torch.load(path, mmap=mmap)


LOADERS = {
    "allocated": lambda state, path: state,
    "read": functools.partial(by_torch_load, mmap=False),
    "mapped by torch.load": by_torch_load,
    "mapped by safetensors": by_safetensors,
}


@pytest.mark.parametrize(
    ("pack", "loader"), [(False, "allocated"), *((True, name) for name in LOADERS)]
)
def test_changes_to_a_weight(record, tmp_path, pack, loader):
    x = torch.randn(3, 16)
    for number, (name, change) in enumerate(CHANGES.items(), 1):
        model = mlp()
        state = LOADERS[loader](model.state_dict(), tmp_path / str(number))
        model.load_state_dict(state, assign=True)
        del state
        fast = compiled(model, pack=pack)
        before = fast(x)
        change(model)
        assert error_of(before, model(x)) > 1e-4, name
        for _ in range(2):
            assert error_of(fast(x), model(x)) < 1e-5, name
        assert record.programs == (2 * number if pack else 1), name
        assert count_packed(record) == (2 if pack else 0), name
    record.assert_ran_products()
    assert len(record.graphs) == 1


def test_change_reaches_every_graph(record):
    model, inputs = mlp(), [torch.randn(3, 16), torch.randn(2, 3, 16)]
    calls = [functools.partial(compiled(model, pack=True), x) for x in inputs]
    for name in ("mul_", "new data", "data +=", "fused AdamW"):
        for call in calls:
            call()
        CHANGES[name](model)
        assert_matches([call() for call in calls], list(map(model, inputs)), 1e-5)
    record.assert_ran_products()


def test_weights_that_are_parts_of_one_vector(record):
    models, x = torch.nn.ModuleList([mlp(), mlp()]), torch.randn(3, 16)
    vector = torch.nn.utils.parameters_to_vector(models.parameters())
    torch.nn.utils.vector_to_parameters(vector, models.parameters())
    for _ in range(2):
        for model in [*models, *models]:
            assert_matches(compiled(model, pack=True)(x), model(x), 1e-5)
        vector.mul_(2)
    record.assert_ran_products()
    assert (record.programs, count_packed(record)) == (4, 4)


def test_models_that_share_their_data(record):
    models, x = [mlp(), mlp()], torch.randn(3, 16)
    for first, second in zip(*(model.parameters() for model in models), strict=True):
        second.data = first.mul_(2).data
    for _ in range(2):
        for model in models * 2:
            assert_matches(compiled(model, pack=True)(x), model(x), 1e-5)
        models[1][0].weight.mul_(2)
    assert record.programs == 2


@pytest.mark.usefixtures("process_group")
def test_collective(record):
    model, x = mlp(), torch.randn(3, 16)
    fast = compiled(model, pack=True)
    before = fast(x)
    torch.distributed.scatter(model[0].weight.data, [model[0].weight * 2])
    assert error_of(before, model(x)) > 1e-4
    assert_matches(fast(x), model(x), 1e-5)
    record.assert_ran_products()


def test_reading_a_weight_does_not_pack_it_again(record):
    model, x = mlp(), torch.randn(3, 16)
    fast, weight = compiled(model, pack=True), model[0].weight
    fast(x)
    model(x), copy.deepcopy(model), model.state_dict(), compiled(model)(x)
    mf.linear(x, weight), mf.pack(weight), mf.copy(torch._neg_view(weight))
    mf.Graph().constant(weight), torch._lazy_clone(weight)
    fast(x)
    assert record.programs == 2  # one is without pack


def test_write_that_pytorch_has_no_part_in_needs_repack(record):
    model, x = mlp(), torch.randn(3, 16)
    fast, array = compiled(model, pack=True), model[0].weight.detach().numpy()
    for arguments in [(fast,), ()]:
        fast(x)
        array *= 2
        matfuse.torch.repack(*arguments)
        assert_matches(fast(x), model(x), 1e-5)
    record.assert_ran_products()


def test_weight_that_keeps_changing_is_read_unpacked_until_it_rests(record):
    model, inputs = mlp(), [torch.randn(2, 3, 16), torch.randn(3, 16)]
    fast = compiled(model, pack=True)
    for _ in range(MOST_QUICK_CHANGES + 2 * QUIET_CALLS):
        model[0].weight.data.neg_()
        assert_matches(list(map(fast, inputs)), list(map(model, inputs)), 1e-5)
    assert (record.programs, count_packed(record)) == (2 * (MOST_QUICK_CHANGES + 1), 1)
    for _ in range(QUIET_CALLS):
        fast(inputs[1])
    assert count_packed(record) == 2
    model[0].weight.data.neg_()
    assert_matches(list(map(fast, inputs)), list(map(model, inputs)), 1e-5)
    record.assert_ran_products()


def test_mapped_weight_keeps_its_aliases_and_its_file(record, tmp_path):
    path, x = tmp_path / "weights", torch.randn(3, 8)
    whole = by_torch_load({"whole": torch.randn(2, 8, 8)}, path)["whole"]
    array, saved = whole.numpy(), whole.clone()
    weight, fast = torch.nn.Parameter(whole[1]), compiled(lambda x, w: x @ w, pack=True)
    fast(x, weight)
    whole.data.mul_(2)
    assert_matches(fast(x, weight), x @ saved[1] * 2)
    assert count_packed(record) == 1
    assert torch.equal(torch.tensor(array), saved)
    assert torch.equal(torch.load(path)["whole"], saved)
    del whole, array, weight
    assert str(path) not in Path("/proc/self/maps").read_text()


def in_shared_memory(path):
    tensor = torch.empty(8, 8).share_memory_()
    return tensor, tensor.numpy()


def in_a_shared_file(path):
    tensor = torch.from_file(str(path), shared=True, size=64).view(8, 8)
    return tensor, np.memmap(path, np.float32, "r+", shape=(8, 8))


def in_an_array(path):
    array = np.empty((8, 8), np.float32)
    return torch.from_numpy(array), array


def in_numpys_private_mapping(path):
    path.write_bytes(bytes(256))
    array = np.memmap(path, np.float32, "c", shape=(8, 8))
    return torch.from_numpy(array), array


@pytest.mark.parametrize(
    "make", [in_shared_memory, in_a_shared_file, in_an_array, in_numpys_private_mapping]
)
def test_weight_that_cannot_be_watched_is_read_unpacked(record, tmp_path, make):
    tensor, array = make(tmp_path / "weights")
    x, weights = torch.randn(3, 8), list(map(torch.nn.Parameter, (tensor, torch.eye(8))))
    fast = compiled(lambda x, w, v: (x @ w).relu() @ v, pack=True)
    for _ in range(3):
        array[:] = values = torch.randn(8, 8).numpy()
        weights[0].mul_(1)
        assert_matches(fast(x, *weights), (x @ torch.from_numpy(values)).relu())
    record.assert_ran_products()
    assert (record.programs, count_packed(record)) == (1, 1)


def test_pytorch_that_cannot_mark_memory(record, monkeypatch):
    model, x = mlp(), torch.randn(3, 16)
    fast = compiled(model, pack=True)
    fast(x)
    matfuse.torch.repack()
    monkeypatch.delattr(torch, "_lazy_clone")
    for _ in range(2):
        add_to_data(model)
        assert_matches(fast(x), model(x), 1e-5)
    record.assert_ran_products()
    assert count_packed(record) == 0


def test_weight_that_comes_to_be_shared(record):
    model, x = mlp(), torch.randn(3, 16)
    fast = compiled(model, pack=True)
    fast(x)
    array = model.share_memory()[0].weight.detach().numpy()
    for _ in range(2):
        array *= 2
        assert_matches(fast(x), model(x), 1e-5)
    record.assert_ran_products()
    assert count_packed(record) == 0


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("pack", [False, True])
def test_weights_at_odd_addresses(record, tmp_path, pack, mapped):
    models, x = [mlp(), mlp()], torch.randn(3, 16)
    for number, parameter in enumerate(models[1].parameters()):
        path, size = tmp_path / str(number), parameter.nbytes + 1
        path.write_bytes(b"0" + parameter.detach().numpy().tobytes())
        if mapped:
            odd = torch.empty(0).set_(torch.UntypedStorage.from_file(str(path), False, size)[1:])
        else:
            odd = torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.float32, offset=1)
        parameter.data = odd.view_as(parameter)
    for model in models:
        assert_matches(compiled(model, pack=pack)(x), model(x))
    record.assert_ran_products()
    assert models[1][0].weight.data_ptr() % 4 == (0 if mapped else 1)


def test_weight_that_is_transposed_where_it_lies(record):
    model, x = torch.nn.Linear(8, 8), torch.randn(3, 8)
    fast = compiled(model, pack=True)
    for _ in range(3):
        assert_matches(fast(x), model(x))
        model.weight.data = model.weight.data.t()
    record.assert_ran_products()


def test_weight_that_the_graph_changes(record):
    def function(x, w):
        before = x @ w
        w.mul_(2)
        return before, x @ w

    x, w = torch.randn(3, 8), torch.nn.Parameter(torch.randn(8, 8))
    fast, twin = compiled(function, pack=True), copy.deepcopy(w)
    for _ in range(2):
        assert_matches(fast(x, w), function(x, twin))
    record.assert_ran_products()


@pytest.mark.parametrize("pack", [False, True])
def test_second_instance(record, pack):
    models, x = [mlp(), mlp()], torch.randn(3, 16)
    for model in models * 2:
        assert_matches(compiled(model, pack=pack)(x), model(x))
    record.assert_ran_products()
    assert (len(record.graphs), record.programs) == (1, 2 if pack else 1)


@pytest.mark.parametrize("pack", [False, True])
def test_tied_weights(record, pack):
    model = torch.nn.Sequential(torch.nn.Embedding(9, 8), torch.nn.Linear(8, 9))
    model[1].weight = model[0].weight
    fast, words = compiled(model, pack=pack), torch.tensor([3, 8, 0])
    for _ in range(2):
        assert_matches(fast(words), model(words))
        model[0].weight.add_(1)
    record.assert_ran_products()


@pytest.mark.parametrize("pack", [False, True])
def test_frozen_graph(record, pack):
    model, x = mlp(), torch.randn(3, 16)
    fast = compiled(model, pack=pack)
    with torch._inductor.config.patch(freezing=True):  # as TORCHINDUCTOR_FREEZING=1 does
        for name in ("load_state_dict", "new data", "assign", "mul_"):
            assert_matches(fast(x), model(x))
            CHANGES[name](model)
    record.assert_ran_products()
    assert any(node.op == "get_attr" for node in record.graphs[0].module.graph.nodes)
    assert record.programs == (4 if pack else 2)


@pytest.mark.parametrize("pack", [False, True])
def test_inference_mode(record, pack):
    outside = mlp()
    with torch.inference_mode():
        x = torch.randn(3, 16)
        for model in (outside, mlp()):
            fast = compiled(model, pack=pack)
            assert fast(x).is_inference()
            model[0].weight.mul_(2)
            assert_matches(fast(x), model(x))
    record.assert_ran_products()


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


class Gated(torch.nn.Module):
    """Its two products are merged. Each weight is large enough to be unmapped when it is freed."""

    def __init__(self):
        super().__init__()
        self.gate, self.up = torch.nn.Linear(3072, 3072), torch.nn.Linear(3072, 3072)

    def forward(self, x):
        return self.gate(x).relu() * self.up(x)


def test_one_packed_copy_which_goes_with_the_model(record):
    compiled(mlp(), pack=True)(torch.randn(3, 16))  # so that Dynamo's own memory is not counted
    model = Gated()
    size = sum(parameter.nbytes for parameter in model.parameters())
    start = resident_bytes()
    fast = compiled(model, pack=True)
    for shape in [(1,), (2,), (5,), (2, 3)]:
        fast(torch.randn(*shape, 3072))
    assert len(record.graphs) == 4
    assert round((resident_bytes() - start) / size) == 1
    model.up.weight.mul_(2)
    fast(torch.randn(1, 3072))
    assert round((resident_bytes() - start) / size) == 1
    model.bfloat16()
    assert round(2 * (resident_bytes() - start) / size) == -1
    model.float()
    fast(torch.randn(1, 3072))
    weight = weakref.ref(model.up.weight)
    del model, fast
    assert round((resident_bytes() - start) / size) == -1
    assert weight() is None
    record.assert_ran_products()


def test_packed_copy_goes_though_the_old_weight_is_kept(record):
    model, x = mlp(), torch.randn(3, 16)
    fast, old = compiled(model, pack=True), model.state_dict()
    fast(x)
    CHANGES["new data"](model)
    fast(x)
    assert count_packed(record) == 2
    assert torch.equal(old["0.weight"] * 2, model[0].weight)


def test_explained_graph_keeps_its_weights(record):
    model, x = mlp(), torch.randn(3, 16)
    expected, memory = model(x), weakref.ref(model[0].bias.untyped_storage())
    (graph,) = matfuse.torch.explain(model, x, options={"pack": True}).graphs
    del model
    gc.collect()
    assert memory() is not None
    assert_matches(graph.run(x), [expected])
    del graph
    assert memory() is None


@pytest.mark.parametrize(
    ("options", "bits"),
    [
        ({"quantize": "bf16"}, 8),
        ({"quantize": "int8"}, 7),
        ({"quantize": "int8", "quantize_input": "int8"}, 6),
        ({"quantize": "int4"}, 3),
        ({"quantize": "int4", "quantize_input": "int8"}, 3),
        ({"quantize": "int4", "group_size": 64}, 3),
    ],
)
def test_quantize(record, options, bits):
    model, x = randomize(torch.nn.Linear(128, 40)), torch.randn(5, 128)
    fast = compiled(model, **options)
    for _ in range(2):
        # A weight's error is up to half of a step, which is 2 ** -bits of the largest.
        assert 2.0 ** -(bits + 5) < error_of(fast(x), model(x)) < 2.0**-bits
        model.weight.neg_()
    record.assert_ran_products()
    assert_matches(compiled(model, pack=True)(x), model(x), 1e-5)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_quantize_other_types(record, dtype):
    model, x = torch.nn.Linear(50, 7, dtype=dtype), torch.randn(5, 50, dtype=dtype)
    assert_matches(compiled(model, quantize="int8")(x), model(x), 2**-5)
    record.assert_ran_products()
