"""ImageMagick's OpenCL kernels, as LLVM IR for an old AMD GPU, beside clang's code with a thread per work-item."""

import functools
import re
import subprocess

import numpy as np
import pytest
from conftest import ROPT
from llvm_support import (
    LLVM,
    SOURCES,
    Local,
    Native,
    Written,
    assert_close,
    call,
    emit_llvm,
    flag,
    grid_flags,
    run_ropt,
    shared,
)

W, H, RGB, RGBA, ALL = 40, 24, 3, 4, 0x7FFFFFF
rng = np.random.default_rng(7)


def pixels(channels=RGBA, width=W, height=H):
    return rng.uniform(0, 65535, (height, width, channels)).astype("f4")


def blank(*dims, dtype="f4"):
    return Written(np.zeros(dims, dtype))


def weights(*dims):
    values = rng.uniform(0.1, 1, dims)
    return (values / values.sum()).astype("f4")


def resize(vertical):
    width, height = (W, H // 2) if vertical else (W // 2, H)
    image = [pixels(), RGBA, W, H, blank(height, width, RGBA), width, height, 0.5]
    window = [2, 2, np.full(7, 0.9, "f4"), 1.0, 1.0, 1.0, 1.0]
    caches = [Local(64 * 16), 64, 32, 32, Local(32 * 16), Local(32 * 4), Local(32 * 4)]
    return ([W, 256], [1, 256]) if vertical else ([256, H], [256, 1]), image + window + caches


EACH_PIXEL, PADDED = ([W, H], [20, 4]), ([48, 32], [16, 8])
ROWS, COLUMNS = ([64, H], [32, 1]), ([W, 32], [1, 16])
WHITE, BLACK = (65535.0,) * 4, (0.0,) * 4
ANGLES = np.linspace(-0.3, 0.3, 9, dtype="f4")
OFFSETS = np.array([[n, -n // 2] for n in range(7)], "i4")


def noise(kind):
    return ([64], [32]), [pixels(), RGBA, ALL, W * H * RGBA, 15, kind, 1.0, 12345, 67890, 8, blank(H, W, RGBA)]


def function(kind, *parameters):
    return EACH_PIXEL, [Written(pixels()), RGBA, ALL, kind, len(parameters), np.array(parameters, "f4")]


def convolve(matte):
    return [pixels(), blank(H, W, RGBA), W, H, weights(3, 5), 5, 3, matte, ALL]


def stretch():
    return EACH_PIXEL, [Written(pixels()), ALL, pixels(RGBA, 65536, 1), WHITE, BLACK]


# The kernel and any variant, then its global and local size, and its arguments.
CASES = {
    **{f"AddNoise-{kind}": noise(kind) for kind in range(1, 8)},
    "BlurRow": (ROWS, [pixels(RGB), RGB, ALL, weights(11), 11, W, H, Local(43 * 16), blank(H, W, RGBA)]),
    "BlurColumn": (COLUMNS, [pixels(), RGBA, ALL, weights(11), 11, W, H, Local(27 * 16), blank(H, W, RGBA)]),
    "Contrast": (EACH_PIXEL, [Written(pixels()), RGBA, 1]),
    "Histogram": (EACH_PIXEL, [pixels(), ALL | 0x20000, 23, 2, blank(65536, 4, dtype="u4")]),
    "ContrastStretch": stretch(),
    "ConvolveOptimized": (PADDED, [*convolve(1), Local(20 * 10 * 16), Local(15 * 4)]),
    "Convolve": (PADDED, convolve(0)),
    "Convolve-matte": (PADDED, convolve(1)),
    "HullPass1": (EACH_PIXEL, [pixels(), blank(H, W, RGBA), W, H, (1, -1), 1, 1]),
    "HullPass2": (EACH_PIXEL, [pixels(), blank(H, W, RGBA), W, H, (0, 1), -1, 1]),
    "Equalize": stretch(),
    "ComputeFunction-arcsin": function(1, 1.0, 0.5, 0.9, 0.5),
    "ComputeFunction-arctan": function(2, 1.0, 0.5, 0.9, 0.5),
    "ComputeFunction-polynomial": function(3, 0.3, -0.5, 0.9, 0.1),
    "ComputeFunction-sinusoid": function(4, 2.0, 30.0, 0.4, 0.5),
    "Grayscale": (EACH_PIXEL, [Written(pixels(RGB)), RGB, 23, 7]),
    "LocalContrastBlurRow": (([16, H], [16, 1]), [pixels(), pixels(), blank(H, W), 9, W, H]),
    "LocalContrastBlurApplyColumn": (PADDED, [pixels(), blank(H, W, RGBA), pixels(1), 9, 30.0, W, H]),
    "Modulate": (EACH_PIXEL, [Written(pixels()), 90.0, 120.0, 80.0, 8]),
    "MotionBlur": (PADDED, [pixels(), blank(H, W, RGBA), W, H, weights(7), 7, OFFSETS, BLACK, ALL, 1]),
    "ResizeHorizontalFilter": resize(vertical=False),
    "ResizeVerticalFilter": resize(vertical=True),
    "RotationalBlur": (
        EACH_PIXEL,
        [pixels(), RGBA, ALL, (19.5, 11.5), np.cos(ANGLES), np.sin(ANGLES), 9, blank(H, W, RGBA)],
    ),
    # With 8 to 14 weights, this kernel reads beyond them.
    "UnsharpMaskBlurColumn": (
        COLUMNS,
        [pixels(), pixels(), RGBA, ALL, W, H, Local(31 * 16), Local(15 * 4), weights(15), 15, 0.8, 0.05]
        + [blank(H, W, RGBA)],
    ),
    "UnsharpMask": (
        ([W, 32], [8, 16]),
        [pixels(), RGBA, ALL, weights(9), 9, W, H, Local(8 * 25 * 16), 0.8, 0.05, blank(H, W, RGBA)],
    ),
    "WaveletDenoise": (
        ([128, 8], [64, 4]),
        [pixels(RGB, 64, 56), blank(56, 64, RGB), RGB, RGB, 6000.0, 5, 64, 56],
    ),
}
TARGETS = ["x86", "x86:haswell", "amdgpu --simulate", "nvptx --simulate"]


@pytest.fixture(scope="module")
def magick():
    return shared("kernels/magick_r600.ll")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    output = tmp_path_factory.mktemp("library") / "filter.bc"
    return emit_llvm(SOURCES / "resize_filter.cl", output, "--target=r600", "-O1", "-nogpulib")


@pytest.fixture(scope="module")
def expected_of(tmp_path_factory, magick, library):
    folder = tmp_path_factory.mktemp("native")
    # WaveletDenoise reads its neighbours' first stores to local memory with no barrier between, which r600's lockstep
    # allowed. Threads need the barrier. ropt gets the file as it is.
    before, wavelet = magick.read_text().split("@WaveletDenoise(")
    wavelet, count = re.subn(r"(?m)^for.cond.cleanup47:.*", r"\g<0>\ncall void @llvm.r600.group.barrier()", wavelet)
    assert count == 1
    (folder / "magick.ll").write_text(f"{before}@WaveletDenoise({wavelet}")
    native = Native(folder, folder / "magick.ll", library)
    return functools.cache(lambda name: native.run(name.split("-")[0], CASES[name][1], *CASES[name][0]))


def test_every_kernel_has_a_case(magick):
    kernels = set(re.findall(r"amdgpu_kernel void @(\w+)", magick.read_text()))
    assert len(kernels) == 23 and kernels == {name.split("-")[0] for name in CASES}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_a_thread_per_work_item(name, target, magick, library, expected_of, tmp_path):
    entry, (grid, arguments) = name.split("-")[0], CASES[name]
    [expected] = expected_of(name)
    for argument in arguments:
        before = argument.array if isinstance(argument, Written) else argument
        if np.shape(before) == expected.shape:
            assert np.count_nonzero(before != expected) > W * H / 2, "the kernel must really change the image"
    flags = [*grid_flags(*grid), f"--link={library}", *f"--target={target}".split()]
    assert_close(run_ropt(tmp_path, magick, entry, arguments, *flags)[0], [expected])


@pytest.mark.parametrize(("target", "form"), [("amdgpu:gfx1100", "obj"), ("amdgpu:gfx942", "obj"), ("nvptx", "asm")])
@pytest.mark.parametrize("name", CASES)
def test_compiles_for_a_gpu(name, target, form, magick, library, tmp_path):
    entry, (grid, arguments) = name.split("-")[0], CASES[name]
    flags = [f"--entry={entry}", *grid_flags(*grid), *map(flag, arguments), f"--link={library}"]
    call(ROPT, "compile", magick, *flags, f"--target={target}", f"--emit={form}", "-o", tmp_path / "code")
    if form == "obj":
        assert call(LLVM / "llvm-nm", "--undefined-only", tmp_path / "code").stdout == ""
        assert re.search(r"(flat|global)_store", call(LLVM / "llvm-objdump", "-d", tmp_path / "code").stdout)
    else:
        assert ".entry" in (text := (tmp_path / "code").read_text()) and ".extern" not in text


def test_a_missing_function_is_named_at_its_call(magick):
    grid, arguments = CASES["ResizeVerticalFilter"]
    command = [ROPT, "import", magick, "--entry=ResizeVerticalFilter", *grid_flags(*grid), *map(flag, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    found = re.search(r":(\d+):\d+: error: @applyResizeFilter is called but not defined; .* --link", done.stderr)
    assert done.returncode == 1 and found, done.stderr
    assert "@applyResizeFilter(" in magick.read_text().splitlines()[int(found[1]) - 1]
