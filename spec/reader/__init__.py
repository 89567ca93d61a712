"""A reader of tensorwire streams in plain Python, written from the specification alone.

`read` checks every rule and returns the stream's meaning, in the JSON form that
testdata/conformance/README.md defines, or raises `StreamError`. It holds the whole stream in memory
and prefers being plainly right to being fast.
"""

from .errors import StreamError
from .stream import read

__all__ = ["StreamError", "read"]
