"""The kernels that ropt is measured on, written in JAX. Weights are arguments for every contender."""

from collections.abc import Callable
from dataclasses import dataclass
from math import comb

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

DTYPES: dict[str, type] = {"f32": np.float32, "f16": np.float16, "u8": np.uint8, "s8": np.int8}


@dataclass(frozen=True)
class Workload:
    name: str
    fn: Callable
    signature: str  # "f32[2,784] f32[784,2]"
    flags: tuple[str, ...] = ()  # extra ropt flags; such rows stay out of the geometric mean
    numpy: Callable | None = None  # the same through OpenBLAS, with an `out` argument

    def specs(self) -> list[jax.ShapeDtypeStruct]:
        parts = (arg.rstrip("]").split("[") for arg in self.signature.split())
        return [jax.ShapeDtypeStruct(tuple(map(int, dims.split(","))), DTYPES[ty]) for ty, dims in parts]

    def inputs(self, seed: int) -> list[np.ndarray]:
        rng = np.random.default_rng(seed)

        def draw(spec: jax.ShapeDtypeStruct) -> np.ndarray:
            if np.issubdtype(spec.dtype, np.integer):
                limits = np.iinfo(spec.dtype)
                return rng.integers(limits.min, limits.max, spec.shape, spec.dtype, endpoint=True)
            return (rng.standard_normal(spec.shape, np.float32) * 0.1).astype(spec.dtype)

        return [draw(spec) for spec in self.specs()]

    def lowered(self) -> jax.stages.Lowered:
        return jax.jit(self.fn).lower(*self.specs())

    def hlo(self) -> str:
        return self.lowered().as_text("hlo")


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


def mnist_cnn(x: Array, *weights: Array) -> Array:
    w1, b1, w2, b2, w3, b3, w4, b4 = weights
    x = max_pool(jax.nn.relu(conv(x, w1) + b1))
    x = max_pool(jax.nn.relu(conv(x, w2) + b2))
    return jax.nn.log_softmax(jax.nn.relu(x.reshape(x.shape[0], -1) @ w3 + b3) @ w4 + b4)


def resnet_block(x: Array, w1: Array, b1: Array, w2: Array, b2: Array) -> Array:
    return jax.nn.relu(x + conv(jax.nn.relu(conv(x, w1) + b1), w2) + b2)


def separable(image: Array, taps: list) -> Array:
    """Filters the first two axes with the same taps; the outside of the image is zero."""
    for axis in (1, 0):
        size, padding = image.shape[axis], [(0, 0)] * image.ndim
        padding[axis] = (len(taps) // 2,) * 2
        padded = jnp.pad(image, padding)
        first, *rest = (tap * lax.slice_in_dim(padded, i, i + size, axis=axis) for i, tap in enumerate(taps))
        image = sum(rest, first)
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


def transformer_signature(tokens: int, d: int) -> str:
    return (
        f"f32[{tokens},{d}] f32[{d}] f32[{d}] f32[{d},{3 * d}] f32[{d},{d}] f32[{d}] f32[{d}] "
        f"f32[{d},{4 * d}] f32[{4 * d}] f32[{4 * d},{d}] f32[{d}]"
    )


MNIST = "f32[32,28,28,1] f32[5,5,1,32] f32[32] f32[5,5,32,64] f32[64] f32[3136,1024] f32[1024] f32[1024,10] f32[10]"

KERNELS = [
    Workload("conv5x5_bias", lambda x, w, b: conv(x, w) + b, "f32[1,28,28,1] f32[5,5,1,32] f32[32]"),
    Workload("dot_2x784x2", jnp.matmul, "f32[2,784] f32[784,2]", numpy=np.matmul),
    Workload("matmul_256", jnp.matmul, "f32[256,256] f32[256,256]", numpy=np.matmul),
    Workload("matmul_1024", jnp.matmul, "f32[1024,1024] f32[1024,1024]", numpy=np.matmul),
    Workload("matmul_odd", jnp.matmul, "f32[1001,333] f32[333,777]", numpy=np.matmul),
    Workload("matvec", jnp.matmul, "f32[4096,4096] f32[4096]", numpy=np.matmul),
    Workload("batch_matmul", jnp.matmul, "f32[48,128,64] f32[48,64,128]", numpy=np.matmul),
    Workload("matmul_i8", matmul_i8, "s8[512,1024] s8[1024,512]"),
    Workload("conv3x3", conv, "f32[1,56,56,64] f32[3,3,64,64]"),
    Workload("depthwise3x3", lambda x, w: conv(x, w, groups=96), "f32[1,112,112,96] f32[3,3,1,96]"),
    Workload("row_sum", lambda x: x.sum(1), "f32[4096,4096]"),
    Workload("column_sum", lambda x: x.sum(0), "f32[4096,4096]"),
    Workload("batched_row_sum", lambda x: x.sum((0, 2)), "f32[8,100,9000]"),
    Workload("sum_and_max", lambda x: (x.sum(2), x.max(2)), "f32[64,32,2048]"),
    Workload("transpose", lambda x: x.T, "f32[2048,2048]"),
    Workload("softmax", jax.nn.softmax, "f32[2048,1024]"),
    Workload("layer_norm", layer_norm, "f32[2048,768] f32[768] f32[768]"),
    Workload("attention", attention, "f32[12,512,64] f32[12,512,64] f32[12,512,64]"),
    Workload("gaussian11_u8", gaussian_u8, "u8[1080,1920]"),
    Workload("unsharp_mask", unsharp_mask, "f32[1080,1920,4]"),
    Workload("grayscale", grayscale, "f32[1080,1920,4]"),
    Workload("mnist_cnn", mnist_cnn, MNIST),
    Workload("resnet_block", resnet_block, "f32[1,28,28,128] f32[3,3,128,128] f32[128] f32[3,3,128,128] f32[128]"),
    Workload("transformer_block", transformer_block, transformer_signature(128, 768)),
    Workload("matrix_chain", lambda a, b, c: a @ b @ c, "f32[1024,512] f32[512,1024] f32[1024,8]", ("--fast-math",)),
    Workload(
        "low_rank_update",
        lambda x, w, a, b: x @ (w + a @ b),
        "f32[8,1024] f32[1024,1024] f32[1024,16] f32[16,1024]",
        ("--fast-math",),
    ),
]
