"""Runs a gfx1100 code object with one kernel, from its disassembly.

It knows the instructions that ropt's test kernels need, and raises on any other. It does not model wait counters.
"""

import re
import struct
import subprocess

import numpy as np

LANES = np.arange(32, dtype=np.uint64)
WORD = 0xFFFFFFFF
VCC, EXEC, NULL, FIRST_VECTOR = 106, 126, 124, 256
NAMED = {"vcc_lo": VCC, "exec_lo": EXEC, "null": NULL}
IGNORED = re.compile(r"s_(waitcnt|delay_alu|clause|nop|sendmsg|set_inst_prefetch).*|buffer_gl\d_inv")


def signed(x, bits=32):
    return (x << np.uint64(64 - bits)).view(np.int64) >> (64 - bits)


def floats(operation):
    def on_bits(*operands):
        result = operation(*(x.astype(np.uint32).view(np.float32).astype(np.float64) for x in operands))
        return result.astype(np.float32).view(np.uint32)

    return on_bits


# What an instruction of the vector unit makes of its sources, which are 64-bit lanes.
VECTOR = {
    "mov_b32": lambda a: a,
    "add_nc_u32": lambda a, b: a + b,
    "sub_nc_u32": lambda a, b: a - b,
    "subrev_nc_u32": lambda a, b: b - a,
    "add3_u32": lambda a, b, c: a + b + c,
    "and_b32": lambda a, b: a & b,
    "or_b32": lambda a, b: a | b,
    "or3_b32": lambda a, b, c: a | b | c,
    "xor_b32": lambda a, b: a ^ b,
    "and_or_b32": lambda a, b, c: a & b | c,
    "lshlrev_b32": lambda a, b: b << (a & 31),
    "lshlrev_b64": lambda a, b: b << (a & 63),
    "lshrrev_b32": lambda a, b: b >> (a & 31),
    "ashrrev_i32": lambda a, b: signed(b) >> signed(a & 31),
    "lshl_or_b32": lambda a, b, c: a << (b & 31) | c,
    "lshl_add_u32": lambda a, b, c: (a << (b & 31)) + c,
    "add_lshl_u32": lambda a, b, c: (a + b) << (c & 31),
    "bfe_u32": lambda a, b, c: a >> (b & 31) & ((1 << (c & 31)) - 1),
    "bfe_i32": lambda a, b, c: signed(a >> (b & 31) << (32 - (c & 31))) >> signed(32 - (c & 31)),
    "bfrev_b32": lambda a: sum((a >> bit & 1) << (31 - bit) for bit in range(32)),
    "min_i32": lambda a, b: np.minimum(signed(a), signed(b)),
    "min_u32": np.minimum,
    "mul_lo_u32": lambda a, b: a * b,
    "mul_u32_u24": lambda a, b: (a & 0xFFFFFF) * (b & 0xFFFFFF),
    "mul_i32_i24": lambda a, b: signed(a, 24) * signed(b, 24),
    "mad_u32_u24": lambda a, b, c: (a & 0xFFFFFF) * (b & 0xFFFFFF) + c,
    "mad_i32_i24": lambda a, b, c: signed(a, 24) * signed(b, 24) + signed(c),
    "add_f32": floats(np.add),
    "sub_f32": floats(np.subtract),
    "mul_f32": floats(np.multiply),
    "fma_f32": floats(lambda a, b, c: a * b + c),
    "cvt_f16_f32": lambda a: a.astype(np.uint32).view(np.float32).astype(np.float16).view(np.uint16),
    "mbcnt_lo_u32_b32": lambda a, b: np.bitwise_count(a & ((1 << LANES) - 1)) + b,
    "mbcnt_hi_u32_b32": lambda a, b: b,
}
# The same for the scalar unit, with what it does to its condition bit.
SCALAR = {
    "mov_b32": (lambda a: a, None),
    "mul_i32": (lambda a, b: a * b, None),
    "add_i32": (lambda a, b: a + b, "unused"),
    "sub_i32": (lambda a, b: a - b, "unused"),
    "add_u32": (lambda a, b: a + b, "carry"),
    "addc_u32": (lambda a, b, carry: a + b + carry, "carry"),
    "cselect_b32": (lambda a, b, condition: a if condition else b, None),
    "and_b32": (lambda a, b: a & b, "nonzero"),
    "or_b32": (lambda a, b: a | b, "nonzero"),
    "lshl_b32": (lambda a, b: a << (b & 31), "nonzero"),
    "lshl_b64": (lambda a, b: a << (b & 63), "nonzero"),
    "lshr_b32": (lambda a, b: a >> (b & 31), "nonzero"),
    "ashr_i32": (lambda a, b: signed(a) >> signed(b & 31), "nonzero"),
}
TESTS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lg": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def registers(operand):
    if operand in NAMED:
        return [NAMED[operand]]
    if found := re.fullmatch(r"-?([sv])\[?(\d+)(?::(\d+)\])?(?:\.[lh])?", operand):
        first = FIRST_VECTOR * (found[1] == "v")
        return list(range(first + int(found[2]), first + int(found[3] or found[2]) + 1))
    return []


def locate(memory, address, size):
    for start, data in memory:
        if start <= address <= start + len(data) - size:
            return data[address - start :][:size]
    raise IndexError(f"{size} bytes at {address:#x} are out of bounds")


class Wave:
    def __init__(self, first_thread, memory, shared):
        self.file = np.full((512, 32), 0xDEADBEEF, np.uint64)
        self.file[[NULL, EXEC, FIRST_VECTOR]] = [0 * LANES, 0 * LANES + WORD, first_thread + LANES]
        self.memory, self.shared, self.condition = memory, shared, None

    def active(self):
        return (self.file[EXEC] >> LANES & 1).astype(bool)

    def read(self, operand):
        if not (numbers := registers(operand)):
            bits = np.float32(operand).view(np.uint32) if "." in operand else int(operand, 0) & WORD
            return np.full(32, bits, np.uint64)
        value = sum(self.file[number] << 32 * at for at, number in enumerate(numbers))
        return value ^ (1 << 31) if operand[0] == "-" else value

    def write(self, operand, value):
        value = value.astype(np.uint64)
        if shift := {".l": [0], ".h": [16]}.get(operand[-2:]):
            value = self.read(operand[:-2]) & (0xFFFF0000 >> shift[0]) | value << shift[0]
        for at, number in enumerate(registers(operand)):
            lanes = self.active() if number >= FIRST_VECTOR else number != NULL
            np.copyto(self.file[number], value >> 32 * at & WORD, where=lanes)

    def write_mask(self, operand, holds):
        self.write(operand, np.full(32, ((holds & self.active()).astype(np.uint64) << LANES).sum()))

    def compare(self, name, operands):
        test, kind = re.fullmatch(r"cmpx?_(\w\w)_([iu])32", name).groups()
        return TESTS[test](*(signed(x) if kind == "i" else x for x in map(self.read, operands)))

    def vector(self, name, operands):
        """Returns the writes, since both halves of a dual instruction read before either writes."""
        if name.startswith("cmp"):
            self.write_mask("exec_lo" if name.startswith("cmpx") else operands[0], self.compare(name, operands[-2:]))
            return []
        if name.startswith("add_co"):
            carry = self.read(operands[4]) >> LANES & 1 if operands[4:] else 0
            total = self.read(operands[2]) + self.read(operands[3]) + carry
            self.write_mask(operands[1], total > WORD)
            return [(operands[0], total)]
        if name == "wmma_f32_16x16x16_f16":
            left, right, sums = (self.file[registers(operand)].astype(np.uint32) for operand in operands[1:])
            left, right = (factor.T.copy().view(np.float16).astype(np.float32) for factor in (left, right))
            assert self.active().all() and (left[:16] == left[16:]).all() and (right[:16] == right[16:]).all()
            # A register holds two rows of the result: one in each half of the wave.
            sums = sums.view(np.float32) + (left[:16] @ right[:16].T).reshape(8, 32)
            self.file[registers(operands[0])] = sums.view(np.uint32)
            return []
        sources = [self.read(operand) for operand in operands[1:]]
        if name == "cndmask_b32":
            return [(operands[0], np.where((*sources, self.file[VCC])[2] >> LANES & 1, sources[1], sources[0]))]
        return [(operands[0], VECTOR[name](*sources))]

    def scalar(self, name, operands):
        if name.startswith("cmp_"):
            self.condition = self.compare(name, operands)[0]
            return
        if name == "and_saveexec_b32":
            before = self.read("exec_lo")
            self.scalar("and_b32", ["exec_lo", "exec_lo", operands[1]])
            return self.write(operands[0], before)
        if name in ("movk_i32", "addk_i32", "mulk_i32"):
            constant = str(signed(self.read(operands[1]), 16)[0])
            whole = {
                "movk_i32": ["mov_b32"],
                "addk_i32": ["add_i32", operands[0]],
                "mulk_i32": ["mul_i32", operands[0]],
            }
            return self.scalar(whole[name][0], [operands[0], *whole[name][1:], constant])
        (operation, effect), sources = SCALAR[name], [self.read(operand) for operand in operands[1:]]
        result = operation(*sources, *[np.uint64(self.condition)] if name in ("addc_u32", "cselect_b32") else [])
        self.write(operands[0], result)
        effects = {"carry": result[0] > WORD, "nonzero": self.read(operands[0])[0] != 0, "unused": None}
        self.condition = effects.get(effect, self.condition)

    def transfer(self, name, operands, offset):
        space, way, bits = re.fullmatch(r"(s|ds|global)_(load|store)(?:_d16_hi)?_b(\d+)(?:_d16_hi)?", name).groups()
        data, address = operands[:2] if way == "load" else operands[1::-1]
        addresses = self.read(address) + sum(self.read(base) for base in operands[2:] if base != "off")
        size, start, numbers = int(bits) // 8, 2 * ("_d16_hi" in name), registers(data)
        assert size >= 4 or way == "store", name
        for lane in range(32) if space == "s" else np.flatnonzero(self.active()):
            at = int(addresses[lane]) + offset
            place = locate(self.shared, at & WORD, size) if space == "ds" else locate(self.memory, at, size)
            if way == "load":
                self.file[numbers, lane] = place.view(np.uint32)
            else:
                place[:] = self.file[numbers, lane].astype(np.uint32).view(np.uint8)[start : start + size]

    def run(self, program):
        """Yields at each barrier."""
        addresses, position = list(program), 0
        while (text := program[addresses[position]]) != "s_endpgm":
            position += 1
            text, offset = re.fullmatch(r"(.*?)(?: offset:(-?\d+))?", text).groups("0")
            parts = [re.sub(r"_e(32|64)\b", "", part).replace(",", "").split() for part in text.split("::")]
            name, *operands = parts[0]
            if IGNORED.fullmatch(name):
                continue
            if name == "s_barrier":
                yield
            elif "branch" in name:
                kind = name.split("_")[-1]
                is_set = {"scc": self.condition, "exe": self.file[EXEC, 0], "vcc": self.file[VCC, 0], "bra": 1}[
                    kind[:3]
                ]
                assert is_set is not None, f"{text} tests a bit that is not modelled"
                if bool(is_set) != (kind in ("scc0", "execz", "vccz")):
                    position = addresses.index(addresses[position] + 4 * int(signed(self.read(operands[0]), 16)[0]))
            elif name == "ds_bpermute_b32":
                values = np.where(self.active(), self.read(operands[2]), 0)
                self.write(operands[0], values[(self.read(operands[1]) + int(offset)) // 4 % 32])
            elif "_load_" in name or "_store_" in name:
                self.transfer(name, operands, int(offset))
            elif name.startswith("s_"):
                self.scalar(name[2:], operands)
            else:
                writes = [self.vector(re.sub(r"^v_(dual_)?", "", name), operands) for name, *operands in parts]
                for operand, value in sum(writes, []):
                    self.write(operand, value)


def launch(path, blocks, threads, arrays):
    """Runs the kernel on NumPy arrays, and returns its disassembly."""
    listing = subprocess.check_output(["llvm-objdump-22", "-d", path], text=True)
    program = {int(address, 16): text for text, address in re.findall(r"\t(.*?) *// (\w+):", listing)}
    descriptor = subprocess.check_output(["llvm-objcopy-22", "-Obinary", "-j.rodata", path, "-"])
    shared_bytes, scratch_bytes, resources, properties = struct.unpack_from("<II44xIH", descriptor)
    assert (scratch_bytes, properties & 0x47F) == (0, 0x408), "only wave32, with no scratch and one pointer"

    # Each array crosses a multiple of 4 GiB, so that a lost carry shows.
    memory = [((number << 36) - 64, array.reshape(-1).view(np.uint8)) for number, array in enumerate(arrays, 1)]
    memory.append((4096, np.array([start for start, _ in memory] + [0] * 8, np.uint64).view(np.uint8)))
    for block in range(blocks):
        shared = [(0, np.full(shared_bytes, 0xFF, np.uint8))]
        waves = [Wave(first, memory, shared) for first in range(0, threads, 32)]
        for wave in waves:
            wave.file[0], wave.file[1], wave.file[resources >> 1 & 31] = 4096, 0, block
        running = [wave.run(program) for wave in waves]
        while running:
            running = [wave for wave in running if next(wave, True) is None]
    return listing
