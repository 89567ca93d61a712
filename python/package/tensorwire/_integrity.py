"""Checks a stream, and saves what is intact of a damaged one."""

import warnings
from dataclasses import dataclass

from . import _native
from ._endpoints import Source, StorageOptions, StrPath, local_path, path_of, storage
from ._errors import Error
from ._limits import Limits
from ._reader import Reader, run


class NoChecksumsWarning(UserWarning):
    """Only the structure of a file could be checked: its format would not show damaged data."""


def verify(
    path: Source,
    *,
    limits: Limits | None = None,
    timeout: float | None = None,
    storage_options: StorageOptions = None,
) -> None:
    """Checks every byte of what `load` reads, keeps nothing, and raises at the first fault.

    A format without checksums, such as safetensors, gets a `NoChecksumsWarning`.
    """
    with storage(storage_options):
        if (name := path_of(path)) is not None and _native.is_other_format(name):
            if not _native.verify(name, limits):
                message = (
                    f"{_native.shown(name)!r} has a sound structure, "
                    "but its format has no checksums for the data"
                )
                warnings.warn(message, NoChecksumsWarning, stacklevel=2)
            return
        with Reader(path, limits=limits, timeout=timeout) as reader:
            run(reader._inlet.skip_all())


@dataclass(frozen=True, kw_only=True)
class Recovery:
    """What `recover` found."""

    is_sound: bool
    """Whether the stream had no fault at all."""
    kept_count: int
    """How many tensors and values were saved."""
    orphan_count: int
    """How many items went under `lost+found`."""
    faults: list[Error]
    """What is wrong with the stream, by offset."""
    lost: list[Error]
    """Why each lost item was lost, with its `path`. One that left no trace cannot be listed."""


def recover(
    damaged: StrPath, output: StrPath, *, storage_options: StorageOptions = None
) -> Recovery:
    """Saves every intact item of one file as another. Damage is reported, not raised.

    Either may be a URL. One that is read is first copied to a temporary file.
    """
    with storage(storage_options):
        return Recovery(**_native.recover(local_path(damaged), local_path(output)))
