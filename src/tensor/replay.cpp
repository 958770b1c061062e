#include "tensor/replay.hpp"

#include <utility>

namespace ferry {
namespace {

thread_local Replay* innermost = nullptr;

}  // namespace

Replay::Replay(Values& values, Run run)
    : outer_(std::exchange(innermost, this)), values_(values), run_(run) {}

Replay::~Replay() { innermost = outer_; }

bool Replay::is_in_force() { return innermost != nullptr; }

const Tensor* Replay::replayed_value(const detail::CellData& cell) {
  for (const Replay* replay = innermost; replay != nullptr; replay = replay->outer_) {
    const auto found = replay->values_.find(&cell);
    if (replay->run_ == Run::again && found != replay->values_.end()) return &found->second;
  }
  return nullptr;
}

Tensor Replay::remembered(const detail::CellData& cell, Tensor value) {
  for (Replay* replay = innermost; replay != nullptr && replay->run_ == Run::first;
       replay = replay->outer_) {
    replay->values_.emplace(&cell, value);
  }
  return value;
}

bool Replay::absorbs(const detail::CellData& cell, const Tensor& value) {
  for (Replay* replay = innermost; replay != nullptr; replay = replay->outer_) {
    if (replay->run_ == Run::first) continue;
    replay->values_[&cell] = stop_gradient(value);
    return true;
  }
  return false;
}

}  // namespace ferry
