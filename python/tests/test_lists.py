"""A long list of numbers of one type is stored packed, and loads as the same list."""

import numpy as np
import pytest

import tensorwire as tw
from support import assert_same

LONG = 1025


class Level(int):
    pass


@pytest.mark.parametrize("kind", [list, tuple])
@pytest.mark.parametrize(
    "numbers, width",
    [
        ([True, False], 1),
        ([0, 255], 1),
        ([-128, 127], 1),
        ([-1, 128], 2),
        ([0, 2**16], 4),
        ([-(2**63), 2**63 - 1], 8),
        ([0, 2**64 - 1], 8),
        ([1.0, -0.0, float("nan"), float("inf"), 5e-324], 8),
    ],
)
def test_numbers_keep_their_type_in_the_narrowest_form(tmp_path, kind, numbers, width):
    long = kind(numbers * LONG)
    for state in long, {"ids": long}, [{"ids": long}]:
        assert 0 < len(tw.dumps(state)) - width * len(long) < 1024
        assert_same(tw.loads(tw.dumps(state)), state)
        tw.save(state, tmp_path / "a.twr", sync=False)
        assert_same(tw.load(tmp_path / "a.twr"), state)


@pytest.mark.parametrize(
    "numbers",
    [
        [1] * (LONG - 1),
        [1] * LONG + [True],
        [1] * LONG + [1.0],
        [1] * LONG + [None],
        [1] * LONG + [2**64],
        [-1] * LONG + [2**63],
        [1.0] * LONG + [np.float64(1)],
    ],
)
def test_other_lists_have_an_item_for_each_member(numbers):
    stored = tw.dumps({"ids": numbers})
    assert b"packed-list" not in stored
    assert_same(tw.loads(stored), {"ids": numbers})


def test_a_subclass_is_not_passed_off_as_a_number():
    with pytest.raises(TypeError, match="Level"):
        tw.dumps([1] * LONG + [Level(1)])


def test_a_list_may_be_larger_than_a_descriptor(tmp_path):
    state = {"w": np.ones(2), "losses": [0.5] * (2**21 + 1)}
    tw.save(state, tmp_path / "a.twr", sync=False)
    for options in {}, {"into": {"w": np.zeros(2)}}:
        assert tw.load(tmp_path / "a.twr", **options)["losses"] == state["losses"]
