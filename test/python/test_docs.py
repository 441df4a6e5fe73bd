"""The examples in docs/python.md. Each goes on from the first."""

import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs/python.md"
FIRST, *LATER = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)


def case(number, example):
    return pytest.param(
        example, id=str(number), marks=[pytest.mark.gpu] if re.search(r"cuda|compile\(", example) else []
    )


@pytest.mark.parametrize("example", [case(number, example) for number, example in enumerate(LATER, 2)])
def test_example(example, request, monkeypatch, tmp_path):
    if "torch" in example:
        request.getfixturevalue("cuda")
    monkeypatch.chdir(tmp_path)
    exec(FIRST + example, {})
