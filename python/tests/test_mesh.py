import numpy as np
import pytest

import tensorwire
from tensorwire.mesh import Cart, DistArray, DistGraph, Graph, Halo, MeshShape, Plan, dims_create


def test_a_selection_keeps_the_ranks_of_its_mesh():
    view = MeshShape("host=2,gpu=8").select("gpu", slice(1, None, 3))
    assert (str(view), view.ranks, len(view)) == ("{host=2,gpu=3}", [1, 4, 7, 9, 12, 15], 6)
    assert (view.coords(12), view.position(12), view.rank([1, 1])) == ([1, 1], 4, 12)
    assert view.at("host", 1).dims == {"gpu": 3}
    assert 4 in view and 5 not in view
    assert {MeshShape({"a": 2, "b": 3})} == {MeshShape("a=2,b=3")}


@pytest.mark.parametrize("view", [np.s_[:], np.s_[1::2, -4:], np.s_[3:3], np.s_[:99, 1:6:3]])
def test_a_plan_assigns_one_view_to_another(view):
    whole = np.arange(70).reshape(10, 7)
    source = DistArray(whole.shape, MeshShape("a=2,b=2"), "shard:0,shard:1")
    target = DistArray.from_boxes(whole.shape, {4: [np.s_[:3,], np.s_[8:,]], 5: [np.s_[3:8,]]})
    found, expected = np.zeros_like(whole), np.zeros_like(whole)
    expected[view] = whole[view]
    plan = Plan(source[view], target[view])
    for move in plan.transfers():
        (read, at), (written, to) = move.source, move.destination
        piece = whole[source.tiles(move.sender)[read]][at]
        found[target.tiles(move.receiver)[written]][to] += piece
        assert np.array_equal(piece, whole[view][move.region])
        assert move in plan.transfers(move.sender) and move in plan.transfers(move.receiver)
    assert np.array_equal(found, expected)
    assert source.owner([9, 0]) == 2 and source.need_reduce([1])


def test_topologies_name_neighbours():
    cart = Cart(dims_create(72, [0, 0]), [True, False])
    assert (cart.dims, len(cart), cart.neighbors(0)) == ([9, 8], 72, [64, 8, None, 1])
    assert (cart.coords(10), cart.rank([-1, 0]), cart.shift(0, 1)) == ([1, 2], 64, (None, 1))
    assert cart.sub(10, [False, True]) == (Cart([8]), list(range(8, 16)))
    assert Graph([2, 3, 3], [1, 2, 0]).neighbors(0) == [1, 2]
    assert DistGraph([([], [1]), ([0], [])]).neighbors(1) == ([0], [])
    halo = Halo(Cart([3], [True]), [12], [1])
    assert (halo.padded_shape(1), halo.interior(1)) == ((6,), ((slice(4, 8),), (slice(1, 5),)))


@pytest.mark.parametrize(
    "call",
    [
        lambda: MeshShape("a=2,a=3"),
        lambda: MeshShape("a=2", ranks=[1, 1]),
        lambda: MeshShape("a=2").select("b", slice(1)),
        lambda: DistArray([4], MeshShape("a=2"), "shard:1"),
        lambda: DistArray([4], MeshShape("a=2"), "shard:0")[::-1],
        lambda: DistArray([4], MeshShape("a=2"), "shard:0")[:, :],
        lambda: DistArray([4], MeshShape("a=2"), "shard:0")[1],
        lambda: DistGraph([([], [1]), ([], [])]),
        lambda: dims_create(24, [4, 4, 0]),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(tensorwire.Error) as caught:
        call()
    assert isinstance(caught.value, ValueError)
