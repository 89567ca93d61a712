"""PyTorch's own files, read by PyTorch and passed on as a stream. No file may run code."""

import argparse
import contextlib
import functools
import io
import os
import pathlib
import pickle
import types
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ._errors import Error, InvalidError, UnsupportedError
from ._pickled_numpy import STAND_INS
from ._state import save

Importer = Callable[[io.FileIO], None]
"""Writes what a file holds as one stream."""

_SAFE_RELEASE = "2.10"
"""The first without CVE-2025-32434 and CVE-2026-24747. PyTorch's version compares by number."""
_OLD_SIGNATURE = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
_INERT = [
    argparse.Namespace,
    types.SimpleNamespace,
    pathlib.PosixPath,
    pathlib.PurePosixPath,
    range,
]
"""Classes beyond PyTorch's own list that checkpoints often hold, and that only store their data."""


def importer_for(path: str) -> Importer | None:
    """Opens `path`, if it is a `torch.save` file or a `torch.distributed.checkpoint`."""
    # A loop that has changed its writer leaves the old files beside the new.
    if _has(path, ".metadata") and not _has(path, "manifest.twr"):
        _torch()
        from ._dcp_folder import Folder

        return Folder(path, unpickled).write_stream
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        start, names = file.read(len(_OLD_SIGNATURE)), []
        # `zipfile` looks only at the end, where a file of any format may hold an archive as data.
        if start.startswith(b"PK\3\4"):
            with contextlib.suppress(zipfile.BadZipFile):
                names = zipfile.ZipFile(file).namelist()
    is_old = start == _OLD_SIGNATURE
    if is_old or any(name.endswith("/data.pkl") for name in names):
        return functools.partial(save, unpickled(path, repr(path), mmap=not is_old))
    return None


@contextlib.contextmanager
def piped(importer: Importer) -> Iterator[io.FileIO]:
    """The importer's stream. If it fails, its error takes the place of the reader's."""

    def write(sink: io.FileIO) -> None:
        with sink, contextlib.suppress(BrokenPipeError):
            importer(sink)

    near, far = os.pipe()
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write, io.FileIO(far, "w"))
        try:
            with io.FileIO(near) as stream:
                yield stream
        except (Error, OSError):
            writing.result()
            raise
        writing.result()


def unpickled(file: Any, what: str, **options: Any) -> Any:
    """What PyTorch's restricted reader makes of a file."""
    torch = _torch()
    try:
        with _allowing(torch.serialization):
            return torch.load(file, map_location="cpu", weights_only=True, **options)
    except pickle.UnpicklingError as error:
        # The rest of PyTorch's message is about turning the check off.
        reason = str(error.__context__ or error).partition(". ")[0][:200]
        raise UnsupportedError(f"{what} could run code, so it is refused: {reason!r}") from None
    except (RuntimeError, EOFError, LookupError, ValueError, TypeError, AttributeError) as error:
        raise InvalidError(f"PyTorch cannot read {what}: {str(error)[:200]!r}") from error


@contextlib.contextmanager
def _allowing(serialization: Any) -> Iterator[None]:
    """Adds to what the program has allowed. If NumPy's own classes are among that, they serve."""
    allowed = serialization.get_safe_globals()
    extras = _INERT if np.dtype in allowed else [*_INERT, *STAND_INS]
    # The block's end takes away all that it names, even what was allowed before.
    with serialization.safe_globals([it for it in extras if it not in allowed]):
        yield


def _has(folder: str, name: str) -> bool:
    return os.path.isfile(os.path.join(folder, name))


def _torch() -> Any:
    try:
        import torch
    except ModuleNotFoundError as error:
        raise UnsupportedError("only PyTorch can read its own files: install it") from error
    if torch.__version__ < _SAFE_RELEASE:
        raise UnsupportedError(
            f"a file can run code in PyTorch {torch.__version__}, even with weights_only: "
            f"convert it with {_SAFE_RELEASE} or later"
        )
    return torch
