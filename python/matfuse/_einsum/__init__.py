"""Plans `einsum` for the layouts of its operands. The extension's einsum.c runs the plan."""

import math

import numpy as np

from matfuse._einsum import order, program
from matfuse._einsum.planner import Planner
from matfuse._einsum.program import Layout, Operation, Program, Tensor
from matfuse._equation import is_named, parse
from matfuse._exchange import numpy_dtype

ROW_MAJOR_FAVOUR = 1.05  # a row-major result may cost this many times another


def _describe(label: str) -> str:
    return repr(label) if is_named(label) else "an axis of '...'"


def find_sizes(terms: list[str], layouts: list[Layout]) -> dict[str, int]:
    """A size of 1 broadcasts between operands, but not within one."""
    sizes: dict[str, int] = {}
    givers: dict[str, int] = {}
    for index, (term, (_, shape, _)) in enumerate(zip(terms, layouts, strict=True)):
        program.check_size(f"operands[{index}]", shape)
        for label, size in zip(term, shape, strict=True):
            if size != shape[term.index(label)]:
                raise ValueError(
                    f"operands[{index}] has shape {shape}, but its axes {label!r} must be equal"
                )
            if sizes.get(label, 1) == 1:
                sizes[label], givers[label] = size, index
            elif size not in (1, sizes[label]):
                other = givers[label]
                raise ValueError(
                    f"operands[{other}] has shape {layouts[other].shape} and operands[{index}] has "
                    f"shape {shape}, so their sizes {sizes[label]} and {size} for "
                    f"{_describe(label)} do not match"
                )
    return sizes


def find_type(layouts: list[Layout]) -> str:
    names = dict.fromkeys(layout.dtype for layout in layouts)
    if len(names) == 1:
        return layouts[0].dtype
    try:
        return str(np.result_type(*map(numpy_dtype, names)).name)
    except TypeError:
        raise TypeError(
            f"einsum: NumPy has no common type for {' and '.join(names)}; cast the operands to one"
        ) from None


def label_operand(index: int, term: str, layout: Layout) -> Tensor:
    """Leaves out the axes of size 1. A diagonal's stride is the sum of its axes'."""
    sizes: dict[str, int] = {}
    strides: dict[str, int] = {}
    for label, size, stride in zip(term, layout.shape, layout.strides, strict=True):
        if size > 1:
            sizes[label] = size
            strides[label] = strides.get(label, 0) + stride
    dtype = "uint8" if layout.dtype == "bool" else layout.dtype
    return Tensor(dtype, strides, math.prod(sizes.values()), index)


def cheapest_way(planner: Planner, operands: list[Tensor], result: str) -> Tensor:
    for index, x in enumerate(operands):
        others = (other.strides for other in operands if other is not x)
        operands[index] = planner.sum_all_but(x, set(result).union(*others))
    paths = order.find_paths(planner, operands, result)
    ways = (way for path in paths for way in order.follow(planner, path, operands, result))
    row_major = planner.dense(result)
    return min(
        map(planner.finish, ways),
        key=lambda way: way.cost / (ROW_MAJOR_FAVOUR if way.strides == row_major else 1),
    )


def _plan(equation: str, layouts: list[Layout]) -> Program:
    terms, labels = parse(equation, [layout.shape for layout in layouts])
    sizes = find_sizes(terms, layouts)
    if not all(is_named(label) or label in labels for label in sizes):
        raise ValueError(f"the result of {equation!r:.60} needs a '...' for the operands' axes")
    dtype = find_type(layouts)
    shape = [sizes[label] for label in labels]
    program.check_size("the result", shape)

    planner = Planner({label: size or 1 for label, size in sizes.items()}, dtype)
    kept = "".join(label for label in labels if sizes[label] > 1)
    if 0 in sizes.values():
        result = planner.pointwise(Operation.ZEROS, planner.dtype, kept)
    else:
        operands = list(map(label_operand, range(len(terms)), terms, layouts))
        result = cheapest_way(planner, operands, kept)
    strides = planner.dense(labels) | result.strides
    layout = Layout(dtype, shape, [strides[label] for label in labels])
    return program.write(None if 0 in shape else result, layout, len(layouts))


def plan(equation: str, layouts: tuple[bytes, ...]) -> Program:
    try:
        return _plan(equation, list(map(Layout.read, layouts)))
    except ValueError as error:
        raise ValueError(f"einsum: {error}") from None
