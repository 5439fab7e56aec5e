// The vector unit's float instructions, after the pseudocode in AMD's RDNA 3 instruction set reference.
//
// The hardware's reciprocals and roots are good to about one unit in the last place. Here they are rounded correctly.
#pragma once

#include <cmath>

#include "integers.h"

// A type in which a product and a sum are exact, or so nearly that rounding them again does no harm.
template <class T> using Wide = std::conditional_t<sizeof(T) == 8, __float128, f64>;

template <class T> T fused(T a, T b, T c) {
  if constexpr (sizeof(T) == 2) return T(f64(a) * f64(b) + f64(c));
  else return std::fma(a, b, c);
}

template <class Integer> Integer truncated(f64 x) {
  return x != x ? 0 : Integer(std::clamp<f64>(x, std::numeric_limits<Integer>::min(), std::numeric_limits<Integer>::max()));
}

// One bit for each of: a signalling and a quiet NaN; -infinity, and a negative normal, subnormal and zero; the positive ones.
template <class T> u32 class_of(T x) {
  constexpr int FRACTION = sizeof(T) == 2 ? 10 : sizeof(T) == 4 ? 23 : 52;
  Bits<T> bits = std::bit_cast<Bits<T>>(x), size = Bits<T>(bits << 1) >> 1;
  if (x != x) return 1 << (bits >> (FRACTION - 1) & 1);
  int rank = std::isinf(f64(x)) ? 3 : size >> FRACTION ? 2 : size != 0;
  return 1 << (bits == size ? 6 + rank : 5 - rank);
}

template <class T> void add_float_arithmetic(Table &table) {
  const std::string type = suffix<T>();
  add_comparisons<T>(table, {{"lt", 1}, {"eq", 2}, {"le", 3}, {"gt", 4}, {"lg", 5}, {"ge", 6}, {"o", 7},
                             {"u", 8}, {"nge", 9}, {"nlg", 10}, {"ngt", 11}, {"nle", 12}, {"neq", 13}, {"nlt", 14}});
  add_comparison(table, "class" + type, [](T a, u32 classes) { return (class_of(a) & classes) != 0; });
  // A NaN loses to a number, and -0 is less than +0.
  auto is_less = [](T a, T b) { return a < b || (a == b && std::signbit(f64(a))); };
  add_extremes<T>(table, [=](T a, T b) { return b != b || is_less(a, b) ? a : b; }, [=](T a, T b) { return b != b || is_less(b, a) ? a : b; });
  table["v_add" + type] = lanewise([](T a, T b) { return T(a + b); });
  table["v_sub" + type] = lanewise([](T a, T b) { return T(a - b); });
  table["v_subrev" + type] = lanewise([](T a, T b) { return T(b - a); });
  table["v_mul" + type] = lanewise([](T a, T b) { return T(a * b); });
  for (std::string name : {"v_fma", "v_fmaak", "v_fmamk"}) table[name + type] = lanewise([](T a, T b, T c) { return fused(a, b, c); });
  table["v_fmac" + type] = [](Wave &wave, const Instruction &it) {
    auto add = [](T sum, T a, T b) { return fused(a, b, sum); };
    wave.for_active_lanes([&](int lane) { wave.write(it.operands[0], lane, call_on(add, wave, &it.operands[0], lane)); });
  };
  using Exponent = std::conditional_t<sizeof(T) == 2, i16, i32>;
  table["v_ldexp" + type] = lanewise([](T a, Exponent by) { return T(std::ldexp(f64(a), by)); });
  const std::map<std::string, f64 (*)(f64)> functions = {
      {"v_floor", [](f64 a) { return std::floor(a); }}, {"v_ceil", [](f64 a) { return std::ceil(a); }},
      {"v_trunc", [](f64 a) { return std::trunc(a); }}, {"v_rndne", [](f64 a) { return std::nearbyint(a); }},
      {"v_sqrt", [](f64 a) { return std::sqrt(a); }},   {"v_rsq", [](f64 a) { return 1 / std::sqrt(a); }},
      {"v_rcp", [](f64 a) { return 1 / a; }},           {"v_rcp_iflag", [](f64 a) { return 1 / a; }},
      {"v_exp", [](f64 a) { return std::exp2(a); }}};
  for (auto [name, function] : functions) {
    // In 32 bits, the approximations take subnormal numbers for zeros.
    bool flushes = sizeof(T) == 4 && (name == "v_sqrt" || name == "v_rsq" || name == "v_exp" || name.starts_with("v_rcp"));
    auto flushed = [=](T x) { return flushes && std::fpclassify(f32(x)) == FP_SUBNORMAL ? T(x * 0) : x; };
    table[name + type] = lanewise([=](T a) { return flushed(T(function(flushed(a)))); });
  }
}

template <class Float, class Integer> void add_conversions(Table &table) {
  table["v_cvt" + suffix<Float>() + suffix<Integer>()] = lanewise([](Integer a) { return Float(a); });
  table["v_cvt" + suffix<Integer>() + suffix<Float>()] = lanewise([](Float a) { return truncated<Integer>(a); });
}

// A division scales its operands away from the ends of their range, refines a reciprocal, and then undoes the scaling.
//
// The reference gives `v_div_fmas` one fixed factor, which does not undo what its `v_div_scale` does. Here it takes the factor
// that does: up for a large quotient, and down for a small one.
template <class T> void add_division(Table &table) {
  constexpr int SCALE = 16 * sizeof(T), FRACTION = std::numeric_limits<T>::digits - 1, BIAS = std::numeric_limits<T>::max_exponent - 1;
  auto exponent = [](T x) { return int(std::bit_cast<Bits<T>>(std::abs(x)) >> FRACTION); };
  table["v_div_scale" + suffix<T>()] = [=](Wave &wave, const Instruction &it) {
    wave.write_mask(it.operands[1], [&](int lane) {
      T x = wave.read<T>(it.operands[2], lane), divisor = wave.read<T>(it.operands[3], lane), dividend = wave.read<T>(it.operands[4], lane);
      bool is_huge = exponent(dividend) - exponent(divisor) >= 3 * (BIAS + 1) / 4, has_tiny_reciprocal = !exponent(1 / divisor);
      bool is_tiny = !is_huge && exponent(divisor) && !exponent(dividend / divisor);
      int by = is_huge ? (x == divisor) * SCALE
               : !exponent(divisor) ? SCALE
               : has_tiny_reciprocal ? (is_tiny && x != divisor ? 0 : -SCALE)
               : is_tiny ? (x == dividend) * SCALE
                         : (exponent(dividend) <= FRACTION + (sizeof(T) == 8)) * SCALE;
      wave.write(it.operands[0], lane, dividend == 0 || divisor == 0 ? T(NAN) : std::ldexp(x, by));
      return is_huge || is_tiny;
    });
  };
  table["v_div_fmas" + suffix<T>()] = [](Wave &wave, const Instruction &it) {
    wave.for_active_lanes([&](int lane) {
      T a = wave.read<T>(it.operands[1], lane), b = wave.read<T>(it.operands[2], lane), c = wave.read<T>(it.operands[3], lane);
      T scaled = T((Wide<T>(a) * b + c) * std::ldexp(1.0, std::abs(c) >= 1 ? SCALE : -SCALE));
      wave.write(it.operands[0], lane, wave.scalars[VCC] >> lane & 1 ? scaled : fused(a, b, c));
    });
  };
  table["v_div_fixup" + suffix<T>()] = lanewise([=](T quotient, T divisor, T dividend) {
    if (!std::isfinite(divisor) || !std::isfinite(dividend) || divisor == 0 || dividend == 0) return dividend / divisor;
    T size = exponent(dividend) - exponent(divisor) < -BIAS - FRACTION ? 0 : quotient != quotient ? INFINITY : std::abs(quotient);
    return std::signbit(divisor) != std::signbit(dividend) ? -size : size;
  });
}

// A multiply-add in 32 bits. `op_sel_hi` marks the sources that have 16, and `op_sel` says which half those are in.
template <class Result> Meaning mixed(bool is_high) {
  return [=](Wave &wave, const Instruction &it) {
    std::vector<Operand> operands = it.operands;
    bool is_half[3];
    for (int at = 0; at < 3; at++) is_half[at] = it.has("op_sel_hi", at), operands[at + 1].is_high = it.has("op_sel", at);
    operands[0].is_high = is_high;
    wave.for_active_lanes([&](int lane) {
      auto source = [&](int at) { return is_half[at] ? f32(wave.read<f16>(operands[at + 1], lane)) : wave.read<f32>(operands[at + 1], lane); };
      wave.write(operands[0], lane, Result(fused(source(0), source(1), source(2))));
    });
  };
}

inline void add_float_instructions(Table &table) {
  add_float_arithmetic<f16>(table), add_float_arithmetic<f32>(table), add_float_arithmetic<f64>(table);
  add_conversions<f16, i16>(table), add_conversions<f16, u16>(table), add_conversions<f32, i32>(table);
  add_conversions<f32, u32>(table), add_conversions<f64, i32>(table), add_conversions<f64, u32>(table);
  add_division<f32>(table), add_division<f64>(table);
  table["v_cvt_f16_f32"] = lanewise([](f32 a) { return f16(a); }), table["v_cvt_f32_f16"] = lanewise([](f16 a) { return f32(a); });
  table["v_cvt_f32_f64"] = lanewise([](f64 a) { return f32(a); }), table["v_cvt_f64_f32"] = lanewise([](f32 a) { return f64(a); });
  for (int byte = 0; byte < 4; byte++) table["v_cvt_f32_ubyte" + std::to_string(byte)] = lanewise([=](u32 a) { return f32(a >> 8 * byte & 255); });
  table["v_fma_mix_f32"] = mixed<f32>(false), table["v_fma_mixlo_f16"] = mixed<f16>(false), table["v_fma_mixhi_f16"] = mixed<f16>(true);
}
