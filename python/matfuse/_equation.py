"""The equations of `einsum`, with one label for each axis."""

import re
from collections.abc import Sequence

FIRST_UNNAMED = 0x100  # the label of the last axis of an ellipsis; no letter is so large


def is_named(label: str) -> bool:
    return ord(label) < FIRST_UNNAMED


def _spell_out(term: str, count: int) -> str:
    """The axes of all ellipses align at their last."""
    return term.replace("...", "".join(chr(FIRST_UNNAMED + i) for i in reversed(range(count))))


def _check_syntax(equation: str, terms: list[str]) -> None:
    for term in terms:
        if stray := re.search("[^a-zA-Z]", term.replace("...", "", 1)):
            raise ValueError(
                f"{equation!r:.60} has a stray {stray[0]!r}: each operand, and the result after "
                "'->', has letters and at most one '...'"
            )


def parse(equation: str, shapes: Sequence[Sequence[object]]) -> tuple[list[str], str]:
    """The labels of each operand, and those of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    _check_syntax(equation, [*terms, right])
    if len(terms) != len(shapes):
        raise ValueError(
            f"{equation!r:.60} is an equation for {len(terms)} operand(s), not {len(shapes)}"
        )
    operands = []
    widest = 0
    for index, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        unnamed = len(shape) - len(term.replace("...", ""))
        operands.append(_spell_out(term, unnamed))
        widest = max(widest, unnamed)
        if len(operands[-1]) != len(shape):
            raise ValueError(
                f"{term!r:.60} does not fit operands[{index}], which has shape {tuple(shape)}"
            )
    if not arrow:
        right = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    for label in right.replace("...", ""):
        if right.count(label) > 1:
            raise ValueError(f"the result of {equation!r:.60} repeats a label, {label!r}")
        if label not in left:
            raise ValueError(f"the result of {equation!r:.60} has {label!r}, and no operand does")
    return operands, _spell_out(right, widest)
