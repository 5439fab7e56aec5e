"""Each way to run a workload on the processor. A contender compiles it, and returns a call and its results."""

import ctypes
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

ROPT = Path(os.environ.get("ROPT", Path(__file__).resolve().parents[1] / "target/release/ropt"))

Arrays = list[np.ndarray]
Prepared = tuple[Callable[[], object], Callable[[], Arrays]]


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array that starts on a cache line, which also lets JAX use it without a copy."""
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def aligned(array: np.ndarray) -> np.ndarray:
    copy = aligned_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy


def median_seconds(call: Callable[[], object], budget: float) -> float:
    call()
    samples: list[float] = []
    deadline = time.perf_counter() + budget
    while len(samples) < 5 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def xla(function: Callable, inputs: Arrays) -> Prepared:
    import jax

    compiled, resident = jax.jit(function).lower(*inputs).compile(), jax.device_put(inputs)
    return (lambda: jax.block_until_ready(compiled(*resident))), lambda: jax.tree.leaves(compiled(*resident))


def iree(function: Callable, inputs: Arrays) -> Prepared:
    import iree.compiler
    import iree.runtime as runtime
    import jax

    flags = ["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O3", "--iree-opt-data-tiling"]
    text, cores = jax.jit(function).lower(*inputs).as_text(), sorted(os.sched_getaffinity(0))
    binary = iree.compiler.compile_str(text, target_backends=["llvm-cpu"], input_type="stablehlo", extra_args=flags)
    runtime.flags.parse_flags(f"--task_topology_cpu_ids={','.join(map(str, cores))}")
    config = runtime.Config("local-task" if len(cores) > 1 else "local-sync")
    main = runtime.load_vm_module(runtime.VmModule.copy_buffer(config.vm_instance, binary), config).main
    resident = [runtime.asdevicearray(config.device, array) for array in inputs]
    return (lambda: main(*resident)), lambda: [array.to_host() for array in jax.tree.leaves(main(*resident))]


def openblas(function: Callable, inputs: Arrays, outputs: Arrays) -> Prepared:
    return (lambda: function(*inputs, out=outputs[0])), lambda: outputs


def ropt(hlo: str, flags: Sequence[str], inputs: Arrays, outputs: Arrays) -> Prepared:
    with tempfile.TemporaryDirectory() as scratch:
        source, library = Path(scratch, "kernel.hlo"), Path(scratch, "kernel.so")
        source.write_text(hlo)
        subprocess.run([ROPT, "compile", source, "--emit=so", "-o", library, *flags], check=True)
        entry = ctypes.CDLL(str(library)).ropt_main
    pointers = [(ctypes.c_void_p * len(arrays))(*(a.ctypes.data for a in arrays)) for arrays in (inputs, outputs)]
    return (lambda: entry(*pointers)), lambda: outputs
