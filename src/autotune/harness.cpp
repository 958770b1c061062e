#include "autotune/harness.hpp"

#include <cmath>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "platform/stopwatch.hpp"
#include "platform/threads/threads.hpp"
#include "reference/scalar.hpp"

namespace ferry::core {
namespace {

/// A buffer's elements and some more, which show a write past its end. Round sizes let one kernel
/// fill any buffer.
int64_t padded_extent(const Operand& operand) {
  return round_up(buffer_extent(operand.layout) + 1, 64);
}

Problem nan_maker(const Operand& output) {
  const Layout line = row_major_layout({padded_extent(output)});
  ExprBuilder builder;
  constexpr double unlikely_integer = 113;
  const Term value = builder.real(is_floating(output.dtype) ? NAN : unlikely_integer, output.dtype);
  return {.epilogue = {line.shape, {}, builder.finish(value)}, .outputs = {{output.dtype, line}}};
}

/// Reads elements of a device's buffer, from one copy of it all if it is small.
class Elements {
 public:
  Elements(Backend& device, const Operand& operand, Buffer buffer)
      : device_(device), dtype_(operand.dtype), buffer_(buffer) {
    const int64_t bytes = padded_extent(operand) * size_of(dtype_);
    if (bytes > 1 << 20) return;
    copy_.resize(bytes / sizeof(double));
    device.download(copy_.data(), buffer, bytes);
  }

  bool are_copied() const { return !copy_.empty(); }

  double operator[](int64_t position) const {
    if (are_copied()) return read(copy_.data(), position);
    double memory = 0;
    device_.download(&memory, buffer_ + position * size_of(dtype_), size_of(dtype_));
    return read(&memory, 0);
  }

 private:
  double read(const void* memory, int64_t position) const {
    const reference::Number number = reference::read_number(memory, dtype_, position);
    return is_floating(dtype_) ? number.real : static_cast<double>(number.integer);
  }

  Backend& device_;
  DType dtype_;
  Buffer buffer_;
  std::vector<double> copy_;
};

}  // namespace

TuningHarness::TuningHarness(Backend& device, Problem problem, Expectation expectation,
                             CandidateSource source)
    : device_(device),
      problem_(std::move(problem)),
      expectation_(std::move(expectation)),
      source_(std::move(source)) {
  const std::vector<Operand> operands = problem_.operands();
  for (const Operand& operand : operands) {
    const int64_t bytes = padded_extent(operand) * size_of(operand.dtype);
    memory_.push_back(operand.is_iota ? nullptr : device.pool().allocate(bytes));
    buffers_.push_back({memory_.back().get()});
  }
  const int side_inputs =
      problem_.side ? static_cast<int>(problem_.side->epilogue.inputs.size()) : 0;
  for (int input = 0; input < problem_.end_of_outputs() + side_inputs; ++input) {
    const bool is_output = input >= problem_.first_output() && input < problem_.end_of_outputs();
    if (operands[input].is_iota || is_output) continue;
    run_helper(input_maker(problem_, input, padded_extent(operands[input])),
               std::array{Buffer{}, buffers_[input]});
  }
}

CheckResult TuningHarness::check(const Runnable& runnable) {
  const int outputs = static_cast<int>(problem_.outputs.size());
  for (int output = 0; output < outputs; ++output) {
    run_helper(nan_maker(problem_.outputs[output]),
               {&buffers_[problem_.first_output() + output], 1});
  }
  bind(runnable)();
  CheckResult verdict;
  for (int output = 0; output < outputs; ++output) check_output(output, verdict);
  return verdict;
}

void TuningHarness::check_output(int output, CheckResult& verdict) {
  const Operand& operand = problem_.outputs[output];
  const Buffer buffer = buffers_[problem_.first_output() + output];
  const Elements elements(device_, operand, buffer);
  const auto report = [&](const std::string& fault) {
    if (verdict.wrong++ == 0) verdict.first_fault = fault;
  };
  for (const Sample& sample : expectation_.samples) {
    if (sample.output != output) continue;
    ++verdict.checked;
    const double got = elements[sample.position];
    if (got >= sample.lowest && got <= sample.highest) continue;
    report(fmt::format("element {} is {:g}, not {:g}", sample.index, got, sample.exact));
  }
  if (!is_floating(operand.dtype) || verdict.wrong > 0) return;

  const int64_t end = buffer_extent(operand.layout);
  if (!std::isnan(elements[end])) report("it wrote past the end of its output");
  if (!expectation_.excludes_nan || !is_dense(operand.layout)) return;
  bool found_nan = !elements.are_copied() && has_nan(operand, buffer);
  for (int64_t at = end - operand.shape().elements(); elements.are_copied() && at < end; ++at) {
    found_nan = found_nan || std::isnan(elements[at]);
  }
  if (found_nan) report("an element is unwritten or NaN");
}

bool TuningHarness::has_nan(const Operand& operand, Buffer buffer) {
  const int64_t count = operand.shape().elements();
  const Operand all{operand.dtype, {{count}, {1}, buffer_extent(operand.layout) - count}};
  const Operand largest{operand.dtype, row_major_layout({1})};
  const Memory memory = device_.pool().allocate(sizeof(double));
  run_helper(problem_for(Reduce{{0}, Reducer::max, operand.dtype}, {&all, 1}, largest),
             std::array{buffer, Buffer{memory.get()}});
  double result = 0;
  device_.download(&result, {memory.get()}, size_of(operand.dtype));
  return std::isnan(reference::read_number(&result, operand.dtype, 0).real);
}

std::function<double()> TuningHarness::timer(const Runnable& runnable, int repeats) {
  std::function<void()> work = [run = bind(runnable), repeats] {
    for (int repeat = 0; repeat < repeats; ++repeat) run();
  };
  if (repeats > 1) work = device_.capture(work);
  return [this, work, repeats] {
    device_.synchronize();
    const double running_before = thread_seconds();
    const Stopwatch watch;
    work();
    device_.synchronize();
    const double seconds = watch.seconds();
    timed_seconds_ += seconds;
    running_seconds_ += thread_seconds() - running_before;
    return seconds / repeats;
  };
}

std::function<void()> TuningHarness::bind(const Runnable& runnable) {
  const Buffer workspace = workspace_for(runnable);
  std::vector<Buffer> buffers = buffers_;
  Memory kept;
  if (runnable.prepacked_bytes() > 0) {
    kept = device_.pool().allocate(runnable.prepacked_bytes());
    buffers.push_back({kept.get()});
    runnable.refresh(buffers, workspace);
  }
  return [&runnable, buffers, workspace, held = std::pair(kept, workspace_)] {
    runnable.run(buffers, workspace);
  };
}

Buffer TuningHarness::workspace_for(const Runnable& runnable) {
  const int64_t bytes = runnable.workspace_bytes();
  if (bytes > workspace_bytes_) {
    workspace_.reset();
    workspace_bytes_ = 0;
    workspace_ = device_.pool().allocate(bytes);
    workspace_bytes_ = bytes;
  }
  return {workspace_.get()};
}

void TuningHarness::run_helper(const Problem& helper, std::span<const Buffer> buffers) {
  const RunnablePtr runnable = select(helper, {}, source_);
  runnable->run(buffers, workspace_for(*runnable));
}

}  // namespace ferry::core
