// One gfx1100 instruction, read from LLVM's disassembly.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <utility>
#include <string>
#include <vector>

enum { VCC = 106, NULL_REGISTER = 124, M0 = 125, EXEC = 126, SCALAR_REGISTERS = 128, VECTOR_REGISTERS = 256 };

[[noreturn]] inline void fail(const std::string &problem) { throw std::runtime_error(problem); }

struct Operand {
  enum Kind { OFF, SCALAR, VECTOR, INTEGER, LITERAL, FLOAT } kind = OFF;
  int first = 0, count = 1;
  uint64_t bits = 0;
  double number = 0;
  bool is_high = false, is_negated = false, is_absolute = false;

  explicit Operand(std::string text) {
    static const std::map<std::string, int> NAMED = {{"vcc_lo", VCC}, {"vcc_hi", VCC + 1}, {"vcc", VCC},  {"null", NULL_REGISTER},
                                                     {"m0", M0},      {"exec_lo", EXEC},   {"exec", EXEC}};
    auto strip = [&](const std::string &before, const std::string &after) {
      if (!text.starts_with(before) || !text.ends_with(after)) return false;
      text = text.substr(before.size(), text.size() - before.size() - after.size());
      return true;
    };
    is_negated = strip("neg(", ")") || (!isdigit(text[1]) && strip("-", ""));
    is_absolute = strip("|", "|");
    is_high = !strip("", ".l") && strip("", ".h");
    int last;
    if (text == "off") return;
    if (NAMED.contains(text)) {
      kind = SCALAR, first = NAMED.at(text);
    } else if (text[0] == 's' || text[0] == 'v') {
      kind = text[0] == 's' ? SCALAR : VECTOR;
      if (sscanf(&text[1], "[%d:%d]", &first, &last) == 2) count = last - first + 1;
      else if (sscanf(&text[1], "%d", &first) != 1) fail("the operand " + text + " is unknown");
    } else if (text.contains('.')) {
      kind = FLOAT, number = std::stod(text);
    } else {
      kind = text.starts_with("0x") ? LITERAL : INTEGER, bits = std::stoull(text, nullptr, 0);
    }
  }
};

struct Wave;
struct Instruction;
using Meaning = std::function<void(Wave &, const Instruction &)>;

struct Instruction {
  std::string text, name;
  uint64_t next_address = 0;
  // The operands and what follows them. They are parsed when the instruction first runs.
  std::vector<Operand> operands;
  std::map<std::string, std::vector<int>> modifiers;
  int offsets[2] = {0, 0};
  Meaning meaning;
  // The second half of a dual instruction.
  std::shared_ptr<Instruction> partner;

  bool has(const std::string &modifier, size_t position = 0) const {
    auto found = modifiers.find(modifier);
    return found != modifiers.end() && (found->second.empty() || (position < found->second.size() && found->second[position]));
  }

  void parse() {
    std::string rest = text.substr(0, text.find(" :: ")) + ' ';
    if (size_t end = rest.size() - 1; end < text.size()) (partner = std::make_shared<Instruction>())->text = text.substr(end + 4);
    name = rest.substr(0, rest.find(' '));
    bool is_operand = true;
    for (size_t start = name.size() + 1, end; (end = rest.find(' ', start)) != std::string::npos; start = end + 1) {
      std::string word = rest.substr(start, end - start);
      if (!is_operand) add_modifier(word);
      else if ((is_operand = word.ends_with(','))) operands.emplace_back(word.substr(0, word.size() - 1));
      else operands.emplace_back(word);
    }
    for (std::string encoding : {"_dpp", "_e32", "_e64"})
      if (name.ends_with(encoding)) name.resize(name.size() - encoding.size());
    if (name.starts_with("v_dual_")) name.erase(2, 5);
    // `op_sel` lists the sources and then the result.
    for (size_t at = 0; at < operands.size() && !name.contains("mix") && !name.contains("permlane"); at++)
      operands[at].is_high |= has("op_sel", (at + operands.size() - 1) % operands.size());
  }

  void add_modifier(const std::string &word) {
    std::string key = word.substr(0, word.find(':'));
    std::vector<int> &numbers = modifiers[key];
    for (size_t at = key.size(), length; at + 1 < word.size(); at += length) {
      at += word[at + 1] == '[' ? 2 : 1;
      numbers.push_back(std::stoi(word.substr(at), &length, 0));
    }
    if (key.starts_with("offset")) offsets[key == "offset1"] = numbers.at(0);
  }
};
