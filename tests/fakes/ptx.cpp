#include "ptx.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <iterator>
#include <map>
#include <sstream>
#include <vector>

#include "base/half.hpp"

namespace fake {
namespace {

/// A register or a constant. One of 32 bits is in the low half, and the rest may be anything.
using Bits = uint64_t;
using Operation = Bits (*)(Bits, Bits, Bits);

float f32(Bits x) { return std::bit_cast<float>(static_cast<uint32_t>(x)); }
Bits u32(Bits x) { return static_cast<uint32_t>(x); }
int64_t s32(Bits x) { return static_cast<int32_t>(x); }
int64_t s64(Bits x) { return static_cast<int64_t>(x); }

Bits bits_of(float x) { return std::bit_cast<uint32_t>(x); }
template <class Integer>
Bits bits_of(Integer x) {
  return static_cast<Bits>(x);
}

#define GIVES(result)                                                             \
  []([[maybe_unused]] Bits a, [[maybe_unused]] Bits b, [[maybe_unused]] Bits c) { \
    return bits_of(result);                                                       \
  }
#define COMPARISONS(type)                                                                      \
  {"setp.lt." #type, GIVES(type(a) < type(b))}, {"setp.le." #type, GIVES(type(a) <= type(b))}, \
      {"setp.ge." #type, GIVES(type(a) >= type(b))},                                           \
      {"setp.eq." #type, GIVES(type(a) == type(b))}, {                                         \
    "setp.ne." #type, GIVES(type(a) != type(b))                                                \
  }

/// A name without a type stands for all the types.
const std::map<std::string, Operation> operations = {
    {"mov", GIVES(a)},
    {"ld.param", GIVES(a)},
    {"cvta.to.global", GIVES(a)},
    {"selp", GIVES(c != 0 ? a : b)},
    {"not.pred", GIVES(a == 0)},
    {"and", GIVES(a& b)},
    {"or", GIVES(a | b)},
    {"xor", GIVES(a ^ b)},
    {"add", GIVES(a + b)},
    {"sub", GIVES(a - b)},
    {"mul.lo", GIVES(a* b)},
    {"mad.lo", GIVES(a* b + c)},
    {"mad.wide.s32", GIVES(s32(a) * s32(b) + c)},
    {"mul.hi.u32", GIVES(u32(a) * u32(b) >> 32)},
    {"mul.hi.u64", GIVES(__uint128_t{a} * b >> 64)},
    {"div.u32", GIVES(u32(a) / u32(b))},
    {"div.u64", GIVES(a / b)},
    {"rem.u32", GIVES(u32(a) % u32(b))},
    {"rem.u64", GIVES(a % b)},
    {"shl", GIVES(a << u32(b))},
    {"shr.u32", GIVES(u32(a) >> u32(b))},
    {"shr.u64", GIVES(a >> u32(b))},
    {"neg.s32", GIVES(-a)},
    {"add.rn.f32", GIVES(f32(a) + f32(b))},
    {"sub.rn.f32", GIVES(f32(a) - f32(b))},
    {"mul.rn.f32", GIVES(f32(a) * f32(b))},
    {"div.rn.f32", GIVES(f32(a) / f32(b))},
    {"max.NaN.f32", GIVES(std::isnan(f32(b)) ? f32(b) : std::max(f32(a), f32(b)))},
    {"min.NaN.f32", GIVES(std::isnan(f32(b)) ? f32(b) : std::min(f32(a), f32(b)))},
    {"abs.f32", GIVES(std::abs(f32(a)))},
    {"fma.rn.f32", GIVES(std::fma(f32(a), f32(b), f32(c)))},
    COMPARISONS(s32),
    COMPARISONS(s64),
    COMPARISONS(f32),
    {"setp.neu.f32", GIVES(f32(a) != f32(b))},
    {"setp.lo.u32", GIVES(u32(a) < u32(b))},
    {"setp.lo.u64", GIVES(a < b)},
    {"cvt.s32.s64", GIVES(a)},
    {"cvt.s64.s32", GIVES(s32(a))},
    {"cvt.u16.u32", GIVES(a)},
    {"cvt.u32.u16", GIVES(a & 0xffff)},
    {"cvt.rn.f32.s32", GIVES(static_cast<float>(s32(a)))},
    {"cvt.rn.f32.s64", GIVES(static_cast<float>(s64(a)))},
    {"cvt.rzi.s64.f32", GIVES(static_cast<int64_t>(f32(a)))},
    {"cvt.f32.f16", GIVES(ferry::core::f16_to_float(a))},
    {"cvt.rn.f16.f32", GIVES(ferry::core::float_to_f16(f32(a)))}};

struct Instruction {
  enum { compute, load, store, branch } kind = compute;
  Operation operation = nullptr;
  int guard = 0;
  bool wants_guard = true;
  /// Slots in the order of the text. An address takes two, its register and its offset.
  std::vector<int> operands;
  size_t bytes = 0;  ///< Of each element that is loaded or stored.
};

class Program {
 public:
  explicit Program(const std::string& text) {
    std::istringstream lines(text.substr(text.find("\n{")));
    for (std::string line; std::getline(lines, line);) {
      std::replace_if(
          line.begin(), line.end(), [](char c) { return std::strchr(",;{}[]+", c) != nullptr; },
          ' ');
      std::istringstream words(line);
      add({std::istream_iterator<std::string>(words), {}});
    }
  }

  void run(unsigned blocks, unsigned threads, std::span<const uint64_t> arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) set("argument" + std::to_string(i), arguments[i]);
    for (unsigned thread = 0; thread < blocks * threads; ++thread) {
      set("%ctaid.x", thread / threads);
      set("%nctaid.x", blocks);
      set("%tid.x", thread % threads);
      for (size_t next = 0; next < code_.size();) next = step(next);
    }
  }

 private:
  int slot(const std::string& name) {
    const auto [place, is_new] = places_.emplace(name, slots_.size());
    if (is_new) {
      const bool is_real = name.starts_with("0f");
      slots_.push_back(std::strtoull(name.c_str() + (is_real ? 2 : 0), nullptr, is_real ? 16 : 0));
    }
    return place->second;
  }

  void set(const std::string& name, Bits value) {
    const int place = slot(name);
    slots_[place] = value;
  }

  void add(std::vector<std::string> words) {
    if (words.empty() || words[0] == ".reg" || words[0] == "ret") return;
    if (words[0].ends_with(':')) return set(words[0].substr(0, words[0].size() - 1), code_.size());
    Instruction instruction{.guard = slot("1")};
    if (words[0][0] == '@') {
      instruction.wants_guard = words[0][1] != '!';
      instruction.guard = slot(words[0].substr(instruction.wants_guard ? 1 : 2));
      words.erase(words.begin());
    }
    for (size_t i = 1; i < words.size(); ++i) instruction.operands.push_back(slot(words[i]));

    const std::string& name = words[0];
    const size_t type = name.rfind('.');
    if (name == "bra") {
      instruction.kind = Instruction::branch;
    } else if (name.starts_with("ld.global") || name.starts_with("st.global")) {
      instruction.kind = name[0] == 'l' ? Instruction::load : Instruction::store;
      instruction.bytes = std::stoi(name.substr(type + 2)) / 8;
    } else {
      instruction.operation =
          operations.at(operations.contains(name) ? name : name.substr(0, type));
      instruction.operands.resize(4);
    }
    code_.push_back(instruction);
  }

  /// Returns the next instruction's number.
  size_t step(size_t number) {
    const Instruction& instruction = code_[number];
    if ((slots_[instruction.guard] != 0) != instruction.wants_guard) return number + 1;
    const auto operand = [&](size_t i) -> Bits& { return slots_[instruction.operands[i]]; };
    if (instruction.kind == Instruction::branch) return operand(0);
    if (instruction.kind == Instruction::compute) {
      operand(0) = instruction.operation(operand(1), operand(2), operand(3));
      return number + 1;
    }
    const size_t elements = instruction.operands.size() - 2;
    const size_t place = instruction.kind == Instruction::load ? elements : 0;
    char* address = reinterpret_cast<char*>(operand(place) + operand(place + 1));
    for (size_t i = 0; i < elements; ++i, address += instruction.bytes) {
      if (instruction.kind == Instruction::store) {
        std::memcpy(address, &operand(i + 2), instruction.bytes);
      } else {
        std::memcpy(&(operand(i) = 0), address, instruction.bytes);
      }
    }
    return number + 1;
  }

  std::vector<Instruction> code_;
  std::map<std::string, int> places_;
  std::vector<Bits> slots_;
};

}  // namespace

PtxKernel compile_ptx(const std::string& text) {
  size_t parameters = 0;
  while (text.find(".param .u64 argument" + std::to_string(parameters)) != std::string::npos)
    ++parameters;
  return {parameters,
          [program = Program(text)](auto... launch) mutable { program.run(launch...); }};
}

}  // namespace fake
