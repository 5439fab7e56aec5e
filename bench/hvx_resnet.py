#!/usr/bin/env python3
"""Runs a quantised ResNet-18 from ONNX on Hexagon under QEMU, beside x86. It needs ropt's wheel and
requirements-onnx.txt.

The weights are random, and ONNX Runtime quantises the network with one scale for each filter.
"""

import json
import math
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

IMAGE = (1, 3, 224, 224)


def image(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(IMAGE, np.float32)


class Images(CalibrationDataReader):
    def __init__(self) -> None:
        self.feeds = ({"x": image(seed)} for seed in range(1, 5))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def write_model(path: Path) -> None:
    torch.manual_seed(0)
    layers = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**layers, num_labels=1000))
    with torch.no_grad():
        # This gives the batch norms their statistics.
        model.train()(torch.randn(8, *IMAGE[1:]))
    torch.onnx.export(model.eval(), (torch.randn(IMAGE),), path, input_names=["x"], external_data=False, verbose=False)
    quantize_static(path, path, Images(), per_channel=True, activation_type=QuantType.QUInt8)


def share_in_vectors(report: dict) -> float:
    """Of all the arithmetic in a report of `ropt explain`, that of the ops whose schedule has a vector loop.

    An op on four packed bytes counts as one.
    """
    total = vectors = 0
    for op in (report["ops"][position] for call in report["calls"] for position in call["ops"]):
        shape = map(int, re.findall(r"\d+", op["results"].partition("[")[2].partition("]")[0]))
        count = len(op["arithmetic"]) * math.prod(shape) * math.prod(op["reduction"])
        total += count
        vectors += count * ("vector" in op["attributes"].get("ropt.schedule", {}))
    return vectors / total


def main(folder: Path) -> None:
    def ropt(command: str, *flags: str) -> str:
        return subprocess.check_output(["ropt", command, "model.onnx", *flags], cwd=folder, text=True)

    write_model(folder / "model.onnx")
    np.save(folder / "x.npy", image(0))
    for target in ("x86", "hvx"):
        ropt("run", f"--target={target}", "-i", "x.npy", "-o", f"{target}.npy")
    ours, theirs = np.load(folder / "hvx.npy"), np.load(folder / "x86.npy")
    print(f"differs from x86 by at most {abs(ours - theirs).max() / np.diff(np.unique(theirs)).min():.0f} steps")
    print(f"{json.loads(ropt('bench', '--target=hvx', '--json'))['packets']:,.0f} packets")
    ropt("explain", "--target=hvx", "--json", "-o", "report.json")
    print(f"{share_in_vectors(json.loads((folder / 'report.json').read_text())):.1%} of the arithmetic is in vectors")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
