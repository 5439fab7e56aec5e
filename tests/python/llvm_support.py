"""Two ways to call a function of LLVM IR: through `ropt run`, and independently, as clang compiles it."""

import ctypes
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from conftest import ROPT

SOURCES = Path(__file__).parent / "llvm"
REPOSITORY = Path(__file__).resolve().parents[2]
LLVM = Path(os.environ.get("LLVM_PREFIX", "/usr/lib/llvm-22")) / "bin"
SCALARS = {"i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8", "float": "f4", "double": "f8"}


@dataclass
class Written:
    """An array that the function changes. A plain array is only read, and a number or a tuple is a constant."""

    array: np.ndarray


@dataclass
class Local:
    bytes: int


def shared(name):
    path = REPOSITORY.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"{path} is missing")
    return path


def call(*command):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


def emit_llvm(source, output, *flags):
    call(LLVM / "clang", "-emit-llvm", "-S" if output.suffix == ".ll" else "-c", *flags, source, "-o", output)
    return output


def shape(array):
    kind = {"f": "f", "i": "s", "u": "u"}[array.dtype.kind]
    return f"{kind}{8 * array.itemsize}[{','.join(map(str, array.shape))}]"


def flag(argument):
    match argument:
        case Written(array):
            return f"--arg=inout:{shape(array)}"
        case Local(size):
            return f"--arg=local:{size}"
        case np.ndarray():
            return f"--arg={shape(argument)}"
        case _:
            return f"--arg={','.join(map(str, np.atleast_1d(argument)))}"


def grid_flags(global_size, local_size):
    return [
        f"--{name}-size={','.join(map(str, size))}" for name, size in (("global", global_size), ("local", local_size))
    ]


def run_ropt(folder, file, entry, arguments, *flags):
    """The written arrays, and the remarks."""
    arrays = [a.array if isinstance(a, Written) else a for a in arguments if isinstance(a, Written | np.ndarray)]
    np.savez(folder / "inputs.npz", *arrays)
    outputs = [folder / f"output{n}.npy" for n, a in enumerate(arguments) if isinstance(a, Written)]
    files = ["--input", folder / "inputs.npz", "--output", *outputs]
    done = call(ROPT, "run", file, f"--entry={entry}", "--remarks", *map(flag, arguments), *flags, *files)
    return [np.load(path) for path in outputs], done.stderr


def aligned_copy(array):
    storage = np.zeros(array.nbytes + 64, "u1")
    copy = storage[-storage.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Native:
    """The same IR with its target and address spaces removed, compiled by clang for this machine."""

    def __init__(self, folder, *files):
        text = call(LLVM / "llvm-link", "-S", *files).stdout
        text = re.sub(r'(?m)^target .*|,? ?addrspace\(\d+\)|"target-(cpu|features)"="[^"]*"', "", text)
        text = re.sub(r"\b(amdgpu_kernel|spir_kernel|spir_func) ", "", text)
        text = re.sub(r"@llvm\.(r600[\w.]+)", lambda found: "@" + found[1].replace(".", "_"), text)
        text = re.sub(r"(@llvm\.[\w.]+)", lambda found: re.sub(r"\.p\d", ".p0", found[1]), text)
        self.types = {}
        for name, parameters in re.findall(r"(?m)^define [^@]*void @(\w+)\((.*%[\w.]+)\)", text):
            self.types[name] = re.findall(r"(?:^|, )(<\d+ x \w+>|ptr|i\d+|float|double) (?!\d)", parameters)
            text += self.unpacker(name, self.types[name])
        (folder / "native.ll").write_text(text)
        sources = [folder / "native.ll", SOURCES / "work_items.c"]
        call(
            LLVM / "clang",
            "-w",
            "-O1",
            "-shared",
            "-fPIC",
            "-Wl,-Bsymbolic",
            *sources,
            "-lm",
            "-o",
            folder / "native.so",
        )
        self.library = ctypes.CDLL(str(folder / "native.so"))

    @staticmethod
    def unpacker(name, types):
        """A function that finds each argument behind an entry of a table, since ctypes cannot pass vectors."""
        lines = [f"define void @unpack_{name}(ptr %table) {{"]
        for n, ty in enumerate(types):
            lines += [f"%e{n} = getelementptr ptr, ptr %table, i32 {n}", f"%p{n} = load ptr, ptr %e{n}"]
            lines += [f"%a{n} = load {ty}, ptr %p{n}, align 1"]
        arguments = ", ".join(f"{ty} %a{n}" for n, ty in enumerate(types))
        return "\n".join([*lines, f"call void @{name}({arguments})", "ret void", "}", ""])

    def run(self, entry, arguments, global_size=(1,), local_size=(1,)):
        """The written arrays."""
        values, buffers = [], []
        for argument, ty in zip(arguments, self.types[entry], strict=True):
            if ty == "ptr":
                contents = np.zeros(argument.bytes, "u1") if isinstance(argument, Local) else argument
                buffers.append((argument, aligned_copy(contents.array if isinstance(contents, Written) else contents)))
                values.append(np.array(buffers[-1][1].ctypes.data, "u8"))
            else:
                values.append(np.array(argument).astype(SCALARS[ty.strip("<>").split()[-1]]))
        table = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        sizes = [(ctypes.c_int * 3)(*(*size, 1, 1)[:3]) for size in (global_size, local_size)]
        self.library.launch(self.library[f"unpack_{entry}"], table, *sizes)
        return [array for argument, array in buffers if isinstance(argument, Written)]


def assert_close(got, expected, tolerance=2e-5):
    """Floats may differ by rounding, relative to the array's typical size. Integers may not differ."""
    for ours, theirs in zip(got, expected, strict=True):
        if theirs.dtype.kind == "f":
            assert np.isfinite(theirs).all()
            np.testing.assert_allclose(
                ours, theirs, rtol=tolerance, atol=tolerance * np.abs(theirs).mean(), strict=True
            )
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)
