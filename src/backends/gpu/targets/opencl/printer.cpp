// Prints a kernel as OpenCL C 1.2.

#include <fmt/format.h>

#include <bit>

#include "backends/gpu/language/statement.hpp"

namespace ferry::core::gpu {
namespace {

// The half type needs an extension, but loading and storing it does not.
constexpr const char* preamble = R"(#pragma OPENCL FP_CONTRACT OFF
float from_f16(int bits) { ushort h = bits; return vload_half(0, (const __private half*)&h); }
int to_f16(float x) { ushort h; vstore_half_rte(x, 0, (__private half*)&h); return h; }
)";

const char* type_name(Type type) {
  constexpr const char* names[] = {"bool", "int", "long", "float", "double"};
  return names[static_cast<int>(type)];
}

const char* unsigned_name(int bytes) {
  constexpr const char* names[] = {"uchar", "ushort", "uint", "ulong"};
  return names[std::countr_zero(static_cast<unsigned>(bytes))];
}

std::string text(const Value& value) {
  if (!value.is_constant())
    return "prlfd"[static_cast<int>(value.type)] + std::to_string(value.number);
  switch (value.type) {
    case Type::boolean: return value.is(0) ? "false" : "true";
    case Type::i32: return fmt::format("(int){}u", static_cast<uint32_t>(value.integer));
    case Type::i64: return fmt::format("(long){}ul", static_cast<uint64_t>(value.integer));
    case Type::f32:
      return fmt::format("as_float({:#x}u)",
                         std::bit_cast<uint32_t>(static_cast<float>(value.real)));
    default: return fmt::format("as_double({:#x}ul)", std::bit_cast<uint64_t>(value.real));
  }
}

/// The pattern for an operation's value. {0} to {2} are its arguments, {t} is the result's type,
/// and {u} is the unsigned type that integers are computed in, where overflow is defined.
const char* pattern(const Statement& statement) {
  const bool real = !statement.args.empty() && is_real(statement.args[0].type);
  switch (statement.op) {
    case Op::add: return real ? "{0} + {1}" : "({u}){0} + ({u}){1}";
    case Op::subtract: return real ? "{0} - {1}" : "({u}){0} - ({u}){1}";
    case Op::multiply: return real ? "{0} * {1}" : "({u}){0} * ({u}){1}";
    case Op::divide: return real ? "{0} / {1}" : "({u}){0} / ({u}){1}";
    case Op::remainder: return "({u}){0} % ({u}){1}";
    case Op::multiply_high: return "mul_hi(({u}){0}, ({u}){1})";
    case Op::maximum: return real ? "fmax({0}, {1})" : "max({0}, {1})";
    case Op::minimum: return real ? "fmin({0}, {1})" : "min({0}, {1})";
    case Op::bit_and: return "{0} & {1}";
    case Op::bit_or: return "{0} | {1}";
    case Op::bit_xor: return "{0} ^ {1}";
    case Op::shift_left: return "({u}){0} << {1}";
    case Op::shift_right: return "({u}){0} >> {1}";
    case Op::less: return "{0} < {1}";
    case Op::less_equal: return "{0} <= {1}";
    case Op::equal: return "{0} == {1}";
    case Op::not_equal: return "{0} != {1}";
    case Op::below: return "({u}){0} < ({u}){1}";
    case Op::negate: return "-{0}";
    case Op::logical_not: return "!{0}";
    case Op::abs: return "fabs({0})";
    case Op::floor: return "floor({0})";
    case Op::rint: return "rint({0})";
    case Op::sqrt: return "sqrt({0})";
    case Op::fma: return "fma({0}, {1}, {2})";
    case Op::select: return "{0} ? {1} : {2}";
    case Op::convert:
      return real && !is_real(statement.results[0].type) ? "convert_{t}_sat({0})" : "({t}){0}";
    case Op::bit_cast: return "as_{t}({0})";
    case Op::from_f16: return "from_f16({0})";
    case Op::to_f16: return "to_f16({0})";
    case Op::thread_index: return "get_local_id(0)";
    case Op::block_index: return "get_group_id(0)";
    case Op::block_count: return "get_num_groups(0)";
    default: return "{0}";
  }
}

class Printer {
 public:
  explicit Printer(const Program& program) : program_(program) {}

  std::string print() {
    header();
    for (const Statement& statement : program_.statements) print(statement);
    return std::move(out_) + "}\n";
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    out_ += "  " + fmt::format(format, std::forward<Args>(args)...) + "\n";
  }

  void header() {
    out_ = "#ifdef cl_khr_fp64\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#endif\n";
    out_ += preamble;
    out_ += fmt::format("__kernel __attribute__((reqd_work_group_size({}, 1, 1))) void {}(",
                        program_.block_threads, program_.name);
    for (int i = 0; i < program_.buffers; ++i) {
      out_ +=
          fmt::format("{0}\n    __global uchar* buffer{1}, ulong offset{1}", i > 0 ? "," : "", i);
    }
    for (size_t i = 0; i < program_.scalars.size(); ++i) out_ += fmt::format(", ulong scalar{}", i);
    out_ += ") {\n";
    if (program_.shared_bytes > 0)
      line("__local uint4 block_memory[{}];", program_.shared_bytes / 16);
    for (int i = 0; i < program_.buffers; ++i) line("buffer{0} += offset{0};", i);
    for (size_t i = 0; i < program_.scalars.size(); ++i) {
      const Value& scalar = program_.scalars[i];
      line("{0} {1} = as_{0}(({2})scalar{3});", type_name(scalar.type), text(scalar),
           unsigned_name(size_of(scalar.type)), i);
    }
  }

  /// The unsigned vector type that moves `count` values.
  static std::string word(const Statement& statement, size_t count) {
    return unsigned_name(statement.bytes) + (count > 1 ? std::to_string(count) : "");
  }

  static std::string place(const Statement& statement, size_t count) {
    const Region& region = statement.region;
    return fmt::format("*({} {}*)({} + (long){} * {} + {})",
                       region.is_shared() ? "__local" : "__global", word(statement, count),
                       region.is_shared() ? "(__local uchar*)block_memory"
                                          : fmt::format("buffer{}", region.buffer),
                       text(statement.args[1]), statement.scale, region.start);
  }

  void load(const Statement& statement) {
    const Values& results = statement.results;
    const std::string loaded = "loaded_" + text(results[0]);
    line("{} {} = 0;", word(statement, results.size()), loaded);
    line("if ({}) {} = {};", text(statement.args[0]), loaded, place(statement, results.size()));
    for (size_t i = 0; i < results.size(); ++i) {
      line("{0} {1} = as_{0}(({2}){3}{4});", type_name(results[i].type), text(results[i]),
           unsigned_name(size_of(results[i].type)), loaded,
           results.size() > 1 ? fmt::format(".s{}", i) : "");
    }
  }

  void store(const Statement& statement) {
    const size_t count = statement.args.size() - 2;
    std::string values;
    for (size_t i = 0; i < count; ++i) {
      const Value& value = statement.args[i + 2];
      values += fmt::format("{}as_{}({})", i > 0 ? ", " : "", unsigned_name(size_of(value.type)),
                            text(value));
    }
    line("if ({}) {} = ({})({});", text(statement.args[0]), place(statement, count),
         word(statement, count), values);
  }

  void begin_loop(const Statement& statement) {
    const Value &index = statement.results[0], &start = statement.args[0], &end = statement.args[1],
                &step = statement.args[2];
    // A compiler makes a branch of a loop that turns at most once, and PoCL 5 crashes on the
    // barriers in such a branch. It does not know that there is one dimension.
    const bool may_turn_once = !start.is_constant() && end.is_constant() && step.is_constant() &&
                               step.integer >= end.integer;
    line("for ({0} {1} = {2}; {1} < {3}; {1} += {4}{5}) {{", type_name(index.type), text(index),
         text(start), text(end), text(step), may_turn_once ? " * (int)get_work_dim()" : "");
  }

  void print(const Statement& statement) {
    const auto arg = [&](size_t i) {
      return i < statement.args.size() ? text(statement.args[i]) : "";
    };
    const Value result = statement.results.empty() ? Value() : statement.results[0];
    switch (statement.op) {
      case Op::load: return load(statement);
      case Op::store: return store(statement);
      case Op::barrier: return line("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);");
      case Op::shared_barrier: return line("barrier(CLK_LOCAL_MEM_FENCE);");
      case Op::assign: return line("{} = {};", text(result), arg(0));
      case Op::begin_if: return line("if ({}) {{", arg(0));
      case Op::begin_loop: return begin_loop(statement);
      case Op::end_if:
      case Op::end_loop: return line("}}");
      default: {
        const Type from = statement.args.empty() ? result.type : statement.args[0].type;
        line("{} {} = {};", type_name(result.type), text(result),
             fmt::format(fmt::runtime(pattern(statement)), arg(0), arg(1), arg(2),
                         fmt::arg("t", type_name(result.type)),
                         fmt::arg("u", unsigned_name(size_of(from)))));
      }
    }
  }

  const Program& program_;
  std::string out_;
};

}  // namespace

std::string print_opencl(const Program& program) { return Printer(program).print(); }

}  // namespace ferry::core::gpu
