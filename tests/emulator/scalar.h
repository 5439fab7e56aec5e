// The scalar unit and control flow, after the pseudocode in AMD's RDNA 3 instruction set reference.
#pragma once

#include <algorithm>

#include "wave.h"

// A result that leaves the condition bit alone, and one that sets it if the result is not zero.
template <class F> Meaning plain(F function) {
  return [=](Wave &wave, const Instruction &it) { wave.write(it.operands[0], 0, call_on(function, wave, &it.operands[1], 0)); };
}

template <class F> Meaning testing(F function) {
  return [=](Wave &wave, const Instruction &it) {
    auto result = call_on(function, wave, &it.operands[1], 0);
    wave.write(it.operands[0], 0, result);
    wave.condition = result != 0;
  };
}

// The condition bit says whether the exact result fits its type.
template <class T> Meaning adding(int sign, bool takes_carry) {
  return [=](Wave &wave, const Instruction &it) {
    i64 exact = i64(wave.read<T>(it.operands[1])) + sign * (i64(wave.read<T>(it.operands[2])) + (takes_carry && wave.condition));
    wave.write(it.operands[0], 0, T(exact));
    wave.condition = exact != T(exact);
  };
}

template <class T> T bit_field(T value, u32 offset, u32 width) {
  constexpr u32 BITS = 8 * sizeof(T);
  if (width == 0 || offset + width >= BITS) return width ? value >> offset : 0;
  return T(Bits<T>(value) << (BITS - offset - width)) >> (BITS - width);
}

inline u32 leading_zeros(u32 a) { return a ? std::countl_zero(a) : -1; }
inline u32 leading_sign_bits(i32 a) { return leading_zeros(a ^ a >> 31); }
inline u32 trailing_zeros(u32 a) { return a ? std::countr_zero(a) : -1; }

template <class T> void add_scalar_logic(Table &table, const std::string &type) {
  constexpr u32 LAST = 8 * sizeof(T) - 1;
  const std::map<std::string, T (*)(T, T)> logic = {
      {"and", [](T a, T b) { return a & b; }},       {"or", [](T a, T b) { return a | b; }},       {"xor", [](T a, T b) { return a ^ b; }},
      {"and_not1", [](T a, T b) { return a & ~b; }}, {"or_not1", [](T a, T b) { return a | ~b; }}, {"xnor", [](T a, T b) { return ~(a ^ b); }},
      {"nand", [](T a, T b) { return ~(a & b); }},   {"nor", [](T a, T b) { return ~(a | b); }}};
  for (auto [name, function] : logic) {
    table["s_" + name + type] = testing([=](T a, T b) { return function(a, b); });
    if constexpr (sizeof(T) == 4)
      table["s_" + name + "_saveexec" + type] = [=](Wave &wave, const Instruction &it) {
        u32 before = wave.scalars[EXEC];
        wave.condition = wave.scalars[EXEC] = function(wave.read<T>(it.operands[1]), before);
        wave.write(it.operands[0], 0, before);
      };
  }
  using Signed = std::make_signed_t<T>;
  table["s_mov" + type] = plain([](T a) { return a; });
  table["s_not" + type] = testing([](T a) { return ~a; });
  table["s_lshl" + type] = testing([](T a, u32 by) { return a << (by & LAST); });
  table["s_lshr" + type] = testing([](T a, u32 by) { return a >> (by & LAST); });
  table["s_ashr" + suffix<Signed>()] = testing([](Signed a, u32 by) { return a >> (by & LAST); });
  table["s_bfe" + suffix<T>()] = testing([](T a, u32 field) { return bit_field(a, field & LAST, field >> 16 & 127); });
  table["s_bfe" + suffix<Signed>()] = testing([](Signed a, u32 field) { return bit_field(a, field & LAST, field >> 16 & 127); });
  table["s_bcnt1_i32" + type] = testing([](T a) { return std::popcount(a); });
  table["s_cselect" + type] = [](Wave &wave, const Instruction &it) { wave.write(it.operands[0], 0, wave.read<T>(it.operands[2 - wave.condition])); };
  for (int bit : {0, 1})
    table["s_bitcmp" + std::to_string(bit) + type] = [=](Wave &wave, const Instruction &it) {
      wave.condition = int(wave.read<T>(it.operands[0]) >> (wave.read<u32>(it.operands[1]) & LAST) & 1) == bit;
    };
}

template <class T> void add_scalar_comparisons(Table &table) {
  const std::map<std::string, std::function<bool(T, T)>> tests = {{"eq", std::equal_to<T>()}, {"lg", std::not_equal_to<T>()},
                                                                  {"lt", std::less<T>()},     {"le", std::less_equal<T>()},
                                                                  {"gt", std::greater<T>()},  {"ge", std::greater_equal<T>()}};
  using Short = std::conditional_t<std::is_signed_v<T>, i16, u16>;
  for (auto [name, test] : tests) {
    table["s_cmp_" + name + suffix<T>()] = [=](Wave &wave, const Instruction &it) { wave.condition = test(wave.read<T>(it.operands[0]), wave.read<T>(it.operands[1])); };
    table["s_cmpk_" + name + suffix<T>()] = [=](Wave &wave, const Instruction &it) { wave.condition = test(wave.read<T>(it.operands[0]), Short(it.operands[1].bits)); };
  }
  for (std::string name : {"min", "max"})
    table["s_" + name + suffix<T>()] = [is_first = tests.at(name == "min" ? "lt" : "ge")](Wave &wave, const Instruction &it) {
      wave.condition = is_first(wave.read<T>(it.operands[1]), wave.read<T>(it.operands[2]));
      wave.write(it.operands[0], 0, wave.read<T>(it.operands[2 - wave.condition]));
    };
}

inline void add_control_flow(Table &table) {
  const std::map<std::string, bool (*)(Wave &)> branches = {
      {"s_branch", [](Wave &) { return true; }},
      {"s_cbranch_scc0", [](Wave &wave) { return !wave.condition; }},
      {"s_cbranch_scc1", [](Wave &wave) { return wave.condition; }},
      {"s_cbranch_vccz", [](Wave &wave) { return !wave.scalars[VCC]; }},
      {"s_cbranch_vccnz", [](Wave &wave) { return !!wave.scalars[VCC]; }},
      {"s_cbranch_execz", [](Wave &wave) { return !wave.scalars[EXEC]; }},
      {"s_cbranch_execnz", [](Wave &wave) { return !!wave.scalars[EXEC]; }}};
  for (auto [name, is_taken] : branches)
    table[name] = [=](Wave &wave, const Instruction &it) { wave.address += is_taken(wave) ? 4 * i16(it.operands[0].bits) : 0; };
  table["s_getpc_b64"] = [](Wave &wave, const Instruction &it) { wave.write(it.operands[0], 0, wave.address); };
  table["s_setpc_b64"] = [](Wave &wave, const Instruction &it) { wave.address = wave.read<u64>(it.operands[0]); };
  table["s_barrier"] = [](Wave &wave, const Instruction &) { wave.state = Wave::AT_BARRIER; };
  table["s_endpgm"] = [](Wave &wave, const Instruction &) { wave.state = Wave::DONE; };
}

inline void add_scalar_instructions(Table &table) {
  add_scalar_logic<u32>(table, "_b32"), add_scalar_logic<u64>(table, "_b64");
  add_scalar_comparisons<u32>(table), add_scalar_comparisons<i32>(table), add_scalar_comparisons<u64>(table);
  add_control_flow(table);
  table["s_add_u32"] = adding<u32>(1, false), table["s_addc_u32"] = adding<u32>(1, true), table["s_add_i32"] = adding<i32>(1, false);
  table["s_sub_u32"] = adding<u32>(-1, false), table["s_subb_u32"] = adding<u32>(-1, true), table["s_sub_i32"] = adding<i32>(-1, false);
  for (int shift = 1; shift <= 4; shift++)
    table["s_lshl" + std::to_string(shift) + "_add_u32"] = [=](Wave &wave, const Instruction &it) {
      u64 exact = (u64(wave.read<u32>(it.operands[1])) << shift) + wave.read<u32>(it.operands[2]);
      wave.write(it.operands[0], 0, u32(exact));
      wave.condition = exact >> 32 != 0;
    };
  table["s_mul_i32"] = plain([](u32 a, u32 b) { return a * b; });
  table["s_mul_hi_u32"] = plain([](u32 a, u32 b) { return u32(u64(a) * b >> 32); });
  table["s_mul_hi_i32"] = plain([](i32 a, i32 b) { return i32(i64(a) * b >> 32); });
  table["s_abs_i32"] = testing([](u32 a) { return i32(a) < 0 ? -a : a; });
  table["s_brev_b32"] = plain([](u32 a) { return __builtin_bitreverse32(a); });
  table["s_clz_i32_u32"] = plain([](u32 a) { return leading_zeros(a); });
  table["s_clz_i32_u64"] = plain([](u64 a) { return a ? std::countl_zero(a) : -1; });
  table["s_cls_i32"] = plain([](i32 a) { return leading_sign_bits(a); });
  table["s_ctz_i32_b32"] = plain([](u32 a) { return trailing_zeros(a); });
  table["s_sext_i32_i8"] = plain([](u32 a) { return i32(int8_t(a)); });
  table["s_sext_i32_i16"] = plain([](u32 a) { return i32(i16(a)); });
  table["s_pack_ll_b32_b16"] = plain([](u32 a, u32 b) { return (a & 0xFFFF) | b << 16; });
  table["s_pack_lh_b32_b16"] = plain([](u32 a, u32 b) { return (a & 0xFFFF) | (b & 0xFFFF0000); });
  table["s_pack_hl_b32_b16"] = plain([](u32 a, u32 b) { return a >> 16 | b << 16; });
  table["s_pack_hh_b32_b16"] = plain([](u32 a, u32 b) { return a >> 16 | (b & 0xFFFF0000); });
  table["s_movk_i32"] = plain([](u32 a) { return i32(i16(a)); });
  table["s_mulk_i32"] = [](Wave &wave, const Instruction &it) { wave.scalars[it.operands[0].first] *= i16(it.operands[1].bits); };
  table["s_bitset0_b32"] = [](Wave &wave, const Instruction &it) { wave.scalars[it.operands[0].first] &= ~(1u << (wave.read<u32>(it.operands[1]) & 31)); };
  table["s_bitset1_b32"] = [](Wave &wave, const Instruction &it) { wave.scalars[it.operands[0].first] |= 1u << (wave.read<u32>(it.operands[1]) & 31); };
  table["s_addk_i32"] = [](Wave &wave, const Instruction &it) {
    i64 exact = i64(wave.read<i32>(it.operands[0])) + i16(it.operands[1].bits);
    wave.write(it.operands[0], 0, i32(exact));
    wave.condition = exact != i32(exact);
  };
}
