"""The compilers and libraries that can run a case on the processor."""

import ctypes
import os
import subprocess
import timeit
from collections.abc import Callable
from pathlib import Path
from tempfile import NamedTemporaryFile

import jax
import numpy as np
from case import Case, blank

ROPT = Path(os.environ.get("ROPT", Path(__file__).resolve().parents[1] / "target/release/ropt"))

# Runs the compiled case to its end, and returns the result.
Call = Callable[[], object]
# Compiles a case, given its arguments and an array like its result.
Engine = Callable[[Case, list[np.ndarray], np.ndarray], Call]


def xla(case: Case, arguments: list[np.ndarray], _: np.ndarray) -> Call:
    executable = jax.jit(case.function).trace(*arguments).lower().compile()
    arrays = [jax.device_put(argument) for argument in arguments]
    return lambda: executable(*arrays).block_until_ready()


def iree(case: Case, arguments: list[np.ndarray], _: np.ndarray) -> Call:
    from iree import compiler, runtime

    options = {"llvmcpu-target-cpu": "host", "opt-level": "O3", "opt-data-tiling": "true"}
    bytecode = compiler.compile_str(
        jax.jit(case.function).lower(*arguments).as_text(),
        input_type="stablehlo",
        target_backends=["llvm-cpu"],
        extra_args=[f"--iree-{name}={value}" for name, value in options.items()],
    )
    # By itself, IREE would size its pool for the whole machine.
    cores = os.sched_getaffinity(0)
    runtime.flags.parse_flags("--task_topology_cpu_ids=" + ",".join(str(core) for core in cores))
    context = runtime.SystemContext(config=runtime.Config("local-sync" if len(cores) == 1 else "local-task"))
    module = runtime.VmModule.copy_buffer(context.instance, bytecode)
    context.add_vm_module(module)
    function = context.modules[module.name].main
    arrays = [runtime.asdevicearray(context.config.device, argument) for argument in arguments]
    return lambda: function(*arrays)


def openblas(case: Case, arguments: list[np.ndarray], like: np.ndarray) -> Call:
    function, result = case.blas, blank(like)
    assert function
    return lambda: function(*arguments, out=result)


def ropt_library(hlo: str, arguments: list[np.ndarray], like: np.ndarray, target: str = "x86") -> Call:
    with NamedTemporaryFile(suffix=".so") as file:
        command: list[str | Path] = [ROPT, "compile", "-", "--target", target, "--emit", "so", "-o", file.name]
        subprocess.run(command, input=hlo, text=True, check=True)
        kernel = ctypes.CDLL(file.name).ropt_main
    result = blank(like)
    inputs = (ctypes.c_void_p * len(arguments))(*[argument.ctypes.data for argument in arguments])
    outputs = (ctypes.c_void_p * 1)(result.ctypes.data)
    return lambda: None if kernel(inputs, outputs) else result


def ropt(case: Case, arguments: list[np.ndarray], like: np.ndarray, target: str) -> Call:
    return ropt_library(case.hlo(), arguments, like, target)


PEERS: dict[str, Engine] = {"xla": xla, "iree": iree, "openblas": openblas}


def typical_seconds(call: Call, total: float) -> float:
    """The median of at least seven calls that take about `total` seconds together."""
    guess = min(timeit.repeat(call, number=1, repeat=2))
    return float(np.median(timeit.repeat(call, number=1, repeat=max(7, int(total / guess)))))


def confine(threads: int | None) -> None:
    """Gives the processes that start from now on that many cores, and no setting that would hold OpenBLAS back."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[:threads])
    for name in [name for name in os.environ if name.startswith("OPENBLAS_")]:
        del os.environ[name]
