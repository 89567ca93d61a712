"""Saves and loads a whole state in one call."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _native
from ._decode import Decoder, Framework
from ._encode import checked_metadata
from ._endpoints import Sink, Source, StorageOptions, is_regular, is_url, path_of, storage
from ._formats import InOrder
from ._gather import Gatherer
from ._limits import Limits
from ._native import Plan
from ._reader import Inlet, Reader, run
from ._receive import Receiver
from ._writer import Writer

_SMALL_BYTES = 1 << 20
"""A larger stream is made without the GIL, and where it is to stay."""


def save(
    state: object,
    path: Sink,
    metadata: Mapping[str, Any] | None = None,
    *,
    compress: bool | None = None,
    base: object = None,
    sync: bool = True,
    atomic: bool = True,
    timeout: float | None = None,
    storage_options: StorageOptions = None,
) -> None:
    """Saves nested containers of scalars, arrays, tensors and objects with a `state_dict`.

    `path` may also be a socket or a binary file object. A file is replaced only by a complete new
    one; with `sync=False` that does not wait for the disk. An object that cannot be saved raises a
    `TypeError` that names its path, before anything is written. A tensor that PyTorch shows to have
    changed meanwhile raises `MisuseError`. `atomic` and `timeout` are as for `Writer`.

    `compress` is on by default only for a bucket. `base`, a copy of an earlier state, makes the
    stream a delta from that, which only `load(base=...)` reads.
    """
    plan = Plan.of_root(state)
    options: dict[str, Any] = {"sync": sync, "atomic": atomic, "timeout": timeout}
    options |= {"storage_options": storage_options, "_root": plan.root}
    with Writer(path, metadata, compress=compress, base=base, **options) as writer:
        writer._write(plan)


def load(
    path: Source,
    framework: Framework | None = None,
    *,
    device: Any = None,
    dtype: Any = None,
    base: object = None,
    into: object = None,
    mmap: bool = False,
    limits: Limits | None = None,
    timeout: float | None = None,
    storage_options: StorageOptions = None,
) -> Any:
    """Loads and verifies a whole stream from a path, a socket or a binary file object.

    A path may also be a sharded checkpoint, a Hugging Face folder, or a safetensors, NumPy or
    Hurray file. `dtype` casts the floats of 16 bits or more, as PyTorch would.

    Objects have the types that they were saved with, unless `framework` asks for NumPy arrays or
    PyTorch tensors throughout. `device` makes them all tensors on that device.

    `into` is a state in the shape of the saved one. Each of its arrays and tensors is filled in
    place, and must match in type and shape. Each module, optimizer or other object with a
    `load_state_dict` gets its state. Those appear in the result, and the rest is loaded anew. After
    an error their contents are unspecified.

    `base` is the state that a delta was made from. It may be `into` as well, to update it in place.
    With a base, any error leaves `into` as it was.

    With `mmap=True`, arrays from a file share the page cache until they are written to; see `open`.
    `timeout` bounds each wait for a socket or pipe, in seconds.

    A path may be a URL: `s3://`, `gs://`, `az://`, `http(s)://` or `file://`. `storage_options`,
    such as `aws_endpoint_url` or `aws_region`, take precedence over the cloud's variables.
    """
    name, decoder = path_of(path), Decoder(framework, device, dtype)
    is_plain = into is None and device is None
    with storage(storage_options):
        if (
            name is not None
            and base is None
            and (_native.is_other_format(name) or (is_plain and is_regular(name)))
        ):
            archive = _native.Archive(name, mmap, limits)
            if is_plain:
                return decoder.state(archive.preamble[0], archive.load())
            return run(Receiver(InOrder(archive), decoder, into).state())
        is_local = name is not None and not is_url(name) and is_regular(name)
        if name and is_local and base is None and (filler := _native.Filler.open(name, limits)):
            return run(Gatherer(filler, decoder, into).state())
        with Reader(path, limits=limits, timeout=timeout) as reader:
            return run(Inlet(reader._inlet._open(), decoder, base).state(into))


def dumps(
    state: object,
    metadata: Mapping[str, Any] | None = None,
    *,
    compress: bool | None = None,
    base: object = None,
) -> bytes:
    """As `save`, to bytes."""
    plan = Plan.of_root(state)
    if base is None and plan.weight <= _SMALL_BYTES:
        return _native.to_bytes(plan, checked_metadata(metadata), compress)
    file = io.BytesIO()
    with Writer(file, metadata, compress=compress, base=base, _root=plan.root) as writer:
        writer._write(plan)
    return file.getvalue()


def loads(
    data: Any,
    framework: Framework | None = None,
    *,
    device: Any = None,
    dtype: Any = None,
    base: object = None,
    into: object = None,
    limits: Limits | None = None,
) -> Any:
    """As `load`, from a bytes-like object that holds one stream and nothing else."""
    view = data if type(data) is bytes else np.frombuffer(data, np.uint8)
    decoder = Decoder(framework, device, dtype)
    if into is None and base is None and device is None:
        return _native.from_bytes(view, decoder, limits)
    return run(Inlet(_native.Reader.of_bytes(view, limits), decoder, base).state(into))
