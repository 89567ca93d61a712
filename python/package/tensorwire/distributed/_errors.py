"""The errors that only a job can have, and the kinds by which errors travel between ranks."""

import os
from typing import NamedTuple

from .. import _errors
from .._errors import Error, Path


class DisconnectedError(Error, ConnectionError):
    """A rank's connection broke, or could not be made."""


class LeftError(Error):
    """A rank has left the job, and the call needed it."""


class ClosedError(Error, EOFError):
    """A publisher has closed, and no version is left to apply."""


class IoError(Error, OSError):
    """The system refused a rank a file, a socket, a thread or memory."""


class UnsupportedTypeError(_errors.UnsupportedError, TypeError):
    """A rank gave a collective call something that it cannot take, such as an unknown object."""


_CLASSES: dict[str, type[Error]] = {
    "Disconnected": DisconnectedError,
    "Left": LeftError,
    "Closed": ClosedError,
    "Io": IoError,
    "Unsupported": UnsupportedTypeError,
    "Interrupted": _errors.AbortedError,
}
_KINDS: dict[type[BaseException], str] = {
    _errors.MismatchError: "Mismatch",
    _errors.NotFoundError: "NotFound",
    _errors.DamagedError: "Damaged",
    _errors.UnsupportedError: "Unsupported",
    _errors.OverLimitError: "OverLimit",
    _errors.TruncatedError: "Damaged",
    _errors.TimedOutError: "TimedOut",
    _errors.ReplacedError: "Replaced",
    TypeError: "Unsupported",
    ValueError: "Invalid",
    OverflowError: "Invalid",
    OSError: "Io",
    MemoryError: "Io",
}


class Report(NamedTuple):
    """What other ranks learn of this rank's exception."""

    kind: str
    message: str
    file: str | None
    path: Path
    offset: int | None
    errno: int | None


def of_kind(
    kind: str,
    message: str,
    rank: int | None,
    place: tuple[str | None, Path | None, int | None],
    errno: int | None,
    dirty: list[str],
) -> Error:
    """The exception for one of the exchange crate's kinds of error."""
    error = (
        _CLASSES[kind](message) if kind in _CLASSES else _errors.of_kind(kind, message, None, None)
    )
    error.file, error.path, error.offset = place
    error.rank, error.dirty = rank, tuple(dirty)
    if errno is not None:
        error.__cause__ = OSError(errno, os.strerror(errno))
        if isinstance(error, OSError):
            error.errno = errno
    return error


def report(error: BaseException) -> Report:
    """Describes any exception, and raises none."""
    kind = next((kind for base, kind in _KINDS.items() if isinstance(error, base)), None)
    message = str(error) if kind and str(error) else repr(error)
    message = message.encode(errors="backslashreplace").decode()
    errno = error.errno if isinstance(error, OSError) else None
    errno = errno if isinstance(errno, int) and 0 < errno < 2**31 else None
    if isinstance(error, Error):
        return Report(kind or "Other", message, error.file, error.path or (), error.offset, errno)
    return Report(kind or "Other", message, None, (), None, errno)
