"""Whole states come back exactly, and what cannot is refused by its path."""

import collections
import errno
import io
import math
import os

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tensorwire as tw
from support import REPOSITORY, assert_same, python, require
from tensorwire import _arrays

BITS = {"bool": 1, "int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4_e2m1fn": 4}
BITS |= {"float6_e2m3fn": 6, "float6_e3m2fn": 6}
NAMES = [
    *BITS,
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *(f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")),
]


def random_array(name, shape, seed=0):
    """Any bit patterns at all, NaNs with payloads included."""
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    size, bound = math.prod(shape) * dtype.itemsize, 1 << BITS.get(name, 8)
    return (
        np.random.default_rng(seed)
        .integers(bound, size=size, dtype="u1")
        .view(dtype)
        .reshape(shape)
    )


@st.composite
def views(draw):
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5))
    array = random_array(draw(st.sampled_from(NAMES)), shape, draw(st.integers(0, 99)))
    if array.dtype.isbuiltin == 1 and draw(st.booleans()):
        array = array.view(array.dtype.newbyteorder())
    array = array.transpose(draw(st.permutations(range(array.ndim))))
    return array[draw(arrays.basic_indices(array.shape, allow_newaxis=True))]


KEYS = st.text(max_size=5) | st.integers(-(2**63), 2**63 - 1)
LEAVES = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.integers(-(2**300), 2**300), st.floats()),
    *(st.complex_numbers(), st.text(st.characters()), st.binary(), views()),
)
STATES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.lists(inner, max_size=4).map(tuple),
        st.dictionaries(KEYS, inner, max_size=4),
        st.dictionaries(KEYS, inner, max_size=4).map(collections.OrderedDict),
    ),
)


@given(STATES)
def test_any_state_round_trips_in_memory(state):
    assert_same(tw.loads(tw.dumps(state)), state)


@given(state=STATES)
def test_any_state_round_trips_through_a_file(tmp_path_factory, state):
    path = tmp_path_factory.getbasetemp() / "any.twr"
    tw.save(state, path, sync=False)
    assert_same(tw.load(path), state)


@given(views())
def test_views_are_staged_in_pieces_both_ways(view):
    view = np.asarray(view)
    target = np.zeros((2, *view.shape[::-1]), view.dtype).T[..., 0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_arrays, "STAGING_BYTES", 16)
        assert tw.loads(tw.dumps(view), into=target) is target
    assert_same(target, view)


@pytest.mark.parametrize(
    "value",
    [
        *(2**128 - 1, -(2**128) + 1, 2**128, -(2**128), "\udc80", -0.0, b"x" * 300_000),
        *(np.str_("é"), np.bytes_(b"x"), np.float64(1.5), np.bool_(True), ml_dtypes.bfloat16(3)),
        *(collections.Counter({30: 1, 80: 2}), collections.OrderedDict(), {}, [], ()),
        *({"a.b": 1, "a": {"b": 2}, 1: 3, "1": 4}, np.zeros((1,) * 64)),
        np.random.default_rng(1).bit_generator.state,
        np.random.RandomState(1).get_state(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_edge_values_round_trip(value):
    assert_same(tw.loads(tw.dumps(value)), value)
    assert_same(tw.loads(tw.dumps({"inside": value})), {"inside": value})


def test_a_view_saves_only_its_own_elements():
    assert len(tw.dumps(np.zeros((1000, 1000))[::100, 7])) < 1000


def test_tied_arrays_are_tied_again_and_equal_ones_are_not():
    weight = np.arange(6.0).reshape(2, 3)
    state = {"a": weight, "b": [weight[:]], "copy": weight.copy(), "t": weight.T}
    loaded = tw.loads(tw.dumps(state))
    assert_same(loaded, state)
    assert loaded["a"] is loaded["b"][0]
    assert not np.shares_memory(loaded["a"], loaded["copy"])


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
@pytest.mark.parametrize("dense", [np.triu(np.arange(12.0).reshape(3, 4)), np.zeros((2, 5), "i1")])
def test_scipy_matrices_keep_their_class(layout, kind, dense):
    matrix = getattr(require("scipy.sparse"), f"{layout}_{kind}")(dense)
    loaded = tw.loads(tw.dumps(matrix))
    assert (type(loaded), loaded.nnz) == (type(matrix), matrix.nnz)
    assert_same(loaded.toarray(), dense)


@pytest.mark.parametrize(
    "value",
    [
        *(object(), print, dict, type("Listed", (list,), {})(), np.dtype("T"), tw.Limits()),
        *(np.array(["text"]), np.array([None]), np.zeros(1, "M8[s]"), np.zeros(1, "i4,i4")),
        *(np.ma.masked_array([1]), np.datetime64("2020"), {np.nan: 0}, {(1,): 0}, {2**63: 0}),
        {0.5: 0, "0.5": 0},
        {"\udc80": 0},
    ],
    ids=lambda value: type(value).__name__,
)
def test_anything_else_is_refused_by_path_before_the_old_file_is_touched(path, value):
    path.write_bytes(b"old")
    sink = io.BytesIO()
    for destination in (path, sink):
        with pytest.raises(TypeError, match=r"'optimizer\.1'"):
            tw.save({"weights": np.zeros(1 << 20), "optimizer": [0, value]}, destination)
    assert (path.read_bytes(), sink.getvalue()) == (b"old", b"")
    assert os.listdir(path.parent) == [path.name]


def test_cycles_and_deep_nesting_are_refused():
    cycle = {"a": []}
    cycle["a"].append(cycle)
    with pytest.raises(ValueError, match=r"'a\.0'.*contains itself"):
        tw.dumps(cycle)
    nested = []
    for _ in range(64):
        nested = [nested]
    assert tw.loads(tw.dumps(nested)) == nested
    with pytest.raises(tw.OverLimitError, match="64"):
        tw.dumps([nested])


def test_metadata_is_kept_and_checked():
    metadata = {"format": "pt", "step": 2**70, "loss": 0.5, "best": True, "raw": b"\0", "no": None}
    blob = tw.dumps(collections.OrderedDict(a=1), metadata)
    assert_same(tw.Reader(io.BytesIO(blob)).metadata, metadata)
    with pytest.raises(TypeError, match="'tags'"):
        tw.dumps(0, {"tags": []})


@pytest.mark.parametrize(
    ("keys", "expected"), [(["a", 7], {"a": 0, 7: 1}), (["a", None], [0, 1]), ([], {})]
)
def test_a_stream_without_a_root_loads_by_its_keys(path, keys, expected):
    with tw.Writer(path) as writer:
        for value, key in enumerate(keys):
            writer.write(value, key)
    assert_same(tw.load(path), expected)


def test_repeated_keys_are_refused_by_load_alone(path):
    with tw.Writer(path) as writer:
        writer.write(0, "batch")
        writer.write(1, "batch")
    with pytest.raises(tw.AmbiguousError, match="batch"):
        tw.load(path)
    assert list(tw.Reader(path).items()) == [("batch", 0), ("batch", 1)]


def test_every_flipped_byte_and_every_cut_is_an_error(path):
    tw.save({"w": np.arange(5), "more": [1, "two"]}, path)
    good = path.read_bytes()
    faulty = [good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :] for at in range(len(good))]
    for blob in [*faulty, *(good[:at] for at in range(len(good))), good + b"\0"]:
        path.write_bytes(blob)
        with pytest.raises(tw.Error):
            tw.loads(blob)
        with pytest.raises(tw.Error):
            tw.load(path)


def test_each_cause_has_its_class_and_damage_is_located(path):
    good = tw.dumps({"model": {"w": np.full(1000, 0x55, "u1")}})
    at = good.index(b"\x55" * 1000)
    causes = [
        (b"", tw.EmptyError),
        (b"PK\3\4" * 50, tw.NotAStreamError),
        (good[:-1], tw.TruncatedError),
        (good + good, tw.TrailingBytesError),
        (good[:at] + b"\0" + good[at + 1 :], tw.DamagedError),
    ]
    for blob, cause in causes:
        path.write_bytes(blob)
        for load, source in [(tw.loads, blob), (tw.load, path)]:
            with pytest.raises(cause) as caught:
                load(source)
    assert (caught.value.path, caught.value.offset) == (("model", "w"), at)
    path.write_bytes(good)
    for load, source in [(tw.loads, good), (tw.load, path)]:
        with pytest.raises(tw.OverLimitError, match="max_item_bytes"):
            load(source, limits=tw.Limits(max_item_bytes=999))


def test_failures_of_the_system_are_os_errors(tmp_path):
    absent = tmp_path / "absent" / "state.twr"
    for call in (tw.load, lambda path: tw.save(0, path), lambda path: tw.recover(path, path)):
        with pytest.raises(FileNotFoundError, match="absent") as caught:
            call(absent)
        assert caught.value.errno == errno.ENOENT
    with pytest.raises(IsADirectoryError):
        tw.save(0, tmp_path)
    for call in (tw.load, tw.open, tw.verify):
        with pytest.raises(tw.Error, match="safetensors"):
            call(tmp_path)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: tw.Limits(max_item_bytes=1e9), TypeError, "max_item_bytes"),
        (lambda: tw.Limits(max_depth=-1), ValueError, "max_depth"),
        (lambda: tw.Limits(max_descriptor_bytes=2**64), ValueError, "max_descriptor_bytes"),
        (lambda: tw.dumps(0, "notes"), TypeError, "metadata is a mapping"),
        (lambda: tw.dumps(0, {"\ud800": 0}), TypeError, "cannot save the metadata"),
        (lambda: tw.Pages([[0]], [0]), TypeError, "list is not a dense array"),
    ],
)
def test_a_wrong_argument_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_reader_of_another_format_is_pointed_to_load():
    with pytest.raises(tw.NotAStreamError, match="`load` reads"):
        tw.Reader(REPOSITORY / "testdata/cases/all_dtypes.safetensors").read()


def test_loading_into_a_state_fills_it_in_place(path):
    state = {"w": np.arange(6.0).reshape(2, 3), "deep": [np.ones(2, "i1"), 5], "new": np.ones(1)}
    tw.save(state, path)
    into = {"w": np.zeros((2, 3)), "deep": [np.zeros(2, "i1"), 0]}
    loaded = tw.load(path, into=into)
    assert_same(loaded, state)
    assert loaded["w"] is into["w"] and loaded["deep"][0] is into["deep"][0]


@pytest.mark.parametrize(
    ("into", "error"),
    [
        ({"w": np.zeros((3, 2))}, tw.MismatchError),
        ({"w": np.zeros((2, 3), "i8")}, tw.MismatchError),
        ({"step": np.zeros(())}, tw.MismatchError),
        ({"absent": np.zeros(1)}, tw.MismatchError),
        ({"w": np.broadcast_to(0.0, (2, 3))}, TypeError),
    ],
)
def test_a_wrong_target_is_refused_by_name(into, error):
    with pytest.raises(error, match=repr(*into)):
        tw.loads(tw.dumps({"w": np.ones((2, 3)), "step": 1}), into=into)


def test_numpy_users_never_import_torch(path):
    code = """
import sys, numpy, tensorwire
tensorwire.save({"a": [numpy.ones(3)]}, sys.argv[1])
tensorwire.load(sys.argv[1])["a"][0][0] = 2
print(sorted({"torch", "scipy"} & set(sys.modules)))
"""
    assert python(code, path).strip() == b"[]"
