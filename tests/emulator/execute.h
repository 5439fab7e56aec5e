// Running instructions, and the waves of a grid. Wait counters and hazards are not modelled: each instruction ends at once.
#pragma once

#include <set>

#include "code_object.h"
#include "lanes.h"
#include "memory.h"

inline const Table &instructions() {
  static const Table all = [] {
    Table table;
    for (auto add : {add_scalar_instructions, add_integer_instructions, add_float_instructions, add_lane_instructions, add_memory_instructions}) add(table);
    return table;
  }();
  return all;
}

inline void decode(Instruction &it) {
  static const std::set<std::string> KNOWN_MODIFIERS = {"offset", "offset0", "offset1", "offen", "op_sel", "op_sel_hi", "neg_lo", "clamp", "glc", "dlc", "slc",
                                                        "quad_perm", "row_ror", "row_half_mirror", "row_mask", "bank_mask", "bound_ctrl"};
  for (const char *idle : {"s_waitcnt", "s_delay_alu", "s_clause", "s_nop", "s_sendmsg", "s_set_inst_prefetch", "buffer_gl"})
    if (it.text.starts_with(idle)) return void(it.meaning = [](Wave &, const Instruction &) {});
  it.parse();
  auto found = instructions().find(it.name + (it.has("clamp") ? " clamp" : ""));
  bool is_known = std::ranges::all_of(it.modifiers, [](auto &modifier) { return KNOWN_MODIFIERS.contains(modifier.first); });
  if (found == instructions().end() || !is_known) fail("the emulator does not know this instruction");
  it.meaning = it.modifiers.contains("row_mask") ? with_dpp(found->second, it) : found->second;
  if (!it.partner) return;
  // Both halves of a dual instruction read their sources before either writes.
  decode(*it.partner);
  it.meaning = [first = it.meaning](Wave &wave, const Instruction &it) {
    u32 kept[LANES], (&result)[LANES] = wave.vectors[it.operands[0].first];
    std::ranges::copy(result, kept);
    first(wave, it);
    std::swap(result, kept);
    it.partner->meaning(wave, *it.partner);
    std::ranges::copy(kept, result);
  };
}

// Runs a wave up to its next barrier or its end.
inline void run(Wave &wave, CodeObject &code) {
  for (wave.state = Wave::RUNNING; wave.state == Wave::RUNNING;) {
    Instruction &it = code.at(wave.address);
    wave.address = it.next_address;
    try {
      if (!it.meaning) decode(it);
      it.meaning(wave, it);
    } catch (const std::exception &problem) {
      fail(it.text + ": " + problem.what());
    }
  }
}

using Extent = std::array<u32, 3>;

// Sets a wave's registers as the kernel's descriptor asks.
inline void start(Wave &wave, const Kernel &kernel, u64 arguments, Extent block, Extent threads, u32 first_thread) {
  enum { HAS_ARGUMENTS = 1 << 3, HAS_32_LANES = 1 << 10, FIRST_BLOCK_ID = 1 << 7 };
  const Descriptor &descriptor = *kernel.descriptor;
  if ((descriptor.properties & ~HAS_ARGUMENTS) != HAS_32_LANES) fail("the kernel asks for more than its arguments and 32 lanes");
  std::ranges::fill(wave.scalars, GARBAGE);
  for (u32 at = 0; at < kernel.vector_registers; at++) std::ranges::fill(wave.vectors[at], GARBAGE);
  wave.scratch.assign(LANES * descriptor.scratch_bytes, -1);
  wave.address = reinterpret_cast<u64>(&descriptor) + descriptor.entry_offset;
  wave.state = Wave::RUNNING;
  std::memcpy(wave.scalars, &arguments, sizeof arguments);
  for (u32 axis = 0, next = descriptor.resources[1] >> 1 & 31; axis < 3; axis++)
    if (descriptor.resources[1] & FIRST_BLOCK_ID << axis) wave.scalars[next++] = block[axis];
  wave.scalars[EXEC] = 0;
  for (u32 lane = 0, thread = first_thread; lane < LANES && thread < threads[0] * threads[1] * threads[2]; lane++, thread++) {
    wave.vectors[0][lane] = thread % threads[0] | thread / threads[0] % threads[1] << 10 | thread / threads[0] / threads[1] << 20;
    wave.scalars[EXEC] |= 1u << lane;
  }
}

inline void launch(const Kernel &kernel, Extent blocks, Extent threads, void **given) {
  std::vector<char> arguments = kernel.pack(given, blocks, threads), shared(kernel.descriptor->shared_bytes);
  u64 address = reinterpret_cast<u64>(arguments.data());
  allocations[address] = arguments.size();
  std::vector<Wave> waves((threads[0] * threads[1] * threads[2] + LANES - 1) / LANES);
  for (u64 number = 0; number < u64(blocks[0]) * blocks[1] * blocks[2]; number++) {
    Extent block = {u32(number % blocks[0]), u32(number / blocks[0] % blocks[1]), u32(number / blocks[0] / blocks[1])};
    std::ranges::fill(shared, -1);
    for (size_t at = 0; at < waves.size(); at++) start(waves[at], kernel, address, block, threads, at * LANES), waves[at].shared = shared;
    for (bool goes_on = true; std::exchange(goes_on, false);)
      for (Wave &wave : waves)
        if (wave.state != Wave::DONE) run(wave, *kernel.code), goes_on = true;
  }
  allocations.erase(address);
}
