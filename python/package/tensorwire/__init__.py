"""Verified tensor streams for files, pipes and sockets.

>>> import numpy, tensorwire
>>> tensorwire.loads(tensorwire.dumps({"step": 7, "bias": numpy.arange(3)}))
{'step': 7, 'bias': array([0, 1, 2])}
"""

from ._convert import convert
from ._errors import (
    AbortedError,
    AmbiguousError,
    CancelledError,
    DamagedError,
    EmptyError,
    Error,
    InvalidError,
    MismatchError,
    MisuseError,
    NotAStreamError,
    NotFoundError,
    OutOfMemoryError,
    OutOfSequenceError,
    OverLimitError,
    RefusedError,
    ReplacedError,
    TimedOutError,
    TornCompositeError,
    TrailingBytesError,
    TruncatedError,
    UnsupportedError,
)
from ._file import File, StoredTensor, open
from ._integrity import NoChecksumsWarning, Recovery, recover, verify
from ._limits import Limits
from ._native import VERSION as _VERSION
from ._native import set_threads
from ._pages import Pages
from ._reader import Head, Reader
from ._state import dumps, load, loads, save
from ._writer import Writer

__version__: str = _VERSION

__all__ = [
    "AbortedError",
    "AmbiguousError",
    "CancelledError",
    "DamagedError",
    "EmptyError",
    "Error",
    "File",
    "Head",
    "InvalidError",
    "Limits",
    "MismatchError",
    "MisuseError",
    "NoChecksumsWarning",
    "NotAStreamError",
    "NotFoundError",
    "OutOfMemoryError",
    "OutOfSequenceError",
    "OverLimitError",
    "Pages",
    "Reader",
    "Recovery",
    "RefusedError",
    "ReplacedError",
    "StoredTensor",
    "TimedOutError",
    "TornCompositeError",
    "TrailingBytesError",
    "TruncatedError",
    "UnsupportedError",
    "Writer",
    "convert",
    "dumps",
    "load",
    "loads",
    "open",
    "recover",
    "save",
    "set_threads",
    "verify",
]
