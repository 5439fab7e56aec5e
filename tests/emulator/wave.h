// The registers of 32 lanes, and how an operand is read and written as a type.
#pragma once

#include <bit>
#include <cstring>
#include <span>

#include "instruction.h"

enum { LANES = 32, SPARE_REGISTER = VECTOR_REGISTERS };
// What a register holds before it is written.
constexpr uint32_t GARBAGE = 0xDEADBEEF;

using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i16 = int16_t;
using i32 = int32_t;
using i64 = int64_t;
using f16 = _Float16;
using f32 = float;
using f64 = double;

template <class T> constexpr bool IS_FLOAT = std::is_floating_point_v<T> || std::is_same_v<T, f16>;
template <class T> using Bits = std::conditional_t<sizeof(T) == 2, u16, std::conditional_t<sizeof(T) == 4, u32, u64>>;

struct Wave {
  u32 scalars[SCALAR_REGISTERS + 1], vectors[VECTOR_REGISTERS + 1][LANES];
  bool condition = false;
  enum { RUNNING, AT_BARRIER, DONE } state = RUNNING;
  u64 address = 0;
  std::span<char> shared;
  std::vector<char> scratch;

  bool is_active(int lane) const { return scalars[EXEC] >> lane & 1; }

  template <class F> void for_active_lanes(F visit) {
    for (u32 left = scalars[EXEC]; left; left &= left - 1) visit(std::countr_zero(left));
  }

  u32 word(const Operand &operand, int lane, int at = 0) const {
    if (operand.kind == Operand::VECTOR) return vectors[operand.first + at][lane];
    return operand.first == NULL_REGISTER ? 0 : scalars[operand.first + at];
  }

  template <class T> T read(const Operand &operand, int lane = 0) const {
    u64 bits = operand.bits;
    if (operand.kind == Operand::SCALAR || operand.kind == Operand::VECTOR) {
      bits = word(operand, lane) | (sizeof(T) == 8 ? u64(word(operand, lane, 1)) << 32 : 0);
    } else if (operand.kind == Operand::FLOAT) {
      using Float = std::conditional_t<sizeof(T) == 2, f16, std::conditional_t<sizeof(T) == 4, f32, f64>>;
      bits = std::bit_cast<Bits<T>>(Float(operand.number));
    } else if (operand.kind == Operand::LITERAL && bits >> 32 == 0) {
      // A literal has 32 bits. It is the high half of a double, and a signed integer keeps its sign.
      bits = std::is_same_v<T, f64> ? bits << 32 : std::is_same_v<T, i64> ? u64(i32(bits)) : bits;
    }
    if (sizeof(T) == 2 && operand.is_high) bits >>= 16;
    constexpr u64 SIGN = u64(1) << (8 * sizeof(T) - 1);
    return std::bit_cast<T>(Bits<T>((operand.is_absolute ? bits & ~SIGN : bits) ^ (operand.is_negated ? SIGN : 0)));
  }

  // A result of 16 bits leaves the other half of its register alone.
  template <class T> void write(const Operand &operand, int lane, T value) {
    u64 bits = std::bit_cast<Bits<T>>(value);
    if (sizeof(T) == 2) bits = operand.is_high ? (word(operand, lane) & 0xFFFF) | bits << 16 : (word(operand, lane) & 0xFFFF0000) | bits;
    for (int at = 0; at < (sizeof(T) == 8 ? 2 : 1); at++)
      (operand.kind == Operand::VECTOR ? vectors[operand.first + at][lane] : scalars[operand.first + at]) = bits >> 32 * at;
  }

  // Sets a scalar register to the active lanes for which `holds` does.
  template <class F> void write_mask(const Operand &operand, F holds) {
    u32 mask = 0;
    for_active_lanes([&](int lane) { mask |= u32(holds(lane)) << lane; });
    write(operand, 0, mask);
  }
};

// The meaning of each instruction, by its name without a suffix for the encoding.
using Table = std::map<std::string, Meaning>;

template <class T> std::string suffix() { return (IS_FLOAT<T> ? "_f" : std::is_signed_v<T> ? "_i" : "_u") + std::to_string(8 * sizeof(T)); }

// Calls a function on the sources of an instruction, each read as the type of its parameter.
template <class F, class Result, class... Sources>
Result call_on(const F &function, Result (F::*)(Sources...) const, const Wave &wave, const Operand *sources, int lane) {
  return [&]<size_t... AT>(std::index_sequence<AT...>) {
    return function(wave.read<Sources>(sources[AT], lane)...);
  }(std::index_sequence_for<Sources...>());
}

template <class F> auto call_on(const F &function, const Wave &wave, const Operand *sources, int lane) {
  return call_on(function, &F::operator(), wave, sources, lane);
}
