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
tw.save(weight[:2].T, path, sync=False)  # The first call pages in the code.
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


def test_a_look_up_through_groups_reads_only_what_it_reaches(path):
    bad = np.full(999, 0x55, "u1")
    names = {f"n{i}": "U" * 100 * (i == 0) for i in range(300)}
    state = {"model": {"bad": bad, "layers": [{"w": np.arange(4)}, 7], "size": {"d": [1]}}}
    tw.save(state, path)
    flip(path, b"\x55" * 100)
    with tw.open(path) as file:
        model = file["model"]
        assert list(model) == ["bad", "layers", "size"]
        assert "bad" in model and "other" not in model
        assert_same(model["layers"][0]["w"][1:], np.arange(1, 4))
        assert (model["layers"][-1], model["layers"][1:], len(model["layers"])) == (7, [7], 2)
        assert_same(model["size"], {"d": [1]})
        with pytest.raises(tw.DamagedError):
            file.read("model")
    tw.save({"names": names, "rows": ["a"] * 300}, path)
    with tw.open(path) as file:
        assert file["names"] == names and file["rows"] == ["a"] * 300
    data = bytearray(path.read_bytes())
    data[data.index(b"U" * 100)] ^= 1
    path.write_bytes(data)
    assert tw.open(path)["names"]["n299"] == ""


def test_a_module_loads_from_a_view(path, torch):
    saved, fresh = (
        torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3)) for _ in "ab"
    )
    saved(torch.randn(4, 2))
    tw.save({"model": saved.state_dict()}, path)
    with tw.open(path) as file:
        fresh.load_state_dict(file["model"])
    assert_same(fresh.state_dict(), saved.state_dict())


def test_the_numbers_of_a_packed_list_are_found_as_members(path):
    ids = list(range(7, 2007))
    tw.save({"a": {"ids": ids}, "w": np.ones(2)}, path)
    with tw.open(path) as file:
        file["a.ids"].clear()
        assert (file["a.ids"], file["a", "ids", 5], file.read("a.ids.1999")) == (ids, 12, 2006)
        for key in (("a", "ids", 2000), ("a", "ids", -1), "a.ids.05", "a.ids.x", "w.0", "b.0", 0):
            assert key not in file
    tw.save(ids, path)
    with tw.open(path) as file:
        assert (len(file), file[0], file["3"], file[(1999,)]) == (2000, 7, 10, 2006)
        assert 2000 not in file and (0, 0) not in file


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_mapping_leaves_the_process_its_mappings(path):
    def count():
        with open("/proc/self/maps") as maps:
            return sum(line.rstrip().endswith(str(path)) for line in maps)

    tw.save({i: np.full(1 << 16, i, "u1") for i in range(50)}, path, sync=False)
    first, second = tw.load(path, mmap=True), tw.load(path, mmap=True)
    assert count() == 2
    first[3][:] = 99
    assert [int(state[i][-1]) for state in (first, second) for i in (3, 4)] == [99, 4, 3, 4]
    del first, second
    with tw.open(path, mmap=True) as file:
        kept = [file.read(7) for _ in range((1 << 14) + 50)]
    assert count() == 1 << 14 and (kept[-1] == 7).all()


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_long_keys_over_many_members_never_abort(path, tmp_path):
    tw.save({"k" * (1 << 20): [np.zeros(1) for _ in range(3000)]}, path)
    (tmp_path / "cut.twr").write_bytes(path.read_bytes()[: (1 << 20) + 1000])
    code = """
import re, resource, sys, tensorwire as tw
size = int(re.search(r"VmSize:\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.RLIMIT_AS, (size + (48 << 20),) * 2)
file = tw.open(sys.argv[1])
print(len(file.paths()), len(list(file[next(iter(file))])))
try:
    tw.recover(sys.argv[2], sys.argv[2])
except tw.OutOfMemoryError:
    print("refused")
"""
    # The report has an exception for each lost member, and each has the key in its path.
    assert python(code, path, tmp_path / "cut.twr").split() == [b"3000", b"3000", b"refused"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_reads_an_inherited_file_beside_its_parent(path):
    tw.save({"w": np.arange(1 << 20)}, path)
    code = """
import os, sys, tensorwire as tw
for mmap in (False, True):
    file = tw.open(sys.argv[1], mmap=mmap)
    child = os.fork()
    right = all(file["w"][i] == i for i in range(0, 1 << 20, 10_007))
    if child == 0:
        file.close()
        os._exit(not right)
    print(right and os.waitpid(child, 0)[1] == 0 and file["w"][-1] == (1 << 20) - 1)
"""
    assert python(code, path).split() == [b"True", b"True"]


def test_a_url_is_no_file(path):
    tw.save(1, path)
    for call in (tw.open, lambda url: tw.recover(url, path), lambda url: tw.recover(path, url)):
        with pytest.raises(tw.UnsupportedError):
            call("unknown://bucket/model.twr")


@pytest.mark.parametrize("mmap", [False, True])
def test_a_compressed_file_is_sliced_mapped_and_recovered(path, tmp_path, mmap):
    weight = np.random.default_rng(0).integers(0, 4, (64, 1 << 14), dtype="i2")
    tw.save({"w": weight, "bias": np.arange(3000)}, path, compress=True)
    assert_same(tw.load(path, mmap=mmap)["w"], weight)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with tw.open(path, mmap=mmap) as file:
        assert_same(file["w"][3:9, ::5], weight[3:9, ::5])
        assert_same(file["w"][-1], weight[-1])
        with pytest.raises(tw.DamagedError, match="'w'"):
            file["w"][...]
    assert [error.path for error in tw.recover(path, tmp_path / "saved.twr").lost] == [("w",)]
    assert_same(tw.load(tmp_path / "saved.twr"), {"bias": np.arange(3000)})
    assert (tmp_path / "saved.twr").stat().st_size < 12_000
