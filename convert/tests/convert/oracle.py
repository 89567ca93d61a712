"""Writes inputs with NumPy and safetensors, or checks with them what was made of those inputs."""

import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

METADATA = {"format": "np", "note": 'größe\n"quoted"'}


def arrays():
    """Every type in both byte orders and both memory orders, and the odd shapes and names."""
    random = np.random.default_rng(0)
    result = {"größe/..": np.array(1.5), "none": np.zeros((0, 3)), "a.npy": np.ones((1,) * 32)}
    for code in [
        "?",
        "i1",
        "i2",
        "i4",
        "i8",
        "u1",
        "u2",
        "u4",
        "u8",
        "f2",
        "f4",
        "f8",
        "c8",
        "c16",
    ]:
        values = random.uniform(0, 100, (3, 5, 7)).round(1) * random.integers(0, 2, (3, 5, 7))
        values = values * (1 + 2j) if code.startswith("c") else values
        for byte_order in "<>":
            for order in "CF":
                result[byte_order + code + order] = values.astype(byte_order + code, order=order)
    result["large"] = random.normal(size=(300, 400)).astype(">f8", order="F")
    return result


def little(array):
    return array.astype(array.dtype.newbyteorder("<"), order="C")


ALL = arrays()
MOST = {name: array for name, array in ALL.items() if array.dtype.itemsize < 16}


def write(folder):
    np.savez_compressed(folder / "all.npz", **ALL)
    np.savez(folder / "most.npz", **MOST)
    np.savez(folder / "empty.npz")
    np.save(folder / "lone.npy", ALL["large"])
    save_file({k: little(v) for k, v in MOST.items()}, folder / "model.safetensors", METADATA)

    np.savez(folder / "strings.npz", fine=np.ones(2), labels=np.array(["ab"]))
    np.savez(folder / "objects.npz", fine=np.ones(2), config={"a": 1})
    lone = (folder / "lone.npy").read_bytes()
    warnings.simplefilter("ignore")
    for name, members, compression in [
        ("notes", [("a.npy", lone), ("notes.txt", b"made on Monday")], zipfile.ZIP_STORED),
        ("twice", [("a.npy", lone), ("a.npy", lone)], zipfile.ZIP_STORED),
        ("bzip2", [("a.npy", lone[:200])], zipfile.ZIP_BZIP2),
    ]:
        with zipfile.ZipFile(folder / f"{name}.npz", "w", compression) as archive:
            for member in members:
                archive.writestr(*member)


def assert_same(found, expected):
    assert sorted(found) == sorted(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], little(array), name, strict=True)


def check(folder):
    assert_same(np.load(folder / "all.out.npz"), ALL)
    assert list(np.load(folder / "all.out.npz")) == list(ALL)
    assert_same(np.load(folder / "empty.out.npz"), {})
    assert_same({"": np.load(folder / "lone.out.npy", mmap_mode="r")}, {"": ALL["large"]})
    for name, metadata in [("most", None), ("model", METADATA)]:
        with safe_open(folder / f"{name}.out.safetensors", "np") as file:
            assert file.metadata() == metadata
            assert_same({key: file.get_tensor(key) for key in file.offset_keys()}, MOST)
            offset = 0
            for key in file.offset_keys():
                assert offset % MOST[key].itemsize == 0, (name, key, offset)
                offset += MOST[key].nbytes


if __name__ == "__main__":
    {"write": write, "check": check}[sys.argv[1]](Path(sys.argv[2]))
