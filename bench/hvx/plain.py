"""The kernels as a user writes them: JAX, in 32-bit arithmetic, with no schedule. These define the results.

An image kernel has no border rule: output (y, x) of a k x k kernel reads the k rows and columns from (y, x) on.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

WIDTH, HEIGHT = 1920, 1080
VECTOR = 128
PITCH = WIDTH + VECTOR
MATRIX = 256
G5 = (1, 4, 6, 4, 1)
G7 = (1, 6, 15, 20, 15, 6, 1)


def along(image: Array, taps: Sequence[int], axis: int) -> Array:
    size = image.shape[axis] - len(taps) + 1
    terms = [tap * jax.lax.slice_in_dim(image, at, at + size, axis=axis) for at, tap in enumerate(taps) if tap]
    return sum(terms[1:], terms[0])


def separable(image: Array, vertical: Sequence[int], horizontal: Sequence[int]) -> Array:
    wide = image[:, : WIDTH + len(horizontal) - 1].astype(jnp.int32)
    return along(along(wide, vertical, 0), horizontal, 1)


def gaussian5x5(image: Array, _: Array) -> Array:
    return (separable(image, G5, G5) >> 8).astype(jnp.uint8)


def gaussian7x7(image: Array, _: Array) -> Array:
    return (separable(image, G7, G7) >> 12).astype(jnp.uint8)


def sobel3x3(image: Array, _: Array) -> Array:
    across, down = separable(image, (1, 2, 1), (-1, 0, 1)), separable(image, (-1, 0, 1), (1, 2, 1))
    return jnp.minimum(abs(across) + abs(down), 255).astype(jnp.uint8)


def dilate3x3(image: Array, _: Array) -> Array:
    return jax.lax.reduce_window(image[:, : WIDTH + 2], np.uint8(0), jax.lax.max, (3, 3), (1, 1), "VALID")


def median3x3(image: Array, _: Array) -> Array:
    def least(p: Array, q: Array, r: Array) -> Array:
        return jnp.minimum(jnp.minimum(p, q), r)

    def greatest(p: Array, q: Array, r: Array) -> Array:
        return jnp.maximum(jnp.maximum(p, q), r)

    def middle(p: Array, q: Array, r: Array) -> Array:
        return jnp.maximum(jnp.minimum(p, q), jnp.minimum(jnp.maximum(p, q), r))

    def neighbours(columns: Array) -> list[Array]:
        return [columns[:, at : at + WIDTH] for at in range(3)]

    rows = [image[at : at + HEIGHT] for at in range(3)]
    low, mid, high = (neighbours(pick(*rows)) for pick in (least, middle, greatest))
    return middle(greatest(*low), middle(*mid), least(*high))


def conv3x3(image: Array, weights: Array) -> Array:
    image, weights = image.astype(jnp.int32), weights.astype(jnp.int32)
    total = sum(image[i : i + HEIGHT, j : j + WIDTH] * weights[i, j] for i in range(3) for j in range(3))
    return jnp.clip(total >> 4, 0, 255).astype(jnp.uint8)


def matmul(a: Array, b: Array) -> Array:
    return a.astype(jnp.int32) @ b.astype(jnp.int32)


def window(size: int) -> list[tuple[int, int]]:
    return [(HEIGHT + size - 1, PITCH), (3, 3)]


# Each with the shapes of its operands, which are of unsigned and of signed bytes.
KERNELS: dict[str, tuple[Callable[[Array, Array], Array], list[tuple[int, int]]]] = {
    "gaussian5x5": (gaussian5x5, window(5)),
    "gaussian7x7": (gaussian7x7, window(7)),
    "sobel3x3": (sobel3x3, window(3)),
    "dilate3x3": (dilate3x3, window(3)),
    "median3x3": (median3x3, window(3)),
    "conv3x3": (conv3x3, window(3)),
    "matmul": (matmul, [(MATRIX, MATRIX)] * 2),
}
