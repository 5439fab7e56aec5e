#!/usr/bin/env python3
"""Tabulates the AMDGPU code that ropt and IREE make of the same StableHLO. It needs no GPU, and times nothing.

IREE fuses attention only if it is written as its own op, so it gets that op.
Where a program has several kernels with matrix instructions, each column gives the worst of them.
"""

import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
from engines import ROPT
from iree.compiler import compile_str
from jax import Array, lax


class Chip(NamedTuple):
    """What limits the waves on one SIMD. `simds` of them share `shared_bytes`."""

    lanes: int
    max_waves: int
    registers: int
    register_granule: int
    shared_bytes: int
    simds: int


CHIPS = {"gfx1100": Chip(32, 16, 1536, 24, 128 << 10, 4), "gfx942": Chip(64, 8, 512, 8, 64 << 10, 4)}


def matmul(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


def attention(queries: Array, keys: Array, values: Array) -> Array:
    weights = jax.nn.softmax(matmul(queries, keys.mT) / 8)
    return matmul(weights.astype(values.dtype), values)


def convolution(image: Array, filters: Array) -> Array:
    labels = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(image, filters, (1, 1), "VALID", None, None, labels, 1, 1, None, jnp.float32)


IREE_ATTENTION = """
!factor = tensor<16x2048x64xf16>
!sums = tensor<16x2048x64xf32>
func.func @main(%queries: !factor, %keys: !factor, %values: !factor) -> !sums {
  %scale = arith.constant 0.125 : f16
  %empty = tensor.empty() : !sums
  %result = iree_linalg_ext.attention <{indexing_maps = [
      affine_map<(b, m, d, k, n) -> (b, m, d)>, affine_map<(b, m, d, k, n) -> (b, k, d)>,
      affine_map<(b, m, d, k, n) -> (b, k, n)>, affine_map<(b, m, d, k, n) -> ()>,
      affine_map<(b, m, d, k, n) -> (b, m, n)>]}>
      ins(%queries, %keys, %values, %scale : !factor, !factor, !factor, f16) outs(%empty : !sums) {
    ^bb0(%score: f32):
      iree_linalg_ext.yield %score : f32
  } -> !sums
  return %result : !sums
}
"""

PROGRAMS: dict[str, tuple[Callable, list[tuple[int, ...]]]] = {
    "matmul": (matmul, [(4096, 2048), (2048, 4096)]),
    "attention": (attention, [(16, 2048, 64)] * 3),
    "convolution": (convolution, [(16, 66, 66, 128), (3, 3, 128, 256)]),
}


class Figures(NamedTuple):
    registers: int
    spills: int
    waves: int
    instructions_per_product: float


def ours(source: str, chip: str) -> list[str]:
    command = [str(ROPT), "compile", "-", f"--target=amdgpu:{chip}", "--emit=asm", "-o", "-"]
    return [subprocess.check_output(command, input=source, text=True)]


def irees(source: str, chip: str, folder: Path) -> list[str]:
    flags = ["--iree-hal-target-device=hip", f"--iree-rocm-target={chip}", "--iree-opt-level=O3"]
    compile_str(source, extra_args=[*flags, f"--iree-hal-dump-executable-intermediates-to={folder}"])
    return [path.read_text() for path in folder.glob("*.rocmasm")]


def main_loop(code: str) -> list[str]:
    """The instructions of the shortest loop that has matrix instructions, or of all the kernel if none has."""
    loops = re.finditer(r"^(?=(\.LBB\w+):(.*?s_c?branch\w* \1)\n)", code, re.DOTALL | re.MULTILINE)
    bodies = [re.findall(r"^\t([a-z]\w+)", text, re.MULTILINE) for text in [*(loop[2] for loop in loops), code]]
    return min((body for body in bodies if any(map(is_product, body))), key=len, default=[])


def is_product(instruction: str) -> bool:
    return instruction.startswith(("v_wmma", "v_mfma"))


def kernels(assembly: str, chip: Chip) -> Iterator[Figures]:
    for record in re.split(r"^  - \.", assembly.partition("amdhsa.kernels:")[2], flags=re.MULTILINE)[1:]:
        fields = dict(re.findall(r"^    \.(\w+): +(\S+)", record, re.MULTILINE))
        code = assembly.partition(f"\n{fields['name']}:")[2].partition(".Lfunc_end")[0]
        if loop := main_loop(code):
            registers, shared = int(fields["vgpr_count"]), int(fields["group_segment_fixed_size"])
            by_registers = chip.registers // (-(-registers // chip.register_granule) * chip.register_granule)
            waves_of_a_block = int(fields["max_flat_workgroup_size"]) // chip.lanes
            by_shared = chip.shared_bytes // max(shared, 1) * waves_of_a_block // chip.simds
            spills = int(fields["vgpr_spill_count"]) + int(fields["sgpr_spill_count"])
            waves = min(chip.max_waves, by_registers, by_shared)
            yield Figures(registers, spills, waves, len(loop) / sum(map(is_product, loop)))


def worst(all_figures: list[Figures]) -> list[str]:
    if not all_figures:
        return ["no matrix op"] * len(Figures._fields)
    registers, spills, waves, instructions = zip(*all_figures, strict=True)
    return [str(max(registers)), str(max(spills)), str(min(waves)), f"{max(instructions):.1f}"]


if __name__ == "__main__":
    print("| program | chip | registers | spills | waves on a SIMD | instructions for each matrix op |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    for name, (function, shapes) in PROGRAMS.items():
        source = jax.jit(function).lower(*(jax.ShapeDtypeStruct(shape, jnp.float16) for shape in shapes)).as_text()
        for chip_name, chip in CHIPS.items():
            with tempfile.TemporaryDirectory() as scratch:
                their_source = IREE_ATTENTION if function is attention else source
                both = [ours(source, chip_name), irees(their_source, chip_name, Path(scratch))]
            columns = [worst([each for text in files for each in kernels(text, chip)]) for files in both]
            cells = [f"{own} ({theirs})" for own, theirs in zip(*columns, strict=True)]
            print("|", " | ".join([name, chip_name, *cells]), "|", flush=True)
