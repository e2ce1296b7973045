"""The `matfuse` command."""

import argparse
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

import matfuse as mf
from matfuse import paddle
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
  matfuse bench 1x4096x4096 --quantize int4 --quantize-input int8"""

RUN_EXAMPLES = """\
examples:
  matfuse run mlp x.npy --output y.npy
  matfuse run bert/ mask=mask.npy ids=ids.npy --output states.npy --output logits.npy"""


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


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def cache_size(size: int) -> str:
    return f"{size >> 10} KiB" if size < 1 << 20 else f"{size / (1 << 20):g} MiB"


def describe_kind(kind: mf.CoreKind) -> str:
    sharers = f" for every {kind.l2_cores} cores" if kind.l2_cores > 1 else ""
    levels = (("L1", kind.l1_bytes, ""), ("L2", kind.l2_bytes, sharers), ("L3", kind.l3_bytes, ""))
    caches = ", ".join(f"{name} {cache_size(size)}{note}" for name, size, note in levels if size)
    return f"{counted(kind.cores, 'core')} at speed {kind.speed:.2f}: {caches or 'caches unknown'}"


def run_info(_: argparse.Namespace) -> int:
    info = mf.info()
    quota = f"a cgroup quota of {info.quota}" if info.quota else "no cgroup quota"
    print(f"matfuse   {mf.__version__}")
    print(f"CPU       {info.cpu}")
    print(f"features  {info.features or 'none'}")
    caches, nodes = counted(info.last_caches, "last-level cache"), counted(info.nodes, "NUMA node")
    print(f"cores     {info.cores} physical, on {caches}, in {nodes}")
    for kind in info.kinds:
        print(f"kind      {describe_kind(kind)}")
    print(f"caches    L1 {cache_size(info.l1_bytes)}, L2 {cache_size(info.l2_bytes)} for a thread")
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


def check_quantize_input(options: argparse.Namespace) -> None:
    if options.quantize_input and options.quantize not in ("int8", "int4"):
        raise UsageError("--quantize-input needs --quantize int8 or --quantize int4")


def run_bench(options: argparse.Namespace) -> int:
    check_quantize_input(options)
    names = choose_libraries(options.peer)
    linear = bool(options.linear or options.activation or options.quantize)
    cases = [
        Case(
            shape,
            options.dtype,
            linear,
            options.activation,
            options.quantize,
            options.quantize_input,
        )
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
    if options.quantize_input:
        formula += f", x rounded to {options.quantize_input}"
    heading = f"{formula}\n{info.cpu}, {info.kernels} kernels, {threads} thread(s)"
    return 0 if report(measure(cases, names, threads, options.rounds), heading) else 1


def load_model(options: argparse.Namespace) -> paddle.Model:
    check_quantize_input(options)
    return paddle.load(
        options.model,
        quantize=options.quantize,
        group_size=options.group_size,
        quantize_input=options.quantize_input,
        quantize_embeddings=options.quantize_embeddings,
    )


def run_explain(options: argparse.Namespace) -> int:
    model = load_model(options)
    print(model.explain("graphviz" if options.graphviz else "text"), end="")
    return 0


def match_inputs(model: paddle.Model, words: list[str]) -> list[Path]:
    """A file for each input. Those with no name go, in order, to the inputs that are left."""
    named: dict[str, str] = {}
    unnamed = []
    for word in words:
        name, equals, path = word.partition("=")
        if not equals or (name not in model.input_names and Path(word).exists()):
            unnamed.append(word)
        elif name in model.input_names and name not in named:
            named[name] = path
        else:
            fault = "is given twice" if name in named else "is no input"
            raise UsageError(f"{name} {fault}: the model takes {describe_inputs(model)}")
    if len(words) != len(model.inputs):
        raise UsageError(
            f"{len(words)} input(s) given, but the model takes {describe_inputs(model)}"
        )
    return [Path(named[name] if name in named else unnamed.pop(0)) for name in model.input_names]


def describe(each: paddle.Input) -> str:
    return f"{each.name} ({each.dtype} {list(each.shape)})"


def describe_inputs(model: paddle.Model) -> str:
    return ", ".join(map(describe, model.inputs)) or "none"


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """The system's errors name a draft, or no file at all."""
    try:
        yield
    except OSError as error:
        raise OSError(f"{path}: {error.strerror or error}") from None


def read_array(path: Path, wanted: paddle.Input) -> NDArray[Any]:
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe or a device"
        raise ValueError(f"{path}: it is {kind}, but an input must be a plain .npy file")
    try:
        # A mapping checks the header against the file's size before anything is allocated.
        with naming(path):
            array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, TokenError) as error:
        raise ValueError(f"{path}: not a whole .npy file of numbers: {error}") from None
    dtype = array.dtype.newbyteorder("=")
    fits = array.ndim == len(wanted.shape) and all(
        size in (own, None) for size, own in zip(wanted.shape, array.shape, strict=True)
    )
    if dtype != wanted.dtype or not fits:
        raise ValueError(
            f"{path}: it has {dtype} {list(array.shape)}, but the model takes {describe(wanted)}"
        )
    return np.array(array, dtype)


def copy_access(old: Path, new: Path) -> None:
    status = old.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):  # not every user may give a file away
            os.chown(new, owner, group)
    shutil.copymode(old, new)


def write_arrays(paths: list[Path], arrays: list[NDArray[Any]]) -> None:
    """No file is replaced until all have been written."""
    with ExitStack() as stack:
        drafts = []
        for path, array in zip(paths, arrays, strict=True):
            # The format has no bfloat16.
            portable = array if array.dtype.isbuiltin == 1 else array.astype(np.float32)
            with naming(path):
                folder = tempfile.TemporaryDirectory(dir=path.parent, prefix=".")
                drafts.append(Path(stack.enter_context(folder), "draft.npy"))
                np.save(drafts[-1], portable, allow_pickle=False)
                if path.exists():
                    copy_access(path, drafts[-1])
        for draft, path in zip(drafts, paths, strict=True):
            with naming(path):
                draft.replace(path)


def run_model(options: argparse.Namespace) -> int:
    targets = [path.resolve() for path in options.output]
    for path, target in zip(options.output, targets, strict=True):
        if not target.parent.is_dir() or (target.exists() and not target.is_file()):
            raise UsageError(f"--output {path} is not a plain file in a folder that exists")
        if targets.count(target) > 1:
            raise UsageError(f"--output {path} is given twice")
    model = load_model(options)
    sources = match_inputs(model, options.inputs)
    if len(targets) != model.output_count:
        raise UsageError(f"the model has {model.output_count} output(s): give --output for each")
    results = model(*map(read_array, sources, model.inputs))
    write_arrays(targets, results)
    for path, result in zip(options.output, results, strict=True):
        print(f"{path}: {result.dtype} {list(result.shape)}")
    return 0


def add_model_commands(commands: Any) -> None:
    shared = argparse.ArgumentParser(add_help=False)
    add = shared.add_argument
    add("model", metavar="MODEL", help="a Paddle model: its prefix, .json, .pdmodel or folder")
    add("--quantize", choices=LOWEST_CODES, help="pack its weights like this")
    add("--group-size", type=parse_count, metavar="N", help="the int4 weights that share a scale")
    add("--quantize-input", choices=["int8"], help="round those products' inputs too, for speed")
    add(
        "--quantize-embeddings",
        choices=LOWEST_CODES,
        help="for a weight that is also an embedding; default: as --quantize, but int8 for int4",
    )

    explain = commands.add_parser("explain", parents=[shared], help="show what is fused in a model")
    explain.set_defaults(run=run_explain, parser=explain)
    explain.add_argument("--graphviz", action="store_true", help="print a drawing for dot")

    run = commands.add_parser(
        "run",
        parents=[shared],
        help="run a model on .npy files",
        epilog=RUN_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    run.set_defaults(run=run_model, parser=run)
    run.add_argument("inputs", nargs="*", metavar="[NAME=]FILE", help="a .npy file for each input")
    run.add_argument(
        "-o",
        "--output",
        action="append",
        required=True,
        type=Path,
        metavar="FILE",
        help="a .npy file to write; once for each output",
    )


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="matfuse", description="Fused matrix products.")
    parser.add_argument("--version", action="version", version=f"matfuse {mf.__version__}")
    commands = parser.add_subparsers(
        title="commands", dest="name", required=True, metavar="{info,bench,explain,run}"
    )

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
    add("--quantize-input", choices=["int8"], help="with --quantize, have it round x too")
    add("--peer", action="append", choices=PEERS, help="only this peer; may be repeated")
    add("--threads", type=parse_count, metavar="N", help="for every library; default: matfuse's")
    add("--rounds", type=parse_count, metavar="N", default=9, help="turns; default: %(default)s")

    add_model_commands(commands)
    for each in (parser, *commands.choices.values()):
        each.allow_abbrev = False  # or a new flag could make an abbreviation ambiguous
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and gives its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    # Only a command's own parser can take options between its other arguments.
    command, _ = make_parser().parse_known_args(words)
    words.remove(command.name)
    options = command.parser.parse_intermixed_args(words)
    try:
        status: int = options.run(options)
    except UsageError as error:
        options.parser.error(str(error))
    except BrokenPipeError:  # the reader, such as head, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (OSError, ValueError, ImportError, MemoryError) as error:
        print(f"{options.parser.prog}: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status
