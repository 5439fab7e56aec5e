#!/usr/bin/env python3
"""Predicts the next word of a text with DistilGPT-2, compiled by ropt."""

from collections.abc import Callable

import export
import jax
import jax.numpy as jnp
import numpy as np
from export import Weights
from huggingface_hub import hf_hub_download
from jax import lax
from tokenizers import CompiledTokenizer, Tokenizer

REPOSITORY = "distilbert/distilgpt2"
LAYERS, HEADS, TOKENS = 6, 12, 128
PROMPT = "The Eiffel Tower stands in the middle of"
# From the number of a layer, and its queries, keys and values.
Attention = Callable[[int, jax.Array, jax.Array, jax.Array], jax.Array]


def load_weights() -> Weights:
    """The published weights, without the causal masks that are stored among them."""
    published = export.published_weights(REPOSITORY)
    return {
        name.removeprefix("transformer."): array for name, array in published.items() if not name.endswith(".attn.bias")
    }


def norm(weights: Weights, x: jax.Array, name: str) -> jax.Array:
    centred = x - x.mean(-1, keepdims=True)
    scaled = centred * lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
    return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def layers(weights: Weights, x: jax.Array, attend: Attention) -> jax.Array:
    def dense(x: jax.Array, name: str) -> jax.Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    for layer in range(LAYERS):
        name = f"h.{layer}"
        parts = jnp.split(dense(norm(weights, x, f"{name}.ln_1"), f"{name}.attn.c_attn"), 3, axis=-1)
        q, k, v = (part.reshape(x.shape[0], HEADS, -1) for part in parts)
        x += dense(attend(layer, q, k, v).reshape(x.shape), f"{name}.attn.c_proj")
        x += dense(jax.nn.gelu(dense(norm(weights, x, f"{name}.ln_2"), f"{name}.mlp.c_fc")), f"{name}.mlp.c_proj")
    return x


def logits(weights: Weights, x: jax.Array) -> jax.Array:
    return norm(weights, x, "ln_f") @ weights["wte.weight"].T


def distilgpt2(weights: Weights, tokens: jax.Array) -> jax.Array:
    def attend(_: int, q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
        scores = jnp.einsum("qhd,khd->hqk", q, k) / q.shape[-1] ** 0.5
        scores = jnp.where(jnp.tri(len(q), dtype=bool), scores, -jnp.inf)
        return jnp.einsum("hqk,khd->qhd", jax.nn.softmax(scores), v)

    x = jnp.asarray(weights["wte.weight"])[tokens] + weights["wpe.weight"][: len(tokens)]
    return logits(weights, layers(weights, x, attend))


def load_tokenizer() -> CompiledTokenizer:
    return Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()


def load_input(prompt: str = PROMPT) -> np.ndarray:
    """Shapes are static, so the text is padded. No token sees those after it, so the padding changes nothing."""
    tokens = np.array(load_tokenizer().encode(prompt).ids, np.int32)
    return np.pad(tokens, (0, TOKENS - tokens.size))


def main() -> None:
    parser = export.parser(__doc__)
    parser.add_argument("--prompt", default=PROMPT)
    args = parser.parse_args()
    tokenizer = load_tokenizer()
    length = len(tokenizer.encode(args.prompt).ids)
    if not 0 < length <= TOKENS:
        parser.error(f"the prompt must have 1 to {TOKENS} tokens, not {length}")
    last = export.run(distilgpt2, load_weights(), load_input(args.prompt), args)[length - 1]
    for token in np.argsort(-last)[:5]:
        print(f"{jax.nn.softmax(last)[token]:6.1%}  {args.prompt}{tokenizer.decode([int(token)])}")


if __name__ == "__main__":
    main()
