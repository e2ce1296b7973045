"""Which modules are the experts of a mixture, and which its routers, as transformers has them."""

from __future__ import annotations

from collections.abc import Iterator

from torch import nn

STACKS = ("gate_up_proj", "up_proj", "down_proj")
_ROUTERS = ("gate", "router")


def has_stacks(module: nn.Module) -> bool:
    """Whether it keeps the weights of all its experts in two parameters, with an axis for them."""
    parameters = module.named_parameters(recurse=False)
    shapes = {name: each.shape for name, each in parameters if name in STACKS}
    up, down = shapes.get("gate_up_proj", shapes.get("up_proj", ())), shapes.get("down_proj", ())
    return len(up) == len(down) == 3 and up[0] == down[0]


def has_transposed_stacks(module: nn.Module) -> bool:
    """Whether those are (experts, inputs, outputs). Llama 4's do not say so, but have a gate."""
    if hasattr(module, "is_transposed"):
        return bool(module.is_transposed)
    up = getattr(module, "gate_up_proj", None)
    return up is not None and up.shape[1:] == (
        module.down_proj.shape[2],
        2 * module.down_proj.shape[1],
    )


def find_routers(model: nn.Module) -> Iterator[nn.Module]:
    for module in model.modules():
        children = dict(module.named_children())
        if "experts" in children:
            yield from (children[name] for name in _ROUTERS if name in children)
