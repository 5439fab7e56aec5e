"""A matrix of weights in one of four types: how it is stored, and the formula that makes floats of it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

TYPES = ("f32", "bf16", "int8", "int4")
# So many neighbours in a row share a scale, as in llama.cpp's Q8_0 and Q4_0.
GROUP = 32


class Quantised(NamedTuple):
    # [rows, groups, 32] of int8, or [rows, groups, 16] of uint8 with two numbers in each.
    numbers: np.ndarray
    # [rows, groups, 1] of float16.
    scales: np.ndarray


Matrix = np.ndarray | Quantised


def stored(matrix: np.ndarray, kind: str) -> Matrix:
    if kind in ("f32", "bf16"):
        return matrix.astype(np.float32 if kind == "f32" else jnp.bfloat16)
    groups = matrix.astype(np.float32).reshape(len(matrix), -1, GROUP)
    # The weight of the greatest magnitude becomes 127 or -8, so that the range is used in full.
    extremes = np.take_along_axis(groups, np.abs(groups).argmax(-1, keepdims=True), -1)
    scales = extremes / (127 if kind == "int8" else -8)
    numbers = np.rint(groups / np.where(scales == 0, 1, scales))
    if kind == "int8":
        return Quantised(numbers.astype(np.int8), scales.astype(np.float16))
    nibbles = np.minimum(numbers + 8, 15).astype(np.uint8)
    return Quantised(nibbles[..., ::2] | nibbles[..., 1::2] << 4, scales.astype(np.float16))


def floats(matrix: Matrix) -> jax.Array:
    """ropt never stores this result. It moves the formula into the products that read it."""
    if not isinstance(matrix, Quantised):
        return jnp.asarray(matrix, jnp.float32)
    numbers = jnp.asarray(matrix.numbers)
    rows, groups, _ = numbers.shape
    if numbers.dtype == jnp.uint8:
        nibbles = (numbers[..., None] >> np.array([0, 4], np.uint8)) & 15
        numbers = nibbles.reshape(rows, groups, GROUP).astype(jnp.int8) - 8
    return (numbers.astype(jnp.float32) * matrix.scales.astype(np.float32)).reshape(rows, groups * GROUP)
