"""Times the 30 kernels of PolyBench/C 4.2.1, imported as LLVM IR, beside clang, gcc and Polly (serial and parallel).

The suite is by Louis-Noël Pouchet and Tomofumi Yuki, and is not part of ropt: --sources names a folder that has it.
The peers get constant sizes, restrict and -ffast-math. Each result is checked against the same C without those.
"speed" is the fastest peer's time over ropt's. Needs NumPy, gcc, and LLVM 22's clang under $LLVM_PREFIX.
"""

import argparse
import ctypes
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

CLANG = str(Path(os.environ.get("LLVM_PREFIX", "/usr/lib/llvm-22"), "bin/clang"))
FAST = ["-O3", "-march=native", "-ffast-math"]
POLLY = [CLANG, *FAST, "-mllvm", "-polly", "-mllvm", "-polly-vectorizer=stripmine"]
PEERS = {
    "clang": [CLANG, *FAST],
    "gcc": ["gcc", *FAST],
    "polly": POLLY,
    "polly_par": [*POLLY, "-mllvm", "-polly-parallel", "-lgomp"],
}
TYPES = {"double": ("f64", "f8"), "float": ("f32", "f4"), "int": ("s32", "i4"), "base": ("s8", "i1")}


@dataclass
class Parameter:
    ctype: str
    dims: tuple[int, ...]
    value: Any = None  # a number or an array, before the call
    result: np.ndarray | None = None  # the array after the call, if the kernel changes it


def run(*command: object, text: str | None = None) -> str:
    return subprocess.run(list(map(str, command)), input=text, capture_output=True, text=True, check=True).stdout


def find(pattern: str, text: str) -> str:
    found = re.search(pattern, text, re.S)
    assert found, f"there is no {pattern}"
    return found[1]


def preprocess(file: Path, common: Path, scale: float, float32: bool) -> str:
    """The source at sizes between the suite's medium (scale 0) and large (scale 1)."""
    header = file.with_suffix(".h").read_text()
    medium, large = (
        dict(re.findall(r"define (\w+) (\d+)", find(rf"ifdef {size}_DATASET(.*?)endif", header)))
        for size in ("MEDIUM", "LARGE")
    )
    sizes = {key: round(int(medium[key]) ** (1 - scale) * int(large[key]) ** scale) for key in medium}
    if file.stem == "gramschmidt":  # more columns than rows would leave the result to rounding
        sizes = {"M": sizes["N"], "N": sizes["M"]}
    flags = [f"-D{key}={size}" for key, size in sizes.items()] + ["-DPOLYBENCH_USE_RESTRICT"]
    flags += ["-DDATA_TYPE_IS_FLOAT"] * (float32 and "define DATA_TYPE_IS_DOUBLE" in header)
    text = re.sub(r"#include <.*>", "", file.read_text())
    text = run(
        CLANG,
        "-E",
        "-P",
        "-I",
        file.parent,
        "-I",
        common,
        *flags,
        "-xc",
        "-",
        text='#include "polybench.h"\nBEGIN\n' + text,
    )
    includes = "".join(f"#include <{h}.h>\n" for h in ("stdio", "stdlib", "string", "math"))
    return includes + "void *polybench_alloc_data(unsigned long long, int);\n" + text.split("BEGIN\n", 1)[1]


def library(scratch: Path, name: str, compiler: list[str], text: str) -> Path:
    path = scratch / f"{name}.so"
    run(*compiler, "-w", "-shared", "-fPIC", "-o", path, "-xc", "-", "-lm", text=text)
    return path


def capture(scratch: Path, source: str, kernel: str) -> list[Parameter]:
    """Runs the suite's own `main` as strict C, and records the kernel's arguments and results."""
    declared = find(rf"void {kernel}\s*\((.*?)\)\s*{{", source).split(",")
    dims = (tuple(map(int, re.findall(r"\[(?:\s*restrict)?\s*(\d+)", text))) for text in declared)
    parameters = [Parameter(text.split()[0], own) for text, own in zip(declared, dims, strict=True)]
    types = [ctypes.c_void_p if p.dims else getattr(ctypes, f"c_{p.ctype}") for p in parameters]
    head, main = source.rsplit("int main", 1)
    allocate = "void *polybench_alloc_data(unsigned long long n, int size) { return calloc(n, size); }"
    glue = f"{allocate} __typeof__({kernel}) *hook, *strict = {kernel};"
    loaded = ctypes.CDLL(
        str(library(scratch, "strict", [CLANG, "-O2"], f"{head}{glue}int main{main.replace(kernel, 'hook')}"))
    )
    signature = ctypes.CFUNCTYPE(None, *types)

    def view(p: Parameter, address: int) -> np.ndarray:
        dtype = np.dtype(TYPES[p.ctype][1])
        raw = (ctypes.c_char * (int(np.prod(p.dims)) * dtype.itemsize)).from_address(address)
        return np.frombuffer(memoryview(raw), dtype).reshape(p.dims)

    @signature
    def hook(*args: Any) -> None:
        if kernel in ("kernel_gramschmidt", "kernel_heat_3d"):  # the suite's data has low rank, or is a fixed point
            view(parameters[2], args[2])[...] = np.random.default_rng(0).standard_normal(parameters[2].dims)
        for p, arg in zip(parameters, args, strict=True):
            p.value = view(p, arg).copy() if p.dims else arg
        signature(ctypes.c_void_p.in_dll(loaded, "strict").value or 0)(*args)
        for p, arg in zip(parameters, args, strict=True):
            if p.dims and view(p, arg).tobytes() != p.value.tobytes():
                p.result = view(p, arg).copy()

    ctypes.c_void_p.in_dll(loaded, "hook").value = ctypes.cast(hook, ctypes.c_void_p).value
    loaded.main(0, None)
    return parameters


def build_peer(scratch: Path, peer: str, source: str, kernel: str, parameters: list[Parameter]) -> Path:
    arrays = iter(range(len(parameters)))
    args = ", ".join(f"a[{next(arrays)}]" if p.dims else repr(p.value) for p in parameters)
    entry = f"int ropt_main(void **a, void **unused) {{ {kernel}({args}); return 0; }}"
    return library(scratch, peer, PEERS[peer], source.rsplit("int main", 1)[0] + entry)


def build_ropt(scratch: Path, ropt: str, level: str, source: str, kernel: str, parameters: list[Parameter]) -> Path:
    public = re.sub(rf"static\s+void {kernel}", f"void {kernel}", source.rsplit("int main", 1)[0])
    run(CLANG, f"-O{level}", "-w", "-S", "-emit-llvm", "-o", scratch / "kernel.ll", "-xc", "-", text=public)
    args = [
        f"--arg={'inout:' * (p.result is not None)}{TYPES[p.ctype][0]}[{','.join(map(str, p.dims))}]"
        if p.dims
        else f"--arg={p.value}"
        for p in parameters
    ]
    run(
        ropt,
        "compile",
        scratch / "kernel.ll",
        "--entry",
        kernel,
        *args,
        "--no-cache",
        "--emit=so",
        "-o",
        scratch / "ropt.so",
    )
    return scratch / "ropt.so"


def measure(path: Path, in_place: bool, parameters: list[Parameter], answer: Connection) -> None:
    """Child process: sends the least seconds of a call, or None if the results are wrong."""
    entry, arrays = ctypes.CDLL(str(path)).ropt_main, [p for p in parameters if p.dims]
    inputs = [p.value.copy() for p in arrays]
    changed = [(x, p, p.result) for x, p in zip(inputs, arrays, strict=True) if p.result is not None]
    outputs = [x if in_place else np.zeros_like(x) for x, _, _ in changed]
    ins, outs = ((ctypes.c_void_p * len(xs))(*(x.ctypes.data for x in xs)) for xs in (inputs, outputs))
    samples: list[float] = []
    deadline = time.perf_counter() + 0.3
    while len(samples) < 2 or time.perf_counter() < deadline:
        for x, p, _ in changed:
            x[...] = p.value
        start = time.perf_counter()
        entry(ins, outs)
        samples.append(time.perf_counter() - start)
    tolerance = {"double": 1e-7, "float": 2e-3}
    right = all(
        np.abs(got.astype("f8") - expected).max() <= tolerance.get(p.ctype, 0) * np.abs(expected).max()
        for got, (_, p, expected) in zip(outputs, changed, strict=True)
    )
    answer.send(min(samples) if right else None)


def seconds(path: Path, in_place: bool, parameters: list[Parameter]) -> float | None:
    receiver, sender = multiprocessing.Pipe(False)
    child = multiprocessing.get_context("fork").Process(target=measure, args=(path, in_place, parameters, sender))
    child.start()
    child.join()
    return receiver.recv() if receiver.poll() else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="kernels to run (default: all)")
    parser.add_argument("--ropt", default="target/release/ropt")
    parser.add_argument("--sources", type=Path, required=True, help="the folder of PolyBench/C 4.2.1")
    parser.add_argument("--level", default="1", choices="123", help="how much clang optimises the IR that ropt gets")
    parser.add_argument(
        "--peers", default=",".join(PEERS), help="with commas between; if empty, results are only checked"
    )
    parser.add_argument("--scale", type=float, default=0.5, help="0 is the suite's medium size and 1 its large")
    parser.add_argument("--float32", action="store_true")
    args = parser.parse_args()
    files = {file.stem: file for file in args.sources.rglob("*.c") if "#pragma scop" in file.read_text()}
    files = {name: file for name, file in files.items() if file.with_suffix(".h").exists() and "template" not in name}
    common, peers = next(args.sources.rglob("polybench.h")).parent, list(filter(None, args.peers.split(",")))
    print(f"{'ms':16}" + "".join(f"{c:>11}" for c in [*peers, "ropt", "speed", "compile s"]))
    speeds: dict[str, float] = {}
    failures = 0
    for name in args.names or sorted(files):
        source, kernel = preprocess(files[name], common, args.scale, args.float32), f"kernel_{name.replace('-', '_')}"
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            parameters = capture(scratch, source, kernel)
            times = [seconds(build_peer(scratch, peer, source, kernel, parameters), True, parameters) for peer in peers]
            start = time.perf_counter()
            try:
                built = build_ropt(scratch, args.ropt, args.level, source, kernel, parameters)
                compiled, ours = time.perf_counter() - start, seconds(built, False, parameters)
            except subprocess.CalledProcessError as error:
                compiled, ours = 0.0, None
                print(f"{name}: {error.stderr.strip()[:200]}", file=sys.stderr)
        # Where no peer agrees either, rounding decides the result.
        failures += ours is None and (any(times) or not peers)
        if ours and any(times):
            speeds[name] = min(filter(None, times)) / ours
        cells = [f"{t * 1e3:.2f}" if t else "WRONG" for t in [*times, ours]] + [
            f"{speeds.get(name, 0):.2f}",
            f"{compiled:.1f}",
        ]
        print(f"{name:16}" + "".join(f"{cell:>11}" for cell in cells), flush=True)
    worst = min(speeds, key=lambda name: speeds[name], default="none")
    print(
        f"failed={failures} geomean={statistics.geometric_mean(speeds.values() or [1e-9]):.2f} "
        f"median={statistics.median(speeds.values() or [0]):.2f} worst={speeds.get(worst, 0):.2f} ({worst})"
    )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
