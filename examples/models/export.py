"""Writes a JAX model as the files that ropt takes, and runs ropt on them."""

import argparse
import subprocess
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

Weights = dict[str, np.ndarray]
TOLERANCE = 1e-3


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="where to write the model and its arrays")
    parser.add_argument("--ropt", default=Path(__file__).resolve().parents[2] / "target/release/ropt")
    return parser


def published_weights(repository: str) -> Weights:
    return load_file(hf_hub_download(repository, "model.safetensors"))


def run(model: Callable, weights: Weights, given: np.ndarray, args: argparse.Namespace) -> np.ndarray:
    """The logits that ropt computes, once they are seen to be XLA's."""
    names = ("model.hlo", "weights.npz", "input.npy", "logits.npy")
    source, weights_file, input_file, logits_file = (args.folder / name for name in names)
    args.folder.mkdir(parents=True, exist_ok=True)
    compiled = jax.jit(model, keep_unused=True)
    source.write_text(compiled.lower(weights, given).as_text("hlo"))
    # The parameters of the HLO are the leaves of the arguments, in this order.
    np.savez(weights_file, *jax.tree.leaves(weights))
    np.save(input_file, given)

    subprocess.run([args.ropt, "run", source, "--input", weights_file, input_file, "--output", logits_file], check=True)
    logits = np.load(logits_file)
    error = np.abs(logits - np.asarray(compiled(weights, given))).max()
    if not error <= TOLERANCE:
        raise SystemExit(f"error: the logits differ from XLA's by {error:.1e}")
    print(f"The logits are XLA's to within {error:.1e}.")
    return logits
