"""Which calls enable() took, and comparisons with what PyTorch does by itself."""

import contextlib
import dataclasses
import warnings

import torch
from torch.utils._pytree import tree_leaves

import matfuse.torch
from matfuse.torch._enable import switch
from matfuse.torch._enable.registration import FORMS
from matfuse.torch._enable.rival import find_rival

OPERATORS = {f"aten::{form.removesuffix('.out')}" for form in FORMS}


@dataclasses.dataclass
class Calls:
    taken: list = dataclasses.field(default_factory=list)  # the names of our ranges
    left: list = dataclasses.field(default_factory=list)  # the profiler's events


@contextlib.contextmanager
def watching():
    """Gives Calls, which are filled in at the end."""
    calls = Calls()
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        yield calls
    for event in profile.function_events:
        if event.name in OPERATORS:
            ours = [each.name for each in event.cpu_children if each.name.startswith("matfuse::")]
            calls.taken += ours
            calls.left += [] if ours else [event]


@contextlib.contextmanager
def on_our_kernels():
    """Under enable(), which must take some call, and every call whose tensors have elements."""
    with watching() as calls, matfuse.torch.enable():
        yield
    assert calls.taken
    left = [(each.name, each.input_shapes) for each in calls.left]
    assert not [each for each in left if all(0 not in shape for shape in each[1][:3])], left


def pretend(monkeypatch, *strengths):
    """Has enable() take PyTorch to have just these strengths on this CPU."""
    changes = {name: name in strengths for name in ("bf16_dots", "byte_dots", "matrix_units")}
    monkeypatch.setattr(switch, "find_rival", lambda: find_rival()._replace(**changes))


def describe(tensor):
    if tensor.layout != torch.strided:
        return tensor.layout, tensor.shape
    version = None if tensor.is_inference() else tensor._version
    bits = tensor.is_conj(), tensor.is_neg(), tensor._base is None, tensor.requires_grad
    grad_fn = type(tensor.grad_fn).__name__
    return type(tensor), tensor.dtype, tensor.shape, tensor.stride(), version, bits, grad_fn


def observe(make):
    """All that a caller can see of the call that `make` gives as a partial."""
    torch.manual_seed(0)
    call = make()
    given = [each for each in tree_leaves((call.args, call.keywords)) if torch.is_tensor(each)]
    shapes = [each.shape for each in given]
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        torch.set_warn_always(True)
        try:
            results, error = tree_leaves(call()), None
        except Exception as raised:
            results, error = [], (type(raised), str(raised))
        torch.set_warn_always(False)
    tensors = [*results, *given]
    aliases = [[result is each for each in given] for result in results]
    facts = error, [str(each.message) for each in warned], aliases, list(map(describe, tensors))
    # An `out` that was resized before an error has no values.
    kept = [each for each, shape in zip(given, shapes, strict=True) if each.shape == shape]
    return facts, [each.detach().to_dense() for each in (*results, *kept)]


def compare(make, by=None, **tolerances):
    """Asserts that enable() changes nothing about a call, and says whether it took it.

    `by` names the range that counts, where PyTorch's own kernel calls others of ours.
    """
    expected_facts, expected = observe(make)
    with watching() as calls, matfuse.torch.enable():
        facts, values = observe(make)
    assert facts == expected_facts, (facts, expected_facts)
    for value, wanted in zip(values, expected, strict=True):
        torch.testing.assert_close(value, wanted, equal_nan=True, **tolerances)
    return by in calls.taken if by else bool(calls.taken)
