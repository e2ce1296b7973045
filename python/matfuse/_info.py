"""The machine, as matfuse sees it."""

from dataclasses import dataclass

from matfuse import _native


@dataclass(frozen=True)
class CoreKind:
    """Cores of about one speed, such as the P or the E cores of a hybrid processor."""

    cores: int  # physical ones in the affinity mask
    speed: float  # of one, as a fraction of the fastest kind's
    l1_bytes: int  # each of its data caches, whole, or 0 if Linux reports none
    l2_bytes: int
    l3_bytes: int
    l2_cores: int  # physical cores that share one L2, in the mask or not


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
    l1_bytes: int  # the data caches that one thread's blocks are sized for
    l2_bytes: int
    cores: int  # physical cores in the affinity mask
    last_caches: int  # the last-level caches that those cores share
    nodes: int  # the NUMA nodes that they are in
    kinds: tuple[CoreKind, ...]  # the fastest first
    reproducible: bool
    flush_denormal: bool
    allow_tf32: bool
    allow_narrow_sums: bool


def info() -> Info:
    """Describe the CPU and its cores, the kernels in use, the threads and the numeric modes."""
    fields = _native.info()
    fields["kinds"] = tuple(CoreKind(**kind) for kind in fields["kinds"])
    return Info(**fields)
