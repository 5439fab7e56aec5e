#!/usr/bin/env python3
"""Times examples/chat beside llama.cpp, with equal weight types, context and threads, and gives their perplexities.

It needs ropt's wheel, the packages in requirements-chat.txt, and llama.cpp's commands on the path.
"""

import argparse
import json
import multiprocessing
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from typing import NamedTuple

import gguf
import jax.numpy as jnp
import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples/chat"))
import ropt  # noqa: E402
from llama import Llama  # noqa: E402
from smollm import download  # noqa: E402

GGUF_TYPES = {"f32": "F32", "bf16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
THREADS = str(len(os.sched_getaffinity(0)))
# Decoding follows the prompt.
PROMPT, DECODED, REPEATS = 256, 64, 3
# As llama.cpp does, the perplexity scores the second half of each chunk. The text is from Python's reference manual.
CHUNK, CHUNKS, TEXT = 512, 4, topics["execmodel"] + topics["import"] + topics["assignment"]


class Figures(NamedTuple):
    prompt: float
    decoding: float
    perplexity: float


def write_gguf(folder: Path, path: Path) -> None:
    config, tokenizer = (json.loads((folder / name).read_text()) for name in ("config.json", "tokenizer.json"))
    writer, layers = gguf.GGUFWriter(path, "llama"), config["num_hidden_layers"]
    width = config["hidden_size"] // config["num_attention_heads"]
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get))
    writer.add_token_merges([it if isinstance(it, str) else " ".join(it) for it in tokenizer["model"]["merges"]])
    writer.add_add_bos_token(False)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, array in load_file(folder / "model.safetensors").items():
        # llama.cpp rotates neighbouring pairs, and the published model the two halves of a head.
        if "q_proj" in name or "k_proj" in name:
            array = array.reshape(-1, 2, width // 2, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(str(names.get_name(name, try_suffixes=[".weight"])), array.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def run(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([str(word) for word in command], check=True, capture_output=True, text=True)


def llama_cpp(folder: Path, kind: str, scratch: Path) -> Figures:
    """Each speed is the better of those with and without flash attention. The cache is of f16."""
    whole, path, text = scratch / "whole.gguf", scratch / f"{kind}.gguf", scratch / "text.txt"
    if not whole.exists():
        write_gguf(folder, whole)
    run("llama-quantize", "--pure", whole, path, GGUF_TYPES[kind])
    text.write_text(TEXT)

    def speed(*test: object) -> float:
        bench = ["llama-bench", "-m", path, "-t", THREADS, "-r", REPEATS, "-o", "json", "-fa", "0,1", *test]
        return max(median(row["samples_ts"]) for row in json.loads(run(*bench).stdout))

    scored = run("llama-perplexity", "-m", path, "-t", THREADS, "-f", text, "-c", CHUNK, "--chunks", CHUNKS)
    (perplexity,) = re.findall(r"PPL = ([\d.]+)", scored.stdout + scored.stderr)
    return Figures(speed("-p", PROMPT, "-n", 0), speed("-p", 0, "-n", DECODED, "-d", PROMPT), float(perplexity))


def own(folder: Path, kind: str) -> Figures:
    model, prompts, decodings, losses = Llama(folder, kind), [], [], []
    tokens = list(Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT).ids)
    for chunk in np.reshape(tokens[: CHUNK * CHUNKS], (CHUNKS, CHUNK)):
        model.length = 0
        logits = model.append(chunk, CHUNK // 2)[:-1].astype(np.float64)
        losses += list(np.log(np.exp(logits).sum(1)) - logits[range(len(logits)), chunk[CHUNK // 2 + 1 :]])
    for _ in range(REPEATS):
        model.length, start = 0, time.perf_counter()
        model.append(tokens[:PROMPT])
        middle = time.perf_counter()
        for token in tokens[PROMPT : PROMPT + DECODED]:
            model.append([token])
        prompts.append(PROMPT / (middle - start))
        decodings.append(DECODED / (time.perf_counter() - middle))
    return Figures(median(prompts), median(decodings), float(np.exp(np.mean(losses))))


def bandwidth() -> float:
    """The bytes per second at which all cores sum an array that no cache holds."""
    array, seconds = np.ones((1 << 10, 1 << 17), np.float32), []
    model = ropt.jit(lambda x: jnp.sum(x, 1)).model(array)
    for _ in range(9):
        start = time.perf_counter()
        model(array)
        seconds.append(time.perf_counter() - start)
    return array.nbytes / median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", default=list(GGUF_TYPES), help="of the weights")
    parser.add_argument("--folder", type=Path, default=Path("target/gguf"), help="where llama.cpp's files are kept")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    folder = download()
    print("| weights | prompt, tokens/s: llama.cpp | ropt | speed | decoding: llama.cpp | ropt | speed ", end="")
    print(f"| share of bandwidth | perplexity: llama.cpp | ropt |\n| --- |{' ---: |' * 9}")
    for kind in args.types:
        theirs = llama_cpp(folder, kind, args.folder)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            ours, most = pool.submit(own, folder, kind).result(), pool.submit(bandwidth).result()
        cells = [f"{peer:.0f} | {it:.0f} | {it / peer:.2f}" for peer, it in zip(theirs[:2], ours[:2], strict=True)]
        streamed = ours.decoding * sum(it.n_bytes for it in gguf.GGUFReader(args.folder / f"{kind}.gguf").tensors)
        cells += [f"{streamed / most:.0%} of {most / 1e9:.0f} GB/s", f"{theirs.perplexity:.2f} | {ours.perplexity:.2f}"]
        print(f"| {kind} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
