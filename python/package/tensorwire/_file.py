"""Random access to a file: each look-up reads and verifies only what it needs."""

import errno
import functools
import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _arrays, _native
from ._decode import Decoder, Framework, is_scalar
from ._dtypes import shown
from ._endpoints import StrPath, is_regular_input
from ._errors import AmbiguousError, Error, Key, MisuseError, NotFoundError, Path, located
from ._indexing import Selection, select
from ._limits import Limits


class File(Mapping[Key | Path, Any]):
    """An open file, as a read-only mapping from its top-level keys. Threads may share it.

    A string finds an item at any depth by its name, which is its path joined with dots. A tuple is
    a path, and an integer is a top-level key or position. A tensor comes back as a `StoredTensor`,
    which has not been read yet; anything else is read whole.
    """

    def __init__(self, archive: _native.Archive, decoder: Decoder) -> None:
        self._archive: _native.Archive | None = archive
        self._decoder = decoder

    @property
    def metadata(self) -> dict[str, Any]:
        """The stream's metadata."""
        return self._open().preamble[1]

    def paths(self) -> list[Path]:
        """The path of every tensor and value at every depth, in stored order."""
        paths: list[Path] = []
        leaf_depth = None
        for entry in self._open().entries():
            # What lies below a tensor is the pieces of a partition or overlay.
            if leaf_depth is None or len(entry.path) <= leaf_depth:
                leaf_depth = len(entry.path) if entry.head.kind in ("tensor", "value") else None
                if leaf_depth:
                    paths.append(entry.path)
        return paths

    def read(self, key: Key | Path) -> Any:
        """The whole item, with the types that `load` would give it."""
        return self._read(self._entry(key))

    def close(self) -> None:
        """Closes the file. Arrays that were read from it stay valid."""
        self._archive = None

    def __getitem__(self, key: Key | Path) -> Any:
        entry = self._entry(key)
        is_array = entry.head.kind == "tensor" and not is_scalar(entry.head)
        return StoredTensor(self, entry) if is_array else self._read(entry)

    def __contains__(self, key: Any) -> bool:
        try:
            self._entry(key)
        except (NotFoundError, AmbiguousError) as error:
            return isinstance(error, AmbiguousError)
        return True

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    # A mapping's own comparison would read both files, and forbid hashing.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @functools.cached_property
    def _keys(self) -> list[Key]:
        return [path[0] for entry in self._open().entries() if len(path := entry.path) == 1]

    def _entry(self, key: Key | Path) -> _native.Entry:
        archive = self._open()
        try:
            if isinstance(key, str):
                return archive.entry_by_name(key)
            return archive.entry(key if isinstance(key, tuple) else (key,))
        except (TypeError, OverflowError, UnicodeError):
            raise NotFoundError(f"no item has {key!r}, which is not a key, name or path") from None

    def _read(self, entry: _native.Entry) -> Any:
        return self._decoder.fresh().item(self._open().read(entry), entry.path)

    def _open(self) -> _native.Archive:
        if self._archive is None:
            raise MisuseError("the file is closed")
        return self._archive


class StoredTensor:
    """A tensor in an open file. Indexing it as in NumPy reads those elements, as a dense array."""

    def __init__(self, file: File, entry: _native.Entry) -> None:
        self._file, self._entry, self._head = file, entry, entry.head

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each axis."""
        return self._head.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def dtype(self) -> str:
        """The name of the element type, such as `bfloat16`."""
        return shown(self._head.dtype)

    def __getitem__(self, index: Any) -> Any:
        decoder, attributes = self._file._decoder, self._head.attributes
        torch = decoder.wants_torch(attributes)
        array = self._read(select(index, self.shape), torch)
        return decoder.dressed(array, attributes) if isinstance(array, np.ndarray) else array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self._read(select(..., self.shape), torch=False), dtype)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor without axes has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<StoredTensor {self._entry.path!r}: {self.dtype} {list(self.shape)}>"

    def _read(self, selection: Selection, torch: bool) -> Any:
        try:
            data = self._elements(selection)
            array = self._file._decoder.dense(data, self._head.dtype, selection.shape, torch)
        except Error as error:
            raise located(error, self._entry.path) from None
        return array[()] if selection.is_element and not torch else array

    def _elements(self, selection: Selection) -> Any:
        archive, dtype = self._file._open(), self._head.dtype
        axes = [(picked.start, picked.stop, picked.step) for picked in selection.ranges]
        counts = tuple(map(len, selection.ranges))
        data: Any
        if counts == self.shape:
            data = archive.read(self._entry).take_dense()
        elif self._head.is_quantized:
            whole = _arrays.to_numpy(archive.read(self._entry).take_dense(), dtype, self.shape)
            data = whole[tuple(slice(*axis) for axis in axes)].copy()
        else:
            data = archive.read_slice(self._entry, axes)
        if selection.reversed_axes:
            flipped = np.flip(_arrays.to_numpy(data, dtype, counts), tuple(selection.reversed_axes))
            (data,) = _arrays.payload(flipped.copy())
            if dtype == "bit":
                data = _native.pack(dtype, data)
        return data


def open(
    path: StrPath,
    framework: Framework | None = None,
    *,
    device: Any = None,
    mmap: bool = False,
    limits: Limits | None = None,
) -> File:
    """Opens a file for random access. `framework`, `device` and `limits` are as for `load`.

    With `mmap=True`, a whole tensor is verified in place and shares the page cache until it is
    written to. Nothing may change or shorten the file in place meanwhile, or the process may be
    killed; replacing it, as `save` does, is safe.
    """
    decoder, name = Decoder(framework, device), os.fsdecode(path)
    if not is_regular_input(name):
        raise OSError(errno.ESPIPE, "Not a regular file, so use Reader or load", name)
    return File(_native.Archive(name, mmap, limits), decoder)
