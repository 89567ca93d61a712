"""Writes the suite afresh."""

from pathlib import Path

from . import files

suite = Path(__file__).parent.parent
made = files()
for old in [*suite.rglob("*valid/*.twr"), *suite.rglob("*valid/*.json")]:
    old.unlink()
for name, data in made.items():
    (suite / name).parent.mkdir(parents=True, exist_ok=True)
    (suite / name).write_bytes(data)
