"""One exception class for each cause. Failures of the operating system stay `OSError`."""

from collections.abc import Sequence

Key = str | int
Path = tuple[Key, ...]

_MOST_LISTED = 12


class Error(Exception):
    """The base of every fault in the data."""

    path: Path | None = None
    """The keys from the top level down to the item at fault, where they are known."""
    offset: int | None = None
    """The offset in the stream of the frame or block at fault, where it is known."""
    file: str | None = None
    """In a checkpoint, the file at fault."""
    rank: int | None = None
    """In a job, the rank at fault, counted in the whole job."""
    dirty: tuple[str, ...] = ()
    """After a failed update in place, the names of this rank's destinations that were written."""


class EmptyError(Error):
    """The input ended before its first byte. It is no `EOFError`, which is a stream's sound end."""


class NotAStreamError(Error):
    """The input does not start with the format's signature."""


class TruncatedError(Error):
    """The input ended before the end frame."""


class TornCompositeError(TruncatedError):
    """The input or the stream ended while a container was still open."""


class DamagedError(Error):
    """A checksum, a sync word or padding is wrong."""


class OutOfSequenceError(Error):
    """Intact frames were dropped, repeated, swapped or spliced."""


class InvalidError(Error, ValueError):
    """The data breaks a rule of the format."""


class UnsupportedError(Error):
    """The data needs a version, type or layout that this build or the framework lacks."""


class OverLimitError(Error, ValueError):
    """A size or depth passes one of the `Limits`."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed."""


class TrailingBytesError(Error):
    """Bytes follow the end of a stream that should fill its file or buffer."""


class AbortedError(Error):
    """The writer gave up on the stream. The message has its reason."""


class CancelledError(Error):
    """The writer withdrew an item that was being read into existing arrays. The stream goes on."""


class MismatchError(Error, ValueError):
    """An item does not have the kind, type or shape that was asked for."""


class NotFoundError(Error, KeyError):
    """No item has the given path or name."""

    def __str__(self) -> str:
        # KeyError would put the message in quotes.
        return Exception.__str__(self)


class AmbiguousError(Error):
    """Several items have the same key, path or name."""


class MisuseError(Error, ValueError):
    """The calls came in an order, or with arguments, that make no sense."""


class RefusedError(Error):
    """A peer failed the handshake."""


class ReplacedError(Error):
    """Another save replaced the checkpoint that was being read, or took over from this one."""


class TimedOutError(Error, TimeoutError):
    """The other end made no progress within the socket's time-out."""


def of_kind(kind: str, message: str, path: Path | None, offset: int | None) -> Error:
    """The exception for one of the codec's kinds of error."""
    if kind == "NotAStream":
        message += "; given a path, `load` reads all the formats that `tensorwire convert` does"
    error: Error = globals().get(f"{kind}Error", Error)(message)
    error.path, error.offset = path, offset
    return error


def located(error: Error, path: Path) -> Error:
    """Adds the item's path to an error that has none."""
    if error.path is None and path:
        error.path = path
        error.args = (f"{error} (in {name_of(path)})",)
    return error


def dotted(path: Path) -> str:
    """An item's name: the keys of its path, joined with dots."""
    return ".".join(map(str, path))


def name_of(path: Path) -> str:
    """A path for a message: its keys joined with dots, quoted and escaped."""
    return repr(dotted(path)) if path else "the root"


def names_of(paths: Sequence[Path]) -> str:
    """The first few of some paths, for a message."""
    shown = ", ".join(map(name_of, paths[:_MOST_LISTED]))
    return shown if len(paths) <= _MOST_LISTED else f"{shown} and {len(paths) - _MOST_LISTED} more"


def check_names(parent: Path, missing: Sequence[Key], unused: Sequence[Key]) -> None:
    """Refuses a target that has members which are not stored, or lacks some that are."""
    sides = (missing, "nothing is stored for {}"), (unused, "the target has no place for {}")
    faults = [text.format(names_of([(*parent, k) for k in keys])) for keys, text in sides if keys]
    if faults:
        error = MismatchError("; ".join(faults))
        error.path = (*parent, (*missing, *unused)[0])
        raise error
