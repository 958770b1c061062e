#include "device/sequence.hpp"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.hpp"

namespace ferry::core {

Sequence::Sequence(const Problem& problem)
    : own_buffers_(static_cast<int>(problem.operands().size())) {}

int Sequence::add_temporary(int64_t bytes) {
  temporary_offsets_.push_back(temporary_bytes_);
  temporary_bytes_ += round_up(bytes, 256);
  return own_buffers_ + static_cast<int>(temporary_offsets_.size()) - 1;
}

void Sequence::add_step(RunnablePtr runnable, std::vector<int> buffers) {
  const int64_t kept = round_up(runnable->prepacked_bytes(), 256);
  steps_.push_back({std::move(runnable), std::move(buffers), prepacked_bytes_});
  prepacked_bytes_ += kept;
}

std::vector<Buffer> Sequence::bound(const Step& step, std::span<const Buffer> buffers,
                                    Buffer workspace) const {
  std::vector<Buffer> own;
  own.reserve(step.buffers.size() + 1);
  for (const int number : step.buffers) {
    own.push_back(number < own_buffers_ ? buffers[number]
                                        : workspace + temporary_offsets_[number - own_buffers_]);
  }
  if (step.runnable->prepacked_bytes() > 0) own.push_back(buffers.back() + step.prepacked_offset);
  return own;
}

void Sequence::run(std::span<const Buffer> buffers, Buffer workspace) const {
  for (const Step& step : steps_) {
    step.runnable->run(bound(step, buffers, workspace), workspace + temporary_bytes_);
  }
}

void Sequence::refresh(std::span<const Buffer> buffers, Buffer workspace) const {
  for (const Step& step : steps_) {
    step.runnable->refresh(bound(step, buffers, workspace), workspace + temporary_bytes_);
  }
}

std::string Sequence::prepacked_key() const {
  std::string key;
  for (const Step& step : steps_) key += step.runnable->prepacked_key();
  return key;
}

int64_t Sequence::workspace_bytes() const {
  int64_t most = 0;
  for (const Step& step : steps_) most = std::max(most, step.runnable->workspace_bytes());
  return temporary_bytes_ + most;
}

std::vector<int> consecutive(int first, int last) {
  std::vector<int> numbers(last - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

}  // namespace ferry::core
