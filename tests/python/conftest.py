"""Runs the built `ropt` on NumPy arrays."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROPT = Path(os.environ.get("ROPT", Path(__file__).resolve().parents[2] / "target/release/ropt"))


@pytest.fixture
def ropt(tmp_path):
    """`ropt(text, inputs, count, *flags)` gives the `count` results of the program."""

    def run(text, inputs, count, *flags):
        (tmp_path / "program.hlo").write_text(text)
        np.savez(tmp_path / "inputs.npz", *inputs)
        outputs = [tmp_path / f"output{position}.npy" for position in range(count)]
        command = [ROPT, "run", "program.hlo", "--input=inputs.npz", "--output", *outputs, *flags]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return [np.load(path) for path in outputs]

    return run
