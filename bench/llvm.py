#!/usr/bin/env python3
"""Imported LLVM IR beside its peers: clang on the same IR, the same gemm as HLO, and PoCL on the same OpenCL C.

Needs NumPy, and for the `opencl` part the conda-forge packages pocl-cpu and pyopencl. Each result is checked against
the peer's. The two take turns, and the fastest turn of each counts.
"""

import argparse
import ctypes
import functools
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

REPOSITORY = Path(__file__).resolve().parents[1]
ROPT = REPOSITORY / "target/release/ropt"
CLANG = Path(os.environ.get("LLVM_PREFIX", "/usr/lib/llvm-22")) / "bin/clang"
KERNELS = REPOSITORY / "examples/kernels"
TURNS, TURN_SECONDS = 15, 0.02

Timer = Callable[[], float]
rng = np.random.default_rng(0)

# Calls from C, since a call from Python takes longer than the smallest kernel.
REPEAT = """void repeat(long count, void (*f)(void *, void *, void *, void *, void *), void **a) {
    while (count--) f(a[0], a[1], a[2], a[3], a[4]);
}"""
GEMM = """ENTRY main {
  a = f32[1024,1024] parameter(0)
  b = f32[1024,1024] parameter(1)
  ROOT c = f32[1024,1024] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}"""


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def aligned(values: np.ndarray) -> np.ndarray:
    storage = np.empty(4 * values.size + 128, "u1")
    array = storage[-storage.ctypes.data % 128 :][: 4 * values.size].view("f4").reshape(values.shape)
    array[...] = values
    return array


def table(*arrays: np.ndarray) -> np.ndarray:
    return np.array([array.ctypes.data for array in arrays], "u8")


def compare(
    name: str, ours: Timer, peer: str, theirs: Sequence[Timer], results: Callable[[], list[np.ndarray]]
) -> None:
    best = min(theirs, key=lambda timer: timer())
    mine, other = np.min([(ours(), best()) for _ in range(TURNS)], axis=0)
    got, expected = results()
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4 * np.abs(expected).mean())
    assert expected.any()
    print(f"{name:24} ropt {mine * 1e6:9.2f} us   {peer:6} {other * 1e6:9.2f} us   {other / mine:6.2f}x")


class Bench:
    def __init__(self, folder: Path):
        self.folder, self.libraries = folder, 0
        self.repeat = self.library(CLANG, "-O1", "-shared", "-fPIC", self.write("repeat.c", REPEAT)).repeat

    def write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def library(self, *command: str | Path) -> ctypes.CDLL:
        self.libraries += 1
        run(*command, "-o", self.folder / f"{self.libraries}.so")
        return ctypes.CDLL(str(self.folder / f"{self.libraries}.so"))

    def timer(self, function: object, *arguments: np.ndarray) -> Timer:
        def seconds(count: int) -> float:
            pointers = np.resize(table(*arguments), 5)
            start = time.perf_counter()
            self.repeat(ctypes.c_long(count), function, ctypes.c_void_p(pointers.ctypes.data))
            return (time.perf_counter() - start) / count

        count = 1 + int(TURN_SECONDS / min(seconds(1) for _ in range(3)))
        return lambda: seconds(count)

    def ropt(self, inputs: Sequence[np.ndarray], output: np.ndarray, *source: str | Path) -> Timer:
        return self.timer(self.library(ROPT, "compile", *source, "--emit=so").ropt_main, table(*inputs), table(output))

    def polly(self, file: Path) -> None:
        """A function in XLA's old convention, with its arrays in a .npz file beside it."""
        stored = np.load(file.with_suffix(".npz"))
        inputs = [aligned(stored[key]) for key in stored if key.startswith("in")]
        results = [aligned(0 * stored["out0"]) for _ in range(2)]
        temporaries = [aligned(np.zeros(1 << 18)) for _ in range(4)]
        # clang refuses alias metadata as old compilers wrote it.
        text = re.sub(r", !(alias.scope|noalias|tbaa) !\d+", "", file.read_text())
        copy = self.write("peer.ll", re.sub(r'@"cluster[^"]*"', "@peer", text))
        peer = self.library(CLANG, "-w", "-O3", "-march=native", "-shared", "-fPIC", copy).peer
        theirs = self.timer(peer, results[1], table(), table(*inputs), table(*temporaries), table())
        compare(file.stem, self.ropt(inputs, results[0], file, "--threads=1"), "clang", [theirs], lambda: results)

    def gemm(self) -> None:
        source: list[str | Path] = [self.folder / "gemm.ll", *["--shape=f32[1024,1024]"] * 3]
        run(CLANG, "-O1", "-S", "-emit-llvm", KERNELS / "gemm.c", "-o", self.folder / "gemm.ll")
        start = time.perf_counter()
        run(ROPT, "import", *source, "-o", self.folder / "gemm.mlir")
        print(f"gemm.c is raised in {time.perf_counter() - start:.3f} s")
        a, b, *results = (aligned(rng.standard_normal((1024, 1024))) for _ in range(4))
        theirs = self.ropt([a, b], results[1], self.write("gemm.hlo", GEMM))
        compare("gemm.c 1024^3", self.ropt([a, b], results[0], *source), "as HLO", [theirs], lambda: results)

    def opencl(self, name: str, channels: int, weights: int, scalars: Sequence[int], local_bytes: int = 0) -> None:
        """PoCL gets the fastest of three work-group sizes, with the scalars as arguments or as constants."""
        import pyopencl as cl

        size, group, file = (1920, 1080), (128, 1), self.folder / "filters.ll"
        run(CLANG, "--target=spir64", "-O1", "-S", "-emit-llvm", KERNELS / "filters.cl", "-o", file)
        image, *results = (aligned(rng.random((*size[::-1], channels))) for _ in range(3))
        inputs, shape = [image, aligned(rng.random(weights))], f"f32[{image.size}]"
        arguments = [shape, f"out:{shape}", f"f32[{weights}]", *scalars, *[f"local:{local_bytes}"] * (local_bytes > 0)]
        flags = [f"--entry={name}", "--global-size={},{}".format(*size), "--local-size={},{}".format(*group)]
        ours = self.ropt(inputs, results[0], file, *flags, *(f"--arg={argument}" for argument in arguments))

        [platform] = [platform for platform in cl.get_platforms() if "Portable" in platform.name]
        context = cl.Context(platform.get_devices(cl.device_type.CPU))
        queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        parameter, argument = (", local float4 *row", ", row") if local_bytes else ("", "")
        fixed = f"""kernel void fixed(const global void *a, global void *b, constant float *c{parameter}) {{
            {name}(a, b, c, {", ".join(map(str, scalars))}{argument});
        }}"""
        program = cl.Program(context, (KERNELS / "filters.cl").read_text() + fixed).build()
        arrays = (image, results[1], inputs[1])
        buffers = [cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=array) for array in arrays]
        local: list = [cl.LocalMemory(local_bytes)] * (local_bytes > 0)

        def theirs(kernel: cl.Kernel, group: tuple[int, int], values: list[np.int32]) -> float:
            # The first launch wakes its threads. Only the time on the device counts.
            events = [kernel(queue, size, group, *buffers, *values, *local) for _ in range(2)]
            queue.finish()
            return float(min(event.profile.end - event.profile.start for event in events) * 1e-9)

        forms = [(cl.Kernel(program, name), [np.int32(value) for value in scalars]), (cl.Kernel(program, "fixed"), [])]
        groups = [group, (64, 1), (32, 1) if local_bytes else (16, 8)]
        timers = [functools.partial(theirs, kernel, group, values) for kernel, values in forms for group in groups]
        compare(name, ours, "PoCL", timers, lambda: results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["polly", "gemm", "opencl"])
    parser.add_argument("--polly", type=Path, default=REPOSITORY.parent / "shared/conformance/llvm", metavar="FOLDER")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        if args.only in (None, "polly"):
            for file in sorted(args.polly.glob("*.ll")):
                bench.polly(file)
        if args.only in (None, "gemm"):
            bench.gemm()
        if args.only in (None, "opencl"):
            bench.opencl("blur_rows", 4, 11, [11, 1920], local_bytes=(128 + 10) * 16)
            bench.opencl("blur_columns", 4, 11, [11, 1920, 1080])
            bench.opencl("convolve_grey", 1, 25, [5, 1920, 1080])
            bench.opencl("convolve_rgba", 4, 25, [5, 1920, 1080])


if __name__ == "__main__":
    main()
