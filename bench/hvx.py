#!/usr/bin/env python3
"""Counts the packets that HVX code takes under QEMU: ropt's beside Halide's, and then ropt's on other programs.

Every result is checked bit for bit. Packets are not cycles: QEMU models no stalls and no caches.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from math import prod
from pathlib import Path
from statistics import geometric_mean

import jax
import numpy as np
from engines import ROPT
from hvx_halide import compile_pipeline
from hvx_kernels import HEIGHT, KERNELS, MATRIX_SIZE, SQUARE, VECTOR_BYTES, WIDTH, correlate
from jax import export
from programs import BYTES

LLVM = Path(os.environ.get("LLVM_PREFIX", "/usr/lib/llvm-22")) / "bin"
QEMU = os.environ.get("QEMU_HEXAGON", "qemu-hexagon")
HARNESS = Path(__file__).with_name("hvx_harness.c")
# lld has no relocations relative to the global pointer, which -G0 avoids.
CFLAGS = "--target=hexagon-unknown-linux-musl -mv66 -mhvx -mhvx-length=128b -ffreestanding -fno-pic -G0 -O2 -c".split()
COUNTER_BYTES = 12

# Two operands, and the result that XLA computes from them.
Example = tuple[np.ndarray, np.ndarray, np.ndarray]


def run(*command: str | Path, given: bytes = b"") -> bytes:
    return subprocess.check_output(command, input=given)


def count_packets(code: Path, examples: list[Example], *defines: str) -> int:
    sizes = [f"-D{name}_BYTES={array.nbytes}" for name, array in zip(("A", "B", "OUT"), examples[0], strict=True)]
    harness, program = code.with_name("harness.o"), code.with_name("program")
    run(LLVM / "clang", *CFLAGS, *sizes, *defines, HARNESS, "-o", harness)
    run(LLVM / "ld.lld", "-static", "--gc-sections", harness, code, "-o", program)
    counts = set()
    for a, b, expected in examples:
        printed = run(QEMU, program, given=a.tobytes() + b.tobytes())
        np.testing.assert_array_equal(np.frombuffer(printed[COUNTER_BYTES:], expected.dtype), expected.ravel())
        counts.add(int.from_bytes(printed[:4], "little"))
    assert len(counts) == 1, f"the count depends on the data: {counts}"
    return counts.pop()


def beside_halide(code: Path) -> None:
    print("| kernel | Halide | ropt | speed |\n| --- | ---: | ---: | ---: |")
    speeds = []
    for name, kernel in KERNELS.items():
        function = jax.jit(kernel.function, keep_unused=True)
        examples = [(a, b, np.ascontiguousarray(function(a, b))) for a, b in kernel.operands()]
        compile_pipeline(name, examples[0], code)
        theirs = count_packets(code, examples, "-DHALIDE")
        hlo = function.lower(*examples[0][:2]).as_text("hlo")
        run(ROPT, "compile", "-", "--target=hvx:v66", "--emit=obj", "-o", code, given=hlo.encode())
        ours = count_packets(code, examples)
        speeds.append(theirs / ours)
        print(f"| {name} | {theirs:,} | {ours:,} | {speeds[-1]:.2f} |", flush=True)
    print(f"| geometric mean | | | {geometric_mean(speeds):.2f} |")


def measure(source: str, *flags: str) -> float:
    return json.loads(run(ROPT, "bench", "-", "--target=hvx", "--check", "--json", *flags, given=source.encode()))[
        "packets"
    ]


def alone() -> None:
    print("| program | packets | for each vector of input |\n| --- | ---: | ---: |")
    for name, case in BYTES.items():
        packets, vectors = measure(case.hlo()), sum(map(prod, case.shapes)) / VECTOR_BYTES
        print(f"| {name} | {packets:,.0f} | {packets / vectors:.1f} |", flush=True)


def blur(image: jax.Array) -> jax.Array:
    taps = (1, 2, 1)
    return (correlate(correlate(image.astype("i4"), taps, 0), taps, 1) >> 4).astype("u1")


def with_open_sizes() -> None:
    print("| packets | static | open rows | all sizes open |\n| --- | ---: | ---: | ---: |")
    image, square = np.zeros((HEIGHT + 2, WIDTH + 2), "u1"), np.zeros(SQUARE, "u1")
    cases: list[tuple[str, Callable, list[np.ndarray], list[list[str]], dict[str, int]]] = [
        ("separable 3 by 3 blur", blur, [image], [["_, _"], ["m + 2, _"], ["m + 2, n + 2"]], {"m": HEIGHT, "n": WIDTH}),
        (
            "matmul",
            KERNELS["matmul"].function,
            [square, square.view("i1")],
            [["_, _", "_, _"], ["m, _", "_, _"], ["m, k", "k, n"]],
            dict.fromkeys("mnk", MATRIX_SIZE),
        ),
    ]
    for name, function, arrays, columns, sizes in cases:
        counts = []
        for shapes in columns:
            source = export.export(jax.jit(function))(*export.symbolic_args_specs(arrays, shapes)).mlir_module()
            flags = [f"--size={symbol}=~{size}" for symbol, size in sizes.items() if symbol in "".join(shapes)]
            counts.append(f"{measure(source, *flags):,.0f}")
        print("|", " | ".join([name, *counts]), "|", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        beside_halide(Path(scratch, "kernel.o"))
    print()
    alone()
    print()
    with_open_sizes()
