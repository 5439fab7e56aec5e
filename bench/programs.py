"""Pieces of models and of image pipelines."""

import jax
import jax.numpy as jnp
import numpy as np
from case import Case
from jax import Array, lax


def rms_norm(x: Array, gain: Array) -> Array:
    return gain * x * lax.rsqrt(jnp.square(x).mean(axis=1, keepdims=True) + 1e-6)


def gated_mlp(x: Array, gate: Array, up: Array, down: Array) -> Array:
    return (jax.nn.silu(x @ gate) * (x @ up)) @ down


def causal_attention(queries: Array, keys: Array, values: Array) -> Array:
    return jax.nn.dot_product_attention(queries, keys, values, is_causal=True)


def lstm_cell(x: Array, hidden: Array, memory: Array, weights: Array) -> Array:
    keep, admit, emit, new = jnp.split(jnp.hstack([x, hidden]) @ weights, 4, axis=1)
    memory = jax.nn.sigmoid(keep) * memory + jax.nn.sigmoid(admit) * jnp.tanh(new)
    return jax.nn.sigmoid(emit) * jnp.tanh(memory)


def cross_entropy(logits: Array, targets: Array) -> Array:
    return jax.nn.logsumexp(logits, axis=1) - (logits * targets).sum(axis=1)


def inverted_residual(x: Array, widen: Array, spatial: Array, narrow: Array) -> Array:
    wide, layout = jax.nn.relu6(x @ widen), ("NHWC", "HWIO", "NHWC")
    filtered = lax.conv_general_dilated(wide, spatial, (1, 1), "SAME", None, None, layout, wide.shape[-1])
    return x + jax.nn.relu6(filtered) @ narrow


def batch_norm(x: Array) -> Array:
    return (x - x.mean((0, 1, 2))) / jnp.sqrt(x.var((0, 1, 2)) + 1e-3)


def nearest_distance(points: Array, centres: Array) -> Array:
    return jnp.square(points[:, None] - centres).sum(axis=2).min(axis=1)


def heat_steps(grid: Array) -> Array:
    for _ in range(3):
        edged = jnp.pad(grid, 1)
        grid = 0.6 * grid + 0.1 * (edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:])
    return grid


def box_sum(image: Array, side: int) -> Array:
    rows, columns = (size - side + 1 for size in image.shape)
    tall = sum((image[at : at + rows] for at in range(1, side)), image[:rows])
    return sum((tall[:, at : at + columns] for at in range(1, side)), tall[:, :columns])


def harris_corners(image: Array) -> Array:
    dx, dy = image[1:-1, 2:] - image[1:-1, :-2], image[2:, 1:-1] - image[:-2, 1:-1]
    xx, xy, yy = (box_sum(product, 3) for product in (dx * dx, dx * dy, dy * dy))
    return xx * yy - xy * xy - 0.04 * jnp.square(xx + yy)


def box_blur(image: Array) -> Array:
    return ((box_sum(image.astype("i4"), 4) + 8) // 16).astype("u1")


def sharpen(image: Array) -> Array:
    wide = image.astype("i4")
    return jnp.clip(10 * wide[1:-1, 1:-1] - box_sum(wide, 3), 0, 255).astype("u1")


def blend(front: Array, back: Array, alpha: Array) -> Array:
    weight = alpha.astype("i4")
    return ((front * weight + back * (255 - weight) + 128) >> 8).astype("u1")


def luma(image: Array) -> Array:
    red, green, blue = (image[..., channel].astype("i4") for channel in range(3))
    return ((77 * red + 150 * green + 29 * blue) >> 8).astype("u1")


def frame_difference(before: Array, after: Array) -> Array:
    return jnp.abs(after.astype("i4") - before).sum(axis=1)


def quantized_layer(x: Array, weights: Array) -> Array:
    return jnp.clip(x.astype("i4") @ weights.astype("i4") >> 9, -128, 127).astype("i1")


FLOATS = {
    "rms_norm": Case(rms_norm, [(1500, 1280), (1280,)]),
    "gated_mlp": Case(gated_mlp, [(96, 576), (576, 1536), (576, 1536), (1536, 576)]),
    "causal_attention": Case(causal_attention, [(2, 300, 8, 80)] * 3),
    "lstm_cell": Case(lstm_cell, [(48, 200), (48, 400), (48, 400), (600, 1600)]),
    "cross_entropy": Case(cross_entropy, [(200, 10007)] * 2),
    "inverted_residual": Case(inverted_residual, [(2, 40, 40, 32), (32, 192), (3, 3, 1, 192), (192, 32)]),
    "batch_norm": Case(batch_norm, [(16, 45, 45, 80)]),
    "nearest_distance": Case(nearest_distance, [(5000, 24), (100, 24)]),
    "gram_matrix": Case(lambda x: x.T @ x, [(3000, 320)], blas=lambda x, out: np.matmul(x.T, x, out=out)),
    "heat_steps": Case(heat_steps, [(1500, 1500)]),
    "harris_corners": Case(harris_corners, [(1200, 1600)]),
}
BYTES = {
    "box_blur": Case(box_blur, [(720, 1280)], "uint8"),
    "sharpen": Case(sharpen, [(750, 1001)], "uint8"),
    "blend": Case(blend, [(720, 1280)] * 3, "uint8"),
    "luma": Case(luma, [(480, 640, 3)], "uint8"),
    "frame_difference": Case(frame_difference, [(720, 1280)] * 2, "uint8"),
    "quantized_layer": Case(quantized_layer, [(100, 384), (384, 640)], "int8"),
}
