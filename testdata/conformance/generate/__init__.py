"""Makes the conformance suite. It shares no code with any reader."""

import json

from . import coded, invalid_frames, invalid_items, valid


def files() -> dict[str, bytes]:
    """Returns every file of the suite, by its path below testdata/conformance."""
    found = {}
    for folder, cases in [
        ("valid", valid.cases),
        ("invalid", invalid_frames.cases),
        ("invalid", invalid_items.cases),
        ("coded/valid", coded.valid),
        ("coded/invalid", coded.invalid),
    ]:
        for name, case in cases().items():
            assert f"{folder}/{name}.twr" not in found, f"{name} comes twice"
            found[f"{folder}/{name}.twr"] = case.data
            found[f"{folder}/{name}.json"] = json.dumps(case.statement).encode() + b"\n"
    return found
