"""Finds the rule for an FX node."""

from __future__ import annotations

import inspect

from torch.fx import Node

from matfuse.torch import _layers, _pointwise, _shapes
from matfuse.torch._examples import UnsupportedError
from matfuse.torch._rules import Operator

OPERATORS = _layers.TABLE | _pointwise.TABLE | _shapes.TABLE


def find_operator(node: Node) -> Operator:
    rule = OPERATORS.get(node.target) if node.op in ("call_function", "call_method") else None
    if rule is None:
        raise UnsupportedError("matfuse has no such operator")
    if not node.args:
        raise UnsupportedError("its first argument is given by name")
    if rule.reads_first:
        return rule
    try:
        given = inspect.signature(rule.translate).bind(None, *node.args, **node.kwargs)
    except TypeError as error:
        raise UnsupportedError(f"its arguments are not taken: {error}") from error
    in_place = given.arguments.get("inplace") and not rule.views
    return rule._replace(in_place=True) if in_place else rule
