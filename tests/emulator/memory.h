// Loads and stores. Device memory is host memory, and each access must lie inside one allocation.
#pragma once

#include "wave.h"

// The size of each allocation, by its address.
inline std::map<u64, size_t> allocations;

inline char *in_global_memory(u64 address, size_t bytes) {
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin() || address + bytes > std::prev(after)->first + std::prev(after)->second) fail("the address is outside all allocations");
  return reinterpret_cast<char *>(address);
}

inline char *inside(std::span<char> memory, u32 address, size_t bytes) {
  if (address + bytes > memory.size()) fail("the address is outside the block's or the lane's memory");
  return &memory[address];
}

// What moves between memory and a lane's registers, as the end of an instruction's name says.
struct Format {
  size_t bytes;
  bool is_signed = false, is_half = false, is_high = false;

  void load(Wave &wave, const Operand &to, int lane, const char *from, int skipped = 0) const {
    u32 words[4] = {};
    if (from) std::memcpy(words, from, bytes);
    if (is_signed) words[0] = bytes == 1 ? int8_t(words[0]) : i16(words[0]);
    u32 &first = wave.vectors[to.first][lane];
    if (is_half) words[0] = is_high ? (first & 0xFFFF) | words[0] << 16 : (first & 0xFFFF0000) | (words[0] & 0xFFFF);
    for (size_t at = 0; at * 4 < bytes; at++) wave.vectors[to.first + skipped + at][lane] = words[at];
  }

  void store(const Wave &wave, const Operand &from, int lane, char *to) const {
    u32 words[4];
    for (size_t at = 0; at * 4 < bytes; at++) words[at] = wave.word(from, lane, at) >> 16 * is_high;
    std::memcpy(to, words, bytes);
  }
};

// `locate` gets the operand with each lane's address, and the operands after the data.
template <class F> void add_space(Table &table, const std::string &space, F locate) {
  std::map<std::string, Format> formats = {{"b8", {1}},   {"u8", {1}},  {"i8", {1, true}}, {"b16", {2}},  {"u16", {2}},
                                           {"i16", {2, true}}, {"b32", {4}}, {"b64", {8}},      {"b96", {12}}, {"b128", {16}}};
  for (auto [type, format] : std::map(formats)) {
    for (std::string half : {"d16", "d16_hi"})
      formats[space == "ds" ? type + "_" + half : half + "_" + type] = {format.bytes, format.is_signed, true, half != "d16"};
  }
  for (auto [type, format] : formats) {
    table[space + "_load_" + type] = [=](Wave &wave, const Instruction &it) {
      wave.for_active_lanes([&](int lane) { format.load(wave, it.operands[0], lane, locate(wave, it, it.operands[1], lane, format.bytes)); });
    };
    if (space == "buffer") continue;
    table[space + "_store_" + type] = [=](Wave &wave, const Instruction &it) {
      wave.for_active_lanes([&](int lane) { format.store(wave, it.operands[1], lane, locate(wave, it, it.operands[0], lane, format.bytes)); });
    };
  }
}

// Two accesses to shared memory, whose offsets count elements, or with `stride64` rows of 64.
inline void add_pairs(Table &table, const std::string &kind, size_t bytes, int unit) {
  std::string type = kind + "_b" + std::to_string(8 * bytes);
  table["ds_load_" + type] = [=](Wave &wave, const Instruction &it) {
    wave.for_active_lanes([&](int lane) {
      u32 base = wave.word(it.operands[1], lane);
      for (int at : {0, 1}) Format{bytes}.load(wave, it.operands[0], lane, inside(wave.shared, base + it.offsets[at] * unit, bytes), at * bytes / 4);
    });
  };
  table["ds_store_" + type] = [=](Wave &wave, const Instruction &it) {
    wave.for_active_lanes([&](int lane) {
      for (int at : {0, 1}) Format{bytes}.store(wave, it.operands[1 + at], lane, inside(wave.shared, wave.word(it.operands[0], lane) + it.offsets[at] * unit, bytes));
    });
  };
}

inline void add_memory_instructions(Table &table) {
  for (std::string space : {"global", "flat"})
    add_space(table, space, [](Wave &wave, const Instruction &it, const Operand &own, int lane, size_t bytes) {
      bool has_base = it.operands.size() > 2 && it.operands[2].kind != Operand::OFF;
      return in_global_memory((has_base ? wave.read<u64>(it.operands[2]) + wave.word(own, lane) : wave.read<u64>(own, lane)) + it.offsets[0], bytes);
    });
  add_space(table, "ds", [](Wave &wave, const Instruction &it, const Operand &own, int lane, size_t bytes) {
    return inside(wave.shared, wave.word(own, lane) + it.offsets[0], bytes);
  });
  add_space(table, "scratch", [](Wave &wave, const Instruction &it, const Operand &own, int lane, size_t bytes) {
    size_t each = wave.scratch.size() / LANES;
    return inside(std::span(wave.scratch).subspan(lane * each, each), wave.read<u32>(own, lane) + wave.read<u32>(it.operands[2]) + it.offsets[0], bytes);
  });
  // A raw buffer's descriptor has its address in 48 bits, and then its size. What lies beyond that reads as zeros.
  add_space(table, "buffer", [](Wave &wave, const Instruction &it, const Operand &own, int lane, size_t bytes) {
    u64 base = wave.read<u64>(it.operands[2]), offset = u64(wave.read<u32>(own, lane)) + it.offsets[0];
    if (base >> 48 || wave.word(it.operands[2], 0, 3) >> 28 != 3) fail("only a raw buffer with checks of its bounds is modelled");
    return offset + bytes > wave.word(it.operands[2], 0, 2) ? nullptr : in_global_memory(base + offset + wave.read<u32>(it.operands[3]), bytes);
  });
  for (size_t bytes : {4, 8}) add_pairs(table, "2addr", bytes, bytes), add_pairs(table, "2addr_stride64", bytes, 64 * bytes);
  for (size_t bytes : {4, 8, 16, 32, 64})
    table["s_load_b" + std::to_string(8 * bytes)] = [=](Wave &wave, const Instruction &it) {
      const Operand &offset = it.operands[2];
      u64 address = wave.read<u64>(it.operands[1]) + (offset.kind == Operand::SCALAR ? wave.read<u32>(offset) : offset.bits) + it.offsets[0];
      // LLVM may widen a scalar load past the end of an array, since that stays on the same page.
      std::memcpy(&wave.scalars[it.operands[0].first], in_global_memory(address & ~u64(3), 4), bytes);
    };
}
