"""ONNX models give ONNX Runtime's results, at several sizes from one compile."""

import ctypes
import os
import re
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import ropt

onnxruntime.set_default_logger_severity(4)


def parse(text, opset=18, **weights):
    """`weights` gives an array, or the shape of a random one, for each initialiser."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> {text}')
    rng = np.random.default_rng(1)
    for name, value in weights.items():
        array = rng.standard_normal(value, np.float32) / 4 if isinstance(value, tuple) else np.asarray(value)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def random_inputs(model, sizes):
    rng, feed = np.random.default_rng(0), {}
    for value in model.graph.input:
        declared = value.type.tensor_type
        shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in declared.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        feed[value.name] = np.asarray(
            rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 6, shape)
        ).astype(dtype)
    return feed


def expected(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def assert_same(got, wanted):
    for one, other in zip(got, wanted, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=2e-5 * np.abs(other).max(initial=0), strict=True)


MODELS = {
    "attention with shape arithmetic": parse(
        """g (int64[b, t] ids) => (float[] y) {
          positions = Shape<start = 1>(ids)
          batch = Shape<end = 1>(ids)
          words = Gather(table, ids)
          places = Slice(learned, zero, positions, zero)
          x = Add(words, places)
          normal = LayerNormalization(x, gain, bias)
          q = MatMul(normal, w)
          shape = Concat<axis = 0>(batch, positions, heads)
          split = Reshape(q, shape)
          queries = Transpose<perm = [0, 2, 1, 3]>(split)
          keys = Transpose<perm = [0, 2, 3, 1]>(split)
          scores = MatMul(queries, keys)
          weights = Softmax(scores)
          mixed = MatMul(weights, queries)
          back = Transpose<perm = [0, 2, 1, 3]>(mixed)
          y = Reshape(back, merged)
        }""",
        table=(6, 32), learned=(64, 32), gain=(32,), bias=(32,), w=(32, 32), zero=[0], heads=[4, -1], merged=[0, 0, -1],
    ),
    "convolutions at open image sizes": parse(
        """g (float[b, 3, t, n] x) => (float[] y, float[] z) {
          a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, first, bias)
          normal = BatchNormalization(a, bias, bias, bias, variance)
          active = Relu(normal)
          pooled = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(active)
          deep = Conv<group = 8, auto_pad = "SAME_UPPER">(pooled, depthwise)
          large = Resize<mode = "linear">(deep, "", scales)
          y = ConvTranspose<strides = [2, 2]>(large, up)
          z = GlobalAveragePool(active)
        }""",
        first=(8, 3, 3, 3), bias=(8,), variance=np.full(8, 2, np.float32), depthwise=(8, 1, 3, 3), up=(8, 2, 2, 2),
        scales=np.array([1, 1, 2, 2], np.float32),
    ),
    "opset 11": parse(
        """g (float[b, t, 6] x) => (float[] y, float[] z) {
          flat = Softmax<axis = 1>(x)
          more = Unsqueeze<axes = [0]>(flat)
          left, right = Split<axis = 3, split = [2, 4]>(more)
          y = ReduceSum<axes = [2], keepdims = 0>(right)
          z = Squeeze<axes = [0]>(left)
        }""",
        opset=11,
    ),
    "branches and loops": parse(
        """g (float[t, 16] x, int64 count) => (float[] picked, float[] last, float[] total, float[] sums) {
          sum = ReduceSum<keepdims = 0>(x)
          is_positive = Greater(sum, zero)
          picked = If(is_positive) <then_branch = a () => (float[] r) { r = MatMul(x, w) }, else_branch = b () => (float[] r) { r = Neg(x) }>
          last = Loop(count, "", x) <body = step (int64 i, bool go, float[t, 16] old) => (bool on, float[] new) {
            on = Identity(go)
            product = MatMul(old, w)
            new = Tanh(product)
          }>
          total, sums = Scan<num_scan_inputs = 1, scan_input_directions = [1], body = add (float[16] old, float[16] row) => (float[16] new, float[16] kept) {
            new = Add(old, row)
            kept = Identity(new)
          }>(start, x)
        }""",
        zero=np.float32(0), w=(16, 16), start=(16,),
    ),
    "local functions": parse(
        """g (float[b, 9] x) => (float[] y) {
          once = own.Twice<slope = 0.25>(x)
          y = own.Twice<slope = 3.0>(once)
        }
        <domain: "own", opset_import: ["": 18, "own": 1]>
        Twice<slope>(x) => (y) { once = own.Leak<slope: float = @slope>(x)  y = own.Leak<slope: float = @slope>(once) }
        <domain: "own", opset_import: ["": 18]>
        Leak<slope>(x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"""
    ),
    "recurrent layers": parse(
        """g (float[t, b, 5] x) => (float[] y, float[] z) {
          y = LSTM<hidden_size = 7, direction = "bidirectional">(x, w, r)
          all, z = GRU<hidden_size = 7, linear_before_reset = 1>(x, gw, gr)
        }""",
        w=(2, 28, 5), r=(2, 28, 7), gw=(1, 21, 5), gr=(1, 21, 7),
    ),
    "dynamic quantisation": parse(
        """g (float[b, t, 40] x) => (float[] y) {
          q, scale, zero = DynamicQuantizeLinear(x)
          sums = MatMulInteger(q, w, zero, w_zero)
          wide = Cast<to = 1>(sums)
          y = Mul(wide, scale)
        }""",
        w=np.random.default_rng(2).integers(-60, 60, (40, 24), np.int8), w_zero=np.arange(24, dtype=np.int8) % 3,
    ),
    "static quantisation": parse(
        """g (float[b, 4, t, n] x) => (float[] y) {
          q = QuantizeLinear(x, scale, zero)
          c = QLinearConv<pads = [1, 1, 1, 1]>(q, scale, zero, w, scale, w_zero, out_scale, zero)
          y = DequantizeLinear(c, out_scale, zero)
        }""",
        scale=np.float32(1 / 32), out_scale=np.float32(1 / 4), zero=np.uint8(120), w_zero=np.int8(0),
        w=np.random.default_rng(2).integers(-60, 60, (6, 4, 3, 3), np.int8),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", MODELS)
def test_model_matches_onnx_runtime(name):
    source = MODELS[name]
    model = ropt.load(source.SerializeToString())
    for sizes in ({"b": 1, "t": 1, "n": 1}, {"b": 3, "t": 17, "n": 30}, {"b": 2, "t": 64, "n": 9}):
        feed = random_inputs(source, sizes)
        assert_same(model(**feed), expected(source, feed))


@pytest.mark.parametrize(
    "options", [{"reference": True}, {"target": "nvptx:sm_90", "simulate": True}, {"shapes": ["s64[2,5]"]}]
)
def test_initialisers_work_with_other_options(options):
    source = MODELS["attention with shape arithmetic"]
    feed = random_inputs(source, {"b": 2, "t": 5})
    assert_same(ropt.load(source.SerializeToString(), **options)(**feed), expected(source, feed))


QDQ = parse(
    """g (float[2, 40, 9, 9] x) => (float[] y, float[] z) {
      bytes = QuantizeLinear(x, step, zero)
      image = DequantizeLinear(bytes, step, zero)
      filters = DequantizeLinear<axis = 0>(k, steps)
      y = Conv<pads = [1, 1, 1, 1]>(image, filters, bias)
      rows = Flatten(bytes)
      features = DequantizeLinear(rows, step, zero)
      weights = DequantizeLinear<axis = 0>(w, steps)
      z = Gemm<transB = 1>(features, weights, bias)
    }""",
    step=np.float32(0.03),
    zero=np.uint8(117),
    steps=np.linspace(0.01, 0.02, 48, dtype=np.float32),
    bias=(48,),
    k=np.random.default_rng(0).integers(-128, 128, (48, 40, 3, 3), np.int8),
    w=np.random.default_rng(0).integers(-128, 128, (48, 3240), np.int8),
)


@pytest.mark.parametrize("target", ["x86", "x86:haswell", "aarch64", "hvx"])
def test_contractions_of_dequantised_operands_match_onnx_runtime(target):
    feed = random_inputs(QDQ, {})
    assert_same(ropt.load(QDQ.SerializeToString(), target)(**feed), expected(QDQ, feed))


def test_a_cache_may_start_empty():
    source = parse(
        "g (float[b, past, 4] old, float[b, t, 4] new) => (float[] all) { all = Concat<axis = 1>(old, new) }"
    )
    feed = random_inputs(source, {"b": 2, "past": 0, "t": 3})
    assert_same(ropt.load(source.SerializeToString())(**feed), [feed["new"]])


def test_binding_has_room_for_its_workers_beside_large_open_arrays(python):
    """Each worker's scratch memory lies after the arrays of open size, which take room even at their least size."""
    source = parse(
        """g (float[b, 3000, 256] x) => (float[] y) {
          square = MatMul(w, w)
          first = MatMul(x, square)
          mean = ReduceMean(first, axes)
          centered = Sub(first, mean)
          y = MatMul(centered, w)
        }""",
        w=(256, 256),
        axes=[1],
    )
    feed = random_inputs(source, {"b": 1})
    assert_same(ropt.load(source.SerializeToString(), threads=4)(**feed), expected(source, feed))


def test_a_confident_prediction_keeps_its_small_loss():
    source = parse("g (float[1, 3] x) => (float[] y) { y = LogSoftmax(x) }")
    (y,) = ropt.load(source.SerializeToString())([[0, -20, -20]])
    np.testing.assert_allclose(y, [[-2 * np.exp(-20), -20, -20]], rtol=1e-6)


def test_the_command_and_a_saved_library_have_the_initialisers(tmp_path):
    source = parse("g (float[5, 96] x) => (float[] y) { t = Transpose(w)  y = MatMul(x, t) }", w=(80, 96))
    onnx.save(source, tmp_path / "model.onnx")
    x = random_inputs(source, {})["x"]
    wanted = expected(source, {"x": x})
    np.save(tmp_path / "x.npy", x)
    command = Path(sysconfig.get_path("scripts"), "ropt")
    # The printed IR is a whole program too.
    subprocess.run([command, "import", "model.onnx", "-o", "model.mlir"], cwd=tmp_path, check=True)
    for name in ("model.onnx", "model.mlir"):
        subprocess.run([command, "run", name, "--check", "-i", "x=x.npy", "-o", "y.npy"], cwd=tmp_path, check=True)
        assert_same([np.load(tmp_path / "y.npy")], wanted)

    ropt.load(tmp_path / "model.onnx").save(tmp_path / "model.so")
    library = ctypes.CDLL(str(tmp_path / "model.so"))

    def call(_):
        y = np.empty_like(wanted[0])
        assert library.ropt_main(*(ctypes.byref(ctypes.c_void_p(it.ctypes.data)) for it in (x, y))) == 0
        return y

    with ThreadPoolExecutor(4) as pool:
        assert_same(pool.map(call, range(8)), wanted * 8)


def refusal(source):
    with pytest.raises(ropt.Error) as caught:
        ropt.load(source.SerializeToString() if isinstance(source, onnx.ModelProto) else source)
    return str(caught.value)


def test_one_error_lists_every_missing_op():
    source = parse(
        """g (float[4] x, bool c) => (float[] y) {
          [first] a = NonZero(x)
          [second] b = NonZero(x)
          y = If(c) <then_branch = t () => (float[] r) { [inner] r = own.Magic(x) }, else_branch = e () => (float[] r) { r = Neg(x) }>
        }"""
    )
    assert refusal(source).splitlines() == [
        "<bytes>:1:1: error: the model has ops that ropt does not support:",
        "  NonZero, in node 'first' and 1 more",
        "  own.Magic, in node 'inner'",
    ]


@pytest.mark.parametrize(
    "text, message",
    [
        ("g (float[4] x) => (float[] y) { [n] y = Add(x, z) }", "node 'n' (Add): 'z' is not defined"),
        ("g (float[4] x) => (float[] y) { y = Relu(z)  z = Relu(y) }", "is not defined"),
        ("g (float[4] x, float[5] z) => (float[] y) { y = Add(x, z) }", "(Add)"),
        ("g (float[4] x, int64[1] s) => (float[] y) { y = Reshape(x, s) }", "must follow from constants and shapes"),
        ("g (float[4] x) => (float[] y) { y = Relu<leak = 1.0>(x) }", "the attribute 'leak' is not supported"),
        (
            "g (string[4] x) => (string[] y) { y = Identity(x) }",
            "the input 'x': the element type string is not supported",
        ),
        (
            'g (float[4] x) => (float[] y) { y = own.F(x) } <domain: "own", opset_import: ["own": 1]> F(x) => (y) { y = own.F(x) }',
            "recursive",
        ),
    ],
)
def test_a_faulty_model_is_refused(text, message):
    assert message in refusal(parse(text))


def test_an_index_outside_its_table_fails_the_call():
    model = ropt.load(
        parse("g (int64[n] i) => (float[] y) { [lookup] y = Gather(w, i) }", w=(50, 4)).SerializeToString()
    )
    assert model([-50, 49])[0].shape == (2, 4)
    for index in (50, -51, 2**40):
        with pytest.raises(ropt.Error, match="node 'lookup'"):
            model([0, index])


def test_a_cut_or_damaged_file_is_an_error_or_a_model(tmp_path):
    path, rng = tmp_path / "model.onnx", np.random.default_rng(0)
    for source in MODELS.values():
        data = source.SerializeToString()
        for length in rng.integers(0, len(data) - 30, 6):
            path.write_bytes(data[:length])
            assert re.match(r".*model\.onnx:\d+:1: error: ", refusal(path))
        # The nodes come first in the file, and damage to the weights would change nothing.
        for position in rng.integers(0, sum(node.ByteSize() for node in source.graph.node), 25):
            path.write_bytes(data[:position] + bytes([rng.integers(256)]) + data[position + 1 :])
            try:
                ropt.load(path, reference=True)
            except ropt.Error as error:
                assert "internal fault" not in str(error)


def test_external_data_stays_in_the_models_folder(tmp_path):
    folder, source = tmp_path / "model", parse("g (float[3, 40] x) => (float[] y) { y = MatMul(x, w) }", w=(40, 40))
    feed = random_inputs(source, {})
    wanted = expected(source, feed)
    folder.mkdir()
    onnx.save(source, folder / "model.onnx", save_as_external_data=True, location="weights")
    assert_same(ropt.load(folder / "model.onnx")(**feed), wanted)

    (tmp_path / "secret").write_bytes((folder / "weights").read_bytes())
    (folder / "link").symlink_to(tmp_path / "secret")
    (folder / "short").write_bytes(bytes(100))
    os.mkfifo(folder / "pipe")
    outside = dict.fromkeys(["../secret", str(tmp_path / "secret"), "link"], "leaves the model's folder")
    for location, message in (
        outside | {"short": "too short", "pipe": "not a plain file", "gone": "No such file"}
    ).items():
        source.graph.initializer[0].external_data[0].value = location
        (folder / "other.onnx").write_bytes(source.SerializeToString())
        assert message in refusal(folder / "other.onnx")
    assert "must be read from a file" in refusal(source)
