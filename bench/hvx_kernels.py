"""Fifteen kernels as a user would write them in JAX: in 32-bit arithmetic, and with no schedule.

Each takes bytes and signed weights, which many ignore. A kernel has no border rule: with a window of k by k,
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
# A layer's result has this many pixels on each side, and this many channels.
SIDE, CHANNELS = 28, 128
# A sum stands for `sum * MULTIPLIER / 2**SHIFT`, above the zero point.
MULTIPLIER, SHIFT, ZERO_POINT = 25, 14, 128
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


def interleave(planes: Array, _: Array) -> Array:
    return jnp.moveaxis(planes, 0, -1)


def look_up(image: Array, table: Array) -> Array:
    return table[0].astype(jnp.uint8)[image]


def halve(image: Array, _: Array) -> Array:
    wide = image.astype(jnp.int32)
    return ((wide[::2, ::2] + wide[::2, 1::2] + wide[1::2, ::2] + wide[1::2, 1::2] + 2) >> 2).astype(jnp.uint8)


def double(image: Array, _: Array) -> Array:
    """Bilinear: each pixel lies a quarter of the way from one sample to the next."""

    def along(x: Array, axis: int) -> Array:
        pair = jnp.stack([correlate(x, (3, 1), axis), correlate(x, (1, 3), axis)], axis + 1)
        return lax.collapse(pair, axis, axis + 2)

    return ((along(along(image[:, : WIDTH + 1].astype(jnp.int32), 0), 1) + 8) >> 4).astype(jnp.uint8)


def requantize(sums: Array) -> Array:
    return jnp.clip(((sums * MULTIPLIER + (1 << SHIFT - 1)) >> SHIFT) + ZERO_POINT, 0, 255).astype(jnp.uint8)


def layer(groups: int) -> Callable:
    def function(image: Array, filters: Array) -> Array:
        operands, labels = (image[None].astype(jnp.int32), filters.astype(jnp.int32)), ("NHWC", "HWIO", "NHWC")
        return requantize(lax.conv_general_dilated(*operands, (1, 1), "VALID", None, None, labels, groups)[0])

    return function


def average_pool(image: Array, _: Array) -> Array:
    sums = lax.reduce_window(image.astype(jnp.int32), 0, lax.add, (3, 3, 1), (2, 2, 1), "VALID")
    return ((sums * (2**16 // 9 + 1) + 2**15) >> 16).astype(jnp.uint8)


class Kernel(NamedTuple):
    function: Callable
    bytes_shape: tuple[int, ...]
    weights_shape: tuple[int, ...] = (3, 3)

    def operands(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Random, saturating and smooth ones."""
        rng, left, right = np.random.default_rng(0), self.bytes_shape, self.weights_shape
        for image, weights in [
            (rng.integers(0, 256, left), rng.integers(-128, 128, right)),
            (255 * (rng.random(left) < 0.9), rng.choice([-128, 127], right)),
            (rng.integers(100, 140, left), rng.integers(-2, 6, right)),
        ]:
            yield image.astype(np.uint8), weights.astype(np.int8)


def with_border(window: int) -> tuple[int, int]:
    """Each row of an image starts on a vector."""
    return HEIGHT + window - 1, WIDTH + VECTOR_BYTES


SQUARE, FEATURES = (MATRIX_SIZE, MATRIX_SIZE), (SIDE + 2, SIDE + 2, CHANNELS)
KERNELS = {
    "gaussian5x5": Kernel(gaussian(BINOMIAL5, 8), with_border(5)),
    "gaussian7x7": Kernel(gaussian(BINOMIAL7, 12), with_border(7)),
    "sobel3x3": Kernel(sobel, with_border(3)),
    "dilate3x3": Kernel(dilate, with_border(3)),
    "median3x3": Kernel(median, with_border(3)),
    "conv3x3": Kernel(convolve, with_border(3)),
    "matmul": Kernel(lambda a, b: a.astype(jnp.int32) @ b.astype(jnp.int32), SQUARE, SQUARE),
    "transpose": Kernel(lambda image, _: image.T, (1024, WIDTH)),
    "interleave": Kernel(interleave, (4, HEIGHT, WIDTH)),
    "look_up": Kernel(look_up, (HEIGHT, WIDTH), (1, 256)),
    "halve": Kernel(halve, (HEIGHT, 2048)),
    "double": Kernel(double, with_border(2)),
    "conv_layer": Kernel(layer(1), FEATURES, (3, 3, CHANNELS, CHANNELS)),
    "depthwise_layer": Kernel(layer(CHANNELS), FEATURES, (3, 3, 1, CHANNELS)),
    "average_pool": Kernel(average_pool, (4 * SIDE + 1, 4 * SIDE + 1, CHANNELS)),
}
