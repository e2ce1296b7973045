"""Builds the contenders, and talks to each in a process of its own."""

import functools
import os
import select
import signal
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from cases import Case, Timed

SOURCES = Path(__file__).resolve().parent / "contenders"
INCLUDE = SOURCES.parents[1] / "include"
PATIENCE = 20  # seconds; a contender that takes longer over one request is out of that case

PEERS = ("mkl", "openblas", "blis", "onednn", "libxsmm", "blis32", "onednn32", "numpy", "torch")
QUANTISED_PEERS = ("llama.cpp", "ort")
EXPERT_PEERS = ("torch", "torch-mm", "llama.cpp")
EVERY_PEER = PEERS + QUANTISED_PEERS + EXPERT_PEERS
OUR_BLAS = "matfuse-blas"
OURS = ("matfuse", "matfuse-c", OUR_BLAS)
BASELINE = "baseline"  # another build of ours, which is not scored
# Our AVX2 kernels use AVX-VNNI where the CPU has it, so oneDNN and MKL may too.
HELD_TO_AVX2 = {
    "MATFUSE_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "BLIS_ARCH_TYPE": "haswell",
    "LIBXSMM_TARGET": "hsw",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2_E1",
    "ONEDNN_MAX_CPU_ISA": "AVX2_VNNI",
    "OPENBLAS_CORETYPE": "Haswell",
}


@dataclass
class Contender:
    """A library behind the line protocol. Its process is stopped between requests."""

    name: str
    command: list[str]
    environment: dict[str, str]
    process: "subprocess.Popen[str] | None" = field(default=None, init=False)

    def load(self, case: Timed) -> str:
        # Such a peer runs a narrow type's shape in f32, as its user could.
        if self.name.endswith("32") and isinstance(case, Case):
            if case.dtype in ("f32", "f64"):
                return "skip"
            case = case._replace(dtype="f32")
        return self.ask(case.request())

    def ask(self, request: str, patience: float = PATIENCE) -> str:
        if self.process is None:
            self.process = subprocess.Popen(
                self.command,
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        process = self.process
        assert process.stdin is not None
        assert process.stdout is not None
        process.send_signal(signal.SIGCONT)
        try:
            os.write(process.stdin.fileno(), f"{request}\n".encode())
        except BrokenPipeError:
            reply = "crash"
        else:
            answered = select.select([process.stdout], [], [], patience)[0]
            reply = (process.stdout.readline().strip() or "crash") if answered else "slow"
        if reply in ("crash", "slow"):
            self.close()
        else:
            process.send_signal(signal.SIGSTOP)
        return reply

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None


@dataclass(frozen=True)
class Setup:
    """Where the contenders' libraries are, and how they are to run."""

    peers: Path
    python: str
    library: Path
    baseline: Path | None
    threads: int
    reproducible: bool
    avx2: bool
    scratch: Path


@functools.cache
def compile_contender(program: Path, source: str, *flags: str) -> list[str]:
    sources = [SOURCES / name for name in ("main.c", "operands.c", f"{source}.c")]
    compiler = [os.environ.get("CC", "cc"), "-O2", "-march=native"]
    subprocess.run([*compiler, *sources, *flags, "-lm", "-o", program], check=True)
    return [str(program)]


def make_command(name: str, setup: Setup) -> list[str]:
    if name in ("numpy", "torch", "matfuse"):
        return [setup.python, str(SOURCES / "python.py"), name]
    if name in ("matfuse-c", BASELINE):
        library = setup.baseline if name == BASELINE and setup.baseline else setup.library
        flags = [f"-I{INCLUDE}", str(library), f"-Wl,-rpath,{library.parent}", "-pthread"]
        return compile_contender(setup.scratch / name, "matfuse", *flags)
    source, flags = {
        "onednn": ("onednn", ["-ldnnl"]),
        "onednn32": ("onednn", ["-ldnnl"]),
        "libxsmm": ("libxsmm", ["-fopenmp", "-lxsmm", "-lxsmmnoblas"]),
    }.get(name, ("blas", ["-ldl"]))
    paths = [f"-I{setup.peers}/include", f"-L{setup.peers}/lib", f"-Wl,-rpath,{setup.peers}/lib"]
    return compile_contender(setup.scratch / source, source, *paths, *flags)


def fair_environment() -> dict[str, str]:
    # OPENBLAS_CORETYPE, which some machines set, would hold OpenBLAS to older kernels.
    return {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}


def environment_for(threads: int) -> dict[str, str]:
    environment = fair_environment()
    for pool in ("OMP", "MKL", "OPENBLAS", "BLIS", "MATFUSE"):
        environment[f"{pool}_NUM_THREADS"] = str(threads)
    return environment


def make_environment(name: str, setup: Setup) -> dict[str, str]:
    environment = environment_for(setup.threads)
    if name in OURS and setup.reproducible:
        environment["BENCH_REPRODUCIBLE"] = "1"
    folder = setup.peers / "lib"
    if name == OUR_BLAS:
        environment["BLAS_LIBRARY"] = str(setup.library.with_name("libmatfuse_blas.so"))
    if name == "mkl":
        environment["BLAS_LIBRARY"] = f"{folder}/libmkl_rt.so"
    if name == "openblas":
        environment |= {"BLAS_LIBRARY": f"{folder}/libopenblas.so.0", "BLAS_NO_BATCH": "1"}
    if name in ("blis", "blis32"):
        environment |= {"BLAS_LIBRARY": f"{folder}/libblis.so", "BLAS_NO_BATCH": "1"}
        # BLIS falls back to plain C on a processor model that it does not know.
        if "avx512f" in Path("/proc/cpuinfo").read_text():
            environment.setdefault("BLIS_ARCH_TYPE", "skx")
    return environment | HELD_TO_AVX2 if setup.avx2 else environment


def make_contender(name: str, setup: Setup) -> Contender:
    return Contender(name, make_command(name, setup), make_environment(name, setup))
