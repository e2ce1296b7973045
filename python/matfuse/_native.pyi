from typing import (
    Any,
    Literal,
    Protocol,
    SupportsComplex,
    SupportsFloat,
    TypeAlias,
    TypeVar,
    final,
    overload,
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
_Scale: TypeAlias = _Array | SupportsFloat | None
_Quantize: TypeAlias = Literal["bf16", "int8", "int4"] | None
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
    def quantize(self) -> _Quantize: ...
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
def int_mm(
    input: _Kind, mat2: _Factor, *, out: _Kind | None = None, out_dtype: object = None
) -> _Kind: ...
@overload
def scaled_mm(
    input: _Kind,
    mat2: _Factor,
    scale_a: _Scale = None,
    scale_b: _Scale = None,
    *,
    bias: _Array | None = None,
    scale_result: _Scale = None,
    use_fast_accum: bool = False,
    return_amax: Literal[True],
    out: _Kind | None = None,
    out_dtype: object = None,
) -> tuple[_Kind, _Kind]: ...
@overload
def scaled_mm(
    input: _Kind,
    mat2: _Factor,
    scale_a: _Scale = None,
    scale_b: _Scale = None,
    *,
    bias: _Array | None = None,
    scale_result: _Scale = None,
    use_fast_accum: bool = False,
    return_amax: Literal[False] = False,
    out: _Kind | None = None,
    out_dtype: object = None,
) -> _Kind: ...
@overload
def scaled_mm(
    input: _Kind,
    mat2: _Factor,
    scale_a: _Scale = None,
    scale_b: _Scale = None,
    *,
    bias: _Array | None = None,
    scale_result: _Scale = None,
    use_fast_accum: bool = False,
    return_amax: bool = False,
    out: _Kind | None = None,
    out_dtype: object = None,
) -> _Kind | tuple[_Kind, _Kind]: ...
def pack(
    weight: _Array, *, quantize: _Quantize = None, group_size: int | None = None
) -> PackedWeight: ...
def cast(input: _Kind, dtype: object) -> _Kind: ...
def copy(input: _Kind, *, out: _Kind | None = None) -> _Kind: ...
def set_num_threads(n: int, /) -> None: ...
def get_num_threads() -> int: ...
def set_reproducible(flag: bool, /) -> None: ...
def set_flush_denormal(flag: bool, /) -> None: ...
def info() -> dict[str, Any]: ...
