"""The examples in the manual run, in order, as one program."""

import doctest
import re

import tensorwire
from support import REPOSITORY, python, require


def test_the_manual_runs(tmp_path):
    require("torch")
    page = (REPOSITORY / "docs/python.md").read_text("utf-8")
    examples = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert len(examples) > 4
    python("\n".join(examples), cwd=tmp_path)


def test_the_package_docstring_runs():
    assert doctest.testmod(tensorwire) == (0, 2)
