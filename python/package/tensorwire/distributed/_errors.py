"""The errors that only a job can have, and the kinds by which errors travel between ranks."""

from .. import _errors
from .._errors import Error


class DisconnectedError(Error, ConnectionError):
    """A rank's connection broke, or could not be made."""


class LeftError(Error):
    """A rank has left the job, and the call needed it."""


class IoError(Error, OSError):
    """The system refused a rank a file, a socket, a thread or memory."""


_CLASSES: dict[str, type[Error]] = {
    "Disconnected": DisconnectedError,
    "Left": LeftError,
    "Io": IoError,
    "Interrupted": _errors.AbortedError,
}
_KINDS: dict[type[BaseException], str] = {
    _errors.MismatchError: "Mismatch",
    _errors.NotFoundError: "NotFound",
    _errors.DamagedError: "Damaged",
    _errors.UnsupportedError: "Unsupported",
    _errors.OverLimitError: "OverLimit",
    TypeError: "Unsupported",
    ValueError: "Invalid",
    OverflowError: "Invalid",
    OSError: "Io",
    MemoryError: "Io",
}


def of_kind(kind: str, message: str, rank: int | None, dirty: list[str]) -> Error:
    """The exception for one of the exchange crate's kinds of error."""
    error = (
        _CLASSES[kind](message) if kind in _CLASSES else _errors.of_kind(kind, message, None, None)
    )
    error.rank, error.dirty = rank, tuple(dirty)
    return error


def report(error: BaseException) -> tuple[str, str]:
    """The kind and the message that other ranks get for this rank's exception."""
    kind = next((kind for base, kind in _KINDS.items() if isinstance(error, base)), None)
    message = str(error) if kind and str(error) else repr(error)
    return kind or "Other", message.encode(errors="backslashreplace").decode()
