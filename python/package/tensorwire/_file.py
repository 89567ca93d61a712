"""Random access to a file: each look-up reads and verifies only what it needs."""

import contextlib
import errno
import functools
import operator
import os
import re
import reprlib
import stat
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _arrays, _native
from ._decode import Decoder, Framework
from ._dtypes import shown
from ._endpoints import StorageOptions, StrPath, is_regular, is_url, path_of, storage
from ._errors import (
    AmbiguousError,
    Error,
    Key,
    MismatchError,
    MisuseError,
    NotFoundError,
    Path,
    located,
)
from ._formats import Seekable
from ._groups import StoredList, StoredMap
from ._indexing import Selection, select
from ._limits import Limits
from ._native import is_scalar

_POSITION = re.compile("0|[1-9][0-9]{0,18}")


class File(Mapping[Key | Path, Any]):
    """An open file, as a read-only mapping from its top-level keys. Threads may share it.

    A string finds an item at any depth by its name, which is its path joined with dots. A tuple is
    a path, and an integer is a top-level key or position. A tensor comes back as a `StoredTensor`,
    which has not been read yet. A dict, list or tuple with arrays or over 256 items in it comes
    back as a read-only view, whose members are looked up likewise. Anything else is read whole.
    """

    def __init__(
        self,
        source: Any,
        decoder: Decoder,
        mmap: bool,
        limits: Limits | None,
        storage_options: StorageOptions,
    ) -> None:
        if (name := path_of(source)) is None:
            archive, self._stamp = _native.Archive.of_file(Seekable(source), limits), None
        elif is_url(name):
            with storage(storage_options):
                archive = _native.Archive(name, False, limits)
            self._stamp = archive.stamp
        elif os.path.isdir(name) or is_regular(name):
            source, self._stamp = os.path.abspath(name), _stamp(name)
            archive = _native.Archive(name, mmap, limits)
        else:
            raise OSError(errno.ESPIPE, "Not a regular file, so use Reader or load", name)
        self._archive: _native.Archive | None = archive
        self._arguments = source, decoder.fresh(), mmap, limits, storage_options
        self._decoder = decoder
        self._members: dict[int, dict[Key, _native.Entry] | None] = {}
        self._numbers: tuple[int, Sequence[Any]] | None = None

    @property
    def metadata(self) -> dict[str, Any]:
        """The stream's metadata."""
        return self._open().preamble[1]

    def paths(self) -> list[Path]:
        """The path of every tensor and value at every depth, in stored order."""
        return self._open().paths()

    def read(self, key: Key | Path) -> Any:
        """The whole item, with the types that `load` would give it."""
        found = self._find(key)
        return self._read(found) if isinstance(found, _native.Entry) else found

    def close(self) -> None:
        """Closes the file. Arrays that were read from it stay valid."""
        self._archive, self._members, self._numbers = None, {}, None

    def __getitem__(self, key: Key | Path) -> Any:
        found = self._find(key)
        return self._shown(found) if isinstance(found, _native.Entry) else found

    def __contains__(self, key: Any) -> bool:
        try:
            self._find(key)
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

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process, such as a data loader's worker, opens the same file for itself."""
        self._open()
        return _reopen, (self._arguments, self._stamp)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @functools.cached_property
    def _keys(self) -> Sequence[Key]:
        root = self._packed_root
        return self._open().keys() if root is None else range(len(self._unpacked(root)))

    @functools.cached_property
    def _packed_root(self) -> _native.Entry | None:
        """The one item, if what was saved is itself a long list of numbers."""
        if self._open().preamble[0] == "single" and self._open().keys() == [0]:
            entry = self._entry(0)
            return entry if entry.is_packed else None
        return None

    def _find(self, key: Key | Path) -> Any:
        """An entry, or one of the numbers of a list that is stored packed, which has no entries."""
        parent, position = _split(key)
        if self._packed_root is not None:
            packed = self._packed_root if parent is None else None
        else:
            try:
                return self._entry(key)
            except NotFoundError:
                if parent is None or position is None:
                    raise
            packed = None
            with contextlib.suppress(NotFoundError):
                packed = self._entry(parent)
        numbers = self._unpacked(packed) if packed and packed.is_packed else ()
        if position is None or not 0 <= position < len(numbers):
            raise NotFoundError(f"no item has {reprlib.repr(key)}")
        return numbers[position]

    def _unpacked(self, entry: _native.Entry) -> Sequence[Any]:
        """The numbers of a packed list. The last is kept, so that a loop reads it once."""
        last = self._numbers
        if last is None or last[0] != entry.offset:
            last = self._numbers = entry.offset, self._read(entry)
        return last[1]

    def _shown(self, entry: _native.Entry) -> Any:
        """What a look-up gives for an entry."""
        head = entry.head
        if head.kind == "tensor" and not is_scalar(head):
            return StoredTensor(self, entry)
        if head.kind in ("map", "list", "tuple"):
            if entry.offset not in self._members:
                self._members[entry.offset] = self._open().members(entry)
            if (members := self._members[entry.offset]) is not None:
                view = StoredMap if head.kind == "map" else StoredList
                return view(members, self._shown)
        return self._read(entry)

    def _entry(self, key: Key | Path) -> _native.Entry:
        archive = self._open()
        try:
            if isinstance(key, str):
                return archive.entry_by_name(key)
            return archive.entry(key if isinstance(key, tuple) else (key,))
        except (TypeError, OverflowError, UnicodeError):
            raise NotFoundError(
                f"no item has {reprlib.repr(key)}, which is not a key, name or path"
            ) from None

    def _read(self, entry: _native.Entry) -> Any:
        return self._decoder.fresh().item(self._open().read(entry), entry.path)

    def _open(self) -> _native.Archive:
        if self._archive is None:
            raise MisuseError("the file is closed")
        return self._archive


def _stamp(path: str) -> tuple[int, int] | None:
    """What shows that a file has been replaced."""
    status = os.stat(path)
    return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


def _reopen(arguments: tuple[Any, ...], stamp: tuple[int, int] | None) -> File:
    file = File(*arguments)
    if file._stamp != stamp:
        raise MismatchError(f"{_native.shown(arguments[0])!r} has changed since it was opened")
    return file


def _split(key: object) -> tuple[Key | Path | None, int | None]:
    """The name or path of what a key would be a member of, and its position there."""
    if isinstance(key, str):
        name, dot, last = key.rpartition(".")
        return name if dot else None, int(last) if _POSITION.fullmatch(last) else None
    *path, step = key if isinstance(key, tuple) and key else (key,)
    return tuple(path) or None, int(step) if isinstance(step, int | np.integer) else None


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
        torch = decoder.wants_torch(self._head)
        array = self._read(select(index, self.shape), torch)
        return decoder.dressed(array, attributes) if isinstance(array, np.ndarray) else array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self._read(select(..., self.shape), torch=False), dtype)

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Reads the tensor for any PyTorch function, so that `load_state_dict` takes a view."""

        def read(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(read, value))
            return value._read(select(..., value.shape), True) if isinstance(value, cls) else value

        return function(*read(args), **{name: read(v) for name, v in (kwargs or {}).items()})

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor without axes has no length")
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self._file, self._entry.path)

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
    path: StrPath | BinaryIO,
    framework: Framework | None = None,
    *,
    device: Any = None,
    mmap: bool = False,
    limits: Limits | None = None,
    storage_options: StorageOptions = None,
) -> File:
    """Opens whatever `load` reads, or a seekable file object, for random access.

    `framework`, `device`, `limits` and `storage_options` are as for `load`. The result can be
    pickled, with those options.

    With `mmap=True`, a whole tensor of a stream is verified in place and shares the page cache
    until it is written to. Nothing may change or shorten the file in place meanwhile, or the
    process may be killed; replacing it, as `save` does, is safe.
    """
    return File(path, Decoder(framework, device), mmap, limits, storage_options)
