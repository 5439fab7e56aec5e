// The instructions in which lanes work together: exchanges, and the matrix unit.
#pragma once

#include <array>

#include "floats.h"

// What each lane gets of an operand from the lane that `from` names. An inactive lane gives 0.
template <class F> std::array<u32, LANES> exchanged(const Wave &wave, const Operand &source, F from) {
  std::array<u32, LANES> words;
  for (int lane = 0; lane < LANES; lane++) words[lane] = wave.is_active(from(lane)) ? wave.word(source, from(lane)) : 0;
  return words;
}

inline void write_lanes(Wave &wave, const Operand &result, const std::array<u32, LANES> &words) {
  wave.for_active_lanes([&](int lane) { wave.write(result, lane, words[lane]); });
}

// With DPP, an instruction takes its first source from another lane of the same row of 16.
inline Meaning with_dpp(Meaning meaning, Instruction &it) {
  if (!it.has("bound_ctrl") || it.modifiers.at("row_mask")[0] != 15 || it.modifiers.at("bank_mask")[0] != 15) fail("this DPP is not modelled");
  std::array<int, LANES> from;
  for (int lane = 0; lane < LANES; lane++) {
    if (it.modifiers.contains("quad_perm")) from[lane] = (lane & ~3) + it.modifiers["quad_perm"][lane & 3];
    else if (it.has("row_half_mirror")) from[lane] = lane ^ 7;
    else from[lane] = (lane & ~15) + ((lane - it.modifiers.at("row_ror")[0]) & 15);
  }
  Operand &moved = it.operands[it.name.starts_with("v_cmpx") ? 0 : it.name.contains("_co_") ? 2 : 1], source = moved;
  moved.first = SPARE_REGISTER;
  return [=](Wave &wave, const Instruction &it) {
    std::ranges::copy(exchanged(wave, source, [&](int lane) { return from[lane]; }), wave.vectors[SPARE_REGISTER]);
    meaning(wave, it);
  };
}

// Lane `i` holds line `i % 16` of both factors. Each register of the sums has two rows, one in each half of the wave.
template <class Sum, class F> Meaning wmma(F element) {
  return [=](Wave &wave, const Instruction &it) {
    if (~wave.scalars[EXEC]) fail("WMMA needs all lanes");
    Sum factors[2][16][16], sums[8][LANES];
    for (int side = 0; side < 2; side++) {
      for (int lane = 0; lane < 16; lane++) {
        u32 words[8];
        for (int at = 0; at < it.operands[1 + side].count; at++)
          if ((words[at] = wave.word(it.operands[1 + side], lane, at)) != wave.word(it.operands[1 + side], lane + 16, at))
            fail("the halves of the wave give WMMA different factors");
        for (int depth = 0; depth < 16; depth++) factors[side][lane][depth] = element(words, depth, it.has("neg_lo", side));
      }
    }
    for (int at = 0; at < 8; at++) {
      for (int lane = 0; lane < LANES; lane++) {
        Sum &sum = sums[at][lane] = it.operands[3].count > 1 ? std::bit_cast<Sum>(wave.word(it.operands[3], lane, at)) : wave.read<Sum>(it.operands[3]);
        for (int depth = 0; depth < 16; depth++) sum += factors[0][2 * at + lane / 16][depth] * factors[1][lane % 16][depth];
      }
    }
    std::memcpy(wave.vectors[it.operands[0].first], sums, sizeof sums);
  };
}

inline void add_lane_instructions(Table &table) {
  table["v_wmma_f32_16x16x16_f16"] = wmma<f32>([](u32 *words, int at, bool) { return f32(std::bit_cast<f16>(u16(words[at / 2] >> at % 2 * 16))); });
  table["v_wmma_f32_16x16x16_bf16"] = wmma<f32>([](u32 *words, int at, bool) { return std::bit_cast<f32>(words[at / 2] >> at % 2 * 16 << 16); });
  table["v_wmma_i32_16x16x16_iu8"] = wmma<u32>([](u32 *words, int at, bool is_signed) {
    return is_signed ? u32(int8_t(words[at / 4] >> at % 4 * 8)) : words[at / 4] >> at % 4 * 8 & 255;
  });
  table["v_permlanex16_b32"] = [](Wave &wave, const Instruction &it) {
    u64 selectors = wave.read<u32>(it.operands[2]) | u64(wave.read<u32>(it.operands[3])) << 32;
    write_lanes(wave, it.operands[0], exchanged(wave, it.operands[1], [&](int lane) { return (~lane & 16) + (selectors >> 4 * (lane & 15) & 15); }));
  };
  table["ds_bpermute_b32"] = [](Wave &wave, const Instruction &it) {
    write_lanes(wave, it.operands[0], exchanged(wave, it.operands[2], [&](int lane) { return (wave.word(it.operands[1], lane) + it.offsets[0]) / 4 % LANES; }));
  };
  table["v_readfirstlane_b32"] = [](Wave &wave, const Instruction &it) {
    wave.write(it.operands[0], 0, wave.word(it.operands[1], std::countr_zero(wave.scalars[EXEC]) % LANES));
  };
  table["v_readlane_b32"] = [](Wave &wave, const Instruction &it) { wave.write(it.operands[0], 0, wave.word(it.operands[1], wave.read<u32>(it.operands[2]) % LANES)); };
  table["v_writelane_b32"] = [](Wave &wave, const Instruction &it) { wave.write(it.operands[0], wave.read<u32>(it.operands[2]) % LANES, wave.read<u32>(it.operands[1])); };
  table["v_mbcnt_hi_u32_b32"] = lanewise([](u32, u32 sum) { return sum; });
  table["v_mbcnt_lo_u32_b32"] = [](Wave &wave, const Instruction &it) {
    wave.for_active_lanes([&](int lane) {
      wave.write(it.operands[0], lane, std::popcount(wave.read<u32>(it.operands[1], lane) & ((1u << lane) - 1)) + wave.read<u32>(it.operands[2], lane));
    });
  };
}
