// The vector unit's integer instructions, after the pseudocode in AMD's RDNA 3 instruction set reference.
#pragma once

#include "scalar.h"

template <class F> Meaning lanewise(F function) {
  return [=](Wave &wave, const Instruction &it) {
    wave.for_active_lanes([&](int lane) { wave.write(it.operands[0], lane, call_on(function, wave, &it.operands[1], lane)); });
  };
}

// `v_cmp` writes a mask to its first operand, and `v_cmpx` to the mask of active lanes.
template <class F> void add_comparison(Table &table, const std::string &name, F holds) {
  for (bool sets_active : {false, true})
    table[(sets_active ? "v_cmpx_" : "v_cmp_") + name] = [=](Wave &wave, const Instruction &it) {
      static const Operand ACTIVE("exec_lo");
      wave.write_mask(sets_active ? ACTIVE : it.operands[0], [&](int lane) { return call_on(holds, wave, &it.operands.back() - 1, lane); });
    };
}

// Each comparison holds for some of four outcomes, which have a bit each: less, equal, greater and unordered.
template <class T> void add_comparisons(Table &table, const std::map<std::string, int> &outcomes) {
  for (auto [name, bits] : outcomes)
    add_comparison(table, name + suffix<T>(), [=](T a, T b) { return (bits & (a < b ? 1 : a == b ? 2 : a > b ? 4 : 8)) != 0; });
}

template <class T, class Least, class Greatest> void add_extremes(Table &table, Least least, Greatest greatest) {
  table["v_min" + suffix<T>()] = lanewise([=](T a, T b) { return least(a, b); });
  table["v_max" + suffix<T>()] = lanewise([=](T a, T b) { return greatest(a, b); });
  table["v_min3" + suffix<T>()] = lanewise([=](T a, T b, T c) { return least(least(a, b), c); });
  table["v_max3" + suffix<T>()] = lanewise([=](T a, T b, T c) { return greatest(greatest(a, b), c); });
  table["v_maxmin" + suffix<T>()] = lanewise([=](T a, T b, T c) { return least(greatest(a, b), c); });
  table["v_minmax" + suffix<T>()] = lanewise([=](T a, T b, T c) { return greatest(least(a, b), c); });
  table["v_med3" + suffix<T>()] = lanewise([=](T a, T b, T c) {
    return a != a || b != b || c != c ? least(least(a, b), c) : greatest(least(a, b), least(greatest(a, b), c));
  });
}

template <class T> void add_ordered_integers(Table &table) {
  add_comparisons<T>(table, {{"lt", 1}, {"eq", 2}, {"le", 3}, {"gt", 4}, {"ne", 5}, {"ge", 6}});
  if constexpr (sizeof(T) < 8) {
    add_extremes<T>(table, [](T a, T b) { return std::min(a, b); }, [](T a, T b) { return std::max(a, b); });
    auto saturated = [](i64 exact) { return T(std::clamp<i64>(exact, std::numeric_limits<T>::min(), std::numeric_limits<T>::max())); };
    table["v_add_nc" + suffix<T>()] = lanewise([](T a, T b) { return T(i64(a) + b); });
    table["v_sub_nc" + suffix<T>()] = lanewise([](T a, T b) { return T(i64(a) - b); });
    table["v_add_nc" + suffix<T>() + " clamp"] = lanewise([=](T a, T b) { return saturated(i64(a) + b); });
    table["v_sub_nc" + suffix<T>() + " clamp"] = lanewise([=](T a, T b) { return saturated(i64(a) - b); });
  }
}

template <class T> void add_logic(Table &table, const std::string &type) {
  using Signed = std::make_signed_t<T>;
  using Amount = std::conditional_t<sizeof(T) == 2, u16, u32>;
  constexpr u32 LAST = 8 * sizeof(T) - 1;
  table["v_mov" + type] = lanewise([](T a) { return a; });
  table["v_not" + type] = lanewise([](T a) { return T(~a); });
  table["v_and" + type] = lanewise([](T a, T b) { return T(a & b); });
  table["v_or" + type] = lanewise([](T a, T b) { return T(a | b); });
  table["v_xor" + type] = lanewise([](T a, T b) { return T(a ^ b); });
  table["v_lshlrev" + type] = lanewise([](Amount by, T a) { return T(a << (by & LAST)); });
  table["v_lshrrev" + type] = lanewise([](Amount by, T a) { return T(a >> (by & LAST)); });
  table["v_ashrrev" + suffix<Signed>()] = lanewise([](Amount by, Signed a) { return Signed(a >> (by & LAST)); });
  table["v_cndmask" + type] = [](Wave &wave, const Instruction &it) {
    u32 mask = it.operands.size() > 3 ? wave.read<u32>(it.operands[3]) : wave.scalars[VCC];
    wave.for_active_lanes([&](int lane) { wave.write(it.operands[0], lane, wave.read<T>(it.operands[1 + (mask >> lane & 1)], lane)); });
  };
  table["v_swap" + type] = [](Wave &wave, const Instruction &it) {
    wave.for_active_lanes([&](int lane) {
      T first = wave.read<T>(it.operands[0], lane), second = wave.read<T>(it.operands[1], lane);
      wave.write(it.operands[0], lane, second), wave.write(it.operands[1], lane, first);
    });
  };
}

// The operands are the result, the mask of carries, two sources and perhaps a mask of carries to add.
inline Meaning carrying(int sign, bool is_reversed) {
  return [=](Wave &wave, const Instruction &it) {
    u32 carries = it.operands.size() > 4 ? wave.read<u32>(it.operands[4]) : 0;
    wave.write_mask(it.operands[1], [&](int lane) {
      i64 first = wave.read<u32>(it.operands[2 + is_reversed], lane), second = wave.read<u32>(it.operands[3 - is_reversed], lane);
      i64 exact = first + sign * (second + (carries >> lane & 1));
      wave.write(it.operands[0], lane, u32(exact));
      return exact != u32(exact);
    });
  };
}

template <class Factor, class Sum> void wide_multiply_add(Wave &wave, const Instruction &it) {
  wave.write_mask(it.operands[1], [&](int lane) {
    __int128 exact = __int128(wave.read<Factor>(it.operands[2], lane)) * wave.read<Factor>(it.operands[3], lane) + wave.read<Sum>(it.operands[4], lane);
    wave.write(it.operands[0], lane, Sum(exact));
    return exact >> 64 & 1;
  });
}

inline u32 permuted_bytes(u32 high, u32 low, u32 selectors) {
  u64 bytes = u64(high) << 32 | low, result = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    u32 from = selectors >> shift & 255;
    result |= (from >= 12 ? (from > 12) * 255 : from >= 8 ? (bytes >> (16 * (from - 8) + 15) & 1) * 255 : bytes >> 8 * from & 255) << shift;
  }
  return result;
}

inline void add_integer_instructions(Table &table) {
  add_logic<u16>(table, "_b16"), add_logic<u32>(table, "_b32"), add_logic<u64>(table, "_b64");
  add_ordered_integers<u16>(table), add_ordered_integers<u32>(table), add_ordered_integers<u64>(table);
  add_ordered_integers<i16>(table), add_ordered_integers<i32>(table), add_ordered_integers<i64>(table);
  for (std::string carry : {"_co_u32", "_co_ci_u32"})
    table["v_add" + carry] = carrying(1, false), table["v_sub" + carry] = carrying(-1, false), table["v_subrev" + carry] = carrying(-1, true);
  table["v_mad_u64_u32"] = wide_multiply_add<u32, u64>, table["v_mad_i64_i32"] = wide_multiply_add<i32, i64>;
  auto u24 = [](u32 a) { return u64(a & 0xFFFFFF); };
  auto i24 = [](u32 a) { return i64(i32(a << 8) >> 8); };
  table.insert({
      {"v_subrev_nc_u32", lanewise([](u32 a, u32 b) { return b - a; })},
      {"v_add3_u32", lanewise([](u32 a, u32 b, u32 c) { return a + b + c; })},
      {"v_add_lshl_u32", lanewise([](u32 a, u32 b, u32 c) { return (a + b) << (c & 31); })},
      {"v_lshl_add_u32", lanewise([](u32 a, u32 b, u32 c) { return (a << (b & 31)) + c; })},
      {"v_lshl_or_b32", lanewise([](u32 a, u32 b, u32 c) { return a << (b & 31) | c; })},
      {"v_xad_u32", lanewise([](u32 a, u32 b, u32 c) { return (a ^ b) + c; })},
      {"v_and_or_b32", lanewise([](u32 a, u32 b, u32 c) { return (a & b) | c; })},
      {"v_or3_b32", lanewise([](u32 a, u32 b, u32 c) { return a | b | c; })},
      {"v_xor3_b32", lanewise([](u32 a, u32 b, u32 c) { return a ^ b ^ c; })},
      {"v_xnor_b32", lanewise([](u32 a, u32 b) { return ~(a ^ b); })},
      {"v_bfi_b32", lanewise([](u32 mask, u32 a, u32 b) { return (mask & a) | (~mask & b); })},
      {"v_bfm_b32", lanewise([](u32 width, u32 offset) { return ((1u << (width & 31)) - 1) << (offset & 31); })},
      {"v_bfe_u32", lanewise([](u32 a, u32 offset, u32 width) { return bit_field(a, offset & 31, width & 31); })},
      {"v_bfe_i32", lanewise([](i32 a, u32 offset, u32 width) { return bit_field(a, offset & 31, width & 31); })},
      {"v_bfrev_b32", lanewise([](u32 a) { return __builtin_bitreverse32(a); })},
      {"v_bcnt_u32_b32", lanewise([](u32 a, u32 b) { return std::popcount(a) + b; })},
      {"v_clz_i32_u32", lanewise([](u32 a) { return leading_zeros(a); })},
      {"v_cls_i32", lanewise([](i32 a) { return leading_sign_bits(a); })},
      {"v_ctz_i32_b32", lanewise([](u32 a) { return trailing_zeros(a); })},
      {"v_alignbit_b32", lanewise([](u32 a, u32 b, u32 by) { return u32((u64(a) << 32 | b) >> (by & 31)); })},
      {"v_alignbyte_b32", lanewise([](u32 a, u32 b, u32 by) { return u32((u64(a) << 32 | b) >> 8 * (by & 3)); })},
      {"v_perm_b32", lanewise([](u32 a, u32 b, u32 c) { return permuted_bytes(a, b, c); })},
      {"v_pack_b32_f16", lanewise([](u16 low, u16 high) { return u32(high) << 16 | low; })},
      {"v_cvt_u32_u16", lanewise([](u16 a) { return u32(a); })},
      {"v_cvt_i32_i16", lanewise([](i16 a) { return i32(a); })},
      {"v_mul_lo_u16", lanewise([](u16 a, u16 b) { return u16(u32(a) * b); })},
      {"v_mad_u16", lanewise([](u16 a, u16 b, u16 c) { return u16(u32(a) * b + c); })},
      {"v_mad_u32_u16", lanewise([](u16 a, u16 b, u32 c) { return u32(a) * b + c; })},
      {"v_mad_i32_i16", lanewise([](i16 a, i16 b, u32 c) { return u32(a * b) + c; })},
      {"v_mul_lo_u32", lanewise([](u32 a, u32 b) { return a * b; })},
      {"v_mul_hi_u32", lanewise([](u32 a, u32 b) { return u32(u64(a) * b >> 32); })},
      {"v_mul_hi_i32", lanewise([](i32 a, i32 b) { return i32(i64(a) * b >> 32); })},
      {"v_mul_u32_u24", lanewise([=](u32 a, u32 b) { return u32(u24(a) * u24(b)); })},
      {"v_mul_i32_i24", lanewise([=](u32 a, u32 b) { return u32(i24(a) * i24(b)); })},
      {"v_mul_hi_u32_u24", lanewise([=](u32 a, u32 b) { return u32(u24(a) * u24(b) >> 32); })},
      {"v_mul_hi_i32_i24", lanewise([=](u32 a, u32 b) { return u32(i24(a) * i24(b) >> 32); })},
      {"v_mad_u32_u24", lanewise([=](u32 a, u32 b, u32 c) { return u32(u24(a) * u24(b) + c); })},
      {"v_mad_i32_i24", lanewise([=](u32 a, u32 b, u32 c) { return u32(i24(a) * i24(b) + c); })},
      {"v_sad_u32", lanewise([](u32 a, u32 b, u32 c) { return std::max(a, b) - std::min(a, b) + c; })},
      {"v_dot4_u32_u8", lanewise([](u32 a, u32 b, u32 sum) {
         for (int shift = 0; shift < 32; shift += 8) sum += (a >> shift & 255) * (b >> shift & 255);
         return sum;
       })},
  });
}
