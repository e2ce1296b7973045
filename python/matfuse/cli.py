"""The `matfuse` command."""

import argparse
import os
import re
import signal
from collections.abc import Sequence

import matfuse as mf
from matfuse._bench.cases import ACTIVATIONS, DTYPES, LOWEST_CODES, QUANTIZABLE, Case, Shape
from matfuse._bench.libraries import OURS, PEERS, is_installed
from matfuse._bench.report import measure, report

BENCH_DESCRIPTION = """\
Times products on matfuse and on the peers that are installed. Each result is first
checked against float64. The libraries then take turns, with the same arrays and the
same number of threads, and the table shows each one's median."""

BENCH_EXAMPLES = """\
examples:
  matfuse bench 1024x1024x1024 48x128x128x64
  matfuse bench 128x3072x768 --activation gelu --threads 1
  matfuse bench 512x512x512 --dtype bf16
  matfuse bench 1x4096x4096 --quantize int4"""


class UsageError(Exception):
    """Arguments that are each well formed, but cannot be run."""


def parse_count(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def parse_shape(text: str) -> Shape:
    words = re.split(r"[xX\N{MULTIPLICATION SIGN}]", text)
    if len(words) not in (3, 4):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a shape: write MxNxK, such as 128x3072x768, or BxMxNxK for a batch"
        )
    try:
        sizes = [parse_count(word) for word in words]
    except argparse.ArgumentTypeError as error:
        raise argparse.ArgumentTypeError(f"in {text!r}, {error}") from None
    return Shape(*sizes) if len(sizes) == 4 else Shape(1, *sizes)


def run_info(_: argparse.Namespace) -> int:
    info = mf.info()
    quota = f"a cgroup quota of {info.quota}" if info.quota else "no cgroup quota"
    print(f"matfuse   {mf.__version__}")
    print(f"CPU       {info.cpu}")
    print(f"features  {info.features or 'none'}")
    print(f"caches    L1 {info.l1_bytes >> 10} KiB, L2 {info.l2_bytes >> 10} KiB")
    print(f"kernels   {info.kernels}")
    print(f"threads   {info.threads} ({info.affinity} CPUs in the affinity mask, {quota})")
    return 0


def choose_libraries(peers: list[str] | None) -> list[str]:
    for name in peers or ():
        if not is_installed(name):
            raise UsageError(f"the peer {name} is not installed")
    return [OURS, *filter(is_installed, dict.fromkeys(peers or PEERS))]


def check_case(case: Case, libraries: int) -> None:
    batch, m, n, k = case.shape
    if case.linear and batch > 1:
        raise UsageError(
            f"a linear layer has one weight, so its batch is more rows: "
            f"write {Shape(1, batch * m, n, k)} for {case.shape}"
        )
    if case.quantize and case.dtype not in QUANTIZABLE:
        raise UsageError(f"--quantize needs a --dtype of {', '.join(QUANTIZABLE)}")
    if case.activation and (case.is_complex() or case.is_integer()):
        raise UsageError(f"--activation needs a real floating-point --dtype, not {case.dtype}")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if (needed := case.bytes() * libraries) > memory:
        raise UsageError(
            f"{case.shape} needs {needed >> 20:,} MiB for {libraries} libraries, "
            f"and this machine has {memory >> 20:,} MiB"
        )


def run_bench(options: argparse.Namespace) -> int:
    names = choose_libraries(options.peer)
    linear = bool(options.linear or options.activation or options.quantize)
    cases = [
        Case(shape, options.dtype, linear, options.activation, options.quantize)
        for shape in options.shapes
    ]
    for case in cases:
        check_case(case, len(names))
    info = mf.info()
    if options.threads and options.threads > info.affinity:
        raise UsageError(f"--threads is {options.threads}, but there are {info.affinity} CPUs")
    threads = options.threads or info.threads

    formula = "x @ w.T + bias" if linear else "a @ b"
    if options.activation:
        formula = f"{options.activation}({formula})"
    formula += f" in {options.dtype}"
    if (types := DTYPES[options.dtype]).result != types.factors:
        formula += f" into {types.result}"
    if linear:
        formula += f", w packed by matfuse{f' as {options.quantize}' if options.quantize else ''}"
    heading = f"{formula}\n{info.cpu}, {info.kernels} kernels, {threads} thread(s)"
    return 0 if report(measure(cases, names, threads, options.rounds), heading) else 1


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="matfuse", description="Fused matrix products.")
    parser.add_argument("--version", action="version", version=f"matfuse {mf.__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="{info,bench}")

    info = commands.add_parser("info", help="show the CPU, the kernels and the threads")
    info.set_defaults(run=run_info, parser=info)

    bench = commands.add_parser(
        "bench",
        help="time shapes on matfuse and on its peers",
        description=BENCH_DESCRIPTION,
        epilog=BENCH_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    bench.set_defaults(run=run_bench, parser=bench)
    add = bench.add_argument
    add(
        "shapes",
        nargs="+",
        type=parse_shape,
        metavar="SHAPE",
        help="MxNxK for (M, K) @ (K, N), or BxMxNxK for a batch of B such products",
    )
    add(
        "--dtype",
        choices=DTYPES,
        default="f32",
        metavar="TYPE",
        help="%(choices)s; default: %(default)s",
    )
    add("--linear", action="store_true", help="time x @ w.T + bias, with w packed by matfuse")
    add("--activation", choices=ACTIVATIONS, help="follow --linear, which it implies, with this")
    add("--quantize", choices=LOWEST_CODES, help="have matfuse pack w like this; implies --linear")
    add("--peer", action="append", choices=PEERS, help="only this peer; may be repeated")
    add("--threads", type=parse_count, metavar="N", help="for every library; default: matfuse's")
    add("--rounds", type=parse_count, metavar="N", default=9, help="turns; default: %(default)s")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and gives its exit status."""
    options = make_parser().parse_args(arguments)
    try:
        status: int = options.run(options)
    except UsageError as error:
        options.parser.error(str(error))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status
