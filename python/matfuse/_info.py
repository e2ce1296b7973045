"""The machine, as matfuse sees it."""

from dataclasses import dataclass

from matfuse import _native


@dataclass(frozen=True)
class Info:
    """What info() returns."""

    version: str
    cpu: str
    features: str  # those that the kernels can use, with spaces between
    kernels: str  # the kernel set in use, such as "avx2"
    threads: int  # the most that a call uses
    affinity: int  # CPUs in the affinity mask
    quota: int  # whole CPUs that the cgroup allows, or 0 if it sets no limit
    l1_bytes: int
    l2_bytes: int
    reproducible: bool
    flush_denormal: bool
    allow_tf32: bool
    allow_narrow_sums: bool


def info() -> Info:
    """Describe the CPU, the kernels in use, the threads and the numeric modes."""
    return Info(**_native.info())
