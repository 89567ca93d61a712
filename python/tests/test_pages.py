"""What leaves a pool of KV-cache pages."""

import numpy as np
import pytest

import tensorwire as tw
from support import assert_same


@pytest.mark.parametrize("framework", ["numpy", "torch"])
@pytest.mark.parametrize("step", [1, 2])
def test_nothing_past_the_end_of_a_sequence_is_sent(framework, step, request):
    wrap = np.asarray if framework == "numpy" else request.getfixturevalue("torch").from_numpy
    pool = np.full((4, 8, 8), ord("X"), "u1")
    pool[1], pool[2, :3], pool[3, :5] = 1, 2, 3
    blob = tw.dumps(tw.Pages(wrap(pool)[..., ::step], [1, 2, 3, 3], lengths=[11, 5, 2]))
    theirs = np.full((3, 8, 8 // step), 9, "u1")
    arrived = tw.loads(blob, into=tw.Pages(theirs, [0, 1, 2]))
    assert b"XXXX" not in blob and arrived.ids == [0, 1, 2, 2]
    assert_same(theirs, np.where(pool == ord("X"), 0, pool)[1:, :, ::step].astype("u1"))


@pytest.mark.parametrize(
    ("ids", "lengths"), [([4], None), ([-1], None), ([0], [9]), ([0, 1], [8]), ([0], [-1, 9])]
)
def test_a_table_that_does_not_fit_its_pool_is_refused(ids, lengths):
    with pytest.raises(tw.MisuseError):
        tw.Pages(np.zeros((4, 8)), ids, lengths)
