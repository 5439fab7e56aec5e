"""OpenCL C as clang compiles it today: kernels beside a thread per work-item, and built-in functions beside NumPy."""

import functools

import numpy as np
import pytest
from llvm_support import REPOSITORY, SOURCES, Local, Native, Written, assert_close, emit_llvm, grid_flags, run_ropt

rng = np.random.default_rng(7)


def f32(*dims):
    return rng.standard_normal(dims).astype("f4")


def ints(*dims, dtype="i4"):
    return rng.integers(-100, 100, dims).astype(dtype)


ROW, IMAGE = ([111], [37]), ([40, 6], [20, 1])
CASES = {
    "tree_sum": (([300], [100]), [ints(300), Written(ints(3)), Local(400)]),
    "tiled_matmul": (([24, 16], [8, 8]), [f32(16, 40), f32(40, 24), Written(f32(16, 24)), 40]),
    "collatz": (ROW, [ints(111), Written(ints(111))]),
    "guarded_division": (ROW, [ints(111), Written(ints(111))]),
    "private_sort": (ROW, [ints(111), Written(ints(111))]),
    "strides": (([192], [64]), [ints(192), Written(ints(192))]),
    "either_array": (ROW, [Written(ints(111)), Written(ints(111))]),
    "structs": (ROW, [Written(ints(111, 2))]),
    "bytes": (ROW, [ints(111, 4, dtype="u1"), Written(ints(111, 4, dtype="u1"))]),
    "places": (([4, 18, 6], [2, 9, 3]), [Written(ints(6, 18, 4))]),
    "blur_rows": (IMAGE, [f32(6, 40, 4), Written(f32(6, 40, 4)), f32(7), 7, 40, Local(26 * 16)]),
    "blur_columns": (IMAGE, [f32(6, 40, 4), Written(f32(6, 40, 4)), f32(7), 7, 40, 6]),
    "convolve_grey": (([64, 6], [64, 1]), [f32(6, 64), Written(f32(6, 64)), f32(3, 3), 3, 64, 6]),
    "convolve_rgba": (([64, 6], [64, 1]), [f32(6, 64, 4), Written(f32(6, 64, 4)), f32(3, 3), 3, 64, 6]),
}
# How clang compiles it, and what ropt makes of that.
ROUTES = [
    ("--target=spir64 -O1", "x86"),
    ("--target=spir64 -O0", "x86:haswell"),
    ("--target=x86_64-linux-gnu -O2", "x86:x86-64"),
    ("--target=amdgcn-amd-amdhsa -nogpulib -O2", "nvptx --simulate"),
    ("--target=nvptx64 -nogpulib -O1", "amdgpu --simulate"),
]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    source = tmp_path_factory.mktemp("opencl") / "all.cl"
    source.write_text((SOURCES / "kernels.cl").read_text() + (REPOSITORY / "examples/kernels/filters.cl").read_text())
    return functools.cache(lambda flags: emit_llvm(source, tmp_path_factory.mktemp("ir") / "all.ll", *flags.split()))


@pytest.fixture(scope="module")
def native(tmp_path_factory, compiled):
    return Native(tmp_path_factory.mktemp("native"), compiled(ROUTES[0][0]))


@pytest.mark.parametrize(("flags", "target"), ROUTES)
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_a_thread_per_work_item(name, flags, target, compiled, native, tmp_path):
    grid, arguments = CASES[name]
    got, _ = run_ropt(tmp_path, compiled(flags), name, arguments, *grid_flags(*grid), *f"--target={target}".split())
    assert_close(got, native.run(name, arguments, *grid))


def run_kernel(folder, text, arguments, size, *flags):
    (folder / "k.cl").write_text(text)
    file = emit_llvm(folder / "k.cl", folder / "k.bc", "--target=spir64", "-O1")
    return run_ropt(folder, file, "k", arguments, f"--global-size={size}", *flags)[0]


def wide(x):
    return x.astype("i8")


FLOATS = {
    "exp(x) + log(fabs(y)) + sin(x) * native_cos(y)": lambda x, y: np.exp(x) + np.log(abs(y)) + np.sin(x) * np.cos(y),
    "pow(fabs(x), y / 4) + rsqrt(fabs(y)) + tanh(x)": lambda x, y: abs(x) ** (y / 4) + abs(y) ** -0.5 + np.tanh(x),
    "fmin(x, y) + 2 * max(x, 0.5f) + 4 * clamp(y, -1.f, 1.f)": lambda x, y: (
        np.fmin(x, y) + 2 * np.fmax(x, 0.5) + 4 * y.clip(-1, 1)
    ),
    "floor(x) + 2 * ceil(y) + 4 * rint(x) + 8 * trunc(y)": lambda x, y: (
        np.floor(x) + 2 * np.ceil(y) + 4 * np.rint(x) + 8 * np.trunc(y)
    ),
    "mix(x, y, 0.25f) + step(x, y) + mad(x, y, x)": lambda x, y: x + (y - x) / 4 + (y >= x) + x * y + x,
    "x * dot(x, y) + length(y)": lambda x, y: x * (x * y).sum(1)[:, None] + np.linalg.norm(y, axis=1)[:, None],
    "convert_float4(convert_uchar4_sat_rte(x * 200))": lambda x, y: np.rint(x * 200).clip(0, 255),
    "select(x, y, isless(x, y)) + sign(x) + hypot(x, y)": lambda x, y: np.fmax(x, y) + np.sign(x) + np.hypot(x, y),
    "normalize(x) * distance(x, y)": lambda x, y: (
        x * (np.linalg.norm(x - y, axis=1) / np.linalg.norm(x, axis=1))[:, None]
    ),
}
INTEGERS = {
    "add_sat(x, y)": lambda x, y: (wide(x) + y).clip(-(2**31), 2**31 - 1),
    "sub_sat(x, y)": lambda x, y: (wide(x) - y).clip(-(2**31), 2**31 - 1),
    "as_int4(sub_sat(as_uint4(x), as_uint4(y)))": lambda x, y: (wide(x.view("u4")) - y.view("u4")).clip(0),
    "as_int4(abs_diff(x, y)) ^ mul_hi(x, y)": lambda x, y: abs(wide(x) - y) ^ (wide(x) * y >> 32),
    "rotate(x, 5) + popcount(y)": lambda x, y: (x << 5 | x >> 27 & 31) + np.bitwise_count(y.view("u4")),
    "convert_int4(convert_short4_sat(x >> 15))": lambda x, y: (x >> 15).clip(-32768, 32767),
    "hadd(x, y) ^ rhadd(x, 1) ^ bitselect(x, y, 255)": lambda x, y: (
        (wide(x) + y >> 1) ^ (wide(x) + 2 >> 1) ^ (x & ~255 | y & 255)
    ),
    "any(x > y) + 2 * all(x > y)": lambda x, y: 0 * x + ((x > y).any(1) + 2 * (x > y).all(1))[:, None],
}


@pytest.mark.parametrize("expression", FLOATS | INTEGERS)
def test_built_in_function(expression, tmp_path):
    ty = "float" if expression in FLOATS else "int"
    x, y = f32(2, 50, 4) if ty == "float" else rng.integers(-(2**31), 2**31, (2, 50, 4), "i4")
    text = f"""kernel void k(const global {ty} *a, const global {ty} *b, global {ty} *c) {{
        {ty}4 x = vload4(get_global_id(0), a), y = vload4(get_global_id(0), b);
        vstore4(({ty}4)({expression}), get_global_id(0), c);
    }}"""
    expected = (FLOATS | INTEGERS)[expression](x, y).astype(x.dtype)
    assert_close(run_kernel(tmp_path, text, [x, y, Written(0 * x)], 50), [expected])


def test_atomics_count_every_work_item(tmp_path):
    text = """kernel void k(const global int *a, global int *totals) {
        int x = a[get_global_id(0)];
        atomic_add(totals, x), atomic_sub(totals + 1, x), atomic_min(totals + 2, x), atomic_xor(totals + 3, x);
        atomic_max((global uint *)totals + 4, x);
        if (x > 0) atomic_add(totals + 6, atomic_inc(totals + 5));
    }"""
    a = ints(20000)
    [got], n = run_kernel(tmp_path, text, [a, Written(np.zeros(7, "i4"))], a.size), (a > 0).sum()
    assert list(got) == [a.sum(), -a.sum(), a.min(), np.bitwise_xor.reduce(a), -1, n, n * (n - 1) // 2]


TARGETS = [["--target=x86"], ["--target=nvptx", "--simulate"], ["--target=amdgpu", "--simulate"]]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("ty", "dtype", "exponents"), [("float", "f4", range(-37, 38)), ("double", "f8", range(-300, 301, 8))]
)
def test_geometry_neither_overflows_nor_underflows(ty, dtype, exponents, target, tmp_path):
    text = f"""kernel void k(const global {ty}2 *a, global {ty}4 *b) {{
        {ty}2 v = a[get_global_id(0)];
        b[get_global_id(0)] = ({ty}4)(length(v), distance(v, 2 * v), normalize(v));
    }}"""
    scales = 10.0 ** np.array(exponents)[:, None]
    expected = np.hstack([scales * [5, 5], scales**0 * [0.6, -0.8]])
    arguments = [(scales * [3, -4]).astype(dtype), Written(np.zeros(expected.shape, dtype))]
    [got] = run_kernel(tmp_path, text, arguments, len(scales), *target)
    np.testing.assert_allclose(got, expected, rtol=4 * np.finfo(dtype).eps)


def test_special_values_of_normalize_and_powr(tmp_path):
    text = """kernel void k(const global float2 *a, global float4 *b) {
        float2 v = a[get_global_id(0)];
        b[get_global_id(0)] = (float4)(normalize(v), length(v), powr(v.x, v.y));
    }"""
    inf, nan = np.inf, np.nan
    cases = {
        (0, 0): (0, 0, 0, nan),
        (inf, 0): (1, 0, inf, nan),
        (1, -inf): (0, -1, inf, nan),
        (-3, 4): (-0.6, 0.8, 5, nan),
        (3, 4): (0.6, 0.8, 5, 81),
        (1, nan): (nan, nan, nan, nan),
    }
    expected = np.array([*cases.values()], "f4")
    [got] = run_kernel(tmp_path, text, [np.array([*cases], "f4"), Written(np.zeros_like(expected))], len(cases))
    np.testing.assert_allclose(got, expected, rtol=1e-6)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("access", ["b[i] = table[a[i]]", "b[a[i]] = table[i]", "atomic_add(b + a[i], table[i])"])
def test_an_index_that_is_data_is_checked(access, target, tmp_path):
    text = f"""kernel void k(const global int *a, const global int *table, global int *b) {{
        size_t i = get_global_id(0);
        {access};
    }}"""
    indices, table = np.arange(40, dtype="i4")[::-1].copy(), ints(40)
    [got] = run_kernel(tmp_path, text, [indices, table, Written(0 * table)], 40, *target)
    np.testing.assert_array_equal(got, table[::-1])
    for outside in (40, -1, 2**30):
        indices[33] = outside
        with pytest.raises(AssertionError, match="error: .*check.* failed"):
            run_kernel(tmp_path, text, [indices, table, Written(0 * table)], 40, *target)


@pytest.mark.parametrize(("target", "most"), [("nvptx", 48 << 10), ("amdgpu", 64 << 10)])
def test_shared_memory_must_fit_the_device(target, most, tmp_path):
    text = """kernel void k(global int *a, local int *given) {
        local int own[256];
        size_t i = get_local_id(0);
        own[i] = given[i] = i;
        barrier(CLK_LOCAL_MEM_FENCE);
        a[i] = own[7 - i] + given[7 - i];
    }"""
    flags = ["--local-size=8", f"--target={target}", "--simulate"]
    [got] = run_kernel(tmp_path, text, [Written(ints(8)), Local(most - 1024)], 8, *flags)
    assert list(got) == list(range(14, -1, -2))
    with pytest.raises(AssertionError, match=f"needs {most + 16} bytes of shared memory, but .* has {most}"):
        run_kernel(tmp_path, text, [Written(ints(8)), Local(most - 1008)], 8, *flags)
