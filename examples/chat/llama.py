"""A language model of the Llama family, written in JAX and compiled once for prompts and for single tokens."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import ropt
from jax import lax
from matrices import Matrix, floats, stored
from safetensors.numpy import load_file

Config = dict[str, Any]
Weights = dict[str, Matrix]
# The keys and then the values of each layer, each as [heads, capacity, width of a head].
Cache = list[jax.Array]
# What the code is tuned for: the new tokens, all tokens, and the rows of logits.
TYPICAL_SIZES = {"t": 128, "n": 256, "r": 1}


def head_width(config: Config) -> int:
    return config["hidden_size"] // config["num_attention_heads"]


def step(
    config: Config, weights: Weights, cache: Cache, tokens: jax.Array, positions: jax.Array, wanted: jax.Array
) -> tuple[Cache, jax.Array]:
    """Appends tokens to the cache, and gives the logits that follow those of them that `wanted` indexes.

    `positions` counts all tokens so far, the new ones too. So its size tells how much of the cache is in use.
    """
    (count,), (length,), cache = tokens.shape, positions.shape, list(cache)
    heads, width, own = config["num_key_value_heads"], head_width(config), positions[length - count :]
    base = config.get("rope_parameters", config)["rope_theta"]
    angles = own[:, None, None, None] * np.float32(base) ** -np.arange(0, 1, 2 / width, dtype=np.float32)
    cosines, sines = jnp.cos(angles), jnp.sin(angles) * np.array([[-1], [1]], np.float32)

    def dense(x: jax.Array, name: str) -> jax.Array:
        return x @ floats(weights[f"{name}.weight"]).T

    def norm(x: jax.Array, name: str) -> jax.Array:
        return (
            x * lax.rsqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * floats(weights[f"{name}.weight"])
        )

    def rotated(x: jax.Array) -> jax.Array:
        halves = x.reshape(count, -1, 2, width // 2)
        return halves * cosines + jnp.flip(halves, 2) * sines

    def store(slot: int, rows: jax.Array) -> None:
        rows = rows.reshape(count, heads, width).swapaxes(0, 1)
        cache[slot] = lax.dynamic_update_slice_in_dim(cache[slot], rows, length - count, 1)

    x = floats(jax.tree.map(lambda array: array[tokens], weights["model.embed_tokens.weight"]))
    for layer in range(config["num_hidden_layers"]):
        name = f"model.layers.{layer}"
        normed = norm(x, f"{name}.input_layernorm")
        q, k, v = (dense(normed, f"{name}.self_attn.{part}_proj") for part in "qkv")
        store(2 * layer, rotated(k))
        store(2 * layer + 1, v)
        keys, values = (part[:, :length] for part in cache[2 * layer : 2 * layer + 2])
        # Several heads of queries share one of keys and values.
        scores = jnp.einsum("thgd,hnd->htgn", rotated(q).reshape(count, heads, -1, width), keys) * width**-0.5
        shares = jax.nn.softmax(jnp.where(positions <= own[:, None, None], scores, -jnp.inf))
        x += dense(jnp.einsum("htgn,hnd->thgd", shares, values).reshape(x.shape), f"{name}.self_attn.o_proj")
        normed = norm(x, f"{name}.post_attention_layernorm")
        gate, up = (dense(normed, f"{name}.mlp.{part}_proj") for part in ("gate", "up"))
        x += dense(jax.nn.silu(gate) * up, f"{name}.mlp.down_proj")
    return cache, dense(
        norm(x[wanted], "model.norm"), "lm_head" if "lm_head.weight" in weights else "model.embed_tokens"
    )


class Llama:
    """A model with its cache. `folder` has its config.json and model.safetensors, and `kind` is the weights' type."""

    def __init__(self, folder: Path, kind: str, capacity: int = 2048) -> None:
        config = json.loads((folder / "config.json").read_text())
        weights = {
            name: stored(array, kind if array.ndim == 2 else "f32")
            for name, array in load_file(folder / "model.safetensors").items()
        }
        shape = (config["num_key_value_heads"], capacity, head_width(config))
        self.cache = [np.zeros(shape, np.float32) for _ in range(2 * config["num_hidden_layers"])]
        self.capacity, self.length = capacity, 0

        sizes = jax.export.symbolic_shape("t, n, r", constraints=["t <= n", f"n <= {capacity}"])
        compiled = jax.jit(partial(step, config), donate_argnums=1)
        program = jax.export.export(compiled)(
            weights, self.cache, *(jax.ShapeDtypeStruct((it,), np.int32) for it in sizes)
        )
        ranges = {name: f"1..{capacity}~{min(typical, capacity)}" for name, typical in TYPICAL_SIZES.items()}
        model = ropt.load(program.mlir_module().encode(), weights=["weights*"], sizes=ranges)
        self.model = model.bind(*jax.tree.leaves(weights))

    def append(self, tokens: Sequence[int], rows: int = 1) -> np.ndarray:
        """The logits that follow each of the last `rows` of these tokens."""
        count = len(tokens)
        positions = np.arange(self.length + count, dtype=np.int32)
        (logits,) = self.model.update(
            *self.cache, np.array(tokens, np.int32), positions, positions[count - rows : count]
        )
        self.length += count
        return logits
