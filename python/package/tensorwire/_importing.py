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

from ._errors import Error, InvalidError, UnsupportedError
from ._state import save

Importer = Callable[[io.FileIO], None]
"""Writes what a file holds as one stream."""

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
    if os.path.isfile(os.path.join(path, ".metadata")):
        _torch()
        from ._dcp_folder import Folder

        return Folder(path, unpickled).write_stream
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        is_old = file.read(len(_OLD_SIGNATURE)) == _OLD_SIGNATURE
        names = []
        with contextlib.suppress(zipfile.BadZipFile):
            names = zipfile.ZipFile(file).namelist()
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
        with torch.serialization.safe_globals(_INERT):
            return torch.load(file, map_location="cpu", weights_only=True, **options)
    except pickle.UnpicklingError as error:
        # The rest of PyTorch's message is about turning the check off.
        reason = str(error.__context__ or error).partition(". ")[0][:200]
        raise UnsupportedError(f"{what} could run code, so it is refused: {reason!r}") from None
    except (RuntimeError, EOFError, LookupError, ValueError) as error:
        raise InvalidError(f"PyTorch cannot read {what}: {str(error)[:200]!r}") from error


def _torch() -> Any:
    try:
        import torch
    except ModuleNotFoundError as error:
        raise UnsupportedError("only PyTorch can read its own files: install it") from error
    return torch
