"""Reads a GGUF file, and packs its weights."""

from pathlib import Path
from typing import Any, NoReturn, TypeVar

import gguf
import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import matfuse as mf

Floats = NDArray[np.float32]
Kind = TypeVar("Kind")


class ChatError(Exception):
    """A fault in the file or the request, which the user is told in one line."""


class Reader(gguf.GGUFReader):  # type: ignore[misc]
    """gguf's reader, which by itself takes whatever is past a file's end as empty."""

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        if offset + int(count) * np.dtype(dtype).itemsize > len(self.data):
            raise EOFError
        return np.frombuffer(self.data, dtype, int(count), offset)


class ModelFile:
    """A GGUF file's settings and tensors, each of which is checked as it is taken."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as stream:
                header = stream.read(8)
            if header[:4] != b"GGUF":
                self.refuse("is not a GGUF file")
            if any(header[7:]):
                self.refuse("is big-endian, but must be little-endian")
            reader = Reader(path)
            self.settings = {name: field.contents() for name, field in reader.fields.items()}
        except OSError as error:
            self.refuse(f"cannot be read: {error.strerror}")
        except EOFError:
            self.refuse(f"is cut off, after {path.stat().st_size} bytes")
        except (ValueError, LookupError, OverflowError) as error:
            self.refuse(f"is damaged, or too new for gguf: {error}")
        self.tensors = {tensor.name: tensor for tensor in reader.tensors}

    def refuse(self, reason: str) -> NoReturn:
        raise ChatError(f"{self.path} {reason}")

    def setting(self, name: str, kind: type[Kind], default: Kind | None = None) -> Kind:
        value = self.settings.get(name, default)
        if not isinstance(value, kind):
            self.refuse(f"has no {kind.__name__} for {name}")
        return value

    def listed(self, name: str, kind: type[Kind]) -> list[Kind]:
        values = self.setting(f"tokenizer.ggml.{name}", list)
        if not values or not isinstance(values[0], kind):
            self.refuse(f"has no list of {kind.__name__} for tokenizer.ggml.{name}")
        return values

    def size(self, name: str, default: int | None = None) -> int:
        if (value := self.setting(f"llama.{name}", int, default)) < 1:
            self.refuse(f"has {value} for llama.{name}")
        return value

    def take(self, name: str, *shape: int) -> Any:
        tensor = self.tensors.pop(f"{name}.weight", None)
        if tensor is None:
            self.refuse(f"has no tensor {name}.weight")
        if (own := tuple(tensor.shape[::-1].tolist())) != shape:
            self.refuse(f"has {tensor.name} of shape {own}, where its settings call for {shape}")
        return tensor

    def vector(self, name: str, length: int) -> Floats:
        tensor = self.take(name, length)
        if tensor.tensor_type.name not in ("F32", "F16", "BF16"):
            self.refuse(f"has {tensor.name} in {tensor.tensor_type.name}, and not in floats")
        return np.array(gguf.dequantize(tensor.data, tensor.tensor_type))

    def pack(self, *tensors: Any) -> mf.PackedWeight:
        """One weight from tensors of one format. A row is whole blocks, so rows simply join up."""
        kind = tensors[0].tensor_type
        rows = np.concatenate([each.data for each in tensors]) if tensors[1:] else tensors[0].data
        if kind.name == "BF16":
            return mf.pack(rows.view(ml_dtypes.bfloat16), quantize="bf16")
        if kind.name in ("F32", "F16"):  # a weight that stayed in f16 would want inputs in f16
            return mf.pack(rows.astype(np.float32, copy=False))
        try:
            return mf.pack_blocks(rows, kind.name, quantize_input="int8")
        except (ValueError, TypeError) as error:
            self.refuse(f"has {tensors[0].name} in {kind.name}, which cannot be packed: {error}")
