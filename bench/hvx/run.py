#!/usr/bin/env python3
"""Counts the packets of ropt's HVX code and of hand-scheduled Halide under QEMU, and checks each result against JAX's.

"speed" is Halide's packets over ropt's. Packets are not cycles: QEMU models no stalls and no caches.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from statistics import geometric_mean

import halide as hl
import jax
import numpy as np
from plain import KERNELS, VECTOR
from scheduled import PIPELINES

HERE = Path(__file__).resolve().parent
ROPT = HERE.parents[1] / "target/release/ropt"
LLVM = Path(os.environ.get("LLVM_PREFIX", "/usr/lib/llvm-22")) / "bin"
HALIDE_TARGET = "hexagon-32-noos-hvx-hvx_v66-no_runtime-no_asserts-no_bounds_query"
# -G0, since lld has no relocations against the global pointer.
C_FLAGS = "--target=hexagon-unknown-linux-musl -mv66 -O2 -G0 -ffreestanding -fno-pic -c".split()

# Two operands and the result.
Case = list[np.ndarray]


def run(*command: str | Path, given: bytes = b"") -> bytes:
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout


def cases(name: str) -> list[Case]:
    """Random, saturating and smooth operands."""
    (function, (left, right)), rng = KERNELS[name], np.random.default_rng(0)
    drawn = [
        (rng.integers(0, 256, left), rng.integers(-128, 128, right)),
        (255 * (rng.random(left) < 0.9), rng.choice([-128, 127], right)),
        (rng.integers(100, 140, left), rng.integers(-2, 6, right)),
    ]
    operands = [(a.astype(np.uint8), b.astype(np.int8)) for a, b in drawn]
    return [[a, b, np.asarray(jax.jit(function)(a, b))] for a, b in operands]


def build_ropt(name: str, case: Case, output: Path) -> None:
    text = jax.jit(KERNELS[name][0], keep_unused=True).lower(*case[:2]).as_text("hlo")
    run(ROPT, "compile", "-", "--target=hvx:v66", "--emit=obj", "-o", output, given=text.encode())


def build_halide(name: str, case: Case, output: Path) -> None:
    a, b, out = hl.ImageParam(hl.UInt(8), 2, "a"), hl.ImageParam(hl.Int(8), 2, "b"), hl.Func("out")
    PIPELINES[name](out, a, b)
    for buffer, array in zip((a, b, out.output_buffer()), case, strict=True):
        buffer.set_host_alignment(VECTOR)
        buffer.dim(0).set_bounds(0, array.shape[1])
        buffer.dim(1).set_bounds(0, array.shape[0]).set_stride(array.shape[1])
    # Halide prints its warnings, which would land in the table.
    with redirect_stdout(sys.stderr):
        out.compile_to_object(str(output), [a, b], "pipeline", hl.Target(HALIDE_TARGET))


def packets(contender: str, name: str, tests: list[Case], scratch: Path) -> int:
    kernel, harness, program = scratch / "kernel.o", scratch / "harness.o", scratch / "program"
    {"HALIDE": build_halide, "ROPT": build_ropt}[contender](name, tests[0], kernel)
    sizes = [f"-D{role}_BYTES={array.nbytes}" for role, array in zip(("A", "B", "OUT"), tests[0], strict=True)]
    run(LLVM / "clang", *C_FLAGS, *sizes, f"-D{contender}", HERE / "harness.c", "-o", harness)
    run(LLVM / "ld.lld", "-static", "--gc-sections", harness, kernel, "-o", program)
    counts = []
    for a, b, expected in tests:
        report = run("qemu-hexagon", program, given=a.tobytes() + b.tobytes())
        if report[4:] != expected.tobytes():
            raise SystemExit(f"{name}: {contender.lower()} gives a wrong result")
        counts.append(int.from_bytes(report[:4], "little"))
    return max(counts)


def main() -> None:
    print("| kernel | Halide | ropt | speed |\n| --- | ---: | ---: | ---: |")
    speeds = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in KERNELS:
            tests = cases(name)
            theirs, ours = (packets(contender, name, tests, Path(scratch)) for contender in ("HALIDE", "ROPT"))
            speeds.append(theirs / ours)
            print(f"| {name} | {theirs:,} | {ours:,} | {speeds[-1]:.2f} |", flush=True)
    print(f"| geometric mean | | | {geometric_mean(speeds):.2f} |")


if __name__ == "__main__":
    main()
