#!/usr/bin/env python3
"""Predicts the next word of a text with DistilGPT-2, compiled by ropt."""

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


def load_weights() -> Weights:
    """The published weights, without the causal masks that are stored among them."""
    published = export.published_weights(REPOSITORY)
    return {
        name.removeprefix("transformer."): array for name, array in published.items() if not name.endswith(".attn.bias")
    }


def distilgpt2(weights: Weights, tokens: jax.Array) -> jax.Array:
    def norm(x: jax.Array, name: str) -> jax.Array:
        centred = x - x.mean(-1, keepdims=True)
        scaled = centred * lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
        return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def dense(x: jax.Array, name: str) -> jax.Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def attention(x: jax.Array, name: str) -> jax.Array:
        q, k, v = (part.reshape(len(x), HEADS, -1) for part in jnp.split(dense(x, f"{name}.c_attn"), 3, axis=-1))
        scores = jnp.einsum("qhd,khd->hqk", q, k) / q.shape[-1] ** 0.5
        scores = jnp.where(jnp.tri(len(x), dtype=bool), scores, -jnp.inf)
        return dense(jnp.einsum("hqk,khd->qhd", jax.nn.softmax(scores), v).reshape(x.shape), f"{name}.c_proj")

    x = jnp.asarray(weights["wte.weight"])[tokens] + weights["wpe.weight"][: len(tokens)]
    for name in (f"h.{layer}" for layer in range(LAYERS)):
        x += attention(norm(x, f"{name}.ln_1"), f"{name}.attn")
        x += dense(jax.nn.gelu(dense(norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc")), f"{name}.mlp.c_proj")
    return norm(x, "ln_f") @ weights["wte.weight"].T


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
    logits = export.run(distilgpt2, load_weights(), load_input(args.prompt), args)[length - 1]
    for token in np.argsort(-logits)[:5]:
        print(f"{jax.nn.softmax(logits)[token]:6.1%}  {args.prompt}{tokenizer.decode([int(token)])}")


if __name__ == "__main__":
    main()
