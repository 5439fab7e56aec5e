#!/usr/bin/env python3
"""Generates text with DistilGPT-2 from a C program, through one library for the prompt and for decoding."""

import os
import struct
import subprocess
from collections.abc import Iterable
from pathlib import Path

import distilgpt2
import export
import jax
import jax.numpy as jnp
import numpy as np
from distilgpt2 import HEADS, LAYERS, PROMPT
from export import Weights
from jax import lax

HEAD_WIDTH, MAX_TOKENS = 64, 1024
# The keys and then the values of each layer.
Cache = list[jax.Array]


def step(weights: Weights, cache: Cache, tokens: jax.Array, position: jax.Array) -> tuple[Cache, jax.Array]:
    """Appends tokens to the `position` that the cache holds, and gives the logits of the next one."""
    count, capacity, cache = tokens.shape[0], cache[0].shape[1], list(cache)
    is_visible = jnp.arange(capacity) <= position + jnp.arange(count)[:, None]

    def attend(layer: int, q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
        for slot, rows in ((2 * layer, k), (2 * layer + 1, v)):
            cache[slot] = lax.dynamic_update_slice(cache[slot], rows.swapaxes(0, 1), (0, position, 0))
        scores = jnp.einsum("qhd,hkd->hqk", q, cache[2 * layer]) / HEAD_WIDTH**0.5
        return jnp.einsum("hqk,hkd->qhd", jax.nn.softmax(jnp.where(is_visible, scores, -jnp.inf)), cache[2 * layer + 1])

    x = weights["wte.weight"][tokens] + lax.dynamic_slice_in_dim(weights["wpe.weight"], position, count)
    return cache, distilgpt2.logits(weights, distilgpt2.layers(weights, x, attend)[-1])


def exported(weights: Weights) -> str:
    """StableHLO in which the number of tokens, `t`, and the cache's capacity, `s`, are open."""
    t, s = jax.export.symbolic_shape("t, s", constraints=["t <= s", f"t <= {MAX_TOKENS}"])
    cache = [jax.ShapeDtypeStruct((HEADS, s, HEAD_WIDTH), np.float32)] * (2 * LAYERS)
    tokens, position = jax.ShapeDtypeStruct((t,), np.int32), jax.ShapeDtypeStruct((), np.int32)
    return jax.export.export(jax.jit(step, donate_argnums=1))(weights, cache, tokens, position).mlir_module()


def generate_with_jax(weights: Weights, prompt: list[int], count: int) -> list[int]:
    """By the model that has no cache. No token sees those after it, so padding to one length changes nothing."""
    model, tokens = jax.jit(distilgpt2.distilgpt2), np.array(prompt + [0] * count, np.int32)
    weights = jax.device_put(weights)
    for position in range(len(prompt), len(tokens)):
        tokens[position] = model(weights, tokens)[position - 1].argmax()
    return tokens[len(prompt) :].tolist()


def write_records(path: Path, records: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        for record in records:
            file.write(struct.pack("<Q", len(record)) + record)


def main() -> None:
    parser = export.parser(__doc__)
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=24, help="how many to generate")
    args = parser.parse_args()
    tokenizer, weights, folder = distilgpt2.load_tokenizer(), distilgpt2.load_weights(), args.folder
    prompt = list(tokenizer.encode(args.prompt).ids)
    if not (prompt and args.tokens > 0 and len(prompt) + args.tokens <= MAX_TOKENS):
        parser.error(f"the prompt and the new text must each have a token, and at most {MAX_TOKENS} together")

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "step.mlir").write_text(exported(weights))
    write_records(folder / "weights.bin", (array.tobytes() for array in jax.tree.leaves(weights)))
    words = (tokenizer.decode([token]).encode() for token in range(len(weights["wte.weight"])))
    write_records(folder / "words.bin", words)

    sizes = ["--size", f"t=1..{MAX_TOKENS}~16", "--size", f"s=1..{MAX_TOKENS}~256"]
    library = ["--name", "gpt", "--emit", "so", "-o", "libgpt.so", "--header", "gpt.h"]
    for command in (
        [str(Path(args.ropt).resolve()), "compile", "step.mlir", "--weights", "weights*", *sizes, *library],
        [
            os.environ.get("CC", "cc"),
            "-O2",
            "-I.",
            str(Path(__file__).resolve().with_suffix(".c")),
            "./libgpt.so",
            "-o",
            "generate",
        ],
        ["./generate", str(args.tokens), *map(str, prompt)],
    ):
        subprocess.run(command, cwd=folder, check=True)

    got, expected = (
        np.loadtxt(folder / "tokens.txt", int, ndmin=1).tolist(),
        generate_with_jax(weights, prompt, args.tokens),
    )
    if got != expected:
        raise SystemExit(f"error: JAX goes on with {tokenizer.decode(expected)!r}")
    print(f"All {len(got)} tokens are JAX's.")


if __name__ == "__main__":
    main()
