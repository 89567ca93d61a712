"""Runs `gpu/checks.py` in a process of its own, since the stand-in device cannot be taken back."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKS = Path(__file__).parent / "gpu" / "checks.py"


@pytest.mark.parametrize("device", ["sim", "cuda"])
def test_tensors_on_a_device(torch, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    command = [sys.executable, CHECKS, device]
    passed = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=300, check=True)
    assert len(passed.stdout.split()) == CHECKS.read_text().count("\n@check\n")
