"""Compares the public API with the lists in tests/api, or adds to them.

The C list comes from the headers and the built libraries, and the others from the installed
package. Each line is one promise, so an API that grows compatibly only gains lines.
"""

import argparse
import ctypes
import dataclasses
import dis
import importlib
import importlib.metadata
import inspect
import json
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PARTS = ("c", "python", "torch")
HEADING = (
    "# A line that changes or goes is a break, for CHANGELOG.md. tools/api_lists.py checks this."
)

SYSTEM_HEADERS = ("stdbool.h", "stddef.h", "stdint.h")
AST = ("-fsyntax-only", "-Xclang", "-ast-dump=json")

# Users are given these and never make one, so their constructors are private.
RESULTS = {
    "CoreKind",
    "Explanation",
    "Info",
    "Input",
    "Model",
    "Node",
    "PackedWeight",
    "Part",
    "Size",
    "Value",
}
# Python adds other special names to a class, and which ones depends on its version.
SPECIAL = re.compile(
    r"__([ri]?(add|sub|mul|matmul|truediv|floordiv|mod|pow|and|or|xor)|neg|pos|abs|invert"
    r"|[lg][te]|eq|hash|call|[gs]etitem|len|iter|contains|index|str|copy|deepcopy|enter|exit)__"
)

Node = dict[str, Any]  # of clang's syntax tree


def output_of(*command: str | Path, text: str = "") -> str:
    return subprocess.check_output(command, input=text, text=True, errors="replace")


def clang(include: Path, headers: Iterable[str], *options: str, code: str = "") -> str:
    text = "".join(f"#include <{header}>\n" for header in headers) + code
    # Freestanding, the system's headers are clang's own, and bring nothing of libc's.
    command = ["clang", "-xc", "-std=c11", "-ffreestanding", f"-I{include}", *options, "-"]
    return output_of(*command, text=text)


def children(node: Node, *kinds: str) -> list[Node]:
    return [child for child in node.get("inner", ()) if child.get("kind") in kinds]


def type_of(node: Node) -> str:
    """Without the differences in spelling between clang's versions."""
    return str(node["type"]["qualType"]).replace("_Bool", "bool").replace(" [", "[")


def declare(type_name: str, name: str) -> str:
    return type_name + ("" if type_name.endswith("*") else " ") + name


def prototype(node: Node) -> str:
    parameters = [declare(type_of(each), each["name"]) for each in children(node, "ParmVarDecl")]
    parameters += ["..."] * node.get("variadic", False)
    result = type_of(node).partition("(")[0].strip()
    return f"{node['name']}({', '.join(parameters)}) -> {result}"


def fields(record: Node) -> Iterator[Node]:
    """Those of an anonymous union too."""
    for child in children(record, "FieldDecl", "RecordDecl"):
        if child["kind"] == "RecordDecl":
            yield from fields(child)
        elif "name" in child:
            yield child


def templates(node: Node) -> Iterator[str]:
    """The lines of one declaration, with constant expressions in braces for clang to work out."""
    kind, name = node["kind"], node.get("name")
    if kind == "FunctionDecl":
        yield f"function {prototype(node)}"
    elif kind == "EnumDecl":
        for constant in children(node, "EnumConstantDecl"):
            yield f"enum {name or '(unnamed)'}: {constant['name']} = {{{constant['name']}}}"
    elif kind == "RecordDecl":
        if not node.get("completeDefinition"):
            return
        tag = f"{node['tagUsed']} {name}"
        yield f"{tag}: size {{sizeof({tag})}}, alignment {{_Alignof({tag})}}"
        for field in fields(node):
            member = field["name"]
            offset, size = f"offsetof({tag}, {member})", f"sizeof((({tag} *)0)->{member})"
            if member == "reserved":  # new fields are taken from its front
                yield f"{tag}: reserved up to {{{offset} + {size}}}"
            else:
                yield f"{tag}: {member} at {{{offset}}}, size {{{size}}}, {type_of(field)}"
    else:
        yield f"{'typedef' if kind == 'TypedefDecl' else 'variable'} {name}: {type_of(node)}"


def declarations(include: Path, headers: list[str]) -> Iterator[str]:
    def tree(names: Iterable[str], code: str = "") -> list[Node]:
        return list(json.loads(clang(include, names, *AST, code=code))["inner"])

    headers = [*SYSTEM_HEADERS, *headers]
    ours = tree(headers)[len(tree(SYSTEM_HEADERS)) :]
    pieces = re.split(r"[{}]", "\n".join(line for node in ours for line in templates(node)))
    probes = ", ".join(f"probe{i} = (int)({text})" for i, text in enumerate(pieces[1::2]))
    constants = children(tree(headers, f"enum {{ {probes} }};")[-1], "EnumConstantDecl")
    pieces[1::2] = [children(constant, "ConstantExpr")[0]["value"] for constant in constants]
    yield from "".join(pieces).splitlines()


def macros(include: Path, headers: list[str]) -> Iterator[str]:
    system = set(clang(include, SYSTEM_HEADERS, "-E", "-dM").splitlines())
    for line in sorted(set(clang(include, headers, "-E", "-dM").splitlines()) - system):
        name, _, body = line.removeprefix("#define ").partition(" ")
        if "(" in name or name.startswith("MF_VERSION_"):
            yield f"macro {name}"
        elif body or not name.endswith("_H"):  # not an include guard
            yield f"macro {name} = {body}"


def exports(library: Path) -> Iterator[str]:
    for soname in re.findall(r"\(SONAME\).*\[(.*)\]", output_of("readelf", "-d", library)):
        yield f"soname {soname}"
    names = output_of("nm", "--dynamic", "--defined-only", "--format=just-symbols", library)
    for name in sorted(names.split()):
        yield f"symbol {library.name}: {name}"
    strings = output_of("readelf", "--string-dump=.rodata", library)
    for name in sorted(set(re.findall(r"MATFUSE_[A-Z0-9_]+", strings))):
        yield f"environment {name}"


def enum_names(library: Path, lines: list[str]) -> Iterator[str]:
    """What mf_activation_name and its like give. Python takes the same strings."""
    loaded = ctypes.CDLL(str(library))
    for enum, constant, value in re.findall(r"enum (\w+): (\w+) = (.*)", "\n".join(lines)):
        if function := getattr(loaded, f"{enum}_name", None):
            function.restype = ctypes.c_char_p
            if name := function(int(value)):
                yield f"name {constant}: {name.decode()}"


def c_api(include: Path, libraries: Path) -> Iterator[str]:
    headers = sorted(str(path.relative_to(include)) for path in include.rglob("*.h"))
    yield from (f"header {header}" for header in headers)
    usual = [*macros(include, ["matfuse.h"]), *declarations(include, ["matfuse.h"])]
    yield from usual
    for line in (*macros(include, headers), *declarations(include, headers)):
        if line not in usual:
            yield f"outside matfuse.h: {line}"
    yield from enum_names(libraries / "libmatfuse.so", usual)
    yield from exports(libraries / "libmatfuse.so")
    yield from exports(libraries / "libmatfuse_blas.so")


def signature(name: str, function: Any, *, method: bool = False) -> Iterator[str]:
    """An optional keyword has its own line, since adding one breaks no caller."""
    parameters = list(inspect.signature(function).parameters.values())[method:]
    plain = [each.replace(annotation=each.empty) for each in parameters]
    keywords = [p for p in plain if p.kind is p.KEYWORD_ONLY and p.default is not p.empty]
    yield f"{name}{inspect.Signature([each for each in plain if each not in keywords])}"
    yield from (f"{name}(*, {keyword})" for keyword in keywords)


def members(name: str, cls: type[Any]) -> Iterator[str]:
    ours = [base for base in cls.__mro__ if base.__module__.startswith("matfuse")]
    found = {key: value for base in reversed(ours) for key, value in vars(base).items()}
    if dataclasses.is_dataclass(cls):
        found |= dict.fromkeys(field.name for field in dataclasses.fields(cls))
    if inspect.isfunction(constructor := found.get("__init__")):
        steps = dis.get_instructions(constructor)
        found |= dict.fromkeys(step.argval for step in steps if step.opname == "STORE_ATTR")
    for key, value in sorted(found.items()):
        if key.startswith("_") and not (SPECIAL.fullmatch(key) and value):
            continue
        if callable(value) and (key == "__call__" or not key.startswith("_")):
            yield from signature(f"{name}.{key}", value, method=True)
        elif isinstance(value, tuple) and value:
            yield from (f"{name}.{key} has {item!r}" for item in value)
        else:
            yield f"{name}.{key}"


def class_api(name: str, cls: type[Any]) -> Iterator[str]:
    yield f"{name} is a class"
    for base in cls.__mro__[1:-1]:
        if issubclass(base, Exception | tuple):
            yield f"{name} is a kind of {base.__name__}"
    if cls.__name__ not in RESULTS and not issubclass(cls, Exception):
        yield from signature(name, cls)
    if names := getattr(cls, "_fields", None):  # callers unpack it, so it cannot grow
        yield f"{name} unpacks as ({', '.join(names)})"
    yield from members(name, cls)


def module_api(module: ModuleType, classes: dict[type[Any], str]) -> Iterator[str]:
    """`classes` has the name under which each was first seen."""
    yield f"module {module.__name__}"
    for key in sorted(getattr(module, "__all__", ())):
        name, value = f"{module.__name__}.{key}", getattr(module, key)
        if not isinstance(value, type):
            yield from signature(name, value) if callable(value) else [name]
        elif classes.setdefault(value, name) == name:
            yield from class_api(name, value)
        else:
            yield f"{name} is {classes[value]}"
    # By source file, since pkgutil would take the CUDA library for a module.
    folders = [Path(folder) for folder in getattr(module, "__path__", ())]
    keys = [file.stem for folder in folders for file in folder.glob("*.py")]
    keys += [file.parent.name for folder in folders for file in folder.glob("*/__init__.py")]
    for key in sorted(keys):
        name = f"{module.__name__}.{key}"
        if not key.startswith("_") and name != "matfuse.torch":
            yield from module_api(importlib.import_module(name), classes)


def command_api(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    yield f"command {name}"
    places = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, command in action.choices.items():
                yield from command_api(f"{name} {word}", command)
            continue
        facts = [f"takes {1 if action.nargs is None else action.nargs}"]
        # Whether a positional argument counts as required depends on Python's version.
        facts += ["required"] * bool(action.option_strings and action.required)
        facts += ["repeats"] * isinstance(action, argparse._AppendAction)
        facts += [f"default {action.default!r}"] * (action.default not in (None, argparse.SUPPRESS))
        for flag in action.option_strings or [f"argument {places.index(action) + 1}"]:
            yield f"command {name} {flag}: {', '.join(facts)}"
            yield from (f"command {name} {flag}: may be {each}" for each in action.choices or ())


def python_api() -> Iterator[str]:
    yield from module_api(importlib.import_module("matfuse"), {})
    entries = importlib.metadata.distribution("matfuse").entry_points
    for entry in sorted(entries, key=lambda each: (each.group, each.name)):
        yield f"entry point {entry.group}: {entry.name}"
        if entry.group == "console_scripts":
            yield from command_api(entry.name, importlib.import_module(entry.module).make_parser())


def torch_api() -> Iterator[str]:
    yield from module_api(importlib.import_module("matfuse.torch"), {})
    options = importlib.import_module("matfuse.torch._compile.options").Options()
    for name, default in options._asdict().items():
        yield f"torch.compile option {name}={default!r}"


def differences(path: Path, current: list[str]) -> tuple[list[str], list[str]]:
    """The lines that are only in the list, and those that are only in the API."""
    listed = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    gone = [line for line in listed if line not in current]
    return gone, [line for line in current if line not in listed]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "action",
        choices=("check", "add", "rewrite"),
        help="`add` lists what is new, unless a promise is broken; `rewrite` accepts a break",
    )
    add("--part", action="append", choices=PARTS, help="only this list; may be repeated")
    add("--include", type=Path, default=ROOT / "include", help="the folder of matfuse.h")
    add("--libraries", type=Path, default=ROOT / "build/release", help="that of libmatfuse.so")
    add("--lists", type=Path, default=ROOT / "tests/api", help="that of the lists")
    options = parser.parse_args()
    apis = {
        "c": c_api(options.include, options.libraries.resolve()),
        "python": python_api(),
        "torch": torch_api(),
    }
    failed = False
    for part in options.part or PARTS:
        path, current = options.lists / f"{part}.txt", list(apis[part])
        gone, new = differences(path, current)
        if gone:
            print(f"{path}: these lines were removed or changed, which breaks programs:")
            print(*(f"- {line}" for line in gone), sep="\n")
        if new:
            print(f"{path}: these are public, but were not listed (`{parser.prog} add` does that):")
            print(*(f"+ {line}" for line in new), sep="\n")
        if options.action == "rewrite" or (options.action == "add" and not gone):
            path.write_text("\n".join([HEADING, *current, ""]))
        elif gone or new:
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
