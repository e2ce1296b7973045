"""Builds a graph and, beside it, what NumPy makes of the same operators in float64."""

import functools
import math
import random
import re

import ml_dtypes
import numpy as np

import matfuse as mf
from matfuse.graph import Size
from reference import ACTIVATIONS, assert_same, erfc, wide

# The reference is also computed this many times with an error of about one epsilon in every operand
# and result. How far those stray says how much rounding matters to each output.
NOISY_COPIES = 3
MARGIN = 6


def turned(x, flag):
    return x.swapaxes(-1, -2) if flag and x.ndim > 1 else x


def legacy_matmul(x, y, transpose_x=False, transpose_y=False, alpha=1):
    row = turned(x[None] if x.ndim == 1 else x, transpose_x)
    column = turned(y[:, None] if y.ndim == 1 else y, transpose_y)
    product = alpha * (row @ column)
    if x.ndim == 1 and product.shape[-2] == 1:
        product = product[..., 0, :]
    return product[..., 0] if y.ndim == 1 and not transpose_y else product


def legacy_mul(x, y, x_num_col_dims=1, y_num_col_dims=1):
    rows, columns = x.shape[:x_num_col_dims], y.shape[y_num_col_dims:]
    depth = math.prod(y.shape[:y_num_col_dims])
    product = x.reshape(math.prod(rows), depth) @ y.reshape(depth, math.prod(columns))
    return product.reshape(rows + columns)


def activate(x, activation):
    return np.sqrt(x) if activation == "sqrt" else ACTIVATIONS[activation](x)


def fc(x, w, bias=None, in_num_col_dims=1, activation=None):
    return activate(legacy_mul(x, w, in_num_col_dims) + (0 if bias is None else bias), activation)


def grouped_mm(a, b, offs=None, bias=None, activation=None):
    """Any of the four forms. What is past the last offset is 0."""
    bias = 0 if bias is None else bias[:, None] if bias.ndim == 2 else bias
    if offs is None:
        return activate(a @ b + bias, activation)
    places = np.arange(b.shape[1] if a.ndim == 3 else a.shape[b.ndim == 2])
    is_own = np.searchsorted(offs, places, "right") == np.arange(len(offs))[:, None]
    if a.ndim == b.ndim:
        return activate(np.where(is_own[:, None], a, 0) @ b + bias, activation)
    is_own = is_own[:, None] if a.ndim == 3 else is_own[..., None]
    return np.where(is_own, activate(a @ b + bias, activation), 0).sum(0)


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def mean(x, axis, keepdims=False):
    return x.sum(axis, keepdims=keepdims) / np.prod(np.take(x.shape, axis))


def rms_norm(x, weight=None, *, axis=-1, eps):
    squares = mean(x * x, tuple(range(axis % x.ndim, x.ndim)), True)
    return x / np.sqrt(squares + eps) * (1 if weight is None else weight)


def layer_norm(x, weight=None, bias=None, *, axis=-1, eps=1e-5):
    centred = x - mean(x, tuple(range(axis % x.ndim, x.ndim)), True)
    return rms_norm(centred, weight, axis=axis, eps=eps) + (0 if bias is None else bias)


def attention(query, key, value, attn_mask=None, *, is_causal=False, scale=None):
    if query.ndim > 2 and 1 < key.shape[-3] < query.shape[-3]:
        key, value = (x.repeat(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ turned(key, True) * (scale or query.shape[-1] ** -0.5)
    if attn_mask is not None:
        scores = scores + (
            np.where(attn_mask, 0, -np.inf) if attn_mask.dtype == bool else attn_mask
        )
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    return softmax(scores) @ value


EXACT = {
    "reshape": np.reshape,
    "permute": np.transpose,
    "transpose": np.swapaxes,
    "expand": np.broadcast_to,
    "slice": lambda x, axis, *bounds: x[(slice(None),) * (axis % x.ndim) + (slice(*bounds),)],
    "gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "concat": np.concatenate,
    "arange": np.arange,
    "scalar": np.int64,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "where": np.where,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "amax": lambda x, axis, keepdims=False: x.max(axis, keepdims=keepdims),
    "argmax": lambda x, axis, keepdims=False: x.argmax(axis, keepdims=keepdims),
}
ROUNDED = {
    "matmul": np.matmul,
    "linear": lambda x, w, bias=None, activation=None: fc(x, w.T, bias, x.ndim - 1, activation),
    "legacy_matmul": legacy_matmul,
    "matmul_v2": lambda x, y, tx=False, ty=False: turned(x, tx) @ turned(y, ty),
    "legacy_mul": legacy_mul,
    "fc": fc,
    "grouped_mm": grouped_mm,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "activate": activate,
    "cast": lambda x, dtype: wide(x),
    "exp": np.exp,
    "log": np.log,
    "erf": lambda x: 1 - erfc(x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "cos": np.cos,
    "softmax": softmax,
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "attention": attention,
    "sum": lambda x, axis, keepdims=False: x.sum(axis, keepdims=keepdims),
    "mean": mean,
    "cumsum": np.cumsum,
}


def epsilon(dtype):
    return 0 if dtype.kind in "biu" else float(ml_dtypes.finfo(dtype).eps)


def operator(name, *, reflected=False):
    return lambda x, y: x.model.apply(name, *((y, x) if reflected else (x, y)))


class Twin:
    """A value of the graph, with its reference and the noisy copies of that, for each run."""

    def __init__(self, model, value, arrays):
        self.model, self.value, self.arrays = model, value, arrays
        self.shape, self.ndim, self.dtype = value.shape, value.ndim, value.dtype

    __add__, __radd__ = operator("add"), operator("add", reflected=True)
    __sub__, __rsub__ = operator("sub"), operator("sub", reflected=True)
    __mul__, __rmul__ = operator("mul"), operator("mul", reflected=True)
    __truediv__, __rtruediv__ = operator("div"), operator("div", reflected=True)
    __matmul__, __pow__ = operator("matmul"), operator("pow")

    @property
    def mT(self):  # noqa: N802
        return self.model.transpose(self, -2, -1)

    @functools.cached_property
    def bounds(self):
        return [find_bound(copies, self.dtype) for copies in self.arrays]


class Model:
    """Has a Graph's operators, on Twins. Each keyword names a size, and gives it for each run."""

    def __init__(self, dtype=np.float32, seed=0, **sizes):
        self.graph = mf.Graph()
        self.dtype = np.dtype(dtype)
        self.random = np.random.default_rng(seed)
        self.runs = range(max(map(len, sizes.values()), default=1))
        self.lengths = {self.graph.size(name): tuple(each) for name, each in sizes.items()}
        self.inputs = []
        self.outputs = []
        self.used = set()

    def __getattr__(self, op):
        if op not in EXACT and op not in ROUNDED:
            raise AttributeError(op)
        return functools.partial(self.apply, op)

    def lengths_of(self, size):
        return self.lengths[size] if isinstance(size, Size) else (size,) * len(self.runs)

    def count(self, sizes):
        """The product of some sizes."""
        size = math.prod(sizes)
        each = [self.lengths_of(size) for size in sizes]
        self.lengths[size] = tuple(math.prod(one[run] for one in each) for run in self.runs)
        return size

    def twin(self, value, arrays):
        for axis, size in enumerate(value.shape):
            lengths = tuple(copies[0].shape[axis] for copies in arrays)
            assert self.lengths.setdefault(size, lengths) == lengths
        assert all(copies[0].ndim == value.ndim for copies in arrays)
        return Twin(self, value, arrays)

    def given(self, value, arrays):
        exact = [wide(array) if epsilon(array.dtype) else array for array in arrays]
        return self.twin(value, [[array] * (1 + NOISY_COPIES) for array in exact])

    def input(self, *shape, dtype=None, fill=None):
        """`fill` makes an array of a shape. By default, that is from the normal distribution."""
        value = self.graph.input(f"x{len(self.inputs)}", shape, dtype or self.dtype)
        shapes = [self.reference_of(value.shape, run, 0) for run in self.runs]
        fill = fill or self.random.standard_normal
        self.inputs.append([np.asarray(fill(shape)).astype(value.dtype) for shape in shapes])
        return self.given(value, self.inputs[-1])

    def offsets(self, groups, length):
        """An input that cuts a length at random, and in some runs stops short of its end."""
        ends = iter(self.lengths_of(length))

        def fill(shape):
            end = next(ends)
            return np.sort(self.random.integers(0, end + 2, shape).clip(max=end))

        return self.input(groups, dtype=self.random.choice(["int32", "int64"]).item(), fill=fill)

    def constant(self, array, dtype=None):
        array = np.asarray(array).astype(dtype or self.dtype)
        return self.given(self.graph.constant(array), [array] * len(self.runs))

    def weight(self, *shape, dtype=None):
        array = self.random.standard_normal(shape) / math.sqrt(shape[0] if len(shape) > 1 else 1)
        array = np.asarray(array).astype(dtype or self.dtype)
        return self.given(self.graph.weight(array), [array] * len(self.runs))

    def jitter(self, array, noise):
        return array * (1 + noise * self.random.standard_normal(array.shape)) if noise else array

    def reference_of(self, argument, run, copy, noisy=False):
        if isinstance(argument, list | tuple):
            return tuple(self.reference_of(item, run, copy) for item in argument)
        if isinstance(argument, Twin):
            return self.jitter(argument.arrays[run][copy], noisy and epsilon(argument.dtype))
        return self.lengths[argument][run] if isinstance(argument, Size) else argument

    def apply(self, op, *arguments, **options):
        def unwrap(argument):
            if isinstance(argument, list):
                return [unwrap(item) for item in argument]
            return argument.value if isinstance(argument, Twin) else argument

        def compute(run, copy):
            noisy = copy > 0 and op in ROUNDED
            operands = [self.reference_of(argument, run, copy, noisy) for argument in arguments]
            named = {key: self.reference_of(options[key], run, copy, noisy) for key in twins}
            result = np.asarray((EXACT.get(op) or ROUNDED[op])(*operands, **options | named))
            return np.asarray(self.jitter(result, noisy and epsilon(value.dtype)))

        self.used.add(op)
        twins = {key: each.value for key, each in options.items() if isinstance(each, Twin)}
        value = getattr(self.graph, op)(*map(unwrap, arguments), **options | twins)
        with np.errstate(all="ignore"):
            arrays = [[compute(run, copy) for copy in range(1 + NOISY_COPIES)] for run in self.runs]
        return self.twin(value, arrays)

    def output(self, *twins):
        self.outputs += twins
        self.graph.output(*(twin.value for twin in twins))

    def arrays(self, run=0):
        return [arrays[run] for arrays in self.inputs]

    def check(self, *outputs, seed=0):
        """Hold every variant of the graph to the reference, and give the fully optimised one."""
        self.output(*outputs)
        graphs = variants(self.graph, seed)
        for name, graph in graphs.items():
            self.assert_right(graph, name)
        return graphs["all passes"]

    def assert_right(self, graph, name="this graph"):
        for run in self.runs:
            for twin, result in zip(self.outputs, graph(*self.arrays(run)), strict=True):
                expected, bound = twin.arrays[run][0], twin.bounds[run]
                assert (result.shape, result.dtype) == (expected.shape, twin.dtype)
                assert is_within(wide(result), expected, bound), (
                    f"in run {run} with {name}, {twin.value} is {result}, not {expected} "
                    f"to within {bound}\n{graph.explain()}"
                )


def find_bound(copies, dtype):
    with np.errstate(all="ignore"):
        exact = wide(copies[0])
        errors = np.abs([exact * epsilon(dtype), *(copy - exact for copy in copies[1:])])
    return MARGIN * errors.max(where=np.isfinite(errors), initial=0)


def is_within(result, expected, bound):
    with np.errstate(all="ignore"):
        same = (result == expected) | (np.isnan(result) & np.isnan(expected))
        return np.all(same | (np.abs(result - expected) <= bound))


def variants(graph, seed=0):
    """The graph as built, and optimised with all passes, none, some, and all in other orders."""
    choices = random.Random(seed)
    count = len(mf.Graph.PASSES)
    lists = {"all passes": None, "no passes": [], "reversed passes": mf.Graph.PASSES[::-1]}
    for length in (count, count - 1, count // 2):
        passes = choices.sample(mf.Graph.PASSES, length)
        lists[str(passes)] = passes
    graphs = {name: graph.optimize(passes=passes, verify=True) for name, passes in lists.items()}
    return {"no optimiser": graph, **graphs}


def assert_gives(graph, inputs, *expected):
    """Every variant gives exactly these outputs. Returns the fully optimised one."""
    graphs = variants(graph)
    for variant in graphs.values():
        for result, wanted in zip(variant(*inputs), expected, strict=True):
            assert_same(result, wanted)
    return graphs["all passes"]


def after(graph):
    """The optimised half of a graph's explanation."""
    return graph.explain().partition("\nafter:\n")[2]


def structure(graph):
    """The same, with its values numbered in the order in which they appear."""
    labels = {}
    return re.sub(
        r"%\d+", lambda label: f"%{labels.setdefault(label[0], len(labels))}", after(graph)
    )


def ops(graph):
    """The operators of a graph's nodes, but for its inputs and constants."""
    return [node.op for node in graph.nodes if node.op not in ("input", "constant")]


def work(graph, inputs):
    """The operators of the nodes that touch data in a run."""
    return [node.op for node, _ in graph.profile(*inputs)]
