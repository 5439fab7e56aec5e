"""The GPUs' real machine code: assembled, checked for spills and, for gfx1100, executed."""

import ctypes
import importlib.metadata
import itertools
import os
import re
import runpy
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import ROPT

PROTOTYPE = ROPT.parents[3] / "shared/gfx1100/emulate.py"
EMULATOR = ROPT.parents[1] / "emulator"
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


def causal_attention(queries, keys, values):
    scores = jnp.einsum("bqhd,bkhd->bhqk", queries, keys, preferred_element_type="f4")
    weights = jax.nn.softmax(jnp.where(jnp.tri(scores.shape[-1], dtype=bool), scores, -jnp.inf))
    return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(values.dtype), values)


LARGE = {
    "softmax": (jax.nn.softmax, "float32", [(4096, 5000)]),
    "column_sum": (lambda x: x.sum(0), "float64", [(9000, 4100)]),
    "transpose": (lambda x: jnp.sin(x.T), "float32", [(3000, 2000)]),
    "blur": (blur, "float32", [(2000, 3000)]),
    "sort": (jnp.sort, "int32", [(50, 1000)]),
    "matmul_f32": (jnp.matmul, "float32", [(2048, 1000), (1000, 2048)]),
    "matmul_f16": (jnp.matmul, "float16", [(4096, 2048), (2048, 4096)]),
    "matmul_s8": (lambda x, y: jnp.matmul(x, y, preferred_element_type="int32"), "int8", [(2048, 2048)] * 2),
    "attention_bf16": (jax.nn.dot_product_attention, "bfloat16", [(4, 2048, 16, 64)] * 3),
    "attention_narrow": (causal_attention, "bfloat16", [(2, 2048, 16, 32)] * 3),
    "attention_wide": (causal_attention, "bfloat16", [(2, 4096, 16, 128)] * 3),
    "attention_f16": (causal_attention, "float16", [(2, 3000, 16, 128)] * 3),
    "convolution_bf16": (convolve, "bfloat16", [(16, 56, 56, 128), (3, 3, 128, 128)]),
}


EVERY_KERNEL = ["amdgpu:gfx1100", "amdgpu:gfx942", "nvptx:sm_80", "nvptx:sm_90"]
SOME_KERNELS = ["amdgpu:gfx1030", "amdgpu:gfx1200", "amdgpu:gfx90a", "amdgpu:gfx950"]


@pytest.mark.parametrize(
    "name, target",
    [*itertools.product(LARGE, EVERY_KERNEL), *itertools.product(["softmax", "matmul_f16", "matmul_s8"], SOME_KERNELS)],
)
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
    has_unit = {"amdgpu:gfx1030": [], "amdgpu:gfx90a": ["int8"]}.get(target, ["int8", "float16", "bfloat16"])
    assert bool(re.search("mma.sync|v_wmma|v_mfma", code.read_text())) == (dtype in has_unit)
    if target.startswith("nvptx") and name == "matmul_f16":
        assert "cp.async" in code.read_text()


@pytest.mark.parametrize(
    "function, dtype, shapes, instruction",
    [
        (lambda x, y: x * y - x, np.float32, [(1500,), (1500,)], "global_load_b128"),
        (lambda x: x.sum(1), np.float32, [(3, 2200)], "_dpp"),
        (jnp.matmul, np.float16, [(64, 96), (96, 32)], "v_wmma_f32_16x16x16_f16"),
    ],
)
def test_gfx1100_machine_code_is_right(function, dtype, shapes, instruction, tmp_path):
    inputs = [np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype) for seed, shape in enumerate(shapes)]
    expected = np.asarray(function(*inputs))
    assert instruction in compile_for("amdgpu:gfx1100", "asm", function, inputs, tmp_path).read_text()
    np.savez(tmp_path / "inputs.npz", *inputs)
    command = [ROPT, "run", "kernel.hlo", "--target=amdgpu:gfx1100", "-i", "inputs.npz", "-o", "got.npy"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"LD_LIBRARY_PATH": str(EMULATOR)}, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "got.npy"), expected)


OPERAND_COUNTS = {
    1: "mov_b32 not_b32",
    2: "add_f32 sub_f32 subrev_f32 mul_f32 add_nc_u32 sub_nc_u32 subrev_nc_u32 mul_lo_u32 mul_u32_u24 mul_i32_i24 "
    "and_b32 or_b32 xor_b32 xnor_b32 lshlrev_b32 lshrrev_b32 ashrrev_i32 min_u32 max_u32 min_i32 max_i32 "
    "mul_hi_u32 mul_hi_i32",
    3: "add3_u32 or3_b32 xor3_b32 and_or_b32 lshl_or_b32 lshl_add_u32 add_lshl_u32 xad_u32 mad_u32_u24 mad_i32_i24 "
    "bfe_u32 bfi_b32 alignbit_b32",
}


@pytest.mark.skipif(not PROTOTYPE.exists(), reason="the interpreter of AMD's pseudocode is outside the repository")
def test_the_emulators_arithmetic_is_amds():
    amd, rng, checked = runpy.run_path(str(PROTOTYPE)), np.random.default_rng(0), 0
    emulate = ctypes.CDLL(EMULATOR / "libamdhip64.so").emulate_instruction
    for count, name in ((count, name) for count, names in OPERAND_COUNTS.items() for name in names.split()):
        registers = rng.integers(1, 1 << 32, (4, 32), np.uint32) | 1
        if "_f32" in name:
            registers = rng.integers(-99, 99, (4, 32)).astype(np.float32).view(np.uint32)
        variables = {f"S{at}": amd["Val"](registers[at].astype(np.uint64), "u", 64) for at in range(3)}
        try:
            amd["evaluate"](f"V_{name.upper()}", variables, np.ones(32, bool))
        except (NotImplementedError, IndexError, MemoryError):
            continue
        text = f"v_{name} v3, " + ", ".join(f"v{at}" for at in range(count))
        assert emulate(text.encode(), ctypes.c_void_p(registers.ctypes.data)) == 0, text
        np.testing.assert_array_equal(registers[3], variables["D0"].bits.astype(np.uint32), name)
        checked += 1
    assert checked >= 24
