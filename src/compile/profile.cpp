#include "compile/profile.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "platform/stopwatch.hpp"

namespace ferry::core {
namespace {

thread_local Profile* innermost = nullptr;

int64_t bytes_of(const std::vector<Problem>& problems, const std::vector<Buffer>& buffers) {
  if (std::holds_alternative<SliceUpdate>(problems[0].root) && buffers.front() == buffers.back())
    return 2 * problems[0].prologues[1].shape.elements() * size_of(problems[0].outputs[0].dtype);
  std::map<std::pair<void*, int64_t>, int64_t> by_place;
  auto buffer = buffers.begin();
  for (const Problem& problem : problems) {
    // What is updated in place is moved twice, and what a fused group reads again only once.
    std::map<std::pair<void*, int64_t>, int64_t> own;
    for (const Operand& operand : problem.operands()) {
      // Overlapping windows read each element several times, but from memory only once.
      own[{buffer->handle, buffer->offset}] +=
          std::min(operand.distinct_bytes(), operand.buffer_bytes());
      ++buffer;
    }
    by_place.merge(own);
  }
  int64_t bytes = 0;
  for (const auto& entry : by_place) bytes += entry.second;
  return bytes;
}

double least_seconds(Backend& device, const std::function<void()>& work) {
  double least = 0;
  for (int round = 0; round < 3; ++round) {
    device.synchronize();
    const Stopwatch watch;
    work();
    device.synchronize();
    least = round == 0 ? watch.seconds() : std::min(least, watch.seconds());
  }
  return least;
}

/// Of one run. It runs many times over.
double seconds_of(Backend& device, const std::function<void()>& run) {
  const double seconds = least_seconds(device, run);
  // Enough runs together that waiting for the device is a small part of their time.
  const auto repeats = static_cast<int>(std::min(5e-4 / seconds, 64.0));
  if (repeats <= 1) return seconds;
  const auto all = device.capture([&] {
    for (int repeat = 0; repeat < repeats; ++repeat) run();
  });
  return least_seconds(device, all) / repeats;
}

}  // namespace

Profile::Profile() : outer_(std::exchange(innermost, this)) {}

Profile::~Profile() { innermost = outer_; }

Profile* Profile::current() { return innermost; }

void Profile::run(Backend& device, const Schedule& schedule, std::span<const Buffer> bases,
                  std::span<const std::string> layers) {
  for (const Schedule::Step& step : schedule.steps()) {
    const auto run = [&] { schedule.run({&step, 1}, bases); };
    // Measuring repeats a step as often as this rank's clock suggests, and captures it.
    if (step.is_collective()) {
      run();
      continue;
    }
    std::vector<Memory> old_values;
    for (const auto& [place, bytes] : step.overwritten) {
      old_values.push_back(device.pool().allocate(bytes));
      device.copy({old_values.back().get()}, schedule.locate(place, bases), bytes);
    }
    const double seconds = seconds_of(device, run);
    for (size_t i = 0; i < old_values.size(); ++i) {
      const auto& [place, bytes] = step.overwritten[i];
      device.copy(schedule.locate(place, bases), {old_values[i].get()}, bytes);
    }
    if (!old_values.empty()) run();

    const std::vector<Problem>& problems = *step.problems;
    std::string description;
    for (const Problem& problem : problems)
      description += (description.empty() ? "" : ", then ") + describe(problem);
    const std::vector<Stage>& factors = problems[0].prologues;
    steps_.push_back({description, step.runnable->name(), seconds,
                      bytes_of(problems, schedule.buffers_of(step, bases)),
                      operations_of(problems[0]),
                      layers.empty() || step.node < 0 ? "" : layers[step.node], &device,
                      factors.empty() ? DType::f32 : factors[0].expr.dtype()});
  }
}

}  // namespace ferry::core
