"""Runs the specification's reader over the suite, and checks that the suite is the generator's."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = Path(__file__).parent
ROOT = SUITE.parent.parent
sys.path.insert(0, str(ROOT))

from spec.reader import StreamError, read  # noqa: E402
from testdata.conformance import generate  # noqa: E402

VALID = sorted(SUITE.glob("valid/*.twr"))
INVALID = sorted(SUITE.glob("invalid/*.twr"))


def statement(path):
    stated = json.loads(path.with_suffix(".json").read_text())
    stated.pop("writer", None)
    return stated


def refusal(data):
    with pytest.raises(StreamError) as caught:
        read(data)
    return caught.value.statement()


@pytest.mark.parametrize("path", VALID, ids=lambda path: path.stem)
def test_valid_stream_has_its_meaning(path):
    assert read(path.read_bytes()) == statement(path)


@pytest.mark.parametrize("path", INVALID, ids=lambda path: path.stem)
def test_invalid_stream_has_its_error(path):
    assert refusal(path.read_bytes()) == statement(path)


@pytest.mark.parametrize("path", sorted(SUITE.glob("coded/*/*.twr")), ids=lambda path: path.stem)
def test_coded_stream_has_its_meaning_or_its_error(path):
    stated = statement(path)
    name = stated.pop("base", None)
    base = name and (SUITE / f"coded/valid/{name}.twr").read_bytes()
    try:
        found = read(path.read_bytes(), base)
    except StreamError as error:
        found = error.statement()
    assert found == stated


def test_golden_delta_applies_to_the_golden_compressed_stream():
    golden = ROOT / "testdata/golden/coded"
    base, delta = ((golden / name).read_bytes() for name in ("compress.twr", "delta.twr"))
    before, after = (
        {item["key"]: item for item in s["items"]} for s in (read(base), read(delta, base))
    )
    # A block's result is held to its CRC as it is applied.
    assert [key for key in after if after[key] == before[key]] == ["ids"]


def test_generator_reproduces_the_committed_files():
    paths = SUITE.rglob("*valid/*")
    assert {p.relative_to(SUITE).as_posix(): p.read_bytes() for p in paths} == generate.files()


def test_every_kind_of_error_in_the_specification_has_a_case():
    errors = (ROOT / "spec/frames.md").read_text("utf-8").split("### Errors")[1].split("###")[0]
    kinds = set(re.findall(r"^\| `(\w+)`", errors, re.MULTILINE))
    assert {statement(path)["kind"] for path in INVALID} == kinds


def test_every_flip_and_cut_is_refused():
    data = (SUITE / "valid/index-with-pings-in-and-after.twr").read_bytes()
    for at in range(4, len(data)):
        flipped = refusal(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        assert flipped["kind"] == "Damaged" and flipped["offset"] <= at
        assert refusal(data[:at])["offset"] == at


@pytest.mark.parametrize("name, status", [("valid/example", 0), ("invalid/damaged-block", 1)])
def test_command_prints_the_statement(name, status):
    path = SUITE / f"{name}.twr"
    run = subprocess.run([sys.executable, "-m", "spec.reader", path], cwd=ROOT, capture_output=True)
    assert (run.returncode, json.loads(run.stdout)) == (status, statement(path))
