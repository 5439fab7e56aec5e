"""Records the IR that a release prints after each pass, and what the release does with it.

stored_ir.py TOOLS ARCHIVE    TOOLS is the folder with the release's `ropt` and `ropt-opt`

The archive has a folder for each kernel, with its inputs and its results. Each file of IR starts with comments that
give the hash of its generic form, and the flags with which the release could run it.
"""

import hashlib
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

KERNELS = Path(__file__).parent
# Each whole pipeline, and the flags with which `ropt run` continues it.
PIPELINES = {
    "ropt-x86{cpu=haswell threads=2}": "--target=x86:haswell --threads=2",
    "ropt-hvx": "--target=hvx",
    "ropt-amdgpu": "--target=amdgpu --simulate",
    "ropt-nvptx": "--target=nvptx --simulate",
}


def generic_hash(tools: Path, file: Path) -> str:
    command = [str(tools / "ropt-opt"), str(file), "--mlir-print-op-generic"]
    return hashlib.sha256(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout).hexdigest()


def run(tools: Path, file: Path, flags: str, result: Path) -> subprocess.CompletedProcess[str]:
    command = [str(tools / "ropt"), "run", str(file), f"--input={file.parent / 'input.npy'}", f"--output={result}"]
    return subprocess.run([*command, *flags.split()], capture_output=True, text=True, check=False)


def record(tools: Path, kernel: Path, folder: Path) -> None:
    folder.mkdir()
    source, scratch = folder / kernel.name, folder.parent / "scratch.npy"
    source.write_text(kernel.read_text())
    shape = re.findall(r"u8\[([\d,]+)\] parameter\(0\)", kernel.read_text())[-1].split(",")
    np.save(folder / "input.npy", np.random.default_rng(0).integers(256, size=[*map(int, shape)], dtype="u1"))
    run(tools, source, "--reference", folder / "result.npy").check_returncode()
    for pipeline, flags in PIPELINES.items():
        command = [str(tools / "ropt-opt"), str(source), f"--pass-pipeline={pipeline}", "--mlir-print-ir-after-change"]
        dumps = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        parts = re.split(r"// -----// IR Dump After (\S+) //----- //\n", dumps)[1:]
        for number, (name, text) in enumerate(zip(parts[::2], parts[1::2], strict=True)):
            file = folder / f"{pipeline.split('{')[0]}.{number:02}.{name}.mlir"
            file.write_text(text)
            ways = [way for way in ("--reference", flags) if run(tools, file, way, scratch).returncode == 0]
            header = [f"// GENERIC: {generic_hash(tools, file)}\n", *(f"// RUNS WITH: {way}\n" for way in ways)]
            file.write_text("".join(header) + text)


def main(tools: Path, archive: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(archive, "w:xz") as tar:
        for kernel in sorted(KERNELS.glob("*.hlo")):
            record(tools, kernel, Path(scratch, kernel.stem))
            tar.add(Path(scratch, kernel.stem), kernel.stem)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
