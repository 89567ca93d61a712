"""Reads a folder of `torch.distributed.checkpoint` a tensor at a time. It imports PyTorch."""

import contextlib
import io
import os
import pathlib
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.distributed.checkpoint import filesystem, metadata
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, ReadItem

from ._aliases import overlapping
from ._errors import Error, InvalidError, Key, UnsupportedError
from ._writer import Writer

_PARTS: list[Any] = [
    metadata.Metadata,
    metadata.MetadataIndex,
    metadata.StorageMeta,
    metadata.BytesStorageMetadata,
    metadata.ChunkStorageMetadata,
    metadata.TensorStorageMetadata,
    metadata.TensorProperties,
    metadata._MEM_FORMAT_ENCODING,
    filesystem._StorageInfo,
    torch.Size,
    torch.serialization._get_layout,
]
_ALLOWED = {(it.__module__, it.__name__): it for it in _PARTS}
_ALLOWED |= {("torch", name): it for name, it in vars(torch).items() if type(it) is torch.dtype}
_ALLOWED |= {
    (module, name): pathlib.PurePath
    for module in ("pathlib", "pathlib._local")
    for name in ("PosixPath", "WindowsPath")
}


@contextlib.contextmanager
def _distrusting(folder: str) -> Iterator[None]:
    """PyTorch takes the metadata on trust, whatever objects it is made of."""
    try:
        yield
    except (Error, OSError):
        raise
    except Exception as error:
        raise InvalidError(f"{folder!r} is damaged: {repr(error)[:200]}") from error


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            found = f"{module}.{name}"[:100]
            raise UnsupportedError(f"the metadata could run code, so it is refused: {found!r}")
        return _ALLOWED[module, name]


class Folder:
    """A checkpoint, and the planner through which PyTorch's reader hands over one of its items."""

    def __init__(self, folder: str, unpickled: Callable[[Any, str], Any]) -> None:
        """`unpickled` reads an item that is no tensor."""
        self._folder, self._unpickled = folder, unpickled
        self._found: Any = None
        with _distrusting(folder), open(os.path.join(folder, ".metadata"), "rb") as file:
            self._metadata = _Unpickler(file).load()
            for name in {info.relative_path for info in self._metadata.storage_data.values()}:
                if os.path.basename(name) != name:
                    raise InvalidError(f"the metadata names {name[:100]!r}, outside its folder")
        self._reader = filesystem.FileSystemReader(os.path.abspath(folder))
        self._reader.set_up_storage_reader(self._metadata, True)

    def write_stream(self, sink: io.FileIO) -> None:
        """Writes all items, with their nesting."""
        with Writer(sink, _root="map") as writer, _distrusting(self._folder):
            for key, member in self._tree().items():
                self._write(writer, key, member)

    def _tree(self) -> dict[Key, Any]:
        """The names of the items, in dicts that nest as the saved state did."""
        root: dict[Key, Any] = {}
        paths = self._metadata.planner_data
        for name in self._metadata.state_dict_metadata:
            *above, last = paths.get(name, [name]) if isinstance(paths, dict) else [name]
            group = root
            for key in above:
                group = group.setdefault(key, {})
            if group.setdefault(last, name) is not name:
                raise InvalidError(f"several items have the path of {name[:100]!r}")
        return root

    def _write(self, writer: Writer, key: Key | None, member: str | dict[Key, Any]) -> None:
        if isinstance(member, str):
            writer.write(self._read(member), key)
            return
        # A list has lost the members that were empty, if its positions have gaps.
        is_list = member.keys() == set(range(len(member)))
        writer.open_group("list" if is_list else "map", key)
        for own in range(len(member)) if is_list else member:
            self._write(writer, None if is_list else own, member[own])
        writer.close_group()

    def load_bytes(self, item: ReadItem, data: io.BytesIO) -> None:
        self._found = self._unpickled(data, repr(item.storage_index.fqn[:100]))

    def resolve_tensor(self, item: ReadItem) -> torch.Tensor:
        view: torch.Tensor = self._found
        for axis, box in enumerate(zip(item.dest_offsets, item.lengths, strict=True)):
            view = view.narrow(axis, *box)
        return view

    def commit_tensor(self, item: ReadItem, tensor: torch.Tensor) -> None:
        """It was filled in place."""

    def _read(self, name: str) -> Any:
        stored = self._metadata.state_dict_metadata[name]
        if isinstance(stored, metadata.BytesStorageMetadata):
            items = [_request(LoadItemType.BYTE_IO, name, None, torch.Size())]
        else:
            self._found = torch.empty(stored.size, dtype=stored.properties.dtype, device="cpu")
            chunks = [chunk for chunk in stored.chunks if chunk.sizes.numel()]
            items = [_request(LoadItemType.TENSOR, name, it.offsets, it.sizes) for it in chunks]
            views = [self.resolve_tensor(item) for item in items]
            if sum(map(torch.numel, views)) != self._found.numel() or overlapping(views):
                raise InvalidError(f"the pieces of {name[:100]!r} leave gaps, or overlap")
        planner: Any = self
        self._reader.read_data(LoadPlan(items), planner).wait()
        found, self._found = self._found, None
        return found


def _request(
    kind: LoadItemType, name: str, offset: torch.Size | None, shape: torch.Size
) -> ReadItem:
    index, origin = metadata.MetadataIndex(name, offset), torch.Size([0] * len(shape))
    return ReadItem(kind, index, offset or origin, index, origin, shape)
