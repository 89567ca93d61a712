"""The types that ordinary training programs keep in their state."""

import argparse
import collections
import dataclasses
import enum
import io
import os
import pathlib
import types
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import tensorwire as tw
import tensorwire.distributed as twd
from support import assert_same, python, require_installed
from tensorwire._native import Node, Plan

ORDINARY = [
    *({3, 1}, frozenset({"a", (1, frozenset([2.5]))}), set(), set(range(2000)), range(1, 2**70, 3)),
    *(collections.deque([1, [2]], maxlen=5), collections.deque(), bytearray(b"\0a")),
    *(pathlib.Path("a/b"), pathlib.Path(os.fsdecode(b"\xff")), pathlib.PureWindowsPath("C:/a")),
    *(argparse.Namespace(lr=0.1, out=pathlib.Path("x")), types.SimpleNamespace(a=(1,))),
    *(np.dtype("f2"), np.dtype(">i4"), np.dtype("U3"), np.dtype([("a", "i1"), ("b", "f4", (2,))])),
    *(np.dtype(ml_dtypes.bfloat16), np.float32, ml_dtypes.float8_e5m2),
    {0.1: "a", -0.0: "b", float("inf"): "c", True: "d", np.int8(-3): "e", np.float32(0.3): "f"},
    {np.uint64(7): 0, np.str_("a"): {np.float64(1e300): np.ones(1)}},
]


def round_trip(state, **options):
    return tw.loads(tw.dumps(state), **options)


@pytest.mark.parametrize("value", ORDINARY, ids=lambda value: type(value).__name__)
def test_an_ordinary_value_comes_back_as_itself(value, path):
    assert_same(round_trip(value), value)
    assert_same(round_trip([value, np.ones(1)], into=[None, np.zeros(1)])[0], value)
    assert_same(round_trip({"v": value}, into={"v": value})["v"], value)
    tw.save({"v": value}, path)
    with tw.open(path) as file:
        assert_same(file.read("v"), value)
    assert getattr(round_trip(value), "maxlen", None) == getattr(value, "maxlen", None)


def test_ordinary_values_cross_a_sharded_checkpoint(ranks, tmp_path):
    def main(job):
        twd.save(
            job, {"all": ORDINARY, "by": {0.5: np.ones(2), 1.5: 2}}, tmp_path / "c", sync=False
        )
        found = twd.load(job, tmp_path / "c", {"all": None, "by": {0.5: np.zeros(2), 1.5: 0}})
        assert_same(found, {"all": ORDINARY, "by": {0.5: np.ones(2), 1.5: 2}})

    ranks(2, main)


def test_a_set_is_stored_alike_by_every_process():
    code = "import sys, tensorwire; print(tensorwire.dumps({*'abcdef', frozenset('xyz')}).hex())"
    assert len({python(code, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"}) == 1


class Mode(enum.Enum):
    TRAIN, TEST = "train", "test"


class Pair(NamedTuple):
    count: int
    mean: object


@dataclasses.dataclass(frozen=True, slots=True)
class Limits:
    mode: Mode
    pair: Pair


@dataclasses.dataclass
class Config:
    limits: Limits
    table: object
    seen: object


def config(n, mode):
    table = types.MappingProxyType({"n": n})
    return Config(Limits(mode, Pair(n, np.full(2, n))), table, collections.defaultdict(int, a=n))


def test_classes_of_the_caller_s_own_load_as_plain_data():
    limits = {"mode": "test", "pair": (7, np.full(2, 7))}
    expected = {"limits": limits, "table": {"n": 7}, "seen": {"a": 7}}
    assert_same(round_trip(config(7, Mode.TEST)), expected)


@pytest.mark.parametrize("way", ["stream", "checkpoint", "reshard"])
def test_they_load_as_themselves_when_given(way, tmp_path):
    saved, into = {"config": config(7, Mode.TEST)}, {"config": (own := config(0, Mode.TRAIN))}
    mean = own.limits.pair.mean
    with twd.join(0, 1) as job:
        if way == "stream":
            into = round_trip(saved, into=into)
        elif way == "checkpoint":
            twd.save(job, saved, tmp_path, sync=False)
            into = twd.load(job, tmp_path, into)
        else:
            twd.reshard(job, saved, into)
    assert into["config"] is own and own.limits == Limits(Mode.TEST, Pair(7, mean)) and mean[0] == 7
    assert (type(own.table), own.table["n"]) == (types.MappingProxyType, 7)
    assert (type(own.limits.pair), own.seen["a"], own.seen["other"]) == (Pair, 7, 0)


@pytest.mark.parametrize(
    ("stored", "shell"),
    [("eval", Mode.TEST), ((1,), Pair(0, 0)), ({"x": 1}, Config(0, 0, 0)), (1, Config(0, 0, 0))],
)
def test_data_that_does_not_fit_its_class_is_refused(stored, shell):
    with pytest.raises(tw.MismatchError, match="'v"):
        round_trip({"v": stored}, into={"v": shell})


@pytest.mark.parametrize(
    ("type_name", "value"),
    [
        *(("os.system", "true"), ("torch.dtype", "hub"), ("torch.dtype", "load"), ("set", 1)),
        *(("torch.device", "nowhere"), ("numpy.dtype", "?!"), ("range", "1"), ("bytearray", 2**40)),
    ],
)
def test_a_recorded_type_that_is_unknown_or_unfit_is_ignored(type_name, value, torch):
    head = Node.scalar(value)
    head.attributes = {"py.type": type_name}
    with tw.Writer(file := io.BytesIO(), _root="single") as writer:
        writer._write(Plan.of_head(head))
    assert_same(tw.loads(file.getvalue()), value)


@pytest.mark.filterwarnings("ignore:.*(deprecated|TypedStorage).*")
def test_pytorch_s_types_and_quantized_tensors(torch):
    values, scales = torch.randn(3, 4), torch.tensor([0.1, 0.2, 0.3], dtype=torch.float64)
    plain = [torch.bfloat16, torch.qint8, torch.device("cuda:3"), torch.device("cpu")]
    assert round_trip(plain) == plain
    for tensor in [
        torch.quantize_per_tensor(values, 0.1, 3, torch.quint8),
        torch.quantize_per_channel(values, scales, torch.arange(3), 0, torch.qint8),
    ]:
        found = round_trip({"q": tensor})["q"]
        assert found.qscheme() == tensor.qscheme() and torch.equal(found, tensor)

    def model():
        layers = torch.nn.Sequential(torch.nn.Linear(4, 2))
        return torch.ao.quantization.quantize_dynamic(layers, {torch.nn.Linear})

    first = model()
    assert torch.equal(round_trip(first, into=model())(values), first(values))


class Exported:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_anything_with_dlpack_saves(torch):
    array = np.arange(6.0).reshape(2, 3).T
    assert_same(round_trip(Exported(array)), array)
    narrow = torch.ones(2, dtype=torch.bfloat16)
    assert_same(round_trip(Exported(narrow), framework="torch"), narrow)
    with pytest.raises(TypeError, match="cannot be filled in place"):
        round_trip([array], into=[Exported(array)])


JAX = """
import jax, jax.numpy as jnp, numpy as np, pytest, sys, tensorwire as tw
from tensorwire import _foreign

state = {"w": jnp.arange(1 << 16).astype(jnp.bfloat16), "key": jax.random.key(3), "n": jnp.int32(2)}
tw.save(state, sys.argv[1])
for found in (tw.load(sys.argv[1]), tw.load(sys.argv[1], into=jax.tree.map(lambda it: it, state))):
    for name, array in state.items():
        assert isinstance(found[name], jax.Array) and found[name].dtype == array.dtype
        assert (found[name] == array).all()
assert _foreign.reduced(state["w"])[0].ctypes.data == state["w"].unsafe_buffer_pointer()
loaded = tw.load(sys.argv[1], "numpy")["w"]
assert _foreign.to_jax(loaded).unsafe_buffer_pointer() == loaded.ctypes.data
with tw.open(sys.argv[1], framework="jax") as file:
    assert isinstance(rows := file["w"][3:1:-1], jax.Array) and rows.tolist() == [3, 2]
assert isinstance(tw.loads(tw.dumps(np.ones((2, 3), "f4").T), "jax"), jax.Array)
with pytest.raises(tw.UnsupportedError, match="jax_enable_x64"):
    tw.loads(tw.dumps(np.array([2**40])), "jax")
with pytest.raises(tw.MismatchError, match="'n'"):
    tw.load(sys.argv[1], into={"n": jnp.zeros(2)})
print("torch" in sys.modules)
"""


def test_jax_arrays_pass_without_a_copy(path):
    # JAX starts threads, which the tests that fork must not inherit.
    require_installed("jax")
    assert python(JAX, path) == b"False\n"


def test_importing_the_package_imports_no_framework():
    code = "import sys, tensorwire.distributed; print({'torch', 'jax'} & sys.modules.keys())"
    assert python(code) == b"set()\n"
