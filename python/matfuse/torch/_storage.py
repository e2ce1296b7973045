"""A tensor's memory: whose it is, how it is marked, and how it is moved out of a mapped file."""

from __future__ import annotations

import ctypes
import functools
import re
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path

import torch

from matfuse import _native

STORAGE_IMPL_WORDS = 10  # as far as the members that are looked for, in every version
MARK_HOOK = "_ZN3c104impl3cow15materialize_cowEPNS_11StorageImplE"

is_marked = getattr(torch._C, "_is_cow_tensor", lambda _: False)
_moving = threading.Lock()


def address_of(tensor: torch.Tensor) -> int:
    """Unlike data_ptr(), this is not taken for a write."""
    return int(torch._C._data_address(tensor) + tensor.storage_offset() * tensor.element_size())


def trim_heap() -> None:
    """Give the system the memory of freed tensors, which the C library would keep."""
    ctypes.CDLL(None).malloc_trim(0)


def is_unreadable(tensor: torch.Tensor) -> bool:
    """Autograd gives some zero gradients no memory, and GPT-2's file leaves weights misaligned."""
    return bool(tensor._is_zerotensor() or address_of(tensor) % tensor.element_size())


def borrow(tensor: torch.Tensor) -> torch.Tensor:
    """The same elements, without keeping them alive."""
    size = tensor.untyped_storage().nbytes()
    memory = (ctypes.c_byte * size).from_address(torch._C._data_address(tensor))
    whole = torch.frombuffer(memory, dtype=tensor.dtype, count=size // tensor.element_size())
    return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _words(storage: torch.UntypedStorage) -> ctypes.Array[ctypes.c_size_t]:
    return (ctypes.c_size_t * STORAGE_IMPL_WORDS).from_address(storage._cdata)


@functools.cache
def _deleter_place() -> int:
    """Where a StorageImpl has the function that will free its memory: after the address."""
    sample = torch.UntypedStorage(1, device="cpu")
    return list(_words(sample)).index(sample.data_ptr()) + 1


@functools.cache
def _find_hook_guard() -> tuple[int, int] | None:
    """If this PyTorch has the fault of extension/torch_mark.h, which word to set, and to what."""
    sample = torch.empty(1, device="cpu")
    torch._lazy_clone(sample)
    marked = list(_words(sample.untyped_storage()))
    try:
        sample.resize_(2).data_ptr()
    except RuntimeError:
        hook = ctypes.cast(ctypes.CDLL(torch._C.__file__)[MARK_HOOK], ctypes.c_void_p).value or 0
        place = _deleter_place()
        return marked.index(hook), _native._guard_mark_hook(hook, marked[place], place)
    return None


def mark(tensor: torch.Tensor) -> bool:
    """Make the memory copy-on-write, if it is from PyTorch's allocator.

    PyTorch clears that mark whenever it gives out a pointer that may be written through. The clone
    is dropped at once, so that copies nothing.
    """
    try:
        torch._lazy_clone(tensor.detach())
    except (AttributeError, RuntimeError):
        return False
    if guard := _find_hook_guard():
        _words(tensor.untyped_storage())[guard[0]] = guard[1]
    return bool(is_marked(tensor))


class Mover:
    """Moves tensors out of the files that PyTorch has mapped privately, as loaders have it do.

    Memory that is shared, or that another library owns, must stay where the others see it.
    """

    @functools.cached_property
    def _mappings(self) -> list[range]:
        private_file = rb"^(\w+)-(\w+) ...p \w+ \S+ [1-9]"  # the last field is the inode
        found = re.findall(private_file, Path("/proc/self/maps").read_bytes(), re.MULTILINE)
        return [range(int(start, 16), int(stop, 16)) for start, stop in found]

    def is_mapped(self, storage: torch.UntypedStorage) -> bool:
        if not any(storage.data_ptr() in each for each in self._mappings):
            return False
        # A whole mapping calls itself shared. Loaders cut one into slices.
        a_slice = torch.UntypedStorage(2, device="cpu")[:1]
        place = _deleter_place()
        return bool(storage.is_shared() or _words(storage)[place] == _words(a_slice)[place])

    def move(self, tensor: torch.Tensor) -> bool:
        """The storage stays the same object, so its other tensors go with it."""
        storage = tensor.untyped_storage()
        with _moving:
            if not hasattr(storage, "_swap_data_ptr_") or not self.is_mapped(storage):
                return False
            other = storage.clone()
            storage._swap_data_ptr_(other)
        # An array that was made from the tensor still points into the file.
        weakref.finalize(storage, [other].clear)
        return True


def make_readable(tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """A misaligned weight is moved if it may be. Any other unreadable tensor is copied."""
    mover = Mover()
    for tensor in tensors:
        if isinstance(tensor, torch.nn.Parameter) and is_unreadable(tensor):
            mover.move(tensor)
    return tuple(each.detach().clone() if is_unreadable(each) else each for each in tensors)
