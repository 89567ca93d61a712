"""Random access, mapping, memory use and the command."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tensorwire as tw
from support import REPOSITORY, assert_same, python, require
from test_state import views


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "tensorwire", *map(str, arguments)], capture_output=True, timeout=60
    )


def flip(path, marker):
    data = bytearray(path.read_bytes())
    data[data.rindex(marker)] ^= 1
    path.write_bytes(data)


@given(array=views().map(np.asarray), data=st.data(), mmap=st.booleans())
def test_slices_agree_with_numpy(tmp_path_factory, array, data, mmap):
    path = tmp_path_factory.getbasetemp() / "sliced.twr"
    tw.save({"w": array}, path, sync=False)
    with tw.open(path, mmap=mmap) as file:
        assert_same(np.asarray(file["w"]), array)
        for _ in range(5):
            index = data.draw(arrays.basic_indices(array.shape, allow_newaxis=True))
            assert_same(file["w"][index], array[index])


@pytest.mark.parametrize("index", [3, -4, (0, 0, 0), (..., ...), [0], True, 1.0, np.ones(1, int)])
def test_a_bad_index_is_an_index_error(path, index):
    tw.save([np.zeros((3, 4))], path)
    with pytest.raises(IndexError):
        tw.open(path)[0][index]


def test_items_are_found_by_key_name_and_path(path, torch):
    weight = torch.arange(12).reshape(3, 4).bfloat16()
    tw.save({"model": {"w": weight, "a.b": 1, "a": {"b": 2}}, 7: [None]}, path, {"step": 3})
    with tw.open(path) as file:
        assert (list(file.keys()), file.metadata) == (["model", 7], {"step": 3})
        assert file.paths() == [("model", "w"), ("model", "a.b"), ("model", "a", "b"), (7, 0)]
        stored = file["model.w"]
        assert (stored.shape, stored.dtype, len(stored)) == ((3, 4), "bfloat16", 3)
        assert_same(stored[::-1, 1], weight[:, 1].flip(0))
        assert_same(file.read(("model", "w")), weight)
        assert (file["model", "a.b"], file["model", "a", "b"], file[7]) == (1, 2, [None])
        assert ("model.a" in file, "absent" in file, file.get("absent")) == (True, False, None)
        with pytest.raises(tw.AmbiguousError):
            file["model.a.b"]
    with pytest.raises(tw.MisuseError, match="closed"):
        stored[0]


def test_a_file_answers_any_key_and_equals_only_itself(path):
    tw.save({"w": np.ones(2)}, path)
    with tw.open(path) as file, tw.open(path) as other:
        for key in (None, 1.5, 2**70, "\ud800", ("w", None)):
            assert key not in file and file.get(key, 7) == 7
        assert [file, other].index(other) == 1 and len({file, file, other}) == 2


def test_a_slice_verifies_only_the_blocks_that_it_needs(path):
    weight = np.zeros((64, 1 << 16), "u1")
    weight[-1] = 0x55
    tw.save({"w": weight, "other": np.ones(3)}, path)
    tw.verify(path)
    flip(path, b"\x55" * 100)
    with tw.open(path) as file:
        assert_same(file["w"][10:20], weight[10:20])
        assert_same(file["other"][:], np.ones(3))
        with pytest.raises(tw.DamagedError, match="'w'"):
            file["w"][-1]
    with pytest.raises(tw.DamagedError, match="'w'"):
        tw.verify(path)


def test_mapped_arrays_are_writable_and_private(path):
    weight = np.arange(1 << 18)
    tw.save({"w": weight}, path)
    with tw.open(path, mmap=True) as file:
        first = file["w"][...]
        first[:] = 0
        second = file.read("w")
    tw.save({"w": -weight}, path)
    assert_same(second, weight)
    assert not first.any()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_contiguous_data_is_never_copied(path, framework):
    require(framework)
    code = """
import re, sys, tensorwire as tw
path, library = sys.argv[1], __import__(sys.argv[2])
def mebibytes(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) >> 10
def growth(field, action):
    open("/proc/self/clear_refs", "w").write("5")
    before, result = mebibytes(field), action()
    print(mebibytes(field) - before)
    return result
weight = library.ones((1 << 13, 1 << 12), dtype=library.float32)
growth("VmHWM", lambda: tw.save(weight.T, path, sync=False))
growth("VmHWM", lambda: tw.save(weight, path, sync=False))
growth("VmHWM", lambda: tw.load(path, into=weight))
kept = growth("RssAnon", lambda: tw.load(path, mmap=True))
kept = growth("VmHWM", lambda: tw.load(path))
growth("VmHWM", lambda: tw.save(weight[:, ::2], path, sync=False))
"""
    *in_place, fresh, strided = map(int, python(code, path, framework).split())
    assert max(in_place) < 16 and 112 < fresh < 144 and strided < 48


def test_a_flat_dict_gives_the_bytes_that_convert_does(path, tmp_path):
    source, converted = REPOSITORY / "testdata/cases/stored.npz", tmp_path / "converted.twr"
    assert command("convert", source, converted).returncode == 0
    state = dict(np.load(source))
    assert_same(tw.load(converted), state)
    with tw.Writer(path) as writer:
        for key, array in state.items():
            writer.write(array, key)
    assert path.read_bytes() == converted.read_bytes()


def test_the_command_reports_by_its_exit_status(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.twr" if sys.platform == "linux" else b"cafe.twr")
    tw.save({"w": np.full(999, 0x55, "u1")}, path)
    assert command("verify", path).returncode == 0
    flip(path, b"\x55" * 100)
    damaged = command("verify", path)
    assert (damaged.returncode, damaged.stderr[:6]) == (1, b"error:")
    assert command("no-such-command").returncode == 2


def test_recovery_keeps_the_intact_tensors_and_names_the_rest(path, tmp_path):
    tw.save({"a": np.ones(3), "b": np.full(999, 0x55, "u1"), "c": 7}, path)
    sound = tw.Recovery(is_sound=True, kept_count=3, orphan_count=0, faults=[], lost=[])
    assert tw.recover(path, tmp_path / "sound.twr") == sound
    flip(path, b"\x55" * 100)
    report = tw.recover(path, tmp_path / "saved.twr")
    assert (report.is_sound, report.kept_count) == (False, 2)
    assert [(type(error), error.path) for error in report.lost] == [(tw.DamagedError, ("b",))]
    saved = tw.load(tmp_path / "saved.twr")
    assert_same([saved["a"], saved.get("b"), saved["c"]], [np.ones(3), None, 7])
