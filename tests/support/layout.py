"""Compares the extension's declarations with another project's header, by compiling both."""

import os
import shlex
import subprocess
from pathlib import Path

EXTENSION = Path(__file__).parents[2] / "python" / "extension"


def same_members(ours, theirs, members):
    """C conditions that the members lie at the same offsets and have the same sizes."""
    for member in members.split():
        yield f"offsetof({ours}, {member}) == offsetof({theirs}, {member})"
        yield f"sizeof((({ours} *)0)->{member}) == sizeof((({theirs} *)0)->{member})"


def assert_in_c(headers, folders, conditions):
    lines = [f'#include "{header}"' for header in [*headers, "stddef.h"]]
    lines += [f'_Static_assert({condition}, "{condition}");' for condition in conditions]
    compiler = shlex.split(os.environ.get("CC", "cc"))
    includes = [f"-I{folder}" for folder in [EXTENSION, *folders]]
    command = [*compiler, "-std=c11", "-fsyntax-only", *includes, "-xc", "-"]
    done = subprocess.run(
        command, input="\n".join(lines), text=True, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr
