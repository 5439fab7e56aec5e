"""ONNX's quantised products are exact, and large weights come straight from their file."""

import numpy as np
import onnx
import pytest
import ropt
import torch
from test_onnx import assert_same, expected, parse

rng = np.random.default_rng(0)


def integers(dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


@pytest.mark.parametrize("target", ["x86", "x86:haswell"])
@pytest.mark.parametrize(
    "left, right, a_zero, b_zero",
    [("uint8", "int8", (), (70,)), ("uint8", "uint8", (33,), ()), ("int8", "int8", (2, 33, 1), (1, 70))],
)
def test_products_of_bytes_with_zero_points(target, left, right, a_zero, b_zero):
    a, b, p, q = integers(left, 2, 33, 101), integers(right, 101, 70), integers(left, *a_zero), integers(right, *b_zero)
    text = f"g ({left}[n, 33, 101] a) => (int32[] y) {{ y = MatMulInteger(a, b, p, q) }}"
    (got,) = ropt.load(parse(text, b=b, p=p, q=q).SerializeToString(), target)(a)
    np.testing.assert_array_equal(got, (a.astype(int) - (p[:, None] if p.ndim == 1 else p)) @ (b.astype(int) - q))


@pytest.mark.parametrize("groups, stride, w_zero", [(1, 1, 0), (2, 2, 0), (24, 1, 0), (1, 1, 5)])
def test_convolutions_of_bytes_pad_with_the_zero_point(groups, stride, w_zero):
    x, w = integers("uint8", 2, 24, 9, 12), integers("int8", 48, 24 // groups, 3, 3)
    node = f"ConvInteger<group = {groups}, pads = [1, 2, 1, 2], strides = [{stride}, 1]>(x, w, p, q)"
    model = parse(f"g (uint8[n, 24, 9, 12] x) => (int32[] y) {{ y = {node} }}", w=w, p=np.uint8(77), q=np.int8(w_zero))
    centred = torch.tensor(x - 77.0), torch.tensor(w - float(w_zero))
    wanted = torch.conv2d(*centred, stride=(stride, 1), padding=(1, 2), groups=groups)
    np.testing.assert_array_equal(ropt.load(model.SerializeToString())(x)[0], wanted)


@pytest.mark.parametrize("is_external", [False, True])
def test_large_weights_may_lie_at_any_address_and_their_file_may_go(tmp_path, is_external):
    text = "g (float[n, 2100] x) => (float[] y) { h = MatMul(x, w) s = Cast<to = 1>(odd) y = Mul(h, s) }"
    model = parse(text, odd=integers("int8", 2049), w=(2100, 2049))
    feed, path = {"x": rng.standard_normal((3, 2100), np.float32)}, tmp_path / "model.onnx"
    wanted = expected(model, feed)
    onnx.save(model, path, save_as_external_data=is_external)
    loaded = ropt.load(path)
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    assert_same(loaded(**feed), wanted)
