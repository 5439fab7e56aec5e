#!/usr/bin/env python3
"""Times published ONNX models through `ropt.load`, beside ONNX Runtime and OpenVINO, and then a call from Python.

Each engine loads each model once, in a process of its own, and calls it at several sizes. Results are checked against
ONNX Runtime's. It needs ropt's wheel, and the packages in requirements-onnx.txt.
"""

import argparse
import multiprocessing
import os
import re
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np
from onnx_zoo import MODELS, file_of

Run = Callable[[dict[str, np.ndarray]], np.ndarray]
THREADS = len(os.sched_getaffinity(0))
SECONDS = 0.6


def onnx_runtime() -> Callable[[str], Run]:
    import onnxruntime

    def load(path: str) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        session = onnxruntime.InferenceSession(path, options)
        return lambda feed: session.run(None, feed)[0]

    return load


def open_vino() -> Callable[[str], Run]:
    import openvino

    def load(path: str) -> Run:
        options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
        request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
        return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True)[0]

    return load


def own(fast_math: bool = False) -> Callable[[str], Run]:
    import ropt

    def load(path: str) -> Run:
        model = ropt.load(path, fast_math=fast_math)
        return lambda feed: model(**feed)[0]

    return load


ENGINES: dict[str, Callable[[], Callable[[str], Run]]] = {
    "ONNX Runtime": onnx_runtime,
    "OpenVINO": open_vino,
    "ropt": own,
    "with fast math": lambda: own(fast_math=True),
}


class Figures(NamedTuple):
    load: float
    peak_megabytes: float
    seconds: list[float]
    results: list[np.ndarray]


def measure(engine: str, name: str, path: Path) -> Figures:
    load, model, seconds, results = ENGINES[engine](), MODELS[name], [], []
    start = time.perf_counter()
    run = load(str(path))
    loaded = time.perf_counter() - start
    for sizes in model.sizes:
        feed, times = model.feed(*sizes), list[float]()
        results.append(np.array(run(feed)))
        while len(times) < 3 or sum(times) < SECONDS:
            start = time.perf_counter()
            run(feed)
            times.append(time.perf_counter() - start)
        seconds.append(median(times))
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    return Figures(loaded, peak, seconds, results)


def in_new_process(engine: str, name: str, path: Path) -> Figures:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, engine, name, path).result()


def xla_compile_seconds() -> float:
    """For a network with the layers of ResNet-50, whose weights are arguments."""
    import jax

    def layer(x: jax.Array, weight: Callable, filters: int, taps: int, stride: int = 1) -> jax.Array:
        kernel, labels = weight(taps, taps, x.shape[-1], filters), ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", None, None, labels) + weight(filters)

    def network(x: jax.Array, weight: Callable) -> jax.Array:
        x = jax.nn.relu(layer(x, weight, 64, 7, 2))
        x = jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        for stage, blocks in enumerate((3, 4, 6, 3)):
            for block in range(blocks):
                width, stride = 64 << stage, 2 if stage and not block else 1
                inner = jax.nn.relu(layer(jax.nn.relu(layer(x, weight, width, 1)), weight, width, 3, stride))
                shortcut = x if block else layer(x, weight, 4 * width, 1, stride)
                x = jax.nn.relu(layer(inner, weight, 4 * width, 1) + shortcut)
        return x.mean((1, 2)) @ weight(2048, 1000) + weight(1000)

    image, weights = np.zeros((1, 224, 224, 3), np.float32), list[np.ndarray]()

    def new_weight(*shape: int) -> np.ndarray:
        weights.append(np.zeros(shape, np.float32))
        return weights[-1]

    jax.eval_shape(lambda x: network(x, new_weight), image)
    lowered = jax.jit(lambda x, given: network(x, lambda *_: given.pop(0))).lower(image, weights)
    return timeit.timeit(lowered.compile, number=1)


def call_overhead() -> float:
    import ropt

    model, x = ropt.load(b"ENTRY main { x = f32[8] parameter(0)  ROOT y = f32[8] add(x, x) }"), np.ones(8, np.float32)
    return min(timeit.repeat(lambda: model(x), number=10_000, repeat=9)) / 10_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS), help="the models to run")
    parser.add_argument("--folder", type=Path, default=Path("target/onnx"), help="where the models are kept")
    args = parser.parse_args()
    speeds, loads = [], []
    print(f"| ms | {' | '.join(ENGINES)} | speed |\n| --- |{' ---: |' * 5}")
    for name in args.names:
        model, path = MODELS[name], file_of(name, args.folder)
        # ropt's cache is empty in the first round, and has the model in the second.
        with tempfile.TemporaryDirectory() as cache:
            os.environ["ROPT_CACHE_DIR"] = cache
            rounds = [[in_new_process(engine, name, path) for engine in ENGINES] for _ in range(2)]
        for at, sizes in enumerate(model.sizes):
            wanted = rounds[0][0].results[at]
            for figures in rounds[0] + rounds[1]:
                np.testing.assert_allclose(figures.results[at], wanted, atol=model.tolerance * np.abs(wanted).max())
            times = [min(figures.seconds[at] for figures in engine) for engine in zip(*rounds, strict=True)]
            speeds.append(min(times[:2]) / times[2])
            cells = " | ".join(f"{1e3 * seconds:.1f}" for seconds in times)
            print(f"| {name} {' × '.join(map(str, sizes))} | {cells} | {speeds[-1]:.2f} |", flush=True)
        cold, (peer, _, warm, _) = rounds[0][2], rounds[1]
        seconds, megabytes = [it.load for it in (peer, cold, warm)], [it.peak_megabytes for it in (peer, cold, warm)]
        loads.append(" | ".join([name, *(f"{it:.1f}" for it in seconds), *(f"{it:.0f}" for it in megabytes)]))
    print(f"| geometric mean | | | | | {geometric_mean(speeds):.2f} |\n")
    print("| model | s to load: ONNX Runtime | ropt, cold | warm | peak MB: ONNX Runtime | ropt, cold | warm |")
    print(f"| --- |{' ---: |' * 6}", *(f"| {row} |" for row in loads), sep="\n")
    del os.environ["ROPT_CACHE_DIR"]
    print(f"\nA call from Python takes {1e6 * call_overhead():.1f} µs.")
    print(f"XLA compiles ResNet-50 in {xla_compile_seconds():.1f} s.")


if __name__ == "__main__":
    main()
