#!/usr/bin/env python3
"""Classifies an image with ResNet-18, compiled by ropt."""

import export
import jax
import jax.numpy as jnp
import numpy as np
from export import Weights
from jax import lax
from PIL import Image, ImageOps

REPOSITORY = "timm/resnet18.a1_in1k"
SIZE = 224
MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


def load_weights() -> Weights:
    """The published weights, with the filters turned from OIHW to HWIO."""
    published = export.published_weights(REPOSITORY)
    return {
        name: np.ascontiguousarray(array.transpose(2, 3, 1, 0)) if array.ndim == 4 else array
        for name, array in published.items()
        if not name.endswith("num_batches_tracked")
    }


def resnet18(weights: Weights, images: jax.Array) -> jax.Array:
    def normalised_convolution(x: jax.Array, convolution: str, norm: str, stride: int = 1) -> jax.Array:
        filters = jnp.asarray(weights[f"{convolution}.weight"])
        padding = [(len(filters) // 2,) * 2] * 2
        x = lax.conv_general_dilated(x, filters, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))
        scale = weights[f"{norm}.weight"] * lax.rsqrt(weights[f"{norm}.running_var"] + 1e-5)
        return (x - weights[f"{norm}.running_mean"]) * scale + weights[f"{norm}.bias"]

    def block(x: jax.Array, name: str, stride: int) -> jax.Array:
        y = jax.nn.relu(normalised_convolution(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = normalised_convolution(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = normalised_convolution(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return jax.nn.relu(x + y)

    x = jax.nn.relu(normalised_convolution(images, "conv1", "bn1", 2))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0)))
    for layer, stride in enumerate((1, 2, 2, 2), start=1):
        x = block(block(x, f"layer{layer}.0", stride), f"layer{layer}.1", 1)
    return x.mean((1, 2)) @ weights["fc.weight"].T + weights["fc.bias"]


def load_input(path: str | None = None) -> np.ndarray:
    image = Image.open(path) if path else Image.effect_mandelbrot((SIZE, SIZE), (-2, -1.5, 1, 1.5), 100)
    pixels = np.asarray(ImageOps.fit(image.convert("RGB"), (SIZE, SIZE)), np.float32) / 255
    return ((pixels - MEAN) / DEVIATION)[None]


def main() -> None:
    parser = export.parser(__doc__)
    parser.add_argument("--image", help="a picture (default: a drawing of the Mandelbrot set)")
    args = parser.parse_args()
    (logits,) = export.run(resnet18, load_weights(), load_input(args.image), args)
    for label in np.argsort(-logits)[:5]:
        print(f"ImageNet class {label:3}: {jax.nn.softmax(logits)[label]:.1%}")


if __name__ == "__main__":
    main()
