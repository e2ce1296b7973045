"""A program in the form that both of Paddle's formats are read into."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

MOST_OPERATIONS = 250_000  # as many as a graph has values

DType = np.dtype[Any]

# Each type's number in protobuf files, and its two names in PIR: as a type and as an attribute.
_TYPES = (
    (np.bool_, 0, "0.t_bool", "bool"),
    (np.int16, 1, "0.t_i16", "int16"),
    (np.int32, 2, "0.t_i32", "int32"),
    (np.int64, 3, "0.t_i64", "int64"),
    (np.float16, 4, "0.t_f16", "float16"),
    (np.float32, 5, "0.t_f32", "float32"),
    (np.float64, 6, "0.t_f64", "float64"),
    (np.uint8, 20, "0.t_ui8", "uint8"),
    (np.int8, 21, "0.t_i8", "int8"),
    (ml_dtypes.bfloat16, 22, "0.t_bf16", "bfloat16"),
)
_DTYPES = {spelling: np.dtype(dtype) for dtype, *spellings in _TYPES for spelling in spellings}


class ModelError(ValueError):
    """A model that cannot be loaded. The message names the file and the cause."""


class UnsupportedOperatorsError(ModelError):
    """A model with operators that matfuse lacks. `operators` has the names of them all."""

    operators: tuple[str, ...] = ()


@contextmanager
def blaming(culprit: object) -> Iterator[None]:
    """Says where a fault lies, in front of what the fault is. Other errors are bugs of ours."""
    try:
        yield
    except ValueError as error:
        raise ModelError(f"{culprit}: {error}") from error.__cause__ or error


def check_operation_count(count: int) -> None:
    if count > MOST_OPERATIONS:
        raise ValueError(f"it has {count:,} operations, past the limit of {MOST_OPERATIONS:,}")


def find_dtype(spelling: object) -> DType:
    if not isinstance(spelling, int | str) or spelling not in _DTYPES:
        raise ValueError(f"the element type {spelling!r:.40} is not supported")
    return _DTYPES[spelling]


class Variable(NamedTuple):
    """An input or a parameter. A size of -1 is known only in a run."""

    name: str
    dtype: DType
    shape: tuple[int, ...]


class Operation(NamedTuple):
    """One use of an operator. PIR's kinds start with "pd_op.", and its slots are "0", "1", ..."""

    kind: str
    slots: dict[str, list[str]]  # the names of the values that it reads
    attributes: dict[str, Any]
    results: list[str]  # without the side results that only training needs


@dataclass
class Program:
    inputs: list[Variable] = field(default_factory=list)
    parameters: list[Variable] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    # The kinds of the operations within branches and loops.
    nested_kinds: list[str] = field(default_factory=list)
    # Values declared with the shape [1], which Paddle gave to scalars before 2.5.
    single_elements: set[str] = field(default_factory=set)


def in_column_order(columns: list[tuple[Any, Any]], what: str) -> list[Any]:
    """The items of (column, item) pairs, in which no column may be repeated."""
    numbers = {column for column, _ in columns if isinstance(column, int)}
    if len(numbers) != len(columns):
        raise ValueError(f"its {what} do not each have a column of their own")
    return [item for _, item in sorted(columns, key=lambda pair: pair[0])]
