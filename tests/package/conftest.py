"""These tests run against the installed wheel; `./dev test-package` builds and installs it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]


@pytest.fixture
def repository():
    return REPOSITORY


@pytest.fixture
def python(tmp_path):
    """`python(code, **environment)` runs a script in a new process, and gives what it prints."""

    def run(code, *arguments, timeout=600, **environment):
        command, environment = [sys.executable, "-c", code, *arguments], {**os.environ, **environment}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=timeout)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
