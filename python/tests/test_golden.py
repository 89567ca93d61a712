"""State that format version 1 stored still loads as the objects that were saved."""

import hashlib
from collections import Counter, OrderedDict

import ml_dtypes
import numpy as np

import tensorwire
from support import REPOSITORY, assert_same, require

GOLDEN = REPOSITORY / "testdata" / "golden"
LISTS_SHA256 = "d181a5e4c7c0e1454adfff593fb3cc206b2288257ff536e2a32640d8675074e7"


def numpy_state():
    matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
    return {
        "containers": [(1,), OrderedDict(b=1, a=2), Counter("aab"), {7: "seven", "7": None}],
        "scalars": [True, -(2**100), -0.0, float("inf"), 1 - 2j, "naïve", b"\0\xff"],
        "numpy scalars": [np.float16(1.5), np.uint64(2**63), np.bool_(True), np.str_("text")],
        "arrays": [matrix.astype(kind) for kind in (ml_dtypes.bfloat16, ml_dtypes.int4, bool)],
        "views": [matrix.T, matrix[:, ::-2]],
        "tied": [matrix, matrix],
    }


def torch_state(torch):
    layer = torch.nn.Linear(3, 2)
    matrix = torch.arange(6.0).reshape(2, 3)
    layer.load_state_dict({"weight": matrix, "bias": matrix[:, 0]})
    return {
        "model": layer.state_dict(),
        "parameter": torch.nn.Parameter(matrix + 1),
        "tensors": [matrix.to(kind) for kind in (torch.bfloat16, torch.float8_e4m3fn)],
        "size": matrix.shape,
    }


def lists_state():
    steps = range(1025)
    return {
        "ids": [7 * step for step in steps],
        "offsets": tuple(step - 600 for step in steps),
        "losses": [step / 8 for step in steps],
        "mask": [step % 3 == 0 for step in steps],
    }


def test_packed_lists():
    stored = (GOLDEN / "lists.twr").read_bytes() + (GOLDEN / "lists.json").read_bytes()
    assert hashlib.sha256(stored).hexdigest() == LISTS_SHA256
    assert_same(tensorwire.load(GOLDEN / "lists.twr"), lists_state())


def test_numpy_state():
    state = tensorwire.load(GOLDEN / "numpy.twr")
    assert_same(state, numpy_state())
    assert state["tied"][0] is state["tied"][1]


def test_torch_state():
    torch = require("torch")
    assert_same(tensorwire.load(GOLDEN / "torch.twr"), torch_state(torch))


def test_sparse_state():
    torch, sparse = require("torch"), require("scipy.sparse")
    state = tensorwire.load(GOLDEN / "sparse.twr")
    layouts = [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]
    assert [tensor.layout for tensor in state["torch"]] == layouts
    assert [type(array) for array in state["scipy"]] == [sparse.coo_array, sparse.csr_matrix]
    dense = [tensor.to_dense() for tensor in state["torch"]] + [a.toarray() for a in state["scipy"]]
    assert [array.tolist() for array in dense] == [[[0, 1, 0], [2, 0, 3]]] * 5
