"""Netlib's testers, from Debian's libblas-test, with our library ahead of the reference BLAS."""

import re
import sysconfig
from pathlib import Path

import pytest

FOLDER = Path("/usr/lib") / sysconfig.get_config_var("MULTIARCH") / "blas"
TROUBLE = "FAIL(?!URES)|FATAL|SUSPECT|NOT DETECTED|INSTEAD OF|matfuse:"

pytestmark = pytest.mark.skipif(not (FOLDER / "xblat3s").exists(), reason="needs libblas-test")


def routines_of(letter, level):
    if level > 1:
        return [letter + name for name in (["gemv"] if level == 2 else ["gemm", "syrk"])]
    return [f"{letter}dot"] if letter in "sd" else [f"{letter}dotc", f"{letter}dotu"]


@pytest.mark.parametrize("level", [1, 2, 3])
@pytest.mark.parametrize("letter", "sdcz")
@pytest.mark.parametrize("cblas", [False, True], ids=["fortran", "cblas"])
def test_a_tester_passes(run, tmp_path, libraries, cblas, letter, level):
    program = FOLDER / (f"x{letter}cblat{level}" if cblas else f"xblat{level}{letter}")
    data = FOLDER / (f"{letter}in{level}" if cblas else f"{letter}blat{level}.in")
    report = run(
        program,
        cwd=tmp_path,
        text=data.read_text() if level > 1 else "",
        LD_PRELOAD=libraries / "libmatfuse_blas.so",
        LD_LIBRARY_PATH=FOLDER,
        LD_DEBUG="bindings",
        LD_DEBUG_OUTPUT=tmp_path / "bindings",
    )
    report += "".join(file.read_text() for file in tmp_path.glob("*.out"))
    bindings = "".join(file.read_text() for file in tmp_path.glob("bindings.*"))
    assert not re.search(TROUBLE, report), report
    for routine in routines_of(letter, level):
        name = f"cblas_{routine}" if cblas else routine
        library = "libmatfuse_blas" if cblas or level > 1 or letter == "d" else "libblas"
        assert re.search(rf"to \S*/{library}.so.*symbol `{name}(_|_sub)?'", bindings)
        if level == 1:
            assert re.search(rf"{name}\s+-+ PASS -+", report, re.IGNORECASE), report
            continue
        passed = re.findall(rf"{name} +PASSED THE .*(ERROR|COMPUTATIONAL)", report, re.IGNORECASE)
        assert passed == ["ERROR"] + ["COMPUTATIONAL"] * (1 + cblas), report  # in each layout
