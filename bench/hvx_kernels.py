"""Seven kernels as a user would write them in JAX: in 32-bit arithmetic, and with no schedule.

Each takes bytes and signed weights, which most ignore. An image kernel has no border rule: with a window of k by k,
out[y, x] reads image[y:y+k, x:x+k], and the caller supplies the further rows and columns.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

VECTOR_BYTES = 128
WIDTH, HEIGHT = 1920, 1080
MATRIX_SIZE = 256
BINOMIAL5, BINOMIAL7 = (1, 4, 6, 4, 1), (1, 6, 15, 20, 15, 6, 1)
Taps = tuple[int, ...]


def correlate(image: Array, taps: Taps, axis: int) -> Array:
    size = image.shape[axis] - len(taps) + 1
    return jnp.asarray(sum(tap * lax.slice_in_dim(image, i, i + size, axis=axis) for i, tap in enumerate(taps) if tap))


def separable(image: Array, vertical: Taps, horizontal: Taps) -> Array:
    wide = image[:, : WIDTH + len(horizontal) - 1].astype(jnp.int32)
    return correlate(correlate(wide, vertical, 0), horizontal, 1)


def gaussian(taps: Taps, shift: int) -> Callable:
    return lambda image, _: (separable(image, taps, taps) >> shift).astype(jnp.uint8)


def sobel(image: Array, _: Array) -> Array:
    across, down = separable(image, (1, 2, 1), (-1, 0, 1)), separable(image, (-1, 0, 1), (1, 2, 1))
    return jnp.minimum(abs(across) + abs(down), 255).astype(jnp.uint8)


def dilate(image: Array, _: Array) -> Array:
    return lax.reduce_window(image[:, : WIDTH + 2], np.uint8(0), lax.max, (3, 3), (1, 1), "VALID")


def median(image: Array, _: Array) -> Array:
    def low(p: Array, q: Array, r: Array) -> Array:
        return jnp.minimum(jnp.minimum(p, q), r)

    def high(p: Array, q: Array, r: Array) -> Array:
        return jnp.maximum(jnp.maximum(p, q), r)

    def middle(p: Array, q: Array, r: Array) -> Array:
        return jnp.maximum(jnp.minimum(p, q), jnp.minimum(jnp.maximum(p, q), r))

    def across(choose: Callable, columns: Array) -> Array:
        return choose(*(columns[:, j : j + WIDTH] for j in range(3)))

    rows = [image[i : i + HEIGHT] for i in range(3)]
    return middle(across(high, low(*rows)), across(middle, middle(*rows)), across(low, high(*rows)))


def convolve(image: Array, weights: Array) -> Array:
    image, weights = image.astype(jnp.int32), weights.astype(jnp.int32)
    total = sum(image[i : i + HEIGHT, j : j + WIDTH] * weights[i, j] for i in range(3) for j in range(3))
    return jnp.clip(total >> 4, 0, 255).astype(jnp.uint8)


class Kernel(NamedTuple):
    function: Callable
    # The side of the window, or None for the matmul.
    window: int | None

    def operands(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Random, saturating and smooth ones. Each row of an image starts on a vector."""
        rng, square = np.random.default_rng(0), (MATRIX_SIZE, MATRIX_SIZE)
        left, right = ((HEIGHT + self.window - 1, WIDTH + VECTOR_BYTES), (3, 3)) if self.window else (square, square)
        for image, weights in [
            (rng.integers(0, 256, left), rng.integers(-128, 128, right)),
            (255 * (rng.random(left) < 0.9), rng.choice([-128, 127], right)),
            (rng.integers(100, 140, left), rng.integers(-2, 6, right)),
        ]:
            yield image.astype(np.uint8), weights.astype(np.int8)


KERNELS = {
    "gaussian5x5": Kernel(gaussian(BINOMIAL5, 8), 5),
    "gaussian7x7": Kernel(gaussian(BINOMIAL7, 12), 7),
    "sobel3x3": Kernel(sobel, 3),
    "dilate3x3": Kernel(dilate, 3),
    "median3x3": Kernel(median, 3),
    "conv3x3": Kernel(convolve, 3),
    "matmul": Kernel(lambda a, b: a.astype(jnp.int32) @ b.astype(jnp.int32), None),
}
