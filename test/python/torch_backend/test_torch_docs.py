"""The examples of the backend in the README and in docs/pytorch.md."""

import re
from pathlib import Path

import pytest

pytest.importorskip("weft.torch", exc_type=ImportError)  # A build that pip has not installed has no entry point.

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("page", ["README.md", "docs/pytorch.md"])
def test_examples(device, page, lowered):
    examples = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    program = "".join(each for each in examples if "torch.compile" in each)
    if device == "cpu":
        program = program.replace('"cuda"', '"cpu"').replace('"weft")', '"weft", options={"reference": True})')
    exec(program, {})
    assert lowered
