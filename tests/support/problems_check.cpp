#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/format.hpp"
#include "compile/dispatch.hpp"
#include "reference/reference.hpp"
#include "support/problems.hpp"

namespace ferry::core::problems {
namespace {

using reference::Number;
using Bytes = std::vector<unsigned char>;

constexpr int64_t guard_bytes = 256;
/// Repeated, it is a NaN in every floating dtype.
constexpr unsigned char garbage = 0xff;

constexpr double real_edges[] = {
    0,     -0.0,   1,      -1,     2,       -2,      0.5,     -0.5,   3,        -3,
    2.5,   -1.5,   NAN,    1e-40,  -1e-40,  1e-310,  6e-8,    1e-20,  INFINITY, -INFINITY,
    -1e-6, 0.9999, -0.999, 20,     -20,     88.5,    89,      -87.5,  -100,     -110,
    709.5, 710,    -740,   255.5,  -129,    65504,   65520,   40000,  0x1p31,   -0x1p31,
    3e9,   0x1p63, -1e19,  3.3e38, -3.3e38, 1.7e308, 3.14159, 1.5708, 0x1p24};
constexpr int64_t integer_edges[] = {
    0,     1,      -1,    2,         -2,        127,       -128,      255,       256,
    32767, -32768, 65520, INT32_MAX, INT32_MIN, 1LL << 32, INT64_MAX, INT64_MIN, (1 << 24) + 1};

Number edge_number(int64_t position, bool other, Random& random) {
  const auto choose = [&](const auto& edges, auto otherwise) {
    const int64_t count = std::ssize(edges);
    if (position >= count * count) return otherwise;
    return edges[other ? position / count : position % count];
  };
  const int exponent = random.one_in(4) ? random.between(-100, 100) : random.between(-6, 7);
  return {choose(real_edges, std::ldexp(2 * random.unit() - 1, exponent)),
          choose(integer_edges, static_cast<int64_t>(random.bits()) >> random.between(0, 63))};
}

Number number_at(Values values, int64_t position, Random& random) {
  const auto whole = [](int64_t n) { return Number{static_cast<double>(n), n}; };
  switch (values) {
    case Values::some_nan:
    case Values::rare_nan:
      if (random.one_in(values == Values::some_nan ? 40 : 400))
        return {random.pick<double>({NAN, NAN, INFINITY, -INFINITY})};
      [[fallthrough]];
    case Values::small: return whole(random.between(-2, 2));
    case Values::taps: return whole(random.between(0, 3));
    case Values::shifts: return whole(random.between(0, 31));
    case Values::wide: return whole(random.between(2049, 2051));
    case Values::clustered: return {30000 + 4 * random.unit()};
    default: return edge_number(position, values == Values::other_edges, random);
  }
}

/// Would a device that flushes subnormal numbers lose it? f16's are normal in the f32 that it
/// computes in.
bool is_flushed(double x, DType dtype) {
  return is_floating(dtype) && dtype != DType::f16 &&
         std::abs(x) < (dtype == DType::f64 ? 0x1p-1022 : 0x1p-126);
}

/// The problem's buffers before it runs, each between two guards.
std::vector<Bytes> initial_memory(const Case& test, bool flushes) {
  Random random(1);
  std::vector<Bytes> memory;
  for (const Operand& operand : test.problem.operands()) {
    const size_t number = memory.size();
    Bytes& bytes = memory.emplace_back(operand.buffer_bytes() + 2 * guard_bytes, garbage);
    if (number >= test.values.size() || operand.is_iota) continue;
    const int64_t extent = buffer_extent(operand.layout);
    for (int64_t position = 0; position < extent; ++position) {
      Number value = number_at(test.values[number], position, random);
      if (operand.dtype == DType::boolean) value.integer &= 1;
      if (flushes && is_flushed(value.real, operand.dtype)) value.real *= 0;
      reference::write_number(&bytes[guard_bytes], operand.dtype, position, value);
    }
  }
  if (test.overwritten_input >= 0) {
    memory[test.problem.first_output()] = memory[test.overwritten_input];
  }
  return memory;
}

std::vector<Bytes> solved_by_reference(const Problem& problem, std::vector<Bytes> memory) {
  std::vector<void*> addresses;
  addresses.reserve(memory.size());
  for (Bytes& bytes : memory) addresses.push_back(&bytes[guard_bytes]);
  reference::solve(problem, addresses);
  return memory;
}

/// Returns the buffers afterwards, and then the workspace's.
std::vector<Bytes> solved_on(Backend& device, const Runnable& runnable, const Case& test,
                             std::vector<Bytes> memory) {
  memory.emplace_back(runnable.workspace_bytes() + 2 * guard_bytes, garbage);
  std::vector<Memory> blocks;
  for (const Bytes& bytes : memory) {
    blocks.push_back(device.pool().allocate(std::ssize(bytes)));
    device.upload({blocks.back().get()}, bytes.data(), std::ssize(bytes));
  }
  if (test.overwritten_input >= 0) {
    blocks[test.problem.first_output()] = blocks[test.overwritten_input];
  }
  std::vector<Buffer> buffers;
  for (const Operand& operand : test.problem.operands()) {
    buffers.push_back(operand.is_iota ? Buffer{}
                                      : Buffer{blocks[buffers.size()].get(), guard_bytes});
  }
  const Buffer workspace{blocks.back().get(), guard_bytes};
  Memory kept;
  if (runnable.prepacked_bytes() > 0) {
    kept = device.pool().allocate(runnable.prepacked_bytes());
    buffers.push_back({kept.get()});
    runnable.refresh(buffers, workspace);
  }
  runnable.run(buffers, workspace);
  for (size_t i = 0; i < memory.size(); ++i) {
    device.download(memory[i].data(), {blocks[i].get()}, std::ssize(memory[i]));
  }
  return memory;
}

bool is_close(double got, double wanted, DType dtype, const Tolerance& tolerance) {
  if (std::isnan(wanted)) return std::isnan(got);
  if (got == wanted) return !tolerance.signed_zeros || std::signbit(got) == std::signbit(wanted);
  if (std::isinf(wanted)) return false;
  constexpr double epsilons[] = {0x1p-52, 0x1p-23, 0x1p-10, 0x1p-7};
  constexpr double least_normals[] = {0x1p-1022, 0x1p-126, 0x1p-14, 0x1p-126};
  const int kind = static_cast<int>(dtype);
  const double scale = std::max({std::abs(wanted), tolerance.floor, least_normals[kind]});
  // A 16-bit result is an f32 result rounded once, so it is at most one step away.
  const double allowed = std::min(tolerance.epsilons * epsilons[kind],
                                  size_of(dtype) == 2 ? epsilons[kind] : INFINITY);
  return std::abs(got - wanted) <= allowed * scale;
}

/// Compares the whole buffer, so a write into a gap of the layout shows too. Empty if it is right.
std::string difference(const Bytes& got, const Bytes& wanted, const Operand& output,
                       const Tolerance& tolerance, bool flushes) {
  if (got == wanted) return {};
  const int64_t extent = buffer_extent(output.layout);
  int64_t wrong = 0;
  std::string examples;
  for (int64_t at = 0; at < extent; ++at) {
    const Number a = reference::read_number(&got[guard_bytes], output.dtype, at);
    const Number b = reference::read_number(&wanted[guard_bytes], output.dtype, at);
    const bool floating = is_floating(output.dtype);
    if (floating ? is_close(a.real, b.real, output.dtype, tolerance) : a.integer == b.integer) {
      continue;
    }
    if (flushes && a.real == 0 && is_flushed(b.real, output.dtype)) continue;
    if (++wrong > 4) continue;
    examples += floating ? fmt::format(" [{}] is {}, not {};", at, a.real, b.real)
                         : fmt::format(" [{}] is {}, not {};", at, a.integer, b.integer);
  }
  return wrong == 0 ? "" : fmt::format("{} of {} wrong:{}", wrong, extent, examples);
}

bool guards_stand(const Bytes& bytes) {
  static const Bytes guard(guard_bytes, garbage);
  return std::memcmp(bytes.data(), guard.data(), guard_bytes) == 0 &&
         std::memcmp(&bytes[bytes.size() - guard_bytes], guard.data(), guard_bytes) == 0;
}

}  // namespace

std::vector<std::string> faults_of(Backend& device, const Case& test, const Demands& demands,
                                   std::vector<Candidate> candidates) {
  const Problem& problem = test.problem;
  const std::vector<Operand> operands = problem.operands();
  const GpuTarget* target = target_of(device);
  const bool flushes = target != nullptr && !target->keeps_subnormals;
  const std::vector<Bytes> before = initial_memory(test, flushes);
  const std::vector<Bytes> wanted = solved_by_reference(problem, before);
  const CandidateSource source = candidates_on(device);
  if (candidates.empty()) candidates = source(problem);
  if (candidates.empty()) return {test.name + ": there is no candidate"};

  std::vector<std::string> faults;
  for (const Candidate& candidate : candidates) {
    const auto report = [&](const std::string& fault) {
      faults.push_back(fmt::format("{}: {}, by {}{}: {}", test.name, describe(problem),
                                   candidate.name, demands.recurs ? ", recurring" : "", fault));
    };
    const Prepared prepared = prepare_candidate(candidate, problem, demands, source);
    if (const auto* refusal = std::get_if<Refusal>(&prepared)) {
      // The reason must be a limit of the device: a kernel that does not compile is a fault.
      const bool is_excused = device.is_host() || !candidate.name.starts_with("ferry:") ||
                              refusal->reason.starts_with("it needs");
      if (!is_excused || &candidate == &candidates.back()) report("refused: " + refusal->reason);
      continue;
    }
    const std::vector<Bytes> got =
        solved_on(device, *std::get<RunnablePtr>(prepared), test, before);
    for (int buffer = 0; buffer < std::ssize(got); ++buffer) {
      const int output = buffer - problem.first_output();
      if (!guards_stand(got[buffer])) report(fmt::format("wrote outside buffer {}", buffer));
      if (output < 0 && buffer != test.overwritten_input && got[buffer] != before[buffer]) {
        report(fmt::format("changed input {}", buffer));
      }
      if (output < 0 || buffer >= std::ssize(operands)) continue;
      const std::string wrong =
          difference(got[buffer], wanted[buffer], operands[buffer], test.tolerance, flushes);
      if (!wrong.empty()) report(fmt::format("output {} has {}", output, wrong));
    }
  }
  return faults;
}

}  // namespace ferry::core::problems
