"""Runs the specification's reader over the vectors."""

import json
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2]))

from spec.reader import StreamError, deltas, planes

VECTORS = json.loads(Path(__file__).with_name("vectors.json").read_text())


def spelled(text):
    pieces = (piece.partition("*") for piece in text.split())
    return b"".join(bytes.fromhex(digits) * int(times or 1) for digits, _, times in pieces)


def decoded(case):
    if "base" in case:
        return deltas.apply(spelled(case["stored"]), spelled(case["base"]))
    return planes.decompress(spelled(case["stored"]), case["len"])


@pytest.mark.parametrize("name", VECTORS)
def test_a_block_has_its_bytes_or_its_error(name):
    case = VECTORS[name]
    if "logical" in case:
        assert decoded(case) == spelled(case["logical"])
        return
    with pytest.raises(StreamError) as caught:
        decoded(case)
    assert caught.value.kind == case["error"]
