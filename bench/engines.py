"""The compilers and libraries that can run a case on the processor."""

import ctypes
import os
import subprocess
import timeit
from collections.abc import Callable
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

import jax
import numpy as np
from case import Case, blank

ROPT = Path(os.environ.get("ROPT", Path(__file__).resolve().parents[1] / "target/release/ropt"))

Arrays = list[np.ndarray]
# Runs the compiled case to its end, and returns its results.
Call = Callable[[], object]
# Compiles a case, given its arguments and arrays like its results.
Engine = Callable[[Case, Arrays, Arrays], Call]


def xla(case: Case, arguments: Arrays, _: Arrays) -> Call:
    executable = jax.jit(case.function).trace(*arguments).lower().compile()
    arrays = [jax.device_put(argument) for argument in arguments]
    return lambda: jax.block_until_ready(executable(*arrays))


def iree(case: Case, arguments: Arrays, _: Arrays) -> Call:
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


def openblas(case: Case, arguments: Arrays, likes: Arrays) -> Call:
    function, result = case.blas, blank(likes[0])
    assert function
    return lambda: function(*arguments, out=result)


def ropt_library(hlo: str, arguments: Arrays, likes: Arrays, *flags: str, tool: Path = ROPT) -> Call:
    # An empty cache, since some callers time the compile.
    with NamedTemporaryFile(suffix=".so") as file, TemporaryDirectory() as cache:
        command: list[str | Path] = [tool, "compile", "-", "--emit=so", "-o", file.name, *flags]
        subprocess.run(command, input=hlo, text=True, check=True, env=os.environ | {"ROPT_CACHE_DIR": cache})
        kernel = ctypes.CDLL(file.name).ropt_main
    results = [blank(like) for like in likes]
    inputs, outputs = ((ctypes.c_void_p * len(each))(*[x.ctypes.data for x in each]) for each in (arguments, results))
    return lambda: None if kernel(inputs, outputs) else results


def ropt(case: Case, arguments: Arrays, likes: Arrays, target: str = "x86", tool: Path = ROPT) -> Call:
    return ropt_library(case.hlo(), arguments, likes, f"--target={target}", *case.flags, tool=tool)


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
