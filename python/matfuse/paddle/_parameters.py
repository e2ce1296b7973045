"""Reads a `.pdiparams`: tensors without names, in the sorted order of the program's names."""

import math
import os
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matfuse.paddle._messages import parse
from matfuse.paddle._program import Variable, blaming, find_dtype

MAX_DESCRIPTION_BYTES = 256  # a type and a shape


class Records:
    """Every length is compared with what is left of the file before anything is allocated."""

    def __init__(self, file: BufferedReader) -> None:
        self.file = file
        self.left = os.fstat(file.fileno()).st_size

    def take(self, length: int) -> NDArray[np.uint8]:
        if length > self.left:
            raise ValueError(f"it is cut short: {length:,} bytes are due, and {self.left:,} remain")
        data = np.empty(length, np.uint8)
        if self.file.readinto(data.data) != length:
            raise ValueError("it was cut short while it was being read")
        self.left -= length
        return data

    def integer(self, length: int) -> int:
        return int.from_bytes(self.take(length).tobytes(), "little")

    def tensor(self, expected: Variable) -> NDArray[Any]:
        # Two versions, and between them the levels of a ragged tensor, which no parameter is.
        if self.integer(4) or self.integer(8) or self.integer(4):
            raise ValueError("its header is not that of a dense tensor")
        if (length := self.integer(4)) > MAX_DESCRIPTION_BYTES:
            raise ValueError(f"its description claims {length:,} bytes")
        description = parse("Tensor", self.take(length).tobytes())
        dtype, shape = find_dtype(description.dtype), tuple(description.shape)
        # A program may leave a buffer's sizes open.
        fits = len(shape) == len(expected.shape) and all(
            size >= 0 and wanted in (size, -1)
            for size, wanted in zip(shape, expected.shape, strict=True)
        )
        if dtype != expected.dtype or not fits:
            raise ValueError(
                f"it is {dtype} {list(shape)}, but the program has {expected.dtype} "
                f"{list(expected.shape)}: are the two files of one model?"
            )
        return self.take(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def read_parameters(path: Path, variables: list[Variable]) -> dict[str, NDArray[Any]]:
    """The arrays are copies, so that rewriting the file cannot change a loaded model."""
    if not variables and not path.exists():
        return {}
    if not path.is_file():
        fault = "it is not a plain file" if path.exists() else "it is missing"
        raise FileNotFoundError(f"{path}: {fault}, and the model's parameters must be in it")
    arrays = {}
    with path.open("rb") as file:
        records = Records(file)
        for name, variable in sorted({variable.name: variable for variable in variables}.items()):
            with blaming(f"parameter {name!r}"):
                arrays[name] = records.tensor(variable)
    if records.left:
        raise ValueError(
            f"{records.left:,} bytes follow the program's {len(arrays)} parameters: "
            f"are the two files of one model?"
        )
    return arrays
