"""Random PyTorch programs, with eager mode's results and how far ours may be from them."""

import contextlib
import itertools
import math
import random

import torch

import torch_bounds as bounds
from torch_bounds import Known, Operation

FLOATS = [torch.float32] * 3 + [torch.float16] * 3 + [torch.bfloat16] * 2 + [torch.float64]
INTEGERS = [torch.uint8, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.bool]
WHOLE_NUMBERS = [0, 1, -1, 2, 2, 3, -2, 7, 41, 49, 0.5, 0.25, -4.0]
OTHER_NUMBERS = [
    0.1,
    -1 / 3,
    1e-6,
    300,
    1000.5,
    70000,
    2**31,
    2.0**-20,
    2.0**20,
    1e30,
    1e39,
    -math.inf,
]
NAMES = {"torch": torch, "F": torch.nn.functional, "ad": torch.autograd.forward_ad, "inf": math.inf}

# In a template, x, y and z are tensors, c has truth values, m is a float32 mask, s and t are
# numbers, and d is a type.
PRODUCTS = [
    "{x} @ {y}",
    "{x}.mT @ {y}",
    "F.linear({x}, {y})",
    "F.linear({x}, {y}, {z})",
    "F.linear({x}, {y}, {z})",
    "torch.addmm({z}, {x}, {y}, beta={s})",
    "torch.addmm({z}, {x}, {y}, beta={s}, alpha={t})",
    "torch.addmm({z}, {x}, {y}, beta=torch.tensor({s}))",
    "torch.baddbmm({z}, {x}[None], {y}[None], beta={s}, alpha={t})[0]",
    "torch.addmv({z}, {x}, {y}[0], beta={s}, alpha={t})",
]
DIFFERENCE = "torch.sub({x}, {y}, alpha={s})"
TANGENT = "ad.unpack_dual(ad.make_dual({x}, {x}) @ {y}).tangent"
ATTENTION = (
    "F.scaled_dot_product_attention({x}[None, None], {y}[None, None], {z}[None, None]%s)[0, 0]"
)
ATTENTIONS = [
    ATTENTION % rest
    for rest in ("", ", {m}", ", {m}", ", {c}", ", is_causal=True", ", scale=0.3", ", scale=2.0")
]
TEMPLATES = {
    bounds.sums: [
        *PRODUCTS,
        TANGENT,
        "torch.add({x}, {y}, alpha={s})",
        "torch.add({x}, {s}, alpha={t})",
        "{x}.sum(-1, keepdim=True)",
        "{x}.sum(0)",
        "{x}.mean(-1, keepdim=True)",
    ],
    bounds.difference: [DIFFERENCE],
    bounds.arithmetic: [
        *(f"{{x}} {sign} {{y}}" for sign in "++-**/"),
        *(f"{{x}} {sign} {{s}}" for sign in "+-**///"),
        "{s} - {x}",
        "{s} / {x}",
        "{x} * torch.tensor({s})",
        "{x}.clamp(min={s})",
        "-{x}",
        "{x}.abs()",
        "{x}.relu()",
        "{x}.square()",
        "{x}.clamp({s}, {t})",
        "F.hardtanh({x}, {s}, {t})",
        "F.relu6({x})",
        "F.leaky_relu({x}, 0.25)",
        "F.hardsigmoid({x})",
        "torch.maximum({x}, {y})",
        "torch.minimum({x}, {y})",
        "torch.where({c}, {x}, {y})",
        "torch.where({c}, {x}, {s})",
        "{x}.masked_fill({c}, {s})",
        "{x}.clone().mul_({y})",
        "{x}.to({d})",
    ],
    bounds.function: [
        *(f"{{x}}.{name}()" for name in ["exp", "log", "erf", "sigmoid", "tanh", "sqrt", "rsqrt"]),
        *(f"F.{name}({{x}})" for name in ["gelu", "silu", "mish", "hardswish"]),
        *(f"{{x}} ** {power}" for power in (2, 3, 0.5, -0.5, -1)),
    ],
    bounds.steps: [
        *(f"{{x}} {sign} {other}" for sign in ("<", ">=", "==") for other in ("{y}", "{s}")),
        "{x} & {y}",
    ],
    bounds.truncation: ["{x}.long()", "{x}.long()", "{x}.to(torch.int8)", "{x}.bool()"],
    bounds.rearrangement: ["{x}.t()", "{x}[:1]", "{x}.amax(-1)", "torch.cat([{x}[:1], {y}[1:]])"],
    bounds.norm: [
        "F.rms_norm({x}, {x}.shape[-1:])",
        "F.layer_norm({x}, {x}.shape[-1:], {y}[0], {z}[0])",
        "F.layer_norm({x}, {x}.shape[-1:])",
        "F.rms_norm({x}, {x}.shape[-1:], eps=1e-3)",
    ],
    bounds.softmax: ["{x}.softmax(-1)", "{x}.softmax(0)", "{x}.softmax(-1, {d})"],
    bounds.attention: ATTENTIONS,
}
# What these mean. Eager mode divides a number by way of a reciprocal, and so rounds twice.
FORMULAS = {TANGENT: "{x} @ {y}", "{s} / {x}": "torch.div({s}, {x})"}
KINDS = {template: kind for kind, templates in TEMPLATES.items() for template in templates}
CHOICES = list(itertools.chain(*TEMPLATES.values()))


class RefusedError(Exception):
    """Eager mode refuses a step."""


class Program:
    """A function of some tensors. If eager mode refuses its last line, `error` says why."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.size = self.random.choice([1, 2, 2, 3, 5, 9, 17])
        self.dtype = self.random.choice([*FLOATS, torch.int32])
        self.style = self.random.choice(["whole", "whole", "whole", "normal", "limits"])
        self.autocast = self.random.choice([None] * 6 + [torch.bfloat16, torch.float16])
        self.options = {"pack": True} if self.random.random() < 0.3 else {}
        self.dynamic = self.random.random() < 0.1
        self.known, self.inputs, self.lines, self.made, self.factors = {}, [], [], [], []
        self.error, self.may_fail = None, self.random.random() < 0.2
        while not self.made:
            self.attempt(self.step, self.random.choice(PRODUCTS))
        for _ in range(self.random.randint(1, 8)):
            if not self.error:
                self.attempt(self.random.choice([self.step] * 14 + self.phrases))
        self.inputs = [name for name in self.inputs if any(name in line for line in self.lines)]
        self.outputs = [name for name in self.made[:-1] if self.random.random() < 0.3]
        self.outputs += [
            name for name in self.made if name not in self.outputs and self.is_unread(name)
        ]
        if self.error and self.random.random() < 0.7:  # otherwise nothing reads the refused line
            self.outputs.append(f"v{len(self.made):02}")

    def is_unread(self, name):
        return sum(name in line for line in self.lines) == 1

    def attempt(self, make, *arguments):
        with contextlib.suppress(RefusedError):
            make(*arguments)

    @property
    def source(self):
        head = f"def program_{self.seed}({', '.join(self.inputs)}):"
        return "\n    ".join([head, *self.lines, f"return [{', '.join(self.outputs)}]"])

    def __str__(self):
        inputs = (f"{name} = {self.known[name].value!r}" for name in self.inputs)
        return "\n".join([self.source, f"{self.options}, dynamic={self.dynamic}", *inputs])

    def function(self):
        names = dict(NAMES)
        exec(self.source, names)
        return names[f"program_{self.seed}"]

    def element(self, dtype, style):
        if dtype == torch.bool:
            return self.random.random() < 0.7
        if style == "limits" and self.random.random() < 0.7 / self.size:
            if not dtype.is_floating_point:
                info = torch.iinfo(dtype)
                return self.random.choice([info.min, info.max, info.max * 4 // 5])
            info = torch.finfo(dtype)
            large = [info.max * 0.9, info.max / 2, info.max**0.5 * 1.2]
            rare = [info.tiny, info.tiny * info.eps, 0.0, math.inf, math.nan]
            return self.random.choice(large * 3 + rare) * self.random.choice([1, -1])
        if style == "normal" and dtype.is_floating_point:
            return self.random.gauss(0, 1)
        if dtype == torch.uint8:
            return self.random.choice([0, 1, 2, 200])
        return self.random.choice([0, 0, 1, 1, 1, -1, 2, -3, 7, 41, 49])

    def input(self, dtype=None, shape=None, offset=0):
        n = self.size
        others = self.random.choice([FLOATS, INTEGERS])
        dtype = dtype or (self.dtype if self.random.random() < 0.8 else self.random.choice(others))
        shape = (
            self.random.choice([(n, n), (n, n), (n,), (n,), (n, 1), ()]) if shape is None else shape
        )
        elements = [self.element(dtype, self.style) for _ in range(math.prod(shape))]
        value = torch.tensor(elements, dtype=dtype).reshape(shape)
        return self.hold(value + offset if offset else value)

    def hold(self, value):
        if self.options and value.is_floating_point() and self.random.random() < 0.7:
            value = torch.nn.Parameter(value, requires_grad=False)
        self.inputs.append(f"i{len(self.inputs):02}")
        self.known[self.inputs[-1]] = bounds.exact(value)
        return self.inputs[-1]

    def operand(self, fresh, shape=None):
        names = [name for name in self.made if shape in (None, self.known[name].value.shape)]
        if not names or self.random.random() < fresh:
            return self.input(shape=shape)
        return names[-1] if self.random.random() < 0.6 else self.random.choice(names)

    def number(self):
        is_whole = self.style == "whole" or self.random.random() < 0.5
        return self.random.choice(WHOLE_NUMBERS if is_whole else OTHER_NUMBERS)

    def fill(self, template, given):
        """The rest of a template's arguments. A product often repeats an earlier one's factors."""
        multiplies = template in [*PRODUCTS, *ATTENTIONS, TANGENT]
        square = (self.size, self.size) if multiplies else None
        if multiplies and self.factors and self.random.random() < 0.5:
            earlier = self.random.choice(self.factors)
            given = {name: earlier[name] for name in self.random.choice(["x", "xy"])} | given
        makers = {
            "x": lambda: self.operand(0.3 if multiplies else 0.05, square),
            "y": lambda: self.operand(0.7, square),
            "z": lambda: self.operand(0.8, square if template in ATTENTIONS else None),
            "c": lambda: self.input(torch.bool, square),
            "m": lambda: self.input(torch.float32, square, self.random.choice([0, 1000])),
            "d": lambda: self.random.choice(FLOATS),
            "s": self.number,
            "t": self.number,
        }
        filled = {
            key: given[key] if key in given else make()
            for key, make in makers.items()
            if f"{{{key}}}" in template
        }
        if multiplies:
            self.factors.append(filled)
        return filled

    def step(self, template=None, **given):
        template = template or self.random.choice(CHOICES)
        filled = self.fill(template, given)
        name = f"v{len(self.made):02}"
        line = f"{name} = " + template.format(**filled)
        casts = (
            self.autocast and template in [*PRODUCTS, *ATTENTIONS] and self.random.random() < 0.8
        )
        if casts:
            line = f"with torch.autocast('cpu', {self.autocast}): {line}"
        if template == TANGENT:
            line = f"with ad.dual_level(): {line}"
        names = NAMES | {key: known.value for key, known in self.known.items()}
        try:
            exec(line, names)
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            # After an error inside a dual level, Dynamo never leaves that level.
            if self.may_fail and self.made and template != TANGENT:
                self.lines.append(line)
                self.error = error
            raise RefusedError from error
        self.known[name] = Known(names[name], self.bound(template, filled, names[name], casts))
        self.lines.append(line)
        self.made.append(name)
        return name

    def bound(self, template, filled, result, casts):
        tensors = [key for key in filled if key in "xyzcm"]
        numbers = [key for key in filled if key in "st"]
        operands = [self.known[filled[key]] for key in tensors]
        if casts:
            operands = [bounds.narrowed(known, self.autocast) for known in operands]
        formula = FORMULAS.get(template, template)
        code = compile(formula.format(**{key: key for key in filled}), "<formula>", "eval")

        def compute(values, others):
            names = dict(zip(tensors + numbers, [*values, *others], strict=True))
            widened = {key: names[key].double() for key in tensors if key != "c"}
            return eval(code, NAMES | names | widened | {"d": torch.float64})

        return KINDS[template](
            Operation(compute, [filled[key] for key in numbers], operands, result)
        )

    # Steps that a pass may take for one, and operands that chance would seldom bring together.

    @property
    def phrases(self):
        rare = [self.mixed_sum, self.zero_beta, self.shifted_mask]
        return [
            self.quotient,
            self.scaled_factor,
            self.biases,
            self.gate,
            self.norm,
            self.attention,
            *rare,
        ]

    def mixed_sum(self):
        other = self.input(self.random.choice(FLOATS + INTEGERS))
        self.step(self.random.choice(["torch.add({x}, {y}, alpha={s})", DIFFERENCE]), y=other)

    def zero_beta(self):
        dtype, square = self.random.choice(FLOATS), (self.size, self.size)
        x, y = self.input(dtype, square), self.input(dtype, square)
        addend = self.hold(torch.full((self.size,), math.nan, dtype=dtype))
        beta = self.random.choice(["{s}", "torch.tensor({s})"])
        self.step(f"torch.addmm({{z}}, {{x}}, {{y}}, beta={beta})", x=x, y=y, z=addend, s=0)

    def shifted_mask(self):
        self.autocast = self.autocast or torch.bfloat16
        dtype, square = self.random.choice([self.autocast, torch.float32]), (self.size, self.size)
        query = self.hold(torch.zeros(square, dtype=dtype))
        key, value = self.input(dtype, square), self.input(dtype, square)
        self.step(ATTENTION % ", {m}", x=query, y=key, z=value)

    def quotient(self):
        dtype, divisor = self.random.choice(FLOATS), self.random.choice([41, 49])
        x = self.input(dtype, (self.size, self.size))
        product = self.step(
            "{x} @ {y}", x=x, y=self.hold(torch.eye(self.size, dtype=dtype) * divisor)
        )
        self.step("{x}.long()", x=self.step("{x} / {s}", x=product, s=divisor))

    def scaled_factor(self):
        x = self.operand(0.8, (self.size, self.size))
        self.step("{x} @ {y}", x=self.step(self.random.choice(["{x} * {s}", "{x} / {s}"]), x=x))

    def biases(self):
        x, y = (self.input(self.dtype, (self.size, self.size)) for _ in "xy")
        for _ in range(2):
            self.step("F.linear({x}, {y}, {z})", x=x, y=y, z=self.input(self.dtype, (self.size,)))

    def gate(self):
        x = self.operand(0)
        if self.random.random() < 0.5:
            gate = self.step("{x}.sigmoid()", x=x)
        else:
            erf = self.step("{x}.erf()", x=self.step("{x} / {s}", x=x, s=math.sqrt(2)))
            gate = self.step("{x} + {s}", x=erf, s=1)
        self.step(
            "{x} * {y}", x=self.step(self.random.choice(["{x} * {s}", "{x} / {s}"]), x=x), y=gate
        )

    def norm(self):
        x, mean = self.operand(0), "{x}.mean(-1, keepdim=True)"
        if self.random.random() < 0.5:
            x = self.step("{x} - {y}", x=x, y=self.step(mean, x=x))
        variance = self.step(
            "{x} + {s}", x=self.step(mean, x=self.step("{x}.square()", x=x)), s=1e-3
        )
        if self.random.random() < 0.5:
            self.step("{x} / {y}", x=x, y=self.step("{x}.sqrt()", x=variance))
        else:
            self.step("{x} * {y}", x=x, y=self.step("{x}.rsqrt()", x=variance))

    def attention(self):
        scores = self.step(self.random.choice(["{x} * {s}", "{x} / {s}"]), x=self.step("{x} @ {y}"))
        if self.random.random() < 0.6:
            scores = self.step("{x}.masked_fill({c}, {s})", x=scores, s=-math.inf)
        self.step("{x} @ {y}", x=self.step("{x}.softmax(-1)", x=scores))
