#include "compile/profile.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/contraction.hpp"
#include "platform/stopwatch.hpp"

namespace ferry::core {
namespace {

thread_local Profile* innermost = nullptr;

int64_t bytes_of(const std::vector<Problem>& problems, const std::vector<Buffer>& buffers) {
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

double operations_of(const Problem& problem) {
  if (const auto* composite = std::get_if<Composite>(&problem.root)) return composite->operations;
  if (!problem.multiplies()) return 0;
  double products = 0;
  for (const Contraction& part : contractions_of(problem)) {
    products += static_cast<double>(part.size(Role::batch) * part.size(Role::row) *
                                    part.size(Role::column)) *
                part.size(Role::k);
  }
  return 2 * products;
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

}  // namespace

Profile::Profile() : outer_(std::exchange(innermost, this)) {}

Profile::~Profile() { innermost = outer_; }

Profile* Profile::current() { return innermost; }

void Profile::measure(Backend& device, const std::vector<Problem>& problems,
                      const Runnable& runnable, const std::vector<Buffer>& buffers,
                      Buffer workspace) {
  const auto run = [&] { runnable.run(buffers, workspace); };
  double seconds = least_seconds(device, run);
  // Enough runs together that waiting for the device is a small part of their time.
  const auto repeats = static_cast<int>(std::min(5e-4 / seconds, 64.0));
  if (repeats > 1) {
    const auto all = device.capture([&] {
      for (int repeat = 0; repeat < repeats; ++repeat) run();
    });
    seconds = least_seconds(device, all) / repeats;
  }
  std::string description;
  for (const Problem& problem : problems)
    description += (description.empty() ? "" : ", then ") + describe(problem);
  steps_.push_back({description, runnable.name(), seconds, bytes_of(problems, buffers),
                    operations_of(problems[0])});
}

}  // namespace ferry::core
