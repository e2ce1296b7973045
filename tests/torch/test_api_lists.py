"""The part of the listed API that needs PyTorch. tests/install checks the rest."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import matfuse

TOOL = Path(__file__).resolve().parents[2] / "tools" / "api_lists.py"


def check(*words, **variables):
    command = [sys.executable, TOOL, "check", *words]
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    return done.returncode, done.stdout + done.stderr


def test_the_api_is_as_listed():
    # This environment has its own versions of Python and NumPy, on which no list may depend.
    status, report = check("--part=python", "--part=torch")
    assert status == 0, report


def test_a_changed_option_is_named(tmp_path):
    package = shutil.copytree(Path(matfuse.__file__).parent, tmp_path / "matfuse")
    file = package / "torch" / "_compile" / "options.py"
    file.write_text(file.read_text().replace("pack: bool = False", "pack: bool = True"))
    status, report = check("--part=torch", PYTHONPATH=str(tmp_path))
    assert status == 1
    assert "\n- torch.compile option pack=False\n" in report
