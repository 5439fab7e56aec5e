"""The GPUs' real machine code: assembled, checked for spills and, for gfx1100, executed."""

import importlib.metadata
import re
import runpy
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rdna3
from conftest import ROPT

PROTOTYPE = ROPT.parents[3] / "shared/gfx1100/emulate.py"
PTXAS = next(file.locate() for file in importlib.metadata.files("nvidia-cuda-nvcc") if file.name == "ptxas")


def compile_for(target, emit, function, arguments, folder):
    (folder / "kernel.hlo").write_text(jax.jit(function).lower(*arguments).as_text("hlo"))
    subprocess.run(
        [ROPT, "compile", "kernel.hlo", f"--target={target}", f"--emit={emit}", "-o", emit], cwd=folder, check=True
    )
    return folder / emit


def blur(x):
    for axis in (1, 0):
        padded = jnp.pad(x, [(2, 2) if dim == axis else (0, 0) for dim in (0, 1)])
        x = sum(
            tap * jax.lax.slice_in_dim(padded, at, at + x.shape[axis], axis=axis)
            for at, tap in enumerate([1, 4, 6, 4, 1])
        )
    return x


def convolve(x, w):
    return jax.nn.relu(jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")))


LARGE = {
    "softmax": (jax.nn.softmax, "float32", [(4096, 5000)]),
    "column_sum": (lambda x: x.sum(0), "float64", [(9000, 4100)]),
    "transpose": (lambda x: jnp.sin(x.T), "float32", [(3000, 2000)]),
    "blur": (blur, "float32", [(2000, 3000)]),
    "sort": (jnp.sort, "int32", [(50, 1000)]),
    "matmul_f32": (jnp.matmul, "float32", [(2048, 1000), (1000, 2048)]),
    "matmul_f16": (jnp.matmul, "float16", [(4096, 2048), (2048, 4096)]),
    "convolution_bf16": (convolve, "bfloat16", [(16, 56, 56, 128), (3, 3, 128, 128)]),
}


@pytest.mark.parametrize("target", ["amdgpu:gfx1100", "amdgpu:gfx942", "nvptx:sm_80", "nvptx:sm_90"])
@pytest.mark.parametrize("name", LARGE)
def test_a_large_kernel_assembles_without_spills(name, target, tmp_path):
    function, dtype, shapes = LARGE[name]
    with jax.enable_x64(dtype == "float64"):
        code = compile_for(target, "asm", function, [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes], tmp_path)
    if target.startswith("nvptx"):
        command = [PTXAS, "-v", f"-arch={target[6:]}", code, "-o", tmp_path / "cubin"]
        spills = re.findall(
            r"(\d+) bytes spill", subprocess.run(command, capture_output=True, text=True, check=True).stderr
        )
    else:
        spills = re.findall(r"gpr_spill_count: *(\d+)", code.read_text())
    assert set(spills) == {"0"}
    assert bool(re.search("mma.sync|v_wmma|v_mfma", code.read_text())) == dtype.endswith("16")


@pytest.mark.parametrize(
    "function, dtype, shapes, instruction",
    [
        (lambda x, y: x * y - x, np.float32, [(1500,), (1500,)], "global_load_b128"),
        (lambda x: x.sum(1), np.float32, [(3, 2200)], "ds_bpermute_b32"),
        (jnp.matmul, np.float16, [(64, 96), (96, 32)], "v_wmma_f32_16x16x16_f16"),
    ],
)
def test_gfx1100_machine_code_is_right(function, dtype, shapes, instruction, tmp_path):
    inputs = [np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype) for seed, shape in enumerate(shapes)]
    expected = np.asarray(function(*inputs))
    # The record of the launch: its number, its count of arguments, and the sizes of the grid and of a block.
    host = compile_for("amdgpu:gfx1100", "mlir", function, inputs, tmp_path).read_text()
    (record,) = re.findall(r"\.record\(dense<\[(.*?)\]>", host)
    words = np.array(record.split(","), np.int8)[:32].view(np.uint32)
    blocks, threads = words[[2, 5]].tolist()

    got = np.full_like(expected, np.nan)
    code = compile_for("amdgpu:gfx1100", "obj", function, inputs, tmp_path)
    assert instruction in rdna3.launch(code, blocks, threads, [*inputs, got])
    np.testing.assert_array_equal(got, expected)


@pytest.mark.skipif(not PROTOTYPE.exists(), reason="the interpreter of AMD's pseudocode is outside the repository")
def test_the_emulators_arithmetic_is_amds():
    amd, rng, checked = runpy.run_path(str(PROTOTYPE)), np.random.default_rng(0), 0
    for name, ours in rdna3.VECTOR.items():
        sources = rng.integers(1, 1 << 32, (3, 32), np.uint64) | 1
        if "_f32" in name:
            sources = rng.integers(-99, 99, (3, 32)).astype(np.float32).view(np.uint32).astype(np.uint64)
        variables = {f"S{at}": amd["Val"](source, "u", 64) for at, source in enumerate(sources)}
        try:
            amd["evaluate"](f"V_{name.upper()}", variables, np.ones(32, bool))
        except (NotImplementedError, IndexError, MemoryError):
            continue
        count = 2 if ours is np.minimum or name in ("add_f32", "sub_f32", "mul_f32") else ours.__code__.co_argcount or 3
        np.testing.assert_array_equal(
            ours(*sources[:count]).astype(np.uint32), variables["D0"].bits.astype(np.uint32), name
        )
        checked += 1
    assert checked >= 24
