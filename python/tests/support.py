"""What the tests share: optional packages, exact comparison, and peers on threads."""

import importlib.util
import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

REPOSITORY = Path(__file__).resolve().parents[2]


def require(module):
    """An optional package. Its absence skips the test, except in CI."""
    if os.environ.get("CI") == "true":
        return importlib.import_module(module)
    return pytest.importorskip(module)


def picture(value):
    """All that a round trip must keep of a value, in a form that compares bit for bit."""
    kind, torch = type(value), sys.modules.get("torch")
    if isinstance(value, dict):
        members = [(type(key), key, picture(member)) for key, member in value.items()]
        return kind, members, getattr(value, "_metadata", None)
    if isinstance(value, list | tuple):
        return kind, [picture(member) for member in value]
    if isinstance(value, np.ndarray | np.generic):
        native = np.asarray(value).astype(value.dtype.newbyteorder("="))
        return kind, native.dtype, native.shape, native.tobytes()
    if torch and isinstance(value, torch.Tensor):
        plain = value.detach().resolve_conj().resolve_neg()
        flat = torch.empty(plain.shape, dtype=plain.dtype).copy_(plain).view(-1)
        data = flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""
        return kind, value.dtype, value.shape, value.requires_grad, data
    if isinstance(value, float | complex):
        return kind, struct.pack("dd", value.real, value.imag)
    return kind, value


def assert_same(found, expected):
    assert picture(found) == picture(expected)


@contextmanager
def beside(function, *arguments):
    """Runs a function on another thread during the block, and raises what it raised."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(function, *arguments)
        yield future
        future.result(timeout=60)


def python(code, *arguments, **options):
    """The standard output of `code` in a new interpreter."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(
        command, stdout=subprocess.PIPE, check=True, timeout=120, **options
    ).stdout


def require_installed(package):
    """As `require`, for a package that only a child process is to import."""
    if importlib.util.find_spec(package) is None:
        require(package)
