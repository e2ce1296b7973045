"""Random graphs, which grow by the kinds of pieces that the passes look for."""

import random

import numpy as np

import graph_patterns as patterns
from graph_model import Model
from reference import ACTIVATIONS

NAMED = [name for name in ACTIVATIONS if name]
GATED = [*patterns.SPELLED_ACTIVATIONS.values(), *patterns.NEAR_ACTIVATIONS.values()]
NORMS = [*patterns.SPELLED_NORMS.values(), *patterns.NEAR_NORMS.values()]
ATTENTIONS = [*patterns.SPELLED_ATTENTIONS.values(), *patterns.NEAR_ATTENTIONS.values()]
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
MOST_ELEMENTS = 3000
MOST_AXES = 5


def is_static(sizes):
    return all(isinstance(size, int) for size in sizes)


class Generator:
    """Each piece takes a value of at least two axes, and gives a value or None."""

    def __init__(self, seed, dtype):
        self.choices = choices = random.Random(seed)
        self.pick = choices.choice
        # In a third of the graphs all sizes are equal in the first run, which hides a wrong axis.
        self.widths = [4] if seed % 3 == 0 else [1, 2, 3, 4, 4, 6, 8, 17]
        batch = [self.pick(self.widths), 1, self.pick([0, 2, 3])]
        length = [self.pick(self.widths), self.pick([1, 5]), self.pick([0, 1, 2, 7])]
        self.g = g = Model(dtype, seed, batch=batch, length=length)
        self.full = {}  # for each size that is 1 in some runs, what it is in the others
        sizes = [g.graph.size("batch"), g.graph.size("length")] if self.chance(0.75) else []
        leading = choices.sample([*sizes, self.width(), self.width()], self.pick([1, 2, 2]))
        leading = [self.sometimes_one(size) if self.chance(0.2) else size for size in leading]
        g.input("batch", "length")  # which gives each run those sizes
        self.pool = [g.input(*leading, self.width())]

    def chance(self, share):
        return self.choices.random() < share

    def width(self):
        return self.pick(self.widths)

    def number(self):
        return self.pick([0.5, 2, -1, 1, 0.3, -1.5, 0.125])

    def sometimes_one(self, size):
        made = self.g.graph.size(f"maybe{len(self.full)}")
        self.g.lengths[made] = tuple(self.pick([1, each]) for each in self.g.lengths_of(size))
        self.full[made] = size
        self.g.input(size, 0)
        return made

    def fresh(self, *shape):
        static = is_static(shape) and self.chance(0.75)
        return self.g.weight(*shape) if static else self.g.input(*shape)

    def operand(self, x):
        """Something that broadcasts with x."""
        kind = self.pick(["number", "row", "row", "earlier", "earlier", "any", "any", "single"])
        if kind == "number":
            return self.number()
        if kind == "single":
            return self.g.constant(np.full((1,) * self.choices.randint(0, x.ndim + 1), 0.5))
        if kind == "earlier":
            return self.pick([x, *(y for y in self.pool if y.shape == x.shape)])
        if kind == "row":
            return self.fresh(*x.shape[-1:])

        def vary(size):
            if self.chance(0.1):
                return self.width() if size == 1 else self.sometimes_one(size)
            return 1 if self.chance(0.2) else self.full.get(size, size)

        return self.fresh(*map(vary, x.shape[self.pick([0, 0, 1]) :]))

    def pointwise(self, x):
        g = self.g
        kind = self.pick(["add", "add", "sub", "mul", "div", "scale", "named", "named", "gated"])
        if kind == "named":
            return g.activate(x, self.pick(NAMED))
        if kind == "gated":
            return self.pick(GATED)(g, x)
        if kind == "scale":
            return self.pick([g.mul, g.div])(x, self.number())
        pair = self.choices.sample([x, self.operand(x)], 2)
        if kind == "div" and not isinstance(pair[1], int | float):
            pair[1] = g.activate(pair[1], ("clamp", 0.5))
        return g.apply(kind, *pair)

    def steps(self, x):
        for _ in range(self.pick([0, 1, 1, 2, 2, 3, 4, 10])):
            if self.chance(0.1):
                self.keep(x)
            x = self.tame(self.pointwise(x))
        return x

    def scaled(self, x):
        return x * self.number() if self.chance(0.25) else x

    def product(self, x):
        g = self.g
        depth, width = x.shape[-1], self.width()
        flags = self.chance(0.5), self.chance(0.5)
        left = self.scaled(x.mT if flags[0] else x)
        batch = x.shape[:-2] if self.chance(0.25) else ()
        right = self.scaled(self.fresh(*batch, *((width, depth) if flags[1] else (depth, width))))
        leading = self.choices.randint(1, x.ndim - 1)
        inner = x.shape[leading:]
        bias = self.pick([None, g.weight(width)])
        activation = self.pick([None, "relu"])
        options = [
            lambda: self.scaled(x) @ self.fresh(depth, width),
            lambda: (left.mT if flags[0] else left) @ (right.mT if flags[1] else right),
            lambda: g.linear(x, self.fresh(width, depth), bias, activation=activation),
            lambda: g.matmul_v2(left, right, *flags),
            lambda: g.legacy_matmul(left, right, *flags, self.number()),
            lambda: g.legacy_mul(x, self.fresh(*inner, width), leading, len(inner)),
            lambda: g.fc(x, self.fresh(g.count(inner), width), bias, leading, activation),
            lambda: self.pick([g.matmul, g.matmul_v2, g.legacy_matmul])(x, self.fresh(depth)),
            lambda: self.fresh(*self.pick([(), (width,)]), x.shape[-2]) @ x,
            lambda: x @ x.mT,
        ]
        y = self.pick(options)()
        return self.steps(self.view(y) if y.ndim > 1 and self.chance(0.25) else y)

    def grouped(self, x):
        g = self.g
        groups, width, depth = self.pick([1, 2, 4]), self.width(), x.shape[-1]
        rows = g.count(x.shape[:-1])
        form = self.pick(["rows", "rows", "columns", "depth", "none"])
        if form in ("columns", "none"):
            groups = g.count(x.shape[:-2])
            a = g.reshape(x, (groups, *x.shape[-2:]))
        else:
            a = g.reshape(x, (rows, depth))
        stacked = (groups,) if form in ("rows", "none") else ()
        b = self.pick([self.fresh(*stacked, depth, width), self.fresh(*stacked, width, depth).mT])
        length = {"rows": rows, "columns": width, "depth": depth}.get(form)
        y = g.grouped_mm(
            a,
            b,
            offs=None if form == "none" else g.offsets(groups, length),
            bias=self.pick([None, self.fresh(*self.pick([(), (groups,), (groups, 1)]), width)]),
            activation=self.pick([None, None, "sigmoid"]),
        )
        return self.steps(y)

    def siblings(self, x):
        width = self.width()
        parts = [self.scaled(x @ self.fresh(x.shape[-1], width)) for _ in range(self.pick([2, 3]))]
        parts = [part + self.fresh(width) if self.chance(0.6) else part for part in parts]
        for part in parts[2:]:
            self.keep(part)
        return self.pointwise(parts[0]) * parts[1]

    def view(self, x):
        g = self.g
        axis = self.choices.randrange(x.ndim)
        before, rest = x.shape[:axis], x.shape[axis:]
        bounds = self.pick([None, 0, 1, -2]), self.pick([None, 3, -1, 99]), self.pick([1, 1, 2])
        even = isinstance(rest[0], int) and rest[0] % 2 == 0
        options = [
            lambda: g.permute(x, self.choices.sample(range(x.ndim), x.ndim)),
            lambda: g.transpose(x, 0, x.ndim - 2),
            lambda: x.mT,
            lambda: g.reshape(x, (*before, g.count(rest[:2]), *rest[2:])),
            lambda: g.reshape(
                x, (*before, *((2, rest[0] // 2) if even else (1, rest[0])), *rest[1:])
            ),
            lambda: g.reshape(g.reshape(x, (g.count(x.shape),)), x.shape[::-1]),
            lambda: g.slice(x, axis, *bounds),
            lambda: g.expand(x, (2, *x.shape)),
        ]
        return self.pick(options)()

    def function(self, x):
        g = self.g
        axis = self.choices.randrange(-x.ndim, x.ndim)
        never_empty = min(g.lengths_of(x.shape[axis])) > 0
        other = np.float32 if x.dtype != np.float32 else np.float64
        comparison = getattr(g, self.pick(COMPARISONS))
        options = [
            lambda: self.pick([g.sin, g.cos, g.erf])(x),
            lambda: g.exp(g.minimum(x, 2.0)),
            lambda: self.pick([g.log, g.rsqrt])(x * x + 1),
            lambda: g.maximum(x, self.operand(x)) ** self.pick([1, 2, 3]),
            lambda: g.where(comparison(g.input(*x.shape[1:]), 0.0), x, self.operand(x)),
            lambda: g.cast(g.cast(x, other) * 0.5, x.dtype),
            lambda: g.softmax(x, axis),
            lambda: self.pick([g.sum, g.cumsum])(x, axis),
            lambda: x - self.pick([g.mean, g.amax] if never_empty else [g.sum])(x, axis, True),
            lambda: g.concat([x, self.fresh(*x.shape), x][: self.pick([1, 2, 3])], axis),
            lambda: x + g.cast(g.arange(0, x.shape[-1]), x.dtype) / (g.scalar(x.shape[0]) + 1),
            lambda: self.lookup(x, axis) if never_empty else None,
        ]
        return self.pick(options)()

    def lookup(self, x, axis):
        return self.g.gather(x, self.g.argmax(self.g.input(3, x.shape[axis]), 1), axis)

    def norm(self, x):
        g = self.g
        if isinstance(x.shape[-1], int) and x.shape[-1] and self.chance(0.75):
            return self.pick(NORMS)(g, x)
        axis = self.pick([-1, -1, -2])
        weight = self.pick([None, self.fresh(*x.shape[axis:])])
        return self.pick([g.layer_norm, g.rms_norm])(x, weight, axis=axis, eps=1e-3)

    def attention(self, x):
        g = self.g
        groups = self.pick([1, 2])
        source = x if self.chance(0.7) else g.input(*x.shape[:-2], self.width(), x.shape[-1])
        q = patterns.split_heads(g, x @ self.fresh(x.shape[-1], 8 * groups), 2 * groups)
        k, v = (patterns.split_heads(g, source @ self.fresh(x.shape[-1], 8), 2) for _ in "kv")
        if g.dtype != np.float64 and self.chance(0.25):
            mask = self.pick([None, patterns.scores_mask(g, q, k), g.input(k.shape[-2])])
            y = g.attention(self.scaled(q), k, v, mask, is_causal=self.chance(0.5), scale=0.4)
        else:
            neighbours = self.chance(0.75)
            k, v = (patterns.repeat_heads(g, y, groups, neighbours=neighbours) for y in (k, v))
            y = self.pick(ATTENTIONS)(g, q, k, v)
        return patterns.join_heads(g, y) if isinstance(y.shape[-1], int) else y

    def repeat(self, x):
        """The same node twice, or a node that depends on no input."""
        activation = self.pick(NAMED)
        if self.chance(0.5):
            return self.g.activate(x, activation) - self.g.activate(x, activation) * 0.25
        return x * self.g.activate(self.g.weight(3, 1).mT @ self.g.weight(3, 1), activation)

    def tame(self, x):
        largest = max(np.abs(copies[0]).max(initial=0) for copies in x.arrays)
        return x / float(largest) if largest > 16 else x

    def keep(self, x):
        small = max(copies[0].size for copies in x.arrays) <= MOST_ELEMENTS
        if small and 2 <= x.ndim < MOST_AXES and x.dtype == self.g.dtype and 0 not in x.shape:
            self.pool.append(x)
        else:
            self.g.output(x)

    def build(self):
        pieces = [self.product] * 4 + [self.function] * 2
        pieces += [self.siblings, self.steps, self.view, self.norm, self.attention, self.repeat]
        pieces += [self.grouped]
        for _ in range(self.choices.randint(2, 7)):
            y = self.pick(pieces)(self.pool[-1] if self.chance(0.75) else self.pick(self.pool))
            if y:
                self.keep(self.tame(y))
        self.g.output(self.pool[-1], *(x for x in self.pool if self.chance(0.25)))
        return self.g


def random_model(seed, dtype):
    return Generator(seed, dtype).build()
