"""Products. Nothing is fused here: that is for the graph's passes."""

from matfuse.graph import Graph, Value
from matfuse.paddle._arithmetic import Numeric, Real
from matfuse.paddle._tensors import Tensor, require_equal, same_type


def check_ranks(x: Value, y: Value, *allowed: tuple[int, int]) -> None:
    if (x.ndim, y.ndim) not in allowed:
        ranks = " or ".join(f"{first} and {second}" for first, second in allowed)
        raise ValueError(f"its factors are {x.shape} and {y.shape}, but must have {ranks} axes")


def legacy_matmul(
    g: Graph, x: Real, y: Real, turn_x: bool = False, turn_y: bool = False, alpha: float = 1
) -> Tensor:
    same_type(x, y)
    return g.legacy_matmul(x, y, turn_x, turn_y, alpha)


def matmul(g: Graph, x: Numeric, y: Numeric, turn_x: bool = False, turn_y: bool = False) -> Tensor:
    same_type(x, y)
    return g.matmul_v2(x, y, turn_x, turn_y)


def mul(g: Graph, x: Numeric, y: Numeric, x_row_axes: int = 1, y_row_axes: int = 1) -> Tensor:
    same_type(x, y)
    return g.legacy_mul(x, y, x_row_axes, y_row_axes)


def fc(
    g: Graph,
    x: Real,
    weight: Real,
    bias: Real | None = None,
    row_axes: int = 1,
    activation: str = "",
) -> Tensor:
    if activation not in ("", "relu"):
        raise ValueError(f"the activation {activation!r} is not supported")
    if not 0 < row_axes < x.ndim:
        raise ValueError(f"the rows of {x.shape} cannot be {row_axes} of its axes")
    same_type(x, weight, bias)
    return g.fc(x, weight, bias, row_axes, "relu_fmax" if activation else None)


def linear(g: Graph, x: Real, weight: Real, bias: Real, turn_weight: bool = False) -> Tensor:
    return add_product(g, bias, x, weight.mT if turn_weight else weight, beta=1, alpha=1)


def bmm(g: Graph, x: Numeric, y: Numeric) -> Tensor:
    check_ranks(x, y, (3, 3))
    require_equal(g, "batch sizes", x.shape[0], y.shape[0])
    return matmul(g, x, y)


def mv(g: Graph, x: Numeric, y: Numeric) -> Tensor:
    check_ranks(x, y, (2, 1))
    return matmul(g, x, y)


def dot(g: Graph, x: Numeric, y: Numeric) -> Tensor:
    """Of two vectors, or of each row of two matrices."""
    check_ranks(x, y, (1, 1), (2, 2))
    same_type(x, y)
    if x.ndim == 1:
        return x @ y
    require_equal(g, "numbers of rows", x.shape[0], y.shape[0])
    return g.reshape(x[:, None] @ y[..., None], x.shape[:1])


def add_product(g: Graph, addend: Value, x: Value, y: Value, beta: float, alpha: float) -> Tensor:
    same_type(addend, x, y)
    return g.addmm(addend, x, y, beta=beta, alpha=alpha)


def addmm(g: Graph, addend: Real, x: Real, y: Real, beta: float = 1, alpha: float = 1) -> Tensor:
    check_ranks(x, y, (2, 2))
    return add_product(g, addend, x, y, beta, alpha)


def baddbmm(g: Graph, addend: Real, x: Real, y: Real, beta: float = 1, alpha: float = 1) -> Tensor:
    """An addend of two axes has one row for each matrix of the batch."""
    check_ranks(x, y, (3, 3))
    require_equal(g, "batch sizes", x.shape[0], y.shape[0])
    return add_product(g, addend[:, None] if addend.ndim == 2 else addend, x, y, beta, alpha)
