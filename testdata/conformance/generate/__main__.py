"""Writes the suite afresh."""

from pathlib import Path

from . import files

suite = Path(__file__).parent.parent
made = files()
for old in [*suite.glob("*valid/*.twr"), *suite.glob("*valid/*.json")]:
    old.unlink()
for name, data in made.items():
    (suite / name).parent.mkdir(exist_ok=True)
    (suite / name).write_bytes(data)
