"""`ropt.load`, and calls on the model that it gives."""

import array
import ctypes
import gc
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import ropt
import torch

DENSE = b"""
func.func @main(%x: tensor<?x96xf32> {ropt.name = "x"}, %w: tensor<96x80xf32> {ropt.name = "params['w']"})
    -> (tensor<?x80xf32> {ropt.name = "y"}) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %c0 : tensor<?x96xf32>
  %empty = tensor.empty(%rows) : tensor<?x80xf32>
  %start = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x80xf32>) -> tensor<?x80xf32>
  %y = linalg.matmul ins(%x, %w : tensor<?x96xf32>, tensor<96x80xf32>) outs(%start : tensor<?x80xf32>) -> tensor<?x80xf32>
  return %y : tensor<?x80xf32>
}"""
# It adds `b` to `a`, in place on request, and also returns the old `a` reversed.
STATE = b"""HloModule m, input_output_alias={ {0}: (0, {}, may-alias) }
ENTRY main {
  a = s32[300] parameter(0)
  b = s32[300] parameter(1)
  flipped = s32[300] reverse(b), dimensions={0}
  sum = s32[300] add(a, flipped)
  ROOT both = (s32[300], s32[300]) tuple(sum, flipped)
}"""


def doubling(element, size=6):
    return f"ENTRY main {{ x = {element}[{size}] parameter(0)  ROOT y = {element}[{size}] add(x, x) }}".encode()


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-8, 8, shape).astype(np.float32)


W = whole_numbers(96, 80)


@pytest.fixture(scope="module")
def dense():
    return ropt.load(DENSE)


def test_one_model_serves_all_sizes_and_describes_itself(dense):
    for rows in (0, 1, 37, 2000):
        x = whole_numbers(rows, 96)
        for (y,) in (dense(x, W), dense(x, w=W), dense(**{"params['w']": W, "x": x}), dense(x, **{"params.w": W})):
            assert type(y) is np.ndarray and y.flags.writeable
            np.testing.assert_array_equal(y, x @ W, strict=True)
    assert (
        repr(dense) == "<ropt.Model (x: float32[x_dim0, 96], params['w']: float32[96, 80]) -> (y: float32[x_dim0, 80])>"
    )
    assert dense.sizes == {"x_dim0": range(2**31)}


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
        lambda x: torch.from_numpy(x.T.copy()).T,
        lambda x: torch.from_numpy(np.concatenate([x, x]))[len(x) :],
        jnp.asarray,
        memoryview,
        np.ndarray.tolist,
    ],
)
def test_arrays_of_any_library_and_layout(dense, convert):
    x = whole_numbers(5, 96)
    np.testing.assert_array_equal(dense(convert(x), W)[0], x @ W)


def test_narrow_types_and_plain_buffers():
    values = np.arange(6)
    for given in (values.astype(ml_dtypes.bfloat16), torch.arange(6).bfloat16(), jnp.arange(6, dtype=jnp.bfloat16)):
        np.testing.assert_array_equal(
            ropt.load(doubling("bf16"))(given)[0], (2 * values).astype(ml_dtypes.bfloat16), strict=True
        )
    for element, dtype in [
        ("f8e4m3fn", ml_dtypes.float8_e4m3fn),
        ("u4", ml_dtypes.uint4),
        ("c64", np.complex64),
        ("f16", np.float16),
    ]:
        np.testing.assert_array_equal(
            ropt.load(doubling(element))(values.astype(dtype))[0], (2 * values).astype(dtype), strict=True
        )
    assert ropt.load(doubling("u8"))(bytes(range(6)))[0].tolist() == [0, 2, 4, 6, 8, 10]
    assert ropt.load(doubling("s16"))(array.array("h", range(6)))[0].tolist() == [0, 2, 4, 6, 8, 10]


def test_a_wrong_call_names_the_argument(dense):
    x = whole_numbers(5, 96)
    for call, message in [
        (lambda: dense(x), "there is no array for input 1 (params['w'])"),
        (lambda: dense(x, W, W), "3 arrays are too many"),
        (lambda: dense(x, v=W), "'v' does not name one input"),
        (lambda: dense(x, x=x), "two arrays for input 0 (x)"),
        (lambda: dense(x.astype(np.float64), W), "input 0 (x) must be float32[x_dim0, 96], but is float64[5, 96]"),
        (lambda: dense(x.astype(">f4"), W), "input 0 (x) must be float32"),
        (lambda: dense(x[:, :95], W), "input 0 (x) must be f32[x_dim0,96], but is f32[5,95]"),
        (lambda: dense(x, W[0]), "input 1 (params['w']) must be f32[96,80], but is f32[80]"),
        (lambda: dense("x", W), "input 0 (x) cannot be used as an array"),
        (lambda: dense(np.ma.masked_less(x, 0), W), "mask would be lost"),
        (lambda: dense(torch.ones(5, 96, requires_grad=True), W), "input 0 (x) cannot be used as an array"),
        (lambda: ropt.load(doubling("s8"))([1.5] * 6), "must be int8[6], but is float64[6]"),
        (lambda: ropt.load(doubling("s8"))([300] * 6), "cannot be used as an array"),
        (lambda: ropt.load("missing.onnx"), "missing.onnx: error: cannot read it"),
        (lambda: ropt.load(b"ENTRY main {\n  x = f32[ }"), "<bytes>:2:"),
        (lambda: ropt.load(DENSE, target="z80"), "unknown target 'z80'"),
        (lambda: ropt.load(DENSE, threads=0), "invalid value '0' for '--threads"),
    ]:
        with pytest.raises(ropt.Error, match=re.escape(message)):
            call()
    with pytest.raises(TypeError, match="there is no option 'fastmath'"):
        ropt.load(DENSE, fastmath=True)


def test_a_path_stays_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("-", "--help", "a b=c.hlo"):
        Path(name).write_bytes(doubling("s32"))
        assert ropt.load(name)([1] * 6)[0].tolist() == [2] * 6


def test_bound_weights_are_independent_of_their_arrays():
    unbound, w, x = ropt.load(DENSE, weights=["params*"]), W.copy(), whole_numbers(9, 96)
    assert [it.is_weight for it in unbound.inputs] == [False, True]
    first, second = unbound.bind(w), unbound.bind(w=-w.T.copy().T)
    w[:] = 0
    del unbound
    gc.collect()
    np.testing.assert_array_equal(first(x)[0], x @ W)
    np.testing.assert_array_equal(second(x=x)[0], -x @ W)


def test_state_is_written_only_by_update():
    model, start = ropt.load(STATE), np.arange(300, dtype=np.int32)
    a = start.copy()
    model(a, start)
    np.testing.assert_array_equal(a, start)
    (flipped,) = model.update(a, start)
    np.testing.assert_array_equal([a, flipped], [np.full(300, 299), start[::-1]])
    # The other input may be the state itself, and the state may be another library's.
    tensor = torch.from_numpy(start.copy())
    np.testing.assert_array_equal(model.update(tensor, tensor)[0], start[::-1])
    assert tensor.tolist() == [299] * 300
    for refused in (start[::-1], jnp.asarray(start), np.broadcast_to(start, 300), start.tolist()):
        with pytest.raises(ropt.Error, match="input 0 .* is updated in place"):
            model.update(refused, start)


def test_a_failed_check_says_where(repository):
    model = ropt.load(repository / "examples/calling/history.mlir")
    x, history = np.ones((1, 2), np.float32), np.zeros((3, 2), np.float32)
    with pytest.raises(ropt.Error, match=r"history\.mlir:15:"):
        model(x, np.ones((2, 2), np.float32), history, 3)


def test_threads_call_and_compile_at_once(dense):
    def work(rows):
        x = whole_numbers(rows, 96)
        own = ropt.load(doubling("s32", rows), cache=False)
        return own([rows] * rows)[0][-1] == 2 * rows and all(np.array_equal(dense(x, W)[0], x @ W) for _ in range(30))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, [1, 900, 33, 2500, 7, 1200]))


PRELUDE = f"""
import os, signal, sys, threading, time, numpy as np, ropt
x, w = np.ones((3000, 96), np.float32), np.ones((96, 80), np.float32)
DENSE = {DENSE!r}
"""


def test_all_kernels_share_one_pool_and_survive_fork(python):
    code = """
models = [ropt.load(DENSE, sizes={"x_dim0": f"~{rows}"}) for rows in (1000, 2000, 3000)]
time.sleep(0.5)  # The compilers' threads end.
before = len(os.listdir("/proc/self/task"))
assert all(model(x, w)[0].min() == 96 for model in models)
print(len(os.listdir("/proc/self/task")) - before)
if (child := os.fork()) == 0:
    sys.exit(0 if models[0](x, w)[0].min() == ropt.load(DENSE, cache=False)(x, w)[0].min() == 96 else 1)
print(os.waitpid(child, 0)[1])
"""
    assert python(
        "import functools; print = functools.partial(print, flush=True)" + PRELUDE + code, OMP_NUM_THREADS="3"
    ).split() == ["2", "0"]


def test_a_call_releases_the_gil(python):
    """The kernel loops until another thread has changed its input, which that can do only if it gets the GIL."""
    code = """
Path = __import__("pathlib").Path
Path("wait.c").write_text("int ropt_call_wait(volatile int **in, int **out) { in[0][1] = 1; while (!in[0][0]); *out[0] = 7; return 0; }")
assert os.system("cc -shared -fPIC wait.c -o wait.so") == 0
model = ropt.load(b'ENTRY main { x = s32[2] parameter(0)  ROOT y = s32[] custom-call(x), custom_call_target="wait" }', libraries=["wait.so"])
flags = np.zeros(2, np.int32)
def answer():
    while not flags[1]: time.sleep(0.01)
    flags[0] = 1
threading.Thread(target=answer).start()
print(model(flags)[0])
"""
    assert python(PRELUDE + code, timeout=60) == "7\n"


def test_a_long_compile_shows_progress_and_stops_on_ctrl_c(tmp_path):
    lines = [
        f"v{at + 1} = f32[{4000 - at}] slice(t{at}), slice={{[0:{4000 - at}]}}\nt{at + 1} = f32[{4000 - at}] tanh(v{at + 1})"
        for at in range(3000)
    ]
    results = ", ".join(f"t{at + 1}" for at in range(3000))
    types = ", ".join(f"f32[{4000 - at}]" for at in range(3000))
    (tmp_path / "long.hlo").write_text(
        "ENTRY main {\nt0 = f32[4001] parameter(0)\n" + "\n".join(lines) + f"\nROOT r = ({types}) tuple({results}) }}"
    )
    code = f"""import ropt
try:
    ropt.load('long.hlo', cache=False, progress=True)
except KeyboardInterrupt:
    print(ropt.load({doubling("s32")!r})([3] * 6)[0][0])"""
    child = subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert child.stderr.read(7) == b"\rropt: "
    child.send_signal(signal.SIGINT)
    assert (child.communicate(timeout=120)[0], child.returncode) == (b"6\n", 0)


def test_a_saved_library_works_without_ropt(dense, tmp_path):
    dense.save(tmp_path / "libdense.so", name="dense")
    assert "int dense_sized(" in (tmp_path / "libdense.h").read_text()
    x, y = whole_numbers(3, 96), np.empty((3, 80), np.float32)
    shapes = [np.array(it.shape) for it in (x, W)]
    pointers = [(ctypes.c_void_p * len(arrays))(*(it.ctypes.data for it in arrays)) for arrays in ([x, W], [y], shapes)]
    assert ctypes.CDLL(str(tmp_path / "libdense.so")).dense_sized(*pointers) == 0
    np.testing.assert_array_equal(y, x @ W)


def test_explain_and_tune(tmp_path, capfd):
    model, x = ropt.load(DENSE, shapes=["f32[64,96]", "f32[96,80]"]), whole_numbers(64, 96)
    assert len(model.explain()["kernels"]) == 1
    model.explain(tmp_path / "report.html")
    assert "linalg.matmul" in (tmp_path / "report.html").read_text()
    np.testing.assert_array_equal(model.tune(tmp_path / "schedules.toml", seconds=0.5)(x, W)[0], x @ W)
    assert (tmp_path / "schedules.toml").exists() and capfd.readouterr().out == ""


def test_the_cache_can_be_read_and_cleared(python, tmp_path):
    code = """
ropt.load(DENSE, cache=False)
print(ropt.cache_info().entries)
ropt.load(DENSE)
print(ropt.cache_info().entries > 0)
ropt.clear_cache()
print(ropt.cache_info().entries)
"""
    assert python(PRELUDE + code, ROPT_CACHE_DIR=str(tmp_path / "cache")).split() == ["0", "True", "0"]


@pytest.mark.parametrize("target", ["nvptx:sm_90", "amdgpu:gfx1100", "hvx"])
def test_other_targets_take_host_arrays(target):
    model, a = ropt.load(STATE, target, simulate=True), np.arange(300, dtype=np.int32)
    model.update(a, a)
    assert a.tolist() == [299] * 300


def test_device_arrays_reach_the_driver_without_copies(python, tmp_path, repository):
    """The driver is a mock whose kernels do nothing, so this shows the calls and not the results."""
    mock = repository / "tools/tests/commands/mock_driver.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-w", mock, "-o", tmp_path / "libcuda.so.1"], check=True)
    code = """
class OnDevice:
    device, float32 = "gpu", np.float32
    def __init__(self, array): self.array = array
    def __dlpack_device__(self): return 2, 0
    def __dlpack__(self, stream, max_version):
        assert stream == 1
        return self.array.__dlpack__(max_version=max_version)
    def __array_namespace__(self): return self
    def empty(self, shape, dtype, device): return OnDevice(np.empty(shape, dtype))

model = ropt.load(DENSE, "nvptx:sm_90")
(y,) = model(OnDevice(x), OnDevice(w))
print(type(y).__name__, y.array.shape, flush=True)
for call in [lambda: model(OnDevice(x), w), lambda: model(OnDevice(x[::2]), OnDevice(w)), lambda: ropt.load(DENSE)(OnDevice(x), OnDevice(w))]:
    try: call()
    except ropt.Error as error: print(error, flush=True)
"""
    printed = python(PRELUDE + code, LD_LIBRARY_PATH=str(tmp_path))
    assert (
        re.search(r"cuLaunchKernel.*cuStreamSynchronize\nOnDevice \(3000, 80\)", printed, re.S)
        and "Memcpy" not in printed
    )
    assert "input 1 (params['w']) is not on the same device" in printed
    assert "input 0 (x) is on a GPU, so it must be dense" in printed
    assert "must be loaded with a target such as 'nvptx'" in printed


def test_the_commands_need_no_other_program(tmp_path, repository):
    scripts, kernel = (
        Path(sysconfig.get_path("scripts")),
        shutil.copy(repository / "examples/kernels/matmul.mlir", tmp_path),
    )

    def run(command, *arguments):
        return subprocess.run(
            [scripts / command, *arguments], env={**os.environ, "PATH": ""}, capture_output=True, text=True
        )

    assert run("ropt", "run", kernel, "--check", "--no-cache").stdout.endswith("matches the reference\n")
    assert "ropt.interface" in run("ropt-opt", kernel, "--pass-pipeline=builtin.module(ropt-prepare)").stdout
    assert [run("ropt", "run", "missing").returncode, run("ropt", "--nonsense").returncode] == [1, 2]


def test_the_package_needs_none_of_the_optional_ones(python):
    blocked = "import sys; sys.modules.update(dict.fromkeys(['jax', 'torch', 'onnx']))"
    assert python(blocked + PRELUDE + "from ropt import *\nprint(load(DENSE)(x, w)[0][0, 0])") == "96.0\n"
