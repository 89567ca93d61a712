"""A reshard's destinations: apart in memory, and whole under Ctrl-C."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorwire as tw
import tensorwire.distributed as twd
from tensorwire import _arrays
from tensorwire._aliases import overlapping


@st.composite
def views(draw):
    """Picks a view of a 4x6x4 array."""
    index = tuple(draw(st.slices(extent)) for extent in (4, 6, 4))
    order, is_narrow = draw(st.permutations(range(3))), draw(st.booleans())
    return lambda base: (base.view("u1")[..., 1::2] if is_narrow else base)[index].transpose(order)


@settings(max_examples=1500)
@given(st.lists(views(), min_size=2, max_size=4))
def test_the_overlap_check_is_exact(pickers):
    base = np.zeros((4, 6, 4), "u2")
    arrays = [pick(base) for pick in pickers]
    pairs = [(i, j) for j in range(len(arrays)) for i in range(j)]
    shared = [(i, j) for i, j in pairs if np.shares_memory(arrays[i], arrays[j])]
    assert overlapping(arrays) in (shared or [None])


def test_a_source_may_interleave_with_a_destination_but_not_meet_it():
    both = np.array([[1, 0], [2, 0]])
    with twd.join(0, 1) as job:
        twd.reshard(job, {"w": both[:, 0]}, {"w": both[:, 1]})
        assert both.tolist() == [[1, 1], [2, 2]]
        with pytest.raises(tw.InvalidError, match="share memory"):
            twd.reshard(job, {"w": both[:, 0]}, {"w": both[1]})


def test_staged_destinations_that_overlap_are_refused():
    swapped = np.zeros(3, ">f8")
    with twd.join(0, 1) as job, pytest.raises(tw.InvalidError, match="'0' and '1' share memory"):
        twd.reshard(job, [np.ones(2), np.ones(2)], [swapped[:2], swapped[1:]])


def test_tensors_without_addresses_are_not_taken_for_tied(torch):
    from torch._lazy import ts_backend

    ts_backend.init()
    wanted = [torch.zeros(2, device="lazy") for _ in range(2)]
    with twd.join(0, 1) as job:
        twd.reshard(job, [torch.ones(2), torch.full([2], 2.0)], wanted)
    assert [it.cpu().tolist() for it in wanted] == [[1, 1], [2, 2]]


def test_an_update_that_has_begun_to_apply_outlasts_ctrl_c(monkeypatch):
    source, target = [np.ones(2) for _ in range(4)], [np.zeros(2, ">f8") for _ in range(4)]
    assign, calls = _arrays.assign, iter(range(99))

    def every_other_time(*arrays):
        if next(calls) % 2:
            raise KeyboardInterrupt
        assign(*arrays)

    plan = twd.Reshard(twd.join(0, 1), source, target)
    monkeypatch.setattr(_arrays, "assign", every_other_time)
    with pytest.raises(KeyboardInterrupt):
        plan.update(version=5)
    assert plan.version == 5 and np.all(target)
