"""A Halide pipeline, as LLVM IR with 64-byte HVX intrinsics, beside its formula."""

import re

import numpy as np
import pytest
from conftest import ROPT
from llvm_support import call, shape, shared


def formula(image, shift):
    padded = np.pad(image.astype("i4"), ((1, 0), (1, 0)))
    rows = padded[:, :-1] + 10 * padded[:, 1:]
    return np.minimum((rows[:-1] + 10 * rows[1:]) >> shift, 255).astype("u1")


@pytest.mark.parametrize("target", ["x86", "x86:haswell", "hvx", "hvx:v66-64b --simulate", "amdgpu --simulate"])
@pytest.mark.parametrize(("shift", "height", "width"), [(7, 9, 192), (4, 5, 64), (0, 16, 128)])
def test_gives_the_formulas_result(shift, height, width, target, tmp_path):
    # With the file's own shift of 20, every output is 0.
    original = shared("kernels/gaussian11_hvx.ll").read_text()
    text, count = re.subn(r"(vlsrw\(<16 x i32> %v\d+, i32) 20", rf"\1 {shift}", original)
    assert count == original.count("call <16 x i32> @llvm.hexagon.V6.vlsrw(")
    (tmp_path / "pipeline.ll").write_text(text)
    # Low enough that only some outputs saturate.
    image = np.random.default_rng(shift).integers(0, min(256, 4 << shift), (height, width), "u1")
    np.save(tmp_path / "image.npy", image)
    flags = [*[f"--shape={shape(image)}"] * 2, *f"--target={target}".split()]
    call(ROPT, "run", tmp_path / "pipeline.ll", *flags, "-i", tmp_path / "image.npy", "-o", tmp_path / "result.npy")
    expected = formula(image, shift)
    assert len(np.unique(expected)) > 20
    np.testing.assert_array_equal(np.load(tmp_path / "result.npy"), expected, strict=True)


def test_keeps_its_instructions_for_64_bytes_and_has_others_for_128():
    source = [shared("kernels/gaussian11_hvx.ll"), *["--shape=u8[8,128]"] * 2]
    assert "hvx.vmpyiwb" in call(ROPT, "import", *source).stdout
    assert re.search(r"V6\.vmpyiwb\(", call(ROPT, "compile", *source, "--emit=llvm", "--target=hvx:v66-64b").stdout)
    intrinsics = re.findall(
        r"@llvm\.hexagon\.V6[\w.]+", call(ROPT, "compile", *source, "--emit=llvm", "--target=hvx").stdout
    )
    assert intrinsics and all(name.endswith(".128B") for name in intrinsics)
