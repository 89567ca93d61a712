"""PyTorch's tensors and training state."""

from pathlib import Path

import numpy as np
import pytest

import tensorwire as tw
from support import assert_same, python, require
from tensorwire import _arrays
from test_state import BITS, NAMES, random_array

torch = require("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*(beta|experimental|deprecated|invariant).*")


def round_trip(state, **options):
    return tw.loads(tw.dumps(state), **options)


@pytest.mark.parametrize("name", ["bool", *(name for name in NAMES if name not in BITS)])
@pytest.mark.parametrize("shape", [(), (0, 3), (4, 6)])
def test_every_shared_type_crosses_between_the_frameworks(name, shape):
    array = random_array(name, shape)
    tensor = round_trip(array, framework="torch")
    assert (tensor.dtype, tensor.shape) == (getattr(torch, name), shape)
    assert_same(round_trip(tensor), tensor)
    assert_same(round_trip(tensor, framework="numpy"), array)
    if shape:
        assert_same(round_trip(tensor.T[::2], framework="numpy"), array.T[::2])


def test_float4_is_in_pairs_along_the_last_axis():
    array = random_array("float4_e2m1fn", (3, 4))
    tensor = round_trip(array, framework="torch")
    codes = array.view("u1")
    assert tensor.dtype == torch.float4_e2m1fn_x2
    assert_same(tensor.view(torch.uint8).numpy(), codes[:, ::2] | codes[:, 1::2] << 4)
    assert_same(round_trip(tensor[::2], framework="numpy"), array[::2])
    for lacking in (array[:, :3], random_array("int4", (2,))):
        with pytest.raises(tw.UnsupportedError, match=f"{lacking.dtype}.*'w'"):
            round_trip({"w": lacking}, framework="torch")


def test_views_parameters_and_sizes_round_trip():
    base = torch.randn(4, 5, 6, dtype=torch.complex64)
    state = [
        *(base.conj(), base.conj().imag, base.permute(2, 0, 1), base[1:, ::2], base[0].T),
        *(base[0, 0, 0], base[:, :1, 0][:1], torch.ones(1).expand(3, 4), torch.Size([2, 3])),
        *(torch.nn.Parameter(torch.ones(2)), torch.nn.Parameter(torch.ones(2), False)),
        *(torch.ones(2, requires_grad=True), torch.nn.BatchNorm1d(2).state_dict()),
    ]
    assert_same(round_trip(state), state)
    assert round_trip(base[0].T).stride() == (1, 6)


def test_a_state_dict_keeps_its_versions_as_the_root(path):
    state = torch.nn.Sequential(torch.nn.BatchNorm1d(2)).state_dict()
    tw.save(state, path)
    assert_same(tw.load(path), state)
    assert tw.load(path)._metadata["0"] == {"version": 2}


def test_a_parameter_is_tied_to_its_detached_view():
    parameter = torch.nn.Parameter(torch.ones(3))
    first, second = round_trip([parameter, parameter.detach()])
    assert_same([first, second], [parameter, parameter.detach()])
    assert first.data_ptr() == second.data_ptr()


def test_saving_leaves_the_storage_resizable():
    tensor = torch.ones(3)
    tw.dumps(tensor)
    assert tensor.untyped_storage().resizable()


def test_lent_memory_outlives_an_assignment_to_data():
    parameter, pieces = torch.nn.Parameter(torch.ones(1 << 24)), []

    def write(data):
        parameter.data = torch.zeros(1)
        pieces.append(data)

    tw.save(parameter, type("Sink", (), {"write": write}))
    assert torch.equal(tw.loads(b"".join(pieces)), torch.ones(1 << 24))


def test_sparse_tensors_keep_their_layout():
    dense = torch.arange(12.0).reshape(3, 4).triu()
    repeated = torch.sparse_coo_tensor([[2, 0, 2]], [[1.0, 2], [3, 4], [5, 6]], (3, 2))
    empty = torch.zeros(2, 2).to_sparse()
    for tensor in [
        dense.to_sparse(),
        dense.to_sparse_csr(),
        dense.to_sparse_csc(),
        repeated,
        empty,
    ]:
        loaded = round_trip(tensor)
        assert (loaded.layout, loaded._nnz()) == (tensor.layout, tensor._nnz())
        assert not tensor.is_sparse or loaded.is_coalesced() == tensor.is_coalesced()
        assert_same(loaded.to_dense(), tensor.to_dense())
        assert_same(round_trip(tensor, framework="numpy"), tensor.to_dense().numpy())


def test_other_tensors_are_refused_by_path():
    class Subclass(torch.Tensor):
        pass

    freed = torch.ones(2)
    freed.untyped_storage().resize_(4)
    for value in [
        *(torch.ones(1, device="meta"), torch.ones(1).as_subclass(Subclass), freed),
        *(torch.ones(2, 2).to_sparse_bsr((1, 1)), torch.ones(1, dtype=torch.complex32)),
    ]:
        with pytest.raises(TypeError, match="'w'"):
            tw.dumps({"w": value})


def test_without_torch_the_error_says_what_to_do(path):
    tw.save({"w": torch.ones(1), "size": torch.Size([1])}, path)
    code = """
import sys, tensorwire
sys.modules["torch"] = None
print(tensorwire.load(sys.argv[1], framework="numpy")["size"])
try:
    tensorwire.load(sys.argv[1])
except tensorwire.UnsupportedError as error:
    print(error.path, "framework='numpy'" in str(error))
"""
    assert python(code, path).splitlines() == [b"(1,)", b"('w',) True"]


def test_loading_into_a_model_tells_autograd():
    source, model = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    stale = (model.weight**2).sum()
    round_trip(source.state_dict(), into=model.state_dict())
    assert_same(model.state_dict(), source.state_dict())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_device_tensors_are_staged_a_piece_at_a_time(monkeypatch):
    """Tensors count as on a device unless their memory came from NumPy, as staging memory does."""
    staged = []
    original = _arrays.staging_for
    monkeypatch.setattr(_arrays, "on_host", lambda tensor: not tensor.untyped_storage().resizable())
    monkeypatch.setattr(_arrays, "STAGING_BYTES", 1000)
    monkeypatch.setattr(_arrays, "staging_for", lambda x: staged.append(x.nbytes) or original(x))
    state = {"w": torch.randn(3, 700), "p": torch.nn.Parameter(torch.randn(90, 9).bfloat16())}
    size = sum(tensor.nbytes for tensor in state.values())
    assert_same(round_trip(state, device="cpu"), state)
    assert (sum(staged), max(staged)) == (2 * size, 1000)


def test_every_tensor_goes_to_the_device(path):
    tied = torch.ones(2, 3)
    tw.save([tied, tied, tied.T, np.ones(2), torch.ones(2), np.float32(2)], path)
    *tensors, scalar = tw.load(path, device="meta")
    assert [tensor.device.type for tensor in tensors] == ["meta"] * 5
    assert tensors[0] is tensors[1]
    assert_same(scalar, np.float32(2))


def test_training_resumes_in_a_new_process_with_identical_losses(path):
    def losses(*arguments):
        code = (Path(__file__).parent / "training.py").read_text()
        return python(code, path, *arguments).split()

    whole, resumed = losses("start"), losses("resume")
    assert len(set(whole)) == 10
    assert resumed == whole[5:]
