"""The dense kernels behind the README's figures. Weights are arguments, for ropt and for its peers."""

from collections.abc import Sequence
from math import comb

import jax
import jax.numpy as jnp
import numpy as np
from case import Case, Shape
from jax import Array, lax


def conv(x: Array, w: Array, stride: int = 1, groups: int = 1) -> Array:
    return lax.conv_general_dilated(
        x, w, (stride, stride), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"), feature_group_count=groups
    )


def max_pool(x: Array) -> Array:
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def matmul_i8(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, preferred_element_type=jnp.int32)


def layer_norm(x: Array, gain: Array, bias: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain + bias


def attention(q: Array, k: Array, v: Array) -> Array:
    scores = jnp.einsum("hqd,hkd->hqk", q, k) / q.shape[-1] ** 0.5
    return jnp.einsum("hqk,hkd->hqd", jax.nn.softmax(scores), v)


def mlp(x: Array, w1: Array, b1: Array, w2: Array, b2: Array) -> Array:
    return jax.nn.gelu(x @ w1 + b1) @ w2 + b2


def transformer_block(x: Array, *weights: Array) -> Array:
    g1, b1, qkv, proj, g2, b2, w1, c1, w2, c2 = weights
    tokens, width = x.shape
    q, k, v = (layer_norm(x, g1, b1) @ qkv).reshape(tokens, 3, -1, 64).transpose(1, 2, 0, 3)
    x = x + attention(q, k, v).transpose(1, 0, 2).reshape(tokens, width) @ proj
    return x + mlp(layer_norm(x, g2, b2), w1, c1, w2, c2)


def mnist_cnn(
    x: Array, w1: Array, b1: Array, w2: Array, b2: Array, w3: Array, b3: Array, w4: Array, b4: Array
) -> Array:
    x = max_pool(jax.nn.relu(conv(x, w1) + b1))
    x = max_pool(jax.nn.relu(conv(x, w2) + b2))
    return jax.nn.log_softmax(jax.nn.relu(x.reshape(x.shape[0], -1) @ w3 + b3) @ w4 + b4)


def resnet_block(x: Array, w1: Array, b1: Array, w2: Array, b2: Array) -> Array:
    return jax.nn.relu(x + conv(jax.nn.relu(conv(x, w1) + b1), w2) + b2)


def separable(image: Array, taps: Sequence[float]) -> Array:
    """Filters the first two axes with the same taps; the outside of the image is zero."""
    for axis in (1, 0):
        size, padding = image.shape[axis], [(0, 0)] * image.ndim
        padding[axis] = (len(taps) // 2,) * 2
        padded = jnp.pad(image, padding)
        image = jnp.asarray(sum(tap * lax.slice_in_dim(padded, i, i + size, axis=axis) for i, tap in enumerate(taps)))
    return image


def binomial(count: int) -> list[int]:
    return [comb(count - 1, i) for i in range(count)]


def gaussian_u8(image: Array, count: int = 11) -> Array:
    total = separable(image.astype(jnp.uint32), binomial(count))
    return (total >> 2 * (count - 1)).astype(jnp.uint8)


def blur(image: Array, count: int = 9) -> Array:
    return separable(image, [tap / 2 ** (count - 1) for tap in binomial(count)])


def unsharp_mask(image: Array, count: int = 9) -> Array:
    detail = image - blur(image, count)
    return jnp.where(jnp.abs(2 * detail) < 1e-6, image, image + 1.5 * detail)


def grayscale(image: Array) -> Array:
    return 0.2126 * image[..., 0] + 0.7152 * image[..., 1] + 0.0722 * image[..., 2]


def transformer_shapes(tokens: int, width: int) -> list[Shape]:
    norm, hidden = [(width,), (width,)], 4 * width
    mlp_shapes = [(width, hidden), (hidden,), (hidden, width), (width,)]
    return [(tokens, width), *norm, (width, 3 * width), (width, width), *norm, *mlp_shapes]


def matmul(left: Shape, right: Shape) -> Case:
    return Case(jnp.matmul, [left, right], blas=np.matmul)


MNIST: list[Shape] = [(32, 28, 28, 1), (5, 5, 1, 32), (32,), (5, 5, 32, 64), (64,)]
MNIST += [(3136, 1024), (1024,), (1024, 10), (10,)]
FAST_MATH = ("--fast-math",)

CPU = {
    "conv5x5_bias": Case(lambda x, w, b: conv(x, w) + b, [(1, 28, 28, 1), (5, 5, 1, 32), (32,)]),
    "dot_2x784x2": matmul((2, 784), (784, 2)),
    "matmul_256": matmul((256, 256), (256, 256)),
    "matmul_1024": matmul((1024, 1024), (1024, 1024)),
    "matmul_odd": matmul((1001, 333), (333, 777)),
    "matvec": matmul((4096, 4096), (4096,)),
    "batch_matmul": matmul((48, 128, 64), (48, 64, 128)),
    "matmul_i8": Case(matmul_i8, [(512, 1024), (1024, 512)], "int8"),
    "conv3x3": Case(conv, [(1, 56, 56, 64), (3, 3, 64, 64)]),
    "depthwise3x3": Case(lambda x, w: conv(x, w, groups=96), [(1, 112, 112, 96), (3, 3, 1, 96)]),
    "row_sum": Case(lambda x: x.sum(1), [(4096, 4096)]),
    "column_sum": Case(lambda x: x.sum(0), [(4096, 4096)]),
    "batched_row_sum": Case(lambda x: x.sum((0, 2)), [(8, 100, 9000)]),
    "sum_and_max": Case(lambda x: (x.sum(2), x.max(2)), [(64, 32, 2048)]),
    "transpose": Case(lambda x: x.T, [(2048, 2048)]),
    "softmax": Case(jax.nn.softmax, [(2048, 1024)]),
    "layer_norm": Case(layer_norm, [(2048, 768), (768,), (768,)]),
    "attention": Case(attention, [(12, 512, 64)] * 3),
    "gaussian11_u8": Case(gaussian_u8, [(1080, 1920)], "uint8"),
    "unsharp_mask": Case(unsharp_mask, [(1080, 1920, 4)]),
    "grayscale": Case(grayscale, [(1080, 1920, 4)]),
    "mnist_cnn": Case(mnist_cnn, MNIST),
    "resnet_block": Case(resnet_block, [(1, 28, 28, 128), *[(3, 3, 128, 128), (128,)] * 2]),
    "transformer_block": Case(transformer_block, transformer_shapes(128, 768)),
    "matrix_chain": Case(lambda a, b, c: a @ b @ c, [(1024, 512), (512, 1024), (1024, 8)], flags=FAST_MATH),
    "low_rank_update": Case(
        lambda x, w, a, b: x @ (w + a @ b), [(8, 1024), (1024, 1024), (1024, 16), (16, 1024)], flags=FAST_MATH
    ),
}

GPU = {
    "row_sum": Case(lambda x: x.sum(2), [(100, 100, 9000)]),
    "long_row_sum": Case(lambda x: x.sum(2), [(10, 100, 90000)]),
    "batched_row_sum": Case(lambda x: x.sum((0, 2)), [(8, 100, 90000)]),
    "short_row_sum": Case(lambda x: x.sum(1), [(2_000_000, 32)]),
    "column_sum": Case(lambda x: x.sum(0), [(8192, 8192)]),
    "total_sum": Case(jnp.sum, [(2**26,)]),
    "sum_and_max": Case(lambda x: (x.sum(2), x.max(2)), [(1024, 32, 2048)]),
    "transpose": Case(lambda x: x.T, [(8192, 8192)]),
    "softmax": Case(jax.nn.softmax, [(16384, 4096)]),
    "layer_norm": Case(layer_norm, [(65536, 768), (768,), (768,)]),
    "gaussian11_u8": Case(gaussian_u8, [(8640, 15360)], "uint8"),
    "unsharp_mask": Case(unsharp_mask, [(4320, 7680, 4)]),
    "matmul_f16": Case(jnp.matmul, [(4096, 4096), (4096, 4096)], "float16"),
}
