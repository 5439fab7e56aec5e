"""Runs conformance cases on a real GPU, which need not be on the machine that has ropt.

on_gpu.py build DIR TARGET CONFORMANCE   compiles each case into DIR
on_gpu.py run DIR                        needs only NumPy and the driver
"""

import ctypes
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

ROPT = Path(__file__).resolve().parents[2] / "target/release/ropt"


def build(folder, target, conformance):
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(conformance, "check.py"), folder)
    parts = ("stablehlo", "traps", "reported")
    for arrays in sorted(path for part in parts for path in Path(conformance, part).glob("*.npz")):
        source = next(path for path in map(arrays.with_suffix, (".hlo", ".mlir")) if path.exists())
        shutil.copy(arrays, folder)
        subprocess.run([ROPT, "compile", source, f"--target={target}", "--emit=so", "-o", folder / f"{arrays.stem}.so"])


def problem(case, check):
    arrays, library = np.load(case), ctypes.CDLL(case.with_suffix(".so").resolve())
    inputs = [arrays[key].copy() for key in arrays if key.startswith("in")]
    expected = [arrays[key] for key in arrays if key.startswith("out")]
    outputs = [np.empty(array.shape, array.dtype) for array in expected]
    library.ropt_main_error.restype = ctypes.c_char_p
    if library.ropt_main(
        *((ctypes.c_void_p * len(each))(*(x.ctypes.data for x in each)) for each in (inputs, outputs))
    ):
        return library.ropt_main_error().decode()
    pairs = zip(outputs, expected, strict=True)
    return None if all(check["matches"](got, want, "exact" in arrays) for got, want in pairs) else "wrong"


def run(folder):
    check, cases = runpy.run_path(folder / "check.py"), sorted(folder.glob("*.npz"))
    problems = [f"{case.stem}: {found}" for case in cases if (found := problem(case, check))]
    print(*problems, f"ok={len(cases) - len(problems)} of {len(cases)}", sep="\n")
    return bool(problems) or not cases


if __name__ == "__main__":
    sys.exit({"build": build, "run": run}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:]))
