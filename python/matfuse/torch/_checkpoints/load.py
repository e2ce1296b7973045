"""Matches a checkpoint's tensors with a model's. All is read before anything changes."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import torch

from matfuse import _native
from matfuse.torch import _convert
from matfuse.torch._checkpoints import experts
from matfuse.torch._checkpoints.buffers import compute_unsaved, find_unsaved
from matfuse.torch._checkpoints.configs import read_generation_config, update_configs
from matfuse.torch._checkpoints.formats import Format, find_format
from matfuse.torch._checkpoints.layer import INDICES, Layer
from matfuse.torch._checkpoints.renaming import find_head, find_predictors, find_stored_names
from matfuse.torch._checkpoints.settings import lacking
from matfuse.torch._checkpoints.tensors import FLOATS, Tensors, join_name
from matfuse.torch._experts import STACKS, find_routers, has_stacks
from matfuse.torch._storage import trim_heap

Model = TypeVar("Model", bound=torch.nn.Module)
# Tensors and packed weights, each with all its names in the model.
_Values = list[tuple[list[str], Any]]

_LAYER_TYPES = (torch.float32, torch.bfloat16, torch.float16)
# Tensors that give a scheme away where the settings do not, by patterns for their names.
_TELLTALES = {
    r"\.(act|gelu|gelu_impl)\.scales$": "AWQ's scaled activations",
    r"\.(input|output)_scale$": "static activation scales",
    r"\.[kv]_scale$": "a quantised KV cache",
}
# Constants that older releases of transformers saved, and that today's models have no buffer for.
_OLD_BUFFERS = (r"\.masked_bias$", r"\.inv_freq$")


def _list(names: Collection[str]) -> str:
    shown = sorted(names)[:3]
    return ", ".join(shown) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _locate(model: torch.nn.Module, name: str) -> tuple[torch.nn.Module, str]:
    path, _, key = name.rpartition(".")
    return model.get_submodule(path), key


def _find_ties(model: torch.nn.Module, state: dict[str, torch.Tensor]) -> Collection[list[str]]:
    """The names of each tensor. init_empty_weights() unties them, but transformers keeps a list."""
    declared = getattr(model, "all_tied_weights_keys", {})
    ties = defaultdict(list)
    for name, tensor in state.items():
        ties[id(state.get(declared.get(name, name), tensor))].append(name)
    return ties.values()


class _Floats(NamedTuple):
    """Experts that the checkpoint has not quantised."""

    values: torch.Tensor


class _Reader:
    def __init__(
        self, model: torch.nn.Module, format_: Format, tensors: Tensors, quantize_input: Any
    ) -> None:
        self.model, self.format, self.tensors = model, format_, tensors
        self.quantize_input = quantize_input
        self.unsaved = dict(find_unsaved(model))
        self.state = dict(model.named_parameters(remove_duplicate=False))
        self.state |= {
            name: buffer
            for name, buffer in model.named_buffers(remove_duplicate=False)
            if name not in self.unsaved
        }
        self.stored = find_stored_names(model, self.state, tensors.unread)
        self.by_stored_name = {self.stored[name]: each for name, each in self.state.items()}
        self.routers = {each for router in find_routers(model) for each in router.modules()}
        self.unused = find_head(model, tensors.unread) | find_predictors(tensors.unread)

    def is_marked(self, path: str, key: str = "weight") -> bool:
        names = (join_name(path, marker.format(key)) for marker in self.format.markers)
        return any(name in self.tensors for name in names)

    def is_stack(self, name: str) -> bool:
        return name.rpartition(".")[2] in STACKS and has_stacks(_locate(self.model, name)[0])

    def is_turned(self, name: str) -> bool:
        """Whether this is a stack that the file has whole, with its last two axes swapped.

        Qwen3-VL's are. A square stack cannot show it, but then the module's other one does.
        """
        others = (join_name(name.rpartition(".")[0], key) for key in STACKS)
        return self.is_stack(name) and any(
            self.tensors.stored_shape(self.stored[other]) == [*own.mT.shape] != [*own.shape]
            for other in others
            if (own := self.state.get(other)) is not None and self.stored[other] in self.tensors
        )

    def is_quantized(self, name: str) -> bool:
        path, _, key = self.stored[name].rpartition(".")
        return (key == "weight" or self.is_stack(name)) and self.is_marked(path, key)

    def find_separate(self, name: str) -> tuple[str, ...]:
        """The names of an expert's layers, if this is a stack whose experts are stored apart."""
        path, key = self.stored[name].rpartition(".")[0], name.rpartition(".")[2]
        for parts in experts.LAYERS[key] if self.is_stack(name) else []:
            first = join_name(path, f"0.{parts[0]}")
            if f"{first}.weight" in self.tensors or self.is_marked(first):
                return parts
        return ()

    def is_stored(self, name: str) -> bool:
        is_whole = self.stored[name] in self.tensors or self.is_quantized(name)
        return is_whole or bool(self.find_separate(name))

    def describe(self, name: str) -> tuple[Layer, bool]:
        """A weight as a format sees it, and whether the model has it transposed."""
        own_path, (path, _, key) = name.rpartition(".")[0], self.stored[name].rpartition(".")
        module = self.model.get_submodule(own_path)
        kind = _convert.kind_of(module)
        is_router = module in self.routers and self.state[name].ndim == 2
        if not (kind or is_router or isinstance(module, torch.nn.Embedding)):
            raise lacking(self.tensors.place(path), f"a quantised {type(module).__name__}")
        is_transposed = bool(kind and kind.is_transposed)
        *stack, outputs, inputs = self.state[name].shape
        sizes = (inputs, outputs) if is_transposed else (outputs, inputs)
        stored_as = torch.nn.Linear if is_router and not kind else type(module)
        layer = Layer(path, own_path, stored_as, *sizes, self.tensors, key, tuple(stack))
        if stack and layer.has("weight"):  # in FP8, which has no layout of its own
            layer = layer._replace(is_transposed=is_transposed != self.is_turned(name))
        return layer, is_transposed

    def read_expert(self, layer: Layer) -> Any:
        if layer.has("bias") and layer.read("bias", FLOATS, (layer.outputs,)).any():
            raise lacking(layer.place("bias"), "separate experts that have biases")
        if self.is_marked(layer.name):
            return self.format.read(layer)
        return _Floats(layer.read("weight", FLOATS, (layer.outputs, layer.inputs)))

    def read_weight(self, name: str) -> Any:
        """A weight that is quantised, or whose experts are stored apart."""
        (layer, is_transposed), dtype = self.describe(name), self.state[name].dtype
        # Earlier layers' bytes leave holes between the packed weights. Unless those go back to the
        # system, peak memory is up to a fifth larger (measured on 4-bit layers of 2048 x 2048).
        trim_heap()
        module = _locate(self.model, name)[0]
        if parts := self.find_separate(name):
            if not getattr(module, "is_concatenated", True):
                raise lacking(self.tensors.place(layer.name), "separate experts into this model")
            stored = experts.stack(experts.split(layer, parts), self.read_expert)
        else:
            stored = self.format.read(layer)
        if isinstance(stored, _Floats):
            return (stored.values.mT if is_transposed else stored.values).to(dtype).contiguous()
        if dtype not in _LAYER_TYPES:
            raise TypeError(f"{name} is {dtype}, but must be float32, bfloat16 or float16")
        try:
            return stored.pack(None if module in self.routers else self.quantize_input)
        except ValueError as error:
            raise ValueError(f"{self.tensors.place(layer.name)}: {error}") from None

    def read_plain(self, name: str) -> torch.Tensor:
        own = self.state[name]
        kinds = next((each for each in (FLOATS, INDICES) if own.dtype in each), [own.dtype])
        if self.is_turned(name):
            values = self.tensors.read(self.stored[name], kinds, own.mT.shape).mT
        else:
            values = self.tensors.read(self.stored[name], kinds, own.shape)
        return values.to(own.dtype).contiguous()

    def read_tied(self, names: list[str], stored: list[str]) -> Iterator[tuple[list[str], Any]]:
        """Values, each with its names. A file may untie them, as by quantising the output layer."""
        values = [
            self.read_weight(name)
            if self.is_quantized(name) or self.find_separate(name)
            else self.read_plain(name)
            for name in stored
        ]
        apart = {
            name: value
            for name, value in zip(stored[1:], values[1:], strict=True)
            if not (torch.is_tensor(value) and torch.is_tensor(values[0]))
            or not torch.equal(value, values[0])
        }
        yield [name for name in names if name not in apart], values[0]
        for name, value in apart.items():
            yield [name], value

    def is_spare(self, name: str) -> bool:
        """Whether the model loses nothing by having no place for this tensor."""
        # Older releases of transformers saved some buffers, and kept them in every layer.
        if any(name.split(".")[-2:] == each.split(".")[-2:] for each in self.unsaved):
            return True
        patterns = getattr(self.model, "_keys_to_ignore_on_load_unexpected", None) or ()
        if name in self.unused or any(re.search(each, name) for each in (*patterns, *_OLD_BUFFERS)):
            return True
        # AutoGPTQ gives every layer a bias.
        weight = self.by_stored_name.get(name.removesuffix("bias") + "weight")
        if not name.endswith("bias") or weight is None:
            return False
        return not self.tensors.read(name, FLOATS, weight.shape[:1]).any()

    def refuse_telltales(self, names: list[str]) -> None:
        for pattern, scheme in _TELLTALES.items():
            for name in filter(re.compile(pattern).search, names):
                raise lacking(self.tensors.place(name), scheme)

    def read(self) -> _Values:
        ties = [
            (names, [name for name in names if self.is_stored(name)])
            for names in _find_ties(self.model, self.state)
        ]
        if missing := [names[0] for names, stored in ties if not stored]:
            raise ValueError(f"{self.tensors.entry} lacks the model's {_list(missing)}")
        values = [each for names, stored in ties for each in self.read_tied(names, stored)]
        if extra := [name for name in sorted(self.tensors.unread) if not self.is_spare(name)]:
            self.refuse_telltales(extra)
            raise ValueError(f"{self.tensors.entry} has {_list(extra)}, which the model lacks")
        return values


def _assign(model: torch.nn.Module, values: _Values) -> None:
    packed = {}
    for names, value in values:
        places = [_locate(model, name) for name in names]
        old, new = getattr(*places[0]), value
        if isinstance(value, _native.PackedWeight):
            packed[names[0]] = value
            # It is shared by these modules and no others, which is what install() goes by.
            new = torch.empty(old.shape, dtype=old.dtype, device="meta")
        if isinstance(old, torch.nn.Parameter):
            new = torch.nn.Parameter(new, old.requires_grad)
        for module, key in places:
            # Not setattr, which init_empty_weights() turns into a move to the meta device.
            (module._parameters if key in module._parameters else module._buffers)[key] = new
    _convert.install(model, packed)


def load_quantized(
    model: Model, folder: str | os.PathLike[str], *, quantize_input: Literal["int8"] | None = None
) -> Model:
    """Fills a model from a GPTQ, AWQ, compressed-tensors, FP8 or MXFP4 checkpoint, and returns it.

    The model may be on the meta device, and keeps its types. Each quantised layer becomes a
    converted one, with exactly the file's weights, which are never expanded to floats. With
    quantize_input="int8", those layers round their inputs too, which is faster; FP8 layers cannot.
    A model of transformers also takes the folder's generation_config.json, and its config loses
    the quantization_config.

    After an error, the model is as it was.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    if quantize_input not in (None, "int8"):
        raise ValueError(f"quantize_input is {quantize_input!r}, but must be 'int8' or None")
    for name, each in model.named_parameters():
        if not (each.is_cpu or each.is_meta):
            raise ValueError(f"{name} is on {each.device}, but must be on the CPU or on meta")
    path = Path(folder).expanduser()
    if path.is_file():
        raise NotADirectoryError(f"{path} is a file: give the checkpoint's folder")
    if not path.is_dir():
        raise FileNotFoundError(
            f"there is no folder {path}. For a model on Hugging Face, give the result of "
            "huggingface_hub.snapshot_download()"
        )
    format_ = find_format(path)
    if quantize_input and not format_.can_round_inputs:
        raise ValueError(
            f"quantize_input is 'int8', but {path} has FP8 weights, which take their inputs as "
            "they are. Leave the option out"
        )
    generation_config = read_generation_config(model, path)
    with ExitStack() as stack, torch.inference_mode(False), torch.no_grad(), torch.device("cpu"):
        buffers: _Values = [([name], value) for name, value in compute_unsaved(model).items()]
        values = _Reader(model, format_, Tensors(path, stack), quantize_input).read()
        _assign(model, values + buffers)
    update_configs(model, generation_config)
    return model
