#!/usr/bin/env python3
"""Times ropt's NVPTX code beside XLA, on shapes and types other than those that it was tuned on.

Compiles whichever libraries DIR lacks, and then runs them if there is a GPU. So DIR can be filled on one machine and
carried to another, which needs JAX for CUDA and CuPy but not ropt. "speed" is XLA's time over ropt's.
"""

import argparse
import ctypes
import subprocess
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

ROPT = Path(__file__).resolve().parents[1] / "target/release/ropt"
CALLS = 20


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


# The function, the element type, and the shape of each argument.
CASES: dict[str, tuple[Callable, str, list[tuple[int, ...]]]] = {
    "gelu_bf16": (jax.nn.gelu, "bfloat16", [(8192, 11008)]),
    "axpy_prime": (lambda x, y: 3 * x + y, "float32", [(50_000_017,)] * 2),
    "row_sum_odd": (lambda x: x.sum(1), "float32", [(20011, 3001)]),
    "row_sum_of_5": (lambda x: x.sum(1), "float32", [(12_000_000, 5)]),
    "row_max_f16": (lambda x: x.max(1), "float16", [(4096, 32000)]),
    "column_sum_tall": (lambda x: x.sum(0), "float32", [(1_000_003, 64)]),
    "column_sum_of_3": (lambda x: x.sum(0), "float32", [(20_000_000, 3)]),
    "middle_sum": (lambda x: x.sum(1), "float32", [(128, 500, 1000)]),
    "total_sum_prime": (jnp.sum, "float32", [(60_000_011,)]),
    "matvec": (jnp.matmul, "float32", [(8192, 8000), (8000,)]),
    "transpose_odd": (lambda x: x.transpose(0, 2, 1), "float32", [(9, 3001, 2003)]),
    "transpose_f16": (lambda x: x.T, "float16", [(12288, 8192)]),
    "softmax_short": (jax.nn.softmax, "float32", [(400_000, 128)]),
    "softmax_long": (jax.nn.softmax, "float32", [(1024, 50257)]),
    "rms_norm_bf16": (rms_norm, "bfloat16", [(16384, 5120), (5120,)]),
    "box_blur": (box_blur, "float32", [(6001, 8003)]),
    "box_blur_rgb": (box_blur, "float32", [(3000, 5000, 3)]),
    "max_pool": (pool, "float32", [(64, 112, 112, 64)]),
    "depthwise": (convolve, "float32", [(32, 112, 112, 96), (3, 3, 1, 96)]),
    "matmul_f32": (jnp.matmul, "float32", [(3072, 2048), (2048, 4096)]),
    "matmul_bf16": (lambda x, w: jax.nn.gelu(x @ w.T), "bfloat16", [(8192, 1024), (4096, 1024)]),
    "matmul_f16_odd": (jnp.matmul, "float16", [(3000, 1000), (1000, 5000)]),
    "convolution_f32": (convolve, "float32", [(32, 56, 56, 64), (3, 3, 64, 128)]),
    "convolution_f16": (convolve, "float16", [(64, 28, 28, 256), (3, 3, 256, 256)]),
}


def build(name: str, library: Path) -> None:
    function, dtype, shapes = CASES[name]
    text = jax.jit(function).lower(*(jax.ShapeDtypeStruct(shape, dtype) for shape in shapes)).as_text("hlo")
    subprocess.run(
        [ROPT, "compile", "-", "--target=nvptx", "--emit=so", "-o", library], input=text.encode(), check=True
    )


def microseconds(enqueue: Callable, wait: Callable) -> float:
    def batch() -> None:
        for _ in range(CALLS - 1):
            enqueue()
        wait(enqueue())

    return min(timeit.repeat(batch, number=1, repeat=6)) / CALLS * 1e6


def measure(name: str, library: Path) -> tuple[float, float]:
    """XLA's time and ropt's."""
    import cupy

    function, dtype, shapes = CASES[name]
    inputs = [jax.random.normal(jax.random.key(seed), shape, dtype) for seed, shape in enumerate(shapes)]
    compiled = jax.jit(function).lower(*inputs).compile()
    expected = jax.block_until_ready(compiled(*inputs))
    output = cupy.zeros(expected.nbytes, "u1")
    arguments = (ctypes.c_void_p * len(inputs))(*(array.unsafe_buffer_pointer() for array in inputs))
    results, entry = (ctypes.c_void_p * 1)(output.data.ptr), ctypes.CDLL(str(library.resolve())).ropt_main_device
    ours = microseconds(lambda: entry(arguments, results, None), lambda _: cupy.cuda.Device().synchronize())

    got, want = output.get().view(expected.dtype).astype("f4"), np.asarray(expected).astype("f4").ravel()
    if not np.abs(got - want).max() <= (1e-3 if dtype == "float32" else 2e-2) * np.abs(want).max():
        raise SystemExit(f"{name}: ropt's result is not XLA's")
    return microseconds(lambda: compiled(*inputs), jax.block_until_ready), ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, metavar="DIR")
    parser.add_argument("names", nargs="*", help="the cases to run (default: all)")
    args = parser.parse_args()
    # Otherwise XLA would round f32 factors to 11 bits.
    jax.config.update("jax_default_matmul_precision", "float32")
    args.directory.mkdir(parents=True, exist_ok=True)
    libraries = {name: args.directory / f"{name}.so" for name in args.names or CASES}
    for name, library in libraries.items():
        if not library.exists():
            build(name, library)
    if jax.default_backend() != "gpu":
        print(f"JAX finds no GPU here. The libraries are in {args.directory}.")
        return
    print(f"{jax.devices()[0].device_kind}\n{'microseconds':18}{'xla':>9}{'ropt':>9}{'speed':>7}")
    speeds = []
    for name, library in libraries.items():
        theirs, ours = measure(name, library)
        speeds.append(theirs / ours)
        print(f"{name:18}{theirs:9.1f}{ours:9.1f}{speeds[-1]:7.2f}", flush=True)
    print(f"geomean={geometric_mean(speeds):.2f} worst={min(speeds):.2f}")


if __name__ == "__main__":
    main()
