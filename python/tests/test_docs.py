"""The examples in the manual run, in order, as one program."""

import doctest
import re

import pytest

import tensorwire
from support import REPOSITORY, python, require


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        "docs/python.md",
        "docs/streaming.md",
        "docs/compression.md",
        "docs/migrating.md",
    ],
)
def test_the_manual_runs(name, tmp_path):
    require("torch")
    page = (REPOSITORY / name).read_text("utf-8")
    examples = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert examples
    examples = [it for it in examples if "lightning" not in it]  # It has a test of its own.
    python("\n".join(examples), cwd=tmp_path)


def test_the_package_docstring_runs():
    assert doctest.testmod(tensorwire) == (0, 2)
