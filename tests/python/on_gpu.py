#!/usr/bin/env python3
"""Runs conformance cases on a real GPU, and times the benchmark's kernels. It need not be on the machine that has ropt.

on_gpu.py build DIR TARGET CONFORMANCE   compiles each case and each kernel into DIR; needs bench/requirements.txt
on_gpu.py run DIR                        needs only NumPy and the driver
on_gpu.py all DIR TARGET CONFORMANCE     does both
"""

import ctypes
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

REPOSITORY = Path(__file__).resolve().parents[2]
ROPT = os.environ.get("ROPT", REPOSITORY / "target/release/ropt")


def build(folder, target, conformance):
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(conformance, "check.py"), folder)
    parts = ("stablehlo", "traps", "reported")
    for arrays in sorted(path for part in parts for path in Path(conformance, part).glob("*.npz")):
        source = next(path for path in map(arrays.with_suffix, (".hlo", ".mlir")) if path.exists())
        shutil.copy(arrays, folder)
        subprocess.run([ROPT, "compile", source, f"--target={target}", "--emit=so", "-o", folder / f"{arrays.stem}.so"])
    build_benchmarks(folder / "benchmarks", target)


def build_benchmarks(folder, target):
    sys.path.insert(0, str(REPOSITORY / "bench"))
    import jax
    from workloads import GPU

    folder.mkdir(exist_ok=True)
    for name, case in GPU.items():
        command = [ROPT, "compile", "-", f"--target={target}", "--emit=so", "-o", folder / f"{name}.so"]
        subprocess.run(command, input=case.hlo(), text=True, check=True)
        inputs = [jax.ShapeDtypeStruct(shape, case.dtype) for shape in case.shapes]
        outputs = jax.tree.leaves(jax.eval_shape(case.function, *inputs))
        sizes = [[array.size * array.dtype.itemsize for array in arrays] for arrays in (inputs, outputs)]
        (folder / f"{name}.json").write_text(json.dumps(sizes))


def pointers(arrays):
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def time_benchmarks(folder):
    """The bytes are below 60, which makes small normal numbers of any float type."""
    print("| kernel | µs | GB/s |\n| --- | ---: | ---: |")
    for path in sorted(folder.glob("*.json")):
        sizes, seconds, rng = json.loads(path.read_text()), ctypes.c_double(), np.random.default_rng(0)
        inputs, outputs = ([rng.integers(40, 60, size, np.uint8) for size in each] for each in sizes)
        library = ctypes.CDLL(path.with_suffix(".so").resolve())
        library.ropt_main_error.restype = ctypes.c_char_p
        if library.ropt_main_time(pointers(inputs), pointers(outputs), ctypes.byref(seconds)):
            sys.exit(f"{path.stem}: {library.ropt_main_error().decode()}")
        print(f"| {path.stem} | {seconds.value * 1e6:.1f} | {sum(map(sum, sizes)) / seconds.value / 1e9:.0f} |")


def problem(case, check):
    arrays, library = np.load(case), ctypes.CDLL(case.with_suffix(".so").resolve())
    inputs = [arrays[key].copy() for key in arrays if key.startswith("in")]
    expected = [arrays[key] for key in arrays if key.startswith("out")]
    outputs = [np.empty(array.shape, array.dtype) for array in expected]
    library.ropt_main_error.restype = ctypes.c_char_p
    if library.ropt_main(pointers(inputs), pointers(outputs)):
        return library.ropt_main_error().decode()
    pairs = zip(outputs, expected, strict=True)
    return None if all(check["matches"](got, want, "exact" in arrays) for got, want in pairs) else "wrong"


def run(folder):
    check, cases = runpy.run_path(folder / "check.py"), sorted(folder.glob("*.npz"))
    problems = [f"{case.stem}: {found}" for case in cases if (found := problem(case, check))]
    print(*problems, f"ok={len(cases) - len(problems)} of {len(cases)}", sep="\n")
    time_benchmarks(folder / "benchmarks")
    return bool(problems) or not cases


def build_and_run(folder, target, conformance):
    build(folder, target, conformance)
    return run(folder)


if __name__ == "__main__":
    sys.exit({"build": build, "run": run, "all": build_and_run}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:]))
