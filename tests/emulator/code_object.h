// A linked code object: its segments in memory, and its instructions and metadata as LLVM's tools print them.
#pragma once

#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <sstream>

#include "memory.h"

// A kernel's descriptor, as LLVM's guide to AMDGPU lays it out.
struct Descriptor {
  u32 shared_bytes, scratch_bytes, argument_bytes, reserved;
  i64 entry_offset;
  u32 unused[6], resources[2];
  u16 properties;
};

struct CodeObject;

struct Kernel {
  struct Argument {
    size_t offset, size;
    std::string kind;
  };
  CodeObject *code;
  const Descriptor *descriptor;
  std::vector<Argument> arguments;
  u32 vector_registers;

  // The arguments as the kernel reads them: those of the launch, and the hidden ones that describe its grid.
  std::vector<char> pack(void **given, const std::array<u32, 3> &blocks, const std::array<u32, 3> &threads) const {
    std::vector<char> bytes(descriptor->argument_bytes + 64);
    for (auto &[offset, size, kind] : arguments) {
      if (!kind.starts_with("hidden_")) std::memcpy(&bytes[offset], *given++, size);
      else if (kind.starts_with("hidden_block_count_")) std::memcpy(&bytes[offset], &blocks[kind.back() - 'x'], size);
      else if (kind.starts_with("hidden_group_size_")) std::memcpy(&bytes[offset], &threads[kind.back() - 'x'], size);
    }
    return bytes;
  }
};

// What one of LLVM's tools prints of an ELF file.
inline std::istringstream inspect(const std::string &tool, std::span<const char> elf) {
  int file = memfd_create("code object", 0);
  FILE *pipe = write(file, elf.data(), elf.size()) == ssize_t(elf.size()) ? popen((LLVM_TOOLS "/" + tool + " /dev/fd/" + std::to_string(file)).c_str(), "r") : nullptr;
  std::string text;
  char piece[4096];
  for (size_t count; pipe && (count = fread(piece, 1, sizeof piece, pipe));) text.append(piece, count);
  close(file);
  if (!pipe || pclose(pipe)) fail(tool + " failed");
  return std::istringstream(text);
}

struct CodeObject {
  std::vector<char> image;
  // By the number of each instruction's first word in the image.
  std::vector<std::unique_ptr<Instruction>> instructions;
  std::map<std::string, Kernel> kernels;

  explicit CodeObject(const char *elf) {
    auto &header = *reinterpret_cast<const Elf64_Ehdr *>(elf);
    enum { GFX1100 = 0x41 };
    if ((header.e_flags & 0xFF) != GFX1100) fail("the emulator runs only code for gfx1100");
    for (auto &segment : std::span(reinterpret_cast<const Elf64_Phdr *>(elf + header.e_phoff), header.e_phnum)) {
      if (segment.p_type != PT_LOAD) continue;
      image.resize(std::max<size_t>(image.size(), segment.p_vaddr + segment.p_memsz + 64));
      std::memcpy(&image[segment.p_vaddr], elf + segment.p_offset, segment.p_filesz);
    }
    allocations[base()] = image.size();
    // The linker puts the headers of the sections last.
    std::span file(elf, header.e_shoff + header.e_shnum * header.e_shentsize);
    read_metadata(inspect("llvm-readelf --notes", file));
    read_listing(inspect("llvm-objdump --disassemble --syms", file));
  }

  ~CodeObject() { allocations.erase(base()); }

  u64 base() const { return reinterpret_cast<u64>(image.data()); }

  Instruction &at(u64 address) {
    if ((address - base()) / 4 >= instructions.size() || !instructions[(address - base()) / 4]) fail("a branch leads to no instruction");
    return *instructions[(address - base()) / 4];
  }

  // The keys of each map are sorted, so a kernel's arguments come before its name, and `.value_kind` ends an argument.
  void read_metadata(std::istringstream words) {
    std::vector<Kernel::Argument> arguments;
    Kernel::Argument argument;
    std::string name;
    for (std::string word; words >> word;) {
      if (word == ".offset:") words >> argument.offset;
      if (word == ".size:") words >> argument.size;
      if (word == ".value_kind:" && words >> argument.kind) arguments.push_back(argument);
      if (word == ".name:") words >> name;
      if (word == ".vgpr_count:") words >> (kernels[name] = {this, nullptr, std::exchange(arguments, {}), 0}).vector_registers;
    }
  }

  // An instruction's line is "TEXT // ADDRESS: WORDS", and a symbol's starts with its address and ends with its name.
  void read_listing(std::istringstream lines) {
    instructions.resize(image.size() / 4);
    for (std::string line; std::getline(lines, line);) {
      if (size_t comment = line.find("//"); line.starts_with('\t') && comment != std::string::npos) {
        u64 address = std::stoull(line.substr(comment + 2), nullptr, 16);
        size_t words = line.substr(0, line.find(" <")).substr(line.find(':', comment) + 1).size() / 9;
        Instruction &it = *(instructions.at(address / 4) = std::make_unique<Instruction>());
        it.text = line.substr(1, line.find_last_not_of(' ', comment - 1));
        it.next_address = base() + address + 4 * words;
      } else if (size_t name = line.rfind(' ') + 1; line.ends_with(".kd")) {
        kernels.at(line.substr(name, line.size() - name - 3)).descriptor = reinterpret_cast<Descriptor *>(&image[std::stoull(line, nullptr, 16)]);
      }
    }
  }
};
