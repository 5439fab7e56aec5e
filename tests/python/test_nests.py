"""Loop nests that are no tensor ops: PolyBench beside clang, calls in place, and what the tools report."""

import ctypes
import json
import sys

import numpy as np
import pytest
from conftest import ROPT
from llvm_support import REPOSITORY, call, emit_llvm, shared

SOLVE = REPOSITORY / "examples/kernels/solve.mlir"
POLYBENCH = [
    "2mm 3mm adi atax bicg cholesky correlation covariance deriche doitgen",
    "durbin fdtd-2d floyd-warshall gemm gemver gesummv gramschmidt heat-3d jacobi-1d jacobi-2d",
    "lu ludcmp mvt nussinov seidel-2d symm syr2k syrk trisolv trmm",
]
LU = """void lu(double a[200][200]) {
  for (int i = 0; i < 200; i++)
    for (int j = 0; j < 200; j++) {
      int end = j < i ? j : i;
      for (int k = 0; k < end; k++) a[i][j] -= a[i][k] * a[k][j];
      if (j < i) a[i][j] /= a[j][j];
    }
}"""


@pytest.mark.parametrize("level", "13")
@pytest.mark.parametrize("names", POLYBENCH)
def test_polybench_agrees_with_clang(names, level):
    flags = [
        f"--sources={shared('kernels/polybench')}",
        f"--ropt={ROPT}",
        f"--level={level}",
        "--scale=-0.3",
        "--peers=",
    ]
    assert "failed=0" in call(sys.executable, "-B", REPOSITORY / "bench/polybench.py", *flags, *names.split()).stdout


@pytest.mark.parametrize("name", ["gemm", "jacobi", "syrk"])
def test_affine_loops_are_optimised(name):
    done = call(ROPT, "run", shared(f"conformance/loose/affine_{name}.mlir"), "--check", "--remarks")
    assert "matches the reference" in done.stdout
    assert ("become linalg ops" if name == "gemm" else "vectorised") in done.stderr


@pytest.mark.parametrize("level", ["-O2", "-O3"])
def test_an_unrolled_gemm_is_raised(level, tmp_path):
    file = emit_llvm(REPOSITORY / "examples/kernels/gemm.c", tmp_path / "gemm.ll", level)
    text = call(ROPT, "import", file, *["--shape=f32[1024,1024]"] * 3).stdout
    assert "linalg.generic" in text and not any(dialect in text for dialect in ("scf.", "affine.", "memref."))


@pytest.mark.parametrize("level", ["-O1", "-O2", "-O3"])
def test_an_array_is_updated_in_place(level, tmp_path):
    (tmp_path / "lu.c").write_text(LU)
    file, library = emit_llvm(tmp_path / "lu.c", tmp_path / "lu.ll", level), tmp_path / "lu.so"
    remarks = call(ROPT, "compile", file, "--arg=f64[200,200]", "--emit=so", "-o", library, "--remarks").stderr
    assert level != "-O1" or "tiled 24x24" in remarks or "tiled 48x48" in remarks
    matrix = np.random.default_rng(0).random((200, 200)) + 200 * np.eye(200)
    factors = matrix.copy()
    pointers = (ctypes.c_void_p * 1)(factors.ctypes.data)
    assert ctypes.CDLL(library).ropt_main_call(None, pointers, pointers, None) == 0
    np.testing.assert_allclose((np.tril(factors, -1) + np.eye(200)) @ np.triu(factors), matrix, rtol=1e-10)


def test_bench_counts_the_operations_of_a_nest():
    report = json.loads(call(ROPT, "bench", SOLVE, "--json").stdout)
    assert report["roofline"]["flops"] == pytest.approx(480**3, rel=0.01)


def test_the_report_says_what_was_done_with_a_nest():
    assert "tiled for registers" in call(ROPT, "explain", SOLVE, "--json").stdout
