"""The conformance suite, through each way that the package has of reading."""

import hashlib
import io
import json
import struct

import numpy as np
import pytest

import tensorwire as tw
from support import REPOSITORY, assert_same
from test_state import BITS

SUITE = REPOSITORY / "testdata/conformance"
GROUPS = {"list": list, "tuple": tuple, "map": dict}
# Valid streams with an item that NumPy cannot hold, or whose dense form is over the limit.
UNLOADABLE = {
    "affine-extension-layout": tw.UnsupportedError,
    "coo-top-bit-of-uint32": tw.OverLimitError,
    "strided-broadcast": tw.OverLimitError,
    "dtype-extension": tw.UnsupportedError,
    "layout-extension": tw.UnsupportedError,
    "layout-extension-255-buffers": tw.UnsupportedError,
    "layout-extension-no-buffers": tw.UnsupportedError,
}
LIMITS = tw.Limits(max_item_bytes=1 << 28)


def cases(folder):
    paths = sorted((SUITE / folder).glob("*.twr"))
    assert len(paths) > 100
    return pytest.mark.parametrize("case", paths, ids=lambda path: path.stem)


def statement(case):
    return json.loads(case.with_suffix(".json").read_bytes())


def value_of(stated):
    match stated:
        case {"int": digits}:
            return int(digits)
        case {"float": bits}:
            return struct.unpack(">d", bytes.fromhex(bits))[0]
        case {"bytes": data}:
            return bytes.fromhex(data)
        case {"list": numbers}:
            return list(map(value_of, numbers))
        case {"tuple": numbers}:
            return tuple(map(value_of, numbers))
    return stated


def check_item(found, stated):
    if stated["kind"] == "value":
        assert_same(found, value_of(stated["value"]))
    elif stated["kind"] in GROUPS:
        assert type(found) is GROUPS[stated["kind"]]
        if stated["kind"] == "map":
            assert list(found) == [member["key"] for member in stated["members"]]
            found = found.values()
        for pair in zip(found, stated["members"], strict=True):
            check_item(*pair)
    else:
        check_tensor(found, stated)


def check_tensor(found, stated):
    name = "float32" if "quantization" in stated else stated["dtype"]
    assert (found.dtype.name, list(found.shape)) == (name.replace("bit", "bool"), stated["shape"])
    assert found.flags.writeable
    order = {"row-major": "C", "column-major": "F"}.get(stated.get("layout", {}).get("name"))
    if order is None or "quantization" in stated:
        return
    data = found.tobytes(order)
    if bits := (BITS | {"bit": 1, "bool": None}).get(name):
        spread = np.unpackbits(np.frombuffer(data, "u1")[:, None], 1, bits, bitorder="little")
        data = np.packbits(spread, bitorder="little").tobytes()
    digest = {"len": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    assert stated["buffers"] in ([data.hex()], [digest])


@cases("valid")
def test_a_valid_stream_has_its_meaning(case):
    stated = statement(case)
    tw.verify(case)
    reader = tw.Reader(io.BytesIO(case.read_bytes()), limits=LIMITS)
    assert_same(reader.metadata, {name: value_of(value) for name, value in stated["metadata"]})
    if case.stem in UNLOADABLE:
        with pytest.raises(UNLOADABLE[case.stem]):
            list(reader)
        return
    entries = list(reader.items())
    assert [key for key, _ in entries] == [item.get("key") for item in stated["items"]]
    for (_, found), item in zip(entries, stated["items"], strict=True):
        check_item(found, item)

    items = [item for _, item in entries]
    assert_same(tw.loads(tw.dumps(items)), items)
    if case.stem not in ("keys-repeat-at-the-top", "index-names-collide"):
        assert_same(tw.load(case), tw.loads(case.read_bytes()))
        with tw.open(case, mmap=True) as file:
            assert_same([file.read((key,)) for key in file], items)


@cases("invalid")
def test_an_invalid_stream_has_its_error(case):
    stated = statement(case)
    cause = getattr(tw, stated["kind"] + "Error")
    with pytest.raises(tw.Error) as caught:
        tw.verify(case)
    assert (type(caught.value), caught.value.offset) == (cause, stated["offset"])
    for load, source in [(tw.load, case), (tw.loads, case.read_bytes())]:
        with pytest.raises(tw.Error):
            load(source)
