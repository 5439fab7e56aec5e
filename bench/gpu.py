#!/usr/bin/env python3
"""Times ropt's NVPTX code beside XLA, and checks every result against XLA's.

Compiles whichever libraries DIR lacks, and then runs them if there is a GPU. So DIR can be filled on one machine and
carried to another, which needs JAX for CUDA and CuPy but not ropt. "speed" is XLA's time over ropt's, and "floor" is
the time to move each input and output once at the rate of a copy.
"""

import argparse
import ctypes
import os
import subprocess
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median

import jax
import jax.numpy as jnp
import workloads
from case import Case, assert_agree, leaves
from engines import ROPT
from jax import Array, lax
from programs import causal_attention

CALLS = 30
HEAD = 64
TOLERANCE = {"float32": 2e-4, "float16": 1e-2, "bfloat16": 2e-2}


def box_blur(image: Array) -> Array:
    for window in ((1, 7), (7, 1)):
        image = lax.reduce_window(image, 0.0, lax.add, window + (1,) * (image.ndim - 2), (1,) * image.ndim, "SAME")
    return image / 49


def rms_norm(x: Array, gain: Array) -> Array:
    wide = x.astype(jnp.float32)
    return (wide * lax.rsqrt(jnp.mean(wide**2, -1, keepdims=True) + 1e-6)).astype(x.dtype) * gain


def convolve(x: Array, w: Array) -> Array:
    groups = x.shape[-1] // w.shape[-2]
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.nn.relu(lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, layout, groups))


def pool(x: Array) -> Array:
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def block(x: Array, gain: Array, to_heads: Array, from_heads: Array, up: Array, down: Array) -> Array:
    queries, keys, values = jnp.split((rms_norm(x, gain) @ to_heads).reshape(*x.shape[:2], -1, HEAD), 3, axis=2)
    x = x + causal_attention(queries, keys, values).reshape(x.shape) @ from_heads
    return x + jax.nn.gelu(rms_norm(x, gain) @ up) @ down


# Shapes and types other than those that ropt was tuned on.
OTHERS = {
    "gelu_bf16": Case(jax.nn.gelu, [(8192, 11008)], "bfloat16"),
    "axpy_prime": Case(lambda x, y: 3 * x + y, [(50_000_017,)] * 2),
    "row_sum_odd": Case(lambda x: x.sum(1), [(20011, 3001)]),
    "row_sum_of_5": Case(lambda x: x.sum(1), [(12_000_000, 5)]),
    "row_max_f16": Case(lambda x: x.max(1), [(4096, 32000)], "float16"),
    "column_sum_tall": Case(lambda x: x.sum(0), [(1_000_003, 64)]),
    "column_sum_of_3": Case(lambda x: x.sum(0), [(20_000_000, 3)]),
    "middle_sum": Case(lambda x: x.sum(1), [(128, 500, 1000)]),
    "total_sum_prime": Case(jnp.sum, [(60_000_011,)]),
    "matvec": Case(jnp.matmul, [(8192, 8000), (8000,)]),
    "transpose_odd": Case(lambda x: x.transpose(0, 2, 1), [(9, 3001, 2003)]),
    "transpose_f16": Case(lambda x: x.T, [(12288, 8192)], "float16"),
    "softmax_short": Case(jax.nn.softmax, [(400_000, 128)]),
    "softmax_long": Case(jax.nn.softmax, [(1024, 50257)]),
    "rms_norm_bf16": Case(rms_norm, [(16384, 5120), (5120,)], "bfloat16"),
    "box_blur": Case(box_blur, [(6001, 8003)]),
    "box_blur_rgb": Case(box_blur, [(3000, 5000, 3)]),
    "max_pool": Case(pool, [(64, 112, 112, 64)]),
    "depthwise": Case(convolve, [(32, 112, 112, 96), (3, 3, 1, 96)]),
    "matmul_f32": Case(jnp.matmul, [(3072, 2048), (2048, 4096)]),
    "matmul_bf16": Case(lambda x, w: jax.nn.gelu(x @ w.T), [(8192, 1024), (4096, 1024)], "bfloat16"),
    "matmul_f16_odd": Case(jnp.matmul, [(3000, 1000), (1000, 5000)], "float16"),
    "convolution_f32": Case(convolve, [(32, 56, 56, 64), (3, 3, 64, 128)]),
    "convolution_f16": Case(convolve, [(64, 28, 28, 256), (3, 3, 256, 256)], "float16"),
}
TRANSFORMER = {
    "attention": Case(jax.nn.dot_product_attention, [(8, 2048, 16, HEAD)] * 3, "bfloat16"),
    "causal_attention": Case(causal_attention, [(2, 4096, 16, 128)] * 3, "bfloat16"),
    "block": Case(
        block, [(8, 2048, 1024), (1024,), (1024, 3072), (1024, 1024), (1024, 4096), (4096, 1024)], "bfloat16"
    ),
}
SUITES = {"kernels": workloads.GPU, "others": OTHERS, "transformer": TRANSFORMER}


def build(case: Case, library: Path) -> None:
    command: list[str | Path] = [ROPT, "compile", "-", "--target=nvptx", "--emit=so", "-o", library]
    subprocess.run(command, input=case.hlo(), text=True, check=True)


def microseconds(enqueue: Callable, wait: Callable) -> float:
    def batch() -> None:
        for _ in range(CALLS - 1):
            enqueue()
        wait(enqueue())

    return median(timeit.repeat(batch, number=1, repeat=6)[1:]) / CALLS * 1e6


def synchronize(_: object) -> None:
    import cupy

    cupy.cuda.Device().synchronize()


def copied_bytes_per_microsecond() -> float:
    import cupy

    source, target = cupy.ones(1 << 28, "f4"), cupy.ones(1 << 28, "f4")
    return 2 * source.nbytes / microseconds(lambda: cupy.copyto(target, source), synchronize)


def measure(case: Case, library: Path) -> tuple[int, float, float]:
    """The bytes of all inputs and outputs, XLA's time, and ropt's."""
    import cupy

    inputs = jax.block_until_ready(jax.device_put(case.arguments()))
    compiled = jax.jit(case.function).lower(*inputs).compile()
    expected = leaves(compiled(*inputs))
    outputs = [cupy.zeros(array.nbytes, "u1") for array in expected]
    arguments = (ctypes.c_void_p * len(inputs))(*(array.unsafe_buffer_pointer() for array in inputs))
    results = (ctypes.c_void_p * len(outputs))(*(array.data.ptr for array in outputs))
    entry = ctypes.CDLL(str(library.resolve())).ropt_main_device
    ours = microseconds(lambda: entry(arguments, results, None), synchronize)
    assert_agree([output.get() for output in outputs], expected, TOLERANCE.get(case.dtype, 0))
    theirs = microseconds(lambda: compiled(*inputs), jax.block_until_ready)
    return sum(array.nbytes for array in inputs + expected), theirs, ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, metavar="DIR")
    parser.add_argument("names", nargs="*", help="the cases to run (default: all)")
    parser.add_argument("--suite", choices=SUITES, default="kernels")
    args = parser.parse_args()
    # CuPy needs some of the device's memory too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Otherwise XLA would round f32 factors to 11 bits.
    jax.config.update("jax_default_matmul_precision", "float32")
    args.directory.mkdir(parents=True, exist_ok=True)
    cases = SUITES[args.suite]
    libraries = {name: args.directory / f"{name}.so" for name in args.names or cases}
    for name, library in libraries.items():
        if not library.exists():
            build(cases[name], library)
    if jax.default_backend() != "gpu":
        print(f"JAX finds no GPU here. The libraries are in {args.directory}.")
        return
    rate, speeds = copied_bytes_per_microsecond(), []
    print(f"{jax.devices()[0].device_kind}, which copies {rate / 1e6:.2f} TB/s")
    print("| µs | floor | XLA | ropt | speed |\n| --- |" + " ---: |" * 4)
    for name, library in libraries.items():
        moved, theirs, ours = measure(cases[name], library)
        speeds.append(theirs / ours)
        print(f"| {name} | {moved / rate:.1f} | {theirs:.1f} | {ours:.1f} | {speeds[-1]:.2f} |", flush=True)
    print(f"geometric mean {geometric_mean(speeds):.2f}, worst {min(speeds):.2f}")


if __name__ == "__main__":
    main()
