#include "plugins/smoke_test.hpp"

#include <fmt/format.h>

#include "base/arithmetic.hpp"
#include "device/selector.hpp"
#include "reference/reference.hpp"

namespace ferry::core {

void try_adding_kernel(GpuBackend& device, const KernelSource& source) {
  int64_t number = 40;
  const int64_t addend = 2;
  const Memory memory = device.pool().allocate(sizeof number);
  const Buffer buffer{memory.get()};
  device.upload(buffer, &number, sizeof number);
  device.build(source)->launch(1, {&buffer, 1}, {&addend, 1});
  device.download(&number, buffer, sizeof number);
  if (number != 42) {
    throw DeviceError(fmt::format("it gave a wrong answer: a kernel made 40 + 2 = {}", number));
  }
}

void try_problem(Backend& device, const Problem& problem,
                 const std::vector<Candidate>& candidates) {
  const RunnablePtr runnable = select(problem, {}, [&](const Problem&) { return candidates; });

  // Sums of small integers are exact in any order. The output starts as NaN.
  std::vector<std::string> contents;
  std::vector<Memory> memory;
  std::vector<Buffer> buffers;
  for (const Operand& operand : problem.operands()) {
    const bool is_input = std::ssize(contents) < problem.first_output();
    std::string& bytes = contents.emplace_back(operand.buffer_bytes(), '\xff');
    for (int64_t i = 0; is_input && i < buffer_extent(operand.layout); ++i) {
      const auto value = static_cast<double>(mix_bits(i * 8 + contents.size()) % 5) - 2;
      reference::write_number(bytes.data(), operand.dtype, i, {value});
    }
    memory.push_back(device.pool().allocate(std::ssize(bytes)));
    buffers.push_back({memory.back().get()});
    device.upload(buffers.back(), bytes.data(), std::ssize(bytes));
  }
  const Memory workspace = device.pool().allocate(runnable->workspace_bytes());
  runnable->run(buffers, {workspace.get()});
  std::string result = contents.back();
  device.download(result.data(), buffers.back(), std::ssize(result));

  std::vector<void*> addresses(contents.size());
  for (size_t i = 0; i < contents.size(); ++i) addresses[i] = contents[i].data();
  reference::solve(problem, addresses);
  const Operand& output = problem.outputs[0];
  for (int64_t i = 0; i < buffer_extent(output.layout); ++i) {
    const double got = reference::read_number(result.data(), output.dtype, i).real;
    const double wanted = reference::read_number(addresses.back(), output.dtype, i).real;
    if (got == wanted) continue;
    throw DeviceError(fmt::format("it gave a wrong answer: element {} of {} is {}, not {}", i,
                                  describe(problem), got, wanted));
  }
}

void try_on_any(std::span<Backend* const> devices, const std::function<void(Backend&)>& trial) {
  std::exception_ptr first_failure;
  for (Backend* device : devices) {
    try {
      return trial(*device);
    } catch (const Error&) {
      if (!first_failure) first_failure = std::current_exception();
    }
  }
  if (first_failure) std::rethrow_exception(first_failure);
}

}  // namespace ferry::core
