"""Converts between formats, as the command does."""

import contextlib
import os
import warnings
from collections.abc import Iterable
from typing import Any

from . import _importing, _native
from ._dtypes import name_of_given
from ._endpoints import StorageOptions, StrPath, endpoint_of, local_path, storage
from ._errors import MisuseError
from ._limits import Limits


def convert(
    source: StrPath,
    target: StrPath,
    *,
    to: str | None = None,
    root: str | None = None,
    only: str | Iterable[str] = (),
    dtype: Any = None,
    max_shard_size: int | str | None = None,
    compress: bool | None = None,
    sync: bool = True,
    limits: Limits | None = None,
    storage_options: StorageOptions = None,
) -> None:
    """Converts a file or folder of any format to another, which appears whole or not at all.

    `source` may also be a `torch.save` file or a `torch.distributed.checkpoint` folder; neither can
    run code. `to` names the format if the extension of `target` does not: `"hf"` is a Hugging Face
    folder, whose files hold at most `max_shard_size` each, such as `"5GB"`.

    `root` takes one subtree, and `only` the names that match some globs. `dtype` casts the floats
    of 16 bits or more, and refuses a finite value that would become infinite. `compress=True`
    compresses a `.twr` file.
    """
    source, target = local_path(source), local_path(target)
    if max_shard_size is not None and to != "hf":
        raise MisuseError("max_shard_size needs to='hf'")
    options = {
        "to": to,
        "root": root,
        "only": [only] if isinstance(only, str) else list(only),
        "dtype": None if dtype is None else name_of_given(dtype),
        "max_shard_size": None if max_shard_size is None else str(max_shard_size),
        "compress": compress,
        "sync": bool(sync),
    }
    with storage(storage_options), contextlib.ExitStack() as stack:
        stream = None
        if importer := _importing.importer_for(source):
            stream = endpoint_of(stack.enter_context(_importing.piped(importer)), "read")
        # To the converters, "-" is a standard stream.
        paths = (os.path.join(".", it) if it == "-" else it for it in (source, target))
        notes = _native.convert(next(paths), stream, next(paths), options, limits)
    for note in notes:
        warnings.warn(note, stacklevel=2)
