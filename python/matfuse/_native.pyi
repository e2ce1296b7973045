from collections.abc import Callable, Sequence
from typing import (
    Any,
    Literal,
    Protocol,
    SupportsComplex,
    SupportsFloat,
    SupportsIndex,
    TypeAlias,
    TypeVar,
    final,
    overload,
    type_check_only,
)

import numpy as np
from typing_extensions import Buffer

__version__: str
PASSES: tuple[str, ...]

@type_check_only
class _SupportsDLPack(Protocol):
    def __dlpack__(self) -> object: ...

_Array: TypeAlias = _SupportsDLPack | Buffer | np.generic
_Factor: TypeAlias = _Array | PackedWeight
_Kind = TypeVar("_Kind", bound=_Array)
_Operator = TypeVar("_Operator", bound=Callable[..., Any])
_Number: TypeAlias = complex | SupportsFloat | SupportsComplex
_Parameter: TypeAlias = _Number | None
_Scale: TypeAlias = _Array | SupportsFloat | None
_Quantize: TypeAlias = Literal["bf16", "int8", "int4"] | None
_QuantizeInput: TypeAlias = Literal["int8"] | None
_Rows: TypeAlias = int | Sequence[_Rows]
_Named: TypeAlias = str | tuple[str] | tuple[str, _Parameter] | tuple[str, _Parameter, _Parameter]
_Activation: TypeAlias = _Named | None
_Operand: TypeAlias = _Array | _Number
_Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

@final
class PackedWeight:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def format(self) -> str: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def quantize(self) -> _Quantize: ...
    @property
    def quantize_input(self) -> _QuantizeInput: ...
    @property
    def group_size(self) -> int | None: ...
    @property
    def T(self) -> PackedWeight: ...  # noqa: N802
    @property
    def mT(self) -> PackedWeight: ...  # noqa: N802
    def __getitem__(self, index: SupportsIndex, /) -> PackedWeight: ...
    __array_ufunc__: None
    def __rmatmul__(self, input: _Kind, /) -> _Kind: ...
    def __copy__(self) -> PackedWeight: ...
    def __deepcopy__(self, memo: object, /) -> PackedWeight: ...

@final
class WeightHandle:
    def __new__(cls, array: _Factor, /) -> WeightHandle: ...

@final
class GraphHandle:
    def size(self, name: str, /) -> int: ...
    def combine_sizes(self, op: int, left: int, right: int, /) -> int: ...
    def format_size(self, size: int, /) -> str: ...
    def input(self, name: str, dtype: object, sizes: tuple[int, ...], /) -> int: ...
    def constant(self, value: _Operand, /) -> int: ...
    def weight(self, weight: WeightHandle, /) -> int: ...
    def mark_embedding(self, value: int, /) -> None: ...
    def node(self, op: str, inputs: bytes, /, **attributes: Any) -> int: ...
    def output(self, value: int, /) -> None: ...
    def optimize(
        self,
        passes: bytes,
        quantize: _Quantize,
        group_size: int | None,
        quantize_input: Literal["int8"] | None,
        quantize_embeddings: _Quantize,
        verify: bool,
        /,
    ) -> GraphHandle: ...
    def run(
        self,
        inputs: tuple[Any, ...],
        outs: Sequence[Any] | None,
        seconds: list[float] | None,
        team: tuple[int, int],
        /,
    ) -> list[Any]: ...
    def count(self) -> int: ...
    def describe(
        self, value: int, /
    ) -> tuple[
        str, int, str, tuple[int, ...], tuple[int, ...], bool, str | None, str | None, str | None
    ]: ...
    def explain(self, format: int, optimized: GraphHandle = ..., /) -> str: ...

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
def grouped_mm(
    mat_a: _Kind,
    mat_b: _Factor,
    *,
    offs: _Array | Sequence[int] | None = None,
    bias: _Array | None = None,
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
    weight: _Array,
    *,
    quantize: _Quantize = None,
    group_size: int | None = None,
    quantize_input: _QuantizeInput = None,
) -> PackedWeight: ...
def pack_blocks(
    blocks: _Array, format: str | SupportsIndex, *, quantize_input: _QuantizeInput = None
) -> PackedWeight: ...
def pack_codes(
    codes: _Array,
    scales: _Array,
    zero_points: _Array | None = None,
    *,
    bits: int,
    group_size: int | None = None,
    quantize_input: _QuantizeInput = None,
) -> PackedWeight: ...
def pack_scaled(weight: _Array, scales: _Array | float) -> PackedWeight: ...
def unpack(
    packed: PackedWeight,
    rows: _Array | _Rows | None = None,
    *,
    out: _Array | None = None,
    out_dtype: object = None,
) -> Any: ...
def save_packed(packed: PackedWeight) -> bytes: ...
def load_packed(data: _Array) -> PackedWeight: ...
def cast(input: _Kind, dtype: object) -> _Kind: ...
def copy(input: _Kind, *, out: _Kind | None = None) -> _Kind: ...
@overload
def add(
    input: _Kind, other: _Operand, *, alpha: _Number = 1, out: _Kind | None = None
) -> _Kind: ...
@overload
def add(input: complex, other: _Kind, *, alpha: _Number = 1, out: _Kind | None = None) -> _Kind: ...
def add_(input: _Kind, other: _Operand, *, alpha: _Number = 1) -> _Kind: ...
@overload
def sub(
    input: _Kind, other: _Operand, *, alpha: _Number = 1, out: _Kind | None = None
) -> _Kind: ...
@overload
def sub(input: complex, other: _Kind, *, alpha: _Number = 1, out: _Kind | None = None) -> _Kind: ...
def sub_(input: _Kind, other: _Operand, *, alpha: _Number = 1) -> _Kind: ...
@overload
def mul(input: _Kind, other: _Operand, *, out: _Kind | None = None) -> _Kind: ...
@overload
def mul(input: complex, other: _Kind, *, out: _Kind | None = None) -> _Kind: ...
def mul_(input: _Kind, other: _Operand) -> _Kind: ...
@overload
def div(input: _Kind, other: _Operand, *, out: _Kind | None = None) -> _Kind: ...
@overload
def div(input: complex, other: _Kind, *, out: _Kind | None = None) -> _Kind: ...
def div_(input: _Kind, other: _Operand) -> _Kind: ...
def addcmul(
    input: _Kind, tensor1: _Array, tensor2: _Array, *, value: _Number = 1, out: _Kind | None = None
) -> _Kind: ...
def addcmul_(input: _Kind, tensor1: _Array, tensor2: _Array, *, value: _Number = 1) -> _Kind: ...
def addcdiv(
    input: _Kind, tensor1: _Array, tensor2: _Array, *, value: _Number = 1, out: _Kind | None = None
) -> _Kind: ...
def addcdiv_(input: _Kind, tensor1: _Array, tensor2: _Array, *, value: _Number = 1) -> _Kind: ...
def lerp(input: _Kind, end: _Array, weight: _Operand, *, out: _Kind | None = None) -> _Kind: ...
def lerp_(input: _Kind, end: _Array, weight: _Operand) -> _Kind: ...
def activate(input: _Kind, activation: _Named, *, out: _Kind | None = None) -> _Kind: ...
def relu(input: _Kind, *, out: _Kind | None = None) -> _Kind: ...
def relu6(input: _Kind, *, out: _Kind | None = None) -> _Kind: ...
def gelu_tanh(input: _Kind, *, out: _Kind | None = None) -> _Kind: ...
def silu(input: _Kind, *, out: _Kind | None = None) -> _Kind: ...
def sigmoid(input: _Kind, *, out: _Kind | None = None) -> _Kind: ...
def tanh(input: _Kind, *, out: _Kind | None = None) -> _Kind: ...
def mish(input: _Kind, *, out: _Kind | None = None) -> _Kind: ...
def hardsigmoid(input: _Kind, *, out: _Kind | None = None) -> _Kind: ...
def hard_swish(input: _Kind, *, out: _Kind | None = None) -> _Kind: ...
def hardswish(input: _Kind, *, out: _Kind | None = None) -> _Kind: ...
def abs(input: _Kind, *, out: _Kind | None = None) -> _Kind: ...
def sqrt(input: _Kind, *, out: _Kind | None = None) -> _Kind: ...
def gelu(
    input: _Kind, *, approximate: Literal["none", "tanh"] = "none", out: _Kind | None = None
) -> _Kind: ...
def relu_fmax(input: _Kind, min: _Number = 0, *, out: _Kind | None = None) -> _Kind: ...
def swish(input: _Kind, beta: _Number = 1, *, out: _Kind | None = None) -> _Kind: ...
def leaky_relu(
    input: _Kind, negative_slope: _Number = 0.01, *, out: _Kind | None = None
) -> _Kind: ...
def clip(
    input: _Kind, min: _Parameter = None, max: _Parameter = None, *, out: _Kind | None = None
) -> _Kind: ...
def clamp(
    input: _Kind, min: _Parameter = None, max: _Parameter = None, *, out: _Kind | None = None
) -> _Kind: ...
def hardtanh(
    input: _Kind, min_val: _Number = -1, max_val: _Number = 1, *, out: _Kind | None = None
) -> _Kind: ...
def hard_sigmoid(
    input: _Kind, slope: _Parameter = None, offset: _Parameter = None, *, out: _Kind | None = None
) -> _Kind: ...
def chain(
    input: _Kind, *steps: _Named | tuple[str, _Operand], out: _Kind | None = None
) -> _Kind: ...
def softmax(input: _Kind, dim: SupportsIndex, *, out: _Kind | None = None) -> _Kind: ...
def layer_norm(
    input: _Kind,
    normalized_shape: _Shape,
    weight: _Array | None = None,
    bias: _Array | None = None,
    eps: SupportsFloat = 1e-5,
    *,
    residual: _Array | None = None,
    out: _Kind | None = None,
) -> _Kind: ...
def rms_norm(
    input: _Kind,
    normalized_shape: _Shape,
    weight: _Array | None = None,
    eps: SupportsFloat | None = None,
    *,
    residual: _Array | None = None,
    out: _Kind | None = None,
) -> _Kind: ...
def attention(
    query: _Kind,
    key: _Array,
    value: _Array,
    attn_mask: _Array | None = None,
    *,
    is_causal: bool | Literal["lower_right"] = False,
    scale: SupportsFloat | None = None,
    out: _Kind | None = None,
    out_dtype: object = None,
) -> _Kind: ...
def rotary_embedding(
    input: _Kind, cos: _Array, sin: _Array, *, interleaved: bool = False, out: _Kind | None = None
) -> _Kind: ...
def einsum(equation: str, *operands: _Operand) -> Any: ...
def set_num_threads(n: int, /) -> None: ...
def get_num_threads() -> int: ...
def trim_memory() -> None: ...
def set_reproducible(flag: bool, /) -> None: ...
def set_flush_denormal(flag: bool, /) -> None: ...
def set_allow_tf32(flag: bool, /) -> None: ...
def set_allow_narrow_sums(flag: bool, /) -> None: ...
def _on_torch_threads(
    function: _Operator, count_threads: Callable[[], int], parallel: int, /
) -> _Operator: ...
def _forsake_openmp() -> None: ...
def _make_aten_kernel(
    name: str,
    in_place: bool,
    redispatch: Callable[..., Any],
    keep_later: Callable[..., Any],
    make_range: Callable[[], Any],
    profiler: dict[str, Any],
    resize: Callable[..., Any],
    empty_like: Callable[..., Any],
    count_threads: Callable[[], int],
    parallel: int,
    /,
) -> Callable[..., Any]: ...
def _switch_aten_kernels(rival: tuple[bool, bool, bool, Callable[[], str]] | None, /) -> None: ...
def _guard_mark_hook(hook: int, deleter: int, place: int, /) -> int: ...
def info() -> dict[str, Any]: ...
