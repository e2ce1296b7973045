"""Gives a model's linear layers and experts packed weights, in place of their own."""

from __future__ import annotations

import collections
import itertools
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn

from matfuse._native import PackedWeight
from matfuse.torch._embeddings import embedding_of, may_have_embedding
from matfuse.torch._experts import STACKS, find_routers, has_stacks, has_transposed_stacks
from matfuse.torch._packed.layer import packed_class
from matfuse.torch._packed.recipe import PACKED_TYPES, Recipe
from matfuse.torch._packed.state import Entry
from matfuse.torch._packed.store import is_quantized
from matfuse.torch._packed.tensor import PackedTensor, make_weight
from matfuse.torch._storage import Mover, address_of, trim_heap

_Model = TypeVar("_Model", bound=nn.Module)


class _Kind(NamedTuple):
    weights: Mapping[str, int]  # the parts of each: the layer also multiplies by any one of them
    is_transposed: bool = False
    ndim: int = 2


_PROJECTIONS = {"in_proj_weight": 3, "q_proj_weight": 1, "k_proj_weight": 1, "v_proj_weight": 1}
# By module and class. If the module has not been imported, no model has such a layer.
_KINDS = {
    ("torch.nn", "Linear"): _Kind({"weight": 1}),
    ("torch.nn", "MultiheadAttention"): _Kind(_PROJECTIONS),
    ("transformers.pytorch_utils", "Conv1D"): _Kind({"weight": 1}, is_transposed=True),
}


def kind_of(module: nn.Module) -> _Kind | None:
    for (source, name), kind in _KINDS.items():
        if isinstance(module, getattr(sys.modules.get(source), name, ())):
            return kind
    if has_stacks(module):
        return _Kind(dict.fromkeys(STACKS, 1), has_transposed_stacks(module), ndim=3)
    return None


class _Place(NamedTuple):
    """Where a parameter is. It does not hold that, which is freed as soon as it is replaced."""

    module: nn.Module
    name: str

    @property
    def weight(self) -> Any:
        return self.module._parameters[self.name]

    def put(self, weight: PackedTensor) -> None:
        self.module.__class__ = packed_class(self.module.__class__)
        self.module._parameters[self.name] = weight


def _has_memory(tensor: torch.Tensor) -> bool:
    is_plain = (
        type(tensor) in (torch.Tensor, nn.Parameter, Entry) and tensor.layout == torch.strided
    )
    return is_plain and tensor.is_cpu and tensor.numel() > 0


def _identify(weight: torch.Tensor) -> Hashable:
    """Tied weights are one parameter, or two on the same memory."""
    if _has_memory(weight):
        return address_of(weight), weight.dtype, weight.shape, weight.stride()
    return id(weight)


def _find_places(modules: Iterable[nn.Module]) -> dict[Hashable, list[_Place]]:
    places = collections.defaultdict(list)
    for module in modules:
        for name, weight in module.named_parameters(recurse=False, remove_duplicate=False):
            places[_identify(weight)].append(_Place(module, name))
    return places


def _close_fast_paths(model: nn.Module) -> None:
    """nn.TransformerEncoder's would unpack the weights, and reads masks in a way of its own.

    Eager mode leaves it for any subclass of Tensor, but Dynamo does not.
    """
    for module in model.modules():
        is_encoder = isinstance(module, nn.TransformerEncoder | nn.TransformerEncoderLayer)
        if is_encoder and any(isinstance(each, PackedTensor) for each in module.parameters()):
            is_layer = isinstance(module, nn.TransformerEncoderLayer)
            setattr(module, "activation_relu_or_gelu" if is_layer else "use_nested_tensor", False)


def _keep_own_names(model: nn.Module) -> None:
    """save_pretrained() would restore a checkpoint's names, and cut stacks and bytes to suit."""
    for module in model.modules():
        if hasattr(module, "save_pretrained") and any(
            isinstance(each, PackedTensor) and (each.dense.groups or is_quantized(each.parts[0]))
            for each in module.parameters()
        ):
            module._weight_conversions = []


def install(model: nn.Module, weights: Mapping[str, PackedWeight]) -> None:
    """Put packed weights, whose last axes are outputs and inputs, in place of named parameters."""
    places = _find_places(model.modules())
    ties = [places[_identify(model.get_parameter(name))] for name in weights]
    for (name, packed), tied in zip(weights.items(), ties, strict=True):
        kind = kind_of(model.get_submodule(name.rpartition(".")[0]))
        weight = make_weight([packed], tied[0].weight.dtype, bool(kind and kind.is_transposed))
        for place in tied:
            place.put(weight)
    _close_fast_paths(model)
    _keep_own_names(model)


def _find_kept(model: nn.Module, keep: str | Iterable[str] | None) -> set[nn.Module]:
    modules = dict(model.named_modules(remove_duplicate=False))
    kept = []
    for name in [keep] if isinstance(keep, str) else keep or ():
        if not isinstance(name, str):
            raise TypeError(f"convert: keep has a {type(name).__name__}, but takes modules' names")
        ends = [module for path, module in modules.items() if path.endswith(f".{name}")]
        if name not in modules and not ends:
            raise ValueError(f"convert: keep names {name!r}, but the model has no such module")
        kept += [modules[name]] if name in modules else ends
    # PEFT's adapters are there to be trained.
    for module in modules.values():
        if names := getattr(module, "adapter_layer_names", ()):
            kept += [each for name, each in module.named_modules() if name in names]
    return {each for module in kept for each in module.modules()}


class _Job(NamedTuple):
    places: list[_Place]  # of one weight
    parts: int
    is_transposed: bool


def _check_loaded(path: str, module: nn.Module, weight: torch.Tensor) -> None:
    is_lazy = isinstance(module, nn.modules.lazy.LazyModuleMixin)
    if is_lazy or not weight.is_cpu:
        state = "has no values yet" if is_lazy or weight.is_meta else f"is on {weight.device}"
        cure = "call the model once" if is_lazy else "load it on the CPU"
        raise ValueError(f"convert: {path} {state}; {cure}, or name its layer in keep")


def _can_pack(weight: torch.Tensor, kind: _Kind) -> bool:
    is_dense = _has_memory(weight) or isinstance(weight, PackedTensor)
    return is_dense and weight.ndim == kind.ndim and weight.dtype in PACKED_TYPES


def _find_jobs(model: nn.Module, kept: set[nn.Module]) -> Iterator[_Job]:
    places = _find_places(model.modules())
    # With max_norm, each lookup writes the table.
    kept = kept | {each for each in model.modules() if getattr(each, "max_norm", None) is not None}
    for path, module in model.named_modules():
        if (kind := kind_of(module)) is None:
            continue
        for name, weight in module.named_parameters(recurse=False):
            tied = places.pop(_identify(weight), []) if name in kind.weights else []
            if tied and kept.isdisjoint(each.module for each in tied):
                _check_loaded(f"{path}.{name}".lstrip("."), module, weight)
                if _can_pack(weight, kind):
                    yield _Job(tied, kind.weights[name], kind.is_transposed)


def _find_exceptions(model: nn.Module, common: Recipe) -> dict[nn.Module, Recipe]:
    """The layers that rounding would harm most, with the modules inside, since PEFT wraps one."""
    layers: dict[Any, Recipe] = dict.fromkeys(find_routers(model), Recipe())
    if common.quantize == "int4":
        tables = (embedding_of(each) for each in model.modules() if may_have_embedding(type(each)))
        modules = (each for each in tables if isinstance(each, nn.Module))
        layers |= dict.fromkeys(modules, Recipe("int8", quantize_input=common.quantize_input))
    return {each: recipe for layer, recipe in layers.items() for each in layer.modules()}


def _is_done(weight: torch.Tensor, recipe: Recipe) -> bool:
    is_packed = isinstance(weight, PackedTensor) and weight.is_whole
    return is_packed and (not recipe.quantize or recipe.matches(weight.parts[0]))


def _leave_files(model: nn.Module, packed_bytes: int) -> None:
    """A file stays mapped for the sake of any one tensor, with all the pages that have been read.

    So the rest are copied out of it, unless they are the greater part.
    """
    mover = Mover()
    tensors = filter(_has_memory, itertools.chain(model.parameters(), model.buffers()))
    mapped = [each for each in tensors if mover.is_mapped(each.untyped_storage())]
    storages = {each.untyped_storage() for each in mapped}
    if sum(each.nbytes() for each in storages) > packed_bytes:
        return
    copies = {each: each.clone() for each in storages}
    for each in mapped:
        with torch.inference_mode(each.is_inference()):
            memory = copies[each.untyped_storage()]
            each.data = each.new_empty(0).set_(
                memory, each.storage_offset(), each.shape, each.stride()
            )


def convert(
    model: _Model,
    *,
    quantize: Any = None,
    group_size: int | None = None,
    quantize_input: Any = None,
    keep: str | Iterable[str] | None = (),
) -> _Model:
    """Pack the weights of a model's linear layers and experts in place, and return it.

    The originals are freed. `quantize`, `group_size` and `quantize_input` are as in mf.pack().
    With int4, a weight that is also an embedding table, or is the output layer, gets int8. The
    experts' routers are never quantised. `keep` names modules to leave alone, in full or by the
    end of the name.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"convert: model is a {type(model).__name__}, but must be a torch.nn.Module"
        )
    common = Recipe(quantize, group_size, quantize_input).checked()
    jobs = list(_find_jobs(model, _find_kept(model, keep)))
    if not jobs and common.quantize:
        raise ValueError("convert: the model has no linear layer to quantise")
    for job in jobs:  # before any change, since a class may refuse subclasses
        for place in job.places:
            packed_class(place.module.__class__)
    exceptions = _find_exceptions(model, common)
    packed_bytes = 0
    for places, parts, is_transposed in jobs:
        recipe = next(
            (exceptions[each.module] for each in places if each.module in exceptions), common
        )
        weight = places[0].weight
        if not _is_done(weight, recipe):
            packed_bytes += weight.nbytes
            weight = make_weight(
                recipe.pack(weight, parts, is_transposed), weight.dtype, is_transposed
            )
        for place in places:
            place.put(weight)
    _close_fast_paths(model)
    _keep_own_names(model)
    _leave_files(model, packed_bytes)
    trim_heap()
    return model
