// Prints a kernel as PTX, which NVIDIA's driver compiles.

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "backends/gpu/language/statement.hpp"
#include "base/lists.hpp"

namespace ferry::core::gpu {
namespace {

struct TypeNames {
  const char* prefix;  ///< Of its registers.
  const char* arithmetic;
  const char* bits;
  const char* as_unsigned;
};

const TypeNames& names(Type type) {
  static constexpr TypeNames all[] = {{"%p", "pred", "pred", "pred"},
                                      {"%r", "s32", "b32", "u32"},
                                      {"%l", "s64", "b64", "u64"},
                                      {"%f", "f32", "b32", "f32"},
                                      {"%d", "f64", "b64", "f64"}};
  return all[static_cast<int>(type)];
}

std::string text(const Value& value) {
  if (!value.is_constant()) return names(value.type).prefix + std::to_string(value.number);
  if (value.type == Type::f64) return fmt::format("0d{:016X}", std::bit_cast<uint64_t>(value.real));
  if (value.type == Type::f32) {
    return fmt::format("0f{:08X}", std::bit_cast<uint32_t>(static_cast<float>(value.real)));
  }
  return value.integer == INT64_MIN ? "0x8000000000000000" : std::to_string(value.integer);
}

std::string list(const Values& values, size_t first = 0) {
  std::string joined;
  for (size_t i = first; i < values.size(); ++i)
    joined += (i > first ? ", " : "") + text(values[i]);
  return joined;
}

std::string filled_in(const std::string& pattern, const Values& args) {
  std::string result;
  for (const char* next = pattern.c_str(); *next != 0;) {
    if (*next != '$') {
      result += *next++;
      continue;
    }
    char* end = nullptr;
    result += text(args[std::strtoul(next + 1, &end, 10)]);
    next = end;
  }
  return result;
}

std::string conversion(Type to, Type from) {
  const char* rounding = "";
  if (is_real(from) && !is_real(to)) rounding = ".rzi";
  if (is_real(to) && !(from == Type::f32 && to == Type::f64)) rounding = ".rn";
  return fmt::format("cvt{}.{}.{}", rounding, names(to).arithmetic, names(from).arithmetic);
}

/// The instruction for an operation that is one instruction on its arguments in order.
std::string mnemonic(const Statement& statement) {
  const Type type = statement.args[0].type;
  const auto& [prefix, arithmetic, bits, as_unsigned] = names(type);
  // Naming the rounding is what stops the assembler from contracting.
  const bool real = is_real(type);
  const auto typed = [](const char* name, const char* suffix) {
    return fmt::format("{}.{}", name, suffix);
  };
  switch (statement.op) {
    case Op::add: return typed(real ? "add.rn" : "add", arithmetic);
    case Op::subtract: return typed(real ? "sub.rn" : "sub", arithmetic);
    case Op::multiply: return typed(real ? "mul.rn" : "mul.lo", arithmetic);
    case Op::divide: return typed(real ? "div.rn" : "div", as_unsigned);
    case Op::remainder: return typed("rem", as_unsigned);
    case Op::multiply_high: return typed("mul.hi", as_unsigned);
    case Op::maximum: return typed("max", arithmetic);
    case Op::minimum: return typed("min", arithmetic);
    case Op::bit_and: return typed("and", bits);
    case Op::bit_or: return typed("or", bits);
    case Op::bit_xor: return typed("xor", bits);
    case Op::shift_left: return typed("shl", bits);
    case Op::shift_right: return typed("shr", as_unsigned);
    case Op::less: return typed("setp.lt", arithmetic);
    case Op::less_equal: return typed("setp.le", arithmetic);
    case Op::equal: return typed("setp.eq", arithmetic);
    case Op::not_equal: return typed(real ? "setp.neu" : "setp.ne", arithmetic);
    case Op::below: return typed("setp.lo", as_unsigned);
    case Op::negate: return typed("neg", arithmetic);
    case Op::logical_not: return "not.pred";
    case Op::abs: return typed("abs", arithmetic);
    case Op::floor: return fmt::format("cvt.rmi.{0}.{0}", arithmetic);
    case Op::rint: return fmt::format("cvt.rni.{0}.{0}", arithmetic);
    case Op::sqrt: return typed("sqrt.rn", arithmetic);
    case Op::fma: return typed("fma.rn", arithmetic);
    case Op::fast_exp2: return "ex2.approx.ftz.f32";
    case Op::fast_reciprocal: return "rcp.approx.ftz.f32";
    case Op::convert: return conversion(statement.results[0].type, type);
    case Op::bit_cast: return typed("mov", bits);
    default: return typed("mov", arithmetic);
  }
}

/// The last place outside all loops and conditions before the kernel first uses a buffer.
size_t before_first_access(const std::vector<Statement>& statements) {
  size_t place = 0;
  int depth = 0;
  for (size_t number = 0; number < statements.size(); ++number) {
    const Op op = statements[number].op;
    if (depth == 0) place = number;
    // L2 is coherent, so it does no harm to ask for what is still being written.
    if (op == Op::address && statements[number + 1].pattern.starts_with("prefetch")) continue;
    if (op == Op::map_address || !statements[number].region.is_shared()) break;
    if (op == Op::begin_if || op == Op::begin_loop) ++depth;
    if (op == Op::end_if || op == Op::end_loop) --depth;
  }
  return place;
}

/// Division or a square root of f32 that calls no subroutine: an approximation, corrected by its
/// remainder. That is exact whenever the true result is an f32, and otherwise within one step of
/// it.
std::string without_call(const Statement& statement) {
  const char* estimate =
      statement.op == Op::divide
          ? "div.full.f32 $0, $1, $2; neg.f32 rest, $0; fma.rn.f32 rest, rest, $2, $1; "
            "div.full.f32 rest, rest, $2;"
          : "sqrt.approx.f32 $0, $1; neg.f32 rest, $0; fma.rn.f32 rest, rest, $0, $1; div.full.f32 "
            "rest, rest, $0; mul.rn.f32 rest, rest, 0f3F000000;";
  Values operands = statement.results;
  extend(operands, statement.args);
  return filled_in(
      fmt::format(
          "{{ .reg .f32 rest; .reg .pred helps; {} testp.finite.f32 helps, rest; "
          "setp.ne.and.f32 helps, rest, 0f00000000, helps; @helps add.rn.f32 $0, $0, rest; }}",
          estimate),
      operands);
}

class Printer {
 public:
  explicit Printer(const Program& program) : program_(program) {
    const auto& all = program.statements;
    avoids_calls_ = std::any_of(all.begin(), all.end(), [](const Statement& one) {
      return one.pattern.starts_with("wgmma");
    });
  }

  std::string print() {
    header();
    const Statement* first_access = &program_.statements[before_first_access(program_.statements)];
    const auto leaves = [](const Statement& statement) { return statement.pattern == "exit"; };
    const bool can_overlap =
        program_.starts_early && std::ranges::none_of(program_.statements, leaves);
    for (const Statement& statement : program_.statements) {
      if (program_.starts_early && &statement == first_access) wait_for_last_kernel(can_overlap);
      print(statement);
    }
    if (can_overlap) {
      // One block waits after all, so that whatever waits for this kernel has waited for that one.
      line("mov.u32 %shared_address, %ctaid.x");
      line("setp.eq.and.u32 %overlaps, %shared_address, 0, %overlaps");
      line("@%overlaps griddepcontrol.wait");
    }
    out_ += "  ret;\n}\n";
    return std::move(out_);
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    out_ += "  " + fmt::format(format, std::forward<Args>(args)...) + ";\n";
  }

  void wait_for_last_kernel(bool can_overlap) {
    if (can_overlap) {
      line(".reg .pred %overlaps");
      line("ld.param.u64 %address, [argument{}]", program_.buffers + program_.scalars.size());
      line("setp.ne.u64 %overlaps, %address, 0");
    }
    line("{}griddepcontrol.wait", can_overlap ? "@!%overlaps " : "");
    line("griddepcontrol.launch_dependents");
    // It reads what earlier kernels wrote, and this multiprocessor's L1 may be older than that.
    if (can_overlap) line("@%overlaps fence.acq_rel.gpu");
  }

  void header() {
    // The lowest version that has the instructions, so that old drivers take it.
    int generation = program_.starts_early ? 90 : 0;
    for (const Statement& statement : program_.statements) {
      generation = std::max(generation, statement.generation);
    }
    out_ = ".version 6.0\n.target sm_50\n";
    if (generation == 80) out_ = ".version 7.0\n.target sm_80\n";
    if (generation == 90) out_ = ".version 8.0\n.target sm_90a\n";
    out_ += fmt::format(".address_size 64\n.extern .shared .align {} .b8 block_memory[];\n",
                        generation == 90 ? 1024 : 128);
    out_ += fmt::format(".visible .entry {}(", program_.name);
    const size_t numbers = program_.scalars.size() + (program_.starts_early ? 1 : 0);
    for (size_t i = 0; i < program_.buffers + numbers; ++i) {
      out_ += fmt::format("{}\n  .param .u64 argument{}", i > 0 ? "," : "", i);
    }
    for (int i = 0; i < program_.maps; ++i)
      out_ += fmt::format(",\n  .param .align 64 .b8 map{}[128]", i);
    out_ +=
        fmt::format(")\n.maxntid {}, 1, 1\n{}{}{{\n", program_.block_threads,
                    program_.takes_all_registers ? ".minnctapersm 1\n" : "",
                    program_.pairs_blocks ? ".explicitcluster\n.reqnctapercluster 2, 1, 1\n" : "");

    for (size_t type = 0; type < program_.registers.size(); ++type) {
      const TypeNames& type_names = names(static_cast<Type>(type));
      line(".reg .{} {}<{}>", type == 0 || type > 2 ? type_names.arithmetic : type_names.bits,
           type_names.prefix, program_.registers[type] + 1);
    }
    line(".reg .b64 %buffer<{}>, %address", program_.buffers);
    line(".reg .b32 %shared, %shared_address");
    line(".reg .b16 %half");
    line(".reg .pred %done");
    line("mov.u32 %shared, block_memory");
    for (int i = 0; i < program_.buffers; ++i) {
      line("ld.param.u64 %buffer{0}, [argument{0}]", i);
      line("cvta.to.global.u64 %buffer{0}, %buffer{0}", i);
    }
    int argument = program_.buffers;
    for (const Value& scalar : program_.scalars) {
      line("ld.param.{} {}, [argument{}]", names(scalar.type).bits, text(scalar), argument++);
    }
  }

  /// Computes an address, less its region's start, and returns the register that holds it.
  const char* address(const Statement& statement) {
    const Value& index = statement.args[1];
    if (statement.region.is_shared()) {
      line("mad.lo.s32 %shared_address, {}, {}, %shared", text(index), statement.scale);
      return "%shared_address";
    }
    line("mad.{} %address, {}, {}, %buffer{}", index.type == Type::i32 ? "wide.s32" : "lo.s64",
         text(index), statement.scale, statement.region.buffer);
    return "%address";
  }

  void access(const Statement& statement) {
    const bool loads = statement.op == Op::load;
    const Value& guard = statement.args[0];
    const Values values =
        loads ? statement.results : Values(statement.args.begin() + 2, statement.args.end());
    const std::string place = fmt::format("[{}+{}]", address(statement), statement.region.start);
    const std::string form =
        fmt::format("{}{}.{}{}", statement.region.is_shared() ? "shared" : "global",
                    values.size() > 1 ? fmt::format(".v{}", values.size()) : "",
                    statement.bytes < 4 ? "u" : "b", 8 * statement.bytes);
    const std::string operand = values.size() > 1 ? "{" + list(values) + "}" : list(values);
    const std::string predicate = guard.is_constant() ? "" : "@" + text(guard) + " ";
    if (!loads) return line("{}st.{} {}, {}", predicate, form, place, operand);
    if (!guard.is_constant()) {
      for (const Value& value : values) line("mov.{} {}, 0", names(value.type).bits, text(value));
    }
    line("{}ld.{} {}, {}", predicate, form, operand, place);
  }

  int open_label() { return open_labels_.emplace_back(labels_++); }

  void close_label() {
    out_ += fmt::format("end{}:\n", open_labels_.back());
    open_labels_.pop_back();
  }

  void print(const Statement& statement) {
    if (avoids_calls_ && (statement.op == Op::divide || statement.op == Op::sqrt) &&
        statement.results[0].type == Type::f32) {
      out_ += "  " + without_call(statement) + "\n";
      return;
    }
    const Values& args = statement.args;
    const std::string result = statement.results.empty() ? "" : text(statement.results[0]);
    const char* type = statement.results.empty() ? "" : names(statement.results[0].type).arithmetic;
    switch (statement.op) {
      case Op::select:
        return line("selp.{} {}, {}, {}", type, result, list(args, 1), text(args[0]));
      case Op::from_f16:
        line("cvt.u16.u32 %half, {}", text(args[0]));
        return line("cvt.f32.f16 {}, %half", result);
      case Op::to_f16:
        line("cvt.rn.f16.f32 %half, {}", text(args[0]));
        return line("cvt.u32.u16 {}, %half", result);
      case Op::thread_index: return line("mov.u32 {}, %tid.x", result);
      case Op::block_index: return line("mov.u32 {}, %ctaid.x", result);
      case Op::block_count: return line("mov.u32 {}, %nctaid.x", result);
      case Op::load:
      case Op::store: return access(statement);
      case Op::address:
        return line("add.{} {}, {}, {}", type, result, address(statement), statement.region.start);
      case Op::map_address:
        line("mov.b64 %address, map{}", args[0].integer);
        return line("cvta.param.u64 {}, %address", result);
      case Op::ptx:
        // A scope of its own takes no semicolon.
        if (statement.pattern[0] != '{') return line("{}", filled_in(statement.pattern, args));
        out_ += "  " + filled_in(statement.pattern, args) + "\n";
        return;
      case Op::pack_f16:
      case Op::pack_bf16:
        return line("cvt.rn.{}f16x2.f32 {}, {}", statement.op == Op::pack_bf16 ? "b" : "", result,
                    list({args[1], args[0]}));
      case Op::shuffle_xor:
        return line("shfl.sync.bfly.b32 {}, {}, 31, 0xffffffff", result, list(args));
      case Op::subgroup_barrier: return line("bar.warp.sync 0xffffffff");
      case Op::shared_barrier:
      case Op::barrier: return line("bar.sync 0");
      case Op::begin_if: return line("@!{} bra end{}", text(args[0]), open_label());
      case Op::end_if: return close_label();
      case Op::begin_loop:
        line("mov.{} {}, {}", type, result, text(args[0]));
        line("setp.ge.{} %done, {}, {}", type, result, text(args[1]));
        line("@%done bra end{}", open_label());
        out_ += fmt::format("again{}:\n", open_labels_.back());
        return;
      case Op::end_loop:
        line("add.{0} {1}, {1}, {2}", type, result, text(args[2]));
        line("setp.ge.{} %done, {}, {}", type, result, text(args[1]));
        line("@!%done bra again{}", open_labels_.back());
        return close_label();
      default: return line("{} {}, {}", mnemonic(statement), result, list(args));
    }
  }

  const Program& program_;
  /// The driver links in the slow cases of division from outside, and a kernel with such a call has
  /// its warpgroups' products run one at a time, at half the speed.
  bool avoids_calls_;
  std::string out_;
  int labels_ = 0;
  std::vector<int> open_labels_;
};

}  // namespace

std::string print_ptx(const Program& program) { return Printer(program).print(); }

}  // namespace ferry::core::gpu
