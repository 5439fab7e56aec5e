"""Loop nests in C, and two that Polly has rewritten: how far each is raised, and that its result stays right."""

import functools

import numpy as np
import pytest
from conftest import ROPT
from llvm_support import REPOSITORY, SOURCES, Native, Written, assert_close, call, emit_llvm, run_ropt, shared

M, N, K = 12, 20, 9
rng = np.random.default_rng(7)


def f32(*dims):
    return rng.standard_normal(dims).astype("f4")


def ints(*dims, dtype="i4"):
    return rng.integers(-100, 100, dims).astype(dtype)


def product():
    return [f32(M, K), f32(K, N), Written(f32(M, N))]


AFFINE, TRACED, LOOPS = "raised to linalg by affine analysis", "raised to linalg by tracing", "imported as loops"
CASES = {
    "gemm": (AFFINE, [1.5, 0.5, *product()]),
    "flat_gemm": (AFFINE, [f32(M, K), f32(N, K), Written(f32(M, N))]),
    "sized_gemm": (AFFINE, [7, 33, 5, f32(7, 5).astype("f8"), f32(5, 33).astype("f8"), Written(np.ones((7, 33)))]),
    "tiled_gemm": (TRACED, product()),
    "two_matmuls": (AFFINE, [f32(M, K), f32(K, N), f32(N, K), Written(f32(M, K))]),
    "two_matvecs": (AFFINE, [f32(M, N), f32(N), f32(M), Written(f32(M)), Written(f32(N))]),
    "normal_equations": (AFFINE, [f32(M, N), f32(N), Written(f32(N))]),
    "convolution": (AFFINE, [f32(M, N, 3), f32(3, 3, 3, 8), Written(f32(5, 9, 8))]),
    "padded_convolution": (AFFINE, [f32(M, N), f32(5, 5), Written(f32(M, N))]),
    "max_pool": (AFFINE, [ints(M, N), Written(ints(M // 2, N // 2))]),
    "jacobi": ("a loop carries a dependence", [Written(f32(M, N)), Written(f32(M, N))]),
    "reductions": (AFFINE, [f32(M, N), Written(f32(N)), Written(f32(M)), Written(f32())]),
    "softmax": (AFFINE, [f32(M, N), Written(f32(M, N))]),
    "quantized": (AFFINE, [ints(M, K, dtype="u1"), ints(K, N, dtype="i1"), Written(ints(M, N))]),
    "walking_pointers": (AFFINE, [f32(M, N), Written(f32(M, N // 2))]),
    "mirror": (AFFINE, [ints(M, N), Written(ints(N, M))]),
    "one_loop_gemm": (TRACED, product()),
    "subtracting": (AFFINE, product()),
    "alternating": (AFFINE, product()),
    "horner": (AFFINE, product()),
    "overwriting": (AFFINE, product()),
    "carried": ("a loop carries a dependence", product()),
    "never_reset": ("a loop carries a dependence", product()),
    "triangular": ("a loop's length is not constant", product()),
    "triangular_sum": ("a loop's length is not constant", product()),
    "one_exception": ("follow no one affine formula", product()),
    "seidel": ("a loop carries a dependence", [Written(f32(M, N))]),
    "transpose_in_place": (LOOPS, [Written(f32(N, N))]),
    "prefix_sums": ("a loop carries a dependence", [Written(ints(N))]),
    "guarded_division": (AFFINE, [ints(N), ints(N) % 3, Written(ints(N))]),
    "histogram": ("an index depends on the data", [ints(M, K, dtype="u1"), Written(ints(16))]),
    "insertion_sort": (LOOPS, [Written(ints(N))]),
    "early_exits": (LOOPS, [ints(M, N), Written(ints(M))]),
    "ping_pong": (LOOPS, [Written(f32(N)), Written(f32(N))]),
}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loops")
    return functools.cache(lambda level: emit_llvm(SOURCES / "loops.c", folder / f"loops{level}.bc", level))


@pytest.fixture(scope="module")
def native(tmp_path_factory, compiled):
    return Native(tmp_path_factory.mktemp("native"), compiled("-O1"))


@pytest.mark.parametrize("level", ["-O0", "-O1", "-O3"])
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_clang(name, level, compiled, native, tmp_path):
    remark, arguments = CASES[name]
    got, remarks = run_ropt(tmp_path, compiled(level), name, arguments)
    assert_close(got, native.run(name, arguments))
    assert level != "-O1" or remark in remarks


@pytest.mark.parametrize("target", ["hvx", "nvptx --simulate"])
@pytest.mark.parametrize("name", ["gemm", "quantized", "seidel", "early_exits", "ping_pong"])
def test_runs_on_other_targets(name, target, compiled, native, tmp_path):
    arguments = CASES[name][1]
    got, _ = run_ropt(tmp_path, compiled("-O1"), name, arguments, *f"--target={target}".split())
    assert_close(got, native.run(name, arguments))


def assert_only_linalg(text):
    assert "linalg.generic" in text and not any(dialect in text for dialect in ("scf.", "cf.", "affine.", "memref."))


def test_a_large_gemm_gives_the_same_code_as_hlo(tmp_path):
    file = emit_llvm(REPOSITORY / "examples/kernels/gemm.c", tmp_path / "gemm.ll", "-O1")
    source, square = [file, *["--shape=f32[1024,1024]"] * 3], "f32[1024,1024]"
    assert_only_linalg(call(ROPT, "import", *source).stdout)
    (tmp_path / "gemm.hlo").write_text(f"""ENTRY main {{
      a = {square} parameter(0)
      b = {square} parameter(1)
      c = {square} dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
    }}""")
    ours, theirs = (call(ROPT, "compile", *words, "--emit=asm").stdout for words in (source, [tmp_path / "gemm.hlo"]))
    assert ours == theirs


@pytest.mark.parametrize("name", ["conv_bias_polly", "matmul_polly"])
def test_pollys_output_is_raised(name):
    assert_only_linalg(call(ROPT, "import", shared(f"conformance/llvm/{name}.ll")).stdout)
