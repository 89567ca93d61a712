"""Makes the conformance suite. It shares no code with any reader."""

import json

from . import invalid_frames, invalid_items, valid


def files() -> dict[str, bytes]:
    """Returns every file of the suite, by its path below testdata/conformance."""
    found = {}
    for folder, table in [
        ("valid", valid),
        ("invalid", invalid_frames),
        ("invalid", invalid_items),
    ]:
        for name, case in table.cases().items():
            assert f"{folder}/{name}.twr" not in found, f"{name} comes twice"
            found[f"{folder}/{name}.twr"] = case.data
            found[f"{folder}/{name}.json"] = json.dumps(case.statement).encode() + b"\n"
    return found
