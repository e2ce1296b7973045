"""The tensors in a folder's safetensors files, read one at a time."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from matfuse.torch._checkpoints.settings import Settings

FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


def join_name(path: str, key: str) -> str:
    """The model itself has an empty path."""
    return f"{path}.{key}".lstrip(".")


def _open(path: Path) -> Any:
    needs = "load_quantized needs safetensors 0.8 or later: pip install 'matfuse[checkpoints]'"
    try:
        from safetensors import SafetensorError, safe_open
    except ImportError as error:
        raise ImportError(needs) from error
    path.open("rb").close()  # for Python's own error, which names the file
    try:
        # A mapping would hold every page that was read, and tie the model to the file.
        return safe_open(path, framework="pt", backend="pread")
    except TypeError as error:
        raise ImportError(needs) from error
    except SafetensorError as error:
        raise ValueError(f"{path} is cut short, or is no safetensors file: {error}") from None


def _find_entry(folder: Path) -> Path:
    """The one file, or the index of the shards. AutoGPTQ names its own after the settings."""
    # A whole file comes first, since the index may be left over from the model in floats.
    for suffix in (".safetensors", ".safetensors.index.json"):
        for stem in ("model", "[!.]*"):
            found = list(folder.glob(stem + suffix))
            if len(found) == 1 and "-of-" not in found[0].name:
                return found[0]
    if names := ", ".join(sorted(path.name for path in folder.glob("[!.]*.safetensors"))):
        raise FileNotFoundError(f"{folder} has {names}, but no model.safetensors.index.json")
    raise FileNotFoundError(f"{folder} has no .safetensors file, and matfuse reads no other kind")


def _name_type(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Tensors:
    """The files stay open until `stack` closes."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.entry = _find_entry(folder)
        listed = self._read_index() if self.entry.suffix == ".json" else {}
        paths = sorted(set(listed.values())) or [self.entry]
        self._files = {path: stack.enter_context(_open(path)) for path in paths}
        held = {path: set(file.keys()) for path, file in self._files.items()}
        for name, path in listed.items():
            if name not in held[path]:
                raise ValueError(f"{path} lacks {name}, which {self.entry.name} says it has")
        self._paths = {name: path for path in paths for name in held[path]} | listed
        self.unread = set(self._paths)

    def _read_index(self) -> dict[str, Path]:
        shards = Settings.read(self.entry).part("weight_map")
        if shards is None:
            raise ValueError(f"{self.entry}: weight_map is missing or empty")
        return {name: self.entry.parent / shards.get(str, name) for name in shards}

    def __contains__(self, name: str) -> bool:
        return name in self._paths

    def place(self, name: str) -> str:
        return f"{self._paths.get(name, self.entry)}: {name}"

    def stored_type(self, name: str) -> str:
        """As the file's header spells it."""
        return str(self._files[self._paths[name]].get_slice(name).get_dtype())

    def stored_shape(self, name: str) -> list[int]:
        return list(self._files[self._paths[name]].get_slice(name).get_shape())

    def read(
        self, name: str, dtypes: Collection[torch.dtype], *shapes: Sequence[int]
    ) -> torch.Tensor:
        """The tensor, which must have one of these types and one of these shapes."""
        if name not in self:
            raise ValueError(f"{self.place(name)} is missing")
        tensor = self._files[self._paths[name]].get_tensor(name)
        if tensor.dtype not in dtypes:
            raise ValueError(
                f"{self.place(name)} has type {_name_type(tensor.dtype)}, but must be "
                + " or ".join(map(_name_type, dtypes))
            )
        if tuple(tensor.shape) not in map(tuple, shapes):
            raise ValueError(
                f"{self.place(name)} has shape {tuple(tensor.shape)}, but the model and the "
                f"checkpoint's settings call for {tuple(shapes[0])}"
            )
        self.unread.discard(name)
        return tensor
