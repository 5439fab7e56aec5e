"""The IR that release 0.1.0 printed opens whole, and runs wherever it ran then."""

import os
import re
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from stored_ir import generic_hash, run

TOOLS = Path(os.environ.get("ROPT", Path(__file__).resolve().parents[2] / "target/release/ropt")).parent
ARCHIVE = Path(__file__).with_name("format1.tar.xz")

with tarfile.open(ARCHIVE) as archive:
    NAMES = [name for name in archive.getnames() if name.endswith(".mlir")]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format1")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_stored_ir_means_the_same(name, stored, tmp_path):
    file = stored / name
    text = file.read_text()
    assert f"// GENERIC: {generic_hash(TOOLS, file)}\n" in text
    for flags in re.findall("^// RUNS WITH: (.*)", text, re.MULTILINE):
        done = run(TOOLS, file, flags, tmp_path / "result.npy")
        assert done.returncode == 0, f"{flags}: {done.stderr}"
        np.testing.assert_allclose(np.load(tmp_path / "result.npy"), np.load(file.parent / "result.npy"), rtol=1e-5)


def test_an_object_links_with_the_flags_of_the_release(stored, tmp_path):
    """Both a new kernel, and one that the release had already lowered to libgomp's threads."""
    (tmp_path / "main.c").write_text("""
        int ropt_main(const void *const *, void *const *);
        static unsigned char input[128 * 128];
        static float output[128];
        int main(void) {
            return ropt_main((const void *[]){input}, (void *[]){output}) || output[5] < 1.8 || output[5] > 1.9;
        }
    """)
    lowered = max((stored / "layer").glob("ropt-x86.*"))
    assert "GOMP" in lowered.read_text()
    for source in (stored / "layer/layer.hlo", lowered):
        flags = ["--target=x86:haswell", "--threads=2", "--emit=obj", "-o", "kernel.o"]
        subprocess.run([TOOLS / "ropt", "compile", source, *flags], cwd=tmp_path, check=True)
        subprocess.run(["cc", "main.c", "kernel.o", "-lm", "-lgomp"], cwd=tmp_path, check=True)
        assert subprocess.run([tmp_path / "a.out"]).returncode == 0
