"""Finds the rule for an FX node."""

from __future__ import annotations

import inspect

import torch
from torch.fx import Node

from matfuse.torch._compile import grouped, layers, modules, pointwise, shapes
from matfuse.torch._compile.examples import UnsupportedError
from matfuse.torch._compile.rules import Operator

OPERATORS = grouped.TABLE | layers.TABLE | modules.TABLE | pointwise.TABLE | shapes.TABLE


def _registered_name(target: object) -> str | None:
    """Such as "aten::mm", or "aten::mm.out" for an overload that is not the default."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target.name())
    return getattr(target, "_qualified_op_name", None)


def rule_of(node: Node) -> Operator | None:
    if node.op not in ("call_function", "call_method"):
        return None
    return OPERATORS.get(node.target) or OPERATORS.get(_registered_name(node.target))


def find_operator(node: Node) -> Operator:
    rule = rule_of(node)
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
