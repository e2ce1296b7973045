from typing import (
    Any,
    Protocol,
    SupportsComplex,
    SupportsFloat,
    TypeAlias,
    TypeVar,
    final,
    type_check_only,
)

import numpy as np
from typing_extensions import Buffer

__version__: str

@type_check_only
class _SupportsDLPack(Protocol):
    def __dlpack__(self) -> object: ...

_Array: TypeAlias = _SupportsDLPack | Buffer | np.generic
_Factor: TypeAlias = _Array | PackedWeight
_Kind = TypeVar("_Kind", bound=_Array)
_Number: TypeAlias = complex | SupportsFloat | SupportsComplex
_Parameter: TypeAlias = _Number | None
_Activation: TypeAlias = (
    str | tuple[str] | tuple[str, _Parameter] | tuple[str, _Parameter, _Parameter] | None
)

@final
class PackedWeight:
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def T(self) -> PackedWeight: ...  # noqa: N802
    def __copy__(self) -> PackedWeight: ...
    def __deepcopy__(self, memo: object, /) -> PackedWeight: ...

def matmul(
    input: _Kind, other: _Factor, *, out: _Kind | None = None, out_dtype: object = None
) -> _Kind: ...
def mm(
    input: _Kind, mat2: _Factor, *, out: _Kind | None = None, out_dtype: object = None
) -> _Kind: ...
def bmm(
    input: _Kind, mat2: _Array, *, out: _Kind | None = None, out_dtype: object = None
) -> _Kind: ...
def mv(
    input: _Kind, vec: _Array, *, out: _Kind | None = None, out_dtype: object = None
) -> _Kind: ...
def dot(
    input: _Kind, tensor: _Array, *, out: _Kind | None = None, out_dtype: object = None
) -> _Kind: ...
def vdot(
    input: _Kind, other: _Array, *, out: _Kind | None = None, out_dtype: object = None
) -> _Kind: ...
def addmm(
    input: _Kind,
    mat1: _Array,
    mat2: _Factor,
    *,
    beta: _Number = 1,
    alpha: _Number = 1,
    activation: _Activation = None,
    out: _Kind | None = None,
    out_dtype: object = None,
) -> _Kind: ...
def addmm_(
    input: _Kind,
    mat1: _Array,
    mat2: _Factor,
    *,
    beta: _Number = 1,
    alpha: _Number = 1,
    activation: _Activation = None,
) -> _Kind: ...
def baddbmm(
    input: _Kind,
    batch1: _Array,
    batch2: _Array,
    *,
    beta: _Number = 1,
    alpha: _Number = 1,
    activation: _Activation = None,
    out: _Kind | None = None,
    out_dtype: object = None,
) -> _Kind: ...
def baddbmm_(
    input: _Kind,
    batch1: _Array,
    batch2: _Array,
    *,
    beta: _Number = 1,
    alpha: _Number = 1,
    activation: _Activation = None,
) -> _Kind: ...
def addbmm(
    input: _Kind,
    batch1: _Array,
    batch2: _Array,
    *,
    beta: _Number = 1,
    alpha: _Number = 1,
    activation: _Activation = None,
    out: _Kind | None = None,
    out_dtype: object = None,
) -> _Kind: ...
def addbmm_(
    input: _Kind,
    batch1: _Array,
    batch2: _Array,
    *,
    beta: _Number = 1,
    alpha: _Number = 1,
    activation: _Activation = None,
) -> _Kind: ...
def addmv(
    input: _Kind,
    mat: _Array,
    vec: _Array,
    *,
    beta: _Number = 1,
    alpha: _Number = 1,
    activation: _Activation = None,
    out: _Kind | None = None,
    out_dtype: object = None,
) -> _Kind: ...
def addmv_(
    input: _Kind,
    mat: _Array,
    vec: _Array,
    *,
    beta: _Number = 1,
    alpha: _Number = 1,
    activation: _Activation = None,
) -> _Kind: ...
def linear(
    input: _Kind,
    weight: _Factor,
    bias: _Array | None = None,
    *,
    activation: _Activation = None,
    gate: _Array | None = None,
    residual: _Array | None = None,
    out: _Kind | None = None,
    out_dtype: object = None,
) -> _Kind: ...
def pack(weight: _Array) -> PackedWeight: ...
def set_num_threads(n: int, /) -> None: ...
def get_num_threads() -> int: ...
def set_reproducible(flag: bool, /) -> None: ...
def set_flush_denormal(flag: bool, /) -> None: ...
def info() -> dict[str, Any]: ...
