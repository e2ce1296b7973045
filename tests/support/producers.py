"""Arrays of other libraries, as the exchange protocols show them."""

import ctypes as c
from types import SimpleNamespace

import numpy as np

Deleter = c.CFUNCTYPE(None, c.c_void_p)


class View(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Versioned(c.Structure):
    _fields_ = (
        ("major", c.c_uint32),
        ("minor", c.c_uint32),
        ("manager_ctx", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("view", View),
    )


READ_ONLY, IS_COPIED = 1, 2
CAPSULE_NAME, UNVERSIONED_NAME = b"dltensor_versioned", b"dltensor"
new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)


class Described:
    """Exports the memory of an array under any DLPack description, by default as float32."""

    def __init__(self, memory, shape, strides=None, major=1, flags=0, **members):
        self.memory = memory
        view = {"data": memory.ctypes.data, "device_type": 1, "code": 2, "bits": 32, "lanes": 1}
        view |= {"ndim": len(shape), "shape": (c.c_int64 * len(shape))(*shape), **members}
        if strides:
            view["strides"] = (c.c_int64 * len(strides))(*strides)
        self.managed = Versioned(major=major, flags=flags, view=View(**view))

    def __dlpack__(self, *, max_version):
        assert max_version[0] == 1
        return new_capsule(c.addressof(self.managed), CAPSULE_NAME, None)

    def unversioned(self):
        return new_capsule(c.addressof(self.managed.view), UNVERSIONED_NAME, None)


def described(source, **members):
    """An array under its own description, in types that NumPy cannot export too."""
    names = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}
    code = names.get(source.dtype.name) or {"i": 0, "u": 1, "f": 2, "c": 5}[source.dtype.kind]
    strides = [stride // source.itemsize for stride in source.strides]
    return Described(source, source.shape, strides, code=code, bits=8 * source.itemsize, **members)


class Unversioned:
    """A producer from before DLPack 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Standard:
    """An array of a library that follows the array API standard."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __array_namespace__(self):
        return SimpleNamespace(
            from_dlpack=lambda other: Standard(np.from_dlpack(other)), asarray=Standard
        )


class Interfaced:
    """Has NumPy's array interface and nothing else."""

    def __init__(self, array):
        self.array = array
        self.__array_interface__ = array.__array_interface__
