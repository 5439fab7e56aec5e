"""The Python in the README and the manual runs, and so does the README's first step with a dialect."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
# A block that imports ropt is a whole program, and a comment after `print` has its output.
BLOCKS = [
    pytest.param(block, id=f"{page}-{number}")
    for page in ("README.md", "docs/python.md", "docs/jax.md", "docs/pytorch.md")
    for number, block in enumerate(re.findall(r"```python\n(import .*?)```", (REPOSITORY / page).read_text(), re.S))
]


@pytest.mark.parametrize("block", BLOCKS)
def test_block_prints_what_it_says(block, python, tmp_path):
    (tmp_path / "examples").symlink_to(REPOSITORY / "examples")
    said = re.findall(r"^print\(.*\)  # (.*)", block, re.M)
    assert said and python(block).splitlines() == said


def test_the_dialect_example():
    """The command's own binary is run, which `./dev test` has built, so as not to build everything again."""
    page = (REPOSITORY / "README.md").read_text().replace("\\\n", "")
    binary, arguments = re.search(r"^cargo run --release -p \S+ --bin (\S+) -- (.*)", page, re.M).groups()
    command = [Path(os.environ["ROPT"]).with_name(binary), *shlex.split(arguments)]
    printed = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=True).stdout
    assert "signal.filter" in printed and "signal.delay" not in printed
